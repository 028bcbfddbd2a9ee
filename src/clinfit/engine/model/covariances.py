"""The correlation and covariance matrices of group effects."""

from collections.abc import Callable, Sequence

import numpy as np

from clinfit.engine.model.model import Model, at_parameters
from clinfit.engine.model.parameters import Block, Grouping, Parameter
from clinfit.graph import ONE, ZERO, Node
from clinfit.graph.functions import sqrt
from clinfit.graph.matrices import Matrix, dot
from clinfit.support.errors import ClinfitError


def given_entry(parameter: Parameter, explained: Node, pivot: Node, room: Node) -> Node:
    return (parameter.given - explained) / pivot


def correlation_factor(block: Block, entry: Callable[[Parameter, Node, Node, Node], Node] = given_entry) -> Matrix:
    """The Cholesky factor of a block's correlation matrix, row by row.

    `entry(parameter, explained, pivot, room)` gives each entry below the diagonal. The correlation is
    `explained + entry * pivot`, and the entry must be smaller than `room` for the matrix to stay positive definite.
    """
    size = len(block.effects)
    factor = [[ZERO] * size for _ in range(size)]
    for row in range(size):
        room = ONE
        for column in range(row):
            explained = dot(factor[row][:column], factor[column])
            factor[row][column] = entry(block.correlations[row, column], explained, factor[column][column], room)
            room = sqrt(room**2 - factor[row][column] ** 2)
        factor[row][row] = room
    return factor


def covariance_root(model: Model, blocks: Sequence[Block], parameters: np.ndarray) -> np.ndarray:
    """The Cholesky factor of the covariance of these blocks' effects. Leading axes are those of `parameters`."""
    size = sum(len(block.effects) for block in blocks)
    root, start = np.zeros((*parameters.shape[:-1], size, size)), 0
    for block in blocks:
        rows, stop = zip(block.effects, correlation_factor(block), strict=True), start + len(block.effects)
        entries = at_parameters([e.sd.given * entry for e, row in rows for entry in row], model, parameters)
        root[..., start:stop, start:stop] = entries.reshape(*entries.shape[:-1], stop - start, -1)
        start = stop
    return root


def effect_covariance(model: Model, groupings: Sequence[Grouping], parameters: np.ndarray) -> np.ndarray:
    """The covariance of these groupings' effects, one after another."""
    root = covariance_root(model, [block for grouping in groupings for block in grouping.blocks], parameters)
    return root @ root.swapaxes(-1, -2)


def check_fixed_correlations(model: Model) -> None:
    for block in model.blocks:
        own = list(block.correlations.values())
        free = [parameter for parameter in own if parameter.fixed is None]
        others = (list(other.correlations.values()) for other in model.blocks)
        if len(set(free)) < len(free) or any(set(free) & set(other) and other != own for other in others):
            raise ClinfitError(f"The block of `{free[0].name}` must share all its correlations, in order, or none.")
        factor = correlation_factor(block)
        if any(row[i].op == "constant" and not row[i].detail > 0 for i, row in enumerate(factor)):
            names = ", ".join(f"`{p.name}`" for p in block.correlations.values() if p.fixed is not None)
            raise ClinfitError(f"No correlation matrix has the values given for {names}.")
