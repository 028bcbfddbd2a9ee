"""One patient's dose against quadrature, closed forms and a full refit."""

import json
import math
from functools import cache

import numpy as np
import polars as pl
import pytest
from browser import open_page
from pytest import approx
from repository import EXAMPLES
from scipy import stats

import clinfit
from clinfit import ClinfitError
from clinfit.cli import main

PUBLISHED = """DV ~ combined(pk(cl=CL, v=V), 0.5, 0.12)
log(CL) ~ 1 + offset(log(CRCL/100)) + (1 | p | ID)
log(V) ~ 1 + (1 | p | ID)
fix CL = 5
fix V = 50
fix sd(CL|ID) = 0.35
fix sd(V|ID) = 0.2
fix cor(CL,V|ID) = 0.5
"""
PATIENT = {
    "TIME": [0, 2, 12, 23],
    "AMT": [1000, None, 1000, None],
    "DUR": [1, None, 1, None],
    "DV": [None, 17.0, None, 16.0],
    "CRCL": [60] * 4,
}
ONE_ROW = {"CRCL": [60]}
EXACT = "DV ~ normal({}, 1)\nfix CL = 4\nfix V = 20\n"  # no effects, so every draw is the same


def advise(model=PUBLISHED, patient=PATIENT, **options):
    usual = {"target": "trough=10:15", "doses": 500, "intervals": 12, "seed": 1}
    return clinfit.dose(model, patient, **usual | options)


def best(*args, **options):
    return advise(*args, **options).regimens.row(0, named=True)


def infused(time, amount, cl, v):
    """After an infusion of one hour."""
    return amount / cl * -np.expm1(-cl / v * np.clip(time, 0, 1)) * np.exp(-cl / v * np.maximum(time - 1, 0))


def by_quadrature(censored=False):
    """A grid of the patient's CL and V, and the posterior weight of each point."""
    effects = np.stack(np.meshgrid(np.linspace(-2, 2, 401), np.linspace(-1.2, 1.2, 241)), axis=-1).reshape(-1, 2)
    weights = stats.multivariate_normal(cov=[[0.35**2, 0.035], [0.035, 0.04]]).pdf(effects)
    cl, v = (np.exp(effects) * [3, 50]).T
    for time, level in ((2, 17), (23, 16)):
        curve = infused(time, 1000, cl, v) + infused(time - 12, 1000, cl, v)
        noise = stats.norm(curve, np.hypot(0.5, 0.12 * curve))
        weights *= noise.cdf(level) if censored and time == 23 else noise.pdf(level)
    return cl, v, weights / weights.sum()


def test_the_patient_and_the_steady_state_agree_with_quadrature():
    cl, v, weights = by_quadrature()
    found = advise(doses="500,750", intervals=[8, 12], target=["trough=10:20", "peak=0:30"])
    assert found.trusted
    assert found.patient["mean"].to_list() == approx([weights @ cl, weights @ v], rel=0.01)
    assert found.patient["sd"][0] == approx(math.sqrt(np.cov(cl, aweights=weights)), rel=0.05)
    assert found.regimens["p_target"].is_sorted(descending=True)
    for row in found.regimens.iter_rows(named=True):
        peak = infused(1, row["dose"], cl, v) / -np.expm1(-cl / v * row["interval"])
        trough = peak * np.exp(-cl / v * (row["interval"] - 1))
        below, above = trough < 10, (trough > 20) | (peak > 30)
        expected = [weights @ ~(below | above), weights @ below, weights @ above]
        assert [row["p_target"], row["p_below"], row["p_above"]] == approx(expected, abs=0.025)


def test_more_doses_follow_the_history_and_a_censored_level_counts():
    cl, v, weights = by_quadrature(censored=True)
    found = advise(patient=PATIENT | {"DV": [None, "17", None, "<16"]}, after=3, intervals=8, start=26)
    trough = sum(infused(50 - time, 1000 if time < 20 else 500, cl, v) for time in (0, 12, 26, 34, 42))
    row = found.regimens.row(0, named=True)
    assert [row["p_below"], row["p_above"]] == approx([weights @ (trough < 10), weights @ (trough > 15)], abs=0.025)
    forecast = found.forecast()
    assert forecast["time"][-1] == 50 and forecast["median"][-1] == approx(row["trough"], rel=0.04)


