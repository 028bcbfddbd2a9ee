"""Multiple imputation by chained equations, with predictive mean matching.

Each incomplete variable is regressed on the others and on the outcome, and a blank takes the value of a patient with a
similar prediction. The regressions come from one matrix of sums of products, in which only the rows with a blank ever
change, so the work follows the number of blanks and not the size of the table.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from clinfit.risk.patients.variables import PatientVariable

CYCLES, CYCLES_IN_A_RESAMPLE = 5, 3
NEIGHBOURS = 3  # on each side
FEWEST_DONORS = 2000  # a larger table offers a sample of its rows as donors
RIDGE = 1e-6
_ROWS_AT_ONCE = 10_000


class Imputer:
    def __init__(self, variables: Sequence[PatientVariable], outcome: np.ndarray) -> None:
        """`outcome` is by row and column."""
        self.variables = variables
        widths = [1 if variable.levels is None else len(variable.levels) - 1 for variable in variables]
        ends = 1 + outcome.shape[1] + np.cumsum(widths)
        self.spans = [slice(end - width, end) for end, width in zip(ends, widths, strict=True)]
        self.matrix = np.empty((len(outcome), ends[-1]), np.float32)
        self.matrix[:, 0], self.matrix[:, 1 : 1 + outcome.shape[1]] = 1, outcome
        for variable, span in zip(variables, self.spans, strict=True):
            self.matrix[:, span] = _regressors(variable)

    def impute(
        self, complete: np.ndarray, incomplete: np.ndarray, rng: np.random.Generator, cycles: int = CYCLES
    ) -> dict[str, PatientVariable]:
        """Every variable on the rows `incomplete`, filled in from these and `complete`. Rows may be listed twice."""
        blanks = {variable: np.flatnonzero(variable.missing[incomplete]) for variable in self.variables}
        wanted = max(FEWEST_DONORS, *map(len, blanks.values()))
        rows = np.concatenate([incomplete, complete[rng.random(len(complete)) * len(complete) < 2 * wanted]])
        matrix = self.matrix.take(rows, axis=0)
        gaps = [
            _Gap(variable, span, blanks[variable], np.flatnonzero(~variable.missing[rows]))
            for variable, span in zip(self.variables, self.spans, strict=True)
            if len(blanks[variable])
        ]
        sources = {}
        for gap in gaps:
            givers = rows[gap.known] if len(gap.known) else np.flatnonzero(~gap.variable.missing)
            sources[gap.variable] = rng.choice(givers, len(gap.blank))
            matrix[gap.blank, gap.span] = self.matrix[sources[gap.variable], gap.span]
        products = _products(self.matrix, complete) + _products(matrix, np.arange(len(incomplete)))
        for gap in [gap for gap in gaps if len(gap.known)] * (cycles if len(gaps) > 1 else 1):
            sources[gap.variable] = rows[gap.refill(matrix, products, rng)]
        filled = {variable.name: variable.take(incomplete) for variable in self.variables}
        for variable, source in sources.items():
            filled[variable.name].values[blanks[variable]] = variable.values[source]
        return filled


class _Gap(NamedTuple):
    """One incomplete variable: its columns of the working matrix, and the rows where it is blank and known."""

    variable: PatientVariable
    span: slice
    blank: np.ndarray
    known: np.ndarray

    def refill(self, matrix: np.ndarray, products: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw the blanks afresh, keeping `matrix` and `products` up to date. Returns each one's donor."""
        takers = matrix.take(self.blank, axis=0).astype(float)
        products -= takers.T @ takers
        # Drawing the donors with replacement carries the uncertainty about their distribution.
        count = min(len(self.known), max(FEWEST_DONORS, len(takers)))
        donors = self.known[np.sort(rng.integers(len(self.known), size=count))]
        offered = matrix.take(donors, axis=0)
        chosen = _match(takers, offered, self.span, _draw_regression(products, self.span, rng), rng)
        matrix[self.blank, self.span] = takers[:, self.span] = offered[chosen, self.span]
        products += takers.T @ takers
        return donors[chosen]


def _regressors(variable: PatientVariable) -> np.ndarray:
    """A number standardised, or an indicator for each level but the commonest, the rarest first."""
    if variable.levels is None:
        return ((variable.values - np.nanmean(variable.values)) / (np.nanstd(variable.values) or 1))[:, None]
    tallies = np.bincount(variable.codes, minlength=len(variable.levels))[: len(variable.levels)]
    return variable.codes[:, None] == np.argsort(tallies, kind="stable")[:-1]


def _products(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    total = np.zeros((matrix.shape[1], matrix.shape[1]))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = matrix.take(rows[start : start + _ROWS_AT_ONCE], axis=0).astype(float)
        total += part.T @ part
    return total


def _draw_regression(products: np.ndarray, span: slice, rng: np.random.Generator) -> np.ndarray:
    """Coefficients from the posterior of the regression of the columns in `span` on the rest; zero within `span`."""
    rest = np.r_[: span.start, span.stop : len(products)]
    count, across = products[0, 0], products[rest, span]
    whitener = np.linalg.inv(np.linalg.cholesky(products[rest][:, rest] + RIDGE * count * np.eye(len(rest))))
    explained = whitener @ across
    residual = np.maximum(products.diagonal()[span] - (explained**2).sum(axis=0), 0)
    spread = np.sqrt(residual / rng.chisquare(max(count - len(rest), 1)))
    drawn = np.zeros((len(products), across.shape[1]))
    drawn[rest] = whitener.T @ (explained + spread * rng.standard_normal(across.shape))
    return drawn


def _match(
    takers: np.ndarray, donors: np.ndarray, span: slice, regression: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """A donor for each taker. A category is settled one level at a time: is it this one, or one of those to come?"""
    chosen = np.zeros(len(takers), int)
    waiting, offered = np.arange(len(takers)), np.arange(len(donors))
    wanted, held = takers @ regression, donors @ regression
    for stage, column in enumerate(range(span.start, span.stop)):
        # The jitter shares tied donors out evenly.
        supply = held[offered, stage] + 1e-9 * rng.random(len(offered))
        demand = wanted[waiting, stage] + 1e-9 * rng.random(len(waiting))
        order, queue = np.argsort(supply), np.argsort(demand)  # a search for sorted keys stays in the cache
        waiting = waiting[queue]
        place = np.searchsorted(supply[order], demand[queue]) + rng.integers(-NEIGHBOURS, NEIGHBOURS, len(waiting))
        chosen[waiting] = offered[order[np.clip(place, 0, len(order) - 1)]]
        waiting, offered = waiting[donors[chosen[waiting], column] == 0], offered[donors[offered, column] == 0]
        if not len(waiting):
            break
    return chosen
