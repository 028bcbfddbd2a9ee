"""Simulating a model that reads its own earlier responses, one row of every subject at a time."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from clinfit.engine.density.layout import Layout
from clinfit.engine.density.pointwise import Pointwise
from clinfit.engine.model.model import Model
from clinfit.engine.model.parameters import Block, Effect, Grouping, Parameter, Role
from clinfit.engine.model.responses import Response
from clinfit.graph import Node, substitute, symbols_in
from clinfit.graph.traversal import in_order
from clinfit.language.expressions import cell_reader, column
from clinfit.support.errors import ClinfitError
from clinfit.tables import Factor

Drawn = dict[Response, np.ndarray]


def fed_back(model: Model, responses: Sequence[Response]) -> list[Node]:
    """The columns that must follow these responses as they are drawn: their own, and the `previous` of them."""
    lagged, own = model.history.lagged, {column(response.column) for response in responses}

    def sources(leaf: Node) -> list[Node]:
        return symbols_in([lagged[leaf].value, lagged[leaf].first]) if leaf in lagged else []

    for leaf in symbols_in(in_order(lagged, sources), "level"):
        if column(leaf.detail[1][0]) in own:
            raise ClinfitError(
                f"A simulation cannot feed `{leaf.detail[1][1]}` to a later row. Code the response as numbers."
            )
    following = [leaf for leaf in lagged if own.intersection(in_order([leaf], sources))]
    carried = symbols_in(model.system.carried.values()) if model.system else []
    return following + [leaf for leaf in in_order([*following, *carried], sources) if leaf in own]


class ResponseFeedback:
    """Those columns change between calls of one kernel, so they enter it as effects do, with a level for each row."""

    def __init__(self, model: Model, outputs: Sequence[Node], leaves: Sequence[Node]) -> None:
        self.model, self.leaves, rows = model, leaves, np.arange(len(model.table))
        self._given = {leaf: cell_reader(model.table)(leaf) for leaf in leaves}
        effects = [Effect(str(leaf.detail[1]), " row", Parameter(" sd", Role.SD, None)) for leaf in leaves]
        by_row = Grouping(" row", Factor(rows, tuple(map(str, rows))), (Block(tuple(effects), {}),))

        def as_effects(nodes: Sequence[Node]) -> list[Node]:
            return substitute(nodes, {leaf: effect.symbol for leaf, effect in zip(leaves, effects, strict=True)})

        system = model.system and model.system.mapped(as_effects)
        fed = replace(model, groupings=[*model.groupings, by_row], system=system)
        self._pointwise = Pointwise(Layout(fed), as_effects(outputs))

    def given(self, name: str) -> np.ndarray | float:
        """A response's cells in the table. Those that no line draws, such as a baseline, stay for later rows."""
        return self._given.get(column(name), np.nan)

    def run(
        self,
        parameters: np.ndarray,
        effects: np.ndarray,
        draw: Callable[[np.ndarray], Drawn],
        rows_of: Callable[[Response], np.ndarray],
    ) -> tuple[np.ndarray, np.ndarray, Drawn]:
        """The outputs for these effects and for none, both after the responses that were drawn; and those."""
        table, drawn = self.model.table, Drawn()
        columns = {leaf: self._given[leaf].copy() for leaf in self.leaves}

        def outputs(own: np.ndarray) -> np.ndarray:
            return self._pointwise.at(parameters, np.concatenate([own, *(columns[leaf] for leaf in self.leaves)]))

        for rows in self.model.history.filling(table, columns):
            for response, values in draw(outputs(effects)).items():
                drawn.setdefault(response, values)[rows] = values[rows]
                if (cells := columns.get(column(response.column))) is not None:
                    own = rows[rows_of(response)[rows]]
                    cells[own] = values[own]
        return outputs(effects), outputs(0 * effects), drawn
