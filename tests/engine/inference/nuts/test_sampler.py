"""The sampler against posteriors that are known exactly."""

import numpy as np
import polars as pl
import pytest
from engine_shortcuts import THEOPHYLLINE
from scipy import stats

import clinfit
from clinfit.engine.inference.nuts import chains, converging

QUANTILES = [0.025, 0.25, 0.5, 0.75, 0.975]


def assert_follows(draws, cdf):
    shares = cdf(np.quantile(draws, QUANTILES))
    np.testing.assert_allclose(shares, QUANTILES, atol=0.02)
    np.testing.assert_allclose(shares[[0, -1]], [0.025, 0.975], atol=0.009)


def fit(model, data, **options):
    result = clinfit.fit(model, data, **{"seed": 1, "draws": 3000} | options)
    assert result.converged
    return result


def test_a_regression_with_flat_priors_is_student_and_scaled_chi_square():
    rng = np.random.default_rng(0)
    x = np.arange(1990, 2002.0)
    y = 3 + 0.5 * x + rng.normal(size=12)
    draws = fit("y ~ mu\nmu ~ 1 + x\nprior mu + mu[x] + sigma ~ flat()", {"x": x, "y": y}, draws=8000).draws
    line = stats.linregress(x, y)
    rss = line.stderr**2 * 10 * ((x - x.mean()) ** 2).sum()
    assert_follows(draws["mu[x]"], stats.t(9, line.slope, line.stderr * np.sqrt(10 / 9)).cdf)
    assert_follows(draws["sigma"] ** 2, stats.invgamma(4.5, scale=rss / 2).cdf)


def test_conjugate_pairs_with_bounds():
    model = "k ~ binomial(9, p)\nc ~ poisson(m)\nprior p ~ beta(0.5, 2)\nprior m ~ gamma(2, 1, upper=3)"
    draws = fit(model, {"k": [0, 1], "c": [4, 2]}).draws
    assert_follows(draws["p"], stats.beta(1.5, 19).cdf)
    assert_follows(draws["m"], lambda m: stats.gamma(8, scale=1 / 3).cdf(m) / stats.gamma(8, scale=1 / 3).cdf(3))


@pytest.mark.parametrize("noise", [1e4, 1.0, 0.01])
def test_a_funnel_from_no_information_to_much(noise):
    """With no information this is Neal's funnel. The sd's posterior is one-dimensional, so quadrature gives it."""
    y = np.random.default_rng(1).normal(0, 1, 9)
    model = f"y ~ normal(mu, {noise})\nmu ~ 0 + (1 | g)\nprior sd(mu) ~ lognormal(0, 1.5)"
    draws = fit(model, {"y": y, "g": np.arange(9)}).draws
    logs = np.linspace(-9, 9, 4001)
    weights = np.exp(
        stats.norm(0, 1.5).logpdf(logs) + stats.norm(0, np.hypot(noise, np.exp(logs))).logpdf(y[:, None]).sum(axis=0)
    )
    weights /= weights.sum()
    assert_follows(np.log(draws["sd(mu|g)"]), lambda x: np.interp(x, logs, np.cumsum(weights)))
    kept = 1 / (1 + noise**2 * np.exp(-2 * logs))
    assert_follows(
        draws["effect(mu|g)"][..., 0],
        lambda x: stats.norm(kept * y[0], noise * np.sqrt(kept)).cdf(x[:, None]) @ weights,
    )


def test_crossed_effects_with_known_variances_are_normal():
    rng = np.random.default_rng(2)
    a, b = rng.integers(150, size=3000), rng.integers(120, size=3000)
    y = rng.normal(size=150)[a] + rng.normal(size=120)[b] + rng.normal(0, 0.3, 3000)
    model = "y ~ normal(mu, 0.3)\nmu ~ 1 + (1 | a) + (1 | b)\nprior mu ~ normal(0, 1)\nfix sd(mu) = 1"
    result = fit(model, {"a": a, "b": b, "y": y}, draws=1500)
    design = np.c_[np.ones(3000), np.eye(150)[a], np.eye(120)[b]] / 0.3
    covariance = np.linalg.inv(design.T @ design + np.eye(271))
    mean = covariance @ design.T @ y / 0.3
    for draws, place in ((result.draws["mu"], 0), (result.draws["effect(mu|b)"][..., 5], 156)):
        assert_follows(draws, stats.norm(mean[place], np.sqrt(covariance[place, place])).cdf)
    assert result.diagnostics["draws"] == 1500


