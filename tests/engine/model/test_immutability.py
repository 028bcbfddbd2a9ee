from dataclasses import FrozenInstanceError, fields

import numpy as np
import pytest
from engine_shortcuts import prepared_model

from clinfit.engine.inference.methods import METHODS
from clinfit.engine.inference.settings import FitSettings
from clinfit.support.stopwatch import Stopwatch

X = np.linspace(1, 2, 30)
DATA = {
    "x": X,
    "y": 500 * (np.exp(X) - np.exp(1.002 * X)) + np.random.default_rng(0).normal(0, 3, 30),
    "ID": np.arange(30) % 5,
}
# The sampler widens the default prior of `a`, least squares drops that of `sigma`, and FOCEI replaces them all.
CURVE = "y ~ a*(exp(x) - exp(b*x))\nprior b ~ normal(1.002, 1e-9)\nprior sigma ~ uniform(0, 20)\na ~ 1"
GROUPED = f"{CURVE} + (1 + x | ID)\nfix b = 1.002"


def described(model):
    """Each parameter's fields, by every way of reaching it."""
    reached = [*model.parameters.values(), *model.free, *(effect.sd for effect in model.effects)]
    reached += [predictor.intercept for predictor in model.sketch.predictors]
    return [dict(vars(parameter)) for parameter in reached], model.notes


@pytest.mark.parametrize("method", METHODS)
def test_a_fit_leaves_its_model_unchanged(method):
    prepared = prepared_model(GROUPED if method in ("focei", "importance") else CURVE, DATA)
    model, before = prepared.model, described(prepared.model)
    estimation = METHODS[method].estimate(prepared, FitSettings(draws=50, max_draws=50, seed=1), Stopwatch())
    assert prepared.model is model
    assert described(model) == before
    if METHODS[method].is_posterior:
        assert estimation.prepared.model.parameters["a"].prior != model.parameters["a"].prior


def test_no_part_of_a_model_can_be_assigned_to():
    model = prepared_model(GROUPED, DATA).model
    parts = [model, *model.free, *model.groupings, *model.blocks, *model.effects, *model.responses]
    for part in (*parts, model.sketch, model.sketch.system, *model.sketch.predictors):
        with pytest.raises(FrozenInstanceError):
            setattr(part, fields(part)[0].name, None)


def test_a_derived_model_has_its_new_priors_in_every_part():
    prepared = prepared_model(GROUPED, DATA)
    derived = prepared.without_priors(prepared.model.free).model
    assert derived.free == prepared.model.free
    assert all(parameter.prior is not None for parameter in prepared.model.free)
    assert all(each["prior"] is None for each in described(derived)[0] if each["fixed"] is None)
    assert all(parameter.prior is None for parameter in derived.blocks[0].correlations.values())
