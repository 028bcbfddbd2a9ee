"""Sampling importance resampling: draws of the parameters in proportion to their likelihood (Dosne and others 2017)."""

from typing import NamedTuple

import numpy as np

from clinfit.engine.inference.point.log_likelihood import LogLikelihood
from clinfit.engine.inference.point.uncertainty import basis_of, is_spread
from clinfit.engine.model.parameters import Role
from clinfit.support.messages import progress

_FREEDOM = 5  # of the proposal, a multivariate t
_ADAPTING = (1000, 1000, 2000)  # the samples of each round that only improves the proposal
_FEWEST, _PER_DRAW = 5000, 5  # samples in the last round


class Resampled(NamedTuple):
    points: np.ndarray
    effective_samples: float


def importance_resample(
    log_likelihood: LogLikelihood, peak: np.ndarray, covariance: np.ndarray, count: int, rng: np.random.Generator
) -> Resampled:
    basis = basis_of(covariance)
    size, rounds = basis.shape[1], (*_ADAPTING, max(_FEWEST, _PER_DRAW * count))
    centre, spread, done = np.zeros(size), np.eye(size), 0
    with progress("Weighing samples", sum(rounds)) as show:
        for samples in rounds:
            t = rng.standard_normal((samples, size)) / np.sqrt(rng.chisquare(_FREEDOM, (samples, 1)) / _FREEDOM)
            shifts = centre + t @ np.linalg.cholesky(spread).T
            points = peak + shifts @ basis.T
            log_weights = (_FREEDOM + size) / 2 * np.log1p((t**2).sum(axis=1) / _FREEDOM)
            log_weights += _log_measure(log_likelihood, points)
            for number, point in enumerate(points):
                log_weights[number] += log_likelihood(point)
                show(done := done + 1)
            log_weights = np.nan_to_num(log_weights, nan=-np.inf, neginf=-np.inf)
            weights = np.exp(log_weights - log_weights.max())
            weights /= weights.sum()
            effective = 1 / (weights @ weights)
            trust = effective / (effective + 3 * size)  # few effective samples cannot give a covariance
            mean = weights @ shifts
            centre = centre + trust * (mean - centre)
            spread = spread + trust * (((shifts - mean).T * weights) @ (shifts - mean) - spread)
    chosen = np.searchsorted(np.cumsum(weights), (rng.random() + np.arange(count)) / count)
    return Resampled(points[rng.permutation(np.minimum(chosen, len(points) - 1))], float(effective))


def _log_measure(log_likelihood: LogLikelihood, points: np.ndarray) -> np.ndarray:
    """What is uniform before the data: each coordinate, or the value itself where the likelihood levels off at a bound.

    It does so for an sd, a correlation, one of several parts of the noise, and a parameter between two bounds.
    """
    population = log_likelihood.population
    model, total, uniform = population.model, np.zeros(len(points)), []
    noise = [parameter for parameter in model.free if parameter.is_noise]
    with_slopes = [predictor.intercept for predictor in model.sketch.predictors if predictor.slopes]
    for place, parameter in enumerate(model.free):
        if parameter in with_slopes:
            continue
        is_bounded = parameter.is_bounded_by_prior or None not in parameter.bounded_prior().bounds()
        if parameter.role is Role.CORRELATION:
            total -= 2 * np.logaddexp(points[:, place], -points[:, place])  # the log of the slope of tanh
        elif is_bounded or (is_spread(model, parameter.name) and noise != [parameter]):
            uniform.append(parameter)
    return total + population.log_jacobian_of(uniform, points)
