"""Optima that are no smooth peak: on a bound, at a kink, or at infinity, where separation puts them.

Points may have a leading axis of separate fits.
"""

from typing import NamedTuple

import numpy as np

from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.inference.point.log_likelihood import LogLikelihood
from clinfit.engine.model.model import Model
from clinfit.engine.model.parameters import Parameter, Role
from clinfit.graph import substitute, symbol, symbols_in
from clinfit.graph.functions import SWITCH_OPS
from clinfit.graph.traversal import nodes_under

FLAT = 0.01  # information, by coordinate

# Losses are in log-likelihood, and distances in coordinates.
_NO_LOSS, _CLEAR_LOSS = 2e-3, 0.1
FIRST_STEP, RULED_OUT = 0.5, 1.0  # towards a bound: a short step, and a loss there that makes a long one needless
_TO_THE_BOUND, _ONWARD, _BACKWARD = 6.0, 10.0, 50.0
_INWARD = (12.0, 9.0, 6.0, 3.0, 0.0, -2.0)  # coordinates on the way back from a bound
_CERTAIN = -0.01  # a row's log probability
_INVOLVED = 0.01  # of the largest move

_SHORT_STEP, _LONG_STEP = 0.01, 0.1  # in standard errors
# A step a tenth as long finds the same curvature on a smooth peak, 10 times as much at a kink and 100 at a jump.
_KINKED, _JUMPING = 2.0, 12.0
_BENT = 0.1  # the least curvature, by standard error, that is not rounding


def toward_bound(parameter: Parameter, coordinate: np.ndarray) -> np.ndarray:
    """The sign of a move to a parameter's bound, or to the nearer of two."""
    has_two = None not in parameter.bounded_prior().bounds()
    return np.where(has_two & (coordinate > 0), 1.0, -1.0)


def on_bounds(log_likelihood: LogLikelihood, points: np.ndarray, is_asked: np.ndarray | bool = True) -> np.ndarray:
    """Which parameters lose nothing on a bound and do lose away from it. One that loses nothing anywhere is not."""
    model = log_likelihood.population.model
    top, found = log_likelihood(points), np.zeros(points.shape, dtype=bool)
    with_slopes = [predictor.intercept for predictor in model.sketch.predictors if predictor.slopes]

    def loss(place: int, values: np.ndarray) -> np.ndarray:
        moved = points.copy()
        moved[..., place] = values
        return top - log_likelihood(moved)

    for place in np.flatnonzero(log_likelihood.population.is_bounded & is_asked).tolist():
        if model.free[place] in with_slopes:  # its bound is a place on a covariate's axis, and no limit of the model
            continue
        here, outward = points[..., place], toward_bound(model.free[place], points[..., place])
        if (loss(place, here + FIRST_STEP * outward) > RULED_OUT).all():  # subjects' modes are slow to find far away
            continue
        is_free_to_go = loss(place, here + _TO_THE_BOUND * outward) < _NO_LOSS
        if is_free_to_go.any():
            losses = np.array([loss(place, outward * np.minimum(way, outward * here)) for way in _INWARD])
            found[..., place] = is_free_to_go & (losses.min(axis=0) > -_NO_LOSS) & (losses.max(axis=0) > _CLEAR_LOSS)
    return found


class Smoothness(NamedTuple):
    """Whether the log-likelihood has a kink or a jump at a point, by coordinate."""

    has_kink: np.ndarray
    has_jump: np.ndarray

    @property
    def is_sharp(self) -> np.ndarray:
        return self.has_kink | self.has_jump


def smoothness(log_likelihood: LogLikelihood, points: np.ndarray, widths: np.ndarray) -> Smoothness:
    """Probe each coordinate alone. `widths` are about their standard errors with the others held, or 0 to skip one."""
    top = log_likelihood(points)

    def bends(step: float) -> np.ndarray:
        moves = [step * np.minimum(widths, 1) * axis for axis in np.eye(points.shape[-1])]
        falls = [2 * top - log_likelihood(points + move) - log_likelihood(points - move) for move in moves]
        return np.stack(falls, axis=-1) / step**2

    short, long = bends(_SHORT_STEP), bends(_LONG_STEP)
    is_bent = np.abs(short) > _BENT
    has_jump = (is_bent & (np.abs(short) > _JUMPING * np.abs(long))) | (np.minimum(short, long) < -1)
    is_cliff = np.isinf(short)
    is_at_kink = is_bent & (short > _KINKED * long)
    is_beside_kink = (long > 1) & (long > _KINKED * short)
    return Smoothness(((is_at_kink | is_beside_kink) & ~has_jump) | is_cliff, has_jump & ~is_cliff)


