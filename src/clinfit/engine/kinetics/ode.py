"""Solving an ODE system through an interval, in each lane.

Its linear states have a closed form. For the others a lane starts with the explicit method, and moves to the implicit
one for good once stability, not accuracy, limits its steps. That also serves where the closed form would lose digits.
"""

import math
from collections.abc import Sequence
from functools import partial, reduce

from clinfit.engine.kinetics.linear_part import LinearSolution, linear_blocks, solve_linear
from clinfit.engine.kinetics.step_control import Accuracy, Memory, Progress, StepLoop, Stretch, larger, smaller
from clinfit.engine.kinetics.steppers import dormand_prince, input_error, rodas
from clinfit.engine.kinetics.system import TIME
from clinfit.engine.kinetics.timed_inputs import decay_time, may_spike, with_switches
from clinfit.graph import ONE, ZERO, Node, substitute, symbols_in
from clinfit.graph.derivatives import jacobian
from clinfit.graph.functions import equal, frozen, select
from clinfit.graph.loops import branch
from clinfit.graph.matrices import Vector
from clinfit.graph.node import Loop

# Errors are judged against a state's size, but no less than this share of its peak so far. So no tolerance has a unit.
FLOOR_IF_OBSERVED, FLOOR_UNDER_RELATIVE_NOISE, FLOOR_IF_HIDDEN = 1e-5, 1e-12, 1e-2
_MOST_CANCELLING = 1e8  # the size of a closed form's terms, over that of their sum
_MOST_PIECES = 1000  # of an interval; a switch that reads another can flip more than once


