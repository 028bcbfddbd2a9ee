"""Links, and a prior for a natural value as the distribution of that value on its link's scale."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from clinfit.engine.model.families.family import Distribution, Family
from clinfit.engine.model.families.laws import Law
from clinfit.graph import ONE, ZERO, Node, evaluate, symbol
from clinfit.graph.functions import exp, inv_logit, log, logit, softplus
from clinfit.graph.special import HALF_LOG_TWO_PI, normal_cdf, probit


@dataclass(frozen=True)
class Link:
    name: str
    forward: Callable[[Node], Node]
    inverse: Callable[[Node], Node]
    log_slope: Callable[[Node], Node]  # the log of the inverse's derivative
    lower: Node | None = None
    upper: Node | None = None

    @property
    def is_for_chances(self) -> bool:
        return self.upper is ONE


IDENTITY = Link("identity", lambda x: x, lambda x: x, lambda x: ZERO)
LINKS = {
    "log": Link("log", log, exp, lambda x: x, ZERO),
    "logit": Link("logit", logit, inv_logit, lambda x: -softplus(x) - softplus(-x), ZERO, ONE),
    "probit": Link("probit", probit, normal_cdf, lambda x: -0.5 * x * x - HALF_LOG_TWO_PI, ZERO, ONE),
}


def applied(function: Callable[[Node], Node], values: Any) -> Any:
    """One of a link's functions at some numbers."""
    return evaluate([function(symbol("value", 0))], lambda _: np.asarray(values, dtype=float))[0]


@dataclass
class OnLinkScale(Distribution):
    """The density and the support of `link(y)`, where `y` follows the law `natural`."""

    natural: Law
    link: Link

    def __post_init__(self) -> None:
        self.is_proper = self.natural.distribution.is_proper

    def support(self) -> tuple[Any, Any]:
        ends = zip(self.natural.bounds(), (self.link.lower, self.link.upper), strict=True)
        lower, upper = (None if end is None or end is limit else self.link.forward(end) for end, limit in ends)
        return lower, upper

    def log_density(self, y: Node) -> Node:
        return self.natural.distribution.log_density(self.link.inverse(y)) + self.link.log_slope(y)


def on_link_scale(law: Law, link: Link) -> Law:
    """`law` must lie within the link's range."""

    def build(*nodes: Node) -> Distribution:
        return OnLinkScale(law.mapped(lambda _: nodes), link)

    return Law(Family(law.family.name, build, ()), tuple(law.nodes))
