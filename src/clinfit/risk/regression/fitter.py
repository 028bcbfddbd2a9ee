"""Fitting a logistic or a Cox regression."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from clinfit.risk.regression.logistic import add_combination
from clinfit.risk.regression.newton import CONVERGED, UNBOUNDED, add_likelihood, newton
from clinfit.risk.regression.risk_sets import RiskSets

EXACT = 1e-13  # twice the log-likelihood that may be left to gain, for a fit that is reported
ROUGH = 1e-2  # enough for a resample: the last step, which is still taken, leaves about the square of this
COLLINEAR = 1e-10  # the share of a column's sum of squares that the columns before it leave unexplained
PILOT_ROWS = 30_000
SLIGHT_LEVERAGE = 0.01  # the most that one row may add to a column's information, if a nearby fit is to share that


@dataclass(frozen=True)
class WeightedRows:
    """The data of one fit. `columns[0]` is the intercept, and the columns may run on past the end of `outcome`."""

    columns: np.ndarray  # column by row
    outcome: np.ndarray
    weight: np.ndarray
    offset: np.ndarray
    reach: np.ndarray  # a bound on each column's absolute values
    risk_sets: RiskSets | None = None  # for a Cox regression

    @classmethod
    def of(
        cls,
        columns: np.ndarray,
        outcome: np.ndarray,
        weight: np.ndarray | None = None,
        offset: np.ndarray | None = None,
    ) -> "WeightedRows":
        columns = np.ascontiguousarray(columns, float)
        weight = np.ones(len(outcome)) if weight is None else weight
        offset = np.zeros(len(outcome)) if offset is None else offset
        # One kind of array for every caller means one compilation.
        outcome, weight, offset = (np.require(vector, float, ["C", "W"]) for vector in (outcome, weight, offset))
        reach = np.maximum(columns.max(axis=1, initial=0), -columns.min(axis=1, initial=0))
        return cls(columns, outcome, weight, offset, reach)

    @property
    def all_columns(self) -> np.ndarray:
        return np.arange(len(self.columns))

    def weighted(self, weight: np.ndarray) -> "WeightedRows":
        return replace(self, weight=weight)

    def take(self, rows: np.ndarray) -> "WeightedRows":
        vectors = (self.outcome[rows], self.weight[rows], self.offset[rows])
        sets = None if self.risk_sets is None else self.risk_sets.take(rows)
        return WeightedRows(self.columns.take(rows, axis=1), *vectors, self.reach, sets)

    @property
    def size(self) -> float:
        """How many patients inform the fit. In a Cox regression those are the events."""
        return self.weight.sum() if self.risk_sets is None else weighted_sum(self.weight, self.outcome)

    def predictor(self, beta: np.ndarray) -> np.ndarray:
        """The linear predictor, given a coefficient for every column."""
        used, total = np.flatnonzero(beta), self.offset.copy()
        add_combination(self.columns, used, beta[used], 0, total)
        return total.round(10, out=total)  # vector code rounds its last few rows differently, which would break ties

    def derivatives(self, used: np.ndarray, beta: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The unpenalised log-likelihood, gradient and information in the columns `used`."""
        size = len(used)
        gradient, information = np.zeros(size + 2), np.zeros((size + 2, size + 2))
        rows = (self.columns, self.outcome, self.weight, self.offset, self.risk_sets)
        value = add_likelihood(*rows, used, beta[used], np.empty((0, 0)), gradient, information)
        return value, gradient[:size], symmetric(information[:size, :size])

    def products(self, used: np.ndarray) -> np.ndarray:
        """The weighted sums of squares and products of the columns `used`."""
        level = replace(self, offset=np.zeros(len(self.outcome)), risk_sets=None)
        return 4 * level.derivatives(used, np.zeros(len(self.columns)))[2]


class Penalty(NamedTuple):
    """Taken from the log-likelihood: ridge * sum(b^2) / 2 + lasso * sum(|b|), or Firth's -log(det(information)) / 2."""

    ridge: float = 0.0
    lasso: float = 0.0
    firth: bool = False

    @classmethod
    def of(cls, kind: str, strength: float) -> "Penalty":
        return cls(lasso=float(strength)) if kind == "lasso" else cls(ridge=float(strength))

    @property
    def name(self) -> str:
        return "firth" if self.firth else "lasso" if self.lasso else "ridge" if self.ridge else "none"


NO_PENALTY = Penalty()
FIRTH = Penalty(firth=True)
FINITE = Penalty(ridge=1e-9)  # too slight to show in a likelihood ratio, yet every fit with it has a maximum


