"""The units that a patient's table states. None is converted, so two that differ are refused."""

import math
import re
from dataclasses import dataclass, replace

import numpy as np

from clinfit.engine.model.labels import Labels
from clinfit.engine.model.model import Model
from clinfit.engine.model.reading.label_lines import LabelLines, stated_unit
from clinfit.language.expressions import columns_in
from clinfit.language.units import standard_unit, units_differ
from clinfit.population.dose.identity import letters_of
from clinfit.support.errors import ClinfitError
from clinfit.tables import Table

_AMOUNT_UNIT = re.compile(r"([mun]?(g|mol)|i?u|units?)(/(kg|m2))?")


@dataclass(frozen=True)
class Units:
    """The units of a patient's times, doses and levels; None where the table does not say."""

    time: str | None
    amount: str | None
    levels: dict[str, str | None]  # by the response's column


def units_of(model: Model) -> Units:
    table, records = model.table, model.records
    doses, levels = records.row[records.is_dose], records.row[records.is_observation & ~records.is_dose]
    time = table.require(table.roles.time or "TIME")
    amount = table.roles.amount and table.unit(table.roles.amount)
    by_response = {
        name: table.unit(name) or _in_a_column(table, levels, f"dv|conc|level|result|{letters_of(name)}", False)
        for response in model.responses
        if (name := table.find(response.column))
    }
    return Units(
        stated_unit(table, time, is_time=True) or None,
        amount or _in_a_column(table, doses, "amt|amount|dose", True),
        by_response,
    )


def _in_a_column(table: Table, rows: np.ndarray, subjects: str, is_amount: bool) -> str | None:
    """The one unit that a column such as `dose_unit` or `unit` gives on these rows."""
    for name in table.names:
        if re.fullmatch(rf"({subjects})?units?", letters_of(name)):
            factor = table.factor(name)
            labels = [factor.levels[code] for code in np.unique(factor.codes[rows]) if code >= 0]
            if len(labels) == 1:
                is_of_amount = _AMOUNT_UNIT.fullmatch(standard_unit(labels[0])) is not None
                if is_of_amount if is_amount else "/" in standard_unit(labels[0]) and not is_of_amount:
                    return labels[0]
    return None


def check_units(model: Model, units: Units, study: Model | None) -> list[str]:
    """Refuse units that differ within the table, or from the model's labels or its study's, and return warnings."""
    table, labels = model.table, Labels(model if study is None else _with_units(study, units_of(study)))
    for name in filter(None, [table.roles.duration, table.roles.interval]):
        if units_differ(table.unit(name), time := units.time or labels.time.unit):
            raise ClinfitError(f"`{name}` is in {table.unit(name)}, but times are in {time}. Convert it.")
    pairs = [("times are", units.time, labels.time), ("doses are", units.amount, labels.dose)]
    pairs += [(f"`{name}` is", unit, labels.of(name)) for name, unit in units.levels.items()]
    pairs += [(f"`{name}` is", table.unit(name), labels.column(name)) for name in columns_in(model.nodes)]
    for what, own, label in pairs:
        if units_differ(own, label.unit):
            source = "is" if study is None else "was fitted"
            raise ClinfitError(f"The patient's {what} in {own}, but the model {source} in {label.unit}. Convert them.")
    expected = LabelLines(model)["dose",].unit if study is None else labels.dose.unit
    if units.amount and "/" in units.amount and not expected:
        return [f"The doses are in {units.amount}, and count as they stand. Check that the model takes them so."]
    return []


def patient_labels(model: Model, units: Units, study: Model | None) -> Labels:
    """The model's labels, with the units that only the patient's table or the study's states."""
    if study is not None:
        model = _with_units(model, units_of(study))
    return Labels(_with_units(model, units))


def _with_units(model: Model, units: Units) -> Model:
    table = model.table
    for name, unit in [(table.roles.time, units.time), (table.roles.amount, units.amount), *units.levels.items()]:
        if name and unit:
            table = table if table.find(name) else table.with_columns({name: math.nan})  # a patient with no level yet
            table = table.with_meaning(column := table.require(name), replace(table.meaning(column), unit=unit))
    return replace(model, table=table)
