"""The table of functions: each one's NumPy form, derivative and simplifications, and the ones that models may call."""

import math
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np

from clinfit.graph import elementary
from clinfit.graph.node import FUNCTIONS, ONE, ZERO, Function, Node, Value, apply, as_node

LARGEST_UNROLLED_POWER = 32
TRUTH_OPS = frozenset({"less", "at_most", "equal", "and", "or", "not"})
SWITCH_OPS = frozenset({"abs", "min", "max", "less", "at_most"})  # which have a kink or a jump

_MINUS_ONE = as_node(-1.0)


def _define(op: str, function: Function) -> Callable[..., Node]:
    FUNCTIONS[op] = function
    return lambda *args: apply(op, *args)


def _simplify_add(a: Node, b: Node) -> Node | None:
    return b if a is ZERO else a if b is ZERO else None


def _simplify_sub(a: Node, b: Node) -> Node | None:
    if a is ONE and b.op in ("inv_logit", "normal_cdf"):
        return apply(b.op, -b.args[0])
    return a if b is ZERO else -b if a is ZERO else None


def _simplify_mul(a: Node, b: Node) -> Node | None:
    if b.op == "constant":
        a, b = b, a
    if a is ZERO or b is ZERO:
        return ZERO
    if a.op == "constant" and b.op == "mul" and b.args[0].op == "constant":
        return (a * b.args[0]) * b.args[1]
    return b if a is ONE else -b if a is _MINUS_ONE else None


def _simplify_div(a: Node, b: Node) -> Node | None:
    return a if b is ONE or (a is ZERO and b.op != "constant") else None


def _simplify_log(x: Node) -> Node | None:
    if x.op == "normal_cdf":
        return apply("log_normal_cdf", x.args[0])
    return x.args[0] if x.op == "exp" else -softplus(-x.args[0]) if x.op == "inv_logit" else None


def _simplify_select(condition: Node, a: Node, b: Node) -> Node | None:
    if condition.op == "constant" and not math.isnan(condition.detail):
        return b if condition is ZERO else a
    return a if a is b else None


def _simplify_logic(decisive: Node, neutral: Node) -> Callable[[Node, Node], Node | None]:
    def simplify(a: Node, b: Node) -> Node | None:
        if decisive in (a, b):
            return decisive
        other = b if a is neutral else a if b is neutral or a is b else None
        return other if other is not None and other.op in TRUTH_OPS else None

    return simplify


# With NumPy, NaN is a missing value: a comparison with it is missing, and `true or missing` is true.
def _comparison(compare: Callable[[Any, Any], Any]) -> Function:
    return Function(lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, compare(a, b)))


def _numpy_and(a: Any, b: Any) -> Any:
    return np.where((a == 0) | (b == 0), 0.0, np.abs(np.sign(a) * np.sign(b)))


def _numpy_not(x: Any) -> Any:
    return 1 - np.abs(np.sign(x))


def _numpy_or(a: Any, b: Any) -> Any:
    return _numpy_not(_numpy_and(_numpy_not(a), _numpy_not(b)))


def _numpy_select(condition: Any, a: Any, b: Any) -> Any:
    return np.where(np.isnan(condition), np.nan, np.where(condition != 0, a, b))


def _numpy_exponent(x: Any) -> Any:
    fraction, power_of_two = np.frexp(x)
    return power_of_two - (fraction < math.sqrt(0.5))


_define("add", Function(np.add, lambda y, a, b: (1, 1), _simplify_add))
_define("sub", Function(np.subtract, lambda y, a, b: (1, -1), _simplify_sub))
_define("mul", Function(np.multiply, lambda y, a, b: (b, a), _simplify_mul))
_define("div", Function(np.divide, lambda y, a, b: (1 / b, -y * (1 / b)), _simplify_div))
_define("neg", Function(np.negative, lambda y, x: (-1,), lambda x: x.args[0] if x.op == "neg" else None))
_define("abs", Function(np.abs, lambda y, x: (select(x < 0, -1, 1),), lambda x: x if x.op == "exp" else None))
_define("less", _comparison(np.less))
_define("at_most", _comparison(np.less_equal))
_define("and", Function(_numpy_and, simplify=_simplify_logic(ZERO, ONE)))
_define("or", Function(_numpy_or, simplify=_simplify_logic(ONE, ZERO)))
_define("not", Function(_numpy_not))
equal = _define("equal", _comparison(np.equal))
select: Callable[..., Node] = _define(
    "select", Function(_numpy_select, simplify=_simplify_select, choice=lambda c, a, b: (c, 1, 2))
)
minimum = _define("min", Function(np.minimum, choice=lambda a, b: (a < b, 0, 1)))
maximum = _define("max", Function(np.maximum, choice=lambda a, b: (a > b, 0, 1)))
floor = _define("floor", Function(np.floor))
# The same value, taken as a constant by derivatives.
frozen = _define("frozen", Function(lambda x: x, expansion=lambda x: x))

