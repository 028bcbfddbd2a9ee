"""A curve after a dose at time 0, as nodes that can be followed to any time. Each lane has a curve of its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Protocol

from clinfit.engine.kinetics.dose_clock import after_dose
from clinfit.engine.kinetics.dynamics import Dynamics, added
from clinfit.engine.kinetics.events import Dose
from clinfit.engine.kinetics.linear import fault_if_negative
from clinfit.engine.kinetics.scan import dynamics_of
from clinfit.engine.kinetics.system import TIME, System, amount_in
from clinfit.engine.kinetics.transit import MOST_IN_AN_ODE, Feed, Train, has_transit, past_the_depot, trains_of
from clinfit.graph import ONE, ZERO, Node, as_node, substitute, symbols_in
from clinfit.graph.derivatives import jacobian
from clinfit.graph.functions import add_up, equal, floor, is_finite, maximum, minimum, select
from clinfit.graph.matrices import Vector
from clinfit.graph.node import Loop
from clinfit.graph.traversal import nodes_under

MOST_DOSES_ADDED = 5000


def first_after(times: Vector, time: Node) -> Node:
    return reduce(minimum, (select(each > time, each, math.inf) for each in times), as_node(math.inf))


def last_of(times: Vector) -> Node:
    return reduce(maximum, (select(is_finite(each), each, 0) for each in times), ZERO)


def _kinks(nodes: Vector) -> Vector:
    """The times at which a comparison, `min`, `max` or `abs` of something linear in time changes sides."""
    sides = [
        node.args[0] if node.op == "abs" else node.args[0] - node.args[1]
        for node in nodes_under(nodes)
        if node.op in ("less", "at_most", "min", "max", "abs")
    ]
    kinks = []
    for side in sides:
        [[slope]] = jacobian([side], [TIME])
        if slope is not ZERO and not symbols_in([slope], "time") and not symbols_in([side], "state"):
            kinks.append(-substitute([side], {TIME: ZERO})[0] / slope)
    return list(dict.fromkeys(kinks))


def _within(time: Node, interval: Node) -> Node:
    return maximum(time - floor(time / interval) * interval, 0)


class Course:
    """A plain formula of the time. `breaks` are the times at which a curve is known to bend sharply or to jump."""

    is_integrated = False

    def __init__(self, curve: Node) -> None:
        self.curve = curve
        self.start: Vector = []
        self.breaks = _kinks([curve])

    def break_after(self, time: Node) -> Node:
        return first_after(self.breaks, time)

    def move(self, state: Vector, begin: Node, end: Node, parent: Loop) -> Vector:
        return state

    def value(self, state: Vector, time: Node, parent: Loop) -> Node:
        return substitute([self.curve], {TIME: time})[0]


class Superposed(Course):
    """A formula at steady state: the sum of its curves from all earlier doses. It is taken as 0 after `reach`."""

    def __init__(self, curve: Node, interval: Node, reach: Node) -> None:
        super().__init__(curve)
        self.interval, self.reach, self.smooth_from = interval, reach, last_of(self.breaks)
        self.breaks = [_within(each, interval) for each in self.breaks]

    def value(self, state: Vector, time: Node, parent: Loop) -> Node:
        doses = Loop(MOST_DOSES_ADDED, parent)
        total, last_term, last_ratio, rest, is_done = (doses.carry(0) for _ in range(5))
        doses.condition = ~is_done & (self.reach > 0)
        since = time + doses.index * self.interval
        term = super().value(state, since, doses)
        ratio = term / last_term
        # Once the terms fall by a constant ratio, the rest is a geometric series.
        is_geometric = abs((ratio - last_ratio) * term) < 1e-10 * (1 - ratio) ** 2 * abs(total)
        is_geometric &= (abs(ratio) < 1) & (since - 2 * self.interval > self.smooth_from)
        doses.update(last_term, term)
        doses.update(last_ratio, ratio)
        summed = doses.update(total, total + term) + doses.update(
            rest, select(is_geometric, term * ratio / (1 - ratio), 0)
        )
        return select(doses.update(is_done, is_geometric | (since > self.reach)), summed, math.nan)


class Input(Protocol):
    """What enters each compartment at a time: at once, and as a rate from then on."""

    def bolus(self, time: Node) -> Vector: ...

    def rates(self, time: Node) -> Vector: ...


@dataclass(frozen=True)
class _OneDose:
    """A dose within the time that is followed. `running` is the rate of earlier doses' infusions at time 0."""

    dose: Dose
    start: Node
    end: Node
    running: Node

    @classmethod
    def of(cls, dose: Dose, interval: Node | None) -> "_OneDose":
        start, end = dose.lag, dose.lag + dose.duration
        if interval is None:
            return cls(dose, start, end, ZERO)
        overlap = floor(end / interval) - floor(start / interval)
        return cls(dose, _within(start, interval), _within(end, interval), dose.rate * overlap)

    def bolus(self, time: Node) -> Vector:
        return [select(into & equal(time, self.start), self.dose.bolus, 0) for into in self.dose.into]

    def rates(self, time: Node) -> Vector:
        rate = (
            self.running + select(time >= self.start, self.dose.rate, 0) - select(time >= self.end, self.dose.rate, 0)
        )
        return [select(into, rate, 0) for into in self.dose.into]


