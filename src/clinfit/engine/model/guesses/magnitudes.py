"""How large each parameter must be for the model to make sense of the data: dimensional analysis with numbers.

Terms that are added are about equally large, an exponent is about 1, and the curve is about as large as the response.
In logarithms these are linear equations, solved by least squares. A change of units shifts the solution by exactly
that change, so the starting values and default priors that come from it have no units of their own.
"""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from clinfit.graph import ZERO, Node
from clinfit.graph.traversal import nodes_under, signed_terms
from clinfit.language.expressions import data_nodes

FIRM = 10.0  # the weight of an equation that is a fact rather than a guess
_NO_INFORMATION = 1e-4  # the weight that draws an undetermined magnitude to 1
_OF_ORDER_ONE = {"sin", "cos", "atan", "tanh", "softplus", "expm1", "log1p"}
_OF_ORDER_ONE |= {"inv_logit", "normal_cdf", "log_normal_cdf"}


@dataclass(frozen=True)
class Size:
    """The log of a magnitude: a constant plus a combination of the unknown log magnitudes of symbols."""

    constant: float = 0.0
    unknowns: dict[Node, float] = field(default_factory=dict)

    def plus(self, other: "Size", times: float = 1.0) -> "Size":
        unknowns = defaultdict(float, self.unknowns)
        for leaf, weight in other.unknowns.items():
            unknowns[leaf] += times * weight
        return Size(self.constant + times * other.constant, dict(unknowns))

    def times(self, factor: float) -> "Size":
        return Size().plus(self, factor)


def size_of(value: float) -> Size | None:
    return Size(math.log(abs(value))) if value and math.isfinite(value) else None


def typical(values: np.ndarray) -> float:
    """The median absolute value, zeros aside; 0 if there is nothing else."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if sizes.size else 0.0


class Magnitudes:
    """The equations between magnitudes. `values_of` evaluates a data-only node on the rows that are used.

    A symbol that stands alone in an exponent, as in exp(lka), is `logarithmic`: its unknown is its value.
    """

    def __init__(self, values_of: Callable[[Node], np.ndarray], can_be_logarithmic: Callable[[Node], bool]) -> None:
        self._values_of, self._can_be_logarithmic = values_of, can_be_logarithmic
        self.logarithmic: set[Node] = set()
        self._equations: list[tuple[Size, float]] = []
        self._sizes: dict[Node, Size | None] = {}
        self._is_data: dict[Node, bool] = {}

    def match(self, a: Node | Size | None, b: Node | Size | None, weight: float = 1.0) -> None:
        """Record that two things are about equally large."""
        first, second = (self.size(side) if isinstance(side, Node) else side for side in (a, b))
        if first is not None and second is not None:
            self._equations.append((first.plus(second, -1), weight))

    def solve(self) -> dict[Node, float]:
        """Each symbol's log magnitude; 0 for those of which nothing is known."""
        leaves = list({leaf: None for size, _ in self._equations for leaf in size.unknowns})
        column = {leaf: position for position, leaf in enumerate(leaves)}
        matrix, right = np.zeros((len(self._equations), len(leaves))), np.zeros(len(self._equations))
        for row, (size, weight) in enumerate(self._equations):
            right[row] = -weight * size.constant
            for leaf, coefficient in size.unknowns.items():
                matrix[row, column[leaf]] = weight * coefficient
        solution = np.linalg.solve(matrix.T @ matrix + _NO_INFORMATION**2 * np.eye(len(leaves)), matrix.T @ right)
        return defaultdict(float, zip(leaves, np.clip(solution, -200, 200).tolist(), strict=True))

    def size(self, node: Node) -> Size | None:
        """A node's log magnitude; None for a node that has none, such as 0."""
        if node not in self._is_data:
            data = data_nodes([node])
            self._is_data |= {under: under in data for under in nodes_under([node])}
        if node not in self._sizes:
            self._sizes[node] = self._rule(node)
        return self._sizes[node]

    def _rule(self, node: Node) -> Size | None:
        if self._is_data[node]:
            return size_of(node.detail if node.op == "constant" else typical(self._values_of(node)))
        if node.op == "symbol":
            return Size(0, {node: 1})
        if node.op in ("add", "sub", "min", "max"):
            return self._alike(
                [term for term, _ in signed_terms(node)] if node.op in ("add", "sub") else list(node.args)
            )
        if node.op == "select":
            self.size(node.args[0])
            return self._alike([branch for branch in node.args[1:] if branch.op != "constant"])
        if node.op in ("mul", "div"):
            a, b = (self.size(arg) or Size() for arg in node.args)
            return a.plus(b, 1 if node.op == "mul" else -1)
        if node.op == "exp":
            return self.value(node.args[0])
        sizes = [self.size(arg) for arg in node.args]
        if node.op in ("less", "at_most"):
            self.match(sizes[0], sizes[1])
        elif node.op in _OF_ORDER_ONE:
            self._of_order_one(node.args[0])
        elif node.op in ("neg", "abs", "sqrt") and sizes[0] is not None:
            return sizes[0].times(0.5 if node.op == "sqrt" else 1)
        return Size()

    def _alike(self, terms: list[Node]) -> Size | None:
        sizes = [size for size in map(self.size, terms) if size is not None]
        if not sizes:
            return None
        mean = Size()
        for size in sizes:
            mean = mean.plus(size, 1 / len(sizes))
        for size in sizes:
            self.match(size, mean)
        return mean

    def _of_order_one(self, node: Node) -> None:
        for term, _ in signed_terms(node):
            self.match(term, Size())

    def value(self, node: Node) -> Size:
        """The rough value, and not the log magnitude, of something on a log scale."""
        total = Size()
        for term, sign in signed_terms(node):
            total = total.plus(self._value_of_term(term), sign)
        return total

    def _value_of_term(self, term: Node) -> Size:
        if term is ZERO:
            return Size()
        if term.op == "log":
            return self.size(term.args[0]) or Size()
        if term.op == "symbol" and self._can_be_logarithmic(term):
            self.logarithmic.add(term)
            return Size(0, {term: 1})
        if term.op == "constant":
            return Size(term.detail)
        if term.op == "mul" and any(arg.op == "log" for arg in term.args):  # a power, whose exponent is near 1
            exponent, logarithm = sorted(term.args, key=lambda arg: arg.op == "log")
            if exponent.op == "constant":
                return self.value(logarithm).times(exponent.detail)
            self.match(exponent, Size())
            return self.value(logarithm).times(-1 if _is_negated(exponent) else 1)
        self.match(term, Size())
        return Size()


def _is_negated(node: Node) -> bool:
    if node.op in ("mul", "div"):
        return _is_negated(node.args[0]) != _is_negated(node.args[1])
    return node.op == "neg" or (node.op == "constant" and node.detail < 0)
