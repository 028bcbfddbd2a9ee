"""How well predicted risks match outcomes: discrimination and calibration."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from clinfit.risk.outcomes.outcome import Outcome
from clinfit.risk.regression.fitter import EXACT, NO_PENALTY, RegressionFit, WeightedRows, maximise, weighted_sum
from clinfit.risk.regression.residuals import robust_covariance
from clinfit.support.documents import optional

MEASURE_NAMES = {
    "c": "C statistic",
    "uno_c": "Uno's C, to the horizon",
    "brier": "Brier score",
    "slope": "Calibration slope",
    "intercept": "Calibration intercept",
    "calibration_in_the_large": "Calibration in the large",
    "observed_over_expected": "Observed / expected",
}
GROUPS = 10
_BOTH = np.arange(2)
_PERFECT = np.array([0.0, 1.0])


@dataclass(frozen=True, kw_only=True)
class PerformanceMeasures:
    c: float
    c_lower: float
    c_upper: float
    brier: float
    brier_lower: float
    brier_upper: float
    intercept: float
    intercept_lower: float
    intercept_upper: float
    slope: float
    slope_lower: float
    slope_upper: float
    calibration_in_the_large: float
    calibration_in_the_large_lower: float
    calibration_in_the_large_upper: float
    observed_over_expected: float
    observed_over_expected_lower: float
    observed_over_expected_upper: float
    uno_c: float | None = optional()
    uno_c_lower: float | None = optional()
    uno_c_upper: float | None = optional()

    @property
    def names(self) -> list[str]:
        return [name for name in MEASURE_NAMES if getattr(self, name) is not None]

    def with_limits(self, measure: str) -> tuple[float, float, float]:
        return getattr(self, measure), getattr(self, f"{measure}_lower"), getattr(self, f"{measure}_upper")


@dataclass(frozen=True, kw_only=True)
class Performance(PerformanceMeasures):
    hosmer_lemeshow: float
    hosmer_lemeshow_df: int
    hosmer_lemeshow_p: float


class Measured(NamedTuple):
    value: float
    variance: float


UNKNOWN = Measured(math.nan, math.nan)


def performance(
    predictor: np.ndarray, outcome: Outcome, z: float, fitted_here: bool, clusters: np.ndarray | None
) -> Performance:
    """Every measure with its limits. Hosmer and Lemeshow's test needs every outcome known, and independent rows."""
    statistic, freedom, p = math.nan, 0, math.nan
    if outcome.horizon is None and clusters is None:
        statistic, freedom, p = hosmer_lemeshow(outcome.scale.risk(predictor), outcome.events, fitted_here)
    measures = vars(with_limits(measure(predictor, outcome, clusters), z))
    return Performance(**measures, hosmer_lemeshow=statistic, hosmer_lemeshow_df=freedom, hosmer_lemeshow_p=p)


def variance_of(influence: np.ndarray, clusters: np.ndarray | None) -> float:
    """The variance of a figure, from what each row adds to it."""
    if clusters is None:
        return weighted_sum(influence, influence)
    totals, count = np.bincount(clusters, influence), np.count_nonzero(np.bincount(clusters))
    return weighted_sum(totals, totals) * count / (count - 1) if count > 1 else math.nan


def design_effect(values: np.ndarray, clusters: np.ndarray | None) -> float:
    """The factor by which the clusters widen the variance of the values' mean."""
    centred = values - values.mean()
    return 1.0 if clusters is None or not centred.any() else variance_of(centred, clusters) / variance_of(centred, None)


def squared_errors(predictor: np.ndarray, outcome: Outcome) -> np.ndarray:
    """Each row's weighted squared error of risk. The mean is the Brier score."""
    had_event, weight = outcome.at_horizon
    return weight * (had_event - outcome.scale.risk(predictor)) ** 2


def line_sample(predictor: np.ndarray, outcome: Outcome) -> WeightedRows:
    return outcome.sample(np.stack([np.ones(len(predictor)), predictor]))


