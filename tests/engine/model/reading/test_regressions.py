import numpy as np
import polars as pl
import pytest

import clinfit
from clinfit.language import expand_terms, parse_expression


def table():
    rng = np.random.default_rng(2)
    group, x = np.repeat(np.arange(12), 5), rng.normal(size=60)
    y = 2 + 0.5 * x + rng.normal(size=12)[group] + rng.normal(0, 0.5, 60)
    columns = {"g": group, "x": x, "z": rng.normal(size=60), "y": y, "w": rng.integers(0, 4, 60)}
    return pl.DataFrame(columns | {"count": rng.poisson(np.exp(y / 2))})


def rows_of(fit):
    return {name: (row["estimate"], row["se"]) for name, row in fit.to_dict()["parameters"].items()}


@pytest.mark.parametrize(
    ("written", "labels"),
    [
        ("(a + b + c)^2", "a b c a:b a:c b:c"),
        ("(a + b + c)^9 - a:b", "a b c a:c b:c a:b:c"),
        ("a*b - a:b", "a b"),
        ("a*b - b:a - 1 + c", "a b c"),
        ("a/b", "a a:b"),
        ("a/(b + c)", "a a:b a:c"),
        ("(a + b)/c", "a b a:b:c"),
        ("a/b/c", "a a:b a:b:c"),
        ("c:(a*b - a)", "c:b c:a:b"),
    ],
)
def test_terms_expand_as_in_r(written, labels):
    terms = expand_terms(parse_expression(written)).terms
    assert [":".join(variable.label for variable in term) for term in terms] == labels.split()


def test_a_plain_regression_is_least_squares(tmp_path):
    data = table()
    design = np.column_stack([np.ones(60), data["x"], data["z"], data["x"] * data["z"]])
    expected = np.linalg.lstsq(design, data["y"].to_numpy())[0]
    clinfit.fit("y ~ x*z", data, method="least-squares", out=tmp_path / "fit.nc")
    fit = clinfit.load(tmp_path / "fit.nc")
    assert list(rows_of(fit)) == ["mu", "mu[x]", "mu[z]", "mu[x:z]", "sigma"]
    np.testing.assert_allclose(fit.predict(data.drop("y"))["estimate"], design @ expected, rtol=1e-6)


def test_given_values_make_a_curve_and_name_a_regressions_coefficients():
    rows = {"x": [1.0, 2.0]}
    assert clinfit.simulate("y ~ a*x", rows, set={"a": 3})["PRED"].to_list() == [3, 6]
    assert clinfit.simulate("y ~ 3*x", rows)["PRED"].to_list() == [3, 6]
    assert clinfit.simulate("y ~ x", rows, set={"mu": 1, "mu[x]": 2})["PRED"].to_list() == [3, 5]


@pytest.mark.parametrize(
    ("model", "method"),
    [("y ~ x", "least-squares"), ("y ~ x + (1 | g)", "ml"), ("count ~ poisson(mu)\nlog(mu) ~ x", "ml")],
)
def test_a_weight_counts_its_row_that_many_times(model, method):
    data = table()
    weighted = clinfit.fit(f"{model}\nweight({model.split()[0]}) = w", data, method=method, seed=1)
    repeated = clinfit.fit(model, data[np.repeat(np.arange(60), data["w"])], method=method, seed=1)
    np.testing.assert_allclose(list(rows_of(weighted).values()), list(rows_of(repeated).values()), rtol=2e-3)
    assert weighted.to_dict()["bic"] == pytest.approx(repeated.to_dict()["bic"], abs=1e-4)
    assert len(weighted.predict(data.drop("w"), typical=True)) == 60


def test_a_contrast_counts_the_weights_and_a_study_refuses_them():
    data, model = table(), "count ~ poisson(mu)\nlog(mu) ~ x + z"
    weighted = clinfit.fit(f"{model}\nweight(count) = w", data, method="ml", seed=1)
    repeated = clinfit.fit(model, data[np.repeat(np.arange(60), data["w"])], method="ml", seed=1)
    ours, theirs = (clinfit.contrast(fit, compare="x=1/0").to_dict()["difference"] for fit in (weighted, repeated))
    assert ours["estimate"] == pytest.approx(theirs["estimate"], rel=1e-5)
    with pytest.raises(clinfit.ClinfitError, match="in place of the weights"):
        clinfit.study(weighted, data, replicates=2)


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        ("y ~ x - z", "I(x - z)"),
        ("y ~ x + x^2", "I(x^2)"),
        ("y ~ x^2 + (1 | g)", "I(x^2)"),
        ("y ~ a*exp(-k*x)", "`a` is neither a column"),
        ("y ~ mu", "`mu` is neither a column"),
        ("count ~ poisson(1 + x)", "no parameter in it"),
        ("y[x > 0] ~ x\ny[x <= 0] ~ z", "that name is taken"),
        ("y ~ s(x)", "rcs(x, 4)"),
        ("y ~ z + s(x)", "rcs(x, 4)"),
        ("y ~ cumulative(eta)\neta ~ x", "ordinal(eta)"),
        ("count ~ zero_inflated_poisson(mu, zi)", "zero_inflated(zi, poisson(mu))"),
        ("y | weights(w) ~ x", "weight(y) = w"),
        ("y | cens(w) ~ x", "censor y above"),
        ("y ~ mi(x)", "missing x ~"),
        ("cbind(count, w) ~ x", "binomial(n, p)"),
        ("y ~ coxph(x)", "Surv(time, event)"),
        ("y ~ x\nweight(y) = z", "must be 0 or more"),
        ("y ~ x\nweight(z) = w", "not a response"),
    ],
)
def test_what_another_tool_would_take_gets_the_spelling_here(model, advice):
    with pytest.raises(clinfit.ClinfitError) as refusal:
        clinfit.fit(model, table(), method="ml")
    assert advice in str(refusal.value)
