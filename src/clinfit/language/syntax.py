"""The syntax tree. Every piece knows where it stands in the text, so an error can mark it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from rich.cells import cell_len

from clinfit.support.errors import ClinfitError


@dataclass(frozen=True)
class Span:
    source: str
    start: int
    stop: int

    @property
    def text(self) -> str:
        return self.source[self.start : self.stop]

    def through(self, other: Span) -> Span:
        return Span(self.source, self.start, other.stop)

    def error(self, message: str) -> ClinfitError:
        """An error that shows the line and marks this span."""
        line_start = self.source.rfind("\n", 0, self.start) + 1
        line = self.source[line_start:].partition("\n")[0].replace("\t", " ")
        number = self.source.count("\n", 0, self.start) + 1
        before, marked = line[: self.start - line_start], line[self.start - line_start : self.stop - line_start]
        lead = f"  line {number}: "
        marks = " " * (len(lead) + cell_len(before)) + "^" * max(cell_len(marked), 1)
        return ClinfitError(f"{message}\n{lead}{line}\n{marks}")


@dataclass(frozen=True)
class Expr:
    """`kind` is number, string, name, call, keyword, rows, brackets, neg, not, or a binary operator.

    `text` is the number, string or name; for a call, the function; for a keyword argument, the keyword.
    """

    kind: str
    text: str
    args: tuple[Expr, ...]
    span: Span
    depth: int = 0

    @property
    def label(self) -> str:
        """The spelling that results use: as typed, without backticks, comments or optional spaces."""
        return _LABEL_PARTS.sub(_label_part, self.span.text)

    def error(self, message: str) -> ClinfitError:
        return self.span.error(message)

    def bare(self) -> Expr:
        """The expression without its enclosing brackets."""
        return self.args[0].bare() if self.kind == "brackets" else self

    def summands(self) -> tuple[Expr, ...]:
        return self.args if self.kind == "+" else (self,)

    def is_call(self, *functions: str) -> bool:
        return self.kind == "call" and self.text in functions

    def names(self) -> list[Expr]:
        return [self] if self.kind == "name" else [name for arg in self.args for name in arg.names()]

    def calls(self, function: str) -> list[Expr]:
        inner = [call for arg in self.args for call in arg.calls(function)]
        return [self, *inner] if self.is_call(function) else inner

    def arguments(self, *keywords: str) -> tuple[list[Expr], dict[str, Expr]]:
        """A call's positional and keyword arguments. Keywords other than those listed are refused."""
        named: dict[str, Expr] = {}
        for arg in self.args:
            if arg.kind != "keyword":
                continue
            if arg.text not in keywords:
                takes = f"takes {', '.join(f'`{k}=`' for k in keywords)}" if keywords else "takes them by position"
                raise arg.error(f"`{self.text}` has no argument `{arg.text}`; it {takes}.")
            if arg.text in named:
                raise arg.error(f"`{arg.text}` is given twice.")
            named[arg.text] = arg.args[0]
        return [arg for arg in self.args if arg.kind != "keyword"], named


_LABEL_PARTS = re.compile(r"""`(?P<quoted>[^`]*)`|(?P<string>"[^"]*"|'[^']*')|(?P<gap>(?<=\w)\s+(?=\w))|(\s|#.*)+""")


def _label_part(match: re.Match[str]) -> str:
    return match["quoted"] or match["string"] or (" " if match["gap"] else "")


@dataclass(frozen=True)
class Statement:
    """`kind` is ~, =, or the word that starts the line, such as prior, d/dt or censor below.

    The left of a prior or a label is a sum of names. A label's right holds a `string`, a `unit` or both.
    """

    kind: str
    left: Expr
    right: Expr
