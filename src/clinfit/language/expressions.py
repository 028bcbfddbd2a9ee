"""Syntax trees to graph nodes over a table's columns, and those nodes' values."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from clinfit.graph import Node, as_node, evaluate, symbol, symbols_in
from clinfit.graph.functions import MODEL_FUNCTIONS, add_up, equal, power
from clinfit.graph.traversal import nodes_under
from clinfit.language.other_tools import spelling_here
from clinfit.language.parser import parse_expression
from clinfit.language.syntax import Expr
from clinfit.support.errors import ClinfitError, did_you_mean
from clinfit.support.text import counted
from clinfit.tables import Factor, Table
from clinfit.tables.columns import is_identifier
from clinfit.tables.meanings import CODE_KINDS
from clinfit.tables.roles import is_name_for

# A "known" symbol is data that does not come straight from a column; whoever makes one keeps its values.
DATA_SYMBOLS = ("column", "level", "known", "blank", "stand_in")

_OPERATORS: dict[str, Callable[..., Node]] = {
    "+": lambda *values: add_up(values),
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": power,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": equal,
    "!=": lambda a, b: ~equal(a, b),
    "and": operator.and_,
    "or": operator.or_,
    "not": operator.invert,
    "neg": operator.neg,
    "brackets": lambda inner: inner,
}
_MISPLACED = {
    "string": 'Text can only be compared with a column, as in `sex == "M"`.',
    "rows": "Square brackets choose a response's rows, on the left of `~`. Here, use `ifelse`.",
    ":": "`:` joins terms. To multiply, write `*`.",
    "|": "A group effect belongs on a parameter's own line, as in `a ~ 1 + (1 | ID)`. For logic, write `or`.",
    "||": "A group effect belongs on a parameter's own line, as in `a ~ 1 + (1 || ID)`. For logic, write `or`.",
}


def column(name: str) -> Node:
    return symbol("column", name)


def level(name: str, label: str) -> Node:
    """1 where the column holds that label, and 0 where it holds another."""
    return symbol("level", (name, label))


def blank(name: str) -> Node:
    """1 where the column has no value."""
    return symbol("blank", name)


def stand_in(seed: int, values: tuple[float, ...]) -> Node:
    """These values shuffled over the rows. It gives a size and a spread to something that the table does not hold."""
    return symbol("stand_in", (seed, values))


class Scope:
    """Gives names their meaning. Here every name is a column; a model adds its own.

    While `training`, text compared with a column must occur in it, which catches a misspelt label.
    """

    def __init__(self, table: Table, training: bool = True) -> None:
        self.table = table
        self.training = training
        self.notes: list[str] = []
        # For a model whose values are given and not fitted: the factors' levels that it names. Such a model may be run
        # on one patient, whose table cannot show every level.
        self.given_levels: dict[str, list[str]] | None = None

    def node(self, expr: Expr) -> Node:
        if expr.kind == "number":
            return as_node(float(expr.text))
        if expr.kind == "name":
            return self.name(expr)
        if expr.kind == "call":
            return self.call(expr)
        if expr.kind in ("==", "!=") and any(arg.kind == "string" for arg in expr.args):
            matches = self._matches(*sorted(expr.args, key=lambda arg: arg.kind == "string"))
            return matches if expr.kind == "==" else ~matches
        if expr.kind in ("==", "!=") and (spelt := self._matches_as_spelt(*expr.args)) is not None:
            return spelt if expr.kind == "==" else ~spelt
        if expr.kind not in _OPERATORS:
            raise expr.error(_MISPLACED[expr.kind])
        return _OPERATORS[expr.kind](*map(self.node, expr.args))

    def row_by_row(self, node: Node) -> Node:
        """The node as it is read once for each row."""
        return node

    def declared_names(self) -> Iterable[str]:
        return ()

    def column_named(self, expr: Expr) -> str | None:
        """The column that an expression names, if it is just such a name."""
        if expr.kind != "name" or expr.text in self.declared_names():
            return None
        return self.table.find(expr.text)

    def required_column(self, expr: Expr) -> str:
        if (name := self.column_named(expr)) is None:
            raise expr.error(f"`{expr.label}` must be a column here.{self.table.advice_on_missing(expr.label)}")
        return name

    def name(self, expr: Expr) -> Node:
        if expr.text == "pi" and "pi" not in self.table.names:
            return as_node(math.pi)
        if (name := self.column_named(expr)) is None:
            raise self.unknown(expr)
        return column(name)

    def unknown(self, expr: Expr) -> ClinfitError:
        return expr.error(f"The table has no column `{expr.text}`.{self.table.advice_on_missing(expr.text)}")

    def call(self, expr: Expr) -> Node:
        if expr.text not in MODEL_FUNCTIONS:
            advice = spelling_here(expr.text) or did_you_mean(expr.text, MODEL_FUNCTIONS)
            raise expr.error(f"`{expr.text}` is not a function that an expression can use.{advice}")
        build, fewest, most = MODEL_FUNCTIONS[expr.text]
        args, _ = expr.arguments()
        if not fewest <= len(args) <= most:
            wanted = f"{fewest} or more arguments" if most > fewest else counted(fewest, "argument")
            raise expr.error(f"`{expr.text}` takes {wanted}, not {len(args)}.")
        return build(*map(self.node, args))

    def _matches(self, subject: Expr, text: Expr) -> Node:
        name = self.required_column(subject.bare())
        factor = self.table.factor(name)
        if self.training and factor.code_of(text.text) is None:
            shown = ", ".join(factor.levels[:10]) + (", ..." if len(factor.levels) > 10 else "")
            message = f"Column `{name}` never holds `{text.text}`. It holds: {shown}."
            if self.given_levels is None or len(factor.levels) > 1:
                raise text.error(message)
            self.notes.append(message)
        return level(name, text.text)

    def _matches_as_spelt(self, *sides: Expr) -> Node | None:
        """`ID == 1.10` means that subject alone, where 1.1 is another."""
        subject, number = sorted(sides, key=lambda side: side.kind == "number")
        name = self.column_named(subject) if number.kind == "number" else None
        if name is None or name not in self.table.spellings or self.table.has_first_names:
            return None
        if not (is_identifier(name) or self.table.meaning(name).is_identifier):
            return None
        alike = self.table.factor(name).levels_equal_to(float(number.text))
        return level(name, number.text) if len(alike) > 1 and number.text in alike else None


def cell_reader(table: Table, writable: bool = True) -> Callable[[Node], np.ndarray]:
    """A function that gives a data symbol's value on every row. Values that need not be `writable` are not copied."""
    table = table.accepting("merged dose")  # an expression reads an amount as a covariate, which gives no dose

    def value_of(leaf: Node) -> np.ndarray:
        kind, name = leaf.detail
        if kind == "stand_in":
            return np.random.default_rng(name[0]).permutation(np.resize(name[1], len(table)))
        if kind == "blank":
            return blank_rows(table, name).astype(float)
        if kind == "column":
            is_dated = is_name_for("TIME", name) and table.is_dated(name)
            return table.times(name) if is_dated else table.numbers(name, writable=writable)
        factor = table.factor(name[0])
        code = factor.code_of(name[1])
        return np.where(factor.codes < 0, np.nan, False if code is None else factor.codes == code)

    return value_of


