"""`contrast` where it meets events, weights, blanks, classes and earlier rows, against closed forms."""

import numpy as np
import pytest
from made_fits import made_fit
from scipy import special

import clinfit

RNG, ROWS = np.random.default_rng(8), np.arange(120)
X, Z, W = ROWS % 2, RNG.normal(size=120), 1 + ROWS % 5
TIME = RNG.exponential(np.exp(-0.5 * X - 0.4 * Z))
DATA = {"x": X, "z": Z, "w": W, "years": TIME, "cause": RNG.integers(0, 3, 120), "entry": TIME * (ROWS % 3) / 4}
HAZARD = "log(rate) ~ x + z"


def fitted(model, data=DATA):
    fit = clinfit.fit(model, data, method="ml", seed=1)
    summary = fit.summary()
    return fit, dict(zip(summary["parameter"], summary["estimate"], strict=True))


def rates(found, x):
    return found["rate"] * np.exp(found["rate[x]"] * x + found["rate[z]"] * Z)


def test_an_event_gives_the_weighted_mean_risk_from_the_earliest_entry():
    fit, found = fitted(f"Surv(entry, years, cause > 0) ~ exponential(rate)\n{HAZARD}\nweight(cause) = w")
    result = fit.contrast("x=1/0", time=0.3, over="z > 0").to_dict()
    test, reference = (np.average(-np.expm1(-0.3 * rates(found, x)), weights=W * (Z > 0)) for x in (1, 0))
    assert result["difference"]["estimate"] == pytest.approx(test - reference, rel=1e-5)
    assert (result["rows"], result["cases"]) == ((Z > 0).sum(), W[Z > 0].sum())
    definition = fit.contrast("x=1/0", response="rate").to_dict()
    assert definition["test"]["estimate"] == pytest.approx(np.average(rates(found, 1), weights=W), rel=1e-5)
    with pytest.raises(clinfit.ClinfitError, match="--time"):
        fit.contrast("x=1/0")


def test_a_competing_event_gives_its_cumulative_incidence():
    lines = "Surv(years, cause == 1) ~ exponential(rate)\nSurv(years, cause == 2) ~ exponential(other)"
    fit, found = fitted(f"{lines}\n{HAZARD}\nlog(other) ~ 1")
    total = rates(found, 1) + found["other"]
    result = fit.contrast("x=1/0", time=2, response=2).to_dict()
    assert result["test"]["estimate"] == pytest.approx((found["other"] / total * -np.expm1(-2 * total)).mean(), 1e-5)


def test_a_dose_drives_a_hazard():
    doses = {"ID": np.repeat(ROWS, 2), "TIME": np.column_stack([0 * TIME, TIME]).ravel()}
    doses |= {"AMT": np.column_stack([1 + X, 0 * X]).ravel(), "died": np.tile([np.nan, 1], 120)}
    fit, found = fitted("Surv(TIME, died) ~ hazard(h*pk(cl=0.2, v=1))\nlog(h) ~ 1", doses)
    area = 3 * -np.expm1(-0.2 * 0.5) / 0.2
    result = fit.contrast("AMT=3/1", time=0.5).to_dict()
    assert result["test"]["estimate"] == pytest.approx(-np.expm1(-found["h"] * area), rel=1e-5)


def test_another_columns_blanks_keep_their_values():
    weight = Z + 2 * X
    data = {"x": X, "weight": np.where(ROWS % 3 == 0, np.nan, weight), "y": X + weight + RNG.normal(size=120)}
    fit, found = fitted("y ~ x + weight\nmissing weight ~ normal(m, s)\nm ~ x", data)
    assert fit.contrast("x=1/0").to_dict()["difference"]["estimate"] == pytest.approx(found["mu[x]"], rel=1e-5)


def test_a_class_whose_chance_follows_the_column_is_averaged_over():
    responds = np.random.default_rng(2).random(120) < 0.25 + 0.4 * X
    data = {"ID": ROWS, "x": X, "y": 5 * responds + 0.5 * Z}
    fit, found = fitted("y ~ normal(mu, sigma)\nmu ~ good\nlatent good ~ bernoulli(p) | ID\nlogit(p) ~ x", data)
    change = special.expit(special.logit(found["p"]) + found["p[x]"]) - found["p"]
    assert fit.contrast("x=1/0").to_dict()["difference"]["estimate"] == pytest.approx(change * found["mu[good]"], 1e-5)


def test_previous_reads_the_column_as_it_is_set():
    x = (Z > 0).astype(int)
    y = np.where(ROWS % 7 == 3, np.nan, x + np.roll(x, 1) + TIME)
    fit, found = fitted("y ~ x + previous(x) + previous(y)", {"ID": ROWS // 4, "x": x, "y": y})
    result, later = fit.contrast("x=1/0").to_dict(), (ROWS % 4 > 0)[~np.isnan(y)].mean()
    assert result["difference"]["estimate"] == pytest.approx(found["mu[x]"] + later * found["mu[previous(x)]"], 1e-5)
    assert "Earlier responses" in result["notes"][0]


def test_a_saved_fit_still_knows_whose_times_at_risk_follow_each_other(tmp_path):
    ids = np.append(ROWS, ROWS[:40])  # most subjects have one row
    split = {"ID": ids, "start": np.append(0 * TIME, TIME[:40]), "stop": np.append(TIME, 2 * TIME[:40]), "x": X[ids]}
    split["died"] = (np.arange(160) >= 40).astype(int)
    fit, _ = fitted("Surv(start, stop, died) ~ exponential(rate)\nlog(rate) ~ x", split)
    fit.save(tmp_path / "fit.nc")
    loaded = clinfit.load(tmp_path / "fit.nc")
    assert loaded.contrast("x=1/0", time=1).to_dict()["rows"] == len(loaded.predict(times=1)) == 120


@pytest.mark.parametrize(
    ("law", "mean"),
    [("weibull(0.5, s)", 2), ("hurdle(0.25, weibull(0.5, s))", 1.5), ("lognormal(log(s), 1)", np.exp(0.5))],
)
def test_a_skewed_response_gives_its_mean(law, mean):
    fit = made_fit(f"y ~ {law}\nlog(s) ~ 1 + x", {"x": [0, 1, 2], "y": [1.0, 2.0, 3.0]}, s=1)
    assert fit.contrast(compare="x=1/0").to_dict()["reference"]["median"] == pytest.approx(mean)


def test_a_median_is_not_passed_off_as_a_mean():
    fit = made_fit("y ~ loglogistic(2, s)\nlog(s) ~ 1 + x", {"x": [0, 1, 2], "y": [1.0, 2.0, 3.0]}, s=1)
    assert "not its mean" in fit.contrast(compare="x=1/0").to_dict()["notes"][0]


def test_a_control_streams_logged_level_is_said_to_be_a_median(tmp_path):
    (tmp_path / "data.csv").write_text("1,0,100,0\n1,1,0,0.5\n")
    (tmp_path / "run.mod").write_text(
        "$PROBLEM\n$INPUT ID TIME AMT DV\n$DATA data.csv\n$SUBROUTINE ADVAN1 TRANS2\n$PK\nCL=THETA(1)*EXP(ETA(1))\n"
        "V=50\nS1=V\n$ERROR\nY=LOG(F)+EPS(1)\n$THETA 27\n$OMEGA 0.1\n$SIGMA 1\n"
    )
    assert "not its mean" in clinfit.contrast(tmp_path / "run.mod", compare="AMT=200/100").to_dict()["notes"][0]
