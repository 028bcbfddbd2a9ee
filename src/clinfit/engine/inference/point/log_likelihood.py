"""A point method's objective, as everything that follows the search sees it."""

import math
from abc import ABC, abstractmethod

import numpy as np

from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.model.population import Population

_FLAT_ENOUGH = 2e-3  # a slope, by standard error
_HUGE_LOSS = 1e100


class LogLikelihood(ABC):
    """The log-likelihood at given coordinates. One thread uses it.

    A basis has columns that are each about one standard error long, and steps are in those units. Where a method makes
    separate fits at once, points and bases have a leading axis for the fit.
    """

    prepared: PreparedModel
    population: Population
    step = 0.1  # for second derivatives

    @abstractmethod
    def __call__(self, point: np.ndarray) -> np.ndarray:
        """The total, or minus infinity where there is none. It may follow the subjects' modes from the last point."""

    def afresh(self, point: np.ndarray) -> np.ndarray:
        """The total, whatever the last point was."""
        return self(point)

    def coarse(self) -> "LogLikelihood":
        """One with the same kinks and about the same curvature, which may be cheaper and have its peak elsewhere."""
        return self

    def slopes(self, point: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """The derivative along each column."""
        step = self.step / 10
        return np.array([self(point + move) - self(point - move) for move in step * basis.T]) / (2 * step)

    @abstractmethod
    def scores(self, point: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """Each independent subject's derivative along each column, by column and then by subject, in any order."""

    def case_weights(self) -> np.ndarray | float:
        """How many independent subjects each one in `scores` stands for."""
        return 1.0

    def curvature(self, point: np.ndarray, basis: np.ndarray, step: float) -> np.ndarray:
        """Minus the Hessian, by the columns of the basis."""
        moves, centre = step * basis.T, self(point)

        def bend(move: np.ndarray) -> np.ndarray:
            return (2 * centre - self(point + move) - self(point - move)) / step**2

        matrix = np.diag([bend(move) for move in moves])
        for i, j in zip(*np.tril_indices(len(moves), -1), strict=True):
            matrix[i, j] = matrix[j, i] = (bend(moves[i] + moves[j]) - matrix[i, i] - matrix[j, j]) / 2
        return np.nan_to_num(matrix, nan=0, posinf=0, neginf=0)

    def climb(self, origin: np.ndarray, basis: np.ndarray, flat_enough: float = _FLAT_ENOUGH) -> np.ndarray:
        """The highest point that moves along the columns reach."""
        from scipy.optimize import minimize

        def loss(shift: np.ndarray) -> tuple[float, np.ndarray]:
            point = origin + basis @ shift
            if not math.isfinite(height := float(self(point))):
                return _HUGE_LOSS, np.zeros(len(shift))
            return -height, -np.nan_to_num(self.slopes(point, basis), posinf=0, neginf=0)

        if not basis.shape[1]:
            return origin
        options = {"gtol": flat_enough, "ftol": 0, "maxiter": 200, "maxcor": 30}
        return origin + basis @ minimize(loss, np.zeros(basis.shape[1]), jac=True, method="L-BFGS-B", options=options).x


class WithGradient(LogLikelihood):
    """A log-likelihood whose gradient is exact, so that its Hessian takes two of those a coordinate."""

    @abstractmethod
    def gradient(self, point: np.ndarray) -> np.ndarray: ...

    def slopes(self, point: np.ndarray, basis: np.ndarray) -> np.ndarray:
        return np.einsum("...i,...ij->...j", self.gradient(point), basis)

    def curvature(self, point: np.ndarray, basis: np.ndarray, step: float) -> np.ndarray:
        matrix = np.zeros((*point.shape[:-1], basis.shape[-1], basis.shape[-1]))
        for place, column in enumerate(np.moveaxis(basis, -1, 0)):
            # Where the data say little, a standard error is too far to stand for a derivative.
            steps = step / np.maximum(np.abs(column).max(axis=-1, keepdims=True), 1)
            change = self.slopes(point - steps * column, basis) - self.slopes(point + steps * column, basis)
            matrix[..., place, :] = change / (2 * steps)
        return np.nan_to_num(matrix + np.swapaxes(matrix, -1, -2), nan=0, posinf=0, neginf=0) / 2
