"""Importance sampling against quadrature; evaluating; starting from a fit; simulating at the estimates."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import clinfit
from clinfit import ClinfitError

RNG = np.random.default_rng(2)
ID, X = np.repeat(np.arange(60), 3), RNG.normal(size=180)
BINARY = {"ID": ID, "x": X, "y": 1 * (RNG.random(180) < special.expit(X + RNG.normal(0, 2.5, 60)[ID]))}
LOGISTIC = "y ~ bernoulli(inv_logit(eta))\neta ~ x + (1 | ID)"
NAMES = ["eta", "eta[x]", "sd(eta|ID)"]


def fit(model, data, **options):
    return clinfit.fit(model, data, **{"method": "ml", "seed": 1, "threads": 1} | options)


def deviance_by_quadrature(values):
    nodes, weights = np.polynomial.hermite_e.hermegauss(100)
    logits = (2 * BINARY["y"] - 1) * (values[0] + values[1] * X + values[2] * nodes[:, None])
    return -2 * np.log(weights @ special.expit(logits).reshape(100, 60, 3).prod(axis=2) / weights.sum()).sum()


def test_importance_sampling_finds_the_maximum_that_quadrature_does():
    exact = optimize.minimize(deviance_by_quadrature, [0, 1, 2])
    report = fit(LOGISTIC, BINARY, method="importance").to_dict()
    found = [report["parameters"][name] for name in NAMES]
    assert abs(report["objective"] - exact.fun) < 4 * report["objective_se"] + 0.005 < 0.25
    np.testing.assert_allclose([row["estimate"] for row in found], exact.x, atol=0.02)
    steps = 0.01 * np.eye(3)
    slopes = [
        [optimize.approx_fprime(exact.x + side * step, deviance_by_quadrature) for step in steps] for side in (1, -1)
    ]
    errors = np.sqrt(np.diag(np.linalg.inv(np.subtract(*slopes) / 0.04)))
    np.testing.assert_allclose([row["se"] for row in found], errors, rtol=0.04)
    assert fit(LOGISTIC, BINARY).to_dict()["objective"] > exact.fun + 1  # Laplace's approximation would not do


def test_the_monte_carlo_error_is_the_scatter_over_seeds():
    values = dict(zip(NAMES, [0.2, 1, 3], strict=True))
    reports = [
        fit(LOGISTIC, BINARY, method="importance", evaluate=True, set=values, seed=s).to_dict() for s in range(12)
    ]
    scores = [(each["objective"] - deviance_by_quadrature([0.2, 1, 3])) / each["objective_se"] for each in reports]
    assert 0.5 < np.sqrt(np.mean(np.square(scores))) < 1.7


def test_evaluating_searches_for_nothing():
    data, wanted = {"x": X, "y": X**2}, stats.norm(1 + 0.5 * X, 2).logpdf(X**2).sum()
    started = clinfit.fit("y ~ a + b*x\na + b ~ 1\nstart a = 1\nstart b = 0.5\nstart sigma = 2", data, evaluate=True)
    held = clinfit.fit("y ~ a + b*x\na + b ~ 1", data, evaluate=True, set={"a": 1, "b": 0.5, "sigma": 2})
    for report in (started.to_dict(), held.to_dict()):
        assert report["objective"] == pytest.approx(-2 * wanted - 180 * np.log(2 * np.pi))
        assert (report["rows"], report["warnings"]) == (180, [])
    assert started.to_dict()["parameters"]["a"]["se"] is None
    assert "Converged" not in repr(started)
    assert "`b` and `sigma`, so a first guess" in repr(
        clinfit.fit("y ~ a + b*x\na + b ~ 1\nfix a = 1", data, evaluate=True)
    )


def test_a_fit_evaluated_at_its_own_estimates_has_its_objective(tmp_path):
    first = fit(LOGISTIC, BINARY, out=tmp_path / "first.nc").to_dict()
    again = fit(LOGISTIC, BINARY, from_=tmp_path / "first.nc", evaluate=True).to_dict()
    assert again["objective"] == pytest.approx(first["objective"], abs=1e-6)
    assert again["effects"]["ID"]["7"] == pytest.approx(first["effects"]["ID"]["7"], abs=1e-4)
    assert again["arguments"]["from"] == "first.nc"


@pytest.mark.parametrize("where", ["x < 0.5", 'g != "a"'])
def test_a_fit_evaluated_on_other_rows_keeps_its_knots_and_reference_levels(where):
    group = np.tile(["a", "b", "c"], 60)
    data = {"x": X, "g": group, "y": np.sin(2 * X) + 2 * (group == "b") + 5 * (group == "c") + np.cos(ID)}
    model = "y ~ rcs(x, 4) + g"
    first, rows = fit(model, data), X < 0.5 if "x" in where else group != "a"
    sigma = first.to_dict()["parameters"]["sigma"]["estimate"]
    wanted = stats.norm(first.predict()["estimate"].to_numpy(), sigma).logpdf(data["y"])[rows].sum()
    assert fit(model, data, where=where, from_=first, evaluate=True).to_dict()["loglik"] == pytest.approx(wanted)


@pytest.mark.parametrize(("line", "held"), [("upper eta[x] = 0.1", None), ("", {"sd(eta|ID)": 0})])
def test_a_value_on_its_bound_is_evaluated_there(line, held):
    model = "y ~ bernoulli(inv_logit(eta))\neta ~ x\n" + line if line else LOGISTIC
    first = fit(model, BINARY, set=held)
    again = fit(model, BINARY, from_=first, evaluate=True).to_dict()
    assert again["objective"] == pytest.approx(first.to_dict()["objective"], abs=1e-5)


def test_separate_fits_begin_where_an_earlier_fit_ended_though_they_drop_its_effects():
    x = np.tile(np.linspace(0, 20, 80), 2)
    data = {"ID": np.repeat([1, 2], 80), "x": x, "y": np.sin(7.3 * x) + 0.1 * np.cos(x**2)}
    model = "y ~ a*sin(w*x)\na ~ 1 + (1 | ID)\nw ~ 1\nstart w = 1"
    earlier = fit(model, data, set={"w": 7.3, "sd(a)": 0})
    found = fit(model, data, by="ID", starts=1, from_=earlier).summary()
    np.testing.assert_allclose(found["w"], 7.3, atol=0.01)
    with pytest.raises(ClinfitError, match="--by cannot estimate `z`"):
        fit("y ~ a + z\na ~ 1\nlatent z ~ bernoulli(0.5) | ID", data, by="ID")


def test_a_search_begins_where_an_earlier_fit_ended():
    x = np.linspace(0, 20, 80)
    data, model = {"x": x, "y": np.sin(7.3 * x) + RNG.normal(0, 0.1, 80)}, "y ~ a*sin(w*x)\na + w ~ 1\nstart w = 1"
    earlier = fit(model, data, set={"w": 7.3})
    assert fit(model, data, starts=1).to_dict()["loglik"] < earlier.to_dict()["loglik"] - 50
    assert fit(model, data, starts=1, from_=earlier).to_dict()["loglik"] >= earlier.to_dict()["loglik"]
    with pytest.raises(ClinfitError, match="none of this model's parameters"):
        fit("y ~ normal(m, s)\nm ~ 1", data, from_=earlier)


def test_a_fit_simulates_at_its_estimates_unless_asked_to_draw_them():
    result = fit("y ~ mu\nmu ~ 1", {"y": X[:20]})
    mu = result.to_dict()["parameters"]["mu"]
    fixed, drawn = (
        clinfit.simulate(result, {"row": [1]}, replicates=300, seed=1, draw_parameters=is_drawn)["IPRED"].to_numpy()
        for is_drawn in (False, True)
    )
    np.testing.assert_allclose(fixed, X[:20].mean(), atol=1e-8)
    assert drawn.std() == pytest.approx(mu["se"], rel=0.15)
