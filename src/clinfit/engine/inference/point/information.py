"""The observed information at the maximum of a marginal likelihood, which may be rough, or flat in some directions."""

import math
from dataclasses import dataclass, replace

import numpy as np

from clinfit.engine.inference.point.edges import may_have_kinks, on_bounds, separation, smoothness
from clinfit.engine.inference.point.log_likelihood import LogLikelihood
from clinfit.engine.inference.point.optimum import Optimum
from clinfit.engine.inference.point.uncertainty import Uncertainty
from clinfit.engine.model.parameters import Role

_UNINFORMED = 0.03  # the data's share of the information in some direction, beside `_VAGUE`
_VAGUE = 0.16  # the information of a vague prior on a coordinate
_WELL_SCALED = (0.1, 10.0)  # curvatures by a basis that suits the differences
_RESCALINGS, _RIDGES = 3, 4
_LEVEL = 0.05  # a slope, by standard error
_SHORT_STEP, _WIDE_STEP = 0.01, 1.0  # in standard errors; the second spans small jumps
_ANOTHER = 0.2  # a difference in curvature, by standard error, that noise does not explain
_HOLLOW = -0.3  # a share of the information, under which the point is no maximum
_ALONE = 0.9  # of a direction's squared length, in one coordinate
_COLLINEAR = 10.0  # a variance inflation factor
_PROFILE_STEP, _FLAT_SHARE = 0.25, 0.1  # in standard errors; of the loss that such a step should bring


@dataclass(frozen=True)
class ObservedInformation:
    matrix: np.ndarray  # minus the Hessian, by coordinate
    is_free: np.ndarray  # the coordinates that it covers
    has_kink: np.ndarray
    is_rough: bool = False
    faint: tuple[int, ...] = ()  # the sds and correlations that the data hardly bear on, which are no longer free

    @property
    def basis(self) -> np.ndarray:
        """Independent directions, each a standard error long, or as long as a vague prior allows."""
        values, vectors = np.linalg.eigh(self.matrix[np.ix_(self.is_free, self.is_free)])
        basis = np.zeros((len(self.is_free), len(values)))
        basis[self.is_free] = vectors / np.sqrt(np.abs(values) + _VAGUE)
        return basis

    @property
    def shares(self) -> np.ndarray:
        """The data's share of the information along each of those; negative where the likelihood is hollow."""
        return np.diag(self.basis.T @ self.matrix @ self.basis)

    @property
    def is_singular(self) -> bool:
        return bool((self.shares < _UNINFORMED).any())

    def without(self, place: int) -> "ObservedInformation":
        return replace(self, is_free=self.is_free & (np.arange(len(self.is_free)) != place))


def unit_steps(guide: np.ndarray) -> np.ndarray:
    """Independent directions that a rough information takes to be a standard error long."""
    everywhere = np.ones(len(guide), dtype=bool)
    return ObservedInformation(guide, everywhere, ~everywhere).basis


def examined(log_likelihood: LogLikelihood, point: np.ndarray, guide: np.ndarray, is_pinned: np.ndarray) -> Optimum:
    """A maximum with its uncertainty. The method adds what it knows of its search.

    `guide` is a rough information. It sets the first steps, and stands in only if no step finds a maximum.
    """
    log_likelihood.afresh(point)
    is_pinned = is_pinned | on_bounds(log_likelihood, point, ~is_pinned)
    log_likelihood.afresh(point)
    found = _observed(log_likelihood, point, guide, ~is_pinned)
    is_held = ~found.is_free
    information = found.matrix * ~is_held * ~is_held[:, None]
    [separated], runaway = separation(log_likelihood, point, information, is_held)
    if not separated:  # its direction would pass for a ridge
        log_likelihood.afresh(point)
        found = _flat_along_ridge(log_likelihood, point, found)
    uncertainty = Uncertainty.of(np.diag(found.shares), found.basis, _UNINFORMED, log_likelihood.population, is_held)
    uncertainty = replace(uncertainty, has_kink=found.has_kink & ~is_held).without(runaway)
    return Optimum(
        log_likelihood, point, uncertainty, True, [], is_rough=found.is_rough, faint=found.faint, separated=separated
    )


def along_kinks(
    log_likelihood: LogLikelihood, point: np.ndarray, guide: np.ndarray, is_pinned: np.ndarray
) -> np.ndarray | None:
    """The top of a sharp ridge on which a climb has stalled, since every step fell off it; None if there is none."""
    nowhere = np.zeros_like(is_pinned)
    widths, everything = ~is_pinned / np.sqrt(np.diag(guide) + _VAGUE), ObservedInformation(guide, ~is_pinned, nowhere)
    for _ in range(_RIDGES):
        log_likelihood.afresh(point)
        if not (has_kink := smoothness(log_likelihood, point, widths).has_kink).any():
            return point if (np.abs(log_likelihood.slopes(point, everything.basis)) < _LEVEL).all() else None
        basis = ObservedInformation(guide, ~is_pinned & ~has_kink, nowhere).basis
        point = log_likelihood.climb(point, basis)
        top, aside = log_likelihood(point), _LEVEL * np.diag(widths)[has_kink]
        sides = [point + move for move in (*aside, *-aside)]
        if log_likelihood(higher := max(sides, key=lambda side: float(log_likelihood(side)))) <= top:
            return point if (np.abs(log_likelihood.slopes(point, basis)) < _LEVEL).all() else None
        point = log_likelihood.climb(higher, everything.basis)
    return None