def may_have_kinks(model: Model) -> bool:
    """Whether a parameter meets a comparison, times a dose, or sets an end of a response's range."""
    nodes = substitute(model.nodes, {latent.index: symbol("class", latent.name) for latent in model.latents})  # summed
    switches = [node for node in nodes_under(nodes) if node.op in SWITCH_OPS]
    timings = [node for place, node in model.sketch.system.dosing_places() if place != "f"]
    ends = [end for response in model.responses for end in response.law.bounds() if end is not None]
    return bool(timings or symbols_in([*switches, *ends], "parameter", "effect", "state"))


def separation(
    log_likelihood: LogLikelihood, points: np.ndarray, information: np.ndarray, is_pinned: np.ndarray
) -> tuple[list[list[str]], np.ndarray]:
    """The parameters of each fit that run to infinity because that makes some outcomes certain, and their direction."""
    prepared, population = log_likelihood.prepared, log_likelihood.population
    model, nothing = prepared.model, [list[str]() for _ in np.atleast_2d(points)]
    is_discrete = all(response.law.distribution.is_discrete for response in model.responses)
    if not _chance_rows(prepared).any():
        return nothing, np.zeros(points.shape)
    away = _runaway(log_likelihood, points, information + is_pinned[..., None] * np.eye(points.shape[-1]))
    if not (runs_off := np.asarray(away.any(axis=-1))).any():
        return nothing, away
    slopes = population.jacobian([parameter.to_link(parameter.symbol) for parameter in model.free], points)
    moves = np.abs(np.einsum("...ij,...j->...i", slopes, away)) / np.linalg.norm(slopes, axis=-1)
    is_running = ~(moves < _INVOLVED * np.abs(away).max(axis=-1, keepdims=True))
    is_running &= (runs_off & _has_certain_rows(prepared, population.natural(points), runs_off))[..., None]
    can_separate = [p.role is Role.SLOPE or (is_discrete and not p.is_noise) for p in model.free]
    is_running &= (is_running & can_separate).any(axis=-1, keepdims=True)
    names = [[model.free[place].name for place in np.flatnonzero(row)] for row in np.atleast_2d(is_running)]
    return names, np.where(is_running.any(axis=-1, keepdims=True), away, 0)


def _runaway(log_likelihood: LogLikelihood, points: np.ndarray, information: np.ndarray) -> np.ndarray:
    """A direction that loses nothing however far it goes, while its opposite does; or 0.

    The search has usually gone along it. If it had no need to, it is the flattest.
    """
    values, vectors = np.linalg.eigh(information)
    flat, found = vectors * (values < FLAT)[..., None, :], np.zeros(points.shape)
    if not flat.any():
        return found
    top, guess = log_likelihood(points), log_likelihood.population.inside(log_likelihood.prepared.guessed_values)
    gone = np.einsum("...ik,...jk,...j->...i", flat, flat, points - guess)
    distance = np.linalg.norm(gone, axis=-1, keepdims=True)
    for direction in (np.nan_to_num(gone / distance), flat[..., 0], -flat[..., 0]):
        is_level = top - log_likelihood(points + _ONWARD * direction) < _NO_LOSS
        is_one_way = top - log_likelihood(points - (distance + _BACKWARD) * direction) > _CLEAR_LOSS
        found = np.where((is_level & is_one_way & ~found.any(axis=-1))[..., None], direction, found)
    return found


def _chance_rows(prepared: PreparedModel) -> np.ndarray:
    """The rows whose likelihood is a probability."""
    pairs = zip(prepared.model.responses, prepared.observations.by_response, strict=True)
    return np.any([rows.used & (each.law.distribution.is_discrete | (rows.side != 0)) for each, rows in pairs], axis=0)


def _has_certain_rows(prepared: PreparedModel, parameters: np.ndarray, is_asked: np.ndarray) -> np.ndarray:
    found = np.zeros(np.shape(is_asked), dtype=bool)
    if is_asked.any():
        pointwise, rows = prepared.log_densities, _chance_rows(prepared)
        found[is_asked] = [(pointwise.at(values)[0, rows] > _CERTAIN).any() for values in parameters[is_asked]]
    return found
