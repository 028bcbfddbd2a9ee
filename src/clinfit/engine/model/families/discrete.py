"""The discrete distributions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from clinfit.engine.model.families.continuous import Positive, only_if
from clinfit.engine.model.families.family import Distribution, Information, Tails, family
from clinfit.graph import ONE, ZERO, Node
from clinfit.graph.functions import equal, exp, floor, log, log1p, select, softplus
from clinfit.graph.special import HALF_LOG_TWO_PI, log_beta_tails, log_gamma, log_gamma_tails


def _times_log(count: Node, x: Node) -> Node:
    """count * log(x), which is 0 at a count of 0 even if x is 0."""
    return count * x.args[0] if x.op == "exp" else only_if(x >= 0, select(equal(count, 0), 0, count * log(x)))


class Count(Positive):
    is_discrete = True

    def is_valid(self) -> Any:
        return super().is_valid() & np.all([arg >= 0 for arg in self.args], axis=0)


@family("binomial")
@dataclass
class Binomial(Count):
    n: Any
    p: Any

    @property
    def is_binary(self) -> bool:
        return self.n is ONE

    def support(self) -> tuple[Any, Any]:
        return ZERO, self.n

    def curve(self) -> Node:
        return self.n * self.p

    def log_density(self, y: Node) -> Node:
        ways = ZERO if self.n.detail == 1 else log_gamma(self.n + 1) - log_gamma(y + 1) - log_gamma(self.n - y + 1)
        if self.p.op == "inv_logit":  # exact even where p rounds to 0 or 1
            [log_odds] = self.p.args
            return ways + y * log_odds - self.n * softplus(log_odds)
        return ways + _times_log(y, self.p) + _times_log(self.n - y, 1 - self.p)

    def log_tails(self, y: Node) -> Tails:
        return log_beta_tails(self.n - y, y + 1, 1 - self.p, self.p)

    def information(self) -> Information:
        if self.p.op == "inv_logit":
            return [(self.p.args[0], self.n * self.p * (1 - self.p))]
        if self.p.op == "normal_cdf":
            [z] = self.p.args
            return [(z, self.n * exp(-z * z - 2 * HALF_LOG_TWO_PI - log(self.p) - log(1 - self.p)))]
        return [(self.p, self.n / (self.p * (1 - self.p) + 1e-300))]

    def refusals(self, y: Node) -> Iterator[tuple[Node, str]]:
        yield floor(self.n) < self.n, "the number of trials must be whole"

    def is_valid(self) -> Any:
        return super().is_valid() & (self.n % 1 == 0) & (self.p <= 1)

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.binomial(np.asarray(self.n).astype(int), self.p, shape).astype(float)

    def in_scipy(self, stats: Any) -> Any:
        return stats.binom(self.n, self.p)


@family("bernoulli")
def bernoulli(p: Node) -> Distribution:
    return Binomial(ONE, p)


@family("poisson")
@dataclass
class Poisson(Count):
    mean: Any

    def log_density(self, y: Node) -> Node:
        return _times_log(y, self.mean) - self.mean - log_gamma(y + 1)

    def log_tails(self, y: Node) -> Tails:
        return log_gamma_tails(y + 1, self.mean)[::-1]

    def information(self) -> Information:
        return [(self.mean, 1 / (self.mean + 1e-300))]

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.poisson(np.minimum(self.mean, 1e18), shape).astype(float)

    def in_scipy(self, stats: Any) -> Any:
        return stats.poisson(self.mean)


@family("neg_binomial")
@dataclass
class NegativeBinomial(Count):
    """The variance is mean + mean^2 / shape."""

    mean: Any
    shape: Any

    def log_density(self, y: Node) -> Node:
        ways = only_if(self.shape > 0, log_gamma(y + self.shape) - log_gamma(self.shape)) - log_gamma(y + 1)
        return ways + _times_log(y, self.mean) - y * log(self.shape) - (y + self.shape) * log1p(self.mean / self.shape)

    def log_tails(self, y: Node) -> Tails:
        total = self.mean + self.shape
        return log_beta_tails(self.shape, y + 1, self.shape / total, self.mean / total)

    def information(self) -> Information:
        excess = self.mean / (self.mean + self.shape)  # the shape's share of the variance; its weight is a normal's
        variance = self.mean + self.mean**2 / self.shape
        return [(self.mean, 1 / (variance + 1e-300)), (log(self.shape), excess**2 / 2)]

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        return Poisson(self.mean * rng.standard_gamma(self.shape, shape) / self.shape).draw(rng, shape)

    def in_scipy(self, stats: Any) -> Any:
        return stats.nbinom(self.shape, self.shape / (self.shape + self.mean))
