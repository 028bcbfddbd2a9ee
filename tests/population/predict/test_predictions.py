import io
import tracemalloc

import numpy as np
import polars as pl
import pytest
from simulated_studies import LINES, bolus_fit, boluses, fit, lines, lines_fit

import clinfit
from clinfit.cli import main
from clinfit.population.fitted import curves, parts


def line_draws(fitted, rows, own=True):
    """The model's formula in NumPy, by draw and row."""
    draws = {name: values.reshape(-1, values[0, 0].size) for name, values in fitted.draws.items()}
    a, b = (draws[name] + own * draws[f"effect({name}|ID)"][:, rows["ID"].to_numpy() - 1] for name in "ab")
    return a + b * rows["t"].to_numpy()


def covered(rows, column):
    return rows[column].is_between(rows["lower"], rows["upper"]).mean()


def hold_little(monkeypatch, cells):
    for module in (curves, parts):
        monkeypatch.setattr(module, "MOST_CELLS", cells)


@pytest.mark.parametrize("typical", [False, True])
def test_estimates_and_intervals_are_those_of_the_draws(typical):
    rows = lines_fit().predict(typical=typical, level=0.8)
    expected = line_draws(lines_fit(), rows, own=not typical)
    np.testing.assert_allclose(rows["estimate"], expected.mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(
        rows.select("lower", "median", "upper").to_numpy().T, np.quantile(expected, [0.1, 0.5, 0.9], axis=0), rtol=1e-6
    )


@pytest.mark.parametrize("method", ["nuts", "focei"])
def test_ninety_percent_intervals_cover_ninety_percent(method):
    study, others = lines(150, seed=3), lines(600, seed=4, first_id=1000)
    fitted = fit(LINES, study, method=method)
    repeated = study.with_columns(y=study["truth"] + np.random.default_rng(5).normal(0, 1, len(study)))
    shares = [
        covered(fitted.predict(level=0.9), "truth"),
        covered(fitted.predict(repeated, subjects="fitted", noise=True, level=0.9), "y"),
        covered(fitted.predict(others, level=0.9), "truth"),
        covered(fitted.predict(others, noise=True, level=0.9), "y"),
    ]
    assert shares == pytest.approx([0.9] * 4, abs=0.045)


def test_a_reused_label_must_be_explained():
    fitted, rows = lines_fit(), {"ID": ["003", "77"], "t": [2, 2]}
    with pytest.raises(clinfit.ClinfitError, match=r"`003`.*--subjects fitted"):
        fitted.predict(rows)
    same, new = (fitted.predict(rows, subjects=meant) for meant in ("fitted", "new"))
    assert same["estimate"][0] == pytest.approx(fitted.predict().filter(ID=3, t=2)["estimate"][0])
    widths = [(each["upper"] - each["lower"]).to_list() for each in (same, new)]
    assert widths[0][0] < widths[0][1] / 3
    assert widths[1] == pytest.approx([widths[0][1]] * 2, rel=0.15)


def test_rows_without_a_subject_are_a_new_ones():
    rows = lines_fit().predict({"t": [0.0], "estimate": ["mine"]}, draws=20_000)
    draws = lines_fit().draws
    spread = np.sqrt(draws["a"].var() + np.mean(draws["sd(a|ID)"] ** 2))
    assert rows.columns == ["t", "estimate_in_data", "estimate", "lower", "upper", "median"]
    assert rows["upper"][0] - rows["lower"][0] == pytest.approx(2 * 1.96 * spread, rel=0.04)


def test_a_new_subject_keeps_a_fitted_sites_effect():
    study = lines(60).with_columns(site=pl.col("ID") % 6).with_columns(y=pl.col("y") + 10 * pl.col("site"))
    fitted = fit("y ~ a + b*t\na ~ 1 + (1 | site) + (1 | ID)\nb ~ 1", study)
    rows = fitted.predict({"ID": [1, 2], "site": [0, 5], "t": [0, 0]}, subjects="new")
    assert rows["estimate"].to_list() == pytest.approx([10, 60], abs=2.5)


def test_a_new_regimen_follows_superposition():
    regimen = {"TIME": [0, 30], "AMT": [50, 0], "ADDL": [3, 0], "II": [8, 0]}
    clearance, volume = (bolus_fit().draws[name].ravel() for name in ("CL", "V"))
    level = sum(50 / volume * np.exp(-clearance / volume * (30 - at)) for at in (0, 8, 16, 24))
    assert bolus_fit().predict(regimen, typical=True)["estimate"][1] == pytest.approx(level.mean(), rel=1e-9)


def test_a_point_fit_predicts_the_curve_at_its_estimate():
    fitted = lines_fit("focei")
    value = dict(fitted.summary().select("parameter", "estimate").iter_rows())
    own = dict(fitted.effects().filter(level="5").select("effect", "estimate").iter_rows())
    row = fitted.predict().filter(ID=5, t=4).row(0, named=True)
    assert row["estimate"] == pytest.approx(value["a"] + own["a"] + 4 * (value["b"] + own["b"]))
    assert row["lower"] < row["estimate"] < row["upper"]


def test_two_columns_on_one_row_give_two_rows():
    study = lines(10).with_columns(z=(pl.col("y") / 5).exp())
    rows = fit("y ~ a + b*t\nlog(z) ~ normal(c, s)\na + b + c ~ 1", study).predict({"t": [0, 5]})
    assert rows.select("t", "response").rows() == [(0, "y"), (0, "z"), (5, "y"), (5, "z")]
    assert rows["median"][1] == pytest.approx(np.exp(study["y"].mean() / 5), rel=0.02)


def test_a_row_that_lacks_only_its_response_is_predicted():
    study = lines(10).with_columns(y=pl.when(pl.col("t") < 5).then("y"))
    assert fit(LINES, study, method="focei").predict()["estimate"].is_finite().sum() == len(study)


@pytest.mark.parametrize("cells", [2_000, 40_000])
def test_parts_give_what_the_whole_gives(monkeypatch, cells):
    undosed = pl.when(pl.col("ID") > 1).then("AMT").otherwise(0)
    rows = boluses(5).with_columns(AMT=undosed).sort("TIME", maintain_order=True)
    whole = bolus_fit().predict(rows, subjects="fitted")
    hold_little(monkeypatch, cells)
    in_parts = bolus_fit().predict(rows, subjects="fitted")
    np.testing.assert_allclose(in_parts.to_numpy(), whole.to_numpy(), rtol=1e-10)


def test_draws_by_rows_are_never_held_in_full(monkeypatch):
    fitted, rows = lines_fit(), lines(1500, first_id=100).with_columns(ID=100 + pl.col("ID") // 30)
    hold_little(monkeypatch, 2_000_000)
    tracemalloc.start()
    fitted.predict(rows, noise=True, threads=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(rows) * fitted.draws["a"].size / 3


def test_the_seed_alone_decides():
    one, two, other = (
        lines_fit().predict(noise=True, subjects="new", seed=seed, threads=threads)
        for seed, threads in ((4, 1), (4, 3), (5, 1))
    )
    assert one.equals(two)
    assert not one.equals(other)


@pytest.mark.parametrize(("subjects", "left_out", "is_noted"), [("new", [], 1), ("new", "DV", 0), ("fitted", [], 0)])
def test_a_new_subjects_unused_levels_get_a_note(caplog, subjects, left_out, is_noted):
    bolus_fit().predict(boluses().filter(pl.col("ID") == 1).drop(left_out), subjects=subjects)
    assert caplog.text.count("do not change its predictions") == is_noted


def test_the_command_prints_csv_and_flags_rows_with_no_value(tmp_path, capsys):
    saved, rows = tmp_path / "fit.nc", tmp_path / "rows.csv"
    fit("y ~ a + b*sqrt(t)\na + b ~ 1", lines(10), out=saved)
    assert main(["predict", str(saved), "--where", "ID == 2"]) == 0
    assert len(pl.read_csv(io.StringIO(capsys.readouterr().out))["estimate"].drop_nulls()) == 6
    rows.write_text("t\n1\n-1\n")
    assert main(["predict", str(saved), str(rows)]) == 3
    rows.write_text("t,other\n1,1\n,2\n")
    assert main(["predict", str(saved), str(rows)]) == 2
    assert "row 3" in capsys.readouterr().err
