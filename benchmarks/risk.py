"""Risk scores beside rms and scikit-learn, on simulated patients with 20 predictors, half of them noise.

Times are CPU seconds on one thread, but for the whole commands. Needs scikit-learn.
"""

import logging
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import timing
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import clinfit
from clinfit.risk.regression.fitter import WeightedRows, estimate

NAMES = [f"x{k}" for k in range(1, 21)]
FORMULA = "death ~ " + " + ".join(NAMES)
COX, HORIZON = FORMULA.replace("death", "Surv(days, death)"), 1826
RESAMPLES = 200
MILLION = 1_000_000
SLOPES = np.linspace(0.5, 0.15, 10)
MEASURES = ("c", "uno_c", "brier", "slope")


def predictors(rng: np.random.Generator, rows: int) -> np.ndarray:
    """They are correlated, and every other one is binary."""
    x = (rng.normal(size=(rows, 20)) + 0.5 * rng.normal(size=(rows, 1))).round(3)
    x[:, 1::2] = x[:, 1::2] > 0.7
    return x


def patients(rows: int) -> pl.DataFrame:
    """About one patient in nine dies."""
    rng = np.random.default_rng(rows)
    x = predictors(rng, rows)
    logit = -3 + x[:, :10] @ SLOPES
    death = rng.random(rows) < 1 / (1 + np.exp(-logit))
    return pl.DataFrame({"death": death.astype(int), **dict(zip(NAMES, x.T, strict=True))})


def followed(rows: int, seed: int = 0) -> pl.DataFrame:
    """The same predictors, with up to ten years of follow-up in whole days. About one patient in three dies."""
    rng = np.random.default_rng([rows, seed])
    x = predictors(rng, rows)
    dies, leaves = rng.exponential(6000 * np.exp(-x[:, :10] @ SLOPES)), rng.uniform(0, 3650, rows)
    columns = {"days": np.ceil(np.minimum(dies, leaves)), "death": (dies < leaves).astype(int)}
    return pl.DataFrame(columns | dict(zip(NAMES, x.T, strict=True)))


def optimism(rows: int, studies: int = 100) -> Iterator[list[str]]:
    """How far a Cox score's apparent and corrected figures lie from those in fresh patients. There is no peer."""
    fresh, gaps = followed(20_000), []
    for seed in range(studies):
        score = clinfit.risk.fit(followed(rows, seed), COX, horizon=HORIZON, bootstrap=100, seed=seed, threads=1)
        truth, found = score.validate(fresh).findings, score.findings
        gaps.append([[found[kind][name] - truth[name] for kind in ("apparent", "corrected")] for name in MEASURES])
    for name, means, errors in zip(MEASURES, np.mean(gaps, axis=0), np.std(gaps, axis=0) / studies**0.5, strict=True):
        cells = (
            f"{kind} {gap:+.4f} ± {error:.4f}"
            for kind, gap, error in zip(("apparent", "corrected"), means, errors, strict=True)
        )
        yield [f"{name} less that in fresh patients, {rows:,} rows", ", ".join(cells), "", ""]


def bootstrap(rows: int, select: str | None, cox: bool = False) -> Iterator[list[str]]:
    """clinfit's time is for all of `risk.fit`, with its profile intervals; rms's is for `validate` alone."""
    frame, kind = (followed(rows), "cox") if cox else (patients(rows), select or "plain")
    formula, horizon = (COX, HORIZON) if cox else (FORMULA, None)
    fit = partial(
        clinfit.risk.fit, frame, formula, horizon=horizon, select=select, bootstrap=RESAMPLES, seed=1, threads=1
    )
    ours = timing.call(fit)
    with tempfile.NamedTemporaryFile(suffix=".csv") as file:
        frame.write_csv(file.name)
        measure = partial(timing.run_r, timing.HERE / "peers" / "rms_validate.R", file.name, kind, RESAMPLES)
        peer = timing.remembered(f"risk-{rows}-{kind}", measure, options.reuse)
    yield [
        f"{RESAMPLES} resamples, {rows:,} rows{', backward selection' if select else ''}{', Cox' if cox else ''}",
        f"{ours.cpu:.2f} s (C {ours.value.findings['corrected']['c']:.4f})",
        f"rms {peer['version']}: {peer['cpu']:.1f} s (C {peer['c']:.4f})",
        f"{peer['cpu'] / ours.cpu:.0f}x",
    ]


def one_fit() -> Iterator[list[str]]:
    """Both sides start from an array in the layout that they prefer."""
    frame = patients(MILLION)
    x, y = np.ascontiguousarray(frame.select(NAMES).to_numpy()), frame["death"].to_numpy()
    columns = np.vstack([np.ones(MILLION), x.T]).copy()

    def with_standard_errors() -> tuple[np.ndarray, np.ndarray]:
        fit = estimate(WeightedRows.of(columns, y), np.arange(len(columns)))
        return fit.beta, np.sqrt(fit.covariance.diagonal())

    ours = timing.call(with_standard_errors, repeats=5)
    for solver in ("lbfgs", "newton-cholesky"):
        peer = timing.call(partial(LogisticRegression(C=np.inf, solver=solver).fit, x, y))
        gap = np.abs(peer.value.coef_[0] - ours.value[0][1:]).max()
        shown = f"scikit-learn, {solver}: {peer.cpu:.2f} s (stops {gap:.0e} short)"
        yield [
            "One fit with standard errors, a million rows",
            f"{ours.cpu:.2f} s",
            shown,
            f"{peer.cpu / ours.cpu:.1f}x",
        ]


def whole_command(blank_share: float, cox: bool = False) -> Iterator[list[str]]:
    frame, rng = followed(MILLION) if cox else patients(MILLION), np.random.default_rng(1)
    frame = frame.with_columns(
        frame[name].set(pl.Series(rng.random(MILLION) < blank_share), None) for name in NAMES[:5]
    )
    with tempfile.TemporaryDirectory() as folder:
        frame.write_csv(path := Path(folder) / "registry.csv")
        done = timing.command(
            [timing.CLINFIT, "risk", "fit", path, *([COX, "--horizon", str(HORIZON)] if cox else [FORMULA])]
        )
    work = f"The default {'Cox ' if cox else ''}command, a million rows, 5 predictors {blank_share:.0%} blank"
    yield [work, f"{done.wall:.0f} s wall, {done.cpu:.0f} s CPU, {done.megabytes:,.0f} MB", "", ""]


ROWS = {
    "small": partial(bootstrap, 5_000, None),
    "large": partial(bootstrap, 40_000, None),
    "small-backward": partial(bootstrap, 5_000, "backward"),
    "large-backward": partial(bootstrap, 40_000, "backward"),
    "cox-small": partial(bootstrap, 5_000, None, cox=True),
    "cox": partial(bootstrap, 40_000, None, cox=True),
    "cox-command": partial(whole_command, 0, cox=True),
    "cox-command-blanks": partial(whole_command, 0.1, cox=True),
    "optimism-small": partial(optimism, 500),
    "optimism": partial(optimism, 2_000),
    "fit": one_fit,
    "command": partial(whole_command, 0),
    "command-blanks": partial(whole_command, 0.1),
}

if __name__ == "__main__":
    options = timing.parse(ROWS, __doc__, {"--reuse": "take rms's times from its last run"})
    logging.getLogger("clinfit").disabled = True
    with threadpool_limits(1):
        lines = (line for name in options.rows for line in ROWS[name]())
        timing.print_table(["Work", "clinfit", "Peer", "Ratio"], lines)
