"""Factors with many levels. A row needs only its own level's slope, so kernels look that one up."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from clinfit.engine.compiler.lanes import Reader
from clinfit.engine.model.parameters import Parameter, Role
from clinfit.graph import Node
from clinfit.graph.functions import add_up, equal, select
from clinfit.graph.lookup import lookup

_WORTH_LOOKING_UP = 16  # levels


@dataclass(frozen=True)
class FactorTerm:
    """At each item, the slopes times their columns sum to the `chosen` slope times its `weight`."""

    slopes: list[Node]
    chosen: np.ndarray
    weight: np.ndarray
    is_carried: bool  # whether a state carries its influence from item to item

    def value(self, reader: Reader, parameters: Mapping[Node, Node]) -> Node:
        entries = [parameters[slope] for slope in self.slopes]
        if not self.is_carried:
            return lookup(reader(self.chosen.astype(float)), entries) * reader(self.weight)
        # Tangents need every slope from the start, so a subject's own few are looked up first.
        lanes = reader.lanes
        pairs, pair_of_item = np.unique(lanes.subject * len(entries) + self.chosen, return_inverse=True)
        owner, chosen = np.divmod(pairs, len(entries))
        slot = np.arange(len(pairs)) - np.searchsorted(owner, owner)
        by_slot = np.zeros((slot.max() + 1, lanes.count))
        by_slot[slot, owner] = chosen
        own = [lookup(lanes.of_subject(numbers), entries) for numbers in by_slot]
        slot_of_item, slope = reader(slot[pair_of_item].astype(float)), own[0]
        for number, other in enumerate(own[1:], start=1):
            slope = select(equal(slot_of_item, number), other, slope)
        return slope * reader(self.weight)


class Lookups:
    """Finds, in a model's expressions, the sums over a term's many slopes of which each item has at most one."""

    def __init__(self, free: Sequence[Parameter], item_values: Callable[[Node], np.ndarray], is_carried: bool) -> None:
        self._slopes = {slope.symbol * slope.design: slope for slope in free if slope.role is Role.SLOPE}
        self._item_values, self._is_carried = item_values, is_carried
        self._splits: dict[Node, tuple[Node, list[FactorTerm]] | None] = {}

    def split(self, total: Node) -> tuple[Node, list[FactorTerm]] | None:
        """The rest of a sum and its terms that are worth looking up, if it has any."""
        if len(self._slopes) < _WORTH_LOOKING_UP or total.op != "add" or total.args[1] not in self._slopes:
            return None
        if total not in self._splits:
            self._splits[total] = self._split(total)
        return self._splits[total]

    def _split(self, total: Node) -> tuple[Node, list[FactorTerm]] | None:
        parts = []
        while total.op == "add":
            total, last = total.args
            parts.append(last)
        parts = [total, *reversed(parts)]
        by_term = defaultdict(list)
        for part in filter(self._slopes.__contains__, parts):
            by_term[self._slopes[part].aliases].append(part)
        terms, taken = [], set()
        for products in by_term.values():
            if len(products) >= _WORTH_LOOKING_UP and (term := self._term([self._slopes[p] for p in products])):
                terms.append(term)
                taken.update(products)
        return (add_up(part for part in parts if part not in taken), terms) if terms else None

    def _term(self, slopes: list[Parameter]) -> FactorTerm | None:
        """These slopes as one term to look up; None if some item has two. A missing value leaves the weight missing."""
        weight = np.zeros(len(self._item_values(slopes[0].design)))
        chosen = np.zeros(len(weight), dtype=int)
        for number, slope in enumerate(slopes):
            column = self._item_values(slope.design)
            is_own = np.abs(column) > 0
            if (np.abs(weight[is_own]) > 0).any():
                return None
            chosen[is_own] = number
            weight += column
        return FactorTerm([slope.symbol for slope in slopes], chosen, weight, self._is_carried)
