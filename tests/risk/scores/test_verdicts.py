"""A page's banner agrees with its figures, and a score knows the patients that built it."""

import json
from itertools import combinations

import numpy as np
import polars as pl
import pytest
from repository import ROOT
from risk_data import BIRTHWT, followed, patients
from scipy.special import expit

from clinfit import risk

OLD, NEW = patients(1500), patients(1500, seed=8)
COX = {"horizon": 2, "baseline_survival": 0.75}


@pytest.fixture(scope="module")
def score():
    return risk.fit(OLD, "death ~ age + creatinine + urgency", bootstrap=0)


def banner(result):
    page = result._page(full=False)
    return page.tone, " ".join(page.reasons)


@pytest.mark.parametrize(("old", "new"), [(1500, 0), (150, 0), (1500, 1500), (500, 500), (0, 1500), (0, 200)])
def test_the_share_of_old_patients_is_estimated(score, old, new):
    mixed = pl.concat([OLD.head(old), NEW.head(new)]).sample(fraction=1, shuffle=True, seed=1)
    validation = score.validate(mixed)
    assert validation.findings["overlap"] == pytest.approx(old / (old + new), abs=0.2 if old else 0)
    assert ("built the score" in banner(validation)[1]) == (old > 0)
    assert new or banner(validation)[0] == "bad"


def coarse_patients(seed, rows=1000):
    rng = np.random.default_rng(seed)
    age, sex = rng.integers(20, 90, rows), rng.integers(2, size=rows)
    columns = {"ID": np.arange(rows), "age": age, "sex": sex, "pulse": rng.integers(50, 130, rows)}
    return pl.DataFrame(columns | {"death": (rng.random(rows) < expit(0.05 * age - 4)).astype(int)})


@pytest.mark.parametrize("formula", ["death ~ sex", "death ~ age + sex", "death ~ age + sex + pulse"])
def test_new_patients_who_look_alike_are_not_taken_for_the_old(formula):
    coarse = risk.fit(coarse_patients(0), formula, bootstrap=0)
    assert [coarse.validate(coarse_patients(seed)).findings["overlap"] for seed in range(1, 6)] == [0] * 5
    assert coarse.validate(coarse_patients(0), where="pulse > 100").findings["overlap"] > 0.7
    if "pulse" not in formula:
        assert coarse.validate(coarse_patients(0).drop("ID").head(500)).findings["overlap"] is None


def test_a_saved_score_says_where_it_came_from_but_not_who_was_left_out(tmp_path):
    fitted = risk.fit(BIRTHWT, "low ~ age + lwt", where="bwt != 2523", bootstrap=0, out=tmp_path / "low.json")
    assert "bwt != " not in (tmp_path / "low.json").read_text("utf-8")
    assert "fingerprints" not in fitted.to_dict()
    risk.validate(tmp_path / "low.json", BIRTHWT, report=tmp_path / "page.html")
    for words in ("low.json", "low ~ age + lwt", "188 patients (some rows of birthwt.csv)", "Most or all"):
        assert words in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_fingerprint_knows_nothing_of_the_outcome(score, tmp_path):
    other = risk.fit(OLD.with_columns(pl.col("death").reverse()), "death ~ age + creatinine + urgency", bootstrap=0)
    assert other.details.fingerprints == score.details.fingerprints
    score.save(tmp_path / "score.json")
    [saved] = json.loads((tmp_path / "score.json").read_text("utf-8"))["findings"]["fingerprints"]
    assert len(saved["bits"]) * 6 < 1.1 * len(OLD)


def test_a_released_score_cannot_tell_a_subset():
    assert risk.validate(ROOT / "tests/saved/score-1.json", BIRTHWT, where="age > 20").findings["overlap"] is None


