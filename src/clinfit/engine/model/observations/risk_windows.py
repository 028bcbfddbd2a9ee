"""The time at risk that each row of a `Surv` line stands for, and the refusal of tables that leave it unclear."""

from dataclasses import dataclass

import numpy as np

from clinfit.engine.model.families.follow_up import FollowUp
from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.censoring import equality
from clinfit.engine.model.observations.dose_rows import dose_rows
from clinfit.engine.model.reading.surv_lines import spelled_times
from clinfit.engine.model.responses import Response
from clinfit.graph import ONE, Node
from clinfit.language import columns_in, data_values
from clinfit.language.expressions import blank_rows, rows_where
from clinfit.language.spelling import spelt
from clinfit.records.records import numbers_or_zero, refuse_rows, subjects_of
from clinfit.tables import Table
from clinfit.tables.roles import is_name_for_no_event


@dataclass(frozen=True)
class Windows:
    """Each row's time at risk, from `entry` to `stop`. It is known to be free of an event until `left`."""

    rows: np.ndarray  # those that the line is for
    start: np.ndarray
    entry: np.ndarray  # later than the start where an earlier record has accounted for that time
    left: np.ndarray  # before the stop only for an event within an interval
    stop: np.ndarray
    event: np.ndarray  # NaN where it is not given


def windows_of(model: Model, follow_up: FollowUp) -> Windows:
    table = model.table
    start = np.zeros(len(table)) if follow_up.start is None else _times(follow_up.start, model)
    left, stop, event = _outcomes(model, follow_up)
    rows = claimed_rows(model, follow_up) & ~np.isnan(start + stop)
    if not follow_up.is_along_records:
        return Windows(rows, start, start, left, stop, event)
    rows &= ~_about_something_else(model, follow_up, rows, event)
    earlier, later = successive(model, rows)
    entry = start.copy()
    entry[later] = np.maximum(start[later], stop[earlier])
    return Windows(rows, start, entry, left, stop, event)


def _about_something_else(model: Model, follow_up: FollowUp, rows: np.ndarray, event: np.ndarray) -> np.ndarray:
    """Among records, the blank events that leave nothing unknown, since the subject's other rows say how it ended."""
    subject, is_blank = subjects_of(model.table).codes, np.isnan(event)
    is_last = rows & ~_marked(model.table, successive(model, rows)[0])
    tells = ~is_blank if follow_up.rows is ONE else (event == 1) | (is_last & ~is_blank)
    is_told = np.bincount(subject, rows & tells)[subject] > 0
    return is_blank & (is_told | (dose_rows(model) & ~is_last))


def claimed_rows(model: Model, follow_up: FollowUp) -> np.ndarray:
    """The rows that meet the line's condition. EVID and MDV are about DV, and not about another column's event."""
    table = model.table
    rows = rows_where(follow_up.rows, table)
    if follow_up.event is not None and table.roles.response in columns_in([follow_up.event]):
        return rows & (numbers_or_zero(table, "MDV") == 0) & (numbers_or_zero(table, "EVID") == 0) & ~dose_rows(model)
    return rows


