"""What counts as an event: a column of 0 and 1 or of words, or a condition on several columns."""

from dataclasses import dataclass

import numpy as np

from clinfit.graph import Node
from clinfit.graph.functions import add_up
from clinfit.language import Expr, Scope, columns_in, data_values
from clinfit.language.expressions import level
from clinfit.support.errors import ClinfitError, did_you_mean
from clinfit.tables import Table
from clinfit.tables.factors import fold

DEATH_WORDS = {"dead", "died", "death", "deceased", "expired", "死亡"}
EVENT_WORDS = DEATH_WORDS | {"1", "yes", "y", "true", "t", "event", "case", "positive", "present", "あり", "有", "はい"}
NO_EVENT_WORDS = {
    *("0", "no", "n", "false", "f", "alive", "survived", "survivor", "living", "none", "control", "negative"),
    *("absent", "生存", "なし", "無", "いいえ"),
}


@dataclass(frozen=True)
class EventColumn:
    values: np.ndarray  # 1, 0, or NaN where it is not known
    meaning: str  # `status = dead`
    columns: list[str]
    despite_blanks: int  # rows of a composite that are decided although a part is missing


def read_event(expr: Expr, table: Table, event: str | None = None) -> EventColumn:
    """`event` names the level that is the event, where the outcome is a single column."""
    expr = expr.bare()
    if event is not None and expr.kind != "name":
        raise expr.error('--event needs an outcome that is one column. In a condition, write `status == "dead"`.')
    scope = _OutcomeScope(table)
    node, meaning = scope.condition(expr, event)
    [values] = data_values([node], table)
    known = ~np.isnan(values)
    if ((values[known] != 0) & (values[known] != 1)).any():
        raise expr.error(
            "The outcome must be true or false for each patient. Compare it with something, as in `x > 0`."
        )
    columns = columns_in([node])
    blanks = np.any([table.factor(name).codes < 0 for name in columns], axis=0) if len(columns) > 1 else False
    return EventColumn(values, meaning, columns, int((known & blanks).sum()))


def event_levels(levels: tuple[str, ...]) -> list[str] | None:
    """The levels that mean an event, or None if their words do not settle it."""
    events = [label for label in levels if fold(label) in EVENT_WORDS]
    others = [label for label in levels if fold(label) not in NO_EVENT_WORDS]
    if events == others:
        return events
    # Any other word beside "dead" means alive. Beside "yes" or "no" it may mean unknown, and beside 1 anything.
    is_death = len(events) == 1 and fold(events[0]) in DEATH_WORDS
    return events if len(levels) == 2 and is_death else None


class _OutcomeScope(Scope):
    """A column that stands alone among `and`, `or` and `not` is read as an event, and must be one."""

    def condition(self, expr: Expr, event: str | None = None) -> tuple[Node, str]:
        if expr.kind == "name":
            return self._event(expr, event)
        if expr.kind not in ("and", "or", "not", "brackets"):
            return self.node(expr), expr.span.text
        nodes, words = zip(*map(self.condition, expr.args), strict=True)
        if expr.kind == "brackets":
            return nodes[0], f"({words[0]})"
        if expr.kind == "not":
            return ~nodes[0], f"not ({words[0]})"
        return nodes[0] & nodes[1] if expr.kind == "and" else nodes[0] | nodes[1], f" {expr.kind} ".join(words)

    def _event(self, expr: Expr, event: str | None) -> tuple[Node, str]:
        if (name := self.column_named(expr)) is None:
            raise self.unknown(expr)
        factor = self.table.factor(name)
        if not factor.levels:
            raise expr.error(f"`{name}` is missing in every row.")
        shown = ", ".join(factor.levels[:8]) + (", ..." if len(factor.levels) > 8 else "")
        chosen = event_levels(factor.levels) if event is None else None
        if chosen is None and event is None and factor.aliases and set(factor.aliases) <= {"0", "1"}:
            chosen = [label for label, code in zip(factor.levels, factor.aliases, strict=True) if code == "1"]
        if chosen is None and len(factor.levels) > 2:
            example = f'{expr.label} == "{factor.levels[-1]}"' if self.table.is_text(name) else f"{expr.label} > 0"
            if event is not None:
                example = f'{expr.label} == "{event}"' if self.table.is_text(name) else f"{expr.label} == {event}"
            raise expr.error(
                f"An outcome has two values, but `{name}` holds {shown}. Leave unknown outcomes blank, "
                f"or write a condition, such as `({example})`."
            )
        if event is not None:
            if (code := factor.code_of(event)) is None:
                raise ClinfitError(
                    f"`{name}` is never `{event}`. It holds {shown}.{did_you_mean(event, factor.levels)}"
                )
            chosen = [factor.levels[code]]
        if chosen is None:
            raise expr.error(
                f"`{name}` holds {shown}. Say which is the event, with --event or "
                f'as in `({expr.label} == "{factor.levels[-1]}")`.'
            )
        # A level that never occurs still gives a node that is missing where the column is.
        chosen = chosen or ["yes" if self.table.is_text(name) else "1"]
        return add_up(level(name, label) for label in chosen), f"{name} = {' or '.join(chosen)}"
