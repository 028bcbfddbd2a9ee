"""An earlier fit's estimates spare the other starts only where they are close to a plain maximum."""

import pytest
from engine_shortcuts import THEOPHYLLINE

import clinfit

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
