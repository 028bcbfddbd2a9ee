"""Parameters and group effects: what a model estimates, and the names that results use.

Each is compared by its name, so it is the same key in a model and in any model derived from that one.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any

from clinfit.engine.model.families.family import FAMILIES
from clinfit.engine.model.families.laws import Law
from clinfit.engine.model.families.links import IDENTITY, Link, applied, on_link_scale
from clinfit.graph import ONE, ZERO, Node, as_node, symbol
from clinfit.language import Expr
from clinfit.tables import Factor


class Role(Enum):
    VALUE = "value"  # an intercept, or a parameter with no linear predictor
    SLOPE = "slope"
    SD = "sd"
    CORRELATION = "correlation"


class Named:
    name: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True)
class DefaultPrior:
    family: str  # with `args`, what a saved fit holds
    args: tuple[float, ...]
    centred: Node | None = None  # the expression that the prior is for, if not the parameter itself
    joint_scale: float = 0.0  # of that, if the slopes of its predictor share one prior


@dataclass(frozen=True, eq=False)
class Parameter(Named):
    """One population parameter: an intercept, a slope, an sd or a correlation.

    With covariates, an intercept may lie far outside the data, where a probability rounds to 1 and a rate overflows.
    Such a one `is_linked`: its symbol, its `start` and every array hold it on the scale of its `natural_link`, and its
    `link` is the identity. Only `prior`, `fixed` and reports are on its natural scale.
    """

    name: str
    role: Role
    source: Expr | None  # where it is declared
    owner: str = ""  # the linear predictor that it belongs to
    link: Link = IDENTITY  # of that predictor
    natural_link: Link = IDENTITY
    level: str = ""  # of a factor with many, if a slope's column is 0 in all the others
    design: Node = ONE  # the column that a slope, or an sd's effect, multiplies
    aliases: tuple[str, ...] = ()  # other names by which a prior covers it
    place: str = ""  # the argument that makes it positive, such as "sd" or "cl"
    is_noise: bool = False
    prior: Law | None = None
    prior_text: str = ""
    default: DefaultPrior | None = None
    fixed: float | None = None
    start: float | None = None
    lower: float | None = None  # from a `lower` line, on its natural scale
    upper: float | None = None

    @property
    def symbol(self) -> Node:
        return symbol("parameter", self.name)

    @property
    def is_linked(self) -> bool:
        return self.natural_link is not IDENTITY

    @property
    def natural(self) -> Node:
        return self.natural_link.inverse(self.symbol)

    @property
    def held_name(self) -> str:
        return f"{self.natural_link.name}({self.name})" if self.is_linked else self.name

    @property
    def given(self) -> Node:
        """Its symbol, or the constant that stands for that if it is fixed."""
        return self.symbol if self.fixed is None else self.natural_link.forward(as_node(self.fixed))

    def to_natural(self, held: Any) -> Any:
        return applied(self.natural_link.inverse, held) if self.is_linked else held

    def to_held(self, natural: Any) -> Any:
        return applied(self.natural_link.forward, natural) if self.is_linked else natural

    def as_written(self) -> "Parameter":
        """The same parameter, if it were held on its natural scale."""
        if not self.is_linked:
            return self
        start = None if self.start is None else float(self.to_natural(self.start))
        return replace(self, link=self.natural_link, natural_link=IDENTITY, start=start)

    @property
    def has_default_prior(self) -> bool:
        return self.default is not None

    def without_prior(self) -> "Parameter":
        return replace(self, prior=None, prior_text="", default=None)

    def bounds(self) -> tuple[Node | None, Node | None]:
        """The bounds that its meaning and its `lower` and `upper` lines set, whatever the prior."""
        stated = (None if end is None or self.is_linked else as_node(end) for end in (self.lower, self.upper))
        return Law(FAMILIES["flat"], (), *self._bounds_by_meaning()).within(*stated).bounds()

    def _bounds_by_meaning(self) -> tuple[Node | None, Node | None]:
        if self.role is Role.CORRELATION:
            return -ONE, ONE
        if self.role is Role.VALUE and self.link is not IDENTITY:
            return self.link.lower, self.link.upper
        return (ZERO, None) if self.role is Role.SD or self.place else (None, None)

    def bounded_prior(self) -> Law:
        if self.is_linked:
            return on_link_scale(self.as_written().bounded_prior(), self.natural_link)
        return (self.prior or Law(FAMILIES["flat"], ())).within(*self.bounds())

    @property
    def is_bounded_by_prior(self) -> bool:
        """Whether a prior, or a `lower` or `upper` line, keeps it within less than its meaning allows."""
        return self.bounded_prior().bounds() != self._bounds_by_meaning()

    def to_link(self, value: Node) -> Node:
        return self.link.forward(value) if self.role is Role.VALUE else value

    def from_link(self, value: Node) -> Node:
        return self.link.inverse(value) if self.role is Role.VALUE else value


Parameters = Mapping[str, Parameter]  # by name


@dataclass(frozen=True)
class Effect:
    """One coefficient's deviation in each level of a grouping, on the link scale."""

    coefficient: str  # `CL`, `CL[x]`
    grouping: str
    sd: Parameter
    is_shown = True  # in results

    @property
    def name(self) -> str:
        return f"effect({self.coefficient}|{self.grouping})"

    @property
    def symbol(self) -> Node:
        return symbol("effect", self.name)

    def with_parameters(self, parameters: Parameters) -> "Effect":
        return replace(self, sd=parameters[self.sd.name])


