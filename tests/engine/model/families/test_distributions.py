import numpy as np
import pytest
from engine_shortcuts import Density, prepared_model, row_log_likelihood
from scipy import stats

import clinfit

POSITIVE, SHARES, COUNTS = [0.3, 1.1, 2.5, 7.0], [0.05, 0.4, 0.6, 0.93], [0, 1, 4, 6]
A, B = 1.7, 0.6
CONTINUOUS = {
    "normal(a, b)": (stats.norm(A, B), POSITIVE),
    "student_t(3*a, a, b)": (stats.t(3 * A, A, B), [*POSITIVE, A]),
    "lognormal(a, b)": (stats.lognorm(B, scale=np.exp(A)), POSITIVE),
    "cauchy(a, b)": (stats.cauchy(A, B), POSITIVE),
    "gamma(a, b)": (stats.gamma(A, scale=1 / B), POSITIVE),
    "inv_gamma(a, b)": (stats.invgamma(A, scale=B), POSITIVE),
    "exponential(a*b)": (stats.expon(scale=1 / (A * B)), POSITIVE),
    "weibull(a, b)": (stats.weibull_min(A, scale=B), POSITIVE),
    "loglogistic(a, b)": (stats.fisk(A, scale=B), POSITIVE),
    "gompertz(a, b)": (stats.gompertz(B / A, scale=1 / A), [0.1, 0.3, 1.1, 2.5]),
    "beta(a, b)": (stats.beta(A, B), SHARES),
    "uniform(-b, 9*a)": (stats.uniform(-B, 9 * A + B), POSITIVE),
    "proportional(a, b)": (stats.norm(A, A * B), POSITIVE),
    "combined(a, 0.2, b)": (stats.norm(A, np.hypot(0.2, A * B)), POSITIVE),
}
DISCRETE = {
    "bernoulli(b/(a + b))": (stats.bernoulli(B / (A + B)), [0, 1]),
    "binomial(6, inv_logit(a - b))": (stats.binom(6, 1 / (1 + np.exp(B - A))), COUNTS),
    "poisson(a*b)": (stats.poisson(A * B), COUNTS),
    "neg_binomial(a, b)": (stats.nbinom(B, B / (A + B)), COUNTS),
}
PRIORS = f"\nprior a ~ lognormal(log({A}), 0.1)\nprior b ~ lognormal(log({B}), 0.1)"


def log_likelihood(law, **columns):
    return row_log_likelihood(f"y ~ {law}{PRIORS}", columns, a=A, b=B)


@pytest.mark.parametrize("law", CONTINUOUS | DISCRETE)
def test_densities_match_scipy(law):
    exact, y = (CONTINUOUS | DISCRETE)[law]
    np.testing.assert_allclose(
        log_likelihood(law, y=y), exact.logpmf(y) if law in DISCRETE else exact.logpdf(y), rtol=1e-12
    )


@pytest.mark.parametrize("law", CONTINUOUS)
def test_censoring_matches_scipy_and_has_the_right_gradient(law):
    exact, y = CONTINUOUS[law]
    y = np.array(y)
    sides = np.repeat([1, -1, 1, 0], len(y))
    data = {"y": np.tile(y, 4), "CENS": sides, "LIMIT": np.concatenate([y * np.nan, y * np.nan, y / 2, y * np.nan])}
    between = np.where(exact.cdf(y) < 0.5, exact.cdf(y) - exact.cdf(y / 2), exact.sf(y / 2) - exact.sf(y))
    want = np.concatenate([exact.logcdf(y), exact.logsf(y), np.log(between), exact.logpdf(y)])
    np.testing.assert_allclose(log_likelihood(law, **data), want, rtol=1e-9, atol=1e-13)
    Density(prepared_model(f"y ~ {law}{PRIORS}", data)).check_gradient()


@pytest.mark.parametrize(("law", "far"), [("normal(a, b)", 3000), ("gamma(a, b)", 1000), ("student_t(3*a, a, b)", 1e9)])
def test_censoring_holds_far_into_the_tail(law, far):
    np.testing.assert_allclose(log_likelihood(law, y=[far], CENS=[-1]), CONTINUOUS[law][0].logsf(far), rtol=1e-11)


def test_a_transformed_response_transforms_both_limits():
    data = {"y": [2.0, 2, 2], "CENS": [1, 1, -1], "LIMIT": [0, 1, None]}
    exact = stats.norm(A, B).cdf
    got = row_log_likelihood(f"log(y) ~ normal(a, b){PRIORS}", data, a=A, b=B)
    np.testing.assert_allclose(np.exp(got), [exact(np.log(2)), exact(np.log(2)) - exact(0), 1 - exact(np.log(2))])
    falling = row_log_likelihood(f"1/y ~ normal(a, b){PRIORS}", {"y": [2.0], "CENS": [1]}, a=A, b=B)
    np.testing.assert_allclose(np.exp(falling), 1 - exact(0.5))


@pytest.mark.parametrize(
    "law", ["normal(a, b)", "gamma(a, b)", "poisson(a*b)", "neg_binomial(a, b)", "binomial(6, inv_logit(a - b))"]
)
def test_truncation_keeps_both_ends(law):
    exact, y = (CONTINUOUS | DISCRETE)[law][0], [1, 2, 5]
    density, below = (exact.logpmf(y), exact.cdf(0)) if law in DISCRETE else (exact.logpdf(y), exact.cdf(1))
    got = log_likelihood(f"{law[:-1]}, lower=1, upper=5)", y=y)
    np.testing.assert_allclose(got, density - np.log(exact.cdf(5) - below), rtol=1e-10)


@pytest.mark.parametrize("law", [*CONTINUOUS, *DISCRETE, "normal(a, b, lower=4)"])
def test_simulated_responses_follow_their_distribution(law):
    exact = stats.truncnorm((4 - A) / B, np.inf, A, B) if "lower" in law else (CONTINUOUS | DISCRETE)[law][0]
    y = clinfit.simulate(f"y ~ {law}", {"row": np.arange(4000)}, set={"a": A, "b": B}, seed=1)["y"].to_numpy()
    points = exact.ppf([0.1, 0.3, 0.5, 0.7, 0.9])
    np.testing.assert_allclose((y[:, None] <= points).mean(axis=0), exact.cdf(points), atol=0.03)


def test_a_point_fit_finds_the_degrees_of_freedom():
    y = stats.t(4).rvs(400, random_state=1)
    fit = clinfit.fit("y ~ student_t(df, mu, s)\nmu ~ 1", {"y": y}, method="ml", seed=1)
    assert fit.converged
    assert fit.summary()["estimate"][1] == pytest.approx(stats.t.fit(y)[0], rel=1e-3)
