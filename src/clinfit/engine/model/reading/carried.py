"""Carrying no more from row to row than a table needs.

A chain of conditions often ends in `previous(x)` for the case that none holds, which may never arise.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from clinfit.engine.model.history import Lagged
from clinfit.engine.model.model import Model
from clinfit.graph import ONE, ZERO, Node, substitute, symbols_in
from clinfit.graph.functions import select
from clinfit.graph.traversal import in_order, nodes_under, rewrite
from clinfit.language.expressions import column, data_nodes, data_values, is_data
from clinfit.support.errors import ClinfitError
from clinfit.tables import Table


def with_least_carried(model: Model, intermediate: set[str]) -> Model:
    """The model without the carried values that no row reads. `intermediate` names definitions that others use."""
    system = model.system
    if system is None or not system.carried:
        return model
    carried = system.carried
    results = [node for name, node in model.individual.items() if name not in intermediate]
    roots = [*results, *model.response_nodes, *replace(system, carried={}).nodes]
    needed = in_order(_read(roots, carried, model.table), lambda leaf: _read([carried[leaf]], carried, model.table))
    idle = {leaf: ZERO for leaf in system.carried if leaf not in needed}

    def pruned(nodes: Sequence[Node]) -> list[Node]:
        return substitute(nodes, idle)

    system = replace(system, carried={leaf: system.carried[leaf] for leaf in needed}).mapped(pruned)
    individual = {name: node for name, node in model.individual.items() if not _read([node], idle, model.table)}
    model = replace(
        model,
        responses=tuple(response.mapped(pruned) for response in model.responses),
        system=system if system.compartments or system.carried else None,
        individual=dict(zip(individual, pruned(list(individual.values())), strict=True)),
    )
    return _with_held_dosing(model)


def _read(roots: Sequence[Node], leaves: Mapping[Node, Node], table: Table) -> list[Node]:
    """The leaves that some row reads, as far as the conditions on the table alone can tell."""
    if not any(leaf in leaves for leaf in symbols_in(roots, "state")):
        return []
    data, rows = data_nodes(roots), dict.fromkeys(roots, np.ones(len(table), dtype=bool))
    for node in reversed(nodes_under(roots)):
        passed = [rows[node]] * len(node.args)
        if node.op == "select" and node.args[0] in data and node not in data:
            [holds] = data_values([node.args[0]], table)
            passed[1:] = rows[node] & (holds != 0), rows[node] & ~(np.abs(holds) > 0)
        for arg, here in zip(node.args, passed, strict=True):
            rows[arg] = rows[arg] | here if arg in rows else here
    return [leaf for leaf in leaves if leaf in rows and rows[leaf].any()]


def _with_held_dosing(model: Model) -> Model:
    """The model with columns in place of the carried values that its doses use, since doses are timed first."""
    system, lagged = model.system, dict(model.history.lagged)
    if system is None or not (leaves := symbols_in(system.dosing.values(), "state")):
        return model
    held = {leaf: _held(leaf, system.carried[leaf], lagged) for leaf in leaves}
    history = replace(model.history, lagged=lagged)
    dosing = dict(zip(system.dosing, substitute(list(system.dosing.values()), held), strict=True))
    return replace(
        model, table=history.with_columns(model.table), history=history, system=replace(system, dosing=dosing)
    )


def _held(leaf: Node, handed_on: Node, lagged: dict[Node, Lagged]) -> Node:
    """A carried value that each row either sets or keeps, in terms of columns that are added to `lagged`."""

    def on_branches(node: Node, value: Callable[[Node], Node]) -> Node:
        if node.op == "select" and is_data(node.args[0]):
            return select(node.args[0], *(on_branches(arg, value) for arg in node.args[1:]))
        if node is not leaf and symbols_in([node], "state"):
            raise ClinfitError(
                f"`f`, `lag`, `dur` and `rate` can use `{leaf.detail[1]}` only if each row sets that value or keeps "
                "it, as in `x = ifelse(AMT > 0, theta*AMT, previous(x))`."
            )
        return value(node)

    keeps = on_branches(handed_on, lambda node: ONE if node is leaf else ZERO)

    def when_set(node: Node) -> Node:
        held = column(f"{leaf.detail[1]} {len(lagged)}")
        lagged[held] = Lagged(select(keeps, held, node), ZERO)
        return held

    [value] = substitute([handed_on], {leaf: ZERO})
    data = data_nodes([value])
    [value] = rewrite([value], lambda node: when_set(node) if node in data and node.op != "constant" else None)
    return select(when_set(ONE), value, 0)
