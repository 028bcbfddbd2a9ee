"""A score's performance centre by centre, pooled by a random-effects meta-analysis (Debray and others, 2017)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from clinfit.risk.notes import Notes
from clinfit.risk.outcomes.outcome import Outcome
from clinfit.risk.patients.repeats import Repeats
from clinfit.risk.patients.variables import Variables
from clinfit.risk.performance.measures import (
    UNKNOWN,
    Measured,
    PerformanceMeasures,
    design_effect,
    measure,
    with_limits,
)
from clinfit.risk.regression.fitter import inv_logit
from clinfit.risk.regression.intervals import normal_quantile
from clinfit.support.documents import optional
from clinfit.support.errors import ClinfitError
from clinfit.support.text import counted, listed
from clinfit.tables import Factor, Table

MOST_GROUPS = 1000
# The measures that are shown for each centre, and the way back from the scale on which each is pooled.
GROUP_MEASURES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "c": inv_logit,
    "slope": np.asarray,
    "observed_over_expected": np.exp,
}
_HALF_AN_EVENT = 0.5
_MOST_ITERATIONS = 1000


@dataclass(frozen=True, kw_only=True)
class GroupPerformance(PerformanceMeasures):
    rows: int
    events: int
    expected_risk: float | None = optional()
    effective_rows: float | None = optional()  # fewer, where rows are censored or repeated


@dataclass(frozen=True)
class PooledMeasure:
    groups: int  # those that have the measure
    estimate: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    new_lower: float = math.nan  # the range for a new centre's true value
    new_upper: float = math.nan
    tau: float = math.nan  # the sd between centres: of the logit of C, of the slope, or of the log of the ratio
    i2: float = math.nan  # the share of the centres' scatter that is not chance


@dataclass(frozen=True)
class ValidationByGroup:
    column: str
    groups: dict[str, GroupPerformance]
    pooled: dict[str, PooledMeasure] | None = optional()
    overall_risk: float | None = optional()


class JudgedGroup(NamedTuple):
    shown: GroupPerformance
    to_pool: dict[str, Measured]
    unmeasured: list[str]
    has_baseline: bool


def groups_in(table: Table, column: str) -> Factor:
    groups = table.factor(column)
    if not 2 <= len(groups.levels) <= MOST_GROUPS:
        raise ClinfitError(
            f"validate-by needs from 2 to {MOST_GROUPS:,} centres or periods; `{column}` has {len(groups.levels):,}."
        )
    return groups


def judge_group(
    members: np.ndarray,
    predictor: np.ndarray,
    outcome: Outcome,
    repeats: Repeats,
    used: Variables,
    level: float,
    has_baseline: bool = True,
) -> JudgedGroup:
    """The performance in the rows that `members` marks. `used` are the score's variables.

    A score has no baseline if none of its patients was followed to the horizon. It then only ranks patients.
    """
    predictor, outcome = predictor[members], outcome.take(members)
    patients = None if repeats.patients is None else repeats.patients[members]
    found, rows = measure(predictor, outcome, patients), len(outcome)
    unmeasured = [name for name, variable in used.items() if variable.missing[members].all()]
    if used and len(unmeasured) == len(used):  # only the imputation's noise would rank these patients
        found |= {name: UNKNOWN for name in found if name in ("c", "uno_c", "slope", "intercept")}
    if not has_baseline:
        found |= {name: UNKNOWN for name in found if name not in ("c", "uno_c", "slope")}
    risk, (had_event, weight) = outcome.scale.risk(predictor), outcome.at_horizon
    expected = risk.mean() if has_baseline else math.nan
    effective = outcome.observed_risk(np.ones(rows)).effective_rows(rows)
    effective /= max(1, design_effect(weight * (had_event - risk), patients))
    measures, events = vars(with_limits(found, normal_quantile(level))), int(outcome.events.sum())
    shown = GroupPerformance(**measures, rows=rows, events=events, expected_risk=expected, effective_rows=effective)
    c, ratio = found["c"], found["observed_over_expected"]
    logit_of_c = UNKNOWN
    if 0 < c.value < 1:
        logit_of_c = Measured(math.log(c.value / (1 - c.value)), c.variance / (c.value * (1 - c.value)) ** 2)
    if ratio.value == -math.inf:  # leaving out the centres with no event would raise the pooled ratio
        ratio = Measured(math.log(_HALF_AN_EVENT / (risk.sum() + _HALF_AN_EVENT)), 1 / _HALF_AN_EVENT)
    return JudgedGroup(shown, found | {"c": logit_of_c, "observed_over_expected": ratio}, unmeasured, has_baseline)


def by_group(
    column: str, groups: Factor, judged: Sequence[JudgedGroup], outcome: Outcome, level: float, notes: Notes
) -> ValidationByGroup:
    named = dict(zip(groups.levels, judged, strict=True))
    if ungrouped := int((groups.codes < 0).sum()):
        notes.tell(f"`{column}` is blank in {counted(ungrouped, 'row')}, which no group's figures include.")
    for label, group in named.items():
        if group.unmeasured:
            notes.tell(f"`{label}` never measured {listed(group.unmeasured)}, so its figures cannot test that.")
        if not group.has_baseline:
            notes.tell(f"Only `{label}` followed patients to the horizon, so the others cannot predict its risks.")
    pooled = {
        name: pool([group.to_pool[name] for group in judged], level, back) for name, back in GROUP_MEASURES.items()
    }
    overall = outcome.observed_risk(np.ones(len(outcome))).risk
    return ValidationByGroup(
        column, {label: group.shown for label, group in named.items()}, pooled=pooled, overall_risk=overall
    )


def pool(measured: Sequence[Measured], level: float, back: Callable[[np.ndarray], np.ndarray]) -> PooledMeasure:
    """REML, with Hartung and Knapp's interval where that is the wider, and Higgins's range for a new centre."""
    usable = [each for each in measured if math.isfinite(each.value) and 0 < each.variance < math.inf]
    if (count := len(usable)) < 2:
        return PooledMeasure(count)
    values, variances = np.array(usable).T
    between = _between_variance(values, variances)
    weights = 1 / (variances + between)
    mean = np.average(values, weights=weights)
    variance = max(1, weights @ (values - mean) ** 2 / (count - 1)) / weights.sum()
    margin = stdtrit(count - 1, (1 + level) / 2) * math.sqrt(variance)
    reach = stdtrit(count - 2, (1 + level) / 2) * math.sqrt(variance + between) if count > 2 else math.nan
    within = (count - 1) * (1 / variances).sum() / ((1 / variances).sum() ** 2 - (1 / variances**2).sum())
    with np.errstate(over="ignore"):
        estimate, lower, upper, least, most = back(mean + np.array([0, -margin, margin, -reach, reach])).tolist()
    return PooledMeasure(count, estimate, lower, upper, least, most, math.sqrt(between), between / (between + within))


def _between_variance(values: np.ndarray, variances: np.ndarray) -> float:
    between = float(values.var())
    for _ in range(_MOST_ITERATIONS):
        weights, last = 1 / (variances + between), between
        excess = (values - np.average(values, weights=weights)) ** 2 - variances
        between = max(0.0, float(np.average(excess, weights=weights**2) + 1 / weights.sum()))
        if abs(between - last) <= 1e-10 * variances.min():
            break
    return between
