"""The right side of a linear predictor, expanded by R's rules into terms, offsets and group effects."""

from dataclasses import dataclass, field
from itertools import product

from clinfit.language.syntax import Expr
from clinfit.support.errors import ClinfitError

MAX_TERMS = 1000
TERM_FUNCTIONS = ("factor", "rcs", "offset", "I")

Term = tuple[Expr, ...]  # the variables that an interaction multiplies


@dataclass
class Terms:
    intercept: bool = True
    terms: list[Term] = field(default_factory=list)
    offsets: list[Expr] = field(default_factory=list)
    groups: list["GroupTerm"] = field(default_factory=list)
    nestings: list[Expr] = field(default_factory=list)  # each `a/b`, which could have been meant as a ratio


@dataclass(frozen=True)
class GroupTerm:
    effects: Terms
    grouping: tuple[Expr, ...]  # the columns whose combinations are the groups
    correlated: bool
    label: str | None  # effects that share a label are correlated across parameters
    source: Expr


def expand_terms(expr: Expr) -> Terms:
    """The terms of a right side: main effects first, then interactions by their order."""
    if expr.kind in ("|", "||"):  # `1 | g` is short for `1 + (1 | g)`
        groups = _group_terms(expr)
        return Terms(groups[0].effects.intercept, groups[0].effects.terms, [], groups)
    expanded = Terms()
    _add(expr, expanded)
    expanded.nestings = _nestings(expr)
    expanded.terms = sorted(_distinct(expanded.terms), key=len)
    return expanded


def _nestings(expr: Expr) -> list[Expr]:
    if expr.kind in ("call", "|", "||"):
        return []
    return [expr] if expr.kind == "/" else [found for arg in expr.args for found in _nestings(arg)]


def term_key(term: Term) -> frozenset[str]:
    return frozenset(variable.label for variable in term)


def _distinct(terms: list[Term]) -> list[Term]:
    first: dict[frozenset[str], Term] = {}
    for term in terms:
        first.setdefault(term_key(term), tuple({variable.label: variable for variable in term}.values()))
    return list(first.values())


def _is_number(expr: Expr, *values: float) -> bool:
    return expr.kind == "number" and float(expr.text) in values


def _add(expr: Expr, expanded: Terms) -> None:
    if expr.kind == "+":
        for summand in expr.args:
            _add(summand, expanded)
    elif _is_number(expr, 0, 1):
        expanded.intercept = _is_number(expr, 1)
    elif expr.kind in ("-", "neg") and _is_number(expr.args[-1], 1):
        if expr.kind == "-":
            _add(expr.args[0], expanded)
        expanded.intercept = False
    elif expr.kind == "-":
        _add(expr.args[0], expanded)
        expanded.terms = _without(expanded.terms, expr, expr)
    elif expr.bare().kind in ("|", "||"):
        expanded.groups += _group_terms(expr.bare())
    elif expr.is_call("offset"):
        args, _ = expr.arguments()
        if len(args) != 1:
            raise expr.error("`offset` takes one expression.")
        expanded.offsets += args
    else:
        expanded.terms += _products(expr, expr)
        if len(expanded.terms) > MAX_TERMS:
            raise expr.error(f"A linear predictor is limited to {MAX_TERMS:,} terms.")


def _products(expr: Expr, whole: Expr) -> list[Term]:
    if expr.kind in ("name", "call") and not expr.is_call("offset"):
        return [(expr,)]
    if expr.kind in ("brackets", "+"):
        return [term for arg in expr.args for term in _products(arg, whole)]
    if expr.kind in (":", "*", "/"):
        left, right = (_products(arg, whole) for arg in expr.args)
        if expr.kind == "/":
            return _distinct(left + _crossed([sum(left, ())], right, whole))
        crossed = _crossed(left, right, whole)
        return crossed if expr.kind == ":" else _distinct(left + right + crossed)
    if expr.kind == "-":
        return _without(_products(expr.args[0], whole), expr, whole)
    if expr.kind == "^" and expr.args[1].kind == "number" and expr.args[1].text.isdigit():
        terms = base = _distinct(_products(expr.args[0], whole))
        if len(base) > 1 and (order := int(expr.args[1].text)):  # R would read `age^2` as `age`
            for _ in range(min(order, len(base)) - 1):
                terms = _crossed(base, terms, whole)
            return terms
    raise _arithmetic(whole)


def _crossed(left: list[Term], right: list[Term], whole: Expr) -> list[Term]:
    if len(left) * len(right) > 10 * MAX_TERMS:
        raise whole.error(f"A linear predictor is limited to {MAX_TERMS:,} terms.")
    return _distinct([a + b for a, b in product(left, right)])


def _without(terms: list[Term], difference: Expr, whole: Expr) -> list[Term]:
    """To take away a term that is not there is a subtraction, which R would ignore."""
    removed = set(map(term_key, _products(difference.args[1], whole)))
    if removed.isdisjoint(map(term_key, terms)):
        raise _arithmetic(whole)
    return [term for term in terms if term_key(term) not in removed]


def _arithmetic(whole: Expr) -> ClinfitError:
    text = whole.bare().span.text
    return whole.error(
        f"Arithmetic has no meaning among terms. Write `I({text})` to estimate a slope for it, "
        f"or `offset({text})` to add it as it is."
    )


def _group_terms(expr: Expr) -> list[GroupTerm]:
    left, grouping = expr.args
    label = None
    if left.kind == "|":
        left, middle = left.args
        if middle.kind not in ("name", "number") or expr.kind == "||":
            raise middle.error("Correlated effects are written `(1 | label | group)`, with any name as the label.")
        label = middle.text
    effects = expand_terms(left)
    if effects.offsets or effects.groups or not (effects.intercept or effects.terms):
        raise left.error("A group effect needs `1` or some terms here, as in `(1 + x | group)`.")
    return [GroupTerm(effects, columns, expr.kind == "|", label, expr) for columns in _groupings(grouping)]


def _groupings(expr: Expr) -> list[tuple[Expr, ...]]:
    expr = expr.bare()
    if expr.kind == "name":
        return [(expr,)]
    if expr.kind not in ("/", ":"):
        raise expr.error("A group is a column, `a:b` for the combinations of two, or `a/b` for b nested in a.")
    outer, inner = map(_groupings, expr.args)
    nested = [outer[-1] + columns for columns in inner]
    return outer + nested if expr.kind == "/" else nested
