"""The expressions of a translation. Unlike the engine's graph, they keep the stream's own names and spelling."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from clinfit.graph.traversal import in_order

COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
_OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_ARITHMETIC: dict[str, Callable[..., float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": math.pow,
    "neg": operator.neg,
    "named": float,
    "exp": math.exp,
    "log": math.log,
    "sqrt": math.sqrt,
    "abs": abs,
    "floor": math.floor,
    "min": min,
    "max": max,
    **COMPARISONS,
}


@dataclass(frozen=True, eq=False)
class CodeTerm:
    """`op` is an operator or a function of the model language, or one of these, with its `detail`:

    number: its value. symbol: its spelling. epsilon: its index. named: the variable and the place of its assignment.
    previous: the variable, as the record before left it. refusal: the error to raise if the model needs this term.
    Equal terms are one object.
    """

    op: str
    args: tuple["CodeTerm", ...]
    detail: Any
    value: float | None  # if it is constant
    nesting: int  # as written, where a name hides what it stands for

    def __add__(self, other: "CodeTerm") -> "CodeTerm":
        return apply("+", self, other)

    def __sub__(self, other: "CodeTerm") -> "CodeTerm":
        return apply("-", self, other)

    def __mul__(self, other: "CodeTerm") -> "CodeTerm":
        return apply("*", self, other)

    def __truediv__(self, other: "CodeTerm") -> "CodeTerm":
        return apply("/", self, other)

    def __neg__(self) -> "CodeTerm":
        return apply("neg", self)

    def __pow__(self, exponent: float) -> "CodeTerm":
        return apply("^", self, number(exponent))

    @property
    def bare(self) -> "CodeTerm":
        """What a name stands for."""
        return self.args[0] if self.op == "named" else self

    @property
    def meaning(self) -> "CodeTerm":
        """What a name stands for, through any chain of names."""
        term = self
        while term.op == "named":
            term = term.args[0]
        return term


_TERMS: WeakValueDictionary[tuple[str, tuple[CodeTerm, ...], Any], CodeTerm] = WeakValueDictionary()


def term(op: str, *args: CodeTerm, detail: Any = None) -> CodeTerm:
    if (found := _TERMS.get((op, args, detail))) is None:
        nesting = 0 if op == "named" else 1 + max((arg.nesting for arg in args), default=-1)
        found = _TERMS[op, args, detail] = CodeTerm(op, args, detail, _value(op, args, detail), nesting)
    return found


def _value(op: str, args: Sequence[CodeTerm], detail: Any) -> float | None:
    if op == "number":
        return detail
    if op not in _ARITHMETIC or any(arg.value is None for arg in args):
        return None
    try:
        return float(_ARITHMETIC[op](*(arg.value for arg in args)))
    except (ArithmeticError, ValueError):
        return None


def number(value: float) -> CodeTerm:
    return term("number", detail=float(value))


def symbol(spelling: str) -> CodeTerm:
    return term("symbol", detail=spelling)


def named(variable: str, value: CodeTerm, place: int) -> CodeTerm:
    return term("named", value, detail=(variable, place))


def refusal(error: Exception) -> CodeTerm:
    return term("refusal", detail=error)


NOUGHT, UNITY = number(0), number(1)


def apply(op: str, *args: CodeTerm) -> CodeTerm:
    """An operation, without any part that does nothing."""
    return _logic(op, *args) or _arithmetic(op, *args) or term(op, *args)


def _logic(op: str, first: CodeTerm, *rest: CodeTerm) -> CodeTerm | None:
    if op == "ifelse" and (first.value is not None or rest[0] is rest[1]):
        return rest[0] if first.value else rest[1]
    if op == "not" and first.value is not None:
        return number(not first.value)
    if op == "not" and first.op in ("not", *_OPPOSITES):
        return first.args[0] if first.op == "not" else term(_OPPOSITES[first.op], *first.args)
    if op in ("and", "or"):
        for known, other in ((first, rest[0]), (rest[0], first)):
            if known.value is not None:
                return other if bool(known.value) == (op == "and") else number(bool(known.value))
    return None


def _arithmetic(op: str, first: CodeTerm, *rest: CodeTerm) -> CodeTerm | None:
    second = rest[0] if rest else None
    if op in ("+", "-") and NOUGHT in (first, second):
        return first if second is NOUGHT else rest[0] if op == "+" else -rest[0]
    if (op == "*" and NOUGHT in (first, second)) or (op in ("/", "neg") and first is NOUGHT):
        return NOUGHT
    if op in ("*", "/", "^") and second is UNITY:
        return first
    if op == "*" and first is UNITY:
        return second
    if op == "abs" and (first.meaning.op in ("abs", "sqrt", "exp") or (first.value or 0) > 0):
        return first
    return UNITY if op == "exp" and first is NOUGHT else None


def ifelse(condition: CodeTerm, if_true: CodeTerm, if_false: CodeTerm) -> CodeTerm:
    return apply("ifelse", condition, if_true, if_false)


def total(terms: Iterable[CodeTerm]) -> CodeTerm:
    return sum(terms, NOUGHT)


def terms_under(roots: Iterable[CodeTerm]) -> list[CodeTerm]:
    """Every term that these are made of, each after its arguments."""
    return in_order(roots, lambda each: each.args)


def with_args(old: CodeTerm, args: Sequence[CodeTerm]) -> CodeTerm:
    if tuple(args) == old.args:
        return old
    return term("named", *args, detail=old.detail) if old.op == "named" else apply(old.op, *args)


def replaced(root: CodeTerm, replacements: dict[CodeTerm, CodeTerm]) -> CodeTerm:
    new = dict(replacements)
    for each in terms_under([root]):
        if each not in new:
            new[each] = with_args(each, [new[arg] for arg in each.args])
    return new[root]


def mentions(root: CodeTerm, *wanted: CodeTerm) -> bool:
    return not set(wanted).isdisjoint(terms_under([root]))
