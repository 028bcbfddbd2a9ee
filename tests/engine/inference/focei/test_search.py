"""Given values spare other starts only where they prove to be good."""

import numpy as np
import pytest
from engine_shortcuts import THEOPHYLLINE

import clinfit
from clinfit.engine.inference.marginal import Climber

CURVE = "conc ~ pk(ka=ka, cl=CL, v=V, dose=Dose, time=Time)\nlog(ka) + log(V) ~ 1 + (1 | Subject)"
PARENT = f"{CURVE}\nlog(CL) ~ 1 + (1 | Subject)"


def fitted(model, **options):
    return clinfit.fit(model, THEOPHYLLINE, method="focei", seed=1, **options)


def test_a_new_covariate_needs_no_other_start():
    model = f"{CURVE}\nlog(CL) ~ 1 + Wt + (1 | Subject)"
    child = fitted(model, from_=fitted(PARENT))
    assert "modes" not in child.cpu_seconds
    assert child.to_dict()["objective"] == pytest.approx(fitted(model).to_dict()["objective"], abs=1e-3)


def test_a_new_part_of_the_curve_gets_every_start():
    assert "modes" in fitted(f"{PARENT}\nlag(depot) = tlag\nlog(tlag) ~ 1", from_=fitted(PARENT)).cpu_seconds


def test_poor_estimates_get_every_start():
    child = fitted(PARENT, from_=fitted(PARENT, set={"ka": 0.3}))
    assert "modes" in child.cpu_seconds
    assert child.to_dict()["parameters"]["ka"]["estimate"] == pytest.approx(1.588, rel=0.01)


def test_estimates_with_far_too_little_noise_are_climbed_to_the_maximum():
    child = fitted(PARENT, from_=fitted(PARENT, set={"sigma": 0.007}, starts=1), starts=1)
    assert "modes" not in child.cpu_seconds
    assert child.to_dict()["objective"] == pytest.approx(fitted(PARENT).to_dict()["objective"], abs=1e-3)


def test_three_starts_confirm_the_given_values_of_differential_equations(monkeypatch):
    rng = np.random.default_rng(0)
    subject, time = np.repeat(range(12), 5), np.tile([0, 1, 2, 4, 8], 12)
    level = 10 * np.exp(-0.3 * rng.lognormal(0, 0.3, 12)[subject] * time) + rng.normal(0, 0.2, 60)
    table = {"ID": subject, "TIME": time, "AMT": 10.0 * (time == 0), "DV": np.where(time == 0, np.nan, level)}
    model, made, climb = "DV ~ a\nd/dt(a) = -k*a\nlog(k) ~ 1 + (1 | ID)", [], Climber.climb
    monkeypatch.setattr(Climber, "climb", lambda *arguments: made.append(1) or climb(*arguments))
    given = clinfit.fit(f"{model}\nstart k = 0.2", table, method="focei", seed=1).to_dict()
    assert len(made) == 3
    guessed = clinfit.fit(model, table, method="focei", seed=1).to_dict()
    assert len(made) == 3 + 7
    assert given["objective"] == pytest.approx(guessed["objective"], abs=1e-3)
    assert given["solutions"][0]["share"] == 1
