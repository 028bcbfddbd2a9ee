"""The feedback simulation beside a plain loop over scikit-learn: 200 replicates of 100 years, 20,000 refits.

CPU seconds on one thread. clinfit's time includes the control and every measure; the loop has neither.
"""

import logging
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import timing
from sklearn.linear_model import LogisticRegression
from threadpoolctl import threadpool_limits

import clinfit

REPLICATES, YEARS, PER_YEAR = 200, 100, 50
SLOPES, INTERCEPT, THRESHOLD = np.array([1.5, 2.5]), -4, np.log(0.1 / 0.9)


def plain_run(operate: str, rng: np.random.Generator) -> list[float]:
    x, y, model = np.empty((0, 2)), np.empty(0), None
    for _ in range(YEARS):
        candidates = rng.random((PER_YEAR, 2))
        if model is not None:
            candidates = candidates[(model.decision_function(candidates) > THRESHOLD) == (operate == "above")]
        died = rng.random(len(candidates)) < 1 / (1 + np.exp(-INTERCEPT - candidates @ SLOPES))
        x, y = np.vstack([x, candidates]), np.append(y, died)
        if y.any():
            model = LogisticRegression(C=np.inf).fit(x, y)
    return [*model.intercept_, *model.coef_[0]]


def compare(operate: str) -> Iterator[list[str]]:
    ours = timing.call(partial(clinfit.risk.feedback, operate=operate, replicates=REPLICATES, seed=1, threads=1))
    rng = np.random.default_rng(1)
    plain_run(operate, rng)
    peer = timing.call(lambda: [plain_run(operate, rng) for _ in range(REPLICATES)], repeats=1, warm=False)
    means = ours.value.summary()["mean"], np.mean(peer.value, axis=0)
    ours_found, peer_found = (", ".join(f"{value:.2f}" for value in found) for found in means)
    times = [f"{ours.cpu:.2f} s ({ours_found})", f"{peer.cpu:.1f} s ({peer_found})"]
    yield [f"Operate {operate} the cutoff", *times, f"{peer.cpu / ours.cpu:.0f}x"]


ROWS = {operate: partial(compare, operate) for operate in ("below", "above")}

if __name__ == "__main__":
    options = timing.parse(ROWS, __doc__)
    logging.getLogger("clinfit").disabled = True
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        lines = (line for name in options.rows for line in ROWS[name]())
        timing.print_table(["Setting", "clinfit (mean coefficients)", "scikit-learn loop", "Ratio"], lines)
