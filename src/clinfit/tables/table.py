"""The one typed table that every command works on."""

import io
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from clinfit.errors import ClinfitError, did_you_mean
from clinfit.tables.factors import Factor, factor_of, fold


@dataclass(frozen=True, eq=False)
class Table:
    """Typed columns, and where each row came from."""

    frame: pl.DataFrame
    row_numbers: np.ndarray

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.frame.columns)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def find(self, name: str) -> str | None:
        if name in self.names:
            return name
        matches = [column for column in self.names if fold(column) == fold(name)]
        if len(matches) > 1:
            raise ClinfitError(f"`{name}` could be `{matches[0]}` or `{matches[1]}`. Spell it as the table does.")
        return matches[0] if matches else None

    def require(self, name: str) -> str:
        if (column := self.find(name)) is None:
            raise ClinfitError(f"The table has no column `{name}`.{did_you_mean(name, self.names)}")
        return column

    def is_text(self, name: str) -> bool:
        return self.frame[self.require(name)].dtype == pl.String

    def numbers(self, name: str) -> np.ndarray:
        cells = self.frame[self.require(name)]
        values = cells.cast(pl.Float64, strict=False)
        for index in (values.is_null() & cells.is_not_null()).arg_true():
            raise ClinfitError(f"Column `{cells.name}`, {self.row_name(index)}: `{cells[index]}` is not a number.")
        return values.to_numpy(writable=True)

    def censored_numbers(self, name: str, lloq: float | None = None) -> tuple[np.ndarray, np.ndarray]:
        return self.numbers(name), np.zeros(len(self), np.int8)

    def times(self, name: str) -> np.ndarray:
        return self.numbers(name)

    def factor(self, name: str) -> Factor:
        return factor_of(self.frame[self.require(name)])

    def take(self, rows: ArrayLike) -> "Table":
        chosen = np.asarray(rows)
        indices = np.flatnonzero(chosen) if chosen.dtype == bool else chosen.astype(np.int64)
        return Table(self.frame[indices], self.row_numbers[indices])

    def row_name(self, index: int | np.integer) -> str:
        return f"row {self.row_numbers[index]}"

    def with_columns(self, columns: Mapping[str, ArrayLike | pl.Series]) -> "Table":
        added = pl.DataFrame(dict(columns), nan_to_null=True)
        return Table(self.frame.with_columns(added.get_columns()), self.row_numbers)

    def to_bytes(self) -> bytes:
        buffer = io.BytesIO()
        self.frame.with_columns(pl.Series(" row", self.row_numbers)).write_parquet(buffer)
        return buffer.getvalue()

    @classmethod
    def from_bytes(cls, content: bytes) -> "Table":
        frame = pl.read_parquet(content)
        return cls(frame.drop(" row"), frame[" row"].to_numpy())
