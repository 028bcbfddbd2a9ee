import numpy as np
import polars as pl
import pytest
from engine_shortcuts import row_log_likelihood
from scipy import special, stats

import clinfit

COUNTS, AMOUNTS = np.array([0.0, 1, 2, 5, 40, 300]), np.array([0, 1e-3, 0.5, 2, 30, 1e4])
POISSON, NEGATIVE, LOGNORMAL = stats.poisson(2.5), stats.nbinom(1.5, 1.5 / 4), stats.lognorm(0.5, scale=np.e)
LOG_03, LOG_07 = np.log([0.3, 0.7])


def inflated(part):
    def log_density(y):
        return np.logaddexp(np.where(y == 0, LOG_03, -np.inf), LOG_07 + part.logpmf(y))

    return log_density, lambda y: 0.7 * part.sf(y)


def hurdle(part):
    log_density = part.logpmf if hasattr(part.dist, "pmf") else part.logpdf
    return (
        lambda y: np.where(y == 0, LOG_03, LOG_07 + log_density(y) - part.logsf(0)),
        lambda y: 0.7 * part.sf(y) / part.sf(0),
    )


def mixed(first, second):
    ours, theirs = (part.logpmf if hasattr(part.dist, "pmf") else part.logpdf for part in (first, second))
    return (
        lambda y: np.logaddexp(LOG_03 + ours(y), LOG_07 + theirs(y)),
        lambda y: 0.3 * first.sf(y) + 0.7 * second.sf(y),
    )


CASES = {
    "zero_inflated(p, poisson(2.5))": (COUNTS, *inflated(POISSON)),
    "zero_inflated(p, neg_binomial(2.5, 1.5))": (COUNTS, *inflated(NEGATIVE)),
    "hurdle(p, poisson(0.05))": (COUNTS[:4], *hurdle(stats.poisson(0.05))),
    "hurdle(p, neg_binomial(2.5, 1.5))": (COUNTS, *hurdle(NEGATIVE)),
    "hurdle(p, lognormal(1, 0.5))": (AMOUNTS, *hurdle(LOGNORMAL)),
    "mixture(p, poisson(2.5), binomial(5, 0.5))": (COUNTS, *mixed(POISSON, stats.binom(5, 0.5))),
    "mixture(p, normal(0, 1), lognormal(1, 0.5))": (np.append(AMOUNTS, -60), *mixed(stats.norm(), LOGNORMAL)),
}


@pytest.mark.parametrize("law", CASES)
def test_densities_tails_and_draws_agree_with_scipy(law):
    values, log_density, above = CASES[law]
    model, limits = f"y ~ {law}\nlogit(p) ~ 1", values[1:4]
    step = int(values is not AMOUNTS and "normal" not in law)  # a count's limit is included
    rows = {"y": [*values, *limits, *limits], "side": [0] * len(values) + [1] * 3 + [2] * 3}
    found = row_log_likelihood(f"{model}\ncensor y above side == 1\ncensor y below side == 2", rows, p=0.3)
    expected = [*log_density(values), *np.log(above(limits - step)), *np.log1p(-above(limits))]
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-14)

    drawn = clinfit.simulate(model, {"row": np.arange(40_000)}, set={"p": 0.3}, seed=1)
    y = drawn["y"].to_numpy()
    np.testing.assert_allclose((y[:, None] > values).mean(axis=0), above(values), atol=0.01)
    assert drawn["PRED"][0] == pytest.approx(y.mean(), rel=0.03)


