"""One row's log-likelihood and Fisher information, with censoring and truncation."""

import math

import numpy as np

from clinfit.graph import ZERO, Node, as_node, symbol
from clinfit.graph.derivatives import jacobian
from clinfit.graph.functions import add_up, expm1, log, select
from clinfit.graph.matrices import Matrix, Vector, lower_pairs, symmetric
from clinfit.model.distributions import Information, LogNormal, Normal
from clinfit.model.laws import log_between
from clinfit.model.layout import RowPass
from clinfit.model.model import Model
from clinfit.model.observations import Observations, Observed
from clinfit.model.responses import Response


class Likelihood:
    """`known` goes to the `Layout` whose passes this is used in."""

    def __init__(self, model: Model, observations: Observations) -> None:
        self.known: dict[Node, np.ndarray] = {}
        pairs = enumerate(zip(model.responses, observations.by_response, strict=True))
        self.terms = [ResponseTerm(response, observed, number, self.known) for number, (response, observed) in pairs]

    def log_density(self, rows: RowPass) -> Node:
        return add_up(term.log_density(rows) for term in self.terms)

    def information(self, rows: RowPass) -> Information:
        return [pair for term in self.terms for pair in term.information(rows)]


class ResponseTerm:
    def __init__(self, response: Response, observed: Observed, number: int, known: dict[Node, np.ndarray]) -> None:
        def data(name: str, values: np.ndarray) -> Node:
            if (values == values[0]).all():
                return as_node(values[0])
            leaf = symbol("known", ("response", number, name))
            known[leaf] = values.astype(float)
            return leaf

        self.law = response.law
        self.used, self.is_censored = data("used", observed.used), data("censored", observed.side != 0)
        self.value, self.low, self.high = (
            data("y", observed.value),
            data("low", observed.low),
            data("high", observed.high),
        )
        self._censored: dict[RowPass, Node] = {}

    def is_used(self, rows: RowPass) -> Node:
        return rows.values([rows.reports & self.used])[0]

    def log_density(self, rows: RowPass) -> Node:
        law, y = self.law, self.value
        exact = law.distribution.log_density(y)
        if law.lower is not None:
            exact = select(y < law.lower, -math.inf, exact)
        if law.upper is not None:
            exact = select(y > law.upper, -math.inf, exact)
        exact, is_censored = rows.values([exact, self.is_censored])
        density = select(is_censored, self._log_interval(rows), exact) - law.mapped(rows.values).log_mass()
        return select(self.is_used(rows), density + rows.fault, 0)

    def squared_residual(self, rows: RowPass) -> Node | None:
        """In standard deviations, on the scale where the response is normal; None if there is none. 0 where censored."""
        distribution, y = self.law.distribution, self.value
        if isinstance(distribution, LogNormal):
            distribution, y = distribution.of_log, log(y)
        if not isinstance(distribution, Normal):
            return None
        squared, is_censored = rows.values([((y - distribution.mean) / distribution.sd) ** 2, self.is_censored])
        return select(self.is_used(rows) & ~is_censored, squared + rows.fault, 0)

    def _log_interval(self, rows: RowPass) -> Node:
        if self.is_censored is ZERO:
            return ZERO
        if rows not in self._censored:
            interval = self.law.within(self.low, self.high).mapped(rows.values)
            self._censored[rows] = log_between(interval.distribution, interval.lower, interval.upper)
        return self._censored[rows]

    def information(self, rows: RowPass) -> Information:
        """A censored row counts in full where the curve makes it unlikely, and for nothing where it is certain."""
        share = select(rows.values([self.is_censored])[0], -expm1(self._log_interval(rows)), 1)
        pairs = [rows.values(pair) for pair in self.law.distribution.information()]
        used = self.is_used(rows)
        return [(select(used, node, 0), select(used, share * weight, 0)) for node, weight in pairs]


def score(rows: RowPass, log_density: Node, information: Information, by: Vector) -> tuple[Node, Vector, Matrix]:
    """A subject's log-likelihood, its gradient, and Fisher's information, summed over a pass."""
    slopes, *directions = jacobian([log_density, *(node for node, _ in information)], by)
    weighted = [[weight * entry for entry in row] for (_, weight), row in zip(information, directions, strict=True)]
    entries = [add_up(a[i] * b[j] for a, b in zip(weighted, directions, strict=True)) for i, j in lower_pairs(len(by))]
    total = rows.loop.total
    return total(log_density), list(map(total, slopes)), symmetric(list(map(total, entries)), len(by))
