import html
import io
import json
import re

import numpy as np
import polars as pl
import pytest
from browser import fill, open_page
from repository import EXAMPLES, ROOT
from risk_data import blanked, patients
from scipy.special import expit, logit
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM

from clinfit import ClinfitError, risk
from clinfit.cli import main

FRAME = patients()
RICH = (
    "death ~ rcs(age, 4) + diabetes * urgency + log(creatinine) + factor(age > 70) "
    "+ I(ifelse(centre == 'A' or not diabetes, creatinine^1.5, sqrt(min(age, 60)))) "
    "+ offset(tanh(creatinine) + log(inv_logit(creatinine)) + logit(age / 200) - abs(sin(age) * cos(age)) / atan(age) "
    "+ log10(age) * log1p(exp(-creatinine)) + expm1(-creatinine) + creatinine^diabetes * (age <= 60 and diabetes != 1))"
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scores")
    risk.fit(FRAME, "death ~ age + creatinine + urgency", bootstrap=10, seed=1, out=folder / "plain.json")
    risk.fit(FRAME, RICH, bootstrap=0, out=folder / "rich.json")
    return folder / "plain.json", folder / "rich.json"


def test_risks_and_intervals_agree_with_statsmodels(saved):
    def design(frame):
        levels = (frame["urgency"] == level for level in ("salvage", "urgent"))
        return np.column_stack([np.ones(len(frame)), frame["age"], frame["creatinine"], *levels])

    new = patients(30, seed=1).drop("death")
    peer = GLM(FRAME["death"].to_numpy(), design(FRAME), Binomial()).fit(tol=1e-13).get_prediction(design(new))
    rows = risk.predict(saved[0], new, level=0.9)
    assert rows["risk"].to_numpy() == pytest.approx(peer.predicted_mean)
    assert rows.select("lower", "upper").to_numpy() == pytest.approx(peer.conf_int(alpha=0.1), rel=1e-5)


def test_a_saved_score_rebuilds_its_design_from_any_rows(saved):
    score = risk.load(saved[1])
    rows = score.predict(FRAME)
    assert ((rows["death"] - rows["risk"]) ** 2).mean() == pytest.approx(score.findings["apparent"]["brier"])
    assert rows["flag"].count() == 0
    alone = FRAME.slice(7, 1).with_columns(pl.col("urgency").str.to_uppercase()).rename({"age": "AGE"})
    assert score.predict(alone)["risk"][0] == pytest.approx(rows["risk"][7])


def test_patients_outside_the_data_are_flagged(saved):
    low, high = FRAME["age"].min(), FRAME["creatinine"].max()
    new = {"age": [65, 130, None, low], "creatinine": [1, 1, 1, high], "urgency": ["urgent"] * 3 + ["salvage"]}
    rows = risk.predict(saved[0], new)
    expected = [None, f"age above {FRAME['age'].max():g}", "age is missing", "unusual combination of values"]
    assert rows["flag"].to_list() == expected
    assert rows["risk"].is_null().to_list() == [False, False, True, False]
    assert risk.predict(saved[1], FRAME.head(1).with_columns(creatinine=0))["flag"][0].startswith("cannot be computed")


def test_an_unseen_category_is_an_error_that_names_it(saved):
    with pytest.raises(ClinfitError, match="`urgency` is `emergent` in row"):
        risk.predict(saved[0], FRAME.head(2).with_columns(urgency=pl.Series(["urgent", "emergent"])))
    computed = risk.fit(FRAME, "death ~ factor(diabetes + 1)", bootstrap=0)
    with pytest.raises(ClinfitError, match=r"`diabetes\+1` is a category that the score has never seen"):
        computed.predict({"diabetes": [2]})


def test_a_dropped_variable_is_not_asked_for_and_no_column_is_overwritten():
    score = risk.fit(FRAME, "death ~ age + centre", select="backward", bootstrap=0)
    rows = score.predict({"age": [60], "risk": ["high"]})
    assert rows.columns == ["age", "risk", "new_risk", "new_lower", "new_upper", "new_flag"]


def test_validation_agrees_with_statsmodels(saved, tmp_path, capsys):
    new = patients(600, seed=2)
    new.with_columns(pl.col("death").replace_strict({0: "no", 1: "yes"})).write_csv(tmp_path / "new.csv")
    arguments = ["risk", "validate", str(saved[1]), str(tmp_path / "new.csv"), "--report", str(tmp_path / "new.html")]
    assert main([*arguments, "--json"]) == 0
    found, y = json.loads(capsys.readouterr().out), new["death"].to_numpy()
    eta = logit(risk.predict(saved[1], new)["risk"].to_numpy())
    assert found["slope"] == pytest.approx(GLM(y, np.column_stack([np.ones(600), eta]), Binomial()).fit().params[1])
    assert found["calibration_in_the_large"] == pytest.approx(
        GLM(y, np.ones(600), Binomial(), offset=eta).fit().params[0]
    )
    assert f"{found['c']:.3f}" in (tmp_path / "new.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:500], "damaged"),
        (lambda text: text.replace('"beta": [\n      -', '"beta": [\n      '), "edited"),
        (lambda text: text.replace('"format_version": 2', '"format_version": 3'), "newer"),
    ],
)
def test_a_spoilt_file_is_refused(saved, tmp_path, spoil, message):
    (tmp_path / "score.json").write_text(spoil(saved[0].read_text()))
    with pytest.raises(ClinfitError, match=message):
        risk.load(tmp_path / "score.json")


