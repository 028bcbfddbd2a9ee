"""The candidates for an operation, with everything about them that chance decides."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from clinfit.risk.regression.fitter import RegressionFit, WeightedRows, inv_logit, maximise, unstandardiser
from clinfit.risk.simulation.options import Setting

_REFERENCE_ROWS = 200_000


@dataclass(frozen=True)
class SourcePopulation:
    """Columns are drawn as (value - centre) / scale: from the rows of `pool`, or else uniformly on (0, 1)."""

    names: list[str]
    beta: np.ndarray  # the truth, for the columns as drawn
    centre: np.ndarray
    scale: np.ndarray
    pool: WeightedRows | None = None

    @classmethod
    def uniform(cls, intercept: float, slopes: list[float]) -> "SourcePopulation":
        names = ["Intercept", *(f"x{k + 1}" for k in range(len(slopes)))]
        return cls(names, np.array([intercept, *slopes], float), np.zeros(len(names)), np.ones(len(names)))

    def draw(self, rows: int, rng: np.random.Generator) -> WeightedRows:
        """Patients whose outcomes are still to be filled in."""
        if self.pool is not None:
            return self.pool.take(rng.integers(len(self.pool.outcome), size=rows))
        columns = rng.random((len(self.beta), rows))
        columns[0] = 1
        return WeightedRows(columns, np.zeros(rows), np.ones(rows), np.zeros(rows), np.ones(len(self.beta)))

    @property
    def to_units(self) -> np.ndarray:
        return unstandardiser(self.centre, self.scale)

    def target(self, frailty: float) -> np.ndarray:
        """What an endless registry of everyone would estimate. Unrecorded frailty flattens the slopes even there."""
        if not frailty:
            return self.beta
        patients = self.pool or self.draw(_REFERENCE_ROWS, np.random.default_rng(0))
        risk = average_risk(patients.predictor(self.beta), frailty)
        return maximise(WeightedRows.of(patients.columns, risk, None, patients.offset), patients.all_columns).beta


@dataclass(frozen=True)
class Candidates:
    """Every arm of a replicate meets these same patients, in this order."""

    sample: WeightedRows  # the outcome is what would happen to the patient if operated on
    risk: np.ndarray  # given the recorded predictors alone
    own_risk: np.ndarray  # given frailty too
    opinion: np.ndarray  # what clinicians add to the score's logit
    instrument: np.ndarray
    lottery: np.ndarray  # uniform; exploration takes those below its probability

    @classmethod
    def draw(cls, population: SourcePopulation, setting: Setting, rng: np.random.Generator) -> "Candidates":
        rows, frailty = setting.candidates, setting.frailty
        sample = population.draw(rows, rng)
        (u, e, z), (fate, lottery) = rng.standard_normal((3, rows)), rng.random((2, rows))
        logit = sample.predictor(population.beta)
        own_risk, opinion = inv_logit(logit + frailty * u), frailty * u + setting.judgement * e - setting.surgeon * z
        sample.outcome[:] = fate < own_risk
        return cls(sample, average_risk(logit, frailty), own_risk, opinion, z, lottery)

    def predicted_risk(self, fit: RegressionFit) -> np.ndarray:
        return inv_logit(self.sample.predictor(fit.beta))


def average_risk(logit: np.ndarray, frailty: float) -> np.ndarray:
    """The mean of inv_logit(logit + frailty * u) over standard normal u."""
    return np.interp(logit, *_averages(frailty)) if frailty else inv_logit(logit)


@cache
def _averages(frailty: float) -> tuple[np.ndarray, np.ndarray]:
    logits, u = np.linspace(-40, 40, 8001), np.linspace(-8, 8, 161)
    weights = np.exp(-(u**2) / 2)
    return logits, np.average(inv_logit(logits[:, None] + frailty * u), axis=1, weights=weights)
