"""Records that stand for a table with no doses of its own, so that it is solved as any other."""

from dataclasses import fields, replace

import numpy as np

from clinfit.records.records import Delivery, Records
from clinfit.support.arrays import uniform


def plain_rows(subject: np.ndarray) -> Records:
    """Records that only take each subject's rows in their order."""
    return _observations(np.argsort(subject, kind="stable"), subject)


def _observations(row: np.ndarray, subject: np.ndarray) -> Records:
    never, always = np.zeros(len(row), dtype=bool), np.ones(len(row), dtype=bool)
    return replace(
        Records(**dict.fromkeys((field.name for field in fields(Records)), uniform(0.0, len(row)))),
        row=row,
        subject=subject[row],
        is_observation=always,
        is_dose=never,
        is_reset=never,
        compartment=uniform("1", len(row)),
        reports=always,
    )


def single_doses(subject: np.ndarray, time: np.ndarray, delivery: Delivery) -> Records:
    """Records that make each row stand alone: a reset with a dose of 1 at time 0, and then the row."""
    row = np.repeat(np.argsort(subject, kind="stable"), 2)
    is_first = np.arange(len(row)) % 2 == 0
    return replace(
        _observations(row, subject),
        time=np.where(is_first, np.minimum(time[row], 0), time[row]),
        is_observation=~is_first,
        is_dose=is_first & (time[row] >= 0),
        is_reset=is_first,
        amount=uniform(1.0, len(row)),
        delivery=uniform(delivery, len(row)),
        reports=~is_first,
    )
