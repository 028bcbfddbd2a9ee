"""Riley's three criteria for the number of patients that a score needs."""

import math
from dataclasses import dataclass

import numpy as np

from clinfit.risk.outcomes.outcome import Outcome

SHRINKAGE = 0.9
R2_OPTIMISM = 0.05
RISK_MARGIN = 0.05
ASSUMED_SHARE = 0.15  # of the greatest possible R-squared, where the data show no signal


@dataclass(frozen=True)
class SampleSize:
    needed: int
    enough: bool
    criteria: dict[str, int]  # the patients that each asks for
    parameters: int
    events_per_parameter: float
    r2: float
    r2_assumed: bool


def rows_needed(parameters: int, r2: float, greatest_r2: float, variance: float) -> dict[str, int]:
    """The patients that each criterion asks for.

    `parameters` leaves out the intercept, `r2` is Cox and Snell's, and `variance` is the overall risk's in one patient.
    """

    def for_shrinkage(factor: float) -> int:
        return math.ceil(parameters / ((factor - 1) * math.log(1 - min(r2 / factor, 1 - 1e-9))))

    return {
        "shrinkage": for_shrinkage(SHRINKAGE),
        "optimism": for_shrinkage(r2 / (r2 + R2_OPTIMISM * greatest_r2)),
        "overall_risk": math.ceil((1.96 / RISK_MARGIN) ** 2 * variance),
    }


def check_sample_size(outcome: Outcome, patients: int, parameters: int, likelihood_ratio: float) -> SampleSize:
    """The criteria at the R-squared of a fitted score, less the part that its candidates would reach by chance.

    A patient with several rows counts once.
    """
    rows, events, greatest = len(outcome), outcome.events.sum(), outcome.greatest_r2()
    ratio = likelihood_ratio * patients / rows
    has_signal = ratio > parameters
    r2 = (1 - parameters / ratio) * -math.expm1(-ratio / patients) if has_signal else ASSUMED_SHARE * greatest
    criteria = rows_needed(
        parameters, min(r2, greatest), greatest, rows * outcome.observed_risk(np.ones(rows)).variance
    )
    rarer = (min(events, rows - events) if outcome.horizon is None else events) * patients / rows
    needed, per_parameter = max(criteria.values()), float(rarer / parameters) if parameters else math.nan
    return SampleSize(needed, patients >= needed, criteria, parameters, per_parameter, r2, r2_assumed=not has_signal)