class OdeSolver:
    """`slopes` are expressions of the `states` symbols and of TIME. Each state has one of the `floors` above."""

    def __init__(self, states: Vector, slopes: Vector, floors: Sequence[float], tolerance: float) -> None:
        self.states, self.floors, self.tolerance = states, floors, tolerance
        self.slopes, self.switches = with_switches(slopes)
        self.accuracy = Accuracy(tolerance, floors, may_spike(self.slopes, self.switches))
        self.linear_blocks = linear_blocks(states, self.slopes, self.switches)
        self.stepped = [i for i in range(len(states)) if not any(i in block for block in self.linear_blocks)]

    def fresh_memory(self) -> Memory:
        return Memory(ONE * math.inf, ZERO, [ZERO] * len(self.states))

    def at(self, nodes: Vector, time: Node, state: Vector) -> Vector:
        return substitute(nodes, {TIME: time, **dict(zip(self.states, state, strict=True))})

    def advance(
        self, state: Vector, infusions: Vector, start: Node, length: Node, memory: Memory, parent: Loop
    ) -> tuple[Vector, Memory]:
        """The state after `length`; NaN in lanes whose solve failed."""
        driven = [a + b for a, b in zip(self.slopes, infusions, strict=True)]
        if not self.switches:
            return self._smooth(driven, state, start, length, memory, parent)
        pieces = Loop(_MOST_PIECES, parent)
        begins, is_over = pieces.carry(0), pieces.carry(0)
        pieces.condition = ~is_over
        stops, settled = length, dict[Node, Node]()
        for switch, when in self.switches.items():
            flips = substitute([when], settled)[0] - start
            stops = select((flips > begins) & (flips < stops), flips, stops)
            settled[switch] = substitute([switch], settled | {TIME: start + 0.5 * (begins + stops)})[0]
        pieces.update(begins, stops)
        pieces.update(is_over, ~(stops < length))
        driven = substitute(driven, settled)
        count = len(state)
        carried = [pieces.carry(value) for value in (*state, *memory.flat())]
        moved, learnt = self._smooth(
            driven, carried[:count], start + begins, stops - begins, Memory.of(carried[count:]), pieces
        )
        finals = [pieces.update(*pair) for pair in zip(carried, (*moved, *learnt.flat()), strict=True)]
        return finals[:count], Memory.of(finals[count:])

    def _smooth(
        self, driven: Vector, state: Vector, start: Node, length: Node, memory: Memory, parent: Loop
    ) -> tuple[Vector, Memory]:
        linear = solve_linear(self.linear_blocks, self.states, driven, state)
        ends = {i: select(equal(length, 0), state[i], linear.at(i, length)) for i in linear.functions}
        peaks = list(memory.peaks)
        is_sound = linear.has_distinct_rates
        for i, end in ends.items():
            peaks[i] = larger(peaks[i], larger(abs(frozen(state[i])), abs(frozen(end))))
            resolved = abs(frozen(end)) + self.floors[i] * peaks[i] + 1e-290
            is_sound &= linear.size(i, length) <= min(_MOST_CANCELLING, 1e14 * self.tolerance) * resolved
        opening = Progress(state, select(equal(length, 0), 1, 0), memory)
        reached = Progress([ends.get(i, x) for i, x in enumerate(state)], ONE, memory._replace(peaks=peaks))
        if self.stepped:
            begun = reached._replace(done=opening.done)
            reached = self._explicit(driven, linear, is_sound, Stretch(start, length, parent), state, begun)

        # The linear states have no value part of the way through, so the implicit method then starts afresh.
        is_left = (reached.memory.is_stiff | ~is_sound) & (opening.done < 1)
        rare = branch(is_left, parent, is_compiled_late=True)
        solved = self._implicit(driven, Stretch(start, length, rare), opening if ends else reached)
        pairs = zip(solved.flat(), reached.flat(), strict=True)
        final = Progress.of([select(is_left, rare.total(new), old) for new, old in pairs])
        fault = select(final.done < 1, math.nan, 0)
        return [value + fault for value in final.state], final.memory._replace(is_stiff=reached.memory.is_stiff)

    def _explicit(
        self, driven: Vector, linear: LinearSolution, is_sound: Node, interval: Stretch, state: Vector, begun: Progress
    ) -> Progress:
        """Steps for the states that are not linear, which read the others from their closed form."""
        own = [driven[i] for i in self.stepped]
        read = [i for i in linear.functions if self.states[i] in symbols_in(own, "state")]

        def slopes(elapsed: Node, values: Vector) -> Vector:
            known = {i: linear.at(i, elapsed) for i in read} | dict(zip(self.stepped, values, strict=True))
            return self.at(own, interval.start + elapsed, [known.get(i, ZERO) for i in range(len(state))])

        scales = [linear.time_scale(i, self.floors[i] * begun.memory.peaks[i] + 1e-290) for i in read]
        if (of_time := decay_time(own, interval.start)) is not None:
            scales.append(of_time)
        steps = StepLoop(self.accuracy, interval, begun, self.stepped, reduce(smaller, scales) if scales else None)
        steps.loop.condition &= is_sound
        opening = [steps.loop.carry(slope) for slope in self.at(own, interval.start, state)]
        taken = dormand_prince(slopes, steps.elapsed, steps.state, opening, steps.step)
        error = taken.error
        if scales:
            of_input = input_error(slopes, steps.elapsed, taken.state, steps.step)
            error = [a if b is ZERO else abs(a) + abs(b) for a, b in zip(error, of_input, strict=True)]
        reached = steps.judge(taken.state, error, order=5)
        for old, new in zip(opening, taken.slopes, strict=True):
            steps.loop.update(old, select(steps.accepted, new, old))
        is_stiff = steps.stop_if_stiff(taken.slope_gap, taken.state_gap)
        return reached._replace(memory=reached.memory._replace(is_stiff=is_stiff))

    def _implicit(self, driven: Vector, interval: Stretch, begun: Progress) -> Progress:
        """Steps for all the states."""
        steps = StepLoop(self.accuracy, interval, begun, range(len(driven)), decay_time(driven, interval.start))
        time = interval.start + steps.elapsed
        rows = [self.at(row, time, steps.state) for row in jacobian(driven, [*self.states, TIME])]
        by_state, by_time = [row[:-1] for row in rows], [row[-1] for row in rows]
        return steps.judge(*rodas(partial(self.at, driven), by_state, by_time, time, steps.state, steps.step), order=4)
