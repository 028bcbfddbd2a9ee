"""What each column holds.

A column whose cells are all numbers becomes numeric. Any other keeps its text, trimmed and with missing cells null,
beside a `Spelling` that says how to read it. So a bad cell is an error only where its column is used.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl

from clinfit.tables.dates import date_order_shown
from clinfit.tables.numerals import COMMA, POINT, decimal_shown, plain_numbers, read_limits, read_numbers, read_truths

MISSING = frozenset(
    {"", ".", "-", "--", "–", "—", "?", "NA", "na", "N/A", "n/a", "N/a", "N.A.", "n.a.", "#N/A", "<NA>"}
    | {"NaN", "nan", "NAN", "NaT", "NULL", "null", "#NULL!", r"\N"}
)
# Among labels, `Na` is sodium and `missing` may be an answer. `.A` to `.Z` are SAS's and Stata's.
_MISSING_AMONG_NUMBERS = r"(?i)^(n\.?/?a\.?|[+-]?nan|null|missing|\.[a-z_])$"
_PADDING = " \t\r\n\u00a0\u2007\u2009\u202f\u3000\u200b\u200e\u200f\ufeff"
_IDENTIFIER_NAME = re.compile(r"(?i:(^|[\W_])id$|^u?subj(ect)?(id)?$|^pat(ient)?(id)?$)|[a-z]I[Dd]$")
_WITH_UNIT = r"^[+-]?[0-9][0-9.,]*\s*([%\p{L}][\p{L}/²2]*)$"

SAMPLE_CELLS = 1000
LARGEST_EXACT_INTEGER = 2**53
MOST_LABELS_WITH_A_UNIT = 12  # `5 mg` and `10 mg` are arms; dozens such as `71 kg` are measurements


@dataclass(frozen=True)
class Spelling:
    """How to read a column that is kept as text. None stands for a mark or an order that is in doubt."""

    kind: Literal["text", "number", "boolean"] = "text"
    decimal: str | None = POINT
    date_order: str | None = None


@dataclass(frozen=True)
class Conventions:
    """What the user has said of how values are written, and the separator, which hints at the decimal mark."""

    decimal: str | None = None
    date_order: str | None = None
    na: Sequence[str] = ()
    separator: str | None = None
    decimal_seen: str | None = None  # proved by columns that are already numeric


def is_identifier(name: str) -> bool:
    return _IDENTIFIER_NAME.search(name) is not None


def trimmed(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars(_PADDING)


def type_columns(frame: pl.DataFrame, conventions: Conventions) -> tuple[pl.DataFrame, dict[str, Spelling]]:
    """Columns of integers, floats or text, and the spelling of each of the last."""
    decimals = _decimal_marks([cells for cells in frame if cells.dtype == pl.String], conventions)
    columns, spellings = [], {}
    for cells in frame:
        cells = _without_marks(cells, conventions.na)
        if cells.dtype == pl.String:
            cells, spellings[cells.name] = _typed(cells, decimals[cells.name], conventions.date_order)
        elif cells.dtype == pl.Categorical:
            cells, spellings[cells.name] = _labels(cells.cast(pl.String)), Spelling()
        elif cells.dtype == pl.Float64 and cells.is_nan().any():
            cells = cells.fill_nan(None)
        columns.append(cells)
    typed = pl.DataFrame(columns)
    return typed, {name: spelling for name, spelling in spellings.items() if typed[name].dtype == pl.String}


def _decimal_marks(columns: list[pl.Series], conventions: Conventions) -> dict[str, str | None]:
    """Each column's decimal mark: the one that its own cells prove, or else the one that the other columns do."""
    with_commas = {cells.name for cells in columns if cells.str.contains(COMMA, literal=True).any()}
    if conventions.decimal or not (with_commas or conventions.separator == ";"):
        return {cells.name: conventions.decimal or POINT for cells in columns}
    own = {cells.name: decimal_shown(_sample_with_marks(cells)) for cells in columns}
    proved = {*own.values(), conventions.decimal_seen} - {None}

    def borrowed(name: str) -> str | None:
        if proved == {POINT} or (not proved and name not in with_commas and conventions.separator != ";"):
            return POINT
        # Quoted decimal commas in a comma-separated file are too odd to turn another column's 1.234 into 1234.
        return COMMA if proved == {COMMA} and (name in with_commas or conventions.separator == ";") else None

    return {name: mark or borrowed(name) for name, mark in own.items()}


def _sample_with_marks(cells: pl.Series) -> pl.Series:
    """Cells with a digit after a point or a comma, from all along the column."""
    for candidates in (_spread(cells), cells):
        marked = candidates.filter(candidates.str.contains(r"[.,\uff0e\uff0c]\d"))
        if len(marked) * 10 >= SAMPLE_CELLS or len(candidates) == len(cells):
            break
    return _spread(marked)


