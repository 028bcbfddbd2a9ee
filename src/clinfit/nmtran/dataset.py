"""A data file as NM-TRAN passes it on: read by position, filtered, and all numbers."""

import os
import re
import sys
from dataclasses import dataclass
from datetime import date

import numpy as np
import polars as pl

from clinfit.nmtran.data_records import DATES, DataRules, RowFilter
from clinfit.nmtran.source import NUMBER, fortran_number
from clinfit.nmtran.stream import ControlStream
from clinfit.records.reserved import UNSUPPORTED_ITEMS
from clinfit.support.errors import ClinfitError
from clinfit.support.files import read_bytes
from clinfit.support.messages import note
from clinfit.support.text import listed
from clinfit.tables import Data, Table, read_table
from clinfit.tables.factors import label_of

_SEPARATOR = re.compile(r" *[,\t] *| +")
_CLOCK = re.compile(r"(-?)(\d*):(\d{1,2})(?::(\d{1,2}))?")
_TESTS = {
    "EQN": np.equal,
    "NEN": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"PAR1")


@dataclass
class _Cells:
    """The text of each data item, by its place in $INPUT."""

    columns: list[pl.Series]
    lines: np.ndarray
    name: str
    rules: DataRules

    def keep(self, rows: np.ndarray) -> None:
        self.columns, self.lines = [cells.filter(rows) for cells in self.columns], self.lines[rows]

    def error(self, row: int | np.integer, place: int, reason: str) -> ClinfitError:
        cells = self.columns[place]
        return ClinfitError(
            f"{self.name}, line {self.lines[row]}: `{cells.name}` is `{cells[int(row)][:30]}`, {reason}"
        )

    def numbers(self, place: int, needed: np.ndarray | bool = True) -> np.ndarray:
        cells = self.columns[place].replace(["", ".", "+", "-"], [self.rules.null, self.rules.null, "0", "0"])
        values = cells.cast(pl.Float64, strict=False).to_numpy(writable=True)
        for row in np.flatnonzero(~np.isfinite(values) & needed):
            text = re.sub(r"(?<=[\d.])([+-]\d+)$", r"E\1", cells[int(row)])  # Fortran may leave out the E
            if not NUMBER.fullmatch(text) or not np.isfinite(value := fortran_number(text)):
                remedy = "Skip a line of names with IGNORE=@" if row == 0 else "Write a missing value as `.`"
                raise self.error(row, place, f"which is not a number. {remedy}, or DROP the item.")
            values[row] = value
        return np.where(np.isin(values, self.rules.missing), 0.0, values)

    def hours(self, place: int) -> np.ndarray:
        is_clock = self.columns[place].str.contains(":").to_numpy()
        values = self.numbers(place, ~is_clock)
        for row in np.flatnonzero(is_clock):
            if (clock := _CLOCK.fullmatch(self.columns[place][int(row)])) is None:
                raise self.error(row, place, "which is not a time such as 8:30.")
            hours = int(clock[2] or 0) + int(clock[3]) / 60 + int(clock[4] or 0) / 3600
            values[row] = -hours if clock[1] else hours
        return values


def read_dataset(stream: ControlStream, data: Data | None = None) -> Table:
    """The file that $DATA names, or `data` in its place. A frame or a workbook is read by its columns' names."""
    cells = _cells_of(stream, data)
    _choose_rows(cells, stream)
    if not len(cells.lines):
        raise stream.data.span.error(f"No rows of {cells.name} are left.")
    places = {item.name: place for place, item in enumerate(stream.items) if not item.is_dropped}
    columns = {
        name: cells.hours(place) if name in ("TIME", "II") else cells.numbers(place)
        for name, place in places.items()
        if name not in DATES or cells.columns[place].str.contains(r"^-?[\d.]*$").all()
    }
    _translate_times(columns, cells, stream)
    if stream.library is not None:
        _supply_events(columns)
    _refuse_unsupported(columns, cells, places, stream)
    return Table(pl.DataFrame(columns), cells.lines, origin="NM-TRAN's data set")


def _cells_of(stream: ControlStream, data: Data | None) -> _Cells:
    if data is None and not stream.has_data:
        raise stream.data.span.error(f"There is no file {stream.data_path}. Give the data after the control stream.")
    source = stream.data_path if data is None else data
    if not isinstance(source, str | os.PathLike):
        return _cells_by_name(stream, read_table(source))
    content = sys.stdin.buffer.read() if source == "-" else read_bytes(source)
    if content.startswith(_WORKBOOKS):
        return _cells_by_name(stream, read_table(source))
    text = content.decode("utf-8-sig", errors="replace").rstrip("\x1a\r\n\t ")
    rules, width, rows, lines = stream.data, len(stream.items), [], []
    longest = 0
    comment = re.compile(r"\s*[A-Za-z@#]" if rules.comment == "@" else re.escape(rules.comment))
    for number, line in enumerate(re.split(r"\r*\n|\r", text), 1):
        if not line.strip() and not rules.allows_blanks:
            raise ClinfitError(f"{source}, line {number} is blank, which NONMEM allows only with BLANKOK.")
        if not comment.match(line):
            found = _SEPARATOR.split(line.strip(" "), width)[:width]
            longest = max(longest, len(found))
            rows.append(found + [""] * (width - len(found)))
            lines.append(number)
    if absent := [item.label for item in stream.items[longest:] if rows and not item.is_dropped]:
        note(f"No row of {source} reaches {listed(absent)}, so that is 0 throughout, as in NONMEM.")
    columns = [pl.Series(item.label, [row[i] for row in rows], pl.String) for i, item in enumerate(stream.items)]
    return _Cells(columns, np.array(lines, dtype=np.int64), str(source), rules)


