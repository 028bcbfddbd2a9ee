import json

import numpy as np
import polars as pl
import pytest
from risk_data import BIRTHWT, BIRTHWT_FORMULA, blanked, patients
from scipy import stats
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM

from clinfit import ClinfitError, risk
from clinfit.cli import main
from clinfit.risk.outcomes.concordance import delong

FRAME = patients()


def fit(frame, formula, **options):
    return risk.fit(frame, formula, **{"bootstrap": 0, "seed": 1} | options).to_dict()


def column(found, key="estimate"):
    return [row[key] for row in found["coefficients"].values()]


def test_the_birth_weights_match_r(capsys):
    """glm, confint, pROC and rms::validate."""
    assert main(["risk", "fit", str(BIRTHWT), BIRTHWT_FORMULA, "--seed", "1", "--bootstrap", "600", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["deviance"] == pytest.approx(201.28479506)
    assert found["coefficients"]["Intercept"]["lower"] == pytest.approx(-1.8412, abs=1e-3)
    assert found["coefficients"]["race=2"]["lower"] == pytest.approx(0.24166, abs=1e-3)
    apparent = [found["apparent"][key] for key in ("c", "c_lower", "brier", "hosmer_lemeshow")]
    assert apparent == pytest.approx([0.74615385, 0.67211753, 0.17906023, 3.9434155])
    assert found["corrected"]["c"] == pytest.approx(0.6956, abs=0.005)
    assert found["corrected"]["slope"] == pytest.approx(0.737, abs=0.025)
    assert not found["sample_size"]["enough"]


def test_terms_and_tests_agree_with_statsmodels():
    found = fit(FRAME, "death ~ age * diabetes + urgency + offset(log(creatinine))")
    age, diabetes, urgency = FRAME["age"], FRAME["diabetes"], FRAME["urgency"]
    x = np.column_stack([np.ones(400), age, diabetes, urgency == "salvage", urgency == "urgent", age * diabetes])

    def peer(columns):
        return GLM(
            FRAME["death"].to_numpy(), x[:, columns], Binomial(), offset=np.log(FRAME["creatinine"].to_numpy())
        ).fit(tol=1e-13)

    full = peer(slice(None))
    for key, expected in {"estimate": full.params, "se": full.bse, "p": full.pvalues}.items():
        assert column(found, key) == pytest.approx(expected, rel=1e-5)
    assert found["aic"] == pytest.approx(full.aic)
    for name, rest in {"age": [0, 2, 3, 4], "urgency": [0, 1, 2, 5], "age:diabetes": [0, 1, 2, 3, 4]}.items():
        assert found["tests"][name]["p"] == pytest.approx(
            stats.chi2.sf(peer(rest).deviance - full.deviance, 6 - len(rest)), rel=1e-5
        )


@pytest.mark.parametrize("penalty", ["none", "firth", "ridge", "lasso"])
def test_units_change_only_the_units_of_the_answer(penalty):
    moved = FRAME.with_columns(age=pl.col("age") * 1e6 + 1.7e12)
    usual, scaled = (fit(frame, "death ~ age + diabetes", penalty=penalty) for frame in (FRAME, moved))
    assert usual["penalty"] == penalty
    assert scaled["deviance"] == pytest.approx(usual["deviance"])
    assert column(scaled)[1] * 1e6 == pytest.approx(column(usual)[1])
    assert None not in column(scaled, "lower") or penalty == "lasso"


@pytest.mark.parametrize(
    ("no", "yes"), [("no", "yes"), ("Alive", "DEAD"), ("home", "died"), (False, True), ("生存", "死亡")]
)
def test_outcomes_in_words_say_which_is_the_event(no, yes):
    found = fit(FRAME.with_columns(death=pl.col("death").replace_strict({0: no, 1: yes})), "death ~ age")
    assert column(found) == column(fit(FRAME, "death ~ age"))
    assert found["event"].lower() in (f"death = {yes}".lower(), "death = 1")


@pytest.mark.parametrize(("no", "yes"), [(1, 2), ("good", "poor"), ("unknown", "yes")])
def test_an_ambiguous_outcome_is_never_guessed(no, yes):
    frame = FRAME.with_columns(death=pl.col("death").replace_strict({0: no, 1: yes}))
    for formula in ("death ~ age", "(death or diabetes) ~ age"):
        with pytest.raises(ClinfitError, match="Say which is the event"):
            fit(frame, formula)
    assert fit(frame, "death ~ age", event=str(yes))["events"] == FRAME["death"].sum()


def test_a_composite_keeps_those_whose_complications_are_blank_because_they_died():
    frame = FRAME.with_columns(stroke=pl.Series(np.where(np.arange(400) % 10 == 0, "yes", "no")))
    unrecorded = (frame["death"] == 0) & (pl.Series(range(400)) < 20)
    found = fit(blanked(frame, "stroke", (frame["death"] == 1) | unrecorded), "(death or stroke) ~ age")
    assert found["rows_left_out"] == unrecorded.sum()
    assert found["events"] == ((frame["death"] == 1) | ((frame["stroke"] == "yes") & ~unrecorded)).sum()
    assert found["event"] == "death = 1 or stroke = yes"


def test_separation_names_the_variable_and_uses_firth(caplog):
    frame = FRAME.with_columns(shock=(pl.col("death") == 1) & (pl.int_range(400) < 30))
    found = fit(frame, "death ~ age + shock + urgency", bootstrap=20)
    assert found["penalty"] == "firth"
    assert "Separation by `shock`:" in caplog.text
    assert 0 < found["coefficients"]["shock"]["lower"] < found["coefficients"]["shock"]["upper"] < 20


def test_an_empty_cell_of_an_interaction_is_named_and_left_out(caplog):
    frame = FRAME.filter((pl.col("urgency") != "salvage") | (pl.col("diabetes") == 0))
    assert "diabetes:urgency=salvage" not in fit(frame, "death ~ diabetes * urgency", bootstrap=5)["coefficients"]
    assert "`diabetes:urgency=salvage` is the same in every row" in caplog.text


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("death ~ age + diabetes + I(2*age - diabetes)", {}, "is collinear with `age` and `diabetes`"),
        ("death ~ age + I(age > 0)", {}, "the same in every row"),
        ("death ~ log(diabetes)", {}, r"`log\(diabetes\)` cannot be computed in row"),
        ("death ~ agee", {}, "Did you mean `age`"),
        ("death ~ age + death", {}, "part of the outcome"),
        ("death ~ age + (1 | centre)", {}, "no group effects"),
        ("death ~ 0 + age", {}, "intercept"),
        ("age ~ diabetes", {}, "An outcome has two values"),
        ("(age / 100) ~ diabetes", {}, "true or false"),
        ("(age > 500) ~ diabetes", {}, "No patient"),
        ("death ~ age", {"select": "forward"}, "select must be"),
        ("death ~ age", {"select": "screen", "keep": "centre"}, "does not use"),
        ("death ~ age", {"strength": 1}, "strength"),
        ("death ~ age", {"bootstrap": -1}, "bootstrap"),
        ("death ~ age", {"level": 95}, "level"),
        ("death ~ age", {"validate_by": "death", "missing": "drop"}, "missing"),
    ],
)
def test_bad_input_is_refused_by_name(formula, options, message):
    with pytest.raises(ClinfitError, match=message):
        fit(FRAME, formula, **options)


