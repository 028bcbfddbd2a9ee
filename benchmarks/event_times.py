"""Event times: a joint model beside rstanarm, a hazard driven by an ODE, and the calibration of a joint model."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import timing

import clinfit

LIVER = """
log(bili) ~ normal(a + b*year, sigma)
Surv(followed, died)[year == 0] ~ hazard(h0*shape*t^(shape - 1)*exp(link*(a + b*t)))
a + b ~ 1 + (1 | p | id)
log(h0) ~ female
log(shape) + link ~ 1
"""
TUMOUR = """
DV ~ lognormal(log(size), sigma)
Surv(TIME, died) ~ hazard(h0*exp(link*log(size/50)))
d/dt(size) = (growth - kill*pk(cl=1, v=10))*size
initial(size) = baseline
log(baseline) + log(growth) ~ 1 + (1 | ID)
log(kill) + log(h0) + link ~ 1
"""
TUMOUR_TRUTH = {
    "baseline": 50, "growth": 0.006, "kill": 0.001, "h0": 0.002, "link": 1, "sigma": 0.1,
    "sd(baseline|ID)": 0.5, "sd(growth|ID)": 0.4,
}  # fmt: skip
CALIBRATED = """
y ~ normal(a + b*year, sigma)
Surv(followed, died)[year == 0] ~ hazard(h0*shape*t^(shape - 1)*exp(link*(a + b*t)))
a + b ~ 1 + (1 | id)
log(h0) + log(shape) + link ~ 1
prior a + b ~ normal(0, 0.2)
prior sd(a) ~ lognormal(0, 0.2)
prior sd(b) + sigma ~ lognormal(log(0.3), 0.2)
prior h0 ~ lognormal(log(0.3), 0.3)
prior shape ~ lognormal(0, 0.4)
prior link ~ normal(1, 0.4)
"""
PEER = timing.HERE / "peers" / "rstanarm_joint.R"
PEER_ITERATIONS = 400
REPLICATES = 200


def tumour_study(subjects: int = 1000) -> pl.DataFrame:
    """Up to 8 doses three weeks apart, a scan every six weeks, and 36 weeks of follow-up, in days."""
    rows = [
        (subject, time, 100 * (1 + subject % 3), 7, 21) if time < 0 else (subject, time, 0, 0, 0)
        for subject in range(subjects)
        for time in (-1, *range(0, 253, 42))
    ]
    design = pl.DataFrame(rows, ["ID", "TIME", "AMT", "ADDL", "II"], orient="row").with_columns(pl.col("TIME").clip(0))
    simulated = clinfit.simulate(TUMOUR, design, set=TUMOUR_TRUTH, seed=1)
    death = pl.col("TIME").filter(pl.col("died") == 1).min().over("ID")
    return simulated.filter(death.is_null() | (pl.col("TIME") <= death)).select(*design.columns, "DV", "died")


def liver(folder: Path) -> Iterator[list[object]]:
    peer = timing.run_r(PEER, folder / "liver.csv", PEER_ITERATIONS)
    (folder / "liver.model").write_text(LIVER)
    arguments = [timing.CLINFIT, "fit", folder / "liver.model", folder / "liver.csv", "--seed", 1, "--json"]
    done = timing.command(arguments)
    rows = json.loads(done.stdout)["parameters"]
    ours, theirs = min(row["ess_bulk"] for row in rows.values()) / done.cpu, peer["ess"] / peer["cpu"]
    yield ["Joint model: link", f"{rows['link']['median']:.3f}", f"{peer['link']:.3f}"]
    yield ["Joint model: ESS per CPU second, whole command", f"{ours:.0f} in {done.cpu:.1f} s", f"{theirs:.2g}"]


def ode(folder: Path) -> Iterator[list[object]]:
    (folder / "tumour.model").write_text(TUMOUR)
    tumour_study().write_csv(folder / "tumour.csv")
    for method in ("ml", "nuts"):
        files = folder / "tumour.model", folder / "tumour.csv"
        done = timing.command([timing.CLINFIT, "fit", *files, "--method", method, "--seed", 1])
        yield [f"ODE, 1,000 subjects, {method}", f"{done.wall:.0f} s ({done.cpu:.0f} CPU), {done.megabytes:.0f} MB", ""]


def calibration(folder: Path) -> Iterator[list[object]]:
    design = {"id": np.repeat(np.arange(60), 3), "year": [0, 1, 2] * 60, "followed": [3.0] * 180}
    study = clinfit.study(CALIBRATED, design, replicates=REPLICATES, seed=1)
    rows = study.summary()
    coverage = f"coverage {rows['coverage'].min():.1%} to {rows['coverage'].max():.1%}"
    found = f"{study.to_dict()['converged']} converged; {coverage}; smallest rank p {rows['rank_p'].min():.3f}"
    yield [f"Calibration, {REPLICATES} replicates", found, ""]


ROWS = {"liver": liver, "ode": ode, "calibration": calibration}

if __name__ == "__main__":
    options = timing.parse(ROWS, __doc__)
    with tempfile.TemporaryDirectory() as scratch:
        lines = (line for name in options.rows for line in ROWS[name](Path(scratch)))
        timing.print_table(["Work", "clinfit", "rstanarm"], lines)
