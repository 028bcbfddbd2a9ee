"""Checks that a model and a table's dosing records mean the same thing."""

import numpy as np

from clinfit.engine.kinetics.events import MODELLED, compartment_numbers
from clinfit.engine.kinetics.system import amount_in
from clinfit.engine.model.model import Model
from clinfit.graph import symbols_in
from clinfit.graph.derivatives import jacobian
from clinfit.language import columns_in
from clinfit.records.records import Delivery, row_error
from clinfit.support.errors import ClinfitError


def check_dosing(model: Model, is_fitting: bool) -> list[str]:
    """Refuse records that the model would misread, and return a note on each harmless dose line that does nothing."""
    if not model.has_records or model.table.follows_nonmem:
        return []
    _refuse_unnamed_subjects(model)
    _refuse_nonlinear_superposition(model)
    _refuse_regressor_read_ahead(model)
    return _idle_dose_statements(model, is_fitting)


def _refuse_unnamed_subjects(model: Model) -> None:
    """One subject's occasions follow each other. Groups whose rows interleave are different bodies."""
    if model.table.roles.subject:
        return
    for grouping in model.groupings:
        if np.count_nonzero(np.diff(grouping.factor.codes)) >= grouping.size:
            raise ClinfitError(
                f"The table has no ID column, so all its doses would enter one body. If `{grouping.name}` tells the "
                "subjects apart, name that column ID, as with --rename COLUMN=ID."
            )


def _refuse_nonlinear_superposition(model: Model) -> None:
    system, records = model.system, model.records
    assert system is not None
    if (adds := records.steady == 2).any():
        rates = jacobian(list(system.slopes.values()), [amount_in(name) for name in system.compartments])
        if symbols_in([entry for row in rates for entry in row], "state"):
            reason = "SS 2 adds one steady state to another, which is wrong for a nonlinear model. Use ADDL instead."
            raise row_error(model.table, records.row[adds.argmax()], "SS", reason)


def _refuse_regressor_read_ahead(model: Model) -> None:
    system, records, name = model.system, model.records, model.table.roles.regressor
    assert system is not None
    if name is None or system.carry_forward or name not in columns_in(list(system.slopes.values())):
        return
    changes = (np.diff(model.table.factor(name).codes[records.row]) != 0) & (np.diff(records.subject) == 0)
    if changes.any():
        reason = (
            "Monolix carries a regressor forward, and NONMEM takes an interval's value from the row that ends it. "
            "Give --covariates previous for the first, or the column another name for the second."
        )
        raise row_error(model.table, records.row[changes.argmax() + 1], name, reason)


def _idle_dose_statements(model: Model, is_fitting: bool) -> list[str]:
    """A line such as `dur(central)` does nothing unless some dose asks for it."""
    system, records = model.system, model.records
    assert system is not None
    target = compartment_numbers(records, system.compartments)
    needs = {statement: (delivery, flag) for delivery, (statement, flag) in MODELLED.items()}
    idle = {}
    for statement, name in system.dosing:
        doses = records.is_dose & (target == system.compartments.index(name))
        delivery, flag = (Delivery.BOLUS, 0) if statement == "release" else needs.get(statement, (None, None))
        if records.is_dose.any() and not (doses if delivery is None else doses & (records.delivery == delivery)).any():
            with_flag = "" if flag is None else f" with RATE {flag}"
            idle[statement, name] = f"`{statement}({name})` does nothing, since no dose enters `{name}`{with_flag}."
    active = [node for key, node in system.dosing.items() if key not in idle]
    informed = set(symbols_in([*model.response_nodes, *system.slopes.values(), *system.initial.values(), *active]))
    for (statement, name), note in idle.items():
        lacks_column = statement in needs and not (model.table.roles.rate or model.table.roles.duration)
        if lacks_column or (is_fitting and set(symbols_in([system.dosing[statement, name]], "parameter")) - informed):
            raise ClinfitError(f"{note} Mend the table's {'RATE' if statement in needs else 'CMT'}, or drop the line.")
    return list(idle.values())
