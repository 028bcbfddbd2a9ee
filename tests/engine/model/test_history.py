"""`previous`, `time_since_dose` and `last_dose`, against loops written out by hand."""

import numpy as np
import polars as pl
import pytest
from engine_shortcuts import Density, prepared_model

import clinfit
from clinfit.support.errors import ClinfitError


def curve(model, table, **values):
    return clinfit.simulate(model, table, set=values, tolerance=1e-9)["PRED"].to_numpy()


@pytest.fixture(scope="module")
def series():
    """Twelve subjects of an autoregression, with their rows interleaved."""
    rng, y = np.random.default_rng(1), np.zeros((20, 12))
    for visit in range(20):
        y[visit] = 1 + 0.6 * y[visit - 1] * (visit > 0) + rng.normal(0, 0.5, 12)
    visit, subject = np.indices(y.shape).reshape(2, -1)
    return pl.DataFrame({"ID": subject, "time": visit, "x": rng.normal(size=y.size), "y": y.ravel()})


def test_a_lagged_response_is_a_term_and_survives_saving(series, tmp_path):
    fit = clinfit.fit("y[time > 0] ~ mu\nmu ~ 1 + previous(y)", series, method="ml")
    y = series["y"].to_numpy().reshape(20, 12)
    slope, intercept = np.polyfit(y[:-1].ravel(), y[1:].ravel(), 1)
    found = fit.to_dict()["parameters"]
    assert [found[name]["estimate"] for name in ("mu", "mu[previous(y)]")] == pytest.approx([intercept, slope], 1e-5)
    fit.save(tmp_path / "fit.nc")
    predicted = clinfit.predict(tmp_path / "fit.nc", series)["estimate"].to_numpy()
    np.testing.assert_allclose(predicted[-228:], intercept + slope * y[:-1].ravel(), rtol=1e-4)
    simulated = clinfit.simulate(fit)  # the baselines stay, and the rest follow from them
    np.testing.assert_array_equal(simulated["y"][:12], y[0])
    np.testing.assert_allclose(simulated["PRED"][12:], intercept + slope * simulated["y"][:-12], rtol=1e-4)


def test_a_blank_is_passed_over_and_first_holds_until_there_is_a_value():
    table = {"ID": [1, 1, 1, 1, 2, 2], "x": [None, 3, None, 5, 7, 8]}
    np.testing.assert_array_equal(curve("y ~ a*previous(x, first=-1)", table, a=1), [-1, -1, 3, 3, -1, 7])


def test_a_dose_row_holds_no_earlier_level():
    table = {"TIME": [0, 1, 2, 3], "AMT": [5, 0, 5, 0], "DV": [0, 4, 0, 6]}
    assert curve("DV ~ 0*pk(cl=1, v=1) + a*previous(DV, first=9)", table, a=1)[[1, 3]].tolist() == [9, 4]


def test_definitions_of_the_table_may_carry_each_other():
    table = {"ID": [1, 1, 1, 1, 2, 2], "x": [1, 2, 3, 4, 5, 6]}
    model = "y ~ a*(u + 100*w)\nu = previous(w, first=1) + x\nw = previous(u)"
    np.testing.assert_array_equal(curve(model, table, a=1), [2, 202, 205, 506, 6, 606])


SMOOTHED = "y ~ level\nlevel = keep*previous(level, first=start) + (1 - keep)*x + gain\nlogit(keep) ~ 1\nstart ~ 1\n"


def test_a_recursion_on_parameters_in_a_plain_table(series):
    found = curve(SMOOTHED + "gain ~ 1", series, keep=0.7, start=2, gain=0.1).reshape(20, 12)
    level = np.full(12, 2.0)
    for x, row in zip(series["x"].to_numpy().reshape(20, 12), found, strict=True):
        level = 0.7 * level + 0.3 * x + 0.1
        np.testing.assert_allclose(row, level)
    Density(prepared_model(SMOOTHED + "gain ~ 1 + (1 | ID)", series)).check_gradient()


def test_a_previous_that_no_row_reaches_is_not_carried(series):
    model = "y ~ b\npart = ifelse(x > 0, up, previous(b))\nb = ifelse(x <= 0, down, part)\nup + down ~ 1"
    assert prepared_model(model, series).model.system is None
    assert prepared_model(model.replace("<= 0", "< -1"), series).model.system.carried


def test_unsorted_rows_are_refused(series):
    with pytest.raises(ClinfitError, match="time goes back"):
        curve("y ~ a*previous(x)", series.reverse(), a=1)


RECORDS = {
    "TIME": [0, 1, 5, 9, 10, 11, 13],
    "EVID": [1, 0, 0, 0, 1, 0, 0],
    "AMT": [10, 0, 0, 0, 30, 0, 0],
    "ADDL": [2, 0, 0, 0, 0, 0, 0],
    "II": [4, 0, 0, 0, 0, 0, 0],
}
SAMPLES = [1, 2, 3, 5, 6]


