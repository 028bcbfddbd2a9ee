"""Calibration, ROC and decision curves. They lie on grids and in groups, so that no patient can be read from them."""

from dataclasses import dataclass

import numpy as np

from clinfit.graph import evaluate, symbol
from clinfit.language.splines import spline_basis
from clinfit.risk.outcomes.outcome import Outcome
from clinfit.risk.performance.measures import covariance_of, risk_groups
from clinfit.risk.regression.fitter import estimate
from clinfit.risk.regression.intervals import standard_errors
from clinfit.support.documents import optional

CURVE_POINTS = 60


@dataclass(frozen=True)
class RiskGroups:
    patients: list[float]
    observed: list[float]
    predicted: list[float]
    effective_patients: list[float] | None = optional()  # fewer, where some are censored


@dataclass(frozen=True)
class CalibrationCurve:
    predicted: list[float]
    observed: list[float]
    lower: list[float]
    upper: list[float]


@dataclass(frozen=True)
class RocCurve:
    false_positive: list[float]
    true_positive: list[float]


@dataclass(frozen=True)
class DecisionCurve:
    """At each threshold of risk, the net benefit of acting by the score, and of acting on everyone."""

    threshold: list[float]
    score: list[float]
    everyone: list[float]


@dataclass(frozen=True)
class PerformanceCurves:
    groups: RiskGroups
    calibration: CalibrationCurve
    roc: RocCurve
    decision: DecisionCurve


def performance_curves(
    predictor: np.ndarray, outcome: Outcome, z: float, clusters: np.ndarray | None = None
) -> PerformanceCurves:
    risk = outcome.scale.risk(predictor)
    smooth = _smooth_calibration(predictor, outcome.until_horizon(), z, clusters)
    return PerformanceCurves(_tenths(risk, outcome), smooth, _roc(risk, outcome), _decision(risk, outcome))


def _tenths(risk: np.ndarray, outcome: Outcome) -> RiskGroups:
    group = risk_groups(risk)
    sizes = np.bincount(group).astype(float)
    observed = [outcome.observed_risk((group == code).astype(float)) for code in range(len(sizes))]
    effective = [each.effective_rows(size) for each, size in zip(observed, sizes, strict=True)]
    return RiskGroups(
        list(sizes),
        [each.risk for each in observed],
        list(np.bincount(group, risk) / sizes),
        effective_patients=None if outcome.horizon is None else effective,
    )


def _roc(risk: np.ndarray, outcome: Outcome) -> RocCurve:
    order, (had_event, weight) = np.argsort(risk), outcome.at_horizon
    cuts = np.quantile(risk, np.linspace(1, 0, 101), method="nearest")
    counts = np.append(0, len(risk) - np.searchsorted(risk[order], cuts))
    totals = (np.append(0, np.cumsum((weight * kind)[order[::-1]])) for kind in (1 - had_event, had_event))
    return RocCurve(*(list(total[counts] / total[-1]) for total in totals))


def _decision(risk: np.ndarray, outcome: Outcome) -> DecisionCurve:
    overall = outcome.observed_risk(np.ones(len(risk))).risk
    top = min(max(np.quantile(risk, 0.99), 2 * overall), 0.95)
    thresholds = np.linspace(top / CURVE_POINTS, top, CURVE_POINTS)
    odds, acted_on = thresholds / (1 - thresholds), 1 - np.searchsorted(np.sort(risk), thresholds) / len(risk)
    theirs = outcome.risks_above(risk, thresholds)
    by_score, on_everyone = acted_on * (theirs - odds * (1 - theirs)), overall - odds * (1 - overall)
    return DecisionCurve(list(thresholds), list(by_score), list(on_everyone))


def _smooth_calibration(
    predictor: np.ndarray, outcome: Outcome, z: float, clusters: np.ndarray | None
) -> CalibrationCurve:
    """The observed risk as a spline of the predictor, over all but the extreme 1% of patients at each end."""
    places = (0.1, 0.5, 0.9) if outcome.events.sum() < 100 else (0.05, 0.35, 0.65, 0.95)
    low, high, *knots = np.quantile(predictor, (0.01, 0.99, *places))
    x, knots = symbol("column", "predictor"), sorted(set(knots))
    basis = spline_basis(x, knots) if len(knots) > 2 else [x]

    def columns(values: np.ndarray) -> np.ndarray:
        return np.stack([np.ones(len(values)), *evaluate(basis, lambda leaf: values)])

    sample = outcome.sample(columns(predictor))
    fit, grid = estimate(sample, sample.all_columns), np.linspace(low, high, CURVE_POINTS)
    middle, covariance = fit.beta @ columns(grid), covariance_of(sample, fit, outcome, clusters)
    margin = z * standard_errors(columns(grid)[fit.used], covariance)
    lines = grid, middle, middle - margin, middle + margin
    return CalibrationCurve(*(list(outcome.scale.risk(line)) for line in lines))
