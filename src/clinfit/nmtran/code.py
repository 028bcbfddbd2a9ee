"""Abbreviated code as nested statements. It is only ever parsed, never run as Fortran or as Python."""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import cast

from lark import Token, Tree, UnexpectedInput

from clinfit.language.syntax import Span
from clinfit.nmtran.source import ControlRecord, fortran_number, parser
from clinfit.nmtran.terms import CodeTerm, number, term

_MOST_NESTING, _MOST_BLOCKS = 90, 40

_OPERATORS = {
    **{".EQ.": "==", ".NE.": "!=", "/=": "!=", ".LT.": "<", ".LE.": "<=", ".GT.": ">", ".GE.": ">="},
    **{".AND.": "and", ".OR.": "or", "**": "^"},
}
# Verbatim lines that only raise the solver's limit on steps, and so change no number.
_STEP_LIMIT = re.compile(
    r'"\s*(FIRST|COMMON\s*/PRCOMG/[\w\s,]+|INTEGER\s+IDUM1[\w\s,]+|USE\s+PRDATA\s*,\s*ONLY\s*:\s*MXSTP01'
    r"|USE\s+PRCOM_INT\s*,\s*ONLY\s*:\s*IMAX|(IMAX|MXSTP01)\s*=\s*\d+|!.*|)\s*(;.*)?"
)
_RESERVED_NAMES = re.compile(r"INCLUDE\s+['\"]?\S*NONMEM_RESERVED\S*")
_PROTOCOL = re.compile(r"\s*\(([^()\n]*)\)")
_PHRASES = {"ONCE": 1, "IR": 1, "IND": 1, "OBS": 0, "NEW": 0, "NON": -2, "ADD": -2, "LAG": -2, "EVERY": -1, "EVENT": -1}


@dataclass
class CodeLine:
    """`kind` is =, if, while, or a word such as EXIT. A "reference" term is a name, with any subscripts."""

    kind: str
    span: Span
    terms: tuple[CodeTerm, ...] = ()  # the two sides of an assignment, or a condition
    body: list["CodeLine"] = field(default_factory=list)
    otherwise: list["CodeLine"] = field(default_factory=list)


@dataclass(frozen=True)
class Code:
    lines: list[CodeLine]
    calls: int  # CALLFL, which says at which records NONMEM runs it
    span: Span


def all_lines(lines: list[CodeLine]) -> Iterator[CodeLine]:
    pending = lines[::-1]
    while pending:
        yield (line := pending.pop())
        pending += [*line.body, *line.otherwise][::-1]


def code_of(records: list[ControlRecord], replace: Callable[[str], str]) -> Code:
    """The code of these records, one after another, under the replacements of $ABBREVIATED."""
    nest, calls = _Nest(), -1
    for record in records:
        start = 0
        if protocol := _PROTOCOL.match(record.body):
            calls, start = _calls(protocol[1].upper(), record.part(*protocol.span(1)), calls), protocol.end()
        for match in re.compile(r"\S.*").finditer(record.body, start):
            text = match[0].rstrip().upper()
            span = record.part(match.start(), match.start() + len(text))
            if re.fullmatch(r"(CALLFL|COMRES)\s*=\s*-?\d", text):
                calls = _calls(text, span, calls)
            elif text.startswith('"') and not _STEP_LIMIT.fullmatch(text):
                raise span.error("Verbatim Fortran is never run. Write this in abbreviated code, or remove it.")
            elif not text.startswith('"') and not _RESERVED_NAMES.fullmatch(text):
                nest.add(_parsed(replace(text), span), span)
    if nest.open:
        raise nest.open[-1].first.span.error("This block is never closed.")
    return Code(nest.lines, calls, records[0].span)


def _calls(text: str, span: Span, earlier: int) -> int:
    if stated := re.search(r"CALLFL\s*=\s*(-[12]|[01])", text):
        return int(stated[1])
    if text.startswith("COMRES"):
        return earlier
    for word, calls in _PHRASES.items():
        if re.search(rf"\b{word}", text):
            return calls
    raise span.error("This is not a calling protocol, such as (ONCE PER IR) or CALLFL=0.")


