import numpy as np
import pytest
from elementwise import central_differences
from engine_shortcuts import prepared_model
from scipy import optimize, stats

import clinfit
from clinfit.engine.inference.focei.approximations import compile_focei
from clinfit.engine.inference.focei.objective import Objective
from clinfit.engine.inference.focei.scores import ExactScores
from clinfit.engine.inference.marginal import Climber
from clinfit.engine.inference.modes import Mode


def objective_of(model, data, climbs=1):
    marginal = compile_focei(prepared_model(model, data))
    point = marginal.population.inside(marginal.prepared.guessed_values)
    return Objective(Mode(point, np.nan, True, Climber(marginal), curvature=100 * np.eye(len(point))), climbs=climbs)


def point_at(objective, **values):
    marginal = objective.climber.marginal
    return marginal.population.inside(np.array([values[parameter.name] for parameter in marginal.model.free]))


def records():
    rng = np.random.default_rng(1)
    time = np.tile([0, 0.6, 1.2, 2.5, 5, 9, 12, 13, 20], 11)
    subject, is_dose = np.repeat(np.arange(11), 9), np.isin(time, [0, 12])
    level = 3 * (np.exp(-0.15 * (time % 12)) - np.exp(-1.2 * (time % 12))) * rng.lognormal(0, 0.25, 11)[subject]
    return {
        "ID": subject,
        "TIME": time,
        "AMT": 100.0 * is_dose,
        "DV": np.where(is_dose, np.nan, level * rng.lognormal(0, 0.1, len(time))),
        "OCC": (time >= 12).astype(int),
        "WT": rng.normal(size=11)[subject] + 0.02 * time,
        "N": rng.poisson(4 * rng.lognormal(0, 0.4, 11)[subject]),
    }


MODELS = {
    "a lag, a changing covariate and occasions": """
        DV ~ combined(pk(ka=ka, cl=CL, v=V), add, prop)
        lag(depot) = tlag
        log(CL) ~ 1 + WT + (1 | ID) + (1 | ID:OCC)
        log(V) ~ 1 + (1 | ID)
        log(ka) + log(tlag) ~ 1
        start tlag = 0.2
    """,
    "a solver": """
        DV ~ proportional(pk(ka=1.2, v=V, vmax=vmax, km=km), prop)
        log(V) + log(vmax) ~ 1 + (1 | ID)
        log(km) ~ 1
    """,
    "correlated effects and the observed curvature": "N ~ neg_binomial(m, shape)\nlog(m) ~ 1 + WT + (1 + WT | ID)",
}


@pytest.mark.parametrize("name", MODELS)
def test_the_exact_gradient_matches_differences(name):
    data = records()
    objective = objective_of(MODELS[name], data if "DV" in MODELS[name] else {k: data[k] for k in ("ID", "WT", "N")})
    point = objective.mode.point + 0.1 * np.sin(np.arange(len(objective.mode.point)))
    objective.tolerance = 1e-14
    objective(point)
    scores, _ = ExactScores(objective.search)()
    expected = central_differences(objective.near, point, 1e-3)
    np.testing.assert_allclose(scores.sum(axis=1), expected, atol=1e-4 * np.abs(expected).max())
    np.testing.assert_allclose(objective.scores(point), scores, atol=1e-3 * np.abs(scores).max())


# An effect and its negative give nearly the same curve, so each subject has two modes.
TWO_MODES = "y ~ normal(a^2 + 0.1*a*x, sigma)\na ~ 1 + (1 | g)"


def two_mode_data():
    rng = np.random.default_rng(2)
    g, x = np.repeat(np.arange(12), 5), np.tile(np.linspace(-2, 2, 5), 12)
    a = (rng.choice([-1, 1], 12) * rng.uniform(0.8, 2, 12))[g]
    return {"g": g, "x": x, "y": a**2 + 0.1 * a * x + rng.normal(0, 0.1, len(g))}


def test_the_objective_takes_each_subjects_best_mode_whatever_came_before():
    data, objective = two_mode_data(), objective_of(TWO_MODES, two_mode_data())
    x = data["x"][:5]

    def laplace(y, bounds):
        def loss(a):
            return -stats.norm(a**2 + 0.1 * a * x, 0.1).logpdf(y).sum() - stats.norm(0.3, 1.4).logpdf(a)

        a = optimize.minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-10}).x
        return -loss(a) + 0.5 * np.log(2 * np.pi / (1.4**-2 + ((2 * a + 0.1 * x) ** 2).sum() / 0.01))

    expected = sum(max(laplace(y, (-3, 0)), laplace(y, (0, 3))) for y in data["y"].reshape(12, 5))
    point, heights = point_at(objective, **{"a": 0.3, "sigma": 0.1, "sd(a|g)": 1.4}), set()
    for earlier in (-3, 3, 0.3):
        objective(point_at(objective, **{"a": earlier, "sigma": 1, "sd(a|g)": 0.2}))
        heights.add(objective(point))
    assert len(heights) == 1
    assert heights.pop() == pytest.approx(expected, abs=1e-5)


def test_every_seed_reaches_one_optimum_where_subjects_have_several_modes():
    fits = [clinfit.fit(TWO_MODES, two_mode_data(), method="focei", seed=seed, threads=1) for seed in range(4)]
    assert np.ptp([fit.to_dict()["objective"] for fit in fits]) < 0.01
    assert fits[0].to_dict()["parameters"]["sigma"]["estimate"] == pytest.approx(0.1, rel=0.2)


def test_the_better_of_two_mirrored_optima_is_reported_unless_they_tie():
    rng = np.random.default_rng(3)
    g, t = np.repeat(np.arange(12), 6), np.tile([0.25, 0.5, 1, 2, 4, 8], 12)
    y = np.exp(-2 * t) + np.exp(-0.2 * rng.lognormal(0, 0.05, 12)[g] * t) + rng.normal(0, 0.03, len(g))
    model = "y ~ exp(-a*t) + exp(-b*t)\nlog(a) ~ 1 + (1 | g)\nlog(b) ~ 1"
    report = clinfit.fit(model, {"g": g, "t": t, "y": y}, method="focei", seed=1, threads=1).to_dict()
    reported, mirrored = report["solutions"][:2]
    assert reported["parameters"]["a"] < reported["parameters"]["b"]
    assert 0.5 < mirrored["deviance"] - reported["deviance"] < 13


def test_differences_learn_how_the_modes_move():
    objective = objective_of("DV ~ pk(ka=1.2, cl=CL, v=V)\nlog(CL) + log(V) ~ 1 + (1 | ID)", records())
    point = objective.mode.point
    objective(point)
    assert not objective.has_exact_scores
    objective.scores(point)
    objective.near(point)
    _, drifts = ExactScores(objective.search)()
    assert objective._followed.drifts == pytest.approx(drifts, abs=1e-3)
