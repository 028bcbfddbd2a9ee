"""New times of events: each comes when the cumulative hazard reaches a standard exponential draw."""

from dataclasses import dataclass

import numpy as np

from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.risk_windows import refuse_unknown_course, subjects_at_risk, windows_of
from clinfit.engine.model.reading.surv_lines import says_repeated
from clinfit.engine.model.responses import Response
from clinfit.population.fitted.limits import lower_limits
from clinfit.population.fitted.spans import Spans, follow_up_of
from clinfit.support.errors import ClinfitError

NO_EVENT = -1

_MOST_REPEATS = 1000  # on one row


@dataclass(frozen=True)
class DrawnFollowUp:
    """Stretches of follow-up, each on one of the table's rows. A row that an earlier event has ended has none."""

    row: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    cause: np.ndarray  # the line whose event ends it, or NO_EVENT


class EventDrawer:
    """Draws for one set of competing lines. The table's times are the ends of follow-up.

    Where the table has an event instead, that end is unknown, and is drawn from those of the others who lasted as long.
    """

    def __init__(self, model: Model, lines: list[Response]) -> None:
        self.model, self.lines, self.follow_up = model, lines, follow_up_of(lines[0])
        windows, *others = (windows_of(model, follow_up_of(line)) for line in lines)
        if not windows.rows.any():
            raise lines[0].source.left.error("No row has a time for this. Give each subject its end of follow-up.")
        if self.follow_up.is_along_records:
            refuse_unknown_course(model, lines[0], windows)
        subject = subjects_at_risk(model)
        if subject is None or not self.follow_up.links_rows:
            subject = np.arange(len(model.table))
        rows = np.flatnonzero(windows.rows)
        self.rows = rows = rows[np.lexsort((windows.stop[rows], subject[rows]))]
        self._subject, self.entry, self.stop = subject[rows], windows.entry[rows], windows.stop[rows]
        if (is_wrong := ~(np.isfinite(self.stop) & (self.stop >= self.entry) & (self.entry >= 0))).any():
            row = model.table.row_name(rows[is_wrong.argmax()])
            raise lines[0].source.left.error(f"The time at risk in {row} is negative or infinite.")
        had_event = np.any([each.event[rows] == 1 for each in (windows, *others)], axis=0)
        self._is_last = np.diff(self._subject, append=-1) != 0
        goes_on = self.follow_up.start is not None and (had_event & ~self._is_last).any()
        self.repeats = bool(goes_on) or any(says_repeated(line.source) for line in lines)
        self._is_open = had_event & self._is_last & (not self.repeats)
        self._longest = np.where(self._is_open, self.stop.max(), self.stop)
        self.visits = np.unique([0, *windows.left[rows], *self.stop])
        self._spans = [Spans(model, line, rows, self.entry, self._longest) for line in lines]

    def draw(self, parameters: np.ndarray, effects: np.ndarray, rng: np.random.Generator) -> DrawnFollowUp:
        end, last = self._longest.copy(), self._is_last
        if self._is_open.any():
            end[last] = np.minimum(end[last], -lower_limits(-self.stop[last], ~self._is_open[last], rng))
        thresholds = np.zeros((len(self.lines), len(end)))
        found: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        for _ in range(_MOST_REPEATS):
            thresholds += rng.standard_exponential(thresholds.shape)
            pairs = zip(self._spans, thresholds, strict=True)
            times = np.array([spans.times_at(own, parameters, effects) for spans, own in pairs])
            if np.isnan(times).any():
                row = self.model.table.row_name(self.rows[np.isnan(times).any(axis=0).argmax()])
                raise ClinfitError(f"The hazard has no value in {row}: it is negative or infinite, or a solve failed.")
            if not self.repeats:
                return self._until_the_first(times, end)
            cause, place = np.nonzero(times <= end)
            if not len(place):
                return self._between(found, end)
            found.append((place, times[cause, place], cause))
        raise ClinfitError(f"The hazard gives over {_MOST_REPEATS:,} events on one row. Check its values and units.")

    def _until_the_first(self, times: np.ndarray, end: np.ndarray) -> DrawnFollowUp:
        has_event = times.min(axis=0) <= end
        before = np.cumsum(has_event) - has_event
        kept = before == before[np.searchsorted(self._subject, self._subject)]
        stop, cause = np.minimum(times.min(axis=0), end), np.where(has_event, times.argmin(axis=0), NO_EVENT)
        return DrawnFollowUp(self.rows[kept], self.entry[kept], stop[kept], cause[kept])

    def _between(self, events: list[tuple[np.ndarray, np.ndarray, np.ndarray]], end: np.ndarray) -> DrawnFollowUp:
        """Each row's time at risk, cut at its events."""
        closing = np.arange(len(end)), end, np.full(len(end), NO_EVENT)
        place, stop, cause = map(np.concatenate, zip(*events, closing, strict=True))
        order = np.lexsort((stop, place))
        place, stop = place[order], stop[order]
        start = np.where(np.diff(place, prepend=-1) == 0, np.roll(stop, 1), self.entry[place])
        return DrawnFollowUp(self.rows[place], start, stop, cause[order])
