"""Latent classes, against the closed form that a linear model gives them."""

import numpy as np
import polars as pl
import pytest
from engine_shortcuts import Density, prepared_model
from scipy import special, stats

import clinfit
from clinfit.engine.density.subjects import SubjectEffects
from clinfit.support.errors import ClinfitError

COUNT, TIMES = 40, np.arange(3.0)
RNG = np.random.default_rng(5)
AGE = RNG.normal(size=COUNT)
Y = (
    (RNG.normal(0, 0.5, (COUNT, 1)) + 5)
    + (np.arange(COUNT) < 13)[:, None] * 1.5 * TIMES
    + RNG.normal(0, 0.6, (COUNT, 3))
)
DATA = {"ID": np.repeat(np.arange(COUNT), 3), "t": np.tile(TIMES, COUNT), "age": np.repeat(AGE, 3), "y": Y.ravel()}
MODEL = "y ~ 1 + t:rising + (1 | ID)\nlatent rising ~ bernoulli(p) | ID"
HELD = {"mu": 5, "sd(mu|ID)": 0.5, "sigma": 0.6}


def in_class(slope):
    return stats.multivariate_normal(5 + slope * TIMES, 0.5**2 + 0.6**2 * np.eye(3)).pdf(Y)


def chances_of(fit, label):
    return fit.classes().filter(pl.col("class") == label)["chance"].to_numpy()


@pytest.mark.parametrize("method", ["fo", "foce", "focei", "laplace", "importance"])
def test_the_likelihood_is_the_weighted_sum_over_three_classes(method):
    model = "y ~ m + t*ifelse(k == 1, 0, ifelse(k == 2, 1.5, 0.7))\nm ~ 1 + (1 | ID)\n"
    model += "latent k ~ categorical(1, w, 0.5) | ID\nlog(w) ~ age"
    values = {"m": 5, "sd(m|ID)": 0.5, "sigma": 0.6, "w": 0.4, "w[age]": 0.8}
    fit = clinfit.fit(model, DATA, method=method, evaluate=True, set=values, seed=1)
    weights = np.array([np.ones(COUNT), 0.4 * np.exp(0.8 * AGE), np.full(COUNT, 0.5)])
    joint = weights / weights.sum(axis=0) * [in_class(0), in_class(1.5), in_class(0.7)]
    within = 0.05 if method == "importance" else 1e-6
    assert fit.to_dict()["loglik"] == pytest.approx(np.log(joint.sum(axis=0)).sum(), abs=within)
    np.testing.assert_allclose(chances_of(fit, "3"), joint[2] / joint.sum(axis=0), atol=1e-6)


def test_two_latents_make_four_classes_and_need_no_other_effect():
    model = "y ~ poisson(exp(1 + 0.5*a)*(1 - b))\nlatent a ~ bernoulli(0.3) | ID\nlatent b ~ bernoulli(0.2) | ID"
    counts = np.array([[0, 0], [3, 1], [6, 4], [0, 2]])
    data = {"ID": np.repeat(np.arange(4), 2), "y": counts.ravel()}
    found = clinfit.fit(model, data, method="ml", evaluate=True).to_dict()
    low, high = (stats.poisson(np.exp(log_mean)).pmf(counts).prod(axis=1) for log_mean in (1, 1.5))
    total = 0.8 * (0.7 * low + 0.3 * high) + 0.2 * (counts == 0).all(axis=1)
    assert found["loglik"] == pytest.approx(np.log(total).sum())
    assert found["classes"]["b"]["0"]["1"] == pytest.approx(0.2 / total[0])
    assert found["classes"]["a"]["2"]["1"] == pytest.approx(0.8 * 0.3 * high[2] / total[2])


def test_the_posterior_and_each_subjects_chance_match_a_grid():
    fit = clinfit.fit(MODEL + "\nprior mu[t:rising] ~ normal(1, 1, lower=0)", DATA, set=HELD, seed=1)
    slopes, shares = np.linspace(0.8, 2.2, 141), np.linspace(0.005, 0.995, 100)[:, None, None]
    rising = shares * np.array([in_class(slope) for slope in slopes])
    total = rising + (1 - shares) * in_class(0)
    weights = special.softmax(np.log(total).sum(axis=2) + stats.norm(1, 1).logpdf(slopes))
    assert fit.converged
    assert fit.draws["p"].mean() == pytest.approx((weights * shares[..., 0]).sum(), abs=0.005)
    assert fit.draws["mu[t:rising]"].mean() == pytest.approx((weights * slopes).sum(), abs=0.006)
    np.testing.assert_allclose(chances_of(fit, "1"), np.einsum("ps,psi->i", weights, rising / total), atol=0.03)
    assert fit.effects()["effect"].unique().to_list() == ["mu"]


