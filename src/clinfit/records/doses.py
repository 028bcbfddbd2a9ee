"""Doses that records leave in doubt."""

import re

import numpy as np

from clinfit.records import rxode2_codes
from clinfit.records.records import Delivery, Records, numbers_or_zero, refuse_rows
from clinfit.records.use import Use
from clinfit.support.arrays import is_sorted
from clinfit.support.errors import ClinfitError
from clinfit.tables import Table

_OF_INFUSIONS = re.compile(
    r"(?:(?:INF|INFUSION|IV|DOSE)[ _.]?)?(?:(?P<rate>RATE)|DUR|DURATION|T_?INF|INF(?:USION)?[ _.]?TIME)(?:[_.].*)?",
    re.IGNORECASE,
)


def refuse_unclear_doses(table: Table, records: Records, use: Use) -> None:
    by_row = records if is_sorted(records.row) else records.take(np.argsort(records.row))
    _refuse_missing_amounts(table, by_row, use)
    _refuse_unclear_durations(table, by_row, use)
    if table.roles.interval not in (None, *use.columns) and not (table.roles.repeats or table.roles.steady_state):
        _refuse_idle_intervals(table, by_row)


def _refuse_missing_amounts(table: Table, records: Records, use: Use) -> None:
    if (name := table.roles.amount) is None:
        unnamed = table.roles.dose
        if (records.is_dose & ~records.is_endless).any() or (use.has_pk and unnamed not in (None, *use.columns)):
            raise ClinfitError(
                f"The table has no AMT column. If `{unnamed or 'COLUMN'}` holds an amount only where a dose is given, "
                f'give --rename "{unnamed or "COLUMN"}=AMT". If each row has its subject\'s one dose, write '
                "`pk(..., dose=COLUMN, time=COLUMN)`."
            )
        return
    is_missing = np.isnan(table.numbers(name))
    reason = "this dose has no amount. Give it one, or 0 if nothing was given."
    needs_none = records.is_endless & ((records.rate != 0) | (not use.has_pk))
    refuse_rows(table, records.is_dose & is_missing & ~needs_none, "AMT", reason)
    is_empty = (records.amount == 0) & (records.rate > 0) & ~records.is_endless
    reason = "an infusion with no amount is at a steady state only if it has no interval. Empty it, or give the amount."
    refuse_rows(table, is_empty & (records.steady > 0), "II", reason)
    refuse_rows(table, is_empty, "AMT", "this infusion has a rate but no amount. Give the rate times its duration.")
    # Where EVID does not say what a row is, it may still have the marks of a dose.
    is_unsaid = np.isnan(table.numbers(table.roles.event)) if table.roles.event else np.ones(len(table), dtype=bool)
    is_other = is_unsaid & ~records.is_dose
    is_blank = np.all([is_other, *(table.frame[column].is_null().to_numpy() for column in use.responses)], axis=0)
    for label in ("RATE", "DUR", "ADDL", "II", "SS"):
        if column := table.roles.find(label):
            is_marked = is_other & (numbers_or_zero(table, label) != 0)
            is_dose = is_marked & ~_is_on_samples(records, is_marked, is_blank, is_missing)
            reason = f"`{column}` marks this row as a dose, but it has no amount. Give it one, or empty `{column}`."
            refuse_rows(table, is_dose & (is_missing | (label in ("RATE", "SS"))), "AMT", reason)


def _is_on_samples(records: Records, is_marked: np.ndarray, is_blank: np.ndarray, is_missing: np.ndarray) -> np.ndarray:
    """By row, whether its subject repeats a dose's column on samples, as some tables do."""
    subject = records.subject
    has_marked_levels = np.bincount(subject, is_marked & ~is_blank) > 0
    has_plain_rows = np.bincount(subject, ~records.is_dose & ~is_marked) > 0
    # A design has no levels to show it. One patient's list of doses, with the amount written once, looks the same.
    is_design = ~has_plain_rows[subject] & (~is_missing | (subject.max() > 0))
    return has_marked_levels[subject] | is_design


def _refuse_unclear_durations(table: Table, records: Records, use: Use) -> None:
    if table.roles.event and (is_infused := records.delivery != Delivery.BOLUS).any():
        is_infused &= rxode2_codes.is_bolus(numbers_or_zero(table, "EVID"))
        refuse_rows(table, is_infused, "EVID", "this code is a bolus, but the row describes an infusion. Make it 1.")
    if (name := table.roles.duration) is None:
        _refuse_lookalikes(table, records, use)
        return
    if name not in use.columns:
        is_modelled = (records.rate == -1) | ((records.rate == -2) & use.has_dur)
        reason = f"RATE leaves this infusion to the model, which does not use `{name}`. Use it there, or rename it."
        refuse_rows(table, is_modelled & (records.duration > 0), "DUR", reason)
    is_on_samples = (~records.is_dose & (numbers_or_zero(table, "DUR") > 0)).any()
    is_covariate = name in use.columns and not use.has_dur
    if name.upper() == "DUR" and is_on_samples and (table.roles.rate or is_covariate):
        reason = f"rxode2 would infuse this dose, and NONMEM would not. {_duration_remedy(name)}"
        refuse_rows(table, records.delivery == Delivery.GIVEN_DURATION, "DUR", reason)


def _refuse_lookalikes(table: Table, records: Records, use: Use) -> None:
    """A column such as INFDUR or RATE_MGH that only doses fill would otherwise leave infusions as boluses."""
    for match in filter(None, map(_OF_INFUSIONS.fullmatch, table.names)):
        name = match[0]
        if name not in (*use.columns, table.roles.rate) and not table.is_text(name):
            is_given = np.abs(table.numbers(name)) > 0
            remedy = f'If it is the infusion\'s rate, give --rename "{name}=RATE"; if not, any other name.'
            reason = f"only doses have a value here. {remedy if match['rate'] else _duration_remedy(name)}"
            refuse_rows(table, is_given & (records.rate == 0) & (is_given <= records.is_dose).all(), name, reason)


def _duration_remedy(name: str) -> str:
    return f'If it is the infusion\'s duration, give --rename "{name}=TINF"; if not, any other name.'


def _refuse_idle_intervals(table: Table, records: Records) -> None:
    """A lone dose with an interval, followed for longer than that, was probably meant to repeat."""
    last = np.full(records.subject.max() + 1, -np.inf)
    np.maximum.at(last, records.subject, records.time)
    is_lone = np.bincount(records.subject, records.is_dose)[records.subject] == 1
    is_due = (records.interval > 0) & (records.time + records.interval < last[records.subject])
    reason = "an interval alone repeats nothing. Add ADDL, the number of further doses (0 for none), or SS."
    refuse_rows(table, is_lone & is_due, "II", reason)
