"""Text to syntax trees. The text is only ever parsed, never run."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput, UnexpectedToken

from clinfit.language.syntax import Expr, Span, Statement
from clinfit.support.errors import ClinfitError

MAX_CHARACTERS = 100_000
MAX_NESTING = 100

# What word processors put in place of typed characters.
_TYPOGRAPHY = str.maketrans("\u2212\u2013\u201c\u201d\u2018\u2019\u00d7\u223c\uff5e", "--\"\"''*~~")
_QUOTED = r"""`[^`\n]*`|"[^"\n]*"|(?<![\w'])'[^'\n]*'"""
_COMMENTS = re.compile(rf"({_QUOTED})|#.*")
_STRUCTURE = re.compile(rf"{_QUOTED}|[()\[\]\n]")
_GOES_ON = re.compile(r"([-+*/^~=<>|:,]|\b(and|or|not))\Z")
_HINTS = {
    "=": "To compare, write `==`.",
    "&": "Write `and`.",
    "!": "Write `not`, or `!=` to compare.",
    "%": "There is no `%` operator.",
    ";": "Put one statement on each line.",
    "<": "Join two comparisons with `and`.",
    ">": "Join two comparisons with `and`.",
}


@lru_cache(maxsize=16)  # a model is bound many times, to new rows and to parts of a table
def parse_model(text: str) -> tuple[Statement, ...]:
    source = _checked(text)
    code = _without_comments(source)
    return tuple(_parse(source, code, start, stop, "statement") for start, stop in _statement_extents(source, code))


def parse_formula(text: str) -> Statement:
    """One `left ~ terms` line."""
    source = _checked(text)
    return _parse(source, _without_comments(source), 0, len(source), "formula")


def parse_expression(text: str) -> Expr:
    source = _checked(text)
    return _parse(source, _without_comments(source), 0, len(source), "expression")


def _checked(text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise ClinfitError(f"The model has {len(text):,} characters; the limit is {MAX_CHARACTERS:,}.")
    return "\n".join(unicodedata.normalize("NFC", text).lstrip("\ufeff").splitlines())


def _without_comments(source: str) -> str:
    """The text with every character in its place, but comments blank and operators in ASCII."""
    plain = re.sub(r"`[^`\n]*`|\"[^\"\n]*\"|([^`\"]+)", lambda m: m[1].translate(_TYPOGRAPHY) if m[1] else m[0], source)
    return _COMMENTS.sub(lambda match: match[1] or " " * len(match[0]), plain)


def _statement_extents(source: str, code: str) -> Iterator[tuple[int, int]]:
    """A statement ends with its line, unless a bracket is open or the line ends in an operator."""
    start, opened = 0, []
    for match in _STRUCTURE.finditer(code + "\n"):
        if match[0] in "([":
            opened.append(match.start())
        elif match[0] in ")]" and opened:
            opened.pop()
        elif match[0] == "\n" and not opened:
            statement = code[start : match.start()].rstrip()
            if not _GOES_ON.search(statement[-5:]):
                if statement:
                    yield start, start + len(statement)
                start = match.end()
    if opened:
        raise Span(source, opened[-1], opened[-1] + 1).error("This bracket is never closed.")
    if code[start:].strip():
        yield start, len(code.rstrip())


@cache
def _lark(rule: str) -> Lark:
    grammar = files(__package__).joinpath("grammar.lark").read_text(encoding="utf-8")
    tables = Path(__file__).with_name("__pycache__") / f"grammar-{rule}.lark"  # not in /tmp, where others could write
    return Lark(grammar, parser="lalr", start=rule, cache=str(tables))


def _parse(source: str, code: str, start: int, stop: int, rule: str) -> Any:
    try:
        tree = _lark(rule).parse(code[start:stop])
    except UnexpectedInput as error:
        raise _syntax_error(error, source, code, start, stop) from None
    return _TreeBuilder(source, start).build(tree)


