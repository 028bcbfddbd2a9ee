"""The compartments that records leave to the model: by Monolix's ADM, by default, or as NONMEM's output."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from clinfit.records.records import DEFAULT_COMPARTMENTS, Records, numbers_or_zero, refuse_rows
from clinfit.records.use import Use
from clinfit.support.errors import ClinfitError
from clinfit.tables import Table
from clinfit.tables.options import pairs

_OTHER_NAMES_FOR_CMT = ("STATE", "VAR", "COMPARTMENT")  # rxode2 reads the first two as CMT
_OUTPUT_NUMBERS = ("100", "1000")


def in_compartments(records: Records, table: Table, names: Sequence[str], default: str | None) -> Records:
    """The records, with the model's `default` compartment for doses that name none, and NONMEM's output by name."""
    compartment, switch = records.compartment, records.switch
    if default is not None:
        is_unnamed = np.ones(len(table), dtype=bool)
        if name := table.roles.compartment:
            is_unnamed = table.factor(name).by_row(lambda label: label in DEFAULT_COMPARTMENTS, True)
        is_unnamed &= numbers_or_zero(table, "EVID") < 100  # rxode2's old codes name one
        compartment = np.where(is_unnamed[records.row], default, compartment)
    if table.follows_nonmem and "output" in names:
        compartment = np.where(np.isin(compartment, _OUTPUT_NUMBERS), "output", compartment)
    elif table.follows_nonmem:  # NONMEM always has it, and here nothing reads it
        switch = np.where(np.isin(compartment, (*_OUTPUT_NUMBERS, str(len(names) + 1))), 0, switch)
    return replace(records, compartment=compartment, switch=switch)


def with_compartments(table: Table, adm: str | Mapping[Any, Any] | None, use: Use) -> Table:
    """The table with its doses' CMT set by `adm`. Without that, every dose must plainly go to one place."""
    is_endless = (numbers_or_zero(table, "SS") != 0) & (numbers_or_zero(table, "RATE") != 0)
    is_dose = (numbers_or_zero(table, "AMT") > 0) | is_endless
    if adm is None:
        if is_dose.any() and len(use.compartments) != 1:
            refuse = _refuse_merged_routes if table.roles.compartment else _refuse_unmapped_routes
            refuse(table, is_dose, use)
        return table
    if (name := table.roles.route) is None:
        raise ClinfitError("--adm needs a column ADM or ADMINISTRATION ID. Name another with --rename COLUMN=ADM.")
    routes = table.factor(name)
    by_code = {routes.code_of(route): compartment for route, compartment in pairs("--adm", adm).items()}
    compartments = np.array([by_code.get(code, "") for code in [*range(len(routes.levels)), -1]])[routes.codes]
    refuse_rows(table, is_dose & (routes.codes < 0), name, "the dose's route is missing.")
    refuse_rows(table, is_dose & (compartments == ""), name, "--adm gives this route no compartment.")
    others = np.full(len(table), "")
    if given := table.roles.compartment:
        others = table.factor(given).by_row(str, "")
    return table.with_columns({given or "CMT": np.where(is_dose, compartments, others)})


def _refuse_merged_routes(table: Table, is_dose: np.ndarray, use: Use) -> None:
    """Monolix does not read CMT, so a table made for it may have one that says nothing of the doses."""
    name, given = table.roles.route, table.roles.compartment
    if name is None or given is None or name in use.columns:
        return
    routes, compartments = table.factor(name).codes, table.factor(given).codes[is_dose]
    if (compartments == compartments[0]).all():
        reason = (
            f"the routes differ, but `{given}` puts all doses in one compartment. Give each route its own with --adm, "
            f'or if they do share one, --rename "{name}=unused".'
        )
        refuse_rows(table, is_dose & (routes != routes[is_dose][0]), name, reason)


def _refuse_unmapped_routes(table: Table, is_dose: np.ndarray, use: Use) -> None:
    if (name := table.roles.route) is not None:
        routes = table.factor(name)
        codes = np.unique(routes.codes[is_dose])
        is_default = len(codes) == 1 and (not use.compartments or codes[0] in (-1, routes.code_of("1")))
        example = ",".join(f"{routes.levels[code]}=NAME" for code in codes if code >= 0)
        known = f" The model has: {', '.join(use.compartments)}." if use.compartments else ""
        reason = f'it names routes, but not their compartments. Give them with --adm "{example}".{known}'
        refuse_rows(table, is_dose & (not is_default), name, reason)
    elif use.compartments and (name := table.find("ROUTE")) is not None and name not in use.columns:
        codes = table.factor(name).codes
        reason = f'the routes differ, but not the compartments. Give --rename "{name}=ADM", and then --adm.'
        refuse_rows(table, is_dose & (codes != codes[is_dose][0]), name, reason)
    others = {compartment.casefold() for compartment in use.compartments[1:]}
    for name in filter(None, map(table.find, _OTHER_NAMES_FOR_CMT)):
        factor = table.factor(name)
        is_numbered = name.upper() == "COMPARTMENT"
        is_other = [label.casefold() in others or (is_numbered and label[0] in "23456789") for label in factor.levels]
        reason = f'it seems to name the compartment. If so, give --rename "{name}=CMT"; if not, "{name}=unused".'
        refuse_rows(table, is_dose & np.array([*is_other, False])[factor.codes], name, reason)
