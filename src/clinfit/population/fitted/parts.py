"""Some of a model's rows as a model of their own, so that a large table is worked through a part at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from clinfit.engine.density.layout import Layout
from clinfit.engine.model.model import Model
from clinfit.language.expressions import cell_reader, column
from clinfit.records.records import subjects_of
from clinfit.tables import Factor, Table
from clinfit.tables.roles import is_name_for

MOST_CELLS = 16_000_000  # draws times rows that are held at once


@dataclass(frozen=True)
class Cells:
    """Pairs of a response and a row. A row comes twice if two responses are measured on it."""

    response: np.ndarray
    row: np.ndarray

    @classmethod
    def where(cls, rows_by_response: list[np.ndarray]) -> "Cells":
        row, response = np.nonzero(np.transpose(rows_by_response))
        return cls(response, row)

    def __len__(self) -> int:
        return len(self.row)

    def pick(self, values: np.ndarray | list[np.ndarray]) -> np.ndarray:
        """These cells' values, from an array whose last axes are the response and the row."""
        values = np.asarray(values)
        return values.reshape(*values.shape[:-2], -1).take(self.response * values.shape[-1] + self.row, axis=-1)


@dataclass(frozen=True)
class Part:
    model: Model
    rows: np.ndarray  # in the whole table
    places: np.ndarray  # of its effects, in the whole model's vector of them

    def cells(self, every: Cells) -> tuple[np.ndarray, Cells]:
        """Which of the whole table's cells lie here, and those cells on this part's rows. Both go by row."""
        first, last = (np.searchsorted(every.row, self.rows, side) for side in ("left", "right"))
        row = np.repeat(np.arange(len(self.rows)), last - first)
        positions = first[row] + np.arange(len(row)) - np.searchsorted(row, row)
        return positions, Cells(every.response[positions], row)


def whole(model: Model) -> Part:
    return Part(model, np.arange(len(model.table)), np.arange(model.effect_count))


def part_of(model: Model, rows: np.ndarray) -> Part:
    """The model on these rows, which may repeat. With dosing records, take whole subjects."""
    groupings, places = [], [np.zeros(0, dtype=int)]
    for grouping in model.groupings:
        kept, codes = np.unique(grouping.factor.codes[rows], return_inverse=True)
        groupings.append(replace(grouping, factor=Factor(codes, tuple(grouping.factor.levels[k] for k in kept))))
        places += [model.effect_slices[effect].start + kept for effect in grouping.effects]
    part = replace(model, table=model.table.take(rows), groupings=groupings, is_part=True)
    return Part(part, rows, np.concatenate(places))


def fits_in_memory(model: Model, draws: int) -> bool:
    return len(model.table) * draws <= MOST_CELLS


def parts(model: Model, draws: int, subject: np.ndarray | None = None) -> Iterator[Part]:
    """Parts small enough to hold this many draws of, unless one subject alone is too large. Subjects stay whole."""
    count = len(model.table)
    if fits_in_memory(model, draws):
        yield whole(model)
        return
    if subject is None:
        subject = np.arange(count) if model.carried_along is None else model.carried_along
    model, sizes = with_plain_time(model), np.bincount(subject)
    number = ((np.cumsum(sizes) - 1) // max(MOST_CELLS // draws, 1))[subject]
    order = np.argsort(number, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(number[order])) + 1):
        yield part_of(model, rows)


def with_plain_time(model: Model) -> Model:
    """The model with dates as hours. They count from a subject's first row, which a part of the table may lack."""
    table = model.table
    name = table.roles.time
    if name is None or not (table.is_dated(name) or table.is_clock(name)):
        return model
    hours = table.times(name) if model.has_records else cell_reader(table)(column(name))
    return replace(model, table=table.with_columns({name: hours}))


def subjects_in(model: Model) -> tuple[str, Factor] | None:
    """The name and levels of whatever tells subjects apart; None where nothing does."""
    if model.has_records:
        return model.table.roles.subject or "ID", subjects_of(model.table)
    if not model.groupings:
        return _subject_column(model.table)
    named = [g for g in model.groupings if any(is_name_for("ID", part) for part in g.name.split(":"))]
    if named or len(model.groupings) == 1:
        chosen = min(named or model.groupings, key=lambda grouping: grouping.size)
    else:
        codes = Layout(model).subject_of_row
        chosen = next(grouping for grouping in model.groupings if grouping.factor.codes is codes)
    return chosen.name, chosen.factor


def _subject_column(table: Table) -> tuple[str, Factor] | None:
    """The column of subjects, if a model with no group effects is of repeated measurements."""
    for name in table.roles.candidates("ID"):
        if name not in table.repeated_names:
            factor = table.factor(name)
            if factor.codes.min() >= 0 and 2 <= len(factor.levels) <= len(table) / 2:
                return name, factor
    return None
