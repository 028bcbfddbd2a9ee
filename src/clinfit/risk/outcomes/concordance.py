"""C statistics, each in n log n steps, with every row's influence on them. Tied risks count as halves."""

import math
from typing import NamedTuple

import numpy as np

from clinfit.support.jit import jit, jit_sums

_BITS = 5  # a tree with 32 branches: adding touches few nodes, and a sum runs along short rows


class Concordance(NamedTuple):
    value: float
    influence: np.ndarray  # the sum of its squares is the variance, and so it is for a difference of two


@jit
def binary_concordance(logit: np.ndarray, order: np.ndarray, outcome: np.ndarray, weight: np.ndarray) -> float:
    """The weighted C statistic. `order` sorts the logits."""
    pairs = events = below = tied_events = tied_others = 0.0
    previous = -np.inf
    for row in order:
        if logit[row] != previous:
            pairs += tied_events * (below + tied_others / 2)
            events, below = events + tied_events, below + tied_others
            tied_events, tied_others, previous = 0.0, 0.0, logit[row]
        tied_events += weight[row] * outcome[row]
        tied_others += weight[row] * (1 - outcome[row])
    return (pairs + tied_events * (below + tied_others / 2)) / ((events + tied_events) * (below + tied_others))


def delong(logit: np.ndarray, outcome: np.ndarray) -> Concordance:
    """DeLong's variance comes from each patient's place among those with the other outcome."""
    order, influence = np.argsort(logit), np.full(len(logit), math.nan)
    events, others = order[outcome[order] == 1], order[outcome[order] == 0]
    if not (len(events) and len(others)):
        return Concordance(math.nan, influence)

    def places(these: np.ndarray, those: np.ndarray) -> np.ndarray:
        return (np.searchsorted(those, these, "left") + np.searchsorted(those, these, "right")) / (2 * len(those))

    above, below = places(logit[events], logit[others]), 1 - places(logit[others], logit[events])
    for rows, share in ((events, above), (others, below)) if min(len(events), len(others)) > 1 else ():
        influence[rows] = (share - share.mean()) / math.sqrt(len(rows) * (len(rows) - 1))
    return Concordance(float(above.mean()), influence)


@jit
def ranks(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Each value's place among the distinct ones. `order` sorts them."""
    found, rank = np.zeros(len(values), np.uint32), 0
    for place in range(1, len(order)):
        rank += values[order[place]] != values[order[place - 1]]
        found[order[place]] = rank
    return found


@jit_sums
def lower_among_earlier(
    rank: np.ndarray, order: np.ndarray, stage: np.ndarray, weight: np.ndarray, asks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each row that `asks`: the weight of the rows of earlier stages with a lower rank, and of all those rows.

    `order` goes through the rows stage by stage.
    """
    levels = 1
    while len(rank) >> (_BITS * levels):
        levels += 1
    starts = np.zeros(levels + 1, np.int64)
    for level in range(levels):
        starts[level + 1] = starts[level] + (len(rank) >> (_BITS * level)) + 1
    tree, lower, earlier = np.zeros(starts[-1]), np.zeros(len(rank)), np.zeros(len(rank))
    added, total = 0, 0.0
    for row in order:
        if not asks[row]:
            continue
        while stage[order[added]] != stage[row]:
            other = order[added]
            for level in range(levels):
                tree[starts[level] + (rank[other] >> (_BITS * level))] += weight[other]
            added, total = added + 1, total + weight[other]
        found = tree[rank[row]] / 2
        for level in range(levels):
            node = np.int64(rank[row] >> (_BITS * level))
            siblings = tree[starts[level] + (node >> _BITS << _BITS) : starts[level] + node]
            for place in range(len(siblings)):
                found += siblings[place]
        lower[row], earlier[row] = found, total
    return lower, earlier
