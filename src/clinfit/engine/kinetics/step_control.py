"""The loop in which all lanes step together, each with a step size of its own.

Step sizes are constants to the derivative rules, so tangents are the exact sensitivities of what was computed.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from clinfit.graph import Node, Value
from clinfit.graph.functions import add_up, equal, frozen, is_finite, select, sqrt
from clinfit.graph.matrices import Vector
from clinfit.graph.node import Loop

MOST_STEPS = 20_000  # of each method, between two events; a solve that needs more fails

_FLOOR_FROM_OTHERS = 1e-12  # for a state that is only just leaving zero
_SMALLEST_STEP = 1e-14  # of the interval
_LEAST_TIME_SCALE = 1e-10  # likewise
_OPENING_STEP = 1e-7  # likewise
_CRAWLING_STEP = 1e-6  # likewise
_MOST_STUMBLES = 100  # rejected steps in one crawl
_STABILITY_LIMIT = 2.5  # step size times rate; the explicit method's is 3.3
_STEPS_FOR_SPIKES = 100  # at least, in each interval
_STIFF_AFTER = 12  # steps in a row near that limit
_WORTH_SWITCHING = 12  # steps still to go


def larger(a: Value, b: Node) -> Node:
    """A single instruction, which gives `b` if either is NaN."""
    return select(b < a, a, b)


def smaller(a: Value, b: Node) -> Node:
    return select(b > a, a, b)


class Accuracy(NamedTuple):
    tolerance: float
    floors: Sequence[float]  # by state, the share of its peak below which its errors are not judged more finely
    may_spike: bool


class Memory(NamedTuple):
    """What a solver has learnt in one interval that helps in the next."""

    step: Node
    is_stiff: Node
    peaks: Vector

    def flat(self) -> Vector:
        return [self.step, self.is_stiff, *self.peaks]

    @classmethod
    def of(cls, flat: Vector) -> "Memory":
        return cls(flat[0], flat[1], flat[2:])


class Stretch(NamedTuple):
    start: Node
    length: Node
    loop: Loop  # that it is a turn of


class Progress(NamedTuple):
    state: Vector
    done: Node  # the share of the interval that lies behind, from 0 to 1
    memory: Memory

    def flat(self) -> Vector:
        return [*self.state, self.done, *self.memory.flat()]

    @classmethod
    def of(cls, flat: Vector) -> "Progress":
        count = (len(flat) - 3) // 2
        return cls(flat[:count], flat[count], Memory.of(flat[count + 1 :]))


class StepLoop:
    """The loop and the step control that both methods share, for the states of these `numbers`.

    If an input is known to change within `time_scale` of the start, steps grow from that, so as not to pass over it.
    """

    def __init__(
        self,
        accuracy: Accuracy,
        interval: Stretch,
        begun: Progress,
        numbers: Sequence[int],
        time_scale: Node | None = None,
    ) -> None:
        self.accuracy, self.begun, self.numbers = accuracy, begun, numbers
        self.loop = loop = Loop(MOST_STEPS, interval.loop)
        state, length = [begun.state[i] for i in numbers], interval.length
        self.state = [loop.carry(value) for value in state]
        self.peaks = [loop.carry(begun.memory.peaks[i]) for i in numbers]
        self.done, self.wanted = loop.carry(begun.done), loop.carry(begun.memory.step)
        self.span = frozen(abs(length))
        self.elapsed = self.done * length
        reach = 1.01 * self.wanted  # a little longer is better than a sliver left over
        if time_scale is not None:
            reach = smaller(time_scale + (self.done + _LEAST_TIME_SCALE) * self.span, reach)
        if accuracy.may_spike:
            reach = smaller(self.span / _STEPS_FOR_SPIKES, reach)
        self.is_last = reach >= (1 - self.done) * self.span
        self.share = select(self.is_last, 1 - self.done, reach / self.span)
        self.step = self.share * length
        is_alive = is_finite(frozen(add_up(state)) + self.span)
        loop.condition = (self.done < 1) & (self.wanted > _SMALLEST_STEP * self.span) & is_alive

    def judge(self, proposal: Vector, error: Vector, order: int) -> Progress:
        """Keep the step if its error is small enough, and choose the next step size. Return where the loop ends."""
        loop = self.loop
        sizes = [larger(abs(frozen(old)), abs(frozen(new))) for old, new in zip(self.state, proposal, strict=True)]
        peaks = [larger(peak, size) for peak, size in zip(self.peaks, sizes, strict=True)]
        least = _FLOOR_FROM_OTHERS * reduce(larger, self._among(self.begun.memory.peaks, peaks)) + 1e-290
        floors = [self.accuracy.floors[i] for i in self.numbers]
        self.weights = [1 / (s + floor * p + least) for s, p, floor in zip(sizes, peaks, floors, strict=True)]
        squared = self._squared_norm(error) / (len(error) * self.accuracy.tolerance**2)
        # An input such as t^4 into an empty system has the same relative error in any first step, however short.
        is_opening = (self.share < _OPENING_STEP) & equal(add_up(abs(frozen(old)) for old in self.state), 0)
        self.accepted = (squared <= 1) | (is_opening & is_finite(squared))
        # Square roots stand in for the power 1/order, which would take a logarithm on the critical path.
        quarter = sqrt(sqrt(sqrt(squared)))
        shrink = quarter if order == 4 else 0.6 * quarter + 0.4 * sqrt(quarter)
        factor = select(shrink < 4.5, smaller(6, 0.9 / shrink), 0.2)
        self.is_trapped = self._stop_if_trapped()
        taken = self.share * self.span
        wanted = select(self.accepted & self.is_last, larger(self.wanted, taken * factor), taken * factor)

        def keep(old: Node, new: Node) -> Node:
            return loop.update(old, select(self.accepted, new, old))

        final_state = [keep(old, new) for old, new in zip(self.state, proposal, strict=True)]
        final_done = keep(self.done, select(self.is_last, 1, self.done + self.share))
        final_peaks = [keep(old, new) for old, new in zip(self.peaks, peaks, strict=True)]
        before = self.begun.memory
        memory = Memory(loop.update(self.wanted, wanted), before.is_stiff, self._among(before.peaks, final_peaks))
        return Progress(self._among(self.begun.state, final_state), final_done, memory)

    def _among(self, of_all: Vector, of_own: Vector) -> Vector:
        own = dict(zip(self.numbers, of_own, strict=True))
        return [own.get(number, value) for number, value in enumerate(of_all)]

    def stop_if_stiff(self, slope_gap: Vector, state_gap: Vector) -> Node:
        """Leave the loop once stability limits a lane's steps, and return whether it did."""
        loop = self.loop
        taken = self.share * self.span
        is_limited = taken**2 * self._squared_norm(slope_gap) > _STABILITY_LIMIT**2 * self._squared_norm(state_gap)
        count, is_stiff = loop.carry(0), loop.carry(self.begun.memory.is_stiff)
        loop.update(count, select(is_limited, count + 1, larger(0, count - 1)))
        loop.condition &= ~is_stiff
        is_far = (1 - self.done) * self.span > _WORTH_SWITCHING * taken
        has_failed = self.is_trapped | (loop.index >= MOST_STEPS - 1)
        return loop.update(is_stiff, ((count >= _STIFF_AFTER) & is_far) | has_failed)

    def _stop_if_trapped(self) -> Node:
        """A state that is caught at a pole of its slope would use up every step. A fast change rejects few."""
        count = self.loop.carry(0)
        updated = select(self.share < _CRAWLING_STEP, select(self.accepted, count, count + 1), 0)
        self.loop.update(count, updated)
        self.loop.condition &= count < _MOST_STUMBLES
        return updated >= _MOST_STUMBLES

    def _squared_norm(self, values: Vector) -> Node:
        return add_up((frozen(value) * weight) ** 2 for value, weight in zip(values, self.weights, strict=True))
