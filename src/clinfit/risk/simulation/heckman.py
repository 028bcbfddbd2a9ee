"""Heckman's model for a binary outcome: one probit for who is operated on, one for what happens, correlated errors."""

import math

import numpy as np
from scipy.special import log_ndtr, ndtr, owens_t

MAX_STEPS = 60
MOST_CORRELATION = 0.99
_DAMPING = 1.0  # with no instrument, the scores say almost nothing of the correlation
_SMALLEST_CHANCE = 1e-14
_LOG_ROOT_2PI = math.log(2 * math.pi) / 2


def bivariate_normal(a: np.ndarray, b: np.ndarray, rho: np.ndarray) -> np.ndarray:
    """P(A < a, B < b) for standard normals of correlation rho, by Owen's formula."""
    a, b, spread = np.where(a == 0, 1e-12, a), np.where(b == 0, 1e-12, b), np.sqrt(1 - rho**2)
    wedges = owens_t(a, (b - rho * a) / (a * spread)) + owens_t(b, (a - rho * b) / (b * spread))
    return (ndtr(a) + ndtr(b) - (a * b < 0)) / 2 - wedges


class Heckman:
    """The parameters are the selection's coefficients, the outcome's, and the correlation on an unbounded scale."""

    def __init__(self, selectors: np.ndarray, columns: np.ndarray, outcome: np.ndarray, operated: np.ndarray) -> None:
        self.split, self.refused = len(selectors), selectors[:, ~operated]
        self.selectors, self.chosen, self.sign = selectors[:, operated], columns[:, operated], 2 * outcome[operated] - 1

    def scores(self, theta: np.ndarray) -> tuple[float, np.ndarray]:
        """The log-likelihood, and each patient's gradient."""
        gamma, beta, rho = theta[: self.split], theta[self.split : -1], MOST_CORRELATION * math.tanh(theta[-1])
        a, b, r = gamma @ self.selectors, self.sign * (beta @ self.chosen), self.sign * rho
        spread = math.sqrt(1 - rho**2)
        chance = np.maximum(bivariate_normal(a, b, r), _SMALLEST_CHANCE)
        by_a, by_b = _density(a) * ndtr((b - r * a) / spread), _density(b) * ndtr((a - r * b) / spread)
        by_rho = _density(a) * _density((b - r * a) / spread) / spread * (MOST_CORRELATION - rho**2 / MOST_CORRELATION)
        chosen = np.vstack([self.selectors * by_a, self.chosen * (self.sign * by_b), self.sign * by_rho]) / chance
        index = -gamma @ self.refused
        logs, refused = log_ndtr(index), np.zeros((len(theta), len(index)))
        refused[: self.split] = -self.refused * np.exp(-(index**2) / 2 - _LOG_ROOT_2PI - logs)
        return float(np.log(chance).sum() + logs.sum()), np.hstack([chosen, refused])

    def maximise(self, gamma: np.ndarray, beta: np.ndarray) -> np.ndarray:
        """The outcome's coefficients, searched for from no correlation, on axes that the first scores make round."""
        from scipy.optimize import minimize

        start = np.concatenate([gamma, beta, [0.0]])
        scores = self.scores(start)[1]
        axes = np.linalg.inv(np.linalg.cholesky(scores @ scores.T + _DAMPING * np.eye(len(start))))

        def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
            value, scores = self.scores(start + point @ axes)
            return -value, -axes @ scores.sum(axis=1)

        found = minimize(
            loss, np.zeros(len(start)), jac=True, method="BFGS", options={"gtol": 1e-3, "maxiter": MAX_STEPS}
        )
        return (start + found.x @ axes)[self.split : -1]


def _density(x: np.ndarray) -> np.ndarray:
    return np.exp(-(x**2) / 2 - _LOG_ROOT_2PI)
