"""Closed forms for one, two and three compartments, with or without a depot.

Disposition splits into modes that decay on their own, each at one of the familiar rates alpha, beta and gamma.
No step divides by a difference of rates that may be small, so values and gradients hold when rates coincide.
"""

import math
from itertools import chain, combinations

from clinfit.engine.kinetics.system import peripherals_of
from clinfit.graph import ONE, ZERO, Node
from clinfit.graph.elementary import polynomial
from clinfit.graph.functions import add_up, any_of, exp, maximum, minimum, select, sqrt
from clinfit.graph.loops import remembered, seldom
from clinfit.graph.matrices import Matrix, Vector, dot, identity, transposed
from clinfit.graph.node import Loop

_SERIES_BELOW = 1e-3
_SWEEPS = {1: 0, 2: 1, 3: 5}  # Jacobi's method is exact in one rotation for two compartments, and quadratic for three
LARGEST_EXCHANGE = max(_SWEEPS)


def exponential_gap(a: Node, b: Node, time: Node) -> Node:
    """(exp(-a t) - exp(-b t)) / (b - a), which tends to t exp(-a t) as b meets a."""
    gap, decayed = (b - a) * time, exp(-a * time)

    def series(gap: Node, decayed: Node, time: Node) -> Node:
        return time * decayed * polynomial(gap, (1, -1 / 2, 1 / 6, -1 / 24))

    return seldom(abs(gap) < _SERIES_BELOW, series, (gap, decayed, time), (decayed - exp(-b * time)) / (b - a))


def symmetric_eigen(matrix: Matrix) -> tuple[Vector, Matrix]:
    """A symmetric matrix's eigenvalues, and its eigenvectors as columns.

    The cubic formula would be shorter, but loses its digits and its gradient as two roots meet.
    """
    size = len(matrix)
    a, vectors = [list(row) for row in matrix], identity(size)
    for p, q in list(combinations(range(size), 2)) * _SWEEPS[size]:
        half_gap = 0.5 * (a[q][q] - a[p][p])
        radius = sqrt(half_gap**2 + a[p][q] ** 2 + 1e-200)
        tangent = a[p][q] / (half_gap + select(half_gap < 0, -radius, radius))
        cosine = 1 / sqrt(1 + tangent**2)
        sine = tangent * cosine
        others = [r for r in range(size) if r not in (p, q)]
        for row in [*vectors, *(a[r] for r in others)]:
            row[p], row[q] = cosine * row[p] - sine * row[q], sine * row[p] + cosine * row[q]
        for r in others:
            a[p][r], a[q][r] = a[r][p], a[r][q]
        a[p][p], a[q][q] = a[p][p] - tangent * a[p][q], a[q][q] + tangent * a[p][q]
        a[p][q] = a[q][p] = ZERO
    return [a[i][i] for i in range(size)], vectors


def _eigen_over(events: Loop, matrix: Matrix) -> tuple[Vector, Matrix]:
    """`symmetric_eigen`, worked out again only when the matrix changes. It would be most of an event's work."""
    size = len(matrix)

    def as_rows(entries: Vector) -> Matrix:
        return [entries[first : first + size] for first in range(0, len(entries), size)]

    def decomposed(entries: Vector) -> Vector:
        values, vectors = symmetric_eigen(as_rows(entries))
        return [*values, *chain(*vectors)]

    values, *vectors = as_rows(remembered(decomposed, list(chain(*matrix)), events))
    return values, vectors


class LinearModel:
    """A state is the depot's amount, if there is a depot, and then the disposition.

    With `in_modes` the disposition is held as each mode's response to what has entered the central compartment, which
    is the cheapest to advance. It needs constant parameters and no drug put straight into a peripheral compartment.
    """

    def __init__(self, pk: dict[str, Node], in_modes: bool, events: Loop | None = None) -> None:
        self.ka = pk.get("ka")
        self.in_modes = in_modes
        self.first = int(self.ka is not None)  # where the disposition begins in a state
        peripherals = peripherals_of(pk)
        size = 1 + len(peripherals)
        # Dividing each amount by the root of its relative volume makes the matrix of rates symmetric.
        scales = [ONE, *(sqrt(volume / pk["v"]) for _, volume in peripherals)]
        matrix = [[ZERO] * size for _ in range(size)]
        matrix[0][0] = (pk["cl"] + add_up(flow for flow, _ in peripherals)) / pk["v"]
        for i, (flow, volume) in enumerate(peripherals, start=1):
            matrix[i][i] = flow / volume
            matrix[0][i] = matrix[i][0] = -flow / (pk["v"] * scales[i])
        self.rates, vectors = _eigen_over(events, matrix) if events and size > 2 else symmetric_eigen(matrix)
        self._to_modes = transposed(
            [[entry / scale for entry in row] for row, scale in zip(vectors, scales, strict=True)]
        )
        self._from_modes = [[entry * scale for entry in row] for row, scale in zip(vectors, scales, strict=True)]
        if in_modes:
            self._from_modes = [[a * b for a, b in zip(row, vectors[0], strict=True)] for row in self._from_modes]
            self._to_modes = [[ONE] + [ZERO] * (size - 1) for _ in range(size)]

    def _modes(self, amounts: Vector) -> Vector:
        return [dot(row, amounts[self.first :]) for row in self._to_modes]

    def _amounts(self, state: Vector) -> Vector:
        return state[: self.first] + [dot(row, state[self.first :]) for row in self._from_modes]

    def state_of(self, amounts: Vector) -> Vector:
        return amounts[: self.first] + self._modes(amounts) if self.in_modes else amounts

    def amounts(self, state: Vector) -> Vector:
        return self._amounts(state) if self.in_modes else state

    def advance(self, state: Vector, infusions: Vector, time: Node) -> Vector:
        """The state after `time`, with constant rates of infusion into each compartment."""
        modes = state[self.first :] if self.in_modes else self._modes(state)
        inputs = self._modes(infusions)
        later = []
        for rate, mode, infused, (share, *_) in zip(self.rates, modes, inputs, self._to_modes, strict=True):
            filled = exponential_gap(ZERO, rate, time)
            mode = mode * exp(-rate * time) + infused * filled
            if self.ka is not None:
                absorbed = (self.ka * state[0] - infusions[0]) * exponential_gap(rate, self.ka, time)
                mode += share * (absorbed + infusions[0] * filled)
            later.append(mode)
        if self.ka is not None:
            later.insert(0, state[0] * exp(-self.ka * time) + infusions[0] * exponential_gap(ZERO, self.ka, time))
        return later if self.in_modes else self._amounts(later)


def fault_if_negative(values: list[Node]) -> Node:
    """NaN where a clearance, volume, rate or lag is below zero, which rejects the draw; else 0."""
    return select(any_of(~(value >= 0) for value in values if value.op != "exp"), math.nan, 0)


def after_one_dose(pk: dict[str, Node], amount: Node, time: Node, duration: Node | None) -> Node:
    """The central concentration at `time` after a dose into the first compartment, infused over any `duration`."""
    model = LinearModel(pk, in_modes=True)
    nothing = [ZERO] * (model.first + len(model.rates))
    if duration is None:
        state = model.advance(model.state_of([amount, *nothing[1:]]), nothing, time)
    else:
        state = model.advance(nothing, [amount / duration, *nothing[1:]], minimum(time, duration))
        state = model.advance(state, nothing, maximum(time - duration, 0))
    return select(time < 0, 0, model.amounts(state)[model.first] / pk["v"]) + fault_if_negative(list(pk.values()))