def _from_the_dose(nodes: Sequence[Node]) -> Vector:
    return after_dose(nodes, ZERO, ZERO, ONE)


def _feed(system: System, doses: Sequence[Dose], interval: Node | None) -> Feed:
    """The doses that go through transit: given once, or every `interval` for ever."""
    spacing, first = (ZERO, ZERO) if interval is None else (interval, as_node(-math.inf))
    mtt, n = system.pk["mtt"], system.pk["n"]
    trains = [Train(dose.lag, spacing, first, ZERO, dose.into[0] * dose.bolus, mtt, n) for dose in doses]
    if interval is None:
        return Feed(trains_of(*trains), ZERO, as_node(math.inf), len(trains))
    return Feed(trains_of(*trains), ZERO, interval, MOST_IN_AN_ODE)


class Compartmental(Course):
    """Amounts in closed form or by integration: after the doses once, or at steady state with an `interval`."""

    def __init__(
        self, curve: Node, system: System, doses: Sequence[Dose], outer: Loop, interval: Node | None = None
    ) -> None:
        super().__init__(*_from_the_dose([curve]))
        system, feed = system.mapped(_from_the_dose), None
        if has_transit(system):
            feed, doses = _feed(system, doses, interval), list(map(past_the_depot, doses))
        self.states = [amount_in(name) for name in system.compartments]
        self.is_integrated = not system.has_closed_form
        given = [_OneDose.of(dose, interval) for dose in doses]
        self.inputs: list[Input] = [*given]
        self.changes = list(dict.fromkeys(time for each in given for time in (each.start, each.end)))
        self.most_changes = len(self.changes)
        self.breaks += self.changes + _kinks(list(system.own_slopes.values()))
        sizes = [size for dose in doses for size in (dose.duration, dose.bolus, dose.rate)]
        sizes += [dose.lag for dose in doses[: 1 if feed else None]]  # an earlier dose in transit set out before 0
        self.fault = fault_if_negative([*system.pk.values(), *sizes])
        self.dynamics = self._dynamics(system, doses, outer, feed)
        initial = [system.initial.get(name, ZERO) for name in system.compartments]
        self.start = self.dynamics.state_of(Dynamics.at_time(initial, ZERO))
        if interval is not None:
            self.start = self.dynamics.fixed_point(
                lambda state, cycles: (self.move(state, ZERO, interval, cycles), interval), self.start, interval > 0
            )

    def _dynamics(self, system: System, doses: Sequence[Dose], outer: Loop, feed: Feed | None) -> Dynamics:
        dosed = [add_up(dose.into[i] for dose in doses) for i in range(len(self.states))]
        any_dose, observed = Dose(dosed, ZERO, ZERO, ONE, ZERO, ZERO), symbols_in([self.curve], "state")
        off = [number for number, name in enumerate(system.compartments) if name in system.starts_off]
        switches = {number: dosed[number] > 0 for number in off if self.states[number] not in observed}
        return dynamics_of(system, list, any_dose, outer, observed, feed, switches)

    def _change_after(self, time: Node) -> Node:
        return first_after(self.changes, time)

    def _dynamics_between(self, begin: Node, end: Node, parts: Loop) -> Dynamics:
        return self.dynamics

    def _curve_at(self, time: Node) -> Node:
        return self.curve

    def move(self, state: Vector, begin: Node, end: Node, parent: Loop) -> Vector:
        """A bolus at `begin` is given, and one at `end` is not."""
        parts = Loop(self.most_changes + 1, parent)
        now, carried = parts.carry(begin), [parts.carry(value) for value in state]
        parts.condition = now < end
        stop = minimum(self._change_after(now), end)
        nothing = [ZERO] * len(self.states)
        given = reduce(added, (each.bolus(now) for each in self.inputs), nothing)
        rates = reduce(added, (each.rates(now) for each in self.inputs), nothing)
        dynamics = self._dynamics_between(now, stop, parts)
        moved = dynamics.advance(added(carried, dynamics.state_of(given)), rates, now, stop - now, parts)
        parts.update(now, stop)
        return [parts.update(*pair) for pair in zip(carried, moved, strict=True)]

    def value(self, state: Vector, time: Node, parent: Loop) -> Node:
        amounts = dict(zip(self.states, self.dynamics.amounts(state), strict=True))
        return substitute([self._curve_at(time)], {TIME: time, **amounts})[0] + self.fault
