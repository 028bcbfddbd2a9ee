"""What each name and each `pk(...)` in a model stands for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from clinfit.engine.kinetics.system import PK_ARGUMENTS, TIME
from clinfit.engine.model.families.family import FAMILIES
from clinfit.engine.model.history import HistoryBuilder
from clinfit.engine.model.outline import Outline
from clinfit.graph import Node, substitute, symbol, symbols_in
from clinfit.graph.functions import exp, frozen, log, power
from clinfit.language import Expr, Scope
from clinfit.language.expressions import column
from clinfit.language.terms import TERM_FUNCTIONS
from clinfit.support.errors import ClinfitError, did_you_mean
from clinfit.tables import Table

_PAIRS = (("q", "vp"), ("q2", "vp2"), ("vmax", "km"), ("mtt", "n"), ("dose", "time"))


@dataclass(frozen=True)
class PkCall:
    arguments: dict[str, Node]
    dose: Node | None  # with `time`, where each row stands alone
    time: Node | None
    source: Expr

    @property
    def nodes(self) -> list[Node]:
        return [*self.arguments.values(), *(node for node in (self.dose, self.time) if node is not None)]


def pk_arguments(call: Expr) -> dict[str, Expr]:
    positional, named = call.arguments(*PK_ARGUMENTS, "dose", "time")
    if positional:
        raise positional[0].error("`pk` takes its arguments by name, as in `pk(ka=ka, cl=CL, v=V)`.")
    if "v" not in named or not named.keys() & {"cl", "vmax"}:
        raise call.error("`pk` needs a volume `v=`, and a clearance `cl=` or saturable elimination `vmax=, km=`.")
    for first, second in _PAIRS:
        if (first in named) != (second in named):
            raise call.error(f"`{first}=` and `{second}=` go together.")
    if "mtt" in named and "ka" not in named:
        raise call.error("Transit ends in a depot, which needs `ka=`. For the chain's rate, write `ka=(n + 1)/mtt`.")
    if "q2" in named and "q" not in named:
        raise call.error("`q2=` is for a third compartment. The second is `q=, vp=`.")
    return named


def names_coefficient(expr: Expr) -> bool:
    """Whether it is spelt as a slope, an sd or a correlation is: `CL[WT]`, `sd(CL|ID)` or `cor(CL,V|ID)`."""
    if expr.kind == "rows":
        return expr.args[0].kind == "name"
    return expr.is_call("sd", "cor") or (expr.kind == "name" and expr.span.text.endswith("]"))


def uses_coefficient(expr: Expr) -> bool:
    return names_coefficient(expr) or any(map(uses_coefficient, expr.args))


class ModelScope(Scope):
    """The names of a model and of its table. One that the model declares wins over a column."""

    def __init__(self, table: Table, training: bool, has_state: bool, outline: Outline) -> None:
        super().__init__(table, training)
        self.history = HistoryBuilder(self, outline.statements, outline.responses)
        self.declared: dict[str, Node] = {}
        self.pk_calls: dict[Node, PkCall] = {}  # by the symbol that stands for the concentration
        self.has_state = has_state
        self.hazard_stop: Expr | None = None  # the time of the first `Surv` line with a `hazard`
        self.coefficient: Callable[[Expr], Node] | None = None  # known once the predictors have been read

    def declared_names(self) -> Iterable[str]:
        return self.declared

    def name(self, expr: Expr) -> Node:
        if expr.text in self.declared:
            return self.declared[expr.text]
        if self.has_state:  # the time column, read row by row, would be a staircase inside an ODE
            time_column = self.table.roles.time
            if expr.text == "t" or (time_column is not None and self.column_named(expr) == time_column):
                return TIME
        if expr.text == "t" and (clock := self.clock) is not None:
            return clock
        own = self.history.name(expr)
        return super().name(expr) if own is None else own

    @property
    def clock(self) -> Node | None:
        """What `t` is in a plain table with a hazard: data, until the hazard puts the running time in its place."""
        if self.has_state or self.hazard_stop is None or "t" in self.declared:
            return None
        if name := self.table.find("t"):
            return column(name)
        return frozen(self.node(self.hazard_stop))

    @property
    def time_column(self) -> Node | None:
        name = self.table.roles.time
        return column(name) if self.has_state and name else None

    def row_by_row(self, node: Node) -> Node:
        return node if self.time_column is None else substitute([node], {TIME: self.time_column})[0]

    def node(self, expr: Expr) -> Node:
        if self.coefficient is not None and names_coefficient(expr):
            return self.coefficient(expr)
        if expr.kind != "^":
            return super().node(expr)
        base, exponent = map(self.node, expr.args)
        # A power of the response is written so that it can be undone.
        return exp(exponent * log(base)) if symbols_in([base], "measured") else power(base, exponent)

    def unknown(self, expr: Expr) -> ClinfitError:
        if not self.training:
            return super().unknown(expr)
        name = expr.text
        nearest = did_you_mean(name, [*self.table.names, *self.declared])
        declare = f"declare it with `{name} ~ 1`, or `log({name}) ~ 1` to keep it positive."
        advice = f"{nearest} If it is a parameter, {declare}"
        return expr.error(f"`{name}` is neither a column of the table nor declared in the model.{advice}")

    def call(self, expr: Expr) -> Node:
        if expr.text in FAMILIES:
            raise expr.error(f"A distribution stands alone on the right of `~`, as in `y ~ {expr.text}(...)`.")
        if expr.text in ("hazard", "Surv"):
            raise expr.error(f"`{expr.text}` belongs in a line such as `Surv(time, event) ~ hazard(h0*exp(b*t))`.")
        if expr.text in TERM_FUNCTIONS:
            raise expr.error(
                f"`{expr.text}` belongs among a parameter's terms: `y ~ mu`, then `mu ~ 1 + {expr.label}`."
            )
        if expr.text == "previous":
            return self.history.previous(expr)
        if expr.text != "pk":
            return super().call(expr)
        arguments = {name: self.node(value) for name, value in pk_arguments(expr).items()}
        concentration = symbol("pk", frozenset(arguments.items()))
        dose, time = arguments.pop("dose", None), arguments.pop("time", None)
        self.pk_calls.setdefault(concentration, PkCall(arguments, dose, time, expr))
        return concentration
