"""Predictors with blanks, against the closed forms of linear models."""

import numpy as np
import pytest
from scipy import optimize, stats

import clinfit
from clinfit.support.errors import ClinfitError

RNG = np.random.default_rng(2)
X = RNG.normal(50, 10, 80)
Y = 1 + 0.2 * X + RNG.normal(size=80)
IS_BLANK = RNG.random(80) < np.where(Y > 11, 0.6, 0.1)  # so the complete rows alone would mislead
ROWS = {"y": Y, "x": np.where(IS_BLANK, np.nan, X)}
BY_ROW = "y ~ x\nmissing x ~ normal(m, s)"
NAMES = ("mu", "mu[x]", "sigma", "m", "s")


def log_likelihood(values):
    a, b, sigma, m, s = values
    complete = stats.norm(a + b * X, sigma).logpdf(Y) + stats.norm(m, s).logpdf(X)
    return np.where(IS_BLANK, stats.norm(a + b * m, np.hypot(sigma, b * s)).logpdf(Y), complete).sum()


@pytest.fixture(scope="module")
def best():
    options = {"xatol": 1e-7, "fatol": 1e-10, "maxiter": 5000}
    return optimize.minimize(lambda x: -log_likelihood(x), [1, 0.2, 1, 50, 10], method="Nelder-Mead", options=options).x


@pytest.mark.parametrize(("method", "within"), [("ml", 0.01), ("nuts", 0.6)])
def test_a_rows_blank_is_integrated_out_and_no_row_is_lost(best, method, within):
    fit = clinfit.fit(BY_ROW, ROWS, method=method, seed=1)
    rows = fit.fitted.summary.parameters
    assert fit.converged
    assert fit.to_dict()["rows"] == 80
    assert [abs(rows[name].estimate - value) / rows[name].se for name, value in zip(NAMES, best, strict=True)] == (
        pytest.approx([0] * 5, abs=within)
    )
    a, b, sigma, m, s = best
    expected = m + b * s**2 / (sigma**2 + (b * s) ** 2) * (Y - a - b * m)
    np.testing.assert_allclose(fit.imputed()["mean"], expected[IS_BLANK], atol=0.7)


def test_a_new_rows_blank_is_drawn_afresh_even_from_a_saved_fit(best, tmp_path):
    clinfit.fit(BY_ROW, ROWS, method="ml", seed=1, out=tmp_path / "fit.nc")
    a, b, _, m, s = best
    own, new = clinfit.predict(tmp_path / "fit.nc"), clinfit.predict(tmp_path / "fit.nc", {"x": ROWS["x"]})
    np.testing.assert_allclose(new["estimate"], a + b * np.where(IS_BLANK, m, X), atol=0.02)
    assert (new["upper"] - new["lower"]).filter(IS_BLANK).mean() == pytest.approx(2 * 1.96 * b * s, rel=0.1)
    assert np.corrcoef(own["estimate"].filter(IS_BLANK), Y[IS_BLANK])[0, 1] > 0.999


def test_a_subjects_value_counts_once_and_may_follow_another_with_blanks():
    sex, weight = ["F", "M", None, "M", None], np.array([60, np.nan, 75, 80, np.nan])
    y = np.array([[4.1, 4.6], [5.5, 5.0], [4.9, 5.4], [5.2, 5.8], [3.8, 4.4]])
    data = {"ID": np.repeat(np.arange(5), 2), "y": y.ravel(), "sex": np.repeat(sex, 2).tolist()}
    data["wt"] = np.column_stack([np.full(5, np.nan), weight]).ravel()  # given on one row alone
    model = "y ~ log(wt) + sex + (1 | ID)\nmissing wt ~ lognormal(m, s) | ID\nm ~ sex\nmissing sex ~ bernoulli(p) | ID"
    values = {"mu": 0.2, "mu[log(wt)]": 1, "mu[sex=M]": 0.7, "sd(mu|ID)": 0.3, "sigma": 0.4}
    values |= {"m": 4.1, "m[sex=M]": 0.2, "s": 0.15, "p": 0.4}

    def joint(subject, is_male):
        centre, known = 4.1 + 0.2 * is_male, not np.isnan(weight[subject])
        mean = 0.2 + 0.7 * is_male + (np.log(weight[subject]) if known else centre)
        covariance = 0.3**2 + (0 if known else 0.15**2) + 0.4**2 * np.eye(2)
        of_weight = stats.lognorm(0.15, scale=np.exp(centre)).pdf(weight[subject]) if known else 1
        return (0.4 if is_male else 0.6) * of_weight * stats.multivariate_normal([mean] * 2, covariance).pdf(y[subject])

    totals = [sum(joint(i, k) for k, label in enumerate("FM") if given in (label, None)) for i, given in enumerate(sex)]
    found = clinfit.fit(model, data, method="ml", evaluate=True, set=values).to_dict()
    assert found["loglik"] == pytest.approx(np.log(totals).sum())
    assert {level: chances["M"] for level, chances in found["classes"]["sex"].items()} == pytest.approx(
        {"2": joint(2, 1) / totals[2], "4": joint(4, 1) / totals[4]}
    )


