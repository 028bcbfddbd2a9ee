"""Distributions made of others: mixtures, and counts or amounts with zeros of their own."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from clinfit.engine.model.families.family import Distribution, Information, Tails, family
from clinfit.engine.model.families.laws import draw, log_between
from clinfit.graph import ONE, ZERO, Node, as_node
from clinfit.graph.functions import equal, exp, log, maximum, minimum, select
from clinfit.graph.special import log1m_exp, log_add

_REDRAWS = 20  # of a zero behind a hurdle, before the slower exact draw


@dataclass
class Composite(Distribution):
    chance: Any
    parts: Sequence[Distribution]
    has_quantiles = False

    def __post_init__(self) -> None:
        self.is_discrete = self.parts[0].is_discrete
        self.has_known_mean = all(part.has_known_mean for part in self.parts)

    @property
    def args(self) -> list[Any]:
        return [self.chance, *(arg for part in self.parts for arg in part.args)]

    def with_args(self, args: Sequence[Any] | np.ndarray) -> Self:
        rest = iter(args[1:])
        parts = [part.with_args([next(rest) for _ in part.args]) for part in self.parts]
        return replace(self, chance=args[0], parts=parts)

    def signal(self) -> list[Node]:
        return [self.chance, *(node for part in self.parts for node in part.signal())]

    def is_valid(self) -> Any:
        is_valid = (self.chance >= 0) & (self.chance <= 1)
        for part in self.parts:
            is_valid = is_valid & part.is_valid()
        return is_valid

    @property
    def log_chances(self) -> tuple[Node, Node]:
        """The logs of the chance and of its complement; NaN if it is no probability."""
        if self.chance.op in ("inv_logit", "normal_cdf"):
            return log(self.chance), log(1 - self.chance)
        chance = select((self.chance >= 0) & (self.chance <= 1), self.chance, math.nan)
        return log(chance), log(1 - chance)


def _of_a_choice(log_yes: Node, log_no: Node) -> Information:
    """A Bernoulli's information. A chance that is held at 0 or 1 has none."""
    return [] if log_yes.op == "constant" else [(log_yes - log_no, exp(log_yes + log_no))]


class Mixture(Composite):
    has_rough_information = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.is_multiplicative = all(part.is_multiplicative for part in self.parts)
        self.has_open_ends = all(part.has_open_ends for part in self.parts)

    def misuse(self) -> str:
        is_mixed = self.parts[0].is_discrete != self.parts[1].is_discrete
        return "A count cannot be mixed with a measurement. For extra zeros, write `hurdle`." if is_mixed else ""

    def support(self) -> tuple[Any, Any]:
        lowers, uppers = zip(*(part.support() for part in self.parts), strict=True)
        return None if None in lowers else minimum(*lowers), None if None in uppers else maximum(*uppers)

    def curve(self) -> Node:
        return self.chance * self.parts[0].expected() + (1 - self.chance) * self.parts[1].expected()

    def components(self, y: Node) -> list[tuple[Node, Node]]:
        """The log of each plain component's chance, and its log density."""
        found = []
        for log_chance, part in zip(self.log_chances, self.parts, strict=True):
            inner = part.components(y) if isinstance(part, Mixture) else [(ZERO, _log_density_anywhere(part, y))]
            found += [(log_chance + log_share, log_density) for log_share, log_density in inner]
        return found

    def _mixed(self, logs: Sequence[Node]) -> Node:
        return log_add(*(log_chance + each for log_chance, each in zip(self.log_chances, logs, strict=True)))

    def log_density(self, y: Node) -> Node:
        return self._mixed([_log_density_anywhere(part, y) for part in self.parts])

    def log_tails(self, y: Node) -> Tails:
        below, above = zip(*(_log_tails_anywhere(part, y) for part in self.parts), strict=True)
        return self._mixed(below), self._mixed(above)

    def information(self) -> Information:
        """What it would be if each row's component were known."""
        shares = zip((self.chance, 1 - self.chance), self.parts, strict=True)
        of_parts = [(node, share * weight) for share, part in shares for node, weight in part.information()]
        return [*_of_a_choice(*self.log_chances), *of_parts]

    def refusals(self, y: Node) -> Iterator[tuple[Node, str]]:
        for part in self.parts:
            yield from part.refusals(y)

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        return np.where(rng.random(shape) < self.chance, *(part.draw(rng, shape) for part in self.parts))


