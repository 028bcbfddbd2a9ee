"""From a fit to a report, a check and predictions, each as a whole command.

The rows of 2,000 subjects are warm calls, beside the release that CLINFIT_EARLIER names, on a posterior that it saved.
Its BLAS threads spin on a busy machine, which flatters the ratio; OMP_NUM_THREADS=1 prevents that.
"""

import functools
import json
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

import growth_inputs
import numpy as np
import polars as pl
import sampling
import studies
import timing
from side_by_side import Outcome, Peer, Row, fit_command, main, verdict, whole

FOLDER = tempfile.TemporaryDirectory()
WARM_CALL = """
import json, statistics, sys, time, clinfit
fit, page = sys.argv[1:]
seconds = []
for _ in range(4):
    started = time.process_time()
    found = {call}
    seconds.append(time.process_time() - started)
print(json.dumps([statistics.median(seconds[1:]), found], default=str))
"""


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


@functools.cache
def large_fit() -> Path:
    """The 2,000 unequal subjects of `growth.py`, which have 28,800 levels."""
    with chdir(FOLDER.name):
        timing.command([timing.earlier(), "fit", *growth_inputs.unequal(100), "--seed", 1, "--out", "large.nc"])
    return Path(FOLDER.name, "large.nc")


def warm_call(command: object, call: str) -> Peer:
    """The CPU seconds of a call on the large fit, in the Python of that command's installation."""
    program = WARM_CALL.format(call=call)
    python = Path(str(command)).with_name("python")
    cpu, found = timing.last_json(
        timing.command([python, "-c", program, large_fit(), large_fit().with_suffix(".html")])
    )
    return {"text": f"{cpu:.1f} s", "cpu": cpu, "found": found}


def large_check(command: object) -> Peer:
    return warm_call(command, "clinfit.check(clinfit.load(fit)).to_dict()")


def large_report(command: object) -> Peer:
    timed = warm_call(command, "clinfit.load(fit).report(page)")
    return timed | {"figures": large_fit().with_suffix(".html").read_text("utf-8").count("<svg")}


def earlier_check() -> Peer:
    return large_check(timing.earlier())


def earlier_report() -> Peer:
    return large_report(timing.earlier())


def check_beside(peer: Peer) -> Outcome:
    ours = large_check(timing.CLINFIT)
    new, old = ours["found"], peer["found"]
    elpd = max(abs(new[unit]["elpd"] - old[unit]["elpd"]) / old[unit]["se"] for unit in ("loo", "subject_loo"))
    sd = max(abs(new["residuals"][kind]["sd"] - old["residuals"][kind]["sd"]) for kind in old["residuals"])
    evidence = f"elpds within {elpd:.3f} standard errors; residuals' sds within {sd:.3f}"
    return Outcome(ours["text"], verdict(elpd < 0.05 and sd < 0.01, evidence), peer["cpu"] / ours["cpu"])


def report_beside(peer: Peer) -> Outcome:
    ours = large_report(timing.CLINFIT)
    evidence = f"{ours['figures']} figures, against {peer['figures']}"
    return Outcome(ours["text"], verdict(ours["figures"] >= peer["figures"], evidence), peer["cpu"] / ours["cpu"])


ROWS = {
    "report": sampling.ROWS["report"],
    "predictive": Row(
        "A predictive check: 1,000 replicates of 200 subjects", "2 s", lambda _: check("--only", "predictive")
    ),
    "check": Row("The same with every other check", "", lambda _: check()),
    "large-check": Row("`check` of 2,000 subjects (ratio of CPU)", "5x", check_beside, earlier_check),
    "large-report": Row("Their report (ratio of CPU)", "5x", report_beside, earlier_report),
    "million": Row("A million rows of new subjects, with noise", "under 1,000 MB", million_rows),
}

if __name__ == "__main__":
    main(ROWS, __doc__)
