"""The distributions of times to an event, with Stan's and flexsurv's parameters. Each curve is the median."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from clinfit.engine.model.families.continuous import Positive, only_if
from clinfit.engine.model.families.family import Information, Tails, family
from clinfit.graph import ONE, Node
from clinfit.graph.elementary import polynomial
from clinfit.graph.functions import exp, expm1, frozen, log, log1p, select, softplus
from clinfit.graph.special import log1m_exp, log_gamma

_SERIES_BELOW = 1e-3
_NEGLIGIBLE = -40  # the log of a cumulative hazard that equals the chance of an event, to the last digit


def _tails(log_cumulative_hazard: Node) -> Tails:
    above = -exp(log_cumulative_hazard)
    return select(log_cumulative_hazard < _NEGLIGIBLE, log_cumulative_hazard, log1m_exp(above)), above


@dataclass
class _LogLocationScale(Positive):
    """A time whose log is log(scale) + z / shape, for some standard z."""

    shape: Any
    scale: Any
    has_open_ends = True
    spreads = ()

    def standardised(self, y: Node) -> Node:
        return only_if(self.shape > 0, self.shape * (log(y) - log(self.scale)))


@family("weibull")
@dataclass
class Weibull(_LogLocationScale):
    def curve(self) -> Node:
        return self.scale * exp(math.log(math.log(2)) / self.shape)

    def expected(self) -> Node:
        return self.scale * exp(log_gamma(1 + 1 / self.shape))

    def log_density(self, y: Node) -> Node:
        z = self.standardised(y)
        return log(self.shape) - log(y) + z - exp(z)

    def log_tails(self, y: Node) -> Tails:
        return _tails(self.standardised(y))

    def information(self) -> Information:
        # The mean of z exp(z) ties the two parameters together.
        centred = log(self.scale) + (1 - np.euler_gamma) / self.shape
        return [(centred, self.shape**2), (log(self.shape), math.pi**2 / 6)]

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.scale * rng.standard_exponential(shape) ** (1 / self.shape)

    def in_scipy(self, stats: Any) -> Any:
        return stats.weibull_min(self.shape, scale=self.scale)


@family("loglogistic")
@dataclass
class LogLogistic(_LogLocationScale):
    has_known_mean = False

    def curve(self) -> Node:
        return self.scale

    def log_density(self, y: Node) -> Node:
        below, above = self.log_tails(y)
        return log(self.shape) - log(y) + below + above

    def log_tails(self, y: Node) -> Tails:
        z = self.standardised(y)
        return -softplus(-z), -softplus(z)

    def information(self) -> Information:
        return [(log(self.scale), self.shape**2 / 3), (log(self.shape), (3 + math.pi**2) / 9)]

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.scale * np.exp(rng.logistic(size=shape) / self.shape)

    def in_scipy(self, stats: Any) -> Any:
        return stats.fisk(self.shape, scale=self.scale)


@family("gompertz")
@dataclass
class Gompertz(Positive):
    """The hazard is rate * exp(shape * t). With a negative shape, a share of the times is infinite."""

    shape: Any
    rate: Any
    signed = ("shape",)
    has_known_mean = False

    def curve(self) -> Node:
        median_if_constant = math.log(2) / self.rate
        x = self.shape * median_if_constant
        ratio = select(abs(x) < _SERIES_BELOW, polynomial(x, (1, -1 / 2, 1 / 3, -1 / 4, 1 / 5)), log1p(x) / x)
        return select(x <= -1, math.inf, median_if_constant * ratio)

    def _log_cumulative_hazard(self, y: Node) -> Node:
        x = self.shape * y
        ratio = select(abs(x) < _SERIES_BELOW, polynomial(x, (1, 1 / 2, 1 / 6, 1 / 24, 1 / 120)), expm1(x) / x)
        return log(self.rate) + log(y * ratio)

    def log_density(self, y: Node) -> Node:
        return log(self.rate) + self.shape * y - select(y > 0, exp(self._log_cumulative_hazard(y)), 0)

    def log_tails(self, y: Node) -> Tails:
        return _tails(self._log_cumulative_hazard(y))

    def information(self) -> Information:
        """A rough information, on the log hazard at a usual time and on its slope."""
        usual = log1p(abs(self.shape) / self.rate + 1e-6) / (abs(self.shape) + 1e-6 * self.rate)
        return [(log(self.rate) + self.shape * frozen(usual), ONE), (self.shape, 0.5 * usual**2)]

    def is_valid(self) -> Any:
        return self.rate > 0

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.time_at(rng.standard_exponential(shape))

    def time_at(self, cumulative_hazard: np.ndarray) -> np.ndarray:
        if_constant = cumulative_hazard / self.rate
        x = self.shape * if_constant
        with np.errstate(all="ignore"):
            return np.where(x <= -1, np.inf, if_constant * np.where(x == 0, 1, np.log1p(x) / x))

    def in_scipy(self, stats: Any) -> Any:
        return _GompertzQuantiles(self)


@dataclass
class _GompertzQuantiles:
    """What truncation needs of a SciPy distribution. SciPy's own Gompertz takes only a positive shape."""

    of: Gompertz

    def _cumulative_hazard(self, y: Any) -> np.ndarray:
        shape, y = self.of.shape, np.maximum(y, 0)
        with np.errstate(all="ignore"):
            return self.of.rate * np.where(shape == 0, y, np.expm1(shape * y) / shape)

    def sf(self, y: Any) -> np.ndarray:
        return np.exp(-self._cumulative_hazard(y))

    def cdf(self, y: Any) -> np.ndarray:
        return -np.expm1(-self._cumulative_hazard(y))

    def isf(self, share: np.ndarray) -> np.ndarray:
        return self.of.time_at(-np.log(share))

    def ppf(self, share: np.ndarray) -> np.ndarray:
        return self.of.time_at(-np.log1p(-share))
