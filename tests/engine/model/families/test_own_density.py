import numpy as np
import polars as pl
import pytest
from elementwise import compiled
from scipy import optimize, special, stats
from simulated_studies import boluses

import clinfit
from clinfit.graph import evaluate, symbol
from clinfit.graph.functions import MODEL_FUNCTIONS, log

LGAMMA, PHI, PROBIT = (MODEL_FUNCTIONS[name][0] for name in ("lgamma", "Phi", "probit"))


def grouped():
    rng = np.random.default_rng(1)
    group, x = np.repeat(np.arange(30), 6), rng.normal(size=180)
    mean = 0.5 + 0.4 * x + rng.normal(0, 0.6, 30)[group]
    heavy, event = mean + 0.3 * rng.standard_t(3, 180), (mean > rng.normal(size=180)).astype(int)
    return pl.DataFrame({"g": group, "x": x, "count": rng.poisson(np.exp(mean)), "y": heavy, "event": event})


def estimates(fit):
    return {name: row["estimate"] for name, row in fit.to_dict()["parameters"].items()}


def test_the_new_functions_agree_with_scipy_far_out():
    p = np.concatenate([np.geomspace(1e-300, 0.5, 300), 1 - np.geomspace(1e-15, 0.5, 100), [0, 1, -0.1, 1.1]])
    np.testing.assert_allclose(compiled(PROBIT, p), special.ndtri(p), rtol=1e-13, atol=1e-14)
    np.testing.assert_allclose(evaluate([PROBIT(symbol("x", 0))], lambda _: p)[0], special.ndtri(p), atol=1e-12)
    z = np.array([-np.inf, -300, -30, -1, 0, 2, 30, 300, np.inf, np.nan])
    np.testing.assert_allclose(compiled(PHI, z), special.ndtr(z), rtol=1e-12)
    np.testing.assert_allclose(compiled(lambda z: log(1 - PHI(z)), z), special.log_ndtr(-z), rtol=1e-12)
    np.testing.assert_allclose(compiled(LGAMMA, np.array([-1.5, 0.5, 200])), [np.nan, *special.gammaln([0.5, 200])])


@pytest.mark.parametrize(
    ("named", "own", "rest"),
    [
        ("count ~ poisson(mu)", "count ~ log_density(count*log(mu) - mu - lgamma(count + 1))", "log(mu) ~ x + (1 | g)"),
        (
            "y ~ student_t(3, mu, s)",
            "y ~ log_density(log(2/pi/sqrt(3)/s) - 2*log1p(((y - mu)/s)^2/3))\nlog(s) ~ 1",
            "mu ~ x + (1 | g)",
        ),
    ],
)
def test_a_written_likelihood_with_group_effects_is_the_named_one(named, own, rest):
    expected, found = (clinfit.fit(f"{line}\n{rest}", grouped(), method="ml", seed=1) for line in (named, own))
    assert found.converged
    assert found.to_dict()["loglik"] == pytest.approx(expected.to_dict()["loglik"], abs=1e-4)
    assert estimates(found) == pytest.approx(estimates(expected), abs=2e-3)
    with pytest.raises(clinfit.ClinfitError, match="not how to draw one"):
        clinfit.simulate(found, grouped())
    with pytest.raises(clinfit.ClinfitError, match="nothing to predict"):
        found.predict()


def test_a_written_proportional_error_reaches_laplaces_optimum():
    rest = "\nC = pk(cl=CL, v=V)\nlog(CL) + log(V) ~ 1 + (1 | ID)\nlog(s) ~ 1"
    named = clinfit.fit(f"DV ~ proportional(C, s){rest}", boluses(), method="laplace", seed=1)
    own = "DV ~ log_density(-0.5*((DV - C)/(s*C))^2 - log(s*C) - 0.5*log(2*pi))"
    written = clinfit.fit(own + rest, boluses(), method="ml", seed=1)
    assert written.to_dict()["loglik"] == pytest.approx(named.to_dict()["loglik"], abs=1e-4)


def test_a_written_kink_gets_profile_intervals_and_no_laplace():
    model, data = "y ~ log_density(-abs(y - mu)/b - log(2*b))\nlog(b) ~ 1\nmu ~ x", grouped()
    scale = clinfit.fit(model, data, method="ml", seed=1).to_dict()["parameters"]["b"]
    assert scale["se"] is None
    assert np.log(scale["upper"] / scale["lower"]) == pytest.approx(2 * 1.96 / np.sqrt(180), rel=0.05)
    fit = clinfit.fit(f"{model} + (1 | g)", data[:24], method="ml", seed=1, starts=1)
    assert any("cannot integrate the effects out" in doubt for doubt in fit.doubts)


def test_a_probit_regression_is_at_the_likelihoods_maximum():
    data = grouped()
    x, sign = data["x"].to_numpy(), 2 * data["event"].to_numpy() - 1
    best = optimize.minimize(lambda b: -stats.norm.logcdf(sign * (b[0] + b[1] * x)).sum(), [0, 0]).x
    fit = clinfit.fit("event ~ bernoulli(p)\nprobit(p) ~ x", data, method="ml", seed=1)
    assert estimates(fit) == pytest.approx({"p": special.ndtr(best[0]), "p[x]": best[1]}, abs=1e-4)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("exp(y) ~ log_density(-(y - mu)^2)", "Name the column alone"),
        ("y ~ log_density(-(y - mu)^2, lower=0)", "cannot be truncated"),
        ("y ~ log_density(-(y - mu)^2)\ncensor y below x > 1", "has no tails"),
        ("y ~ mu\nprior mu ~ log_density(-mu^2)", "cannot be a prior"),
    ],
)
def test_what_a_density_alone_cannot_do_is_refused(line, reason):
    with pytest.raises(clinfit.ClinfitError, match=reason):
        clinfit.fit(f"{line}\nmu ~ 1", grouped(), method="ml")
