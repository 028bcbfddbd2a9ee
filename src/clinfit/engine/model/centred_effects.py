"""Correlated effects on covariates, restated as effects on centred and decorrelated columns.

That is the same model, but its intercepts lie inside the data, and not at year 0 with a correlation of -0.9999.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clinfit.engine.model.parameters import Block, Parameter
from clinfit.graph import ONE, ZERO, Node
from clinfit.graph.functions import add_up, sqrt
from clinfit.graph.matrices import Matrix, dot

_COLLINEAR = 1e-6  # the share of a column that the earlier ones leave unexplained
_ROUNDING = 1e-13


@dataclass(frozen=True)
class CentredEffects:
    block: Block
    weights: np.ndarray  # the centred effects are these times the block's
    spreads: Mapping[Parameter, float]  # by sd, the root mean square of its centred effect's column

    def as_written(self, sds: np.ndarray) -> dict[Parameter, float]:
        """The block's sds and correlations, if the centred effects are independent with these sds."""
        root = np.linalg.inv(self.weights) * sds
        written = np.linalg.norm(root, axis=1)
        correlations = root @ root.T / np.outer(written, written)
        values = {effect.sd: float(sd) for effect, sd in zip(self.block.effects, written, strict=True)}
        return values | {parameter: float(correlations[place]) for place, parameter in self.block.correlations.items()}

    @cached_property
    def centred(self) -> dict[Parameter, Node]:
        """The centred effects' sds and correlations, as expressions of the block's."""
        effects, places = self.block.effects, range(len(self.block.effects))

        def covariance(i: int, j: int) -> Node:
            correlation = ONE if i == j else self.block.correlations[max(i, j), min(i, j)].symbol
            return effects[i].sd.symbol * effects[j].sd.symbol * correlation

        def centred(i: int, j: int) -> Node:
            weights = np.outer(self.weights[i], self.weights[j])
            return add_up(float(weights[a, b]) * covariance(a, b) for a in places for b in places if weights[a, b])

        sds = [sqrt(centred(i, i)) for i in places]
        nodes = {effect.sd: sd for effect, sd in zip(effects, sds, strict=True)}
        return nodes | {p: centred(i, j) / (sds[i] * sds[j]) for (i, j), p in self.block.correlations.items()}

    def written_factor(self, centred_factor: Matrix) -> Matrix:
        """The Cholesky factor of the block's covariance, from that of the centred effects, by Gram and Schmidt."""
        columns, factor, directions = list(zip(*centred_factor, strict=True)), [], list[list[Node]]()
        for weights in np.linalg.inv(self.weights).tolist():
            rest, row = [dot(weights, column) for column in columns], []
            for direction in directions:
                row.append(dot(rest, direction))
                rest = [entry - row[-1] * along for entry, along in zip(rest, direction, strict=True)]
            row.append(sqrt(dot(rest, rest)))
            directions.append([entry / row[-1] for entry in rest])
            factor.append(row + [ZERO] * (len(columns) - len(row)))
        return factor


def centre_effects(block: Block, values_of: Callable[[Node], np.ndarray]) -> CentredEffects | None:
    """A block's centred effects, or None if it has nothing to centre. `values_of` evaluates data on the rows used."""
    sds = [effect.sd for effect in block.effects]
    if len({sd.owner for sd in sds}) == len(sds):
        return None
    weights, spreads = np.eye(len(sds)), dict[Parameter, float]()
    for owner in dict.fromkeys(sd.owner for sd in sds):
        places = sorted((i for i, sd in enumerate(sds) if sd.owner == owner), key=lambda i: sds[i].design is not ONE)
        columns = np.array([values_of(sds[i].design) for i in places], dtype=float).T
        columns = columns[np.isfinite(columns).all(axis=1)]
        if len(columns) < len(places):
            return None
        triangle = np.linalg.qr(columns).R / np.sqrt(len(columns))
        sizes, diagonal = np.linalg.norm(triangle, axis=0), np.diag(triangle).copy()
        if (np.abs(diagonal) <= _COLLINEAR * sizes).any():
            return None
        triangle[np.abs(triangle) < _ROUNDING * sizes] = 0
        weights[np.ix_(places, places)] = triangle / diagonal[:, None]
        spreads |= {sds[i]: abs(float(entry)) for i, entry in zip(places, diagonal, strict=True)}
    return CentredEffects(block, weights, spreads)
