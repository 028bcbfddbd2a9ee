"""What a row knows of its subject's earlier rows: `previous(x)`, `time_since_dose` and `last_dose`.

Whatever comes from the table alone becomes a column. The rest is carried from row to row, as a state is.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

import numpy as np

from clinfit.engine.kinetics.dose_clock import LAST_DOSE, SINCE_DOSE
from clinfit.engine.kinetics.system import TIME
from clinfit.graph import ONE, ZERO, Node, evaluate, substitute, symbol, symbols_in
from clinfit.graph.functions import select
from clinfit.graph.traversal import in_order
from clinfit.language import Expr, Scope, Statement
from clinfit.language.expressions import cell_reader, column, grouping_names
from clinfit.records.records import numbers_or_zero, read_records, refuse_rows
from clinfit.records.schedule import latest_doses
from clinfit.tables import Table

ROW_TIME = column("row time")  # which, unlike the time column, stays a covariate inside `d/dt`
FIRST_ROW, IS_LEVEL = column("first row"), column("is observation")
NAMED_COLUMNS = {"time_since_dose": SINCE_DOSE, "last_dose": LAST_DOSE, "row_time": ROW_TIME}


@dataclass(frozen=True)
class Lagged:
    """A column that holds `value` from the latest earlier row that has one, or else `first`."""

    value: Node
    first: Node


@dataclass(frozen=True)
class RowHistory:
    """The columns that a model works out from the order of its rows."""

    named: tuple[Node, ...] = ()  # those that need no expression, such as the time since a dose
    lagged: Mapping[Node, Lagged] = field(default_factory=dict)
    subject: str | None = None  # the column that tells subjects apart

    def __bool__(self) -> bool:
        return bool(self.named or self.lagged)

    @property
    def columns(self) -> list[str]:
        return [leaf.detail[1] for leaf in (*self.named, *self.lagged)]

    def subjects(self, table: Table) -> np.ndarray:
        return table.factor(self.subject).codes if self.subject else np.zeros(len(table), dtype=np.int64)

    def rows_by_turn(self, table: Table) -> list[tuple[np.ndarray, np.ndarray]]:
        """Every subject's first row, then every second row and so on, each beside the subject's row before it."""
        subject = self.subjects(table)
        order = np.argsort(subject, kind="stable")
        turn = np.arange(len(order)) - np.searchsorted(subject[order], subject[order])
        by_turn = np.split(np.argsort(turn, kind="stable"), np.cumsum(np.bincount(turn))[:-1])
        return [(order[places], order[places - 1]) for places in by_turn]

    def with_named_columns(self, table: Table) -> Table:
        columns = {}
        if ROW_TIME in self.named:
            columns[ROW_TIME] = table.times(table.roles.time or "TIME")
        if IS_LEVEL in self.named:
            columns[IS_LEVEL] = _is_level(table).astype(float)
        if SINCE_DOSE in self.named or LAST_DOSE in self.named:
            columns[SINCE_DOSE], columns[LAST_DOSE] = latest_doses(read_records(table), table.follows_nonmem)
        return table.with_columns({leaf.detail[1]: columns[leaf] for leaf in self.named}) if self.named else table

    def filling(self, table: Table, values: dict[Node, np.ndarray]) -> Iterator[np.ndarray]:
        """Fill `values` with the lagged columns, and yield each turn's rows, whose other cells may then be written."""
        sources = symbols_in(node for lagged in self.lagged.values() for node in (lagged.value, lagged.first))
        cells = cell_reader(table)
        values |= {leaf: np.zeros(len(table)) for leaf in self.lagged}
        values |= {leaf: cells(leaf) for leaf in sources if leaf not in values}
        is_known = {leaf: np.zeros(len(table), dtype=bool) for leaf in self.lagged}
        # A first value may use another column's first value, on the same row.
        firsts = {leaf: set(symbols_in([each.first])) & set(self.lagged) for leaf, each in self.lagged.items()}
        order = list(TopologicalSorter(firsts).static_order())

        def on_rows(nodes: list[Node], rows: np.ndarray) -> list[np.ndarray]:
            return evaluate(nodes, lambda leaf: values[leaf][rows])

        for turn, (rows, before) in enumerate(self.rows_by_turn(table)):
            handed_on = on_rows([self.lagged[leaf].value for leaf in order], before)
            for leaf, value in zip(order, handed_on, strict=True):
                known = is_known[leaf][rows] = (~np.isnan(value) | is_known[leaf][before]) & (turn > 0)
                values[leaf][rows] = np.where(np.isnan(value), values[leaf][before], value)
                if not known.all():
                    [values[leaf][rows[~known]]] = on_rows([self.lagged[leaf].first], rows[~known])
            yield rows

    def with_columns(self, table: Table) -> Table:
        table, values = self.with_named_columns(table), dict[Node, np.ndarray]()
        if not self.lagged:
            return table
        list(self.filling(table, values))
        return table.with_columns({leaf.detail[1]: values[leaf] for leaf in self.lagged})


