"""Counts of patients by a few variables at a time, which is all that an effect needs and all that is saved for one."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np

from clinfit.network.findings import Findings, Margin
from clinfit.network.graphs import Parents
from clinfit.network.inference.cases import Cases, cases_of
from clinfit.network.queries.distributions import members_near
from clinfit.network.variables import patient_counts
from clinfit.support.errors import ClinfitError
from clinfit.tables import Table

MOST_CELLS = 20_000  # in one margin
_MOST_SAVED_VARIABLES, _MOST_SAVED_CELLS = 40, 300_000
_MOST_EXPLAINERS = 2  # of the blanks in one variable


def parent_sets(findings: Findings, cause: int) -> dict[Parents, bool]:
    """The cause's parents in each best graph and close rival, and whether some best graph gives it those."""
    found: dict[Parents, bool] = {}
    for place in (*range(len(findings.models)), *findings.rivals):
        for graph in members_near(findings.classes[place], [cause]):
            found.setdefault(graph[cause], place < len(findings.models))
    return found


@dataclass(frozen=True)
class MarginCounter:
    """Counts the patients by a few variables, with a place for each one's blanks."""

    cases: Cases

    def with_explainers(self, nodes: Sequence[int]) -> tuple[int, ...]:
        """These variables, and those that explain their blanks, which are then missing at random."""
        return tuple(sorted({*nodes, *(other for node in nodes for other in self._explainers[node])}))

    def cells(self, nodes: Sequence[int]) -> int:
        return math.prod(self.cases.levels[node] + 1 for node in self.with_explainers(nodes))

    def margin(self, nodes: Sequence[int]) -> Margin:
        every = self.with_explainers(nodes)
        if self.cells(nodes) > MOST_CELLS:
            raise ClinfitError(f"adjusting for it takes a table of over {MOST_CELLS:,} cells")
        return Margin(tuple(sorted(nodes)), every, self._counts(every).ravel().astype(int).tolist())

    def _counts(self, nodes: Sequence[int]) -> np.ndarray:
        shape = [self.cases.levels[node] + 1 for node in nodes]
        cells = np.ravel_multi_index(tuple(self.cases.codes[:, node] for node in nodes), shape, mode="wrap")
        return np.bincount(cells, self.cases.weights, math.prod(shape)).reshape(shape)

    @cached_property
    def _explainers(self) -> list[list[int]]:
        """For each variable, the others that best tell whether it is blank, as far as BIC finds that they do."""
        nodes, found = range(len(self.cases.levels)), []
        for node in nodes:
            gains = {other: self._gain(node, other) for other in nodes if other != node and self.cases.missing[node]}
            found.append([other for other in sorted(gains, key=lambda x: -gains[x]) if gains[other] > 0])
        return [explainers[:_MOST_EXPLAINERS] for explainers in found]

    def _gain(self, node: int, other: int) -> float:
        counts = self._counts([node, other])[:, :-1]
        table = np.array([counts[:-1].sum(axis=0), counts[-1]])
        expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / max(table.sum(), 1)
        seen = table > 0
        deviance = 2 * table[seen] @ np.log(table[seen] / expected[seen])
        return deviance - (table.shape[1] - 1) * math.log(self.cases.patients)


def cases_in(table: Table, findings: Findings, count: str | None) -> Cases:
    """The patients of a table, which must be those that the network was learned from."""
    weights = patient_counts(table, count)
    table, weights = table.take(weights > 0), weights[weights > 0]
    codes = np.column_stack([variable.codes_in(table) for variable in findings.variables])
    has_value = (codes >= 0).any(axis=1)
    cases = cases_of(codes[has_value], weights[has_value], findings.levels)
    if cases.patients != findings.patients or cases.missing.tolist() != findings.missing:
        raise ClinfitError(
            f"This is not the table that was learned: it has {cases.patients:,} patients and "
            f"{cases.missing.sum():,.0f} blanks, not {findings.patients:,} and {sum(findings.missing):,}. "
            "Give the same --where and --count."
        )
    return cases


def saved_margin(findings: Findings, nodes: Sequence[int]) -> Margin:
    for margin in findings.margins:
        if margin.asked == tuple(sorted(nodes)):
            return margin
    raise ClinfitError("the saved network lacks the counts for it, so give the table with --data")


def margins_to_save(findings: Findings, cases: Cases) -> list[Margin]:
    """The margins for every effect of one variable on another, or none if that is too many."""
    if len(findings.variables) > _MOST_SAVED_VARIABLES:
        return []
    counter = MarginCounter(cases)
    sizes = {nodes: counter.cells(nodes) for nodes in _needed(findings)}
    kept = {nodes: cells for nodes, cells in sorted(sizes.items()) if cells <= MOST_CELLS}
    return list(map(counter.margin, kept)) if sum(kept.values()) <= _MOST_SAVED_CELLS else []


def _needed(findings: Findings) -> Iterator[tuple[int, ...]]:
    nodes, sets = range(len(findings.variables)), {}
    for cause in nodes:
        with suppress(ClinfitError):
            sets[cause] = parent_sets(findings, cause)
    for cause, target in permutations(nodes, 2):
        if not findings.knowledge.precedes[target, cause]:
            yield from (tuple(sorted({cause, target, *parents})) for parents in sets.get(cause, ()))