def test_the_prior_alone_gives_lkj_marginals():
    model = """
        y ~ a + b*x + c*x^2
        a + b + c ~ 1 + (1 | p | g)
        prior cor(g) ~ lkj(2)
        prior a ~ normal(m, 1, lower=0)
        prior m ~ normal(0, 1)
    """
    draws = fit(model, {"y": [1, 2, 4], "x": [1, 2, 3], "g": [1, 1, 2]}, prior_only=True).draws
    for name in ("cor(a,b|g)", "cor(a,c|g)", "cor(b,c|g)"):
        assert_follows(draws[name], stats.beta(2.5, 2.5, -1, 2).cdf)
    assert_follows(draws["m"], stats.norm.cdf)  # which needs the truncation's normaliser


ORAL = (
    "conc ~ Dose*ka/(V*(ka - ke)) * (exp(-ke*Time) - exp(-ka*Time))\nlog(ka) + log(V) ~ 1 + (1 | Subject)\nlog(ke) ~ 1"
)


def test_one_seed_gives_the_same_draws_on_any_number_of_threads():
    one, many = (clinfit.fit(ORAL, THEOPHYLLINE, seed=5, threads=threads).draws for threads in (1, 3))
    for name, draws in one.items():
        np.testing.assert_array_equal(draws, many[name])


def test_units_row_order_and_vector_width_do_not_change_the_answer(monkeypatch):
    table = pl.read_csv(THEOPHYLLINE)
    first = fit(ORAL, table).to_dict()["parameters"]
    other = table.sample(fraction=1, shuffle=True, seed=1).with_columns(pl.col("Time") * 3600, pl.col("conc") * 1e-6)
    factors = {"ka": 1 / 3600, "ke": 1 / 3600, "V": 1e6, "sigma": 1e-6}
    for width in (2, 8):
        monkeypatch.setenv("CLINFIT_LANES", str(width))
        for name, row in fit(ORAL, other).to_dict()["parameters"].items():
            assert row["median"] / factors.get(name, 1) == pytest.approx(
                first[name]["median"], abs=0.08 * first[name]["sd"]
            )


@pytest.mark.parametrize("seed", range(3))
def test_of_twin_modes_the_faster_absorption_is_sampled_and_both_are_shown(seed):
    report = clinfit.fit(ORAL, THEOPHYLLINE, seed=seed, where="Subject < 7").to_dict()
    sampled, twin = (mode["parameters"] for mode in report["modes"])
    assert report["parameters"]["ka"]["lower"] > 5 * report["parameters"]["ke"]["upper"]
    assert twin["ka"] == pytest.approx(sampled["ke"], rel=0.3)
    assert "faster absorption" in report["warnings"][0]


def test_priors_may_choose_the_slower_absorption():
    report = fit(ORAL + "\nprior ka ~ lognormal(log(0.08), 0.2)\nfix sd(ka) = 0", THEOPHYLLINE).to_dict()
    assert report["parameters"]["ka"]["upper"] < 0.2
    assert len(report["modes"]) == 1


def test_another_heavy_mode_is_reported_with_its_share():
    model = "y ~ normal(ifelse(m > 0, m, -2*m) + 0.3*(m < 0)*x, 1)\nprior m ~ normal(0, 100)"
    report = fit(model, {"y": [30.0, 30], "x": [1, -1]}).to_dict()
    assert report["parameters"]["m"]["median"] == pytest.approx(30, abs=0.1)
    lighter = 0.5 * np.exp(-0.09 + (30**2 - 15**2) / 2e4)
    assert report["modes"][1]["share"] == pytest.approx(lighter / (1 + lighter), abs=0.01)


def test_too_few_draws_are_extended_up_to_the_cap():
    model, data = "y ~ mu\nmu ~ 1", {"y": [1, 2, 4, 3, 2.5, 2]}
    assert fit(model, data, draws=60).diagnostics["draws"] > 60
    capped = clinfit.fit(model, data, seed=1, draws=30, max_draws=30)
    assert not capped.converged
    assert "`mu`" in " ".join(capped.diagnostics["problems"])


