"""What a family of distributions is: its traits, its arguments, and the table of those that a model can name."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.random import Generator

from clinfit.graph import ZERO, Node, Value

Tails = tuple[Node, Node]
Categories = tuple[tuple[int, str], ...]
Information = Sequence[tuple[Node, Value]]

# An argument's name says whether it must be positive, and so sets the first guess and default prior of its parameter.
SPREADS = ("sd", "scale", "add", "prop")
SCALE_PLACES = (*SPREADS, "df", "shape", "rate", "a", "b", "eta")
# Of the arguments that have no unit.
USUAL_VALUES = {"prop": 0.3, "df": 10.0, "shape": 3.0, "a": 3.0, "b": 3.0, "value": 1.0, "chance": 0.4}


@dataclass
class Distribution:
    """A distribution, whose fields are nodes when it builds a density, and arrays when it draws.

    Other code asks for its traits and never for its name, and takes it apart only by `args` and `with_args`. One that
    holds another distribution, or a vector, overrides those two.
    """

    is_proper = True  # it integrates to 1, so it can describe a response
    is_discrete = False
    is_gaussian = False  # normal, on the log scale if `is_logged`; its `args` are that normal's mean and sd
    is_logged = False  # its arguments describe the log of the value
    is_multiplicative = False  # its noise vanishes with its curve
    is_for_correlations = False
    is_only_a_density = False  # it has no curve, no tails and no draws
    has_known_mean = True  # `expected` gives it, and not a median in its place
    has_quantiles = True  # from `in_scipy`; without them it cannot be truncated
    has_rough_information = False  # so that a search for an exact mode needs the observed curvature
    has_open_ends = False  # it cannot give the ends of its support
    spreads: ClassVar[tuple[str, ...]] = ("sd", "scale", "add")  # the arguments about as large as the response's sd
    signed: ClassVar[tuple[str, ...]] = ()  # the arguments that may be negative, though their names say otherwise

    @property
    def categories(self) -> Categories:
        """Each ordered category's value and label; none for any other distribution."""
        return ()

    @property
    def is_binary(self) -> bool:
        return False

    @property
    def args(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]

    def with_args(self, args: Sequence[Any] | np.ndarray) -> Self:
        return type(self)(*args)

    def support(self) -> tuple[Any, Any]:
        """The lower and upper ends; None for no end."""
        return None, None

    def curve(self) -> Node:
        """What predictions show: the mean, or the median of a skewed or meanless distribution."""
        return self.args[0]

    def expected(self) -> Node:
        """The mean, or the median where that is infinite or has no formula."""
        return self.curve()

    def location(self) -> Node:
        """The argument or expression in which a model puts its predictors."""
        return self.curve()

    def signal(self) -> list[Node]:
        """The expressions that describe the curve, and not only the noise about it."""
        return [self.curve()]

    def log_density(self, y: Node) -> Node:
        return ZERO

    def log_tails(self, y: Node) -> Tails:
        """log P(Y <= y) and log P(Y > y), for y inside the support."""
        return ZERO, ZERO

    def information(self) -> Information:
        """Fisher's information as the sum of weight * gradient * gradient' over (node, weight) pairs."""
        return []

    def misuse(self) -> str:
        """The reason why its parts cannot be combined; empty if they can."""
        return ""

    def refusals(self, y: Node) -> Iterator[tuple[Node, str]]:
        """Conditions on the data under which a value inside the support is refused, each with its reason."""
        yield from ()

    def is_valid(self) -> Any:
        """Which entries of its arrays of arguments are possible, and so can be drawn from."""
        named = {field.name: getattr(self, field.name) for field in fields(self) if field.name not in self.signed}
        checks = [value >= 0 if name in SPREADS else value > 0 for name, value in named.items() if name in SCALE_PLACES]
        return np.all(checks, axis=0)

    def draw(self, rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
        return np.full(shape, np.nan)

    def in_scipy(self, stats: Any) -> Any:
        """The same distribution from `scipy.stats`, for quantiles."""
        return None


@dataclass(frozen=True)
class Family:
    """How a model spells a distribution. Its last arguments may be distributions, and its options are no numbers."""

    name: str
    build: Callable[..., Distribution]
    arguments: tuple[str, ...]
    parts: tuple[str, ...] = ()
    options: tuple[str, ...] = ()


FAMILIES: dict[str, Family] = {}  # filled by the modules that `__init__.py` imports

Build = TypeVar("Build", bound=Callable[..., Distribution])


def family(name: str, parts: int = 0) -> Callable[[Build], Build]:
    """Lets models name a class of distribution, or a function that builds one, with its signature's arguments."""

    def register(build: Build) -> Build:
        signature = inspect.signature(build).parameters.values()
        names = tuple(each.name for each in signature if each.kind is not each.KEYWORD_ONLY)
        options = tuple(each.name for each in signature if each.kind is each.KEYWORD_ONLY)
        FAMILIES[name] = Family(name, build, names[: len(names) - parts], names[len(names) - parts :], options)
        return build

    return register
