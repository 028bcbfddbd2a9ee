"""Point estimates, in CPU seconds on one thread: clinfit beside nlmixr2 and SciPy."""

import dataclasses
import json
from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl
import studies
import timing
from scipy.optimize import curve_fit
from side_by_side import Outcome, Peer, Row, files, main, verdict
from studies import Study

import clinfit

ORAL_MODEL = """
    conc ~ 100*ka/(V*(ka-ke)) * (exp(-ke*time) - exp(-ka*time))
    log(ka) + log(ke) + log(V) ~ 1
    start ka = 1.5
    start ke = 0.1
    start V = 30
"""
ORAL = {"ka": (1.5, 0.4), "ke": (0.1, 0.3), "V": (30, 0.25)}
ORAL_TIMES = np.array([0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24])


def nlmixr2(program: str, table: pl.DataFrame, optimiser: str = "nlminb") -> Peer:
    with files(table=table) as paths:
        script = timing.HERE / "peers" / "nlmixr2_fit.R"
        fit = timing.run_r(script, program, paths["table"], studies.TOLERANCE, optimiser)
    return fit | {"text": f"{fit['whole']:.3g} s nlmixr2, {fit['search']:.3g} s of it optimisation and errors"}


def logged_levels() -> Study:
    """`two_hundred_subjects` with the log as its response, so that no objective holds a Jacobian."""
    study = studies.two_hundred_subjects()
    model = study.model.replace("conc ~ lognormal(", "log_conc ~ normal(")
    return dataclasses.replace(study, model=model, table=study.table.with_columns(log_conc=pl.col("conc").log()))


def focei_phenobarbital() -> Peer:
    # The default, nlminb, stops at its start on these data; bobyqa gets 0.3 lower in three times as long.
    return nlmixr2("phenobarbital", studies.phenobarbital().table, "lbfgsb3c")


def focei_two_hundred() -> Peer:
    levels = logged_levels().table.select("ID", TIME="time", DV="log_conc", AMT=0.0, EVID=0)
    doses = levels.unique("ID").with_columns(TIME=0.0, DV=0.0, AMT=100.0, EVID=1)
    return nlmixr2("single_dose", pl.concat([doses, levels]).sort("ID", "TIME"))


def focei_saturable() -> Peer:
    return nlmixr2("saturable", studies.saturable().table)


def focei(study: Study, peer: Peer, part: str = "whole") -> Outcome:
    """As on the peer's side, another model warms the process, and the timed call compiles its own."""
    other = studies.theophylline()
    clinfit.fit(other.model, other.table, method="focei", seed=1, threads=1)
    work = partial(
        clinfit.fit, study.model, study.table, method="focei", seed=1, threads=1, tolerance=studies.TOLERANCE
    )
    timed = timing.call(work, repeats=1, warm=False)
    seconds = {"whole": timed.cpu, "search": sum(timed.value.cpu_seconds[key] for key in ("modes", "search", "errors"))}
    fit = timed.value.to_dict()
    gap = max(
        abs(fit["parameters"][name]["estimate"] / np.exp(peer["estimates"][f"log_{name}"]) - 1)
        for name in study.effects
    )
    agrees = fit["diagnostics"]["converged"] and fit["objective"] < peer["objective"] + 0.1 and gap < 0.1
    evidence = f"objective {fit['objective']:.2f} against {peer['objective']:.2f}; typical values within {gap:.1%}"
    text = f"{seconds['whole']:.3g} s, {seconds['search']:.3g} s of it optimisation and errors"
    return Outcome(text, verdict(agrees, evidence), peer[part] / seconds[part])


def fit_by(command: object, model: str, table: pl.DataFrame) -> Peer:
    """The CPU seconds that a `clinfit` command reports for its fit, which leave out its imports."""
    with files(model=model, table=table) as paths:
        options = ["--method", "focei", "--seed", 1, "--threads", 1, "--json"]
        done = timing.command([command, "fit", paths["model"], paths["table"], *options], timing.ONE_THREAD)
    fit = json.loads(done.stdout)
    whole, search = sum(fit["cpu_seconds"].values()), fit["cpu_seconds"]["search"] + fit["cpu_seconds"]["errors"]
    text = f"{whole:.3g} s, {search:.3g} s of it after the first search"
    return {"text": text, "cpu": whole, "objective": fit["objective"]}


