"""FOCEI's objective near one mode: its value, its gradient and its maximum."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from clinfit.engine.density.best_modes import BestModes, best_modes, better_modes
from clinfit.engine.density.subjects import FINE
from clinfit.engine.inference.focei.followed_modes import FollowedModes
from clinfit.engine.inference.focei.quasi_newton import ascend_from_origin
from clinfit.engine.inference.focei.scores import ExactScores, exact_scores_pay
from clinfit.engine.inference.marginal import Climber
from clinfit.engine.inference.modes import Mode
from clinfit.engine.model.parameters import Parameter, Role

# Steps and slopes are in standard errors.
FOR_RESAMPLES = 0.02
FLAT_ENOUGH, _CONVERGED = 2e-3, 0.05
_GRADIENT_STEP = 0.01
_PLAIN_STEPS = (0.8, -0.8, 0.2, -0.2)  # for an objective with kinks or small jumps, which a lag gives it

_REACH = {Role.SD: 14.0, Role.CORRELATION: 5.0}  # coordinates beyond these make the effects' covariance singular
_TO_THE_BOUND, _TOWARDS_IT = 6.0, 0.5  # in a log or a logit
_MODEST_SPREADS = np.array([-4.0, -3.0, -2.0, -1.0])  # as coordinates
_NO_LOSS, _SMALL_GAIN, _RULED_OUT = 2e-3, 0.25, 1.0  # in log-likelihood
_ROUNDS = 6
_STEEPEST = 1e50  # so that a square stays finite
_FEW_SUBJECTS = 0.015  # as a share
_ROUNDING = 1e-14  # of an eigenvalue
_CLIMBS_OF_A_BOOTSTRAP = 200
_MOST_SWITCHES, _WORTH_TRYING, _OUT_OF_REACH = 4, -0.2, 5.0  # of subjects to their second modes; in log-likelihood


@dataclass(eq=False)
class Maximum:
    objective: "Objective"
    point: np.ndarray
    log_likelihood: float
    converged: bool
    is_rough: bool  # whether only long steps show it to be a maximum
    is_pinned: np.ndarray  # the parameters that have run to a bound
    is_rugged: bool  # whether several subjects have a second mode, so that there may be other maxima close by

    @property
    def mode(self) -> Mode:
        return self.objective.mode

    @property
    def values(self) -> np.ndarray:
        return self.mode.climber.marginal.population.natural(self.point)

    @property
    def is_smooth(self) -> bool:
        return self.converged and not self.is_rough

    def is_near(self, point: np.ndarray) -> bool:
        gap = (point - self.point) * ~self.is_pinned
        return bool(gap @ self.objective.curvature @ gap < len(gap))


def _is_spread(parameter: Parameter) -> bool:
    return parameter.role in (Role.SD, Role.CORRELATION) or parameter.is_noise


class Objective:
    """The marginal log-likelihood. `weights` count each subject, as a bootstrap does.

    A call gives a function of the point alone. A climb follows the subjects' modes from one point to the next, which
    is far cheaper, and checks them when it ends. `climbs` is how many the whole fit is expected to take.
    """

    def __init__(self, mode: Mode, weights: np.ndarray | None = None, climbs: int = 1) -> None:
        marginal = mode.climber.marginal
        self.mode, self.climber, self.curvature = mode, Climber(marginal, like=mode.climber), mode.curvature
        assert self.climber.search is not None
        self.search = search = self.climber.search
        roles = [parameter.role for parameter in marginal.model.free]
        self.reach = np.array([_REACH.get(role, math.inf) for role in roles])
        lanes, system = marginal.layout.lanes, marginal.model.system
        self.weights = np.ones(lanes.count) if weights is None else weights[lanes.order].astype(float)
        self.tolerance = FINE if system is None or system.has_closed_form else 1e-3 * system.tolerance
        self.has_exact_scores = exact_scores_pay(marginal, climbs if weights is None else _CLIMBS_OF_A_BOOTSTRAP)
        self.has_exact_scores &= not marginal.coordinates.classes  # the exact gradient is that of one mode
        self._exact = ExactScores(self.search) if self.has_exact_scores else None
        self._followed = FollowedModes(mode.point, self.search.start.copy())
        self._best_at = lru_cache(maxsize=2)(lambda point: best_modes(search, np.array(point)))

    def __call__(self, point: np.ndarray) -> float:
        self._follow(self._inside(point), self._best(point).best)
        height = self.near(point)
        self.search.start[:] = self.search.modes
        return height

    def _follow(self, point: np.ndarray, modes: np.ndarray) -> None:
        self._followed = FollowedModes(point, modes)
        self.search.stay_with(point, modes)

    def _best(self, point: np.ndarray) -> BestModes:
        return self._best_at(tuple(self._inside(point)))

    def near(self, point: np.ndarray) -> float:
        """The height with each subject in the mode that it had at the last call or climb."""
        return self._height_from(self._followed.modes_at(self._inside(point)), point)

    def _inside(self, point: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(point, -self.reach), self.reach)

    def _height_from(self, starts: np.ndarray, point: np.ndarray) -> float:
        self.search.start[:] = starts
        self.search.run(self._inside(point), self.tolerance)
        total = float(self.search.laplace @ self.weights)
        return total if math.isfinite(total) else -math.inf

    def basis(self, is_free: np.ndarray) -> np.ndarray:
        """Columns that are each about one standard error long, and independent."""
        basis = np.zeros((len(is_free), is_free.sum()))
        scales = np.sqrt(np.diag(self.curvature))[is_free]
        values, vectors = np.linalg.eigh(self.curvature[np.ix_(is_free, is_free)] / np.outer(scales, scales))
        basis[is_free] = (vectors / np.sqrt(np.maximum(values, _ROUNDING))) @ vectors.T / scales[:, None]
        return basis

    def scores(self, point: np.ndarray) -> np.ndarray:
        """Each subject's gradient, unweighted, by coordinate and lane."""
        basis = self.basis(np.ones(len(point), dtype=bool))
        self.near(point)
        return np.linalg.solve(basis.T, self._scores_along(point, basis))

    def _scores_along(self, point: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """The scores by column and lane, at the point of the last search, whose modes are followed from now on."""
        exact = None if self._exact is None else self._exact()
        if exact is None:
            return self._differences(point, basis)
        self._followed = FollowedModes(self._inside(point), self.search.modes.copy(), exact[1])
        return (basis.T * (np.abs(point) <= self.reach)) @ exact[0]

    def _differences(self, point: np.ndarray, basis: np.ndarray) -> np.ndarray:
        search, changes, ends = self.search, [], []
        here = FollowedModes(self._inside(point), search.modes.copy(), self._followed.drifts)
        moves = _GRADIENT_STEP * basis.T
        with np.errstate(invalid="ignore"):
            for ahead, behind in zip(self._inside(point + moves), self._inside(point - moves), strict=True):
                search.start[:] = here.modes_at(ahead)
                search.run(ahead, self.tolerance)
                heights, modes_ahead = search.laplace.copy(), search.modes.copy()
                search.start[:] = 2 * here.modes - modes_ahead  # the subjects move the other way too
                search.run(behind, self.tolerance)
                changes.append(heights - search.laplace)
                ends.append([modes_ahead, search.modes.copy()])
            self._followed = here.with_drifts(moves, np.array(ends))
        return np.where(np.isfinite(changes), changes, 0).reshape(len(moves), len(self.weights)) / (2 * _GRADIENT_STEP)

    def climb(self, origin: np.ndarray, basis: np.ndarray, flat_enough: float = FLAT_ENOUGH) -> tuple[np.ndarray, bool]:
        """The top along these columns, and whether it is flat."""
        if not basis.shape[1]:
            return origin, True
        shift, steepest = ascend_from_origin(
            lambda shift: self.near(origin + basis @ shift),
            lambda shift: self._scores_along(origin + basis @ shift, basis) @ self.weights,
            basis.shape[1],
            flat_enough,
        )
        return self._inside(origin + basis @ shift), steepest < _CONVERGED

    def approach(self, point: np.ndarray) -> tuple[np.ndarray, float]:
        """A point close to a maximum and its height, with no more care than it takes to see which maximum it is."""
        self._look_for_better_modes(point)
        self._measure_curvature(point)
        for _ in range(_ROUNDS):
            point, _ = self.climb(point, self.basis(np.ones(len(point), dtype=bool)), FOR_RESAMPLES)
            followed = self.near(point)
            self._look_for_better_modes(point)
            if not (height := self.near(point)) > followed + _NO_LOSS:
                break
        return point, height

    def _look_for_better_modes(self, point: np.ndarray) -> None:
        point = self._inside(point)
        self._follow(point, better_modes(self.search, point, self._followed.modes_at(point)))

    def maximise(self, point: np.ndarray, flat_enough: float = FLAT_ENOUGH) -> Maximum:
        if self.search.subjects.delays:  # a climb needs each subject in a smooth piece
            self._look_for_better_modes(point)
        top = self._top_from(point, np.zeros(len(point), dtype=bool), flat_enough)
        while top.is_smooth and (higher := self._with_a_subject_switched(top, flat_enough)) is not None:
            top = higher
        return top

    def _top_from(self, point: np.ndarray, is_pinned: np.ndarray, flat_enough: float) -> Maximum:
        for _ in range(_ROUNDS):
            self._measure_curvature(point)
            point, is_flat = self.climb(point, self.basis(~is_pinned), flat_enough)
            point, gain = (point, 0.0) if is_flat else self._step_about(point, self.basis(~is_pinned))
            point, is_revived = self._revive(point, is_pinned)
            point, newly_pinned = self._pin(point, is_pinned | is_revived)
            is_pinned = is_pinned | newly_pinned
            followed, height = self.near(point), self(point)  # a subject may have a better mode by now
            if not (max(abs(height - followed), gain) > _NO_LOSS or newly_pinned.any() or is_revived.any()):
                break
        is_rough = not is_flat and math.isfinite(height) and gain < _SMALL_GAIN
        is_rugged = bool((self._best(point).losses < _OUT_OF_REACH).mean() > _FEW_SUBJECTS)
        return Maximum(self, point, height, is_flat or is_rough, is_rough, is_pinned, is_rugged)

    def _step_about(self, point: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, float]:
        """Take each plain step that gains, where a kink or a jump has stopped a climb. Return the gain too."""
        first = height = self.near(point)
        for step in _PLAIN_STEPS:
            for move in step * basis.T:
                if (reached := self.near(point + move)) > height:
                    point, height = self._inside(point + move), reached
        return point, height - first

    def _measure_curvature(self, point: np.ndarray) -> None:
        """The mode's curvature can be far too small, since it is of an approximate gradient. The scores' covariance is
        no more than a rough guide either, but the two seldom fail together."""
        scores = np.clip(self.scores(point), -_STEEPEST, _STEEPEST)
        scores -= (scores @ self.weights / self.weights.sum())[:, None]
        self.curvature = (self.mode.curvature + (scores * self.weights) @ scores.T) / 2

    def _with_a_subject_switched(self, top: Maximum, flat_enough: float) -> Maximum | None:
        """A higher maximum close by, where a subject's second mode has become its best, if there is one.

        The population leans towards the modes that its subjects are in, so each choice of them can have a peak.
        """
        best, basis = self._best(top.point), self.basis(~top.is_pinned)
        if not (best.losses < _OUT_OF_REACH).any() or top.log_likelihood == -math.inf:
            return None

        def scores_in(modes: np.ndarray) -> np.ndarray:
            self._follow(top.point, modes)
            self.near(top.point)
            return self._scores_along(top.point, basis)

        pulls = (scores_in(best.runners_up) - scores_in(best.best)) * self.weights
        gains = (pulls**2).sum(axis=0) - np.minimum(best.losses, _OUT_OF_REACH) * self.weights  # twice a Newton step's
        gains[(best.losses >= _OUT_OF_REACH) | (self.weights == 0)] = -math.inf
        for lane in np.argsort(-gains)[: min(_MOST_SWITCHES, (gains > _WORTH_TRYING).sum())]:
            self._follow(top.point, np.where(np.arange(len(gains)) == lane, best.runners_up, best.best))
            point, _ = self.climb(top.point, basis, FOR_RESAMPLES)
            if self.near(point) > top.log_likelihood + _NO_LOSS:
                found = self._top_from(point, top.is_pinned, flat_enough)
                if found.log_likelihood > top.log_likelihood + _NO_LOSS:
                    return found
        self(top.point)
        return None

    def _revive(self, point: np.ndarray, is_pinned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Bring back each spread that a climb left too small. Its log is flat there, whatever the data say."""
        height, revived = self.near(point), np.zeros(len(point), dtype=bool)
        for place, parameter in enumerate(self.climber.marginal.model.free):
            if is_pinned[place] or not _is_spread(parameter) or parameter.role is Role.CORRELATION:
                continue
            for coordinate in _MODEST_SPREADS[point[place] + 1 < _MODEST_SPREADS]:
                moved = np.where(np.arange(len(point)) == place, coordinate, point)
                if (reached := self.near(moved)) > height + _NO_LOSS / 10:
                    point, height, revived[place] = moved, reached, True
        return point, revived

    def _pin(self, point: np.ndarray, is_pinned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Put at its bound each parameter that loses nothing there, as a collapsing variance does."""
        marginal, height, pinned = self.climber.marginal, self.near(point), np.zeros(len(point), dtype=bool)
        for place, parameter in enumerate(marginal.model.free):
            lower, upper = parameter.bounded_prior().bounds()
            may_rest = _is_spread(parameter) or parameter.is_bounded_by_prior
            if is_pinned[place] or not may_rest or lower is upper is None:
                continue
            outward = np.zeros(len(point))
            outward[place] = np.sign(point[place]) if lower is not None and upper is not None else -1
            if self.near(point + _TOWARDS_IT * outward) < height - _RULED_OUT:  # far away, the modes are slow to find
                continue
            moved = point + _TO_THE_BOUND * outward
            if self.near(moved) > height - _NO_LOSS:
                point, pinned[place] = np.clip(moved, -self.reach, self.reach), True
        return point, pinned