def _syntax_error(error: UnexpectedInput, source: str, code: str, start: int, stop: int) -> ClinfitError:
    if re.fullmatch(r"\s*censor\s+[\w`](?!.*\b(below|above)\b.)[^~]*", code[start:stop], re.DOTALL):
        return Span(source, start, stop).error(
            "Write `censor y below CONDITION`, `censor y above CONDITION` or `censor y never`."
        )
    if re.fullmatch(r"\s*(label|unit)s?\s+(?!(and|or)\b)[\w`][^~]*", code[start:stop]):
        return Span(source, start, stop).error(
            'Write `label CL = "Clearance" [L/h]`, with the words in quotes, the unit in square brackets, or both.'
        )
    if isinstance(error, UnexpectedToken) and error.token.type == "$END":
        wanted = "It needs `~` or `=`." if "TILDE" in error.expected else "Something must follow."
        return Span(source, stop, stop + 1).error(f"The line ends too soon. {wanted}")
    position = start + (error.pos_in_stream or 0)
    word = re.match(r"[\w.]+|.?", code[position:])
    assert word is not None
    if word[0][:1].isalnum() or word[0] == "(":
        hint = "Is an operator such as `*` or `+` missing before it? Put a name with spaces in `backticks`."
    else:
        hint = _HINTS.get(word[0], "Put a name with unusual characters in `backticks`.")
    return Span(source, position, position + word.end()).error(f"`{word[0]}` is not expected here. {hint}")


class _TreeBuilder:
    """One method for each named rule of the grammar."""

    def __init__(self, source: str, offset: int) -> None:
        self.source = source
        self.offset = offset

    def build(self, tree: Tree) -> Any:
        built: dict[int, Any] = {}
        for subtree in tree.iter_subtrees():  # children first, without recursion
            children = [built[id(child)] if isinstance(child, Tree) else child for child in subtree.children]
            built[id(subtree)] = getattr(self, subtree.data)(*children)
        return built[id(tree)]

    def _span(self, part: Token | Expr) -> Span:
        if isinstance(part, Expr):
            return part.span
        return Span(self.source, self.offset + (part.start_pos or 0), self.offset + (part.end_pos or 0))

    def _expr(self, kind: str, text: str, args: tuple[Expr, ...], first: Token | Expr, last: Token | Expr) -> Expr:
        span = self._span(first).through(self._span(last))
        depth = 1 + max((arg.depth for arg in args), default=0)
        if depth > MAX_NESTING:
            raise self._span(last).error(f"This is nested over {MAX_NESTING} deep. Give its parts names of their own.")
        return Expr(kind, text, args, span, depth)

    def number(self, token: Token) -> Expr:
        return self._expr("number", str(token), (), token, token)

    def string(self, token: Token) -> Expr:
        return self._expr("string", token[1:-1], (), token, token)

    def name(self, token: Token) -> Expr:
        return self._expr("name", token.strip("`"), (), token, token)

    def target(self, token: Token) -> Expr:
        return self._expr("name", token.replace("`", ""), (), token, token)

    def targets(self, *names: Expr) -> Expr:
        return self._expr("+", "", names, names[0], names[-1])

    def call(self, function: Token, *rest: Any) -> Expr:
        return self._expr("call", function.strip("`"), rest[:-1], function, rest[-1])

    def keyword(self, name: Token, value: Expr) -> Expr:
        return self._expr("keyword", str(name), (value,), name, value)

    def rows(self, response: Expr, condition: Expr, close: Token) -> Expr:
        return self._expr("rows", "", (response, condition), response, close)

    def brackets(self, opening: Token, inner: Expr, close: Token) -> Expr:
        return self._expr("brackets", "", (inner,), opening, close)

    def unary(self, operator: Token, operand: Expr) -> Expr:
        kind = {"-": "neg", "+": "brackets", "not": "not"}[operator]
        return self._expr(kind, "", (operand,), operator, operand)

    def binary(self, left: Expr, operator: Token, right: Expr) -> Expr:
        # A long sum is one flat node, so that its length is not nesting.
        args = (*left.summands(), right) if operator == "+" else (left, right)
        return self._expr("^" if operator == "**" else str(operator), "", args, left, right)

    def tilde(self, left: Expr, right: Expr) -> Statement:
        return Statement("~", left, right)

    def equals(self, left: Expr, right: Expr) -> Statement:
        return Statement("=", left, right)

    def censor(self, word: Token, response: Expr, side: Token, condition: Expr | None = None) -> Statement:
        return Statement(f"censor {side}", response, condition or self.name(side))

    def label(self, word: Token, targets: Expr, *parts: Token) -> Statement:
        """The words are taken as they were typed, with any dashes and signs that are operators elsewhere."""
        args = tuple(
            self._expr(part.type.lower(), " ".join(self._span(part).text[1:-1].split()), (), part, part)
            for part in parts
        )
        return Statement("label", targets, self._expr("label", "", args, parts[0], parts[-1]))

    def declaration(self, word: Token, *rest: Any) -> Statement:
        left, right = (part for part in rest if isinstance(part, Expr))
        return Statement("d/dt" if word.type == "DERIVATIVE" else str(word), left, right)
