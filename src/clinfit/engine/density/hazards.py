"""A `Surv` line within a pass over the rows: its cumulative hazard, its hazard at an event, and new events."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from clinfit.engine.compiler.lanes import Reader
from clinfit.engine.kinetics.other_rows import Bind
from clinfit.engine.kinetics.quadrature import (
    AFTER_A_DOSE,
    BESIDE_A_SOLVER,
    NO_MOTION,
    OVER_A_LIFETIME,
    Integrand,
    KronrodRule,
    Motion,
    may_be_singular,
    time_to_reach,
    turning_points,
)
from clinfit.engine.kinetics.scan import Interval
from clinfit.engine.kinetics.system import TIME, amount_in
from clinfit.engine.model.families.follow_up import RUNNING_TIME, AtRisk, Quantity
from clinfit.engine.model.families.laws import log_between
from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.risk_windows import successive, windows_of
from clinfit.graph import ZERO, Node, substitute, symbols_in
from clinfit.graph.functions import equal, expm1, log, maximum, select
from clinfit.graph.loops import Buffer, branch
from clinfit.graph.matrices import Vector
from clinfit.graph.node import Loop
from clinfit.graph.special import log1m_exp


class PassState(NamedTuple):
    """The state of a pass over the rows, from which a hazard is built."""

    model: Model
    row: np.ndarray  # of each item
    reader: Reader
    reports: Node
    bind: Bind
    state: dict[Node, Node]
    interval: Interval | None


class Hazard(ABC):
    """A `Surv` line's hazard in one pass. Each node holds on the line's rows, and is meaningless on any other."""

    def __init__(self, at_risk: AtRisk, place: PassState) -> None:
        self.at_risk, self.place, self.loop = at_risk, place, place.reader.loop
        self.windows = windows = windows_of(place.model, at_risk.follow_up)
        self.is_own = place.bind([place.reports], place.reader, {})[0] & (self._read(windows.rows) > 0)
        self.entry, self.left, self.stop = map(self._read, (windows.entry, windows.left, windows.stop))
        self.is_interval = self._read(windows.left < windows.stop)
        self.happened = self._read(windows.event == 1)

    def _read(self, by_row: np.ndarray) -> Node:
        return self.place.reader(np.where(self.windows.rows, by_row, 0.0)[self.place.row])

    @abstractmethod
    def between(self, low: Node, middle: Node | None, high: Node, parent: Loop) -> tuple[Node, Node]:
        """The cumulative hazard from `low` to `middle`, and from there to `high`."""

    @abstractmethod
    def log_hazard(self) -> Node:
        """The log of the hazard at the end of the row's time at risk."""

    @cached_property
    def cumulative(self) -> tuple[Node, Node]:
        """Over the time that is free of an event, and over an interval that holds one."""
        middle = None if self.is_interval is ZERO else self.left
        return self.between(self.entry, middle, select(self.is_own, self.stop, self.entry), self.loop)

    def since_start(self) -> Node:
        return self.value(Quantity.EXPOSED)

    def value(self, quantity: Quantity) -> Node:
        survived, within = self.cumulative
        match quantity:
            case Quantity.SURVIVED:
                return survived
            case Quantity.EXPOSED:
                return survived + within
            case Quantity.EXPECTED:
                return survived - expm1(-within)
            case Quantity.SINCE_START:
                return select(self.is_own, self.since_start(), math.nan)
            case Quantity.HAPPENED:
                return self.happened
            case Quantity.LOG_EVENT:
                return select(self.is_interval, log1m_exp(-within), select(self.happened, self._log_hazard, 0))

    @cached_property
    def _log_hazard(self) -> Node:
        return self.log_hazard()

    def time_at(self, thresholds: Buffer) -> Node:
        """When a row's cumulative hazard reaches its threshold; infinite if it does not."""
        wanted = thresholds.gather(self._read(np.arange(len(self.windows.rows))), self.loop)
        return self._crossing(wanted, self.entry, self.stop, self.value(Quantity.EXPOSED))

    def _crossing(self, wanted: Node, low: Node, high: Node, whole: Node) -> Node:
        time = time_to_reach(
            wanted, lambda end, loop: self.between(low, None, end, loop)[0], low, high, whole, self.loop
        )
        return select((wanted > 0) & (wanted <= whole), time, select(whole >= 0, math.inf, math.nan))


class _OfLifetime(Hazard):
    """The hazard of a distribution."""

    def _within(self, condition: Node, parent: Loop, build: Callable[..., Sequence[Node]], *times: Node) -> list[Node]:
        """What `build` makes of the distribution and some times, skipped where no lane needs it."""
        once = branch(condition, parent)
        args = map(once.pin, self.place.bind(self.at_risk.args, self.place.reader, self.place.state))
        lifetime = self.at_risk.follow_up(*args).lifetime
        return [once.total(node) for node in build(lifetime, *map(once.pin, times))]

    def between(self, low: Node, middle: Node | None, high: Node, parent: Loop) -> tuple[Node, Node]:
        ends = (low, high if middle is None else middle, high)
        first, second, third = self._within(
            high > low, parent, lambda lifetime, *times: [log_between(lifetime, time, None) for time in times], *ends
        )
        return first - second, ZERO if middle is None else second - third

    def since_start(self) -> Node:
        start = self._read(self.windows.start)
        return self.between(start, None, select(self.is_own, self.stop, start), self.loop)[0]

    def log_hazard(self) -> Node:
        return self._within(
            self.is_own & self.happened,
            self.loop,
            lambda lifetime, time: [lifetime.log_density(time) - lifetime.log_tails(time)[1]],
            self.stop,
        )[0]


