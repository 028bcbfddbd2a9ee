"""Which values of a response are limits: by its cells, by `censor` lines, and by columns of flags."""

import numpy as np

from clinfit.engine.model.model import Model
from clinfit.engine.model.reading.categories import are_numbered, category_values
from clinfit.engine.model.responses import MEASURED, CensorRule, Response
from clinfit.graph import Node, evaluate
from clinfit.language import columns_in, data_values
from clinfit.language.expressions import blank_rows, cell_reader, is_data, rows_where
from clinfit.language.spelling import spelt
from clinfit.records.flags import flagged_rows
from clinfit.records.records import numbers_or_zero, refuse_rows
from clinfit.tables import Table

BELOW, ABOVE = 1, -1


def on_measured(node: Node, measured: np.ndarray, table: Table) -> np.ndarray:
    """An expression of the data and of MEASURED, on each row, with the response at these values."""
    cells = cell_reader(table)
    [result] = evaluate([node], lambda leaf: measured if leaf is MEASURED else cells(leaf))
    return np.broadcast_to(result, len(table))


def mentioned_columns(model: Model) -> list[str]:
    """The columns that the model itself gives a meaning to, and that are therefore no flags."""
    conditions = [rule.condition for response in model.responses for rule in response.censoring]
    read = columns_in([*model.nodes, *(response.rows for response in model.responses), *conditions])
    return [*read, *(response.column for response in model.responses)]


def reads_flags(model: Model, response: Response) -> bool:
    """Whether columns such as BLQ are about this response."""
    is_count = response.law.distribution.is_discrete and not model.has_records
    return not (is_count or response.is_never_censored or is_data(response.transform))


def flag_column(model: Model, response: Response) -> str | None:
    """The CENS column, if it censors this response. `censor` lines take its place."""
    name = model.table.roles.censoring
    is_read = reads_flags(model, response) and not response.censoring and name not in mentioned_columns(model)
    return name if is_read else None


def values_and_sides(model: Model, response: Response, lloq: float | None) -> tuple[np.ndarray, np.ndarray]:
    """The response's column, and BELOW or ABOVE where its cell or a column of flags makes it a limit."""
    table = model.table
    if is_data(response.transform):  # a comparison with text
        return data_values([response.transform], table)[0], np.zeros(len(table))
    if not are_numbered([label for _, label in response.law.distribution.categories]):
        return category_values(response, table, model.has_records), np.zeros(len(table))
    values, side = table.censored_numbers(response.column, lloq)
    if response.law.distribution.is_discrete:
        advice = f"write a count's limit as a number, and mark its rows with `censor {response.column} below ...`."
        is_own = rows_where(response.rows, table)
        refuse_rows(table, is_own & (side != 0), response.column, advice)
    if flag_column(model, response) is not None:
        flags = numbers_or_zero(table, "CENS")
        refuse_rows(table, ~np.isin(flags, (-1, 0, 1)), "CENS", "CENS must be 0, 1 (below the limit) or -1 (above).")
        side = np.where(flags != 0, flags, side)
        values = _with_limits(model, response, values, flags, lloq, is_alone=len(model.responses) == 1)
    return values, side


def with_marked_rows(
    model: Model, response: Response, rows: np.ndarray, values: np.ndarray, side: np.ndarray, lloq: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Values and sides after the `censor` lines, and the columns such as BLQ, have marked these rows."""
    for rule in response.censoring:
        holds = marked_rows(model.table, rule, rows, values)
        both = "one line puts this value below a limit, and its cell or another line above."
        refuse_rows(model.table, holds & (side == -rule.side), response.column, both)
        side = np.where(holds, rule.side, side)
        is_alone = len({other.column for other in model.responses}) == 1
        values = _with_limits(model, response, values, holds * rule.side, lloq, is_alone)
    for name in model.table.roles.below_limit_flags if reads_flags(model, response) else []:
        if name not in mentioned_columns(model):
            values, side = _with_flags(model.table, response, name, rows, values, side, lloq)
    return values, side


def marked_rows(table: Table, rule: CensorRule, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    names = columns_in([rule.condition])
    if not set(names) <= set(table.names):  # a new patient's table may have no flags
        return np.zeros(len(table), dtype=bool)
    holds, measured = on_measured(rule.condition, values, table), rows & ~np.isnan(values)
    for row in np.flatnonzero(measured & ~np.isnan(holds) & ~np.isin(holds, (0, 1)))[:1]:
        raise rule.source.right.error(
            f"This must be true or false, but is {holds[row]:g} in {table.row_name(row)}. "
            "Write a comparison, such as `status == 0`."
        )
    if (measured & (holds == 0)).any():  # else the column is blank wherever it flags nothing
        for name in names:
            is_unknown = measured & np.isnan(holds) & blank_rows(table, name)
            refuse_rows(table, is_unknown, name, "the cell is empty, so it is unknown whether the row is censored.")
    return rows & (holds == 1)


def _with_limits(
    model: Model, response: Response, values: np.ndarray, side: np.ndarray, lloq: float | None, is_alone: bool
) -> np.ndarray:
    """A row that is marked as below a limit, but holds none, takes `lloq`."""
    if lloq is not None:
        values = np.where((side == BELOW) & ~(values > 0), lloq, values)
    lacks_limit = (side != 0) & np.isnan(values) & (numbers_or_zero(model.table, "MDV") == 0)
    refuse_rows(model.table, lacks_limit & is_alone, response.column, "a censored row holds its limit here.")
    return values


def _with_flags(
    table: Table,
    response: Response,
    name: str,
    rows: np.ndarray,
    values: np.ndarray,
    side: np.ndarray,
    lloq: float | None,
) -> tuple[np.ndarray, np.ndarray]:
    factor = table.factor(name)
    is_set = flagged_rows(table, name)
    flagged = is_set & (side == 0)
    if lloq is not None:
        return np.where(flagged, lloq, values), np.where(flagged, BELOW, side)
    if (flagged := flagged & rows).any():
        condition = equality(table, name, factor.levels[factor.codes[flagged.argmax()]])
        unset = np.unique(factor.codes[rows & ~is_set])
        leave_out = "give them an MDV of 1"  # a condition would drop the rows with an empty flag too
        if len(unset) == 1 and unset[0] >= 0:
            leave_out = f"use --where '{equality(table, name, factor.levels[unset[0]])}'"
        advice = (
            "this flags a level below the limit, but nothing uses the flag. Give the limit with --lloq; or, if such "
            f"rows hold their limit, write `censor {spelt(response.column)} below {condition}`. "
            f"To leave them out, {leave_out}."
        )
        refuse_rows(table, flagged, name, advice)
    return values, side


def equality(table: Table, name: str, label: str) -> str:
    """The condition that a column holds a label, as a model writes it."""
    return f"{spelt(name)} == " + (label if label.lstrip("-").isdigit() else f'"{label}"')