@pytest.mark.parametrize("patient", [ONE_ROW, PATIENT | {"DV": [None] * 4}])
def test_before_any_level_the_population_speaks(patient):
    row = best(patient=patient, target="auc24=300:400", infusion=1)
    auc = stats.lognorm(0.35, scale=1000 / 3)
    assert [row["p_below"], row["p_above"]] == approx([auc.cdf(300), auc.sf(400)], abs=0.025)


def test_the_result_hands_out_copies_and_suggests_keywords():
    found = advise(patient=PATIENT | {"DV": [None, 17.0, None, 1600.0]})
    found.doubts.clear()
    found.to_dict()["doubts"].clear()
    assert not found.trusted and found.to_dict()["doubts"] == found.doubts
    assert "Do not use this ranking" in found._repr_html_() and "<table" in found._repr_html_()
    with pytest.raises(ClinfitError, match="Did you mean `steady`"):
        found.forecast(stedy=True)
    with pytest.raises(ClinfitError, match="Did you mean `after`"):
        advise(aftr=2)


def test_the_curve_at_steady_state_runs_from_trough_to_trough():
    found = advise(EXACT.format("pk(cl=CL, v=V)"), ONE_ROW, infusion=1, draws=100)
    curve, row = found.forecast(steady=True), found.regimens.row(0, named=True)
    assert curve["time"][[0, -1]].to_list() == [0, 12]
    assert [*curve["median"][[0, -1]], curve["median"].max()] == approx([row["trough"], row["trough"], row["peak"]])


def test_a_level_before_the_first_dose_must_find_nothing():
    model, patient = PUBLISHED.replace("0.5, 0.12", "0, 0.12"), {"TIME": [0, 0], "AMT": [0, 1000], "CRCL": [60, 60]}
    assert best(model, patient | {"DV": [0, None]}) == best(model, patient)
    with pytest.raises(ClinfitError, match="no dose before it"):
        advise(model, patient | {"DV": [3, None]})


def test_ordered_repeats_come_first_and_dates_are_hours():
    patient = {"TIME": ["2024-03-01 08:00", "2024-03-01 10:00"], "AMT": [100, 0], "ADDL": [2, 0], "II": [6, 0]}
    row = best(EXACT.format("pk(cl=CL, v=V)"), patient, doses=200, intervals=8, after=1, draws=100)
    assert row["start"] == 20
    assert row["peak"] == approx(10 + sum(5 * math.exp(-0.2 * since) for since in (20, 14, 8)))


def test_a_future_occasion_is_as_uncertain_as_ever():
    model = """DV ~ proportional(pk(cl=CL, v=V), 0.02)
        log(CL) ~ 1 + (1 | ID/OCC)
        fix CL = 5
        fix V = 50
        fix sd(CL|ID) = 0.3
        fix sd(CL|ID:OCC) = 0.3"""
    patient = {"TIME": [0, 24], "AMT": [1000, 0], "DV": [None, 20 * math.exp(-24 * 0.1 * math.exp(0.4))], "OCC": [1, 1]}
    row = best(model, patient, intervals=24)
    # The level fixes the sum of the two effects at 0.4; the patient's own is half of it, with half its variance.
    expected = 100 * np.exp(-0.2 + np.array([-1.96, 0, 1.96]) * math.sqrt(0.09 / 2 + 0.09))
    assert [row["auc24_lower"], row["auc24"], row["auc24_upper"]] == approx(expected, rel=0.05)
    unclear = model.replace("(1 | ID/OCC)", "(1 | ID) + (1 | WARD)").replace("ID:OCC", "WARD")
    with pytest.raises(ClinfitError, match="--occasion WARD or --occasion none"):
        advise(unclear, patient | {"WARD": [1, 1]})
    assert best(unclear, patient | {"WARD": [1, 1]}, intervals=24, occasion="none")["auc24_upper"] < 69


