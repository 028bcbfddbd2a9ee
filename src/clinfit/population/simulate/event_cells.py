"""How a simulated outcome is written in the columns that its `Surv` lines name."""

from dataclasses import replace

import numpy as np
import polars as pl

from clinfit.engine.model.reading.surv_lines import spelled_times
from clinfit.engine.model.responses import MEASURED
from clinfit.graph import Node, evaluate, substitute, symbol
from clinfit.language import Expr, Scope, columns_in, data_values
from clinfit.language.expressions import column
from clinfit.population.simulate.event_times import NO_EVENT, DrawnFollowUp, EventDrawer
from clinfit.tables import Table


class EventCells:
    def __init__(self, times: EventDrawer) -> None:
        self._times, follow_up, line = times, times.follow_up, times.lines[0]
        written = {"stop": follow_up.stop, "left": follow_up.left}
        if times.repeats and not follow_up.is_along_records:
            written["start"] = follow_up.start
        self._undone = {name: self._in_its_column(name, node) for name, node in written.items() if node is not None}
        self._codes = {} if follow_up.left is not None else _event_codes(times)
        self.time_columns, self.event_columns = [name for name, _ in self._undone.values()], list(self._codes)
        if clashes := set(columns_in([follow_up.rows])) & {*self.time_columns, *self.event_columns}:
            raise line.source.left.error(
                f"`{min(clashes)}` is simulated, so it cannot choose this line's rows too. Use another column for that."
            )
        hazards = [node for each in times.lines for node in each.law.nodes]
        if clashes := set(columns_in(hazards)) & set(self.time_columns):
            raise line.source.right.error(f"This reads `{min(clashes)}`, which each simulated event would change.")

    def _in_its_column(self, name: str, node: Node) -> tuple[str, Node]:
        """The column of a time such as `days/365`, and its value as an expression of that time."""
        line, names = self._times.lines[0], columns_in([node])
        transformed = replace(line, transform=substitute([node], {column(each): MEASURED for each in names})[0])
        if len(names) != 1 or not transformed.can_be_undone:
            raise spelled_times(line.source)[name].error("To be simulated, this time needs a column of its own.")
        return names[0], transformed.untransformed(symbol("drawn", "time"))

    def of(self, outcomes: DrawnFollowUp) -> list[pl.Series]:
        times = {"start": outcomes.start, "stop": outcomes.stop}
        if "left" in self._undone:  # an event is found at the next of the visits that the table shows
            visits, has_event = self._times.visits, outcomes.cause != NO_EVENT
            after = np.searchsorted(visits, outcomes.stop)
            times = {"left": visits[after - has_event], "stop": np.where(has_event, visits[after], np.nan)}
        cells = [
            pl.Series(name, evaluate([node], lambda _, key=key: times[key])[0], nan_to_null=True)  # type: ignore[misc]
            for key, (name, node) in self._undone.items()
        ]
        return cells + [codes.gather(outcomes.cause) for codes in self._codes.values()]


def _event_codes(times: EventDrawer) -> dict[str, pl.Series]:
    """For each column of events, what it holds for each line's event, and last for none."""
    conditions = [spelled_times(line.source)["event"] for line in times.lines]
    codes = {}
    for name in dict.fromkeys(line.column for line in times.lines):
        own = [number for number, line in enumerate(times.lines) if line.column == name]
        options = _options(name, times.model.table.take(times.rows), [conditions[number] for number in own])
        table = Table(options.to_frame(), np.arange(len(options)))
        for condition in (conditions[number] for number in own):
            if any(table.find(each.text) is None for each in condition.names()):
                raise condition.error("To be simulated, an event must be a column, or a comparison of one.")
        holds = np.transpose(data_values([Scope(table, training=False).node(conditions[i]) for i in own], table))
        fits = [(holds == (np.array(own) == cause)).all(axis=1) for cause in (*range(len(conditions)), NO_EVENT)]
        if not np.any(fits, axis=1).all():
            raise conditions[own[0]].error(f"No value of `{name}` would mean this event alone, or none at all.")
        codes[name] = options.gather(np.argmax(fits, axis=1))
    return codes


def _options(name: str, table: Table, conditions: list[Expr]) -> pl.Series:
    """The values that the table holds, the commonest first, and then those that the conditions suggest."""
    written = [part for condition in conditions for part in _parts(condition)]
    cells = table.frame[name].drop_nulls() if name in table.names else pl.Series(name, [])
    held = [value for value, _ in cells.rename("value").value_counts().sort("count", "value").reverse().rows()]
    if labels := [part.text for part in written if part.kind == "string"]:
        return pl.Series(name, [*map(str, held), *labels, "censored"])
    numbers = [float(part.text) for part in written if part.kind == "number"]
    options = pl.Series(name, [*(float(value) for value in held if not isinstance(value, str)), 0.0, 1.0, *numbers])
    return options.cast(pl.Int64) if (options % 1 == 0).all() else options


def _parts(expr: Expr) -> list[Expr]:
    return [expr, *(part for arg in expr.args for part in _parts(arg))]