@dataclass(frozen=True)
class Block:
    """Effects that are correlated. `correlations[i, j]` is that of the i-th and j-th, for j < i."""

    effects: tuple[Effect, ...]
    correlations: Mapping[tuple[int, int], Parameter] = field(compare=False)

    def with_parameters(self, parameters: Parameters) -> "Block":
        effects = tuple(effect.with_parameters(parameters) for effect in self.effects)
        return Block(effects, {place: parameters[p.name] for place, p in self.correlations.items()})


@dataclass(frozen=True, eq=False)
class Grouping(Named):
    name: str
    factor: Factor
    blocks: tuple[Block, ...] = ()

    def with_parameters(self, parameters: Parameters) -> "Grouping":
        return replace(self, blocks=tuple(block.with_parameters(parameters) for block in self.blocks))

    @property
    def effects(self) -> list[Effect]:
        return [effect for block in self.blocks for effect in block.effects]

    @property
    def shown_effects(self) -> list[Effect]:
        return [effect for effect in self.effects if effect.is_shown]

    @property
    def size(self) -> int:
        return len(self.factor.levels)


@dataclass(frozen=True, eq=False)
class Predictor(Named):
    """A named quantity with a linear predictor, such as `log(CL) ~ 1 + WT + (1 | ID)`."""

    name: str
    link: Link
    source: Expr
    intercept: Parameter | None = None
    slopes: tuple[Parameter, ...] = ()
    offset: Node = ZERO
    effects: tuple[Effect, ...] = ()

    @property
    def symbol(self) -> Node:
        return symbol("predictor", self.name)

    @property
    def is_plain(self) -> bool:
        """Whether it is nothing but its intercept."""
        return not (self.slopes or self.effects) and self.offset is ZERO and self.intercept is not None

    def with_parameters(self, parameters: Parameters) -> "Predictor":
        return replace(
            self,
            intercept=self.intercept and parameters[self.intercept.name],
            slopes=tuple(parameters[slope.name] for slope in self.slopes),
            effects=tuple(effect.with_parameters(parameters) for effect in self.effects),
        )

    def value(self) -> Node:
        if self.intercept is not None and self.is_plain:
            return self.intercept.symbol
        # The effects that do not multiply a column join the intercept first, so that their sum leaves the row loop.
        total = ZERO if self.intercept is None else self.intercept.to_link(self.intercept.symbol)
        for effect in self.effects:
            total += effect.symbol if effect.sd.design is ONE else ZERO
        for slope in self.slopes:
            total += slope.symbol * slope.design
        for effect in self.effects:
            total += ZERO if effect.sd.design is ONE else effect.symbol * effect.sd.design
        return self.link.inverse(total + self.offset)
