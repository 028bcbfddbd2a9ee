"""Maximum likelihood: direct where there are no group effects, and else by one of NONMEM's approximations."""

from functools import partial

from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.inference.estimation import Estimation
from clinfit.engine.inference.focei import method as focei
from clinfit.engine.inference.focei.approximations import APPROXIMATIONS
from clinfit.engine.inference.least_squares import method as direct
from clinfit.engine.inference.settings import FitSettings
from clinfit.support.stopwatch import Stopwatch

estimate_separately = partial(direct.estimate_separately, use_simplex=False, is_ml=True)


def estimate(
    prepared: PreparedModel, settings: FitSettings, stopwatch: Stopwatch, approximation: str = "focei"
) -> Estimation:
    if prepared.model.groupings:
        return focei.estimate(prepared, settings, stopwatch, APPROXIMATIONS[approximation])
    return direct.estimate(prepared, settings, stopwatch, use_simplex=False, is_ml=True)
