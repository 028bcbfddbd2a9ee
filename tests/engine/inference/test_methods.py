import subprocess
import sys

import numpy as np
import pytest

import clinfit
from clinfit import ClinfitError
from clinfit.engine.inference.methods import METHODS, Method

RNG = np.random.default_rng(0)
DATA = {"ID": np.repeat(np.arange(12), 5), "y": (3 + RNG.normal(size=(12, 1)) + RNG.normal(size=(12, 5))).ravel()}
MODEL = "y ~ mu\nmu ~ 1"


@pytest.mark.parametrize("name", METHODS)
def test_each_method_finds_the_mean_and_is_the_kind_that_the_table_says(name):
    model = f"{MODEL} + (1 | ID)" if name in ("focei", "importance") else MODEL
    fit = clinfit.fit(model, DATA, method=name, seed=1)
    assert fit.fitted.summary.parameters["mu"].estimate == pytest.approx(DATA["y"].mean(), abs=0.02)
    assert fit.fitted.is_posterior == METHODS[name].is_posterior
    assert f"\n{METHODS[name].title}: " in repr(fit)


@pytest.mark.parametrize(
    ("method", "option", "says"),
    [
        ("nuts", {"bootstrap": 10}, "--bootstrap goes with --method ml, focei, .* or simplex, not nuts"),
        ("focei", {"by": "ID"}, "--by goes with --method ml, least-squares or simplex, not focei"),
        ("simplex", {"prior_only": True}, "--prior-only goes with --method nuts, not simplex"),
        ("focie", {}, "Did you mean `focei?`"),
    ],
)
def test_a_method_refuses_the_options_of_others(method, option, says):
    with pytest.raises(ClinfitError, match=says):
        clinfit.fit(MODEL, DATA, method=method, **option)


def test_the_table_alone_decides_what_runs_and_what_it_allows(monkeypatch):
    monkeypatch.setitem(
        METHODS, "focei", Method("Borrowed", "", METHODS["simplex"].module, ("by",), {"use_simplex": True})
    )
    assert "\nBorrowed: " in repr(clinfit.fit(MODEL, DATA, method="focei"))
    means = clinfit.fit(MODEL, DATA, method="focei", by="ID").summary()["mu"]
    assert means.to_list() == pytest.approx(DATA["y"].reshape(12, 5).mean(axis=1), abs=1e-4)


def test_the_options_of_fit_import_nothing_heavy():
    program = "import sys, clinfit.population.fit.options; print({'numpy', 'polars', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"
