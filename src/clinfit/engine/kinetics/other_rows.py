"""The rows other than its own that an event reads: for covariates, for a late dose's values, for doses in transit."""

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

import numpy as np

from clinfit.engine.compiler.lanes import Lanes, Reader
from clinfit.engine.kinetics.events import Events
from clinfit.engine.kinetics.transit import MOST_IN_AN_ODE, Feed, Train, trains_of, transit_span
from clinfit.graph import ONE, Node
from clinfit.graph.functions import any_of, is_finite, select
from clinfit.graph.node import Loop
from clinfit.graph.traversal import nodes_under


class Bind(Protocol):
    """Gives the model's expressions their values at the item that a reader points to. Other symbols stay."""

    def __call__(
        self, nodes: Sequence[Node], reader: Reader, state: Mapping[Node, Node] | None = None
    ) -> list[Node]: ...


def _next_records(events: Events, lanes: Lanes) -> np.ndarray:
    """At each record, the turn of the subject's next one, or its own if it is the last."""
    is_record, turn = events.column("is_record") != 0, lanes.turn_of_items().astype(float)
    is_last = events.column("is_last_record")[is_record] != 0
    turn[is_record] = np.where(is_last, turn[is_record], np.roll(turn[is_record], -1))
    return turn


def covariate_rows(events: Events, reader: Reader) -> Reader:
    """Reads the record that ends the current interval, or the one that begins it if values carry forward."""
    lanes, loop = reader.lanes, reader.loop
    if events.field("is_record") is ONE and not events.system.carry_forward:
        return reader
    following = lanes.turn_of_items().astype(float) if events.system.carry_forward else _next_records(events, lanes)
    current = loop.carry(0)
    loop.update(current, select(reader(events.column("is_record") != 0), reader(following), current))
    return lanes.at_turn(loop, current)


def with_values_at_arrival(events: Events, bind: Bind) -> Bind:
    """As NONMEM has it, a dose that arrives after its record's time takes its values from the next record then."""
    if not events.at_arrival:
        return bind
    found: dict[Reader, dict[Node, Node]] = {}

    def bind_late(nodes: Sequence[Node], reader: Reader, state: Mapping[Node, Node] | None = None) -> list[Node]:
        if reader not in found:
            values = bind(list(events.at_arrival.values()), _arrival_rows(events, reader, bind))
            found[reader] = dict(zip(events.at_arrival, values, strict=True))
        return bind(nodes, reader, {**found[reader], **(state or {})})

    return bind_late


def _arrival_rows(events: Events, reader: Reader, bind: Bind) -> Reader:
    lanes, is_record = reader.lanes, events.column("is_record") != 0
    own_turn = lanes.turn_of_items()[is_record][events.column("record").astype(int)].astype(float)
    arrival, is_late = bind([events.arrival, events.is_late], reader)
    search = Loop(lanes.most_turns, reader.loop)
    turn, goes_on = search.carry(reader(own_turn)), search.carry(is_late)
    search.condition = goes_on
    following = lanes.at_turn(search, turn)(_next_records(events, lanes))
    is_earlier = lanes.at_turn(search, following)(events.column("record_time")) < arrival
    search.update(goes_on, is_earlier & (following > turn))
    return lanes.at_turn(reader.loop, search.update(turn, following))


