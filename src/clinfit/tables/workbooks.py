"""Excel and OpenDocument workbooks."""

import datetime
import io
import posixpath
import re
from collections import defaultdict
from functools import reduce
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile, is_zipfile

import polars as pl
from python_calamine import (
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    MergedCellsNotSupported,
    SheetTypeEnum,
    SheetVisibleEnum,
)

from clinfit.support.errors import ClinfitError
from clinfit.support.messages import note
from clinfit.tables.body import ROW, data_rows, named_columns
from clinfit.tables.columns import MISSING
from clinfit.tables.frames import cell_text, column_name
from clinfit.tables.layout import HEAD_ROWS, RawTable, find_header
from clinfit.tables.meanings import CellFault, Meaning

Range = tuple[tuple[int, int], tuple[int, int]]

_MERGED = (
    "is in a cell that is merged with the one above, so it may count once or on each row. "
    "Unmerge the cells, and write the value only on the rows that it belongs to."
)
_UNCALCULATED = "is a formula that was never calculated. Open the workbook in a spreadsheet program, and save it."
# A formula whose result is empty text has the type "str".
_FORMULA_ALONE = re.compile(rb'<c r="([A-Z]+)(\d+)"(?![^>]*t="str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>')
_FIRST_TRUE_DATE = datetime.date(1900, 3, 1)
_DAY_ZERO = datetime.datetime(1899, 12, 31)


def read_workbook(content: bytes, name: str, sheet: str | int | None) -> RawTable:
    book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    chosen = _first_sheet(book, name) if sheet is None else _named_sheet(book, name, sheet)
    top, left = chosen.start or (0, 0)
    rows: list[list[Any]] = [
        [value.value if isinstance(value, CellError) else value for value in row]
        for row in chosen.to_python(preserve_errors=True)
    ]
    head = [[(cell_text(value) or "").strip() for value in row] for row in rows[:HEAD_ROWS]]
    header = find_header(head, name)
    filled = _fill_merged(rows, chosen.merged_cell_ranges or [], top, left, header.body)
    body = rows[header.body :]
    cells = pl.DataFrame([_texts(str(place), [row[place] for row in body]) for place in range(len(header.names))])
    cells = data_rows(cells.with_row_index(ROW, top + header.body + 1).select(pl.exclude(ROW), ROW), header.names, name)
    origin = f"the sheet `{chosen.name}`, with its header on row {top + header.position + 1}"
    meanings = header.meanings()
    faults = [(place, CellFault("merged", _MERGED, rows=tuple(numbers))) for place, numbers in filled.items()]
    for column, numbers in _uncalculated(content, chosen.name).items():
        faults.append((column - left, CellFault("error", _UNCALCULATED, rows=tuple(numbers))))
    for place, fault in faults:
        if 0 <= place < len(header.names):
            title = column_name(header.names[place])
            meanings[title] = meanings.get(title, Meaning()).with_faults(fault)
    return RawTable(named_columns(cells, header.names), cells[ROW].cast(pl.Int64).to_numpy(), origin, meanings=meanings)


def _uncalculated(content: bytes, title: str) -> dict[int, list[int]]:
    """By column, the rows of an xlsx sheet that hold a formula with no stored result. Calamine reads them as empty."""
    found: dict[int, list[int]] = defaultdict(list)
    parts = ZipFile(io.BytesIO(content)) if is_zipfile(io.BytesIO(content)) else None
    if parts is None or "xl/workbook.xml" not in parts.namelist():
        return found
    sheets = ElementTree.fromstring(parts.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    [key] = (
        value for each in sheets if each.get("name") == title for name, value in each.items() if name.endswith("}id")
    )
    links = ElementTree.fromstring(parts.read("xl/_rels/workbook.xml.rels"))
    [path] = (posixpath.join("xl", link.attrib["Target"]).lstrip("/") for link in links if link.get("Id") == key)
    for letters, row in _FORMULA_ALONE.findall(parts.read(path)):
        column = reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0)
        found[column - 1].append(int(row))
    return found


def _fill_merged(rows: list[list[Any]], ranges: list[Range], top: int, left: int, body: int) -> dict[int, list[int]]:
    """Fill each cell that is merged down a column into its rows, as a subject's identifier often is.

    Returns, by column, the numbers of the rows that got a value which could count a second time.
    """
    has_own_cell = [any(value != "" for value in row) for row in rows]  # a record may simply be two rows high
    filled = defaultdict(list)
    for (first, column), (last, _) in ranges:
        start, place = first - top, column - left
        if not (body <= start < len(rows) and 0 <= place < len(rows[start])):
            continue
        value = rows[start][place]
        for position in range(start + 1, min(last - top + 1, len(rows))):
            if has_own_cell[position]:
                rows[position][place] = value
                if value not in MISSING:
                    filled[place].append(top + position + 1)
    return filled


def _first_sheet(book: CalamineWorkbook, name: str) -> CalamineSheet:
    shown = [
        about.name
        for about in book.sheets_metadata
        if about.typ == SheetTypeEnum.WorkSheet and about.visible == SheetVisibleEnum.Visible
    ]
    for position, title in enumerate(shown):
        if (sheet := _sheet(book, title)).height:
            if later := shown[position + 1 :]:
                note(f"Read the sheet `{title}` of {name}. Choose another with --sheet: {', '.join(later)}.")
            return sheet
    raise ClinfitError(f"{name} is empty: it has no rows.")


def _named_sheet(book: CalamineWorkbook, name: str, sheet: str | int) -> CalamineSheet:
    """The sheet of this name, or else at this position from 1."""
    titles = {str(position): title for position, title in enumerate(book.sheet_names, 1)}
    if isinstance(sheet, str):
        titles |= {title.strip().casefold(): title for title in book.sheet_names}
    if (title := titles.get(str(sheet).strip().casefold())) is None:
        raise ClinfitError(f"{name} has no sheet `{sheet}`. Its sheets are: {', '.join(book.sheet_names)}.")
    return _sheet(book, title)


def _sheet(book: CalamineWorkbook, title: str) -> CalamineSheet:
    try:
        return book.get_sheet_by_name(title, load_merged_cells=True)
    except MergedCellsNotSupported:
        return book.get_sheet_by_name(title, load_merged_cells=False)


def _texts(name: str, values: list[Any]) -> pl.Series:
    """A sheet stores midnight as a bare date, so among dates with times it gets its time back."""
    if {datetime.date, datetime.datetime} & set(map(type, values)):
        values = list(map(_elapsed_or_dated, values))
    if datetime.datetime in set(map(type, values)):
        values = [f"{value} 00:00:00" if type(value) is datetime.date else value for value in values]
    return pl.Series(name, [cell_text(value) or None for value in values], pl.String)


def _elapsed_or_dated(value: Any) -> Any:
    """30 hours in a cell that shows only `h:mm` are stored as a time on 1 January 1900."""
    if not isinstance(value, datetime.date) or datetime.date(value.year, value.month, value.day) >= _FIRST_TRUE_DATE:
        return value
    moment = value if isinstance(value, datetime.datetime) else datetime.datetime.combine(value, datetime.time())
    return moment - _DAY_ZERO if moment >= _DAY_ZERO else value
