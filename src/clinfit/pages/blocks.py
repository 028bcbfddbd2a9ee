"""What a page's sections hold. Each block writes itself as text, and `templates/blocks.html` writes it as HTML."""

import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

from clinfit.support.text import table

_SMALLEST_TEXT = 10  # pixels


def wrapped(text: str, width: int | None, lead: str = "") -> str:
    """`lead` starts the first line, and the others hang below it. No width leaves the lines as they are."""
    if width is None:
        return lead + text
    return textwrap.fill(text, width, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False)


@dataclass(frozen=True)
class Prose:
    kind: Literal["paragraph", "subheading", "warning", "code"]
    content: str

    def text(self, width: int | None) -> str:
        return self.content if self.kind == "code" else wrapped(self.content, width)


@dataclass(frozen=True)
class Bullets:
    """A list. `bullet` starts each of its lines in a terminal."""

    kind: ClassVar[str] = "bullets"
    lines: Sequence[str]
    bullet: str

    def text(self, width: int | None) -> str:
        return "\n".join(wrapped(line, width, self.bullet) for line in self.lines)


@dataclass(frozen=True)
class Tabulation:
    """The first `left` columns are words, and the rest are numbers, flush right.

    In a table that is `grouped`, the rows are indented, and one with a single cell is a heading for those that follow.
    """

    kind: ClassVar[str] = "table"
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    left: int = 1
    caption: str = ""  # above
    notes: Sequence[str] = ()  # lines below
    remarks: Sequence[str] = ()  # words that end each row
    grouped: bool = False

    def text(self, width: int | None) -> str:
        lines = table(self.header, list(self._indented() if self.grouped else self.rows), self.left).split("\n")
        if self.remarks:
            lines = [f"{line}  {remark}".rstrip() for line, remark in zip(lines, ["", *self.remarks], strict=True)]
        above = [self.caption] if self.caption else []
        return "\n".join([*above, *lines, *self.notes])

    def _indented(self) -> Iterator[list[str]]:
        for first, *rest in self.rows:
            yield [f"  {first}", *rest] if rest else [first, *[""] * (len(self.header) - 1)]


@dataclass(frozen=True)
class Picture:
    kind: ClassVar[str] = "figure"
    svg: str
    caption: str

    @property
    def legible_width(self) -> int:
        """The width in pixels below which its smallest text is too small to read."""
        width = float(re.findall(r'viewBox="0 0 ([\d.]+)', self.svg)[0])
        sizes = re.findall(r"font(?:-size)?: [^;\"]*?([\d.]+)px", self.svg)
        return math.ceil(width * _SMALLEST_TEXT / min(map(float, sizes), default=math.inf))

    def text(self, width: int | None) -> str:
        return ""


Block = Prose | Bullets | Tabulation | Picture