def _spread(cells: pl.Series) -> pl.Series:
    return cells.gather_every(len(cells) // SAMPLE_CELLS + 1)


def _without_marks(cells: pl.Series, marks: Sequence[str]) -> pl.Series:
    """Null where a cell is one of the user's own marks for missing. `-99` matches `-99.0` too."""
    if not marks:
        return cells
    texts = trimmed(cells.cast(pl.String))
    numbers = plain_numbers(pl.Series(marks), POINT).drop_nulls().to_list()
    is_marked = texts.is_in(marks) | read_numbers(texts, None).is_in(numbers)
    return cells.scatter(is_marked.arg_true(), None)


def _labels(cells: pl.Series) -> pl.Series:
    """Trimmed, with null for missing. The work is done on the distinct values."""
    distinct = cells.drop_nulls().unique()
    labels = trimmed(distinct)
    marks = MISSING - {"-", "--", "–"} if "+" in labels else MISSING  # beside `+`, a dash is a negative result
    labels = labels.set(labels.is_in(list(marks)), None)
    changed = labels.ne_missing(distinct)
    return cells.replace(distinct.filter(changed), labels.filter(changed)) if changed.any() else cells


def _typed(cells: pl.Series, decimal: str | None, date_order: str | None) -> tuple[pl.Series, Spelling]:
    first = cells.head(SAMPLE_CELLS)
    if not trimmed(first).equals(first):
        cells = trimmed(cells)
    values = plain_numbers(cells, decimal)
    if values.null_count() == len(cells):
        cells = _labels(cells)
        distinct = cells.drop_nulls().unique()
        if len(distinct) and read_numbers(distinct, decimal or POINT).null_count() == len(distinct):
            return cells, _text_spelling(distinct, decimal, date_order)
    unread = (values.is_null() & cells.is_not_null()).arg_true()
    if len(unread):
        rest = _labels(cells.gather(unread))
        is_missing = rest.is_null() | rest.str.contains(_MISSING_AMONG_NUMBERS)
        values = values.scatter(unread, read_numbers(rest, decimal))
        if (values.gather(unread).is_null() & ~is_missing).any():
            return _partly_numbers(cells.scatter(unread, rest), values, decimal, date_order)
        if is_missing.any():
            cells = cells.scatter(unread.filter(is_missing), None)
    return _numbers_or_identifiers(cells, values), Spelling(decimal=decimal)


def _numbers_or_identifiers(cells: pl.Series, values: pl.Series) -> pl.Series:
    """The values, unless they would lose what tells identifiers apart: 007 and 7, 1.10 and 1.1, a 20th digit."""
    if values.null_count() == len(values):
        return values
    is_whole = (values == values.floor()).all() and values.is_finite().all()
    if is_identifier(cells.name) and not (is_whole and not cells.str.contains("[eE]").any()):
        return cells
    if not is_whole:
        return values
    if cells.str.contains(r"^0[0-9]+$").any():
        return cells
    if (values.abs() < LARGEST_EXACT_INTEGER).all():
        return values.cast(pl.Int64)
    return cells if cells.str.contains(r"^[0-9]+$").all() else values


def _partly_numbers(
    cells: pl.Series, values: pl.Series, decimal: str | None, date_order: str | None
) -> tuple[pl.Series, Spelling]:
    """Numbers with slips or limits among them, if numbers are most of the cells or of the distinct values."""
    is_missing = cells.str.contains(_MISSING_AMONG_NUMBERS).fill_null(True)
    is_number = values.is_finite().fill_null(False)
    others = cells.filter(~is_number & ~is_missing)
    in_doubt = read_numbers(others, POINT).is_finite().fill_null(False)
    words = others.filter(~in_doubt & (read_limits(others, decimal)[1] == 0))
    numbers = pl.concat([cells.filter(is_number), others.filter(in_doubt)])
    if is_identifier(cells.name) or not (len(numbers) >= max(len(words), 1) or numbers.n_unique() > words.n_unique()):
        return cells, _text_spelling(cells.drop_nulls().unique(), decimal, date_order)
    return cells.set(is_missing, None), Spelling("number", decimal)


def _text_spelling(distinct: pl.Series, decimal: str | None, date_order: str | None) -> Spelling:
    if read_truths(distinct).null_count() == 0:
        return Spelling("boolean")
    if len(distinct) > MOST_LABELS_WITH_A_UNIT and not is_identifier(distinct.name):
        units = _spread(distinct.sort()).str.extract(_WITH_UNIT)
        if units.null_count() == 0 and units.n_unique() == 1:
            return Spelling("number", decimal)
    return Spelling("text", decimal, date_order or date_order_shown(distinct))
