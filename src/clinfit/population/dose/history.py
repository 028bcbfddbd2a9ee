"""The patient's doses as they were read, and the slips that a list of doses and levels can hold."""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from clinfit.engine.model.model import Model
from clinfit.population.fitted.scenarios import Given
from clinfit.records.records import Records
from clinfit.records.schedule import dose_times, stretches
from clinfit.support.errors import ClinfitError
from clinfit.tables import Table

_TIE = 1e-9  # of the last dose's time
_SOON = 0.1  # of the usual time between doses
_UNLIKE = 8  # times another dose: more than a loading dose is, and less than a slipped decimal point


@dataclass(frozen=True)
class RecordedDose:
    row: int
    time: float
    written_time: str | None  # a date or a time of day, as the table has it
    amount: float
    route: str
    repeats: int
    interval: float
    steady_state: bool


def written_time(table: Table, row: int) -> str | None:
    name = table.require(table.roles.time or "TIME")
    if not (table.is_dated(name) or table.is_clock(name)):
        return None
    return " ".join(str(table.frame[column][row]) for column in (table.roles.date, name) if column)


def recorded_doses(model: Model) -> list[RecordedDose]:
    assert model.system is not None
    table, records = model.table, model.records
    return [
        RecordedDose(
            row=int(table.row_numbers[row]),
            time=float(records.time[position]),
            written_time=written_time(table, row),
            amount=float(records.amount[position]),
            route=Given.at(records, position, model.system).route,
            repeats=int(records.repeats[position]),
            interval=float(records.interval[position]),
            steady_state=bool(records.steady[position]),
        )
        for position, row in enumerate(records.row.tolist())
        if records.is_dose[position]
    ]


def ordered_doses(stretch: Records) -> tuple[np.ndarray, np.ndarray]:
    """The time and the record of each dose, with all the repeats that the table orders, even after its last row."""
    extended = stretch.take(np.append(np.arange(len(stretch)), -1))
    extended.time[-1] += (stretch.repeats * stretch.interval).max() + 1
    extended.is_dose[-1] = extended.steady[-1] = 0
    return dose_times(extended)


def check_doses(model: Model) -> list[str]:
    """Refuse a dose that is there twice, and return warnings about others that look like slips."""
    assert model.system is not None
    table, warnings = model.table, []
    for stretch in stretches(model.records):
        times, positions = ordered_doses(stretch)
        if len(times) > 1:
            doses = {position: Given.at(stretch, position, model.system) for position in set(positions.tolist())}
            warnings += _check_timing(table, stretch, times, positions, doses)
    warnings += _unlike_amounts(table, model.records) + _levels_after_boluses(model)
    return warnings


def _check_timing(
    table: Table, stretch: Records, times: np.ndarray, positions: np.ndarray, doses: dict[int, Given]
) -> list[str]:
    gaps, tie = np.diff(times), _TIE * np.abs(times).max()
    usual = np.median(gaps[gaps >= gaps.mean()])
    latest: dict[tuple[str, bool], tuple[float, int]] = {}  # of each compartment, at once or over time
    seen: dict[tuple[str, float], tuple[float, int]] = {}
    warnings = []
    for time, position in zip(times.tolist(), positions.tolist(), strict=True):
        dose, row = doses[position], table.row_name(stretch.row[position])
        if stretch.steady[position] == 1 and time == stretch.time[position]:  # it replaces what went before
            latest, seen = {}, {}
        kind = (dose.compartment, bool(dose.rate or dose.duration))
        when, other = seen.get((dose.route, dose.amount), (-math.inf, -1))
        if time - when <= tie:
            raise _repeated_dose(table, stretch, time, sorted([other, position]))
        when, other = latest.get(kind, (-math.inf, position))
        is_alike = dose.amount == doses[other].amount
        if other != position and (time - when <= tie or (is_alike and time - when < _SOON * usual)):
            earlier = f"{table.row_name(stretch.row[other])}, at {when:g}"
            warnings.append(f"The doses of {earlier}, and of {row}, at {time:g}, both count. Were both given?")
        latest[kind] = seen[dose.route, dose.amount] = (time, position)
    return warnings[:1]


def _repeated_dose(table: Table, stretch: Records, time: float, positions: list[int]) -> ClinfitError:
    first, second = (table.row_name(stretch.row[position]) for position in positions)
    through = "" if (stretch.time[positions] == time).all() else f" with its repeats in `{table.roles.repeats}`"
    return ClinfitError(
        f"The dose of {stretch.amount[positions[0]]:g} at time {time:g} is there twice: in {first}{through}, and in "
        f"{second}. Remove one; or, if both were given, write their sum in one row."
    )


def _unlike_amounts(table: Table, records: Records) -> list[str]:
    given = np.flatnonzero(records.is_dose & (records.amount > 0))
    amounts = records.amount[given]
    if not len(given) or amounts.max() <= _UNLIKE * amounts.min():
        return []
    ends = given[[amounts.argmin(), amounts.argmax()]]
    least, most = (f"{records.amount[end]:g} in {table.row_name(records.row[end])}" for end in ends)
    return [f"The doses run from {least} to {most}. Check that they are in one unit."]


def _levels_after_boluses(model: Model) -> list[str]:
    """A warning for a level listed under a bolus at its own time, which would be taken for the peak."""
    assert model.system is not None
    records, table = model.records, model.table
    for dose, level in pairwise(range(len(records))):
        is_tied = records.is_dose[dose] and records.time[dose] == records.time[level]
        if is_tied and records.is_observation[level] and not records.is_dose[level]:
            given = Given.at(records, dose, model.system)
            if given.compartment == "central" and not (given.rate or given.duration):
                row = table.row_name(records.row[level])
                return [f"The level in {row} counts as just after that bolus. If it is a trough, list it above."]
    return []


def refuse_repeated_levels(model: Model, used: np.ndarray, measured: np.ndarray) -> None:
    """Refuse a level that is there twice, which would count as two measurements that agree."""
    table, records = model.table, model.records
    seen: dict[tuple[int, float, float], int] = {}
    period = np.cumsum(records.is_reset)
    for position in np.flatnonzero(used[records.row]):
        row, time = records.row[position], records.time[position]
        if (first := seen.setdefault((period[position], time, measured[row]), row)) != row:
            raise ClinfitError(
                f"The level of {measured[row]:g} at time {time:g} is there twice: in {table.row_name(first)} and in "
                f"{table.row_name(row)}. Remove one."
            )
