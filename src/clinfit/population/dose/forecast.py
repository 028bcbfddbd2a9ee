"""A patient's curve under regimens to come, from made-up dosing records that follow the real ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from clinfit.engine.density.layout import Layout
from clinfit.engine.density.pointwise import Pointwise
from clinfit.engine.inference.quantities import tails
from clinfit.engine.kinetics.system import amount_in
from clinfit.engine.kinetics.transit import has_transit, transit_span
from clinfit.engine.model.model import Model
from clinfit.graph import ZERO
from clinfit.population.dose.patient import Patient
from clinfit.population.fitted.added_records import NO_DOSE
from clinfit.population.fitted.curves import chunks, row_quantiles
from clinfit.population.fitted.grid import smooth_grid
from clinfit.population.fitted.random_draws import draw_effects
from clinfit.population.fitted.scenarios import Cell, Given, table_of
from clinfit.population.fitted.updating import PatientDraws
from clinfit.records.records import Records
from clinfit.support.parallel import run_all
from clinfit.tables import Factor

_CURVE_DRAWS = 1000
_FEWEST_CELLS = 2000  # that a draw counts for, so that a short table too makes several jobs
_TIE = 1e-11  # of the time; as in dosing records, a lagged dose that is due this soon has arrived
_NEW = -1  # in place of a row of the patient's table

Row = tuple[int, dict[str, Cell | None]]  # the patient's row whose groups it shares, and its cells


@dataclass(frozen=True)
class Regimen:
    dose: Given
    interval: float
    start: float  # the time of its first dose


@dataclass(frozen=True)
class ForecastCurve:
    time: np.ndarray
    median: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


@dataclass(frozen=True)
class CarryOver:
    """What earlier doses have left when a later one is given."""

    time: np.ndarray  # by regimen
    level: np.ndarray  # of the curve, by regimen and draw
    amounts: np.ndarray  # by compartment, regimen and draw
    # Each dose that has not all arrived: its compartment, and the lag, duration, bolus and rate that remain.
    pending: list[tuple[str, np.ndarray]]


class Forecaster:
    """Runs a patient's draws forward. The future is one new occasion, with the same effects under every regimen."""

    def __init__(self, patient: Patient, draws: PatientDraws, rng: np.random.Generator, threads: int | None) -> None:
        self.patient, self.parameters, self.threads = patient, draws.parameters, threads
        model, fresh = patient.model, draw_effects(patient.model, draws.parameters, rng)
        pieces = []  # each effect's levels, with the future's last
        for grouping in model.groupings:
            for where in (model.effect_slices[effect] for effect in grouping.effects):
                own = draws.effects[:, where]
                pieces.append(np.column_stack([own, fresh[:, where.start]]) if grouping in patient.occasions else own)
        self._effects = np.hstack([draws.effects[:, :0], *pieces])
        self.future_effects = np.hstack([draws.effects[:, :0], *(piece[:, -1:] for piece in pieces)])
        self._no_dose: dict[str, Cell] = {**NO_DOSE, "CMT": patient.system.compartments[0]}
        self._past = self._history()

    def _history(self) -> list[Row]:
        patient, records = self.patient, self.patient.history
        rows: list[Row] = []
        for position, row in enumerate(records.row.tolist()):
            cells = {name: values[row] for name, values in patient.covariates.cells.items()}
            cells |= self._no_dose | {"TIME": float(records.time[position])}
            if records.is_dose[position]:
                cells |= Given.at(records, position, patient.system).record()
                cells |= {
                    "ADDL": records.repeats[position],
                    "II": records.interval[position],
                    "SS": records.steady[position],
                }
            if switch := records.switch[position]:
                cells["CMT"] = ("-" if switch < 0 else "") + records.compartment[position]
            if records.is_reset[position]:
                cells["EVID"] = 4.0 if records.is_dose[position] else 3.0
            rows.append((row, cells))
        return rows

    def _row(self, regimen: Regimen, time: float, **cells: Cell) -> Row:
        return _NEW, {**self.patient.covariates_under(regimen.dose), **self._no_dose, "TIME": time, **cells}

    def _doses(self, regimen: Regimen, number: int) -> list[Row]:
        """The rows that give a regimen's first `number` doses, and then one at the time of the next."""
        doses = self._row(regimen, regimen.start, **regimen.dose.record(), ADDL=number - 1.0, II=regimen.interval)
        ending = self._row(regimen, regimen.start + number * regimen.interval)
        return [doses, ending] if number else [ending]

    def _model(self, subjects: Sequence[Sequence[Row]]) -> Model:
        """Each list of rows is a subject of its own, and all of them share the patient's effects."""
        patient = self.patient
        table = table_of([cells | {"ID": float(i)} for i, rows in enumerate(subjects) for _, cells in rows])
        table = patient.model.history.with_named_columns(table)
        source = np.array([row for rows in subjects for row, _ in rows])
        groupings = []
        for grouping in patient.model.groupings:
            factor = grouping.factor
            levels = (*factor.levels, "future") if grouping in patient.occasions else factor.levels
            codes = np.where(source == _NEW, len(levels) - 1, factor.codes[source])
            groupings.append(replace(grouping, factor=Factor(codes, levels)))
        system = replace(patient.system, leaps=True)
        return replace(patient.model, table=table, groupings=groupings, system=system, is_part=True)

    def curve(self, regimen: Regimen, doses: int | None, level: float) -> ForecastCurve:
        """The curve over the history and so many doses to come, or with None over one interval at steady state."""
        if doses is None:
            steady = self._row(regimen, 0.0, **regimen.dose.record(), SS=1.0, II=regimen.interval)
            rows = [steady, self._row(regimen, regimen.interval)]
        else:
            rows = self._past + self._doses(regimen, doses)
        grid = smooth_grid(self._model([rows]), np.arange(len(rows)), "TIME", points=240)
        assert grid is not None
        pointwise = Pointwise(Layout(grid.part.model), [self.patient.curve])
        parameters, effects = self.parameters[:_CURVE_DRAWS], self._effects[:_CURVE_DRAWS, grid.part.places]
        jobs = chunks(len(parameters), max(len(grid.x), _FEWEST_CELLS))
        curves = run_all(lambda some: pointwise.over(parameters[some], effects[some])[:, 0], jobs, self.threads)
        return ForecastCurve(grid.x, *row_quantiles((0.5, *tails(level)), np.concatenate(curves).T.copy())[:-1])

    def carry_over(self, regimens: Sequence[Regimen], number: int, with_history: bool = True) -> CarryOver:
        """What each regimen's dose of this `number` finds in the patient, and on its way."""
        past, compartments = self._past if with_history else [], self.patient.system.compartments
        model = self._model([past + self._doses(regimen, number - 1) for regimen in regimens])
        layout, records = Layout(model), model.records
        assert layout.events is not None
        dose, left = layout.events.dose, [self.patient.curve, *map(amount_in, compartments)]
        system = self.patient.system
        in_transit = dose.into[0] * transit_span(system.pk["mtt"], system.pk["n"]) if has_transit(system) else ZERO
        pointwise = Pointwise(layout, [dose.lag, dose.duration, dose.bolus, dose.rate, in_transit, *left])
        shape = (len(regimens), len(self.parameters))
        found, pending = np.empty((len(left), *shape)), dict[tuple[int, int], np.ndarray]()

        def run(some: slice) -> None:
            values = pointwise.over(self.parameters[some], self._effects[some])
            values = values.reshape(*values.shape[:2], len(regimens), -1).transpose(1, 3, 2, 0)
            found[..., some] = values[5:, -1]
            for key, sizes in _pending_doses(records, *values[:5]):
                pending.setdefault(key, np.zeros((4, *shape)))[..., some] = sizes

        run_all(run, chunks(len(self.parameters), max(len(records), _FEWEST_CELLS)), self.threads)
        ends = records.time.reshape(len(regimens), -1)[:, -1]
        doses = [(records.compartment[row], pending[row, back]) for row, back in sorted(pending)]
        return CarryOver(ends, found[0], found[1:], doses)


