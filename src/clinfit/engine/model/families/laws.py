"""A distribution as a model spells it: a family, its arguments, and any truncation."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from clinfit.engine.model.families.family import FAMILIES, SCALE_PLACES, Distribution, Family
from clinfit.graph import ZERO, Node, as_node
from clinfit.graph.functions import floor, maximum, minimum, select
from clinfit.graph.special import log1m_exp
from clinfit.language import Expr, Scope
from clinfit.language.other_tools import spelling_here
from clinfit.support.errors import did_you_mean


@dataclass(frozen=True)
class Law:
    family: Family
    args: tuple[Node, ...]
    lower: Node | None = None
    upper: Node | None = None
    parts: tuple["Law", ...] = ()  # the laws that it is made of, as a mixture is

    @property
    def distribution(self) -> Distribution:
        return self.family.build(*self.args, *(part.distribution for part in self.parts))

    @property
    def with_parts(self) -> list["Law"]:
        """Itself, and every law inside it."""
        return [self, *(law for part in self.parts for law in part.with_parts)]

    @property
    def components(self) -> list["Law"]:
        """The laws that a mixture, or a mixture of mixtures, chooses among; any other law's is itself."""
        return [law for part in self.parts for law in part.components] if len(self.parts) > 1 else [self]

    @property
    def is_truncated(self) -> bool:
        return self.lower is not None or self.upper is not None

    @property
    def named_args(self) -> dict[str, Node]:
        return dict(zip(self.family.arguments, self.args, strict=True))

    @property
    def nodes(self) -> list[Node]:
        return [*self.args, *(node for part in self.parts for node in part.nodes), *self.truncation]

    @property
    def truncation(self) -> list[Node]:
        return [bound for bound in (self.lower, self.upper) if bound is not None]

    def mapped(self, convert: Callable[[list[Node]], Sequence[Node]]) -> "Law":
        nodes = iter(convert(self.nodes))
        args = tuple(next(nodes) for _ in self.args)
        parts = tuple(part.mapped(lambda own: [next(nodes) for _ in own]) for part in self.parts)
        lower, upper = (None if bound is None else next(nodes) for bound in (self.lower, self.upper))
        return Law(self.family, args, lower, upper, parts)

    def within(self, lower: Node | None, upper: Node | None) -> "Law":
        return replace(self, lower=_tighter(maximum, self.lower, lower), upper=_tighter(minimum, self.upper, upper))

    def bounds(self) -> tuple[Node | None, Node | None]:
        """The support, after truncation."""
        narrowed = self.within(*self.distribution.support())
        return narrowed.lower, narrowed.upper

    def ends(self) -> tuple[Node, Node]:
        """The bounds, with infinities where there are none."""
        lower, upper = self.bounds()
        return as_node(-math.inf) if lower is None else lower, as_node(math.inf) if upper is None else upper

    def log_mass(self) -> Node:
        """The log of the share that truncation keeps."""
        lower, upper = self.lower, self.upper
        if self.distribution.is_discrete:  # both ends are kept
            lower, upper = lower if lower is None else -floor(-lower) - 1, upper if upper is None else floor(upper)
        return log_between(self.distribution, lower, upper)


def _tighter(choose: Callable[[Node, Node], Node], a: Node | None, b: Node | None) -> Node | None:
    return a if b is None or a is b else b if a is None else choose(a, b)


def log_between(distribution: Distribution, lower: Node | None, upper: Node | None) -> Node:
    """log P(lower < Y <= upper). An end may be None, infinite, or beyond the support."""
    least, most = distribution.support()
    if least is not None and distribution.is_discrete:
        least = least - 0.5
    has_lower = ZERO if lower is None else lower > (-math.inf if least is None else least)
    has_upper = ZERO if upper is None else upper < (math.inf if most is None else most)
    below_lower, above_lower = (ZERO, ZERO) if lower is None or has_lower is ZERO else distribution.log_tails(lower)
    below_upper, above_upper = (ZERO, ZERO) if upper is None or has_upper is ZERO else distribution.log_tails(upper)
    # Subtract within the smaller tail, where the difference keeps its digits.
    from_below = below_upper + log1m_exp(below_lower - below_upper)
    from_above = above_lower + log1m_exp(above_upper - above_lower)
    both = select(below_upper < above_lower, from_below, from_above)
    return select(has_lower, select(has_upper, both, above_lower), select(has_upper, below_upper, 0))


