"""Cox's partial log-likelihood and its derivatives, in the form that the logistic ones have.

The intercept is the log of the baseline's cumulative hazard at the horizon, so that a risk is 1 - exp(-exp(predictor)).
It follows from the slopes, and the information is extended so that its inverse holds the intercept's variance too.
"""

import math
from typing import NamedTuple

import numpy as np

from clinfit.risk.regression.logistic import BLOCK, add_combination, add_derivatives, exp_of_minus
from clinfit.risk.regression.risk_sets import RiskSets, over_risk_sets, tied_events, while_at_risk
from clinfit.support.jit import jit_sums

_NO_HAZARD = -30.0  # the intercept, where no event comes before the horizon


class Steps(NamedTuple):
    """The sums at one set of slopes."""

    ties: np.ndarray
    hazard: np.ndarray  # by row: its weight times its relative hazard
    jumps: np.ndarray  # by step: of the baseline's cumulative hazard
    means: np.ndarray  # by column and step: over those at risk, weighted by `hazard`
    early: int  # steps within the horizon
    scale: float  # the log of what the relative hazards were divided by
    loglik: float


@jit_sums
def steps_at(
    columns: np.ndarray,
    outcome: np.ndarray,
    weight: np.ndarray,
    offset: np.ndarray,
    sets: RiskSets,
    used: np.ndarray,
    beta: np.ndarray,
    with_means: bool,
) -> Steps:
    hazard, ties, loglik = offset.copy(), tied_events(sets, weight), 0.0
    add_combination(columns, used[1:], beta[1:], 0, hazard)
    scale = hazard.max()
    for row in range(len(hazard)):
        loglik += weight[row] * outcome[row] * (hazard[row] - scale)
        hazard[row] = weight[row] * exp_of_minus(scale - hazard[row])
    means, jumps, product = np.empty((len(used) if with_means else 1, ties.sum())), np.empty(ties.sum()), 1.0
    for j in range(len(means)):
        over_risk_sets(sets, ties, hazard, columns[used[j]], means[j])
    for step in range(len(jumps)):  # one logarithm serves many steps
        product *= means[0, step]
        if not 1e-3 < product < 1e200 or step == len(jumps) - 1:
            loglik, product = loglik - math.log(product), 1.0
    for step in range(len(jumps)):
        jumps[step] = 1 / means[0, step]
    for j in range(len(means)):
        for step in range(len(jumps)):
            means[j, step] *= jumps[step]
    return Steps(ties, hazard, jumps, means, ties[: sets.within_horizon].sum(), scale, loglik)


@jit_sums
def baseline(steps: Steps) -> tuple[float, float, np.ndarray]:
    """The cumulative hazard at the horizon, its log's precision, and the columns' means where that is the variance."""
    total = squares = 0.0
    centre = np.zeros(len(steps.means))
    for step in range(steps.early):
        total, squares = total + steps.jumps[step], squares + steps.jumps[step] ** 2
    for j in range(len(centre)):
        for step in range(steps.early):
            centre[j] += steps.means[j, step] * steps.jumps[step] * (1 / total)
    centre[0] = 1.0
    return total, total**2 / squares if steps.early else 1.0, centre


@jit_sums
def add_covariances(
    columns: np.ndarray,
    used: np.ndarray,
    steps: Steps,
    factor: np.ndarray,
    residual: np.ndarray,
    expected: np.ndarray,
    gradient: np.ndarray,
    information: np.ndarray,
) -> None:
    """Add X' residual, and the sum over steps of `factor` times the columns' covariance among those at risk.

    `expected` is each row's hazard times its `while_at_risk` of the factor times the jump.
    """
    for start in range(0, len(residual), BLOCK):
        stop = start + BLOCK
        add_derivatives(columns, used, start, residual[start:stop], expected[start:stop], gradient, information)
    every, nothing, negative = np.arange(len(used)), np.zeros(len(factor)), -factor
    for start in range(0, len(factor) if len(information) else 0, BLOCK):
        stop = start + BLOCK
        add_derivatives(steps.means, every, start, nothing[start:stop], negative[start:stop], gradient, information)


@jit_sums
def _add_firth(
    columns: np.ndarray, sets: RiskSets, used: np.ndarray, steps: Steps, whitener: np.ndarray, residual: np.ndarray
) -> None:
    """Add what makes the gradient that of Firth's penalised likelihood: half the whitened columns' third moments."""
    ties, hazard, jumps = steps.ties, steps.hazard, steps.jumps
    exposure, every, spread = while_at_risk(sets, ties, jumps), np.arange(len(used)), np.empty(len(jumps))
    for j in range(1, len(used)):
        own, mean = np.zeros(len(hazard)), np.zeros(len(jumps))
        add_combination(columns, used, whitener[j, : j + 1], 0, own)
        add_combination(steps.means, every, whitener[j, : j + 1], 0, mean)
        over_risk_sets(sets, ties, hazard * own, own, spread)
        for step in range(len(jumps)):
            spread[step] = (2 * mean[step] ** 2 - spread[step] * jumps[step]) * jumps[step]
        across, level = while_at_risk(sets, ties, mean * jumps), while_at_risk(sets, ties, spread)
        for row in range(len(hazard)):
            residual[row] += 0.5 * hazard[row] * (own[row] * (own[row] * exposure[row] - 2 * across[row]) + level[row])


@jit_sums
def partial_log_likelihood(
    columns: np.ndarray,
    outcome: np.ndarray,
    weight: np.ndarray,
    offset: np.ndarray,
    sets: RiskSets,
    used: np.ndarray,
    beta: np.ndarray,
    whitener: np.ndarray,
    gradient: np.ndarray,
    information: np.ndarray,
) -> float:
    """As the logistic `log_likelihood`, but it also sets the intercept, `beta[0]`."""
    steps = steps_at(columns, outcome, weight, offset, sets, used, beta, len(information) > 0)
    expected, residual = while_at_risk(sets, steps.ties, steps.jumps), np.empty(len(outcome))
    for row in range(len(outcome)):
        expected[row] *= steps.hazard[row]
        residual[row] = weight[row] * outcome[row] - expected[row]
    if len(whitener):
        _add_firth(columns, sets, used, steps, whitener, residual)
    add_covariances(columns, used, steps, np.ones(len(steps.jumps)), residual, expected, gradient, information)
    total, precision, centre = baseline(steps)
    beta[0], gradient[0] = math.log(total) - steps.scale if steps.early else _NO_HAZARD, 0.0
    for j in range(len(used) if len(information) else 0):
        information[j, 0] = 0.0
        for k in range(j + 1):
            information[j, k] += precision * centre[j] * centre[k]
    return steps.loglik
