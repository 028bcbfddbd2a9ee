"""What a table's times mean: whether the dates beside them count, and whether clock times can be in order."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import polars as pl

from clinfit.support.errors import ClinfitError
from clinfit.tables.dates import HOURS_A_DAY, clock_hours, date_order_shown, dated_hours, looks_like_dates
from clinfit.tables.factors import fold
from clinfit.tables.meanings import CellFault, FaultKind, Meaning
from clinfit.tables.roles import is_name_for
from clinfit.tables.table import Table

_DECLARED_ORDERS = {"dat1": "dmy", "dat2": "ymd", "dat3": "ydm"}
_FIRST_HOUR = 1  # elapsed times start by then, and times of day seldom do
_STUDY_DAY_NAME = re.compile(r"(?i)(study|std?|trial|visit|sample|actual)?[ _.-]?(day|dy)s?[ _.-]?(no|nr|num|number)?")
_PERIOD_NAME = re.compile(
    r"(?i)^(occ(asion)?|per(iod)?|visit(num)?|trt|treat(ment)?|form(ulation)?|analyte|cmt|dvid|ytype)$"
)


def with_times_settled(table: Table, groups: Sequence[str], date_order: str | None, is_typed: bool) -> Table:
    """The table, knowing how to read its dates and times.

    `groups` name the columns that tell series of times apart, and `date_order` is the user's. A source that
    `is_typed` has dates of its own, which it gives as year, month and day under any name.
    """
    for name in table.names:
        if date_order is None and is_name_for("DATE", name) and table.frame[name].dtype == pl.String:
            table = _with_declared_order(table, name, is_typed)
    has_days = any(is_name_for("DATE", name) or name.upper() == "DAY" for name in table.names)
    for cells in table.frame:
        is_clock = cells.dtype == pl.String and _has_colons(cells)
        if cells.dtype == pl.String and is_name_for("TIME", cells.name):
            table = _with_colons_missed(table, cells)
        is_length = is_clock and (is_name_for("II", cells.name) or is_name_for("DUR", cells.name))
        if (is_clock and not is_length) or (has_days and is_name_for("TIME", cells.name)):
            with suppress(ClinfitError):  # whatever cannot be read is reported if it is used
                table = table.with_meaning(cells.name, _meaning_of_times(table, cells.name, groups))
    return table


def _with_colons_missed(table: Table, cells: pl.Series) -> Table:
    """The table with a fault on times such as 0830, since from 0800 to 0830 is half an hour and not 30."""
    is_padded = cells.str.contains("^0[0-9]{3}$").fill_null(False)
    if not is_padded.any() or not cells.str.contains("^([01]?[0-9]|2[0-4])[0-5][0-9]$").all():
        return table
    reason = "looks like a clock time with no colon. Write times like 08:30, or plain numbers with no leading 0."
    fault = CellFault("time", reason, rows=tuple(table.row_numbers[is_padded.to_numpy()].tolist()))
    return table.with_meaning(cells.name, table.meaning(cells.name).with_faults(fault))


def _has_colons(cells: pl.Series) -> bool:
    first = (cells.drop_nulls() if cells.has_nulls() else cells).head(20).to_list()
    return any(":" in cell for cell in first)


def _with_declared_order(table: Table, name: str, is_typed: bool) -> Table:
    cells, spelling = table.frame[name], table.spellings[name]
    order = _DECLARED_ORDERS.get(fold(name))
    if order == "ydm" and is_typed and cells.str.contains(r"^[0-9]{4}-[0-9]{2}-[0-9]{2}").all():
        order = "ymd ydm"
    if name == "DATE" and looks_like_dates(cells) and _is_month_first(table, cells):
        order = "mdy"
    if order is None:
        return table
    return replace(table, spellings={**table.spellings, name: replace(spelling, date_order=order)})


def _is_month_first(table: Table, cells: pl.Series) -> bool:
    """NONMEM's DATE puts the month first. But the name is everyone's, so dates that say otherwise are believed.

    They do if only another order fits them, and leave it in doubt if each subject's are closer with the day first.
    """
    if date_order_shown(cells.drop_nulls().unique()) is not None or not table.roles.candidates("TIME"):
        return False
    with suppress(ClinfitError):
        subject = _series_codes(table, [])
        month_first, day_first = (_spans(dated_hours(cells, order, str), subject) for order in ("mdy", "dmy"))
        is_short_year = cells.str.contains(r"^[0-9]{2}\D+[0-9]{1,2}\D+[0-9]{1,2}(\D|$)").all()
        year_first = np.inf
        with suppress(ClinfitError):
            year_first = _spans(dated_hours(cells, "ymd", str), subject) if is_short_year else np.inf
        return month_first <= min(day_first, year_first)
    return False


def _spans(hours: np.ndarray, series: np.ndarray) -> float:
    """The sum over the series of the time from first to last."""
    frame = pl.DataFrame({"hours": hours, "series": series}, nan_to_null=True)
    return float(frame.group_by("series").agg(pl.col("hours").max() - pl.col("hours").min())["hours"].sum())


def _series_codes(table: Table, others: Sequence[str]) -> np.ndarray:
    """A number for each combination of the subject and these other columns."""
    names = list(dict.fromkeys(filter(None, [table.roles.subject, *map(table.find, others)])))
    if not names:
        return np.zeros(len(table), np.int64)
    return table.frame[names].to_struct().rank("dense").to_numpy().astype(np.int64)


def _periods(table: Table) -> list[str]:
    """The columns with which a subject's times may start again."""
    return [column for column in table.names if _PERIOD_NAME.search(column)]


