"""Published scores, their updating and comparison, and what is said of hospitals and of repeated rows."""

import numpy as np
import polars as pl
import pytest
from browser import fill, open_page
from risk_data import followed, patients
from scipy.special import expit, gammaln, logit, ndtr, ndtri
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM

from clinfit import ClinfitError, risk

FRAME = patients(800)
DEATH, AGE, CREATININE = (FRAME[name].to_numpy() for name in ("death", "age", "creatinine"))
URGENT = FRAME["urgency"].to_numpy() == "urgent"
EQUATION = 'death ~ -2.5 + 0.3*(age - 60)/10 - 2*(0.1*diabetes - log(creatinine)*0.2) + 0.5*(urgency == "urgent")'
LOGIT = -2.5 + 0.03 * (AGE - 60) - 0.2 * FRAME["diabetes"].to_numpy() + 0.4 * np.log(CREATININE) + 0.5 * URGENT
PUBLISHED = risk.define(EQUATION)


def glm(*columns, **options):
    return GLM(DEATH, np.column_stack([np.ones(800), *columns]), Binomial(), **options)


def test_a_published_score_gives_its_equation_and_no_interval(tmp_path):
    PUBLISHED.save(tmp_path / "score.json")
    rows = risk.load(tmp_path / "score.json").predict(FRAME)
    assert rows["risk"].to_list() == pytest.approx(expit(LOGIT))
    assert rows["lower"].null_count() == rows["flag"].null_count() == 800
    assert PUBLISHED.summary()["estimate"].to_list() == pytest.approx([-2.5, 0.03, -0.2, 0.4, 0.5])
    assert PUBLISHED.validate(FRAME).findings["slope"] == pytest.approx(glm(LOGIT).fit().params[1])


def test_a_published_cox_score_raises_its_baseline_survival_to_a_power():
    score = risk.define("Surv(years, status) ~ 0.04*age - 2.4", horizon=2, baseline_survival=0.75)
    assert score.predict({"age": [70]})["risk"][0] == pytest.approx(1 - 0.75 ** np.exp(0.4))
    frame = followed(2000)
    for method in ("intercept", "slope", "refit"):
        moved = risk.update(score, frame, method=method, horizon=3, bootstrap=0).validate(frame).findings
        assert moved["horizon"] == 3
        assert moved["calibration_in_the_large"] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("equation", "options", "words"),
    [
        ("death ~ age + diabetes", {}, "no coefficients"),
        ("death ~ 1/(1 + exp(6 - 0.06*age))", {}, "looks like the risk"),
        ("Surv(t, d) ~ 1 - 0.9^exp(0.1*age)", {"horizon": 2, "baseline_survival": 0.9}, "looks like the risk"),
        ("Surv(t, d) ~ 100*(1 - 0.9^exp(0.1*age))", {"horizon": 2, "baseline_survival": 0.9}, "looks like the risk"),
        ("Surv(t, d) ~ 1 - exp(-0.1*exp(0.1*age))", {"horizon": 2, "baseline_survival": 0.9}, "looks like the risk"),
        ("Surv(t, d) ~ 0.9^exp(0.1*age)", {"horizon": 2, "baseline_survival": 0.9}, "looks like the risk"),
        ("death ~ (1 + exp(6 - 0.06*age))^-1", {}, "looks like the risk"),
        ("death ~ 100*inv_logit(0.06*age - 6)", {}, "looks like the risk"),
        ("death ~ exp(0.06*age - 6)", {}, "looks like the risk"),
        ("death ~ Phi(0.03*age - 3)", {}, r"logit\(Phi"),
        ("Surv(t, d) ~ 0.1*age", {"horizon": 2}, "--baseline-survival"),
        ("death ~ 1 + 0.1*rcs(age, 3)", {}, "not a function"),
        ('death ~ 1 + (sex == "M")', {"values": "sex=female/male"}, "leaves out"),
    ],
)
def test_an_equation_that_could_be_misread_is_refused(equation, options, words):
    with pytest.raises(ClinfitError, match=words):
        risk.define(equation, **options)


@pytest.mark.parametrize(
    ("right", "expected"),
    [
        ("-3 + 0.5*ln(age)", -3 + 0.5 * np.log(50)),
        ("1 - 2*exp(-0.02*age) - 0.01*age", 0.5 - 2 / np.e),
        ("2 - 3*exp(-0.02*age)", 2 - 3 / np.e),
        ("0.5*exp(-0.02*age)", 0.5 / np.e),
    ],
)
def test_logarithms_and_exponential_terms_are_read_as_papers_write_them(right, expected):
    assert risk.define(f"death ~ {right}").predict({"age": [50]})["risk"][0] == pytest.approx(expit(expected))


def test_yes_and_no_are_1_and_0_only_where_the_score_knows_those():
    answers = {"diabetes": ["Yes", "no", None]}
    for values in ("diabetes=0/1", "diabetes=1/0"):
        rows = risk.define("death ~ -2 + 0.7*diabetes", values=values).predict(answers)
        assert rows["risk"].to_list() == pytest.approx([expit(-1.3), expit(-2), None])
    fitted = risk.fit(FRAME, "death ~ diabetes", bootstrap=0)
    assert fitted.predict(answers)["risk"].equals(fitted.predict({"diabetes": [1, 0, None]})["risk"])
    with pytest.raises(ClinfitError, match="--values diabetes=0/1"):
        risk.define("death ~ -2 + 0.7*diabetes").predict(answers)


