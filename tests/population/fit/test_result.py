import html
import inspect
import json

import numpy as np
import pytest
from engine_shortcuts import EXAMPLES, THEOPHYLLINE

import clinfit
from clinfit import ClinfitError
from clinfit.engine.kinetics.system import DEFAULT_TOLERANCE

MODEL = EXAMPLES / "theophylline.model"


@pytest.fixture(scope="module")
def stopped_early():
    return clinfit.fit(MODEL, THEOPHYLLINE, draws=20, max_draws=20, seed=1)


@pytest.fixture(scope="module")
def separate():
    return clinfit.fit(MODEL, THEOPHYLLINE, method="least-squares", by="Subject", where="Subject < 4 or Time < 0.1")


@pytest.fixture(params=["stopped_early", "separate"])
def untrusted(request):
    return request.getfixturevalue(request.param)


def test_editing_what_a_fit_hands_out_leaves_its_verdict(untrusted):
    doubts, document = untrusted.doubts.copy(), untrusted.to_dict()
    for diagnostics in (untrusted.to_dict()["diagnostics"], untrusted.diagnostics):
        diagnostics["converged"] = True
        diagnostics["problems"].clear()
    untrusted.doubts.clear()
    assert not untrusted.converged and not untrusted.trusted
    assert doubts and untrusted.doubts == doubts and untrusted.to_dict() == document


def test_the_terminal_the_notebook_and_the_report_give_the_same_doubts(untrusted, tmp_path):
    untrusted.report(tmp_path / "fit.html")
    for shown in (repr(untrusted), untrusted._repr_html_(), (tmp_path / "fit.html").read_text("utf-8")):
        shown = html.unescape(shown).replace("<code>", "`").replace("</code>", "`")
        assert all(doubt in shown for doubt in untrusted.doubts)


def test_a_separate_fit_that_failed_prints_no_estimates(separate):
    rows = {line.split()[0]: line.split()[1:] for line in repr(separate).splitlines()[1:13]}
    assert float(rows["1"][0]) == pytest.approx(separate.summary()["InV"][0], rel=1e-3)
    assert rows["4"] == ["-", "-", "-", "-", "too", "few", "observations"]


def test_the_notebook_and_the_report_hold_the_printed_estimates(stopped_early):
    printed = next(line for line in repr(stopped_early).splitlines() if line.startswith("  ka: Absorption rate (1/h) "))
    cells = "".join(f'<td class="number">{cell}</td>' for cell in printed.partition(")")[2].split())
    assert cells in stopped_early._repr_html_()
    assert cells in stopped_early._page(full=True).html()


@pytest.mark.parametrize(
    ("method", "wrong", "right"),
    [
        ("predict", "typcal", "typical"),
        ("summary", "levle", "level"),
        ("at_level", "levl", "level"),
        ("report", "thread", "threads"),
        ("save", "pth", "path"),
        ("check", "sed", "seed"),
        ("exposure", "drws", "draws"),
        ("dose", "patint", "patient"),
    ],
)
def test_a_method_suggests_the_keyword_that_was_meant(stopped_early, method, wrong, right):
    with pytest.raises(ClinfitError, match=f"Did you mean `{right}`"):
        getattr(stopped_early, method)(**{wrong: 1})


@pytest.mark.parametrize(
    ("option", "says"),
    [
        ({"mehtod": "focei"}, "Did you mean `method`"),
        ({"draws": 50, "max_draws": 20}, "max_draws must be at least 50"),
        ({"chains": 2.5}, "whole number"),
        ({"method": "focei", "bootstrap": 1}, "bootstrap must be from 2 to 100,000"),
        ({"cluster": "somewhere"}, "--cluster runs the resamples"),
    ],
)
def test_bad_options_are_refused_before_anything_is_read(option, says):
    with pytest.raises(ClinfitError, match=says):
        clinfit.fit("absent.model", "absent.csv", **option)


def test_the_declared_tolerance_is_the_solvers():
    assert inspect.signature(clinfit.fit).parameters["tolerance"].default == DEFAULT_TOLERANCE


def test_a_missing_standard_error_is_null_in_json_and_nan_after_saving(tmp_path):
    data = {"x": np.arange(8.0), "y": [0.1, 1.2, 1.9, 3.1, 4.2, 4.8, 6.1, 7.0]}
    options = {"method": "least-squares", "seed": np.int64(1), "starts": np.int64(5), "out": tmp_path / "fit.nc"}
    fit = clinfit.fit("y ~ a + b + c*x\na + b + c ~ 1", data, **options)
    loaded = clinfit.load(tmp_path / "fit.nc")
    assert json.loads(json.dumps(fit.to_dict(), allow_nan=False))["parameters"]["a"]["se"] is None
    assert loaded.to_dict() == fit.to_dict()
    assert np.isnan(loaded.summary()["se"][0])
