"""A `Surv(...) ~ ...` line as a response."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from clinfit.engine.kinetics.dose_clock import running
from clinfit.engine.kinetics.system import TIME
from clinfit.engine.model.families.family import FAMILIES, Family
from clinfit.engine.model.families.follow_up import RUNNING_TIME, FollowUp
from clinfit.engine.model.families.laws import Law, law_of
from clinfit.engine.model.outline import Outline
from clinfit.engine.model.responses import MEASURED, Response, split_rows
from clinfit.engine.model.scope import ModelScope
from clinfit.graph import ONE, ZERO, Node, as_node, substitute, symbols_in
from clinfit.graph.functions import equal
from clinfit.graph.traversal import nodes_under
from clinfit.language import Expr, Statement
from clinfit.language.expressions import columns_in, data_node
from clinfit.tables import Table

_FORMS = (
    "Write `Surv(time, event)`, `Surv(start, stop, event)` or, for an event within an interval, "
    '`Surv(left, right, type="interval2")`.'
)
_LIFETIMES = "`weibull`, `loglogistic`, `gompertz`, `exponential`, `lognormal` or `gamma`"


def is_surv_line(statement: Statement) -> bool:
    return bool(statement.left.calls("Surv"))


def spelled_times(statement: Statement) -> dict[str, Expr]:
    """The arguments of `Surv` under the names start, stop, event and left."""
    call = split_rows(statement.left)[0]
    if not call.is_call("Surv"):
        raise call.error("`Surv(...)` stands alone on the left of `~`.")
    given, named = call.arguments("time", "time2", "event", "type")
    given += [named[name] for name in ("time", "time2", "event") if name in named]
    kind = named["type"].text if "type" in named else "counting" if len(given) == 3 else "right"
    kind = "counting" if kind == "repeated" else kind
    forms = {"right": ("stop", "event"), "counting": ("start", "stop", "event"), "interval2": ("left", "stop")}
    if kind not in forms or len(given) != len(forms[kind]):
        raise call.error(_FORMS)
    return dict(zip(forms[kind], given, strict=True))


def says_repeated(statement: Statement) -> bool:
    """Whether the line says that events repeat, which a table without any cannot show."""
    return any(
        arg.text == "type" and arg.args[0].text == "repeated"
        for arg in split_rows(statement.left)[0].args
        if arg.kind == "keyword"
    )


def clock_of(lines: Sequence[Statement]) -> Expr | None:
    """The time that `t` stands for in a plain table, until the hazard is integrated over it."""
    hazards = [line for line in lines if is_surv_line(line) and line.right.is_call("hazard")]
    spelled = spelled_times(hazards[0]) if hazards else {}
    return spelled.get("left") or spelled.get("stop")  # an interval's right end may be infinite


def with_blank_clock(table: Table, clock: Expr | None, outline: Outline) -> Table:
    """New rows need no time for their curves, but `t` needs a column to stand for."""
    names = [] if clock is None else [name.text for name in clock.names()]
    lacking = [name for name in names if not (outline.declares(name) or table.find(name))]
    return table.with_columns(dict.fromkeys(lacking, math.nan)) if lacking else table


def event_response_of(statement: Statement, scope: ModelScope, needs_columns: bool) -> Response:
    spelled, condition = spelled_times(statement), split_rows(statement.left)[1]
    nodes = {name: _data(expr, scope, needs_columns) for name, expr in spelled.items()}
    unknown = as_node(math.nan)
    follow_up = FollowUp(
        start=nodes.get("start"),
        stop=unknown if nodes["stop"] is None else nodes["stop"],
        event=nodes.get("event"),
        left=nodes.get("left"),
        rows=ONE if condition is None else data_node(condition, scope),
        lifetime=None,
    )
    if statement.right.is_call("hazard"):
        args, _ = statement.right.arguments()
        if len(args) != 1:
            raise statement.right.error("`hazard` takes one expression, as in `hazard(h0*exp(b*t))`.")
        law = Law(Family("hazard", follow_up, ("hazard",)), (scope.node(args[0]),))
    else:
        law = _lifetime(statement.right, scope)
        law = replace(law, family=replace(law.family, build=replace(follow_up, lifetime=law.family)))
    names = [*spelled.get("event", spelled["stop"]).names(), *statement.left.names()]
    if not names:
        raise statement.left.error("The response must name a column.")
    name = scope.table.find(names[0].text) or names[0].text
    return Response(name, MEASURED, follow_up.rows, law, statement, is_never_censored=True)


def _data(expr: Expr, scope: ModelScope, is_needed: bool) -> Node | None:
    """An argument of `Surv` as an expression of the data; None if new rows lack a column for it."""
    for name in expr.names():
        if name.text not in (*scope.declared, "t") and scope.column_named(name) is None:
            if not is_needed:
                return None
            scope.required_column(name)
    if is_needed:
        return data_node(expr, scope)
    was_training, scope.training = scope.training, False  # a design's rows need not hold the event's label
    node = data_node(expr, scope)
    scope.training = was_training
    return node


def _lifetime(right: Expr, scope: ModelScope) -> Law:
    law = law_of(right, scope) if right.is_call(*FAMILIES) else None
    if law is None or law.distribution.is_discrete or law.distribution.support() != (ZERO, None):
        raise right.error(
            f"The right of a `Surv` line is `hazard(...)`, or a distribution of times: {_LIFETIMES}. "
            "For a regression, write `Surv(time, event) ~ weibull(shape, scale)` and then `log(scale) ~ x`."
        )
    if law.parts:
        raise right.error("Under `Surv`, mix hazards by a class of subjects, as in `latent cured ~ bernoulli(p) | ID`.")
    if law.is_truncated:
        raise right.error("An event's time cannot be truncated here. For late entry, write `Surv(start, stop, event)`.")
    return law


def expanded_response(response: Response, expand: Callable[[list[Node]], list[Node]], scope: ModelScope) -> Response:
    """The response with its whole expressions in place, and in a hazard the running time."""
    response = response.mapped(expand)
    follow_up, law, right = response.follow_up, response.law, response.source.right
    if follow_up is None:
        _refuse_borrowed_clock(response, scope)
        return response
    args = running(law.args)
    has_states = bool(set(symbols_in(args, "state", "dose clock")) - scope.history.carried.keys())
    if follow_up.lifetime is not None:
        if has_states or symbols_in(args, "time") or scope.clock in nodes_under(law.args):
            raise right.error(
                f"The arguments of `{law.family.name}` hold for a whole lifetime, but these change with time. "
                "Write the hazard itself, as in `hazard(h0*shape*t^(shape - 1)*exp(b*C))`."
            )
    else:
        args = [_over_running_time(args[0], follow_up, scope)]
    of_start = columns_in([] if follow_up.start is None else [follow_up.start])
    outcomes = set(columns_in([follow_up.stop, follow_up.stop if follow_up.left is None else follow_up.left]))
    if misread := outcomes.intersection(columns_in(args)).difference(of_start):
        raise right.error(
            f"`{min(misread)}` is this line's outcome, so it cannot explain the event too. "
            "For the time as it passes, write `t` inside `hazard(...)`."
        )
    if has_states and not scope.has_state:
        raise right.error(
            "This hazard needs dosing records, and a model that reads them: `pk` without `dose=`, or `d/dt`."
        )
    is_along_records = has_states or follow_up.stop is scope.time_column
    family = replace(law.family, build=replace(follow_up, is_along_records=is_along_records))
    return replace(response, law=Law(family, tuple(args)))


def _over_running_time(hazard: Node, follow_up: FollowUp, scope: ModelScope) -> Node:
    clocks = [TIME, scope.time_column, scope.clock, follow_up.stop if follow_up.stop.op == "symbol" else None]
    [hazard] = substitute([hazard], {clock: RUNNING_TIME for clock in clocks if clock is not None})
    # The time is positive, which spares a power its other cases.
    positive = {abs(RUNNING_TIME): RUNNING_TIME, RUNNING_TIME < 0: ZERO, equal(RUNNING_TIME, 0): ZERO}
    return substitute([hazard], positive)[0]


def _refuse_borrowed_clock(response: Response, scope: ModelScope) -> None:
    clock = scope.clock
    if clock is None or clock.op != "frozen" or clock not in nodes_under(response.law.nodes):
        return
    if columns_in([clock]) != [scope.table.roles.time] or response.rows is ONE:
        raise response.source.right.error(
            "This uses `t`, which runs only inside a hazard. Here, name the column of the measurements' times."
        )
