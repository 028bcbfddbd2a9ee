"""Case weights. Under `weight(y) = w`, each row of `y` counts as `w` rows that are alike."""

from dataclasses import replace

import numpy as np

from clinfit.engine.model.responses import Response
from clinfit.engine.model.scope import ModelScope
from clinfit.graph import ONE
from clinfit.language import Statement, data_values
from clinfit.language.expressions import data_node
from clinfit.support.errors import did_you_mean
from clinfit.tables import Table


def with_weights(
    responses: list[Response], lines: list[Statement], scope: ModelScope, is_scored: bool
) -> list[Response]:
    """The responses with the weights that these lines give. Rows that are only predicted or simulated need none."""
    for line in lines if is_scored else []:
        [name] = line.left.args
        own = [response for response in responses if scope.table.find(name.text) in _columns(response, scope.table)]
        if not own:
            nearest = did_you_mean(name.text, [response.column for response in responses])
            raise name.error(f"`{name.text}` is not a response.{nearest}")
        if own[0].weight is not ONE:
            raise line.left.error(f"`{name.text}` has two weights. Keep one of the two lines.")
        weight = data_node(line.right, scope)
        responses = [replace(response, weight=weight) if response in own else response for response in responses]
        if (data_values([weight], scope.table)[0] % 1 > 0).any():
            scope.notes.append(
                "A weight counts its row that many times, so the intervals narrow as the weights grow. For sampling "
                "weights, use --method ml --errors sandwich; for precisions, write `normal(mu, sigma/sqrt(w))`."
            )
    return responses


def _columns(response: Response, table: Table) -> set[str]:
    left = response.source.left
    names = (left.args[0] if left.kind == "rows" else left).names()
    return {column for name in names if (column := table.find(name.text))}


def counted_rows(response: Response, rows: np.ndarray, table: Table) -> np.ndarray:
    """The given rows that have a weight above 0. A missing or negative weight is refused."""
    [weight] = data_values([response.weight], table)
    for row in np.flatnonzero(rows & ~(np.isfinite(weight) & (weight >= 0)))[:1]:
        found = "missing" if np.isnan(weight[row]) else f"{weight[row]:g}"
        raise response.source.left.error(f"The weight is {found} in {table.row_name(row)}, and must be 0 or more.")
    return rows & (weight > 0)
