"""The profiles of a plain table, whose times count from one dose at 0."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from clinfit.noncompartmental.doses import Doses
from clinfit.noncompartmental.profiles import NEEDS_GROUPS, Administration, Obstacle, Profile, split_by
from clinfit.noncompartmental.samples import Samples
from clinfit.records.route_words import Route
from clinfit.support.errors import ClinfitError
from clinfit.tables import Table

_LONG_WAIT = 8  # times the spacing of the samples after it: sampling starts again like this only at a dose
_NEEDS_DOSE_TIMES = "Give the time since the dose, or add a row for each dose with its amount in a column AMT."


def plain_profiles(samples: Samples, doses: Doses) -> Iterator[Profile]:
    table, time = samples.table, samples.time
    # Elapsed times such as 0:15 start within the first hour or run past a day; times of day do neither.
    is_time_of_day = table.is_clock(samples.time_column) and 1 < np.nanmin(time) <= np.nanmax(time) < 24
    if is_time_of_day or table.is_dated(samples.time_column):
        raise ClinfitError(
            f"`{samples.time_column}` holds dates or times of day, but nothing says when the dose was given. "
            f"{_NEEDS_DOSE_TIMES}"
        )
    for rows in split_by(np.arange(len(table)), samples.group):
        measured = rows[samples.is_measured[rows]]
        before, after = measured[time[measured] < 0], measured[time[measured] >= 0]
        predose = samples.level[before[time[before].argmax()]] if len(before) else math.nan
        profile = Profile.of(samples, after, _dose(table, doses, rows, measured), predose, rows[0])
        obstacle = profile.obstacle or _stacked_periods(samples, after) or _other_dose_time(samples, profile)
        obstacle = obstacle or _several_doses(samples, doses, rows)
        yield profile if obstacle is None else replace(profile, obstacle=obstacle)


def _dose(table: Table, doses: Doses, rows: np.ndarray, measured: np.ndarray) -> Administration:
    route: Route = doses.route[measured[0]] if len(measured) else "extravascular"
    for other in measured[doses.route[measured] != route][:1]:
        raise _two_values(table, "route", {measured[0]: route, other: doses.route[other]})
    duration = _only(table, doses.duration, rows, "duration") if route == "infusion" else 0.0
    dose = Administration(route, _only(table, doses.stated_amount, rows, "dose"), duration, duration / 2)
    if math.isnan(interval := _only(table, doses.stated_interval, rows, "dosing interval")):
        return dose
    return replace(dose, since_earlier_dose=interval, interval=interval, repeated_for=math.inf)


def _only(table: Table, values: np.ndarray, rows: np.ndarray, what: str) -> float:
    """The one value that these rows give, some of which may leave it out."""
    rows = rows[~np.isnan(values[rows])]
    for other in rows[values[rows] != values[rows[:1]]][:1]:
        raise _two_values(table, what, {row: f"{values[row]:g}" for row in (rows[0], other)})
    return values[rows[0]] if len(rows) else math.nan


def _two_values(table: Table, what: str, by_row: dict[int, str]) -> ClinfitError:
    places = " and ".join(f"{value} in {table.row_name(row)}" for row, value in by_row.items())
    return ClinfitError(f"One profile has two {what}s: {places}. {NEEDS_GROUPS}")


def _several_doses(samples: Samples, doses: Doses, rows: np.ndarray) -> Obstacle | None:
    """An amount on only a few rows, or only on rows with no level, marks the times at which it was given."""
    marked = rows[doses.has_amount[rows] & ~np.isnan(samples.time[rows])]
    times = np.unique(samples.time[marked])
    is_sparse = 2 * len(marked) <= len(rows)
    is_apart_from_levels = samples.is_measured[rows].any() and not samples.is_measured[marked].any()
    if len(times) < 2 or not (is_sparse or is_apart_from_levels):
        return None
    advice = (
        "If each is a dose, make the column AMT, as with --rename Dose=AMT. If there was one, give it on every row."
    )
    return Obstacle(f"doses at `{samples.time_column}` {times[0]:g} and {times[1]:g}", advice)


def _stacked_periods(samples: Samples, rows: np.ndarray) -> Obstacle | None:
    """Rows in no order are one profile. Rising runs that overlap are several, even if no two times are equal."""
    time = samples.time[rows]
    starts = np.flatnonzero(np.diff(time) < 0) + 1
    runs = np.split(time, starts) if len(starts) else []
    if runs and all(len(run) > 3 for run in runs) and max(run[0] for run in runs) < min(r[-1] for r in runs):
        return Obstacle(f"a `{samples.time_column}` that starts again in {samples.table.row_name(rows[starts[0]])}")
    return None


def _other_dose_time(samples: Samples, profile: Profile) -> Obstacle | None:
    """Close samples after a long wait follow a dose at the end of that wait, and not one at time 0."""
    time, level, name = profile.time, profile.level, samples.time_column
    if len(time) < 3:
        return None
    spacing = (time[2:] - time[:-2]) / 2
    if math.isnan(profile.predose) and not math.isnan(wait := time[0] - profile.dose.duration):
        is_crowded = wait >= _LONG_WAIT * spacing[0] and wait > (time[-1] - time[0]) / 10
        if is_crowded or wait > 2 * (time[-1] - time[0]):
            reason = f"a `{name}` from {time[0]:g} to {time[-1]:g}, which does not seem to count from its dose"
            return Obstacle(reason, _NEEDS_DOSE_TIMES)
    if not (follows_wait := np.diff(time)[:-2] >= _LONG_WAIT * spacing[1:]).any():
        return None
    has_fallen = level[:-3] < np.maximum.accumulate(level)[:-3] / 2
    highest_to_come = np.maximum.accumulate(level[::-1])[::-1][1:-2]
    rises_again = highest_to_come > np.maximum(2 * level[:-3], level.max() / 2)
    for last in np.flatnonzero(follows_wait & has_fallen & rises_again)[:1]:
        reason = f"levels that rise again from `{name}` {time[last + 1]:g}, as after a second dose"
        return Obstacle(reason, _NEEDS_DOSE_TIMES)
    return None
