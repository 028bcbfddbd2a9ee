"""Who is at risk at each event, as two linear maps between rows and events. All of Cox's sums are made of them.

There is one *step* for each event. Of d tied events, Efron's k-th step keeps the share 1 - k/d of each at risk. After a
competing event a patient stays at risk, weighted by the chance of being still followed (Fine and Gray).
"""

from typing import NamedTuple

import numpy as np

from clinfit.support.jit import jit

CENSORED, EVENT, COMPETING = range(3)
KINDS = 3


class RiskSets(NamedTuple):
    cell: np.ndarray  # by row: KINDS times the number of event times that it reached, plus how it ended
    carry: np.ndarray  # by row: after a competing event, 1 / the chance of being followed until then; empty if none
    followed: np.ndarray  # by event time: the chance of being followed until then
    within_horizon: int  # event times

    def take(self, rows: np.ndarray | slice) -> "RiskSets":
        return self._replace(cell=self.cell[rows], carry=self.carry[rows] if len(self.carry) else self.carry)


@jit
def tied_events(sets: RiskSets, weight: np.ndarray) -> np.ndarray:
    """The number of events at each event time. Imputed copies have weights that add up to whole patients."""
    totals, ties = _by_cell(sets, weight, np.ones(len(weight))), np.empty(len(sets.followed), np.int64)
    for time in range(len(ties)):
        ties[time] = int(totals[time + 1, EVENT] + 0.5)
    return ties


@jit
def _by_cell(sets: RiskSets, weight: np.ndarray, values: np.ndarray) -> np.ndarray:
    totals, cell = np.zeros(KINDS * (len(sets.followed) + 1)), sets.cell
    for row in range(len(cell)):
        totals[cell[row]] += weight[row] * values[row]
    return totals.reshape(-1, KINDS)


@jit
def over_risk_sets(sets: RiskSets, ties: np.ndarray, weight: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with the sum, for each step, of weight times value over the rows at risk."""
    totals, later, step = _by_cell(sets, weight, values), 0.0, len(out)
    for time in range(len(ties) - 1, -1, -1):
        tied = totals[time + 1, EVENT]
        later += tied + totals[time + 1, CENSORED] + totals[time + 1, COMPETING]
        step, each = step - ties[time], tied / ties[time]
        for k in range(ties[time]):
            out[step + k] = later - each * k
    if len(sets.carry):
        totals, earlier = _by_cell(sets, weight * sets.carry, values), 0.0
        for time in range(len(ties)):
            earlier += totals[time, COMPETING]
            for k in range(ties[time]):
                out[step + k] += sets.followed[time] * earlier
            step += ties[time]


@jit
def while_at_risk(sets: RiskSets, ties: np.ndarray, by_step: np.ndarray) -> np.ndarray:
    """For each row, the sum of `by_step` over the steps at which it is at risk: the transpose of `over_risk_sets`."""
    reached, ahead, step = np.zeros((len(ties) + 1, KINDS)), np.zeros(len(ties) + 1), 0
    for time in range(len(ties)):
        whole = spared = 0.0
        for k in range(ties[time]):
            whole += by_step[step + k]
            spared += by_step[step + k] * k
        step += ties[time]
        reached[time + 1, CENSORED] = reached[time + 1, COMPETING] = reached[time, CENSORED] + whole
        reached[time + 1, EVENT] = reached[time + 1, CENSORED] - spared / max(ties[time], 1)
        ahead[time] = whole * sets.followed[time]
    for time in range(len(ties) - 1, -1, -1):
        ahead[time] += ahead[time + 1]
    cell, by_cell, out = sets.cell, reached.reshape(-1), np.empty(len(sets.cell))
    for row in range(len(cell)):
        out[row] = by_cell[cell[row]]
    for row in range(len(sets.carry)):
        out[row] += sets.carry[row] * ahead[cell[row] // KINDS]
    return out


def at_own_event(sets: RiskSets, ties: np.ndarray, by_step: np.ndarray) -> np.ndarray:
    """For each row with an event, the mean of `by_step` over its time's steps; 0 for the others."""
    by_cell = np.zeros((len(ties) + 1, KINDS))
    by_cell[1:, EVENT] = np.bincount(np.repeat(np.arange(len(ties)), ties), by_step, len(ties)) / np.maximum(ties, 1)
    return by_cell.ravel()[sets.cell]