def test_what_only_a_default_prior_holds_is_named():
    data = {"x": np.arange(20), "y": 5 + 2 * np.arange(20) + np.random.default_rng(0).normal(size=20)}
    assert fit("y ~ a + b + c*x\na + b + c ~ 1", data).diagnostics["held_by_default_prior"] == ["a", "b"]


def test_a_default_prior_that_misjudged_the_scale_is_widened():
    x = np.linspace(1, 2, 30)
    y = 500 * (np.exp(x) - np.exp(1.002 * x)) + np.random.default_rng(0).normal(0, 3, 30)
    row = fit("y ~ a*(exp(x) - exp(b*x))\na ~ 1\nprior b ~ normal(1.002, 1e-9)", {"x": x, "y": y}).to_dict()[
        "parameters"
    ]["a"]
    basis = np.exp(x) - np.exp(1.002 * x)
    assert row["median"] == pytest.approx(basis @ y / (basis @ basis), abs=0.2 * row["sd"])


@pytest.mark.parametrize("noise_prior", ["", "prior sigma ~ uniform(0, 20)"])
def test_a_default_prior_with_a_mode_of_its_own_is_widened_alike_on_every_seed(noise_prior):
    x = np.linspace(0, 2, 40)
    basis = np.exp(x) - np.exp(1.0002 * x)
    y = 500 * basis + np.random.default_rng(0).normal(0, 0.1, 40)
    model = f"y ~ a*(exp(x) - exp(b*x))\na ~ 1\nprior b ~ normal(1.0002, 1e-9)\n{noise_prior}"
    first, second = (fit(model, {"x": x, "y": y}, seed=seed).to_dict()["parameters"]["a"] for seed in (1, 2))
    assert first["prior"] == second["prior"]
    assert first["median"] == pytest.approx(basis @ y / (basis @ basis), abs=0.2 * first["sd"])


def test_a_poor_mode_with_next_to_no_curvature_does_not_outweigh_the_best():
    """Below 0 the log density is a quartic whose top is 4 lower, so that side holds about 3% of the mass."""
    model = "y ~ log_density(ifelse(m > y, -(m - 10)^2/2, -4 - (m + 10)^4/6))\nprior m ~ normal(0, 1e4)\nstart m = -10"
    report = fit(model, {"y": [0.0]}, draws=1000).to_dict()
    assert report["parameters"]["m"]["median"] == pytest.approx(10, abs=0.15)


def test_a_run_that_cannot_converge_stops_early_and_says_so():
    """Flat priors leave the chains to wander along a + b for ever."""
    model = "y ~ normal(a + b, 1)\nprior a + b ~ flat()"
    diagnostics = clinfit.fit(model, {"y": [1.0, 2, 3]}, seed=1, draws=100).diagnostics
    assert diagnostics["draws"] < 1600
    assert "stopped early" in " ".join(diagnostics["problems"])


def test_a_long_run_says_how_long_it_will_take(monkeypatch, caplog):
    monkeypatch.setattr(converging, "_LONG_SECONDS", 0)
    clinfit.fit("y ~ mu\nmu ~ 1", {"y": [1, 2, 4, 3, 2.5, 2]}, seed=1)
    assert "seconds left for the next 1,000 draws a chain" in caplog.text


def test_many_skewed_subjects_are_sampled_without_trees(monkeypatch):
    counts = np.random.default_rng(0).poisson(np.random.default_rng(1).lognormal(0, 1, 150))
    model = "y ~ poisson(rate)\nlog(rate) ~ 1 + (1 | g)\nprior rate ~ lognormal(0, 1)\nfix sd(rate) = 1"
    monkeypatch.setattr(chains, "_LONG_STEP", np.inf)
    result = fit(model, {"y": counts, "g": np.arange(150)})
    assert result.diagnostics["gradients"] < 12_000 * 1.1 * np.pi / result.diagnostics["step_size"]
    logs, effects = np.linspace(-1, 1, 401), np.linspace(-6, 6, 121)
    joint = stats.poisson.pmf(counts[:, None, None], np.exp(logs[:, None] + effects)) @ stats.norm.pdf(effects)
    weights = stats.norm.pdf(logs) * joint.prod(axis=0)
    assert_follows(
        np.log(result.draws["rate"]), lambda x: np.interp(x, logs, (weights.cumsum() - weights / 2) / weights.sum())
    )