def test_a_drug_that_builds_up_without_limit_is_above_the_target():
    found = advise(EXACT.format("pk(vmax=CL*5, km=4, v=V)"), ONE_ROW, doses=[120, 236, 300], draws=100, infusion=0)
    safe, slow, unsafe = found.regimens.iter_rows(named=True)
    assert slow["trough"] == approx(11.8 / math.expm1((12 - 11.8) / 4), rel=1e-3)
    assert safe["trough"] == approx(6 / math.expm1((12 - 6) / 4), rel=1e-4)
    assert (unsafe["p_above"], unsafe["p_unbounded"]) == (1, 1) and found.trusted


@cache
def small_study():
    study = pl.read_csv(EXAMPLES / "infusions.csv", null_values=".").filter(pl.col("ID") <= 8)
    priors = "prior CL ~ lognormal(1.5, 1)\nprior V ~ lognormal(4, 1)\nprior CL[log(CRCL/100)] ~ normal(0.7, 0.5)\n"
    model = (EXAMPLES / "infusions.model").read_text() + priors + "prior sd(CL) + sd(V) + prop ~ normal(0, 0.5)"
    return model, study, clinfit.fit(model, study, seed=1, draws=4000)


def test_a_forecast_agrees_with_a_refit_that_includes_the_patient():
    """So few subjects leave the population uncertain, and one early level leaves the patient to it."""
    model, study, fit = small_study()
    patient = pl.DataFrame({"ID": 99, "TIME": [0.0, 6], "AMT": [1000, None], "DUR": [1, None], "DV": [None, 8.5]})
    patient = patient.with_columns(WT=pl.lit(70), CRCL=pl.lit(50))
    refit = clinfit.fit(model, pl.concat([study, patient], how="diagonal_relaxed"), seed=2, draws=10_000).draws
    cl = (refit["CL"] * 0.5 ** refit["CL[log(CRCL/100)]"] * np.exp(refit["effect(CL|ID)"][..., -1])).ravel()
    v = (refit["V"] * np.exp(refit["effect(V|ID)"][..., -1])).ravel()
    trough = sum(infused(36 - time, 1000, cl, v) for time in (0, 12, 24))
    found = fit.dose(patient, target="trough=5:12", doses=1000, intervals=12, after=2, level=0.8, draws=16_000, seed=1)
    row = found.regimens.row(0, named=True)
    assert [row["trough_lower"], row["trough"], row["trough_upper"]] == approx(
        np.quantile(trough, [0.1, 0.5, 0.9]), rel=0.06
    )
    assert [row["p_below"], row["p_above"]] == approx([np.mean(trough < 5), np.mean(trough > 12)], abs=0.03)
    assert found.patient["mean"].to_list() == approx([cl.mean(), v.mean()], rel=0.025)


def test_a_patient_outside_the_study_is_said_to_be_and_threads_change_nothing():
    fit, patient = small_study()[2], PATIENT | {"WT": [150] * 4, "DV": [None, 9.0, None, 12.0]}
    found = advise(fit, patient, threads=1).to_dict()
    assert any("`WT` is 150, outside" in line for line in found["warnings"])
    assert found == advise(fit, patient, threads=2).to_dict()


@pytest.mark.parametrize("factor", [1000, 10, 0.01])
def test_levels_in_another_unit_are_not_trusted(factor):
    wide = PUBLISHED.replace("0.5, 0.12", "0, 0.4") if factor < 1 else PUBLISHED
    found = advise(wide, PATIENT | {"DV": [None, 17.0 * factor, None, 16.0 * factor]})
    assert not found.trusted and "far from anything" in repr(found)


def test_levels_that_no_one_curve_joins_are_not_trusted():
    patient = {"TIME": [0, 6, 6.1, 6.2, 6.3], "AMT": [1000, 0, 0, 0, 0], "DV": [None, 9.0, 9, 9, 20], "CRCL": [60] * 5}
    assert "does not agree with the patient's others" in repr(advise(patient=patient))


def test_a_daily_auc_asks_whether_time_is_in_days():
    assert "TIME to be in hours" in repr(advise(patient=ONE_ROW, target="auc24=400:600", intervals=1, draws=100))


def test_future_covariates_are_the_latest_unless_set():
    patient = PATIENT | {"DV": [None] * 4, "CRCL": [90, 90, 90, 30]}
    assert best(patient=patient)["auc24"] == approx(2 * best(patient=patient, at={"crcl": "60"})["auc24"], rel=1e-3)


