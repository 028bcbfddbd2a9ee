"""Formulas that pass through infinity on some rows, as a log-logistic curve does at a dose of 0."""

from collections.abc import Sequence

import numpy as np

from clinfit.graph import Node
from clinfit.graph.functions import maximum, minimum
from clinfit.graph.node import apply
from clinfit.graph.traversal import nodes_under
from clinfit.language import data_values
from clinfit.language.expressions import data_nodes
from clinfit.tables import Table

_LOWEST, _HIGHEST = -750.0, 340.0  # exp is 0 below the first, and can still be squared at the second


def with_bounded_exponents(nodes: Sequence[Node], table: Table) -> list[Node]:
    """Clip the exponents that the data make infinite, whose gradient would otherwise be 0 times infinity."""
    data = data_nodes(nodes)
    is_infinite: dict[Node, bool] = {}
    rebuilt: dict[Node, Node] = {}
    for node in nodes_under(nodes):
        is_infinite[node] = any(is_infinite[arg] for arg in node.args)
        if node.op in ("log", "div") and (last := node.args[-1]) in data and last.op != "constant":
            is_infinite[node] |= bool(np.any(data_values([last], table)[0] == 0))
        args = tuple(rebuilt[arg] for arg in node.args)
        if node.op in ("exp", "inv_logit", "normal_cdf", "log_normal_cdf") and is_infinite[node] and node not in data:
            args, is_infinite[node] = (minimum(maximum(args[0], _LOWEST), _HIGHEST),), False
        rebuilt[node] = node if args == node.args else apply(node.op, *args)
    return [rebuilt[node] for node in nodes]
