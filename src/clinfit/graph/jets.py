"""A costly function of two arguments, differentiated once by each and joined to the rest by the chain rule.

Otherwise its loop would carry a set of tangents for every parameter that moves those two.
"""

from collections.abc import Callable
from functools import cache

from clinfit.graph.derivatives import jacobian
from clinfit.graph.functions import frozen
from clinfit.graph.node import FUNCTIONS, ZERO, Function, Node, apply

_ORDER = 3  # the gradient of Laplace's approximation needs third derivatives

FUNCTIONS["jet"] = Function(
    lambda value, *_: value,
    partials=lambda y, value, a, b, by_a, by_b: (0, by_a, by_b, 0, 0),
    expansion=lambda value, *_: value,
)


def through_two(function: Callable[[Node, Node], Node], a: Node, b: Node) -> Node:
    """`function(a, b)`, which must depend on nothing else. Only the derivatives that are used get compiled."""
    inputs = frozen(a), frozen(b)

    @cache
    def derivative(by_a: int, by_b: int) -> Node:
        if not by_a + by_b:
            return function(*inputs)
        lower, by = (derivative(by_a, by_b - 1), inputs[1]) if by_b else (derivative(by_a - 1, 0), inputs[0])
        return ZERO if by.op == "constant" else jacobian([lower], [by])[0][0]

    @cache
    def jet(by_a: int, by_b: int) -> Node:
        if by_a + by_b == _ORDER:
            return derivative(by_a, by_b)
        return apply("jet", derivative(by_a, by_b), a, b, jet(by_a + 1, by_b), jet(by_a, by_b + 1))

    return jet(0, 0)
