"""NM-TRAN's functions, in terms of the model language's."""

import math
from collections.abc import Callable
from functools import partial

from clinfit.nmtran.terms import NOUGHT, UNITY, CodeTerm, apply, ifelse, number

_SMALL, _LARGEST_EXPONENT = number(2.8e-103), number(100)  # of the protected functions


def _whole_part(x: CodeTerm) -> CodeTerm:
    if x.value is not None and math.isfinite(x.value):
        return number(math.trunc(x.value))
    return ifelse(apply("<", x, NOUGHT), -apply("floor", -x), apply("floor", x))


def _remainder(x: CodeTerm, divisor: CodeTerm) -> CodeTerm:
    return x - _whole_part(x / divisor) * divisor


def _tan(x: CodeTerm) -> CodeTerm:
    return apply("sin", x) / apply("cos", x)


def _asin(x: CodeTerm) -> CodeTerm:
    return number(2) * apply("atan", x / (UNITY + apply("sqrt", UNITY - x**2)))


def _acos(x: CodeTerm) -> CodeTerm:
    return number(math.pi / 2) - _asin(x)


def _positive(x: CodeTerm) -> CodeTerm:
    return x if (x.value or 0) > 0 else apply("max", x, _SMALL)


def _not_zero(x: CodeTerm) -> CodeTerm:
    return x if x.value else ifelse(apply("<", apply("abs", x), _SMALL), _SMALL, x)


def _protected_exp(x: CodeTerm) -> CodeTerm:
    return apply("exp", apply("min", x, _LARGEST_EXPONENT))


def protected_operation(op: str, *args: CodeTerm) -> CodeTerm:
    """An operator, as `$ABBR PROTECT` rewrites it. A constant power needs no protection."""
    if op == "^" and not (args[1].value is not None and args[1].value.is_integer()):
        return _protected_exp(args[1] * apply("log", _positive(args[0])))
    return args[0] / _not_zero(args[1]) if op == "/" else apply(op, *args)


_OF_ONE: dict[str, Callable[..., CodeTerm]] = {
    **{
        name.upper(): partial(apply, name)
        for name in ["exp", "log", "log10", "sqrt", "abs", "sin", "cos", "atan", "tanh"]
    },
    "TAN": _tan,
    "ASIN": _asin,
    "ACOS": _acos,
    "INT": _whole_part,
}
_OF_SEVERAL: dict[str, Callable[..., CodeTerm]] = {"MIN": partial(apply, "min"), "MAX": partial(apply, "max")}
_NONMEMS_OWN: dict[str, Callable[..., CodeTerm]] = {
    "PHI": partial(apply, "Phi"),
    "GAMLN": partial(apply, "lgamma"),
    "PEXP": _protected_exp,
    "PLOG": lambda x: apply("log", _positive(x)),
    "PLOG10": lambda x: apply("log10", _positive(x)),
    "PSQRT": lambda x: apply("sqrt", apply("max", x, NOUGHT)),
    "PDZ": lambda x: UNITY / _not_zero(x),
    "PZR": _not_zero,
    "PNP": _positive,
    "PHE": lambda x: apply("min", x, _LARGEST_EXPONENT),
    "PNG": lambda x: apply("max", x, NOUGHT),
    **{f"P{name}": _OF_ONE[name] for name in ("TAN", "ASIN", "ACOS", "ATAN")},
}

# The builder, and the fewest and most arguments. Fortran's have a second name, for double precision.
CODE_FUNCTIONS: dict[str, tuple[Callable[..., CodeTerm], int, float]] = {
    **{prefix + name: (build, 1, 1) for name, build in _OF_ONE.items() for prefix in ("", "D")},
    **{spelt: (build, 2, math.inf) for name, build in _OF_SEVERAL.items() for spelt in (name, f"D{name}1")},
    **dict.fromkeys(("MOD", "DMOD"), (_remainder, 2, 2)),
    **{name: (build, 1, 1) for name, build in _NONMEMS_OWN.items()},
}
