"""From a fit to a report, a check and predictions, each as a whole command."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import sampling
import studies
import timing
from side_by_side import Outcome, Peer, Row, fit_command, main, verdict, whole


@contextmanager
def two_hundred_subjects() -> Iterator[Path]:
    """A saved posterior: 2,000 levels, five effects a subject, 4,000 draws."""
    study = studies.two_hundred_subjects()
    with tempfile.TemporaryDirectory() as folder:
        fit_command(study.model, study.table, "--out", Path(folder, "fit.nc"))
        yield Path(folder, "fit.nc")


def check(*options: str) -> Outcome:
    """The median of three runs."""
    with two_hundred_subjects() as fit:
        runs = [timing.command([timing.CLINFIT, "check", fit, "--json", *options]) for _ in range(3)]
    done = sorted(runs, key=lambda run: run.wall)[1]
    found = json.loads(done.stdout)["predictive"]
    covered = found["coverage"]["90%"]
    agrees = found["replicates"] == 1000 and abs(covered - 0.9) < 0.03
    return Outcome(whole(done), verdict(agrees, f"90% intervals hold {covered:.1%}"))


def million_rows(_: Peer) -> Outcome:
    subjects = 100_000
    time = np.geomspace(0.25, 48, 10) * np.random.default_rng(0).lognormal(0, 0.05, (subjects, 10))
    with two_hundred_subjects() as fit:
        rows = fit.with_name("rows.csv")
        pl.DataFrame({"ID": 1000 + np.repeat(np.arange(subjects), 10), "time": time.ravel().round(4)}).write_csv(rows)
        done = timing.command([timing.CLINFIT, "predict", fit, rows, "--noise"])
    found = pl.read_csv(done.stdout.encode())
    count = (found["lower"] < found["upper"]).sum()
    return Outcome(whole(done), verdict(count == time.size, f"{count:,} intervals"))


ROWS = {
    "report": sampling.ROWS["report"],
    "predictive": Row(
        "A predictive check: 1,000 replicates of 200 subjects", "2 s", lambda _: check("--only", "predictive")
    ),
    "check": Row("The same with every other check", "", lambda _: check()),
    "million": Row("A million rows of new subjects, with noise", "under 1,000 MB", million_rows),
}

if __name__ == "__main__":
    main(ROWS, __doc__)
