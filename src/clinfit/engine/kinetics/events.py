"""Records unfolded into events: each record, each repeat of a dose, and each start and end that a lag or an infusion
puts between records. Their times are expressions, since a lag or a duration may be a parameter.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from clinfit.engine.kinetics.dose_clock import LAST_DOSE, SINCE_DOSE
from clinfit.engine.kinetics.system import System
from clinfit.graph import ONE, ZERO, Node, as_node, evaluate, symbol, symbols_in
from clinfit.graph.functions import equal, floor, maximum, select
from clinfit.language.expressions import DATA_SYMBOLS, cell_reader, is_data
from clinfit.records.records import Delivery, Records, row_error
from clinfit.support.errors import did_you_mean
from clinfit.tables import Table

MOST_EVENTS = 10_000_000
MOST_DOSES_OF_A_RECORD = 100_000
# At steady state, how many intervals an estimated lag and duration may span. A given infusion adds twice its own.
PENDING_INTERVALS = 4

_TIE = 1e-11  # times this close, as a share of the whole timeline, are one time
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
    is_named = records.is_dose | (records.switch != 0)
    labels, codes = np.unique(records.compartment[is_named], return_inverse=True)
    numbers = np.zeros(len(records), dtype=int)
    numbers[is_named] = np.array([known.get(label.casefold(), -1) for label in labels], dtype=int)[codes]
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
        return as_node(values[0]) if (values == values[0]).all() else symbol("known", ("event", name))

    def column(self, name: str) -> np.ndarray:
        return np.asarray(self._fields[name], dtype=float)

    def value_of(self, leaf: Node, of_row: Callable[[Node], np.ndarray]) -> np.ndarray:
        kind, name = leaf.detail
        return self.column(name[1]) if kind == "known" and name[0] == "event" else of_row(leaf)[self.row]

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
        # Other records borrow the latest dose's values, so that what is constant over doses is seen to be constant.
        positions = np.arange(len(records))
        latest = np.maximum.accumulate(
            np.where(records.is_dose, positions, records.is_dose.argmax() * (positions == 0))
        )
        following = np.minimum.accumulate(np.where(records.is_dose, positions, len(records) - 1)[::-1])[::-1]
        source = np.where((records.subject[latest] == records.subject) | ~records.is_dose[following], latest, following)
        codes = self.compartment * records.is_dose * len(Delivery) + self._delivery
        routes, route = np.unique(codes[source], return_inverse=True)
        self._fields = {name: getattr(records, name)[source] for name in ("amount", "rate", "duration", "interval")}
        self._fields["route"] = route
        described = [self._route(*divmod(int(code), len(Delivery)), codes == code) for code in routes]

        def chosen(values: tuple[Node, ...]) -> Node:
            node = values[0]
            for number, value in enumerate(values[1:], start=1):
                node = select(equal(self.field("route"), number), value, node)
            return node

        lag, duration, bolus, rate, *into = map(chosen, zip(*described, strict=True))
        self.dose = Dose(into, lag, duration, bolus, rate, self.field("interval"))
        self._has_lag = np.array([route[0] is not ZERO for route in described])[route] & records.is_dose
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

        def changes(leaf: Node) -> bool:
            if leaf.detail[0] == "effect":
                return not leaf.detail[1].endswith(f"|{self.table.roles.subject})")
            return bool((np.diff(self._cells(leaf)[records.row]) != 0)[is_same_subject].any())

        late = {
            key: symbol("at arrival", key)
            for key, node in stated.items()
            if key[0] != "lag" and any(map(changes, symbols_in([node], "effect", *DATA_SYMBOLS)))
        }
        return stated | late, {leaf: stated[key] for key, leaf in late.items()}

    def _deliveries(self) -> np.ndarray:
        """With RATE -2 and no `dur` line, the duration is the table's. A `release` line takes the boluses."""
        records = self.records

        def has(statement: str) -> np.ndarray:
            stated = [(statement, name) in self.system.dosing for name in self.system.compartments]
            return np.array([*stated, False])[self.compartment]

        is_given = (records.delivery == Delivery.MODELLED_DURATION) & (records.duration > 0)
        is_released = records.is_dose & ~records.is_endless & (records.delivery == Delivery.BOLUS) & has("release")
        kinds = [Delivery.GIVEN_DURATION, Delivery.RELEASED]
        return np.select([is_given & ~has("dur"), is_released], kinds, records.delivery).astype(int)

    def _route(self, number: int, code: int, chosen: np.ndarray) -> list[Node]:
        """The lag, duration, bolus, rate and target of doses into one compartment by one kind of delivery."""
        name, stated, delivery = self.system.compartments[number], self._stated, Delivery(code)
        modelled = stated.get(("release", name), ZERO)
        if delivery in MODELLED:
            statement, flag = MODELLED[delivery]
            if (statement, name) not in stated:
                reason = (
                    f"RATE {flag} leaves this infusion to the model, which has no `{statement}({name}) = ...` line."
                )
                self._refuse(chosen, "RATE", reason)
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

    def _opens_epoch(self) -> np.ndarray:
        records = self.records
        return (np.diff(records.subject, prepend=-1) != 0) | records.is_reset | (records.steady == 1)

    def _epochs(self) -> tuple[np.ndarray, np.ndarray]:
        """For each record, the last time before the next restart, and a shift that puts restarts on one timeline."""
        records = self.records
        is_new_subject = np.diff(records.subject, prepend=-1) != 0
        opens = self._opens_epoch()
        epoch = np.cumsum(opens) - 1
        first, last = records.time[opens], records.time[np.append(opens[1:], True)]
        lengths = last - first + max(np.ptp(records.time), 1e-100) / 100
        begins = np.cumsum(lengths) - lengths
        begins -= np.maximum.accumulate(np.where(is_new_subject[opens], begins, 0))
        shift = begins - first if opens.sum() > is_new_subject.sum() else 0 * first
        return last[epoch], shift[epoch]

    def _until_turned_off(self, horizon: np.ndarray) -> np.ndarray:
        """Turning a compartment off ends its infusions and lagged doses, so their horizon comes sooner."""
        records = self.records
        epoch, positions = np.cumsum(self._opens_epoch()), np.arange(len(records))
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
        counts = self._known(self.dose.pending(self.dose.lag + self.dose.duration))
        if counts is None:
            given = np.where(records.rate > 0, records.amount / records.rate, records.duration)
            counts = PENDING_INTERVALS + np.ceil(2 * given / records.interval)
        return np.where((records.steady > 0) & ~records.is_endless, np.nan_to_num(counts), 0)

    def _unfold(self) -> None:
        records = self.records
        horizon, shift = self._epochs()
        horizon = self._until_turned_off(horizon) if self.switched else horizon
        gives = records.is_dose & ~records.is_endless
        with np.errstate(all="ignore"):
            earlier = self._earlier_doses()
            in_time = np.floor((horizon - records.time) / records.interval)
        repeats = np.where(records.repeats > 0, np.minimum(records.repeats, in_time), 0)
        doses = gives * (earlier + 1 + repeats)
        too_many = f"a record is limited to {MOST_DOSES_OF_A_RECORD:,} doses. Use SS for so long a history."
        self._refuse(doses > MOST_DOSES_OF_A_RECORD, "ADDL", too_many)
        self._refuse(np.cumsum(1 + 2 * doses) > MOST_EVENTS, "ADDL", f"a table is limited to {MOST_EVENTS:,} events.")

        # Each record is followed by a start and an end for each of its doses; those that do nothing are then dropped.
        # The dose clock also needs the moment at which a lagged repeat is given.
        has_clock = any(leaf.detail[1] in self.table.names for leaf in (SINCE_DOSE, LAST_DOSE))
        phases = 3 if has_clock else 2
        counts = 1 + phases * doses.astype(int)
        record = np.repeat(np.arange(len(records)), counts)
        place = np.arange(len(record)) - (np.cumsum(counts) - counts)[record]
        is_record = place == 0
        number = np.where(is_record, 0, (place - 1) // phases - earlier[record])  # of the dose; the record's own is 0
        phase = np.where(is_record, -1, (place - 1) % phases)
        is_prompt = (gives & ~self._has_lag)[record]
        starts = np.where(is_record, is_prompt, (phase == 0) & ((number > 0) | ~is_prompt))
        ends = (phase == 1) & (self._delivery[record] != Delivery.BOLUS)
        is_given = np.where(is_prompt, starts, (is_record & gives[record]) | ((phase == 2) & (number > 0)))
        kept = np.flatnonzero(is_record | starts | ends | is_given)
        record, is_record, number, phase = (values[kept] for values in (record, is_record, number, phase))
        starts, ends, is_given = starts[kept], ends[kept], is_given[kept]
        is_next_known = np.append(np.diff(records.subject) == 0, False)
        fields = {name: values[record] for name, values in self._fields.items()} | {
            "record": record,
            "is_record": is_record,
            "is_last_record": ~is_next_known[record],
            "reports": is_record & records.reports[record],
            "is_dose_record": is_record & records.is_dose[record],
            "resets": is_record & records.is_reset[record],
            "steady": is_record * records.steady[record],
            "starts": starts,
            "ends": ends,
            "is_given": is_given,
            "is_undelayed": is_record | ((phase == 2) & is_given),
            "number": number,
            "earlier_doses": earlier[record],
            "record_time": records.time[record],
            "horizon": horizon[record],
            "shift": shift[record],
        }
        if self.switched:
            fields |= {"switch": is_record * records.switch[record], "compartment": self.compartment[record]}
        self._fields, self.row, self.subject = fields, records.row[record], records.subject[record]
        self._tie = _TIE * max(np.abs(horizon + shift).max(), np.abs(records.time).max())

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
        order = np.lexsort((keys, self.subject))
        if happens is not None:
            order = order[happens[order] != 0]
        if not np.array_equal(order, np.arange(len(self.row))):
            self._fields = {name: values[order] for name, values in self._fields.items()}
            self.row, self.subject = self.row[order], self.subject[order]
