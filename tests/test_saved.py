"""Files of every released format still open, and give what they gave. Never write those in `saved/` again."""

import json
from pathlib import Path

import h5netcdf
import pytest

import clinfit

SAVED = Path(__file__).parent / "saved"


@pytest.mark.parametrize(
    ("name", "clearance", "levels"),
    [("posterior-1.nc", 3.974898, [15.120049, 3.269549]), ("focei-1.nc", 3.938431, [14.965811, 3.243513])],
)
def test_fits(name, clearance, levels):
    fit = clinfit.load(SAVED / name)
    assert fit.summary().row(0)[:2] == ("CL", pytest.approx(clearance))
    assert fit.summary()["parameter"][[3, 7, 8]].to_list() == ["V[WT>75=1]", "cor(CL,V|ID)", "half_life"]
    assert len(fit.effects()) == 24
    assert fit.predict()["estimate"][1:3].to_list() == pytest.approx(levels)


@pytest.mark.parametrize(
    ("name", "counts", "columns", "predicted", "first_row"),
    [
        # `cens` was read as a lower limit, -99 as an age, and the intercept on its natural scale.
        ("survival-1.nc", (60, 51), 4, 93.422474, (1.452207, 0.753481, 0.250982)),
        ("counts-1.nc", (60, 0), 2, 174.221677, (0.805815, 0.227279, 0.785725)),
        # IDs return, a clock passes 24:00 beside dates, doses hold -9, and Monolix's flags meant nothing.
        ("records-1.nc", (64, 0), 9, 250.791794, (1.692454, 0.295555, 1.349819)),
        # A `censor` line, a linked intercept, dates, and a column that was named by `keep`.
        ("focei-2.nc", (48, 8), 8, 301.224202, (1.301260, 0.096410, 1.183389)),
    ],
)
def test_a_table_means_what_it_did(name, counts, columns, predicted, first_row, tmp_path):
    clinfit.load(SAVED / name).save(tmp_path / name)
    for fit in map(clinfit.load, [SAVED / name, tmp_path / name]):
        observations = fit.fitted.prepared.observations
        assert (observations.count, observations.censored) == counts
        assert len(fit.fitted.recipe.table.names) == columns
        assert fit.predict()["estimate"].sum() == pytest.approx(predicted)
        assert fit.summary(0.8).row(0)[1:4] == pytest.approx(first_row, abs=5e-3)  # quantiles interpolate by the link


def described(path):
    with h5netcdf.File(path) as file:
        return json.loads(file.attrs["clinfit"])


def assert_holds(now, then):
    """Later formats may add keys, but change none."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value)
    else:
        assert now == then


@pytest.mark.parametrize("name", ["posterior-1.nc", "focei-1.nc"])
def test_a_fit_loses_nothing_when_opened_and_saved_again(name, tmp_path):
    fit = clinfit.load(SAVED / name)
    assert_holds(fit.to_dict(), described(SAVED / name)["report"])
    fit.save(tmp_path / name)
    assert_holds(described(tmp_path / name), described(SAVED / name))


def test_a_network():
    network = clinfit.network.load(SAVED / "network-1.json")
    assert network.edges == ["A->X", "A->Z", "X->Z", "Z->S"]
    assert network.probability("S", given={"X": "1", "Z": "1"}).frame()["probability"][1] == pytest.approx(0.945965)


def test_a_score():
    risks = clinfit.risk.predict(SAVED / "score-1.json", {"lwt": [110], "race": [2], "smoke": [1]})
    assert risks["risk", "lower", "upper"].row(0) == pytest.approx((0.680954, 0.4388258, 0.853491))


def test_a_cox_score():
    risks = clinfit.risk.predict(SAVED / "score-2.json", {"age": [70], "grade": ["III"]})
    assert risks["risk", "lower", "upper"].row(0) == pytest.approx((0.2889701, 0.255749, 0.3254869))
