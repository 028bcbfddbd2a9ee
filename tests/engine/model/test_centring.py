"""How the covariates are written changes no prediction, and the default priors are what they say."""

from pathlib import Path

import numpy as np
import pytest
from elementwise import central_differences
from engine_shortcuts import prepared_model
from scipy import optimize, special, stats

import clinfit
from clinfit.engine.inference.recipe import Recipe
from clinfit.engine.model.population import Population
from clinfit.language import data_values

RNG, ROWS = np.random.default_rng(3), np.arange(120)
A, B, C = RNG.normal(size=(3, 120))
GROUP = ROWS % 20
DATA = {
    "a": A,
    "b": B,
    "c": C,
    "g": GROUP,
    "year": 2000 + 5 * A,
    "event": (RNG.random(120) < special.expit(0.5 + 1.5 * A - B)).astype(int),
    "count": RNG.poisson(np.exp(1 + 0.5 * A + 0.3 * C)),
    "y": 20 + A - B + RNG.normal(size=20)[GROUP] + 0.7 * RNG.normal(size=20)[GROUP] * A + RNG.normal(size=120),
}


def recombined(seed):
    """The same span of 1, a, b and c, by columns that are far from 0, on any scale, and correlated."""
    rng = np.random.default_rng(seed)
    columns = rng.normal(size=(3, 3)) @ [A, B, C] + rng.uniform(-500, 500, (3, 1))
    return DATA | dict(zip("abc", columns * 10 ** rng.uniform(-4, 4, (3, 1)), strict=True))


def shifted(seed):
    rng = np.random.default_rng(seed)
    return DATA | {name: (DATA[name] + rng.uniform(-500, 500)) * 10 ** rng.uniform(-3, 3) for name in "abc"}


def log_prior(prepared):
    population = Population(prepared.model, prepared.guesses)
    node = population.log_prior({})
    return population, lambda point: population.evaluate([node], point)[..., 0]


def design(model):
    """Each row's predictor is this times the parameters."""
    return np.array([np.broadcast_to(x, 120) for x in data_values([p.design for p in model.free], model.table)]).T


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("model", "rewritten"),
    [
        ("event ~ bernoulli(p)\nlogit(p) ~ a + b + c", recombined),
        ("count ~ poisson(m)\nlog(m) ~ a + b + c", recombined),
        ("y ~ normal(m, 1)\nm ~ a*b + I(a^2) + I(a^3) + c", shifted),
        ("y ~ normal(m, 1)\nm ~ factor(g)*a + b", shifted),
        ("y ~ normal(m, 1)\nm ~ 0 + factor(g) + a + b + c", recombined),
    ],
)
def test_the_prior_of_the_predictions_is_the_same_however_the_covariates_are_written(model, rewritten, seed):
    plain, other = prepared_model(model, DATA), prepared_model(model, rewritten(seed))
    (population, density), (other_population, other_density) = log_prior(plain), log_prior(other)
    points = np.random.default_rng(seed).normal(size=(5, len(plain.model.free)))
    predictors = design(plain.model) @ population.natural(points).T
    columns = design(other.model)
    sizes = np.linalg.norm(columns, axis=0)
    coefficients = np.linalg.lstsq(columns / sizes, predictors, rcond=0)[0].T / sizes
    assert np.ptp(density(points) - other_density(other_population.unconstrained(coefficients))) < 1e-4


@pytest.mark.parametrize(
    ("model", "method", "rewritten", "within"),
    [
        ("event ~ bernoulli(p)\nlogit(p) ~ a + b + c", "nuts", recombined, 0.01),
        ("count ~ poisson(m)\nlog(m) ~ a + b + c", "ml", recombined, 1e-4),
        ("y ~ m\nm ~ a + b + (a | g)", "focei", shifted, 0.01),
    ],
)
def test_predictions_are_the_same_however_the_covariates_are_written(model, method, rewritten, within):
    first, second = (clinfit.fit(model, data, method=method, seed=1) for data in (DATA, rewritten(1)))
    assert first.converged
    assert second.converged
    np.testing.assert_allclose(first.predict(seed=1)["estimate"], second.predict(seed=1)["estimate"], atol=within)