class DosesInTransit:
    """The dose records from the oldest that is still under way to the latest, as a loop over events meets them."""

    def __init__(self, events: Events, reader: Reader, bind: Bind) -> None:
        self.events, self.reader, self.bind = events, reader, bind
        self._latest, self._oldest = reader.loop.carry(-1), reader.loop.carry(0)
        records, self._record = events.records, events.column("record").astype(int)
        self._is_dose = (events.column("is_dose_record") != 0) & (events.compartment[self._record] == 0)
        lanes, items = reader.lanes, np.arange(len(self._record))
        earlier = np.append(-1, np.maximum.accumulate(np.where(self._is_dose, items, -1))[:-1])
        is_own = (earlier >= 0) & (events.subject[earlier] == events.subject) & self._is_dose
        self._earlier_turn = np.where(is_own, lanes.turn_of_items()[earlier], -1.0)
        doses = np.where(records.steady > 0, MOST_IN_AN_ODE, records.is_dose + records.repeats)
        self._most = int(min(np.bincount(records.subject, doses).max(), MOST_IN_AN_ODE))

    def _train_at(self, reader: Reader) -> Train:
        events, records = self.events, self.events.records
        dose, pk = events.dose, events.system.pk
        nodes = [events.field("record_time") + dose.lag, dose.interval, dose.into[0] * dose.bolus, pk["mtt"], pk["n"]]
        start, interval, amount, mtt, n = self.bind(nodes, reader)
        first = reader(np.where(records.steady > 0, -math.inf, 0)[self._record])
        return Train(start, interval, first, reader(records.repeats[self._record]), amount, mtt, n)

    def _records(self, parent: Loop) -> tuple[Loop, Node, Train]:
        records = Loop(self.reader.lanes.most_turns, parent)
        turn = records.carry(self._latest)
        records.condition = turn >= self._oldest
        at_record = self.reader.lanes.at_turn(records, turn)
        records.update(turn, at_record(self._earlier_turn))
        return records, turn, self._train_at(at_record)

    def over(self, begin: Node, end: Node) -> Feed:
        def trains(parent: Loop) -> list[tuple[Loop, Train]]:
            records, _, train = self._records(parent)
            return [(records, train)]

        return Feed(trains, begin, end, self._most, self._follows_on())

    def at_steady_state(self, time: Node) -> Feed:
        """The current record's earlier doses, over the interval before it."""
        train = self._train_at(self.reader)
        return Feed(trains_of(train), time - train.interval, time, self._most)

    def _follows_on(self) -> Node:
        """Whether the doses that were under way at the end of the last interval are all that this one starts with."""
        is_break = (self.events.column("resets") != 0) | (self.events.column("steady") != 0)
        if not is_break.any():
            return ONE
        carried = self.reader.loop.carry(0)
        self.reader.loop.update(carried, self.reader((~is_break).astype(float)))
        return carried

    def move_on(self, end: Node, restarts: Node) -> None:
        """Forget the records whose doses have all arrived by `end`, and take in the current event."""
        reader, loop = self.reader, self.reader.loop
        records, turn, train = self._records(loop)
        oldest = records.carry(self._latest + 1)
        is_under_way = end - train.start - train.last * train.interval < transit_span(train.mtt, train.n)
        oldest = records.update(oldest, select(is_under_way, turn, oldest))
        own_turn = reader(reader.lanes.turn_of_items().astype(float))
        loop.update(self._oldest, select(restarts, own_turn, oldest))
        loop.update(self._latest, select(reader(self._is_dose.astype(float)), own_turn, self._latest))


def _may_be_blank(node: Node) -> bool:
    """A column, or one that is blank on some rows by a condition. A simulated column comes in as an effect."""
    if node.op == "select":
        return node.args[2].op == "constant" and math.isnan(node.args[2].detail)
    return node.op == "symbol" and node.detail[0] in ("column", "effect")


class CarriedValues:
    """The values of `previous(...)` in a loop over events. Only a row hands them on."""

    def __init__(self, events: Events, reader: Reader) -> None:
        self.events, self.reader = events, reader
        self.values = {leaf: reader.loop.carry(0) for leaf in events.system.carried}
        # An interval that takes its covariates from the row that begins it has that row's `previous` too.
        is_older = events.system.carry_forward
        self.over_interval = {leaf: reader.loop.carry(0) for leaf in self.values} if is_older else self.values

    def hand_on(self, bind: Bind, state: Mapping[Node, Node]) -> None:
        """A row is passed over where a blank leaves it no value."""
        loop, [is_row] = self.reader.loop, bind([self.events.field("reports")], self.reader)
        for leaf, carried in self.values.items():
            node = self.events.system.carried[leaf]
            read = [part for part in nodes_under([node]) if part.op != "constant" and _may_be_blank(part)]
            value, *cells = bind([node, *read], self.reader, state)
            is_blank = ~is_finite(value) & any_of(~is_finite(cell) for cell in cells)
            loop.update(carried, select(is_row & ~is_blank, value, carried))
            if (older := self.over_interval[leaf]) is not carried:
                loop.update(older, select(is_row, carried, older))
