"""A translated control stream's one curve, as a regimen needs it: a level, in one compartment, on its own scale."""

import numpy as np

from clinfit.engine.model.model import Model
from clinfit.graph import ZERO, Node, as_node, substitute, symbols_in
from clinfit.graph.functions import select
from clinfit.language.expressions import column, columns_in
from clinfit.support.errors import ClinfitError


def unlogged(curve: Node) -> Node | None:
    """The level, where a curve is its logarithm, without the guards that keep the logarithm from 0. Else None."""
    if curve.op == "div" and curve.args[1].op == "constant":  # as log10 is
        return unlogged(curve.args[0])
    if curve.op == "log":
        return _unguarded(curve.args[0])
    if curve.op != "select":
        return None
    condition, *branches = curve.args
    levels = list(map(unlogged, branches))
    if all(level is None for level in levels):
        return None
    own = [branch if level is None else level for branch, level in zip(branches, levels, strict=True)]
    return _unguarded(select(condition, *own))


def _unguarded(level: Node) -> Node:
    if level.op in ("abs", "add", "max", "select"):
        parts = [arg for arg in level.args[-2:] if not _is_guard(arg)]
        if len(parts) == 1:
            return _unguarded(parts[0])
    return level


def _is_guard(node: Node) -> bool:
    return not symbols_in([node]) or (node.op == "select" and all(map(_is_guard, node.args[1:])))


def as_observed(curve: Node, model: Model, default: int | None) -> Node:
    """The curve on an observation's row, of the default compartment unless the table's levels are of another."""
    table, records = model.table, model.records
    values = {column(name): ZERO for name in (table.roles.event, table.roles.missing_response) if name}
    if (name := table.roles.compartment) in columns_in([curve]) and name is not None:
        observed = np.unique(np.abs(table.numbers(name)[records.row[records.is_observation]])).tolist()
        choices = [default] if default is not None and (default in observed or not observed) else observed
        if len(choices) != 1:
            raise ClinfitError(f"The curve depends on `{name}`, and the table does not settle it. Give --response.")
        values[column(name)] = as_node(choices[0])
    return substitute([curve], values)[0]
