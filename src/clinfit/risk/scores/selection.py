"""Choosing terms and the strength of a penalty from the data."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from clinfit.risk.patients.design import Term
from clinfit.risk.regression.fitter import EXACT, Penalty, RegressionFit, WeightedRows, maximise
from clinfit.risk.regression.intervals import wald_reduction

# Too slight to change an AIC, but it keeps separated and collinear candidates comparable.
_STEADY = Penalty(ridge=1e-6)
_FAR = 8.0  # a change of logit beyond which Wald's approximation is a poor place to start
_CLOSE = 1.0  # a change of logit within which Wald's statistic is good enough for a plain case
_PLAIN = 0.8  # a term is plainly useless if its statistic is below this share of its cost in AIC
STRENGTHS = 31


class BackwardSearch:
    """Drops terms while AIC falls. It holds the last true fit, and estimates that may have moved on from it.

    A term's likelihood ratio is divided by its `inflation`, which allows for imputed values. Wald's statistic rules
    out most terms at each step, and only those that could be the best are refitted. At a rough tolerance, a term that
    is plainly useless goes on Wald's word, for as long as the coefficients stay close to the last true fit.
    """

    fit: RegressionFit
    beta: np.ndarray
    covariance: np.ndarray

    def __init__(
        self,
        sample: WeightedRows,
        terms: Sequence[Term],
        forced: Collection[Term],
        inflation: np.ndarray,
        start: np.ndarray | None,
        tolerance: float,
    ) -> None:
        self.sample, self.terms, self.inflation, self.tolerance = sample, terms, inflation, tolerance
        self.owns = np.zeros((len(terms), len(sample.columns)), bool)
        self.is_within = np.zeros((len(terms), len(terms)), bool)
        for index, term in enumerate(terms):
            self.owns[index, term.columns] = True
            if term.is_interaction:
                self.is_within[:, index] = [other.parts < term.parts for other in terms]
        self.firsts, self.sizes = self.owns.argmax(axis=1), self.owns.sum(axis=1)
        self.is_optional = np.array([term not in forced for term in terms], bool)
        self.is_in = np.ones(len(terms), bool)
        self._adopt(self._refit(self.is_in, start))

    def run(self) -> list[tuple[Term, float]]:
        """The terms dropped, each with its change in AIC."""
        return list(iter(self._drop_one, None))

    def _drop_one(self) -> tuple[Term, float] | None:
        free = np.flatnonzero(self.is_in & self.is_optional & ~(self.is_within @ self.is_in))
        if not len(free):
            return None
        wald, approximate = self._wald(free)
        costs, inflation = 2.0 * self.sizes[free], self.inflation[free]
        distance = np.abs(approximate - self.fit.beta) @ self.sample.reach + 1e-3
        best = (wald / inflation - costs).argmin()
        if self.tolerance > EXACT and distance[best] < _CLOSE and wald[best] / inflation[best] < _PLAIN * costs[best]:
            self._drop_without_refit(free[best], approximate[best])
            return self.terms[free[best]], wald[best] / inflation[best] - costs[best]
        if self.beta is not self.fit.beta:
            self._adopt(self._refit(self.is_in, self.beta))
            return self._drop_one()
        # Over a step that changes no logit by more than d, the likelihood's curvature falls by at most exp(-d).
        floors = wald * 2 * (np.expm1(-distance) + distance) / distance**2 / inflation - costs
        winner, change = None, 0.0
        for k in np.argsort(floors, kind="stable"):
            if floors[k] >= change:
                break
            rest = self.is_in & (np.arange(len(self.terms)) != free[k])
            reduced = self._refit(rest, approximate[k] if distance[k] < _FAR else None)
            if (tried := 2 * (self.fit.loglik - reduced.loglik) / inflation[k] - costs[k]) < change:
                winner, change = (free[k], reduced), float(tried)
        if winner is None:
            return None
        self.is_in[winner[0]] = False
        self._adopt(winner[1])
        return self.terms[winner[0]], change

    def _wald(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each term, Wald's statistic and the approximate coefficients without it."""
        firsts = self.firsts[free]
        scaled = self.beta[firsts] / self.covariance[firsts, firsts]
        wald, approximate = self.beta[firsts] * scaled, self.beta - scaled[:, None] * self.covariance[firsts]
        for k in np.flatnonzero(self.sizes[free] > 1):
            wald[k], approximate[k] = wald_reduction(self.beta, self.covariance, self.owns[free[k]])
        return wald, approximate

    def _drop_without_refit(self, index: int, beta: np.ndarray) -> None:
        self.is_in[index], self.beta = False, beta
        for column in self.terms[index].columns:
            row = self.covariance[column]
            self.covariance = self.covariance - row[:, None] * (row / row[column])

    def _adopt(self, fit: RegressionFit) -> None:
        self.fit, self.beta, self.covariance = fit, fit.beta, np.zeros((len(fit.beta), len(fit.beta)))
        self.covariance[fit.used[:, None], fit.used] = fit.covariance

    def _refit(self, is_in: np.ndarray, start: np.ndarray | None) -> RegressionFit:
        is_used = is_in @ self.owns
        is_used[0] = True
        fit = maximise(self.sample, np.flatnonzero(is_used), _STEADY, start, self.tolerance)
        return fit if fit.converged or start is None else self._refit(is_in, None)


def best_penalty(sample: WeightedRows, used: np.ndarray, kind: str, tolerance: float) -> RegressionFit:
    """The ridge or lasso fit with the lowest corrected AIC, from strong penalties down to weak ones."""
    fit = maximise(sample, used[:1], _STEADY)
    _, gradient, information = sample.derivatives(used, fit.beta)
    strongest, decades = (np.abs(gradient).max(), 3) if kind == "lasso" else (30 * information.diagonal().max(), 6)
    best, lowest, rows = fit, math.inf, sample.size
    for strength in np.geomspace(1, 10.0**-decades, STRENGTHS) * max(strongest, 1e-3):
        fit = maximise(sample, used, Penalty.of(kind, strength), fit.beta, tolerance)
        freedom = effective_parameters(fit)
        if freedom + 1 >= rows:
            break
        criterion = -2 * fit.loglik + 2 * freedom * rows / (rows - freedom - 1)
        if criterion < lowest:
            best, lowest = fit, criterion
    return best


def effective_parameters(fit: RegressionFit) -> float:
    if fit.penalty.lasso:
        return 1.0 + np.count_nonzero(fit.beta[1:])
    return len(fit.used) - fit.penalty.ridge * float((fit.whitener[:, 1:] ** 2).sum())