def _cells_by_name(stream: ControlStream, table: Table) -> _Cells:
    columns, filtered = [], {each.place for each in stream.data.filters}
    for place, item in enumerate(stream.items):
        if name := table.find(item.label) or table.find(item.name):
            texts = ["." if x is None else x if isinstance(x, str) else label_of(x) for x in table.frame[name]]
        elif item.is_dropped and place not in filtered and item.name not in DATES:
            texts = ["."] * len(table)
        else:
            raise item.span.error(f"The table has no column `{item.label}`.")
        columns.append(pl.Series(item.label, texts, pl.String))
    cells = _Cells(columns, table.row_numbers, "The table", stream.data)
    mark = r"^[A-Za-z@#]" if stream.data.comment == "@" else f"^{re.escape(stream.data.comment)}"
    cells.keep(~columns[0].str.contains(mark).to_numpy())
    return cells


def _choose_rows(cells: _Cells, stream: ControlStream) -> None:
    rules = stream.data
    if isinstance(rules.rows, int):
        cells.keep(np.arange(len(cells.lines)) < rules.rows)
    elif rules.rows is not None and len(cells.lines):
        values = cells.columns[[item.name for item in stream.items].index(rules.rows)]
        cells.keep(np.logical_and.accumulate((values == values[0]).to_numpy()))
    is_met = np.zeros(len(cells.lines), dtype=bool)
    for each in rules.filters:  # in order, so that text need not be a number in a row that is already settled
        is_met |= _meets(cells, each, ~is_met)
    cells.keep(is_met if rules.accepts else ~is_met)


def _meets(cells: _Cells, condition: RowFilter, needed: np.ndarray) -> np.ndarray:
    if condition.test in _TESTS:
        return _TESTS[condition.test](cells.numbers(condition.place, needed), fortran_number(condition.value))
    is_equal = (cells.columns[condition.place] == condition.value).to_numpy()
    return is_equal if condition.test == "EQ" else ~is_equal


def _translate_times(columns: dict[str, np.ndarray], cells: _Cells, stream: ControlStream) -> None:
    """Clock times and dates become hours since the subject's first record, or since a reset."""
    places = {item.name: place for place, item in enumerate(stream.items)}
    dates = [name for name in DATES if name in places]
    if "TIME" in columns and (dates or cells.columns[places["TIME"]].str.contains(":").any()):
        hours = columns["TIME"] + (24 * _days(cells, places[dates[0]], DATES[dates[0]]) if dates else 0)
        starts = np.diff(columns.get("ID", np.zeros(len(hours))), prepend=np.nan) != 0
        starts |= np.isin(columns.get("EVID", 0), (3, 4))
        first = np.maximum.accumulate(np.where(starts, np.arange(len(hours)), 0))
        columns["TIME"] = _rounded(hours - hours[first], stream.data.divisors.get("TIME", (1, 2))[1])
    if "II" in columns and cells.columns[places["II"]].str.contains(":").any():
        columns["II"] = _rounded(columns["II"], stream.data.divisors.get("II", (1, 2))[1])
    for name, (divisor, decimals) in stream.data.divisors.items():
        if name in columns:
            columns[name] = _rounded(columns[name] / divisor, decimals)


def _rounded(values: np.ndarray, decimals: int) -> np.ndarray:
    """NM-TRAN writes the times that it computes with few decimals."""
    return np.array([float(f"{value:.{decimals}f}") for value in values])


def _days(cells: _Cells, place: int, order: str) -> np.ndarray:
    days = np.zeros(len(cells.lines))
    for row, text in enumerate(cells.columns[place]):
        if re.fullmatch(r"-?\d{1,9}(\.0*)?|\.?", text):
            days[row] = float(text.strip(".") or 0)
            continue
        parts = re.findall(r"\d+", text)
        fields = dict(zip(order if len(parts) == 3 else order.replace("y", ""), parts, strict=False))
        year = int(fields.get("y", "1")[:4])
        year += 0 if len(fields.get("y", "")) > 2 else 2000 if year <= cells.rules.last_year else 1900
        try:
            days[row] = date(year, int(fields["m"][:3]), int(fields["d"][:3])).toordinal()
        except (KeyError, ValueError):
            raise cells.error(row, place, f"which is not a date in the order {order}.") from None
    return days


def _supply_events(columns: dict[str, np.ndarray]) -> None:
    zeros = np.zeros(len(columns["DV"]))
    if "EVID" not in columns:
        is_dose = np.any([columns.get(name, zeros) != 0 for name in ("AMT", "RATE", "SS")], axis=0)
        columns["EVID"] = np.select([is_dose, columns.get("MDV", zeros) % 100 == 1], [1.0, 2.0], 0.0)
    if "MDV" not in columns:
        columns["MDV"] = (columns["EVID"] != 0).astype(float)


def _refuse_unsupported(
    columns: dict[str, np.ndarray], cells: _Cells, places: dict[str, int], stream: ControlStream
) -> None:
    wrong = {name: columns[name] != idle for name, (idle, _) in UNSUPPORTED_ITEMS.items() if name in columns}
    if "CALL" in columns and any(code.calls >= 0 for code in stream.code.values()):
        wrong["CALL"] = columns["CALL"] != 0
    for name, rows in wrong.items():
        for row in np.flatnonzero(rows)[:1]:
            raise cells.error(row, places[name], "and clinfit does not support that data item.")
    if "L2" in columns:
        rows = np.flatnonzero(columns.get("MDV", np.zeros(len(cells.lines))) == 0)
        is_shared = np.all([np.diff(columns[name][rows]) == 0 for name in ("ID", "L2") if name in columns], axis=0)
        for row in rows[1:][is_shared][:1]:
            raise cells.error(row, places["L2"], "as above. clinfit cannot let two observations share their EPS.")