def _is_level(table: Table) -> np.ndarray:
    """The rows on which a response's cell is a measurement, and does not only fill the cell."""
    is_level = np.all([numbers_or_zero(table, label) == 0 for label in ("EVID", "MDV")], axis=0)
    is_dose = numbers_or_zero(table, "AMT") > 0
    return is_level if table.roles.event or is_dose.all() else is_level & ~is_dose


def names_on_this_row(expr: Expr) -> list[Expr]:
    """The names in an expression, but for those that `previous` reads from an earlier row."""
    if expr.kind == "name":
        return [expr]
    args = [arg for arg in expr.args if arg.kind == "keyword"] if expr.is_call("previous") else expr.args
    return [name for arg in args for name in names_on_this_row(arg)]


class HistoryBuilder:
    """Gives each `previous` its symbol at once, and its meaning in `settle`, since it may name a later definition."""

    def __init__(self, scope: Scope, statements: Iterable[Statement], responses: Iterable[Statement]) -> None:
        self.scope, self.statements = scope, list(statements)
        self.definitions = {s.left.text: s.right for s in self.statements if s.kind == "=" and s.left.kind == "name"}
        self.responses = [name.text for line in responses for name in line.left.names()[:1]]
        self.named: dict[Node, None] = {}
        self.lagged: dict[Node, Lagged] = {}
        self.carried: dict[Node, Node] = {}
        self._waiting: dict[Node, tuple[Expr, Node]] = {}
        self._subject: str | None = None
        self._written: list[str] = []  # the columns that the table has been given
        self._is_settling = False
        earlier = [
            part for line in self.statements for call in line.right.calls("previous") for part in self._reached(call)
        ]
        read = {name.text for part in earlier for name in part.names()}.intersection(self.responses)
        if absent := [name for name in read if not scope.table.find(name)]:  # as in a design that is to be simulated
            scope.table = scope.table.with_columns(dict.fromkeys(absent, np.full(len(scope.table), np.nan)))

    @property
    def history(self) -> RowHistory:
        return RowHistory(tuple(self.named), dict(self.lagged), self._subject)

    def name(self, expr: Expr) -> Node | None:
        """The column that one of the language's own names stands for, unless the table has one of that name."""
        table, leaf = self.scope.table, NAMED_COLUMNS.get(expr.text)
        if leaf is None or table.find(expr.text):
            return None
        if not table.roles.time or not (leaf is ROW_TIME or table.roles.amount):
            raise expr.error(f"`{expr.text}` comes from dosing records, which need the columns TIME and AMT.")
        return self._named(leaf)

    def _named(self, leaf: Node) -> Node:
        if leaf not in self.named:
            self.named[leaf] = None
            self.scope.table = RowHistory((leaf,)).with_named_columns(self.scope.table)
        return leaf

    def at_row_time(self, node: Node) -> Node:
        return substitute([node], {TIME: self._named(ROW_TIME)})[0] if symbols_in([node], "time") else node

    def defined(self, line: Statement) -> Node:
        """A definition's value. One that uses its own earlier value changes only from row to row."""
        node, earlier = self.scope.node(line.right), line.right.calls("previous")
        names = {name.text for call in earlier for part in self._reached(call) for name in part.names()}
        return self.at_row_time(node) if line.left.text in names else node

    def previous(self, call: Expr) -> Node:
        positional, named = call.arguments("first")
        if len(positional) != 1:
            raise call.error("`previous` takes one value, as in `previous(y)` or `previous(y, first=1)`.")
        if not self.lagged and not self._waiting:
            self._find_subjects(call)
        first = self.at_row_time(self.scope.node(named["first"])) if named else ZERO
        is_column = self._is_of_the_table(call)
        leaf = column(call.label) if is_column else symbol("state", f"previous({positional[0].label})")
        if leaf not in self.lagged and leaf not in self.carried:
            self._waiting[leaf] = positional[0], first
        if is_column:
            if all(name in self.scope.declared_names() for name in self.definitions):  # a term needs it at once
                self.settle()
            return leaf
        self.lagged[FIRST_ROW] = Lagged(ZERO, ONE)
        return leaf if first is ZERO else select(FIRST_ROW, first, leaf)

    def settle(self) -> None:
        """Resolve each `previous` whose names are all known by now, and add the new columns to the table."""
        declared = set(self.scope.declared_names())
        if self._is_settling:
            return
        self._is_settling = True
        while ready := [
            leaf
            for leaf, (expr, _) in self._waiting.items()
            if all(name.text in declared for name in expr.names() if name.text in self.definitions)
        ]:
            for leaf in ready:
                expr, first = self._waiting[leaf]
                value = self._on_earlier_row(expr)
                del self._waiting[leaf]
                if leaf.detail[0] == "column":
                    self.lagged[leaf] = Lagged(value, first)
                else:
                    self.carried[leaf] = value
        self._is_settling = False
        is_pending = any(leaf.detail[1] not in self._written for leaf in self.lagged)
        if is_pending and not self._waiting:
            self._written = self.history.columns
            self.scope.table = self.history.with_columns(self.scope.table)

    def _on_earlier_row(self, expr: Expr) -> Node:
        """A response is a column there, even on the left of its own line, and is blank where it is no observation."""
        table, value = self.scope.table, self.at_row_time(self.scope.node(expr))
        names = [table.find(name.text) for name in expr.names() if name.text in self.responses]
        [value] = substitute([value], {symbol("measured", "y"): column(name) for name in names[:1] if name})
        read = [leaf for leaf in symbols_in([value], "column") if leaf.detail[1] in map(table.find, self.responses)]
        if not read or table.follows_nonmem or _is_level(table).all():
            return value
        return substitute([value], {leaf: select(self._named(IS_LEVEL), leaf, math.nan) for leaf in read})[0]

    def _reached(self, expr: Expr) -> list[Expr]:
        """An expression, and the definitions that it uses at any remove."""
        names = in_order(
            [name.text for name in expr.names() if name.text in self.definitions],
            lambda name: [used.text for used in self.definitions[name].names() if used.text in self.definitions],
        )
        return [expr, *(self.definitions[name] for name in names)]

    def _is_of_the_table(self, call: Expr) -> bool:
        computed = set(self.scope.declared_names()) - self.definitions.keys() - set(self.responses)
        return not any(
            part.calls("pk") or any(name.text in computed for name in part.names()) for part in self._reached(call)
        )

    def _find_subjects(self, call: Expr) -> None:
        table = self.scope.table
        groups = {table.find(name) for line in self.statements for name in grouping_names(line.right)} - {None}
        if not table.roles.subject and len(groups) > 1:
            raise call.error("`previous` follows a subject's rows. Name the column of subjects with --rename NAME=ID.")
        self._subject = table.roles.subject or next(iter(groups), None)
        subject = self.history.subjects(table)
        refuse_rows(table, subject < 0, self._subject or "ID", "the subject is missing.")
        time = table.roles.time
        if time and not (table.roles.event or table.roles.amount or table.follows_nonmem or table.is_text(time)):
            order, is_earlier = np.argsort(subject, kind="stable"), np.zeros(len(table), dtype=bool)
            is_earlier[order[1:]] = (np.diff(table.times(time)[order]) < 0) & (np.diff(subject[order]) == 0)
            reason = (
                "time goes back here, and `previous` reads the row above. Sort each subject's rows by time, "
                "or name the column that tells the series apart with --rename NAME=ID."
            )
            refuse_rows(table, is_earlier, time, reason)
