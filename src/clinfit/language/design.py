"""Terms to named design columns, each a node over the table's columns."""

import math
import sys
from dataclasses import dataclass, field
from itertools import compress, product

import numpy as np

from clinfit.graph import Node
from clinfit.graph.functions import equal, multiply_out
from clinfit.language.expressions import Scope, categories, columns_in, data_node, data_values, level
from clinfit.language.splines import MAX_KNOTS, default_knots, spline_basis
from clinfit.language.syntax import Expr
from clinfit.language.terms import Term, Terms, term_key
from clinfit.support.errors import ClinfitError, did_you_mean

MAX_LEVELS = 500
MAX_COLUMNS = 2000
MANY_LEVELS = 17
UNNAMED_REFERENCE = "(reference)"  # stands for the reference level of a published model that does not name it


@dataclass
class Coding:
    """What the training table decided, by variable, so that new rows get the same columns. Plain data, fit for JSON."""

    levels: dict[str, list[str]] = field(default_factory=dict)  # the reference comes first
    knots: dict[str, list[float]] = field(default_factory=dict)
    known_scales: list[str] = field(default_factory=list)  # the columns that stand as a distribution's scale


@dataclass(frozen=True)
class DesignTerm:
    label: str  # `race`, `age`, `a:b`; a factor or spline goes by its variable
    variables: tuple[str, ...]
    columns: dict[str, Node]  # `race=2`, `race=3`; `age`, `age'`; `a:b=yes`
    levels: dict[str, str]  # by column, its level of any factor that has many


@dataclass(frozen=True)
class _Variable:
    label: str
    columns: dict[str, Node]
    is_factor: bool = False


def design_terms(terms: Terms, scope: Scope, coding: Coding) -> list[DesignTerm]:
    """The columns of each term, without the intercept. A training scope fills `coding`; any other follows it."""
    variables = {expr.label: expr for term in terms.terms for expr in term}
    coded = {label: _variable(expr, scope, coding) for label, expr in variables.items()}
    for nesting in terms.nestings if scope.training else []:
        if not any(coded[side.bare().label].is_factor for side in nesting.args if side.bare().label in coded):
            ratio = nesting.span.text
            scope.notes.append(f"Among terms, `{ratio}` nests, as in R. For a ratio, write `I({ratio})`.")
    present = {term_key(term) for term in terms.terms}
    if terms.intercept:
        present.add(frozenset())
    design: list[DesignTerm] = []
    for term in terms.terms:
        design.append(_design_term(term, coded, present))
        if len(term) == 1 and coded[term[0].label].is_factor:
            present.add(frozenset())  # a factor with all its levels does the work of an intercept
    names = [name for term in design for name in term.columns]
    if len(names) > MAX_COLUMNS:
        raise terms.terms[-1][0].error(f"These terms make {len(names):,} columns; the limit is {MAX_COLUMNS:,}.")
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise terms.terms[-1][0].error(f"Two of these terms both give the column `{twice}`. Keep one of them.")
    return design


def _design_term(term: Term, coded: dict[str, _Variable], present: set[frozenset[str]]) -> DesignTerm:
    parts = []
    for expr in term:
        variable = coded[expr.label]
        # As in R, a factor drops its reference level only where the rest of the term is in the model to stand for it.
        has_reference = variable.is_factor and term_key(term) - {expr.label} in present
        parts.append(list(variable.columns.items())[1 if has_reference else 0 :])
    if math.prod(map(len, parts)) > MAX_COLUMNS:
        raise term[0].error(f"This interaction makes more than {MAX_COLUMNS:,} columns, which is the limit.")
    columns = {
        ":".join(name for name, _ in chosen): multiply_out(node for _, node in chosen) for chosen in product(*parts)
    }
    labels = tuple(coded[expr.label].label for expr in term)
    has_many = [coded[expr.label].is_factor and len(coded[expr.label].columns) >= MANY_LEVELS for expr in term]
    levels = [":".join(name for name, _ in compress(chosen, has_many)) for chosen in product(*parts)]
    return DesignTerm(":".join(labels), labels, columns, dict(zip(columns, levels, strict=False)))


def _variable(expr: Expr, scope: Scope, coding: Coding) -> _Variable:
    if expr.is_call("factor"):
        args, named = expr.arguments("ref")
        if len(args) != 1:
            raise expr.error('Write `factor(x)` or `factor(x, ref="level")`.')
        return _factor(args[0], named.get("ref"), scope, coding)
    if expr.is_call("rcs"):
        return _spline(expr, scope, coding)
    name = scope.column_named(expr)
    if name is not None and (scope.table.is_text(name) if scope.training else expr.label in coding.levels):
        return _factor(expr, None, scope, coding)
    if expr.is_call("I") and len(expr.args) == 1:
        return _Variable(expr.label, {expr.label: data_node(expr.arguments()[0][0], scope)})
    return _Variable(expr.label, {expr.label: data_node(expr, scope)})