def test_the_default_priors_are_a_beta_of_the_mean_and_a_multivariate_t_of_the_slopes():
    data = recombined(0)
    prepared = prepared_model("event ~ bernoulli(p)\nlogit(p) ~ a + b + c\nprior p[c] ~ normal(0, 3)", data)
    population, density = log_prior(prepared)
    points = np.random.default_rng(0).normal(size=(5, 4))
    values, columns = population.natural(points), np.array([data[name] for name in "abc"])
    mean = special.expit(values[:, 0] + values[:, 1:] @ columns.mean(axis=1))
    shape = 2.5**2 * np.linalg.inv(np.cov(columns, ddof=0))[:2, :2]
    sds = np.sqrt(np.diag(shape))
    want = stats.beta(0.3, 0.3).logpdf(mean) + np.log(mean * (1 - mean)) + stats.norm(0, 3).logpdf(values[:, 3])
    want += stats.multivariate_t(shape=shape / np.outer(sds, sds), df=4).logpdf(values[:, 1:3] / sds)
    np.testing.assert_allclose(density(points) - want, (density(points) - want)[0], rtol=1e-9, atol=1e-6)
    assert prepared.model.parameters["p[a]"].prior_text == f"student_t(4, 0, {sds[0]:.3g}), jointly"


def test_a_slope_held_at_0_is_as_if_left_out():
    held = prepared_model("y ~ m\nm ~ year + I(year^2)\nfix m[I(year^2)] = 0", DATA)
    left_out = prepared_model("y ~ m\nm ~ year", DATA)
    assert [p.prior_text for p in held.model.free] == [p.prior_text for p in left_out.model.free]


def test_priors_on_a_block_as_written_keep_their_meaning_in_centred_coordinates():
    """Those of a fit of the first format are such."""
    prepared = prepared_model("y ~ normal(m, 1)\nm ~ 0 + (1 + I(a + 2) | g)", DATA)
    sd, slope_sd, correlation = (parameter.name for parameter in prepared.model.free)
    old = {sd: ("student_t", (3, 0, 2)), slope_sd: ("student_t", (3, 0, 1)), correlation: ("lkj", (1,))}
    recipe = Recipe.of(prepared, prepared.model.table)
    population, density = log_prior(Recipe(**vars(recipe) | {"default_priors": old}).prepare())
    points = np.random.default_rng(0).normal(size=(4, 3))
    values = population.natural(points)
    want = stats.t(3, 0, [2, 1]).logpdf(values[:, :2]).sum(axis=1)
    want += [np.linalg.slogdet(central_differences(population.natural, point))[1] for point in points]
    assert np.ptp(density(points) - want) < 1e-5
    np.testing.assert_allclose(population.unconstrained(values), points, atol=1e-9)


@pytest.fixture(scope="module")
def by_year():
    return clinfit.fit("event ~ bernoulli(p)\nlogit(p) ~ I(-year)", DATA, method="ml", seed=1)


def test_an_intercept_far_outside_the_data_is_printed_saved_and_used_on_its_link_scale(by_year, tmp_path):
    def deviance(coefficients):
        logits = coefficients[0] + coefficients[1] * A
        return (np.logaddexp(0, logits) - DATA["event"] * logits).sum()

    centre, slope = optimize.minimize(deviance, [0, 0], tol=1e-10).x
    row = by_year.to_dict()["parameters"]["p"]
    assert row["linked"]["estimate"] == pytest.approx(centre - 400 * slope, rel=1e-5)
    assert row["estimate"] == pytest.approx(special.expit(row["linked"]["estimate"]))
    assert "logit(p)" in str(by_year)
    by_year.save(tmp_path / "fit.nc")
    risks = special.expit(centre + slope * A)
    np.testing.assert_allclose(clinfit.load(tmp_path / "fit.nc").predict()["estimate"], risks, rtol=1e-4)
    np.testing.assert_allclose(clinfit.simulate(tmp_path / "fit.nc", seed=1)["PRED"], risks, rtol=1e-4)


