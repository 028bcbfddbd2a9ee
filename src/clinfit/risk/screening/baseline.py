"""The baseline table: each variable within each outcome, with its test, standardised difference and odds ratios."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from clinfit.risk.outcomes.event_times import EventTimes
from clinfit.risk.patients.association import associate, cross_table
from clinfit.risk.patients.variables import PatientVariable
from clinfit.risk.performance.measures import covariance_of
from clinfit.risk.regression.fitter import RegressionFit, WeightedRows, estimate
from clinfit.risk.regression.intervals import profile_limit
from clinfit.support.documents import optional


@dataclass(frozen=True)
class CategoryCounts:
    rows: int
    missing: int
    counts: dict[str, int]


@dataclass(frozen=True)
class NumberSummary:
    rows: int
    missing: int
    mean: float
    sd: float
    q1: float
    median: float
    q3: float


Description = CategoryCounts | NumberSummary


@dataclass(frozen=True)
class UnadjustedOdds:
    odds_ratio: float
    lower: float
    upper: float
    firth: bool


@dataclass(frozen=True)
class UnadjustedHazard:
    hazard_ratio: float
    lower: float
    upper: float
    firth: bool


@dataclass(frozen=True)
class BaselineRow:
    """One variable against the outcome. A categorical outcome gives `groups`, and one of two levels the rest too."""

    type: str
    test: str
    p: float
    statistic: float
    missing: int
    overall: Description
    groups: dict[str, Description] | None = optional()
    standardised_difference: float | None = optional()
    odds_ratios: dict[str, UnadjustedOdds] | None = optional()
    events: dict[str, int] | None = optional()  # by category, for event times
    hazard_ratios: dict[str, UnadjustedHazard] | None = optional()


@dataclass(frozen=True)
class Baseline:
    outcome: str
    event: str | None
    rows: int
    rows_left_out: int
    groups: dict[str, int]  # the rows with each outcome
    variables: dict[str, BaselineRow]
    level: float
    seed: int
    notes: list[str]
    events: int | None = optional()  # for event times


def baseline_row(
    variable: PatientVariable, outcome: PatientVariable, rng: np.random.Generator, z: float
) -> BaselineRow:
    row = _tested(variable, outcome, ~outcome.missing, rng)
    if not outcome.is_categorical:
        return row
    groups = {label: _describe(variable, outcome.codes == code) for code, label in enumerate(outcome.labels)}
    if len(groups) != 2:
        return replace(row, groups=groups)
    difference, ratios = _standardised_difference(*groups.values()), _odds_ratios(variable, outcome, z)
    return replace(row, groups=groups, standardised_difference=difference, odds_ratios=ratios)


def row_for_times(variable: PatientVariable, outcome: EventTimes, rng: np.random.Generator, z: float) -> BaselineRow:
    row, known = _tested(variable, outcome, np.ones(len(outcome), bool), rng), ~variable.missing
    if variable.is_categorical:
        tallies = np.bincount(variable.codes[known], outcome.events[known], len(variable.labels)).astype(int)
        row = replace(row, events=dict(zip(variable.labels, tallies.tolist(), strict=True)))
    if math.isnan(row.p):
        return row
    names, columns, unit = _columns(variable, variable.codes[known])
    sample = outcome.sample(columns, rows=known)
    fit = estimate(sample, sample.all_columns)
    sandwich = covariance_of(sample, fit, outcome.take(known), None) if outcome.competing_events else None
    ratios = {
        name: UnadjustedHazard(*limits, fit.penalty.firth)
        for name, limits in _ratios(sample, fit, names, unit, z, sandwich)
    }
    return replace(row, hazard_ratios=ratios)


def _tested(
    variable: PatientVariable, outcome: PatientVariable | EventTimes, has_outcome: np.ndarray, rng: np.random.Generator
) -> BaselineRow:
    kind = "ordered" if variable.ordered else "categorical" if variable.is_categorical else "continuous"
    overall = _describe(variable, has_outcome)
    return BaselineRow(kind, *associate(variable, outcome, np.ones(len(has_outcome)), rng), overall.missing, overall)


def _describe(variable: PatientVariable, rows: np.ndarray) -> Description:
    known, missing = rows & ~variable.missing, int((rows & variable.missing).sum())
    if variable.is_categorical:
        tallies = np.bincount(variable.codes[known], minlength=len(variable.distinct))
        return CategoryCounts(int(known.sum()), missing, dict(zip(variable.labels, tallies.tolist(), strict=True)))
    values = variable.values[known]
    quartiles = np.quantile(values, (0.25, 0.5, 0.75)) if len(values) else np.full(3, np.nan)
    mean, sd = values.mean() if len(values) else math.nan, values.std(ddof=1) if len(values) > 1 else math.nan
    return NumberSummary(len(values), missing, mean, sd, *quartiles)


def _standardised_difference(without: Description, with_event: Description) -> float:
    """The gap between two groups in sds. For more than two categories it is Yang and Dalton's unsigned distance."""
    if not (without.rows and with_event.rows):
        return math.nan
    if isinstance(without, NumberSummary) and isinstance(with_event, NumberSummary):
        spread = math.sqrt((without.sd**2 + with_event.sd**2) / 2)
        return (with_event.mean - without.mean) / spread if spread > 0 else math.nan
    assert isinstance(without, CategoryCounts) and isinstance(with_event, CategoryCounts)
    a, b = (np.array(list(group.counts.values()))[1:] / group.rows for group in (without, with_event))
    if not len(a) or ((a * b).sum() == 0 and (1 - a.sum()) * (1 - b.sum()) < 1e-12):
        return math.nan  # one category, or none that both groups have
    covariance = sum(np.diag(shares) - np.outer(shares, shares) for shares in (a, b)) / 2
    distance = math.sqrt((b - a) @ np.linalg.pinv(covariance) @ (b - a))
    return math.copysign(distance, b[0] - a[0]) if len(a) == 1 else distance


