"""`lower` and `upper` lines, and sds that are fixed at others."""

import numpy as np
import pytest
from scipy import stats

import clinfit

RNG = np.random.default_rng(0)
DATA = {"g": np.repeat(np.arange(10), 4), "x": [0, 0, 1, 1] * 10, "y": np.repeat(RNG.normal(2, 1, 20), 2)}
DATA["y"] = DATA["y"] + RNG.normal(0, 0.3, 40)


def test_a_bound_holds_a_point_fit_and_a_posterior():
    model = "y ~ normal(mu, sigma)\nlower mu = -1\nupper mu = 1"
    assert clinfit.fit(model, DATA, method="ml", seed=1).to_dict()["parameters"]["mu"]["estimate"] == pytest.approx(
        1, 1e-3
    )
    assert 0.5 < np.median(draws := clinfit.fit(model, DATA, seed=1).draws["mu"]) < draws.max() < 1


@pytest.mark.parametrize("bounds", ["lower b = -1e5\nupper b = 1e5", "lower b = -1e5", "upper b = 1e5"])
def test_distant_bounds_change_nothing(bounds):
    model = "y ~ log_density(-(y - exp(b))^2/2)\nstart b = 0.1\n"
    fit = clinfit.fit(model + bounds, DATA, method="ml", starts=1, seed=1)
    row, mean = fit.to_dict()["parameters"]["b"], DATA["y"].mean()
    assert fit.converged
    assert (row["estimate"], row["se"]) == pytest.approx((np.log(mean), 1 / (mean * np.sqrt(40))), rel=1e-3)


def test_effects_that_share_an_sd_are_those_of_a_nested_group():
    tied = "y ~ normal(mu + ifelse(x, a, b), sigma)\nmu ~ 1\na + b ~ 0 + (1 | g)\nfix sd(b) = sd(a)"
    nested = "y ~ normal(mu, sigma)\nmu ~ 1 + (1 | g:x)"
    first, second = (clinfit.fit(model, DATA, method="focei", seed=1).to_dict() for model in (tied, nested))
    assert first["objective"] == pytest.approx(second["objective"], abs=1e-4)
    assert first["parameters"]["sd(a|g)"]["se"] == pytest.approx(second["parameters"]["sd(mu|g:x)"]["se"], rel=0.01)


@pytest.mark.parametrize(
    ("lines", "says"),
    [
        ("lower mu = 2\nupper mu = 1", "allow no value"),
        ("lower mu = 2\nstart mu = 1", "must be above 2"),
        ("upper sd(a) = 2", "not for an sd"),
        ("fix sd(a) = sd(b)\nfix sd(b) = sd(a)", "not itself fixed"),
        ("fix mu = sd(a)", "another sd"),
    ],
)
def test_settings_that_cannot_hold_are_refused(lines, says):
    with pytest.raises(clinfit.ClinfitError, match=says):
        clinfit.fit(f"y ~ normal(mu + ifelse(x, a, b), sigma)\nmu ~ 1\na + b ~ 0 + (1 | g)\n{lines}", DATA)


@pytest.mark.parametrize("bound", ["upper sigma = 1000", "lower sigma = 0.01"])
@pytest.mark.parametrize(("method", "ddof"), [("ml", 0), ("least-squares", 1)])
def test_a_distant_bound_leaves_the_noise_as_it_was(bound, method, ddof):
    y = np.random.default_rng(0).normal(5, 2, 12)
    found = clinfit.fit(f"y ~ mu\nmu ~ 1\n{bound}", {"y": y}, method=method, seed=1).to_dict()["parameters"]
    assert found["sigma"]["estimate"] == pytest.approx(y.std(ddof=ddof), rel=1e-5)
    assert found["mu"]["se"] == pytest.approx(y.std(ddof=ddof) / np.sqrt(12), rel=1e-4)


@pytest.mark.parametrize("method", ["ml", "least-squares"])
def test_a_near_bound_holds_the_noise(method):
    y = np.random.default_rng(0).normal(5, 2, 12)
    found = clinfit.fit("y ~ mu\nmu ~ 1\nlower sigma = 4", {"y": y}, method=method, seed=1).to_dict()
    assert found["parameters"]["sigma"]["estimate"] == pytest.approx(4, rel=1e-4)
    assert found["loglik"] == pytest.approx(stats.norm(y.mean(), 4).logpdf(y).sum(), abs=1e-3)
