"""Each of NONMEM's approximations against its textbook formula, in plain NumPy."""

import numpy as np
import pytest
from elementwise import central_differences
from engine_shortcuts import prepared_model
from scipy import optimize, stats

import clinfit
from clinfit.engine.inference.focei.approximations import APPROXIMATIONS, compile_focei
from clinfit.engine.inference.focei.objective import Objective
from clinfit.engine.inference.focei.scores import ExactScores
from clinfit.engine.inference.marginal import Climber
from clinfit.engine.inference.modes import Mode

TIMES = np.array([0.8, 1.5, 3, 6, 12.0])
SDS = np.array([0.3, 0.2])
VALUES = {"CL": 3, "tlag": 0.3, "add": 0.1, "prop": 0.15, "sd(CL|ID)": SDS[0], "sd(tlag|ID)": SDS[1]}
MODEL = """
DV ~ combined(pk(ka=1.2, cl=CL, v=20), add, prop)
lag(depot) = tlag
log(CL) + log(tlag) ~ 1 + (1 | ID)
"""


def curve(effects):
    rate, since = 3 * np.exp(effects[0]) / 20, TIMES - 0.3 * np.exp(effects[1])
    return 100 / 20 * 1.2 / (1.2 - rate) * (np.exp(-rate * since) - np.exp(-1.2 * since))


def variance(effects):
    return 0.1**2 + (0.15 * curve(effects)) ** 2


def slopes(function, at, step=1e-4):
    return np.array([function(at + move) - function(at - move) for move in step * np.eye(len(at))]).T / (2 * step)


RNG = np.random.default_rng(3)
LEVELS = [curve(SDS * RNG.normal(size=2)) * RNG.lognormal(0, 0.15, 5) for _ in range(6)]
DATA = {
    "ID": np.repeat(np.arange(6), 6),
    "TIME": np.tile([0, *TIMES], 6),
    "AMT": np.tile([100, 0, 0, 0, 0, 0], 6),
    "DV": np.concatenate([[np.nan, *levels] for levels in LEVELS]),
}


def by_hand(method, y):
    """A subject's objective, and its mode."""
    origin, has_interaction = np.zeros(2), method in ("focei", "laplace")

    def joint(effects):
        noise = variance(effects if has_interaction else origin)
        return (np.log(noise) + (y - curve(effects)) ** 2 / noise).sum() + (effects**2 / SDS**2).sum()

    mode = optimize.minimize(joint, origin, method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-13}).x
    if method == "fo":
        gradients = slopes(curve, origin)
        covariance = gradients * SDS**2 @ gradients.T + np.diag(variance(origin))
        return -2 * stats.multivariate_normal(curve(origin), covariance).logpdf(y) - 5 * np.log(2 * np.pi), mode
    if method == "foce":
        gradients = slopes(curve, mode)
        curvature = gradients.T / variance(origin) @ gradients + np.diag(SDS**-2)
    else:
        curvature = slopes(lambda effects: slopes(joint, effects), mode) / 2
    return joint(mode) + np.log(SDS**2).sum() + np.linalg.slogdet(curvature)[1], mode


@pytest.mark.parametrize("method", ["fo", "foce", "laplace", "laplace-no-interaction"])
def test_the_objective_and_the_effects_are_the_formulas(method):
    found = clinfit.fit(MODEL, DATA, method=method, evaluate=True, set=VALUES).to_dict()
    objectives, modes = zip(*(by_hand(method, y) for y in LEVELS), strict=True)
    assert found["objective"] == pytest.approx(sum(objectives), abs=1e-4)
    effects = [[subject["CL"], subject["tlag"]] for subject in found["effects"]["ID"].values()]
    np.testing.assert_allclose(effects, modes, atol=1e-4)


@pytest.mark.parametrize("method", ["fo", "foce"])
def test_the_exact_gradient_matches_differences(method):
    marginal = compile_focei(prepared_model(MODEL, DATA), APPROXIMATIONS[method])
    point = marginal.population.inside(np.array([1.1 * VALUES[parameter.name] for parameter in marginal.model.free]))
    objective = Objective(Mode(point, np.nan, True, Climber(marginal), curvature=100 * np.eye(len(point))))
    objective(point)
    scores, _ = ExactScores(objective.search)()
    np.testing.assert_allclose(scores.sum(axis=1), central_differences(objective.near, point, 1e-3), atol=1e-3)


def test_counts_get_laplaces_approximation_whichever_is_asked_for():
    data = {"g": np.repeat(np.arange(8), 3), "n": np.random.default_rng(0).poisson(np.repeat([1, 2, 5, 9] * 2, 3))}
    model, values = "n ~ poisson(m)\nlog(m) ~ 1 + (1 | g)", {"m": 3, "sd(m|g)": 0.8}
    first, laplace = (clinfit.fit(model, data, method=name, evaluate=True, set=values) for name in ("fo", "laplace"))
    assert first.to_dict()["objective"] == pytest.approx(laplace.to_dict()["objective"])
    assert "Laplace" in repr(first)


def test_with_every_variance_held_at_zero_nothing_is_approximated():
    values = VALUES | {"sd(CL|ID)": 0, "sd(tlag|ID)": 0}
    found = clinfit.fit(MODEL, DATA, method="fo", evaluate=True, set=values).to_dict()
    noise = variance(np.zeros(2))
    assert found["objective"] == pytest.approx((np.log(noise) + (LEVELS - curve(np.zeros(2))) ** 2 / noise).sum())


@pytest.mark.parametrize("errors", ["sandwich", "scores"])
def test_errors_from_the_scores_are_nonmems_matrices(errors):
    rng = np.random.default_rng(0)
    y = 5 + rng.standard_t(5, (40, 1)) + rng.normal(size=(40, 3))
    data = {"g": np.repeat(np.arange(40), 3), "y": y.ravel()}
    rows = clinfit.fit("y ~ m\nm ~ 1 + (1 | g)", data, method="fo", errors=errors, seed=1).to_dict()["parameters"]
    names = ("m", "sd(m|g)", "sigma")

    def by_subject(x):
        return stats.multivariate_normal(np.full(3, x[0]), x[1] ** 2 + x[2] ** 2 * np.eye(3)).logpdf(y)

    estimate = np.array([rows[name]["estimate"] for name in names])
    scores = slopes(by_subject, estimate)
    inverse = np.linalg.inv(slopes(lambda x: slopes(by_subject, x).sum(axis=0), estimate))
    covariance = inverse @ scores.T @ scores @ inverse if errors == "sandwich" else np.linalg.inv(scores.T @ scores)
    assert [rows[name]["se"] for name in names] == pytest.approx(np.sqrt(np.diag(covariance)), rel=5e-3)


def test_a_peak_far_flatter_than_expected_is_reached_and_named():
    data = {"g": [1, 1], "square": [0, 1], "w": [0.1, 1], "y": [1e-5, 50.49]}
    model = "y ~ normal(ifelse(square, e^2, e), w)\ne ~ 0 + (1 | g)"
    found = clinfit.fit(model, data, method="laplace", evaluate=True, set={"sd(e|g)": 1}).to_dict()
    e = optimize.brentq(lambda e: 100 * (e - 1e-5) + e - 2 * e * (50.49 - e**2), 0, 1, xtol=1e-14)
    joint = np.log(0.01) + 100 * (e - 1e-5) ** 2 + (50.49 - e**2) ** 2 + e**2
    assert found["objective"] == pytest.approx(joint + np.log(101 - 2 * 50.49 + 6 * e**2), abs=1e-3)
    assert "fails for 1 subject" in found["warnings"][0]
