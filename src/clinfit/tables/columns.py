"""What each column holds.

A column whose cells are all numbers becomes numeric. Any other keeps its text, trimmed and with missing cells null,
beside a `Spelling` that says how to read it. So a bad cell is an error only where its column is used.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from clinfit.tables.codes import ERROR_CELL
from clinfit.tables.dates import date_order_shown
from clinfit.tables.factors import fold
from clinfit.tables.numerals import COMMA, POINT, decimal_shown, plain_numbers, read_limits, read_numbers
from clinfit.tables.roles import is_name_for

MISSING = frozenset(
    {"", ".", "-", "--", "–", "—", "?", "NA", "na", "N/A", "n/a", "N/a", "N.A.", "n.a.", "<NA>"}
    | {"NaN", "nan", "NAN", "NaT", "NULL", "null", r"\N"}
)
NO_VALUE = MISSING | {"#N/A", "#NULL!", "#REF!", "#DIV/0!", "#VALUE!", "#NAME?", "#NUM!"}  # for finding a table's shape
# Among labels, `Na` is sodium and `missing` may be an answer. `.A` to `.Z` are SAS's and Stata's.
_MISSING_AMONG_NUMBERS = r"(?i)^(n\.?/?a\.?|[+-]?nan|null|missing|\.[a-z_])$"
_PADDING = " \t\r\n\u00a0\u2007\u2009\u202f\u3000\u200b\u200e\u200f\ufeff"
_IDENTIFIER_NAME = re.compile(r"(?i:[\W_]id$|^u?subj(ect)?(id)?$|^pat(ient)?(id)?$)|[a-z]I[Dd]$")
_DIGIT = re.compile(r"\d")
_DECIMAL_MARKS = [".", ",", "\uff0e", "\uff0c"]
_WITH_UNIT = r"^[+-]?[0-9][0-9.,]*\s*([%\p{L}][\p{L}/²2]*)$"

SAMPLE_CELLS = 100
MOST_WORDS = 1000  # so few distinct cells are quicker to look at one by one
LARGEST_EXACT_INTEGER = 2**53
MOST_LABELS_WITH_A_UNIT = 12  # `5 mg` and `10 mg` are arms; dozens such as `71 kg` are measurements


@dataclass(frozen=True)
class Spelling:
    """How to read a column that is kept as text. None stands for a mark or an order that is in doubt."""

    kind: Literal["text", "number", "boolean"] = "text"
    decimal: str | None = POINT
    date_order: str | None = None
    is_only_words: bool = False  # seen to have no digit and no #, so that no code or error need be sought


@dataclass(frozen=True)
class Conventions:
    """What the user has said of how values are written, and the separator, which hints at the decimal mark."""

    decimal: str | None = None
    date_order: str | None = None
    na: Sequence[str] = ()
    separator: str | None = None
    decimal_seen: str | None = None  # proved by columns that are already numeric
    identifiers: frozenset[str] = frozenset()  # folded names of columns to keep as they are written
    groups: frozenset[str] = frozenset()  # the same, for columns that may as well be amounts, such as doses

    def needs_text(self, name: str) -> bool:
        """Whether the way in which the column's numbers are written may matter."""
        return is_identifier(name) or fold(name.lstrip("# ")) in self.identifiers | self.groups


def is_identifier(name: str) -> bool:
    return _IDENTIFIER_NAME.search(name) is not None or is_name_for("ID", name)


