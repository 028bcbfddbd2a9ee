"""rxode2's old event codes: 100 times the compartment, plus 1 for a bolus or 10,001 for an infusion."""

from collections import defaultdict, deque

import numpy as np

_INFUSION = 10_000


def is_bolus(event: np.ndarray) -> np.ndarray:
    return (event > 100) & (event < _INFUSION) & (event % 100 == 1)


def is_infusion(event: np.ndarray) -> np.ndarray:
    """On such a row the amount is a rate, which a later row with its negative stops."""
    return is_bolus(event - _INFUSION)


def compartment_of(event: np.ndarray) -> np.ndarray:
    return (event % _INFUSION // 100).astype(int).astype(str)


def partners(subject: np.ndarray, event: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """For each row that starts or stops an infusion, the row that does the other; -1 if there is none."""
    partner = np.full(len(event), -1)
    running: dict[tuple[int, float, float], deque[int]] = defaultdict(deque)
    resets = np.isin(event, (3, 4))
    periods: dict[int, int] = {}  # by subject, its latest reset
    for row in np.flatnonzero(is_infusion(event) | resets).tolist():
        if resets[row]:
            periods[subject[row]] = row
            continue
        starts = running[subject[row], event[row], abs(rate[row])]
        if rate[row] > 0:
            starts.append(row)
        elif starts and (start := starts.popleft()) > periods.get(subject[row], -1):
            partner[start], partner[row] = row, start
    return partner
