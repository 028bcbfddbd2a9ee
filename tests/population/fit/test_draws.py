"""A fit's draws for other programs: as a frame, and observation by observation in the saved file."""

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import clinfit

RNG, GROUP = np.random.default_rng(2), np.arange(60) % 6
X = RNG.normal(size=60)
DATA = {"g": GROUP, "x": X, "y": np.exp(X + RNG.normal(size=6)[GROUP] + 0.5 * RNG.normal(size=60))}
MODEL = "log(y) ~ normal(mu, sigma)\nmu ~ x + (1 | g)"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("pointwise") / "fit.nc"
    return clinfit.fit(MODEL, DATA, seed=1, out=path, pointwise=True), path


def test_the_frame_has_a_row_for_each_draw(saved):
    fit, _ = saved
    row = fit.draws_frame(effects=True).filter(**{".chain": 2, ".draw": 7}).row(0, named=True)
    assert row["mu[x]"] == fit.draws["mu[x]"][2, 7]
    assert row["effect(mu|g)[4]"] == fit.draws["effect(mu|g)"][2, 7, 4]
    assert fit.draws_frame().columns == [".chain", ".draw", "mu", "mu[x]", "sigma", "sd(mu|g)"]


def test_the_pointwise_groups_are_those_of_the_column_itself(saved):
    fit, path = saved
    tree, draws = xr.open_datatree(path, engine="h5netcdf"), fit.draws
    centres = draws["mu"][..., None] + draws["mu[x]"][..., None] * X + draws["effect(mu|g)"][..., GROUP]
    law = stats.lognorm(draws["sigma"][..., None], scale=np.exp(centres))
    np.testing.assert_allclose(tree["log_likelihood"]["y"], law.logpdf(DATA["y"]), atol=1e-4)
    np.testing.assert_allclose(tree["observed_data"]["y"], DATA["y"])
    assert stats.kstest(law.cdf(tree["posterior_predictive"]["y"]).ravel(), "uniform").pvalue > 0.001
    assert tree["log_likelihood"]["y"].dims == ("chain", "draw", *tree["observed_data"]["y"].dims)
    assert clinfit.load(path).summary().equals(fit.summary())


def test_a_point_fit_has_no_pointwise_draws(tmp_path):
    with pytest.raises(clinfit.ClinfitError, match="--method nuts"):
        clinfit.fit(MODEL, DATA, method="ml", out=tmp_path / "fit.nc", pointwise=True)
