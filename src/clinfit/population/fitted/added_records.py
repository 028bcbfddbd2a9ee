"""Records added among a table's own, which give no dose and leave the amounts as they are."""

from dataclasses import dataclass, replace

import numpy as np

from clinfit.engine.model.history import ROW_TIME
from clinfit.engine.model.model import Model
from clinfit.population.fitted.parts import Part, part_of

NO_DOSE = {"EVID": 2, "AMT": 0, "RATE": 0, "DUR": 0, "ADDL": 0, "II": 0, "SS": 0}


@dataclass(frozen=True)
class Insertion:
    """Where new records go among a table's own."""

    before: np.ndarray  # a position among the records; a new one comes first at a tie
    copied: np.ndarray  # the table's row whose covariates hold at that time


def insertion_of(model: Model, subject: np.ndarray, time: np.ndarray) -> Insertion:
    records = model.records
    assert model.system is not None
    first, last = (np.searchsorted(records.subject, subject, side) for side in ("left", "right"))
    # Ranks put all subjects on one rising scale, which stays level where a later period starts the time again.
    _, ranks = np.unique(np.append(records.time, time), return_inverse=True)
    keys = np.append(records.subject, subject) * len(ranks) + ranks
    before = np.searchsorted(np.maximum.accumulate(keys[: len(records)]), keys[len(records) :])
    return Insertion(before, records.row[np.clip(before - model.system.carry_forward, first, last - 1)])


def with_added_records(model: Model, source: np.ndarray, time: np.ndarray, is_added: np.ndarray) -> Part:
    """The model on these rows at these times. The model's own times must be plain numbers."""
    roles = model.table.roles
    changes = {
        name: np.where(is_added, value, model.table.hours(name)[source])
        for role, value in NO_DOSE.items()
        if (name := roles.find(role)) is not None
    }
    part = part_of(model, source)
    changes |= {roles.time or "TIME": time, **_without_added_switches(model, source, is_added)}
    history = replace(model.history, named=tuple(set(model.history.named) - {ROW_TIME}))
    return replace(
        part, model=replace(part.model, table=history.with_named_columns(part.model.table.with_columns(changes)))
    )


def _without_added_switches(model: Model, source: np.ndarray, is_added: np.ndarray) -> dict[str, np.ndarray]:
    """The CMT column, since a copy of a row that turns a compartment off or on would do so too soon."""
    records, name = model.records, model.table.roles.compartment
    if name is None or not records.switch.any():
        return {}
    is_switch = np.isin(source, records.row[records.switch != 0])
    return {name: np.where(is_added & is_switch, "0", model.table.factor(name).by_row(str, "")[source])}
