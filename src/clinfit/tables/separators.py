"""What separates the fields of a text file."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from clinfit.tables.layout import HEAD_ROWS, is_comment

SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}  # where two fit, the first is right
SPACE = " "

_DECLARED = re.compile(rb'"?sep=([\t;|,])"?[\t;|,]*\r?(?=\n)', re.IGNORECASE)
_LEADING_COMMENTS = re.compile(rb"(?:(?:#[^\n]*|\r?)\n){0,10000}")
_JUDGED_ROWS = 60  # the last of the head, which lie below any titles
_WIDE_GAP = re.compile(rb"[ \t]{2,}|\t")
_EDGE_SPACE = re.compile(rb"(?m)^[ \t]+|(?<![ \t])[ \t\r]+$")
_LEAST_SHARE_FOR_SPACES = 0.7  # below it, the spaces are those within a single column of labels
_HEAD_BYTES = 2**20
_BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class Record:
    """A row's trimmed cells, and the lines before its first and after its last."""

    cells: list[str]
    start: int
    end: int


def head_of(content: bytes) -> bytes:
    """The first lines: enough to show the layout, however many comments come before it."""
    end = _LEADING_COMMENTS.match(content).end()  # type: ignore[union-attr]
    limit = end + _HEAD_BYTES
    for line in range(HEAD_ROWS):
        end = content.find(b"\n", end) + 1 or len(content)
        if end == len(content) or (end > limit and line >= 5):
            break
    return content[:end]


def records(head: bytes, separator: str) -> Iterator[Record]:
    lines = head.decode().split("\n")
    # A quote in a comment opens nothing.
    reader = csv.reader(
        (line.replace('"', "") if line.startswith("#") else line for line in lines),
        delimiter=separator,
        skipinitialspace=True,
    )
    start = 0
    with suppress(csv.Error):  # the full parse reports it, with its line
        for cells in reader:
            if separator == SPACE and cells[:1] == ["#"] and len(cells) > 1:
                cells = [f"#{cells[1]}", *cells[2:]]
            yield Record([cell.strip() for cell in cells], start, reader.line_num)
            start = reader.line_num


def separated(content: bytes) -> tuple[bytes, str, str]:
    """The content with one character between fields, that character, and the file's own separator in words."""
    if declared := _DECLARED.match(content):
        return content[declared.end() :], declared[1].decode(), SEPARATORS[declared[1].decode()]
    head = head_of(content)
    fits = {separator: _evenness(head, separator) for separator in SEPARATORS if separator.encode() in head}
    best = max(fits, key=fits.__getitem__, default=",")
    has_header, share = fits.get(best, (False, 0.0))
    if not has_header or (best == "\t" and share < 0.9):  # tabs may only be there to align
        by_spaces, by_gaps = _evenness(_squeezed(head), SPACE), _evenness(_gaps_as_tabs(head), "\t")
        is_loose_list = len(re.findall(rb"(?m)^[^#\n]*[,;] ", head)) * 2 > len(re.findall(rb"(?m)^[^#\s]", head))
        aligned = max(by_spaces, by_gaps)
        if aligned > (has_header, share) and aligned[1] >= _LEAST_SHARE_FOR_SPACES and not is_loose_list:
            if by_spaces >= by_gaps:
                return _squeezed(content), SPACE, "spaces"
            return _gaps_as_tabs(content), "\t", "spaces"
    return content, best, SEPARATORS[best]


def _evenness(head: bytes, separator: str) -> tuple[bool, float]:
    """Whether a row of words heads rows of one width, and the share of rows that have that width."""
    rows = [record.cells for record in records(head, separator) if any(record.cells)]
    plain = ([row for row in rows if not is_comment(row)] or rows)[-_JUDGED_ROWS:]
    width = usual_width(plain)
    if width < 2:
        return False, 0.0
    share = sum(len(row) == width for row in plain) / len(plain)
    start = next(position for position, row in enumerate(rows) if row is plain[0])
    first = start + [len(row) for row in plain].index(width)
    return any(_is_words(row) and len(row) >= max(width - 1, 2) for row in rows[: first + 2]), share


def usual_width(rows: list[list[str]]) -> int:
    widths = Counter(len(row) for row in rows)
    split = {width: count for width, count in widths.items() if width > 1}
    return max(split, key=lambda width: (split[width], width)) if sum(split.values()) * 3 > len(rows) else 1


def _is_words(row: list[str]) -> bool:
    filled = [cell for cell in row if cell]
    return sum(not cell[0].isdigit() and any(map(str.isalpha, cell)) for cell in filled) * 2 > len(filled)


def _gaps_as_tabs(content: bytes) -> bytes:
    """Wide gaps as tabs, for aligned columns whose names or labels have single spaces in them."""
    return _WIDE_GAP.sub(b"\t", _EDGE_SPACE.sub(b"", content))


def _squeezed(content: bytes) -> bytes:
    """The content with one space between fields, and none at the ends of a line."""
    text = np.frombuffer(b"\n" + content.replace(b"\t", b" ").replace(b"\r", b""), np.uint8)
    blocks = []
    for start in range(0, len(text), _BLOCK_BYTES):
        block = text[start : start + _BLOCK_BYTES + 1]
        is_space = block == ord(" ")
        is_kept = ~(is_space[1:] & (is_space[:-1] | (block[:-1] == ord("\n"))))
        blocks.append(np.compress(is_kept, block[1:]).tobytes())
    return b"".join(blocks).replace(b" \n", b"\n").rstrip(b" ")