def test_a_table_in_place_of_the_score_is_refused(saved):
    with pytest.raises(ClinfitError, match="needs a risk score"):
        risk.predict(FRAME, saved[0])


def test_an_output_never_replaces_an_input(saved, tmp_path):
    with pytest.raises(ClinfitError, match="one of the inputs"):
        risk.calculator(saved, out=saved[0])
    with pytest.raises(ClinfitError, match="report"):
        risk.fit(FRAME, "death ~ age", out=tmp_path / "both", report=tmp_path / "both")


def test_neither_the_score_nor_the_calculator_holds_a_patient(tmp_path):
    rng = np.random.default_rng(0)
    frame = patients(2000).with_columns(age=pl.Series(rng.uniform(40, 90, 2000)), name=pl.lit("Yamada"))
    score = risk.fit(frame, "death ~ rcs(age, 4) + urgency", bootstrap=0, out=tmp_path / "score.json")
    for text in ((tmp_path / "score.json").read_text("utf-8"), risk.calculator(score, out=None)):
        assert "Yamada" not in text
        assert {age for age in frame["age"] if f"{age:.9f}"[:-1] in text} <= {frame["age"].min(), frame["age"].max()}


def test_the_reports_equation_gives_the_scores_risk(tmp_path):
    frame = blanked(FRAME, "creatinine", np.arange(400) < 20)
    options = {"bootstrap": 5, "imputations": 3, "validate_by": "centre", "report": tmp_path / "score.html"}
    score = risk.fit(frame, "death ~ rcs(age, 4) + creatinine + diabetes", seed=1, **options)
    page = (tmp_path / "score.html").read_text("utf-8")
    assert page.count("<svg") == 6
    text = html.unescape(re.search(r"logit = (.*?)</code>", page, re.DOTALL)[1]).replace("'", "_").replace("×", "*")
    total, bends = text.split("With cube(x) = max(x, 0)³:\n")
    values = {"age": 81, "creatinine": 1.4, "diabetes": 1}
    names = values | {"cube": lambda x: max(x, 0) ** 3}
    exec(bends, names)
    assert expit(eval(f"({total})", names)) == pytest.approx(
        score.predict({k: [v] for k, v in values.items()})["risk"][0], rel=1e-5
    )


def test_the_calculator_matches_predict(saved, tmp_path, capsys):
    new = pl.concat([patients(5, seed=4), patients(1, seed=5).with_columns(age=120.0)]).drop("death")
    new.write_csv(tmp_path / "new.csv")
    expected = []
    for score in saved:
        assert main(["risk", "predict", str(score), str(tmp_path / "new.csv")]) == 0
        expected.append(pl.read_csv(io.StringIO(capsys.readouterr().out)))
    path, label = tmp_path / "calculator.html", "</script><i>Age"
    assert main(["risk", "calculator", *map(str, saved), "--out", str(path), "--labels", f"age={label}"]) == 0
    with open_page(path) as page:
        cards = page.locator(".score").all()
        assert cards[0].locator(".pending").inner_text() == f"Enter {label}, creatinine, urgency."
        for index, patient in enumerate(new.rename({"age": label}).iter_rows(named=True)):
            fill(page, patient)
            for card, rows in zip(cards, expected, strict=True):
                shown = card.evaluate("card => ['risk', 'lower', 'upper'].map(key => Number(card.dataset[key]))")
                assert shown == pytest.approx(rows.select("risk", "lower", "upper").row(index), rel=1e-9)
                assert card.locator(".warning").is_visible() == (rows["flag"][index] is not None)
        assert cards[0].locator(".risk").inner_text() == f"{expected[0]['risk'][-1]:.1%}"
        assert cards[0].locator(".drivers td").first.inner_text() == label
        fill(page, {"creatinine": "1,200"})
        assert not cards[0].locator(".risk").is_visible()
        fill(page, {"creatinine": "1,2"})
        assert cards[0].locator(".risk").is_visible()
        page.click("#clear")
        assert not cards[0].locator(".risk").is_visible()


@pytest.mark.parametrize("event", [2, 2.0, np.int64(2), "2"])
def test_an_event_given_as_a_number_is_saved_and_loaded(tmp_path, event):
    coded = FRAME.with_columns(pl.col("death") + 1)
    score = risk.fit(coded, "death ~ age", event=event, bootstrap=False, out=tmp_path / "score.json")
    assert risk.load(tmp_path / "score.json").validate(coded).to_dict()["events"] == FRAME["death"].sum()
    with pytest.raises(ClinfitError, match="Did you mean `data`"):
        score.predict(dta=coded)


def test_a_score_of_format_1_that_holds_its_event_as_a_number_opens():
    births = pl.read_csv(EXAMPLES / "birthwt.csv").with_columns(pl.col("low") + 1)
    assert risk.validate(ROOT / "tests" / "saved" / "score-1-numbered-event.json", births).to_dict()["events"] == 59


def test_a_negative_slope_is_called_a_reversed_ranking(saved):
    text = str(risk.validate(saved[0], FRAME.with_columns(death=1 - pl.col("death"))))
    assert "wrong way round" in text
    assert "too extreme" not in text
