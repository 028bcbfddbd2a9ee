"""What the words in a cell of a patient's chart say of its row."""

import re

from clinfit.language.units import standard_unit
from clinfit.population.dose.identity import letters_of
from clinfit.records.route_words import route_named

_NOT_GIVEN = re.compile(
    r"(?i)\b(held|withheld|on hold|missed|omitted|skipped|refused|cancell?ed|not (given|administered|taken)|vomit\w*"
    r"|in error)\b"
)
_DENIAL = re.compile(r"(?i)\b(no|none|not|never)( doses?)? (held|withheld|missed|omitted|skipped|vomit\w*)\b")
_GIVING = re.compile(r"(?i)\b(dose|given|taken|administered|as|by|via)\b|ly\b")
_ROUTINE = re.compile(
    r"(?i)\b(dose|level|sample|conc|concentration|result|peak|trough|random|mid|(pre|post)(dose)?|loading|load"
    r"|maintenance|given|administered|late|early|final|preliminary)\b"
)
_LAB_FLAG = re.compile(r"(?i)h+|l+|n|high|low|normal|critical")


def says_not_given(cell: str) -> bool:
    return _NOT_GIVEN.search(_DENIAL.sub("", cell)) is not None


def route_in(cell: str) -> str:
    """The route, where that is all that a cell such as `given orally` says; otherwise empty."""
    return route_named(cell) or route_named(_GIVING.sub("", cell))


def kind_of(cell: str, column: str) -> str:
    """A cell without the words that differ in any course of one drug, so that `Vancomycin trough` is `vancomycin`."""
    if "unit" in letters_of(column):
        return standard_unit(cell)
    if re.search("flag|interpretation", letters_of(column)) and _LAB_FLAG.fullmatch(cell):
        return ""
    return " ".join(_ROUTINE.sub("", cell).casefold().split()).strip(" -,()")
