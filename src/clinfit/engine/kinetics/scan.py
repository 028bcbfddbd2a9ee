"""The rules of dosing records, as one turn of a loop over events. Closed forms and ODEs both run through it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from clinfit.engine.compiler.lanes import Lanes, Reader
from clinfit.engine.kinetics.dynamics import ClosedForm, Dynamics, Integrated, added, chosen
from clinfit.engine.kinetics.events import Dose, Events
from clinfit.engine.kinetics.linear import fault_if_negative
from clinfit.engine.kinetics.system import TIME, amount_in
from clinfit.graph import ZERO, Node
from clinfit.graph.functions import equal, is_finite, select
from clinfit.graph.loops import Buffer, ranked, sort_turns
from clinfit.graph.matrices import Vector
from clinfit.graph.node import Loop

# Gives the model's expressions their values at the item that a reader points to. States and time stay symbols.
Bind = Callable[[Sequence[Node], Reader], list[Node]]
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


@dataclass(frozen=True)
class Scan:
    reader: Reader  # at the current event
    state: dict[Node, Node]  # the time and each amount, just before the event's own dose
    fault: Node  # NaN after a failed solve or an impossible parameter, else 0
    interval: Interval


def scan_events(
    events: Events, lanes: Lanes, bind: Bind, parent: Loop, observed: Sequence[Node], beside: Reader | None = None
) -> Scan:
    """`observed` lists the states that responses read, which a solver keeps accurate to lower levels.

    With `beside`, the scan shares the loop, and so the order of events, of the scan that has this reader.
    """
    reader = beside or _in_true_order(events, lanes, bind, parent)
    loop, system = reader.loop, events.system

    def field(name: str) -> Node:
        return bind([events.field(name)], reader)[0]

    dose = _bound_dose(events.dose, bind, reader)
    time, happens = bind([events.time, events.happens], reader)
    resets, steady, starts, ends = map(field, ("resets", "steady", "starts", "ends"))
    restarts = resets | equal(steady, 1)
    was_on = {number: loop.carry(1) for number in events.switched}
    is_on, stays_on = _switched(was_on, dose, field, resets, (happens & starts) | (steady > 0))
    for number, carried in was_on.items():
        loop.update(carried, stays_on[number])

    def dynamics_at(source: Reader, switches: Switches) -> Dynamics:
        if system.has_closed_form:
            pk = dict(zip(system.pk, bind(list(system.pk.values()), source), strict=True))
            return ClosedForm(system, pk, dose, loop)
        return Integrated(system, _where_on(switches, bind(list(system.slopes.values()), source)), observed, loop)

    def initial_at(source: Reader, when: Node) -> Vector:
        values = bind([system.initial.get(name, ZERO) for name in system.compartments], source)
        return over_interval.state_of(over_interval.at_time(values, when))

    covariates = _covariate_rows(events, reader)
    over_interval, at_record = dynamics_at(covariates, was_on), dynamics_at(reader, is_on)
    first_time = lanes.of_subject(np.minimum(events.column("record_time")[lanes.first_item], 0))
    before = [loop.carry(value) for value in initial_at(lanes.at_turn(lanes.blocks, ZERO), first_time)]
    running = [ZERO if into * dose.rate is ZERO else loop.carry(0) for into in dose.into]
    now = loop.carry(first_time)
    loop.update(now, select(happens, time, now))

    interval = Interval(covariates, over_interval, before, running, now, select(happens & ~restarts, time - now, 0))
    state = over_interval.advance(before, running, now, interval.length, loop)
    state, initial = _where_on(was_on, state), initial_at(reader, time)
    state, infusions = chosen(restarts, initial, state), chosen(restarts, [ZERO] * len(running), running)
    if steady is not ZERO:
        settled, still_running = _steady_state(at_record, dose, initial, time, steady > 0)
        state = chosen(steady > 0, added(state, [a - b for a, b in zip(settled, initial, strict=True)]), state)
        infusions = added(infusions, [select(steady > 0, into * still_running, 0) for into in dose.into])

    state, infusions = _where_on(is_on, state), _where_on(stays_on, infusions)
    given = over_interval.state_of([select(happens & starts & into, dose.bolus, 0) for into in dose.into])
    change = select(happens & starts, dose.rate, select(happens & ends, -dose.rate, 0))
    for carried, value in zip(before, _where_on(stays_on, added(state, given)), strict=True):
        loop.update(carried, value)
    for carried, value, into in zip(running, infusions, dose.into, strict=True):
        if carried is not ZERO:
            loop.update(carried, value + select(into, change, 0))

    amounts = dict(zip(map(amount_in, system.compartments), over_interval.amounts(state), strict=True))
    parameter_fault = fault_if_negative(bind(list(system.pk.values()), reader))
    fault = _dose_fault(events, dose, field, loop) + parameter_fault + over_interval.fault(state)
    return Scan(reader, {TIME: time, **amounts}, fault, interval)


def _switched(
    was_on: Switches, dose: Dose, field: Callable[[str], Node], resets: Node, doses: Node
) -> tuple[Switches, Switches]:
    """Which compartments are on at an event, and which just after it, since a row is observed before it empties one."""
    is_on, stays_on = {}, {}
    for number, before in was_on.items():
        switch = select(equal(field("compartment"), number), field("switch"), 0)
        is_on[number] = before | resets | (doses & dose.into[number]) | (switch > 0)
        stays_on[number] = is_on[number] & ~(switch < 0)
    return is_on, stays_on


def _where_on(switches: Switches, values: Vector) -> Vector:
    return [select(switches[number], value, 0) if number in switches else value for number, value in enumerate(values)]


def _in_true_order(events: Events, lanes: Lanes, bind: Bind, parent: Loop) -> Reader:
    """An estimated lag or duration changes the order of events by lane and by draw, so each call sorts them."""
    reader = lanes.scan(parent)
    if events.is_ordered:
        return reader
    first_pass = lanes.scan(parent)
    slots = Buffer("slots", 2 * lanes.most_turns * lanes.width, scratch=True)
    ranking = sort_turns(first_pass.loop, bind([events.sort_key], first_pass)[0], slots)
    return lanes.at_turn(reader.loop, ranked(ranking, reader.loop.index))


def _covariate_rows(events: Events, reader: Reader) -> Reader:
    """Reads the record that ends the current interval, or the one that begins it if values carry forward."""
    lanes, loop = reader.lanes, reader.loop
    is_record = events.column("is_record") != 0
    turn = lanes.turn_of_items()
    following = turn.astype(float)
    if not events.system.carry_forward:
        is_last = events.column("is_last_record")[is_record] != 0
        following[is_record] = np.where(is_last, turn[is_record], np.roll(turn[is_record], -1))
    current = loop.carry(0)
    loop.update(current, select(reader(is_record), reader(following), current))
    return lanes.at_turn(loop, current)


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
    """A dose that cannot be given spoils all that follows it, even if that dose would then never come due."""
    if not events.system.dosing:
        return ZERO
    is_lost = (field("steady") > 0) & (dose.pending(dose.lag + dose.duration) > field("earlier_doses"))
    is_sound = is_finite(dose.lag + dose.duration + dose.rate) & ~is_lost
    fault = select(is_sound, fault_if_negative([dose.lag, dose.duration, dose.bolus, dose.rate]), math.nan)
    so_far = loop.carry(0)
    total = so_far + select(field("is_dose_record"), fault, 0)
    loop.update(so_far, total)
    return total
