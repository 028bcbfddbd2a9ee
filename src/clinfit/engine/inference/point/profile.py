"""Intervals from the profile likelihood, for parameters and derived quantities alike."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from clinfit.engine.inference.point.edges import toward_bound
from clinfit.engine.inference.point.optimum import Optimum
from clinfit.engine.inference.point.uncertainty import basis_of, bounds_of, quantity_slopes
from clinfit.engine.inference.quantities import held_quantities, tails
from clinfit.support.messages import progress

_CLOSE = 1e-3  # in the root of the deviance
_MOST_TRIALS = 40
_FAR = 25.0  # in a coordinate; a profile that is still high there has no end
_LONGEST_MOVE = 3.0  # in a log or a logit
_TURNS, _STRAIGHT = 4, 1e-5
_OFF_A_BOUND = np.array([8.0, 6, 5, 4, 3, 2, 1, 0])  # coordinates
_MOSTLY = 0.9  # a cosine
_ROUNDING = 1e-12
_TINY = 1e-7  # of the distance from the peak


class _Trial(NamedTuple):
    point: np.ndarray
    root: float  # of the rise in -2 log-likelihood


def _root_at_ends(level: float, freedom: float, observations: float) -> float:
    """The root of the rise in -2 log-likelihood at an interval's ends. With a residual scale, it is the F test's."""
    from scipy.special import stdtrit

    quantile = float(stdtrit(freedom, tails(level)[1]))
    return math.sqrt(observations * math.log1p(quantile**2 / freedom)) if math.isfinite(freedom) else quantile


class Profiler:
    """Finds where a quantity's profile has fallen far enough. `gain` is the most that any point rose above the peak."""

    def __init__(self, optimum: Optimum, level: float) -> None:
        log_likelihood, peak, uncertainty = optimum.log_likelihood, optimum.peak, optimum.uncertainty
        self.log_likelihood, self.peak = log_likelihood, peak
        self.correction = optimum.point - peak  # of the noise, for its degrees of freedom
        self.root = _root_at_ends(level, optimum.freedom, log_likelihood.prepared.observations.cases.sum())
        self.population, self.is_pinned = log_likelihood.population, uncertainty.is_pinned
        # What is on a bound at the peak may leave it along a profile.
        self.basis = np.hstack([basis_of(uncertainty.covariance), np.eye(len(peak))[:, self.is_pinned]])
        self.top, self.gain = float(log_likelihood.afresh(peak)), 0.0
        model = self.population.model
        self.names = model.quantity_names
        self.outward = np.array([toward_bound(*pair) for pair in zip(model.free, peak, strict=True)]) * self.is_pinned

    def intervals(self, names: Iterable[str]) -> dict[str, tuple[float, float]]:
        """An end is the quantity's bound or infinite where the profile stays high, and NaN where it was not found."""
        found, names = {}, list(names)
        with progress("Profiling", len(names)) as show:
            for name in names:
                found[name] = (math.nan, math.nan) if name in self._degenerate() else self._ends(name)
                show(len(found))
        return found

    def _degenerate(self) -> list[str]:
        """The spreads of each correlated block in which an sd is held, since no path leads out of that corner."""
        model, names = self.population.model, []
        for block in model.blocks:
            sds = [effect.sd for effect in block.effects]
            if block.correlations and any(self.is_pinned[model.free.index(sd)] for sd in sds if sd in model.free):
                names += [parameter.name for parameter in (*sds, *block.correlations.values())]
        return names

    def _ends(self, name: str) -> tuple[float, float]:
        lower, upper, estimate = self._end(name, -1), self._end(name, 1), self._value(name, self.peak)
        slack = _CLOSE * abs(estimate)
        return lower if lower <= estimate + slack else math.nan, upper if upper >= estimate - slack else math.nan

    def _value(self, name: str, point: np.ndarray) -> float:
        return float(held_quantities(self.population.model, self.population.natural(point + self.correction))[name])

    def _normal(self, name: str, point: np.ndarray) -> np.ndarray:
        """The direction in which the quantity rises, by the columns of the basis; 0 if they do not move it."""
        slopes = quantity_slopes(self.population, point)[self.names.index(name)] @ self.basis
        slopes = slopes / np.abs(slopes).max(initial=0)
        return np.nan_to_num(slopes / np.linalg.norm(slopes))

    def _trial(self, name: str, point: np.ndarray) -> _Trial:
        """The highest point that keeps the quantity's value. Where that is a curved surface, planes close in on it."""
        normal = self._normal(name, point)
        for _ in range(_TURNS):
            others = np.linalg.svd(normal[None])[2][1:].T if normal.any() else np.eye(len(normal))
            point, last = self.log_likelihood.climb(point, self.basis @ others), normal
            if (released := self._released(name, point)) is not point:
                point = self.log_likelihood.climb(released, self.basis @ others)
            normal = self._normal(name, point)
            if not normal.any() or abs(normal @ last) > 1 - _STRAIGHT:
                break
        followed, height = float(self.log_likelihood(point)), float(self.log_likelihood.afresh(point))
        if height > followed + _CLOSE:  # a subject has a better mode here
            height = float(self.log_likelihood(point := self.log_likelihood.climb(point, self.basis @ others)))
        loss = self.top - height
        # Far out, a nearly singular covariance leaves only rounding, which a tiny move changes.
        if loss < -_CLOSE and not abs(self.log_likelihood(point - _TINY * (point - self.peak)) - height) < _CLOSE:
            return _Trial(point, math.nan)
        self.gain = max(self.gain, -loss)
        return _Trial(point, math.sqrt(2 * max(loss, 0)))

    def _released(self, name: str, point: np.ndarray) -> np.ndarray:
        """The point with any other parameter moved off its bound where that gains, which no slope there would show."""
        for place in np.flatnonzero(self.is_pinned & (np.abs(self.basis @ self._normal(name, point)) < _MOSTLY)):
            is_place = np.arange(len(point)) == place
            for way in _OFF_A_BOUND[self.outward[place] * point[place] > _OFF_A_BOUND]:
                moved = np.where(is_place, self.outward[place] * way, point)
                if self.log_likelihood(moved) > self.log_likelihood(point) + _CLOSE / 10:
                    point = moved
        return point

    def _first_move(self, name: str, side: int) -> np.ndarray | None:
        """Toward Wald's end, or back from a bound. None if it would be through a bound."""
        direction = side * self.basis @ self._normal(name, self.peak)
        if direction @ self.outward > _MOSTLY:
            return None
        if direction @ self.outward < -_MOSTLY:
            return -self.outward * np.maximum(self.outward * self.peak, 1) * (direction * self.outward < -_MOSTLY / 2)
        return self._shortened(self.root * direction)

    def _shortened(self, move: np.ndarray) -> np.ndarray:
        return move / max(1, np.abs(move[self.population.is_bounded]).max(initial=0) / _LONGEST_MOVE)

    def _open_end(self, name: str, side: int, point: np.ndarray, move: np.ndarray) -> float:
        """The value that a quantity tends to, along a profile that never falls far enough."""
        model = self.population.model
        bound = bounds_of(model, name, self.population.natural(self.peak))[side > 0]
        values = [self._value(name, point + steps * move) for steps in (1, 2)]
        if name in model.derived and math.isclose(*values, rel_tol=_CLOSE):
            return values[1]
        return side * math.inf if bound is None else float(bound)

    def _end(self, name: str, side: int) -> float:
        self.log_likelihood.afresh(self.peak)
        move, inside, outside = self._first_move(name, side), _Trial(self.peak, 0), None
        if move is None:
            return self._open_end(name, side, self.peak, self.outward)
        if np.abs(move).max(initial=0) < _ROUNDING:
            return self._value(name, self.peak)
        point, scale = self.peak + move, np.maximum(np.abs(self.basis).max(axis=1, initial=0), 1)
        for number in range(_MOST_TRIALS):
            trial = self._trial(name, point)
            if math.isnan(trial.root):
                return math.nan
            if abs(trial.root - self.root) < _CLOSE:
                return self._value(name, trial.point)
            if trial.root > self.root:
                outside = trial
            else:
                move, rise, inside = trial.point - inside.point, trial.root - inside.root, trial
            if outside is not None:
                share = (self.root - inside.root) / (outside.root - inside.root)
                is_stalling = number > 4 and number % 2 == 1
                point = inside.point + (0.5 if is_stalling or not share else share) * (outside.point - inside.point)
            elif self._has_run_off(inside.point, scale):
                return self._open_end(name, side, inside.point, move)
            else:
                point = inside.point + self._shortened(move * min((self.root - inside.root) / max(rise, 1e-9), 2))
        if outside is None:
            end = self._open_end(name, side, inside.point, move)
            return end if abs(self._value(name, inside.point) - end) < _CLOSE else math.nan
        ends = [self._value(name, trial.point) for trial in (inside, outside)]
        has_closed = math.isclose(*ends, abs_tol=0.01 * abs(ends[0] - self._value(name, self.peak)))
        return ends[1] if has_closed else math.nan  # the likelihood may step past the level

    def _has_run_off(self, point: np.ndarray, scale: np.ndarray) -> bool:
        reach = np.where(self.population.is_bounded, _FAR, _FAR**2 * scale)
        return bool((np.abs(point - self.peak * ~self.is_pinned) > reach + np.abs(self.peak) * self.is_pinned).any())