def test_a_published_factor_needs_only_the_patients_own_level():
    model = EXACT.format("pk(cl=CL, v=V)") + "log(CL) ~ 1 + sex\nfix CL[sex=M] = 0.2"
    assert [advise(model, {"sex": [sex]}, draws=100).patient["median"][0] for sex in "FM"] == approx(
        [4, 4 * math.exp(0.2)]
    )
    for sex in ("male", 1, "W"):
        with pytest.raises(ClinfitError, match="never seen"):
            advise(model, {"sex": [sex]})
    with pytest.raises(ClinfitError, match="the model speaks of `M`"):
        advise(EXACT.format('pk(cl=CL*ifelse(sex == "M", 2, 1), v=V)'), {"sex": ["Male"]})


def test_a_column_that_holds_the_dose_follows_the_candidate():
    model = EXACT.format("pk(ka=1, cl=CL, v=V)") + "f(depot) = 100/(100 + DOSE)"
    assert best(model, {"TIME": [0], "AMT": [100], "DOSE": [100]}, doses=300, draws=100)["auc24"] == approx(
        37.5, rel=1e-3
    )


ORAL = EXACT.format("pk(ka=1, cl=CL, v=V)")
TWO_DOSES = {"TIME": [0, 12], "AMT": [100, 100]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "trough=10:"}, "two sides"),
        ({"target": "trough=10:inf"}, "takes a number"),
        ({"target": "trough=20:10"}, "lower side comes first"),
        ({"target": "auc=1:2"}, "Did you mean `auc24`"),
        ({"doses": "1,000"}, "Write a thousand as 1000"),
        ({"doses": "500mg"}, "takes a number"),
        ({"infusion": 60}, "longer than the interval"),
        ({"start": 20}, "cannot be at 20"),
        ({"after": 0}, "after must be from 1 to"),
        ({"patient": PATIENT | {"ID": [1, 1, 2, 2]}}, "holds 2 patients"),
        ({"patient": PATIENT | {"DUR": [1, None, 2, None]}}, "several ways"),
        ({"patient": PATIENT | {"CRCL": [60, None, 70, 70]}}, "missing"),
        ({"patient": {"level" if name == "DV" else name: cells for name, cells in PATIENT.items()}}, "rename that"),
        ({"model": PUBLISHED.replace("fix V = 50", "")}, "no value for `V`"),
        ({"model": "DV ~ a*exp(-TIME)\nfix a = 1"}, "dosing records"),
        ({"model": EXACT.format("pk(cl=CL, v=V)*exp(-t)")}, "no steady state"),
        ({"model": ORAL, "patient": TWO_DOSES | {"CMT": [1, 2]}}, "Choose one with --into"),
        ({"model": ORAL, "patient": TWO_DOSES, "infusion": 1}, "infusion into the depot"),
        ({"model": ORAL + 'f(depot) = 1 - (FORM == "T")/2', "patient": TWO_DOSES | {"FORM": ["T", "R"]}}, "--at FORM"),
    ],
)
def test_what_is_unclear_is_refused(options, message):
    with pytest.raises(ClinfitError, match=message):
        advise(**options)


def test_the_command_writes_a_page_and_exits_3_on_a_doubt(tmp_path, capsys):
    model, patient, page = tmp_path / "published.model", tmp_path / "patient.csv", tmp_path / "dose.html"
    model.write_text(PUBLISHED)
    pl.DataFrame(PATIENT | {"DV": [None, 17.0, None, 1600.0], "note": ["<b>x</b>"] * 4}).write_csv(patient)
    options = ["--target", "trough=10:15", "--doses", "500,750", "--intervals", "12", "--json", "--report", str(page)]
    assert main(["dose", str(model), str(patient), *options]) == 3
    printed = capsys.readouterr()
    assert [row["plausible"] for row in json.loads(printed.out)["levels"]][1] is False
    with open_page(page) as opened:
        assert "Do not use this ranking" in opened.inner_text("body")
        assert opened.locator("figure svg").count() == 2 and opened.locator("pre b").count() == 0
