"""The states of an ODE system that have a closed form: those that are linear, and that only such states feed.

Compartments that exchange are split into modes. Each mode is then a sum of polynomials times exponentials, found by
undetermined coefficients. That loses digits where two rates nearly meet, so a solution says whether it is sound.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import reduce
from itertools import combinations, zip_longest

from clinfit.engine.kinetics.linear import LARGEST_EXCHANGE, symmetric_eigen
from clinfit.engine.kinetics.system import TIME
from clinfit.graph import ONE, ZERO, Node, symbols_in
from clinfit.graph.affine import Affine, affine_forms
from clinfit.graph.elementary import polynomial
from clinfit.graph.functions import add_up, exp, frozen, maximum, select, sqrt
from clinfit.graph.matrices import Vector, dot
from clinfit.graph.traversal import nodes_under, strong_components

_LEAST_GAP = 1e-3  # between two rates, as a share of their sum; second derivatives lose its cube
_MOST_LOSS = 1e7
_LONGEST_CHAIN = 3  # of equal rates that feed another, since each divides by the gap again
_ROUNDING = 1e-15
_ABOUT_ZERO = 1e-6  # a comparison with less only guards a division or a logarithm

# A function of time: for each rate, the coefficients of the polynomial that multiplies exp(-rate * time).
Exponentials = dict[Node, Vector]


def _combined(weights: Vector, functions: list[Exponentials]) -> Exponentials:
    total: Exponentials = {}
    for weight, function in zip(weights, functions, strict=True):
        for rate, coefficients in function.items():
            pairs = list(zip_longest(total.get(rate, []), coefficients, fillvalue=ZERO))
            total[rate] = [so_far + weight * coefficient for so_far, coefficient in pairs]
    return {rate: terms for rate, terms in total.items() if any(term is not ZERO for term in terms)}


def _response(rate: Node, initial: Node, inflow: Exponentials) -> Exponentials:
    """The solution of y' = inflow - rate * y."""
    solution: Exponentials = {}
    for other, coefficients in inflow.items():
        if other is not rate:
            solution[other] = [ZERO] * (len(coefficients) + 1)
            for power in reversed(range(len(coefficients))):
                rest = coefficients[power] - (power + 1) * solution[other][power + 1]
                solution[other][power] = rest * (1 / (rate - other))
            solution[other].pop()
    free = initial - add_up(coefficients[0] for coefficients in solution.values())
    return solution | {rate: [free, *(term * (1 / power) for power, term in enumerate(inflow.get(rate, []), start=1))]}


@dataclass
class LinearSolution:
    """The linear states through one interval, by their number in the system."""

    functions: dict[int, Exponentials]
    has_distinct_rates: Node

    def at(self, number: int, time: Node) -> Node:
        value = add_up(polynomial(time, terms) * exp(-rate * time) for rate, terms in self.functions[number].items())
        # Rounding can leave an empty compartment just below zero, where a power of it has no value.
        is_noise = (value < 0) & (value > -_ROUNDING * self.size(number, ZERO))
        return value - frozen(select(is_noise, 2 * value, 0))

    def size(self, number: int, time: Node) -> Node:
        """What the state would be if none of its terms cancelled."""
        terms = self.functions[number].items()
        return frozen(add_up(polynomial(abs(time), list(map(abs, each))) * exp(-rate * time) for rate, each in terms))

    def time_scale(self, number: int, floor: Node) -> Node:
        """How long a state takes to change much, at first. A term counts for less the smaller it is beside the rest."""
        per_size = 1 / (self.size(number, ZERO) + floor)
        speeds = []
        for rate, terms in self.functions[number].items():
            if rate is not ZERO:
                areas = [math.factorial(power) * abs(term) for power, term in enumerate(terms)]
                reach = polynomial(1 / (abs(rate) + 1e-10), areas)
                speeds.append(rate**4 * select(reach * per_size < 1, reach * per_size, 1))
        return frozen(1 / sqrt(sqrt(add_up(speeds))))