def trimmed(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars(_PADDING)


def type_columns(frame: pl.DataFrame, conventions: Conventions) -> tuple[pl.DataFrame, dict[str, Spelling]]:
    """Columns of integers, floats or text, and the spelling of each of the last."""
    names = frame.columns
    marks = {name: marks_for(name, conventions.na, names) for name in names}
    columns = [_without_marks(cells, marks[cells.name], None) for cells in frame]
    typed = {cells.name: _typed_plainly(cells) for cells in columns}
    unsettled = [cells for cells in columns if typed[cells.name] is None]
    decimals = _decimal_marks(unsettled, conventions)
    for cells in unsettled:  # only now is 99.000 known to be 99
        decimal = decimals[cells.name]
        typed[cells.name] = _typed(_without_marks(cells, marks[cells.name], decimal), decimal, conventions)
    results = list(filter(None, typed.values()))
    spellings = {cells.name: spelling for cells, spelling in results if cells.dtype == pl.String}
    return pl.DataFrame([cells for cells, _ in results]), spellings


def marks_for(name: str, marks: Sequence[str], names: Sequence[str]) -> list[str]:
    """The user's marks that hold for a column: those for all columns, and those such as `WT=-99` for it alone."""
    found = []
    for mark in marks:
        column, _, own = mark.rpartition("=")
        if not column or fold(column) not in map(fold, names):
            found.append(mark)
        elif fold(column) == fold(name):
            found.append(own.strip())
    return found


def _typed_plainly(cells: pl.Series) -> tuple[pl.Series, Spelling] | None:
    """A column that is numeric or categorical already, or that has no digit in it; None for any other."""
    if cells.dtype in (pl.Categorical, pl.Enum):
        return _labels(cells.cast(pl.String)), Spelling()
    if cells.dtype != pl.String:
        has_nan = cells.dtype == pl.Float64 and math.isnan(cells.sum())
        return cells.fill_nan(None) if has_nan else cells, Spelling()
    if any(cell and _DIGIT.search(cell) for cell in cells.head(SAMPLE_CELLS).to_list()):
        return None
    distinct = cells.unique()
    words = [word for word in distinct.head(MOST_WORDS).to_list() if word is not None]
    if len(distinct) > MOST_WORDS or any(map(_DIGIT.search, words)):
        return None
    labels = {word.strip(_PADDING) for word in words} - MISSING
    if not labels:
        return pl.Series(cells.name, [None], pl.Float64).new_from_index(0, len(cells)), Spelling()
    is_boolean = {label.lower() for label in labels} <= {"true", "false"}
    spelling = Spelling("boolean" if is_boolean else "text", is_only_words=not any("#" in label for label in labels))
    return cells if labels == set(words) else _labels(cells), spelling


def _decimal_marks(columns: list[pl.Series], conventions: Conventions) -> dict[str, str | None]:
    """Each column's decimal mark: the one that its own cells prove, or else the one that the other columns do."""
    if conventions.decimal:
        return {cells.name: conventions.decimal for cells in columns}
    samples = {cells.name: _sample_with_marks(cells) for cells in columns}
    own = {name: decimal_shown(sample) for name, sample in samples.items()}
    proved = {*own.values(), conventions.decimal_seen} - {None}

    def borrowed(sample: list[str]) -> str | None:
        could_be_comma = conventions.separator == ";" or any(COMMA in cell for cell in sample)
        if proved == {POINT} or not sample or not (proved or could_be_comma):
            return POINT
        # Without semicolons, another column's decimal commas are too little to turn 1.234 into 1234.
        return COMMA if proved == {COMMA} and could_be_comma else None

    return {name: own[name] or borrowed(sample) for name, sample in samples.items()}


def _sample_with_marks(cells: pl.Series) -> list[str]:
    """Cells with a digit and a point or a comma, from all along the column."""

    def marked(sample: pl.Series) -> list[str]:
        with_digits = [cell for cell in sample.to_list() if cell and _DIGIT.search(cell)]
        return [cell for cell in with_digits if any(mark in cell for mark in _DECIMAL_MARKS)]

    if len(sample := marked(_spread(cells))) * 4 >= SAMPLE_CELLS or len(cells) < SAMPLE_CELLS:
        return sample
    return marked(_spread(cells.filter(cells.str.contains_any(_DECIMAL_MARKS) & (cells != "."))))


def _spread(cells: pl.Series) -> pl.Series:
    return cells.gather(np.arange(0, len(cells), len(cells) // SAMPLE_CELLS + 1))


def _without_marks(cells: pl.Series, marks: Sequence[str], decimal: str | None) -> pl.Series:
    """Null where a cell is one of the user's own marks for missing. `-99` matches `-99.0` too."""
    if not marks:
        return cells
    texts = trimmed(cells.cast(pl.String))
    numbers = plain_numbers(pl.Series(marks), POINT).drop_nulls().to_list()
    is_marked = texts.is_in(marks) | read_numbers(texts, decimal if cells.dtype == pl.String else POINT).is_in(numbers)
    return cells.scatter(is_marked.arg_true(), None)


def _labels(cells: pl.Series) -> pl.Series:
    """The cells trimmed, with null for missing. The work is done on the distinct values."""
    distinct = cells.drop_nulls().unique()
    labels = trimmed(distinct)
    marks = MISSING - {"-", "--", "–"} if "+" in labels else MISSING  # beside `+`, a dash is a negative result
    labels = labels.set(labels.is_in(list(marks)), None)
    changed = labels.ne_missing(distinct)
    return cells.replace(distinct.filter(changed), labels.filter(changed)) if changed.any() else cells


def _typed(cells: pl.Series, decimal: str | None, conventions: Conventions) -> tuple[pl.Series, Spelling]:
    date_order, name = conventions.date_order, fold(cells.name)
    if any(cell and cell != cell.strip(_PADDING) for cell in cells.head(SAMPLE_CELLS).to_list()):
        cells = trimmed(cells)
    values = plain_numbers(cells, decimal)
    if values.null_count() == len(cells):
        cells = _labels(cells)
        distinct = cells.drop_nulls().unique()
        if not read_numbers(distinct, decimal or POINT).count() and not read_numbers(distinct, COMMA).count():
            return cells, _text_spelling(distinct, decimal, date_order)
    if values.null_count() > cells.null_count():
        unread = (values.is_null() & cells.is_not_null()).arg_true()
        rest = cells.gather(unread)
        if not MISSING.issuperset(rest.unique().head(len(MISSING) + 1).to_list()):
            rest = _labels(rest)
            cells, values = cells.scatter(unread, rest), values.scatter(unread, read_numbers(rest, decimal))
            if (values.gather(unread).is_null() & ~rest.str.contains(_MISSING_AMONG_NUMBERS)).any():
                return _partly_numbers(cells, values, decimal, date_order)
    typed = _numbers_or_identifiers(cells, values)
    if typed.dtype != pl.String and (name in conventions.identifiers or name in conventions.groups):
        written = cells.set(values.is_null(), None)
        is_whole_but_spelt = written.str.contains("[eE]").any()
        is_named = name in conventions.identifiers and (typed.dtype == pl.Float64 or is_whole_but_spelt)
        if is_named or _are_numbered_in_parts(written):
            return written, Spelling("number", decimal)  # the column may serve as a number too
    return typed, Spelling(decimal=decimal)


def _are_numbered_in_parts(cells: pl.Series) -> bool:
    """Whether 1.10 stands beside the likes of 1.9, as no way of writing amounts would have it."""
    decimals = cells.drop_nulls().unique().str.extract(r"[.,]([0-9]+)$").drop_nulls()
    return decimals.str.len_bytes().n_unique() > 1 and decimals.str.contains(r"^[0-9]{1,2}0$").any()


def _numbers_or_identifiers(cells: pl.Series, values: pl.Series) -> pl.Series:
    """The values, unless they would lose what tells identifiers apart: 007 and 7, 1.10 and 1.1, a 20th digit."""
    numbers = values.head(SAMPLE_CELLS).to_numpy()
    if is_whole := not (numbers > np.floor(numbers)).any():
        numbers = values.to_numpy()
        is_whole = not (numbers > np.floor(numbers)).any()
    is_exact = is_whole and not (np.abs(numbers) >= LARGEST_EXACT_INTEGER).any()
    if (
        (is_identifier(cells.name) and (not is_exact or cells.str.contains("[eE]").any()))
        or (is_whole and cells.filter(cells.str.starts_with("0")).str.contains("^0[0-9]+$").any())
        or (is_whole and not is_exact and cells.str.contains("^[0-9]{16,}$").any())
    ):
        return cells.set(values.is_null(), None)
    return values.cast(pl.Int64) if is_exact else values


def _partly_numbers(
    cells: pl.Series, values: pl.Series, decimal: str | None, date_order: str | None
) -> tuple[pl.Series, Spelling]:
    """Numbers with slips or limits among them, if numbers are most of the cells or of the distinct values."""
    numbers = cells.filter(values.is_finite())
    unread = (~values.is_finite().fill_null(False) & cells.is_not_null()).arg_true()
    others = cells.gather(unread)
    is_missing = others.str.contains(_MISSING_AMONG_NUMBERS)
    in_doubt = read_numbers(others, POINT).fill_null(read_numbers(others, COMMA)).is_finite().fill_null(False)
    is_word = ~is_missing & ~in_doubt & ~others.str.contains(ERROR_CELL)
    words = others.filter(is_word & (read_limits(others, decimal)[1] == 0))
    numbers = pl.concat([numbers, others.filter(in_doubt)])
    if is_identifier(cells.name) or not (len(numbers) >= max(len(words), 1) or numbers.n_unique() > words.n_unique()):
        return cells, _text_spelling(cells.drop_nulls().unique(), decimal, date_order)
    return cells.scatter(unread.filter(is_missing), None), Spelling("number", decimal)


def _text_spelling(distinct: pl.Series, decimal: str | None, date_order: str | None) -> Spelling:
    if len(distinct) > MOST_LABELS_WITH_A_UNIT and not is_identifier(distinct.name):
        units = _spread(distinct.sort()).str.extract(_WITH_UNIT)
        if units.null_count() == 0 and units.n_unique() == 1:
            return Spelling("number", decimal)
    return Spelling("text", decimal, date_order or date_order_shown(distinct))
