"""The rules of dosing records, as one turn of a loop over events. Closed forms and ODEs both run through it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from clinfit.engine.compiler.lanes import Lanes, Reader
from clinfit.engine.kinetics.dose_clock import DoseClock, after_dose
from clinfit.engine.kinetics.dynamics import ClosedForm, Dynamics, Integrated, added, chosen
from clinfit.engine.kinetics.events import Dose, Events
from clinfit.engine.kinetics.linear import fault_if_negative
from clinfit.engine.kinetics.other_rows import Bind as Bind
from clinfit.engine.kinetics.other_rows import (
    CarriedValues,
    DosesInTransit,
    covariate_rows,
    with_values_at_arrival,
)
from clinfit.engine.kinetics.system import TIME, System, amount_in
from clinfit.engine.kinetics.transit import Feed, ThroughTransit, has_transit, past_the_depot
from clinfit.graph import ZERO, Node, as_node, symbols_in
from clinfit.graph.functions import equal, is_finite, select
from clinfit.graph.loops import Buffer, ranked, sort_turns
from clinfit.graph.matrices import Vector
from clinfit.graph.node import Loop

# Whether each compartment is on, by its number. Those that no record turns off are left out.
Switches = dict[int, Node]


@dataclass(frozen=True)
class Interval:
    """The time from the event before to the current one, within which a hazard needs the amounts."""

    reader: Reader  # at the record whose covariates hold over it
    dynamics: Dynamics
    state: Vector  # at its start
    infusions: Vector
    start: Node
    length: Node  # 0 where the event restarts the system
    values: Callable[[Sequence[Node]], list[Node]]  # binds expressions over it, but for the time and the amounts


@dataclass(frozen=True)
class Scan:
    reader: Reader  # at the current event
    state: dict[Node, Node]  # the time, each amount just before the event's own dose, and each `previous(...)`
    fault: Node  # NaN after a failed solve or an impossible parameter, else 0
    interval: Interval | None  # None where there are no compartments


def scan_events(
    events: Events, lanes: Lanes, bind: Bind, parent: Loop, observed: Sequence[Node], beside: Reader | None = None
) -> Scan:
    """`observed` lists the states that responses read, which a solver keeps accurate to lower levels.

    With `beside`, the scan shares the loop, and so the order of events, of the scan that has this reader.
    """
    bind_dose = with_values_at_arrival(events, bind)
    reader = beside or _in_true_order(events, lanes, bind_dose, parent)
    loop, system, carried = reader.loop, events.system, CarriedValues(events, reader)
    if not system.compartments:
        carried.hand_on(bind, carried.values)
        return Scan(reader, carried.values, ZERO, None)
    observed = [*observed, *symbols_in(system.carried.values(), "state")]

    def field(name: str) -> Node:
        return bind([events.field(name)], reader)[0]

    whole_dose = _bound_dose(events.dose, bind_dose, reader)
    transit = DosesInTransit(events, reader, bind) if has_transit(system) else None
    dose = whole_dose if transit is None else past_the_depot(whole_dose)
    time, happens = bind_dose([events.time, events.happens], reader)
    resets, steady, starts, ends = map(field, ("resets", "steady", "starts", "ends"))
    restarts = resets | equal(steady, 1)
    first_on = {number: as_node(system.compartments[number] not in system.starts_off) for number in events.switched}
    was_on = {number: loop.carry(value) for number, value in first_on.items()}
    is_on, stays_on = _switched(was_on, first_on, dose, field, (happens & starts) | (steady > 0))
    for number, switch in was_on.items():
        loop.update(switch, stays_on[number])
    first_time = events.column("record_time")[lanes.first_item]
    first_time = lanes.of_subject(first_time if system.follows_nonmem else np.minimum(first_time, 0))
    now = loop.carry(first_time)
    loop.update(now, select(happens, time, now))
    length = select(happens & ~restarts, time - now, 0)
    covariates, clock = covariate_rows(events, reader), DoseClock(loop, field, time, happens)

    def within_interval(nodes: Sequence[Node]) -> list[Node]:
        return clock.over_interval(bind(nodes, covariates, carried.over_interval))

    def at_steady_state(nodes: Sequence[Node]) -> list[Node]:
        return clock.at_steady_state(bind(nodes, reader, carried.values))

    def before_any_dose(nodes: Sequence[Node]) -> list[Node]:
        return after_dose(bind(nodes, reader, carried.values), ZERO, ZERO, ZERO)

    def initial_at(source: Reader, when: Node, earlier: Mapping[Node, Node]) -> Vector:
        values = bind([system.initial.get(name, ZERO) for name in system.compartments], source, earlier)
        return over_interval.state_of(over_interval.at_time(values, when))

    feed = None if transit is None else transit.over(now, now + length)
    over_interval = dynamics_of(system, within_interval, dose, loop, observed, feed, was_on)
    at_first = initial_at(lanes.at_turn(lanes.blocks, ZERO), first_time, dict.fromkeys(system.carried, ZERO))
    before = [loop.carry(value) for value in at_first]
    running = [ZERO if into * dose.rate is ZERO else loop.carry(0) for into in dose.into]

    interval = Interval(covariates, over_interval, before, running, now, length, within_interval)
    state = over_interval.advance(before, running, now, length, loop)
    state, initial = _where_on(was_on, state), initial_at(reader, time, carried.values)
    state, infusions = chosen(restarts, initial, state), chosen(restarts, [ZERO] * len(running), running)
    if steady is not ZERO:
        feed = None if transit is None else transit.at_steady_state(time)
        at_record = dynamics_of(system, at_steady_state, dose, loop, observed, feed, is_on)
        settled, still_running = _steady_state(at_record, dose, initial, time, steady > 0)
        baseline = initial
        if (events.column("steady") == 2).any():  # it adds only what its doses give
            adds, none = equal(steady, 2), Dose([ZERO] * len(initial), ZERO, ZERO, ZERO, ZERO, dose.interval)
            undosed = [ZERO] * len(initial)
            if not system.empties_without_doses:
                at_rest = dynamics_of(system, before_any_dose, none, loop, observed, None, is_on)
                undosed, _ = _steady_state(at_rest, none, initial, time, adds)
            baseline = chosen(adds, undosed, initial)
        state = chosen(steady > 0, added(state, [a - b for a, b in zip(settled, baseline, strict=True)]), state)
        infusions = added(infusions, [select(steady > 0, into * still_running, 0) for into in dose.into])
    if transit is not None:
        transit.move_on(now + length, restarts)

    state, infusions = _where_on(is_on, state), _where_on(stays_on, infusions)
    dosed = added(state, over_interval.state_of([select(happens & starts & into, dose.bolus, 0) for into in dose.into]))
    change = select(happens & starts, dose.rate, select(happens & ends, -dose.rate, 0))
    for amount, value in zip(before, _where_on(stays_on, dosed), strict=True):
        loop.update(amount, value)
    for rate, value, into in zip(running, infusions, dose.into, strict=True):
        if rate is not ZERO:
            loop.update(rate, value + select(into, change, 0))

    shown = over_interval.amounts(dosed if system.follows_nonmem else state)
    values = {TIME: time, **dict(zip(map(amount_in, system.compartments), shown, strict=True)), **carried.values}
    carried.hand_on(bind, values)
    parameter_fault = fault_if_negative(bind(list(system.pk.values()), reader, carried.values))
    fault = _dose_fault(events, whole_dose, field, loop) + parameter_fault + over_interval.fault(state)
    return Scan(reader, values, fault, interval)


def dynamics_of(
    system: System,
    bind: Callable[[Sequence[Node]], list[Node]],
    dose: Dose,
    loop: Loop,
    observed: Sequence[Node],
    feed: Feed | None,
    switches: Switches,
) -> Dynamics:
    """A system's closed form or solver, with its expressions as `bind` gives them."""
    if system.has_closed_form:
        pk = dict(zip(system.pk, bind(list(system.pk.values())), strict=True))
        return ClosedForm(system, pk, dose, loop) if feed is None else ThroughTransit(system, pk, dose, loop, feed)
    slopes = bind(list(system.slopes.values()))
    if feed is not None:
        slopes[0] += feed.arrival_rate(loop)
    return Integrated(system, _where_on(switches, slopes), observed, loop)


