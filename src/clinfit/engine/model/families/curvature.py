"""A stand-in for Fisher's information, from the curvature of one row's log density.

It guides searches and the whitening, which need it positive. Laplace's approximation uses the exact curvature instead.
"""

from clinfit.engine.model.families.family import Information
from clinfit.graph import ZERO, Node, symbols_in
from clinfit.graph.derivatives import jacobian
from clinfit.graph.functions import add_up, frozen, maximum, minimum, select
from clinfit.graph.matrices import Matrix
from clinfit.graph.traversal import in_order, nodes_under
from clinfit.language.expressions import data_nodes

_ROUNDING = 1e-8  # of a pivot, as a share of its part's size


def observed_information(log_density: Node) -> Information:
    """The curvature by each linear part, as squares with positive weights (Gill and Murray's LDL')."""
    parts = _linear_parts(log_density)
    [slopes] = jacobian([-log_density], parts)
    curvature = jacobian(slopes, parts)
    sizes = [abs(curvature[i][i]) + slope**2 for i, slope in enumerate(slopes)]  # either alone can pass through 0
    pairs = []
    for j, part in enumerate(parts):
        later = [i for i in range(j + 1, len(parts)) if curvature[i][j] is not ZERO]
        if curvature[j][j] is ZERO and not later:
            continue
        pivot = _safe_pivot(curvature, sizes, j, later)
        ratios = {i: select(pivot > 0, curvature[i][j] / pivot, 0) for i in later}
        pairs.append((part + add_up(frozen(ratio) * parts[i] for i, ratio in ratios.items()), pivot))
        for i, ratio in ratios.items():
            for k in later:
                curvature[i][k] -= ratio * curvature[k][j]
    return pairs


def _safe_pivot(curvature: Matrix, sizes: list[Node], j: int, later: list[int]) -> Node:
    """Large enough, up to its own size, that its column takes from no later diagonal entry more than that one's."""
    pivot = maximum(abs(curvature[j][j]), _ROUNDING * sizes[j])
    for i in later:
        pivot = maximum(pivot, minimum(select(sizes[i] > 0, curvature[i][j] ** 2 / sizes[i], 0), sizes[j]))
    return pivot


def _linear_parts(root: Node) -> list[Node]:
    """The largest subexpressions that are linear in the states, the effects and the parameters."""
    data, linear = data_nodes([root]), set[Node]()
    for node in nodes_under([root]):
        moving = [arg for arg in node.args if arg not in data]
        is_sum = node.op in ("add", "sub", "neg")
        is_scaled = (node.op == "mul" and len(moving) == 1) or (node.op == "div" and node.args[1] in data)
        is_combination = (is_sum or is_scaled) and linear >= set(moving)
        if node not in data and (node.op == "symbol" or is_combination or _is_intercept_with_effect(node)):
            linear.add(node)
    reached = in_order([root], lambda node: () if node in linear or node in data else node.args)
    return [node for node in reached if node in linear]


def _is_intercept_with_effect(node: Node) -> bool:
    """Whether it is like `log(CL) + effect`, which is linear on the link's scale."""
    if node.op != "add" or symbols_in([node.args[1]], "effect") != [node.args[1]]:
        return False
    return [leaf.detail[0] for leaf in symbols_in([node.args[0]])] == ["parameter"]
