"""A model's `censor` lines, bound to its responses."""

from dataclasses import replace

from clinfit.engine.model.responses import MEASURED, CensorRule, Response
from clinfit.engine.model.scope import ModelScope
from clinfit.graph import Node, substitute, symbols_in
from clinfit.language import Expr, Scope, Statement
from clinfit.language.expressions import column, data_node, is_data, level
from clinfit.support.errors import did_you_mean


def with_censoring(
    responses: list[Response], lines: list[Statement], scope: ModelScope, needs_columns: bool
) -> list[Response]:
    """The responses, each with the `censor` lines that name its column."""
    responses = list(responses)
    for line in lines:
        name = scope.table.find(line.left.text) or line.left.text
        named = [number for number, response in enumerate(responses) if response.column == name]
        if not named:
            nearest = did_you_mean(name, [response.column for response in responses])
            raise line.left.error(f"`{line.left.text}` is not the column of a response.{nearest}")
        for number in named:
            response = responses[number]
            if line.kind == "censor never":
                response = replace(response, is_never_censored=True)
            elif is_data(response.transform):
                raise line.left.error("A comparison with text has no limit, so it cannot be censored.")
            else:
                response = replace(response, censoring=(*response.censoring, _rule(line, name, scope, needs_columns)))
            if response.is_never_censored and response.censoring:
                raise line.left.error(f"One line censors `{name}`, and another says `never`. Keep one of the two.")
            responses[number] = response
    return responses


def _rule(line: Statement, response: str, scope: ModelScope, needs_columns: bool) -> CensorRule:
    def node(expr: Expr) -> Node:
        found = data_node(expr, scope if needs_columns else _NewRows(scope))
        return substitute([found], {column(response): MEASURED})[0]

    side, condition = 1 if line.kind == "censor below" else -1, line.right.bare()
    if not symbols_in([node(condition)]):
        example = f"{line.left.span.text} {'<=' if side == 1 else '>='} {condition.label}"
        raise condition.error(f"This must be a condition that marks the rows which hold a limit, such as `{example}`.")
    threshold = None
    if condition.kind in ("<", "<=", "==", ">=", ">") and all(arg.kind != "string" for arg in condition.args):
        left, right = map(node, condition.args)
        other = right if left is MEASURED else left
        threshold = other if MEASURED in (left, right) and is_data(other) else None
    return CensorRule(side, node(condition), threshold, line)


class _NewRows(Scope):
    """A model's names, on rows to predict or simulate, which need not have the columns of flags."""

    def __init__(self, scope: ModelScope) -> None:
        super().__init__(scope.table, training=False)
        self._scope = scope

    def name(self, expr: Expr) -> Node:
        return self._scope.declared.get(expr.text, column(self.table.find(expr.text) or expr.text))

    def node(self, expr: Expr) -> Node:
        if expr.kind in ("==", "!=") and sorted(arg.kind for arg in expr.args) == ["name", "string"]:
            name, text = (arg.text for arg in sorted(expr.args, key=lambda arg: arg.kind))
            matches = level(self.table.find(name) or name, text)
            return matches if expr.kind == "==" else ~matches
        return super().node(expr)