def test_the_calculator_computes_the_special_functions(tmp_path):
    rights = "logit(Phi(0.03*age - 3))", "probit(0.5*Phi(age/50)) + 0.1*log(Phi(-age/20)) + 0.1*lgamma(age/9)"
    risk.calculator([risk.define(f"death ~ {right}") for right in rights], out=tmp_path / "page.html")
    with open_page(tmp_path / "page.html") as page:
        fill(page, {"age": 70})
        shown = [float(card.get_attribute("data-risk")) for card in page.locator(".score").all()]
    second = ndtri(0.5 * ndtr(1.4)) + 0.1 * np.log(ndtr(-3.5)) + 0.1 * gammaln(70 / 9)
    assert shown == pytest.approx([ndtr(-0.9), expit(second)], rel=1e-10)


def test_categories_spelt_in_another_way_are_not_taken_for_the_reference():
    with pytest.raises(ClinfitError, match="Spell them alike"):
        risk.define('death ~ -1 + (sex == "M")').predict({"sex": ["male", "female"]})
    with pytest.raises(ClinfitError, match="never seen"):
        risk.define('death ~ -1 + (sex == "M")', values="sex=F/M").predict({"sex": ["male"]})


def test_each_way_of_updating_is_its_regression():
    columns = AGE, FRAME["diabetes"], np.log(CREATININE), URGENT
    for method, model in {"intercept": glm(offset=LOGIT), "slope": glm(LOGIT), "refit": glm(*columns)}.items():
        rows = risk.update(PUBLISHED, FRAME, method=method, bootstrap=5).predict(FRAME)
        assert rows["risk"].to_list() == pytest.approx(model.fit().fittedvalues, rel=1e-6)
        assert rows["lower"].null_count() == (0 if method == "refit" else 800)


def test_an_updated_score_does_not_show_the_published_coefficients_as_its_own():
    new = risk.update(risk.define("death ~ -4 + 0.03*age + 0.5*diabetes"), FRAME, method="refit", bootstrap=0)
    assert new.to_dict()["formula"] == new.validate(FRAME).to_dict()["formula"] == "death ~ age + diabetes"


def test_a_fitted_score_with_an_offset_is_recalibrated_with_an_interval(tmp_path):
    old = risk.fit(patients(500, seed=7), "death ~ rcs(age, 3) + offset(0.3*creatinine)", bootstrap=0)
    reference = glm(logit(old.predict(FRAME)["risk"].to_numpy())).fit().get_prediction().summary_frame()
    rows = risk.update(old, FRAME, method="slope", bootstrap=0, report=tmp_path / "new.html").predict(FRAME)
    assert rows["risk"].to_list() == pytest.approx(reference["mean"], rel=1e-6)
    assert (rows["upper"].to_numpy() > reference["mean_ci_upper"]).all()


def test_a_score_that_is_only_an_offset_is_not_said_to_have_no_signal():
    text = str(risk.fit(FRAME, "death ~ offset(0.05*age)", bootstrap=5))
    assert "no signal" not in text
    assert "No variable" not in text


def test_the_paired_test_is_delongs(tmp_path):
    other = risk.define("death ~ -5 + 0.05*age")
    found = risk.compare(PUBLISHED, other, FRAME, report=tmp_path / "both.html").findings
    wins = [(np.sign(x[DEATH == 1][:, None] - x[DEATH == 0]) + 1) / 2 for x in (LOGIT.round(10), AGE)]
    gap = wins[0] - wins[1]
    variance = sum(gap.mean(axis=axis).var(ddof=1) / gap.shape[1 - axis] for axis in (0, 1))
    assert (found["c_difference"]["estimate"], found["c_difference"]["se"]) == pytest.approx(
        (gap.mean(), variance**0.5)
    )
    with pytest.raises(ClinfitError, match="different outcomes"):
        risk.compare(PUBLISHED, risk.define("diabetes ~ -5 + 0.05*age"), FRAME)


def test_the_rows_that_built_a_score_are_known_again():
    score = risk.fit(FRAME, "death ~ age + urgency", bootstrap=0)
    assert "very patients" in str(score.validate(FRAME.reverse()))
    assert "very patients" not in str(score.validate(FRAME.with_columns(pl.col("age") + 1)))
    assert "very patients that built `score 1`" in str(risk.compare(score, PUBLISHED, FRAME))


