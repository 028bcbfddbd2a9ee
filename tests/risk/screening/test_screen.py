import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from risk_data import BIRTHWT, blanked, patients
from scipy import stats

from clinfit import ClinfitError, risk
from clinfit.cli import main
from clinfit.risk.patients import association
from clinfit.risk.patients.variables import PatientVariable

rng = np.random.default_rng(0)


def found(frame, outcome, name, **options):
    return risk.screen(frame, outcome, predictors=[name], seed=1, **options).to_dict()["variables"][name]


def test_tests_match_r_on_the_birth_weights(capsys):
    assert main(["risk", "screen", str(BIRTHWT), "--outcome", "low", "--categorical", "race", "--json"]) == 0
    variables = json.loads(capsys.readouterr().out)["variables"]
    expected = {"race": ("chi-square", 0.081887698), "ht": ("Fisher", 0.051611872), "lwt": ("Wilcoxon", 0.012782242)}
    for name, (test, p) in expected.items():
        assert (variables[name]["test"], variables[name]["p"]) == (test, pytest.approx(p))


def test_a_continuous_outcome_gets_rank_tests_on_the_rows_that_are_known():
    frame = blanked(patients(), "creatinine", np.arange(400) % 7 == 0)
    known = frame.drop_nulls()
    spearman, kruskal = found(frame, "age", "creatinine"), found(frame, "creatinine", "urgency")
    assert (spearman["test"], spearman["missing"], kruskal["test"]) == ("Spearman", 58, "Kruskal-Wallis")
    assert [spearman["statistic"], spearman["p"]] == pytest.approx(
        list(stats.spearmanr(known["age"], known["creatinine"]))
    )
    groups = [part["creatinine"] for part in known.partition_by("urgency")]
    assert [kruskal["statistic"], kruskal["p"]] == pytest.approx(list(stats.kruskal(*groups)))


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 12), min_size=4, max_size=4))
def test_fisher_matches_scipy(cells):
    table = np.reshape(cells, (2, 2))
    assert association.fisher(table, rng).p == pytest.approx(stats.fisher_exact(table).pvalue)


def test_fisher_on_a_larger_table_is_exact_or_sampled(monkeypatch):
    satisfaction = np.array([[1, 3, 10, 6], [2, 3, 10, 7], [1, 6, 14, 12], [0, 1, 9, 11]])  # R gives 0.7827
    sampled = association.fisher(satisfaction, rng)
    assert (sampled.test, sampled.p) == ("Fisher (Monte Carlo)", pytest.approx(0.7827, abs=0.005))
    table = np.array([[4, 0, 2], [1, 5, 1], [0, 2, 3]])
    exact = association.fisher(table, rng)
    monkeypatch.setattr(association, "MAX_TABLES", 1)
    assert (exact.test, exact.p) == ("Fisher", pytest.approx(association.fisher(table, rng).p, abs=0.002))


@pytest.mark.parametrize("name", ["age", "diabetes", "urgency"])
def test_counts_stand_for_repeated_rows(name):
    frame, counts = patients(150), rng.poisson(1, 150)
    values = frame[name].rank("dense").to_numpy() - 1.0
    pair = (
        PatientVariable(name, values, tuple("abc") if name == "urgency" else None),
        PatientVariable("y", frame["death"].to_numpy() * 1.0),
    )
    repeated = [variable.take(np.repeat(np.arange(len(counts)), counts)) for variable in pair]
    expected = association.associate(*repeated, np.ones(counts.sum()), rng)
    assert association.associate(*pair, counts * 1.0, rng).p == pytest.approx(expected.p)


def test_ordered_categories_get_a_trend_test_in_the_order_given():
    frame = patients()
    trend = found(frame, "death", "urgency", ordered="urgency=elective<urgent<salvage")
    grade = frame["urgency"].replace_strict({"elective": 1, "urgent": 2, "salvage": 3})
    assert trend["test"] == "trend (Cochran-Armitage)"
    assert trend["statistic"] == pytest.approx(400 * np.corrcoef(grade, frame["death"])[0, 1] ** 2)
    roman = frame.with_columns(urgency=grade.replace_strict({1: "IV", 2: "V", 3: "IX"}))
    assert found(roman, "death", "urgency", ordered="urgency")["p"] == trend["p"]
    with pytest.raises(ClinfitError, match="do not show their order"):
        found(frame, "death", "urgency", ordered="urgency")
    with pytest.raises(ClinfitError, match="leaves out `salvage`"):
        found(frame, "death", "urgency", ordered="urgency=elective<urgent")


def test_baseline_table_has_the_textbook_figures():
    frame = patients().with_columns(status=pl.col("death").replace_strict({0: "survived", 1: "died"}))
    dead, alive = frame.filter(death=1), frame.filter(death=0)
    age, diabetes = found(frame, "status", "age"), found(frame, "status", "diabetes")
    spread = ((dead["age"].var() + alive["age"].var()) / 2) ** 0.5
    assert age["standardised_difference"] == pytest.approx((dead["age"].mean() - alive["age"].mean()) / spread)
    assert age["groups"]["died"]["median"] == pytest.approx(dead["age"].median())
    alone = risk.fit(frame, "death ~ age", bootstrap=0).findings["coefficients"]["age"]
    assert age["odds_ratios"]["per unit"]["upper"] == pytest.approx(alone["odds_ratio_upper"])
    a, b = dead["diabetes"].mean(), alive["diabetes"].mean()
    assert diabetes["standardised_difference"] == pytest.approx((a - b) / ((a * (1 - a) + b * (1 - b)) / 2) ** 0.5)
    assert diabetes["odds_ratios"]["1"]["odds_ratio"] == pytest.approx(a / (1 - a) / (b / (1 - b)))


def test_awkward_columns_do_not_stop_the_screen_or_its_report(tmp_path):
    frame = patients(150).with_columns(
        id=pl.Series([f"P{k}" for k in range(150)]),
        constant=1,
        empty=None,
        same=pl.col("death"),
        **{"<b>": pl.col("age")},
    )
    result = risk.screen(frame, "death", report=tmp_path / "screen.html")
    assert "`id` has 150 categories" in result.findings["notes"][0]
    assert result.summary().filter(pl.col("p").is_null())["variable"].to_list() == ["constant", "empty"]
    assert result.findings["variables"]["same"]["odds_ratios"]["1"]["firth"]
    assert "<b>" not in (tmp_path / "screen.html").read_text("utf-8")
    assert risk.screen(frame, "age").plot.variable("creatinine").axes[0].get_title("left").startswith("Spearman")
    assert risk.screen(frame, "centre").plot.variable("urgency").axes[0].get_legend() is not None
