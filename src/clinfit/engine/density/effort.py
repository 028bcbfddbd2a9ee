"""How much work a fit expects and may do, counted so that it ends at the same place on any machine."""

import math
from collections.abc import Sequence

import numpy as np

from clinfit.graph import ONE, Node
from clinfit.graph.functions import add_up
from clinfit.graph.node import Loop
from clinfit.graph.traversal import in_order
from clinfit.support.errors import ClinfitError


class Effort:
    """An evaluation is a search for all the subjects' modes. One can cost a thousand times another, as when a steady
    state is far off, so the turns of all its loops are counted too. A bounded effort is for one thread.
    """

    def __init__(self, expected: float = math.inf, evaluations: float = math.inf, turns: float = math.inf) -> None:
        self.expected = expected  # evaluations; a short job does not repay optimised code
        self.evaluations_left, self.turns_left = evaluations, np.array([float(turns)])  # the kernel lowers the latter
        self.counts_turns = math.isfinite(turns)

    @property
    def is_spent(self) -> bool:
        return bool(self.evaluations_left < 0 or self.turns_left[0] <= 0)

    def spend(self) -> None:
        self.evaluations_left -= 1
        if self.is_spent:
            raise ClinfitError("The fit has done all the work that it was allowed.")


def turns_within(outer: Loop, results: Sequence[Node]) -> Node:
    """How many turns this loop takes, with all the loops inside it that the results need, summed over the lanes."""

    def needs(node: Node) -> tuple[Node, ...]:
        return (*node.args, node.args[0].detail.next) if node.op == "final" else node.args

    loops = dict.fromkeys(node.detail for node in in_order(results, needs) if node.op in ("total", "final"))

    def turns(loop: Loop) -> Node:
        return loop.total(ONE + add_up(turns(inner) for inner in loops if inner.parent is loop))

    return turns(outer)
