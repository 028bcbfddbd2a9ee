"""Posteriors that do not exist, because exact zeros meet a curve of exactly 0 while a noise shrinks without end."""

from clinfit.engine.inference.marginal import Climber
from clinfit.engine.inference.modes import Mode
from clinfit.engine.model.parameters import Parameter

_DEPTHS = (3.0, 10.0, 60.0, 100.0)  # in the noise's log; the subjects' modes follow it down step by step
_HOPELESS_FALL = 1e4
_TOLERANCE, _LEVEL = 1e-4, 0.01


def collapsing_noise(mode: Mode) -> list[Parameter]:
    """The noises whose log has a density that does not fall on the way to 0.

    The chains may never find that region, and would then seem to converge.
    """
    marginal = mode.climber.marginal
    by_response = marginal.prepared.observations.by_response
    if not any((observed.used & (observed.side == 0) & (observed.value == 0)).any() for observed in by_response):
        return []
    return [noise for noise in marginal.coordinates.noise if _never_falls(mode, noise)]


def is_improper(noises: list[Parameter]) -> bool:
    """Whether no run can be trusted. Under the user's own prior, chains that keep to a mode earn only a warning."""
    return any(noise.has_default_prior for noise in noises)


def _never_falls(mode: Mode, noise: Parameter) -> bool:
    marginal, point, heights = mode.climber.marginal, mode.point.copy(), []
    climber, place = Climber(marginal, like=mode.climber), marginal.model.free.index(noise)
    for depth in _DEPTHS:
        point[place] = -depth / marginal.prepared.guesses[noise].stride
        heights.append(climber.settle(point, _TOLERANCE))
        if not heights[-1] > min(heights[0], mode.height) - _HOPELESS_FALL:
            return False
    return heights[-1] > heights[-2] - _LEVEL
