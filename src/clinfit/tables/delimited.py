"""Text files. Polars splits a well-formed one; Python's `csv` splits the rest, and says where it is malformed."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise

import numpy as np
import polars as pl

from clinfit.support.errors import ClinfitError
from clinfit.support.messages import note
from clinfit.support.text import counted
from clinfit.tables.body import ROW, data_rows, named_columns
from clinfit.tables.columns import MISSING, Conventions, trimmed
from clinfit.tables.layout import HEAD_ROWS, RawTable, find_header, is_comment
from clinfit.tables.numerals import COMMA, PLAIN, POINT, decimals_allowed
from clinfit.tables.separators import SPACE, Record, head_of, records, separated, usual_width

_FIELDS = "fields"  # beside a body's cells: how many fields the row's line has, or null until they are counted
_BATCH_ROWS = 20_000
_BLOCK_BYTES = 2**18

_INTEGER = re.compile(r"-?[0-9]{1,15}")
_PLAIN = {mark: re.compile(pattern) for mark, pattern in PLAIN.items()}
_LONE_RETURN = re.compile(rb"\r(?!\n)")


@dataclass(frozen=True)
class _Body:
    """The text below the header."""

    content: bytes
    separator: str
    lines_above: int
    width: int
    name: str


def read_delimited(content: bytes, name: str, conventions: Conventions) -> RawTable:
    """The columns of a text file, whose `content` is UTF-8."""
    content, separator, separator_name = separated(_with_plain_lines(content))
    content = _without_spaces_before(separator, content)
    head = list(records(head_of(content), separator))
    _align_row_names(head, content, separator)
    header = find_header([record.cells for record in head], name)
    sample = [record.cells for record in head[header.body :] if any(record.cells) and not is_comment(record.cells)]
    # Rows may end in a separator that the header lacks.
    width = max(len(header.names), usual_width(sample))
    body = _Body(content, separator, head[header.body - 1].end, width, name)

    decimal = conventions.decimal or (COMMA if _has_decimal_commas(body, sample) else POINT)
    cells = _split_with_numbers(body, header.names, sample, decimal, conventions)
    cells = _split(body) if cells is None else cells
    cells = data_rows(cells, header.names, name)
    _check_widths(cells, header.names, body, is_aligned=separator_name == "spaces")
    origin = f"text separated by {separator_name}, with its header on line {head[header.position].start + 1}"
    decimal_seen = decimal if pl.Float64 in cells.dtypes else None
    columns = named_columns(cells, header.names)
    return RawTable(columns, cells[ROW].to_numpy(), origin, separator, decimal_seen, header.meanings())


def _with_plain_lines(content: bytes) -> bytes:
    """The content with no carriage return on its own, and none of the padding that old exports leave."""
    if b"\0" in content:
        content = content.replace(b"\0", b"")
    if b"\r" in content and _LONE_RETURN.search(content):
        content = content.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content.removesuffix(b"\x1a")


def _without_spaces_before(separator: str, content: bytes) -> bytes:
    """Polars parses a number after spaces, but not before them, and this is quicker than trimming each cell."""
    padded = f" {separator}".encode()
    if separator != SPACE and head_of(content).count(padded) > HEAD_ROWS and b'"' not in content:
        return content.replace(padded, separator.encode())
    return content


def _align_row_names(head: list[Record], content: bytes, separator: str) -> None:
    """R's `write.table` starts each row with its number, and leaves no place for that in the header."""
    rows = [record for record in head if any(record.cells) and not is_comment(record.cells)]
    if len(rows) < 2 or any(len(row.cells) != len(rows[0].cells) + 1 for row in rows[1:]):
        return
    firsts = [row.cells[0] for row in rows[1:]]
    if not all(map(_INTEGER.fullmatch, firsts)) or len(set(firsts)) < len(firsts):
        return
    # Bare decimal commas in a comma-separated file have this shape too, but R quotes its row numbers.
    is_quoted = head_of(content).split(b"\n")[rows[1].start].startswith(b'"')
    is_counting = all(int(later) == int(earlier) + 1 for earlier, later in pairwise(["0", *firsts]))
    if (is_quoted or (is_counting and separator != ",")) and any(row.cells[-1] for row in rows[1:]):
        rows[0].cells.insert(0, "")