def test_a_splines_ratio_is_that_of_two_predictions():
    score = risk.fit(FRAME, "death ~ rcs(age, 4) + creatinine*diabetes", bootstrap=0)
    odds = np.exp(logit(score.predict({"age": [70, 50, 50], "creatinine": [1, 1, 2], "diabetes": [1] * 3})["risk"]))
    assert score.ratio("age=70/50")["odds_ratio"][0] == pytest.approx(odds[0] / odds[1])
    assert score.ratio("creatinine=2/1", at={"diabetes": 1})["odds_ratio"][0] == pytest.approx(odds[2] / odds[1])
    [(label, default)] = score.findings["ratios"].items()
    assert score.ratio(label).row(0)[1:] == pytest.approx(tuple(default.values()))
    assert score.summary().filter(pl.col("name").str.starts_with("age"))["odds_ratio"].null_count() == 3
    with pytest.raises(ClinfitError, match="--at"):
        score.ratio("creatinine=2/1")


def test_copies_of_each_patient_add_nothing():
    once = FRAME.with_row_index("ID")
    single, tripled = (
        risk.fit(frame, "death ~ age + creatinine", seed=1).findings for frame in (once, pl.concat([once] * 3))
    )
    sandwich = glm(AGE, CREATININE).fit(cov_type="HC0").bse[1] * (800 / 799) ** 0.5
    assert (tripled["patients"], tripled["rows"]) == (800, 2400)
    assert tripled["coefficients"]["age"]["se"] == pytest.approx(sandwich)
    assert tripled["sample_size"]["criteria"] == single["sample_size"]["criteria"]
    assert tripled["corrected"]["slope"] == pytest.approx(single["corrected"]["slope"], abs=1e-3)
    assert tripled["apparent"]["c_lower"] == pytest.approx(single["apparent"]["c_lower"], abs=1e-3)


def test_a_centre_that_numbers_its_own_patients_is_not_taken_for_their_return():
    frame = FRAME.with_columns(ID=pl.int_range(pl.len()).over("centre"))
    with pytest.raises(ClinfitError, match="--patient centre,ID"):
        risk.fit(frame, "death ~ age", validate_by="centre", bootstrap=0)
    assert "patients" not in risk.fit(frame, "death ~ age", patient="centre,ID", bootstrap=0).findings


def test_the_funnel_marks_the_hospital_that_differs():
    rng, hospital = np.random.default_rng(1), np.arange(12_000) % 40
    age = rng.normal(60, 10, 12_000)
    death = rng.random(12_000) < expit(-5 + 0.05 * age + (hospital == 7))
    table = {"death": death, "age": age, "hospital": hospital}
    found = risk.define("death ~ -5 + 0.05*age").validate(table, validate_by="hospital")
    named = [label.get_text() for label in found.plot.funnel().axes[0].texts]
    assert "7" in named
    assert len(named) <= 5
    assert found.findings["validated_by"]["pooled"]["slope"]["estimate"] == pytest.approx(1, abs=0.15)


def test_the_calculator_on_a_phone(tmp_path):
    cox = risk.fit(followed(), "Surv(years, status) ~ age + factor(grade)", horizon=2, bootstrap=0)
    risk.calculator([cox, PUBLISHED], out=tmp_path / "page.html", labels="grade:1=Low,grade:3=High")
    patient = {"age": 70, "grade": "High", "diabetes": "1", "creatinine": 1.5, "urgency": "(any other)"}
    with open_page(tmp_path / "page.html", width=390) as page:
        page.set_viewport_size({"width": 390, "height": 450})
        fill(page, patient)
        risks = [
            score.predict({k: [v] for k, v in (patient | {"grade": 3}).items()})["risk"][0]
            for score in (cox, PUBLISHED)
        ]
        assert page.locator(".glance strong").all_inner_texts() == [f"{each:.1%}" for each in risks]
        page.locator("#clear").scroll_into_view_if_needed()
        assert page.locator(".glance").bounding_box()["y"] == 0
        assert [card.locator(".interval").is_visible() for card in page.locator(".score").all()] == [True, False]
        assert "Too few patients" in page.inner_text(".cautions")
        page.dblclick("#clear")
        page.click("#undo")
        assert page.locator(".glance strong").first.inner_text() == f"{risks[0]:.1%}"
        for age, words in {-5: "cannot be negative", 700: "far beyond"}.items():
            fill(page, {"age": age})
            assert words in page.locator(".field .error").first.inner_text()
            assert not any(shown.is_visible() for shown in page.locator(".risk").all())


def test_the_calculator_matches_categories_as_predict_does(tmp_path):
    score = risk.define('death ~ -1 + (sex == "m")', values="sex=F/M")
    risk.calculator(score, out=tmp_path / "page.html")
    with open_page(tmp_path / "page.html") as page:
        fill(page, {"sex": "M"})
        assert (
            float(page.locator(".score").get_attribute("data-risk")) == score.predict({"sex": ["M"]})["risk"][0] == 0.5
        )
    with pytest.raises(ClinfitError, match="Spell them alike"):
        risk.calculator([PUBLISHED, risk.define('death ~ -1 + (urgency == "U")', values="urgency=E/U")], out=None)


def test_a_published_coefficient_of_0_can_be_updated():
    updated = risk.update(risk.define("death ~ -4 + 0.03*age + 0*creatinine"), FRAME, bootstrap=0)
    assert updated.predict(FRAME)["risk"].mean() == pytest.approx(DEATH.mean())
