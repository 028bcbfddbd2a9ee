"""What a point method hands over: its optimum, with the likelihood around it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.inference.point.bootstrap import Refit
from clinfit.engine.inference.point.log_likelihood import LogLikelihood
from clinfit.engine.inference.point.uncertainty import Uncertainty
from clinfit.engine.inference.summaries import ClassChances, Solution

# Gives the effects' modes, and one draw of them for each point.
EffectDrawer = Callable[[np.ndarray, np.random.Generator], tuple[np.ndarray, np.ndarray]]


def left_out_constant(prepared: PreparedModel) -> float:
    """What NONMEM's objective leaves out of -2 log-likelihood: log(2 pi) a normal observation, on its normal scale."""
    total = 0.0
    for response, observed in zip(prepared.model.responses, prepared.observations.by_response, strict=True):
        is_exact = observed.used & (observed.side == 0)
        values, weights = observed.value[is_exact], observed.weight[is_exact]
        if response.law.distribution.is_gaussian:
            total += weights.sum() * math.log(2 * math.pi)
        if response.law.distribution.is_logged:
            total += 2 * weights @ np.log(values)
    return float(total)


def no_effects(points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    return np.zeros(0), np.zeros((len(points), 0), dtype=np.float32)


@dataclass
class Optimum:
    log_likelihood: LogLikelihood
    point: np.ndarray
    uncertainty: Uncertainty
    is_settled: bool
    solutions: list[Solution]  # this one first
    rule: str = ""  # that chose it among ties
    freedom: float = math.inf  # the residual degrees of freedom
    most_likely: np.ndarray | None = None  # where `point` has its noise corrected for those
    objective: float | None = None
    objective_se: float | None = None  # its Monte Carlo error
    laplace: bool | None = None
    rss: float | None = None
    resampled: Sequence[Refit] = ()
    is_rough: bool = False
    faint: Sequence[int] = ()  # the places of sds and correlations that the data hardly bear on
    separated: Sequence[str] = ()
    draw_effects: EffectDrawer = no_effects
    classes: ClassChances | None = None
    # What the method itself has to say.
    problems: Sequence[str] = ()
    warnings: Sequence[str] = ()

    @property
    def peak(self) -> np.ndarray:
        return self.point if self.most_likely is None else self.most_likely