def test_backward_selection_matches_rs_step():
    found = fit(BIRTHWT, BIRTHWT_FORMULA, select="backward")
    assert found["kept"] == ["lwt", "race", "smoke", "ptl", "ht", "ui"]
    assert found["aic"] == pytest.approx(217.9855872)
    assert "ftv" in fit(BIRTHWT, BIRTHWT_FORMULA, select="screen,backward", keep="ftv")["kept"]


def test_a_main_effect_stays_while_its_interaction_does():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 500))
    assert fit({"y": a * b > rng.logistic(size=500), "a": a, "b": b}, "y ~ a * b", select="backward")["terms"] == [
        "a",
        "b",
        "a:b",
    ]


def test_the_screen_keeps_what_risk_screen_shows():
    shown = risk.screen(BIRTHWT, "low", categorical="race").findings["variables"]
    kept = fit(BIRTHWT, BIRTHWT_FORMULA, select="screen", screen_p=0.06)["kept"]
    assert kept == [name for name, row in shown.items() if row["p"] < 0.06 and name != "bwt"]


def test_the_bootstrap_repeats_the_screen_and_so_sees_through_noise():
    rng = np.random.default_rng(3)
    frame = {"y": rng.random(200) < 0.4} | {f"x{k}": rng.normal(size=200) for k in range(50)}
    honest = fit(frame, "y ~ " + " + ".join(list(frame)[1:]), select="screen", bootstrap=100)
    afterwards = fit(frame, "y ~ " + " + ".join(honest["kept"]), bootstrap=100)
    assert honest["apparent"]["c"] > 0.7
    assert honest["corrected"]["c"] < honest["apparent"]["c"] - 0.13
    assert honest["corrected"]["c"] < afterwards["corrected"]["c"] - 0.07


