"""Choosing rows of dosing records without losing the doses behind them."""

import numpy as np
import polars as pl

from clinfit.language import parse_expression
from clinfit.language.expressions import judge_rows
from clinfit.records import occasions
from clinfit.records.records import implied_doses, may_hold_level, numbers_or_zero, refuse_rows, subjects_of
from clinfit.records.use import Use
from clinfit.support.arrays import changes
from clinfit.tables import Table


def kept_records(table: Table, where: str, use: Use, subjects: np.ndarray | None = None) -> np.ndarray:
    """The rows where the condition holds, and the doses and other events of their subjects that it cannot judge.

    Dropping an event that a kept observation follows is refused, unless the condition names EVID, or names AMT and the
    event has an amount. `subjects` numbers each row's, where its ID does not.
    """
    if subjects is not None and (time := table.roles.time) and table.is_dated(time):
        table = table.with_columns({time: table.with_columns({"subject's run": subjects}).times(time, "subject's run")})
    holds = judge_rows(table, where)
    kept = holds == 1
    if not use.has_records:
        return kept
    subject = subjects_of(table).codes + 1 if subjects is None else subjects
    event, amounts, steady = (numbers_or_zero(table, role) for role in ("EVID", "AMT", "SS"))
    is_dose, is_reset = (amounts != 0) | np.isin(event, (1, 4)) | implied_doses(table, subject), np.isin(event, (3, 4))
    is_other = (is_reset & ~is_dose) | _is_switch(table, event)
    kept |= np.isnan(holds) & (is_dose | is_other) & (np.bincount(subject, kept) > 0)[subject]

    order, rows = np.argsort(subject, kind="stable"), np.arange(len(table))
    restarts, is_washout = is_reset | (is_dose & np.isin(steady, (1, 3))), _washouts(table, order, subject, is_dose)
    period = np.cumsum((restarts | is_washout)[order] | changes(subject[order]))[np.argsort(order)]
    is_seen = kept & (~is_dose | _holds_level(table, use))
    last_seen, first_given = np.full(period.max() + 1, -1), np.full(subject.max() + 1, len(table))
    np.maximum.at(last_seen, period[is_seen], rows[is_seen])
    np.minimum.at(first_given, subject[kept & is_dose], rows[kept & is_dose])
    if is_washout.any():
        left = order[kept[order]]
        opens = np.isin(rows, left[changes(period[left])]) & np.isin(period, period[is_washout & ~restarts])
        is_joined = opens & ~restarts & ~_washouts(table, left, subject, is_dose) & (rows > first_given[subject])
        reason = (
            f"in the rows that `{where}` keeps, time no longer starts again here, so the earlier doses would carry "
            "over. Drop the earlier occasion whole, or put a row with EVID 3 above this one."
        )
        refuse_rows(table, is_joined & (rows <= last_seen[period]), "OCC", reason)

    mentioned = {table.find(name.text) for name in parse_expression(where).names()}
    amount, kinds = table.roles.amount, table.roles.event
    if kinds and kinds in mentioned:
        return kept
    is_lost = ~kept & (rows < last_seen[period])
    is_lost &= is_dose | (is_other & (rows > first_given[subject]))
    if amount and amount in mentioned:
        is_lost &= amounts == 0
    has_only_doses = (amounts[is_dose | is_other | (event != 0)] > 0).all()
    if has_only_doses or (not kinds and (amounts[is_lost] > 0).all()):
        reason = f'`{where}` drops this dose but keeps later rows. To keep doses, write "({where}) or {amount} > 0".'
        refuse_rows(table, is_lost, "AMT", reason)
    reason = f'`{where}` drops this dose but keeps later rows. Write "({where}) or {table.roles.steady_state} > 0".'
    refuse_rows(table, is_lost & is_dose & (steady > 0) & (not kinds), "SS", reason)
    remedy = f'To keep all events, write "({where}) or {kinds} != 0".' if kinds else "Set its MDV to 1 instead."
    refuse_rows(table, is_lost, "EVID", f"`{where}` drops this event but keeps later rows. {remedy}")
    return kept


def _washouts(table: Table, rows: np.ndarray, subject: np.ndarray, is_dose: np.ndarray) -> np.ndarray:
    """By row, whether it opens a washout in a table of only these rows, which are in order of subject."""
    is_washout = np.zeros(len(table), dtype=bool)
    if (name := table.roles.occasion) and (time := table.roles.time):
        columns = subject, table.times(time), table.factor(name).codes, is_dose
        is_washout[rows] = occasions.washouts(*(values[rows] for values in columns))
    return is_washout


def _holds_level(table: Table, use: Use) -> np.ndarray:
    """The rows that would be observations even if they were doses too."""
    is_measured = np.zeros(len(table), dtype=bool)
    for name in use.as_spelt_in(table).responses:
        cells = table.frame[name]
        is_measured |= (cells.cast(pl.Float64, strict=False).ne_missing(0) & cells.is_not_null()).to_numpy()
    return is_measured & may_hold_level(table)


def _is_switch(table: Table, event: np.ndarray) -> np.ndarray:
    """The rows that turn a compartment off, and those that turn it on again."""
    if (name := table.roles.compartment) is None:
        return np.zeros(len(table), dtype=bool)
    factor = table.factor(name)
    switched = {label[1:] for label in factor.levels if label.startswith("-")}
    is_off = factor.by_row(lambda label: label.startswith("-"), False)
    return is_off | (factor.by_row(switched.__contains__, False) & (event == 2))
