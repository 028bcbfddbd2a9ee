"""Random numbers inside a kernel, with a stream in each lane: L'Ecuyer's (1999) MRG32k3a, which is exact in doubles.

Drawing them outside, one at a time, would cost as much as the likelihood of a closed form.
"""

import math

import numpy as np

from clinfit.graph import Node
from clinfit.graph.elementary import polynomial
from clinfit.graph.functions import floor, log, multiply_out, select, sqrt
from clinfit.graph.matrices import Vector

STATE_SIZE = 6
_FIRST_MODULUS, _SECOND_MODULUS = 4294967087, 4294944443
_TAYLOR_TERMS = 11  # enough for every digit of a sine or cosine within a quarter turn of 0
_SINE = [(-1) ** k / math.factorial(2 * k + 1) for k in range(_TAYLOR_TERMS)]
_COSINE = [(-1) ** k / math.factorial(2 * k) for k in range(_TAYLOR_TERMS)]


def seeded_states(rng: np.random.Generator, lanes: int) -> np.ndarray:
    return rng.integers(1, _SECOND_MODULUS, STATE_SIZE * lanes).astype(float)


def _remainder(value: Node, modulus: int) -> Node:
    """The half keeps the quotient's rounding error away from whole numbers."""
    return value - floor((value + 0.5) / modulus) * modulus


class LaneRandom:
    """Each draw is a new node, and leaves in `state` the nodes from which the next one follows."""

    def __init__(self, state: Vector) -> None:
        self.state = state

    def uniform(self) -> Node:
        """Strictly between 0 and 1."""
        a0, a1, a2, b0, b1, b2 = self.state
        a3 = _remainder(1403580 * a1 - 810728 * a0, _FIRST_MODULUS)
        b3 = _remainder(527612 * b2 - 1370589 * b0, _SECOND_MODULUS)
        self.state = [a1, a2, a3, b1, b2, b3]
        return select(a3 > b3, a3 - b3, a3 - b3 + _FIRST_MODULUS) * (1 / (_FIRST_MODULUS + 1))

    def chi_square(self, freedom: int) -> Node:
        """`freedom` must be even."""
        return -2 * log(multiply_out(self.uniform() for _ in range(freedom // 2)))

    def normals(self, count: int) -> Vector:
        """By Box and Muller's method. The C library's sine would not vectorise."""
        values: Vector = []
        while len(values) < count:
            radius, half_angle = sqrt(self.chi_square(2)), math.pi * (self.uniform() - 0.5)
            sine, cosine = half_angle * polynomial(half_angle**2, _SINE), polynomial(half_angle**2, _COSINE)
            values += [radius * (cosine**2 - sine**2), radius * 2 * sine * cosine]
        return values[:count]
