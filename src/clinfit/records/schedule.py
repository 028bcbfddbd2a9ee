"""When the doses of dosing records are given."""

import numpy as np

from clinfit.records.records import Records

_TIE = 1e-11  # of the times, so that rounding never puts a repeat before a row at its time


def stretches(records: Records) -> list[Records]:
    """Each subject's records from one reset to the next."""
    opens = np.flatnonzero((np.diff(records.subject) != 0) | records.is_reset[1:]) + 1
    return [records.take(positions) for positions in np.split(np.arange(len(records)), opens)]


def dose_times(stretch: Records) -> tuple[np.ndarray, np.ndarray]:
    """When each dose is given, with repeats and in order, and the position of its record."""
    given = np.flatnonzero(stretch.is_dose)
    restarts = np.append(np.flatnonzero(stretch.steady == 1), len(stretch) - 1)  # each drops the pending repeats
    until = stretch.time[restarts[np.minimum(np.searchsorted(restarts, given, "right"), len(restarts) - 1)]]
    interval = np.where(stretch.interval[given] > 0, stretch.interval[given], np.inf)
    repeats = np.minimum(stretch.repeats[given], (until - stretch.time[given]) // interval).astype(int)
    record = np.repeat(given, 1 + repeats)
    times = stretch.time[record] + (np.arange(len(record)) - np.searchsorted(record, record)) * stretch.interval[record]
    order = np.argsort(times, kind="stable")
    return times[order], record[order]


def latest_doses(records: Records, counts_own: bool) -> tuple[np.ndarray, np.ndarray]:
    """By row, the time since the latest dose and its amount; both are 0 before any.

    A repeat comes after a row at its own time. A dose's row comes before that dose, unless it `counts_own`.
    """
    elapsed, amount = np.zeros((2, len(records)))
    for stretch in stretches(records):
        times, record = dose_times(stretch)
        is_repeat = times > stretch.time[record]
        moments = np.append(times + is_repeat * _TIE * np.abs(stretch.time).max(), stretch.time)
        order = np.lexsort((np.append(record + (-0.5 if counts_own else 0.5), np.arange(len(stretch))), moments))
        is_dose = order < len(times)
        latest = np.maximum.accumulate(np.where(is_dose, np.arange(len(order)), -1))[~is_dose]
        rows, doses = stretch.row[latest >= 0], order[latest[latest >= 0]]
        elapsed[rows], amount[rows] = stretch.time[latest >= 0] - times[doses], stretch.amount[record[doses]]
    if not counts_own:  # a steady state's row follows a dose like its own
        is_steady = records.steady > 0
        rows = records.row[is_steady]
        elapsed[rows], amount[rows] = records.interval[is_steady], records.amount[is_steady]
    return elapsed, amount