def _has_decimal_commas(body: _Body, sample: Sequence[Sequence[str]]) -> bool:
    return body.separator != "," and any(_proves(COMMA, cell) for row in sample for cell in row)


def _proves(decimal: str, cell: str) -> bool:
    return decimal in cell and decimals_allowed(cell) == [decimal]


def _split_with_numbers(
    body: _Body, names: Sequence[str], sample: Sequence[Sequence[str]], decimal: str, conventions: Conventions
) -> pl.DataFrame | None:
    """Parse as numbers the columns whose first cells plainly are. None if a later cell is not."""
    has_leading_zeros, has_decimal_points = _scan(body, seek_points=decimal == COMMA)
    if has_decimal_points:  # Polars would take 1.234 for 1,234
        return None
    types: dict[str, pl.DataType] = {}
    marks = {}
    for position, name in enumerate(names):
        distinct = {row[position] for row in sample if position < len(row)} - {""}
        numbers, missing = distinct - MISSING, distinct & MISSING
        # The first column stays text if it has marks for missing, which tell its rows from empty ones.
        if not numbers or len(missing) > (position > 0):
            continue
        if all(map(_INTEGER.fullmatch, numbers)):
            if not has_leading_zeros:
                types[str(position)] = pl.Int64()
        elif not conventions.needs_text(name) and _are_fractions(numbers, decimal):
            types[str(position)] = pl.Float64()
        if missing and str(position) in types:
            marks[str(position)] = missing.pop()
    return _split_by_polars(body, types, marks, decimal) if types else None


def _are_fractions(cells: set[str], decimal: str) -> bool:
    """Whether these are plain numbers that are not all whole, and that prove what their mark means."""
    return (
        all(map(_PLAIN[decimal].fullmatch, cells))
        and not all(float(cell.replace(COMMA, POINT)).is_integer() for cell in cells)
        and any(_proves(decimal, cell) for cell in cells)
    )


def _scan(body: _Body, seek_points: bool) -> tuple[bool, bool]:
    """Whether a field starts like `007`, and whether a point stands before a digit."""
    text = np.frombuffer(body.content, np.uint8)
    has_zeros = has_points = False
    for start in range(0, len(text), _BLOCK_BYTES):
        block = text[start : start + _BLOCK_BYTES + 2]
        before, here, is_digit_next = block[:-2], block[1:-1], block[2:] - ord("0") < 10
        # Line ends, tabs, spaces and quotes all come before `#` in ASCII.
        starts_field = (before < ord("#")) | (before == ord(body.separator))
        has_zeros = has_zeros or bool((starts_field & (here == ord("0")) & is_digit_next).any())
        has_points = has_points or (seek_points and bool(((here == ord(POINT)) & is_digit_next).any()))
    return has_zeros, has_points


def _split(body: _Body) -> pl.DataFrame:
    cells = _split_by_polars(body, {}, {}, POINT)
    return pl.concat(_split_by_python(body)) if cells is None else cells


def _split_by_polars(
    body: _Body, types: dict[str, pl.DataType], marks: dict[str, str], decimal: str
) -> pl.DataFrame | None:
    has_quotes = b'"' in body.content
    if has_quotes and re.search(rb'(?m)(^|%b) +"' % re.escape(body.separator.encode()), head_of(body.content)):
        return None  # Polars keeps the quotes of a field that starts with a space
    with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException):
        cells = pl.read_csv(
            body.content,
            has_header=False,
            skip_lines=body.lines_above,
            separator=body.separator,
            schema={str(position): types.get(str(position), pl.String()) for position in range(body.width)},
            null_values=marks or None,
            decimal_comma=decimal == COMMA,
            missing_columns="insert",
        )
        lines = _lines_spanned(cells, body) if has_quotes else np.ones(cells.height, np.int32)
        numbers = pl.Series(ROW, np.cumsum(lines, dtype=np.int32) - lines + body.lines_above + 1)
        could_be_short = cells[str(body.width - 1)].is_null() & pl.Series(lines == 1)
        fields = pl.Series(_FIELDS, np.full(cells.height, body.width, np.int32))
        return cells.hstack([numbers, fields.scatter(could_be_short.arg_true(), None)])
    return None