def test_an_amount_on_the_row_above_and_not_at_a_repeat_between():
    level = curve("DV ~ pk(cl=1, v=V)", RECORDS, V=5)
    found = curve("C = pk(cl=1, v=V)\nDV ~ highest - previous(C)\nhighest = max(C, previous(highest))", RECORDS, V=5)
    np.testing.assert_allclose(found, np.maximum.accumulate(level) - np.append(0, level[:-1]))


def test_the_dose_clock_on_rows():
    found = curve("DV ~ a*time_since_dose + 100*last_dose", RECORDS, a=1)
    assert found[SAMPLES].tolist() == [1001, 1001, 1001, 3001, 3003]


@pytest.mark.parametrize("lag", ["", "lag(gut) = L"])
def test_the_dose_clock_runs_within_an_equation(lag):
    model = f"DV ~ given\nd/dt(gut) = -gut\nd/dt(given) = ifelse(time_since_dose < 1.5, a*last_dose, 0)\n{lag}"
    found = curve(model, RECORDS, a=1, **({"L": 0.7} if lag else {}))
    np.testing.assert_allclose(found[SAMPLES], [10, 25, 40, 75, 90], rtol=1e-9)


def test_the_dose_clock_at_steady_state():
    table = {"TIME": [0, 0], "AMT": [6, 0], "SS": [1, 0], "II": [3, 0]}
    model = "DV ~ body\nd/dt(body) = last_dose*exp(-2*time_since_dose) - k*body\nf(body) = 0"
    trough = 6 * (np.exp(-1.5) - np.exp(-6)) / 1.5 / (1 - np.exp(-1.5))
    assert curve(model, table, k=0.5)[1] == pytest.approx(trough, rel=1e-6)


def test_a_held_time_is_a_covariate_inside_an_equation():
    table = {"TIME": [0, 2, 3, 7], "AMT": [1, 0, 1, 0]}
    model = "DV ~ x\ngiven = ifelse(AMT > 0, TIME, previous(given))\nd/dt(x) = a*(t - given)\nf(x) = 0"
    np.testing.assert_allclose(curve(model, table, a=1), [0, 2, 1.5, 9.5], atol=1e-9)


def test_a_dose_statement_may_hold_a_parameter():
    table = {"TIME": [0, 1, 2, 3], "AMT": [1, 0, 1, 0], "FORM": [2, 0, 0, 0]}
    model = "DV ~ x\nd/dt(x) = 0\nshare = ifelse(FORM > 0, a*FORM, previous(share))\nf(x) = share"
    np.testing.assert_allclose(curve(model, table, a=0.3)[[1, 3]], [0.6, 1.2])


def test_a_regimen_runs_the_dose_clock_but_has_no_rows():
    model = "DV ~ body\nd/dt(body) = last_dose*exp(-2*time_since_dose) - k*body\nf(body) = 0"
    patient, values = {"TIME": [0], "AMT": [1]}, {"k": 0.5, "sigma": 1}
    options = {"target": "trough=1:2", "doses": 6, "intervals": 3, "draws": 100, "set": values}
    trough = 6 * (np.exp(-1.5) - np.exp(-6)) / 1.5 / (1 - np.exp(-1.5))
    assert clinfit.dose(model, patient, **options).regimens["trough"][0] == pytest.approx(trough, rel=1e-5)
    with pytest.raises(ClinfitError, match="regimen does not have"):
        clinfit.dose(model.replace("last_dose", "previous(AMT)"), patient, **options)


def test_a_residual_is_carried_over_blanks_and_doses():
    table = {"TIME": [0, 1, 2, 3, 4, 5], "AMT": [5, 0, 5, 0, 0, 0], "DV": [0, 4, 0, 6, None, 1]}
    found = curve("DV ~ 0*pk(cl=1, v=1) + previous(DV - a)", table, a=1)
    assert found[[1, 3, 4, 5]].tolist() == [0, 3, 5, 5]


@pytest.mark.parametrize("mean", ["a + r*(previous(y, first=3) - 3)", "a + r*previous(y - a)"])
def test_a_simulation_feeds_each_response_to_the_next_row(mean):
    design = {"ID": np.repeat(np.arange(400), 12)}
    found = clinfit.simulate(f"y ~ normal({mean}, 1)", design, set={"a": 3, "r": 0.8}, seed=1)
    y, curves = (found[name].to_numpy().reshape(400, 12) for name in ("y", "IPRED"))
    np.testing.assert_allclose(curves[:, 1:], 3 + 0.8 * (y[:, :-1] - 3))
    assert (y - curves).std() == pytest.approx(1, abs=0.03) and y[:, -1].var() == pytest.approx(1 / 0.36, rel=0.2)