def _factor(expr: Expr, reference: Expr | None, scope: Scope, coding: Coding) -> _Variable:
    name = scope.column_named(expr)
    found = categories(expr, scope)
    codes, labels, code_of = found.codes, list(found.levels), found.code_of
    given = (scope.given_levels or {}).get(expr.label.casefold(), [])
    if scope.training and given and len(others := set(range(len(labels))) - set(map(code_of, given))) <= 1:
        coding.levels[expr.label] = [_reference(expr, reference, [labels[code] for code in others], given), *given]
    elif scope.training:
        _check_level_count(expr, labels)
        first = 0 if reference is None else code_of(reference.text)
        if first is None:
            assert reference is not None
            raise reference.error(f"`{expr.label}` has no such level.{did_you_mean(reference.text, labels)}")
        coding.levels[expr.label] = [labels[first], *labels[:first], *labels[first + 1 :]]
    levels = coding.levels[expr.label]
    known = [code for code in map(code_of, levels) if code is not None]
    for row in np.flatnonzero(~np.isin(codes, [-1, *known]))[:1]:
        raise ClinfitError(
            f"`{expr.label}` is `{labels[codes[row]]}` in {scope.table.row_name(row)}, a category that the model "
            f"has never seen. It knows: {', '.join(levels)}."
        )
    nodes = [
        level(name, label) if name is not None else equal(data_node(expr, scope), float(label)) for label in levels
    ]
    return _Variable(expr.label, {f"{expr.label}={label}": n for label, n in zip(levels, nodes, strict=True)}, True)


def _reference(expr: Expr, stated: Expr | None, unnamed: list[str], given: list[str]) -> str:
    """The one level with no coefficient. Unless it is stated, it must sort first, which catches most misspellings."""
    if stated is not None or not unnamed:
        return UNNAMED_REFERENCE if stated is None else stated.text
    if not all(_sort_key(unnamed[0]) < _sort_key(level) for level in given):
        raise expr.error(
            f"`{expr.label}` is `{unnamed[0]}`, and the model has values only for {', '.join(given)}. "
            f'If that is the reference, write `factor({expr.label}, ref="{unnamed[0]}")`.'
        )
    return unnamed[0]


def _sort_key(label: str) -> tuple[int, str]:
    return len(label) if label.isdigit() else sys.maxsize, label.casefold()


def _check_level_count(expr: Expr, labels: list[str]) -> None:
    if len(labels) < 2:
        held = f"is always `{labels[0]}`" if labels else "is always missing"
        raise expr.error(f"`{expr.label}` {held} in the rows used, so it has no effect to estimate. Leave it out.")
    if len(labels) > MAX_LEVELS:
        raise expr.error(
            f"`{expr.label}` has {len(labels):,} levels, and a factor is limited to {MAX_LEVELS}. "
            "An identifier belongs in a group effect, or out of the model."
        )


def _spline(expr: Expr, scope: Scope, coding: Coding) -> _Variable:
    args, _ = expr.arguments()
    given = args[1].args if len(args) == 2 and args[1].is_call("c") else args[1:]
    knots = [scope.node(arg) for arg in given]
    if not args or len(knots) == 2 or any(knot.op != "constant" for knot in knots):
        raise expr.error("Write `rcs(x, 4)` with a number of knots, or `rcs(x, 20, 40, 60)` with three or more places.")
    x, label = data_node(args[0], scope), args[0].label
    if scope.training:
        coding.knots[expr.label] = _knots(expr, x, [knot.detail for knot in knots], scope)
    basis = spline_basis(x, coding.knots[expr.label])
    return _Variable(label, {label + "'" * order: node for order, node in enumerate(basis)})


def _knots(expr: Expr, x: Node, given: list[float], scope: Scope) -> list[float]:
    if len(given) > 1:
        knots = sorted(set(given))
    else:
        count = given[0] if given else 5.0
        if not (count.is_integer() and 3 <= count <= MAX_KNOTS):
            raise expr.error(f"A spline has from 3 to {MAX_KNOTS} knots.")
        [values] = data_values([x], scope.table)
        knots = default_knots(values[np.isfinite(values)], int(count))
    if len(knots) < 3:
        names = ", ".join(f"`{name}`" for name in columns_in([x]))
        raise expr.error(f"{names} has too few distinct values for a spline. Use it as it is, or as a factor.")
    return knots
