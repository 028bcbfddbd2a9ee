"""The visual predictive check: the data's percentiles in bins, beside where replicates of the study put them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clinfit.engine.inference.quantities import tails
from clinfit.population.check.measurements import Measurements
from clinfit.population.check.residuals import Replicates
from clinfit.population.fitted.curves import row_quantiles
from clinfit.support.errors import ClinfitError

PERCENTILES = (5.0, 50.0, 95.0)

_MOST_BINS = 12
_FEWEST_IN_A_BIN = 12
_FEWEST_BINARY = 25
_MOST_STRATA = 12

Bins = int | Sequence[float] | None
Strata = tuple[np.ndarray, list[str]]  # each observation's code, and the labels


def bin_numbers(x: np.ndarray, bins: Bins = None, fewest: int = _FEWEST_IN_A_BIN) -> np.ndarray:
    """Bins of about equal counts, cut where the values leave a gap, so that a visit's samples stay together."""
    if isinstance(bins, Sequence | np.ndarray):
        return np.unique(np.searchsorted(np.sort(bins), x, "right"), return_inverse=True)[1]
    if bins is not None and bins < 1:
        raise ClinfitError(f"bins must be at least 1, not {bins}.")
    ordered, count = np.sort(x), bins or int(np.clip(len(x) // fewest, 1, _MOST_BINS))
    gaps, size = np.diff(ordered), len(x) / count
    if np.count_nonzero(gaps) < count:
        return np.unique(x, return_inverse=True)[1]
    cuts: list[float] = []
    places = np.flatnonzero(gaps) + 1
    # Gaps widen along a skewed axis, so each is judged against the spread of the values around it.
    reach = max(int(size / 2), 1)
    around = ordered[np.minimum(places + reach, len(x)) - 1] - ordered[np.maximum(places - reach, 0)]
    clearness, last = gaps[places - 1] / around, 0
    while len(cuts) < count - 1:
        size = (len(x) - last) / (count - len(cuts))
        distance = np.abs(places - last - size) / size
        is_allowed = (places >= last + size / 2) & (places <= len(x) - size / 2)
        if not is_allowed.any():
            break
        last = places[np.where(is_allowed, clearness - distance, -np.inf).argmax()]
        cuts.append(ordered[last])
    return np.searchsorted(cuts, x, "right")


@dataclass(frozen=True)
class Panel:
    """One response in one stratum. Statistics go by statistic and bin."""

    response: int
    stratum: str
    x: np.ndarray  # of each observation
    y: np.ndarray  # after any correction
    side: np.ndarray
    centres: np.ndarray  # of each bin
    names: list[str]  # of the statistics: percentiles or "mean", and then any "censored", which is a share
    observed: np.ndarray
    simulated: np.ndarray  # by lower end, median and upper end first
    outside: np.ndarray  # how many statistics lie outside their bands: in the study, and then in each replicate

    @property
    def is_outside(self) -> np.ndarray:
        return _is_outside(self.observed, self.simulated)


def _is_outside(values: np.ndarray, simulated: np.ndarray) -> np.ndarray:
    return (values < simulated[0]) | (values > simulated[2])


@dataclass(frozen=True)
class _Binned:
    response: int
    stratum: str
    members: list[np.ndarray]  # each bin's observations
    names: list[str]


def predictive_panels(
    replicates: Replicates,
    x: np.ndarray,
    pred: np.ndarray | None,
    strata: Strata,
    bins: Bins,
    percentiles: Sequence[float],
    level: float,
) -> list[Panel]:
    """Given `pred`, values are corrected to their bin's median prediction (Bergstrand and others 2011)."""
    data, ends = replicates.data, tails(level)
    if not percentiles or not all(0 <= percentile <= 100 for percentile in percentiles):
        raise ClinfitError("percentiles must lie between 0 and 100, such as (5, 50, 95).")
    percentiles = sorted(percentiles)
    groups = _binned(data, x, strata, bins, percentiles)
    factor, shift = _corrections(data, groups, pred)

    def statistics(values: np.ndarray, is_censored: np.ndarray) -> list[np.ndarray]:
        corrected = np.clip(values, data.floor, data.ceiling) * factor + shift
        return [_statistics(group, corrected, is_censored, percentiles) for group in groups]

    found = [statistics(data.value[None], data.side[None] != 0)]
    for values in replicates.by_replicate():
        found.append(statistics(values, (values < data.floor + data.reach) | (values > data.ceiling - data.reach)))
    panels = []
    for group, pieces in zip(groups, zip(*found, strict=True), strict=True):
        every, own = np.concatenate(pieces), np.concatenate(group.members)
        simulated = _quantiles(np.moveaxis(every[1:], 0, -1), [ends[0], 0.5, ends[1]])
        y, centres = data.value[own] * factor[own] + shift[own], [np.median(x[m]) for m in group.members]
        described = (group.response, group.stratum, x[own], y, data.side[own], np.array(centres), group.names)
        panels.append(Panel(*described, every[0], simulated, _is_outside(every, simulated).sum(axis=(1, 2))))
    return panels


def _binned(data: Measurements, x: np.ndarray, strata: Strata, bins: Bins, percentiles: list[float]) -> list[_Binned]:
    codes, labels = strata
    if len(labels) > _MOST_STRATA:
        raise ClinfitError(f"That makes {len(labels):,} strata, and a predictive check shows at most {_MOST_STRATA}.")
    groups = []
    for response in range(len(data.model.responses)):
        is_own, is_binary = data.cells.response == response, data.is_binary(response)
        is_ordered = bool(data.model.responses[response].law.distribution.categories)
        names = ["mean"] if is_binary or is_ordered else [f"{percentile:g}%" for percentile in percentiles]
        if data.side[is_own].any():
            names.append("censored")
        for code, label in enumerate(labels):
            if len(own := np.flatnonzero(is_own & (codes == code) & np.isfinite(x))):
                numbers = bin_numbers(x[own], bins, _FEWEST_BINARY if is_binary else _FEWEST_IN_A_BIN)
                groups.append(_Binned(response, label, [own[numbers == n] for n in np.unique(numbers)], names))
    return groups


def _corrections(data: Measurements, groups: list[_Binned], pred: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """A ratio, or a difference for a response whose prediction can be negative or is a probability."""
    factor, shift = np.ones(len(data.cells)), np.zeros(len(data.cells))
    if pred is None:
        return factor, shift
    for group in groups:
        is_additive = data.is_binary(group.response) or pred[np.concatenate(group.members)].min() < 0
        for own in group.members:
            typical = np.median(pred[own])
            if is_additive:
                shift[own] = typical - pred[own]
            elif typical > 0:
                factor[own] = typical / np.where(pred[own] > 0, pred[own], typical)
    return factor, shift


def _statistics(group: _Binned, values: np.ndarray, is_censored: np.ndarray, percentiles: list[float]) -> np.ndarray:
    """The group's statistics, by replicate, statistic and bin."""
    by_bin = []
    for own in group.members:
        lines = values.take(own, axis=1)
        found = [lines.mean(axis=1)] if "mean" in group.names else list(_quantiles(lines, np.divide(percentiles, 100)))
        by_bin.append([*found, is_censored[:, own].mean(axis=1)] if "censored" in group.names else found)
    return np.transpose(by_bin)


def _quantiles(values: np.ndarray, probabilities: Sequence[float] | np.ndarray) -> np.ndarray:
    found = row_quantiles(list(probabilities), values.reshape(-1, values.shape[-1]).copy())[:-1]
    return found.reshape(len(found), *values.shape[:-1])
