"""The visual predictive check: the data's percentiles in bins, beside where replicates of the study put them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clinfit.engine.inference.quantities import tails
from clinfit.population.check.bins import ENOUGH_FOR_A_SHARE, Bins, bin_numbers
from clinfit.population.check.measurements import Measurements
from clinfit.population.check.residuals import Replicates
from clinfit.population.fitted.curves import row_quantiles
from clinfit.support.errors import ClinfitError

PERCENTILES = (5.0, 50.0, 95.0)
RARE_P = 0.01

_FEWEST_FOR_A_SPREAD = 3  # a bin with fewer observations has only its middle percentile
_MOST_STRATA = 12

Strata = tuple[np.ndarray, list[str]]  # each observation's code, and the labels


@dataclass(frozen=True)
class Panel:
    """One response in one stratum. Statistics go by statistic and bin, and are NaN where a bin is too thin."""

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


@dataclass(frozen=True)
class Misses:
    """How many statistics lie outside their bands. Neighbouring bins hold the same subjects, and so miss together."""

    outside: int
    statistics: int
    p: float  # the share of replicates with as many

    @classmethod
    def of(cls, panels: list[Panel]) -> "Misses":
        outside = np.sum([panel.outside for panel in panels], axis=0)
        statistics = sum(int(np.isfinite(panel.observed).sum()) for panel in panels)
        return cls(int(outside[0]), statistics, float(np.mean(outside >= outside[0])))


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
    since_dose: np.ndarray,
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
    groups = _binned(data, x, since_dose, strata, bins, percentiles)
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


def _binned(
    data: Measurements, x: np.ndarray, since_dose: np.ndarray, strata: Strata, bins: Bins, percentiles: list[float]
) -> list[_Binned]:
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
                numbers = bin_numbers(x[own], bins, since_dose[own], enough=ENOUGH_FOR_A_SHARE if is_binary else None)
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
        if len(own) < _FEWEST_FOR_A_SPREAD and len(found) % 2:
            found = [each if place == len(found) // 2 else each * np.nan for place, each in enumerate(found)]
        by_bin.append([*found, is_censored[:, own].mean(axis=1)] if "censored" in group.names else found)
    return np.transpose(by_bin)


def _quantiles(values: np.ndarray, probabilities: Sequence[float] | np.ndarray) -> np.ndarray:
    found = row_quantiles(list(probabilities), values.reshape(-1, values.shape[-1]).copy())[:-1]
    return found.reshape(len(found), *values.shape[:-1])
