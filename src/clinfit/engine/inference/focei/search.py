"""First-order conditional estimation with interaction, and Laplace's approximation for other responses.

The sampler's search for modes brings the parameters close, and the objective itself is maximised from each. If the
starts disagree, more are made until they stop finding anything new. An earlier fit's estimates need no other start if
the maximum is close to them.
"""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.inference.focei.objective import Maximum, Objective
from clinfit.engine.inference.focei.scores import exact_scores_pay
from clinfit.engine.inference.marginal import Climber, Marginal
from clinfit.engine.inference.modes import Mode, find_modes, is_slow, shapes_curve
from clinfit.engine.inference.settings import FitSettings
from clinfit.engine.inference.starts import scattered_starts
from clinfit.engine.inference.twins import AS_GOOD, are_twins, choose_twin, twin_starts
from clinfit.engine.model.parameters import Role
from clinfit.support.parallel import run_all
from clinfit.support.stopwatch import Stopwatch

# Heights are in log-likelihood.
_WORTH_FINISHING = 15.0  # below the highest mode
_RIVAL = 5.0  # a new maximum this close to the best prolongs the search
_SAME_HEIGHT, _SMALL_JUMP = 0.02, 0.25
_SAME_PLACE = 2.0  # a squared distance, in standard errors
_NEARBY = 0.8  # the scatter of coordinates about the best maximum
_FRESH_STARTS, _SHAKES = 6, 3  # in each round
_QUIET_ROUNDS, _MOST_STARTS = 3, 160
_DECISIVE = 300.0  # magnifies twins' heights, so that between equally fast absorptions only a true tie goes by a rule
_LEADERS = 3
_MANY_PARAMETERS = 5
_WITNESSES = 4  # starts that agree, where a climb is slow
_UNMOVED = 0.5  # as a coordinate, which for most parameters is a log
_WIDER, _FAR_WIDER = 0.5, 1.3  # than the widest sd, in its log
_PROMISING = 1.0  # below the last of the leaders
_CLIMBS_IN_DOUBT = 12
_QUICK_CLIMBS = 4  # a climb is quick if so many take less time than compiling does


class Maxima(NamedTuple):
    """The best maximum, its twins and any about as good, with the reported one first."""

    found: list[Maximum]
    rule: str  # that chose the first, if one did
    starts: int


def maxima(marginal: Marginal, given: Mode | None, settings: FitSettings, stopwatch: Stopwatch) -> Maxima:
    """`given` holds an earlier fit's estimates. It is climbed on the objective itself, so no fit is worse than it."""
    with stopwatch.phase("search"):
        known = [] if given is None or not np.isfinite(given.height) else [_climbed_from(given)]
        if known and settings.starts in (None, 1) and _has_stayed(known[0]):
            known[0].mode.starts = 1
            return Maxima(known, "", 1)
    with stopwatch.phase("compile"):
        _ = marginal.density
    with stopwatch.phase("modes"):
        modes = find_modes(marginal, settings, may_go_on=False)  # the exploration goes on, by the objective itself
    with stopwatch.phase("search"):
        search = _Exploration(modes, known, settings)
        first = search.tops[0]
        if settings.starts is None:
            search.settle_doubts()
        if search.is_above(first) or marginal.model.latents:  # the classes' labels depend on the exact top
            search.try_twins()
        return Maxima(*reported(marginal.prepared, search.tops), search.starts)


def _climbed_from(given: Mode) -> Maximum:
    objective = Objective(given)
    given.point = with_enough_noise(objective, given.point)
    objective(given.point)
    scores = np.nan_to_num(objective.scores(given.point))
    scores -= scores.mean(axis=1, keepdims=True)
    given.curvature = given.curvature + scores @ scores.T
    return objective.maximise(given.point)


def with_enough_noise(objective: Objective, point: np.ndarray) -> np.ndarray:
    """Widen the noise while that gains. Where it is far too small, a climb bends the curve to absurd values instead."""
    wider = np.array([parameter.is_noise for parameter in objective.climber.marginal.model.free], dtype=float)
    height = objective(point)
    while (reached := objective.near(point + wider)) > height + _RIVAL:
        point, height = point + wider, reached
    return point


def _has_stayed(top: Maximum) -> bool:
    """Whether every parameter of the curve was given, and a plain maximum lies close by."""
    model = top.mode.climber.marginal.model
    is_given = np.array([parameter.start is not None for parameter in model.free], dtype=bool)
    is_close = (is_given & (np.abs(top.point - top.mode.point) < _UNMOVED))[shapes_curve(model)]
    return top.is_smooth and not top.is_rugged and is_close.all() and not top.is_pinned[is_given].any()


