"""Following a course through time in compiled code: its areas, extremes, time above a level and terminal slope.

The areas come from Gander and Gautschi's pair of rules, Lobatto's on four points and its Kronrod extension on seven.
Each lane takes steps of its own, which stop at the course's breaks and shrink around any others.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from clinfit.graph import ZERO, Node, as_node
from clinfit.graph.functions import equal, is_finite, log, maximum, minimum, select, sqrt
from clinfit.graph.loops import Buffer
from clinfit.graph.matrices import Vector
from clinfit.graph.node import Loop
from clinfit.population.exposure.courses import Course, last_of

NUDGE = 1e-10  # a step's ends are read this far inside, as a share of the time, since a curve may jump at them

_PLACES = (1 + np.array([-1, -math.sqrt(2 / 3), -math.sqrt(0.2), 0, math.sqrt(0.2), math.sqrt(2 / 3), 1])) / 2
_KRONROD = np.array([77, 432, 625, 672, 625, 432, 77]) / 2940
_LOBATTO = np.array([1, 0, 5, 0, 5, 0, 1]) / 12
_TOLERANCE = 1e-6  # of the coarser rule, so the finer one does far better
_SPENT = 1e-7  # a curve has decayed once level times time is this share of its area
_MOST_STEPS = 800
_HORIZON = 1e6  # in units of the time scale
_STILL_RISING = 100  # and a curve at its highest after this many has no peak
_GOLDEN = (3 - math.sqrt(5)) / 2
_PEAK_TURNS = 26
_CROSSING_TURNS = 7  # halvings, after which a straight line finds the crossing

Value = TypeVar("Value")


class CurveProfile(NamedTuple, Generic[Value]):
    """What a curve does over a span of time: as nodes, or as their values by case and draw."""

    area: Value
    last: Value  # the level at the span's end, which over a dosing interval is the trough
    lowest: Value
    highest: Value  # among the levels that the quadrature read
    peak: Value  # `highest`, unless the peak was searched for between those levels
    peak_time: Value
    reach: Value  # the time up to which the curve could be followed
    has_failed: Value

    def read(self, found: Mapping[Value, np.ndarray]) -> "CurveProfile[np.ndarray]":
        return CurveProfile(*(found[node] for node in self))


def _keep(loop: Loop, condition: Node, carried: Vector, values: Vector) -> Vector:
    """Update carried values where a condition holds, and return them after the loop."""
    return [loop.update(old, select(condition, new, old)) for old, new in zip(carried, values, strict=True)]


@dataclass(frozen=True)
class _Extreme:
    """The highest reading so far of the level, or of its negative, with the times of its two neighbours."""

    height: Node
    time: Node
    before: Node
    after: Node
    state_before: Vector

    def flat(self) -> Vector:
        return [self.height, self.time, self.before, self.after, *self.state_before]

    @classmethod
    def of(cls, flat: Vector) -> "_Extreme":
        height, time, before, after, *state = flat
        return cls(height, time, before, after, state)

    def extended(self, height: Node, time: Node, last_time: Node, last_state: Vector) -> "_Extreme":
        rises = height > self.height
        return _Extreme(
            select(rises, height, self.height),
            select(rises, time, self.time),
            select(rises, last_time, self.before),
            select(rises | equal(last_time, self.time), time, self.after),
            [select(rises, new, old) for new, old in zip(last_state, self.state_before, strict=True)],
        )


@dataclass(frozen=True)
class _Trail:
    """What the readings so far have shown: the latest, the highest and the lowest."""

    time: Node
    level: Node
    state: Vector
    top: _Extreme
    bottom: _Extreme

    def flat(self) -> Vector:
        return [self.time, self.level, *self.state, *self.top.flat(), *self.bottom.flat()]

    def like(self, flat: Vector) -> "_Trail":
        time, level, *rest = flat
        state, extremes = rest[: len(self.state)], rest[len(self.state) :]
        half = len(extremes) // 2
        return _Trail(time, level, state, _Extreme.of(extremes[:half]), _Extreme.of(extremes[half:]))

    def carried(self, loop: Loop) -> "_Trail":
        return self.like([loop.carry(value) for value in self.flat()])

    def extended(self, course: Course, time: Node, loop: Loop) -> "_Trail":
        state = course.move(self.state, self.time, time, loop)
        level = course.value(state, time, loop)
        top = self.top.extended(level, time, self.time, self.state)
        return _Trail(time, level, state, top, self.bottom.extended(-level, time, self.time, self.state))


def _time_above(course: Course, threshold: Node, before: _Trail, after: _Trail, parent: Loop) -> Node:
    """How long the curve is above a threshold between two readings."""
    was_above, turns = before.level > threshold, Loop(_CROSSING_TURNS, parent)
    crosses = ~equal(was_above, after.level > threshold)
    turns.condition = crosses
    left, left_level, right, right_level = map(turns.carry, (before.time, before.level, after.time, after.level))
    middle = 0.5 * (left + right)
    level = course.value(course.move(before.state, before.time, middle, turns), middle, turns)
    is_before = equal(level > threshold, was_above)
    left, left_level = _keep(turns, is_before, [left, left_level], [middle, level])
    right, right_level = _keep(turns, ~is_before, [right, right_level], [middle, level])
    crossing = select(
        crosses, left + (right - left) * (threshold - left_level) / (right_level - left_level), after.time
    )
    return select(was_above, crossing - before.time, after.time - crossing)


class Quadrature:
    """Integrates a course from `begin` to `end`; with no end, until the curve has decayed or plainly will not.

    `scale` is a time over which the curve changes, such as the length of the study. Each of the `doses` within the
    span is allowed steps of its own. With a `threshold`, `time_above` is how long the curve is above it.
    """

    def __init__(
        self,
        course: Course,
        begin: Node,
        end: Node | None,
        scale: Node,
        parent: Loop,
        *,
        doses: int = 1,
        threshold: Node | None = None,
    ) -> None:
        self.course, self.parent, self._threshold = course, parent, threshold
        state = course.start if begin is ZERO else course.move(course.start, ZERO, begin, parent)
        steps, unseen = Loop(_MOST_STEPS * doses, parent), _Extreme(as_node(-math.inf), begin, begin, begin, state)
        trail = _Trail(begin, ZERO, state, unseen, unseen).carried(steps)
        edge, wanted = steps.carry(begin), steps.carry(scale / 32)
        area, moment, above, gross, largest, is_spent, is_lost = (steps.carry(0) for _ in range(7))
        limit = _HORIZON * scale if end is None else end
        steps.condition = (edge < limit) & ~is_lost
        if end is None:
            steps.condition &= ~is_spent & ~((edge > _STILL_RISING * scale) & (trail.level > 0.999 * trail.top.height))

        nudge = NUDGE * (edge + scale)
        barrier = minimum(course.break_after(edge + 4 * nudge), limit)
        stop = select(edge + 1.1 * wanted >= barrier, barrier, edge + wanted)
        width = stop - edge
        later, first, (piece, coarse, weighted, newly_above) = self._read(trail, edge, width, nudge, steps)

        # A curve that rises from nothing would ask for ever smaller steps, were they judged by its area so far alone.
        size = maximum(gross + abs(piece), 1e-3 * largest)
        error = abs(piece - coarse) / (_TOLERANCE * size + 1e-300)
        accepted = ((error <= 1) | (width < 100 * nudge)) & is_finite(piece)
        growth = minimum(maximum(0.85 / sqrt(sqrt(sqrt(error))), 0.2), 3)
        fall = log(first / later.level)  # a step falls by a few e-folds at most, to end above the rounding errors
        growth = select(accepted & (fall > 1) & is_finite(fall), minimum(growth, 4 / fall), growth)
        is_cut_short = accepted & (width < wanted)
        steps.update(wanted, select(is_cut_short, maximum(width * growth, wanted), width * growth))
        steps.update(largest, maximum(abs(piece), largest))
        is_small = (abs(later.level) * stop < _SPENT * (gross + abs(piece))) & (stop > last_of(course.breaks))

        has_failed = steps.update(is_lost, ~is_finite(piece))
        reach, total, self.moment, self.time_above, _, self.is_spent = _keep(
            steps,
            accepted,
            [edge, area, moment, above, gross, is_spent],
            [stop, area + piece, moment + weighted, above + newly_above, gross + abs(piece), is_small],
        )
        self._trail = seen = trail.like(_keep(steps, accepted, trail.flat(), later.flat()))
        lowest, highest = -seen.bottom.height, seen.top.height
        self.profile = CurveProfile(total, seen.level, lowest, highest, highest, seen.top.time, reach, has_failed)

    def _read(self, trail: _Trail, edge: Node, width: Node, nudge: Node, steps: Loop) -> tuple[_Trail, Node, Vector]:
        """One step: the trail after it, its first level; and its area by both rules, moment and time above."""
        points = Loop(len(_PLACES), steps)
        place, fine, coarse = (Buffer.of(each).gather(points.index, points) for each in (_PLACES, _KRONROD, _LOBATTO))
        time = edge + nudge + place * (width - 2 * nudge)
        before = trail.carried(points)
        after = before.extended(self.course, time, points)
        finals = [points.update(*pair) for pair in zip(before.flat(), after.flat(), strict=True)]
        [first] = _keep(points, points.index < 1, [points.carry(0)], [after.level])
        sums = [width * points.total(weight * after.level) for weight in (fine, coarse, fine * time)]
        above = ZERO if self._threshold is None else _time_above(self.course, self._threshold, before, after, points)
        return trail.like(finals), first, [*sums, points.total(above)]

    def profile_with_peak(self) -> CurveProfile[Node]:
        peak, peak_time = self._refined(self._trail.top, 1)
        return self.profile._replace(peak=peak, peak_time=peak_time)

    def nadir(self) -> Vector:
        """The lowest level, and its time."""
        depth, time = self._refined(self._trail.bottom, -1)
        return [-depth, time]

    def _refined(self, extreme: _Extreme, sign: int) -> Vector:
        """An extreme's height and time, by golden sections around its reading, which may be at a kink."""
        course, turns = self.course, Loop(_PEAK_TURNS, self.parent)
        left, middle, right, top = map(turns.carry, (extreme.before, extreme.time, extreme.after, extreme.height))
        is_right = right - middle > middle - left
        time = middle + _GOLDEN * (select(is_right, right, left) - middle)
        height = sign * course.value(course.move(extreme.state_before, extreme.before, time, turns), time, turns)
        rises = height > top
        _keep(turns, equal(rises, is_right), [left], [select(rises, middle, time)])
        _keep(turns, ~equal(rises, is_right), [right], [select(rises, middle, time)])
        return _keep(turns, rises, [top, middle], [height, time])

    def terminal_rate(self) -> Vector:
        """The slope of the log curve far down its tail, and how much it still drifts as the time grows e-fold."""
        trail, course = self._trail, self.course
        turns = Loop(20 if course.is_integrated else 120, self.parent)
        time, level, step = turns.carry(trail.time), turns.carry(trail.level), turns.carry(0.05 * trail.time)
        state = [turns.carry(value) for value in trail.state]
        last_rate, last_middle, best, least_drift = map(turns.carry, (math.nan, math.nan, math.nan, math.inf))
        turns.condition = self.is_spent & (level > 1e-280) & (least_drift > (1e-4 if course.is_integrated else 1e-6))
        moved = course.move(state, time, time + step, turns)
        later = course.value(moved, time + step, turns)
        rate, middle = log(level / later) / step, time + 0.5 * step
        drift = abs((rate - last_rate) / rate) * middle / (middle - last_middle)
        next_step = minimum(minimum(1 + turns.index, 4) / abs(rate), time)
        for old, new in zip(
            [time, level, step, last_rate, last_middle, *state],
            [time + step, later, next_step, rate, middle, *moved],
            strict=True,
        ):
            turns.update(old, new)
        return _keep(turns, (drift < least_drift) & (rate > 0), [best, least_drift], [rate, drift])


def over_interval(course: Course, interval: Node, parent: Loop) -> CurveProfile[Node]:
    """A regimen's trough, peak and area, over one dosing interval from time 0."""
    return Quadrature(course, ZERO, interval, interval, parent).profile_with_peak()
