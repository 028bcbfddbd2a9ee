"""Ordered categories, by cumulative links: P(y <= k) = inv_logit(cut[k] - eta)."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from clinfit.engine.model.families.family import Categories, Distribution, Information, Tails, family
from clinfit.engine.model.families.links import LINKS, Link, applied
from clinfit.graph import Node, as_node
from clinfit.graph.functions import add_up, any_of, equal, exp, log, select
from clinfit.graph.special import log1m_exp


@dataclass
class Ordinal(Distribution):
    eta: Any
    cuts: Sequence[Any] = ()
    link: Link = LINKS["logit"]
    labelled: Categories = ()
    is_discrete = True
    has_quantiles = False

    @property
    def categories(self) -> Categories:
        return self.labelled

    @property
    def args(self) -> list[Any]:
        return [self.eta, *self.cuts]

    def with_args(self, args: Sequence[Any] | np.ndarray) -> Self:
        return replace(self, eta=args[0], cuts=list(args[1:]))

    @property
    def values(self) -> list[int]:
        return [value for value, _ in self.categories]

    def curve(self) -> Node:
        """The mean of the categories' values."""
        steps = zip(pairwise(self.values), self.cuts, strict=True)
        return add_up([*self.values[:1], *((b - a) * self.link.inverse(self.eta - cut) for (a, b), cut in steps)])

    def location(self) -> Node:
        return self.eta

    def support(self) -> tuple[Any, Any]:
        return (as_node(self.values[0]), as_node(self.values[-1])) if self.categories else (None, None)

    def _cut_above(self, y: Node) -> Node:
        """The cutpoint that ends the highest category up to `y`; the nearest one where there is none."""
        chosen = self.cuts[0]
        for value, cut in zip(self.values[1:], self.cuts[1:], strict=False):
            chosen = select(y >= value, cut, chosen)
        return chosen

    def log_density(self, y: Node) -> Node:
        low, high = self._cut_above(y - 1), self._cut_above(y)
        has_low, has_high = y > self.values[0], y < self.values[-1]
        below_high, above_low = self._log_cdf(high - self.eta), self._log_cdf(self.eta - low)
        if self.link is LINKS["logit"]:  # the difference factorises, and so is exact in both tails
            between = select(has_low & has_high, log1m_exp(low - high), 0)
            return select(has_high, below_high, 0) + select(has_low, above_low, 0) + between
        from_below = below_high + log1m_exp(self._log_cdf(low - self.eta) - below_high)
        from_above = above_low + log1m_exp(self._log_cdf(self.eta - high) - above_low)
        between = select(below_high < above_low, from_below, from_above)
        return select(has_low, select(has_high, between, above_low), below_high)

    def _log_cdf(self, x: Node) -> Node:
        return log(self.link.inverse(x))

    def log_tails(self, y: Node) -> Tails:
        room = self._cut_above(y) - self.eta
        return self._log_cdf(room), self._log_cdf(-room)

    def information(self) -> Information:
        """The sum over categories of chance * score * score'."""
        logs = [self.log_density(as_node(value)) for value in self.values]
        return [(log_chance, exp(log_chance)) for log_chance in logs]

    def refusals(self, y: Node) -> Iterator[tuple[Node, str]]:
        known = ", ".join(label for _, label in self.categories)
        yield ~any_of(equal(y, value) for value in self.values), f"the categories are {known}"

    def is_valid(self) -> Any:
        return (np.diff([-math.inf * np.ones_like(self.eta), *self.cuts], axis=0) >= 0).all(axis=0)

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        latent = self.eta + applied(self.link.forward, rng.random(shape))
        return np.array(self.values, dtype=float)[sum(latent > cut for cut in self.cuts)]


@family("ordinal")
def ordinal(location: Node, *, levels: None = None, link: None = None) -> Distribution:
    """`categories.py` reads the two options, and completes the distribution."""
    return Ordinal(location)
