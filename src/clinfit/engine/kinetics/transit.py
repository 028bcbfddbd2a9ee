"""Transit absorption (Savic and others 2007): a dose reaches the depot after a gamma-distributed delay.

The delay has shape n + 1 and rate (n + 1) / mtt. No finite state holds a chain of any n, so each dose is followed on
its own until it has all arrived, and the doses add up.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from clinfit.engine.kinetics.dynamics import ClosedForm, added
from clinfit.engine.kinetics.events import Dose
from clinfit.engine.kinetics.linear import LinearModel
from clinfit.engine.kinetics.system import TIME, System
from clinfit.graph import ONE, ZERO, Node
from clinfit.graph.functions import add_up, equal, exp, floor, frozen, log, maximum, minimum, select, sqrt
from clinfit.graph.jets import through_two
from clinfit.graph.matrices import Vector
from clinfit.graph.node import Loop, innermost
from clinfit.graph.special import log_gamma

MOST_UNDER_WAY = 2000  # doses of one record at one time
MOST_IN_AN_ODE = 8  # doses under way at one time, each of which is a term in the depot's slope

_MOST_TURNS = 2000
_TOLERANCE = 1e-12
_LEAST_GAP = 1e-6  # between ka and a rate of disposition, as a share of ka


def has_transit(system: System) -> bool:
    return "mtt" in system.pk


def transit_span(mtt: Node, n: Node, is_exact: bool = True) -> Node:
    """The time after which under 1e-14 of a dose is still on its way, or 1e-8 if that is enough."""
    spreads, more = (8, 30) if is_exact else (5, 14)
    return frozen(mtt * (1 + (spreads * sqrt(n + 1) + more) / (n + 1)))


@dataclass(frozen=True)
class Train:
    """Equal doses that set out `interval` apart. The one numbered 0 does so at `start`."""

    start: Node
    interval: Node
    first: Node  # minus infinity at steady state
    last: Node
    amount: Node
    mtt: Node
    n: Node

    @property
    def rate(self) -> Node:
        return (self.n + 1) / self.mtt

    def under_way(self, begin: Node, end: Node, span: Node, parent: Loop) -> tuple[Loop, Node, Node]:
        """A loop over the doses on their way between two times, when each set out, and NaN if they are too many."""
        since = frozen(end - self.start)
        latest = select(self.interval > 0, minimum(floor(since / self.interval), self.last), select(since > 0, 0, -1))

        def is_under_way(number: Node) -> Node:
            return (number >= self.first) & (begin - self.start - number * self.interval < span)

        doses = Loop(MOST_UNDER_WAY, parent)
        doses.condition = is_under_way(latest - doses.index)
        set_out = self.start + (latest - doses.index) * self.interval
        return doses, set_out, select(is_under_way(latest - MOST_UNDER_WAY), math.nan, 0)

    def log_front(self, age: Node) -> Node:
        """The log of age times the gamma density."""
        return (self.n + 1) * log(self.rate * age) - self.rate * age - log_gamma(self.n + 1)

    def decayed(self, age: Node, decay: Node) -> Node:
        """What is left at this age of a unit dose, in a compartment that loses at the rate `decay`."""
        shape, z = self.n + 1, (self.rate - decay) * age
        part = exp(self.log_front(age)) * through_two(_gamma_fraction, shape, z)
        whole = exp(shape * log(self.rate / (self.rate - decay)) - decay * age)
        return select(_is_upper(shape, z), select(z > 0, whole, 0) - part, part)


# Loops within the given one, each with the train that its turn is about.
Trains = Callable[[Loop], list[tuple[Loop, Train]]]


@dataclass(frozen=True)
class Feed:
    """The doses that may be under way between two times."""

    trains: Trains
    begin: Node
    end: Node
    most: int  # at once, for a solver
    follows_on: Node = ZERO  # whether they are just those left at the end of the loop's turn before

    def arrival_rate(self, parent: Loop) -> Node:
        """The rate at which drug reaches the depot, in terms of TIME. NaN if there are too many doses."""
        slots, count = [[ZERO] * 4 for _ in range(self.most)], ZERO
        for records, train in self.trains(parent):
            span = transit_span(train.mtt, train.n, is_exact=False)
            doses, set_out, _ = train.under_way(self.begin, self.end, span, records)
            earlier = records.carry(count)
            for number, slot in enumerate(slots):
                is_here = equal(earlier + doses.index, number)
                values = (train.amount, set_out, train.mtt, train.n)
                slot[:] = added(slot, [records.total(doses.total(select(is_here, value, 0))) for value in values])
            count = records.update(earlier, earlier + doses.total(ONE))
        return add_up(_arrival_rate(*slot) for slot in slots) + select(count > self.most, math.nan, 0)


def _arrival_rate(amount: Node, set_out: Node, mtt: Node, n: Node) -> Node:
    is_used = mtt > 0
    train = Train(set_out, ZERO, ZERO, ZERO, amount, select(is_used, mtt, 1), n)
    age = TIME - (set_out - frozen(1e-12 * (abs(set_out) + mtt)))  # rounding must not make it negative
    rate = amount * exp(train.log_front(age) - log(age))
    begins, peaks = (select(is_used, time, math.inf) for time in (set_out, set_out + mtt))
    # The solver stops at each comparison of the time, so it cannot step over the pulse.
    return select(peaks < TIME, rate, select(begins < TIME, rate, 0))


def trains_of(*trains: Train) -> Trains:
    return lambda parent: [(Loop(1, parent), train) for train in trains]


def past_the_depot(dose: Dose) -> Dose:
    """The dose without what goes into transit, which is a bolus into the first compartment."""
    bolus = select(dose.into[0], 0, dose.bolus)
    return Dose(dose.into, dose.lag, dose.duration, bolus, dose.rate, dose.interval)


def _is_upper(shape: Node, z: Node) -> Node:
    return (z > shape + 4) | (z < -40 - shape)


def _gamma_fraction(shape: Node, z: Node) -> Node:
    """The lower incomplete gamma function over z^shape exp(-z), or the upper one where `_is_upper`, for any real z.

    Both are continued fractions, summed by Wallis's recurrence, which needs no division.
    """
    is_upper, loop = _is_upper(shape, z), Loop(_MOST_TURNS, innermost([shape, z]))
    starts = select(is_upper, z + 1 - shape, shape), ONE, ONE, ZERO
    carried = [loop.carry(value) for value in (*starts, ONE, ZERO)]
    top, earlier_top, bottom, earlier_bottom, change, is_done = carried
    loop.condition = ~is_done
    turn = loop.index + 1
    for lower_numerator, k in ((-(shape + turn - 1) * z, 2 * turn - 1), (turn * z, 2 * turn)):
        numerator = select(is_upper, k * (shape - k), lower_numerator)
        denominator = select(is_upper, z + 1 - shape + 2 * k, shape + k)
        top, earlier_top = denominator * top + numerator * earlier_top, top
        bottom, earlier_bottom = denominator * bottom + numerator * earlier_bottom, bottom
        # A numerator of 0 ends the fraction, but not its derivatives.
        change *= frozen(maximum(abs(numerator), k))
    scale = frozen(1 / (abs(top) + abs(bottom)))
    is_done = ~(change > _TOLERANCE * abs(top * earlier_bottom))
    later = [*(value * scale for value in (top, earlier_top, bottom, earlier_bottom)), change * scale**2, is_done]
    top, _, bottom, _, _, is_done = (loop.update(*pair) for pair in zip(carried, later, strict=True))
    return select(is_done, bottom / top, math.nan)


class ThroughTransit(ClosedForm):
    """Over an interval, the state gains what the doses under way give at its end, less what they gave at its start.

    While the parameters stay the same, one interval's end is the next one's start, and is not worked out again.
    """

    def __init__(self, system: System, pk: dict[str, Node], dose: Dose, events: Loop, feed: Feed) -> None:
        disposition = {name: value for name, value in pk.items() if name not in ("mtt", "n")}
        super().__init__(system, disposition, dose, events)
        self.trains, self.modes = feed.trains, LinearModel(disposition, in_modes=True)
        self.follows_on = ZERO if any(map(events.holds, disposition.values())) else feed.follows_on
        self.ka = pk["ka"]
        for rate in self.modes.rates:  # their difference is a divisor
            self.ka += frozen(select(abs(self.ka - rate) < _LEAST_GAP * self.ka, 2 * _LEAST_GAP * self.ka, 0))

    def advance(self, state: Vector, infusions: Vector, start: Node, length: Node, loop: Loop) -> Vector:
        follows_on = self.follows_on if loop is self.events else ZERO
        at_end, still_under_way = self._given(start, start + length, loop)
        if follows_on is ZERO:
            at_start, _ = self._given(start, start, loop)
        else:
            at_start = [loop.carry(0) for _ in state]
            for carried, value in zip(at_start, still_under_way, strict=True):
                loop.update(carried, value)
            if follows_on is not ONE:
                anew, _ = self._given(start, start, loop, ~follows_on)
                at_start = [select(follows_on, old, new) for old, new in zip(at_start, anew, strict=True)]
        rest = [amount - given for amount, given in zip(state, at_start, strict=True)]
        return added(super().advance(rest, infusions, start, length, loop), at_end)

    def _given(self, begin: Node, end: Node, parent: Loop, wanted: Node = ONE) -> tuple[Vector, Vector]:
        """The state at `end` from the doses under way since `begin`, and from those of them that are so still."""
        every = still = [ZERO] * (1 + len(self.modes.rates))
        for records, train in self.trains(parent):
            records.condition &= wanted
            span = transit_span(train.mtt, train.n)
            doses, set_out, fault = train.under_way(begin, end, span, records)
            age = end - set_out
            left = [train.decayed(select(age > 0, age, train.mtt), decay) for decay in (self.ka, *self.modes.rates)]
            left = [select(age > 0, train.amount * value, 0) for value in left]
            every = added(every, [records.total(doses.total(value) + fault) for value in left])
            still = added(still, [records.total(doses.total(select(age < span, value, 0))) for value in left])
        return self._state(every), self._state(still)

    def _state(self, decayed: Vector) -> Vector:
        depot, *others = decayed
        modes = [self.ka * (own - depot) / (self.ka - rate) for own, rate in zip(others, self.modes.rates, strict=True)]
        return [depot, *modes] if self.model.in_modes else self.modes.amounts([depot, *modes])