@dataclass(frozen=True)
class RegressionFit:
    beta: np.ndarray  # one for every column of the sample; zero where not used
    used: np.ndarray
    penalty: Penalty
    status: int
    objective: float  # the penalised log-likelihood
    loglik: float
    whitener: np.ndarray  # the inverse Cholesky factor of the information
    last_step: np.ndarray  # when the data are separated, this points to infinity
    held_slope: float  # of the profile likelihood, along the coefficient that was held

    @property
    def converged(self) -> bool:
        return self.status == CONVERGED

    @cached_property
    def covariance(self) -> np.ndarray:
        """The covariance of the coefficients in `used`."""
        return self.whitener.T @ self.whitener

    @cached_property
    def information(self) -> np.ndarray:
        return np.linalg.inv(self.covariance)

    def guide_for(self, sample: WeightedRows, used: np.ndarray, penalty: Penalty) -> np.ndarray | None:
        """This fit's information, where a fit of those columns to much the same rows will have much the same."""
        if not self.converged or self.penalty != NO_PENALTY or penalty not in (NO_PENALTY, FINITE):
            return None
        if not np.array_equal(used, self.used):
            return None
        is_slight = sample.reach[used] ** 2 < SLIGHT_LEVERAGE * self.information.diagonal()
        return self.information if is_slight.all() else None


def maximise(
    sample: WeightedRows,
    used: np.ndarray,
    penalty: Penalty = NO_PENALTY,
    start: np.ndarray | None = None,
    tolerance: float = EXACT,
    held: np.ndarray | None = None,
    near: RegressionFit | None = None,
) -> RegressionFit:
    """One run of Newton's method. `held` marks the members of `used` that stay at their start.

    Given a fit `near` this one, the result is quicker, but may have that fit's covariance and not its own.
    """
    guide = near.guide_for(sample, used, penalty) if near else None
    if start is None:
        start = _first_guess(sample, used, penalty)
    found = start[used]
    held = np.zeros(len(used), bool) if held is None else held
    rows = (sample.columns, sample.outcome, sample.weight, sample.offset, sample.risk_sets, sample.reach)
    outcome = newton(*rows, used, found, held, *penalty, tolerance, np.empty((0, 0)) if guide is None else guide)
    beta = np.zeros(len(start))
    beta[used] = found
    return RegressionFit(beta, used, penalty, *outcome)


def estimate(
    sample: WeightedRows,
    used: np.ndarray,
    penalty: Penalty = NO_PENALTY,
    start: np.ndarray | None = None,
    tolerance: float = EXACT,
    near: RegressionFit | None = None,
) -> RegressionFit:
    """A finite fit to any sample: collinear columns are left out, and separated data get Firth's penalty."""
    fit = maximise(sample, used, penalty, start, tolerance, near=near)
    if fit.converged:
        return fit
    if fit.status != UNBOUNDED:
        used = used[~np.isin(used, list(collinear_columns(sample, used)))]
        fit = maximise(sample, used, penalty, None, tolerance)
    return fit if fit.converged else maximise(sample, used, FIRTH, None, tolerance)


def collinear_columns(sample: WeightedRows, used: np.ndarray) -> dict[int, list[int]]:
    """Each column that is a combination of earlier ones, with the columns that it is made of."""
    products = sample.products(used)
    left = products.copy()
    kept: list[int] = []
    collinear = {}
    for j, column in enumerate(used):
        if left[j, j] > COLLINEAR * products[j, j]:
            left -= np.outer(left[j], left[j] / left[j, j])
            kept.append(j)
        else:
            parts = np.linalg.solve(products[np.ix_(kept, kept)], products[kept, j])
            matters = parts**2 * products.diagonal()[kept] > COLLINEAR * products[j, j]
            collinear[int(column)] = used[kept][matters].tolist()
    return collinear


def _first_guess(sample: WeightedRows, used: np.ndarray, penalty: Penalty) -> np.ndarray:
    """The event rate alone or, to save passes over a large sample, the fit to a small part of it."""
    rows = len(sample.outcome)
    if rows > 5 * PILOT_ROWS:
        stride = rows // PILOT_ROWS
        pilot = sample.take(np.arange(0, rows, stride))
        fit = maximise(pilot.weighted(pilot.weight * stride), used, penalty, tolerance=ROUGH * stride)
        if fit.converged:
            return fit.beta
    total, events = sample.weight.sum(), weighted_sum(sample.weight, sample.outcome)
    start = np.zeros(len(sample.columns))
    start[0] = math.log((events + 0.5) / (total - events + 0.5)) - weighted_sum(sample.weight, sample.offset) / total
    return start


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The matrix products here are many and small. BLAS's own threads would only spin, and crowd out ours."""
    with threadpool_limits(1, "blas"):
        yield


def weighted_sum(weight: np.ndarray, values: np.ndarray) -> float:
    """A dot product that, unlike BLAS's, gives the same bits on any number of threads."""
    return float(np.einsum("i,i", weight, values))


def symmetric(lower: np.ndarray) -> np.ndarray:
    """The symmetric matrix with this lower triangle."""
    return np.tril(lower) + np.tril(lower, -1).T


def inv_logit(logit: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-np.maximum(logit, -700)))


def unstandardiser(centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The matrix that takes the coefficients of (column - centre) / scale to those of the columns themselves."""
    matrix = np.diag(1 / scale)
    matrix[0] -= centre / scale
    return matrix
