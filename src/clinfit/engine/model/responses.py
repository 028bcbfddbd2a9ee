"""Response lines: what is measured, on which rows, and how it is distributed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from clinfit.engine.model.families.family import FAMILIES
from clinfit.engine.model.families.follow_up import AtRisk, FollowUp
from clinfit.engine.model.families.laws import Law, law_of
from clinfit.engine.model.scope import ModelScope
from clinfit.graph import ONE, Node, substitute, symbol, symbols_in
from clinfit.graph.functions import MODEL_FUNCTIONS, exp, expm1, inv_logit, log
from clinfit.graph.traversal import nodes_under
from clinfit.language import Expr, Statement
from clinfit.language.expressions import data_node, is_data
from clinfit.language.other_tools import spelling_here
from clinfit.language.terms import TERM_FUNCTIONS
from clinfit.support.errors import did_you_mean

MEASURED = symbol("measured", "y")  # the response's column, before any transformation
IMPLIED_SCALE = "sigma"

_INVERSES: dict[str, Callable[[Node], Node]] = {
    "log": exp,
    "exp": log,
    "log1p": expm1,
    "sqrt": lambda y: y * abs(y),
    "neg": lambda y: -y,
}


@dataclass(frozen=True)
class CensorRule:
    """A `censor` line. Where its condition holds, the response's cell is a limit."""

    side: int  # 1 where the true value is below that limit, -1 above
    condition: Node  # of the data and of MEASURED
    threshold: Node | None  # what the condition compares the response with, as in `y <= LLOQ`
    source: Statement


@dataclass(frozen=True)
class Response:
    column: str
    transform: Node  # of MEASURED: what the law describes
    rows: Node  # true on the rows that this line is for
    law: Law
    source: Statement
    censoring: tuple[CensorRule, ...] = ()
    is_never_censored: bool = False  # so no column is taken for a flag
    weight: Node = ONE  # how many times each row counts

    @property
    def label(self) -> str:
        return self.source.left.label

    @property
    def follow_up(self) -> FollowUp | None:
        """The times and the event of a `Surv` line; None for any other response."""
        distribution = self.law.distribution
        return distribution.follow_up if isinstance(distribution, AtRisk) else None

    def mapped(self, convert: Callable[[list[Node]], Sequence[Node]]) -> "Response":
        return replace(self, law=self.law.mapped(convert))

    @property
    def can_be_undone(self) -> bool:
        return _undo(self.transform, MEASURED) is not None

    def untransformed(self, value: Node) -> Node:
        """A value back on the column's own scale; unchanged if the transformation cannot be undone."""
        undone = _undo(self.transform, value)
        return value if undone is None else undone

    @property
    def can_be_checked(self) -> bool:
        """Whether its values can be set beside simulated ones, a row at a time."""
        return not self.law.distribution.is_only_a_density and self.weight is ONE and self.follow_up is None

    @property
    def curve(self) -> Node:
        return self.untransformed(self.law.distribution.curve())

    @property
    def is_multiplicative(self) -> bool:
        """Whether the noise vanishes with the curve, so that a curve of 0 allows nothing but 0."""
        return self.law.distribution.is_multiplicative or _is_logged(self.transform)


def _undo(node: Node, value: Node) -> Node | None:
    while node is not MEASURED:
        moving = [bool(symbols_in([arg], "measured")) for arg in node.args]
        if node.op == "log" and _is_odds(node.args[0]):
            node, value = node.args[0].args[0], inv_logit(value)
        elif node.op in _INVERSES:
            value = value.args[0] if node.op == value.op == "log" else _INVERSES[node.op](value)
            node = node.args[0]
        elif node.op in ("add", "sub", "mul", "div") and sum(moving) == 1:
            a, b = node.args
            if moving[0]:
                node, value = a, {"add": value - b, "sub": value + b, "mul": value / b, "div": value * b}[node.op]
            else:
                node, value = b, {"add": value - a, "sub": a - value, "mul": value / a, "div": a / value}[node.op]
        else:
            return None
    return value


