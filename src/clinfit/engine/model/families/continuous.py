"""The continuous distributions, with Stan's parameters. Each serves as a prior and as a response alike."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from clinfit.engine.model.families.family import Distribution, Information, Tails, family
from clinfit.graph import ONE, ZERO, Node
from clinfit.graph.functions import atan, equal, exp, log, log1p, select, sqrt
from clinfit.graph.special import (
    HALF_LOG_TWO_PI,
    log1m_exp,
    log_beta,
    log_beta_tails,
    log_gamma,
    log_gamma_tails,
    log_normal_cdf,
)


def only_if(is_valid: Node, log_density: Node) -> Node:
    return select(is_valid, log_density, math.nan)


class Positive(Distribution):
    def support(self) -> tuple[Any, Any]:
        return ZERO, None


@family("flat")
@dataclass
class Flat(Distribution):
    is_proper = False


@family("lkj")
@dataclass
class Lkj(Flat):
    """The prior of a whole matrix, whose density is in `population.py`."""

    eta: Any
    is_for_correlations = True


@family("normal")
@dataclass
class Normal(Distribution):
    mean: Any
    sd: Any
    is_gaussian = True

    def log_density(self, y: Node) -> Node:
        if self.sd.op == "sqrt":
            [variance] = self.sd.args
            return -0.5 * ((y - self.mean) ** 2 * (1 / variance) + log(variance)) - HALF_LOG_TWO_PI
        return -0.5 * ((y - self.mean) * (1 / self.sd)) ** 2 - (log(self.sd) + HALF_LOG_TWO_PI)

    def log_tails(self, y: Node) -> Tails:
        z = only_if(self.sd >= 0, (y - self.mean) / self.sd)
        return log_normal_cdf(z), log_normal_cdf(-z)

    def information(self) -> Information:
        return [(self.mean, 1 / self.sd**2), (self.sd, 2 / self.sd**2)]

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.mean + self.sd * rng.standard_normal(shape)

    def in_scipy(self, stats: Any) -> Any:
        return stats.norm(self.mean, self.sd)


class Proportional(Normal):
    is_multiplicative = True

    def refusals(self, y: Node) -> Iterator[tuple[Node, str]]:
        # At 0 the likelihood would grow without bound as the curve neared 0.
        yield equal(y, 0), "a `proportional` error cannot give that after a dose, though `combined` can"


@family("proportional")
def proportional(f: Node, prop: Node) -> Distribution:
    return Proportional(f, prop * abs(f))


@family("combined")
def combined(f: Node, add: Node, prop: Node) -> Distribution:
    return Normal(f, sqrt(add**2 + (prop * f) ** 2))


@family("lognormal")
@dataclass
class LogNormal(Positive):
    log_median: Any
    sd: Any
    is_gaussian = is_logged = is_multiplicative = has_open_ends = True

    @property
    def of_log(self) -> Normal:
        return Normal(self.log_median, self.sd)

    def curve(self) -> Node:
        return self.log_median.args[0] if self.log_median.op == "log" else exp(self.log_median)

    def expected(self) -> Node:
        return self.curve() * exp(0.5 * self.sd**2)

    def log_density(self, y: Node) -> Node:
        return self.of_log.log_density(log(y)) - log(y)

    def log_tails(self, y: Node) -> Tails:
        return self.of_log.log_tails(log(y))

    def information(self) -> Information:
        return self.of_log.information()

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        return np.exp(self.of_log.draw(rng, shape))

    def in_scipy(self, stats: Any) -> Any:
        return stats.lognorm(self.sd, scale=np.exp(self.log_median))


@family("student_t")
@dataclass
class StudentT(Distribution):
    df: Any
    mean: Any
    scale: Any

    def curve(self) -> Node:
        return self.mean

    def log_density(self, y: Node) -> Node:
        z = (y - self.mean) / self.scale
        constant = log_gamma((self.df + 1) / 2) - log_gamma(self.df / 2) - 0.5 * log(math.pi * self.df)
        return constant - log(self.scale) - (self.df + 1) / 2 * log(1 + z**2 / self.df)

    def log_tails(self, y: Node) -> Tails:
        z = only_if(self.scale >= 0, (y - self.mean) / self.scale)
        z = select(equal(z, 0), z + 1e-100, z)  # the tail is smooth in z, but not in z^2
        share = 1 / (self.df + z**2)
        beyond = log_beta_tails(self.df / 2, 0.5 * ONE, self.df * share, z**2 * share)[0] - math.log(2)
        within = log1p(-exp(beyond))
        return select(z < 0, beyond, within), select(z < 0, within, beyond)

    def information(self) -> Information:
        weight = 1 / ((self.df + 3) * self.scale**2)
        of_df = (log(self.df), 3.5 / (self.df + 2) ** 2)  # roughly
        return [(self.mean, (self.df + 1) * weight), (self.scale, 2 * self.df * weight), of_df]

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.mean + self.scale * rng.standard_t(self.df, shape)

    def in_scipy(self, stats: Any) -> Any:
        return stats.t(self.df, self.mean, self.scale)


@family("cauchy")
@dataclass
class Cauchy(Distribution):
    median: Any
    scale: Any
    has_known_mean = False

    def log_density(self, y: Node) -> Node:
        return -log(math.pi * self.scale) - log(1 + ((y - self.median) / self.scale) ** 2)

    def log_tails(self, y: Node) -> Tails:
        z = only_if(self.scale >= 0, (y - self.median) / self.scale)

        def above(z: Node) -> Node:
            return log(select(z > 1, atan(1 / z), math.pi / 2 - atan(z)) / math.pi)

        return above(-z), above(z)

    def information(self) -> Information:
        return [(self.median, 0.5 / self.scale**2), (self.scale, 0.5 / self.scale**2)]

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.median + self.scale * rng.standard_cauchy(shape)

    def in_scipy(self, stats: Any) -> Any:
        return stats.cauchy(self.median, self.scale)


@family("gamma")
@dataclass
class Gamma(Positive):
    shape: Any
    rate: Any
    has_open_ends = True

    def curve(self) -> Node:
        return self.shape / self.rate

    def log_density(self, y: Node) -> Node:
        constant = only_if(self.shape > 0, self.shape * log(self.rate) - log_gamma(self.shape))
        return constant + (self.shape - 1) * log(y) - self.rate * y

    def log_tails(self, y: Node) -> Tails:
        return log_gamma_tails(self.shape, self.rate * y)

    def information(self) -> Information:
        return [(log(self.rate / self.shape), self.shape), (log(self.shape), 0.5 + 0.5 / (1 + 3 * self.shape))]

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.standard_gamma(self.shape, shape) / self.rate

    def in_scipy(self, stats: Any) -> Any:
        return stats.gamma(self.shape, scale=1 / self.rate)


@family("inv_gamma")
@dataclass
class InverseGamma(Positive):
    shape: Any
    scale: Any
    has_open_ends = True
    spreads = ()

    @property
    def of_inverse(self) -> Gamma:
        return Gamma(self.shape, self.scale)

    def curve(self) -> Node:
        return select(self.shape > 1, self.scale / (self.shape - 1), math.nan)

    def log_density(self, y: Node) -> Node:
        return self.of_inverse.log_density(1 / y) - 2 * log(y)

    def log_tails(self, y: Node) -> Tails:
        return self.of_inverse.log_tails(1 / y)[::-1]

    def information(self) -> Information:
        return self.of_inverse.information()

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        return 1 / self.of_inverse.draw(rng, shape)

    def in_scipy(self, stats: Any) -> Any:
        return stats.invgamma(self.shape, scale=self.scale)


@family("exponential")
@dataclass
class Exponential(Positive):
    rate: Any

    def curve(self) -> Node:
        return 1 / self.rate

    def log_density(self, y: Node) -> Node:
        return log(self.rate) - self.rate * y

    def log_tails(self, y: Node) -> Tails:
        above = only_if(self.rate > 0, -self.rate * y)
        return log1m_exp(above), above

    def information(self) -> Information:
        return [(log(self.rate), ONE)]

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.standard_exponential(shape) / self.rate

    def in_scipy(self, stats: Any) -> Any:
        return stats.expon(scale=1 / self.rate)


@family("beta")
@dataclass
class Beta(Distribution):
    a: Any
    b: Any
    has_open_ends = True

    def support(self) -> tuple[Any, Any]:
        return ZERO, ONE

    def curve(self) -> Node:
        return self.a / (self.a + self.b)

    def log_density(self, y: Node) -> Node:
        constant = only_if((self.a > 0) & (self.b > 0), log_beta(self.a, self.b))
        return (self.a - 1) * log(y) + (self.b - 1) * log(1 - y) - constant

    def log_tails(self, y: Node) -> Tails:
        return log_beta_tails(self.a, self.b, y, 1 - y)

    def information(self) -> Information:
        """Fisher's information, to first order in 1/a and 1/b."""
        return [(log(self.a / self.b), self.a * self.b / (self.a + self.b) + 0.25), (log(self.a + self.b), 0.5 * ONE)]

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.beta(self.a, self.b, shape)

    def in_scipy(self, stats: Any) -> Any:
        return stats.beta(self.a, self.b)


@family("uniform")
@dataclass
class Uniform(Distribution):
    low: Any
    high: Any

    def support(self) -> tuple[Any, Any]:
        return self.low, self.high

    def curve(self) -> Node:
        return (self.low + self.high) / 2

    def log_density(self, y: Node) -> Node:
        return select((y >= self.low) & (y <= self.high), -log(self.high - self.low), -math.inf)

    def log_tails(self, y: Node) -> Tails:
        return log((y - self.low) / (self.high - self.low)), log((self.high - y) / (self.high - self.low))

    def information(self) -> Information:
        """The information of a normal distribution with the same variance, since a uniform's own is not defined."""
        return [(self.curve(), 12 / (self.high - self.low) ** 2)]

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.low + (self.high - self.low) * rng.random(shape)

    def in_scipy(self, stats: Any) -> Any:
        return stats.uniform(self.low, self.high - self.low)
