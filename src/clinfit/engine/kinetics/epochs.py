"""A subject's records between one restart and the next, where a restart is a reset or a steady state."""

from typing import NamedTuple

import numpy as np

from clinfit.records.records import Records
from clinfit.support.arrays import changes, repeated

_TIE = 1e-11  # as a share of the whole timeline


class Timeline(NamedTuple):
    horizon: np.ndarray  # for each record, the last time before the next restart
    shift: np.ndarray  # added to its time, this puts a subject's epochs one after another
    tie: float  # times this close are one time


def opens_epoch(records: Records) -> np.ndarray:
    return changes(records.subject) | records.is_reset | (records.steady == 1)


def timeline(records: Records) -> Timeline:
    is_new_subject, opens = changes(records.subject), np.flatnonzero(opens_epoch(records))
    sizes = np.diff(opens, append=len(records))
    first, last = records.time[opens], records.time[opens + sizes - 1]
    earliest, latest = records.time.min(), records.time.max()
    lengths = last - first + max(latest - earliest, 1e-100) / 100
    begins = np.cumsum(lengths) - lengths
    begins -= np.maximum.accumulate(np.where(is_new_subject[opens], begins, 0))
    shift = begins - first if len(opens) > is_new_subject.sum() else np.zeros(len(opens))
    tie = _TIE * max(np.abs(last + shift).max(), latest, -earliest)
    return Timeline(repeated(last, sizes), repeated(shift, sizes), tie)
