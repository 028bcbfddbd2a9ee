"""The one way in: any source to a `Table`."""

import os
import re
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from clinfit.support.errors import ClinfitError, did_you_mean
from clinfit.support.files import PathLike, read_bytes
from clinfit.support.options import items
from clinfit.tables.clocks import with_times_settled
from clinfit.tables.codes import code_faults, text_faults
from clinfit.tables.columns import Conventions, Spelling, marks_for, trimmed, type_columns
from clinfit.tables.factors import fold, label_of
from clinfit.tables.formats import raw_frame, read_content
from clinfit.tables.frames import column_name
from clinfit.tables.header import Header
from clinfit.tables.layout import RawTable, check_width
from clinfit.tables.marks import ignored_lines
from clinfit.tables.meanings import Meaning
from clinfit.tables.numerals import COMMA, POINT, read_numbers
from clinfit.tables.options import USUAL_READING, Data, Reading, pairs
from clinfit.tables.roles import is_name_for
from clinfit.tables.table import Table

_DECIMAL_MARKS = {None: None, "point": POINT, "comma": COMMA}
_ROW_NUMBER_NAME = re.compile(r"|Unnamed: 0|\.\.\.1|rownames|__index_level_0__")
_UNIT_IN_TITLE = re.compile(r".+[(\[]([^()\[\]]+)[)\]]")
_ROLES_READ_BY_CODE = ("ID", "TIME", "EVID", "AMT", "MDV", "CMT", "RATE", "SS", "CENS", "DVID", "ADM", "BLQ")


def read_table(source: Data | Table, reading: Reading = USUAL_READING) -> Table:
    """Read every row of a file (`-` for standard input), a pandas or Polars frame, or a dict of columns."""
    if isinstance(source, Table):
        return source
    renames = pairs("--rename", reading.rename)
    identifiers, groups = reading.identifier_names(), reading.group_names()
    conventions = Conventions(
        _DECIMAL_MARKS[reading.decimal],
        reading.date_order,
        [str(mark).strip() for mark in items(reading.na)],
        identifiers=frozenset(map(fold, identifiers)),
        groups=frozenset(map(fold, groups)),
    )
    if isinstance(source, str | os.PathLike):
        name, content = _content_of(source)
        # A column that is to be renamed may become an identifier.
        as_text = conventions.groups | set(map(fold, renames))
        raw = read_content(content, name, reading, replace(conventions, groups=as_text))
    else:
        name, raw = "The table", raw_frame(source)
    raw = _renamed(_with_units_of_titles(raw), renames)
    for place in [place for place, cells in enumerate(raw.columns) if is_name_for("IGNORED LINE", cells.name)]:
        raw = raw.without(ignored_lines(raw.columns[place]))
    marks = _marks_in(raw, conventions.na)
    table = _table_of(raw, name, replace(conventions, na=marks, separator=raw.separator, decimal_seen=raw.decimal_seen))
    if not len(table):
        raise ClinfitError(f"{name} has no rows of data.")
    table = _with_meanings(table, raw, [str(mark).strip() for mark in items(reading.real)])
    for column in table.spellings:
        if fold(column) in conventions.identifiers | conventions.groups:
            table = table.with_meaning(column, replace(table.meaning(column), is_identifier=True))
    return with_times_settled(table, [*identifiers, *groups], reading.date_order, is_typed=raw.separator is None)


def _content_of(path: PathLike) -> tuple[str, bytes]:
    if path == "-":
        return "Standard input", sys.stdin.buffer.read()
    if "\n" in str(path):
        raise ClinfitError("The data must be the path of a file, not its text.")
    return str(path), read_bytes(path)


def _with_units_of_titles(raw: RawTable) -> RawTable:
    meanings = dict(raw.meanings)
    for cells in raw.columns:
        if match := _UNIT_IN_TITLE.fullmatch(cells.name):
            meaning = meanings.get(cells.name, Meaning())
            meanings[cells.name] = replace(meaning, unit=meaning.unit or match[1].strip())
    return replace(raw, meanings=meanings)


def _renamed(raw: RawTable, wanted: dict[str, str]) -> RawTable:
    """All at once, so that two columns can exchange their names."""
    if not wanted:
        return raw
    titles = [cells.name.lstrip("# ") if place == 0 else cells.name for place, cells in enumerate(raw.columns)]
    header = Header(list(dict.fromkeys(titles)), [title for title, uses in Counter(titles).items() if uses > 1])
    names = list(titles)
    for old, new in wanted.items():
        if (found := header.find(old)) is None:
            raise ClinfitError(f"--rename: the table has no column `{old}`.{did_you_mean(old, titles)}")
        names[titles.index(found)] = column_name(new)
    for new in map(column_name, wanted.values()):
        if names.count(new) > 1:
            raise ClinfitError(f"--rename: the table already has a column `{new}`. Rename that one too.")
    named = list(zip(raw.columns, names, strict=True))
    meanings = {name: raw.meanings[cells.name] for cells, name in named if cells.name in raw.meanings}
    return replace(raw, columns=[cells.rename(name) for cells, name in named], meanings=meanings)


