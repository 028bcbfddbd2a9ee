"""`clinfit.risk.define`: a published score, from its equation."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl

from clinfit.graph import ZERO, Node, symbols_in
from clinfit.language import Expr, Scope, columns_in, parse_formula
from clinfit.language.expressions import column, level
from clinfit.risk.outcomes.reading import OutcomeDefinition, time_and_event
from clinfit.risk.patients.design import INTERCEPT, Design, Term
from clinfit.risk.scores.equation import Equation
from clinfit.risk.scores.findings import PublishedFindings
from clinfit.risk.scores.options import DefineOptions
from clinfit.risk.scores.result import Score
from clinfit.risk.scores.seen_values import SeenValues
from clinfit.support.errors import ClinfitError, did_you_mean, finite_number
from clinfit.support.options import items, takes
from clinfit.support.text import listed
from clinfit.tables import Table
from clinfit.tables.factors import fold


class _NoTable(Scope):
    """Every name is a column of some table yet to come."""

    def __init__(self) -> None:
        super().__init__(Table(pl.DataFrame(), np.zeros(0, int)), training=False)

    def column_named(self, expr: Expr) -> str | None:
        return expr.text if expr.kind == "name" else None

    def name(self, expr: Expr) -> Node:
        return column(expr.text)

    def call(self, expr: Expr) -> Node:
        return super().call(replace(expr, text="log") if expr.text == "ln" else expr)  # as papers write it

    def _matches(self, subject: Expr, text: Expr) -> Node:
        return level(self.required_column(subject.bare()), text.text)


@takes(DefineOptions)
def define(options: DefineOptions) -> Score:
    """It predicts, validates and makes a calculator as a fitted score does, but its risks have no interval."""
    formula = parse_formula(options.equation)
    outcome = OutcomeDefinition(
        formula.left.span.text, options.event, horizon=options.horizon, competing=options.competing
    )
    if (outcome.checked(formula.left).horizon is None) != (options.baseline_survival is None):
        raise ClinfitError("--baseline-survival goes with a Cox score, `Surv(time, event) ~ ...`, which needs it.")
    design, coefficients = _decomposed(formula.right)
    for name in set(design.variables) & {name.text for name in formula.left.names()}:
        raise formula.left.error(f"`{name}` is part of the outcome, so it cannot predict it.")
    beta = np.array(list(coefficients.values()))
    if options.baseline_survival is not None:
        beta[0] += math.log(-math.log(options.baseline_survival))
    seen = _seen_values(design, items(options.values))
    equation = Equation(design, seen, np.zeros(len(beta)), beta, None, None, None, options.horizon)
    event = formula.left if options.horizon is None else time_and_event(formula.left)[1]
    meaning = outcome.describe(event.bare().span.text + (f" = {options.event}" if options.event else ""))
    findings = PublishedFindings(
        options.equation.strip(), outcome, meaning, coefficients, baseline_survival=options.baseline_survival
    )
    return Score(findings, equation).written(options.out, options.report)


def _decomposed(right: Expr) -> tuple[Design, dict[str, float]]:
    """The equation as columns and their coefficients, the intercept first."""
    if _is_risk(right):
        advice = "Write only its linear part: the logit, or the Cox index."
        if right.calls("Phi"):
            advice = "Write a probit model as `logit(Phi(...))`."
        raise right.error(f"This looks like the risk. {advice}")
    if not right.names():
        raise right.error("The equation uses no variable.")
    scope, intercept = _NoTable(), 0.0
    labels: dict[Node, str] = {}
    slopes: dict[Node, float] = defaultdict(float)
    for weight, label, node in _summands(right, 1.0, scope):
        if node.op == "constant":
            intercept += weight * node.detail
        else:
            slopes[node] += weight
            labels.setdefault(node, label)
    if not intercept and set(slopes.values()) <= {1, -1} and all(node.op == "symbol" for node in slopes):
        raise right.error("This has no coefficients. Write each one, as in `-6 + 0.06*age`, or use `risk fit`.")
    if not math.isfinite(intercept + sum(slopes.values())):
        raise right.error("A coefficient here is not a finite number.")
    names = list(labels.values())
    terms = [
        Term(label, frozenset([label]), tuple(columns_in([node])), (k,))
        for k, (node, label) in enumerate(labels.items(), 1)
    ]
    coefficients = {INTERCEPT: intercept} | dict(zip(names, slopes.values(), strict=True))
    return Design([INTERCEPT, *names], list(labels), terms, ZERO, {}, {}), coefficients


def _is_risk(expr: Expr) -> bool:
    """Whether it is a risk, a percentage, a survival or the odds, which would give wrong risks if read as their log."""
    expr = expr.bare()
    if expr.is_call("inv_logit", "Phi", "exp") or (expr.kind in ("/", "^") and _has_exp_of_variable(expr.args[1])):
        return True
    if expr.kind == "^":
        return _has_exp_of_variable(expr.args[0]) and not expr.args[1].names()
    varying = [arg for arg in expr.args if arg.names()]
    constants = {arg.bare().label for arg in expr.args if not arg.names()}
    is_complement_or_percentage = expr.kind in ("-", "*") and constants <= {"1", "1.0", "100", "100.0"}
    return is_complement_or_percentage and len(varying) == 1 and _is_risk(varying[0])


def _has_exp_of_variable(expr: Expr) -> bool:
    return any(call.names() for call in expr.calls("exp"))


def _summands(expr: Expr, weight: float, scope: Scope) -> Iterator[tuple[float, str, Node]]:
    """Each part of a sum: its number, and the rest by its label and as a node. `(age - 50)` stays one part."""
    expr = expr.bare()
    if expr.kind in ("+", "-", "neg"):
        for position, arg in enumerate(expr.args):
            is_negative = expr.kind == "neg" or (expr.kind == "-" and position == 1)
            yield from _summands(arg, -weight if is_negative else weight, scope)
        return
    number, factors = _product(expr, scope)
    if len(factors) == 1 and factors[0].bare().kind in ("+", "-") and len(factors[0].names()) > 1:
        yield from _summands(factors[0], weight * number, scope)
    else:
        node = math.prod(map(scope.node, factors), start=ZERO + 1)
        yield weight * number, "*".join(factor.label for factor in factors), node


def _product(expr: Expr, scope: Scope) -> tuple[float, list[Expr]]:
    """A product's number, and its other factors."""
    if not expr.names():
        return scope.node(expr).detail, []
    if expr.kind == "neg":
        number, factors = _product(expr.args[0], scope)
        return -number, factors
    if expr.kind == "*":
        (a, first), (b, second) = (_product(arg, scope) for arg in expr.args)
        return a * b, first + second
    if expr.kind == "/" and not expr.args[1].names():
        number, factors = _product(expr.args[0], scope)
        return number * (1 / scope.node(expr.args[1])).detail, factors
    return 1.0, [expr]


def _seen_values(design: Design, entries: list[str]) -> dict[str, SeenValues]:
    named = defaultdict(list)
    for leaf in symbols_in(design.nodes, "level"):
        named[leaf.detail[1][0]].append(leaf.detail[1][1])
    seen = {name: SeenValues(named.get(name), has_others=name in named) for name in design.variables}
    for name, _, text in (map(str.strip, entry.partition("=")) for entry in entries):
        if name not in seen:
            raise ClinfitError(f"values names `{name}`, which the equation does not use.{did_you_mean(name, seen)}")
        if name not in named and text.count(":") == 1:
            low, high = sorted(finite_number(name, end) for end in text.split(":"))
            seen[name] = SeenValues(None, low, high)
            continue
        if len(levels := items(text, "/")) < 2:
            raise ClinfitError(
                f"values takes a range or the categories, as in age=18:100 or sex=F/M; not `{name}={text}`."
            )
        if absent := [label for label in named.get(name, []) if fold(label) not in map(fold, levels)]:
            raise ClinfitError(f"The equation compares `{name}` with {listed(absent)}, which values leaves out.")
        if name not in named:
            for label in levels:
                finite_number(name, label)
        seen[name] = SeenValues(levels)
    return seen
