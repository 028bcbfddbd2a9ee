"""FOCEI's objective, as the standard errors, profiles and samples around its maximum use it."""

import numpy as np

from clinfit.engine.inference.focei.objective import FLAT_ENOUGH, Objective
from clinfit.engine.inference.point.log_likelihood import LogLikelihood, WithGradient


class ConditionalLikelihood(WithGradient):
    def __init__(self, objective: Objective) -> None:
        marginal = objective.climber.marginal
        self.objective, self.prepared, self.population = objective, marginal.prepared, marginal.population

    def __call__(self, point: np.ndarray) -> np.ndarray:
        return np.array(self.objective.near(point))

    def afresh(self, point: np.ndarray) -> np.ndarray:
        return np.array(self.objective(point))

    def scores(self, point: np.ndarray, basis: np.ndarray) -> np.ndarray:
        return basis.T @ self.objective.scores(point)

    def gradient(self, point: np.ndarray) -> np.ndarray:
        return self.objective.scores(point) @ self.objective.weights

    def slopes(self, point: np.ndarray, basis: np.ndarray) -> np.ndarray:
        if self.objective.has_exact_scores:
            return super().slopes(point, basis)
        return LogLikelihood.slopes(self, point, basis)

    def curvature(self, point: np.ndarray, basis: np.ndarray, step: float) -> np.ndarray:
        if self.objective.has_exact_scores:
            return super().curvature(point, basis, step)
        self.objective.scores(point)  # it learns how the modes move, which shortens each of the searches to come
        return LogLikelihood.curvature(self, point, basis, step)

    def climb(self, origin: np.ndarray, basis: np.ndarray, flat_enough: float = FLAT_ENOUGH) -> np.ndarray:
        return self.objective.climb(origin, basis, flat_enough)[0]
