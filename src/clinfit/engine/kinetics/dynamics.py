"""How amounts move between events, in closed form or by integration, behind one interface."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce

from clinfit.engine.kinetics.events import Dose
from clinfit.engine.kinetics.linear import LinearModel
from clinfit.engine.kinetics.ode import (
    FLOOR_IF_HIDDEN,
    FLOOR_IF_OBSERVED,
    FLOOR_UNDER_RELATIVE_NOISE,
    OdeSolver,
)
from clinfit.engine.kinetics.step_control import Memory
from clinfit.engine.kinetics.system import TIME, System, amount_in
from clinfit.graph import ONE, ZERO, Node, substitute
from clinfit.graph.functions import add_up, exp, frozen, is_finite, maximum, minimum, select
from clinfit.graph.loops import branch
from clinfit.graph.matrices import Vector, dot, identity, lower_upper, solve_lower, solve_upper, transposed
from clinfit.graph.node import Loop

MOST_CYCLES = 5000  # dosing intervals in which an ODE must settle to its steady state
MOST_CYCLES_LEAPT = 1_000_000  # any later, a level that grows for ever would change by less than the tolerance

# Takes a state through one dosing interval inside the given loop, and also returns the interval's length.
Cycle = Callable[[Vector, Loop], tuple[Vector, Node]]


def added(a: Vector, b: Vector) -> Vector:
    return [x + y for x, y in zip(a, b, strict=True)]


def chosen(condition: Node, a: Vector, b: Vector) -> Vector:
    return [select(condition, x, y) for x, y in zip(a, b, strict=True)]


class Dynamics(ABC):
    """A state is any linear coding of the compartments' amounts."""

    def state_of(self, amounts: Vector) -> Vector:
        return amounts

    def amounts(self, state: Vector) -> Vector:
        return state

    def fault(self, state: Vector) -> Node:
        return ZERO

    @staticmethod
    def at_time(values: Vector, time: Node) -> Vector:
        return substitute(values, {TIME: time})

    @abstractmethod
    def advance(self, state: Vector, infusions: Vector, start: Node, length: Node, loop: Loop) -> Vector: ...

    @abstractmethod
    def fixed_point(self, cycle: Cycle, initial: Vector, wanted: Node) -> Vector:
        """The state that a cycle leaves as it is, in the lanes where it is wanted."""

    @abstractmethod
    def endless_interval(self, cycles: Loop) -> Node:
        """The length of a cycle for a constant infusion, which has no interval of its own."""


class ClosedForm(Dynamics):
    def __init__(self, system: System, pk: dict[str, Node], dose: Dose, events: Loop) -> None:
        self.events = events
        peripherals = [name for name in system.compartments if name.startswith("peripheral")]
        is_central = all(into is ZERO for into in dose.into[len(dose.into) - len(peripherals) :])
        is_constant = not any(map(events.holds, pk.values()))
        self.model = LinearModel(pk, in_modes=is_constant and is_central and not system.initial, events=events)

    def state_of(self, amounts: Vector) -> Vector:
        return self.model.state_of(amounts)

    def amounts(self, state: Vector) -> Vector:
        return self.model.amounts(state)

    def advance(self, state: Vector, infusions: Vector, start: Node, length: Node, loop: Loop) -> Vector:
        return self.model.advance(state, infusions, length)

    def endless_interval(self, cycles: Loop) -> Node:
        return frozen(1 / self.model.rates[0])

    def fixed_point(self, cycle: Cycle, initial: Vector, wanted: Node) -> Vector:
        """A cycle takes x to A x + b, so the answer is inv(I - A) b."""
        once = branch(wanted, self.events)
        nothing = [ZERO] * len(initial)
        from_nothing, length = cycle(nothing, once)
        units = identity(len(initial))
        kept = transposed([self.model.advance(unit, nothing, length) for unit in units])
        # The tiny term lets an empty depot with ka = 0 stay empty.
        lost = [[u - k + 1e-300 * u for u, k in zip(*rows, strict=True)] for rows in zip(units, kept, strict=True)]
        lower, upper = lower_upper(lost)
        settled = solve_upper(upper, solve_lower(lower, from_nothing))
        # With no way out there is no steady state.
        return [once.total(select(abs(value) < 1e200, value, math.nan)) for value in settled]


