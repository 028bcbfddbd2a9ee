"""What every method returns."""

from dataclasses import dataclass, field

import numpy as np

from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.inference.summaries import PointSummary, PosteriorSummary
from clinfit.engine.model.model import Model
from clinfit.support.errors import ClinfitError

MOST_BYTES = 4 * 2**30  # of draws held


@dataclass(frozen=True)
class PointEstimate:
    parameters: np.ndarray
    effects: np.ndarray  # each level's mode
    covariance: np.ndarray  # of the parameters
    errors: np.ndarray  # the asymptotic standard errors of the parameters and then the derived quantities


@dataclass(frozen=True)
class Estimation:
    """A point fit has draws too, from its bootstrap or the normal approximation, so that both kinds are used alike.

    Parameters are in the order of `model.free`, and effects as `model.effect_slices` says.
    """

    prepared: PreparedModel  # with the default priors that were used
    summary: PosteriorSummary | PointSummary
    parameters: np.ndarray  # by chain, draw and parameter
    effects: np.ndarray  # by chain, draw and effect
    statistics: dict[str, np.ndarray] = field(default_factory=dict)  # the sampler's, by chain and draw
    estimate: PointEstimate | None = None


def affordable_draws(model: Model, chains: int, wanted: int) -> int:
    """The most draws a chain that there is room for. It is an error if that is fewer than are wanted."""
    affordable = MOST_BYTES // (chains * (4 * model.effect_count + 32 * len(model.free) + 64))
    if wanted > affordable:
        raise ClinfitError(
            f"{chains * wanted:,} draws would take over {MOST_BYTES >> 30} GB, which is the limit. "
            f"For this model, draws can be at most {affordable:,}."
        )
    return affordable


def effects_by_name(model: Model, effects: np.ndarray) -> dict[str, dict[str, float]]:
    """A vector of the model's effects, by effect and level."""
    return {
        effect.name: dict(zip(grouping.factor.levels, effects[model.effect_slices[effect]].tolist(), strict=True))
        for grouping in model.groupings
        for effect in grouping.effects
    }