# An infinite slope at 0 would meet a zero in the chain rule, as in sqrt(k*t) at t = 0, and give NaN.
sqrt = _define("sqrt", Function(np.sqrt, lambda y, x: (select(equal(y, 0), 0, 0.5 / y),)))
exp = _define("exp", Function(np.exp, lambda y, x: (y,), expansion=elementary.exp))
log = _define("log", Function(np.log, lambda y, x: (1 / x,), _simplify_log, elementary.log))
expm1 = _define("expm1", Function(np.expm1, lambda y, x: (exp(x),), expansion=elementary.expm1))
log1p = _define("log1p", Function(np.log1p, lambda y, x: (1 / (1 + x),), expansion=elementary.log1p))
tanh = _define("tanh", Function(np.tanh, lambda y, x: (1 - y * y,), expansion=elementary.tanh))
sin = _define("sin", Function(np.sin, lambda y, x: (cos(x),)))
cos: Callable[..., Node] = _define("cos", Function(np.cos, lambda y, x: (-sin(x),)))
atan = _define("atan", Function(np.arctan, lambda y, x: (1 / (1 + x * x),)))
inv_logit = _define(
    "inv_logit", Function(lambda x: 1 / (1 + np.exp(-x)), lambda y, x: (y * (1 - y),), expansion=elementary.inv_logit)
)
softplus = _define(
    "softplus", Function(lambda x: np.logaddexp(0, x), lambda y, x: (inv_logit(x),), expansion=elementary.softplus)
)

# The parts of a floating-point number, for `elementary.py`. A mantissa lies between sqrt(1/2) and sqrt(2).
_define("round", Function(np.rint))
_define("two_to", Function(np.exp2))
_define("exponent", Function(_numpy_exponent))
_define("mantissa", Function(lambda x: np.ldexp(x, -_numpy_exponent(x))))


def logit(p: Node) -> Node:
    return p.args[0] if p.op == "inv_logit" else log(p / (1 - p))


def power(base: Node, exponent: Node) -> Node:
    if exponent.op == "constant":
        if base.op == "constant":
            with np.errstate(all="ignore"):
                return as_node(np.power(base.detail, exponent.detail))
        if exponent.detail.is_integer() and abs(exponent.detail) <= LARGEST_UNROLLED_POWER:
            return base ** int(exponent.detail)
        if exponent.detail == 0.5:
            return sqrt(base)
    is_whole, is_even = equal(floor(exponent), exponent), equal(2 * floor(0.5 * exponent), exponent)
    sign = select(base < 0, select(is_even, 1, select(is_whole, -1, math.nan)), 1)
    at_zero = select(exponent > 0, 0, select(exponent < 0, math.inf, 1))
    return select(equal(base, 0), at_zero, sign * exp(exponent * log(abs(base))))


def is_finite(x: Node) -> Node:
    return abs(x) < math.inf


def add_up(values: Iterable[Value]) -> Node:
    return reduce(lambda total, value: total + value, values, ZERO)


def multiply_out(values: Iterable[Value]) -> Node:
    return reduce(lambda product, value: product * value, values, ONE)


def any_of(conditions: Iterable[Node]) -> Node:
    return reduce(lambda a, b: a | b, conditions, ZERO)


# What a model may call: the name, the node's builder, and the fewest and most arguments. `special.py` adds its own.
MODEL_FUNCTIONS: dict[str, tuple[Callable[..., Node], int, float]] = {
    "exp": (exp, 1, 1),
    "log": (log, 1, 1),
    "log10": (lambda x: log(x) / math.log(10), 1, 1),
    "log1p": (log1p, 1, 1),
    "expm1": (expm1, 1, 1),
    "sqrt": (sqrt, 1, 1),
    "abs": (abs, 1, 1),
    "floor": (floor, 1, 1),
    "min": (lambda *values: reduce(minimum, values), 2, math.inf),
    "max": (lambda *values: reduce(maximum, values), 2, math.inf),
    "ifelse": (select, 3, 3),
    "logit": (logit, 1, 1),
    "inv_logit": (inv_logit, 1, 1),
    "sin": (sin, 1, 1),
    "cos": (cos, 1, 1),
    "atan": (atan, 1, 1),
    "tanh": (tanh, 1, 1),
}