def _pending_doses(
    records: Records, lag: np.ndarray, duration: np.ndarray, bolus: np.ndarray, rate: np.ndarray, in_transit: np.ndarray
) -> Iterator[tuple[tuple[int, int], list[np.ndarray]]]:
    """What remains of each dose that has not all arrived by the last record, under its record and place from the end.

    The arrays are by record, regimen and draw. The regimens' records differ only in their times and amounts.
    A dose stays `in_transit` so long after it sets out, and its lag is then negative.
    """
    one = records.take(np.arange(len(lag)))
    time, interval = (column.reshape(-1, len(one)).T[..., None] for column in (records.time, records.interval))
    tie = _TIE * np.abs(time).max()
    latest = time + one.repeats[:, None, None] * interval + lag - time[-1]
    is_open = one.is_dose & ~one.is_endless & (latest + duration + in_transit > tie).any(axis=(1, 2))
    is_open[: np.flatnonzero(one.steady == 1).max(initial=0)] = False  # a steady state drops what was pending
    for row in np.flatnonzero(is_open).tolist():
        for back in count() if one.steady[row] else range(int(one.repeats[row]) + 1):
            start = latest[row] - back * interval[row]
            if not (start + duration[row] + in_transit[row] > tie).any():
                break
            wait, end = np.maximum(start, 0), np.maximum(start + duration[row], 0)
            is_slow = in_transit[row] > 0
            left = np.where((start > tie) | is_slow, bolus[row], 0)
            yield (row, back), [np.where(is_slow, start, wait), end - wait, left, rate[row]]
