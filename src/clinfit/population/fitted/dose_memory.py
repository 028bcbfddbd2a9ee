"""Code that notes each dose's time and amount on its row, as `IF (AMT.GT.0) TDOS = TIME` does, for regimens.

A regimen has no rows, but it has a latest dose. So those values come from the dose clock, which counts repeats too.
"""

from collections.abc import Sequence
from dataclasses import replace

from clinfit.engine.kinetics.dose_clock import LAST_DOSE, SINCE_DOSE, running
from clinfit.engine.kinetics.system import TIME, System
from clinfit.engine.model.history import FIRST_ROW, ROW_TIME, Lagged, RowHistory
from clinfit.engine.model.model import Model
from clinfit.graph import ONE, ZERO, Node, as_node, substitute, symbols_in
from clinfit.language.expressions import column
from clinfit.records.records import numbers_or_zero
from clinfit.support.errors import ClinfitError
from clinfit.support.messages import note
from clinfit.support.text import listed


def with_dose_clock(model: Model) -> Model:
    """The model with the dose clock in place of each `previous` that only keeps the latest dose's time or amount."""
    system, roles = model.system, model.table.roles
    if system is None or not model.has_records or not roles.amount:
        return model
    amount, meanings, places = column(roles.amount), dict[Node, Node](), set(system.compartments)
    for leaf, lagged in model.history.lagged.items():
        if not _is_set_or_kept(lagged.value, leaf, model.history):
            continue
        condition, value, _ = lagged.value.args
        if (value is ROW_TIME or symbols_in([value]) == [amount]) and (noted := _noted_doses(condition, model, system)):
            meanings |= _as_time(lagged.value) if value is ROW_TIME else {lagged.value: _as_amount(value, amount)}
            places &= noted
    if not meanings:
        return model

    def clocked(nodes: Sequence[Node]) -> list[Node]:
        return substitute(nodes, meanings)

    # The arguments of `pk` hold from row to row, so a clock that runs must stay out of them.
    if SINCE_DOSE in symbols_in(clocked(list(system.pk.values()))) or not _are_all_into(places, model, system):
        return model
    system = replace(system.mapped(clocked), only_doses_into=tuple(x for x in system.compartments if x in places))
    slopes = dict(zip(system.own_slopes, running(list(system.own_slopes.values())), strict=True))
    history = replace(model.history, named=tuple(dict.fromkeys([*model.history.named, SINCE_DOSE, LAST_DOSE])))
    note("What the model keeps from a dose's row is taken from the latest dose, be that a repeat or not.")
    return replace(
        model,
        table=history.with_named_columns(model.table),
        history=history,
        system=replace(system, own_slopes=slopes),
        responses=tuple(response.mapped(clocked) for response in model.responses),
        individual=dict(zip(model.individual, clocked(list(model.individual.values())), strict=True)),
    )


def refuse_unnoted_doses(system: System, compartments: set[str]) -> None:
    if system.only_doses_into is not None and (others := compartments.difference(system.only_doses_into)):
        raise ClinfitError(
            f"The model keeps the time or the amount of doses into {listed(system.only_doses_into)} alone, "
            f"so a regimen cannot go into {listed(sorted(others))}."
        )


def _is_set_or_kept(value: Node, leaf: Node, history: RowHistory) -> bool:
    """Whether it is `ifelse(condition, something, previous(itself))`, with any number before the first such row."""
    if value.op != "select":
        return False
    kept = value.args[2]
    if kept.op == "select" and kept.args[1].op == "constant":
        is_first = kept.args[0] is FIRST_ROW or history.lagged.get(kept.args[0]) == Lagged(ZERO, ONE)
        return is_first and kept.args[2] is leaf
    return kept is leaf


def _noted_doses(condition: Node, model: Model, system: System) -> set[str]:
    """The compartments whose doses meet the condition. Empty if it asks anything else or other rows meet it."""
    roles = model.table.roles

    def on_row(amount: float, event: int, compartment: int) -> Node:
        cells = {roles.amount: amount, roles.event: event, roles.compartment: compartment}
        return substitute([condition], {column(name): as_node(cell) for name, cell in cells.items() if name})[0]

    numbered = dict(enumerate(system.compartments, start=1))
    if any(on_row(0, event, number) is not ZERO for number in numbered for event in (0, 2)):
        return set()
    return {name for number, name in numbered.items() if all(on_row(size, 1, number) is ONE for size in (1e-99, 1e99))}


def _are_all_into(places: set[str], model: Model, system: System) -> bool:
    records = model.records
    if not (name := model.table.roles.compartment) or model.table.is_text(name):
        return places == set(system.compartments)
    numbers = {number for number, each in enumerate(system.compartments, start=1) if each in places}
    if (system.dose_into or system.compartments[0]) in places:
        numbers.add(0)
    return set(numbers_or_zero(model.table, "CMT")[records.row[records.is_dose]]) <= numbers


def _as_amount(value: Node, amount: Node) -> Node:
    return substitute([value], {amount: LAST_DOSE})[0]


def _as_time(dose_time: Node) -> dict[Node, Node]:
    """The usual uses of a dose's time, by the dose clock. A model that reads the time itself has no steady state."""
    return {
        TIME - dose_time: SINCE_DOSE,
        dose_time < TIME: SINCE_DOSE > 0,
        dose_time >= TIME: SINCE_DOSE <= 0,
        dose_time <= TIME: ONE,
        dose_time > TIME: ZERO,
    }