def is_worth_finishing(mode: Mode, highest: Mode) -> bool:
    prepared = highest.climber.marginal.prepared
    return mode.height > highest.height - _WORTH_FINISHING or are_twins(prepared, highest.values, mode.values)


class _Exploration:
    def __init__(self, modes: list[Mode], known: list[Maximum], settings: FitSettings) -> None:
        self.marginal, self.threads = modes[0].climber.marginal, settings.threads
        self.starts = max(modes[0].scattered, sum(mode.starts for mode in modes))
        self.rng, self.signals = np.random.default_rng([settings.seed, 4]), np.zeros(2, dtype=np.int64)
        self.first_starts = modes[0].scattered
        self.modes = list(modes)  # the highest first
        self.tops = known  # likewise
        free = self.marginal.model.free
        self.sds = [place for place, parameter in enumerate(free) if parameter.role is Role.SD]
        self.shapes_curve = shapes_curve(self.marginal.model)
        self.is_quick = not is_slow(self.marginal.model) and not exact_scores_pay(self.marginal, _QUICK_CLIMBS)
        self.merged: dict[Mode, Mode] = {}  # a mode that led to a known maximum, and that maximum's own
        self.left: list[float] = []  # the heights of the maxima whose neighbours have been visited
        worthy = [mode for mode in modes if is_worth_finishing(mode, modes[0])]
        for mode in worthy:
            self._add(Objective(mode, climbs=len(worthy)).maximise(mode.point))

    def _add(self, top: Maximum) -> None:
        self.tops = sorted([*self.tops, top], key=lambda top: -top.log_likelihood)

    def _are_twins(self, first: np.ndarray, second: np.ndarray) -> bool:
        return are_twins(self.marginal.prepared, first, second)

    def settle_doubts(self) -> None:
        """Where a climb is slow, an odd maximum that the starts agree on has only its neighbours visited."""
        first = self.tops[0]
        if self._is_odd() and not (self.is_quick or self._is_disputed()):
            self._visit_neighbours()
        if self._is_in_doubt() or self.is_above(first):
            self._keep_starting()

    def try_twins(self) -> None:
        self._climb_from(twin_starts(self.marginal.population, self.tops[0].point))

    def is_above(self, other: Maximum) -> bool:
        return self.tops[0].log_likelihood > other.log_likelihood + _SAME_HEIGHT

    def _is_odd(self) -> bool:
        best = self.tops[0]
        return not best.is_smooth or bool(best.is_pinned.any()) or best.is_rugged

    def _is_disputed(self) -> bool:
        """Whether the best maximum has a rival or was missed by too many starts. With quick climbs, one is too many."""
        best = self.tops[0]
        agreeing = [
            top
            for top in self.tops
            if best.log_likelihood - top.log_likelihood < _SAME_HEIGHT or self._are_twins(best.values, top.values)
        ]
        enough = self.starts if self.is_quick else min(_WITNESSES, self.first_starts)
        is_missed = sum(top.mode.starts for top in agreeing) < enough
        return is_missed or not best.converged or any(top not in agreeing for top in self._leaders())

    def _is_in_doubt(self) -> bool:
        if self.is_quick and (self.shapes_curve.sum() >= _MANY_PARAMETERS or self._is_odd()):
            return True
        return self._is_disputed()

    def _keep_starting(self) -> None:
        quiet_rounds = 0
        while quiet_rounds < _QUIET_ROUNDS and self.starts < _MOST_STARTS:
            known = self._leading_heights()
            self._climb_from([(point, []) for point in self._scattered()])
            for _ in range(_SHAKES):
                self._shake()
            self._visit_neighbours()
            is_new = not all(self._is_among(height, known) for height in self._leading_heights())
            quiet_rounds = 0 if is_new else quiet_rounds + 1
            if quiet_rounds and not (self.is_quick or self._is_disputed()):
                return

    def _leaders(self) -> list[Maximum]:
        """The best few maxima, one for each height."""
        if not self.tops[0].is_smooth:  # each small jump makes a maximum of its own
            return self.tops[:1]
        leaders: list[Maximum] = []
        for top in self.tops:
            is_rival = top.log_likelihood >= self.tops[0].log_likelihood - _RIVAL
            if is_rival and not self._is_among(top.log_likelihood, [leader.log_likelihood for leader in leaders]):
                leaders.append(top)
        return leaders[:_LEADERS]

    def _leading_heights(self) -> list[float]:
        return [top.log_likelihood for top in self._leaders()]

    def _scattered(self) -> np.ndarray:
        """Starts about the guesses. Every other one has wide effects, which leave the subjects free to differ."""
        natural = scattered_starts(self.marginal.prepared, 1 + _FRESH_STARTS, self.rng)[1:]
        points = self.marginal.population.inside(natural)
        points[::2, self.sds] += _FAR_WIDER
        return points

    def _shake(self) -> None:
        """Start near the best maximum, on the objective itself, where no prior steers and subjects change modes."""
        best = self.tops[0]
        start = best.mode.point + self.shapes_curve * self.rng.normal(0, _NEARBY, len(best.point))
        start[self.sds] = np.maximum(start[self.sds], 0) + _FAR_WIDER * self.rng.uniform(0, 1.5)
        self.starts += 1
        self._try(replace(best.mode, starts=1), start)

    def _climb_from(self, starts: list[tuple[np.ndarray, list[int]]]) -> None:
        """Each start is a point, and the coordinates to hold at first."""

        def climb(start: tuple[np.ndarray, list[int]]) -> Mode:
            climber, (point, held) = Climber(self.marginal), start
            if held:
                point = climber.climb(point, self.signals, held)[0]
            return Mode(*climber.climb(point, self.signals), climber)

        reached = run_all(climb, starts, self.threads, on_interrupt=lambda: self.signals.fill(1))
        self.starts += len(starts)
        for mode in sorted((mode for mode in reached if np.isfinite(mode.height)), key=lambda mode: -mode.height):
            if (same := next((other for other in self.modes if _is_same_mode(other, mode)), None)) is not None:
                self.merged.get(same, same).starts += 1
            elif is_worth_finishing(mode, self.modes[0]):
                mode.curvature = mode.climber.curvature(mode.point, len(mode.point))
                self.modes = sorted([*self.modes, mode], key=lambda mode: -mode.height)
                self._try(mode, mode.point)

    def _visit_neighbours(self) -> None:
        """Make each effect in turn the most variable one, at the best maximum and at any rugged leader.

        That moves many subjects at once to the mode that uses this effect.
        """
        sds = self.sds
        while sds and self.starts < _MOST_STARTS:
            leaders = [top for top in self._leaders() if top.is_rugged or top is self.tops[0]]
            waiting = (top for top in leaders if not self._is_among(top.log_likelihood, self.left))
            if (top := next(waiting, None)) is None:
                return
            self.left.append(top.log_likelihood)
            origin = np.where(top.is_pinned, top.mode.point, top.point)
            moves = [(_FAR_WIDER, np.inf), (_WIDER, np.median(origin[sds]))]
            for place, (margin, cap) in product(sds, moves if top.is_rugged else moves[:1]):
                start = origin.copy()
                start[sds] = np.minimum(origin[sds], cap)
                start[place] = origin[sds].max() + margin
                self.starts += 1
                self._try(replace(top.mode, starts=1), start)

    def _try(self, mode: Mode, start: np.ndarray) -> None:
        """Climb the objective, and take care over the end only if it is new and could be the one reported."""
        objective = Objective(mode, climbs=_CLIMBS_IN_DOUBT)
        point, height = objective.approach(start)
        for top in self.tops:
            if height < top.log_likelihood + _SAME_HEIGHT and top.is_near(point):
                top.mode.starts += mode.starts
                self.merged[mode] = top.mode
                return
        values = self.marginal.population.natural(point)
        if height > self._leading_heights()[-1] - _PROMISING or self._are_twins(self.tops[0].values, values):
            self._add(objective.maximise(point))

    def _is_among(self, height: float, heights: list[float]) -> bool:
        margin = _SAME_HEIGHT if self.tops[0].is_smooth else _SMALL_JUMP
        return any(height == other or abs(height - other) < margin for other in heights)


def _is_same_mode(known: Mode, other: Mode) -> bool:
    gap = other.point - known.point
    return bool(gap @ known.curvature @ gap < _SAME_PLACE)


def reported(prepared: PreparedModel, tops: list[Maximum]) -> tuple[list[Maximum], str]:
    best, *others = tops
    twins, rivals = [best], list[Maximum]()
    for maximum in others:
        if same := [top for top in twins + rivals if top.is_near(maximum.point)]:
            same[0].mode.starts += maximum.mode.starts
        elif are_twins(prepared, best.values, maximum.values):
            twins.append(maximum)
        elif maximum.converged and 2 * (best.log_likelihood - maximum.log_likelihood) <= AS_GOOD:
            rivals.append(maximum)
    if len(twins) == 1:
        return twins + rivals, ""
    values, heights = np.array([top.values for top in twins]), np.array([top.log_likelihood for top in twins])
    first, rule = choose_twin(prepared, values, _DECISIVE * heights)
    return [twins.pop(first), *twins, *rivals], rule
