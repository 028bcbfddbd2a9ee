"""A table's rows as samples for non-compartmental analysis: whose they are, and their times and levels."""

import math
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from clinfit.language.expressions import judge_rows
from clinfit.noncompartmental.options import NcaOptions
from clinfit.records.flags import flagged_rows
from clinfit.records.kinds import kind_column, mixed_kinds
from clinfit.records.loading import admit, holds_records
from clinfit.records.records import Records, numbers_or_zero, read_records, refuse_rows, row_error
from clinfit.records.routes import with_compartments
from clinfit.records.selection import kept_records
from clinfit.records.use import Use
from clinfit.support.errors import ClinfitError
from clinfit.support.options import items
from clinfit.tables import Table, read_table
from clinfit.tables.options import Reading


@dataclass(frozen=True)
class Samples:
    """Each array has one entry for each row of the table."""

    table: Table
    group_columns: list[str]  # the subject's, and those that tell periods apart
    time_column: str
    records: Records | None  # None in a plain table
    group: np.ndarray
    time: np.ndarray
    level: np.ndarray
    is_below: np.ndarray
    is_measured: np.ndarray
    is_chosen: np.ndarray  # for the terminal slope
    is_excluded: np.ndarray  # from it


def read_samples(options: NcaOptions) -> Samples:
    table = read_table(options.data, options)
    level_column = _column(table, "conc", options.conc, "DV")
    named = [given for given in (options.dose, options.duration, options.interval) if isinstance(given, str)]
    # With one compartment to dose, ADM needs no mapping to compartments. It tells routes apart here.
    use = Use(named, [level_column], compartments=["body"], has_records=holds_records(table))
    table = _selected(table, options, use)
    group_columns = _group_columns(table, options)
    time_column = _column(table, "time", options.time, "TIME")
    group = _group_codes(table, group_columns)
    time = table.times(time_column, next(iter(group_columns), None))
    level, side = _levels(table, level_column, options.lloq)
    is_measured, records = ~np.isnan(level), None
    if use.has_records and holds_records(table):
        reading = Reading(returning_ids="same" if options.returning_ids else None)
        records = read_records(
            admit(_as_records(table, group_columns, group, time), reading, use), is_measured & (level != 0)
        )
        for row in records.row[records.switch < 0][:1]:
            raise row_error(table, row, "CMT", "this empties a compartment, which only a model can allow for.")
        is_measured[records.row] &= records.is_observation
    else:
        is_measured &= (numbers_or_zero(table, "MDV") == 0) & (numbers_or_zero(table, "EVID") == 0)
    refuse(table, is_measured & (side < 0), level_column, "a level above the limit has no value to take an area from.")
    refuse(table, is_measured & np.isnan(time), time_column, "the sample's time is missing.")
    _refuse_pooling(table, group_columns, group, is_measured, records is not None)
    chosen, excluded = (_rows_where(table, each) for each in (options.slope_points, options.slope_exclude))
    return Samples(
        table, group_columns, time_column, records, group, time, level, side > 0, is_measured, chosen, excluded
    )


def _selected(table: Table, options: NcaOptions, use: Use) -> Table:
    """The rows that `where` keeps. Without its earlier doses, a later one would pass for a single dose."""
    if not use.has_records:
        return admit(table, options, use)
    table = admit(table, Reading(returning_ids=options.returning_ids), replace(use, has_records=False))
    if options.where is not None:
        table = table.take(kept_records(_with_stated_roles(table, options), options.where, use))
    return with_compartments(table, options.adm, use)


def _with_stated_roles(table: Table, options: NcaOptions) -> Table:
    """The columns that options name, under the names of the roles that the table leaves open."""
    periods = _group_columns(table, options)[1 if options.subject or table.roles.subject else 0 :]
    stated = {"ID": options.subject, "TIME": options.time}
    columns = {role: table.frame[table.require(name)] for role, name in stated.items() if name}
    if periods:
        columns["OCC"] = pl.Series(_group_codes(table, periods))
    added = {role: cells for role, cells in columns.items() if not table.roles.find(role)}
    return table.with_own_cells(added) if added else table


def _group_columns(table: Table, options: NcaOptions) -> list[str]:
    subject, by = options.subject or table.roles.subject, options.by
    periods = [by] if isinstance(by, str) and table.find(by) else items(by)  # a column's name may hold a comma
    return list(dict.fromkeys(map(table.require, [subject, *periods] if subject else periods)))


def _column(table: Table, option: str, given: str | None, role: str) -> str:
    if given is not None:
        return table.require(given)
    if len(candidates := table.roles.candidates(role)) != 1:
        raise ClinfitError(f"Name the column with --{option}. The table has: {', '.join(table.names[:20])}.")
    return candidates[0]


def _group_codes(table: Table, names: list[str]) -> np.ndarray:
    group = np.zeros(len(table), np.int64)
    for name in names:
        factor = table.factor(name)
        refuse(table, factor.codes < 0, name, "the value is missing, so the row belongs to no profile.")
        group = np.unique(group * len(factor.levels) + factor.codes, return_inverse=True)[1]
    return group


def _levels(table: Table, column: str, lloq: float | None) -> tuple[np.ndarray, np.ndarray]:
    """Each row's level, and its side: 1 below the limit, where the level is 0, and -1 above."""
    level, side = table.censored_numbers(column, lloq or 0.0)
    codes = numbers_or_zero(table, "CENS")
    refuse_rows(table, ~np.isin(codes, (-1, 0, 1)), "CENS", "CENS must be 0, 1 (below the limit) or -1 (above).")
    side = np.where(codes != 0, codes, side)
    for name in table.roles.below_limit_flags:
        side = np.where(flagged_rows(table, name) & (side == 0), 1, side)
    side = np.where(level < (lloq or -math.inf), 1, side)
    return np.where(side > 0, 0.0, level), side


def _as_records(table: Table, group_columns: list[str], group: np.ndarray, time: np.ndarray) -> Table:
    """The table with each period of a subject as a subject of its own, and with the chosen times as its time."""
    factors = [table.factor(name) for name in group_columns]
    firsts = np.unique(group, return_index=True)[1]
    labels = np.array([" / ".join(factor.levels[factor.codes[row]] for factor in factors) or "1" for row in firsts])
    return table.with_columns({table.roles.subject or "ID": labels[group], table.roles.time or "TIME": time})


def _refuse_pooling(
    table: Table, group_columns: list[str], group: np.ndarray, is_measured: np.ndarray, has_records: bool
) -> None:
    name = kind_column(table, has_compartments=True)
    if name is None or (name in group_columns and not has_records):
        return
    if mixed := mixed_kinds(table, name, is_measured, np.zeros_like(group) if name in group_columns else group):
        kinds = mixed.labels
        kind = f"{name} == '{kinds[0]}'" if table.is_text(name) else f"{name} == {kinds[0]}"
        where = f"{kind} or {table.roles.amount} > 0" if has_records else kind
        raise ClinfitError(
            f"Column `{name}` marks several kinds of measurement: {', '.join(kinds[:5])}. "
            f'Choose one, as with --where "{where}".'
        )


def _rows_where(table: Table, condition: str | None) -> np.ndarray:
    return np.zeros(len(table), dtype=bool) if condition is None else judge_rows(table, condition) == 1


def refuse(table: Table, wrong: np.ndarray, column: str, reason: str) -> None:
    if wrong.any():
        raise ClinfitError(f"Column `{column}`, {table.row_name(wrong.argmax())}: {reason}")
