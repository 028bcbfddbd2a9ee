"""A table's cells as numbers and categories, with an error that names any that cannot be read so."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from clinfit.support.errors import ClinfitError, did_you_mean
from clinfit.support.messages import note
from clinfit.tables.columns import Spelling
from clinfit.tables.dates import looks_like_dates
from clinfit.tables.factors import Factor, label_of, numeric_factor, text_factor
from clinfit.tables.header import Header
from clinfit.tables.meanings import CODE_KINDS, CellFault, Meaning, Use
from clinfit.tables.numerals import COMMA, POINT, read_limits, read_numbers, read_truths
from clinfit.tables.roles import Roles

_MERGES_SHOWN = 3
_LONGEST_QUOTE = 60
_NO_MEANING = Meaning()


@dataclass(frozen=True, eq=False)
class TypedCells:
    """Typed columns, and where each row came from.

    In `frame`, a column with identifiers, limits or slips among its numbers stays text; `numbers` and the like read it.
    """

    frame: pl.DataFrame
    row_numbers: np.ndarray
    spellings: Mapping[str, Spelling] = field(default_factory=dict)
    repeated_names: tuple[str, ...] = ()
    origin: str = "a frame"  # how the source was read, in words
    saved_format: int | None = None  # of the fit that first held it, which has accepted it; None for a user's table
    has_first_names: bool = False  # saved by the first release, which knew fewer roles
    only_roles: tuple[str, ...] = ()  # under NONMEM's rules, the labels that have a role; no other name has one
    meanings: Mapping[str, Meaning] = field(default_factory=dict)
    _notes_given: set[str] = field(default_factory=set, repr=False)

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(self.frame.columns)

    @cached_property
    def roles(self) -> Roles:
        """Which column is the subject, the time and so on. The names alone decide it."""
        return Roles(self._header, self.has_first_names, self.only_roles)

    @property
    def follows_nonmem(self) -> bool:
        return bool(self.only_roles)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def find(self, name: str) -> str | None:
        """The column of that spelling, or else the one that differs only in case, spaces or Unicode form."""
        return self._header.find(name)

    def require(self, name: str) -> str:
        if (column := self.find(name)) is not None:
            return column
        listed = ", ".join(self.names[:20]) + (", ..." if len(self.names) > 20 else "")
        hint = self.advice_on_missing(name) or f" Its columns are: {listed}."
        raise ClinfitError(f"The table has no column `{name}`.{hint}")

    def advice_on_missing(self, name: str) -> str:
        """Sentences to follow "The table has no column ...", each after a space."""
        advice = did_you_mean(name, self.names)
        if (self.saved_format or 0) >= 2:
            advice += f" A saved fit holds only the columns that its model uses. Fit again with --keep {name}."
        return advice

    def meaning(self, name: str) -> Meaning:
        return self.meanings.get(self.require(name), _NO_MEANING)

    def unit(self, name: str) -> str | None:
        """The unit in a row below the header, or in brackets at the end of the column's title."""
        return self.meaning(name).unit

    def has_order(self, name: str) -> bool:
        """Whether the source gives the order of the column's levels."""
        return bool(self.meaning(name).labels or self.meaning(name).order)

    def refuse_faults(self, name: str, use: Use, rows: np.ndarray | bool = True) -> None:
        """Raise an error if the column has a cell that cannot be put to this use, in these rows."""
        if faults := [fault for fault in self.meaning(name).faults if fault.forbids(use)]:
            self._refuse(faults, self.frame[self.require(name)], rows)

    def refuse_codes(self, name: str, rows: np.ndarray) -> None:
        """Raise an error if the column holds a code such as -99 in these rows."""
        cells = self.frame[self.require(name)]
        self._refuse(
            [f for f in self.meaning(name).faults if f.kind in CODE_KINDS], cells, rows & ~self._placeholders(cells)
        )

    def _refuse(self, faults: list[CellFault], cells: pl.Series, rows: np.ndarray | bool) -> None:
        for fault in faults:
            if (found := self._rows_with(fault, cells) & rows).any():
                raise ClinfitError(f"{self._cell_name(cells, int(found.argmax()))} {fault.reason}")

    def _rows_with(self, fault: CellFault, cells: pl.Series) -> np.ndarray:
        if fault.value is None:
            return np.isin(self.row_numbers, fault.rows)
        compared = cells.cast(pl.String) if isinstance(fault.value, str) else self._values(cells)
        return (compared == fault.value).fill_null(False).to_numpy()

    def _placeholders(self, cells: pl.Series) -> np.ndarray:
        """The rows of a response that hold a code such as -99 where records expect no level anyway."""
        codes = [self._rows_with(fault, cells) for fault in self.meaning(cells.name).faults if fault.kind in CODE_KINDS]
        is_idle = np.zeros(len(self), bool)
        for name in filter(None, [self.roles.missing_response, self.roles.event, self.roles.amount] if codes else []):
            is_set = np.nan_to_num(self._values(self.frame[name]).to_numpy()) > 0
            if name != cells.name and not is_set.all():  # a plain table may repeat its one amount on every row
                is_idle |= is_set
        return is_idle & np.any(codes, axis=0)

    def is_text(self, name: str) -> bool:
        """Whether a column holds labels. Numbers with a typing slip among them do not, lest they become a factor."""
        column = self.require(name)
        if self.frame[column].dtype != pl.String:
            return bool(self.meaning(column).labels)
        return self._spelling(column).kind == "text"

    def censored_numbers(self, name: str, lloq: float | None = None) -> tuple[np.ndarray, np.ndarray]:
        """A response's values and sides: 1 where it is below the limit that its value holds, -1 above, else 0."""
        if lloq is not None and not math.isfinite(lloq):
            raise ClinfitError(f"lloq must be a finite number, not {lloq}.")
        cells = self.frame[self.require(name)]
        is_placeholder = self._placeholders(cells)
        self._refuse([fault for fault in self.meaning(name).faults if fault.kind == "error"], cells, True)
        values, sides = self._values(cells), np.zeros(len(self), np.int8)
        if len(unread := (values.is_null() & cells.is_not_null()).arg_true()):
            limits, side = read_limits(cells.gather(unread), self._spelling(cells.name).decimal)
            is_unstated = limits.is_null() & (side != 0)
            if lloq is None and is_unstated.any():
                where = self._cell_name(cells, unread.filter(is_unstated)[0])
                raise ClinfitError(f"{where} does not say what the limit is. Give it with --lloq.")
            values = values.scatter(unread, limits.set(is_unstated, lloq))
            sides[unread.to_numpy()] = side.to_numpy()
        numbers = self._checked(cells, values)
        self.refuse_faults(name, "response", ~is_placeholder)
        numbers[is_placeholder] = np.nan
        return numbers, sides

    def factor(self, name: str) -> Factor:
        """Any column as categories. Spellings that differ only in case or spacing are one level."""
        column = self.require(name)
        if column not in self._factors:
            self.refuse_faults(column, "categories")
            self._factors[column] = self._factor(self.frame[column])
            self._factors[column].codes.setflags(write=False)
        return self._factors[column]

    @cached_property
    def _factors(self) -> dict[str, Factor]:
        return {}

    def _factor(self, cells: pl.Series) -> Factor:
        if cells.dtype != pl.String:
            return numeric_factor(cells, dict(self.meaning(cells.name).labels))
        factor, merged = text_factor(cells, self.meaning(cells.name).order)
        if merged:
            groups = "; ".join(" = ".join(f"`{label}`" for label in group) for group in merged[:_MERGES_SHOWN])
            more = f"; and {len(merged) - _MERGES_SHOWN} more" if len(merged) > _MERGES_SHOWN else ""
            self._note(f"Column `{cells.name}`: these spellings are read as one: {groups}{more}.")
        if self._spelling(cells.name).kind == "number":
            alone = (self._values(cells).is_null() & cells.is_not_null() & cells.is_unique()).arg_true()
            if len(alone):
                self._note(f"{self._cell_name(cells, alone[0])} is not a number, and makes a level of its own.")
        return factor

    def row_name(self, index: int | np.integer) -> str:
        """`row 17`: the line of the file, or the row of the sheet, that the user sees."""
        return f"row {self.row_numbers[index]}"

    @cached_property
    def _header(self) -> Header:
        return Header(self.names, self.repeated_names)

    def _spelling(self, column: str) -> Spelling:
        return self.spellings.get(column, Spelling())

    def _values(self, cells: pl.Series) -> pl.Series:
        if cells.dtype != pl.String:
            return cells.cast(pl.Float64)
        spelling = self._spelling(cells.name)
        return read_truths(cells) if spelling.kind == "boolean" else read_numbers(cells, spelling.decimal)

    def _checked(
        self, cells: pl.Series, values: pl.Series, allow_infinite: bool = False, writable: bool = True
    ) -> np.ndarray:
        if values.null_count() > cells.null_count():
            unread = (values.is_null() & cells.is_not_null()).arg_true()
            more = f" The column has {len(unread) - 1:,} more such." if len(unread) > 1 else ""
            reason = self._why_no_number(cells.slice(unread[0], 1))
            raise ClinfitError(f"{self._cell_name(cells, unread[0])} {reason}{more}")
        numbers = values.to_numpy(writable=writable)
        if not allow_infinite and len(infinite := np.flatnonzero(np.isinf(numbers))):
            raise ClinfitError(f"{self._cell_name(cells, int(infinite[0]))} is not a finite number.")
        return numbers

    def _why_no_number(self, cell: pl.Series) -> str:
        decimal = self._spelling(cell.name).decimal
        if read_limits(cell, decimal)[1][0]:
            return "is a limit, not a measured value. Only a response can be censored."
        if any(read_numbers(cell, mark).count() for mark in (POINT, COMMA)):
            if decimal is None:
                return "is ambiguous: its mark could be for decimals or thousands. Give --decimal point or comma."
            return f"is not a number: this column's decimal mark is `{decimal}`."
        if looks_like_dates(cell):
            return "is a date, not a number. Only the time of dosing records may be a date."
        return "is not a number."

    def _cell_name(self, cells: pl.Series, index: int) -> str:
        if cells[index] is None:
            return f"Column `{cells.name}`, {self.row_name(index)}: the cell"
        text = label_of(cells[index])
        shown = text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."
        return f"Column `{cells.name}`, {self.row_name(index)}: `{shown}`"

    def _note(self, text: str) -> None:
        if text not in self._notes_given:
            self._notes_given.add(text)
            note(text)
