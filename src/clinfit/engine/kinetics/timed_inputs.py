"""What a solver must know of slopes that read the time, since a long step could pass over a pulse unseen."""

import math
from collections.abc import Collection

from clinfit.engine.kinetics.system import TIME
from clinfit.graph import ONE, ZERO, Node, substitute, symbols_in
from clinfit.graph.affine import affine_forms
from clinfit.graph.functions import add_up, exp, frozen, minimum, select, sqrt
from clinfit.graph.matrices import Vector
from clinfit.graph.node import FUNCTIONS, apply
from clinfit.graph.traversal import nodes_under

_SHARP = ("less", "at_most", "equal", "abs", "min", "max")
_TINY = 1e-100  # whose cube has a reciprocal, as the third derivative of a log needs


def with_switches(slopes: Vector) -> tuple[Vector, dict[Node, Node]]:
    """The slopes, and each comparison of straight lines in time, such as `t - start > 5`, with the time when it flips.

    That time may read earlier switches. A `min`, `max` or `abs` of such lines becomes a choice by a switch.
    """
    switches: dict[Node, Node] = {}

    def is_switch(comparison: Node) -> bool:
        left, right = comparison.args
        if symbols_in([comparison], "state") or not (line := affine_forms([left - right], [TIME], (), switches)[0]):
            return False
        if TIME in line:
            switches[comparison] = -line.get(ONE, ZERO) / line[TIME]
        return TIME in line

    timed: dict[Node, Node] = {TIME: TIME}
    for old in nodes_under(slopes):
        if timed.keys().isdisjoint(old.args):
            continue
        timed[old] = node = apply(old.op, *(timed.get(arg, arg) for arg in old.args))
        if node.op in ("less", "at_most"):
            is_switch(node)
        elif node.op == "log" and switches and not symbols_in([node], "state"):
            timed[old] = apply("log", node.args[0] + _TINY)  # a switch such as `t > start` holds at `start` itself too
        elif node.op == "abs" and is_switch(node.args[0] < 0):
            timed[old] = select(node.args[0] < 0, -node.args[0], node.args[0])
        elif node.op in ("min", "max") and (choice := FUNCTIONS[node.op].choice) and is_switch(choice(*node.args)[0]):
            is_known = substitute([node], {TIME: ZERO})[0] <= math.inf  # a comparison alone would hide a NaN
            timed[old] = select(choice(*node.args)[0], *node.args) + select(is_known, 0, math.nan)
    return [timed.get(slope, slope) for slope in slopes], switches


def may_spike(slopes: Vector, switches: Collection[Node]) -> bool:
    """Whether an input could rise and fall again within one step, as exp(-(t - 100)^2) or sin(t) > 0.99 can."""
    is_timed: dict[Node, bool] = {}
    for node in nodes_under(slopes):
        timed_args = sum(is_timed[arg] for arg in node.args)
        is_timed[node] = node is TIME or (timed_args > 0 and node not in switches)
        is_product = (node.op == "mul" and timed_args == 2) or (is_timed[node] and _is_product_in_logs(node))
        if is_timed[node] and (node.op in _SHARP or is_product) and not symbols_in([node], "state"):
            return True
    return False


def _is_product_in_logs(node: Node) -> bool:
    """As exp(n log(t) - k t) is."""
    sums = [part for part in nodes_under([node]) if part.op in ("add", "sub")] if node.op == "exp" else []
    timed_sums = [part for part in sums if all(symbols_in([arg], "time") for arg in part.args)]
    return None in affine_forms(timed_sums, [TIME])


def decay_time(slopes: Vector, start: Node) -> Node | None:
    """How long the slopes' exponentials in time take to change much from `start`, if they have any.

    Two of them can make a pulse, as exp(-t) - exp(-2 t) does. One counts for less the further it has decayed.
    """
    exponents = [node.args[0] for node in nodes_under(slopes) if node.op == "exp"]
    lines = affine_forms(exponents, [TIME], varying=symbols_in(slopes, "state"))
    speeds = [
        line[TIME] ** 4 * exp(minimum(line.get(ONE, ZERO) + line[TIME] * start, 0))
        for line in lines
        if line is not None and TIME in line
    ]
    return frozen(1 / sqrt(sqrt(add_up(speeds)))) if speeds else None
