"""The C statistic of an event that happened or did not, with every row's influence on it. Tied risks count half."""

import math
from typing import NamedTuple

import numpy as np

from clinfit.support.jit import jit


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
