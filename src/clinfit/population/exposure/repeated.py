"""A curve under a number of doses at equal intervals from time 0, the first of which may be a loading dose."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from clinfit.engine.kinetics.dose_clock import LAST_DOSE, RUNNING, after_dose
from clinfit.engine.kinetics.dynamics import Dynamics
from clinfit.engine.kinetics.events import Dose
from clinfit.engine.kinetics.linear import fault_if_negative
from clinfit.engine.kinetics.transit import MOST_IN_AN_ODE, Feed, Train, has_transit, past_the_depot, trains_of
from clinfit.graph import ONE, ZERO, Node, as_node, symbols_in
from clinfit.graph.functions import equal, floor, maximum, minimum, select
from clinfit.graph.matrices import Vector
from clinfit.graph.node import Loop
from clinfit.population.exposure.courses import Compartmental, Course
from clinfit.population.exposure.kernel import RegimenKernel
from clinfit.support.errors import ClinfitError


@dataclass(frozen=True)
class _Recurrence:
    """The times at which something happens: `delay` after each of the doses numbered 1 to `last`."""

    delay: Node
    interval: Node
    last: int

    def time(self, number: Node) -> Node:
        # `maximum` keeps the compiler from fusing a product with the sum, so a time is the same wherever it is used.
        return maximum(self.delay, 0) + maximum(number * self.interval, 0)

    def _nearest(self, time: Node) -> Node:
        return minimum(maximum(floor((time - self.delay) / self.interval + 0.5), 1), self.last)

    def happens_at(self, time: Node) -> Node:
        return equal(self.time(self._nearest(time)), time)

    def count_until(self, time: Node) -> Node:
        nearest = self._nearest(time)
        return select(self.time(nearest) > time, nearest - 1, nearest)

    def after(self, time: Node) -> Node:
        count = self.count_until(time)
        return select(count < self.last, self.time(count + 1), math.inf)


@dataclass(frozen=True)
class _LaterDoses:
    dose: Dose
    starts: _Recurrence
    ends: _Recurrence

    def bolus(self, time: Node) -> Vector:
        return [select(into & self.starts.happens_at(time), self.dose.bolus, 0) for into in self.dose.into]

    def rates(self, time: Node) -> Vector:
        rate = self.dose.rate * (self.starts.count_until(time) - self.ends.count_until(time))
        return [select(into, rate, 0) for into in self.dose.into]


def _earliest(recurrences: Sequence[_Recurrence], time: Node, other: Node) -> Node:
    return reduce(minimum, (each.after(time) for each in recurrences), other)


class RepeatedFormula(Course):
    """The sum of a formula's curves from `count` doses, at least two. The formula must be proportional to the dose."""

    def __init__(self, kernel: RegimenKernel, count: int) -> None:
        super().__init__(kernel.curve)
        self._count, self._first_share = count, kernel.first_amount / kernel.amount
        self._given = _Recurrence(ZERO, kernel.interval, count - 1)
        self._bends = [self._given, *(_Recurrence(each, kernel.interval, count - 1) for each in self.breaks)]

    def break_after(self, time: Node) -> Node:
        return _earliest(self._bends, time, super().break_after(time))

    def value(self, state: Vector, time: Node, parent: Loop) -> Node:
        doses = Loop(self._count, parent)
        since = time - self._given.time(doses.index)
        doses.condition = since >= 0
        return doses.total(select(doses.index < 1, self._first_share, 1) * super().value(state, since, doses))


class RepeatedDoses(Compartmental):
    """Amounts under `count` doses, at least two."""

    def __init__(self, kernel: RegimenKernel, count: int) -> None:
        assert kernel.system is not None
        if RUNNING[LAST_DOSE] in symbols_in(kernel.system.pk.values()):
            raise ClinfitError(
                "`pk` reads `last_dose`, which a loading dose would change. Write the model with `d/dt`."
            )
        super().__init__(kernel.curve, kernel.system, kernel.first_doses, kernel.loop)
        self._kernel, self._system, self._count = kernel, kernel.system, count

        def recurring(delay: Node) -> _Recurrence:
            return _Recurrence(delay, kernel.interval, count - 1)

        doses = list(map(past_the_depot, kernel.doses)) if has_transit(kernel.system) else kernel.doses
        later = [_LaterDoses(dose, recurring(dose.lag), recurring(dose.lag + dose.duration)) for dose in doses]
        self._given = recurring(ZERO)
        self._recurring = list(dict.fromkeys([self._given, *(x for each in later for x in (each.starts, each.ends))]))
        self.inputs += later
        self.most_changes += (count - 1) * len(self._recurring)
        self.fault += fault_if_negative([size for d in doses for size in (d.lag, d.duration, d.bolus, d.rate)])

    def break_after(self, time: Node) -> Node:
        return _earliest(self._recurring, time, super().break_after(time))

    def _change_after(self, time: Node) -> Node:
        return _earliest(self._recurring, time, super()._change_after(time))

    def _on_the_clock(self, nodes: Sequence[Node], time: Node) -> Vector:
        """Expressions that read the latest dose's time or amount, given the doses until a time."""
        number, kernel = self._given.count_until(time), self._kernel
        return after_dose(nodes, self._given.time(number), select(number < 1, kernel.first_amount, kernel.amount), ONE)

    def _curve_at(self, time: Node) -> Node:
        return self._on_the_clock([self._kernel.curve], time)[0]

    def _dynamics_between(self, begin: Node, end: Node, parts: Loop) -> Dynamics:
        system = self._system.mapped(lambda nodes: self._on_the_clock(nodes, begin))
        feed = self._feed(begin, end) if has_transit(system) else None
        return self._dynamics(system, self._kernel.doses, parts, feed)

    def _feed(self, begin: Node, end: Node) -> Feed:
        kernel, pk = self._kernel, self._system.pk
        numbered = [(dose, ZERO, ZERO) for dose in kernel.first_doses]
        numbered += [(dose, ONE, as_node(self._count - 1)) for dose in kernel.doses]
        trains = [
            Train(dose.lag, kernel.interval, first, last, dose.into[0] * dose.bolus, pk["mtt"], pk["n"])
            for dose, first, last in numbered
        ]
        return Feed(trains_of(*trains), begin, end, min(self._count * len(kernel.doses), MOST_IN_AN_ODE))
