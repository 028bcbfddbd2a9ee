"""The errors and intervals of point fits, against closed forms and statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, stats

import clinfit
from clinfit import ClinfitError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

RNG = np.random.default_rng(7)
X, ID = RNG.normal(size=120), np.repeat(np.arange(40), 3)
DESIGN = sm.add_constant(X)
LINE = {"x": X, "y": 1 + 2 * X + RNG.normal(size=120) * (1 + X**2)}
COUNTS = {"x": X, "y": RNG.poisson(np.exp(1 + 0.4 * X + RNG.normal(0, 0.6, 40)[ID]))}
BALANCED = RNG.normal(5, 1, (40, 1)) + RNG.normal(0, 0.7, (40, 3))
STRAIGHT, POISSON = "y ~ mu\nmu ~ x", "y ~ poisson(mu)\nlog(mu) ~ x"


def fit(model, data, method="ml", **options):
    return clinfit.fit(model, data, method=method, seed=1, threads=1, **options)


def rows(*arguments, **options):
    return fit(*arguments, **options).to_dict()["parameters"]


def ends(row):
    return [row["lower"], row["upper"]]


@pytest.mark.parametrize("method", ["ml", "least-squares"])
def test_a_censored_rate_has_the_error_that_its_events_give(method):
    time = RNG.exponential(8, 30)
    data = {"time": np.minimum(time, 6), "seen": 1 * (time < 6)}
    rate = rows("time ~ exponential(h)\nlog(h) ~ 1\ncensor time above seen == 0", data, method)["h"]
    assert rate["estimate"] == pytest.approx(data["seen"].sum() / data["time"].sum())
    assert rate["se"] == pytest.approx(rate["estimate"] / np.sqrt(data["seen"].sum()), rel=1e-6)


def test_a_link_that_is_not_canonical_gets_the_observed_information():
    y = 1 * (RNG.random(120) < 1 - np.exp(-np.exp(X - 0.5)))
    peer = sm.GLM(y, DESIGN, sm.families.Binomial(sm.families.links.CLogLog())).fit(method="newton")
    found = rows("y ~ bernoulli(1 - exp(-exp(eta)))\neta ~ x", {"x": X, "y": y})
    np.testing.assert_allclose([found["eta"]["se"], found["eta[x]"]["se"]], peer.bse, rtol=1e-5)


def test_ml_leaves_the_noise_at_its_most_likely_value():
    peer, report = sm.OLS(LINE["y"], DESIGN).fit(), fit(STRAIGHT, LINE).to_dict()
    assert report["loglik"] == pytest.approx(peer.llf)
    assert report["objective"] == pytest.approx(-2 * peer.llf - 120 * np.log(2 * np.pi))
    assert report["parameters"]["sigma"]["estimate"] == pytest.approx(np.sqrt(peer.ssr / 120))
    assert report["parameters"]["mu[x]"]["se"] == pytest.approx(peer.bse[1] * np.sqrt(118 / 120), rel=1e-6)


@pytest.mark.parametrize(("sd", "power"), [("sqrt(s)", 0.5), ("1/sqrt(s)", -0.5), ("s^2", 2), ("s^1.5", 1.5)])
def test_least_squares_takes_a_variance_or_a_precision_for_what_it_is(sd, power):
    peer = sm.OLS(LINE["y"], DESIGN).fit()
    report = fit(f"y ~ normal(mu, {sd})\nmu ~ x\nlog(s) ~ 1", LINE, "least-squares").to_dict()
    assert report["parameters"]["s"]["estimate"] ** power == pytest.approx(np.sqrt(peer.scale), rel=1e-5)
    assert report["rss"] == pytest.approx(peer.ssr, rel=1e-5)


@pytest.mark.parametrize("factor", ["ifelse(x > 0, r, 1)", "r^(x > 0)", "(1 + r*x^2)", "(1 + x^2)^r"])
def test_least_squares_corrects_an_sd_and_not_the_ratio_or_exponent_beside_it(factor):
    data = LINE | {"y": 1 + 2 * X + np.cos(np.arange(120) * 2.1) * (0.1 + 0.2 * (X > 0)) * (1 + X**2)}
    model = f"y ~ normal(mu, s*{factor})\nmu ~ x\nlog(s) + log(r) ~ 1"
    likeliest, report = rows(model, data), fit(model, data, "least-squares").to_dict()
    assert report["parameters"]["r"]["estimate"] == pytest.approx(likeliest["r"]["estimate"], rel=1e-4)
    assert report["rss"] == pytest.approx(120 * likeliest["s"]["estimate"] ** 2, rel=1e-4)
    assert report["parameters"]["s"]["estimate"] == pytest.approx(np.sqrt(report["rss"] / 118), rel=1e-4)


@pytest.mark.parametrize("lines", ["logit(p) ~ x", "probit(p) ~ x", "p ~ 1\nlower p = 0.001\nupper p = 0.9"])
def test_a_multiple_of_a_chance_has_an_interval_above_zero(lines):
    data = {"x": X, "y": 1 * np.isin(np.arange(120), [3, 50])}
    row = rows(f"y ~ bernoulli(p)\n{lines}\npercent = 100*p", data)["percent"]
    reach = stats.norm.ppf(0.975) * row["se"] / row["estimate"]
    assert reach > 1
    np.testing.assert_allclose(ends(row), row["estimate"] * np.exp([-reach, reach]))


def test_ml_needs_no_free_curve():
    sigma = rows(STRAIGHT, LINE, set={"mu": 1, "mu[x]": 2})["sigma"]
    wanted = np.sqrt(np.mean((LINE["y"] - 1 - 2 * X) ** 2))
    assert [sigma["estimate"], sigma["se"]] == pytest.approx([wanted, wanted / np.sqrt(240)])


@pytest.mark.parametrize(("method", "kind"), [("ml", "HC0"), ("least-squares", "HC1")])
def test_the_sandwich_of_independent_rows(method, kind):
    wanted = sm.OLS(LINE["y"], DESIGN).fit(cov_type=kind).bse[1]
    assert rows(STRAIGHT, LINE, method, errors="sandwich")["mu[x]"]["se"] == pytest.approx(wanted, rel=1e-5)


def test_the_sandwich_sums_the_scores_of_a_subject():
    clusters = {"groups": ID, "use_correction": False}
    peer = sm.GLM(COUNTS["y"], DESIGN, sm.families.Poisson()).fit(cov_type="cluster", cov_kwds=clusters)
    assert rows(POISSON, COUNTS | {"ID": ID}, errors="sandwich")["mu[x]"]["se"] == pytest.approx(peer.bse[1], rel=1e-5)
    mixed = rows("y ~ mu\nmu ~ 1 + (1 | ID)", {"ID": ID, "y": BALANCED.ravel()}, errors="sandwich")
    within = BALANCED.var(axis=1, ddof=1)
    assert mixed["sigma"]["se"] == pytest.approx(within.std() / np.sqrt(40) / (2 * np.sqrt(within.mean())), rel=0.01)


def test_a_sandwich_of_too_few_subjects_is_not_trusted():
    assert "more subjects than parameters" in fit(STRAIGHT, LINE | {"ID": ID % 3}, errors="sandwich").doubts[0]


def test_the_profile_of_least_squares_is_students_interval():
    found, peer = rows(STRAIGHT, LINE, "least-squares", errors="profile"), sm.OLS(LINE["y"], DESIGN).fit()
    np.testing.assert_allclose([ends(found["mu"]), ends(found["mu[x]"])], peer.conf_int(), rtol=1e-3)


def test_the_profile_of_a_ratio_is_fiellers_interval():
    result = fit("y ~ a + b*x\na + b ~ 1\nratio = a/b", LINE, "least-squares", errors="profile")
    peer = sm.OLS(LINE["y"], DESIGN).fit()
    (a, b), v, t = peer.params, peer.cov_params(), stats.t(118).ppf(0.975)
    wanted = np.sort(np.roots([b**2 - t**2 * v[1, 1], -2 * (a * b - t**2 * v[0, 1]), a**2 - t**2 * v[0, 0]]).real)
    np.testing.assert_allclose(ends(result.to_dict()["parameters"]["ratio"]), wanted, rtol=2e-3)
    with pytest.raises(ClinfitError, match="fit again"):
        result.at_level(0.8)


def one_way_deviance(y, between, within):
    (groups, size), total = y.shape, within**2 + y.shape[1] * between**2
    inside = groups * (size - 1) * np.log(within**2) + ((y - y.mean(axis=1, keepdims=True)) ** 2).sum() / within**2
    return inside + groups * np.log(total) + size * ((y.mean(axis=1) - y.mean()) ** 2).sum() / total


@pytest.mark.parametrize("shrunk", [0, 0.62, 0.9])
def test_the_profile_of_an_sd_reaches_0_where_the_data_allow_it(shrunk):
    y = BALANCED - shrunk * BALANCED.mean(axis=1, keepdims=True)
    sd = rows("y ~ mu\nmu ~ 1 + (1 | ID)", {"ID": ID, "y": y.ravel()}, errors="profile")["sd(mu|ID)"]

    def profile(between):
        return optimize.minimize_scalar(lambda within: one_way_deviance(y, between, within), bounds=(0.1, 3)).fun

    rises = [profile(end) - profile(sd["estimate"]) for end in ends(sd)]
    assert rises[1] == pytest.approx(3.841, abs=0.02)
    assert rises[0] == pytest.approx(3.841, abs=0.02) if not shrunk else (sd["lower"] == 0 and rises[0] < 3.841)


def test_a_collapsed_correlated_block_gets_no_profile_in_place_of_a_wrong_one():
    data = {"ID": ID, "x": np.tile([-1.0, 0, 1], 40), "y": np.tile([1.0, -2, 1], 40) * np.repeat(X[:40], 3)}
    report = fit("y ~ mu\nmu ~ x + (1 + x | ID)", data, errors="profile").to_dict()
    assert ends(report["parameters"]["sd(mu|ID)"]) == [None, None]
    assert "could not be followed" in report["warnings"][-1]


def test_sir_finds_the_skewed_likelihood_of_a_few_counts():
    result = fit("y ~ poisson(mu)\nlog(mu) ~ 1", {"y": [0, 2, 1, 0, 1]}, errors="sir", draws=4000)
    exact = stats.gamma(4, scale=1 / 5)
    np.testing.assert_allclose(ends(result.to_dict()["parameters"]["mu"]), exact.interval(0.95), rtol=0.06)
    np.testing.assert_allclose(ends(result.at_level(0.5).to_dict()["parameters"]["mu"]), exact.interval(0.5), rtol=0.04)


@pytest.mark.parametrize("bounds", ["lower mu = -1000", "upper mu = 1000"])
def test_a_distant_bound_does_not_tilt_sir(bounds):
    y = 0.5 + stats.norm.ppf((np.arange(12) + 0.5) / 12)
    mu = rows(f"y ~ normal(mu, 1)\nmu ~ 1\n{bounds}", {"y": y}, errors="sir", draws=4000)["mu"]
    assert ends(mu) == pytest.approx(stats.norm(0.5, 12**-0.5).interval(0.95), abs=0.03)


@pytest.mark.parametrize("errors", ["profile", "scores"])
def test_weighted_rows_have_the_intervals_of_repeated_ones(errors):
    weights = 1 + np.arange(120) % 7
    repeated = {name: np.repeat(values, weights) for name, values in LINE.items()}
    found = rows(f"{STRAIGHT}\nweight(y) = w", LINE | {"w": weights}, "least-squares", errors=errors)["mu[x]"]
    wanted = rows(STRAIGHT, repeated, "least-squares", errors=errors)["mu[x]"]
    assert ends(found) == pytest.approx(ends(wanted), rel=1e-3)


def test_the_sandwich_of_least_squares_takes_sampling_weights():
    weights = 1 + np.arange(120) % 7
    peer = sm.WLS(LINE["y"], DESIGN, weights).fit(cov_type="HC0")
    found = rows(f"{STRAIGHT}\nweight(y) = w", LINE | {"w": weights}, "least-squares", errors="sandwich")
    assert found["mu[x]"]["se"] == pytest.approx(peer.bse[1], rel=0.01)


def test_an_estimate_on_its_bound_is_a_result_with_a_one_sided_profile():
    result = fit("y ~ bernoulli(p)\nlogit(p) ~ 1", {"y": [1] * 20}, errors="profile")
    assert result.converged
    assert result.diagnostics["at_bound"] == ["p"]
    p = result.to_dict()["parameters"]["p"]
    assert p["se"] is None
    assert ends(p) == pytest.approx([np.exp(-3.8415 / 40), 1], rel=1e-3)


@pytest.mark.parametrize(
    ("model", "y", "names"),
    [
        ("y ~ bernoulli(p)\nlogit(p) ~ x", 1 * (X > 0.3), {"p[x]"}),
        ("y ~ bernoulli(p)\nlogit(p) ~ x + rare", (ID > 3) * RNG.integers(2, size=120), {"p[rare]"}),
        ("y ~ bernoulli(p)\nlogit(p) ~ x + high", 1 * (X + 0.15 * RNG.normal(size=120) > 0), {"p[high]"}),
        ("y ~ poisson(mu)\nlog(mu) ~ x + rare", (ID > 3) * COUNTS["y"], {"mu[rare]"}),
        ("y ~ poisson(mu)\nlog(mu) ~ x + rare + (1 | ID)", (ID > 3) * COUNTS["y"], {"mu[rare]"}),
        ("y ~ exponential(h)\nlog(h) ~ x + rare\ncensor y above rare == 1", RNG.exponential(size=120), {"h[rare]"}),
    ],
)
def test_separation_is_no_estimate(model, y, names):
    result = fit(model, {"ID": ID, "x": X, "rare": 1 * (ID <= 3), "high": 1 * (X > 1.5), "y": y})
    assert "separated" in result.doubts[0]
    assert {name for name in result.diagnostics["separated"] if "[" in name} == names
    assert all(result.to_dict()["parameters"][name]["se"] is None for name in names)


def test_an_estimate_at_a_kink_gets_its_interval_from_the_profile():
    x = np.repeat(np.arange(9.0), 3)
    y = np.maximum(x - 4, 0) + np.tile([-0.4, 0, 0.4], 9) - 0.5 * (x == 4)
    result = fit("y ~ a + b*max(x - c, 0)\na + b + c ~ 1\nstart c = 3.5", {"x": x, "y": y}, "least-squares")
    c = result.to_dict()["parameters"]["c"]
    assert (result.converged, result.diagnostics["at_kink"], c["se"]) == (True, ["c"], None)

    def squares(corner):
        return sm.OLS(y, sm.add_constant(np.maximum(x - corner, 0))).fit().ssr

    wanted = squares(4) * (1 + stats.f(1, 24).ppf(0.95) / 24)
    assert [squares(end) for end in ends(c)] == pytest.approx([wanted, wanted], rel=2e-3)


def test_a_mixed_model_climbs_to_the_top_of_a_kink():
    x, size = np.tile(np.arange(9.0), 10), np.repeat(np.linspace(-1, 1, 10), 9)
    data = {"ID": np.repeat(np.arange(10), 9), "x": x, "y": size + np.maximum(x - 4, 0) + 0.3 * X[:90] - 0.4 * (x == 4)}
    model = "y ~ a + b*max(x - c, 0)\na ~ 1 + (1 | ID)\nb + c ~ 1\nstart c = 3.5"
    result = fit(model, data)
    report = result.to_dict()
    assert (result.converged, result.diagnostics["at_kink"]) == (True, ["c"])
    held = [fit(model, data, set={"c": c}).to_dict()["objective"] for c in (4, *ends(report["parameters"]["c"]))]
    np.testing.assert_allclose(np.subtract(held, report["objective"]), [0, 3.841, 3.841], atol=0.01)


def test_the_end_of_a_range_has_a_one_sided_interval():
    y = np.linspace(0.1, 3, 30)
    top = rows("y ~ uniform(0, b)\nb ~ 1\nstart b = 5", {"y": y})["b"]
    assert ends(top) == pytest.approx([3, 3 * np.exp(3.8415 / 60)], rel=1e-3)


def test_a_parameter_on_which_the_family_gives_no_information_is_still_found():
    y = np.linspace(1.2, 4, 30)
    result = fit("y ~ exponential(h, lower=c)\nlog(h) + c ~ 1\nstart c = 0.5", {"y": y})
    assert result.converged
    assert result.to_dict()["loglik"] == pytest.approx(-30 * (np.log(1.4) + 1), abs=0.01)


def test_a_profile_lets_another_parameter_leave_its_bound():
    x = np.linspace(0, 5, 30)
    y = 1 + 0.03 * x + 0.2 * X[:30]
    found = rows("y ~ a*exp(-k*x)\nlog(a) + log(k) ~ 1\nhalf = log(2)/k", {"x": x, "y": y}, errors="profile")
    least = optimize.minimize_scalar(lambda k: ((y - found["a"]["upper"] * np.exp(-k * x)) ** 2).mean(), bounds=(0, 1))
    assert least.x > 0.01
    assert 30 * np.log(least.fun / y.var()) == pytest.approx(3.841, abs=0.02)
    assert ends(found["half"]) == [pytest.approx(np.log(2) / found["k"]["upper"]), None]


def test_the_bootstrap_says_why_a_resample_failed_and_strata_keep_a_rare_level():
    data, model = LINE | {"rare": 1 * (np.arange(120) < 2)}, STRAIGHT + " + rare"
    report = fit(model, data, bootstrap=100).to_dict()
    lacking = [n + 1 for n in range(100) if np.random.default_rng([1, 2, n]).integers(120, size=120).min() > 1]
    assert report["bootstrap"]["failed"] == [
        {"resample": number, "reason": "the data do not identify `mu[rare]`"} for number in lacking
    ]
    assert "--stratify" in report["warnings"][0]
    assert fit(model, data, bootstrap=100, stratify="rare").to_dict()["bootstrap"]["failures"] == 0


def test_strata_keep_their_sizes():
    arm = 1 * (ID < 20)
    data = {"ID": ID, "arm": arm, "x": X, "y": 10 * arm + BALANCED.ravel()}
    within = np.sqrt(BALANCED.mean(axis=1).reshape(2, 20).var(axis=1).mean() / 40)
    assert rows("y ~ mu\nmu ~ 1", data, bootstrap=400, stratify="arm")["mu"]["se"] == pytest.approx(within, rel=0.12)
    with pytest.raises(ClinfitError, match="changes within this subject"):
        fit("y ~ mu\nmu ~ 1", data, bootstrap=10, stratify="x")


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"errors": "sir", "bootstrap": 10}, "Choose one"),
        ({"errors": "profile", "by": "x"}, "is for one fit"),
        ({"evaluate": True, "errors": "profile"}, "estimates nothing"),
        ({"stratify": "x"}, "give that too"),
        ({"errors": "sandwich", "method": "nuts"}, "--errors goes with"),
    ],
)
def test_options_that_do_not_go_together(options, says):
    with pytest.raises(ClinfitError, match=says):
        fit(STRAIGHT, LINE, **options)


@pytest.mark.parametrize("seed", [0, 2])
def test_separation_is_named_among_group_effects(seed):
    rng, subject = np.random.default_rng(seed), np.repeat(np.arange(50), 4)
    y = (rng.random(200) < 1 / (1 + np.exp(-2 - 1.2 * rng.normal(size=50)[subject]))) | (subject == 0)
    data = {"ID": subject, "z": (subject == 0).astype(int), "y": y.astype(int)}
    found = clinfit.fit("y ~ bernoulli(p)\nlogit(p) ~ z + (1 | ID)", data, method="ml", seed=1).to_dict()["diagnostics"]
    assert found["separated"] == found["unidentified"] == ["p[z]"]
