"""Y as response lines. NONMEM estimates with Y's value and slopes where each EPS is 0."""

from collections.abc import Callable, Iterator
from itertools import combinations

from clinfit.language.syntax import Span
from clinfit.nmtran.conditions import given, outcomes, when
from clinfit.nmtran.execution import Execution
from clinfit.nmtran.references import SINGLE_SUBJECT, References, product_of
from clinfit.nmtran.terms import (
    NOUGHT,
    UNITY,
    CodeTerm,
    apply,
    ifelse,
    number,
    refusal,
    replaced,
    symbol,
    term,
    terms_under,
    total,
)

ResponseLine = tuple[CodeTerm, CodeTerm]  # the rows that it is for, and its distribution

# An operation's slope, from its value, its arguments and their slopes.
_SLOPES: dict[str, Callable[[CodeTerm, list[CodeTerm], list[CodeTerm]], CodeTerm]] = {
    "named": lambda y, x, d: d[0],
    "+": lambda y, x, d: d[0] + d[1],
    "-": lambda y, x, d: d[0] - d[1],
    "neg": lambda y, x, d: -d[0],
    "*": lambda y, x, d: d[0] * x[1] + x[0] * d[1],
    "/": lambda y, x, d: (d[0] - y * d[1]) / x[1],
    "^": lambda y, x, d: x[1] * apply("^", x[0], x[1] - UNITY) * d[0] + y * apply("log", x[0]) * d[1],
    "exp": lambda y, x, d: y * d[0],
    "log": lambda y, x, d: d[0] / x[0],
    "log10": lambda y, x, d: d[0] / (x[0] * apply("log", number(10))),
    "sqrt": lambda y, x, d: d[0] / (number(2) * y),
    "abs": lambda y, x, d: ifelse(apply("<", x[0], NOUGHT), -d[0], d[0]),
    "ifelse": lambda y, x, d: ifelse(x[0], d[1], d[2]),
    "min": lambda y, x, d: ifelse(apply("<", *x[:2]), *d[:2]),
    "max": lambda y, x, d: ifelse(apply(">", *x[:2]), *d[:2]),
}
_NOT_A_NUMBER = apply("log", number(-1))


def epsilons_in(value: CodeTerm) -> list[CodeTerm]:
    return sorted((part for part in terms_under([value]) if part.op == "epsilon"), key=lambda part: part.detail)


def without_noise(value: CodeTerm) -> CodeTerm:
    return replaced(value, dict.fromkeys(epsilons_in(value), NOUGHT))


def _slope(value: CodeTerm, epsilon: CodeTerm, span: Span) -> CodeTerm:
    slopes = {epsilon: UNITY}
    for part in terms_under([value]):
        if part.op in ("<", "<=", ">", ">=", "==", "!=") or not any(arg in slopes for arg in part.args):
            continue
        if part.op not in _SLOPES or (part.op in ("min", "max") and len(part.args) > 2):
            raise span.error(f"clinfit cannot follow an EPS through `{part.op}`.")
        slopes[part] = _SLOPES[part.op](part, list(part.args), [slopes.get(arg, NOUGHT) for arg in part.args])
    return slopes.get(value, NOUGHT)


def is_linear(value: CodeTerm, span: Span) -> bool:
    """Whether Y is its own first-order approximation in EPS."""
    conditions = [part.args[0] for part in terms_under([value]) if part.op == "ifelse"]
    slopes = [_slope(value, epsilon, span) for epsilon in epsilons_in(value)]
    return not any(map(epsilons_in, [*conditions, *slopes]))


def lognormal_law(execution: Execution, span: Span) -> CodeTerm | None:
    """The exact distribution of a Y such as F*EXP(EPS(1)), whose log is linear in EPS."""
    y, exponents = execution.variables["Y"], []
    factors = [y]
    while factors:
        factor = factors.pop().meaning
        if factor.op == "*":
            factors += factor.args
        elif factor.op == "exp" and epsilons_in(factor):
            exponents.append(factor.args[0])
        elif epsilons_in(factor):
            return None
    if not exponents or not is_linear(total(exponents), span) or execution.variables.keys() & {"YLO", "YUP"}:
        return None
    slopes = _slopes(total(exponents), span)
    mean, references = apply("log", without_noise(y).bare), execution.references
    return term("lognormal", mean, _allowing_negative_thetas(_sd(slopes, references), mean, references))