def test_a_likelihood_that_counts_a_predictor_is_compared_only_with_its_like(tmp_path):
    full, without = (clinfit.fit(model, ROWS, method="ml", seed=1) for model in (BY_ROW, "y ~ 1"))
    with pytest.raises(ClinfitError, match="same `missing` lines"):
        clinfit.compare(full, without)
    clinfit.fit("y ~ 1\nmissing x ~ normal(m, s)", ROWS, method="ml", seed=1, out=tmp_path / "alike.nc")
    assert clinfit.compare(full, tmp_path / "alike.nc").to_dict()["likelihood_ratio"]["df"] == 1


@pytest.mark.parametrize(
    ("lines", "says"),
    [
        ("y ~ x", "the value is missing.*`missing x ~"),
        ("y ~ x\nmissing x ~ gamma(a, b)", "Write `missing COLUMN"),
        ("y ~ x\nmissing z ~ normal(m, s)", "must be a column"),
        ("y ~ x\nmissing x ~ bernoulli(p)", "is for 2 values"),
        ("y ~ x\nmissing x ~ normal(m, s) | g", "has another value too"),
        ("y ~ x\nmissing x ~ normal(m, s)\nmissing y ~ normal(a, b)", "is for a predictor"),
        ("y ~ x\nmissing x ~ normal(m, s)\nm ~ y", "cannot depend on the response"),
        ("y ~ x\nmissing x ~ normal(m, s)\nmissing empty ~ normal(a, b)", "has no values"),
    ],
)
def test_what_cannot_be_imputed_is_refused(lines, says):
    with pytest.raises(ClinfitError, match=says):
        clinfit.fit(lines, ROWS | {"g": np.arange(80) // 2, "empty": np.full(80, np.nan)}, method="ml")


def test_a_patients_blank_category_is_weighed_by_the_levels():
    model = "DV ~ lognormal(log(pk(cl=CL, v=30)), 0.3)\nlog(CL) ~ sex\nmissing sex ~ bernoulli(p) | ID"
    study = {
        "ID": [1, 1, 2, 2],
        "TIME": [0, 12] * 2,
        "AMT": [100, 0] * 2,
        "DV": [None, 1, None, 2],
        "sex": list("FFMM"),
    }
    fit = clinfit.fit(model, study, method="ml", evaluate=True, set={"CL": 3, "CL[sex=M]": -1, "p": 0.5})
    patient = {"TIME": [0, 12], "AMT": [100, 0], "DV": [None, 1.6], "sex": [None, None]}
    advice = clinfit.dose(fit, patient, target="trough=1:3", doses="100", intervals="12", seed=1).to_dict()
    clearances = 3 * np.exp([0, -1])
    weights = stats.norm(np.log(100 / 30) - 0.4 * clearances, 0.3).pdf(np.log(1.6))
    assert advice["patient"]["CL"]["mean"] == pytest.approx(weights @ clearances / weights.sum(), abs=0.06)


def test_a_rows_category_is_its_own_within_a_subject():
    rng = np.random.default_rng(0)
    fed, subject = rng.integers(2, size=90), np.repeat(np.arange(15), 6)
    y = 3 * fed + rng.normal(0, 0.5, 15)[subject] + rng.normal(0, 0.3, 90)
    data = {"ID": subject, "y": y, "fed": np.where(np.arange(90) % 6 == 2, np.nan, fed)}
    fit = clinfit.fit("y ~ fed + (1 | ID)\nmissing fed ~ bernoulli(p)", data, draws=200, max_draws=200, seed=1)
    assert fit.draws["mu[fed]"].mean() == pytest.approx(3, abs=0.2)
    assert fit.draws["sigma"].mean() == pytest.approx(0.3, abs=0.07)
    np.testing.assert_allclose([each["1"] for each in fit.to_dict()["classes"]["fed"].values()], fed[2::6], atol=0.02)