def calibration_line(sample: WeightedRows, tolerance: float = EXACT) -> RegressionFit | None:
    """The regression of the outcome on the predictor; None if all risks are equal or they separate the outcomes."""
    for start in (_PERFECT, None):
        if (fit := maximise(sample, _BOTH, NO_PENALTY, start, tolerance)).converged:
            return fit
    return None


def covariance_of(
    sample: WeightedRows, fit: RegressionFit, outcome: Outcome, clusters: np.ndarray | None
) -> np.ndarray:
    """The fit's covariance: the sandwich where there are clusters or Fine and Gray's weights."""
    if clusters is None and not outcome.competing_events:
        return fit.covariance
    clusters = np.arange(len(outcome)) if clusters is None else clusters
    return robust_covariance(sample, fit.used, fit, fit.covariance, clusters)


def measure(predictor: np.ndarray, outcome: Outcome, clusters: np.ndarray | None = None) -> dict[str, Measured]:
    """Each measure by its name. Observed over expected is there as its logarithm."""
    rows, errors = len(outcome), squared_errors(predictor, outcome)
    found = {
        name: Measured(c.value, variance_of(c.influence, clusters))
        for name, c in outcome.concordances(predictor).items()
    }
    found["brier"] = Measured(errors.mean(), variance_of((errors - errors.mean()) / rows, clusters))
    found["intercept"] = found["slope"] = found["calibration_in_the_large"] = UNKNOWN
    if line := calibration_line(sample := line_sample(predictor, outcome)):
        variances = covariance_of(sample, line, outcome, clusters).diagonal()
        found["intercept"], found["slope"] = map(Measured, line.beta, variances)
    observed, (had_event, weight) = outcome.observed_risk(np.ones(rows)), outcome.at_horizon
    if not observed.risk > 0:  # no event by the horizon, or nobody followed until then
        return found | {"intercept": UNKNOWN, "observed_over_expected": Measured(observed.risk - math.inf, math.nan)}
    shifted = outcome.sample(np.ones((1, rows)), None, predictor)
    if (shift := maximise(shifted, _BOTH[:1])).converged:
        found["calibration_in_the_large"] = Measured(
            shift.beta[0], covariance_of(shifted, shift, outcome, clusters)[0, 0]
        )
    risk = outcome.scale.risk(predictor)
    variance = observed.variance / observed.risk**2 * design_effect(weight * (had_event - risk), clusters)
    return found | {"observed_over_expected": Measured(math.log(observed.risk / risk.mean()), variance)}


def with_limits(measured: dict[str, Measured], z: float) -> PerformanceMeasures:
    summary: dict[str, float] = {}
    for name, (value, variance) in measured.items():
        margin = z * math.sqrt(variance) if variance > 0 else math.nan  # a variance of 0 is no certainty
        limits = np.array([value, value - margin, value + margin])
        limits = np.exp(limits) if name == "observed_over_expected" else limits
        limits = limits.clip(0, 1) if name in ("c", "uno_c", "brier") else limits
        summary |= dict(zip((name, f"{name}_lower", f"{name}_upper"), limits.tolist(), strict=True))
    return PerformanceMeasures(**summary)


def risk_groups(risk: np.ndarray) -> np.ndarray:
    """Each patient's right-closed tenth of risk, numbered from 0. Ties can merge tenths."""
    cuts = np.unique(np.quantile(risk, np.linspace(0, 1, GROUPS + 1)))
    group = np.searchsorted(cuts[1:-1], risk, "left") if len(cuts) > 2 else (risk > cuts[0]).astype(int)
    return (np.cumsum(np.bincount(group) > 0) - 1)[group]


def hosmer_lemeshow(risk: np.ndarray, events: np.ndarray, fitted_here: bool) -> tuple[float, int, float]:
    """The statistic, its degrees of freedom and p."""
    group = risk_groups(risk)
    sizes, observed, expected = np.bincount(group), np.bincount(group, events), np.bincount(group, risk)
    variance = np.maximum(expected * (1 - expected / sizes), 1e-300)
    statistic, freedom = float(((observed - expected) ** 2 / variance).sum()), len(sizes) - (2 if fitted_here else 0)
    p = float(chdtrc(freedom, statistic)) if freedom > 0 else math.nan
    return statistic, max(freedom, 0), p
