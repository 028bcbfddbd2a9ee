"""Bins that follow the sampling times. They depend on the design alone, and never on what was observed.

Neighbouring times are joined, nearest first (Ward's method), for as long as they belong together. Distances are shares
of a stretched axis, half linear and half logarithmic in the time since the dose. So 0.5 and 1 hour lie apart, and so do
a trough and the peak that follows it, while 24 and 24.5 hours do not.
"""

from collections.abc import Sequence

import numpy as np

from clinfit.support.errors import ClinfitError

Bins = int | Sequence[float] | None  # a count, or the edges

ENOUGH_FOR_A_SHARE = 20  # observations in a bin, where each is only a yes or a no

_MOST_BINS = 24
_ENOUGH = 12  # observations in a bin
_HANDFUL = 3
_SMALL_STUDY_BINS = 16
_CELLS = 200  # that the stretched axis is cut into at the start

# Distances on the stretched axis, whose length is 1.
_SAME_TIME = 0.008
_FAR = 0.04  # too wide a gap to cross for the sake of a fuller bin
_WIDEST = 0.1
_WIDEST_VISIT = 0.3

_VISIT_WINDOW = 0.36  # as a share of the time since the dose
_RUN_TOGETHER = 2.2  # in sums of two bins' sds; the means of the halves of an even spread are 1.73 apart


def bin_numbers(
    x: np.ndarray, bins: Bins = None, since_dose: np.ndarray | None = None, *, enough: int | None = None, least: int = 1
) -> np.ndarray:
    """Each value's bin, numbered from 0 along the axis.

    A bin with fewer than `enough` values joins a neighbour that is near, and one with fewer than `least` joins one
    however far. `since_dose` is each value's time after dose where `x` is the time, and otherwise 0.
    """
    if isinstance(bins, Sequence | np.ndarray):
        return np.unique(np.searchsorted(np.sort(bins), x, "right"), return_inverse=True)[1]
    if bins is not None and bins < 1:
        raise ClinfitError(f"bins must be at least 1, not {bins}.")
    values, value_of, counts = np.unique(x, return_inverse=True, return_counts=True)
    if len(values) <= 1 or (len(values) <= (bins or 1) and counts.min() >= least):
        return value_of
    gaps, relative = np.diff(values), _relative_gaps(x, since_dose, values, value_of)
    places = np.cumsum(np.append(0, gaps / gaps.sum() + relative / relative.sum())) / 2
    starts = np.unique(np.floor(places * max(_CELLS, 10 * (bins or 0))), return_index=True)[1]
    if len(values) <= _MOST_BINS:  # so few times were all planned, but for strays
        enough = enough or min(int(np.median(counts)), _HANDFUL)
    else:
        enough = enough or int(np.clip(len(x) // _SMALL_STUDY_BINS, _HANDFUL, max(_ENOUGH, len(x) // _CELLS)))
        starts = _with_whole_visits(starts, places, counts, relative) if bins is None else starts
    runs = _Runs(places, counts, starts)
    while len(runs.starts) > 1:
        should_join = runs.smaller_counts < least
        if bins is None or len(runs.starts) > bins:
            should_join |= runs.belong_together(enough)
        if should_join.any():
            runs.join(np.where(should_join, runs.blur(), np.inf).argmin())
        elif len(runs.starts) > (bins or _MOST_BINS):
            runs.join(runs.blur().argmin())
        else:
            break
    return np.searchsorted(runs.starts, value_of, "right") - 1


def _relative_gaps(
    x: np.ndarray, since_dose: np.ndarray | None, values: np.ndarray, value_of: np.ndarray
) -> np.ndarray:
    """The gap before each distinct value but the first, as a share of the time since the dose, or else since 0."""
    elapsed = np.abs(x) if since_dose is None else np.where(since_dose > 0, since_dose, np.abs(x))
    earliest = np.quantile(elapsed[elapsed > 0], 0.05)  # keeps a few values near 0 from taking much of the axis
    gaps, by_value = np.diff(values), np.bincount(value_of, elapsed) / np.bincount(value_of)
    return gaps / np.maximum(by_value[1:] + earliest, gaps)


def _with_whole_visits(starts: np.ndarray, places: np.ndarray, counts: np.ndarray, relative: np.ndarray) -> np.ndarray:
    """The starts, less those inside a visit: a short window of scattered times, with a clear gap at each end."""
    edges = np.append(starts, len(places))
    gap_before = np.concatenate([[np.inf], np.diff(places)[starts[1:] - 1], [np.inf]])
    kept, stretches = [], [(0, len(starts))]
    while stretches:
        first, end = stretches.pop()
        low, high, inner = edges[first], edges[end] - 1, gap_before[first + 1 : end]
        width, widest_gap = places[high] - places[low], inner.max(initial=0)
        is_window = width < _WIDEST_VISIT and relative[low:high].sum() < _VISIT_WINDOW
        is_scattered = widest_gap < width * np.clip(7 / counts[low : high + 1].sum(), 0.3, 0.7)  # few leave wide gaps
        stands_apart = 2 * widest_gap < min(gap_before[first], gap_before[end])
        if not len(inner) or (is_window and is_scattered and stands_apart):
            kept.append(low)
        else:
            cut = first + 1 + int(inner.argmax())
            stretches += [(cut, end), (first, cut)]
    return np.array(kept)


class _Runs:
    """Runs of consecutive distinct values, which begin at `starts`. A pair is a run and the next."""

    def __init__(self, places: np.ndarray, counts: np.ndarray, starts: np.ndarray) -> None:
        self.starts, self._places = starts, places
        self._moments = np.add.reduceat([counts, counts * places, counts * places**2], starts, axis=1)
        self._spacing = 1 / counts.sum()

    @property
    def smaller_counts(self) -> np.ndarray:
        return np.minimum(self._moments[0, :-1], self._moments[0, 1:])

    def blur(self) -> np.ndarray:
        """What joining each pair would add to the squared distances of the values from their bins' centres."""
        counts, sums, _ = self._moments
        return np.diff(sums / counts) ** 2 / (1 / counts[:-1] + 1 / counts[1:])

    def belong_together(self, enough: int) -> np.ndarray:
        """Whether each pair is one sampling time, one stretch of scattered times, or a thin run and a near one."""
        counts, (means, squares) = self._moments[0], self._moments[1:] / self._moments[0]
        sds = np.sqrt(np.maximum(squares - means**2, 0))
        lows, highs = self._places[self.starts], self._places[np.append(self.starts[1:], 0) - 1]
        run_together = np.diff(means) < np.maximum(_SAME_TIME, _RUN_TOGETHER * (sds[:-1] + sds[1:]))
        # Few observations lie far apart by chance alone.
        is_near = lows[1:] - highs[:-1] < max(_FAR, _HANDFUL * self._spacing)
        is_narrow = highs[1:] - lows[:-1] < max(_WIDEST, 2 * _HANDFUL * self._spacing)
        are_strays = np.maximum(counts[:-1], counts[1:]) < _HANDFUL
        return is_narrow & (run_together | ((self.smaller_counts < enough) & (is_near | are_strays)))

    def join(self, pair: np.intp) -> None:
        self._moments[:, pair] += self._moments[:, pair + 1]
        self.starts, self._moments = np.delete(self.starts, pair + 1), np.delete(self._moments, pair + 1, axis=1)
