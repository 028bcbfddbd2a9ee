import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

import clinfit

RNG = np.random.default_rng(3)
ID, X, Z = np.repeat(np.arange(30), 4), RNG.uniform(1, 3, 120), RNG.normal(size=120)
ARM = RNG.integers(3, size=120)
DATA = {"ID": ID, "x": X, "z": Z, "arm": ARM, "y": RNG.poisson(4 * X**0.8 * RNG.lognormal(0, 0.15, 30)[ID])}


def fit(model, **options):
    return clinfit.fit(model, DATA, **{"method": "ml", "seed": 1, "threads": 1, "draws": 10} | options)


def counts(terms, **options):
    return fit(f"y ~ poisson(mu)\nlog(mu) ~ {terms}", **options)


def glm(*columns, **options):
    return sm.GLM(DATA["y"], np.c_[np.ones(120), *columns], sm.families.Poisson(), **options).fit().llf


@pytest.mark.parametrize(
    ("small", "large", "gain", "df"),
    [
        ("x", "z + x + arm", glm(X, Z, ARM) - glm(X), 2),
        ("arm", "factor(arm)", glm(ARM == 1, ARM == 2) - glm(ARM), 1),
        ("offset(0.75*log(x/2))", "log(x)", glm(np.log(X)) - glm(offset=0.75 * np.log(X)), 1),
    ],
)
def test_nested_regressions_however_they_are_spelt(small, large, gain, df):
    test = clinfit.compare({"large": counts(large), "small": counts(small)}).to_dict()["likelihood_ratio"]
    assert (test["smaller"], test["df"], test["on_bound"]) == ("small", df, [])
    assert [test["statistic"], test["p"]] == pytest.approx([2 * gain, stats.chi2(df).sf(2 * gain)], rel=1e-5)


@pytest.mark.parametrize(
    ("small", "large"),
    [
        ("y ~ poisson(mu)\nlog(mu) ~ x", "y ~ poisson(mu)\nlog(mu) ~ log(x) + z"),
        ("y ~ poisson(mu)\nlog(mu) ~ x", "y ~ poisson(mu)\nmu ~ x + z"),
        ("y ~ mu\nmu ~ x", "y ~ student_t(4, mu, sigma)\nmu ~ x + z"),
        ("y ~ mu\nmu ~ 1 + (1 | ID)", "y ~ mu\nmu ~ x + z"),
        ("y ~ mu\nmu ~ x", "y ~ mu\nmu ~ x + z + arm\nfix mu[z] = 1"),
        ("y ~ mu\nmu ~ x", "y ~ mu\nmu ~ x + z + (1 | ID)\nfix sd(mu|ID) = 1"),
        ("y ~ mu\nmu ~ x", "y ~ mu\nmu ~ x + z\nprior mu[z] ~ uniform(1, 2)"),
    ],
)
def test_models_that_are_not_nested_get_no_test(small, large):
    report = clinfit.compare(fit(small), fit(large)).to_dict()
    assert "likelihood_ratio" not in report
    assert "no likelihood-ratio test" in report["remarks"][-1]


def test_a_variance_on_its_bound_halves_p():
    result = clinfit.compare(counts("log(x)"), counts("log(x) + (1 | ID)"))
    test = result.to_dict()["likelihood_ratio"]
    assert test["on_bound"] == ["sd(mu|ID)"]
    assert test["p_at_bound"] == pytest.approx(stats.chi2(1).sf(test["statistic"]) / 2)
    assert "makes p too large" in repr(result)


def test_an_error_model_inside_another_and_a_parameter_that_loses_its_meaning():
    plain = fit("y ~ a*x\na ~ 1")
    combined = clinfit.compare(plain, fit("y ~ combined(a*x, add, prop)\na ~ 1")).to_dict()["likelihood_ratio"]
    assert (combined["df"], combined["on_bound"]) == (1, ["prop"])
    curved = clinfit.compare(plain, fit("y ~ a*x + b*exp(k*z)\na + b + k ~ 1")).to_dict()["likelihood_ratio"]
    assert curved["without_meaning"] == ["k"]


def test_a_larger_model_that_fits_worse_gets_no_p():
    model = "y ~ a + b*sin(w*x)\na + b + w ~ 1\nstart w = 40"
    result = clinfit.compare(fit(model, set={"w": 2}), fit(model, starts=1))
    assert result.to_dict()["likelihood_ratio"]["p"] is None
    assert "not at its best optimum" in result.doubts[0]


def test_each_of_several_fits_is_tested_against_the_next_smaller():
    fits = {terms: counts(terms) for terms in ("1", "x", "x + z")}
    tests = clinfit.compare(fits).to_dict()["likelihood_ratios"]
    assert [(test["smaller"], test["larger"]) for test in tests] == [("1", "x"), ("x", "x + z")]


def test_only_a_fit_that_no_test_reaches_is_called_hard_to_tell_apart():
    fits = {terms: counts(terms) for terms in ("log(x)", "log(x) + z", "x")}
    verdict = clinfit.compare(fits).to_dict()["remarks"][0]
    assert "do not clearly tell it from `x`:" in verdict


def test_collinear_columns_are_not_counted_as_degrees_of_freedom():
    result = clinfit.compare([counts("x"), counts("x + z + I(x + z)")]).to_dict()
    assert "likelihood_ratio" not in result
    assert "the degrees of freedom are unknown" in result["remarks"][-1]


def test_case_weights_count_in_a_comparison():
    rng = np.random.default_rng(0)
    rows = {"y": rng.lognormal(2, 0.3, 30), "w": rng.integers(1, 4, 30)}
    logged, lognormal, unweighted = (
        clinfit.fit(f"{text}\nm ~ 1", rows, method="ml")
        for text in ("log(y) ~ normal(m, s)\nweight(y) = w", "y ~ lognormal(m, s)\nweight(y) = w", "y ~ normal(m, s)")
    )
    cases = np.repeat(rows["y"], rows["w"])
    aic = 4 - 2 * stats.lognorm.logpdf(cases, *stats.lognorm.fit(cases, floc=0)).sum()
    assert clinfit.compare(logged, lognormal).summary()["aic"].to_list() == pytest.approx([aic, aic])
    with pytest.raises(clinfit.ClinfitError, match="weigh their rows differently"):
        clinfit.compare(lognormal, unweighted)


def test_no_winner_is_announced_between_approximations():
    fits = [fit("y ~ normal(mu, s)\nlog(mu) ~ x + (1 | ID)", method=method) for method in ("fo", "focei")]
    assert "by the same method" in clinfit.compare(fits).to_dict()["remarks"][0]