@pytest.mark.parametrize(("link", "latent"), [("logit", stats.logistic), ("probit", stats.norm)])
def test_ordered_categories_agree_with_scipy_far_out(link, latent):
    cuts, model = np.array([-np.inf, -1, 0.5, 2, np.inf]), f"y ~ ordinal(b*x, link={link}, levels=0:3)\nb ~ 1"
    x, y = (grid.ravel() for grid in np.meshgrid([-200, -1, 0.3, 200], np.arange(4)))
    values = {"b": 1, "cut[1]": -1, "cut[2]": 0.5, "cut[3]": 2}
    ends = np.sort(np.where(x > 0, 1, -1) * (cuts[[y + 1, y]] - x), axis=0)  # in the lower tail, by symmetry
    expected = special.logsumexp(latent.logcdf(ends), axis=0, b=[[-1], [1]])
    np.testing.assert_allclose(row_log_likelihood(model, {"x": x, "y": y}, **values), expected, rtol=1e-9, atol=1e-15)

    drawn = clinfit.simulate(model, {"x": np.full(40_000, 0.3)}, set=values, seed=1)["y"].to_numpy().astype(int)
    np.testing.assert_allclose(np.bincount(drawn) / 40_000, np.diff(latent.cdf(cuts - 0.3)), atol=0.01)


def estimates(fit):
    return {name: row.get("median", row.get("estimate")) for name, row in fit.to_dict()["parameters"].items()}


def graded(rows=300):
    rng = np.random.default_rng(3)
    year, arm = rng.uniform(1990, 2020, rows), rng.choice(["a", "b"], rows)
    grade = np.digitize(0.1 * (year - 2005) + (arm == "b") + rng.logistic(size=rows), [-0.5, 1.5])
    return pl.DataFrame({"year": year, "arm": arm, "grade": grade, "word": np.take(["none", "mild", "severe"], grade)})


def test_an_ordinal_fit_is_the_same_in_words_and_about_any_origin():
    data = graded().with_columns(since=pl.col("year") - 2005)
    numbered = clinfit.fit("grade ~ ordinal(eta)\neta ~ since + arm", data, seed=1)
    worded = clinfit.fit('word ~ ordinal(eta, levels=c("none", "mild", "severe"))\neta ~ year + arm', data, seed=1)
    assert numbered.converged
    assert worded.converged
    ours, theirs = estimates(worded), estimates(numbered)
    assert list(ours) == ["eta[year]", "eta[arm=b]", "cut[1]", "cut[2]"]
    assert ours["eta[year]"] == pytest.approx(theirs["eta[since]"], rel=0.02)
    assert ours["cut[1]"] - 2005 * ours["eta[year]"] == pytest.approx(theirs["cut[1]"], abs=0.03)


def test_text_is_ordered_only_on_purpose():
    data, model = graded(), "word ~ ordinal(eta)\neta ~ arm"
    expected = estimates(clinfit.fit(model, data.with_columns(word="grade"), method="ml"))
    for alphabetical in (data, data.cast({"word": pl.Enum(["mild", "none", "severe"])})):
        with pytest.raises(clinfit.ClinfitError, match="no order of its own"):
            clinfit.fit(model, alphabetical, method="ml")
    numbered = data.with_columns(word=pl.format("stage {}", pl.col("grade") + 9))
    for ordered in (data.cast({"word": pl.Enum(["none", "mild", "severe"])}), numbered):
        assert estimates(clinfit.fit(model, ordered, method="ml")) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        ('word ~ ordinal(eta, levels=c("none", "mild"))\neta ~ arm', "not one of the model's categories"),
        ("grade ~ ordinal(year)", "no parameter in it"),
        ("grade ~ ordinal(eta)\neta ~ arm\nfix cut[1] = 1\nfix cut[2] = 0", "must be below"),
        ("grade ~ hurdle(p, normal(mu, s))\nlogit(p) + mu ~ 1", "a count or a positive amount"),
        ("grade ~ mixture(p, normal(mu, s), poisson(1))\nlogit(p) + mu ~ 1", "cannot be mixed"),
        ("grade ~ hurdle(p, poisson(1), upper=5)\nlogit(p) ~ 1", "cannot be truncated"),
    ],
)
def test_misuse_is_refused(model, reason):
    with pytest.raises(clinfit.ClinfitError, match=reason):
        clinfit.fit(model, graded(), method="ml")


