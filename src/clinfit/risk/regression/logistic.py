"""The logistic log-likelihood and its derivatives, in one pass over the rows.

A design is stored one column after another and read in blocks that stay in the cache. Every inner loop runs along the
rows of a block and calls no library function, so that it becomes vector code.
"""

import math

import numpy as np

from clinfit.support.jit import jit_inner, jit_sums

BLOCK = 512

_LOG_2 = math.log(2)
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_ATANH_SERIES = tuple(1 / power for power in range(29, 0, -2))


@jit_sums
def add_combination(columns: np.ndarray, used: np.ndarray, factors: np.ndarray, start: int, out: np.ndarray) -> None:
    """Add the sum of `factors[k] * columns[used[k]]`, from row `start` on, to `out`."""
    last = len(factors) - 1
    for k in range(0, last + 1, 3):
        x0, f0 = columns[used[k], start:], factors[k]
        x1, f1 = columns[used[min(k + 1, last)], start:], factors[k + 1] if k + 1 <= last else 0.0
        x2, f2 = columns[used[min(k + 2, last)], start:], factors[k + 2] if k + 2 <= last else 0.0
        for i in range(len(out)):
            out[i] += f0 * x0[i] + f1 * x1[i] + f2 * x2[i]


@jit_inner
def exp_of_minus(size: float) -> float:
    """exp(-size) for a size of 0 or more, as a power of two times a short series."""
    size = min(size, 700.0)
    halvings = np.int32(size / _LOG_2 + 0.5)
    rest, series = halvings * _LOG_2 - size, 0.0
    for term in _EXP_SERIES:
        series = series * rest + term
    return series * np.int64((1023 - halvings) << 52).view(np.float64)


@jit_sums
def _risks(logit: np.ndarray, outcome: np.ndarray, weight: np.ndarray, risk: np.ndarray, tail: np.ndarray) -> float:
    """Fill in each row's risk, and return the log-likelihood. `tail` is scratch space."""
    for i in range(len(logit)):
        tail[i] = exp_of_minus(abs(logit[i]))
    total = 0.0
    for i in range(len(logit)):  # log(1 + t) = 2 atanh(t / (2 + t))
        ratio, series = tail[i] / (2 + tail[i]), 0.0
        for term in _ATANH_SERIES:
            series = series * (ratio * ratio) + term
        total += weight[i] * (outcome[i] * logit[i] - max(logit[i], 0.0) - 2 * ratio * series)
        risk[i] = (1.0 if logit[i] >= 0 else tail[i]) / (1 + tail[i])
    return total


@jit_sums
def add_derivatives(
    columns: np.ndarray,
    used: np.ndarray,
    start: int,
    residual: np.ndarray,
    variance: np.ndarray,
    gradient: np.ndarray,
    information: np.ndarray,
) -> None:
    """Add X'r, and the lower triangle of X'VX in tiles of 3 by 3, whose sums fit in the registers.

    With an empty `information`, only the gradient is found.
    """
    last = len(used) - 1
    for j in range(0, last + 1, 3):
        a0 = columns[used[j], start:]
        a1, a2 = columns[used[min(j + 1, last)], start:], columns[used[min(j + 2, last)], start:]
        g0 = g1 = g2 = 0.0
        for i in range(len(residual)):
            g0, g1, g2 = g0 + a0[i] * residual[i], g1 + a1[i] * residual[i], g2 + a2[i] * residual[i]
        for position, total in enumerate((g0, g1, g2)):
            gradient[j + position] += total
        for k in range(0, j + 1 if len(information) else 0, 3):
            b0 = columns[used[k], start:]
            b1, b2 = columns[used[min(k + 1, last)], start:], columns[used[min(k + 2, last)], start:]
            s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = 0.0
            for i in range(len(variance)):
                v0, v1, v2 = a0[i] * variance[i], a1[i] * variance[i], a2[i] * variance[i]
                s00, s01, s02 = s00 + v0 * b0[i], s01 + v0 * b1[i], s02 + v0 * b2[i]
                s10, s11, s12 = s10 + v1 * b0[i], s11 + v1 * b1[i], s12 + v1 * b2[i]
                s20, s21, s22 = s20 + v2 * b0[i], s21 + v2 * b1[i], s22 + v2 * b2[i]
            for position, total in enumerate((s00, s01, s02, s10, s11, s12, s20, s21, s22)):
                information[j + position // 3, k + position % 3] += total


@jit_sums
def log_likelihood(
    columns: np.ndarray,
    outcome: np.ndarray,
    weight: np.ndarray,
    offset: np.ndarray,
    used: np.ndarray,
    beta: np.ndarray,
    whitener: np.ndarray,
    gradient: np.ndarray,
    information: np.ndarray,
) -> float:
    """The log-likelihood. Its gradient and the lower triangle of the information, padded by two, are added in place.

    `whitener` is empty, or the inverse Cholesky factor of the information. Then each row gains half its leverage in
    events and half in non-events, which makes the gradient that of Firth's penalised likelihood.
    """
    scratch = np.empty((4, BLOCK))
    total = 0.0
    for start in range(0, len(outcome), BLOCK):
        size = min(BLOCK, len(outcome) - start)
        logit, risk, residual, variance = scratch[0, :size], scratch[1, :size], scratch[2, :size], scratch[3, :size]
        events, counts, shift = outcome[start:], weight[start:], offset[start:]
        for i in range(size):
            logit[i] = shift[i]
        add_combination(columns, used, beta, start, logit)
        total += _risks(logit, events, counts, risk, residual)
        for i in range(size):
            residual[i] = counts[i] * (events[i] - risk[i])
            variance[i] = counts[i] * risk[i] * (1 - risk[i])
        for j in range(len(whitener)):
            for i in range(size):
                logit[i] = 0.0
            add_combination(columns, used, whitener[j, : j + 1], start, logit)
            for i in range(size):
                spread = risk[i] * (1 - risk[i])
                leverage = counts[i] * spread * logit[i] * logit[i]
                residual[i] += leverage * (0.5 - risk[i])
                variance[i] += leverage * spread
        add_derivatives(columns, used, start, residual, variance, gradient, information)
    return total
