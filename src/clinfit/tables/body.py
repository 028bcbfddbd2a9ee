"""The rows below a header, without the comments, repeated headers, totals and footnotes among them."""

import re
from collections.abc import Sequence

import polars as pl

from clinfit.support.messages import note
from clinfit.support.text import counted
from clinfit.tables.codes import ERROR_CELL
from clinfit.tables.columns import NO_VALUE, trimmed
from clinfit.tables.frames import column_name
from clinfit.tables.layout import HEAD_ROWS, is_number
from clinfit.tables.marks import commented_rows

ROW = "row"  # beside a body's cells, whose columns are named by position: the row's number in the file

_COMMENT = r"^#($|[^A-Z]|[A-Z][^/!?]*$)"  # but not a spreadsheet's #N/A or #REF!
_SUMMARY = re.compile(r"(?i)((grand |sub)?totals?|sum|(geo\w* ?)?mean|average|median|sd|cv ?%?|min|max|n):?")


def data_rows(body: pl.DataFrame, names: Sequence[str], name: str) -> pl.DataFrame:
    """The body without empty rows, comments, repeats of the header, and the totals and footnotes at its end."""
    cells = pl.DataFrame(body.get_columns()[: len(names)])  # `select` would copy a large body
    is_kept = ~_is_empty(cells)
    if (first := cells["0"]).dtype == pl.String:
        is_comment_row = _is_comment(cells, is_kept)
        if is_comment_row.any():
            note(f"Skipped {counted(int(is_comment_row.sum()), 'row')} of {name} marked with #.")
        is_kept &= ~is_comment_row
        if len(names) > 1 and cells["1"].dtype == pl.String and (is_repeat := first == names[0]).any():
            is_kept &= ~(is_repeat & (trimmed(cells["1"]) == names[1])).fill_null(False)
    body = body if is_kept.all() else body.filter(is_kept)
    if (is_commented := commented_rows(body["0"], names, body[ROW])) is not None:
        body = body.filter(~is_commented)
    if footer := _footer_length(body, len(names)):
        note(
            f"Skipped {counted(footer, 'row')} of totals or notes at the end of {name}, from row {body[ROW][-footer]}."
        )
    return body.head(body.height - footer)


def _is_empty(cells: pl.DataFrame) -> pl.Series:
    """Which rows are empty. Each column is looked at only in the rows that are empty so far."""
    is_empty = pl.Series([False]).new_from_index(0, cells.height)
    if any(column.dtype != pl.String and not column.has_nulls() for column in cells):
        return is_empty
    suspects = pl.int_range(cells.height, eager=True)
    for column in sorted(cells, key=lambda column: (column.dtype == pl.String, column.null_count())):
        found = column.gather(suspects) if len(suspects) < len(column) else column
        suspects = suspects.filter(
            (trimmed(found) == "").fill_null(True) if found.dtype == pl.String else found.is_null()
        )
        if suspects.is_empty():
            break
    return is_empty.scatter(suspects, True)


def _is_comment(cells: pl.DataFrame, is_filled: pl.Series) -> pl.Series:
    """Rows that start with #. In a column of labels `#12` is a label, so there a comment must be `# like this`."""
    first = cells["0"]
    is_marked = first.str.starts_with("#").fill_null(False)
    if not is_marked.any():
        return is_marked
    is_marked &= first.str.contains(_COMMENT) & ~(first.str.contains(ERROR_CELL) & ~_is_empty(cells.drop("0")))
    others = trimmed(first.filter(is_filled & ~is_marked).head(HEAD_ROWS)).fill_null("")
    if sum(is_number(cell) or cell in NO_VALUE for cell in others) * 2 > len(others):
        return is_marked
    return is_marked & (first.str.contains(r"^#+(\s|$)") | (_is_empty(cells.drop("0")) & (cells.width > 1)))


def _footer_length(body: pl.DataFrame, width: int) -> int:
    """How many of the last rows are summaries, or lone remarks below a gap."""
    tail = body.tail(20)
    rows = [["" if cell is None else str(cell).strip() for cell in row[:width]] for row in tail.rows()]
    numbers = tail[ROW].to_list()
    length = 0
    for position in range(len(rows) - 1, 0, -1):
        filled = [(place, cell) for place, cell in enumerate(rows[position]) if cell]
        place, label = filled[0] if filled else (0, "")
        column = body[str(place)]
        if column.dtype != pl.String or is_number(label) or (column == label).sum() > 1:
            break
        is_among_numbers = is_number(rows[0][place])
        is_apart = numbers[position] > numbers[position - 1] + 1
        is_total = "total" in label.lower() and any(is_number(cell) for _, cell in filled)
        if _SUMMARY.fullmatch(label) and (is_among_numbers or is_apart or is_total):
            length = len(rows) - position
        elif len(filled) == 1 < width and label not in NO_VALUE:
            if is_apart or label.startswith(("```", "*")) or (is_among_numbers and " " in label):
                length = len(rows) - position
        elif not _SUMMARY.fullmatch(label):
            break
    return length


def named_columns(body: pl.DataFrame, names: Sequence[str]) -> list[pl.Series]:
    return [body[str(position)].rename(column_name(name)) for position, name in enumerate(names)]
