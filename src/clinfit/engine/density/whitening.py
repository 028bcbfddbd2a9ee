"""Group effects in coordinates that are close to independent standard normals, whatever the population.

Approximate a subject's likelihood in its effects by a Gaussian with precision H and linear term h. With W the effects'
covariance and P = H + inv(W) = L L', the effects are inv(P) h + inv(L') z. This is an exact change of variables for any
H and h: non-centred for a subject with few data and centred for one with many. A poor H costs speed, never correctness.
"""

from dataclasses import dataclass

from clinfit.graph import Node
from clinfit.graph.functions import add_up, log, multiply_out
from clinfit.graph.matrices import (
    Matrix,
    Vector,
    block_diagonal,
    cholesky,
    dot,
    identity,
    lower_pairs,
    solve_lower,
    solve_upper,
    symmetric,
    transposed,
)

_FACTORS_A_LOG = 6  # a longer product could overflow


def log_product(values: Vector) -> Node:
    return add_up(log(multiply_out(values[i : i + _FACTORS_A_LOG])) for i in range(0, len(values), _FACTORS_A_LOG))


def _precision(factor: Matrix) -> Matrix:
    """The inverse of L L', from L."""
    columns = [solve_lower(factor, unit) for unit in identity(len(factor))]
    return symmetric([dot(columns[i], columns[j]) for i, j in lower_pairs(len(factor))], len(factor))


@dataclass(frozen=True)
class EffectPrior:
    """A normal distribution of mean 0, from the Cholesky factors of its covariance's diagonal blocks."""

    precision: Matrix
    log_normaliser: Node

    @classmethod
    def of(cls, factors: list[Matrix]) -> "EffectPrior":
        precision = block_diagonal(list(map(_precision, factors)))
        return cls(precision, add_up(log(factor[i][i]) for factor in factors for i in range(len(factor))))

    def pull(self, effects: Vector) -> Vector:
        return [dot(row, effects) for row in self.precision]

    def log_density(self, effects: Vector) -> Node:
        return -0.5 * dot(effects, self.pull(effects)) - self.log_normaliser

    def posterior_factor(self, information: Matrix) -> Matrix:
        pairs = zip(information, self.precision, strict=True)
        return cholesky([[a + b for a, b in zip(*rows, strict=True)] for rows in pairs])

    def whiten(self, information: Matrix, linear: Vector, z: Vector) -> tuple[Vector, Node]:
        """The effects, and the log density of z under the prior."""
        factor = self.posterior_factor(information)
        effects = solve_transposed(factor, [a + b for a, b in zip(solve_lower(factor, linear), z, strict=True)])
        return effects, self.log_density(effects) - log_determinant(factor)

    def coordinates_of(self, information: Matrix, linear: Vector, effects: Vector) -> Vector:
        """The z at which `whiten` gives these effects."""
        factor = self.posterior_factor(information)
        pairs = zip(transposed(factor), solve_lower(factor, linear), strict=True)
        return [dot(column, effects) - centre for column, centre in pairs]


def solve_transposed(factor: Matrix, right: Vector) -> Vector:
    return solve_upper(transposed(factor), right)


def log_determinant(factor: Matrix) -> Node:
    return log_product([row[i] for i, row in enumerate(factor)])