def test_values_for_an_intercept_are_on_its_natural_scale():
    model = "count ~ poisson(m)\nlog(m) ~ a\n"
    given = clinfit.simulate(model + "fix m[a] = 0.5", {"a": [0, 2]}, set={"m": 3}, seed=1)
    np.testing.assert_allclose(given["PRED"], [3, 3 * np.e])
    started = clinfit.fit(model + "start m = 3\nstart m[a] = 0.5", DATA, method="ml", evaluate=True, seed=1).to_dict()
    assert started["loglik"] == pytest.approx(stats.poisson(3 * np.exp(0.5 * A)).logpmf(DATA["count"]).sum())
    draws = clinfit.fit(model + "prior m ~ gamma(4, 2)", DATA, prior_only=True, seed=1).draws["m"]
    assert np.quantile(draws, [0.1, 0.5, 0.9]) == pytest.approx(stats.gamma(4, scale=0.5).ppf([0.1, 0.5, 0.9]), rel=0.1)


def test_a_point_fit_says_which_priors_it_ignores():
    model = "y ~ m\nm ~ a + b\nprior m[a] ~ normal(0, 0.1)\nprior m[b] ~ uniform(-5, 5)"
    [said] = clinfit.fit(model, DATA, method="least-squares", seed=1).to_dict()["notes"]
    assert said.startswith("A point fit ignores the prior of `m[a]`.")


@pytest.mark.parametrize(("overlap", "held"), [(0.3, []), (0, ["p[x]"])])
def test_a_default_prior_is_named_only_where_it_holds_a_slope(overlap, held):
    data = {"x": 37 + A, "event": (A + overlap * B > 0).astype(int)}
    fit = clinfit.fit("event ~ bernoulli(p)\nlogit(p) ~ x", data, seed=1)
    assert [name for name in fit.to_dict()["diagnostics"]["held_by_default_prior"] if name != "p"] == held


def test_a_study_judges_an_intercept_far_outside_the_data_on_its_link_scale(by_year):
    row = clinfit.study(by_year, DATA, method="ml", replicates=4, seed=1).to_dict()["parameters"]["logit(p)"]
    assert row["truth"] == pytest.approx(by_year.to_dict()["parameters"]["p"]["linked"]["estimate"])


def test_a_fit_that_held_its_intercept_as_a_probability_gives_what_it_gave():
    fit = clinfit.load(Path(__file__).parents[2] / "saved" / "logit-1.nc")
    row = fit.summary(0.8)["estimate", "se", "lower", "upper"].row(0)
    assert row == pytest.approx([0.952135, 0.09158, 0.602301, 0.996187], abs=1e-6)
    assert fit.predict(seed=1)["estimate", "lower", "upper"].row(0) == pytest.approx(
        [0.920315, 0.303718, 0.995096], abs=1e-6
    )


@pytest.mark.parametrize("curve", ["event ~ bernoulli(inv_logit({}))", "count ~ poisson(exp({}))", "y ~ {}"])
def test_a_line_that_is_spelt_out_gives_the_same_slope_wherever_its_column_lies(curve):
    near, far = (
        clinfit.fit(curve.format(f"base + slope*{column} + other*b") + "\nbase + slope + other ~ 1", DATA, seed=1)
        for column in ("(year - 2000)", "year")
    )
    spread = near.draws["slope"].std()
    assert far.converged
    assert far.draws["slope"].mean() == pytest.approx(near.draws["slope"].mean(), abs=0.25 * spread)  # priors differ
    assert far.draws["slope"].std() == pytest.approx(spread, rel=0.1)
