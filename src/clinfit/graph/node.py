"""The one node type, and the loops that nodes lie in.

Nodes are interned, so equal subexpressions are the same object and are computed once.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

Value: TypeAlias = "Node | float"


class Node:
    """An operation on `args`. `detail` is a constant's value, a symbol's name, a buffer or a loop.

    `loop` is the innermost loop whose turns change the value, and so the place where it is computed.
    `==` is identity; use `equal` to compare values.
    """

    __slots__ = ("__weakref__", "args", "detail", "loop", "op")
    __array_ufunc__ = None  # so that a NumPy scalar on the left defers to the operators below

    def __init__(self, op: str, args: tuple[Node, ...], detail: Any, loop: Loop | None) -> None:
        self.op = op
        self.args = args
        self.detail = detail
        self.loop = loop

    def __reduce__(self) -> tuple[Any, ...]:
        """A node that travels to another process is interned there."""
        return intern, (self.op, self.args, self.detail, self.loop)

    def is_symbol(self, *kinds: str) -> bool:
        """Whether it is a symbol of one of these kinds, or with none given, of any."""
        return self.op == "symbol" and (not kinds or self.detail[0] in kinds)

    def __add__(self, other: Value) -> Node:
        return apply("add", self, other)

    def __radd__(self, other: float) -> Node:
        return apply("add", other, self)

    def __sub__(self, other: Value) -> Node:
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> Node:
        return apply("sub", other, self)

    def __mul__(self, other: Value) -> Node:
        return apply("mul", self, other)

    def __rmul__(self, other: float) -> Node:
        return apply("mul", other, self)

    def __truediv__(self, other: Value) -> Node:
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> Node:
        return apply("div", other, self)

    def __pow__(self, exponent: int) -> Node:
        if exponent <= 0:
            return 1 / self**-exponent if exponent else ONE
        half = self ** (exponent // 2)
        return half * half * self if exponent % 2 else half * half

    def __neg__(self) -> Node:
        return apply("neg", self)

    def __abs__(self) -> Node:
        return apply("abs", self)

    def __lt__(self, other: Value) -> Node:
        return apply("less", self, other)

    def __le__(self, other: Value) -> Node:
        return apply("at_most", self, other)

    def __gt__(self, other: Value) -> Node:
        return apply("less", other, self)

    def __ge__(self, other: Value) -> Node:
        return apply("at_most", other, self)

    def __and__(self, other: Node) -> Node:
        return apply("and", self, other)

    def __or__(self, other: Node) -> Node:
        return apply("or", self, other)

    def __invert__(self) -> Node:
        return apply("not", self)

    def __bool__(self) -> bool:
        raise TypeError("a node has no truth value until it is evaluated; use `select`")

    def __repr__(self) -> str:
        return f"{self.op}({self.detail!r})" if not self.args else f"{self.op}({', '.join(a.op for a in self.args)})"


@dataclass(frozen=True)
class Function:
    """All that the project knows of one elementwise operation."""

    numpy: Callable[..., Any]
    # Given the result and the arguments, the derivative by each argument. None for a step function.
    partials: Callable[..., Sequence[Value]] | None = None
    # Given the arguments, a simpler node of the same value, or None.
    simplify: Callable[..., Node | None] | None = None
    # Given the arguments, the same value from operations that the compiler has instructions for.
    expansion: Callable[..., Node] | None = None
    # For a function that returns one of two arguments: (the condition, the index if true, the index if false).
    choice: Callable[..., tuple[Node, int, int]] | None = None
    # In the place of `partials`: given the result and the arguments' tangents, the result's tangent.
    tangent: Callable[..., Node] | None = None


FUNCTIONS: dict[str, Function] = {}  # filled by `functions.py`

_interned: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()  # the nodes outside all loops


@dataclass(eq=False)
class Carried:
    """What makes one carried value distinct from another, and where its next value is kept."""

    next: Node | None = None


class Loop:
    """Runs at most `count` turns, and stops sooner once `condition` holds in no lane.

    A lane whose condition fails keeps its carried values, adds nothing to totals and stores nothing. So one
    construct is both the scan over subjects with unequal numbers of rows and the masked `while` of a solver.
    """

    def __init__(self, count: Value, parent: Loop | None) -> None:
        self.count = as_node(count)
        self.parent = parent
        self.depth: int = 1 if parent is None else parent.depth + 1
        self.condition = ONE
        # A carried value leads back to the nodes that use it, so a global table, even a weak one, would keep them.
        self.interned: dict[Hashable, Node] = {}

    @property
    def index(self) -> Node:
        return intern("index", (), None, self)

    def carry(self, initial: Value) -> Node:
        """A value handed from turn to turn. It reads as its value at the start of the turn."""
        return Node("carry", (as_node(initial),), Carried(), self)

    def update(self, carried: Node, value: Value) -> Node:
        """Set a carried value for the next turn, and return its value after the loop."""
        carried.detail.next = as_node(value)
        return self.final(carried)

    def final(self, carried: Node) -> Node:
        return intern("final", (carried,), self, self.parent)

    def total(self, value: Node) -> Node:
        """The sum over turns. An outermost loop's total is summed over the lanes too."""
        return ZERO if value is ZERO else intern("total", (value,), self, self.parent)

    def pin(self, value: Node) -> Node:
        """The same value, kept inside: work on it is skipped when the loop has no turn."""
        return value if value.op == "constant" else intern("pin", (value,), None, self)

    def holds(self, node: Node) -> bool:
        loop = node.loop
        while loop is not None and loop.depth > self.depth:
            loop = loop.parent
        return loop is self


def intern(op: str, args: tuple[Node, ...], detail: Any, loop: Loop | None) -> Node:
    table = _interned if loop is None else loop.interned
    key = (op, args, detail.hex() if op == "constant" else detail)
    node = table.get(key)
    if node is None:
        node = table[key] = Node(op, args, detail, loop)
    return node


def as_node(value: Value) -> Node:
    return value if isinstance(value, Node) else intern("constant", (), float(value) + 0.0, None)  # -0.0 becomes 0.0


def symbol(kind: str, name: Hashable) -> Node:
    """A leaf that stands for something outside the graph, such as a column or a parameter."""
    return intern("symbol", (), (kind, name), None)


def innermost(nodes: Iterable[Node]) -> Loop | None:
    deepest = None
    for node in nodes:
        if node.loop is not None and (deepest is None or node.loop.depth > deepest.depth):
            deepest = node.loop
    return deepest


def apply(op: str, *values: Value) -> Node:
    """The node for a function of the table, folded or simplified where that is possible."""
    args = tuple(map(as_node, values))
    function = FUNCTIONS[op]
    if function.simplify is not None and (simpler := function.simplify(*args)) is not None:
        return simpler
    if (loop := innermost(args)) is None and all(arg.op == "constant" for arg in args):
        with np.errstate(all="ignore"):
            return as_node(function.numpy(*(np.float64(arg.detail) for arg in args)))
    return intern(op, args, None, loop)


ZERO = as_node(0.0)
ONE = as_node(1.0)
