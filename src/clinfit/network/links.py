"""What a set of tied graphs agrees on, for each pair of variables."""

from collections.abc import Sequence
from typing import NamedTuple

from clinfit.network.equivalence import EquivalenceClass
from clinfit.network.graphs import Edge


class Link(NamedTuple):
    """Two variables that a graph joins. If `directed`, `first` is the parent in every graph that joins them."""

    first: int
    second: int
    directed: bool
    in_all: bool

    def written(self, names: Sequence[str], space: str = "") -> str:
        return space.join((names[self.first], "->" if self.directed else "--", names[self.second]))


def links_of(classes: Sequence[EquivalenceClass]) -> list[Link]:
    directions: dict[Edge, set[Edge]] = {}
    occurrences: dict[Edge, int] = {}
    for members in classes:
        for a, b in (*members.directed, *members.undecided):
            pair = (min(a, b), max(a, b))
            occurrences[pair] = occurrences.get(pair, 0) + 1
            directions.setdefault(pair, set()).add((a, b))
        for a, b in members.undecided:
            directions[a, b].add((b, a))
    return sorted(
        Link(*min(ways), len(ways) == 1, occurrences[pair] == len(classes)) for pair, ways in directions.items()
    )
