import json
import subprocess
import sys
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from repository import ROOT
from risk_data import BIRTHWT, blanked, patients

from clinfit import ClinfitError, risk
from clinfit.cli import main
from clinfit.risk.scores.findings import ScoreDiagnostics

SAVED = ROOT / "tests" / "saved" / "score-1.json"


@pytest.fixture(scope="module")
def results():
    score = risk.load(SAVED)
    return {
        "screen": risk.screen(BIRTHWT, "low"),
        "fit": score,
        "validate": score.validate(BIRTHWT),
        "feedback": risk.feedback(years=5, replicates=3, seed=1),
    }


@pytest.mark.parametrize("command", ["screen", "fit", "validate", "feedback"])
def test_every_result_has_one_manner(results, command):
    result = results[command]
    assert (result.trusted, result.doubts) == (True, [])
    before = json.dumps(result.to_dict(), allow_nan=False)
    result.to_dict()["notes"].append("edited")
    result.findings.clear()
    assert json.dumps(result.to_dict()) == before
    assert "<table" in result._repr_html_()
    with pytest.raises(ClinfitError, match="Did you mean `path`"):
        result.report(pth="page.html")


def test_a_misspelt_keyword_suggests_the_right_one(results):
    score, screening = results["fit"], results["screen"]
    calls = {
        "level": lambda: score.predict(BIRTHWT, levl=0.9),
        "where": lambda: score.validate(BIRTHWT, wher="age > 20"),
        "bootstrap": lambda: risk.fit(BIRTHWT, "low ~ age", botstrap=0),
        "ordered": lambda: risk.screen(BIRTHWT, "low", orderd="ftv"),
        "title": lambda: risk.calculator(score, titel="Risk"),
        "frailty": lambda: risk.feedback(fraility=1),
        "path": lambda: risk.load(pth=SAVED),
        "names": lambda: screening.plot.all(nams=["age"]),
    }
    for meant, call in calls.items():
        with pytest.raises(ClinfitError, match=f"Did you mean `{meant}`"):
            call()


def test_a_score_that_did_not_converge_is_not_trusted(results, monkeypatch, capsys):
    score = results["fit"]
    failed = replace(score, details=replace(score.details, diagnostics=ScoreDiagnostics(converged=False)))
    failed.findings["diagnostics"]["converged"] = True
    with pytest.raises(FrozenInstanceError):
        failed.details.diagnostics.converged = True
    monkeypatch.setattr(risk, "fit", lambda **options: failed)
    assert main(["risk", "fit", str(BIRTHWT), "low ~ age"]) == 3
    assert failed.doubts[0] in capsys.readouterr().out


def test_a_released_score_opens_whole(results, tmp_path):
    results["fit"].save(tmp_path / "again.json")
    again, released = (json.loads(path.read_text()) for path in (tmp_path / "again.json", SAVED))
    assert again["findings"] == released["findings"]
    assert again["equation"].pop("horizon") is None
    assert not any(seen.pop("has_others") for seen in list(again["equation"]["predictors"].values()))
    assert again["equation"] == released["equation"]


def test_figures_that_do_not_exist_survive_saving(tmp_path):
    frame = blanked(blanked(patients(), "age", np.arange(400) < 200), "urgency", np.arange(400) >= 200)
    options = {"penalty": "lasso", "bootstrap": 1, "imputations": 2, "validate_by": "centre", "seed": 1}
    score = risk.fit(frame, "death ~ age + urgency", out=tmp_path / "score.json", **options)
    loaded = risk.load(tmp_path / "score.json")
    assert loaded.findings["coefficients"]["Intercept"]["se"] is None
    assert loaded.findings["missing"]["event_rate_of_rest"] is None
    assert (loaded.to_dict(), repr(loaded)) == (score.to_dict(), repr(score))


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from clinfit.cli import main\n"
        "for name in 'screen fit predict validate calculator feedback'.split(): main(['risk', name, '--help'])\n"
        "sys.exit(', '.join({'numpy', 'polars', 'numba', 'scipy', 'matplotlib'} & set(sys.modules)) or 0)"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr
