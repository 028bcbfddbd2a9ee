"""The files of SAS, SPSS and Stata."""

import datetime
import io
import math
import re
from typing import Any

import numpy as np
import polars as pl
import pyreadstat

from clinfit.support.messages import note
from clinfit.tables.frames import as_column, cell_text
from clinfit.tables.layout import RawTable
from clinfit.tables.meanings import Meaning

_READERS = {"SAS transport": "read_xport", "SAS": "read_sas7bdat", "SPSS": "read_sav", "Stata": "read_dta"}
_CLOCK_FORMAT = re.compile(
    r"([DM]?TIME|TIMEAMPM|HHMM|HOUR|MMSS|TOD|(IS|E|B)8601TM)[0-9.]*|%-?t[cC][Hh][HhMmSsAaPp:._]*"
)
_NUMBER = re.compile(r"[+-]?[0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?")
_ORIGIN = datetime.datetime(1960, 1, 1)
_LONGEST_ELAPSED = datetime.timedelta(days=3650)  # a later moment is a date that is shown as a time of day


def read_statistics(content: bytes, kind: str, encoding: str | None) -> RawTable:
    """The columns, with their value labels. The values that the file declares missing are missing."""
    if kind == "SAS transport" and len(content) % 80:
        raise ValueError("it ends within a record")

    def read(**options: Any) -> Any:
        return getattr(pyreadstat, _READERS[kind])(
            io.BytesIO(content), encoding=encoding, output_format="dict", **options
        )

    values, about = read()
    clocks = [name for name, shown in about.original_variable_types.items() if _CLOCK_FORMAT.fullmatch(shown or "")]
    if clocks:  # pyreadstat makes times of day of them, so that 30 hours would be 6
        counted = read(usecols=clocks, disable_datetime_conversion=True)[0]
        values |= {name: _clock_cells(counted[name], kind) for name in clocks}
    for name, stored in about.readstat_variable_types.items():
        if stored == "float" and all(isinstance(value, float | None) for value in values[name]):
            values[name] = pl.Series(values[name], dtype=pl.Float32)
    columns = {name: as_column(name, cells) for name, cells in values.items()}
    meanings = {}
    for name, labels in about.variable_value_labels.items():
        if not (cells := columns[name]).dtype.is_numeric():
            continue
        named = dict(_numeric_labels(labels))
        if _are_ranks_of_numbers(cells, named):
            note(f"Column `{cells.name}` is read as the numbers in its value labels, and not as their codes.")
            columns[name] = cells.cast(pl.Float64).replace_strict(named, return_dtype=pl.String)
        else:
            meanings[cells.name] = Meaning(labels=tuple(named.items()))
    rows = np.arange(len(next(iter(columns.values()), ()))) + 1
    return RawTable(list(columns.values()), rows, f"a file in {kind} format", meanings=meanings)


def _clock_cells(counts: list[float | None], kind: str) -> pl.Series:
    """Seconds, or Stata's milliseconds, written like 30:00:00."""
    second = 1000 if kind == "Stata" else 1
    spans = [
        None if count is None or math.isnan(count) else datetime.timedelta(seconds=count / second) for count in counts
    ]
    is_dated = kind != "SPSS" and all(span > _LONGEST_ELAPSED for span in spans if span is not None)
    return as_column("", [span if span is None else cell_text(_ORIGIN + span if is_dated else span) for span in spans])


def _are_ranks_of_numbers(cells: pl.Series, labels: dict[float, str]) -> bool:
    """Whether the labels hold the data, as after Stata's `encode` of numbers, or in a factor that R wrote."""
    codes = cells.drop_nulls().unique().cast(pl.Float64).to_list()
    if not all(_NUMBER.fullmatch(labels.get(code, "")) for code in codes):
        return False
    return any(float(labels[code].replace(",", ".")) != code for code in codes)


def _numeric_labels(labels: dict[Any, str]) -> tuple[tuple[float, str], ...]:
    """Stata labels its missing values `.a` to `.z` too, which are left out."""
    named = {code: label.strip() for code, label in labels.items() if isinstance(code, int | float)}
    return tuple(sorted((float(code), label) for code, label in named.items() if label and not math.isnan(code)))
