"""Columns that another program gives a meaning to, and that would otherwise be passed over in silence."""

import re

import numpy as np

from clinfit.records.records import numbers_or_zero, refuse_rows, subjects_of
from clinfit.records.use import Use
from clinfit.support.errors import ClinfitError
from clinfit.tables import Table
from clinfit.tables.roles import is_name_for

_ROLES_OF_ANY_TABLE = ("EVID", "MDV", "CENS", "LIMIT", "DVID")
_ROLES_OF_RECORDS = ("TIME", "AMT", "CMT", "ADM", "RATE", "DUR", "ADDL", "II", "SS", "OCC")
_LABELS = ("DVID", "ADM", "OCC")  # two such columns agree if they make the same groups
_WITH_UNIT = re.compile(r"(.+?)\s*[(\[].*[)\]]")

# NONMEM's items that clinfit cannot obey: the value that asks for nothing, and what any other asks for.
UNSUPPORTED_ITEMS = {
    "CONT": (0, "continues this record on the next row"),
    "REPL_": (1, "repeats the subject this many times"),
    "RAW_": (0, "makes this row an average of others"),
    "MRG_": (0, "makes this row an expectation over subjects"),
    "RPT_": (0, "goes over these rows again"),
    "XVID1": (-1, "takes this in place of EVID"),
}


def _drop(name: str) -> str:
    return f'--rename "{name}=unused"'


def refuse_rival_columns(table: Table, use: Use) -> None:
    """Two columns for one role, such as AMT and AMOUNT, must say the same."""
    for label in (*_ROLES_OF_ANY_TABLE, *(_ROLES_OF_RECORDS if use.has_records else ())):
        if len(candidates := table.roles.candidates(label)) < 2 or (chosen := table.roles.find(label)) is None:
            continue
        for name in candidates:
            if name != chosen and name not in use.columns:
                reason = (
                    f"it differs from `{chosen}`, and both are names for {label}. "
                    f"Set the wrong one aside, as with {_drop(name)}."
                )
                for row in np.flatnonzero(_differ(table, chosen, name, label in _LABELS))[:1]:
                    raise ClinfitError(f"In {table.row_name(row)}, column `{name}`: {reason}")


def _differ(table: Table, first: str, second: str, are_labels: bool) -> np.ndarray:
    if not are_labels and table.frame[first].dtype.is_numeric() and table.frame[second].dtype.is_numeric():
        a, b = (np.nan_to_num(table.numbers(name, allow_infinite=True)) for name in (first, second))
        return a != b
    factors = [table.factor(first), table.factor(second)]
    if not are_labels:
        a, b = (factor.by_row(str, "0") for factor in factors)
        return a != b
    is_known = (factors[0].codes >= 0) & (factors[1].codes >= 0)
    a, b = (_first_alike(np.where(is_known, factor.codes, -1)) for factor in factors)
    return (a != b) | ((factors[0].codes < 0) & (factors[1].codes >= 0))


def _first_alike(codes: np.ndarray) -> np.ndarray:
    """For each row, the first that has its code."""
    _, first, which = np.unique(codes, return_index=True, return_inverse=True)
    return first[which]


def refuse_ignored_columns(table: Table, use: Use) -> None:
    if table.roles.missing_response:
        unknown = ~np.isin(numbers_or_zero(table, "MDV"), (0, 1, 2, 100, 101))
        refuse_rows(table, unknown, "MDV", "MDV is 0 to use an observation, and 1 to leave it out.")
    if use.has_records:
        _refuse_roles_behind_units(table, use)
        _refuse_roles_behind_synonyms(table)
        refuse_nonmem_items(table, use)
        _refuse_desolve_methods(table)
    elif use.has_pk:
        _refuse_regimens(table, use)


def _refuse_roles_behind_units(table: Table, use: Use) -> None:
    for match in filter(None, map(_WITH_UNIT.fullmatch, table.names)):
        name, bare = match[0], match[1]
        for label in (*_ROLES_OF_ANY_TABLE, *_ROLES_OF_RECORDS):
            if is_name_for(label, bare) and not table.roles.find(label) and name not in use.columns:
                raise ClinfitError(
                    f'`{name}` is not read as {label}. If its unit suits the others, give --rename "{name}={bare}"; '
                    f"if it means something else, {_drop(name)}."
                )


