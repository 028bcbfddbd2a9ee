import json
from functools import cache

import numpy as np
import polars as pl
import pytest
from repository import EXAMPLES
from simulated_studies import fit

import clinfit
from clinfit.cli import main


@cache
def study():
    rng = np.random.default_rng(0)
    x, age, arm = (
        rng.uniform(0, 10, 150),
        rng.integers(20, 80, 150),
        rng.choice(["a", "b", "c"], 150, p=[0.2, 0.6, 0.2]),
    )
    y = 1 + x * (1 + (arm == "c")) + 0.01 * age + rng.normal(size=150)
    return pl.DataFrame({"x": x, "age": age, "arm": arm, "smoke": rng.integers(0, 2, 150), "y": y})


@cache
def fitted(method="nuts", **options):
    return fit("y ~ mu\nmu ~ 1 + arm*x + age + smoke", study(), method=method, draws=250, chains=4, **options)


@pytest.mark.parametrize("columns", ["x:arm", "arm:x", "x:age", "arm:smoke", "age"])
def test_the_numbers_are_the_predictions_of_the_same_rows(columns):
    short = fitted(max_draws=250)  # of more draws, the effects would take only some
    found = short.conditional_effects(columns, level=0.8)
    expected = short.predict(found.select("x", "age", "arm", "smoke"), level=0.8)
    np.testing.assert_allclose(found["estimate", "lower", "upper"], expected["median", "lower", "upper"], atol=0.03)


def test_a_point_fits_interaction_is_that_of_least_squares():
    rows = fitted("least-squares").conditional_effects("x:arm", at={"age": 50, "smoke": 1, "x": [0, 5]})

    def design(d):
        arms = [(d["arm"] == arm).to_numpy() for arm in "abc"]
        return np.column_stack([*arms, *(arm * d["x"].to_numpy() for arm in arms), d["age"], d["smoke"]])

    np.testing.assert_allclose(rows["estimate"], design(rows) @ np.linalg.lstsq(design(study()), study()["y"])[0], 1e-5)
    assert rows["x", "arm", "age"].rows() == [(x, arm, 50) for arm in "abc" for x in (0, 5)]


def test_by_default_each_column_is_followed_by_the_models_interactions():
    found = fitted().conditional_effects()
    *alone, last = found["effect"].unique(maintain_order=True)
    assert (sorted(alone), last) == (["age", "arm", "smoke", "x"], "x:arm")
    assert set(found.filter(effect="age")["arm"]) == {"b"}
    ages = fitted().conditional_effects("x:age")["age"].unique().sort()
    np.testing.assert_allclose(ages, np.quantile(study()["age"], [0.1, 0.5, 0.9]), atol=1)


def test_each_panel_draws_its_numbers_on_its_own_scale():
    by_age, by_both = fitted().plot.conditional_effects(["age", "x:arm"]).axes
    numbers = fitted().conditional_effects("x:arm")
    for line, arm in zip(by_both.lines, "abc", strict=True):
        assert line.get_label() == f"arm = {arm}"
        np.testing.assert_allclose(line.get_xydata(), numbers.filter(arm=arm)["x", "estimate"])
    assert np.ptp(by_age.get_ylim()) < 3 < 15 < np.ptp(by_both.get_ylim())


def test_the_command_prints_the_numbers(tmp_path, capsys):
    fitted().save(tmp_path / "fit.nc")
    assert main(["conditional-effects", str(tmp_path / "fit.nc"), "arm:x", "--at", "x=1,2", "--json"]) == 0
    expected = fitted().conditional_effects("arm:x", at={"x": [1, 2]})
    assert json.loads(capsys.readouterr().out)["rows"] == expected.to_dicts()


@pytest.mark.parametrize(
    ("columns", "at", "message"),
    [
        ("x:arm:age", None, "two different columns"),
        ("x:x", None, "two different columns"),
        ("x:y", None, "No parameter depends on `y`"),
        ("x", {"arm": "d"}, "`arm` cannot be `d`"),
        ("x", {"age": [30, 60]}, "must be one of the columns that change"),
    ],
)
def test_unclear_requests_are_refused(columns, at, message):
    with pytest.raises(clinfit.ClinfitError, match=message):
        fitted().conditional_effects(columns, at=at)


def test_covariates_written_in_definitions_have_their_effects_once_each():
    model = """
    DV ~ proportional(pk(cl=k*V, v=V), prop)
    k = CL/V
    CL = TVCL*(CRCL/100)^renal*exp(eta)
    V = TVV*size
    size = WT/70
    eta ~ 0 + (1 | ID)
    log(TVCL) + log(TVV) + renal ~ 1
    """
    found = clinfit.fit(model, EXAMPLES / "infusions.csv", method="focei", seed=1, starts=1)
    rows, values = found.conditional_effects(), dict(found.summary().select("parameter", "estimate").iter_rows())
    assert set(rows.select("quantity", "effect").rows()) == {("CL", "CRCL"), ("V", "WT")}
    rows = rows.filter(quantity="CL")
    np.testing.assert_allclose(rows["estimate"], values["TVCL"] * (rows["CRCL"] / 100) ** values["renal"])
