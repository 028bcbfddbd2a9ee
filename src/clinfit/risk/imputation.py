"""Multiple imputation by chained equations, with predictive mean matching.

Each incomplete variable is regressed on the others and on the outcome, and a blank takes the value of a patient with a
similar prediction. The regressions come from one matrix of sums of products, in which only the rows with a blank ever
change, so the work follows the number of blanks and not the size of the table.
"""

from collections.abc import Sequence

import numpy as np

from clinfit.risk.variables import Variable, any_missing

CYCLES = 5
NEIGHBOURS = 3  # on each side
FEWEST_DONORS = 2000  # a larger table offers a sample of its rows as donors
RIDGE = 1e-6
_ROWS_AT_ONCE = 50_000


class Imputer:
    def __init__(self, variables: Sequence[Variable], outcome: np.ndarray) -> None:
        self.variables = variables
        self.incomplete = any_missing(variables, len(outcome))
        widths = [1 if variable.levels is None else len(variable.levels) - 1 for variable in variables]
        ends = 2 + np.cumsum(widths)
        self.spans = [slice(end - width, end) for end, width in zip(ends, widths, strict=True)]
        self.matrix = np.empty((len(outcome), ends[-1]), np.float32)
        self.matrix[:, 0], self.matrix[:, 1] = 1, outcome
        for variable, span in zip(variables, self.spans, strict=True):
            self.matrix[:, span] = _regressors(variable)

    def impute(self, complete: np.ndarray, incomplete: np.ndarray, rng: np.random.Generator) -> dict[str, Variable]:
        """Every variable on the rows `incomplete`, filled in from these and `complete`. Rows may be listed twice."""
        spare = rng.permutation(complete)[: max(FEWEST_DONORS, len(incomplete))]
        rows = np.concatenate([incomplete, spare])
        matrix, sources = self.matrix[rows], {}
        gaps = [index for index, variable in enumerate(self.variables) if variable.missing[incomplete].any()]
        blanks = {index: np.flatnonzero(self.variables[index].missing[rows]) for index in gaps}
        known = {index: np.flatnonzero(~self.variables[index].missing[rows]) for index in gaps}
        for index in gaps:
            givers = rows[known[index]] if len(known[index]) else np.flatnonzero(~self.variables[index].missing)
            sources[index] = rng.choice(givers, len(blanks[index]))
            matrix[blanks[index], self.spans[index]] = self.matrix[sources[index], self.spans[index]]
        products = _products(self.matrix, complete) + _products(matrix, np.arange(len(incomplete)))
        for index in [index for index in gaps if len(known[index])] * (CYCLES if len(gaps) > 1 else 1):
            span, takers = self.spans[index], matrix[blanks[index]].astype(float)
            products -= takers.T @ takers
            # Drawing the donors with replacement carries the uncertainty about their distribution.
            donors = rng.choice(known[index], min(len(known[index]), max(FEWEST_DONORS, len(takers))))
            chosen = donors[_match(takers, matrix[donors], span, _draw_regression(products, span, rng), rng)]
            sources[index] = rows[chosen]
            matrix[blanks[index], span] = takers[:, span] = matrix[chosen, span]
            products += takers.T @ takers
        filled = {variable.name: variable.holding(variable.values[incomplete]) for variable in self.variables}
        for index in gaps:
            variable = self.variables[index]
            filled[variable.name].values[blanks[index]] = variable.values[sources[index]]
        return filled


def _regressors(variable: Variable) -> np.ndarray:
    """A number standardised, or an indicator for each level but the commonest, the rarest first."""
    if variable.levels is None:
        return ((variable.values - np.nanmean(variable.values)) / (np.nanstd(variable.values) or 1))[:, None]
    tallies = np.bincount(variable.codes, minlength=len(variable.levels))[: len(variable.levels)]
    return variable.codes[:, None] == np.argsort(tallies, kind="stable")[:-1]


def _products(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    total = np.zeros((matrix.shape[1], matrix.shape[1]))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = matrix[rows[start : start + _ROWS_AT_ONCE]].astype(float)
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
        order = np.argsort(supply)
        place = np.searchsorted(supply[order], demand) + rng.integers(-NEIGHBOURS, NEIGHBOURS, len(waiting))
        chosen[waiting] = offered[order[np.clip(place, 0, len(order) - 1)]]
        waiting, offered = waiting[donors[chosen[waiting], column] == 0], offered[donors[offered, column] == 0]
        if not len(waiting):
            break
    return chosen
