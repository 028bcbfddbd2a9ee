"""A column as categories."""

import unicodedata
from dataclasses import dataclass

import numpy as np
import polars as pl


def fold(text: str) -> str:
    """What is left of a name or a label without its letter case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def label_of(value: object) -> str:
    """`2`, not `2.0`."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e16:
        return str(int(value))
    return str(value)


@dataclass(frozen=True, eq=False)
class Factor:
    """Each row's position in `levels`, or -1 where it is missing."""

    codes: np.ndarray
    levels: tuple[str, ...]

    def code_of(self, label: object) -> int | None:
        """The code of a level, matched as loosely as levels were merged."""
        folded = [fold(level) for level in self.levels]
        key = fold(label_of(label))
        return folded.index(key) if key in folded else None


def factor_of(cells: pl.Series) -> Factor:
    codes = (cells.rank("dense").cast(pl.Int64) - 1).fill_null(-1).to_numpy()
    return Factor(codes, tuple(map(label_of, cells.drop_nulls().unique().sort())))
