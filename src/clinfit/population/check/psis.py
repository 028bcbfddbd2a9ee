"""Leave-one-out by Pareto-smoothed importance sampling (Vehtari and others 2024), for many units at once.

The tests hold it to arviz-stats, which takes one unit at a time and is slower to import than a whole check is to run.
"""

import math

import numpy as np

FEWEST_DRAWS = 100

_PAIRS_IN_A_LOG = 4


def pareto_limit(draws: int) -> float:
    """The largest shape at which this many draws give a reliable estimate."""
    return min(1 - 1 / math.log10(draws), 0.7)


def leave_out(log_likelihood: np.ndarray) -> np.ndarray:
    """From values by unit and draw: each unit's elpd, its effective number of parameters, and its Pareto shape.

    The values may be in single precision. The tails are smoothed in double.
    """
    draws = log_likelihood.shape[1]
    length = int(min(draws / 5, 3 * math.sqrt(draws)))
    with np.errstate(all="ignore"):
        ordered = np.partition(log_likelihood, length, axis=1)
        lowest = np.sort(ordered[:, : length + 1], axis=1)[:, ::-1].astype(float)
        least, most = lowest[:, -1], ordered.max(axis=1)
        fitted = np.log(_sum_of_exps(ordered - most[:, None]) / draws) + most
        in_body = _sum_of_exps(least[:, None].astype(ordered.dtype) - ordered[:, length:])
        weights = np.exp(least[:, None] - lowest)
        tail, cutoff = weights[:, 1:], weights[:, :1]
        shape, scale = _fit_pareto(tail - cutoff)
        log_survival = np.log1p(-(np.arange(length) + 0.5) / length)
        smoothed = np.minimum(cutoff + (scale / shape)[:, None] * np.expm1(-shape[:, None] * log_survival), 1)
        is_smoothed = np.isfinite(smoothed).all(axis=1)
        smoothed[~is_smoothed] = tail[~is_smoothed]
        # Outside the tail, a weight times its likelihood is the same for every draw.
        in_tail = np.where(is_smoothed, np.exp(np.log(smoothed) + lowest[:, 1:] - least[:, None]).sum(1), length)
        elpd = least + np.log((draws - length + in_tail) / (in_body + smoothed.sum(axis=1)))
    shape = np.where(is_smoothed, shape, np.where(cutoff[:, 0] > 0.5, 0, np.inf))  # a flat tail is harmless
    return np.array([elpd, fitted - elpd, shape])


def _sum_of_exps(exponents: np.ndarray) -> np.ndarray:
    return np.exp(exponents, out=exponents).sum(axis=1).astype(float)


def _fit_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Zhang and Stephens's estimate from sorted rows, with the shape drawn slightly toward 0.5."""
    count = excess.shape[1]
    points = 30 + int(math.sqrt(count))
    offsets = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    rates = 1 / excess[:, -1:] + offsets / (3 * excess[:, int(count / 4 + 0.5) - 1, None])
    shapes = _sums_of_logs(rates, excess) / count
    profile = count * (np.log(-rates / shapes) - shapes - 1)
    weights = np.nan_to_num(np.exp(profile - np.fmax.reduce(profile, axis=1, keepdims=True)))
    rate = (rates * weights).sum(axis=1) / weights.sum(axis=1)
    shape = np.log1p(-rate[:, None] * excess).mean(axis=1)
    return (count * shape + 5) / (count + 10), -shape / rate


def _sums_of_logs(rates: np.ndarray, excess: np.ndarray) -> np.ndarray:
    """By unit and rate, the sum of log(1 - rate * excess) over the unit's excesses.

    This would be most of the work. So a pair of factors is one quadratic in the rate, and several pairs share a log.
    """
    padded = np.pad(excess, ((0, 0), (0, -excess.shape[1] % (2 * _PAIRS_IN_A_LOG))))
    small, large = np.split(padded, 2, axis=1)
    coefficients = np.stack([np.ones_like(small), -(small + large), small * large], axis=2)
    pairs = coefficients @ np.stack([np.ones_like(rates), rates, rates**2], axis=1)
    products = pairs.reshape(len(rates), _PAIRS_IN_A_LOG, -1, rates.shape[1]).prod(axis=1)
    return np.log(products, out=products).sum(axis=1)
