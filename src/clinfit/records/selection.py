"""Choosing rows of dosing records without losing the doses behind them."""

import numpy as np

from clinfit.language import parse_expression
from clinfit.language.expressions import judge_rows
from clinfit.records import occasions
from clinfit.records.records import numbers_or_zero, refuse_rows, subjects_of
from clinfit.tables import Table


def kept_records(table: Table, where: str, has_records: bool = True) -> np.ndarray:
    """The rows where the condition holds, and the doses and other events of their subjects that it cannot judge.

    Dropping an event that a kept observation follows is refused, unless the condition names EVID, or names AMT and the
    event has an amount.
    """
    holds = judge_rows(table, where)
    kept = holds == 1
    if not has_records:
        return kept
    subject, event = subjects_of(table).codes + 1, numbers_or_zero(table, "EVID")
    amounts, steady = numbers_or_zero(table, "AMT"), numbers_or_zero(table, "SS")
    is_dose, is_reset = (amounts != 0) | np.isin(event, (1, 4)), np.isin(event, (3, 4))
    is_other = (is_reset & ~is_dose) | _is_switch(table, event)
    kept |= np.isnan(holds) & (is_dose | is_other) & (np.bincount(subject, kept) > 0)[subject]
    mentioned = {table.find(name.text) for name in parse_expression(where).names()}
    amount, kinds = table.roles.amount, table.roles.event
    if kinds and kinds in mentioned:
        return kept
    order = np.argsort(subject, kind="stable")
    restarts = (is_reset | (is_dose & np.isin(steady, (1, 3))))[order] | (np.diff(subject[order], prepend=-1) != 0)
    if (name := table.roles.occasion) and (time := table.roles.time):
        restarts |= occasions.washouts(
            subject[order], table.times(time)[order], table.factor(name).codes[order], is_dose[order]
        )
    period, rows = np.cumsum(restarts)[np.argsort(order)], np.arange(len(table))
    last_seen, first_given = np.full(period.max() + 1, -1), np.full(subject.max() + 1, len(table))
    np.maximum.at(last_seen, period[kept & ~is_dose], rows[kept & ~is_dose])
    np.minimum.at(first_given, subject[kept & is_dose], rows[kept & is_dose])
    is_lost = ~kept & (rows < last_seen[period])
    is_lost &= is_dose | (is_other & (rows > first_given[subject]))
    if amount and amount in mentioned:
        is_lost &= amounts == 0
    has_only_doses = (amounts[is_dose | is_other | (event != 0)] > 0).all()
    if has_only_doses or (not kinds and (amounts[is_lost] > 0).all()):
        reason = f'`{where}` drops this dose but keeps later rows. To keep doses, write "({where}) or {amount} > 0".'
        refuse_rows(table, is_lost, "AMT", reason)
    remedy = f'To keep all events, write "({where}) or {kinds} != 0".' if kinds else "Set its MDV to 1 instead."
    refuse_rows(table, is_lost, "EVID", f"`{where}` drops this event but keeps later rows. {remedy}")
    return kept


def _is_switch(table: Table, event: np.ndarray) -> np.ndarray:
    """The rows that turn a compartment off, and those that turn it on again."""
    if (name := table.roles.compartment) is None:
        return np.zeros(len(table), dtype=bool)
    factor = table.factor(name)
    switched = {label[1:] for label in factor.levels if label.startswith("-")}
    is_off = factor.by_row(lambda label: label.startswith("-"), False)
    return is_off | (factor.by_row(switched.__contains__, False) & (event == 2))
