"""The uncertainty of fits without group effects. The first axis of each array is the fit."""

from dataclasses import replace

import numpy as np

from clinfit.engine.inference.least_squares.log_likelihood import DirectLikelihood
from clinfit.engine.inference.least_squares.noise_powers import noise_powers
from clinfit.engine.inference.least_squares.scoring import Scoring, is_confined, spreads_of
from clinfit.engine.inference.least_squares.search import SINGULAR
from clinfit.engine.inference.point.edges import may_have_kinks, on_bounds, separation, smoothness
from clinfit.engine.inference.point.uncertainty import Uncertainty, parameter_slopes, root_of
from clinfit.engine.model.population import Population
from clinfit.graph import symbols_in
from clinfit.graph.functions import log

_AT_BOUND = 1e-6  # the distance to a prior's bound, in the parameter's unit
_FLAT = 1e-4  # the observed information, as a share of the expected
_BENT_BY_A_BOUND = 0.1  # the relative change in the slope of a spread's log by its coordinate
_SAME = 1e-6  # the relative difference between the observed and the expected information
_EXACT = 1e-9  # a coordinate's standard error, where the residuals are only rounding


def unbiased(scoring: Scoring, peaks: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The peaks with the noise taken from rss / (n - p) instead of rss / n, and the degrees of freedom n - p."""
    model, spreads = scoring.prepared.model, spreads_of(scoring.prepared)
    freedom = counts - sum(not parameter.is_noise for parameter in model.free)
    if not spreads:
        return peaks, np.where(freedom >= 0, np.inf, freedom)
    points, ratio = peaks.copy(), np.where(freedom > 0, counts / np.maximum(freedom, 1), np.nan)
    for spread, power in zip(spreads, noise_powers(model, spreads), strict=True):
        place, log_factor = model.free.index(spread), 0.5 * power * np.log(ratio)
        if is_confined(spread):
            points[:, place] = _scaled_within_bounds(scoring.population, peaks, place, np.exp(log_factor))
        else:
            points[:, place] += log_factor
    return points, freedom


@np.errstate(all="ignore")
def _scaled_within_bounds(population: Population, peaks: np.ndarray, place: int, factor: np.ndarray) -> np.ndarray:
    """A spread's coordinate once its value is scaled. It stays near a bound, where its error would not carry over."""
    spread, values, points = population.model.free[place], population.natural(peaks), peaks.copy()
    values[:, place] = spread.to_held(factor * spread.to_natural(values[:, place]))
    points[:, place] = population.unconstrained(values)[:, place]
    before, after = (population.jacobian([log(spread.natural)], each)[:, 0, place] for each in (peaks, points))
    return np.where(np.abs(after / before - 1) < _BENT_BY_A_BOUND, points[:, place], peaks[:, place])


def is_plain(scoring: Scoring) -> bool:
    """Whether the fit minimises a sum of squares whose weights the data fix."""
    prepared = scoring.prepared
    laws = [response.law for response in prepared.model.responses]
    if prepared.observations.censored or any(not law.distribution.is_gaussian or law.is_truncated for law in laws):
        return False
    return scoring.scale is not None or not symbols_in([law.distribution.args[1] for law in laws], "parameter", "state")


def uncertainty_at(
    log_likelihood: DirectLikelihood, points: np.ndarray, is_observed: bool
) -> tuple[Uncertainty, list[list[str]]]:
    """The uncertainty at the maxima, and each fit's parameters that separation sends to infinity.

    The expected information, which is exact, says what the data identify. The observed one then gives the errors.
    """
    scoring, population = log_likelihood.scoring, log_likelihood.population
    is_pinned = _at_bounds(scoring, points) | on_bounds(log_likelihood, points)
    information = scoring.whole_information(log_likelihood.fields(points), log_likelihood.counts)
    information = np.nan_to_num(information, posinf=0, neginf=0) * ~is_pinned[:, None] * ~is_pinned[:, :, None]
    diagonal = np.diagonal(information, 0, 1, 2)
    scales = np.where(diagonal > 1e-200, diagonal, 1) ** -0.5
    basis = scales[:, None] * np.eye(scales.shape[1])
    found = Uncertainty.of(basis @ information @ basis, basis, SINGULAR, population, is_pinned)
    separated, runaways = separation(log_likelihood, points, information, is_pinned)
    is_smooth = (scales.min(axis=1) > _EXACT) & ~runaways.any(axis=1)
    if may_have_kinks(population.model):
        has_kink = smoothness(log_likelihood, points, scales * ~is_pinned).is_sharp & is_smooth[:, None]
        if any(response.law.distribution.has_rough_information for response in population.model.responses):
            has_kink |= has_kink.any(axis=1, keepdims=True) & ~is_pinned  # the expected information cannot stand in
        found, is_smooth = replace(found, has_kink=has_kink), is_smooth & ~has_kink.any(axis=1)
    basis = root_of(found.covariance)
    if is_observed and not _is_as_expected(log_likelihood, points, basis):
        matrix = log_likelihood.curvature(points, basis, log_likelihood.step)
        matrix = np.where(is_smooth[:, None, None], matrix, np.eye(len(matrix.T)))
        observed = Uncertainty.of(matrix, basis, _FLAT, population, is_pinned)
        found = replace(found, covariance=observed.covariance, blur=found.blur + observed.blur)
    return found.without(runaways), separated


def _is_as_expected(log_likelihood: DirectLikelihood, points: np.ndarray, basis: np.ndarray) -> bool:
    """Whether the observed information is the expected, as under a canonical link. One oblique step shows it."""
    mix = np.sin(1 + 2 * np.arange(basis.shape[-1])) * basis.any(axis=1) * log_likelihood.step
    move = np.einsum("fij,fj->fi", basis, mix)
    change = log_likelihood.slopes(points - move, basis) - log_likelihood.slopes(points + move, basis)
    return np.allclose(change / 2, mix, rtol=0, atol=_SAME * log_likelihood.step)


def _at_bounds(scoring: Scoring, points: np.ndarray) -> np.ndarray:
    """Where an estimate rests on a bound that a prior set, or one part of a combined error has vanished."""
    free, guesses = scoring.prepared.model.free, scoring.prepared.guesses
    slopes = np.abs(np.diagonal(parameter_slopes(scoring.population, points), 0, 1, 2))
    units = np.array([abs(guesses[p].value) or guesses[p].unit for p in free])
    may_rest = np.array([p is not scoring.scale and (p.is_noise or p.is_bounded_by_prior) for p in free])
    return scoring.population.is_bounded & may_rest & (slopes < _AT_BOUND * units)
