"""The narrowest place in a graph, found as a maximum flow with room for one path through each node."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence

from clinfit.graph.node import Node

_Side = tuple[Node, bool]  # a node, and whether a path has passed through it or only come up to it


def narrowest_cut(starts: Sequence[Node], children: Callable[[Node], Sequence[Node]]) -> list[Node]:
    """The fewest nodes that every path from a start to a leaf meets. Of such sets, the nearest to the starts."""
    entered_from: dict[Node, Node | None] = {}  # the nodes that lie on a path, each with the one before it

    def moves(node: Node, is_past: bool) -> Iterator[_Side]:
        if is_past:
            yield from ((child, False) for child in children(node))
        if node not in entered_from:
            yield node, True
        elif is_past:
            yield node, False
        elif (before := entered_from[node]) is not None:
            yield before, True

    while True:
        reached: dict[_Side, _Side | None] = {(node, False): None for node in starts}
        queue = deque(reached)
        while queue and not (queue[0][1] and not children(queue[0][0])):
            side = queue.popleft()
            for following in moves(*side):
                if following not in reached:
                    reached[following] = side
                    queue.append(following)
        if not queue:
            return [node for node, is_past in reached if not is_past and (node, True) not in reached]
        step: _Side | None = queue[0]
        while step is not None:
            (node, is_past), step = step, reached[step]
            if not is_past and step == (node, True):
                del entered_from[node]
            elif not is_past:
                entered_from[node] = None if step is None else step[0]
