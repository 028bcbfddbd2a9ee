"""The graphs that describe the same distributions as a given one, and respect the user's knowledge."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import combinations, product
from typing import NamedTuple

from clinfit.network.graphs import Edge, Graph, Parents, ancestors, changed, colliders, edges_of, graph_of, toggled
from clinfit.network.knowledge import Knowledge

MAX_MEMBERS = 5_000


class EquivalenceClass:
    """The graphs equivalent to one graph. They differ only in the directions of the `undecided` edges."""

    def __init__(self, graph: Graph, knowledge: Knowledge) -> None:
        self.graph, self._knowledge = graph, knowledge
        self._orientations: dict[frozenset[int], list[dict[int, Parents]]] = {}
        directed = _compelled(graph, knowledge)
        self._components = _components(len(graph), set(edges_of(graph)) - directed)
        if knowledge.order_is_partial:
            directed |= self._compelled_by_paths()
        self.directed = sorted(directed)
        self.undecided = sorted((min(edge), max(edge)) for edge in set(edges_of(graph)) - directed)

    def count(self, near: Collection[int] | None = None) -> int | None:
        """How many graphs `members` yields; None if they are too many to count."""
        counts = [len(ways) for ways in self._choices(near)]
        if self._knowledge.order_is_partial and len(counts) > 1:
            return None if math.prod(counts) > MAX_MEMBERS else sum(1 for _ in self.members(near))
        return None if max(counts, default=0) > MAX_MEMBERS else math.prod(counts)

    def members(self, near: Collection[int] | None = None) -> Iterator[Graph]:
        """The class's graphs, led by `graph`. With `near`, only components that hold one of those variables vary."""
        for ways in product(*self._choices(near)):
            families = {node: parents for way in ways for node, parents in way.items()}
            member = changed(self.graph, families)
            if len(ways) < 2 or not self._knowledge.order_is_partial or self._knowledge.allows(member, families):
                yield member

    def _compelled_by_paths(self) -> set[Edge]:
        """The edges that a partial order directs by ruling out paths, which Meek's local rules do not see."""
        compelled = set()
        for near in [None] if self.count() else self._components:
            if self.count(near):
                varied = {edge for edge in edges_of(self.graph) if near is None or near.issuperset(edge)}
                compelled |= varied.intersection(*map(edges_of, self.members(near)))
        return compelled

    def _choices(self, near: Collection[int] | None) -> list[list[dict[int, Parents]]]:
        chosen = [nodes for nodes in self._components if near is None or not nodes.isdisjoint(near)]
        for nodes in chosen:
            if nodes not in self._orientations:
                self._orientations[nodes] = self._orient(nodes)
        return [self._orientations[nodes] for nodes in chosen]

    def _orient(self, nodes: frozenset[int]) -> list[dict[int, Parents]]:
        """Each way to direct a component's edges, found by reversing covered edges (Chickering 1995)."""
        knowledge = self._knowledge
        found, known = [self.graph], {self.graph}
        for graph in found:
            if len(found) > MAX_MEMBERS:
                break
            for child in nodes:
                for parent in nodes.intersection(graph[child]):
                    if len(graph[child]) != len(graph[parent]) + 1 or toggled(graph[parent], parent) != graph[child]:
                        continue
                    turned = changed(graph, {child: graph[parent], parent: toggled(graph[parent], child)})
                    possible = knowledge.optional[child, parent] and turned not in known
                    if possible and (not knowledge.order_is_partial or knowledge.allows(turned, (parent, child))):
                        found.append(turned)
                        known.add(turned)
        return [{node: graph[node] for node in nodes} for graph in found]


class GraphLink(NamedTuple):
    """Two variables that a graph joins. If `directed`, `first` is the parent in every graph that joins them."""

    first: int
    second: int
    directed: bool
    in_all: bool

    @property
    def pair(self) -> frozenset[int]:
        return frozenset((self.first, self.second))

    def written(self, names: Sequence[str], space: str = "") -> str:
        return space.join((names[self.first], "->" if self.directed else "--", names[self.second]))


def links_of(classes: Sequence[EquivalenceClass]) -> list[GraphLink]:
    """What the graphs of these classes agree on, for each pair of variables that any of them joins."""
    directions: dict[Edge, set[Edge]] = {}
    occurrences: Counter[Edge] = Counter()
    for members in classes:
        for a, b in (*members.directed, *members.undecided):
            pair = (min(a, b), max(a, b))
            occurrences[pair] += 1
            directions.setdefault(pair, set()).add((a, b))
        for a, b in members.undecided:
            directions[a, b].add((b, a))
    return sorted(
        GraphLink(*min(ways), len(ways) == 1, occurrences[pair] == len(classes)) for pair, ways in directions.items()
    )


def _components(size: int, edges: set[Edge]) -> list[frozenset[int]]:
    """The groups of variables that these edges join. Each takes its directions apart from the others."""
    links = graph_of(size, [*edges, *((b, a) for a, b in edges)])
    return sorted({frozenset(ancestors(links, node)) for node, _ in edges}, key=min)


def _compelled(graph: Graph, knowledge: Knowledge) -> set[Edge]:
    """The edges that point the same way in every member, by the rules of Meek (1995)."""
    edges = set(edges_of(graph))
    directed = {(parent, child) for a, b, child in colliders(graph) for parent in (a, b)}
    directed |= {(parent, child) for parent, child in edges if not knowledge.optional[child, parent]}
    joined = graph_of(len(graph), [*edges, *((b, a) for a, b in edges)])

    def follows(a: int, b: int, parents: Graph, earlier: list[set[int]]) -> bool:
        shared = [c for c in joined[a] if c in parents[b]]
        return (
            any(c not in joined[b] for c in parents[a])
            or a in ancestors(earlier, b)
            or any(c not in joined[d] for c, d in combinations([c for c in shared if c not in parents[a]], 2))
            or any(d in joined[a] and d != b and d not in joined[b] for c in shared for d in parents[c])
        )

    while True:
        parents = graph_of(len(graph), directed)
        earlier = knowledge.with_order(parents)
        if not (new := {(a, b) for a, b in edges - directed if follows(a, b, parents, earlier)}):
            return directed
        directed |= new
