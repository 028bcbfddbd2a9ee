"""Simulating a model that reads its own responses: an earlier row's, or another line's on the same row."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from clinfit.engine.density.layout import Layout
from clinfit.engine.density.pointwise import Pointwise
from clinfit.engine.model.model import Model
from clinfit.engine.model.parameters import Block, Effect, Grouping, Parameter, Role
from clinfit.engine.model.responses import Response
from clinfit.graph import Node, substitute, symbols_in
from clinfit.graph.traversal import in_order
from clinfit.language.expressions import cell_reader, column, columns_in
from clinfit.support.errors import ClinfitError
from clinfit.tables import Factor

Drawn = dict[Response, np.ndarray]


def _other_responses(response: Response, nodes: Sequence[Node], responses: Sequence[Response]) -> list[Response]:
    """The lines of other columns that these nodes read."""
    read = set(columns_in(nodes)) - {response.column}
    return [other for other in responses if other.column in read]


def _inputs(model: Model, response: Response) -> list[Node]:
    nodes = response.law.nodes
    if model.system and symbols_in(nodes, "state"):
        return [*nodes, *replace(model.system, carried={}).nodes]
    return list(nodes)


def drawing_order(model: Model, responses: Sequence[Response]) -> list[list[Response]]:
    """The responses in stages, each after those that it reads on its own row."""
    for response in model.responses:
        inputs = _inputs(model, response)
        unfed = [response.rows, response.transform, *(inputs if response.follow_up else symbols_in(inputs, "level"))]
        for other in _other_responses(response, unfed, responses):
            raise response.source.left.error(
                f"This line cannot follow a simulated `{other.column}`. Simulate that with a model of its own first."
            )
    sorter = TopologicalSorter({each: _other_responses(each, _inputs(model, each), responses) for each in responses})
    try:
        sorter.prepare()
    except CycleError as error:
        raise error.args[1][0].source.left.error("Responses that read each other cannot be simulated.") from None
    stages = []
    while stage := sorter.get_ready():
        stages.append(list(stage))
        sorter.done(*stage)
    return stages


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
    same_row = [column(x.column) for each in responses for x in _other_responses(each, _inputs(model, each), responses)]
    return following + [leaf for leaf in in_order([*following, *carried, *same_row], sources) if leaf in own]


class ResponseFeedback:
    """Those columns change between calls of one kernel, so they enter it as effects do, with a level for each row."""

    def __init__(
        self, model: Model, outputs: Sequence[Node], leaves: Sequence[Node], stages: list[list[Response]]
    ) -> None:
        self.model, self.leaves, self._stages, rows = model, leaves, stages, np.arange(len(model.table))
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
        draw: Callable[[np.ndarray, Sequence[Response]], Drawn],
        rows_of: Callable[[Response], np.ndarray],
    ) -> tuple[np.ndarray, np.ndarray, Drawn]:
        """The outputs for these effects and for none, both after the responses that were drawn; and those."""
        table, drawn = self.model.table, Drawn()
        columns = {leaf: self._given[leaf].copy() for leaf in self.leaves}

        def outputs(own: np.ndarray) -> np.ndarray:
            return self._pointwise.at(parameters, np.concatenate([own, *(columns[leaf] for leaf in self.leaves)]))

        history, system = self.model.history, self.model.system
        is_stepwise = history.lagged or (system and system.carried)
        for rows in history.filling(table, columns) if is_stepwise else [np.arange(len(table))]:
            for stage in self._stages:
                for response, values in draw(outputs(effects), stage).items():
                    drawn.setdefault(response, values)[rows] = values[rows]
                    if (cells := columns.get(column(response.column))) is not None:
                        own = rows[rows_of(response)[rows]]
                        cells[own] = values[own]
        return outputs(effects), outputs(0 * effects), drawn