def _odds_ratios(variable: PatientVariable, outcome: PatientVariable, z: float) -> dict[str, UnadjustedOdds]:
    """The odds ratio for each level against the first, or for one unit more. Equal rows are fitted as one."""
    table = cross_table(variable, outcome)
    present = np.flatnonzero(table.any(axis=1))
    if len(present) < 2 or not table.any(axis=0).all():
        return {}
    (names, columns, unit), trials = _columns(variable, present), table[present].sum(axis=1)
    sample = WeightedRows.of(columns, table[present, 1] / trials, trials)
    fit = estimate(sample, sample.all_columns)
    return {name: UnadjustedOdds(*limits, fit.penalty.firth) for name, limits in _ratios(sample, fit, names, unit, z)}


def _columns(variable: PatientVariable, codes: np.ndarray) -> tuple[list[str], np.ndarray, float]:
    """For rows with these codes: the slopes' names, the columns after an intercept, and the variable's unit in them."""
    if variable.is_categorical:
        others = np.unique(codes)[1:]
        return [variable.labels[code] for code in others], np.vstack([np.ones(len(codes)), codes == others[:, None]]), 1
    values = variable.distinct[codes]
    return ["per unit"], np.vstack([np.ones(len(codes)), (values - values.mean()) / values.std()]), values.std()


def _ratios(
    sample: WeightedRows,
    fit: RegressionFit,
    names: list[str],
    unit: float,
    z: float,
    sandwich: np.ndarray | None = None,
) -> Iterator[tuple[str, tuple[float, float, float]]]:
    """Each slope's ratio with its limits: the profile's, or Wald's from a `sandwich`."""
    for position, column in enumerate(fit.used[1:] if fit.converged else [], 1):
        if sandwich is None:
            limits = [profile_limit(sample, fit, position, side * z) for side in (-1, 1)]
        else:
            limits = [fit.beta[column] + side * z * math.sqrt(sandwich[position, position]) for side in (-1, 1)]
        with np.errstate(over="ignore"):
            ratio, lower, upper = np.exp(np.array([fit.beta[column], *limits]) / unit)
        yield names[column - 1], (ratio, lower, upper)
