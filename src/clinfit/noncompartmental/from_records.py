"""The profiles of dosing records: the samples from each dose to the next."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from clinfit.noncompartmental.doses import Doses
from clinfit.noncompartmental.profiles import Administration, Profile, split_by
from clinfit.noncompartmental.samples import Samples, refuse
from clinfit.records.records import Records
from clinfit.records.route_words import Route
from clinfit.records.schedule import dose_times, stretches

TROUGH_WINDOW = 0.1  # a sample in this last share of the time between two doses gives the level at the second
REGULAR_WITHIN = 0.1  # of the interval: doses this near to their due times are a regular run
_MOST_REPEATS = 100_000
_TIE = 1e-11  # of the time: a repeat this near to a sample or a dose is at the same moment


def recorded_profiles(samples: Samples, doses: Doses, records: Records) -> Iterator[Profile]:
    periods: Counter[int] = Counter()
    for stretch in sorted(stretches(records), key=lambda stretch: samples.group[stretch.row[0]]):
        found = list(_Stretch(samples, doses, stretch).profiles())
        periods[stretch.subject[0]] += bool(found or stretch.is_dose.any())
        yield from (replace(profile, period=periods[stretch.subject[0]]) for profile in found)


class _Stretch:
    """One subject's records from a reset to the next. A moment is a time at which one or more doses are given."""

    def __init__(self, samples: Samples, doses: Doses, records: Records) -> None:
        self.samples, self.doses, self.records = samples, doses, records
        self._refuse_endless_repeats()
        self.tie = _TIE * np.abs(records.time).max()
        times, self.sources = dose_times(records)
        self.is_repeat = times > records.time[self.sources]
        self.firsts = np.flatnonzero(np.diff(times, prepend=-math.inf) > self.tie)
        self.moments = times[self.firsts]
        rows = records.row[self.sources]
        self.durations = np.where(doses.route[rows] == "infusion", doses.duration[rows], 0)
        self.ends = np.maximum.accumulate(times + np.nan_to_num(self.durations))
        self.observed = np.flatnonzero(samples.is_measured[records.row])
        self.runs = self._runs()

    def _refuse_endless_repeats(self) -> None:
        records, table = self.records, self.samples.table
        remaining = records.time[-1] - records.time
        is_many = (records.repeats > _MOST_REPEATS) & (remaining > _MOST_REPEATS * records.interval)
        if is_many.any():
            reason = f"over {_MOST_REPEATS:,} doses fall before the subject's last row. Check the unit of II."
            refuse(table, np.arange(len(table)) == records.row[is_many.argmax()], table.roles.repeats or "", reason)

    def profiles(self) -> Iterator[Profile]:
        records, follows = self.records, self._moments_followed()
        if not (follows >= 0).any() and (len(self.observed) or records.is_dose.any()):
            yield Profile.of(self.samples, records.row[:0], Administration("extravascular"), math.nan, records.row[0])
        dosed = np.flatnonzero(follows >= 0)
        profiled = [
            each for each in split_by(dosed, follows[dosed]) if not self._are_only_troughs(each, follows[each[0]])
        ]
        for members in profiled:
            moment = follows[members[0]]
            dose, time, row = self._dose(moment), self.moments[moment], records.row[self.sources[self.firsts[moment]]]
            if members is profiled[-1] and (stated := self.doses.stated_interval[row]) > 0:
                dose = replace(dose, interval=stated, repeated_for=math.inf)
            rows = records.row[self.observed[self._with_closing_trough(members, follows)]]
            yield Profile.of(self.samples, rows, dose, self._predose(members[0], moment, dose), row, time)

    def _moments_followed(self) -> np.ndarray:
        """The last moment before each sample, or -1. At one time, rows run in order, and a repeat comes last."""
        sampled = self.records.time[self.observed]
        coming = np.searchsorted(self.moments, sampled - self.tie)
        listed = np.where(self.is_repeat, len(self.records), self.sources)
        first_listed = np.append(np.minimum.reduceat(listed, self.firsts), 0)
        is_tied = np.append(self.moments, math.inf)[coming] <= sampled + self.tie
        return np.where(is_tied & (first_listed[coming] < self.observed), coming, coming - 1)

    def _parts(self, moment: int) -> slice:
        return slice(self.firsts[moment], self.firsts[moment + 1] if moment + 1 < len(self.firsts) else None)

    def _dose(self, moment: int) -> Administration:
        parts, time = self._parts(moment), self.moments[moment]
        amounts, durations = self.records.amount[self.sources[parts]], self.durations[parts]
        rows = self.records.row[self.sources[parts]]
        routes, total = set(self.doses.route[rows]), amounts.sum() or math.nan
        route: Route = "bolus" if "bolus" in routes else self.doses.route[rows[0]]
        dose = Administration(route, total, durations.max(), amounts @ durations / total / 2)
        if len(routes) > 1 and "extravascular" in routes:
            remark = "doses by several routes at once"
            dose = replace(dose, route="extravascular", amount=math.nan, mean_input_time=math.nan, remark=remark)
        if not math.isnan(stated := np.fmax.reduce(self.doses.stated_amount[rows])):
            dose = replace(dose, amount=stated)
        interval, repeated_for = self.runs[moment]
        since = max(time - self.ends[parts.start - 1], 0) if moment else math.inf
        if self._states_steady(parts):
            since = 0.0
        return replace(dose, since_earlier_dose=since, interval=interval, repeated_for=repeated_for)

    def _states_steady(self, parts: slice) -> bool:
        return bool((self.records.steady[self.sources[parts]] * ~self.is_repeat[parts]).any())

    def _runs(self) -> list[tuple[float, float]]:
        """By moment: the interval of the regular run of equal doses up to it, and how long that has lasted."""
        records, rows = self.records, self.records.row[self.sources]
        steady = np.where(self.is_repeat, 0, records.steady[self.sources])
        given = list(zip(records.amount[self.sources], self.doses.route[rows], strict=True))
        runs: list[tuple[float, float]] = []
        interval, start, count, previous = math.nan, math.nan, 0, None
        for moment, time in enumerate(self.moments.tolist()):
            parts = self._parts(moment)
            gap, own = time - self.moments[moment - 1] if moment else math.nan, sorted(given[parts])
            if steady[parts].any():
                intervals = set(records.interval[self.sources[parts]])
                is_whole = steady[parts][0] == 1 and (steady[parts][1:] == 2).all() and len(intervals) == 1
                interval, start = (intervals.pop() or math.nan, -math.inf) if is_whole else (math.nan, time)
            elif own != previous:
                interval, start, count = math.nan, time, 0
            elif not abs(gap - interval) <= REGULAR_WITHIN * interval:
                interval, start, count = gap, time - gap, 1
            elif start > -math.inf:
                count += 1
                interval = (time - start) / count
            previous = own
            began = start
            if start > -math.inf and (first := self.firsts[moment - count]):
                began = max(start, self.ends[first - 1])  # an earlier infusion may run on beneath these doses
            runs.append((interval, time - began) if count > 1 or start == -math.inf else (math.nan, 0.0))
        return runs

    def _are_only_troughs(self, members: np.ndarray, moment: int) -> bool:
        """Whether each sample is at the dose's own time, or just before the next dose is given or due."""
        elapsed = self.records.time[self.observed[members]] - self.moments[moment]
        is_last = moment + 1 == len(self.moments)
        gap = self.runs[moment][0] if is_last else self.moments[moment + 1] - self.moments[moment]
        is_closing = np.abs(elapsed - gap) <= TROUGH_WINDOW * gap
        return bool(((elapsed <= self.tie) | is_closing).all())

    def _with_closing_trough(self, members: np.ndarray, follows: np.ndarray) -> np.ndarray:
        """Only a bolus moves the level at once, so a sample listed just after any other dose ends this profile too."""
        last, coming = members[-1], follows[members[-1]] + 1
        if last + 1 == len(follows) or follows[last + 1] != coming:
            return members
        own, following = self.records.time[self.observed[last : last + 2]]
        parts = self._parts(coming)
        jumps = "bolus" in self.doses.route[self.records.row[self.sources[parts]]] or self._states_steady(parts)
        is_trough = own < following <= self.moments[coming] + self.tie and not jumps
        return np.append(members, last + 1) if is_trough else members

    def _predose(self, first: int, moment: int, dose: Administration) -> float:
        """The level of the sample before a dose, if it is recent enough, or shows that the earlier dose has gone."""
        if not first:
            return math.nan
        previous, time = self.observed[first - 1], self.moments[moment]
        level, age = self.samples.level[self.records.row[previous]], time - self.records.time[previous]
        gap = time - self.moments[moment - 1] if moment else math.inf
        if self._states_steady(self._parts(moment)) or dose.repeated_for == math.inf:
            gap = min(gap, np.nan_to_num(dose.interval))
        is_gone = level == 0 and age < gap / 2
        return level if is_gone or age <= TROUGH_WINDOW * gap + self.tie else math.nan
