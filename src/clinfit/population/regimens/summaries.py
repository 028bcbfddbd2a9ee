"""Simulated patients as percentiles and shares, each with an interval for the parameters' uncertainty."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clinfit.engine.inference.quantities import tails
from clinfit.population.exposure.options import TargetRange
from clinfit.population.fitted.curves import row_quantiles
from clinfit.population.regimens.outcomes import Measures

ALL_TARGETS = "all"

Statistics = dict[tuple[str, str, str], np.ndarray]  # by kind, measure and statistic; each by subgroup and draw


@dataclass(frozen=True)
class UncertainValue:
    """A value at the fit's estimates. The interval is None where the parameters are taken as exact."""

    estimate: float
    lower: float | None
    upper: float | None


def percentile_name(percentile: float) -> str:
    return "median" if percentile == 50 else f"p{percentile:g}"


@np.errstate(all="ignore")
def statistics_of(measures: Measures, percentiles: Sequence[float], targets: Sequence[TargetRange]) -> Statistics:
    """Percentiles, means and shares over the middle axis. A patient with no value is in no percentile or target."""
    found: Statistics = {}
    for name, values in measures.items():
        groups, count, draws = values.shape
        rows = values.transpose(0, 2, 1).reshape(-1, count).copy()
        quantiles = row_quantiles([each / 100 for each in percentiles], rows)[:-1]
        own = dict(zip(map(percentile_name, percentiles), quantiles, strict=True))
        is_known = ~np.isnan(rows)
        known, logs = is_known.sum(axis=1), np.log(rows)
        centre = logs.sum(axis=1, where=is_known) / known
        variance = ((logs - centre[:, None]) ** 2).sum(axis=1, where=is_known) / known
        own["mean"] = rows.sum(axis=1, where=is_known) / known
        own["geometric_mean"] = np.where(centre > -np.inf, np.exp(centre), np.nan)
        own["geometric_cv"] = 100 * np.sqrt(np.expm1(variance))
        found |= {("measures", name, statistic): each.reshape(groups, draws) for statistic, each in own.items()}
    together = {ALL_TARGETS: targets} if targets else {}
    for name, chosen in (together | {each.measure: [each] for each in targets}).items():
        below = np.any([measures[each.measure] < each.low for each in chosen], axis=0)
        above = np.any([measures[each.measure] > each.high for each in chosen], axis=0)
        unknown = np.any([np.isnan(measures[each.measure]) for each in chosen], axis=0)
        shares = {"within": ~(below | above | unknown), "below": below, "above": above}
        found |= {("targets", name, side): each.mean(axis=1) for side, each in shares.items()}
    return found


@np.errstate(all="ignore")
def carried_to_all(whole: Statistics, part: Statistics, drawn: Statistics) -> Statistics:
    """The whole cohort's statistics under some draws, from how those draws change them in a `part` of it."""

    def carried(key: tuple[str, str, str]) -> np.ndarray:
        every, before, after = whole[key], part[key], drawn[key]
        if key[0] == "targets":
            return np.clip(every + (after - before), 0, 1)
        is_positive = (every > 0) & (before > 0) & (after >= 0)
        moved = np.where(is_positive, every * (after / before), every + (after - before))
        return np.where(np.isfinite(every + before), moved, after)

    return {key: carried(key) for key in whole}


def estimates_of(values: np.ndarray, drawn: list[np.ndarray], level: float) -> list[UncertainValue]:
    """Each subgroup's value of a statistic, with its interval over the draws."""
    if not drawn:
        return [UncertainValue(value, None, None) for value in values[:, 0].tolist()]
    ends = row_quantiles(tails(level), np.hstack(drawn))[:-1]
    return [UncertainValue(*row) for row in np.vstack([values[:, 0], ends]).T.tolist()]
