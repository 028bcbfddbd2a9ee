"""`contrast` against averages of predictions worked out from the draws."""

import numpy as np
import pytest
from repository import EXAMPLES
from scipy import special

import clinfit
from clinfit.cli import main

RNG, ROWS = np.random.default_rng(5), np.arange(200)
AGE, TREATED, CLINIC = RNG.normal(60, 10, 200), ROWS % 2, ROWS % 20
DATA = {
    "age": AGE,
    "treated": TREATED,
    "arm": np.where(TREATED, "new drug", "placebo"),
    "clinic": CLINIC,
    "event": (RNG.random(200) < special.expit(0.08 * (AGE - 60) - TREATED + RNG.normal(size=20)[CLINIC])).astype(int),
    "cost": np.exp(1 + 0.4 * TREATED + (0.4 + 0.5 * TREATED) * RNG.normal(size=200)),
}


@pytest.fixture(scope="module")
def fit():
    return clinfit.fit("event ~ bernoulli(p)\nlogit(p) ~ age + treated + (1 | clinic)", DATA, seed=1)


def risks(fit, treated, rows=ROWS, age=AGE):
    draws = {name: values.reshape(-1, *values.shape[2:]) for name, values in fit.draws.items()}
    base = special.logit(draws["p"]) + treated * draws["p[treated]"]
    effects = draws["effect(p|clinic)"][:, [fit.effects()["level"].to_list().index(str(c)) for c in CLINIC]]
    return special.expit(base[:, None] + draws["p[age]"][:, None] * age + effects)[:, rows].mean(axis=1)


def test_the_means_are_standardised_over_the_rows_with_their_own_effects(fit):
    found, (test, reference) = fit.contrast("treated=1/0").to_dict(), (risks(fit, 1), risks(fit, 0))
    assert found["difference"]["median"] == pytest.approx(np.median(test - reference), rel=1e-5)
    assert found["ratio"]["upper"] == pytest.approx(np.quantile(test / reference, 0.975), rel=1e-5)


def test_other_columns_can_be_held_and_rows_chosen(fit):
    found = fit.contrast("treated=1/0", at={"age": 120}, over="treated == 1").to_dict()
    assert found["test"]["mean"] == pytest.approx(risks(fit, 1, TREATED == 1, 120).mean(), rel=1e-5)
    assert found["rows"] == 100
    assert "age = 120 lies outside the data" in found["notes"][0]


@pytest.mark.parametrize("response", ["log(cost) ~ normal(mu, s)", "cost ~ lognormal(mu, s)"])
def test_a_skewed_response_gives_its_mean_and_not_its_median(response):
    fit = clinfit.fit(f"{response}\nmu + log(s) ~ arm", DATA, method="ml", seed=1)
    found = fit.contrast("arm=New Drug/placebo").to_dict()
    logs = np.log(DATA["cost"])
    test, reference = (np.exp(logs[arm == TREATED].mean() + logs[arm == TREATED].var() / 2) for arm in (1, 0))
    assert found["ratio"]["estimate"] == pytest.approx(test / reference, rel=1e-5)


def test_twice_the_dose_is_twice_the_level_even_when_infused():
    times = np.tile([0, 1, 3, 6, 12.0], 4)
    design = {"ID": np.repeat(range(4), 5), "TIME": times, "AMT": 100 * (times == 0), "RATE": 50 * (times == 0)}
    model = "DV ~ proportional(pk(cl=CL, v=V), prop)\nlog(CL) + log(V) ~ 1"
    levels = clinfit.simulate(model, design, set={"CL": 2, "V": 10, "prop": 0.1}, seed=1)
    fit = clinfit.fit(model, levels, method="ml", seed=1)
    assert fit.contrast("AMT=200/100").to_dict()["ratio"]["estimate"] == pytest.approx(2)
    with pytest.raises(clinfit.ClinfitError, match="part of the dosing records"):
        fit.contrast("RATE=1/2")


@pytest.mark.parametrize(
    ("compare", "words"),
    [("cost=1/0", "does not depend on a column"), ("treated=1", "COLUMN=TEST/REFERENCE"), ("treated=yes/no", "number")],
)
def test_a_comparison_that_means_nothing_is_refused(fit, compare, words):
    with pytest.raises(clinfit.ClinfitError, match=words):
        fit.contrast(compare)


@pytest.mark.parametrize("words", [["contrast", "--compare", "CRCL=50/100"], ["exposure"]])
def test_a_page_says_when_its_figures_are_a_control_stream_s_initial_ones(words, tmp_path):
    assert main([*words, str(EXAMPLES / "run1.mod"), "--threads", "1", "--report", str(tmp_path / "page.html")]) == 0
    banner = (tmp_path / "page.html").read_text("utf-8").split('class="verdict caution"')[1].split("</div>")[0]
    assert "initial estimates" in banner and "too narrow" in banner
