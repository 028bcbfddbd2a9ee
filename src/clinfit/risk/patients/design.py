"""A formula's right side as columns, each an expression over the table's variables."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clinfit.graph import Node, symbols_in
from clinfit.graph.functions import add_up, any_of, equal
from clinfit.language import Coding, Expr, Scope, columns_in, design_terms, expand_terms
from clinfit.risk.patients.variables import Variables, compute
from clinfit.support.messages import note
from clinfit.tables import Table

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Term:
    """Columns that enter or leave the model together."""

    label: str
    parts: frozenset[str]  # what an interaction multiplies
    variables: tuple[str, ...]  # the table's columns that it reads
    columns: tuple[int, ...]

    @property
    def is_interaction(self) -> bool:
        return len(self.parts) > 1


def variables_of(terms: Collection[Term]) -> list[str]:
    return list(dict.fromkeys(name for term in terms for name in term.variables))


@dataclass(frozen=True)
class Design:
    """Column 0 is the intercept, which has no node; column k is `nodes[k - 1]`."""

    names: list[str]
    nodes: list[Node]
    terms: list[Term]
    offset: Node
    knots: dict[str, list[float]]  # by the name of the spline's first column
    guards: dict[str, Node]  # for a factor that is computed, whether it has one of the levels seen in training

    @classmethod
    def of(cls, right: Expr, table: Table) -> "Design":
        expanded, scope, coding = expand_terms(right), Scope(table), Coding()
        if expanded.groups:
            raise expanded.groups[0].source.error(
                "A risk score has no group effects. To see how it travels between centres, use --validate-by."
            )
        if not expanded.intercept:
            raise right.error("A risk score needs its intercept. Remove the `0` or `- 1`.")
        names, terms = [INTERCEPT], []
        nodes: list[Node] = []
        for term in design_terms(expanded, scope, coding):
            columns = tuple(range(len(names), len(names) + len(term.columns)))
            terms.append(Term(term.label, frozenset(term.variables), tuple(columns_in(term.columns.values())), columns))
            names += term.columns
            nodes += term.columns.values()
        for remark in scope.notes:
            note(remark)
        if INTERCEPT in names[1:]:
            raise right.error(f"A column may not be called `{INTERCEPT}`. Rename it.")
        computed = [call.args[0] for call in right.calls("factor") if scope.column_named(call.args[0]) is None]
        guards = {
            expr.label: any_of(equal(scope.node(expr), float(label)) for label in coding.levels[expr.label])
            for expr in computed
        }
        knots = {call.args[0].label: coding.knots[call.label] for call in right.calls("rcs")}
        return cls(names, nodes, terms, add_up(map(scope.node, expanded.offsets)), knots, guards)

    @cached_property
    def variables(self) -> list[str]:
        return columns_in([*self.nodes, self.offset])

    @cached_property
    def factors(self) -> set[str]:
        return {leaf.detail[1][0] for leaf in symbols_in([*self.nodes, self.offset], "level")}

    @cached_property
    def spline_columns(self) -> set[str]:
        return {self.names[k] for term in self.terms if term.parts & self.knots.keys() for k in term.columns}

    def columns_of(self, terms: Collection[Term]) -> np.ndarray:
        return np.array([0, *(column for term in terms for column in term.columns)])

    def compute(self, variables: Variables, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """The columns and the offset."""
        columns = np.empty((len(self.names), rows))
        columns[0] = 1
        for column, node in zip(columns[1:], self.nodes, strict=True):
            column[:] = compute(node, variables)
        return columns, np.zeros(rows) + compute(self.offset, variables)

    def keeping(self, used: Collection[int]) -> "Design":
        """The design with only the columns `used`, in that order."""
        places = {int(column): place for place, column in enumerate(used)}
        terms = [
            Term(term.label, term.parts, term.variables, columns)
            for term in self.terms
            if (columns := tuple(places[column] for column in term.columns if column in places))
        ]
        parts = {part for term in terms for part in term.parts}
        knots = {label: knots for label, knots in self.knots.items() if label in parts}
        guards = {label: node for label, node in self.guards.items() if label in parts}
        nodes = [self.nodes[column - 1] for column in places if column]
        return Design([self.names[column] for column in places], nodes, terms, self.offset, knots, guards)