def test_an_end_category_with_no_rows_has_no_point_estimate():
    fit = clinfit.fit("grade ~ ordinal(eta, levels=0:3)\neta ~ arm", graded(), method="ml")
    assert any("`grade` is never 3" in doubt for doubt in fit.doubts)


@pytest.mark.parametrize("grades", [["0", "2"], ["0.5", "1.5"]])
def test_grades_share_a_column_with_levels_and_doses(grades):
    model = "DV[DVID == 1] ~ normal(C, 1)\nDV[DVID == 2] ~ ordinal(C)\nC = pk(cl=CL, v=10)\nlog(CL) ~ 1"
    rows = {"ID": [1] * 5, "TIME": [0, 1, 1, 2, 2], "AMT": [10, 0, 0, 0, 0], "DVID": [2, 1, 2, 1, 2]}
    rows |= {"DV": ["-99" if grades[0] == "0" else "0", "0.7", grades[1], "<0.1", grades[0]]}
    first, second = np.exp([-0.1, -0.2])
    expected = [0, stats.norm.logpdf(0.7, first), special.log_expit(first - 0.4)]
    expected += [stats.norm.logcdf(0.1, second), special.log_expit(0.4 - second)]
    np.testing.assert_allclose(row_log_likelihood(model, rows, **{"CL": 1, "cut[1]": 0.4}), expected)


def by_expectation_maximisation(y, means):
    weights, sds = np.full(2, 0.5), np.ones(2)
    for _ in range(500):
        shares = weights * stats.norm.pdf(y[:, None], means, sds)
        shares /= shares.sum(axis=1, keepdims=True)
        weights, means = shares.mean(axis=0), y @ shares / shares.sum(axis=0)
        sds = np.sqrt((shares * (y[:, None] - means) ** 2).sum(axis=0) / shares.sum(axis=0))
    return {"m1": means[0], "m2": means[1], "w": weights[0], "s1": sds[0], "s2": sds[1]}


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_mixture_of_tied_values_keeps_its_labels_and_does_not_collapse(seed):
    rng = np.random.default_rng(4)
    y = np.round(rng.normal(np.repeat([-1004, -1000], [50, 30]), 1))
    model = "y ~ mixture(w, normal(m1, s1), normal(m2, s2))\nm1 + m2 + logit(w) ~ 1"
    expected = by_expectation_maximisation(y, np.array([-1004, -1000]))
    assert estimates(clinfit.fit(model, {"y": y}, method="ml", seed=seed)) == pytest.approx(expected, abs=1e-3)
    assert estimates(clinfit.fit(model, {"y": y}, seed=seed)) == pytest.approx(expected, abs=0.15)


def test_components_are_ordered_by_what_moves_their_centres():
    y = np.random.default_rng(5).gamma(7, np.repeat([10, 1], [100, 60]))
    model = "y ~ mixture(w, gamma(k1, k1/a), gamma(k2, k2/b))\nlog(a) + log(b) + log(k1) + log(k2) + logit(w) ~ 1"
    found = estimates(clinfit.fit(model, {"y": y}, method="ml", seed=1))
    assert [found["a"], found["b"]] == pytest.approx([y[100:].mean(), y[:100].mean()], rel=0.03)


def test_a_point_fit_orders_centres_when_its_best_has_a_small_cluster_in_a_tail():
    def normal(count, mean, sd):
        return stats.norm.ppf((np.arange(count) + 0.5) / count, mean, sd)

    y = np.concatenate([normal(7, 9.7, 0.4), normal(72, 21.4, 2.2), normal(3, 33, 0.9)])
    model = "y ~ mixture(w, normal(m1, s1), normal(m2, s2))\nm1 + m2 + logit(w) ~ 1"
    expected = by_expectation_maximisation(y, np.array([9.7, 21.4]))
    assert estimates(clinfit.fit(model, {"y": y}, method="ml", seed=1)) == pytest.approx(expected, abs=1e-3)
