"""Posteriors from formulas: clinfit beside brms, CmdStan and nutpie."""

import random
import sys
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import polars as pl
import samplers
import studies
import timing
from side_by_side import Outcome, Peer, Row, files, fit_command, main, verdict, whole

THEOPHYLLINE = timing.EXAMPLES / "theophylline.csv"
README_MODEL = """
    conc ~ Dose*ka*InV/(ka-ke) * (exp(-ke*Time) - exp(-ka*Time))
    InV ~ 1 | Subject
    ka + ke ~ 1
    prior InV ~ gamma(1, {five})
    prior ka ~ gamma(3, 5)
    prior ke ~ gamma(2, 5)
"""

# The program of a process that makes one fit, so that its peak memory is that fit's.
ONE_FIT = """
import json, sys, clinfit
fit = clinfit.fit(sys.argv[1], sys.argv[2], seed=1, threads=1, max_draws=1000)
print(json.dumps({"cpu": fit.cpu_seconds, "draws": fit.diagnostics["chains"] * fit.diagnostics["draws"]}))
"""


def nearly(value: float) -> float:
    """A change that no result shows, but that makes a model new to any cache."""
    return value * (1 + 1e-6 * random.random())


def brms() -> Peer:
    done = timing.r_command(timing.HERE / "peers" / "brms_fit.R", THEOPHYLLINE)
    return {"text": f"{whole(done)} brms", "wall": done.wall, "medians": timing.last_json(done)}


def against_brms(peer: Peer, *options: object, env: Mapping[str, str] | None = None) -> tuple[timing.Command, Outcome]:
    done, fit = fit_command(README_MODEL.format(five=nearly(5)), pl.read_csv(THEOPHYLLINE), *options, env=env)
    estimates = fit["parameters"]
    gap = max(abs(estimates[name]["median"] - at) / estimates[name]["sd"] for name, at in peer["medians"].items())
    check = verdict(gap < 0.3 and fit["diagnostics"]["converged"], f"medians within {gap:.2f} sd")
    return done, Outcome(whole(done), check, peer["wall"] / done.wall)


def whole_command(peer: Peer, *options: object) -> Outcome:
    """The median of three runs, after one that fills Numba's cache."""
    runs = [against_brms(peer, *options) for _ in range(4)][1:]
    return sorted(runs, key=lambda run: run[0].wall)[1][1]


def with_report(peer: Peer) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        return whole_command(peer, "--report", Path(folder, "report.html"))


def first_run(peer: Peer) -> Outcome:
    with tempfile.TemporaryDirectory() as empty:
        done, outcome = against_brms(peer, env={"NUMBA_CACHE_DIR": empty})
    notice = next((line for line in done.stderr.splitlines() if "first" in line.lower()), "")
    return Outcome(outcome.text, verdict(bool(notice), f'says "{notice}"'), outcome.ratio)


def sample_twelve() -> Peer:
    return samplers.best_of(studies.theophylline(), samplers.nutpie, samplers.cmdstan)


def sample_two_hundred() -> Peer:
    peers = partial(samplers.nutpie, chains=2), partial(samplers.cmdstan, chains=1)
    return samplers.best_of(studies.two_hundred_subjects(), *peers)


def sample_two_thousand() -> Peer:
    peers = partial(samplers.nutpie, chains=1), partial(samplers.cmdstan, chains=1, draws=250)
    return samplers.best_of(studies.unequal_rows(2000), *peers)


def costs(subjects: int) -> tuple[float, float, float]:
    """A draw's microseconds, whether by a trajectory or a sweep; peak megabytes; and seconds to compile."""
    study = studies.unequal_rows(subjects)
    with files(model=f"{study.model}\nstart sigma = {nearly(0.15)}", table=study.table) as paths:
        done = timing.command([sys.executable, "-c", ONE_FIT, paths["model"], paths["table"]], timing.ONE_THREAD)
    fit = timing.last_json(done)
    return 1e6 * fit["cpu"]["sampling"] / fit["draws"], done.megabytes, fit["cpu"]["compile"]


def scaling(_: Peer) -> Outcome:
    costs(20)  # fills Numba's cache
    labels = "draw {:.0f} to {:.0f} µs", "memory {:.0f} to {:.0f} MB", "compile {:.2f} to {:.2f} s"
    figures = zip(labels, costs(200), costs(2000), strict=True)
    return Outcome("; ".join(f"{label.format(few, many)} ({many / few:.1f}x)" for label, few, many in figures), "")


ROWS = {
    "command": Row("Theophylline, the whole command", "20x; under 300 MB", whole_command, brms),
    "first-run": Row("The first run after installing", "over 1x", first_run, brms),
    "report": Row("Theophylline with its report, against brms's fit alone", "5x", with_report, brms),
    "12": Row(
        "ESS per CPU second, 12 subjects with 3 effects each",
        "5x",
        lambda peer: samplers.ours(studies.theophylline(), peer, seeds=5),
        sample_twelve,
    ),
    "200": Row(
        "ESS per CPU second, 200 subjects with 5 effects each",
        "60x",
        lambda peer: samplers.ours(studies.two_hundred_subjects(), peer, seeds=5),
        sample_two_hundred,
    ),
    "2000": Row(
        "ESS per CPU second, 2,000 subjects with 4 to 16 rows each",
        "10x",
        lambda peer: samplers.ours(studies.unequal_rows(2000), peer),
        sample_two_thousand,
    ),
    "scaling": Row("From 200 subjects to 2,000, at equal draws", "at most 12x, 10x and 1x", scaling),
}

if __name__ == "__main__":
    main(ROWS, __doc__)
