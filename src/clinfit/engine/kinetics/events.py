"""Records unfolded into events: each record, each repeat of a dose, and each start and end that a lag or an infusion
puts between records. Their times are expressions, since a lag or a duration may be a parameter.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from clinfit.engine.kinetics.dose_clock import LAST_DOSE, SINCE_DOSE
from clinfit.engine.kinetics.epochs import opens_epoch, timeline
from clinfit.engine.kinetics.system import System
from clinfit.graph import ONE, ZERO, Node, as_node, evaluate, symbol, symbols_in
from clinfit.graph.functions import equal, floor, maximum, select
from clinfit.language.expressions import DATA_SYMBOLS, cell_reader, is_data
from clinfit.records.records import Delivery, Records, row_error
from clinfit.support.arrays import changes, compact, is_uniform, repeated, taken, uniform
from clinfit.support.errors import did_you_mean
from clinfit.tables import Table

MOST_EVENTS = 10_000_000
MOST_DOSES_OF_A_RECORD = 100_000
# At steady state, how many intervals an estimated lag and duration may span. A given infusion adds twice its own.
PENDING_INTERVALS = 4

MODELLED = {Delivery.MODELLED_RATE: ("rate", -1), Delivery.MODELLED_DURATION: ("dur", -2)}


@dataclass(frozen=True)
class Dose:
    """The dose that an event belongs to, after bioavailability."""

    into: list[Node]  # for each compartment, whether it is the one dosed
    lag: Node
    duration: Node
    bolus: Node  # 0 for an infusion
    rate: Node  # 0 for a bolus
    interval: Node

    def pending(self, delay: Node) -> Node:
        """At steady state, how many earlier doses have yet to reach a point `delay` after their own time."""
        return ZERO if delay is ZERO else select(self.interval > 0, maximum(-floor(-delay / self.interval) - 1, 0), 0)


def compartment_numbers(records: Records, names: list[str]) -> np.ndarray:
    """The compartment that each record would dose or switch, from 0; -1 where the model has no such one."""
    known = {name.casefold(): i for i, name in enumerate(names)} | {str(i + 1): i for i in range(len(names))}
    named = np.flatnonzero(records.is_dose | (records.switch != 0))
    labels, codes = np.unique(compact(taken(records.compartment, named)), return_inverse=True)
    numbers = np.zeros(len(records), dtype=np.int16)
    numbers[named] = np.array([known.get(label.casefold(), -1) for label in labels], dtype=int)[codes]
    return numbers


class Events:
    """Each subject's events. They are in their true order if `is_ordered`; otherwise `sort_key` gives it."""

    def __init__(self, records: Records, system: System, table: Table) -> None:
        self.system, self.table, self.records = system, table, records
        self._cells = cell_reader(table)
        self._fields: dict[str, np.ndarray] = {}
        self.row = records.row
        self.compartment = self._compartment_numbers()
        starts_off = [system.compartments.index(name) for name in system.starts_off]
        self.switched = sorted({*self.compartment[records.switch < 0].tolist(), *starts_off})  # those ever off
        self._refuse_switches_without_closed_form()
        self._delivery = self._deliveries()
        self._refuse_what_transit_lacks()
        self._stated, self.at_arrival = self._dose_statements()
        self._describe_doses()
        self._unfold()
        self._time_events()
        self._sort()

    def field(self, name: str) -> Node:
        """One of the events' own columns; a constant if it is one, so that the rules it guards fold away."""
        values = self._fields[name]
        return as_node(values[0]) if is_uniform(values) else symbol("known", ("event", name))

    def column(self, name: str) -> np.ndarray:
        values = self._fields[name]
        return uniform(compact(values).astype(float, copy=False), len(values))

    def value_of(self, leaf: Node, of_row: Callable[[Node], np.ndarray]) -> np.ndarray:
        kind, name = leaf.detail
        if kind == "known" and name[0] == "event":
            return self.column(name[1])
        return of_row(leaf) if self.are_the_rows else of_row(leaf)[self.row]

    @property
    def are_the_rows(self) -> bool:
        """Whether the events are the table's rows, each once and in their order."""
        return len(self.row) == len(self.table) and bool((self.row[1:] > self.row[:-1]).all())

    def _known(self, node: Node) -> np.ndarray | None:
        if not is_data(node):
            return None
        return np.broadcast_to(evaluate([node], lambda leaf: self.value_of(leaf, self._cells))[0], len(self.row))

    def _describe_doses(self) -> None:
        records = self.records
        if not self.system.compartments:
            self._fields = {name: getattr(records, name) for name in ("amount", "interval")}
            self.dose, self._has_lag = Dose([], ZERO, ZERO, ZERO, ZERO, ZERO), records.is_dose
            return
        doses = np.flatnonzero(records.is_dose) if records.is_dose.any() else np.zeros(1, dtype=int)
        codes = self.compartment[doses].astype(int) * records.is_dose[doses] * len(Delivery) + self._delivery[doses]
        routes, first, route = np.unique(codes, return_index=True, return_inverse=True)
        of_doses = {name: taken(getattr(records, name), doses) for name in ("amount", "rate", "duration", "interval")}
        # Other records borrow the latest dose's values, so that what is constant over doses is seen to be constant.
        spans = _spans_of_doses(records, doses)
        self._fields = {name: repeated(values, spans) for name, values in (of_doses | {"route": route}).items()}
        described = [
            self._route(*divmod(int(code), len(Delivery)), records.row[position])
            for code, position in zip(routes, doses[first], strict=True)
        ]

        def chosen(values: tuple[Node, ...]) -> Node:
            node = values[0]
            for number, value in enumerate(values[1:], start=1):
                node = select(equal(self.field("route"), number), value, node)
            return node

        lag, duration, bolus, rate, *into = map(chosen, zip(*described, strict=True))
        self.dose = Dose(into, lag, duration, bolus, rate, self.field("interval"))
        self._has_lag = repeated(np.array([each[0] is not ZERO for each in described])[route], spans) & records.is_dose
        for name, node in (("lag", lag), ("duration", duration), ("bioavailable amount", bolus)):
            if (values := self._known(node)) is not None:
                self._refuse(records.is_dose & (values < 0), "AMT", f"this dose's {name} is negative.")
        if (rates := self._known(rate)) is not None:
            self._refuse(
                records.is_dose & (np.isinf(rates) | (rates < 0)), "RATE", "the model gives this infusion no duration."
            )

    def _refuse(self, wrong: np.ndarray, column: str, reason: str) -> None:
        if wrong.any():
            raise row_error(self.table, self.records.row[wrong.argmax()], column, reason)

    def _compartment_numbers(self) -> np.ndarray:
        names = self.system.compartments
        numbers = compartment_numbers(self.records, names)
        if (unknown := (self.records.is_dose | (self.records.switch < 0)) & (numbers < 0)).any():
            label = self.records.compartment[unknown.argmax()]
            listed = ", ".join(f"{i} {name}" for i, name in enumerate(names, start=1))
            reason = f"there is no compartment `{label}`; the model has {listed}.{did_you_mean(label, names)}"
            self._refuse(unknown, "CMT", reason)
        return numbers

    def _refuse_switches_without_closed_form(self) -> None:
        names = self.system.compartments
        if self.system.has_closed_form and "peripheral" in names:
            is_exchanging = (self.records.switch < 0) & (self.compartment >= names.index("central"))
            reason = "`pk` cannot turn off a compartment that exchanges with another. Write the model with `d/dt`."
            self._refuse(is_exchanging, "CMT", reason)

    def _refuse_what_transit_lacks(self) -> None:
        if "mtt" in self.system.pk:
            records, is_first = self.records, self.compartment == 0
            reason = "transit absorption takes a dose all at once. Give an infusion the CMT of `central`, which is 2."
            self._refuse(is_first & records.is_dose & (records.delivery != Delivery.BOLUS), "RATE", reason)
            self._refuse(records.switch < 0, "CMT", "no compartment can be turned off under transit absorption.")

    def _dose_statements(self) -> tuple[dict[tuple[str, str], Node], dict[Node, Node]]:
        """The statements, with a symbol for each whose value NONMEM may take from a later row; and their meanings."""
        records, stated = self.records, self.system.dosing
        is_ever_late = records.repeats.any() or any(kind == "lag" for kind, _ in stated)
        if not (self.table.follows_nonmem and is_ever_late) or "mtt" in self.system.pk:
            return stated, {}
        is_same_subject = np.diff(records.subject) == 0

        def varies(leaf: Node) -> bool:
            if leaf.detail[0] == "effect":
                return not leaf.detail[1].endswith(f"|{self.table.roles.subject})")
            return bool((np.diff(self._cells(leaf)[records.row]) != 0)[is_same_subject].any())

        late = {
            key: symbol("at arrival", key)
            for key, node in stated.items()
            if key[0] != "lag" and any(map(varies, symbols_in([node], "effect", *DATA_SYMBOLS)))
        }
        return stated | late, {leaf: stated[key] for key, leaf in late.items()}

    def _deliveries(self) -> np.ndarray:
        """Each record's `Delivery`. RATE -2 with no `dur` line takes the table's DUR; `release` takes the boluses."""
        records = self.records
        if not self.system.dosing and not compact(records.duration).any():
            return uniform(compact(records.delivery).astype(int), len(records))

        def has(statement: str) -> np.ndarray:
            stated = [(statement, name) in self.system.dosing for name in self.system.compartments]
            return np.array([*stated, False])[self.compartment]

        is_given = (records.delivery == Delivery.MODELLED_DURATION) & (records.duration > 0)
        is_released = records.is_dose & ~records.is_endless & (records.delivery == Delivery.BOLUS) & has("release")
        kinds = [Delivery.GIVEN_DURATION, Delivery.RELEASED]
        return np.select([is_given & ~has("dur"), is_released], kinds, records.delivery).astype(int)

    def _route(self, number: int, code: int, first_row: int) -> list[Node]:
        """The lag, duration, bolus, rate and target of doses into one compartment by one kind of delivery."""
        name, stated, delivery = self.system.compartments[number], self._stated, Delivery(code)
        modelled = stated.get(("release", name), ZERO)
        if delivery in MODELLED:
            statement, flag = MODELLED[delivery]
            if (statement, name) not in stated:
                reason = (
                    f"RATE {flag} leaves this infusion to the model, which has no `{statement}({name}) = ...` line."
                )
                raise row_error(self.table, first_row, "RATE", reason)
            modelled = stated[statement, name]
        amount = stated.get(("f", name), ONE) * self.field("amount")
        lag = stated.get(("lag", name), ZERO)
        into = [as_node(i == number) for i in range(len(self.system.compartments))]
        if delivery is Delivery.BOLUS:
            return [lag, ZERO, amount, ZERO, *into]
        if delivery in (Delivery.GIVEN_RATE, Delivery.MODELLED_RATE):  # bioavailability shortens the infusion
            rate = self.field("rate") if delivery is Delivery.GIVEN_RATE else modelled
            return [lag, amount / rate, ZERO, rate, *into]
        duration = self.field("duration") if delivery is Delivery.GIVEN_DURATION else modelled
        return [lag, duration, ZERO, amount / duration, *into]

    def _until_turned_off(self, horizon: np.ndarray) -> np.ndarray:
        """Each record's horizon, cut short where turning a compartment off ends its infusions and lagged doses."""
        records = self.records
        epoch, positions = np.cumsum(opens_epoch(records)), np.arange(len(records))
        last_repeat = records.time + records.repeats * records.interval
        for number in self.switched:
            is_here = self.compartment == number
            if not len(offs := np.flatnonzero(is_here & (records.switch < 0))):
                continue
            off = offs[np.minimum(np.searchsorted(offs, positions), len(offs) - 1)]
            is_cut = is_here & records.is_dose & (off > positions) & (epoch[off] == epoch)
            is_pending = (records.repeats > 0) & (last_repeat >= records.time[off])
            unclear = (
                "a negative CMT turns this compartment off while repeats are due. NONMEM cancels them, and rxode2 "
                "gives them. End ADDL before that row, and put any later doses on a row after it."
            )
            self._refuse(is_cut & is_pending & (not self.system.follows_nonmem), "ADDL", unclear)
            horizon = np.where(is_cut, records.time[off], horizon)
        return horizon

    def _earlier_doses(self) -> np.ndarray:
        """For each record, how many of the doses that made its steady state may still start or end after it."""
        records = self.records
        if not compact(records.steady).any():
            return uniform(0.0, len(records))
        counts = self._known(self.dose.pending(self.dose.lag + self.dose.duration))
        if counts is None:
            given = np.where(records.rate > 0, records.amount / records.rate, records.duration)
            counts = PENDING_INTERVALS + np.ceil(2 * given / records.interval)
        return np.where((records.steady > 0) & ~records.is_endless, np.nan_to_num(counts), 0)

    def _unfold(self) -> None:
        records = self.records
        horizon, shift, self._tie = timeline(records)
        horizon = self._until_turned_off(horizon) if self.switched else horizon
        gives = records.is_dose & ~records.is_endless
        with np.errstate(all="ignore"):
            earlier = self._earlier_doses()
        self._fields |= {
            "record": np.arange(len(records), dtype=np.int32),
            "is_last_record": np.roll(changes(records.subject), -1),
            "earlier_doses": earlier,
            "record_time": records.time,
            "horizon": horizon,
            "shift": shift,
        }
        if self.switched:
            self._fields["compartment"] = self.compartment
        always, self.subject = uniform(True, len(records)), records.subject
        own = {
            "is_record": always,
            "reports": records.reports,
            "is_dose_record": records.is_dose,
            "resets": records.is_reset,
            "steady": records.steady,
            "switch": records.switch,
            "starts": gives & ~self._has_lag,
            "ends": uniform(False, len(records)),
            "is_given": gives,
            "is_undelayed": always,
            "number": uniform(0.0, len(records)),
        }
        after, between = self._between_records(np.flatnonzero(gives), earlier, horizon)
        if len(after):
            self._take(np.insert(self._fields["record"], after + 1, after))
            own = {name: np.insert(values, after + 1, between.get(name, 0)) for name, values in own.items()}
        self._fields |= own

    def _between_records(
        self, gives: np.ndarray, earlier: np.ndarray, horizon: np.ndarray
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """The events that the records at `gives` bring after them: each one's record, and its fields that are not 0."""
        records = self.records
        with np.errstate(all="ignore"):
            in_time = np.floor((horizon[gives] - records.time[gives]) / records.interval[gives])
        repeats = records.repeats[gives]
        doses = earlier[gives] + 1 + np.where(repeats > 0, np.minimum(repeats, in_time), 0)
        too_many = f"a record is limited to {MOST_DOSES_OF_A_RECORD:,} doses. Use SS for so long a history."
        for position in gives[doses > MOST_DOSES_OF_A_RECORD][:1]:
            raise row_error(self.table, records.row[position], "ADDL", too_many)
        if len(records) + 2 * doses.sum() > MOST_EVENTS:
            counts = 1 + 2 * np.bincount(gives, doses, len(records))
            self._refuse(np.cumsum(counts) > MOST_EVENTS, "ADDL", f"a table is limited to {MOST_EVENTS:,} events.")
        is_whole = (doses == 1) & ~self._has_lag[gives] & (self._delivery[gives] == Delivery.BOLUS)
        gives, doses = gives[~is_whole], doses[~is_whole]

        # Each dose has a start and an end; those that do nothing are then dropped.
        # The dose clock also needs the moment at which a lagged repeat is given.
        has_clock = any(leaf.detail[1] in self.table.names for leaf in (SINCE_DOSE, LAST_DOSE))
        phases = 3 if has_clock else 2
        counts = phases * doses.astype(int)
        record = np.repeat(gives, counts)
        dose, phase = np.divmod(np.arange(len(record)) - np.repeat(np.cumsum(counts) - counts, counts), phases)
        number, has_lag = dose - earlier[record], self._has_lag[record]  # the record's own dose has the number 0
        starts = (phase == 0) & ((number > 0) | has_lag)
        ends = (phase == 1) & (self._delivery[record] != Delivery.BOLUS)
        is_given = np.where(has_lag, (phase == 2) & (number > 0), starts)
        fields = {"starts": starts, "ends": ends, "is_given": is_given, "is_undelayed": is_given & has_lag}
        kept = np.flatnonzero(starts | ends | is_given)
        return record[kept], {name: values[kept] for name, values in (fields | {"number": number}).items()}

    def _take(self, positions: np.ndarray) -> None:
        self._fields = {name: taken(values, positions) for name, values in self._fields.items()}
        self.row, self.subject = self.row[positions], self.subject[positions]

    def _time_events(self) -> None:
        dose, number, is_record = self.dose, self.field("number"), self.field("is_record")
        lag = select(self.field("is_undelayed"), 0, dose.lag)
        delay = lag + select(self.field("ends"), dose.duration, 0)
        self._due = self.field("record_time") + number * dose.interval
        self.time = self._due + delay
        # At a tie, a lagged dose arrives before an observation, and a prompt repeat after it.
        nudge = select(lag > 0, -self._tie, self._tie * (number > 0))
        nudged, self.arrival = self.time + nudge, self._due + lag + nudge
        self.is_late = (number > 0) | ((lag > 0) & (number >= 0))
        is_pending = select(number < 0, -number <= dose.pending(delay), 1)
        self.happens = is_record | ((nudged <= self.field("horizon")) & is_pending)
        on_time = select(self.happens, maximum(nudged, self.field("record_time")), self.field("horizon"))
        self.sort_key = on_time + self.field("shift")

    def _sort(self) -> None:
        keys, happens = self._known(self.sort_key), self._known(self.happens)
        self.is_ordered = keys is not None
        if keys is None:  # a near order makes the sort at run time short
            keys = self._known(maximum(self._due, self.field("record_time")) + self.field("shift"))
        assert keys is not None
        is_in_place = ((keys[1:] >= keys[:-1]) | changes(self.subject)[1:]).all()
        if not is_in_place or (happens is not None and not compact(happens).all()):
            order = np.lexsort((keys, self.subject))
            self._take(order if happens is None else order[happens[order] != 0])


def _spans_of_doses(records: Records, doses: np.ndarray) -> np.ndarray:
    """How many records go with each dose: those up to the next, and any before it since the last dose's subject."""
    subject_ends = np.append(np.flatnonzero(changes(records.subject)), len(records))
    ends = np.minimum(subject_ends[np.searchsorted(subject_ends, doses[:-1], "right")], doses[1:])
    return np.diff(ends, prepend=0, append=len(records))
