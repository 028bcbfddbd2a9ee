"""A table with simulated events in it. They move, add and remove rows, unlike any other response."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import polars as pl

from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.dose_rows import dose_rows
from clinfit.engine.model.observations.risk_windows import windows_of
from clinfit.engine.model.responses import Response
from clinfit.language import columns_in
from clinfit.population.fitted.added_records import NO_DOSE, insertion_of
from clinfit.population.fitted.parts import with_plain_time
from clinfit.population.fitted.spans import competing_sets
from clinfit.population.simulate.event_cells import EventCells
from clinfit.population.simulate.event_times import DrawnFollowUp, EventDrawer
from clinfit.records.records import subjects_of
from clinfit.support.text import listed


@dataclass(frozen=True)
class _Placed:
    """One set's outcomes among the rows."""

    outcomes: DrawnFollowUp
    is_added: np.ndarray  # or else on its own row
    copied: np.ndarray  # the row whose covariates it has
    place: np.ndarray  # between the table's rows


class EventRows:
    """`lines` are the `Surv` lines to simulate, and `is_measured` marks the rows that another response needs."""

    def __init__(self, model: Model, lines: Collection[Response], is_measured: np.ndarray) -> None:
        self._model = model = with_plain_time(model)
        self._sets = [EventDrawer(model, each) for each in competing_sets(model) if set(each) <= set(lines)]
        self._cells = [EventCells(times) for times in self._sets]
        groups = [model.table.find(name) for grouping in model.groupings for name in grouping.name.split(":")]
        self._covariates = [name for name in (*columns_in(model.nodes), *groups) if name in model.table.names]
        self._measured = [response.column for response in model.responses if response.follow_up is None]
        self._must_stay = self._needed_records(is_measured) if model.has_records else np.zeros_like(is_measured)
        self._refuse_shared_times(is_measured)
        self._has_measurements = bool(is_measured.any())

    @property
    def notes(self) -> list[str]:
        notes = [
            f'The first event of `{times.lines[0].label}` ends a subject\'s follow-up. With type="repeated" it goes on.'
            for times in self._sets
            if times.follow_up.start is not None and not times.repeats
        ]
        ending = [line.label for times in self._sets if not times.repeats for line in times.lines]
        if ending and self._has_measurements:
            notes.append(
                f"Measurements are simulated after an event of {listed(ending)} too, as if the subject stayed in the "
                "study. If that event is a death or a withdrawal, a real study would have fewer."
            )
        return notes

    def _needed_records(self, is_measured: np.ndarray) -> np.ndarray:
        """Those that do more than end a time at risk."""
        model, records = self._model, self._model.records
        is_needed = is_measured | dose_rows(model)
        is_needed[records.row] |= records.is_reset | (records.switch != 0)
        is_same_subject = np.diff(records.subject) == 0
        for name in self._covariates:
            changes = is_same_subject & (np.diff(model.table.factor(name).codes[records.row]) != 0)
            is_needed[records.row[:-1]] |= changes
            is_needed[records.row[1:]] |= changes
        return is_needed

    def _refuse_shared_times(self, is_measured: np.ndarray) -> None:
        taken = {name: is_measured.copy() for name in self._covariates}
        for times, cells in zip(self._sets, self._cells, strict=True):
            for name in [] if times.follow_up.is_along_records else cells.time_columns:
                rows = taken.setdefault(name, np.zeros_like(is_measured))
                if rows[times.rows].any():
                    raise times.lines[0].source.left.error(
                        f"Another line uses `{name}` on the same rows. To be simulated, this time needs its own column."
                    )
                rows[times.rows] = True

    def _placed(self, times: EventDrawer, outcomes: DrawnFollowUp) -> _Placed:
        model, row = self._model, outcomes.row
        if not times.follow_up.is_along_records:
            return _Placed(outcomes, np.diff(row, prepend=-1) == 0, row, row + 0.5)
        records, subject = model.records, subjects_of(model.table).codes[row]
        new = insertion_of(model, subject, outcomes.stop)
        is_after_all = new.before == np.searchsorted(records.subject, subject, "right")
        place = records.row[new.before - is_after_all] + np.where(is_after_all, 0.25, -0.25)
        return _Placed(
            outcomes, outcomes.stop != model.table.times(model.table.roles.time or "TIME")[row], new.copied, place
        )

    def rewritten(
        self,
        frame: pl.DataFrame,
        stale: Collection[str],
        parameters: np.ndarray,
        effects: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[pl.DataFrame, np.ndarray]:
        """The frame with new events, and each of its rows' source. The `stale` columns are empty on added rows."""
        table, count = self._model.table, len(frame)
        placed = [self._placed(times, times.draw(parameters, effects, rng)) for times in self._sets]
        added = [(each.outcomes.row, each.copied, each.place, each.outcomes.stop) for each in placed]
        is_added = np.concatenate([each.is_added for each in placed])
        source, copied, place, time = (np.concatenate(values)[is_added] for values in zip(*added, strict=True))
        source, new = np.append(np.arange(count), source), count + np.arange(len(source))
        if self._model.has_records:
            frame = frame.with_columns(table.frame[table.roles.time or "TIME"])
        covariates = [
            frame[name].gather(np.append(np.arange(count), copied))
            for name in self._covariates
            if name in frame.columns
        ]
        frame = _without_doses(self._model, frame[source].with_columns(covariates), source, new)
        for name in [*stale, *self._measured]:
            frame = _written(frame, name, new, None)
        frame = self._without_old_events(frame, new)

        is_kept = np.ones(len(frame), dtype=bool)
        for times in self._sets:
            is_kept[times.rows] = self._must_stay[times.rows]
        unused = iter(new)
        for each, cells in zip(placed, self._cells, strict=True):
            rows = each.outcomes.row.copy()
            rows[each.is_added] = np.fromiter(unused, int, each.is_added.sum())
            is_kept[rows] = True
            for values in cells.of(each.outcomes):
                frame = _written(frame, values.name, rows, values)
        order = np.lexsort((np.append(np.zeros(count), time), np.append(np.arange(count), place)))
        order = order[is_kept[order]]
        return frame[order], source[order]

    def _without_old_events(self, frame: pl.DataFrame, new: np.ndarray) -> pl.DataFrame:
        """A column that only says when events came is emptied, since other rows may repeat what it said."""
        model = self._model
        shared = {*self._covariates, *self._measured, *columns_in(response.rows for response in model.responses)}
        for times, cells in zip(self._sets, self._cells, strict=True):
            for name in [*cells.event_columns, *([] if times.follow_up.is_along_records else cells.time_columns)]:
                is_shared = name in shared or name == model.table.roles.time
                frame = _written(frame, name, np.append(times.rows, new) if is_shared else np.arange(len(frame)), None)
        return frame


def without_ends_of_follow_up(model: Model, claimed: list[np.ndarray]) -> list[np.ndarray]:
    """Each response's rows. A record that says whether an event came, and has no level, asks for none."""
    table, is_an_end = model.table, np.zeros(len(model.table), dtype=bool)
    for response in model.responses:
        if response.follow_up is not None and response.follow_up.is_along_records:
            windows = windows_of(model, response.follow_up)
            is_an_end |= windows.rows & ~np.isnan(windows.event)
    kept = list(claimed)
    for number, response in enumerate(model.responses):
        cells = table.frame.get_column(response.column, default=None)
        if response.follow_up is None and cells is not None and cells.count():
            kept[number] = claimed[number] & ~(is_an_end & cells.is_null().to_numpy())
    return kept


def _without_doses(model: Model, frame: pl.DataFrame, source: np.ndarray, new: np.ndarray) -> pl.DataFrame:
    copies_of_doses = new[dose_rows(model)[source[new]]]
    for role, value in NO_DOSE.items():
        if len(copies_of_doses) and (name := model.table.roles.find(role)):
            frame = _written(frame, name, copies_of_doses, pl.Series(name, np.full(len(copies_of_doses), value)))
    return frame


def _written(frame: pl.DataFrame, name: str, rows: np.ndarray, values: pl.Series | None) -> pl.DataFrame:
    """The frame with these cells changed, or else emptied. The column may be new, or need a wider type."""
    is_blank = name not in frame.columns or frame[name].is_null().all()
    if values is None:
        return frame if is_blank else frame.with_columns(frame[name].clone().scatter(rows, None))
    old = values.clear(len(frame)) if is_blank else frame[name]
    positions = np.arange(len(frame))
    positions[rows] = len(frame) + np.arange(len(rows))
    return frame.with_columns(pl.concat([old.to_frame(), values.to_frame()], how="vertical_relaxed")[name][positions])
