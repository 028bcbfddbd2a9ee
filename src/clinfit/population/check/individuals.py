"""Some subjects' own curves with their bands, and the typical subject's, ready to draw over their observations."""

import math
from dataclasses import dataclass

import numpy as np

from clinfit.engine.model.model import Model
from clinfit.population.check.examination import Examination
from clinfit.population.check.measurements import Measurements
from clinfit.population.fitted.curves import Curves, Draws, bands, spread_evenly
from clinfit.population.fitted.grid import Grid, axis_values, smooth_grid
from clinfit.population.fitted.parts import Cells, part_of
from clinfit.records.records import read_records
from clinfit.records.schedule import dose_times, stretches
from clinfit.support.errors import ClinfitError
from clinfit.tables import Factor

SUBJECTS_A_PAGE = 16

_MOST_SUBJECTS = 64
_MOST_DRAWS = 500
_MOST_NOISY_DRAWS = 4000
_MOST_MARKS = 3000  # where there is no line to draw


@dataclass(frozen=True)
class Line:
    x: np.ndarray
    middle: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    typical: np.ndarray


@dataclass(frozen=True)
class Individual:
    label: str
    observations: np.ndarray  # positions among the measurements
    lines: list[Line]
    is_smooth: bool  # or else the lines hold only the observed rows
    doses: np.ndarray  # their times


def _owners(data: Measurements) -> np.ndarray:
    """Each row's subject; a model that knows of none has one."""
    return data.subject_of_row if data.subject_name else np.zeros_like(data.subject_of_row)


def choose_subjects(examination: Examination, response: int, labels: object, page: int | None) -> np.ndarray:
    """The codes of those named, or of those on a page, or of an even spread from the best predicted to the worst."""
    data, is_own = examination.data, examination.data.cells.response == response
    observed, owner = np.unique(_owners(data)[data.cells.row[is_own]], return_inverse=True)
    if labels is not None:
        return _named(data, np.atleast_1d(np.asarray(labels, dtype=object)).tolist(), observed)
    if page is not None and data.subject_name:
        if not 1 <= page <= (pages := math.ceil(len(observed) / SUBJECTS_A_PAGE)):
            raise ClinfitError(f"page must be from 1 to {pages}, not {page}.")
        return observed[(page - 1) * SUBJECTS_A_PAGE :][:SUBJECTS_A_PAGE]
    if len(observed) <= SUBJECTS_A_PAGE:
        return observed
    ranked = observed[np.argsort(np.bincount(owner, examination.npde[is_own] ** 2) / np.bincount(owner), kind="stable")]
    return ranked[[*spread_evenly(len(ranked) - 1, SUBJECTS_A_PAGE - 1), -1]]


def _named(data: Measurements, labels: list[object], observed: np.ndarray) -> np.ndarray:
    if data.subject_name is None:
        raise ClinfitError("This fit has no subjects: no group effects, dosing records or ID column.")
    if not 1 <= len(labels) <= _MOST_SUBJECTS:
        raise ClinfitError(f"One figure shows from 1 to {_MOST_SUBJECTS} subjects. For more, use page=.")
    codes = list(map(Factor(data.subject_of_row, data.subject_labels).code_of, labels))
    for label, code in zip(labels, codes, strict=True):
        if code is None or code not in observed:
            raise ClinfitError(f"The fit has no observations of {data.subject_name} `{label}`.")
    return np.array(list(dict.fromkeys(codes)))


def individuals(
    examination: Examination, codes: np.ndarray, response: int, axis: str, level: float, noise: bool
) -> list[Individual]:
    model, fitted, data = examination.data.model, examination.fitted, examination.data
    owner, is_own = _owners(data), data.cells.response == response
    rows = np.flatnonzero(np.isin(owner, codes)) if model.has_records else data.cells.row[is_own]
    rows = rows[np.isin(owner[rows], codes)]
    smooth = smooth_grid(model, rows, axis) if axis == examination.default_axis or not model.has_records else None
    if smooth is None and not model.has_records:
        rows = rows[spread_evenly(len(rows), min(len(rows), _MOST_MARKS))]
    grid = smooth or Grid(part_of(model, rows), axis_values(model, axis)[rows], owner[rows])
    cells = Cells(np.full(len(grid.x), response), np.arange(len(grid.x)))
    total = len(fitted.flat()[0])
    chosen = spread_evenly(total, min(total, _MOST_NOISY_DRAWS if noise else _MOST_DRAWS))
    draws = Draws(fitted, chosen, np.arange(model.effect_count))
    found = bands(grid.part, cells, draws, level, noise, [examination.seed], examination.threads)
    typical = Curves(grid.part.model, cells, noise).at(fitted.typical_parameters)
    middle = found.median if fitted.is_posterior else found.estimate
    values = np.array([grid.x, middle, found.lower, found.upper, typical])
    is_shown = np.isin(grid.part.rows, data.cells.row[is_own]) | (smooth is not None)

    def individual(code: int) -> Individual:
        is_theirs = (owner[grid.part.rows] == code) & is_shown
        lines = [Line(*values[:, is_theirs & (grid.series == series)]) for series in np.unique(grid.series[is_theirs])]
        label = f"{data.subject_name} {data.subject_labels[code]}" if data.subject_name else ""
        observations = np.flatnonzero(is_own & (owner[data.cells.row] == code))
        doses = _doses(model, owner == code) if smooth else np.zeros(0)
        return Individual(label, observations, lines, smooth is not None, doses)

    return list(map(individual, codes))


def _doses(model: Model, rows: np.ndarray) -> np.ndarray:
    if not model.has_records:
        return np.array([0.0] if model.sketch.pk_calls else [])  # without records, `pk` gives one dose at time 0
    return np.concatenate([dose_times(stretch)[0] for stretch in stretches(read_records(model.table.take(rows)))])
