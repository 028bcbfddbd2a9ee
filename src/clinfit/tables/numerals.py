"""Numbers as people type them."""

import re
from collections.abc import Collection

import polars as pl

POINT, COMMA = ".", ","

# Full-width, Arabic, Persian, Devanagari and Thai digits. Unicode's own folding would also turn 10² into 102.
_ZEROS = (0xFF10, 0x0660, 0x06F0, 0x0966, 0x0E50)
_ASCII = {chr(zero + digit): str(digit) for zero in _ZEROS for digit in range(10)}
_ASCII |= dict(zip("\u2212\u2013\uff0d\uff0b\uff0e\uff0c\uff1c\uff1e\uff1a\uff0f", "---+.,<>:/", strict=True))
_ASCII |= dict(zip("\u00a0\u2009\u202f\u3000\u2019\u066b", "    '.", strict=True))

PLAIN = {mark: rf"[+-]?[0-9]*\{mark}?[0-9]+(?:[eE][+-]?[0-9]+)?" for mark in (POINT, COMMA)}
_GROUPED = {
    POINT: r"^[+-]?[1-9][0-9]{0,2}((,[0-9]{2,3})*,[0-9]{3}|([ '][0-9]{3})+)(\.[0-9]*)?$",
    COMMA: r"^[+-]?[1-9][0-9]{0,2}((\.[0-9]{3})+|([ '][0-9]{3})+)(,[0-9]*)?$",
}
_GROUP_MARKS = {POINT: "[, ']", COMMA: "[. ']"}
_WRITTEN_WITH = {mark: re.compile(f"{PLAIN[mark]}|{_GROUPED[mark]}") for mark in (POINT, COMMA)}
_TO_ASCII = str.maketrans(_ASCII)
_FORTRAN_EXPONENT = r"[dD]([+-][0-9]+)$"

_LIMIT_NAME = r"(?:bl?o?q|bql|bloq|bllo?q|blo?d|bdl|l?loq|lod)"
_BELOW_UNSTATED_LIMIT = rf"(?i)^<?\s*{_LIMIT_NAME}$"
_BEYOND_LIMIT = rf"(?i)^(?:{_LIMIT_NAME}\s*)?\(?(?<sign>[<>≤≥])=?\s*(?<limit>[^()]+)\)?$"


def in_ascii(cells: pl.Series) -> pl.Series:
    return cells.str.replace_many(_ASCII)


def plain_numbers(cells: pl.Series, decimal: str | None) -> pl.Series:
    """The cells that need no more than a cast; null for the others. A `decimal` of None is one in doubt."""
    if decimal != POINT:
        cells = cells.set(cells.str.contains(POINT, literal=True), None)
    if decimal == COMMA:
        cells = cells.str.replace(COMMA, POINT, literal=True)
    return cells.cast(pl.Float64, strict=False).fill_nan(None)


def read_numbers(cells: pl.Series, decimal: str | None) -> pl.Series:
    """Every cell that is a number, with thousands separators or in another script too; null for the others."""
    values = plain_numbers(cells, decimal)
    unread = (values.is_null() & cells.is_not_null()).arg_true()
    if unread.is_empty():
        return values
    rest = in_ascii(cells.gather(unread).str.strip_chars()).str.replace(_FORTRAN_EXPONENT, "e$1")
    if decimal is not None:
        return values.scatter(unread, _ungrouped(rest, decimal))
    by_point, by_comma = _ungrouped(rest, POINT), _ungrouped(rest, COMMA)
    return values.scatter(unread, by_point.fill_null(by_comma).set((by_point != by_comma).fill_null(False), None))


def _ungrouped(cells: pl.Series, decimal: str) -> pl.Series:
    is_grouped = cells.str.contains(_GROUPED[decimal]).fill_null(False)
    return plain_numbers(cells.str.replace_all(_GROUP_MARKS[decimal], "").zip_with(is_grouped, cells), decimal)


def read_limits(cells: pl.Series, decimal: str | None) -> tuple[pl.Series, pl.Series]:
    """The limit and the side of cells such as `<0.5`: 1 below, -1 above, else 0. `BLQ` has a side and no limit."""
    parts = in_ascii(cells).str.extract_groups(_BEYOND_LIMIT).struct
    limits = read_numbers(parts["limit"], decimal)
    is_stated = limits.is_finite().fill_null(False)
    is_above = is_stated & parts["sign"].is_in([">", "≥"])
    is_below = (is_stated & ~is_above) | cells.str.contains(_BELOW_UNSTATED_LIMIT).fill_null(False)
    return limits, is_below.cast(pl.Int8) - is_above.cast(pl.Int8)


def read_truths(cells: pl.Series) -> pl.Series:
    return cells.str.to_lowercase().replace_strict({"false": 0.0, "true": 1.0}, default=None, return_dtype=pl.Float64)


def decimals_allowed(cell: str) -> list[str]:
    """The decimal marks that make a number of this cell: one for `0,5` and `1,234.5`, both for `1,234`."""
    number = cell.translate(_TO_ASCII).strip(" <>=≤≥")
    return [mark for mark, pattern in _WRITTEN_WITH.items() if pattern.fullmatch(number)]


def decimal_shown(cells: Collection[str]) -> str | None:
    """The decimal mark that most of these cells prove, if they are mostly numbers and any proves one."""
    allowed = [decimals_allowed(cell) for cell in cells]
    points, commas = allowed.count([POINT]), allowed.count([COMMA])
    if points == commas == 0 or allowed.count([]) * 2 > len(cells):
        return None
    return POINT if points >= commas else COMMA
