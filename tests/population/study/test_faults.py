"""A study's banner agrees with its figures."""

import math
from dataclasses import replace

import pytest

import clinfit
from clinfit.population.study.faults import problems_and_warnings
from clinfit.population.study.findings import Behaviour, MonteCarloErrors


def warnings_of(fits, coverage=0.95, bias=0.0, power=None):
    errors = MonteCarloErrors(1 / math.sqrt(fits), 0, 0.03)
    row = Behaviour(20, 20 + bias, bias, 5 * bias, 1, 1, 1, 4, coverage, power, 0, errors)
    sound = replace(row, coverage=0.95, bias=0, power=None)
    problems, warnings = problems_and_warnings(fits, fits, {"a": row, "b": sound, "c": sound}, 0.95)
    assert not problems
    return " ".join(warnings)


@pytest.mark.parametrize(
    ("fits", "figures", "words"),
    [
        (200, {"coverage": 0.77}, "too seldom for `a` (77.0%)"),
        (60, {"coverage": 53 / 60}, "more --replicates"),
        (13, {"coverage": 10 / 13}, "13 fits cannot rule out"),
        (1000, {"coverage": 1}, "wider than they need be"),
        (200, {"bias": -0.6}, "`a` (3.0% too low)"),
        (200, {"power": 0.4}, "power is under 80%"),
    ],
)
def test_a_fault_is_named(fits, figures, words):
    assert words in warnings_of(fits, **figures)


@pytest.mark.parametrize(
    ("fits", "figures"),
    [
        (200, {"coverage": 0.92}),
        (50, {"coverage": 1}),
        (50_000, {"coverage": 0.94, "bias": 0.1}),
        (200, {"power": 0.78}),
    ],
)
def test_chance_and_trifles_are_no_faults(fits, figures):
    assert warnings_of(fits, **figures) == ""


def test_intervals_under_a_wrong_prior_are_not_green():
    model = 'y ~ normal(mu, 1)\nprior mu ~ normal(0, 0.2)\nlabel mu = "Level" [mg/L]'
    study = clinfit.study(model, {"x": range(12)}, set={"mu": 1}, replicates=6, seed=1, threads=1)
    page = study._page(full=False)
    assert study.trusted and page.tone == "bad"
    assert "Level (mg/L)" in page.text() and "biased for `mu`" in page.text()