def data_nodes(roots: Iterable[Node]) -> set[Node]:
    """The nodes under these that depend on the table alone."""
    found: set[Node] = set()
    for node in nodes_under(roots):
        if node.detail[0] in DATA_SYMBOLS if node.op == "symbol" else found.issuperset(node.args):
            found.add(node)
    return found


def data_values(nodes: Sequence[Node], table: Table) -> list[np.ndarray]:
    """Each data-only node's value on every row; NaN where a cell that it needs is missing."""
    return [np.broadcast_to(values, len(table)) for values in evaluate(nodes, cell_reader(table, writable=False))]


def rows_where(condition: Node, table: Table) -> np.ndarray:
    """Whether a data-only condition holds on each row. It does not where a cell that it needs is missing."""
    return np.abs(data_values([condition], table)[0]) > 0


def blank_rows(table: Table, name: str) -> np.ndarray:
    return table.frame[name].is_null().to_numpy()


def categories(expr: Expr, scope: Scope) -> Factor:
    """The distinct values of a column, or of an expression of columns, and which one each row holds."""
    if (name := scope.column_named(expr)) is not None:
        return scope.table.factor(name)
    [values] = data_values([data_node(expr, scope)], scope.table)
    return scope.table.with_columns({" value": values}).factor(" value")


def grouping_names(expr: Expr) -> list[str]:
    """The names after a bar, as in `(1 | site/ID)`."""
    own = [name.text for name in expr.args[-1].names()] if expr.kind in ("|", "||") else []
    return own + [name for arg in expr.args for name in grouping_names(arg)]


def data_node(expr: Expr, scope: Scope) -> Node:
    node = scope.row_by_row(scope.node(expr))
    if not is_data(node):
        raise expr.error(
            f"Only the table can be used here, but `{expr.label}` depends on a parameter. "
            "Put it in an `offset(...)`, or in the response's expression."
        )
    return node


def is_data(node: Node) -> bool:
    return all(leaf.detail[0] in DATA_SYMBOLS for leaf in symbols_in([node]))


def columns_in(nodes: Iterable[Node]) -> list[str]:
    """The names of the columns that the nodes read."""
    leaves = (leaf.detail for leaf in symbols_in(nodes, "column", "level"))
    return list(dict.fromkeys(name if kind == "column" else name[0] for kind, name in leaves))


def judge_rows(table: Table, where: str) -> np.ndarray:
    """1 where the condition holds, 0 where it does not, and NaN where a cell that it needs is missing."""
    lenient = table.accepting(*CODE_KINDS)  # a condition may be there to drop the rows with -99
    condition = Scope(lenient).node(parse_expression(where))
    holds = np.abs(np.sign(data_values([condition], lenient)[0]))
    for name in columns_in([condition]):
        table.refuse_codes(name, holds == 1)
    if not (holds == 1).any():
        raise ClinfitError(f"No rows are left where `{where}`.")
    return holds
