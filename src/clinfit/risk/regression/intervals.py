"""Profile-likelihood limits and likelihood-ratio tests, for a plain or a penalised fit."""

import math

import numpy as np
from scipy.special import chdtrc, ndtri

from clinfit.risk.regression.fitter import FINITE, NO_PENALTY, Penalty, RegressionFit, WeightedRows, maximise

MAX_STEPS = 200
NEAR = 0.1
_ROWS_AT_ONCE = 50_000
TOLERANCE = 3e-5  # for the inner fits, whose last step leaves far less than this
CLOSE = 1e-3  # on the scale of z; the last correction, which is still made, leaves about the square of this


def normal_quantile(level: float) -> float:
    """The z of a two-sided interval."""
    return float(ndtri((1 + level) / 2))


def profile_limit(sample: WeightedRows, fit: RegressionFit, position: int, z: float) -> float:
    """The value of coefficient `fit.used[position]` at which the signed root of the likelihood ratio is `z`."""
    column, variance = fit.used[position], fit.covariance[position, position]
    path = np.zeros(len(fit.beta))  # how the other coefficients follow this one
    path[fit.used] = fit.covariance[position] / variance
    side, target = math.copysign(1, z), abs(z)
    distance, inside, outside, last = target * math.sqrt(variance), 0.0, math.inf, fit
    for _ in range(MAX_STEPS):
        start = last.beta + (fit.beta[column] + side * distance - last.beta[column]) * path
        tried = maximise(sample, fit.used, _finite_penalty(fit), start, TOLERANCE, fit.used == column, fit)
        if not tried.converged:
            distance = (distance + side * (last.beta[column] - fit.beta[column])) / 2
            continue
        root = math.sqrt(max(2 * (fit.objective - tried.objective), 0))
        steepness = -side * tried.held_slope
        proposed = distance + (target - root) * root / steepness if steepness > 0 else math.inf
        if abs(root - target) < CLOSE and math.isfinite(proposed):
            return fit.beta[column] + side * proposed
        # Firth's likelihood can have a second, lower ridge. Working outwards from the maximum stays on the first.
        last = tried if root < target + NEAR else last
        inside, outside = (distance, outside) if root < target else (inside, distance)
        if outside - inside < CLOSE * inside:
            if root > target:
                return fit.beta[column] + side * distance
            outside = math.inf
        ceiling = min(outside, 3 * distance)
        distance = proposed if inside < proposed < ceiling else (inside + ceiling) / 2
    return math.nan


def _finite_penalty(fit: RegressionFit) -> Penalty:
    return FINITE if fit.penalty == NO_PENALTY else fit.penalty


def wald_reduction(beta: np.ndarray, covariance: np.ndarray, dropped: np.ndarray) -> tuple[float, np.ndarray]:
    """Wald's statistic for the coefficients marked `dropped`, and the approximate coefficients without them."""
    across = covariance[:, dropped]
    scaled = np.linalg.lstsq(across[dropped], beta[dropped])[0]
    return float(beta[dropped] @ scaled), np.where(dropped, 0, beta - across @ scaled)


def likelihood_ratio(sample: WeightedRows, fit: RegressionFit, dropped: np.ndarray) -> tuple[float, float]:
    """The statistic and p for the members of `fit.used` marked `dropped`. The penalty is the full model's."""
    approximate = np.zeros(len(fit.beta))
    approximate[fit.used] = wald_reduction(fit.beta[fit.used], fit.covariance, dropped)[1]
    for start in (approximate, np.zeros(len(fit.beta))):
        reduced = maximise(sample, fit.used, _finite_penalty(fit), start, TOLERANCE, dropped, fit)
        if reduced.converged:
            statistic = max(2 * (fit.objective - reduced.objective), 0)
            return statistic, float(chdtrc(dropped.sum(), statistic))
    return math.nan, math.nan


def standard_errors(columns: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    variance = np.empty(columns.shape[1])
    for start in range(0, len(variance), _ROWS_AT_ONCE):
        part = columns[:, start : start + _ROWS_AT_ONCE]
        variance[start : start + _ROWS_AT_ONCE] = np.einsum("ji,ji->i", covariance @ part, part)
    return np.sqrt(np.maximum(variance, 0))