def _switched(
    was_on: Switches, first_on: Switches, dose: Dose, field: Callable[[str], Node], doses: Node
) -> tuple[Switches, Switches]:
    """Which compartments are on at an event, and which just after it, since a row is observed before it empties one."""
    is_on, stays_on = {}, {}
    for number, before in was_on.items():
        switch = select(equal(field("compartment"), number), field("switch"), 0)
        is_on[number] = select(field("resets"), first_on[number], before) | (doses & dose.into[number]) | (switch > 0)
        stays_on[number] = is_on[number] & ~(switch < 0)
    return is_on, stays_on


def _where_on(switches: Switches, values: Vector) -> Vector:
    return [select(switches[number], value, 0) if number in switches else value for number, value in enumerate(values)]


def _in_true_order(events: Events, lanes: Lanes, bind: Bind, parent: Loop) -> Reader:
    """A reader of the events in order of time. An estimated lag or duration moves them, so each call sorts them."""
    reader = lanes.scan(parent)
    if events.is_ordered:
        return reader
    first_pass = lanes.scan(parent)
    slots = Buffer("slots", 2 * lanes.most_turns * lanes.width, scratch=True)
    ranking = sort_turns(first_pass.loop, bind([events.sort_key], first_pass)[0], slots)
    return lanes.at_turn(reader.loop, ranked(ranking, reader.loop.index))


