"""The one idea of an outcome behind logistic and Cox scores, and its plain kind: an event that happened or did not."""

import math
from dataclasses import astuple, dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from clinfit.risk.outcomes.concordance import Concordance, binary_concordance, delong
from clinfit.risk.outcomes.scales import RiskScale, scale_of
from clinfit.risk.regression.fitter import WeightedRows, weighted_sum

_ROUNDING = 1e-12


class ObservedRisk(NamedTuple):
    risk: float  # NaN where nobody was followed to the horizon
    variance: float

    def effective_rows(self, rows: float) -> float:
        """How many patients with a known outcome would fix the risk as well as these rows do."""
        spread = self.risk * (1 - self.risk)
        return spread / self.variance if spread > _ROUNDING and self.variance > 0 else rows


@dataclass(frozen=True, eq=False)
class Outcome:
    events: np.ndarray  # 1 or 0 for each row

    def __len__(self) -> int:
        return len(self.events)

    @property
    def horizon(self) -> float | None:
        return None

    @property
    def scale(self) -> RiskScale:
        return scale_of(self.horizon)

    @cached_property
    def competing_events(self) -> int:
        return 0

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(self.events[rows])

    def is_same_as(self, other: "Outcome") -> bool:
        pairs = zip(astuple(self), astuple(other), strict=False)
        return type(self) is type(other) and all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)

    def until_horizon(self) -> Self:
        """The outcome without what happened later."""
        return self

    def sample(
        self,
        columns: np.ndarray,
        weight: np.ndarray | None = None,
        offset: np.ndarray | None = None,
        rows: np.ndarray | slice = slice(None),
    ) -> WeightedRows:
        """The data of a regression on these of its rows."""
        return WeightedRows.of(columns, self.events[rows], weight, offset)

    def for_imputing(self) -> np.ndarray:
        """What a missing predictor is regressed on, by row and column."""
        return self.events[:, None]

    @cached_property
    def at_horizon(self) -> tuple[np.ndarray, np.ndarray]:
        """Whether each row had the event by the horizon, and how many rows it stands for."""
        return self.events, np.ones(len(self))

    def observed_risk(self, weight: np.ndarray) -> ObservedRisk:
        if not (total := weight.sum()):
            return ObservedRisk(math.nan, math.nan)
        risk = weighted_sum(weight, self.events) / total
        return ObservedRisk(risk, risk * (1 - risk) / total)

    def risks_above(self, risk: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
        """The observed risk among those whose predicted `risk` reaches each threshold; 0 if nobody's does."""
        everyone, events = (
            len(some) - np.searchsorted(np.sort(some), thresholds) for some in (risk, risk[self.events == 1])
        )
        return events / np.maximum(everyone, 1)

    def greatest_r2(self) -> float:
        """Cox and Snell's R-squared for a perfect score."""
        share = self.events.mean()
        return 1 - (share**share * (1 - share) ** (1 - share)) ** 2

    def concordances(self, predictor: np.ndarray) -> dict[str, Concordance]:
        """Each kind of C statistic, by its measure's name."""
        return {"c": delong(predictor, self.events)}

    def weighted_concordances(self, predictor: np.ndarray, weights: np.ndarray) -> list[dict[str, float]]:
        """Each kind of C statistic without its variance, under each of two sets of weights."""
        order = np.argsort(predictor)
        return [{"c": binary_concordance(predictor, order, self.events, weight)} for weight in weights]
