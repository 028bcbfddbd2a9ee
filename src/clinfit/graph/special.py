"""Special functions, built from nodes so that they vectorise and differentiate like anything else."""

import math
from collections.abc import Callable
from typing import Any

from clinfit.graph.elementary import polynomial
from clinfit.graph.functions import (
    MODEL_FUNCTIONS,
    equal,
    exp,
    expm1,
    frozen,
    log,
    log1p,
    maximum,
    minimum,
    multiply_out,
    select,
    softplus,
    sqrt,
)
from clinfit.graph.node import FUNCTIONS, Function, Loop, Node, Value, apply, as_node, innermost, symbol
from clinfit.graph.traversal import evaluate

HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)

_STIRLING_FROM = 8
_STIRLING_TAIL = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)

# (x + 4) exp(x^2) erfc(x) for x >= 0 as a polynomial in (x - 4) / (x + 4), interpolated at Chebyshev points
_SCALED_ERFC = (
    1.0959956610004917, -0.9765487290808821, 0.773208702265087, -0.5408538313132265, 0.33085158788403357,
    -0.17401093724027128, 0.07638151481492944, -0.02637005333530504, 0.00611205641582098, -0.0002809589027232773,
    -0.00045505626172326444, 0.0001768129723057041, -3.624661258673423e-06, -1.886125175868638e-05,
    4.674603923675233e-06, 1.4246600917926605e-06, -8.223652366675742e-07, -7.574212784148622e-08,
    1.0670130275362857e-07, 7.231975946692043e-10, -8.623492880969132e-09, 2.84577746713224e-10,
)  # fmt: skip

_MOST_TERMS = 20_000  # the fractions need about sqrt(shape) terms
_TERM_TOLERANCE = 1e-15


def log_gamma(x: Node) -> Node:
    """Holds for x > 0. It uses Stirling's series, after stepping small arguments up."""
    if x.op == "constant" and 0 < x.detail < 1e300:  # as in most priors
        return as_node(math.lgamma(x.detail))
    is_small = x < _STIRLING_FROM
    y = select(is_small, x + _STIRLING_FROM, x)
    stepped_over = select(is_small, multiply_out(x + step for step in range(_STIRLING_FROM)), 1)
    tail = polynomial(1 / (y * y), _STIRLING_TAIL) / y
    return (y - 0.5) * log(y) - y + HALF_LOG_TWO_PI + tail - log(stepped_over)


def log_beta(a: Node, b: Node) -> Node:
    return log_gamma(a) + log_gamma(b) - log_gamma(a + b)


def log1m_exp(x: Node) -> Node:
    """log(1 - exp(x)) for x <= 0."""
    return select(x > -math.log(2), log(-expm1(x)), log1p(-exp(x)))


def log_add(a: Node, b: Node) -> Node:
    """log(exp(a) + exp(b)). One condition orders the two, so that the derivatives hold at a tie."""
    high, low = select(a > b, a, b), select(a > b, b, a)
    return high + select(equal(low, -math.inf), 0, softplus(low - high))


def log_normal_cdf(z: Node) -> Node:
    x = abs(z) * math.sqrt(0.5)
    scaled = 0.5 * polynomial((x - 4) / (x + 4), _SCALED_ERFC) / (x + 4)
    return select(z < 0, log(scaled) - x * x, log1p(-scaled * exp(-x * x)))


def _log_normal_density(z: Node) -> Node:
    return -0.5 * z * z - HALF_LOG_TWO_PI


def _log_normal_cdf_to_the_ends(z: Node) -> Node:
    return select(abs(z) < 1e150, log_normal_cdf(z), select(z > 0, 0, z * math.inf))


def _normal_quantile(p: Node) -> Node:
    """Newton's method on the log of the smaller tail, from Abramowitz and Stegun's 26.2.22."""
    log_tail = log(minimum(p, 1 - p))
    t = sqrt(-2 * log_tail)
    z = polynomial(t, (2.30753, 0.27061)) / polynomial(t, (1, 0.99229, 0.04481)) - t
    for _ in range(3):
        reached = log_normal_cdf(z)
        z -= (reached - log_tail) * exp(reached - _log_normal_density(z))
    z = select(equal(log_tail, -math.inf), -math.inf, select(equal(p, 0.5), 0, z))
    return select(p > 0.5, -z, z)


