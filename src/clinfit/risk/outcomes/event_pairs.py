"""Harrell's and Uno's C, in n log n steps. A pair is an event and a row then at risk; tied risks count half."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from clinfit.risk.outcomes.concordance import Concordance
from clinfit.support.jit import jit, jit_sums

_NAMES = ("c", "uno_c")
_BITS = np.uint64(2)  # a tree with four branches, each of which is looked at, so that no jump is mispredicted


@jit
def ranks(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Each value's place among the distinct ones. `order` sorts them."""
    found, rank = np.zeros(len(values), np.uint32), 0
    for place in range(1, len(order)):
        rank += values[order[place]] != values[order[place - 1]]
        found[order[place]] = rank
    return found


class Sweep(NamedTuple):
    """A pass through the rows stage by stage, in which some rows ask about those of earlier stages."""

    order: np.ndarray
    asking: np.ndarray
    earlier: np.ndarray  # for each row that asks, how many rows of `order` are of earlier stages

    @classmethod
    def of(cls, stage: np.ndarray, asks: np.ndarray) -> "Sweep":
        order = np.argsort(stage, kind="stable")
        asking = order[asks[order]]
        return cls(order.astype(np.uint32), asking, np.searchsorted(stage[order], stage[asking]).astype(np.uint64))


@jit_sums
def lower_among_earlier(sweep: Sweep, rank: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row that asks: the weight of the earlier rows with a lower rank, and of all the earlier rows.

    There are two sets of `weights`, which one pass serves as a complex number's parts. The result is by set, then by
    those two sums, then by row.
    """
    levels, order, found = 1, sweep.order, np.empty((2, 2, len(sweep.asking)))
    while len(rank) >> (2 * levels):
        levels += 1
    starts = np.zeros(levels + 1, np.uint64)
    for level in range(levels):
        starts[level + 1] = starts[level] + np.uint64((len(rank) >> (2 * level)) + 4)
    tree, total, added = np.zeros(starts[levels], np.complex128), 0j, np.uint64(0)
    in_order, amounts, asked = np.empty(len(order), np.uint32), np.empty(len(order), np.complex128), rank[sweep.asking]
    for position, row in enumerate(order):  # apart from the loop below, these scattered reads overlap
        in_order[position], amounts[position] = rank[row], complex(weights[0, row], weights[1, row])
    for place in range(len(asked)):
        for position in range(added, sweep.earlier[place]):
            node, weight = np.uint64(in_order[position]), amounts[position]
            total += weight
            for level in range(np.uint64(levels)):
                tree[starts[level] + node] += weight
                node >>= _BITS
        added, node = sweep.earlier[place], np.uint64(asked[place])
        first, second = tree[node].real / 2, tree[node].imag / 2
        for level in range(np.uint64(levels)):
            for branch in range(3):
                sibling = (node >> _BITS << _BITS) + np.uint64(branch)
                held, is_lower = tree[starts[level] + sibling], 1.0 if sibling < node else 0.0
                first, second = first + held.real * is_lower, second + held.imag * is_lower
            node >>= _BITS
        found[0, 0, place], found[0, 1, place] = first, total.real
        found[1, 0, place], found[1, 1, place] = second, total.imag
    return found


@dataclass(frozen=True)
class EventPairs:
    """The pairs that a C statistic of event times compares. Each field has an entry for each row."""

    stage: np.ndarray  # its place in time, with an event before a censoring at the same time
    is_event: np.ndarray
    is_early: np.ndarray  # within the horizon
    followed: np.ndarray  # the chance of being followed until its time
    carry: np.ndarray  # as in `RiskSets`

    @cached_property
    def _backwards(self) -> Sweep:
        return Sweep.of(-self.stage, self.is_event)

    @cached_property
    def _forwards(self) -> Sweep:
        return Sweep.of(self.stage, self.is_event)

    @cached_property
    def _event_weights(self) -> np.ndarray:
        """Harrell counts every event. Uno counts those within the horizon, and makes up for censoring."""
        return self.is_event * np.array([np.ones(len(self.stage)), self.is_early / self.followed**2])

    @cached_property
    def _swept_event_weights(self) -> np.ndarray:
        return self._event_weights.take(self._backwards.asking, axis=1)

    def _as_event(self, rank: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """For each event, in the order of the sweep backwards: the rows at risk with a lower risk, and all of them."""
        pairs, events = lower_among_earlier(self._backwards, rank, weights), self._backwards.asking
        if len(self.carry):
            pairs += self.followed[events] * _by_row(self._forwards, rank, weights * self.carry)[..., events]
        return pairs

    def _as_other(self, rank: np.ndarray) -> np.ndarray:
        """For each kind of C and each row: the events while it was at risk that had a higher risk, and all of them."""
        turned = rank.max() - rank
        pairs = _by_row(Sweep.of(self.stage, np.ones(len(rank), bool)), turned, self._event_weights)
        if len(self.carry):
            pairs += self.carry * _by_row(
                Sweep.of(-self.stage, self.carry > 0), turned, self._event_weights * self.followed
            )
        return pairs

    @np.errstate(invalid="ignore", divide="ignore")
    def concordances(self, predictor: np.ndarray) -> dict[str, Concordance]:
        """Harrell's and Uno's C, with each row's influence by the infinitesimal jackknife."""
        rank, found = ranks(predictor, np.argsort(predictor)), {}
        pairs = self._as_other(rank)
        pairs[..., self._backwards.asking] += self._swept_event_weights[:, None] * self._as_event(
            rank, np.ones((2, len(rank)))
        )
        for name, (agreeing, compared) in zip(_NAMES, pairs, strict=True):
            value = agreeing.sum() / compared.sum()
            found[name] = Concordance(float(value), 2 * (agreeing - value * compared) / compared.sum())
        return found

    def weighted_concordances(self, predictor: np.ndarray, weights: np.ndarray) -> list[dict[str, float]]:
        pairs = self._as_event(ranks(predictor, np.argsort(predictor)), weights)
        pairs *= weights.take(self._backwards.asking, axis=1)[:, None]
        totals = np.einsum("wse,ke->wks", pairs, self._swept_event_weights).tolist()
        return [
            {name: lower / (every or math.nan) for name, (lower, every) in zip(_NAMES, each, strict=True)}
            for each in totals
        ]


def _by_row(sweep: Sweep, rank: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`lower_among_earlier` for every row, with 0 for those that do not ask."""
    found = np.zeros((2, 2, len(rank)))
    found[..., sweep.asking] = lower_among_earlier(sweep, rank, weights)
    return found
