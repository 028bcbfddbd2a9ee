"""The one way in: any source to a `Table`."""

import os
import sys
from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias

import numpy as np
import polars as pl

from clinfit.files import PathLike, read_bytes
from clinfit.tables.table import Table


class Frame(Protocol):
    """A pandas or Polars frame."""

    @property
    def columns(self) -> Any: ...


Data: TypeAlias = PathLike | Frame | Mapping[str, Any] | Table


def read_table(
    source: Data,
    *,
    encoding: str | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
) -> Table:
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        content = sys.stdin.buffer.read() if source == "-" else read_bytes(source)
        frame = pl.read_csv(content, null_values=["", ".", "NA"], infer_schema_length=None)
        return Table(frame, np.arange(frame.height) + 2)
    if not isinstance(source, pl.DataFrame):
        source = pl.DataFrame({str(k): np.asarray(v).tolist() for k, v in source.items()}, strict=False)  # type: ignore[union-attr]
    return Table(source.fill_nan(None), np.arange(source.height) + 1)