def _is_logged(transform: Node) -> bool:
    """Whether the response is logged. A power is written with a log too, but has a value at 0."""
    nodes = nodes_under([transform])
    return log(MEASURED) in nodes and not any(node.op == "exp" for node in nodes)


def _is_odds(node: Node) -> bool:
    return node.op == "div" and node.args[1] is 1 - node.args[0]


def split_rows(left: Expr) -> tuple[Expr, Expr | None]:
    """The response and its condition, from `log(y)[c]` or `log(y[c])`."""
    if left.kind == "rows":
        return left.args[0], left.args[1]
    for position, arg in enumerate(left.args):
        if arg.kind == "rows":
            return replace(left, args=(*left.args[:position], arg.args[0], *left.args[position + 1 :])), arg.args[1]
    return left, None


def response_name(response: Response) -> str:
    """A response's curve is on the column's own scale, so `log(DV)[DVID == 1]` goes by `DV[DVID==1]`."""
    condition = split_rows(response.source.left)[1]
    return response.column if condition is None else f"{response.column}[{condition.label}]"


def response_of(statement: Statement, scope: ModelScope, needs_column: bool) -> Response:
    left, condition = split_rows(statement.left)
    if left.kind == "|":
        advice = "".join(spelling_here(addition.text) for addition in left.args[1].summands())
        raise left.error(f"A response has no `|` part.{advice}")
    if not left.names():
        raise left.error("The response must name a column.")
    name = left.names()[0]
    if name.text in scope.declared:
        advice = (
            "Start a prior with the word `prior`." if statement.right.is_call(*FAMILIES) else "Put that line first."
        )
        raise name.error(f"`{name.text}` is declared in the model, so it cannot be a response. {advice}")
    column = scope.table.find(name.text)
    if column is None and needs_column:
        raise name.error(f"The response `{name.text}` is not a column.{did_you_mean(name.text, scope.table.names)}")
    is_compared = any(arg.kind == "string" for arg in left.bare().args)  # such as `(status == "dead")`
    scope.declared |= {} if is_compared else {name.text: MEASURED}
    transform = scope.node(left)
    scope.declared.pop(name.text, None)
    if not is_data(substitute([transform], {MEASURED: ONE})[0]):
        raise left.error("The left of a response cannot depend on a parameter.")
    rows = ONE if condition is None else data_node(condition, scope)
    law = _law(statement.right, scope)
    if law.distribution.is_only_a_density and not (transform is MEASURED or is_compared):
        raise left.error(f"Name the column alone here, and transform it inside `{law.family.name}(...)`.")
    return Response(column or name.text, transform, rows, law, statement)


def _law(right: Expr, scope: ModelScope) -> Law:
    if right.is_call(*FAMILIES):
        law = law_of(right, scope)
        if not law.distribution.is_proper:
            raise right.error(f"`{right.text}` is for priors; a response needs a proper distribution.")
        return law
    if right.kind == "call" and right.text not in (*MODEL_FUNCTIONS, "pk", "hazard", *TERM_FUNCTIONS):
        nearest = spelling_here(right.text) or did_you_mean(right.text, [*FAMILIES, *MODEL_FUNCTIONS])
        raise right.error(f"`{right.text}` is neither a distribution nor a function.{nearest}")
    return Law(FAMILIES["normal"], (scope.node(right), scope.declared[IMPLIED_SCALE]))


def refuse_unlogged(response: Response) -> None:
    """Refuse `lognormal(pk(...), s)` and its like, which would fit exp(concentration)."""
    for law in response.law.with_parts:
        _refuse_unlogged_part(response, law)


def _refuse_unlogged_part(response: Response, law: Law) -> None:
    if not law.distribution.is_logged and not _is_logged(response.transform):
        return
    node = law.named_args.get("mean", law.args[0])
    while node.op in ("mul", "div") and any(map(is_data, node.args)):
        node = next((arg for arg in node.args if not is_data(arg)), ONE)
    if node.is_symbol("pk"):
        right = "log(y) ~ log(pk(...))"
        if law.distribution.is_logged:
            right = f"{law.family.name}(log(pk(...)), {', '.join(law.family.arguments[1:])})"
        raise response.source.right.error(f"This needs the log of the concentration. Write `{right}`.")