def _bound_dose(dose: Dose, bind: Bind, reader: Reader) -> Dose:
    nodes = bind([dose.lag, dose.duration, dose.bolus, dose.rate, dose.interval, *dose.into], reader)
    return Dose(nodes[5:], *nodes[:5])


def _steady_state(dynamics: Dynamics, dose: Dose, initial: Vector, time: Node, wanted: Node) -> tuple[Vector, Node]:
    """The state just before a dose that has been given for ever, and the rate of the infusions then running."""
    is_endless = equal(dose.interval, 0)
    to_start, to_end = dose.pending(dose.lag), dose.pending(dose.lag + dose.duration)
    overlap = dose.rate * select(is_endless, 1, to_end - to_start)
    # Within any one interval a single dose starts and a single infusion ends.
    start = select(is_endless, 0, dose.lag - to_start * dose.interval)
    end = start if dose.duration is ZERO else dose.lag + dose.duration - to_end * dose.interval
    end = select(is_endless, 0, end)

    def one_interval(state: Vector, cycles: Loop) -> tuple[Vector, Node]:
        length = cycles.pin(select(is_endless, dynamics.endless_interval(cycles), dose.interval))
        if start is ZERO and end is ZERO:
            state = added(state, dynamics.state_of([into * dose.bolus for into in dose.into]))
            rates = [into * overlap for into in dose.into]
            return dynamics.advance(state, rates, time - length, length, cycles), length
        parts = Loop(3, cycles)
        is_first, is_middle = parts.index < 1, equal(parts.index, 1)
        earlier, later = select(start < end, start, end), select(start < end, end, start)
        begins = select(is_first, 0, select(is_middle, earlier, later))
        stops = select(is_first, earlier, select(is_middle, later, length))
        rate = overlap + select(is_middle, select(start <= end, dose.rate, -dose.rate), 0)
        carried = [parts.carry(value) for value in state]
        dosed = added(carried, dynamics.state_of([select(is_middle & into, dose.bolus, 0) for into in dose.into]))
        moved = dynamics.advance(
            dosed, [into * rate for into in dose.into], time - length + begins, stops - begins, parts
        )
        return [parts.update(*pair) for pair in zip(carried, moved, strict=True)], length

    return dynamics.fixed_point(one_interval, initial, wanted), select(is_endless, 0, overlap)


def _dose_fault(events: Events, dose: Dose, field: Callable[[str], Node], loop: Loop) -> Node:
    """NaN from the record of a dose that cannot be given onwards, even if it would never come due; else 0."""
    if not events.system.dosing:
        return ZERO
    is_lost = (field("steady") > 0) & (dose.pending(dose.lag + dose.duration) > field("earlier_doses"))
    is_sound = is_finite(dose.lag + dose.duration + dose.rate) & ~is_lost
    fault = select(is_sound, fault_if_negative([dose.lag, dose.duration, dose.bolus, dose.rate]), math.nan)
    so_far = loop.carry(0)
    total = so_far + select(field("is_dose_record"), fault, 0)
    loop.update(so_far, total)
    return total
