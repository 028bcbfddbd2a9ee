"""Shortcuts into the engine, for tests that look below `clinfit.fit`."""

import numpy as np
from elementwise import central_differences
from repository import EXAMPLES

from clinfit.engine.density.pointwise import Pointwise
from clinfit.engine.density.prepared import prepare
from clinfit.engine.inference.marginal import Climber, Marginal
from clinfit.engine.model.reading.binding import ModelOptions
from clinfit.tables import read_table

THEOPHYLLINE = EXAMPLES / "theophylline.csv"


def prepared_model(model, data, **options):
    return prepare(model, read_table(data), ModelOptions(**options))


def row_log_likelihood(model, data, **values):
    """On each row, with the free parameters at these values."""
    prepared = prepared_model(model, data)
    pointwise = Pointwise(prepared.layout, lambda rows: [prepared.likelihood.log_density(rows)])
    return pointwise.at(np.array([values[parameter.name] for parameter in prepared.model.free]))[0]


class Density:
    """The sampler's density, whitened at the guesses, and a point near them."""

    def __init__(self, prepared):
        self.marginal = marginal = Marginal(prepared)
        coordinates = marginal.coordinates
        self.point = 0.2 * np.random.default_rng(0).standard_normal(coordinates.size)
        self.point[: coordinates.population] += marginal.population.inside(prepared.guessed_values)
        self.call = marginal.density.bind(**Climber(marginal).whitening(self.point[: coordinates.outer]))

    def __call__(self, point):
        self.call.arrays["position"][:] = point
        return float(self.call()["value"][0])

    def effects(self, point):
        self(point)
        return self.call.arrays["effects"][self.marginal.coordinates.effect_places].copy()

    def check_gradient(self, rtol=1e-5, step=1e-6):
        assert np.isfinite(self(self.point))
        exact = self.call.arrays["gradient"].copy()
        np.testing.assert_allclose(
            exact, central_differences(self, self.point, step), rtol=rtol, atol=rtol * np.abs(exact).max()
        )
