import numpy as np
import pytest
from risk_data import blanked, patients
from scipy import stats
from scipy.special import expit

from clinfit import ClinfitError, risk
from clinfit.risk.patients.imputation import Imputer
from clinfit.risk.patients.variables import PatientVariable

FORMULA = "death ~ age + diabetes + urgency"


def emptiest_when_sickest(frame, seed=0):
    rng, chance = np.random.default_rng(seed), 0.05 + 0.35 * frame["death"].to_numpy()
    for name in ("age", "diabetes", "urgency"):
        frame = blanked(frame, name, rng.random(len(frame)) < chance)
    return frame


def test_imputation_keeps_the_risks_that_complete_rows_lose():
    whole = patients(8000)
    frame, risks = emptiest_when_sickest(whole), {}
    full = risk.fit(whole, FORMULA, bootstrap=0)
    for missing in ("complete", "impute"):
        score = risk.fit(frame, FORMULA, missing=missing, imputations=8, bootstrap=0, seed=1)
        risks[missing], account = score.predict(whole)["risk"].mean(), score.findings["missing"]
        assert account["by_variable"] == {name: frame[name].null_count() for name in ("age", "diabetes", "urgency")}
        assert account["event_rate_of_rest"] == pytest.approx(frame.drop_nulls()["death"].mean())
        assert score.findings["rows"] == (8000 if missing == "impute" else len(frame.drop_nulls()))
    assert risks["complete"] < 0.5 * whole["death"].mean()
    assert risks["impute"] == pytest.approx(whole["death"].mean(), rel=0.02)
    ours, theirs = score.summary(), full.summary()
    assert ((ours["estimate"] - theirs["estimate"]).abs() < 2 * theirs["se"]).all()
    assert (ours["se"] > theirs["se"]).all()
    validated = full.validate(frame, seed=1, imputations=5).findings
    assert validated["rows"] == 8000
    assert 0.6 < validated["c"] < full.findings["apparent"]["c"]


def test_no_validation_gains_from_a_value_that_was_never_measured():
    """Of the pairs that C counts, only those of two measured patients can be ranked as well as the predictor allows."""
    rng = np.random.default_rng(0)
    x, centre = rng.normal(size=4000), np.repeat(["a", "b", "c", "d"], 1000)
    y = rng.random(4000) < expit(2 * x)
    table = {"y": y, "x": np.where(centre < "c", x, np.nan), "centre": centre}
    known = np.nan_to_num(table["x"])
    best = stats.mannwhitneyu(known[y], known[~y]).statistic / y.sum() / (~y).sum()
    score = risk.fit(table, "y ~ x", validate_by="centre", bootstrap=20, seed=1)
    found = score.to_dict()
    for measures in (found["apparent"], found["corrected"], score.validate(table, seed=1).to_dict()):
        assert (measures["c"], measures["slope"]) == (pytest.approx(best, abs=0.015), pytest.approx(1, abs=0.1))
    assert [group["c"] is None for group in found["validated_by"]["groups"].values()] == [False, False, True, True]
    assert "`d` never measured `x`" in " ".join(found["notes"])


def test_standard_errors_match_the_spread_of_the_estimates():
    rng, rows = np.random.default_rng(0), []
    for seed in range(150):
        x, w = rng.normal(size=(2, 300))
        x += 0.6 * w
        y = rng.random(300) < expit(-0.5 + 0.7 * x + 0.4 * w)
        x[rng.random(300) < 0.25 + 0.3 * y] = np.nan
        score = risk.fit({"y": y, "x": x, "w": w}, "y ~ x + w", bootstrap=0, imputations=8, seed=seed, threads=1)
        rows.append([score.findings["coefficients"]["x"][key] for key in ("estimate", "se", "lower", "upper")])
    estimate, se, lower, upper = np.array(rows).T
    assert estimate.mean() == pytest.approx(0.7, abs=0.05)
    assert se.mean() == pytest.approx(estimate.std(), rel=0.15)
    assert 0.9 < ((lower < 0.7) & (upper > 0.7)).mean() < 0.995


def test_imputed_categories_follow_their_distribution_given_the_rest():
    rng = np.random.default_rng(1)
    outcome = (rng.random(30_000) < 0.5).astype(float)
    shares = np.array([[0.7, 0.05, 0.25], [0.2, 0.5, 0.3]])
    grade = np.array([rng.choice(3, 30_000, p=row) for row in shares], float)[outcome.astype(int), np.arange(30_000)]
    grade[:10_000] = np.nan
    imputer = Imputer([PatientVariable("grade", grade, ("a", "b", "c"))], outcome[:, None])
    filled = imputer.impute(np.arange(10_000, 30_000), np.arange(10_000), rng)["grade"].codes
    for event in (0, 1):
        chosen = filled[outcome[:10_000] == event]
        assert np.bincount(chosen) / len(chosen) == pytest.approx(shares[event], abs=0.03)


def test_a_table_with_no_complete_row_can_be_imputed_but_an_empty_column_cannot():
    frame = blanked(blanked(patients(), "age", np.arange(400) < 200), "urgency", np.arange(400) >= 200)
    assert risk.fit(frame, FORMULA, bootstrap=5, imputations=3, seed=1).findings["rows"] == 400
    with pytest.raises(ClinfitError, match="No row is left"):
        risk.fit(frame, FORMULA, missing="complete")
    with pytest.raises(ClinfitError, match="`age` is missing in every row"):
        risk.fit(frame.head(200), FORMULA)


def test_blanks_in_a_variable_that_a_score_does_not_use_break_none_of_its_ties():
    rng = np.random.default_rng(1)
    flag = rng.integers(2, size=600)
    death = rng.random(600) < 0.2 + 0.2 * flag
    noise = np.where(rng.random(600) < 0.1 + 0.6 * death, np.nan, rng.normal(size=600))
    data, options = {"flag": flag, "noise": noise, "death": death.astype(int)}, {"bootstrap": 0, "seed": 1}
    c = stats.mannwhitneyu(flag[death], flag[~death]).statistic / death.sum() / (~death).sum()
    screened = risk.fit(data, "death ~ flag + noise", select="screen", screen_p=0.001, **options)
    both = risk.compare(screened, risk.fit(data, "death ~ flag + noise", **options), data, names="one,two", seed=1)
    assert screened.findings["apparent"]["c"] == pytest.approx(c)
    assert both.findings["scores"]["one"]["c"] == pytest.approx(c)
