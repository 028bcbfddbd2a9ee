"""Everything that one analysis finds. It holds no patient's row."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from clinfit.network.equivalence import EquivalenceClass, GraphLink, links_of
from clinfit.network.graphs import Graph, parameter_count, split_tables
from clinfit.network.knowledge import Knowledge
from clinfit.network.learning.fitting import CLOSE, penalty_of
from clinfit.network.learning.identification import NOBODY, TiedModel
from clinfit.network.learning.stability import STABLE, Stability
from clinfit.network.learning.strata import Stratum
from clinfit.network.options import Criterion
from clinfit.network.variables import Variable

AGREEMENT = 0.005  # probabilities that differ by less count as one answer


class Ranked(NamedTuple):
    graph: Graph  # one of its class
    loglik: float


class MissingPattern(NamedTuple):
    missing: tuple[int, ...]
    patients: int


class Margin(NamedTuple):
    """Patients by the levels of a few variables, flattened. After a variable's levels comes a place for its blanks."""

    asked: tuple[int, ...]  # the variables that it was made for
    nodes: tuple[int, ...]  # those, and any that explain their blanks
    counts: list[int]


class TableCell(NamedTuple):
    """One probability in a table. Its range is over the solutions that fit equally well."""

    node: int
    given: tuple[int, ...]  # the parents' levels
    level: int
    lower: float
    upper: float
    probability: float  # NaN where the data do not fix it
    patients: float  # expected, with these levels of the parents


@dataclass(frozen=True, eq=False)
class Findings:
    variables: tuple[Variable, ...]
    knowledge: Knowledge
    criterion: Criterion
    seed: int
    patients: int
    left_out: int
    missing: list[int]  # patients, for each variable
    patterns: list[MissingPattern]  # the commonest
    exhaustive: bool
    graphs_scored: int
    too_dense: bool
    converged: bool
    ranking: list[Ranked]  # best first; from a search, only the ties and close rivals
    models: list[TiedModel]  # of the tied graphs, which lead the ranking
    strata: list[Stratum]
    resamples: int | bool  # a saved network may hold the False that was given
    stability: list[Stability]
    margins: list[Margin]  # for effects, once it is saved

    @property
    def doubts(self) -> list[str]:
        if self.converged:
            return []
        return ["EM had not converged when it stopped, so the ranking and the tables are not to be trusted."]

    @cached_property
    def names(self) -> list[str]:
        return [variable.name for variable in self.variables]

    @property
    def levels(self) -> tuple[int, ...]:
        return self.knowledge.levels

    @cached_property
    def classes(self) -> list[EquivalenceClass]:
        """The equivalence class of each graph in the ranking."""
        return [EquivalenceClass(entry.graph, self.knowledge) for entry in self.ranking]

    @property
    def tied(self) -> list[EquivalenceClass]:
        return self.classes[: len(self.models)]

    @property
    def tied_count(self) -> int | None:
        """How many graphs tie, equivalent ones included; None if they are too many to count."""
        counts = [members.count() for members in self.tied]
        return None if None in counts else sum(filter(None, counts))

    @property
    def rivals(self) -> list[int]:
        """The positions in the ranking of the graphs that come close without tying."""
        return [place for place in range(len(self.models), len(self.ranking)) if self.behind(place) < CLOSE]

    @cached_property
    def links(self) -> list[GraphLink]:
        return links_of(self.tied)

    @cached_property
    def contested(self) -> set[GraphLink]:
        """The links that a close rival lacks or, if they have a direction, does not point the same way."""
        rivals = [set(links_of([self.classes[place]])) for place in self.rivals]
        pairs = [{link.pair for link in links} for links in rivals]
        return {
            link
            for link in self.links
            if any(link.pair not in joined for joined in pairs)
            or (link.directed and link.in_all and any(link not in links for links in rivals))
        }

    @cached_property
    def stable_pairs(self) -> set[frozenset[int]]:
        """The pairs of variables that half the resamples or more join."""
        return {edge.pair for edge in self.stability if edge.joined >= STABLE}

    def written(self, codes: Iterable[tuple[int, int]]) -> str:
        """Variables and their levels by name, as in `A=1, Z=0`."""
        return ", ".join(f"{self.names[node]}={self.variables[node].levels[level]}" for node, level in codes)

    def parameters(self, place: int) -> int:
        return parameter_count(self.ranking[place].graph, self.levels)

    def score(self, place: int, criterion: Criterion | None = None) -> float:
        penalty = penalty_of(criterion or self.criterion, self.patients)
        return -2 * self.ranking[place].loglik + penalty * self.parameters(place)

    def behind(self, place: int) -> float:
        return self.score(place) - self.score(0) if place >= len(self.models) else 0.0

    def cells(self, place: int = 0) -> Iterator[TableCell]:
        """The tables of one of the tied graphs."""
        model = self.models[place]
        flats = (model.solutions[0], np.min(model.solutions, axis=0), np.max(model.solutions, axis=0), model.counts)
        by_node = zip(*(split_tables(model.graph, self.levels, flat) for flat in flats), strict=True)
        for node, tables in enumerate(by_node):
            combinations = np.ndindex(*(self.levels[parent] for parent in model.graph[node]))
            for given, *rows, counts in zip(combinations, *(table.tolist() for table in tables), strict=True):
                for level, (value, lower, upper) in enumerate(zip(*rows, strict=True)):
                    if sum(counts) < NOBODY:
                        lower, upper = 0.0, 1.0
                    probability = value if upper - lower < AGREEMENT else math.nan
                    yield TableCell(node, given, level, lower, upper, probability, sum(counts))
