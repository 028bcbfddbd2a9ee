"""Compartment models on dosing records: clinfit beside CmdStan and rxode2."""

from functools import partial

import numpy as np
import polars as pl
import samplers
import studies
import timing
from side_by_side import Outcome, Peer, Row, files, fit_command, main, verdict, whole

import clinfit

DOSE = 300.0
DOSE_TIMES = 12.0 * np.arange(10)
TIMES = np.linspace(1, 143, 50)
CHECKED = 10  # simulated subjects whose curves are compared with SciPy's

# Subjects' values are columns, so that both sides solve the same equations and can be checked.
SIMULATED_MODEL = f"""
    DV ~ normal(pk(ka=ka, v=V, vmax=vmax, km=km), sigma)
    km ~ 1
    fix km = {studies.KM}
    fix sigma = 0.1
"""


def sample_phenobarbital() -> Peer:
    return samplers.best_of(studies.phenobarbital(), samplers.cmdstan)


def sample_ten_doses() -> Peer:
    return samplers.best_of(studies.ten_doses(200), partial(samplers.cmdstan, chains=1))


def sample_saturable() -> Peer:
    return samplers.best_of(studies.saturable(), partial(samplers.cmdstan, chains=1, draws=500))


def simulated_subjects() -> dict[str, np.ndarray]:
    return studies.draw_subjects(studies.SATURABLE, 10_000, np.random.default_rng(5))


def worst_error(curves: np.ndarray) -> float:
    """The largest error in the first subjects' curves, as a share of that subject's peak."""
    values = np.hstack(list(simulated_subjects().values()))[:CHECKED]
    exact = np.array([studies.saturable_curve(TIMES, DOSE_TIMES, DOSE, *subject) for subject in values])
    return (abs(np.reshape(curves, exact.shape) - exact) / exact.max(axis=1, keepdims=True)).max()


def rxode2() -> Peer:
    design = {"dose": DOSE, "dose_times": DOSE_TIMES, "times": TIMES, "km": studies.KM}
    design |= {"tolerance": studies.TOLERANCE, "checked": CHECKED}
    with files(subjects=studies.long_table(**simulated_subjects()).drop("ID"), design=design) as paths:
        runs = timing.run_r(timing.HERE / "peers" / "rxode2_simulate.R", paths["subjects"], paths["design"])
    runs.sort(key=lambda run: run["cpu"])
    texts = (f"{run['cpu']:.2f} s rxode2 {run['method']} (error {worst_error(run['checked']):.0e})" for run in runs)
    return {"text": "; ".join(texts), "cpu": runs[0]["cpu"]}


def simulate(peer: Peer) -> Outcome:
    times = np.sort([*DOSE_TIMES, *TIMES])
    is_dose = np.isin(times, DOSE_TIMES)
    table = studies.long_table(TIME=times, EVID=is_dose.astype(int), AMT=DOSE * is_dose, **simulated_subjects())
    timed = timing.call(
        partial(clinfit.simulate, SIMULATED_MODEL, table, seed=1, threads=1, tolerance=studies.TOLERANCE)
    )
    error = worst_error(timed.value.filter(pl.col("EVID") == 0)["PRED"].head(CHECKED * len(TIMES)).to_numpy())
    check = verdict(error < 100 * studies.TOLERANCE, f"error {error:.0e} against SciPy")
    return Outcome(f"{timed.cpu:.3f} s", check, peer["cpu"] / timed.cpu)


def thousand_subjects(_: Peer) -> Outcome:
    small, study = studies.ten_doses(20), studies.ten_doses(1000)
    fit_command(small.model, small.table)  # fills Numba's cache
    done, fit = fit_command(study.model, study.table)
    estimates, converged = fit["parameters"], fit["diagnostics"]["converged"]
    gap = max(
        abs(estimates[name]["median"] - true) / estimates[name]["sd"] for name, (true, _) in study.effects.items()
    )
    evidence = f"{'converged' if converged else 'not converged'}; within {gap:.1f} sd of the simulated values"
    return Outcome(whole(done), verdict(converged and gap < 4, evidence))


ROWS = {
    "simulate": Row("Simulating 10,000 subjects, saturable, 10 doses, 50 times (CPU)", "6x", simulate, rxode2),
    "phenobarbital": Row(
        "ESS per CPU second, phenobarbital",
        "30x",
        lambda peer: samplers.ours(studies.phenobarbital(), peer, seeds=3),
        sample_phenobarbital,
    ),
    "ten-doses": Row(
        "ESS per CPU second, 200 subjects, two compartments, ten doses each",
        "30x",
        lambda peer: samplers.ours(studies.ten_doses(200), peer),
        sample_ten_doses,
    ),
    "saturable": Row(
        "ESS per CPU second, 30 subjects, saturable elimination",
        "30x",
        lambda peer: samplers.ours(studies.saturable(), peer),
        sample_saturable,
    ),
    "1000": Row("1,000 subjects, two compartments, the whole command", "under 60 s and 1 GB", thousand_subjects),
}

if __name__ == "__main__":
    main(ROWS, __doc__)
