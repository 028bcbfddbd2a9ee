"""An outcome that is the time to an event, which censoring may hide and a competing event may forestall."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from clinfit.risk.outcomes.concordance import Concordance
from clinfit.risk.outcomes.event_pairs import EventPairs
from clinfit.risk.outcomes.outcome import ObservedRisk, Outcome
from clinfit.risk.regression.fitter import WeightedRows
from clinfit.risk.regression.risk_sets import CENSORED, COMPETING, EVENT, KINDS, RiskSets

_ROUNDING = 1e-9  # what rounding leaves of a weight that has all been taken away


class LifeTable(NamedTuple):
    """Those at risk at each distinct time, and how their follow-up ends there."""

    at_risk: np.ndarray
    endings: np.ndarray  # the weight that ends there, by kind

    def share(self, *kinds: int) -> np.ndarray:
        return self.endings[:, kinds].sum(axis=1) / np.maximum(self.at_risk, _ROUNDING)

    @property
    def event_free(self) -> np.ndarray:
        """The chance of having had no event of any kind, just before each time."""
        return _before(1 - self.share(EVENT, COMPETING))

    @property
    def incidence(self) -> np.ndarray:
        """Aalen and Johansen's estimate, which without competing events is 1 less Kaplan and Meier's."""
        return np.cumsum(self.event_free * self.share(EVENT))


def _before(factors: np.ndarray) -> np.ndarray:
    return np.cumprod(np.append(1, factors[:-1]))


@dataclass(frozen=True, eq=False)
class EventTimes(Outcome):
    time: np.ndarray
    competing: np.ndarray  # true where another event came first
    by_time: float  # the horizon

    @property
    def horizon(self) -> float:
        return self.by_time

    @cached_property
    def competing_events(self) -> int:
        return int(self.competing.sum())

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, events=self.events[rows], time=self.time[rows], competing=self.competing[rows])

    def until_horizon(self) -> Self:
        is_early = self.time <= self.horizon
        time = np.minimum(self.time, np.nextafter(self.horizon, math.inf))
        return replace(self, events=self.events * is_early, time=time, competing=self.competing & is_early)

    @cached_property
    def _grid(self) -> tuple[np.ndarray, np.ndarray]:
        times, place = np.unique(self.time, return_inverse=True)
        return times, place

    @property
    def times(self) -> np.ndarray:
        """The distinct times."""
        return self._grid[0]

    @cached_property
    def _endings(self) -> np.ndarray:
        return np.where(self.events == 1, EVENT, np.where(self.competing, COMPETING, CENSORED))

    def life_table(self, weight: np.ndarray | None = None) -> LifeTable:
        cells = KINDS * self._grid[1] + self._endings
        endings = np.bincount(cells, weight, KINDS * len(self.times)).reshape(-1, KINDS).astype(float)
        return LifeTable(np.cumsum(endings.sum(axis=1)[::-1])[::-1], endings)

    @cached_property
    def _whole_life_table(self) -> LifeTable:
        return self.life_table()

    @cached_property
    def _followed(self) -> np.ndarray:
        """The chance of not being censored before each distinct time. At a tie, events come first."""
        table = self._whole_life_table
        exposed = table.at_risk - table.endings[:, EVENT] - table.endings[:, COMPETING]
        return _before(1 - table.endings[:, CENSORED] / np.maximum(exposed, _ROUNDING))

    @cached_property
    def _is_event_time(self) -> np.ndarray:
        return self._whole_life_table.endings[:, EVENT] > 0

    @cached_property
    def _times_within_horizon(self) -> int:
        """The number of distinct times within the horizon."""
        return int(np.searchsorted(self.times, self.horizon, "right"))

    @cached_property
    def risk_sets(self) -> RiskSets:
        place, is_event_time = self._grid[1], self._is_event_time
        cell = (KINDS * np.cumsum(is_event_time)[place] + self._endings).astype(np.uint32)
        carry = self.competing / self._followed[place] if self.competing_events else np.zeros(0)
        return RiskSets(
            cell, carry, self._followed[is_event_time], int(is_event_time[: self._times_within_horizon].sum())
        )

    @property
    def clock(self) -> np.ndarray:
        """The incidence just before each event time: a scale of time that no outlier stretches."""
        return np.append(0, self._whole_life_table.incidence[:-1])[self._is_event_time]

    def sample(
        self,
        columns: np.ndarray,
        weight: np.ndarray | None = None,
        offset: np.ndarray | None = None,
        rows: np.ndarray | slice = slice(None),
    ) -> WeightedRows:
        return replace(super().sample(columns, weight, offset, rows), risk_sets=self.risk_sets.take(rows))

    def for_imputing(self) -> np.ndarray:
        """Each kind of event, and Nelson and Aalen's cumulative hazard of it (White and Royston, 2009)."""
        kinds = (EVENT, COMPETING) if self.competing_events else (EVENT,)
        hazards = [np.cumsum(self._whole_life_table.share(kind))[self._grid[1]] for kind in kinds]
        return np.column_stack([*(self._endings == kind for kind in kinds), *hazards])

    @cached_property
    def at_horizon(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's event by the horizon, and its weight. Those censored earlier pass theirs on to the rest."""
        is_known = (self._endings != CENSORED) | (self.time >= self.horizon)
        reached = np.minimum(self._grid[1], np.searchsorted(self.times, self.horizon))
        is_followed = not math.isnan(self.observed_risk(np.ones(len(self))).risk)
        weight = is_known / self._followed[reached] if is_followed else np.full(len(self), math.nan)
        return self.events * (self.time <= self.horizon), weight

    def observed_risk(self, weight: np.ndarray) -> ObservedRisk:
        """The risk by the horizon, with Greenwood's variance, which Marubini and Valsecchi extend to two causes."""
        whole = self.life_table(weight)
        table = LifeTable(whole.at_risk[: self._times_within_horizon], whole.endings[: self._times_within_horizon])
        is_followed = whole.at_risk[self.times >= self.horizon].any()
        if not (is_followed or (table.share(EVENT, COMPETING) > 1 - _ROUNDING).any()):
            return ObservedRisk(math.nan, math.nan)
        if not self._times_within_horizon:
            return ObservedRisk(0.0, 0.0)
        incidence, before = table.incidence, table.event_free
        own, either, rest = table.share(EVENT), table.share(EVENT, COMPETING), incidence[-1] - incidence
        terms = rest**2 * either / np.maximum(1 - either, _ROUNDING) + before * own * (before * (1 - own) - 2 * rest)
        return ObservedRisk(min(float(incidence[-1]), 1.0), float((terms / np.maximum(table.at_risk, _ROUNDING)).sum()))

    def risks_above(self, risk: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        chosen = (risk >= threshold for threshold in thresholds)
        return np.array([self.observed_risk(rows.astype(float)).risk if rows.any() else 0 for rows in chosen])

    def greatest_r2(self) -> float:
        """Cox and Snell's R-squared for a perfect score, under an exponential model (Riley and others 2019)."""
        share = self.events.mean()
        return -math.expm1(2 * share * (math.log(share) - 1))

    @cached_property
    def _pairs(self) -> EventPairs:
        followed, sets = self._followed[self._grid[1]], self.risk_sets
        stage = 2 * (sets.cell // KINDS).astype(np.int32) - (self.events == 1)
        return EventPairs(stage, self.events == 1, self.time <= self.horizon, followed, sets.carry)

    def concordances(self, predictor: np.ndarray) -> dict[str, Concordance]:
        return self._pairs.concordances(predictor)

    def weighted_concordances(self, predictor: np.ndarray, weights: np.ndarray) -> list[dict[str, float]]:
        return self._pairs.weighted_concordances(predictor, weights)
