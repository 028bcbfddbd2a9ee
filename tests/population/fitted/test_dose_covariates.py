"""Every command that sets a dose moves the covariates that hold it, and no others."""

import math

import numpy as np
import pytest
from made_fits import made_fit
from pytest import approx

import clinfit
from clinfit import ClinfitError


def fit_with(name, amounts, values):
    """Clearance is 4 where the column is 100, and 2 where it is 400."""
    rows = {"ID": np.repeat([1, 2, 3, 4], 2), "TIME": [0, 1] * 4, "DV": [None, 2.0] * 4, name: np.repeat(values, 2)}
    text = f"DV ~ pk(cl=CL, v=40)\nlog(CL) ~ 1 + offset(-0.5*log({name}/100)) + (1 | ID)\nfix sd(CL|ID) = 0.001"
    return made_fit(text, rows | {"AMT": np.kron(amounts, [1, 0])}, CL=4)


def clearances(fit, dose, patient, **options):
    """As each of three commands finds it."""
    regimen = {"doses": dose, "intervals": 24, "seed": 1, **options}
    return [
        fit.exposure(dose=dose, **options).typical.filter(metric="cl")["median"][0],
        dose / clinfit.regimens(fit, subjects=64, draws=0, **regimen).patients["auc"].median(),
        dose / fit.dose(patient, target="auc24=1:2", **regimen).to_dict()["regimens"][0]["auc24"]["median"],
    ]


@pytest.mark.parametrize(("name", "unit"), [("DOSE", 1), ("DOSE", 1000), ("LDOS", 1000), ("MG", 1)])
def test_a_column_of_doses_follows_the_dose(name, unit):
    groups = np.array([100, 100, 400, 400])
    fit, patient = fit_with(name, unit * groups, groups), {"TIME": [0], "AMT": [100 * unit], name: [100]}
    assert clearances(fit, 400 * unit, patient) == approx([2] * 3, rel=1e-3)
    assert clearances(fit, 400 * unit, patient, at={name: 100}) == approx([4] * 3, rel=1e-3)
    ratio = fit.contrast(compare=f"AMT={400 * unit}/{100 * unit}").summary().row(-1, named=True)["median"]
    assert ratio == approx(4 * math.exp((4 - 2) / 40))


@pytest.mark.parametrize("amount", ["AMT", "last_dose"])
def test_the_amount_itself_follows(amount):
    rows = {"ID": [1, 1], "TIME": [0, 1], "AMT": [100, 0], "DV": [None, 2.0]}
    fit = made_fit(f"DV ~ pk(cl=CL, v=40)\nlog(CL) ~ 1\nf(central) = 100/(100 + {amount})", rows, CL=4)
    assert clearances(fit, 400, {"TIME": [0], "AMT": [100]}) == approx([20] * 3, rel=1e-3)


@pytest.mark.parametrize("per_kilogram", [1, 5])
def test_a_weight_stays_though_the_study_dosed_by_it(per_kilogram):
    weights = np.array([99.9, 100, 100.1, 100.2])
    patient = {"TIME": [0], "AMT": [100 * per_kilogram], "WT": [100]}
    assert clearances(fit_with("WT", per_kilogram * weights, weights), 400, patient) == approx([4] * 3, rel=2e-3)


def test_a_dose_column_that_is_not_the_amount_must_be_given():
    fit = fit_with("DOSE", [50, 70, 300, 350], [100, 100, 400, 400])
    for ask in (lambda: fit.exposure(dose=400), lambda: fit.contrast(compare="AMT=400/100")):
        with pytest.raises(ClinfitError, match="--at DOSE=VALUE"):
            ask()
    patient = {"TIME": [0], "AMT": [100], "DOSE": [100]}
    assert clearances(fit, 300, patient, at={"DOSE": 400}) == approx([2] * 3, rel=1e-3)


@pytest.mark.parametrize("amounts", [[50, 50, 300, 300], [50, 70, 300, 350]])
def test_a_code_for_the_dose_group_must_be_given(amounts):
    fit, patient = fit_with("ARM", amounts, [100, 100, 400, 400]), {"TIME": [0], "AMT": [50], "ARM": [100]}
    for ask in (
        lambda: fit.exposure(dose=300),
        lambda: fit.contrast(compare="AMT=300/50"),
        lambda: fit.dose(patient, target="auc24=1:2", doses=300, intervals=24),
        lambda: clinfit.regimens(fit, doses=300, intervals=24),
    ):
        with pytest.raises(ClinfitError, match="--at ARM=VALUE"):
            ask()
    assert clearances(fit, 300, patient, at={"ARM": 400}) == approx([2] * 3, rel=1e-3)
    split = clinfit.regimens(fit, doses=300, intervals=24, by="ARM", subjects=64, draws=0)
    assert split.patients.filter(group="400")["auc"].median() == approx(150, rel=1e-3)


def test_a_covariate_that_the_dose_groups_share_stays():
    fit = fit_with("SIZE", [50, 300, 50, 300], [100, 100, 400, 400])
    assert fit.exposure(dose=300).subjects.filter(metric="cl")["median"].to_list() == approx([4, 4, 2, 2], rel=1e-3)


def test_the_dose_makes_no_subgroups():
    with pytest.raises(ClinfitError, match="`DOS` is the dose"):
        clinfit.regimens(fit_with("DOS", [1, 2, 3, 4], [1, 2, 3, 4]), doses=1, intervals=12, by="DOS")


def test_a_contrast_of_the_dose_column_says_that_the_doses_stay():
    groups = [100, 100, 400, 400]
    assert "the doses stay as given" in str(fit_with("DOSE", groups, groups).contrast(compare="DOSE=400/100"))


def test_a_code_for_the_route_must_be_given():
    rows = {"ID": [1, 1, 2, 2], "TIME": [0, 1] * 2, "AMT": [100, 0] * 2, "DV": [None, 2.0] * 2, "CMT": [1, 2, 2, 2]}
    fit = made_fit("DV ~ pk(cl=CL*(1 + IV), v=50, ka=1)\nCL ~ 1", rows | {"IV": [0, 0, 1, 1]}, CL=2)
    for ask in (lambda: fit.exposure(into=2), lambda: clinfit.regimens(fit, doses=100, intervals=12, into="central")):
        with pytest.raises(ClinfitError, match="--at IV=VALUE"):
            ask()
    assert fit.exposure(into=2, at={"IV": 1}).typical.filter(metric="cl")["median"][0] == approx(4, rel=1e-4)