def draw(distribution: Distribution, lower: Any, upper: Any, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Draws from a distribution whose fields are arrays, between bounds that may be None."""
    if lower is None and upper is None:
        return distribution.draw(rng, shape)
    from scipy import stats

    exact = distribution.in_scipy(stats)
    lower = -np.inf if lower is None else np.ceil(lower) - 1 if distribution.is_discrete else lower
    upper = np.inf if upper is None else upper
    share = rng.random(shape)
    from_below = exact.ppf(share * exact.cdf(lower) + (1 - share) * exact.cdf(upper))
    from_above = exact.isf(share * exact.sf(lower) + (1 - share) * exact.sf(upper))
    return np.where(exact.cdf(upper) < exact.sf(lower), from_below, from_above)


def spelled_arguments(call: Expr) -> dict[str, Expr]:
    """A distribution's arguments by name, `lower` and `upper` among them."""
    if not call.is_call(*FAMILIES):
        name = call.text if call.kind == "call" else call.label
        advice = spelling_here(name) or did_you_mean(name, FAMILIES)
        raise call.error(f"`{name}` is not a distribution, such as `normal(0, 1)`.{advice}")
    family = FAMILIES[call.text]
    names, optional = (*family.arguments, *family.parts), ("lower", "upper", *family.options)
    positional, named = call.arguments(*names, *optional)
    if len(positional) > len(names) or set(names[len(positional) :]) != named.keys() - optional:
        truncation = "" if family.parts or family.options else ", with `lower=` or `upper=` to truncate it"
        raise call.error(f"Write `{call.text}({', '.join(names)})`{truncation}.")
    return dict(zip(names, positional, strict=False)) | named


def spelled_places(call: Expr) -> Iterator[tuple[str, Expr]]:
    """The arguments by name, of a distribution and of any inside it."""
    for name, expr in spelled_arguments(call).items():
        yield from spelled_places(expr) if name in FAMILIES[call.text].parts else [(name, expr)]


def law_of(call: Expr, scope: Scope) -> Law:
    spelled, family = spelled_arguments(call), FAMILIES[call.text]
    nodes = {name: scope.node(expr) for name, expr in spelled.items() if name not in family.parts + family.options}
    parts = tuple(_part(spelled[name], scope) for name in family.parts)
    law = Law(family, tuple(nodes[name] for name in family.arguments), parts=parts)
    if misuse := law.distribution.misuse():
        raise call.error(misuse)
    positive = set(SCALE_PLACES) - set(law.distribution.signed)
    for name, node in nodes.items():
        if node.op == "constant" and (not math.isfinite(node.detail) or (name in positive and node.detail < 0)):
            raise spelled[name].error(f"`{name}` cannot be {node.detail:g}.")
    law = law.within(nodes.get("lower"), nodes.get("upper"))
    if law.is_truncated and not law.distribution.has_quantiles:
        raise call.error(f"`{family.name}` cannot be truncated. Write the truncated likelihood out, in `log_density`.")
    lower, upper = law.bounds()
    if lower is not None and upper is not None and (lower < upper) is ZERO:
        raise call.error("This leaves no values: its lower end is not below its upper end.")
    return law


def _part(call: Expr, scope: Scope) -> Law:
    law = law_of(call, scope)
    if law.is_truncated or not (law.parts or (law.distribution.has_quantiles and law.distribution.is_proper)):
        raise call.error("Inside another distribution, only a plain one can stand, such as `normal`, and untruncated.")
    return law
