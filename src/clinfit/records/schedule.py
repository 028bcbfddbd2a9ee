"""When the doses of dosing records are given."""

import numpy as np

from clinfit.records.records import Records
from clinfit.support.arrays import changes

_TIE = 1e-11  # of the times, so that rounding never puts a repeat before a row at its time


def stretches(records: Records) -> list[Records]:
    """Each subject's records from one reset to the next."""
    opens = np.flatnonzero(_opens_stretch(records))[1:]
    return [records.take(positions) for positions in np.split(np.arange(len(records)), opens)]


def _opens_stretch(records: Records) -> np.ndarray:
    return changes(records.subject) | records.is_reset


def dose_times(stretch: Records) -> tuple[np.ndarray, np.ndarray]:
    """When each dose is given, with repeats and in order, and the position of its record."""
    return _dose_times(stretch, np.zeros(len(stretch), dtype=int))


def _dose_times(records: Records, stretch: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """As `dose_times`, one stretch after another. `stretch` numbers each record's from 0."""
    given = np.flatnonzero(records.is_dose)
    restarts = np.append(np.flatnonzero(records.steady == 1), len(records))  # each drops the pending repeats
    last = np.searchsorted(stretch, stretch[given], "right") - 1
    until = records.time[np.minimum(restarts[np.searchsorted(restarts, given, "right")], last)]
    interval = np.where(records.interval[given] > 0, records.interval[given], np.inf)
    repeats = np.minimum(records.repeats[given], (until - records.time[given]) // interval).astype(int)
    record = np.repeat(given, 1 + repeats)
    times = records.time[record] + (np.arange(len(record)) - np.searchsorted(record, record)) * records.interval[record]
    order = np.lexsort((times, stretch[record]))
    return times[order], record[order]


def latest_doses(records: Records, counts_own: bool) -> tuple[np.ndarray, np.ndarray]:
    """By row, the time since the latest dose and its amount; both are 0 before any.

    A repeat comes after a row at its own time. A dose's row comes before that dose, unless it `counts_own`.
    """
    elapsed, amount = np.zeros((2, len(records)))
    opens = _opens_stretch(records)
    stretch = np.cumsum(opens) - 1
    times, record = _dose_times(records, stretch)
    tie = _TIE * np.maximum.reduceat(np.abs(records.time), np.flatnonzero(opens))[stretch[record]]
    moments = np.append(np.where(times > records.time[record], times + tie, times), records.time)
    places = np.append(record + (-0.5 if counts_own else 0.5), np.arange(len(records)))
    order = np.lexsort((places, moments, np.append(stretch[record], stretch)))
    is_dose = order < len(times)
    latest = np.maximum.accumulate(np.where(is_dose, np.arange(len(order)), -1))[~is_dose]
    dosed = np.flatnonzero(latest >= 0)
    dosed = dosed[stretch[record[order[latest[dosed]]]] == stretch[dosed]]
    rows, doses = records.row[dosed], order[latest[dosed]]
    elapsed[rows], amount[rows] = records.time[dosed] - times[doses], records.amount[record[doses]]
    if not counts_own:  # a steady state's row follows a dose like its own
        is_steady = records.steady > 0
        rows = records.row[is_steady]
        elapsed[rows], amount[rows] = records.interval[is_steady], records.amount[is_steady]
    return elapsed, amount
