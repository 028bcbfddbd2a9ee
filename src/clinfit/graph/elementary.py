"""`exp` and `log` as plain arithmetic, which vectorises where calls to the C library do not.

Both are within two ulp, and give IEEE's answers for NaN, infinities, zero, negatives, overflow and underflow.
The polynomials interpolate at Chebyshev points.
"""

import math
from collections.abc import Sequence

from clinfit.graph.node import Node, Value, apply, as_node

# ln 2 in two parts. The first has trailing zero bits, so its product with an exponent is exact.
_LN2_HIGH = 0.6931471803691238
_LN2_LOW = 1.9082149292705877e-10
_SMALLEST_NORMAL = 2.0**-1022
_SUBNORMAL_BITS = 54

# (exp(r) - 1 - r) / r^2 for |r| <= ln(2) / 2
_EXP_TAIL = (
    0.5000000000000001,
    0.16666666666666669,
    0.04166666666662413,
    0.008333333333330062,
    0.0013888888917213717,
    0.00019841269863053618,
    2.4801521295954376e-05,
    2.7557268459997064e-06,
    2.7620088445409746e-07,
    2.510038549551032e-08,
)
# (2 atanh(s) / s - 2) / s^2 as a polynomial in s^2, for |s| <= (sqrt(2) - 1) / (sqrt(2) + 1)
_LOG_TAIL = (
    0.666666666666667,
    0.39999999999899444,
    0.2857142862600327,
    0.22222211130259878,
    0.18182889455674947,
    0.15331710618210773,
    0.14616585424888623,
)


def polynomial(x: Node, coefficients: Sequence[Value]) -> Node:
    """Lowest power first. Estrin's scheme has a shorter chain of dependent steps than Horner's."""
    terms = list(map(as_node, coefficients))
    while len(terms) > 1:
        terms = [terms[i] + terms[i + 1] * x if i + 1 < len(terms) else terms[i] for i in range(0, len(terms), 2)]
        x = x * x
    return terms[0]


def _reduced_exp(x: Node) -> tuple[Node, Node]:
    """Whole n and small p with exp(x) = 2^n (1 + p)."""
    x = apply("select", x < -746, -746, x)  # these selects let NaN through
    x = apply("select", x > 710, 710, x)
    n = apply("round", x * (1 / math.log(2)))
    r = x - n * _LN2_HIGH - n * _LN2_LOW
    return n, r + r * r * polynomial(r, _EXP_TAIL)


def exp(x: Node) -> Node:
    n, p = _reduced_exp(x)
    half = apply("round", 0.5 * n)  # 2^n itself may not be a normal number
    return (1 + p) * apply("two_to", half) * apply("two_to", n - half)


def expm1(x: Node) -> Node:
    n, p = _reduced_exp(x)
    return apply("select", apply("equal", n, 0), p, exp(x) - 1)


def log(x: Node) -> Node:
    subnormal = x < _SMALLEST_NORMAL
    normal = apply("select", subnormal, x * 2.0**_SUBNORMAL_BITS, x)
    n = apply("exponent", normal) - apply("select", subnormal, _SUBNORMAL_BITS, 0)
    f = apply("mantissa", normal) - 1
    s = f / (2 + f)
    of_mantissa = f - s * (f - s * s * polynomial(s * s, _LOG_TAIL))
    special = apply("select", x < 0, math.nan, apply("select", x <= 0, -math.inf, x))
    return apply("select", (x > 0) & (x < math.inf), n * _LN2_HIGH + (of_mantissa + n * _LN2_LOW), special)


def log1p(x: Node) -> Node:
    rounded = 1 + x
    lost = (x - (rounded - 1)) / rounded
    return apply("log", rounded) + apply("select", (rounded > 0) & (rounded < math.inf), lost, 0)


def tanh(x: Node) -> Node:
    shortfall = apply("expm1", -2 * abs(x))
    magnitude = -shortfall / (2 + shortfall)
    return apply("select", x < 0, -magnitude, magnitude)


def inv_logit(x: Node) -> Node:
    tail = apply("exp", -abs(x))
    return apply("select", x > 0, 1, tail) / (1 + tail)


def softplus(x: Node) -> Node:
    return apply("select", x > 0, x, 0) + apply("log1p", apply("exp", -abs(x)))
