"""Kaplan and Meier's curve of each `Surv` line, beside the curves that the model gives the same people at risk.

A replicate draws the events of each stretch of time from the hazards of those who were then at risk. So it needs no
dose, covariate or end of follow-up that the table lacks, as a patient who died sooner than the replicate's would.
"""

from dataclasses import dataclass, replace

import numpy as np

from clinfit.engine.model.observations.risk_windows import Windows, windows_of
from clinfit.engine.model.responses import Response
from clinfit.population.fitted.curves import Draws, chunks, spread_evenly
from clinfit.population.fitted.fitted import Fitted
from clinfit.population.fitted.parts import whole
from clinfit.population.fitted.spans import Spans, follow_up_of
from clinfit.support.parallel import run_all

_STRETCHES = 40
_WORK = 10_000_000  # draws times rows; the replicates share fewer draws in a large table
_FEWEST_DRAWS = 50
_CERTAIN = 1e6  # a cumulative hazard; priors alone can give any


@dataclass(frozen=True)
class SurvivalPoint:
    time: float
    at_risk: int
    observed: float
    lower: float
    median: float
    upper: float


@dataclass(frozen=True)
class SurvivalCheck:
    response: str
    events: int
    expected: float
    lower: float  # of the replicates' numbers of events
    upper: float
    p_count: float  # the share of replicates whose number of events is as far out
    p_timing: float  # the share whose events stray as far from their expected spread over time
    curve: list[SurvivalPoint]


