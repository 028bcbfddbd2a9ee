"""Mistakes in a `Surv` line that only a user's whole table can show."""

from collections.abc import Iterator

import numpy as np

from clinfit.engine.model.families.follow_up import RUNNING_TIME
from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.risk_windows import Windows, subjects_at_risk, windows_of
from clinfit.engine.model.outline import outline_of
from clinfit.engine.model.responses import Response, split_rows
from clinfit.graph import symbols_in
from clinfit.language import columns_in
from clinfit.support.text import counted

_MANY_STEPS = 10  # that all rise, which separate lifetimes would rarely do


def doubts_of_follow_up(model: Model) -> Iterator[str]:
    """Refuse those mistakes, and give notes on what was counted."""
    subject, covered = subjects_at_risk(model), np.zeros(len(model.table), dtype=bool)
    for response in model.responses:
        if (follow_up := response.follow_up) is None:
            continue
        windows = windows_of(model, follow_up)
        covered |= windows.rows
        if not (events := int(windows.event[windows.rows].sum())):
            raise response.source.left.error("No row has this event, so the data say nothing of when it comes.")
        if subject is not None and not follow_up.is_along_records:
            _refuse_repeated_rows(response, windows, subject)
            _refuse_successive_rows(model, response, windows, subject)
            _refuse_frozen_columns(model, response, subject)
        _refuse_other_t(model, response)
        yield f"`{response.label}`: {counted(events, 'event')} in {counted(int(windows.rows.sum()), 'row')}."
    if subject is not None and covered.any() and (absent := len(np.setdiff1d(subject, subject[covered]))):
        yield f"No `Surv` line has a row of {counted(absent, 'subject')}."


def _varies_within(values: np.ndarray, subject: np.ndarray) -> bool:
    order = np.argsort(subject, kind="stable")
    return bool(((np.diff(values[order]) != 0) & (np.diff(subject[order]) == 0)).any())


def _refuse_repeated_rows(response: Response, windows: Windows, subject: np.ndarray) -> None:
    own = subject[windows.rows]
    outcomes = [values[windows.rows] for values in (windows.start, windows.left, windows.stop, windows.event)]
    if len(np.unique(own)) < len(own) and not any(_varies_within(values, own) for values in outcomes):
        call = split_rows(response.source.left)[0]
        raise response.source.left.error(
            "A subject's rows repeat the same time and event, which would count once for each row. "
            f"Choose one row a subject, as in `{call.span.text}[visit == 1]`."
        )


def _refuse_successive_rows(model: Model, response: Response, windows: Windows, subject: np.ndarray) -> None:
    """A subject's visits, each with its time since the start, would all be counted from that start."""
    roles, rows = model.table.roles, np.flatnonzero(windows.rows & (windows.stop > 0))
    assert response.follow_up is not None
    if response.follow_up.start is not None or response.follow_up.left is not None or not roles.subject:
        return
    rows = rows[np.argsort(subject[rows], kind="stable")]
    steps = np.diff(windows.stop[rows])[np.diff(subject[rows]) == 0]
    if len(steps) >= (1 if roles.event or roles.response == response.column else _MANY_STEPS) and (steps > 0).all():
        raise response.source.left.error(
            "Each subject's times rise from row to row, as visits do, but every row would count from time 0. For "
            "visits, write `Surv(start, time, event)` with the time of the row before; for separate lifetimes, "
            "`Surv(0, time, event)`."
        )


def _refuse_other_t(model: Model, response: Response) -> None:
    """A column `t` may be the time of the event or of the measurements. Any other could be a covariate."""
    name, right = model.table.find("t"), response.source.right
    if model.has_records or name is None or RUNNING_TIME not in symbols_in(response.law.nodes):
        return
    is_written = any(each.text == "t" for line in outline_of(model.text).statements for each in line.right.names())
    is_a_time = any(model.table.find(each.text) == name for each in response.source.left.names())
    if is_written and not is_a_time and name not in columns_in(model.nodes):
        raise right.error(f"In a hazard `t` is the time, but the table has a column `{name}` too. Rename that column.")


def _refuse_frozen_columns(model: Model, response: Response, subject: np.ndarray) -> None:
    """Refuse `hazard(exp(link*(a + b*year)))`, in which `year` would stay at its value on the event's row."""
    assert response.follow_up is not None
    if response.follow_up.lifetime is not None or response.follow_up.start is not None:
        return
    in_curves = columns_in([node for other in model.responses if other.follow_up is None for node in other.law.nodes])
    for name in columns_in(response.law.nodes):
        if name in in_curves and _varies_within(model.table.factor(name).codes, subject):
            raise response.source.right.error(
                f"`{name}` changes within a subject, but the hazard would hold it at its value on the event's row. "
                "If it is the time, write `t` for it here. For a value at baseline, give that a column of its own."
            )