def _lines_spanned(cells: pl.DataFrame, body: _Body) -> np.ndarray:
    """How many lines each row takes, since a quoted cell may hold line breaks."""
    lines = np.ones(cells.height, np.int32)
    if body.content.count(b"\n") + (not body.content.endswith(b"\n")) > body.lines_above + cells.height:
        for column in cells.select(pl.col(pl.String)):
            lines += column.str.count_matches("\n", literal=True).fill_null(0).to_numpy()
    return lines


def _field_counts(cells: pl.DataFrame, body: _Body) -> pl.Series:
    """Polars pads a short row without a word, so the fields are counted on each line whose last cell is empty."""
    counts = cells[_FIELDS]
    if not counts.has_nulls():
        return counts
    lines = pl.read_lines(body.content).to_series().gather(cells[ROW].filter(counts.is_null()) - 1)
    if b'"' in body.content:
        lines = lines.str.replace_all('"[^"]*"', "")
    return counts.scatter(counts.is_null().arg_true(), lines.str.count_matches(body.separator, literal=True) + 1)


def _split_by_python(body: _Body) -> Iterator[pl.DataFrame]:
    schema = {str(position): pl.String() for position in range(body.width)} | {ROW: pl.Int64(), _FIELDS: pl.Int64()}
    rows = _python_rows(body)
    yield pl.DataFrame(schema=schema)
    while batch := list(islice(rows, _BATCH_ROWS)):
        yield pl.DataFrame(batch, schema, orient="row")


def _python_rows(body: _Body) -> Iterator[list[str | int | None]]:
    closing_quote = re.compile(f'" +(?=[{re.escape(body.separator)}\r\n])')
    lines = (line.decode() for line in islice(io.BytesIO(body.content), body.lines_above, None))
    lines = (line.replace('"', "") if line.startswith("# ") else closing_quote.sub('"', line) for line in lines)
    reader = csv.reader(lines, delimiter=body.separator, skipinitialspace=True, strict=True)
    number = body.lines_above + 1
    try:
        for row in reader:
            while len(row) > body.width and not row[-1].strip():
                row.pop()
            padding = [None] * (body.width - len(row))
            yield [*(cell or None for cell in row[: body.width]), *padding, number, len(row)]
            number = body.lines_above + reader.line_num + 1
    except csv.Error as error:
        raise ClinfitError(
            f"{body.name}, row {number}: a quote is not closed where its field ends ({error})."
        ) from None


def _check_widths(cells: pl.DataFrame, names: Sequence[str], body: _Body, is_aligned: bool) -> None:
    """Refuse a row with a field too many or too few, which has values under the wrong names."""
    named = max((position + 1 for position, name in enumerate(names) if name), default=len(names))
    fields = _field_counts(cells, body)

    def refuse(is_wrong: pl.Series, advice: str) -> None:
        for row in is_wrong.arg_true().head(1):
            found = f"it has {counted(fields[row], 'field')}, but the header has {named}"
            raise ClinfitError(f"{body.name}, row {cells[ROW][row]}: {found}. {advice}")

    is_long = fields > body.width
    for position in range(len(names), body.width):
        is_long |= (trimmed(cells[str(position)]) != "").fill_null(False)
    separator = "a space" if body.separator == SPACE else f"`{body.separator}`"
    refuse(is_long, f"A value with {separator} in it needs quotes, and each column needs a name.")
    if short_rows := int((fields < named).sum()):
        # People do leave off a last column of remarks, which is mostly empty.
        usual = [place + 1 for place in range(named) if cells[str(place)].null_count() * 2 <= cells.height]
        needed = named if is_aligned else max(usual, default=0)
        refuse(fields < needed, "It is unclear which is missing. Write NA for a missing value.")
        note(f"{body.name}: in {counted(short_rows, 'short row')}, the last columns are read as missing.")
