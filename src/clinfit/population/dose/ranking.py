"""How likely each regimen is to meet the targets."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass

import numpy as np

from clinfit.engine.inference.quantities import summarise_draws
from clinfit.engine.inference.summaries import DrawSummary
from clinfit.population.dose.forecast import Regimen
from clinfit.population.dose.outcomes import Outcomes
from clinfit.population.exposure.options import TargetRange


@dataclass(frozen=True)
class RankedRegimen:
    dose: float
    interval: float
    p_target: float
    p_below: float
    p_above: float
    p_failed: float
    p_unbounded: float
    trough: DrawSummary
    peak: DrawSummary
    auc24: DrawSummary
    start: float


def chance(probability: float) -> str:
    """A percentage short of 0 and 100, since draws never show that something is certain."""
    return "<1%" if probability <= 0.005 else ">99%" if probability >= 0.995 else f"{probability:.0%}"


def rank(
    regimens: Sequence[Regimen], outcomes: Outcomes, targets: Sequence[TargetRange], level: float
) -> list[RankedRegimen]:
    """Best first. Among equal chances, as when all are 0, the median nearest the middle of the target wins."""
    below = np.any([getattr(outcomes, target.measure) < target.low for target in targets], axis=0)
    above = np.any([getattr(outcomes, target.measure) > target.high for target in targets], axis=0)
    failed = np.isnan(outcomes.auc24)
    chances = np.mean([~(below | above | failed), below, above, failed, np.isinf(outcomes.auc24)], axis=2).T.tolist()

    def judged(i: int, regimen: Regimen) -> RankedRegimen:
        within, under, over, no_value, unbounded = chances[i]
        trough, peak, auc24 = (_summary(values[i, ~failed[i]], level) for values in outcomes)
        amount, interval, start = regimen.dose.amount, regimen.interval, regimen.start
        return RankedRegimen(amount, interval, within, under, over, no_value, unbounded, trough, peak, auc24, start)

    def misses(row: RankedRegimen) -> list[float]:
        """The worst first. They are rounded, so that the quadrature's error does not part equal daily doses."""
        gaps = [abs(getattr(row, t.measure).median - (t.low + t.high) / 2) / (t.high - t.low) for t in targets]
        return sorted(np.nan_to_num(np.round(gaps, 5), nan=np.inf, posinf=np.inf), reverse=True)

    return sorted((judged(*each) for each in enumerate(regimens)), key=lambda row: (-row.p_target, misses(row)))


def _summary(draws: np.ndarray, level: float) -> DrawSummary:
    if len(draws) < 2:
        return summarise_draws(np.full(2, np.nan), level)
    # Arithmetic on draws that are infinite gives NaN.
    return DrawSummary(*(np.inf if np.isnan(value) else value for value in astuple(summarise_draws(draws, level))))
