"""Solving M x = r for a sparse matrix of nodes, with derivatives that reuse the factorisation.

Differentiating the factorisation itself would take more work and more registers. So the solve stays one node until it
is compiled, and its tangent is another solve with the same matrix: M dx = dr - dM x.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from clinfit.graph.matrices import Matrix, Vector, dot, lower_upper, solve_lower, solve_upper
from clinfit.graph.node import FUNCTIONS, ZERO, Function, Node, as_node, innermost, intern
from clinfit.graph.traversal import strong_components


def solver_of(matrix: Matrix) -> Callable[[Sequence[Node]], Vector]:
    """Lanes cannot pivot apart, so the diagonal must not vanish. Only forward mode can differentiate a solution."""
    links = [[j for j, entry in enumerate(row) if entry is not ZERO] for row in matrix]
    blocks = [_in_sparse_order(block, links) for block in strong_components(links)]
    diagonal = [_node("matrix", [matrix[i][j] for i in block for j in block]) for block in blocks]

    def solve(right: Sequence[Node]) -> Vector:
        solution = [ZERO] * len(right)
        for block, part in zip(blocks, diagonal, strict=True):
            system = _node("system", [part, *(right[i] - dot(matrix[i], solution) for i in block)])
            for i, unknown in zip(block, _unknowns(system), strict=True):
                solution[i] = unknown
        return solution

    return solve


def _in_sparse_order(block: list[int], links: list[list[int]]) -> list[int]:
    """An order of elimination that fills in few zeros: a hub, such as the blood among tissues, comes last."""
    rows = {i: set(links[i]).intersection(block) for i in block}
    order: list[int] = []
    while rows:
        order.append(pivot := min(rows, key=lambda i: len(rows[i]) * sum(i in row for row in rows.values())))
        filled = rows.pop(pivot)
        rows = {i: (row | filled) - {pivot} if pivot in row else row for i, row in rows.items()}
    return order


def _node(op: str, args: Sequence[Node]) -> Node:
    return intern(op, tuple(args), None, innermost(args))


def _rows(matrix: Node) -> Matrix:
    size = math.isqrt(len(matrix.args))
    return [list(matrix.args[row * size : (row + 1) * size]) for row in range(size)]


def _unknowns(system: Node) -> Vector:
    return [_node("unknown", [system, as_node(i)]) for i in range(len(system.args) - 1)]


def _system_tangent(system: Node, of_matrix: Node, *of_right: Node) -> Node:
    if of_matrix is not ZERO:
        unknowns = _unknowns(system)
        of_right = tuple(change - dot(row, unknowns) for change, row in zip(of_right, _rows(of_matrix), strict=True))
    return _node("system", [system.args[0], *of_right])


def _expanded(system: Node, place: Node) -> Node:
    """A matrix keeps its factors as its `detail`, and a system its solution, for the other unknowns."""
    matrix, *right = system.args
    matrix.detail = lower, upper = matrix.detail or lower_upper(_rows(matrix))
    system.detail = system.detail or solve_upper(upper, solve_lower(lower, right))
    return system.detail[int(place.detail)]


def _numpy_solution(entries: Any, *right: Any) -> Any:
    return np.linalg.solve(np.reshape(entries, (len(right), -1)), right)


FUNCTIONS["matrix"] = Function(lambda *entries: entries, tangent=lambda matrix, *changes: _node("matrix", changes))
FUNCTIONS["system"] = Function(_numpy_solution, tangent=_system_tangent)
FUNCTIONS["unknown"] = Function(
    lambda solution, place: solution[int(place)],
    expansion=_expanded,
    tangent=lambda unknown, system, _: _node("unknown", [system, unknown.args[1]]),
)