def solve_linear(blocks: list[list[int]], states: Vector, slopes: Vector, initial: Vector) -> LinearSolution:
    """`blocks` are those of `linear_blocks`. The slopes of their states may not read the time."""
    numbers = [number for block in blocks for number in block]
    forms = dict(zip(numbers, _forms([slopes[number] for number in numbers], states), strict=True))
    functions: dict[int, Exponentials] = {}
    losses: dict[int, Node] = {}  # how many times larger than a state its terms may be, from the gaps between rates
    distinct = ONE
    for block in blocks:
        matrix = [[forms[row].get(states[column], ZERO) for column in block] for row in block]
        rates, to_modes, from_modes = _modes(matrix)
        inflows = [
            _combined(
                [forms[row].get(ONE, ZERO), *(forms[row].get(states[source], ZERO) for source in functions)],
                [{ZERO: [ONE]}, *functions.values()],
            )
            for row in block
        ]
        sources = [source for source in functions if any(states[source] in forms[row] for row in block)]
        modes, loss = [], ONE
        for rate, weights in zip(rates, to_modes, strict=True):
            inflow = _combined(weights, inflows)
            modes.append(_response(rate, dot(weights, [initial[number] for number in block]), inflow))
            for other in (other for other in inflow if other is not rate):
                closeness = frozen((abs(rate) + abs(other)) / abs(rate - other))
                distinct &= closeness < 1 / _LEAST_GAP
                loss = maximum(loss, closeness ** len(inflow[other]))
        loss *= reduce(maximum, (losses[source] for source in sources), ONE)
        losses |= dict.fromkeys(block, loss)
        distinct &= loss < _MOST_LOSS
        functions |= {number: _combined(row, modes) for number, row in zip(block, from_modes, strict=True)}
    return LinearSolution(functions, distinct)


def _forms(slopes: Vector, states: Vector) -> list[Affine]:
    return [form or {} for form in affine_forms(slopes, states)]


def _modes(matrix: list[Vector]) -> tuple[Vector, list[Vector], list[Vector]]:
    """The rates of decay, and the matrices to and from the modes. Scaling each amount makes the matrix symmetric."""
    places = range(len(matrix))
    scales = [ONE, *(sqrt(matrix[i][0] / matrix[0][i]) for i in places[1:])]
    symmetric = [
        [-matrix[min(i, j)][max(i, j)] * (ONE if i == j else scales[max(i, j)]) for j in places] for i in places
    ]
    rates, vectors = symmetric_eigen(symmetric)
    to_modes = [[vectors[i][mode] * (1 / scales[i]) for i in places] for mode in places]
    return rates, to_modes, [[entry * scale for entry in row] for row, scale in zip(vectors, scales, strict=True)]


def linear_blocks(states: Vector, slopes: Vector, switches: Collection[Node]) -> list[list[int]]:
    """The numbers of the states to solve in closed form, in groups that exchange, each after those that feed it.

    A group's first state is its centre. The `switches` are comparisons of the time that hold still over an interval.
    """
    forms = affine_forms(slopes, states, varying=[TIME], fixed=switches)
    feeds = [[states.index(state) for state in symbols_in([slope], "state")] for slope in slopes]
    thresholded = _thresholded(slopes)
    blocks: list[list[int]] = []
    repeats: dict[int, dict[Node, int]] = {}  # how often each rate has been met on the way to a state
    for block in strong_components(feeds):
        sources = {source for number in block for source in feeds[number]} - set(block)
        if not sources <= repeats.keys() or any(states[i] in thresholded for i in block):
            continue
        rows = {states[number]: form for number in block if (form := forms[number]) is not None}
        if len(rows) < len(block) or (centre := _centre(rows)) is None:
            continue
        met = {rate: max(repeats[s].get(rate, 0) for s in sources) for source in sources for rate in repeats[source]}
        own = rows[centre].get(centre, ZERO) if len(block) == 1 else centre
        if all(count <= _LONGEST_CHAIN for rate, count in met.items() if rate is not own):
            blocks.append(sorted(block, key=lambda number: states[number] is not centre))
            repeats |= dict.fromkeys(block, met | {own: met.get(own, 0) + 1})
    return blocks


def _thresholded(slopes: Vector) -> list[Node]:
    """The states that a slope compares with a level. Their own steps keep the solver from passing over a crossing."""
    comparisons = [node for node in nodes_under(slopes) if node.op in ("less", "at_most", "min", "max")]
    levels = [c for c in comparisons if not any(a.op == "constant" and abs(a.detail) <= _ABOUT_ZERO for a in c.args)]
    return symbols_in(levels, "state")


def _centre(rows: dict[Node, Affine]) -> Node | None:
    """The state that alone exchanges with each of the others, in a way that does not oscillate, if there is one."""
    for centre in rows if len(rows) <= LARGEST_EXCHANGE else ():
        others = [state for state in rows if state is not centre]
        if not any(a in rows[b] or b in rows[a] for a, b in combinations(others, 2)):
            products = [rows[centre].get(state, ZERO) * rows[state].get(centre, ZERO) for state in others]
            return centre if all(_sign(product) > 0 for product in products) else None
    return None


def _sign(node: Node) -> float:
    """A product's sign, if its parameters are positive."""
    if node.op in ("mul", "div"):
        return _sign(node.args[0]) * _sign(node.args[1])
    return -_sign(node.args[0]) if node.op == "neg" else node.detail if node.op == "constant" else 1