def test_the_densitys_gradient_matches_differences():
    Density(prepared_model(MODEL, DATA)).check_gradient()


def test_leaving_a_subject_out_integrates_over_its_classes():
    fitted = clinfit.fit(
        MODEL, DATA, set=HELD | {"p": 0.3, "mu[t:rising]": 1.2}, draws=250, max_draws=250, seed=1
    ).fitted
    subjects, (parameters, effects) = SubjectEffects(fitted.prepared, fitted.prepared.layout), fitted.flat()
    found = subjects.integrated(parameters, effects, 0 * effects[0], 2, 1, 1)
    np.testing.assert_allclose(np.exp(-found).mean(axis=0) * (0.7 * in_class(0) + 0.3 * in_class(1.2)), 1, atol=0.06)


@pytest.mark.parametrize(("start", "sign"), [("", 1), ("start mu[rising] = -1", -1)])
def test_the_labels_follow_the_starts_or_the_sizes_and_never_the_seed(start, sign):
    model = f"y ~ 1 + rising + (1 | ID)\nlatent rising ~ bernoulli(p) | ID\n{start}"
    data = DATA | {"y": (Y + 3 * (np.arange(COUNT) < 13)[:, None]).ravel()}
    for seed in range(2):
        found = clinfit.fit(model, data, method="ml", seed=seed, starts=2).to_dict()["parameters"]
        assert np.sign(found["mu[rising]"]["estimate"]) == sign
        assert found["p"]["estimate"] == pytest.approx(0.5 - sign * 0.175, abs=0.01)


def test_new_subjects_are_drawn_into_the_classes():
    design = {"ID": np.arange(4000), "t": np.ones(4000)}
    simulated = clinfit.simulate(MODEL, design, set=HELD | {"p": 0.3, "mu[t:rising]": 2}, seed=1)
    assert simulated["rising"].mean() == pytest.approx(0.3, abs=0.025)
    assert simulated.filter(pl.col("rising") == 1)["y"].mean() == pytest.approx(7, abs=0.08)


def test_a_patients_levels_tell_of_the_class():
    model = (
        "DV ~ lognormal(log(pk(cl=CL, v=30)), 0.2)\nlog(CL) ~ 1 + slow + (1 | ID)\nlatent slow ~ bernoulli(0.2) | ID"
    )
    values = {"CL": 3, "CL[slow]": -1, "sd(CL|ID)": 0.2}
    patient = {"TIME": [0, 12], "AMT": [100, 0], "DV": [None, 1.8]}
    advice = clinfit.dose(model, patient, set=values, target="trough=1:3", doses="100", intervals="12", seed=1)
    effects = np.linspace(-1, 1, 401)
    levels = 100 / 30 * np.exp(-12 / 30 * 3 * np.exp(effects + np.array([[0], [-1]])))
    fast, slow = [0.8, 0.2] * (stats.norm(np.log(levels), 0.2).pdf(np.log(1.8)) @ stats.norm(0, 0.2).pdf(effects))
    assert advice.to_dict()["patient"]["slow"]["mean"] == pytest.approx(slow / (fast + slow), abs=0.035)


@pytest.mark.parametrize(
    ("lines", "says"),
    [
        ("y ~ t*k\nlatent k ~ bernoulli(p)", "Write `latent NAME"),
        ("y ~ t*k\nlatent k ~ normal(0, 1) | ID", "Write `latent NAME"),
        ("y ~ t\nlatent k ~ bernoulli(0.5) | ID", "Nothing uses `k`"),
        ("y[k == 1] ~ t*k\nlatent k ~ bernoulli(p) | ID", "cannot choose rows"),
        ("y ~ t*k\nlatent k ~ bernoulli(p) | ID\nlogit(p) ~ t", "one value for each subject"),
        ("y ~ t*k\nlatent k ~ bernoulli(p) | ID\nlogit(p) ~ 1 + (1 | ID)", "may depend on parameters"),
        ("y ~ t*k\nlatent k ~ bernoulli(p) | ID\np = k/2", "depends on its own value"),
        ("y ~ t*k\nlatent k ~ categorical(a, b, c) | ID", "Write 1 for the first"),
    ],
)
def test_what_cannot_be_summed_out_is_refused(lines, says):
    with pytest.raises(ClinfitError, match=says):
        clinfit.fit(lines, DATA, method="ml")


def test_importance_sampling_finds_the_maximum_that_is_exact_here():
    exact, sampled = (clinfit.fit(MODEL, DATA, method=name, seed=1).summary() for name in ("focei", "importance"))
    np.testing.assert_allclose((sampled["estimate"] - exact["estimate"]) / exact["se"], 0, atol=0.03)
    np.testing.assert_allclose(sampled["se"], exact["se"], rtol=0.03)