class _Written(Hazard):
    """`hazard(...)` on a row that stands alone."""

    @cached_property
    def _bound(self) -> Node:
        """The hazard, with only the time and the amounts left as symbols."""
        return self.place.bind(self.at_risk.args, self.place.reader, self.place.state)[0]

    @property
    def motion(self) -> Motion:
        return NO_MOTION

    @property
    def rule(self) -> KronrodRule:
        return OVER_A_LIFETIME

    def amounts(self, state: Vector) -> dict[Node, Node]:
        return {}

    def rate(self, time: Node, amounts: dict[Node, Node]) -> Node:
        return substitute([self._bound], {RUNNING_TIME: time, **amounts})[0]

    def between(self, low: Node, middle: Node | None, high: Node, parent: Loop) -> tuple[Node, Node]:
        integrand = Integrand(
            lambda time, state: self.rate(time, self.amounts(state)),
            self.motion,
            turning_points(self._bound, RUNNING_TIME),
            may_be_singular(self._bound, RUNNING_TIME),
            self.rule,
            self.place.model.sketch.system.tolerance,
        )
        return integrand.integrals(low, middle, high, parent)

    def log_hazard(self) -> Node:
        once = branch(self.is_own & self.happened, self.loop)
        amounts = {leaf: once.pin(node) for leaf, node in self.place.state.items()}
        return once.total(log(self.rate(once.pin(self.stop), amounts)))


class _AlongRecords(_Written):
    """`hazard(...)` over dosing records: integrated between events, where it is smooth, and summed up to a row."""

    def __init__(self, at_risk: AtRisk, place: PassState) -> None:
        super().__init__(at_risk, place)
        assert place.interval is not None
        self.interval = place.interval
        self.low = maximum(self.interval.start, self._of_pending_row(self.windows.entry))
        self.high = self.interval.start + self.interval.length

    @cached_property
    def _bound(self) -> Node:
        return substitute(self.interval.values(self.at_risk.args), {TIME: RUNNING_TIME})[0]

    @property
    def motion(self) -> Motion:
        interval = self.interval
        if not symbols_in([self._bound], "state"):
            return NO_MOTION

        def advance(state: Vector, start: Node, length: Node, loop: Loop) -> Vector:
            return interval.dynamics.advance(state, interval.infusions, start, length, loop)

        return Motion(interval.state, interval.start, advance)

    @property
    def rule(self) -> KronrodRule:
        if self.motion is NO_MOTION:
            return OVER_A_LIFETIME
        return AFTER_A_DOSE if self.place.model.sketch.system.has_closed_form else BESIDE_A_SOLVER

    def amounts(self, state: Vector) -> dict[Node, Node]:
        system = self.place.model.system
        assert system is not None
        names = map(amount_in, system.compartments)
        return dict(zip(names, self.interval.dynamics.amounts(state), strict=True)) if state else {}

    def _of_next_row(self, values: np.ndarray, if_none: float) -> Node:
        earlier, later = successive(self.place.model, self.windows.rows)
        of_next = np.full(len(values), if_none)
        of_next[earlier] = values[later]
        return self._read(of_next)

    def _of_pending_row(self, values: np.ndarray) -> Node:
        """The value on the line's next row, this one included; infinite after its last."""
        records = self.place.model.records
        own = np.flatnonzero(self.windows.rows[records.row])[::-1]
        first = np.full(records.subject.max() + 1, math.inf)
        first[records.subject[own]] = values[records.row[own]]
        pending = self.loop.carry(self.place.reader.lanes.of_subject(first))
        self.loop.update(pending, select(self.is_own, self._of_next_row(values, math.inf), pending))
        return pending

    def _summed(self, part: Node, restarts: Node) -> Node:
        if part is ZERO:
            return ZERO
        so_far = self.loop.carry(0)
        self.loop.update(so_far, select(restarts, 0, so_far + part))
        return so_far + part

    @cached_property
    def _over_interval(self) -> tuple[Node, Node]:
        middle = None if self.is_interval is ZERO else self._of_pending_row(self.windows.left)
        return self.between(self.low, middle, self.high, self.loop)

    @cached_property
    def cumulative(self) -> tuple[Node, Node]:
        survived, within = self._over_interval
        return self._summed(survived, self.is_own), self._summed(within, self.is_own)

    def since_start(self) -> Node:
        starts_anew = self._of_next_row(self.windows.start, 0) > self._read(self.windows.start)
        return self._summed(self._over_interval[0] + self._over_interval[1], self.is_own & starts_anew)

    def time_at(self, thresholds: Buffer) -> Node:
        row = self._of_pending_row(np.arange(len(self.windows.rows)))
        wanted = thresholds.gather(select(row < math.inf, row, 0), self.loop)
        whole = self._over_interval[0] + self._over_interval[1]
        before, so_far = self.loop.carry(0), self.loop.carry(math.inf)
        crossing = self._crossing(wanted - before, self.low, self.high, whole)
        earliest = select(equal(so_far, math.inf), crossing, so_far)
        self.loop.update(before, select(self.is_own, 0, before + whole))
        self.loop.update(so_far, select(self.is_own, math.inf, earliest))
        return earliest


def hazard_of(at_risk: AtRisk, place: PassState) -> Hazard:
    follow_up = at_risk.follow_up
    if follow_up.lifetime is not None:
        return _OfLifetime(at_risk, place)
    return (_AlongRecords if follow_up.is_along_records else _Written)(at_risk, place)