class EventHistory:
    """One line's observed events, and those that each of some draws expects on each row in each stretch of time."""

    def __init__(self, fitted: Fitted, response: Response, replicates: int, seed: int, threads: int) -> None:
        model, self.label, self._replicates, self._seed = fitted.model, response.label, replicates, seed
        observed = fitted.prepared.observations.by_response[model.responses.index(response)]
        windows = _with_imputed_times(fitted, response, windows_of(model, follow_up_of(response)), seed)
        self.rows = _in_time_order(observed.used & (windows.stop > windows.entry), windows)
        self.entry, self.stop, self.event = (each[self.rows] for each in (windows.entry, windows.stop, windows.event))
        self.weight = observed.weight[self.rows]
        self.edges = self._edges()
        first, last = np.searchsorted(self.edges, self.entry, "right") - 1, np.searchsorted(self.edges, self.stop)
        self._owner = np.repeat(np.arange(len(self.rows)), last - first)
        self._stretch = first[self._owner] + np.arange(len(self._owner)) - np.searchsorted(self._owner, self._owner)
        start = np.maximum(self.entry[self._owner], self.edges[self._stretch])
        stop = np.minimum(self.stop[self._owner], self.edges[self._stretch + 1])
        self._length, spans = stop - start, Spans(model, response, self.rows[self._owner], start, stop)
        count = int(np.clip(_WORK // (10 * spans.size), _FEWEST_DRAWS, replicates))
        chosen = spread_evenly(len(fitted.flat()[0]), count)
        draws, values = Draws(fitted, chosen, np.arange(model.effect_count), not fitted.is_posterior), spans.cumulative

        def expected(some: slice) -> np.ndarray:
            found = values.over(*draws.take(whole(model), some, np.random.default_rng(seed)))
            return np.minimum(found, _CERTAIN).astype(np.float32)

        self._expected = np.concatenate(run_all(expected, chunks(count, spans.size), threads))

    def _edges(self) -> np.ndarray:
        """The ends of the stretches: close where events are dense or few are at risk. Rounded times keep their own."""
        times = np.unique(self.stop)
        if len(times) > _STRETCHES:
            at_events = np.quantile(self.stop[self.event == 1], np.linspace(0, 1, _STRETCHES // 2))
            times = np.append(at_events, np.linspace(self.entry.min(), times[-1], _STRETCHES // 2))
        return np.unique([self.entry.min(), *times])

    def at_risk(self, chosen: np.ndarray, times: np.ndarray) -> np.ndarray:
        """How many of the `chosen` rows are at risk just before each time."""

        def passed(ends: np.ndarray) -> np.ndarray:
            order = np.argsort(ends[chosen])
            return np.append(0, np.cumsum(self.weight[chosen][order]))[np.searchsorted(ends[chosen][order], times)]

        return passed(self.entry) - passed(self.stop)

    def kaplan_meier(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The times of events, and the curve just after each."""
        has_event = chosen & (self.event == 1)
        times, which = np.unique(self.stop[has_event], return_inverse=True)
        return times, np.cumprod(1 - np.bincount(which, self.weight[has_event]) / self.at_risk(chosen, times))

    def check(self, chosen: np.ndarray | None = None, level: float = 0.95) -> SurvivalCheck:
        """The observed events against the replicates', in the `chosen` among `rows`, or in all."""
        chosen = np.ones(len(self.rows), dtype=bool) if chosen is None else chosen
        count, own, rng = len(self.edges) - 1, chosen[self._owner], np.random.default_rng([self._seed, 7])
        stretch, weight = self._stretch[own], self.weight[self._owner][own]
        by_draw = np.array([np.bincount(stretch, weight * values[own], count) for values in self._expected])
        by_draw = by_draw[np.isfinite(by_draw).all(axis=1)]
        expected = by_draw.mean(axis=0)
        simulated = rng.poisson(by_draw[spread_evenly(len(by_draw), self._replicates)])
        usual_at_risk = np.bincount(stretch, weight * self._length[own], count) / np.diff(self.edges)
        curves = np.cumprod((1 - 1 / np.maximum(usual_at_risk + 0.5, 1)) ** simulated, axis=1)

        has_event = chosen & (self.event == 1)
        seen = np.bincount(np.searchsorted(self.edges, self.stop[has_event]) - 1, self.weight[has_event], count)
        times, steps = self.kaplan_meier(chosen)
        ends, tails = self.edges[1:], [(1 - level) / 2, 0.5, (1 + level) / 2]
        observed = np.append(1, steps)[np.searchsorted(times, ends, "right")]
        columns = ends, self.at_risk(chosen, ends).round().astype(int), observed, *np.quantile(curves, tails, axis=0)
        last = stretch.max() + 1
        points = [SurvivalPoint(*point) for point in zip(*(each[:last].tolist() for each in columns), strict=True)]
        totals = simulated.sum(axis=1)
        lower, _, upper = np.quantile(totals, tails)
        p_count = min(2 * min(np.mean(totals <= seen.sum()), np.mean(totals >= seen.sum())), 1)
        p_timing = float(np.mean(_straying(simulated, expected) >= _straying(seen, expected)))
        events = round(seen.sum())
        return SurvivalCheck(self.label, events, expected.sum(), lower, upper, p_count, p_timing, points)


def _straying(counts: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Kolmogorov's distance between the spread of events over time and the expected one."""
    total = counts.sum(axis=-1, keepdims=True)
    gaps = np.cumsum(counts, axis=-1) - total * np.cumsum(expected) / expected.sum()
    return np.abs(gaps / np.sqrt(np.maximum(total, 1))).max(axis=-1)


def _in_time_order(chosen: np.ndarray, windows: Windows) -> np.ndarray:
    rows = np.flatnonzero(chosen)
    return rows[np.argsort(windows.stop[rows], kind="stable")]


def _with_imputed_times(fitted: Fitted, response: Response, windows: Windows, seed: int) -> Windows:
    """An event within an interval takes a time drawn there from the model."""
    rows = _in_time_order(windows.rows & (windows.left < windows.stop), windows)
    if not len(rows):
        return windows
    spans = Spans(fitted.model, response, rows, windows.left[rows], windows.stop[rows])
    parameters, effects = fitted.typical_parameters, fitted.flat()[1].mean(axis=0, dtype=float)
    [within] = spans.cumulative.over(parameters[None], effects[None])
    thresholds = -np.log1p(np.random.default_rng([seed, 8]).random(len(rows)) * np.expm1(-within))
    stop = windows.stop.copy()
    stop[rows] = np.fmin(spans.times_at(thresholds, parameters, effects), stop[rows])
    return replace(windows, left=stop, stop=stop)
