"""Walking, rewriting and evaluating graphs. Nothing here recurses, so depth is no limit."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from clinfit.graph.node import FUNCTIONS, Node, apply

Item = TypeVar("Item", bound=Hashable)


def in_order(roots: Iterable[Item], children: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """Everything reachable from the roots, each after its children. The order depends on the graph's shape alone."""
    order: list[Item] = []
    seen: set[Item] = set()
    for root in roots:
        if root in seen:
            continue
        seen.add(root)
        stack = [(root, iter(children(root)))]
        while stack:
            for child in stack[-1][1]:
                if child not in seen:
                    seen.add(child)
                    stack.append((child, iter(children(child))))
                    break
            else:
                order.append(stack.pop()[0])
    return order


def strong_components(links: Sequence[Iterable[int]]) -> list[list[int]]:
    """The groups of numbers that all lead to each other by these links. Each follows those that it leads to."""
    reached = [set(in_order([number], links.__getitem__)) for number in range(len(links))]
    groups = {tuple(j for j in sorted(found) if i in reached[j]) for i, found in enumerate(reached)}
    return [list(group) for group in sorted(groups, key=lambda group: (len(reached[group[0]]), group))]


def nodes_under(roots: Iterable[Node]) -> list[Node]:
    return in_order(roots, lambda node: node.args)


def symbols_in(roots: Iterable[Node], *kinds: str) -> list[Node]:
    """The symbols that the roots depend on, in order of first use; all of them unless `kinds` narrows it."""
    return [node for node in nodes_under(roots) if node.op == "symbol" and (not kinds or node.detail[0] in kinds)]


def signed_terms(node: Node) -> list[tuple[Node, int]]:
    """A sum's terms with their signs."""
    terms, pending = [], [(node, 1)]
    while pending:
        node, sign = pending.pop()
        if node.op in ("add", "sub"):
            pending += [(node.args[1], sign if node.op == "add" else -sign), (node.args[0], sign)]
        elif node.op == "neg":
            pending.append((node.args[0], -sign))
        else:
            terms.append((node, sign))
    return terms


def rewrite(roots: Sequence[Node], replace: Callable[[Node], Node | None]) -> list[Node]:
    """Rebuild loop-free expressions with some nodes replaced. What lies under a replaced node is not visited."""
    rebuilt: dict[Node, Node] = {}

    def children(node: Node) -> tuple[Node, ...]:
        if (replacement := replace(node)) is None:
            return node.args
        rebuilt[node] = replacement
        return ()

    for node in in_order(roots, children):
        if node not in rebuilt:
            args = tuple(rebuilt[arg] for arg in node.args)
            rebuilt[node] = node if args == node.args else apply(node.op, *args)
    return [rebuilt[root] for root in roots]


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    return rewrite(roots, replacements.get)


def evaluate(roots: Sequence[Node], value_of: Callable[[Node], Any]) -> list[Any]:
    """Compute loop-free expressions with NumPy, given each symbol's value. NaN stands for missing."""
    order = nodes_under(roots)
    uses = Counter([*roots, *(arg for node in order for arg in node.args)])
    values: dict[Node, Any] = {}
    with np.errstate(all="ignore"):
        for node in order:
            if node.op == "constant":
                values[node] = np.float64(node.detail)
            elif node.op == "symbol":
                values[node] = value_of(node)
            else:
                values[node] = FUNCTIONS[node.op].numpy(*(values[arg] for arg in node.args))
            for arg in node.args:
                uses[arg] -= 1
                if not uses[arg]:
                    del values[arg]
    return [values[root] for root in roots]
