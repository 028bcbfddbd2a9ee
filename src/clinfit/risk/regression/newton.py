"""Newton's method for the logistic likelihood or Cox's, plain or with a ridge, lasso or Firth penalty."""

import math

import numpy as np

from clinfit.risk.regression.cox import partial_log_likelihood
from clinfit.risk.regression.logistic import log_likelihood
from clinfit.risk.regression.risk_sets import RiskSets
from clinfit.support.jit import jit

CONVERGED, UNBOUNDED, SINGULAR, STALLED = range(4)

MAX_PASSES = 300
MAX_SWEEPS = 2000
SINGULAR_PIVOT = 1e-12
SHORT_STEP = 0.25  # on the logit of any row
LONGEST_STEP = 10.0
WILD_GAIN = 10.0  # times the most that there is to gain
NO_GAIN = 1e-8
GUIDED_GAIN = 0.05  # times the last step's


@jit
def _invert_factor(matrix: np.ndarray, skipped: np.ndarray, inverse: np.ndarray) -> bool:
    """Put the inverse of the Cholesky factor of `matrix` in `inverse`, with zeros for the rows `skipped`."""
    size = len(inverse)
    row = np.empty(size)
    for j in range(size):
        pivot = matrix[j, j]
        for k in range(j):
            total = 0.0
            for m in range(k + 1):
                total += inverse[k, m] * matrix[j, m]
            row[k] = total
            pivot -= total * total
        if not skipped[j] and not pivot > SINGULAR_PIVOT * matrix[j, j]:
            return False
        inverse[j, j] = 0.0 if skipped[j] else 1 / math.sqrt(pivot)
        for m in range(j):
            total = 0.0
            for k in range(m, j):
                total += row[k] * inverse[k, m]
            inverse[j, m] = -total * inverse[j, j]
    return True


@jit
def _lasso_step(
    information: np.ndarray, gradient: np.ndarray, beta: np.ndarray, lasso: float, step: np.ndarray
) -> float:
    """Coordinate descent on the quadratic model. Returns twice the gain that the model predicts."""
    size, gain = len(beta), 0.0
    for _ in range(MAX_SWEEPS):
        swept = 0.0
        for j in range(size):
            slope, curvature, now = gradient[j], information[j, j], beta[j] + step[j]
            for k in range(size):
                slope -= information[max(j, k), min(j, k)] * step[k]
            pull = now * curvature + slope
            new = math.copysign(max(abs(pull) - (lasso if j else 0.0), 0.0), pull) / curvature
            swept += curvature * (new - now) ** 2
            step[j] = new - beta[j]
        gain += swept
        if swept <= 1e-8 * gain:
            break
    return gain


@jit
def add_likelihood(
    columns: np.ndarray,
    outcome: np.ndarray,
    weight: np.ndarray,
    offset: np.ndarray,
    sets: RiskSets | None,
    used: np.ndarray,
    beta: np.ndarray,
    whitener: np.ndarray,
    gradient: np.ndarray,
    information: np.ndarray,
) -> float:
    """The logistic log-likelihood or Cox's. Numba compiles only the branch that the type of `sets` takes."""
    if sets is None:
        return log_likelihood(columns, outcome, weight, offset, used, beta, whitener, gradient, information)
    return partial_log_likelihood(columns, outcome, weight, offset, sets, used, beta, whitener, gradient, information)


@jit
def newton(
    columns: np.ndarray,
    outcome: np.ndarray,
    weight: np.ndarray,
    offset: np.ndarray,
    sets: RiskSets | None,
    reach: np.ndarray,
    used: np.ndarray,
    beta: np.ndarray,
    held: np.ndarray,
    ridge: float,
    lasso: float,
    firth: bool,
    tolerance: float,
    guide: np.ndarray,
) -> tuple[int, float, float, np.ndarray, np.ndarray, float]:
    """Move `beta` to the maximum, but for the coefficients marked as `held`. The first coefficient is not shrunk.

    `reach` is each column's largest absolute value. A step that moves some logit far and gains nothing means that the
    maximum is at infinity. Returns the status, the log-likelihood with and without the penalty, the inverse Cholesky
    factor of the information, the last step, and the slope of the profile in a held coefficient.

    `guide` is empty, or the information of a fit nearby. It stands in for this one's while the gains fall fast.
    """
    size = len(used)
    gradient, information = np.empty(size + 2), np.empty((size + 2, size + 2))
    whitener, solver, step = np.zeros((size, size)), np.zeros((size, size)), np.zeros(size)
    nothing = np.zeros(size, np.bool_)
    best = plain = -np.inf
    is_guided, last_gain = len(guide) > 0, np.inf
    for _ in range(MAX_PASSES):
        regular = True
        for adjusted in range(1 + firth):
            gradient.fill(0.0)
            information.fill(0.0)
            leverage, wanted = whitener[: adjusted * size], information[: 0 if is_guided else size + 2]
            plain = add_likelihood(columns, outcome, weight, offset, sets, used, beta, leverage, gradient, wanted)
            for j in range(size if is_guided else 0):
                for k in range(j + 1):
                    information[j, k] = guide[j, k]
            for j in range(1, size):
                gradient[j] -= ridge * beta[j]
                information[j, j] += ridge
            if not adjusted:
                regular = _invert_factor(information, nothing, whitener)
        value = plain
        for j in range(size):
            value -= (0.5 * ridge * beta[j] ** 2 + lasso * abs(beta[j])) if j else 0.0
            value -= math.log(whitener[j, j]) if firth and regular and (j or sets is None) else 0.0
        if best > -np.inf and (not value >= best - 1e-12 * abs(best) or (firth and not regular)):
            for j in range(size):
                step[j] /= 2
                beta[j] -= step[j]
            is_guided = False
            continue
        best = value
        if not (_invert_factor(information, held, solver) or lasso > 0):
            return SINGULAR, value, plain, whitener, step, 0.0
        step.fill(0.0)
        gain = distance = 0.0
        if lasso > 0:
            gain = _lasso_step(information, gradient, beta, lasso, step)
        else:
            for j in range(size):
                whitened = 0.0
                for k in range(j + 1):
                    whitened += solver[j, k] * gradient[k]
                gain += whitened * whitened
                for k in range(j + 1):
                    step[k] += solver[j, k] * whitened
        for j in range(size):
            distance += abs(step[j]) * reach[used[j]]
        slope = 0.0
        for j in range(size):
            if gain > WILD_GAIN * abs(value) + 1:  # where risks are near 0 or 1, the quadratic model proposes leaps
                step[j] *= min(1.0, LONGEST_STEP / distance)
            beta[j] += step[j]
        for j in range(size):
            if held[j]:
                slope += gradient[j]
                for k in range(size):
                    slope -= information[max(j, k), min(j, k)] * step[k]
        bounded = firth or ridge > 0 or lasso > 0 or distance < SHORT_STEP
        if gain < (tolerance if bounded else NO_GAIN):
            return CONVERGED if bounded else UNBOUNDED, value + gain / 2, plain + gain / 2, whitener, step, slope
        is_guided, last_gain = is_guided and gain < GUIDED_GAIN * last_gain, gain
    return STALLED, best, plain, whitener, step, 0.0
