"""The one typed table that every command works on."""

import io
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from clinfit.support.errors import ClinfitError
from clinfit.tables.cells import TypedCells
from clinfit.tables.columns import Conventions, Spelling, type_columns
from clinfit.tables.dates import HOURS_A_DAY, clock_hours, dated_hours, looks_like_dates
from clinfit.tables.factors import fold
from clinfit.tables.frames import as_column
from clinfit.tables.meanings import FaultKind, Meaning
from clinfit.tables.numerals import POINT

FORMAT_VERSION = 1
_ROW_NUMBERS = " row"  # no column's name starts with a space
_DAY_COLUMNS = {"date": None, "dat1": "dmy", "dat2": "ymd", "day": None}  # NONMEM's names, with the order they imply


def _least_of_each(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each value, the least in its group."""
    least = np.full(groups.max(initial=0) + 1, np.inf)
    np.fmin.at(least, groups, values)
    return least[groups]


@dataclass(frozen=True, eq=False)
class Table(TypedCells):
    """Typed cells that can also be read as times, and made into other tables."""

    def is_dated(self, name: str) -> bool:
        """Whether `times` counts this column from each subject's first row, having no zero of its own."""
        cells = self.frame[self.require(name)]
        if self.meaning(name).days or cells.dtype.is_numeric():
            return bool(self.meaning(name).days)
        return looks_like_dates(cells.cast(pl.String)) or (self.is_clock(name) and self._day_column(cells) is not None)

    def is_clock(self, name: str) -> bool:
        """Whether most of the first cells are written like `8:30`."""
        first = self.frame[self.require(name)].drop_nulls().head(20)
        return first.dtype == pl.String and clock_hours(first).count() * 2 > len(first)

    def numbers(self, name: str, *, allow_infinite: bool = False, writable: bool = True) -> np.ndarray:
        """Floats, with NaN for missing. Any other cell is an error that names it."""
        cells = self.frame[self.require(name)]
        self.refuse_faults(name, "numbers")
        if self.is_text(name) and self.is_clock(name) and not self.is_dated(name):
            self._note(f"Column `{cells.name}` is read as hours, so that 1:30 is 1.5.")
            return self._clock_hours(cells)
        return self._checked(cells, self._values(cells), allow_infinite, writable)

    def hours(self, name: str) -> np.ndarray:
        """Lengths of time, such as a dosing interval. Each cell is a number, or like `1:30`, which is 1.5."""
        cells = self.frame[self.require(name)]
        self.refuse_faults(name, "numbers")
        values = self._values(cells)
        return self._checked(cells, values.fill_null(clock_hours(cells)) if cells.dtype == pl.String else values)

    def times(self, name: str, subject: str | None = None) -> np.ndarray:
        """Numbers as they are, and `8:30` as 8.5 hours.

        Dates, and clock times beside a column of dates, become hours since the subject's earliest row.
        `subject` is the column that tells subjects apart: by default the one that has that role.
        """
        cells = self.frame[self.require(name)]
        self.refuse_faults(name, "times")
        if not self.is_dated(name):
            return self._clock_hours(cells) if self.is_clock(name) else self.numbers(name)
        source = f"`{days}` and `{cells.name}`" if (days := self._days_of(cells)) else f"`{cells.name}`"
        self._note(f"Times are hours since each subject's first row, from {source}.")
        hours, subject = self._calendar_hours(cells), subject or self.roles.subject
        # Counting from 1970 leaves rounding errors, which would break a tie between a dose and a sample.
        return np.round((hours - self._origins(cells.name, hours, self._codes(subject))) * 3600, 3) / 3600

    def take_timed(self, kept: np.ndarray, subjects: np.ndarray | None = None) -> "Table":
        """The rows that a mask chooses, whose dates still count from the earliest of all their subject's rows."""
        part, name = self.take(kept), self.roles.time
        try:
            if name is None or not self.is_dated(name):
                return part
            hours = self._calendar_hours(self.frame[name])
            codes = self._codes(self.roles.subject) if subjects is None else subjects
        except ClinfitError:  # what cannot be read may be left out, or never used
            return part
        hours, origins, codes = hours[kept], self._origins(name, hours, codes)[kept], codes[kept]
        is_moved = (hours == _least_of_each(hours, codes)) & (origins < hours)
        moved = zip(part.row_numbers[is_moved].tolist(), origins[is_moved].tolist(), strict=True)
        return part.with_meaning(name, replace(part.meaning(name), origins=tuple(moved)))

    def take(self, rows: ArrayLike) -> "Table":
        """The rows that a mask or a list of positions chooses, under their original numbers."""
        chosen = np.asarray(rows)
        positions = np.flatnonzero(chosen) if chosen.dtype == bool else chosen.astype(np.int64)
        return replace(self, frame=self.frame[positions, :], row_numbers=self.row_numbers[positions])

    def select(self, names: Iterable[str]) -> "Table":
        """Only these columns, and the dates that their times of day rely on. Nothing of the others is left."""
        wanted = set(names)
        clocks = [cells for cells in self.frame if cells.name in wanted and cells.dtype == pl.String]
        wanted |= {
            day
            for cells in clocks
            if clock_hours(cells.drop_nulls().head(1)).count() and (day := self._day_column(cells))
        }
        wanted |= {meaning.days for name, meaning in self.meanings.items() if name in wanted and meaning.days}
        return replace(
            self,
            origin=re.sub(r"^the sheet `.*`", "a sheet", self.origin),
            meanings={name: meaning for name, meaning in self.meanings.items() if name in wanted},
            frame=self.frame[[name for name in self.names if name in wanted]],
            spellings={name: spelling for name, spelling in self.spellings.items() if name in wanted},
            repeated_names=tuple(name for name in self.repeated_names if name in wanted),
        )

    def with_columns(self, columns: Mapping[str, Any]) -> "Table":
        """A table with these columns added, or in place of those of exactly the same name. A scalar is repeated."""
        given = pl.DataFrame([as_column(name, values, len(self)) for name, values in columns.items()])
        written = frozenset(fold(name) for name in columns if self.meanings.get(name, Meaning()).is_identifier)
        added, spellings = type_columns(given, Conventions(decimal=POINT, identifiers=written))
        meanings = {name: old.of_other_cells() if name in columns else old for name, old in self.meanings.items()}
        kept = {name: spelling for name, spelling in self.spellings.items() if name not in columns}
        frame = self.frame.with_columns(added.get_columns())
        return replace(self, frame=frame, spellings=kept | spellings, meanings=meanings)

    def with_own_cells(self, columns: Mapping[str, pl.Series]) -> "Table":
        """Like `with_columns`, for cells of this table's own. Each is still read as the column that it is named for."""
        if self.saved_format == 1:  # its fit's estimates are for cells that were typed again
            return self.with_columns(columns)
        sources = {name: cells.name for name, cells in columns.items()}
        spellings = {name: self.spellings[own] for name, own in sources.items() if own in self.spellings}
        meanings = {name: self.meanings[own].of_other_cells() for name, own in sources.items() if own in self.meanings}
        frame = self.frame.with_columns(cells.rename(name) for name, cells in columns.items())
        return replace(
            self, frame=frame, spellings={**self.spellings, **spellings}, meanings={**self.meanings, **meanings}
        )

    def with_meaning(self, name: str, meaning: Meaning) -> "Table":
        return self if meaning == self.meaning(name) else replace(self, meanings={**self.meanings, name: meaning})

    def accepting(self, *kinds: FaultKind) -> "Table":
        """The table without these kinds of fault."""
        if not any(fault.kind in kinds for meaning in self.meanings.values() for fault in meaning.faults):
            return self
        return replace(self, meanings={name: meaning.without(kinds) for name, meaning in self.meanings.items()})

    def to_bytes(self) -> bytes:
        """Everything about the table, as a Parquet file."""
        about = {
            "format_version": FORMAT_VERSION,
            "spellings": {name: asdict(spelling) for name, spelling in self.spellings.items()},
            "repeated_names": self.repeated_names,
            "origin": self.origin,
            "meanings": {name: asdict(meaning) for name, meaning in self.meanings.items() if name in self.names},
            "has_first_names": self.has_first_names,
            "only_roles": self.only_roles,
        }
        buffer = io.BytesIO()
        numbered = self.frame.with_columns(pl.Series(_ROW_NUMBERS, self.row_numbers))
        numbered.write_parquet(buffer, metadata={"clinfit": json.dumps(about)})
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Table":
        import msgspec

        try:
            about = json.loads(pl.read_parquet_metadata(io.BytesIO(content))["clinfit"])
            if about["format_version"] <= FORMAT_VERSION:
                frame = pl.read_parquet(io.BytesIO(content))
                spellings = {name: Spelling(**spelling) for name, spelling in about["spellings"].items()}
                rows = frame[_ROW_NUMBERS].to_numpy()
                return cls(
                    frame.drop(_ROW_NUMBERS),
                    rows,
                    spellings,
                    tuple(about["repeated_names"]),
                    about["origin"],
                    meanings=msgspec.convert(about.get("meanings", {}), dict[str, Meaning]),
                    has_first_names=about.get("has_first_names", True),
                    only_roles=tuple(about.get("only_roles", ())),
                )
        except (Exception, pl.exceptions.PanicException) as error:
            raise ClinfitError("The saved table is damaged.") from error
        raise ClinfitError("The table was saved by a newer clinfit. Upgrade clinfit.")

    def _codes(self, subject: str | None) -> np.ndarray:
        return self.factor(subject).codes + 1 if subject else np.zeros(len(self), np.int64)

    def _origins(self, name: str, hours: np.ndarray, subjects: np.ndarray) -> np.ndarray:
        """For each row, the hour from which its subject's dates count."""
        earlier, hours = dict(self.meaning(name).origins), hours.copy()
        rows = np.isin(self.row_numbers, list(earlier))
        hours[rows] = [earlier[number] for number in self.row_numbers[rows].tolist()]
        return _least_of_each(hours, subjects)

    def _days_of(self, cells: pl.Series) -> str | None:
        return self.meaning(cells.name).days or (self._day_column(cells) if self.is_clock(cells.name) else None)

    def _calendar_hours(self, cells: pl.Series) -> np.ndarray:
        if (days := self._days_of(cells)) is None:
            return self._dated_hours(cells)
        for row in (self.frame[days].is_null() & cells.is_not_null()).arg_true().head(1):
            raise ClinfitError(f"{self._cell_name(cells, row)} has no date in `{days}`.")
        return self.day_starts(days) + self.hours(cells.name)

    def _clock_hours(self, cells: pl.Series) -> np.ndarray:
        hours = clock_hours(cells).set((cells == "0").fill_null(False), 0.0)
        if len(unread := (hours.is_null() & cells.is_not_null()).arg_true()):
            raise ClinfitError(f"{self._cell_name(cells, unread[0])} is not a time written like 8:30, as others are.")
        return hours.to_numpy(writable=True)

    def _dated_hours(self, cells: pl.Series) -> np.ndarray:
        order = self._spelling(cells.name).date_order or _DAY_COLUMNS.get(fold(cells.name))
        is_assumed = order == "mdy" and cells.name == "DATE" and self.saved_format is None
        if is_assumed and cells.str.contains(r"^[0-9]{1,2}[^0-9A-Za-z]+[0-9]").any():
            self._note("In `DATE` the month comes first, as in NONMEM. If it does not, give --date-order.")
        return dated_hours(cells, order, lambda index: self._cell_name(cells, index))

    def _day_column(self, clock: pl.Series) -> str | None:
        """The column that says on which day each time of day falls, if any does."""
        if self.meaning(clock.name).is_elapsed or not clock_hours(clock).is_between(0, HOURS_A_DAY).all():
            return None  # times such as 36:00 are elapsed, and count the days themselves
        return self.days_beside(clock.name)

    def days_beside(self, clock_name: str) -> str | None:
        """The column of dates or numbered days that belongs with a column of clock times."""
        clock = self.frame[clock_name]
        for name in (fold(clock.name).replace("time", "date"), *_DAY_COLUMNS):
            if (column := self.find(name)) not in (None, clock.name):
                return column
        # Under another name, dates count if they change within a subject, as a date of birth does not.
        subject = self.roles.subject
        changing = [
            cells.name
            for cells in self.frame
            if cells.dtype == pl.String
            and looks_like_dates(cells)
            and cells.drop_nulls().n_unique() > 1
            and (subject in (None, cells.name) or self._changes_within(cells, self.frame[subject or ""]))
        ]
        if len(changing) > 1:
            raise ClinfitError(
                f"`{clock.name}` holds times of day, whose dates could be in `{changing[0]}` or `{changing[1]}`. "
                "Name the right column DATE."
            )
        return changing[0] if changing else None

    @staticmethod
    def _changes_within(cells: pl.Series, groups: pl.Series) -> bool:
        return pl.DataFrame([cells, groups]).drop_nulls().unique()[groups.name].is_duplicated().any()

    def day_starts(self, name: str) -> np.ndarray:
        """The hour at which each row's day starts, from dates or from numbered days."""
        days = self.frame[self.require(name)]
        self.refuse_faults(name, "times")
        if days.dtype == pl.String and looks_like_dates(days):
            return self._dated_hours(days) // HOURS_A_DAY * HOURS_A_DAY
        numbered = self._checked(days, self._values(days))
        if len(packed := np.flatnonzero(numbered > 100_000)):
            raise ClinfitError(f"{self._cell_name(days, int(packed[0]))} needs separators, as in 2024-01-31.")
        if self.saved_format is None and len(parted := np.flatnonzero((numbered % 1 > 0) & (numbered < 32))):
            raise ClinfitError(f"{self._cell_name(days, int(parted[0]))} is neither a day's number nor a whole date.")
        return np.floor(numbered) * HOURS_A_DAY
