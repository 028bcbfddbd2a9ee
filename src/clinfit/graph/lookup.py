"""Choosing one of many values by number, at a cost that does not grow with how many there are."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from clinfit.graph.derivatives import gradient
from clinfit.graph.functions import add_up, equal, select
from clinfit.graph.loops import Buffer
from clinfit.graph.node import FUNCTIONS, ZERO, Function, Node, apply, innermost, intern
from clinfit.graph.traversal import in_order


def lookup(number: Node, entries: Sequence[Node]) -> Node:
    """In each lane, the entry of this number, which must be one of theirs."""
    return entries[int(number.detail)] if number.op == "constant" else apply("lookup", number, *entries)


def _is_gathered(number: Node, entries: Sequence[Node]) -> bool:
    return number.loop is not None and innermost(entries) is None


def _expanded(number: Node, *entries: Node) -> Node:
    if not _is_gathered(number, entries):
        return add_up(select(equal(number, place), entry, 0) for place, entry in enumerate(entries))
    table = intern("table", entries, None, None)
    table.detail = table.detail or Buffer("table", len(entries), scratch=True)
    return intern("gather", (number, table), table.detail, number.loop)


def _numpy_lookup(number: Any, *entries: Any) -> Any:
    return sum(np.where(number == place, entry, 0) for place, entry in enumerate(entries))


FUNCTIONS["lookup"] = Function(
    _numpy_lookup,
    lambda y, number, *entries: (0, *(equal(number, place) for place in range(len(entries)))),
    expansion=_expanded,
)


def binned_gradient(total: Node, inputs: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The gradient of a sum over all lanes, and the stores that must run before the part by scalar inputs is read.

    Each lookup adds its derivative to its own entry's bin, where plain reverse mode would visit every entry.
    """
    lookups = [node for node in _upstream(total) if node.op == "lookup" and _is_gathered(node.args[0], node.args[1:])]
    found = gradient(total, [*inputs, *lookups])
    clears, sums, through_bins = [], [], ZERO
    for node, derivative in zip(lookups, found[len(inputs) :], strict=True):
        assert node.loop is not None
        number, *entries = node.args
        bins = Buffer("bins", len(entries), scratch=True)
        clears.append(bins.clear(0, bins.size))
        sums.append(bins.scatter_add(number, derivative, node.loop))
        through_bins += add_up(bins.scalar(place) * entry for place, entry in enumerate(entries))
    return [a + b for a, b in zip(found, gradient(through_bins, inputs), strict=False)], clears + sums


def _upstream(root: Node) -> list[Node]:
    return in_order([root], lambda node: (*node.args, node.detail.next) if node.op == "carry" else node.args)
