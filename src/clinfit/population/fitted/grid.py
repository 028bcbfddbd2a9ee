"""Rows added between a table's own, so that a curve can be drawn smoothly. They never change the curve."""

from dataclasses import dataclass, replace

import numpy as np

from clinfit.engine.model.model import Model
from clinfit.graph import Node, symbols_in
from clinfit.language import columns_in, data_values
from clinfit.language.expressions import column
from clinfit.population.fitted.added_records import with_added_records
from clinfit.population.fitted.parts import Part, part_of, subjects_in, with_plain_time
from clinfit.records.records import Records, read_records
from clinfit.records.schedule import dose_times, latest_doses, stretches

_TIME_NAMES = ("time", "t", "hour", "hours", "day", "days", "week", "weeks", "month", "months", "year", "years")
_MOST_DOSES = 400  # of one stretch, whose peaks and troughs get rows of their own
_MOST_SERIES = 6  # of one subject
_AFTER_A_DOSE = np.array([1e-6, 0.01, 0.025, 0.05, 0.1, 0.17, 0.25, 0.4, 0.6, 0.8])  # shares of the time to the next


@dataclass(frozen=True)
class Grid:
    part: Part  # each row is a copy of the table's row `part.rows`, at another time
    x: np.ndarray
    series: np.ndarray  # rows with the same number make one unbroken line


def curve_nodes(model: Model) -> list[Node]:
    nodes = [response.curve for response in model.responses] + (model.system.nodes if model.system else [])
    return nodes if model.single_dose_time is None else [*nodes, model.single_dose_time]


def axis_of(model: Model) -> str | None:
    """The column that the curve most naturally runs along; None in a regression on several."""
    if model.has_records:
        return model.table.roles.time
    nodes, sketch = curve_nodes(model), model.sketch
    distinct = {name: model.table.frame[name].n_unique() for name in columns_in(nodes)}
    numeric = [name for name, count in distinct.items() if count > 2 and column(name) in symbols_in(nodes)]
    changing = []
    if (subjects := subjects_in(model)) is not None:
        codes = subjects[1].codes
        first = np.unique(codes, return_index=True)[1][codes]
        changing = [name for name in numeric if ((x := axis_values(model, name)) != x[first]).any()]
    preferences = [
        columns_in([call.time for call in sketch.pk_calls.values() if call.time is not None]),
        [name for name in numeric if name.casefold() in _TIME_NAMES],
        columns_in([response.curve for response in sketch.responses]),
        changing,
        numeric if len(numeric) == 1 else [],
    ]
    candidates = next(filter(None, ([name for name in names if name in numeric] for names in preferences)), [])
    return max(candidates, key=lambda name: (name in changing, distinct[name]), default=None)


def axis_values(model: Model, name: str) -> np.ndarray:
    table = model.table
    is_time = model.has_records and name == table.roles.time
    return table.times(name) if is_time else data_values([column(name)], table)[0]


def smooth_grid(model: Model, rows: np.ndarray, axis: str, points: int = 120) -> Grid | None:
    """A fine grid over some whole subjects' rows. None if other columns change too often for a line to exist."""
    model = with_plain_time(model)
    if model.system and model.system.carried:  # added rows would hand on values of their own
        return None
    if model.has_records:
        source, x, series, is_added = _between_records(model, rows, points)
        return Grid(with_added_records(model, source, x, is_added), x, series)
    if (found := _along_series(model, rows, axis, points)) is None:
        return None
    source, x, series = found
    part = part_of(model, source)
    return Grid(replace(part, model=replace(part.model, table=part.model.table.with_columns({axis: x}))), x, series)


def _along_series(model: Model, rows: np.ndarray, axis: str, points: int) -> tuple[np.ndarray, ...] | None:
    """A series is the rows that agree in everything that the curve reads, but for the axis."""
    subjects, x = subjects_in(model), axis_values(model, axis)[rows]
    keys = [model.table.take(rows).factor(name).codes for name in columns_in(curve_nodes(model)) if name != axis]
    keys += [grouping.factor.codes[rows] for grouping in model.groupings]
    _, first, series = np.unique([0 * rows, *keys], axis=1, return_index=True, return_inverse=True)
    owners = 0 * first if subjects is None else subjects[1].codes[rows[first]]
    if np.bincount(owners).max() > _MOST_SERIES:
        return None
    lines = []
    for number in range(len(first)):
        own = x[series == number]
        # Samples are dense where the curve moves fast, so their own spacing is refined as well.
        dense = np.quantile(own, np.linspace(0, 1, points // 2))
        lines.append(np.unique([*np.linspace(own.min(), own.max(), points // 2), *dense]))
    series = np.repeat(np.arange(len(lines)), list(map(len, lines)))
    return rows[first][series], np.concatenate(lines), series


def _between_records(model: Model, rows: np.ndarray, points: int) -> tuple[np.ndarray, ...]:
    assert model.system is not None
    pieces = []
    for number, stretch in enumerate(stretches(read_records(model.table.take(rows)))):
        added = _added_times(stretch, points)
        ending = np.searchsorted(stretch.time, added)  # at a tie the added row comes first, and shows the trough
        copied = ending - 1 if model.system.carry_forward else ending
        own = np.arange(len(stretch))
        order = np.argsort(np.append(ending - 0.5, own), kind="stable")
        source, time = rows[stretch.row[np.append(copied, own)]], np.append(added, stretch.time)
        pieces.append((source[order], time[order], np.full(len(order), number), order < len(added)))
    return tuple(map(np.concatenate, zip(*pieces, strict=True)))


def _added_times(stretch: Records, points: int) -> np.ndarray:
    start, stop = stretch.time[[0, -1]]
    doses, record = (values[-_MOST_DOSES:] for values in dose_times(stretch))
    rate = stretch.rate[record]
    duration = np.where(rate > 0, stretch.amount[record] / np.where(rate > 0, rate, 1), stretch.duration[record])
    after = doses[:, None] + np.diff(doses, append=stop)[:, None] * _AFTER_A_DOSE
    times = np.unique(np.concatenate([np.linspace(start, stop, points), doses, doses + duration, after.ravel()]))
    return times[(times > start) & (times <= stop)]


def time_after_dose(model: Model) -> np.ndarray:
    """The time since the latest dose by row, or 0. A level taken at the time of a dose belongs to the one before."""
    return latest_doses(model.records, counts_own=True)[0]