class Integrated(Dynamics):
    def __init__(self, system: System, slopes: Vector, observed: Sequence[Node], events: Loop) -> None:
        self.events, self.leaps = events, system.leaps
        states = [amount_in(name) for name in system.compartments]
        floor = FLOOR_UNDER_RELATIVE_NOISE if system.has_relative_noise else FLOOR_IF_OBSERVED
        floors = [floor if state in observed else FLOOR_IF_HIDDEN for state in states]
        self.solver = OdeSolver(states, slopes, floors, system.tolerance)
        self.totals = [system.compartments.index(name) for name in system.running_totals(observed)]

    def fault(self, state: Vector) -> Node:
        return select(is_finite(add_up(state)), 0, math.nan)

    def advance(self, state: Vector, infusions: Vector, start: Node, length: Node, loop: Loop) -> Vector:
        fresh = self.solver.fresh_memory()
        if loop is not self.events:  # so that a cycle depends on the state alone, and can settle
            return self.solver.advance(state, infusions, start, length, fresh, loop)[0]
        carried = [loop.carry(value) for value in fresh.flat()]
        state, learnt = self.solver.advance(state, infusions, start, length, Memory.of(carried), loop)
        next_step = select(is_finite(add_up(state)), learnt.step, math.inf)  # a reset may revive a failed lane
        for old, new in zip(carried, learnt._replace(step=next_step).flat(), strict=True):
            loop.update(old, new)
        return state

    def endless_interval(self, cycles: Loop) -> Node:
        return exp(minimum(cycles.index, 20))

    def fixed_point(self, cycle: Cycle, initial: Vector, wanted: Node) -> Vector:
        """Repeat the cycle until what is left of the approach, judged by how fast changes shrink, is in tolerance."""
        cycle = self._holding_totals(cycle) if self.totals else cycle
        cycles = Loop(MOST_CYCLES, self.events)
        state = [cycles.carry(value) for value in initial]
        if self.leaps:
            return self._leap_to_fixed_point(cycle, state, wanted, cycles)
        last_change, is_settled = cycles.carry(math.inf), cycles.carry(0)
        cycles.condition = wanted & ~is_settled & (last_change >= 0)
        later, _ = cycle(state, cycles)
        sizes = [abs(frozen(value)) for value in later]
        least = 1e-6 * reduce(maximum, sizes) + 1e-290
        change = reduce(
            maximum, (abs(frozen(a - b)) / (size + least) for a, b, size in zip(later, state, sizes, strict=True))
        )
        ratio = change / last_change
        margin = select(ratio < 1, 1 - ratio, ONE)  # changes that no longer shrink are the solver's noise
        cycles.update(last_change, change)
        fault = select(cycles.update(is_settled, change <= self.solver.tolerance * margin), 0, math.nan)
        return [cycles.update(old, new) + fault for old, new in zip(state, later, strict=True)]

    def _holding_totals(self, cycle: Cycle) -> Cycle:
        """A running total has no steady state, so it waits at its initial value while the other states settle."""

        def held(state: Vector, cycles: Loop) -> tuple[Vector, Node]:
            later, length = cycle(state, cycles)
            return [state[i] if i in self.totals else value for i, value in enumerate(later)], length

        return held

    def _leap_to_fixed_point(self, cycle: Cycle, state: Vector, wanted: Node, cycles: Loop) -> Vector:
        """Aitken's method: once a single slow mode is left, sum the geometric series of its changes."""
        last_steps = [cycles.carry(0) for _ in state]
        passed, since_leap, cycles_left, is_settled = (cycles.carry(0) for _ in range(4))
        cycles.condition = wanted & ~is_settled & (passed < MOST_CYCLES_LEAPT) & is_finite(add_up(state))
        later, _ = cycle(state, cycles)
        steps = [a - b for a, b in zip(later, state, strict=True)]
        least = 1e-6 * reduce(maximum, map(abs, later)) + 1e-290
        now, before = ([x / (abs(a) + least) for x, a in zip(xs, later, strict=True)] for xs in (steps, last_steps))
        change, ratio = reduce(maximum, map(abs, now)), dot(now, before) / dot(before, before)
        is_single_mode = (since_leap > 2) & (ratio * dot(now, before) > 0.9999 * dot(now, now))
        ahead = select(ratio < 1, abs(ratio / (1 - ratio)), math.inf)
        # No leap doubles the time or moves an amount by more than half, since the modes change on the way.
        leap = select(is_single_mode & (ratio > 0.5), minimum(ahead, minimum(passed, 0.5 / change)), 0)
        left = select(since_leap > 2, ahead, maximum(ahead, cycles_left))
        cycles.update(cycles_left, select(leap > 0, ahead, cycles_left))
        cycles.update(since_leap, select(leap > 0, 0, since_leap + 1))
        cycles.update(passed, passed + 1 + leap)
        for old, new in zip(last_steps, steps, strict=True):
            cycles.update(old, new)
        has_arrived = (change * (1 + left) <= self.solver.tolerance) | (change < 1e-13)
        fault = select(cycles.update(is_settled, has_arrived), 0, math.nan)
        return [cycles.update(old, a + leap * step) + fault for old, a, step in zip(state, later, steps, strict=True)]