def by_earlier_clinfit(model: str, table: pl.DataFrame) -> Peer:
    return fit_by(timing.earlier(), model, table)


def earlier_with_a_solver() -> Peer:
    return by_earlier_clinfit(*studies.thirty_with_a_solver())


def earlier_in_closed_form() -> Peer:
    return by_earlier_clinfit(*studies.thirty_in_closed_form())


def against_earlier(study: Callable[[], tuple[str, pl.DataFrame]], peer: Peer) -> Outcome:
    ours = fit_by(timing.CLINFIT, *study())
    evidence = f"objective {ours['objective']:.2f} against {peer['objective']:.2f}"
    return Outcome(
        ours["text"], verdict(ours["objective"] < peer["objective"] + 0.1, evidence), peer["cpu"] / ours["cpu"]
    )


def oral_curve(time, ka, ke, V):
    return 100 * ka / (V * (ka - ke)) * (np.exp(-ke * time) - np.exp(-ka * time))


def oral_levels() -> np.ndarray:
    random = np.random.default_rng(6)
    curves = oral_curve(ORAL_TIMES, **studies.draw_subjects(ORAL, 1000, random))
    return curves + random.normal(0, 0.1, curves.shape)


def scipy_loop() -> Peer:
    levels, start = oral_levels(), [typical for typical, _ in ORAL.values()]
    timed = timing.call(lambda: [curve_fit(oral_curve, ORAL_TIMES, subject, start)[0] for subject in levels])
    residuals = levels - np.array([oral_curve(ORAL_TIMES, *estimates) for estimates in timed.value])
    return {"text": f"{timed.cpu:.3f} s curve_fit, one start", "cpu": timed.cpu, "rss": (residuals**2).sum(1).tolist()}


def by_subject(peer: Peer, **options: int) -> Outcome:
    table = studies.long_table(time=ORAL_TIMES, conc=oral_levels())
    work = partial(clinfit.fit, ORAL_MODEL, table, method="least-squares", by="ID", seed=1, threads=1, **options)
    timed = timing.call(work)
    rss = np.array([subject["rss"] for subject in timed.value.to_dict()["groups"].values()])
    as_good = int((rss <= np.array(peer["rss"]) * (1 + 1e-6)).sum())
    check = verdict(as_good == len(rss), f"{as_good:,} of {len(rss):,} sums of squares as small")
    return Outcome(f"{timed.cpu:.3f} s", check, peer["cpu"] / timed.cpu)


ROWS = {
    "phenobarbital": Row(
        "FOCEI on phenobarbital, the whole call",
        "8x",
        lambda peer: focei(studies.phenobarbital(), peer),
        focei_phenobarbital,
    ),
    "search": Row(
        "Its optimisation and standard errors alone",
        "10x",
        lambda peer: focei(studies.phenobarbital(), peer, part="search"),
        focei_phenobarbital,
    ),
    "200": Row("FOCEI on 200 subjects", "10x", lambda peer: focei(logged_levels(), peer), focei_two_hundred),
    "ode": Row("FOCEI on an ODE model", "10x", lambda peer: focei(studies.saturable(), peer), focei_saturable),
    "30": Row(
        "FOCEI with 30 parameters and an ODE, against an earlier release",
        "3x",
        partial(against_earlier, studies.thirty_with_a_solver),
        earlier_with_a_solver,
    ),
    "30-closed": Row(
        "The same in closed form", "3x", partial(against_earlier, studies.thirty_in_closed_form), earlier_in_closed_form
    ),
    "by": Row("Least squares for each of 1,000 subjects, from many starts", "10x", by_subject, scipy_loop),
    "by-one-start": Row("The same from one start", "10x", partial(by_subject, starts=1), scipy_loop),
}

if __name__ == "__main__":
    main(ROWS, __doc__)