def response_lines(execution: Execution, span: Span) -> Iterator[ResponseLine]:
    variables = execution.variables
    if (y := variables.get("Y")) is None:
        raise span.error("The code never sets Y.")
    flag = number(execution.stream.tasks.flag) if execution.stream.tasks.flag else variables.get("F_FLAG", NOUGHT)
    is_set = apply("not", when(y, NOUGHT))
    for kind in range(3):
        rows = NOUGHT
        for outcome in outcomes(flag):
            if outcome.value not in (None, 0, 1, 2):
                raise span.error("F_FLAG must be 0, 1 or 2.")
            rows = apply("or", rows, apply("and", when(flag, outcome), apply("==", outcome, number(kind))))
        if rows.value == 0:
            continue
        value = y if rows.value else given(y, apply("and", rows, is_set))
        value = value.bare if value.op == "named" and value.detail[0] == "Y" else value
        if kind == 0:
            yield rows, _normal(value, execution, span)
        else:
            density = apply("log", without_noise(value)) if kind == 1 else -without_noise(value) / number(2)
            yield rows, term("log_density", ifelse(execution.exits, _NOT_A_NUMBER, density))


def _normal(y: CodeTerm, execution: Execution, span: Span) -> CodeTerm:
    references, mean = execution.references, ifelse(execution.exits, _NOT_A_NUMBER, without_noise(y))
    slopes = _slopes(y, span)
    limits = {"lower": execution.variables.get("YLO"), "upper": execution.variables.get("YUP")}
    keywords = [term("keyword", limit, detail=name) for name, limit in limits.items() if limit is not None]
    sigmas = execution.stream.initials.sigmas
    if not slopes and sigmas and not any(block.matrix.any() for block in sigmas):  # to simulate the curve alone
        return term("normal", mean, NOUGHT)
    if not slopes:
        reason = "Y has no EPS in it. If it is a likelihood, say so in $ESTIMATION or by F_FLAG."
        return term("normal", mean, refusal(span.error(reason if references.names.epsilons else SINGLE_SUBJECT)))
    by_slope = {slope: _sd({i: UNITY}, references) for i, slope in slopes.items()}
    if len(slopes) == 2 and by_slope.keys() == {UNITY, mean} and _covariance(references, *slopes) is NOUGHT:
        return term("combined", mean, by_slope[UNITY], by_slope[mean], *keywords)
    return term("normal", mean, _allowing_negative_thetas(_sd(slopes, references), mean, references), *keywords)


def _slopes(y: CodeTerm, span: Span) -> dict[int, CodeTerm]:
    """The slope of Y by each EPS that it depends on, under the index of that EPS."""
    return {each.detail: without_noise(_slope(y, each, span)) for each in epsilons_in(y)}


def _sd(slopes: dict[int, CodeTerm], references: References) -> CodeTerm:
    sds = {i: product_of(references.covariances[f"SIGMA({i + 1},{i + 1})"][:1]) for i in slopes}
    if len(slopes) == 1:
        return total(apply("abs", slopes[i]) * sds[i] for i in slopes)
    shared = [number(2) * slopes[i] * slopes[j] * _covariance(references, i, j) for i, j in combinations(slopes, 2)]
    return apply("sqrt", total([*((slopes[i] * sds[i]) ** 2 for i in slopes), *shared]))


def _allowing_negative_thetas(sd: CodeTerm, mean: CodeTerm, references: References) -> CodeTerm:
    """The model language keeps an sd's own parameters positive, unless they are inside abs(). NONMEM does not."""
    thetas = zip(references.names.thetas, references.stream.initials.thetas, strict=True)
    negative = {symbol(name) for name, theta in thetas if (theta.initial or 0) < 0} - set(terms_under([mean]))
    return term("abs", sd) if negative.intersection(terms_under([sd])) else sd


def _covariance(references: References, first: int, second: int) -> CodeTerm:
    return product_of(references.covariances[f"SIGMA({second + 1},{first + 1})"])
