"""Where the header lies among the titles, comments and units of a file or a sheet."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from clinfit.support.errors import ClinfitError
from clinfit.support.messages import note
from clinfit.support.text import counted
from clinfit.tables.columns import NO_VALUE
from clinfit.tables.frames import column_name
from clinfit.tables.meanings import Meaning

HEAD_ROWS = 120  # the header is sought among these
_SHAPE_ROWS = 20
MOST_COLUMNS = 20_000

_NUMBER = re.compile(r"[<>]?\s*[+−-]?[.,]?\d[\d.,' \u00a0\u202f]*([eEdD][+-]?\d+)?")
_UNIT = (
    r"[mµμunpkd]?(g|l|mol|m|iu|u|eq)2?|h|hrs?|hours?|min(ute)?s?|s|sec|d|days?|w(ee)?ks?|months?|y|yrs?|years?"
    r"|%|cm|m²|mm ?hg|bpm|lbs?|mcg|°?[cf]|units?|1"
)
_UNITS = re.compile(rf"(?i)[(\[].*[)\]]|(?!1$)({_UNIT})([/*·. ]({_UNIT}))*")
_RULE = re.compile(r":?[-=_]{3,}[-=+: ]*")

Row = Sequence[str]


@dataclass(frozen=True)
class RawTable:
    """Columns as found in a source, before typing. Their names may be empty or repeated."""

    columns: list[pl.Series]
    row_numbers: np.ndarray
    origin: str
    separator: str | None = None
    decimal_seen: str | None = None
    meanings: Mapping[str, Meaning] = field(default_factory=dict)

    def without(self, is_dropped: pl.Series) -> "RawTable":
        columns = [cells.filter(~is_dropped) for cells in self.columns]
        return replace(self, columns=columns, row_numbers=self.row_numbers[~is_dropped.to_numpy()])


@dataclass(frozen=True)
class HeaderRow:
    names: list[str]
    position: int  # among the rows that were searched
    body: int  # the position of the first row of data
    units: Row = ()

    def meanings(self) -> dict[str, Meaning]:
        units = {column_name(name): _unbracketed(unit) for name, unit in zip(self.names, self.units, strict=False)}
        return {name: Meaning(unit) for name, unit in units.items() if unit not in NO_VALUE}


def _unbracketed(unit: str) -> str:
    """`(mg/L)` without its brackets, but `mg/(kg h)` whole."""
    return re.sub(r"^[(\[](.*)[)\]]$", r"\1", unit).strip()


def is_comment(row: Row) -> bool:
    return bool(row) and row[0].startswith(("#", "```"))


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def check_width(columns: int, name: str) -> None:
    if columns > MOST_COLUMNS:
        raise ClinfitError(f"{name} has {columns:,} columns; the limit is {MOST_COLUMNS:,}.")


class _Shape:
    """What the later rows, which are surely data, show of each column."""

    def __init__(self, rows: Sequence[Row]) -> None:
        self.filled = [row for row in rows if any(row) and not is_comment(row)]
        several = [row for row in self.filled if len(row) - row.count("") > 1]
        later = several if len(several) * 4 >= len(self.filled) else self.filled
        later = later[len(later) // 2 :][-_SHAPE_ROWS:]
        cells: dict[int, list[str]] = {}
        for row in later:
            for position, cell in enumerate(row):
                if cell:
                    cells.setdefault(position, []).append(cell)
        self.used = {position for position, column in cells.items() if len(column) * 3 >= len(later)} or set(cells)
        known = {position: [cell for cell in cells[position] if cell not in NO_VALUE] for position in self.used}
        self.numeric = {place for place, column in known.items() if sum(map(is_number, column)) * 2 > len(column)}

    def recurs(self, position: int, cell: str) -> bool:
        """Whether a column has this cell more than once, as it has a label but not its name."""
        return sum(row[position] == cell for row in self.filled if position < len(row)) > 1

    def cover(self, row: Row) -> int:
        return sum(1 for position, cell in enumerate(row) if cell and position in self.used)

    def spans(self, row: Row) -> bool:
        """Whether the row is filled in most columns, as a title is not."""
        return self.cover(row) * 2 > len(self.used)

    def numeric_cells(self, row: Row) -> list[str]:
        return [cell for place, cell in enumerate(row) if place in self.numeric and cell not in NO_VALUE]

    def is_data(self, row: Row) -> bool:
        if self.numeric:
            cells = self.numeric_cells(row)
            return self.spans(row) and bool(cells) and all(map(is_number, cells))
        return any(self.recurs(*entry) for entry in enumerate(row) if entry[1])

    def could_be_names(self, row: Row) -> bool:
        return self.spans(row) and not any(
            is_number(cell) or (cell and cell in NO_VALUE - {"NA", "na"}) for cell in row
        )

    def is_units(self, row: Row) -> bool:
        cells = self.numeric_cells(row)
        if self.numeric and set(row) - {""} == {"-"}:  # no units, unless dashes stand for missing further down
            return "" in row or not any(self.recurs(*entry) for entry in enumerate(row))
        return (
            not any(map(is_number, row)) and sum(bool(_UNITS.fullmatch(cell)) for cell in cells) * 2 >= len(cells) > 0
        )


def find_header(rows: Sequence[Row], name: str) -> HeaderRow:
    """The header among the first rows of a file, whose cells are trimmed."""
    if not any(map(any, rows)):
        raise ClinfitError(f"{name} is empty: it has no rows.")
    check_width(max(map(len, rows)), name)
    shape = _Shape(rows)
    position = _header_position(rows, shape, name)
    if above := [row for row in rows[:position] if any(row) and not is_comment(row)]:
        note(f"Skipped {counted(len(above), 'row')} above the header of {name}, from `{_quoted(above[0])}`.")
    body = position + 1
    units: Row = ()
    while body < len(rows):
        if shape.is_units(rows[body]):
            units = units or rows[body]
            note(f"A row below the header of {name} holds units, not data: `{_quoted(rows[body])}`.")
        elif not all(_RULE.fullmatch(cell) for cell in rows[body] if cell):
            break
        body += 1
    first, *others = rows[position]
    return HeaderRow([first.lstrip("# "), *others], position, body, units)


def _header_position(rows: Sequence[Row], shape: _Shape, name: str) -> int:
    def is_wide(row: Row) -> bool:  # the first column may hold row numbers, under no name
        return shape.spans(row) or (any(row) and not row[0] and shape.cover(row) >= len(shape.used) - 1 > 0)

    wide = (position for position, row in enumerate(rows) if is_wide(row) and not is_comment(row))
    if (best := next(wide, None)) is None:
        return max(range(len(rows)), key=lambda position: any(rows[position]))
    commented = [position for position in range(best) if is_comment(rows[position]) and shape.spans(rows[position])]
    if commented and (shape.is_data(rows[best]) or any(map(is_number, shape.numeric_cells(rows[best])))):
        return commented[-1]
    for position in wide:
        row, current = rows[position], rows[best]
        if shape.is_data(row) or (shape.numeric == shape.used and shape.is_data(current)):
            break
        is_set_apart = not any(rows[position - 1]) or current[0].endswith(":") or any(map(is_number, current))
        is_better = shape.cover(row) > shape.cover(current) or (is_set_apart and bool(shape.numeric))
        if is_better and shape.could_be_names(row) and not shape.is_units(row) and _is_distinct(row):
            best = position
    # A wide table may have times for names, but then its other columns have names that no cell below repeats.
    labels = [entry for entry in enumerate(rows[best]) if entry[1] not in NO_VALUE and not is_number(entry[1])]
    if shape.is_data(rows[best]) and shape.numeric and all(shape.recurs(*entry) for entry in labels):
        raise ClinfitError(
            f"{name} needs a header with a name for each column. Its first full row is `{_quoted(rows[best])}`."
        )
    return best


def _is_distinct(row: Row) -> bool:
    filled = [cell for cell in row if cell]
    return len(set(filled)) * 2 > len(filled)


def _quoted(row: Row) -> str:
    text = ", ".join(cell for cell in row if cell)
    return text if len(text) <= 60 else f"{text[:60]}..."
