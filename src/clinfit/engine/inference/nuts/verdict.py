"""The rule for convergence."""

import math
from dataclasses import dataclass

import numpy as np

from clinfit.engine.inference import convergence
from clinfit.engine.inference.nuts.chains import Run
from clinfit.engine.model.population import Population

MOST_RHAT = 1.01
LEAST_ESS = 400
MOST_DIVERGENT = 0.001


@dataclass
class Verdict:
    """How well the chains mixed, by population parameter. Group effects are judged once those pass, or at the end."""

    rhat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    divergent_share: float
    effect_rhats: dict[int, float]

    @classmethod
    def of(cls, run: Run, population: Population) -> "Verdict":
        draws = np.moveaxis(population.natural(run.points), -1, 0)
        mixing = convergence.rhat(draws), convergence.ess_bulk(draws), convergence.ess_tail(draws)
        verdict = cls(*mixing, float(run.statistic("diverged").mean()), {})
        if verdict.converged:
            verdict.judge_effects(run)
        return verdict

    def judge_effects(self, run: Run) -> None:
        self.effect_rhats = self.effect_rhats or convergence.worst_rhats(np.moveaxis(run.effects, -1, 0))

    @property
    def least_ess(self) -> float:
        return float(np.nan_to_num(np.minimum(self.ess_bulk, self.ess_tail)).min(initial=math.inf))

    @property
    def worst_rhat(self) -> float:
        return float(np.nan_to_num([1, *self.rhat, *self.effect_rhats.values()], nan=math.inf).max())

    @property
    def converged(self) -> bool:
        return self.worst_rhat <= MOST_RHAT and self.least_ess >= LEAST_ESS and self.divergent_share <= MOST_DIVERGENT

    @property
    def shortfall(self) -> float:
        """How many times as long a run would just converge. The excess of R-hat's square falls as the length grows."""
        return max(LEAST_ESS / (self.least_ess + 1e-9), (min(self.worst_rhat, 1e9) ** 2 - 1) / (MOST_RHAT**2 - 1))
