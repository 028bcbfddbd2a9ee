"""The bootstrap over subjects. A resample is a count for each subject, so nothing is bound or compiled again."""

from collections.abc import Callable

import numpy as np

from clinfit.errors import ClinfitError
from clinfit.messages import progress
from clinfit.parallel import run_all

MOST_RESAMPLES = 100_000


def bootstrap(
    refit: Callable[[np.ndarray], np.ndarray], subjects: int, resamples: int, seed: int, threads: int | None
) -> np.ndarray:
    """Each resample's coordinates. `refit` takes the counts, and gives NaN if it fails."""
    if not 2 <= resamples <= MOST_RESAMPLES:
        raise ClinfitError(f"bootstrap must be from 2 to {MOST_RESAMPLES:,}, not {resamples:,}.")
    if subjects < 3:
        raise ClinfitError(f"A bootstrap over subjects needs at least 3, and there are {subjects}.")

    def resample(number: int) -> np.ndarray:
        chosen = np.random.default_rng([seed, 2, number]).integers(subjects, size=subjects)
        return refit(np.bincount(chosen, minlength=subjects))

    with progress("Resampling", resamples) as show:
        return np.array(run_all(resample, range(resamples), threads, show))