def test_updating_and_comparing_know_old_patients(score):
    updated = risk.update(score, NEW, bootstrap=0)
    assert updated.findings["overlap"] == 0
    assert min(updated.validate(frame.head(300)).findings["overlap"] for frame in (OLD, NEW)) > 0.75
    again = risk.update(score, OLD.head(600), bootstrap=5)
    assert "built the old score" in str(again) and "Expect a C" not in str(again)
    selected = risk.fit(OLD, "death ~ age + creatinine + urgency", select="backward", bootstrap=0)
    refitted = [risk.update(old, OLD, method="refit", bootstrap=0) for old in (score, selected)]
    assert ["built the old score" in str(each) for each in refitted] == [False, True]
    assert "also built `score 1`" in str(risk.compare(score, risk.define("death ~ -5 + 0.05*age"), OLD.head(600)))


@pytest.mark.parametrize(
    ("right", "tone", "words"),
    [
        ("-1 + x", "good", ""),
        ("-1.02 + 1.01*x", "good", ""),
        ("-0.7 + x", "caution", "too high on the whole"),
        ("1 + x", "bad", "too high on the whole"),
        ("-1 + 1.3*x", "caution", "too extreme"),
        ("-1 - x", "bad", "wrong way round"),
        ("-0.83 + 0.001*noise", "bad", "no better than a coin toss"),
    ],
)
def test_a_validations_banner(right, tone, words):
    rng = np.random.default_rng(1)
    x, noise = rng.normal(size=(2, 20_000))
    table = {"x": x, "noise": noise, "y": (rng.random(len(x)) < expit(x - 1)).astype(int)}
    found = banner(risk.define(f"y ~ {right}").validate(table))
    assert found[0] == tone and words in found[1]


def test_a_curve_that_bends_about_the_diagonal_is_a_fault():
    rng = np.random.default_rng(1)
    x = rng.uniform(-2, 2, 5000)
    table = {"x": x, "y": (rng.random(len(x)) < expit(x + 0.6 * np.cos(np.pi * x))).astype(int)}
    assert "wrong in part of their range" in banner(risk.define("y ~ 0.01 + 0.95*x").validate(table))[1]


def test_hospitals_that_differ_are_in_the_banner_and_named_apart():
    rng = np.random.default_rng(2)
    x, centre = rng.normal(size=12_000), np.arange(12_000) % 12
    y = (rng.random(len(x)) < expit(x - 1 + 0.9 * (centre == 0) - 0.9 * (centre == 1))).astype(int)
    table = {"x": x, "y": y, "centre": [f"Hospital {k}" for k in centre]}
    validation = risk.define("y ~ -1 + x").validate(table, validate_by="centre")
    assert "Results differ by `centre`" in banner(validation)[1]
    texts = {text.get_text(): text for text in validation.plot.funnel().axes[0].texts if text.get_text()}
    assert {"Hospital 0", "Hospital 1"} <= texts.keys()
    assert not any(a.get_window_extent().overlaps(b.get_window_extent()) for a, b in combinations(texts.values(), 2))


def test_a_score_is_green_only_once_it_is_validated(score):
    assert banner(score)[0] == "neutral"
    noise = risk.fit(OLD.with_columns(pl.col("death").reverse()), "death ~ age", bootstrap=10, seed=1)
    assert banner(noise)[0] == "bad"


@pytest.mark.parametrize(
    ("equation", "options", "is_doubted"),
    [
        ("Surv(years, status) ~ 0.04*age", COX, True),
        ("Surv(years, status) ~ 0.9*log(age)", COX, True),
        ("status ~ 0.04*age", {}, True),
        ("Surv(years, status) ~ 0.04*(age - 60)", COX, False),
        ("Surv(years, status) ~ 0.04*age - 2.4", COX, False),
    ],
)
def test_an_index_without_its_centring_is_doubted(equation, options, is_doubted, caplog):
    published = risk.define(equation, **options)
    assert (banner(published)[0] == "caution") == is_doubted
    assert ("define the score again" in risk.calculator(published, out=None)) == is_doubted
    published.predict({"age": [70]})
    assert ("define the score again" in caplog.text) == is_doubted
    assert ("define the score again" in " ".join(published.validate(followed(300)).findings["notes"])) == is_doubted
