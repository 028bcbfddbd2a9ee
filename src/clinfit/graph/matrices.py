"""Small matrices of nodes, unrolled. Zeros fold away, so a sparse matrix costs only its filled entries."""

from collections.abc import Sequence

from clinfit.graph.functions import add_up, sqrt
from clinfit.graph.node import ONE, ZERO, Node

Vector = list[Node]
Matrix = list[list[Node]]


def dot(a: Sequence[Node], b: Sequence[Node]) -> Node:
    """Over the length of the shorter, which suits rows of a triangle."""
    return add_up(x * y for x, y in zip(a, b, strict=False) if x is not ZERO)


def transposed(matrix: Matrix) -> Matrix:
    return [list(column) for column in zip(*matrix, strict=True)]


def identity(size: int) -> Matrix:
    return [[ONE if row == column else ZERO for column in range(size)] for row in range(size)]


def lower_pairs(size: int) -> list[tuple[int, int]]:
    """The (row, column) of a lower triangle's entries, in the order of `numpy.tril_indices`."""
    return [(row, column) for row in range(size) for column in range(row + 1)]


def lower_entries(matrix: Matrix) -> Vector:
    return [matrix[row][column] for row, column in lower_pairs(len(matrix))]


def block_diagonal(blocks: Sequence[Matrix]) -> Matrix:
    size, matrix = sum(map(len, blocks)), Matrix()
    for block in blocks:
        before, after = [ZERO] * len(matrix), [ZERO] * (size - len(matrix) - len(block))
        matrix += [[*before, *row, *after] for row in block]
    return matrix


def symmetric(lower_triangle: Sequence[Node], size: int) -> Matrix:
    entries = dict(zip(lower_pairs(size), lower_triangle, strict=True))
    return [[entries[max(row, column), min(row, column)] for column in range(size)] for row in range(size)]


def cholesky(matrix: Matrix) -> Matrix:
    """The lower factor L, with L L' the matrix."""
    factor = [[ZERO] * len(matrix) for _ in matrix]
    for row, column in lower_pairs(len(matrix)):
        rest = matrix[row][column] - dot(factor[row][:column], factor[column])
        factor[row][column] = sqrt(rest) if row == column else rest * (1 / factor[column][column])
    return factor


def solve_lower(factor: Matrix, right: Sequence[Node]) -> Vector:
    solution: Vector = []
    for row, value in enumerate(right):
        solution.append((value - dot(factor[row], solution)) * (1 / factor[row][row]))
    return solution


def solve_upper(factor: Matrix, right: Sequence[Node]) -> Vector:
    return solve_lower([row[::-1] for row in reversed(factor)], right[::-1])[::-1]


def lower_upper(matrix: Matrix) -> tuple[Matrix, Matrix]:
    """L and U with L U the matrix. Lanes cannot pivot apart, so the diagonal must not vanish."""
    lower, upper = identity(len(matrix)), [list(row) for row in matrix]
    for pivot in range(len(matrix)):
        for row in range(pivot + 1, len(matrix)):
            if upper[row][pivot] is ZERO:
                continue
            lower[row][pivot] = ratio = upper[row][pivot] * (1 / upper[pivot][pivot])
            upper[row] = [a - ratio * b for a, b in zip(upper[row], upper[pivot], strict=True)]
            upper[row][: pivot + 1] = [ZERO] * (pivot + 1)
    return lower, upper