def successive(model: Model, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Among these records, each pair that follow each other in one subject."""
    records = model.records
    is_own = rows[records.row]
    own, is_same_subject = records.row[is_own], np.diff(records.subject[is_own]) == 0
    return own[:-1][is_same_subject], own[1:][is_same_subject]


def _times(node: Node, model: Model) -> np.ndarray:
    table = model.table
    if not node.is_symbol("column"):
        return data_values([node], table)[0]
    name = node.detail[1]
    if name == table.roles.time and (model.has_records or table.is_dated(name)):
        return table.times(name)
    return table.numbers(name, allow_infinite=True)


def _outcomes(model: Model, follow_up: FollowUp) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's left, stop and event. An interval with no right end is censored at its left."""
    stop = _times(follow_up.stop, model)
    if follow_up.left is not None:
        left, is_open = _times(follow_up.left, model), ~(stop < np.inf)
        event = np.where(is_open & np.isnan(left), np.nan, ~is_open)
        return np.where(np.isnan(left) | (left == -np.inf), 0, left), np.where(is_open, left, stop), event
    if follow_up.event is None or _is_raw_text(follow_up.event, model.table):
        return stop, stop, np.full(len(stop), np.nan)
    return stop, stop, data_values([follow_up.event], model.table)[0]


def _is_raw_text(event: Node, table: Table) -> bool:
    """Whether the event is just a column of text, other than true and false."""
    if not (event.is_symbol("column") and table.is_text(name := event.detail[1])):
        return False
    return not {label.casefold() for label in table.factor(name).levels} <= {"true", "false"}


def checked_windows(model: Model, response: Response) -> Windows:
    """The windows of a table that is to be fitted."""
    follow_up, table = response.follow_up, model.table
    assert follow_up is not None
    if response.censoring:
        raise response.censoring[0].source.left.error("`Surv` itself says which times are censored. Drop this line.")
    windows = windows_of(model, follow_up)
    _refuse_unclear_events(model, response, windows)
    rows, column = windows.rows, _time_column(response, table)
    refuse_rows(table, rows & ~np.isfinite(windows.stop), column, "the time must be finite.")
    refuse_rows(
        table, rows & (np.minimum(windows.start, windows.left) < 0), column, "a time at risk cannot be negative."
    )
    refuse_rows(table, rows & (windows.left > windows.stop), column, "the interval ends before it begins.")
    refuse_rows(table, rows & (windows.stop < windows.start), column, "the time at risk stops before it starts.")
    at_once = "an event at the very start had no time at risk. Give it its time, or an interval; or leave the row out."
    refuse_rows(table, rows & (windows.event == 1) & (windows.stop == windows.start), column, at_once)
    if follow_up.is_along_records:
        refuse_unknown_course(model, response, windows)
        earlier, later = successive(model, rows)
        goes_on = _marked(table, later[windows.event[earlier] == 1])
        reason = (
            "the subject's event is on an earlier row. Leave this one out of the `Surv` line; or, if events repeat, "
            "write `Surv(0, TIME, event)`."
        )
        refuse_rows(table, goes_on & (follow_up.start is None), response.column, reason)
    return windows


def _marked(table: Table, rows: np.ndarray) -> np.ndarray:
    return np.bincount(rows, minlength=len(table)) > 0


def _time_column(response: Response, table: Table) -> str:
    assert response.follow_up is not None
    return next(iter(columns_in([response.follow_up.stop])), response.column)


def refuse_unknown_course(model: Model, response: Response, windows: Windows) -> None:
    """Along dosing records, the amounts and covariates must be known all through the time at risk."""
    table, records, column = model.table, model.records, _time_column(response, model.table)
    time = np.empty(len(table))
    time[records.row] = records.time
    elsewhere = (
        "a hazard that follows the dosing records is integrated up to its row's TIME, which is not this time. "
        "Give each subject a row at the end of its follow-up, and write `Surv(TIME, event)`."
    )
    refuse_rows(table, windows.rows & ~np.isclose(windows.stop, time, rtol=1e-9, atol=0), column, elsewhere)
    own = np.flatnonzero(windows.rows[records.row])
    if not len(own):
        return
    pending = own[np.minimum(np.searchsorted(own, np.arange(len(records))), len(own) - 1)]
    is_pending = (pending >= np.arange(len(records))) & (records.subject[pending] == records.subject)
    before = np.where(np.diff(records.subject, prepend=-1) == 0, np.roll(records.time, 1), np.minimum(records.time, 0))
    is_skipped = (records.time < before) | (records.time > np.maximum(before, windows.entry[records.row[pending]]))
    for restarts, name in ((records.is_reset, "EVID"), (records.steady > 0, "SS")):
        reason = (
            "the amounts start afresh here while the subject is at risk, so the hazard before it is unknown. "
            "List the doses that were given, with ADDL, or start the time at risk here."
        )
        refuse_rows(table, _marked(table, records.row[restarts & is_pending & is_skipped]), name, reason)
    for name in (name for name in columns_in(response.law.nodes) if name not in model.modelled_columns):
        is_blank = blank_rows(table, name) & _marked(table, records.row[is_pending])
        refuse_rows(table, is_blank, name, "the value is missing, and the hazard needs it all through the follow-up.")


def _refuse_unclear_events(model: Model, response: Response, windows: Windows) -> None:
    follow_up, table, name = response.follow_up, model.table, response.column
    assert follow_up is not None
    if follow_up.event is None:
        return
    claimed, written = claimed_rows(model, follow_up), spelled_times(response.source)["event"]
    is_bare = written.bare().kind == "name" and name in table.names
    if is_bare and _is_raw_text(follow_up.event, table):
        labels = table.factor(name).levels
        raise written.error(
            f"`{name}` holds text ({', '.join(labels[:6])}). Say which is the event, as in "
            f"`{equality(table, name, labels[-1])}`."
        )
    codes = np.unique(windows.event[claimed & ~np.isnan(windows.event)])
    if not np.isin(codes, (0, 1)).all():
        example = f"{spelt(name)} == {codes.max():g}" if is_bare else "status == 2"
        raise written.error(
            f"An event is 1 or true, and a censored time 0 or false, but this holds "
            f"{', '.join(f'{code:g}' for code in codes[:6])}. Say which is the event, as in `{example}`."
        )
    if is_bare and is_name_for_no_event(name):
        raise written.error(
            f"By its name, `{name}` marks the rows with no event. If so, write `{spelt(name)} == 0`; "
            f"if it marks the events, `{spelt(name)} == 1`."
        )
    unknown = (
        "the cell is empty, so it is unknown whether the event happened. Fill it in, or choose the rows, as in "
        "`Surv(time, event)[CONDITION]` or with --where."
    )
    refuse_rows(table, windows.rows & np.isnan(windows.event), name, unknown)
    is_untimed = claimed & ~np.isnan(windows.event) & np.isnan(windows.start + windows.stop)
    blank = "this row says whether the event happened, but a time is missing. Fill it in, or leave the row out."
    for column in columns_in([node for node in (follow_up.stop, follow_up.start) if node is not None]):
        refuse_rows(table, is_untimed & blank_rows(table, column), column, blank)
    refuse_rows(table, is_untimed, name, blank)


def subjects_at_risk(model: Model) -> np.ndarray | None:
    """Each row's subject; None where nothing tells them apart."""
    if model.has_records or model.table.roles.candidates("ID") == [model.table.roles.subject]:
        return subjects_of(model.table).codes
    return max(model.groupings, key=lambda grouping: grouping.size).factor.codes if model.groupings else None
