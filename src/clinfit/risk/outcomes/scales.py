"""The scale on which a score is linear, and what its results are called."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from clinfit.risk.regression.fitter import inv_logit

_TINY = np.finfo(float).tiny


@dataclass(frozen=True)
class RiskScale:
    ratio: str  # what a slope multiplies
    formula: str  # of the risk
    risk: Callable[[np.ndarray], np.ndarray]
    no_risk: Callable[[np.ndarray], np.ndarray]  # 1 - risk, with all its digits
    of_chances: Callable[[np.ndarray, np.ndarray], np.ndarray]  # the predictor, from those two

    def of_risk(self, risk: np.ndarray) -> np.ndarray:
        return self.of_chances(np.maximum(risk, _TINY), np.maximum(1 - risk, _TINY))

    def of_mean_risk(self, predictors: np.ndarray) -> np.ndarray:
        """The predictor of the mean risk over the first axis."""
        return self.of_chances(*(np.maximum(of(predictors).mean(axis=0), _TINY) for of in (self.risk, self.no_risk)))


def _cumulative_hazard(predictor: np.ndarray) -> np.ndarray:
    return np.exp(np.minimum(predictor, 700))


LOGIT = RiskScale(
    "odds",
    "1 / (1 + exp(-logit))",
    inv_logit,
    lambda logit: inv_logit(-logit),
    lambda risk, no_risk: np.log(risk) - np.log(no_risk),
)
LOG_HAZARD = RiskScale(
    "hazard",
    "1 - exp(-exp(index))",
    lambda index: -np.expm1(-_cumulative_hazard(index)),
    lambda index: np.exp(-_cumulative_hazard(index)),
    lambda risk, no_risk: np.log(-np.where(risk < 0.5, np.log1p(-np.minimum(risk, 0.5)), np.log(no_risk))),
)


def scale_of(horizon: float | None) -> RiskScale:
    return LOGIT if horizon is None else LOG_HAZARD