def _whole(
    op: str, expansion: Callable[[Node], Node], slope: Callable[[Node, Node], Node], undoes: str = ""
) -> Callable[[Node], Node]:
    """A function that stays one node until it is compiled, so that rules can see it."""

    def numpy(values: Any) -> Any:
        return evaluate([expansion(symbol("value", 0))], lambda _: values)[0]

    def simplify(x: Node) -> Node | None:
        return x.args[0] if x.op == undoes else None

    FUNCTIONS[op] = Function(numpy, lambda y, x: (slope(y, x),), simplify, expansion)
    return lambda x: apply(op, x)


_whole("log_normal_cdf", _log_normal_cdf_to_the_ends, lambda y, z: exp(_log_normal_density(z) - y))
normal_cdf = _whole(
    "normal_cdf", lambda z: exp(_log_normal_cdf_to_the_ends(z)), lambda y, z: exp(_log_normal_density(z)), "probit"
)
probit = _whole("probit", _normal_quantile, lambda z, p: exp(-_log_normal_density(z)), "normal_cdf")

MODEL_FUNCTIONS.update(
    lgamma=(lambda x: select(x < 0, math.nan, log_gamma(x)), 1, 1), Phi=(normal_cdf, 1, 1), probit=(probit, 1, 1)
)


def log_gamma_tails(shape: Node, x: Node) -> tuple[Node, Node]:
    """The logs of the regularised lower and upper incomplete gamma functions. The smaller is computed directly."""
    is_lower = x < shape + 1
    terms = _Fraction(select(is_lower, shape, x + 1 - shape), shape, x)
    n = terms.number
    # The lower tail's fraction, with its terms taken two at a time, and Legendre's for the upper.
    for lower_numerator, k in ((-(shape + n - 1) * x, 2 * n - 1), (n * x, 2 * n)):
        terms.append(
            select(is_lower, lower_numerator, k * (shape - k)), select(is_lower, shape + k, x + 1 - shape + 2 * k)
        )
    direct = shape * log(x) - x - log_gamma(shape) - log(terms.value())
    return _both_tails(direct, is_lower)


def log_beta_tails(a: Node, b: Node, x: Node, one_less_x: Node) -> tuple[Node, Node]:
    """The same for the incomplete beta function. Callers often know 1 - x more exactly than x tells it."""
    is_lower = x * (a + b + 2) < a + 1
    front = a * log(x) + b * log(one_less_x) - log_beta(a, b)
    a, b, x = select(is_lower, a, b), select(is_lower, b, a), select(is_lower, x, one_less_x)
    terms = _Fraction(1, a, b, x)
    n = terms.number
    terms.append(-(a + n - 1) * (a + b + n - 1) * x / ((a + 2 * n - 2) * (a + 2 * n - 1)), 1)
    terms.append(n * (b - n) * x / ((a + 2 * n - 1) * (a + 2 * n)), 1)
    return _both_tails(front - log(a * terms.value()), is_lower)


def _both_tails(direct: Node, is_lower: Node) -> tuple[Node, Node]:
    other = log1m_exp(direct)
    return select(is_lower, direct, other), select(is_lower, other, direct)


class _Fraction:
    """first + a1 / (b1 + a2 / (b2 + ...)), by the recurrence for its convergents, rescaled at each term."""

    def __init__(self, first: Value, *inputs: Node) -> None:
        self.loop = Loop(_MOST_TERMS, innermost(inputs))
        self.number = self.loop.index + 1
        self.carried = [self.loop.carry(start) for start in (first, 1, 0)]
        self.state = list(self.carried)
        self.carried_error = self.loop.carry(1)

    def append(self, numerator: Node, denominator: Value) -> None:
        value, earlier_top, earlier_bottom = self.state
        scale = 1 / (denominator + numerator * earlier_bottom)
        self.state = [(denominator * value + numerator * earlier_top) * scale, value * scale, scale]

    def value(self) -> Node:
        # A whole-number shape ends the fraction while its derivative by that shape still moves,
        # so the error is believed to fall at most fivefold a turn.
        change = frozen(abs(self.state[0] / self.carried[0] - 1))
        error = self.loop.update(self.carried_error, maximum(change, 0.2 * self.carried_error))
        self.loop.condition = self.carried_error > _TERM_TOLERANCE
        finals = [self.loop.update(*pair) for pair in zip(self.carried, self.state, strict=True)]
        return select(error > _TERM_TOLERANCE, math.nan, finals[0])
