"""The section and the CV of a parameter that the model's text does not classify."""

import numpy as np
import pytest

from clinfit.engine.model.reading.binding import ModelOptions, bind
from clinfit.population.table.uses import COVARIATES, OCCASIONS, RESIDUAL, SUBJECTS, TYPICAL, ParameterUses
from clinfit.tables import read_table

LOGNORMAL = 53.294  # for an sd of 0.5
ROWS = {
    "ID": np.repeat([1, 2, 3, 4], 4),
    "TIME": np.tile([1.0, 2, 3, 4], 4),
    "OCC": np.tile([0, 0, 1, 1], 4),
    "WT": np.repeat([50.0, 60, 80, 95], 4),
    "SEX": np.repeat([0, 1, 1, 0], 4),
    "y": np.linspace(1, 3, 16),
}


def judged(response, name, more=""):
    model = bind(f"{response}\na ~ 1\ne ~ 0 + (1 | ID)\n{more}", read_table(ROWS), ModelOptions())
    uses, parameter = ParameterUses(model), model.parameters[name]
    return uses.section(parameter), uses.cv_percent(parameter, 0.5)


@pytest.mark.parametrize("held", ["start", "fix"])
@pytest.mark.parametrize(
    ("curve", "section"),
    [
        ("a*(WT/70)^b*exp(e)", COVARIATES),
        ("a*b^SEX*exp(e)", COVARIATES),
        ("(a + b*WT)*exp(e)", COVARIATES),
        ("ifelse(SEX == 1, a*(1 + b), a)*exp(e)", COVARIATES),
        ("exp(a + b*log(WT/70) + e)", COVARIATES),
        ("a*exp(b*SEX + e)", COVARIATES),
        ("a*exp(e - b*log(WT/70))", COVARIATES),
        ("b*WT*exp(e) + a", TYPICAL),
        ("a*(b*WT + e)", TYPICAL),
        ("a*exp(e)/(b*WT)", TYPICAL),
        ("ifelse(SEX == 1, a, b)*exp(e)", TYPICAL),
        ("a*exp(e)*exp(-b*TIME)", TYPICAL),
        ("a*exp(b*e)", SUBJECTS),
    ],
)
def test_sections(curve, section, held):
    assert judged(f"y ~ {curve}", "b", f"{held} b = 0.75")[0] == section


@pytest.mark.parametrize(
    ("curve", "cv"),
    [
        ("a*exp(e)", LOGNORMAL),
        ("exp(a + e)*TIME", LOGNORMAL),
        ("1 - exp(-exp(a + e)*TIME)", LOGNORMAL),
        ("a + e", None),
        ("exp(a + e)/(1 + exp(a + e))", None),
        ("a*exp(e)/(1 + a*exp(e))", None),
        ("inv_logit(a + e)", None),
        ("exp((exp(e)^a - 1)/a)", None),
        ("a*exp((exp(e)^0.5 - 1)/0.5)", None),
        ("a*exp(2*e)", None),
        ("a*exp(e*WT)", None),
        ("a*exp(e + e^3)", None),
    ],
)
def test_only_a_lognormal_effect_has_a_cv(curve, cv):
    assert judged(f"y ~ {curve}", "sd(e|ID)") == (SUBJECTS, pytest.approx(cv, abs=1e-3))


@pytest.mark.parametrize("choice", ["ifelse(OCC == 0, e, f)", "(1 - OCC)*e + OCC*f"])
def test_effects_that_share_an_sd_by_occasion(choice):
    found = judged(f"y ~ a*exp({choice})", "sd(e|ID)", "f ~ 0 + (1 | ID)\nfix sd(f|ID) = sd(e|ID)")
    assert found == (OCCASIONS, pytest.approx(LOGNORMAL, abs=1e-3))


@pytest.mark.parametrize(
    ("response", "cv"),
    [
        ("y ~ proportional(m, s)", 50),
        ("y ~ combined(m, 0.1, s)", 50),
        ("y ~ normal(m, sqrt(0.1 + (s*m)^2))", 50),
        ("y ~ lognormal(m, s)", LOGNORMAL),
        ("log(y) ~ normal(m, s)", LOGNORMAL),
        ("y ~ normal(m, sqrt((s*m*SEX)^2 + (0.1*m*(1 - SEX))^2))", 50),
        ("y ~ normal(m, ifelse(WT > 70, s*m, 0.1))", 50),
        ("y ~ lognormal(m, ifelse(SEX == 1, 0.1, s))", LOGNORMAL),
        ("y ~ normal(m, s*m*(1 + SEX))", None),
        ("y ~ lognormal(m, s*m)", None),
        ("y ~ normal(m, s)", None),
        ("y ~ combined(m, s, 0.1)", None),
        ("y ~ normal(m, sqrt(s)*m)", None),
        ("y ~ normal(m, s*m*WT)", None),
        ("y ~ normal(m, s*sqrt(m))", None),
        ("sqrt(y) ~ proportional(m, s)", None),
        ("y ~ student_t(4, m, s*m)", None),
    ],
)
def test_only_relative_noise_has_a_cv(response, cv):
    assert judged(response, "s", "m = a*exp(e)\nstart s = 0.2") == (RESIDUAL, pytest.approx(cv, abs=1e-3))
