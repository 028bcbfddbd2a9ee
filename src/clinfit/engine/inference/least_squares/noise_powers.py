"""How each noise parameter must change for every residual sd to grow by one factor."""

from collections.abc import Sequence

import numpy as np

from clinfit.engine.model.model import Model
from clinfit.engine.model.parameters import Parameter
from clinfit.graph import Node
from clinfit.graph.traversal import nodes_under

Product = tuple[float, ...]  # the power of each parameter in one term of an sd


def noise_powers(model: Model, spreads: Sequence[Parameter]) -> np.ndarray:
    """The power of that factor by which each is multiplied: 1 for an sd, 2 for a variance, -2 for a precision, and 0
    for a ratio between groups or an exponent.
    """
    sds = [response.law.distribution.args[1] for response in model.sketch.responses]
    terms: dict[Node, set[Product]] = {}
    for node in nodes_under(sds):
        terms[node] = _terms_of(node, terms, [spread.name for spread in spreads])
    products = np.array(sorted({product for sd in sds for product in terms[sd]}))
    return np.linalg.lstsq(products, np.ones(len(products)))[0].round(9)


def _terms_of(node: Node, terms: dict[Node, set[Product]], names: list[str]) -> set[Product]:
    """The products that a node adds up or chooses among, given the `terms` of the nodes under it."""
    if node.is_symbol("parameter", "predictor"):
        return {tuple(float(name == node.detail[1]) for name in names)}
    if node.op in ("mul", "div"):
        sign, (left, right) = 1 if node.op == "mul" else -1, node.args
        return {tuple(np.add(a, np.multiply(sign, b))) for a in terms[left] for b in terms[right]}
    if node.op == "sqrt":
        return _raised(terms[node.args[0]], 0.5)
    if node.op == "exp" and (power := _as_constant_power(node.args[0])):
        return _raised(terms[power[0]], power[1])
    if node.op in ("add", "sub", "neg", "abs", "min", "max", "select"):
        return {product for arg in node.args[-2:] for product in terms[arg]}
    return {(0.0,) * len(names)}


def _raised(products: set[Product], exponent: float) -> set[Product]:
    return {tuple(exponent * power for power in product) for product in products}


def _as_constant_power(exponent: Node) -> tuple[Node, float] | None:
    """The x and the c of `c*log(x)`, which is how the graph holds x^c."""
    by_op = {arg.op: arg for arg in exponent.args}
    if exponent.op == "mul" and by_op.keys() == {"constant", "log"}:
        return by_op["log"].args[0], by_op["constant"].detail
    return None