def test_no_resample_is_dropped_silently():
    frame = {"y": [1, 1, *[0] * 18], "x": [3, 12, *range(18)]}
    found = fit(frame, "y ~ x", bootstrap=100)
    assert found["corrected"]["separated"] > 0 < found["corrected"]["undefined"]["c"]
    assert f"{found['corrected']['undefined']['c']} of 100 resamples had only one" in " ".join(found["notes"])


def test_a_seed_gives_one_result_on_any_number_of_threads():
    frame = blanked(blanked(FRAME, "age", np.arange(400) % 9 == 0), "urgency", np.arange(400) % 11 == 0)
    options = {"select": "screen,backward", "bootstrap": 12, "imputations": 4, "validate_by": "centre"}
    one, three = (fit(frame, "death ~ age + urgency + creatinine", threads=threads, **options) for threads in (1, 3))
    assert one == three


def test_each_centre_is_judged_by_a_score_that_never_saw_it():
    formula = "death ~ age + diabetes + creatinine"
    found = fit(FRAME, formula, select="backward", validate_by="centre")["validated_by"]["groups"]["B"]
    others = risk.fit(FRAME.filter(pl.col("centre") != "B"), formula, select="backward", bootstrap=0)
    rows = others.predict(FRAME.filter(centre="B"))
    assert found["c"] == pytest.approx(delong(rows["risk"].to_numpy(), rows["death"].to_numpy())[0], abs=2e-3)
    assert found["observed_over_expected"] == pytest.approx(rows["death"].sum() / rows["risk"].sum(), rel=1e-3)


def test_more_columns_than_rows_need_a_screen_or_a_penalty():
    rng = np.random.default_rng(0)
    frame = {"y": rng.random(40) < 0.5} | {f"x{k}": rng.normal(size=40) for k in range(60)}
    formula = "y ~ " + " + ".join(list(frame)[1:])
    for options in ({}, {"select": "screen", "screen_p": 0.99}):
        with pytest.raises(ClinfitError, match="columns for 40 rows"):
            fit(frame, formula, **options)
    assert len(fit(frame, formula, penalty="ridge")["kept"]) == 60
    screened = fit(frame, formula, select="screen", bootstrap=20)["corrected"]
    assert screened["separated"] > 10
    assert screened["undefined"]["slope"] == 0
    assert screened["slope"] < 0.7


def test_dates_are_not_taken_for_categories():
    with pytest.raises(ClinfitError, match="`day` holds dates"):
        fit(FRAME.with_columns(day=pl.Series([f"2024-03-{10 + k % 15}" for k in range(400)])), "death ~ day")


def unrelated():
    """Patients whose outcomes are independent, in pairs and in hospitals. The first 8 have no event."""
    rng, row = np.random.default_rng(1), np.arange(400)
    death = (rng.random(400) < 0.15) & (row >= 8)
    groups = {"rare": (row < 8).astype(int), "pair": row % 200, "hospital": row % 10}
    return pl.DataFrame({"x": rng.normal(size=400), "death": death.astype(int)} | groups)


@pytest.mark.parametrize(
    ("right", "clusters", "options"),
    [
        ("x + rare", {"patient": "pair"}, {}),
        ("x + factor(hospital)", {"resample_by": "hospital"}, {}),
        ("x", {"patient": "pair"}, {"penalty": "ridge", "strength": 300}),
    ],
)
def test_clusters_that_mean_nothing_do_not_narrow_the_errors(right, clusters, options):
    plain, robust = (fit(unrelated(), f"death ~ {right}", **options, **given) for given in ({}, clusters))
    assert column(robust, "se") == pytest.approx(column(plain, "se"), rel=0.2)


def test_a_patient_s_rows_stay_together_when_the_stated_clusters_are_single_rows():
    frame = unrelated().with_row_index("visit")
    assert fit(frame, "death ~ x", patient="pair", resample_by="visit")["clusters"] == 200


def test_a_computed_category_that_was_never_seen_has_no_ratio():
    score = risk.fit(unrelated(), "death ~ factor(floor(hospital/5))", bootstrap=0)
    assert score.ratio("hospital=7/2")["odds_ratio"][0] == pytest.approx(np.exp(score.summary()["estimate"][1]))
    with pytest.raises(ClinfitError, match="never seen"):
        score.ratio("hospital=12/7")