def _marks_in(raw: RawTable, marks: Sequence[str]) -> list[str]:
    """The marks for missing, and the codes that have one for their label. A mark for no column must not pass unseen."""
    names = [cells.name.lstrip("# ") for cells in raw.columns]
    for mark in marks:
        column = mark.rpartition("=")[0]
        is_stray = re.search(r"\w", column) and fold(column) not in map(fold, names)  # `<=LOD` names no column
        if is_stray and not any(mark in trimmed(cells.cast(pl.String)) for cells in raw.columns):
            raise ClinfitError(f"--na {mark}: the table has no column `{column}`.{did_you_mean(column, names)}")
    codes = [
        f"{name}={label_of(code)}"
        for name, meaning in raw.meanings.items()
        for code, label in meaning.labels
        if label in marks_for(name, marks, names)
    ]
    return [*marks, *codes]


def _table_of(raw: RawTable, name: str, conventions: Conventions) -> Table:
    check_width(len(raw.columns), name)
    columns: dict[str, pl.Series] = {}
    uses: Counter[str] = Counter()
    titles = trimmed(pl.Series([cells.name for cells in raw.columns], dtype=pl.String))
    for position, (cells, title) in enumerate(zip(raw.columns, titles, strict=True)):
        if (not title and _is_blank(cells)) or (not columns and _is_row_numbers(cells, title)):
            continue
        title = column_name(title.lstrip("# ") or title if position == 0 else title)
        title = unique = title or f"column {position + 1}"
        uses[title] += 1
        while unique in columns:
            unique = f"{title} ({uses[title]})" if unique == title else f"{unique}'"
        columns[unique] = cells.rename(unique)
    if not columns:
        raise ClinfitError(f"{name} has no rows of data.")
    frame, spellings = type_columns(pl.DataFrame(list(columns.values())), conventions)
    return Table(frame, raw.row_numbers, spellings, tuple(title for title in uses if uses[title] > 1), raw.origin)


def _with_meanings(table: Table, raw: RawTable, real: Sequence[str]) -> Table:
    """The table with what its source says of each column, and with the faults of its cells."""
    orders = {cells.name: tuple(cells.dtype.categories) for cells in raw.columns if isinstance(cells.dtype, pl.Enum)}
    meanings, plain = {}, Meaning()
    for cells in table.frame:
        meaning = raw.meanings.get(cells.name, plain)
        if cells.name in orders:
            meaning = replace(meaning, order=tuple(label.strip() for label in orders[cells.name]))
        if meaning.faults and is_name_for("AMT", cells.name):
            meaning = _of_amounts(table, cells.name, meaning)
        stated, spelling = marks_for(cells.name, real, table.names), table.spellings.get(cells.name)
        known = read_numbers(pl.Series(stated), POINT).to_list() if stated else []
        faults = text_faults(cells, spelling.kind == "text", known) if spelling and not spelling.is_only_words else []
        if (values := _numbers_with_codes(cells, spelling)) is not None:
            faults += code_faults(values, dict(meaning.labels), known)
        if meaning.labels:
            meaning = replace(meaning, labels=_labels_of_categories(cells, dict(meaning.labels)))
        if faults or meaning is not plain:
            meanings[cells.name] = meaning.with_faults(*faults)
    return replace(table, meanings=meanings)


def _of_amounts(table: Table, name: str, meaning: Meaning) -> Meaning:
    """A merged amount would be a further dose in each of its rows, unless it is 0."""
    given = set(table.row_numbers[(table.frame[name].cast(pl.String) != "0").fill_null(False).to_numpy()].tolist())
    rows = given.intersection(row for fault in meaning.faults if fault.kind == "merged" for row in fault.rows)
    doses = [replace(fault, kind="merged dose", rows=tuple(rows)) for fault in meaning.faults if fault.kind == "merged"]
    return meaning.without(["merged"]).with_faults(*doses if rows else ())


def _numbers_with_codes(cells: pl.Series, spelling: Spelling | None) -> pl.Series | None:
    """The column's numbers, if it has any that could be a code."""
    if spelling is None:
        return cells
    could_have_code = spelling.kind == "number" and cells.str.contains(r"^[-−–]|^99").any()
    return read_numbers(cells, spelling.decimal).rename(cells.name) if could_have_code else None


def _labels_of_categories(cells: pl.Series, labels: dict[float, str]) -> tuple[tuple[float, str], ...]:
    """The labels, made distinct, if they name every value. Those of a scale's two ends make no categories of it."""
    is_complete = len(labels) > 1 and set(cells.drop_nulls().unique()) <= labels.keys()
    codes = set(map(label_of, labels))
    could_pass_for_codes = any(label in codes for label in labels.values())
    if not is_complete or could_pass_for_codes or any(is_name_for(role, cells.name) for role in _ROLES_READ_BY_CODE):
        return ()
    uses = Counter(labels.values())
    return tuple((code, label if uses[label] == 1 else f"{label} ({label_of(code)})") for code, label in labels.items())


def _is_blank(cells: pl.Series) -> bool:
    return bool((trimmed(cells.cast(pl.String)) == "").all())


def _is_row_numbers(cells: pl.Series, title: str) -> bool:
    """The first column that R and pandas add."""
    if not _ROW_NUMBER_NAME.fullmatch(title):
        return False
    numbers = trimmed(cells.cast(pl.String)).cast(pl.Int64, strict=False)
    return numbers.null_count() == 0 and numbers.n_unique() == len(numbers)