def _meaning_of_times(table: Table, name: str, groups: Sequence[str]) -> Meaning:
    meaning, cells, is_clock = table.meaning(name), table.frame[name], table.is_clock(name)
    if not is_clock and (not is_name_for("TIME", name) or table.is_text(name)):
        return meaning
    hours = clock_hours(cells).to_numpy() if is_clock else table.accepting("code").hours(name)
    is_of_day = is_clock and not ((hours < 0) | (hours > HOURS_A_DAY)).any()
    could_be_elapsed = not is_of_day or ((hours == HOURS_A_DAY).any() and (hours <= _FIRST_HOUR).any())
    days = table.roles.date
    if is_clock and not (days and fold(days) == "dat3"):
        days = table.days_beside(name) or _study_days(table, hours)
    if days is None and could_be_elapsed:
        return replace(meaning, is_elapsed=True)
    if days is None:  # records have their own rules for order
        return meaning if _has_doses(table) else meaning.with_faults(*_backward_faults(table, name, hours, groups))
    return _beside_days(table, name, hours, days, groups) if could_be_elapsed else replace(meaning, days=days)


def _study_days(table: Table, hours: np.ndarray) -> str | None:
    """The one column such as STUDYDAY that changes within a subject, beside dosing records' times of day."""
    named = [name for name in table.names if _STUDY_DAY_NAME.fullmatch(name) and table.frame[name].dtype.is_numeric()]
    if not named or not _has_doses(table):
        return None
    series = _series_codes(table, [])
    starts = np.unique(series, return_index=True)[1]
    if (hours[starts] <= _FIRST_HOUR).all():
        return None
    changing = [name for name in named if _spans(table.frame[name].cast(pl.Float64).to_numpy(), series) > 0]
    return changing[0] if len(changing) == 1 else None


def _has_doses(table: Table) -> bool:
    """Whether some rows are doses. A plain table may repeat its one amount on every row."""
    amount = table.roles.amount
    return bool(amount and (table.roles.event or not (table.accepting("code", "merged dose").hours(amount) > 0).all()))


def _beside_days(table: Table, name: str, hours: np.ndarray, days: str, groups: Sequence[str]) -> Meaning:
    """Whether times count from the days beside them, as in NONMEM, or are already the time since the dose."""
    meaning, is_clock, has_doses = table.meaning(name), table.is_clock(name), _has_doses(table)
    elapsed, dated = replace(meaning, is_elapsed=True), replace(meaning, days=days)
    series = pl.Series("series", _series_codes(table, groups if has_doses else [*groups, *_periods(table)]))
    dates = pl.DataFrame([series, table.frame[days].rename("day")]).drop_nulls().unique()
    if not dates["series"].is_duplicated().any():
        return elapsed
    longest = np.nanmax(hours, initial=0)
    try:
        day = table.day_starts(days)
    except ClinfitError:  # reading the times reports it, if they need their dates
        return dated if longest < 2 * HOURS_A_DAY and (is_clock or (has_doses and longest <= HOURS_A_DAY)) else elapsed
    rows = pl.DataFrame({"series": series, "day": day, "hours": hours}, nan_to_null=True)
    by_day = rows.drop_nulls().group_by("series", "day").agg(first=pl.min("hours"), last=pl.max("hours"))
    by_day = by_day.sort("series", "day").with_columns(before=pl.col("last").shift().over("series"))
    later = by_day.drop_nulls()
    if later.is_empty():
        return elapsed
    starts_again = (later["first"] <= later["before"]).any()
    starts_at_once = (by_day.filter(pl.col("before").is_null())["first"] <= _FIRST_HOUR).all()
    runs_on = (later["last"] >= HOURS_A_DAY if starts_at_once else later["last"] > HOURS_A_DAY).any()
    is_short, is_nonmems = longest < 2 * HOURS_A_DAY, is_name_for("DATE", days)
    if runs_on and not starts_again and (starts_at_once or not is_short or not has_doses):
        return elapsed
    if is_short and not starts_at_once and (starts_again or (has_doses and not runs_on)):
        return dated
    if not runs_on and (is_clock or (is_nonmems and table.frame[days].dtype.is_numeric())):
        return dated
    if not has_doses or not is_nonmems:
        return elapsed
    reason = (
        f"could be a time of day on the date in `{days}`, as NONMEM takes it, or the time that has elapsed. "
        f"For the first, write times like 8:30, up to 24:00. For the second, give --rename {days}=CALENDAR."
    )
    is_later = day > rows.select(pl.min("day").over("series")).to_series().to_numpy()
    return elapsed.with_faults(CellFault("time", reason, rows=tuple(table.row_numbers[is_later].tolist())))


def _backward_faults(table: Table, name: str, hours: np.ndarray, groups: Sequence[str]) -> list[CellFault]:
    """Times of day that are earlier than one above them in their series, as after midnight."""
    periods = _periods(table)
    rows = pl.DataFrame({"series": _series_codes(table, [*groups, *periods]), "hours": hours}, nan_to_null=True)
    is_back = rows.select(pl.col("hours") < pl.col("hours").cum_max().over("series")).to_series().fill_null(False)
    if not is_back.any():
        return []
    reason = (
        "is earlier than a time above it. If it is on a later day, add a column DATE, or count on as in 28:00. "
        "If the times are since the dose and merely out of order, write them as numbers of hours."
    )
    # With one row a patient, a clock time under another name is a covariate, in no order.
    kind: FaultKind = (
        "time" if is_name_for("TIME", name) or table.roles.subject or any(map(table.find, groups)) else "order"
    )
    return [CellFault(kind, reason, rows=tuple(table.row_numbers[is_back.to_numpy()].tolist()))]
