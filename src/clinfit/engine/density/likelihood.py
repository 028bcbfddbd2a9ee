"""One row's log-likelihood and Fisher information, with censoring and truncation."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from clinfit.engine.density.layout import Expansion, RowPass
from clinfit.engine.model.families.family import Distribution, Information
from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.known_values import as_a_response
from clinfit.engine.model.observations.observations import Observations, Observed
from clinfit.engine.model.responses import Response
from clinfit.graph import ONE, ZERO, Node, as_node, symbol
from clinfit.graph.derivatives import jacobian
from clinfit.graph.functions import add_up, expm1, log, select
from clinfit.graph.loops import branch
from clinfit.graph.matrices import Matrix, Vector, lower_pairs, symmetric


class Likelihood:
    """The log-likelihood of all the responses. A `Layout` that runs it must be given its `known` values."""

    def __init__(self, model: Model, observations: Observations) -> None:
        self.known: dict[Node, np.ndarray] = {}
        pairs = enumerate(zip(model.responses, observations.by_response, strict=True))
        self.terms = [ResponseTerm(response, observed, number, self.known) for number, (response, observed) in pairs]
        self._all_terms = list(self.terms)
        for each in model.imputed:  # the values that are there tell of the blanks
            response, observed = as_a_response(each, model, observations.used)
            self._all_terms.append(ResponseTerm(response, observed, len(self._all_terms), self.known))

    def log_density(self, rows: RowPass) -> Node:
        return add_up(term.log_density(rows) for term in self._all_terms)

    def information(self, rows: RowPass) -> Information:
        return [pair for term in self._all_terms for pair in term.information(rows)]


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
        self.value, self.weight = data("y", observed.value), data("weight", observed.weight)
        self.low, self.high = data("low", observed.low), data("high", observed.high)
        self._parts: tuple[RowPass, _Parts] | None = None  # of the latest pass

    def is_used(self, rows: RowPass) -> Node:
        return rows.values([rows.reports & self.used])[0]

    def _within(self, rows: RowPass) -> "_Parts":
        if self._parts is None or self._parts[0] is not rows:
            used = self.is_used(rows)
            # Most events of dosing records are not observations, so the work is skipped where no lane has one.
            inner = rows if not rows.state or used is ONE else rows.within(branch(used, rows.loop))
            lift = partial(_where, used) if inner is rows else inner.loop.total
            [is_censored], log_interval = inner.values([self.is_censored]), ZERO
            if is_censored is not ZERO:
                censored = branch(is_censored, inner.loop)
                law = self.law.within(self.low, self.high)
                law = law.mapped(lambda nodes: list(map(censored.pin, inner.values(nodes))))
                log_interval = censored.total(law.log_mass())
            self._parts = rows, _Parts(inner.values, lift, is_censored, log_interval, self._expanded(rows, inner))
        return self._parts[1]

    def _expanded(self, rows: RowPass, inner: RowPass) -> Distribution | None:
        """The simpler normal that stands for the response in this pass, if one does. Its arguments have values."""
        distribution, expansion = self.law.distribution, rows.layout.expansion
        if expansion is Expansion.NONE or not distribution.is_gaussian or self.law.is_truncated:
            return None
        mean, sd = inner.values(distribution.args)
        if expansion is Expansion.FIRST_ORDER:
            return distribution.with_args([inner.linearised(mean), sd])
        return distribution.with_args([mean, rows.typical(distribution.args[1])])

    def log_density(self, rows: RowPass) -> Node:
        law, y, parts = self.law, self.value, self._within(rows)
        exact = law.distribution.log_density(y)
        if law.lower is not None:
            exact = select(y < law.lower, -math.inf, exact)
        if law.upper is not None:
            exact = select(y > law.upper, -math.inf, exact)
        exact = parts.values([exact])[0] if parts.expanded is None else parts.expanded.log_density(*parts.values([y]))
        density = select(parts.is_censored, parts.log_interval, exact)
        return parts.lift(parts.values([self.weight])[0] * (density - law.mapped(parts.values).log_mass()) + rows.fault)

    def squared_residual(self, rows: RowPass) -> Node | None:
        """The square of the standardised residual: 0 where censored, and None unless the response is Gaussian."""
        distribution, y, parts = self.law.distribution, self.value, self._within(rows)
        if not distribution.is_gaussian:
            return None
        mean, sd = distribution.args
        [squared] = parts.values([self.weight * (((log(y) if distribution.is_logged else y) - mean) / sd) ** 2])
        return parts.lift(select(parts.is_censored, 0, squared + rows.fault))

    def information(self, rows: RowPass) -> Information:
        """The row's Fisher information. A censored row counts in full if unlikely, and for nothing if certain."""
        parts = self._within(rows)
        share = parts.values([self.weight])[0] * select(parts.is_censored, -expm1(parts.log_interval), 1)
        pairs = [parts.values([node, as_node(weight)]) for node, weight in self.law.distribution.information()]
        if parts.expanded is not None:
            pairs = [[parts.expanded.args[0], 1 / parts.expanded.args[1] ** 2]]
        return [(parts.lift(node), parts.lift(share * weight)) for node, weight in pairs]


class _Parts(NamedTuple):
    """A response's nodes in one pass. `lift` turns a node from `values` into one that is 0 on rows not used."""

    values: Callable[[Sequence[Node]], list[Node]]
    lift: Callable[[Node], Node]
    is_censored: Node
    log_interval: Node
    expanded: Distribution | None


def _where(condition: Node, node: Node) -> Node:
    return select(condition, node, 0)


def score(rows: RowPass, log_density: Node, information: Information, by: Vector) -> tuple[Node, Vector, Matrix]:
    """A subject's log-likelihood, its gradient, and Fisher's information, summed over a pass."""
    slopes, *directions = jacobian([log_density, *(node for node, _ in information)], by)
    weighted = [[weight * entry for entry in row] for (_, weight), row in zip(information, directions, strict=True)]
    entries = [add_up(a[i] * b[j] for a, b in zip(weighted, directions, strict=True)) for i, j in lower_pairs(len(by))]
    total = rows.loop.total
    return total(log_density), list(map(total, slopes)), symmetric(list(map(total, entries)), len(by))
