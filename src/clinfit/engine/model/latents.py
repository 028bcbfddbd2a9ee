"""Values that the table does not hold: a subject's latent class, and the blanks of a predictor.

Each is a function of one more standard normal effect, so whatever draws or stores effects does so for these too. A
class is the interval that this effect falls in. Estimation never moves it across those steps: it sums over the classes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from clinfit.engine.model.families.laws import Law
from clinfit.engine.model.parameters import Effect, Parameter, Parameters, Role
from clinfit.graph import ONE, ZERO, Node, as_node
from clinfit.graph.functions import add_up, equal, exp, frozen, log, select
from clinfit.graph.special import normal_cdf, probit
from clinfit.language import Statement
from clinfit.language.expressions import blank, blank_rows, column, level
from clinfit.tables import Table

BY_ROW = "(row)"  # the grouping of values that each row has for itself

Convert = Callable[[list[Node]], Sequence[Node]]


@dataclass(frozen=True)
class StandardEffect(Effect):
    """An effect with an sd of 1, which is no parameter of the model. Results show what it stands for, and not it."""

    is_shown = False

    @classmethod
    def of(cls, line: Statement, grouping: str) -> "StandardEffect":
        name = line.left.text
        return cls(name, grouping, Parameter(f"sd({name}|{grouping})", Role.SD, line.left, fixed=1.0))

    def with_parameters(self, parameters: Parameters) -> Effect:
        return self


@dataclass(frozen=True)
class Latent:
    """One of a few classes for each level of a grouping. If it is a column, it is known where not blank."""

    effect: Effect
    labels: tuple[str, ...]
    chances: tuple[Node, ...]
    source: Statement
    column: str | None = None

    @property
    def name(self) -> str:
        return self.source.left.text

    @property
    def nodes(self) -> list[Node]:
        return list(self.chances)

    def mapped(self, convert: Convert) -> "Latent":
        return replace(self, chances=tuple(convert(self.nodes)))

    @cached_property
    def index(self) -> Node:
        """The class's place among the labels. It is one node that nothing simplifies, so a kernel can replace it."""
        share = normal_cdf(self.effect.symbol)
        drawn = add_up(share > below for below in accumulate(self.chances[:-1]))
        for chance in self.chances:
            drawn = select(chance < 0, math.nan, drawn)
        if self.column is None:
            return frozen(drawn)
        given = add_up(place * level(self.column, label) for place, label in enumerate(self.labels))
        return frozen(select(blank(self.column), drawn, given))

    def by_class(self, values: Sequence[float]) -> Node:
        return add_up(value * equal(self.index, place) for place, value in enumerate(values))

    def log_chance(self, place: int) -> Node:
        """The log chance that the subject is of this class, and that the table says what it does."""
        if self.column is None:
            return log(self.chances[place])
        is_possible = select(blank(self.column), ONE, level(self.column, self.labels[place]))
        return select(is_possible, log(self.chances[place]), -math.inf)

    def middle(self, place: int) -> Node:
        """The value of the effect in the middle of a class."""
        return probit(add_up(self.chances[:place]) + self.chances[place] / 2)

    def meanings(self) -> Iterator[tuple[Node, Node]]:
        """What the column's symbols stand for."""
        assert self.column is not None
        for place, label in enumerate(self.labels):
            yield level(self.column, label), equal(self.index, as_node(place))
        with suppress(ValueError):  # labels that are text give the column no number
            yield column(self.column), self.by_class(list(map(float, self.labels)))


@dataclass(frozen=True)
class Imputed:
    """A column that is normal or lognormal, with one value for each level of a grouping, and drawn where blank."""

    effect: Effect
    law: Law
    source: Statement
    column: str

    @property
    def name(self) -> str:
        return self.source.left.text

    @property
    def nodes(self) -> list[Node]:
        return self.law.nodes

    def mapped(self, convert: Convert) -> "Imputed":
        return replace(self, law=self.law.mapped(convert))

    @property
    def value(self) -> Node:
        distribution, is_blank = self.law.distribution, blank(self.column)
        mean, sd = distribution.args
        drawn = mean + sd * self.effect.symbol
        given = select(is_blank, ZERO, column(self.column))  # with no NaN, so that it is seen to be the subject's
        return select(is_blank, exp(drawn) if distribution.is_logged else drawn, given)


def with_blanks_borrowed(table: Table, names: Sequence[str]) -> Table:
    """The table with other rows' values in these columns' blanks, which is good enough for a first guess."""
    filled = {}
    for name in names:
        is_blank = blank_rows(table, name)
        source = np.arange(len(table))
        source[is_blank] = np.resize(source[~is_blank], is_blank.sum())
        filled[name] = table.frame[name].gather(source)
    return table.with_own_cells(filled)