def is_well_determined(
    log_likelihood: LogLikelihood, point: np.ndarray, guide: np.ndarray, is_pinned: np.ndarray
) -> bool:
    """Whether one look at the curvature shows a plain peak, so that there is nothing to examine."""
    basis = ObservedInformation(guide, ~is_pinned, np.zeros_like(is_pinned)).basis
    return bool((np.linalg.eigvalsh(log_likelihood.curvature(point, basis, log_likelihood.step)) > _UNINFORMED).all())


def _observed(
    log_likelihood: LogLikelihood, point: np.ndarray, guide: np.ndarray, is_free: np.ndarray
) -> ObservedInformation:
    guessed = ObservedInformation(guide, is_free, np.zeros(len(point), dtype=bool))
    if not is_free.any():
        return guessed
    found = _measured(log_likelihood, point, guessed, log_likelihood.step)
    has_kink, is_rough = guessed.has_kink, False
    if may_have_kinks(log_likelihood.population.model):
        widths = is_free / np.sqrt(np.minimum(np.abs(np.diag(found.matrix)), np.diag(guide)) + _VAGUE)
        coarse = log_likelihood.coarse()
        has_kink, has_jump = smoothness(coarse, point, widths)
        is_rough = bool(has_jump.any())
        if not (is_rough or has_kink.any()) and _has_crossed_a_kink(coarse, point, found):
            found = _measured(log_likelihood, point, guessed, _SHORT_STEP)
    is_rough |= not has_kink.any() and found.shares.min() < _HOLLOW
    if is_rough or has_kink.any():
        found = (
            _measured(log_likelihood, point, guessed, _WIDE_STEP)
            if is_rough
            else _beside(log_likelihood, point, guessed, has_kink)
        )
        found = guessed if found.shares.min() < _HOLLOW else found
    found = replace(found, has_kink=has_kink & (not is_rough), is_rough=is_rough)
    while (place := _faint_spread(log_likelihood, found)) is not None:
        found = replace(found.without(place), faint=(*found.faint, place))
    return found


def _flat_along_ridge(
    log_likelihood: LogLikelihood, point: np.ndarray, found: ObservedInformation
) -> ObservedInformation:
    if not found.is_free.any() or found.is_rough or found.is_singular:
        return found
    if (ridge := _curved_ridge(log_likelihood, point, found)) is None:
        return found
    pull = found.matrix @ ridge
    return replace(found, matrix=found.matrix - np.outer(pull, pull) / (ridge @ pull))


def _measured(
    log_likelihood: LogLikelihood, point: np.ndarray, found: ObservedInformation, step: float
) -> ObservedInformation:
    """The curvature, taken again until its steps are what it finds a standard error to be."""
    for _ in range(_RESCALINGS):
        basis = found.basis
        back = np.linalg.pinv(basis)
        found = replace(found, matrix=back.T @ log_likelihood.curvature(point, basis, step) @ back)
        lengths = np.linalg.svd(back @ found.basis, compute_uv=False) ** -2
        if _WELL_SCALED[0] < lengths.min() and lengths.max() < _WELL_SCALED[1]:
            break
    return found


def _has_crossed_a_kink(log_likelihood: LogLikelihood, point: np.ndarray, found: ObservedInformation) -> bool:
    """Whether short steps, which are otherwise too noisy to use, find another curvature."""
    top, moves = log_likelihood(point), _SHORT_STEP * found.basis.T
    falls = np.array([2 * top - log_likelihood(point + move) - log_likelihood(point - move) for move in moves])
    return bool((np.abs(falls / _SHORT_STEP**2 - found.shares) > _ANOTHER).any())


def _beside(
    log_likelihood: LogLikelihood, point: np.ndarray, guessed: ObservedInformation, has_kink: np.ndarray
) -> ObservedInformation:
    """The mean of the curvatures on either side of a kink, by steps that do not cross it."""
    basis, step = guessed.basis, log_likelihood.step / 2
    aside, back = 2.5 * step * np.abs(basis).max(axis=1) * has_kink, np.linalg.pinv(basis)
    matrix = log_likelihood.curvature(point + aside, basis, step) + log_likelihood.curvature(point - aside, basis, step)
    return replace(guessed, matrix=back.T @ matrix @ back / 2)


def _faint_spread(log_likelihood: LogLikelihood, found: ObservedInformation) -> int | None:
    """The place of any sd that is flat in its log only because the data say that it may be 0."""
    for direction in found.basis[:, found.shares < _UNINFORMED].T:
        place = int(np.abs(direction).argmax())
        parameter = log_likelihood.population.model.free[place]
        is_spread = parameter.role in (Role.SD, Role.CORRELATION) or parameter.is_noise
        if is_spread and direction[place] ** 2 > _ALONE * direction @ direction:
            return place
    return None


def _curved_ridge(log_likelihood: LogLikelihood, point: np.ndarray, found: ObservedInformation) -> np.ndarray | None:
    """The direction of any curved ridge, found by a profile: straight steps fall off it, as if from a peak."""
    covariance = (found.basis / found.shares) @ found.basis.T
    inflation = np.diag(covariance) * np.diag(found.matrix)
    if inflation.max(initial=0) < _COLLINEAR:
        return None
    place, top = int(inflation.argmax()), log_likelihood(point)
    move = _PROFILE_STEP * covariance[place] / math.sqrt(covariance[place, place])
    ends = [log_likelihood.climb(point + side, found.without(place).basis) for side in (move, -move)]
    loss = top - max(float(log_likelihood(end)) for end in ends)
    log_likelihood.afresh(point)
    return None if loss > _FLAT_SHARE * _PROFILE_STEP**2 / 2 else ends[0] - ends[1]
