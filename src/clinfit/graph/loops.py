"""Branches and memory: the nodes that turn expressions into a program.

Inside a loop every number is a vector with one lane a subject; outside all loops it is a scalar.
A node is computed in the innermost loop that it depends on, so what does not change is hoisted by construction.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from clinfit.graph.node import FUNCTIONS, ZERO, Loop, Node, Value, apply, as_node, innermost, intern
from clinfit.graph.traversal import in_order


class LateBranch(Loop):
    """A branch that is compiled only when some lane first takes it. It may not touch a buffer."""


def branch(condition: Node, parent: Loop, is_compiled_late: bool = False) -> Loop:
    """A loop of one turn, which is skipped when no lane needs it. Pin what goes in; its totals are what comes out."""
    loop = LateBranch(1, parent) if is_compiled_late else Loop(1, parent)
    loop.condition = condition
    return loop


def seldom(condition: Node, build: Callable[..., Node], inputs: Sequence[Node], otherwise: Node) -> Node:
    """`select(condition, build(*inputs), otherwise)`, without the work of `build` where no lane takes it."""
    parent = innermost([condition, *inputs])
    if parent is None or condition.op == "constant":
        return apply("select", condition, build(*inputs), otherwise)
    rare = branch(condition, parent)
    return apply("select", condition, rare.total(build(*map(rare.pin, inputs))), otherwise)


def remembered(build: Callable[[list[Node]], list[Node]], inputs: list[Node], loop: Loop) -> list[Node]:
    """`build(inputs)`, worked out again only on the turns where the data that the inputs read have changed.

    The inputs' own values would not tell: two occasions' effects may be equal, and yet have other derivatives.
    """
    inside = in_order(inputs, lambda node: node.args if loop.holds(node) and node.op in FUNCTIONS else ())
    leaves = [node for node in inside if loop.holds(node) and node.op not in FUNCTIONS]
    if not leaves or not all(leaf.op in ("load", "gather") and leaf.detail.data is not None for leaf in leaves):
        return build(inputs)
    has_changed = ZERO
    for leaf in leaves:
        loop.update(last := loop.carry(math.nan), leaf)
        has_changed |= ~apply("equal", leaf, last)
    anew, values = branch(has_changed, loop), []
    for value in build([anew.pin(node) for node in inputs]):
        kept = loop.carry(0)
        values.append(apply("select", has_changed, anew.total(value), kept))
        loop.update(kept, values[-1])
    return values


def sort_turns(loop: Loop, key: Node, scratch: Buffer) -> Node:
    """Sort each lane's turns by `key`, stably. `scratch` needs two vectors a turn; `ranked` reads the result."""
    return intern("ranking", (key,), (loop, scratch), loop.parent)


def ranked(ranking: Node, place: Node) -> Node:
    """In each lane, the turn that came at `place` in a ranking."""
    return intern("ranked", (ranking, place), ranking.detail[1], innermost([ranking, place]))


def address(offset: int, *steps: tuple[Node, int]) -> Node:
    """A position in a buffer that all lanes share: `offset` plus each index times its stride."""
    indices = tuple(index for index, _ in steps)
    return intern("address", indices, (offset, tuple(stride for _, stride in steps)), innermost(indices))


def lane(loop: Loop) -> Node:
    """0, 1, 2, ... across the lanes."""
    return intern("lane", (), None, loop)


class Buffer:
    """Doubles in memory: fixed `data`, private `scratch` space, or else an argument that each call supplies.

    Whole vectors are read from fixed data, which must be padded for that. Arguments are touched in live lanes only.
    """

    def __init__(self, name: str, size: int, *, data: np.ndarray | None = None, scratch: bool = False) -> None:
        self.name = name
        self.size = size
        self.data = data
        self.scratch = scratch

    @classmethod
    def of(cls, data: np.ndarray) -> Buffer:
        return cls("data", data.size, data=np.ascontiguousarray(data, dtype=np.float64).ravel())

    def scalar(self, position: int) -> Node:
        return intern("load", (address(position),), self, None)

    def index(self, at: Node) -> Node:
        """A whole number that all lanes share, for use in an address or as a loop's count."""
        return intern("load_index", (at,), self, at.loop)

    def lanes(self, at: Node) -> Node:
        return intern("load", (at,), self, at.loop)

    def gather(self, positions: Node, loop: Loop) -> Node:
        """Each lane reads from a position of its own. Lanes that are idle in `loop` read the first element."""
        return intern("gather", (positions,), self, loop)

    def store(self, at: Node, value: Value, loop: Loop | None = None) -> Node:
        return intern("store", (at, as_node(value)), self, loop)

    def scatter_add(self, positions: Node, value: Node, loop: Loop) -> Node:
        return intern("scatter_add", (positions, value), self, loop)

    def clear(self, start: int, stop: int) -> Node:
        return intern("clear", (), (self, start, stop), None)