def _parsed(text: str, span: Span) -> Tree:
    try:
        tree = parser().parse(text, "statement")
    except UnexpectedInput as error:
        rest = text[error.pos_in_stream or 0 :].split()
        ends_early = not rest or getattr(getattr(error, "token", None), "type", "") == "$END"
        reason = "it ends too soon" if ends_early else f"`{rest[0][:20]}` is not expected there"
        raise span.error(f"This statement cannot be read: {reason}.") from None
    return cast(Tree, tree.children[0]) if tree.data == "statement" else tree


def _expression(tree: Tree, span: Span) -> CodeTerm:
    built: dict[int, CodeTerm] = {}
    for part in tree.iter_subtrees():  # children first, without recursion
        args = [built[id(child)] for child in part.children if isinstance(child, Tree)]
        word = next(str(child) for child in part.children if isinstance(child, Token))
        if part.data == "number":
            if not math.isfinite(value := fortran_number(word)):
                raise span.error(f"The number {word} is too large.")
            found = number(value)
        elif part.data == "reference":
            found = term("reference", *args, detail=word)
        elif part.data == "unary":
            found = args[0] if word == "+" else term("neg" if word == "-" else "not", *args)
        else:
            found = term(_OPERATORS.get(word, word), *args)
        if found.nesting > _MOST_NESTING:
            raise span.error(f"This is nested over {_MOST_NESTING} deep. Give its parts names of their own.")
        built[id(part)] = found
    return built[id(tree)]


def _simple_line(tree: Tree, span: Span) -> CodeLine:
    if tree.data == "action":
        return CodeLine(re.split(r"\W", str(tree.children[0]))[0], span)
    return CodeLine("=", span, tuple(_expression(side, span) for side in tree.children))


@dataclass
class _OpenBlock:
    first: CodeLine
    latest: CodeLine  # the last ELSE IF, which lies in the `otherwise` of the one before
    lines: list[CodeLine]  # where statements now go
    depth: int


class _Nest:
    """Puts each statement in the block that is open."""

    def __init__(self) -> None:
        self.lines: list[CodeLine] = []
        self.open: list[_OpenBlock] = []

    def add(self, tree: Tree, span: Span) -> None:
        lines = self.open[-1].lines if self.open else self.lines
        if tree.data in ("assignment", "action"):
            lines.append(_simple_line(tree, span))
        elif tree.data == "one_line_if":
            condition, action = tree.children
            lines.append(CodeLine("if", span, (_expression(condition, span),), [_simple_line(action, span)]))
        elif tree.data in ("if_then", "do_while"):
            line = CodeLine("if" if tree.data == "if_then" else "while", span, (_expression(tree.children[0], span),))
            lines.append(line)
            self.open.append(_OpenBlock(line, line, line.body, self.open[-1].depth + 1 if self.open else 1))
        else:
            self._continue(tree, span)
        if self.open and self.open[-1].depth > _MOST_BLOCKS:
            raise span.error(f"Blocks and their ELSE IFs are nested over {_MOST_BLOCKS} deep here.")

    def _continue(self, tree: Tree, span: Span) -> None:
        if not self.open or (self.open[-1].first.kind == "while") != (tree.data == "end_do"):
            raise span.error(f"No {'DO WHILE' if tree.data == 'end_do' else 'IF ... THEN'} is open here.")
        block = self.open[-1]
        if tree.data in ("end_if", "end_do"):
            self.open.pop()
        elif block.lines is block.latest.otherwise:
            raise span.error("This block already has its ELSE.")
        elif tree.data == "otherwise":
            block.lines = block.latest.otherwise
        else:
            line = CodeLine("if", span, (_expression(tree.children[0], span),))
            block.latest.otherwise.append(line)
            block.latest, block.lines, block.depth = line, line.body, block.depth + 1