def _log_density_anywhere(part: Distribution, y: Node) -> Node:
    (lower, upper), is_inside = part.support(), ONE
    if lower is not None:
        is_inside &= y > lower if part.has_open_ends else y >= lower
    if upper is not None:
        is_inside &= y < upper if part.has_open_ends else y <= upper
    return select(is_inside, part.log_density(y), -math.inf)


def _log_tails_anywhere(part: Distribution, y: Node) -> Tails:
    (lower, upper), (below, above) = part.support(), part.log_tails(y)
    if lower is not None:
        is_before = y < lower if part.is_discrete else y <= lower
        below, above = select(is_before, -math.inf, below), select(is_before, 0, above)
    if upper is not None:
        below, above = select(y >= upper, 0, below), select(y >= upper, -math.inf, above)
    return below, above


class ZeroInflated(Composite):
    """With its chance the value is 0, and otherwise from `rest`, which may give 0 too."""

    @property
    def rest(self) -> Distribution:
        return self.parts[0]

    def misuse(self) -> str:
        if self.rest.support()[0] is not ZERO or not self.rest.has_quantiles:
            return "Zeros can be added only to a count or a positive amount, such as `poisson` or `lognormal`."
        return ""

    def support(self) -> tuple[Any, Any]:
        return self.rest.support()

    @property
    def _log_own_zero(self) -> Node:
        """The log chance of a zero under `rest`."""
        return self.rest.log_density(ZERO) if self.is_discrete else as_node(-math.inf)

    @property
    def _log_not_own_zero(self) -> Node:
        return log1m_exp(self._log_own_zero) if self.is_discrete else ZERO

    @property
    def _log_zero(self) -> Node:
        extra, other = self.log_chances
        return log_add(extra, other + self._log_own_zero) if self.is_discrete else extra

    @property
    def _log_factor(self) -> Node:
        """What multiplies the chance under `rest` of each value above 0."""
        return self.log_chances[1]

    def location(self) -> Node:
        return self.rest.location()

    def curve(self) -> Node:
        return exp(self._log_factor) * self.rest.expected()

    def log_density(self, y: Node) -> Node:
        return select(equal(y, 0), self._log_zero, self._log_factor + self.rest.log_density(y))

    def log_tails(self, y: Node) -> Tails:
        above = self._log_factor + log_between(self.rest, y, None)
        return select(y > 0, log_add(self._log_zero, self._log_factor + self._log_up_to(y)), self._log_zero), above

    def _log_up_to(self, y: Node) -> Node:
        return log_between(self.rest, ZERO, y)

    def information(self) -> Information:
        """That of whether the value is 0, and roughly that of the others."""
        log_positive = self._log_factor + self._log_not_own_zero
        share = exp(log_positive) * (1 - 0.5 * exp(self._log_own_zero))
        of_rest = [(node, share * weight) for node, weight in self.rest.information()]
        return [*_of_a_choice(self._log_zero, log_positive), *of_rest]

    def refusals(self, y: Node) -> Iterator[tuple[Node, str]]:
        yield from self.rest.refusals(y)
        if self.rest.has_open_ends and (upper := self.rest.support()[1]) is not None:
            yield y >= upper, "only 0 has a chance of its own"

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        return np.where(rng.random(shape) < self.chance, 0.0, self._draw_rest(rng, shape))

    def _draw_rest(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.rest.draw(rng, shape)


class Hurdle(ZeroInflated):
    """With its chance the value is 0, and otherwise from `rest` without its zeros."""

    @property
    def _log_zero(self) -> Node:
        return self.log_chances[0]

    @property
    def _log_factor(self) -> Node:
        return self.log_chances[1] - self._log_not_own_zero

    def _draw_rest(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        drawn, args = self.rest.draw(rng, shape), np.array([np.broadcast_to(arg, shape) for arg in self.rest.args])
        for _ in range(_REDRAWS):
            again = drawn == 0
            drawn[again] = self.rest.with_args(args[:, again]).draw(rng, (int(again.sum()),))
        if self.is_discrete and (again := drawn == 0).any():
            exact = draw(self.rest.with_args(args[:, again]), 1, None, rng, (int(again.sum()),))
            drawn[again] = np.maximum(exact, 1)  # SciPy's quantile loses a chance of 1e-17
        return drawn


@family("mixture", parts=2)
def mixture(chance: Node, first: Distribution, second: Distribution) -> Distribution:
    return Mixture(chance, [first, second])


@family("zero_inflated", parts=1)
def zero_inflated(chance: Node, distribution: Distribution) -> Distribution:
    return ZeroInflated(chance, [distribution])


@family("hurdle", parts=1)
def hurdle(chance: Node, distribution: Distribution) -> Distribution:
    return Hurdle(chance, [distribution])