def _refuse_roles_behind_synonyms(table: Table) -> None:
    """A header that was copied from $INPUT may give a column two names, as in R=RATE."""
    for name in table.names:
        synonyms = [part.strip().upper() for part in name.split("=")]
        if len(synonyms) != 2 or {"DROP", "SKIP"}.intersection(synonyms):
            continue
        for label in ("ID", *_ROLES_OF_ANY_TABLE, *_ROLES_OF_RECORDS):
            if label in synonyms and not table.roles.find(label):
                raise ClinfitError(f'`{name}` is {label} to NONMEM. Give --rename "{name}={label}", or {_drop(name)}.')


def _unused_numbers(table: Table, use: Use, spelling: str) -> str | None:
    name = table.find(spelling)
    return name if name and name not in use.columns and table.frame[name].dtype.is_numeric() else None


def refuse_nonmem_items(table: Table, use: Use) -> None:
    for spelling, (idle, meaning) in UNSUPPORTED_ITEMS.items():
        if name := _unused_numbers(table, use, spelling):
            reason = f"NONMEM {meaning}, and clinfit cannot. If the column means something else, give {_drop(name)}."
            refuse_rows(table, np.nan_to_num(table.numbers(name), nan=idle) != idle, name, reason)
    if not table.roles.subject and (name := table.find("L1")) and name not in use.columns:
        raise ClinfitError(f'`{name}` is NONMEM\'s other name for ID. Give --rename "{name}=ID", or {_drop(name)}.')
    is_event = (numbers_or_zero(table, "EVID") != 0) | (numbers_or_zero(table, "AMT") != 0)
    flags = numbers_or_zero(table, "MDV")
    reason = "above 99, NONMEM skips the whole event when it estimates. Make it 1 to keep the event, or delete the row."
    refuse_rows(table, is_event & (flags >= 100), "MDV", reason)
    if not table.follows_nonmem and (name := _unused_numbers(table, use, "PCMT")):
        reason = (
            "it chooses the compartment that NONMEM predicts on this row, but here the formula does. "
            f"Use it in a condition, as in `DV[{name} == 2] ~ ...`, or give {_drop(name)}: no estimate depends on it."
        )
        refuse_rows(table, (is_event | (flags != 0)) & (numbers_or_zero(table, name) != 0), name, reason)
    if name := _unused_numbers(table, use, "L2"):
        rows = np.flatnonzero(~is_event & (flags == 0))
        shares = np.zeros(len(table), dtype=bool)
        shares[rows[1:]] = (np.diff(table.numbers(name)[rows]) == 0) & (np.diff(subjects_of(table).codes[rows]) == 0)
        reason = (
            "NONMEM lets observations with one L2 share their errors, and here each has its own. "
            f"Model what they share with `(1 | ID:{name})`, or give {_drop(name)} if they share nothing."
        )
        refuse_rows(table, shares, name, reason)


def _refuse_desolve_methods(table: Table) -> None:
    if (name := table.find("method")) and table.is_text(name):
        is_other = table.factor(name).by_row(lambda x: x.casefold() in ("rep", "replace", "mult", "multiply"), False)
        reason = "rxode2 replaces or multiplies an amount here, but a dose only adds to one."
        refuse_rows(table, is_other, name, reason)


def _refuse_regimens(table: Table, use: Use) -> None:
    """`pk(dose=, time=)` gives one dose, in the way that the model says."""
    advice = {
        "ADDL": "repeats the dose",
        "SS": "asks for a steady state",
        "RATE": "makes the dose an infusion",
        "DUR": "makes the dose an infusion",
    }
    for label, meaning in advice.items():
        name = table.roles.find(label)
        if name is None or name in use.columns or not table.frame[name].dtype.is_numeric():
            continue
        values = numbers_or_zero(table, label)
        line = {"RATE": f"`rate(NAME) = {name}`", "DUR": f"`dur(NAME) = {name}`"}.get(label)
        remedy = f"Add the line {line}" if line else "Write the table as dosing records, and `pk` without `dose=`"
        reason = f"this {meaning}, but `pk(dose=...)` does not read it. {remedy}, or give {_drop(name)}."
        refuse_rows(table, np.isin(values, (1, 2, 3)) if label == "SS" else values > 0, label, reason)
