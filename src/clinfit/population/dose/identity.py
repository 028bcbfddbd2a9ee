"""Whose table it is, and whether all its rows are that one patient's."""

import re
import unicodedata

import numpy as np

from clinfit.language import parse_expression
from clinfit.language.spelling import spelt
from clinfit.records.records import numbers_or_zero
from clinfit.support.errors import ClinfitError
from clinfit.support.text import listed
from clinfit.tables import Table
from clinfit.tables.dates import HOURS_A_DAY
from clinfit.tables.roles import is_name_for

# Each is matched against a column's name in lower case, with only its letters.
_PERSON = (
    "(patient|patienten|paciente|paziente|pat|pt|subject|subj|sujet|participant|person|individual|volunteer|animal)"
)
_NUMBER = "(id|no|nr|num|number|nummer|numero|code|key|identifier)"
_NAME = "((full|first|last|given|family|sur|fore)?name|initials|nom|prenom|nombre|nome|naam|nachname|vorname)"
_REGISTER = "(hospital|hosp|nhs|chi|chart|case|record|medicalrecord|mr|ur|national|insurance|healthcard|screening)"
_IDENTIFYING = re.compile(
    rf"{_PERSON}?({_NAME}|id|identifier|mrn|urn|uid)|{_PERSON}{_NUMBER}?|{_NUMBER}{_PERSON}|{_REGISTER}{_NUMBER}"
    r"|pid|ssn|nhs|nhi|ipp|bsn|(患者|病人)(id|编号|番号|名)?|姓名|氏名|住院号"
)
_UNCHANGING = re.compile(rf"{_PERSON}?(sex|gender|dob|dateofbirth|birth(date|day|year)|yob|race|ethnicity)")


def letters_of(name: str) -> str:
    return "".join(filter(str.isalpha, unicodedata.normalize("NFKD", name).casefold()))


def is_identifying(name: str) -> bool:
    return is_name_for("ID", name) or _IDENTIFYING.fullmatch(letters_of(name)) is not None


def identity_of(table: Table, ignored: list[str], where: str | None) -> dict[str, str]:
    """The value of each column that names the patient. A second patient under any of them is refused."""
    identity = {}
    for name in table.names:
        names_patient, is_ignored = is_identifying(name), name in ignored and name != table.roles.subject
        if is_ignored or not (names_patient or _UNCHANGING.fullmatch(letters_of(name))):
            continue
        factor = table.factor(name)
        codes, rows = np.unique(factor.codes, return_index=True)
        values = [factor.levels[factor.codes[row]] for row in np.sort(rows[codes >= 0])]
        if len(values) > 1 and names_patient:
            other = "" if name == table.roles.subject else f' If it is not the patient\'s, give --ignore "{name}".'
            raise ClinfitError(
                f"The table holds {len(values):,} patients: `{name}` is {listed(values, 3)}. "
                f'Keep one, as with --where "{equality(table, name, values[0])}".{other}'
            )
        if len(values) > 1:
            raise ClinfitError(
                f"`{name}` is {listed(values, 3)}, so the table seems to hold more than one patient. "
                "Keep one patient's rows, or correct the cell."
            )
        if values and names_patient:
            identity[name] = values[0]
    _refuse_unjudged_rows(table, where)
    _refuse_two_ages(table, ignored)
    return identity


def _refuse_two_ages(table: Table, ignored: list[str]) -> None:
    """An age may be in days and times in hours, so it can grow by one for each 24 of time."""
    name, time = table.find("AGE"), table.roles.time
    if name is None or time is None or name in ignored or not table.frame[name].dtype.is_numeric():
        return
    ages = table.frame[name].drop_nulls().to_numpy()
    if len(ages) and np.ptp(ages) > 1 + np.ptp(table.times(time)) / HOURS_A_DAY:
        raise ClinfitError(
            f"`{name}` runs from {ages.min():g} to {ages.max():g}, so the table seems to hold more than one patient. "
            f'If it is one, give --ignore "{name}".'
        )


def equality(table: Table, name: str, label: str) -> str:
    """The condition that a column holds a label, fit to stand between a shell's double quotes."""
    return f"{spelt(name)} == '{label}'" if table.is_text(name) else f"{spelt(name)} == {label}"


def _refuse_unjudged_rows(table: Table, where: str | None) -> None:
    """`where` keeps a dose that it cannot judge, which would let in another patient's."""
    mentioned = [] if where is None else [table.find(name.text) for name in parse_expression(where).names()]
    for name in filter(None, mentioned):
        is_blank, is_dose = table.factor(name).codes < 0, numbers_or_zero(table, "AMT") > 0
        if not is_identifying(name):  # a column of the levels alone is blank on every dose
            is_blank &= is_dose & table.is_text(name) & (is_dose & ~is_blank).any()
        if is_blank.any():
            raise ClinfitError(
                f"Column `{name}`, {table.row_name(is_blank.argmax())}: the cell is empty, so --where cannot tell "
                "whose dose this is. Fill the column on every row."
            )
