"""Ranking doses for one patient, and the exposure of many subjects, each as a whole command.

The target for a ranking is 2 s. The row `calibration` times nothing: it simulates patients from a model, and counts how
often a forecast's interval holds the truth and how often a sound patient is doubted.
"""

import logging
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
import timing

import clinfit

MODEL, STUDY, PATIENT = (
    timing.EXAMPLES / name for name in ("infusions.model", "infusions.csv", "infusions_patient.csv")
)
VALUES = {"CL": 4.5, "V": 50, "CL[log(CRCL/100)]": 0.8, "sd(CL|ID)": 0.3, "sd(V|ID)": 0.2, "prop": 0.12}
SETTINGS = [word for name, value in VALUES.items() for word in ("--set", f"{name}={value}")]
QUESTION = ["--target", "trough=10:20", "--doses", "250,500,750,1000,1250,1500", "--intervals", "8,12,24", "--seed", 1]
SATURABLE = """DV ~ proportional(pk(ka=0.4, vmax=VM, km=KM, v=V), 0.1)
log(VM) + log(KM) + log(V) ~ 1 + (1 | ID)
fix VM = 20
fix KM = 5
fix V = 50
fix sd(VM) + sd(KM) + sd(V) = 0.25
"""
PATIENTS = 400

Lines = Iterator[list[object]]
scratch = tempfile.TemporaryDirectory()
FOLDER = Path(scratch.name)


def timed(work: str, *arguments: object) -> list[object]:
    runs = [timing.command([timing.CLINFIT, *arguments]) for _ in range(4)][1:]
    wall, cpu = (statistics.median(getattr(run, clock) for run in runs) for clock in ("wall", "cpu"))
    return [work, f"{wall:.2f} s wall, {cpu:.2f} s CPU, {runs[0].megabytes:.0f} MB"]


def ranking() -> Lines:
    clinfit.fit(MODEL, STUDY, seed=1).save(fit := FOLDER / "fit.nc")
    yield timed("18 regimens from a fixed model", "dose", MODEL, PATIENT, *SETTINGS, *QUESTION)
    yield timed("18 regimens from a posterior", "dose", fit, PATIENT, *QUESTION)
    yield timed(
        "From a posterior, after 4 doses, with `--json`", "dose", fit, PATIENT, *QUESTION, "--after", 4, "--json"
    )
    yield timed("From a posterior, with `--report`", "dose", fit, PATIENT, *QUESTION, "--report", FOLDER / "dose.html")


def saturable() -> Lines:
    (model := FOLDER / "saturable.model").write_text(SATURABLE)
    (patient := FOLDER / "patient.csv").write_text("TIME,AMT,ADDL,II,DV\n0,300,9,24,.\n239,0,0,0,6\n")
    question = ["--target", "trough=10:20", "--doses", "300,350,400,450", "--intervals", 24, "--seed", 1]
    yield timed("4 regimens of a saturable drug (an ODE)", "dose", model, patient, *question)


def exposure() -> Lines:
    study = pl.read_csv(STUDY, null_values=".")
    design = pl.concat([study.with_columns(pl.col("ID") + 100 * copy) for copy in range(25)])
    simulated = clinfit.simulate(MODEL, design, set=VALUES, seed=1).select(study.columns)
    clinfit.fit(MODEL, simulated, method="focei", seed=1).save(fit := FOLDER / "large.nc")
    yield timed("`exposure` of 1,000 subjects, with the steady state", "exposure", fit)


def calibration() -> Lines:
    logging.getLogger("clinfit").setLevel(logging.ERROR)
    rows = pl.read_csv(PATIENT, null_values=".").with_columns(ID=1)
    simulated = clinfit.simulate(MODEL, rows, set=VALUES, replicates=PATIENTS, seed=1).partition_by("replicate")
    covered, doubted = [], []
    for seed, patient in enumerate(simulated):
        question = {"target": "auc24=400:600", "doses": 500, "intervals": 12, "level": 0.9, "seed": seed}
        found = clinfit.dose(MODEL, patient.select(rows.columns), set=VALUES, **question)
        covered.append(found.regimens["auc24_lower"][0] < 1000 / patient["CL"][0] < found.regimens["auc24_upper"][0])
        doubted.append(not found.trusted)
    yield [f"{PATIENTS} simulated patients", f"90% intervals hold {np.mean(covered):.1%}; {sum(doubted)} doubted"]


ROWS = {"ranking": ranking, "saturable": saturable, "exposure": exposure, "calibration": calibration}

if __name__ == "__main__":
    options = timing.parse(ROWS, __doc__)
    timing.print_table(["Work", "clinfit"], (line for name in options.rows for line in ROWS[name]()))
