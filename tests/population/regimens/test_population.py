"""Who is simulated, and how they are summed up, against lognormal distributions."""

import io
import json
import math

import numpy as np
import polars as pl
import pytest
from made_fits import made_fit
from pytest import approx
from scipy import stats

import clinfit
from clinfit import ClinfitError
from clinfit.cli import main

MODEL = "DV ~ pk(cl=CL, v=40)\nlog(CL) ~ 1 + offset(log(WT/70)) + (1 | ID)"
FIXED = MODEL + "\nfix CL = 4\nfix sd(CL|ID) = 0.3"
STUDY = {
    "ID": [1, 1, 2, 2],
    "TIME": [0, 1, 0, 1],
    "AMT": [100, 0, 100, 0],
    "DV": [None, 2.0, None, 2.0],
    "WT": [35, 35, 70, 70],
    "SEX": ["F", "F", "M", "M"],
}
USUAL = {"doses": 100, "intervals": 12, "seed": 1}


def value(found, measure, statistic, column="estimate", **keys):
    return found.summary().filter(measure=measure, statistic=statistic, **keys)[column].to_list()


def test_percentiles_and_shares_are_those_of_the_lognormal():
    found = clinfit.regimens(FIXED, set={"WT": 70}, target="auc=20:40", **USUAL)
    areas = stats.lognorm(0.3, scale=25)
    for statistic, expected in {
        "p5": areas.ppf(0.05),
        "median": 25,
        "p95": areas.ppf(0.95),
        "mean": areas.mean(),
    }.items():
        assert value(found, "auc", statistic) == approx([expected], rel=2e-3)
    assert value(found, "auc", "geometric_cv") == approx([100 * math.expm1(0.09) ** 0.5], rel=5e-3)
    assert value(found, "all", "below") == approx([areas.cdf(20)], abs=1e-3)
    assert value(found, "all", "within") == approx([areas.cdf(40) - areas.cdf(20)], abs=1e-3)
    assert value(found, "all", "within", "lower") == [None]


@pytest.mark.parametrize("judged", [{}, {"after": 200, "by": "SEX"}])
def test_the_parameters_uncertainty_is_kept_apart_from_the_patients_variation(judged):
    clearances = stats.lognorm(0.1, scale=4).ppf((np.arange(200) + 0.5) / 200)
    fit = made_fit(MODEL, STUDY, CL=clearances, **{"sd(CL|ID)": 0.3})
    found = fit.regimens(**USUAL, **judged, at={"WT": 70}, target="auc=22:")
    assert (found.to_dict()["subjects_under_a_draw"] < 4096) == bool(judged)
    ends = 100 / np.quantile(clearances, [0.5, 0.975, 0.025])
    for column, median in zip(("estimate", "lower", "upper"), ends, strict=True):
        areas = stats.lognorm(0.3, scale=median)
        assert value(found, "auc", "p95", column, group="all") == approx([areas.ppf(0.95)], rel=5e-3)
        assert value(found, "all", "within", column, group="all") == approx([areas.sf(22)], abs=3e-3)


def test_subgroups_doses_by_weight_and_the_same_patients_throughout():
    fit = made_fit(MODEL, STUDY, CL=4, **{"sd(CL|ID)": 0.3})
    found = fit.regimens(**USUAL | {"doses": "100,200"}, by=["SEX", "WT=50"], subjects=256)
    assert value(found, "auc", "geometric_mean", dose=100) == approx([25 * 2**0.5, 50, 25, 50, 25], rel=5e-3)
    assert found.summary()["group"].unique(maintain_order=True).to_list() == ["all", "F", "M", "<50", "≥50"]
    single, double = (found.patients.filter(dose=dose)["auc"].to_numpy() for dose in (100, 200))
    assert double == approx(2 * single)
    capped = fit.regimens(**USUAL | {"doses": 2}, per="min(WT, 56)", by="SEX", subjects=256)
    assert value(capped, "auc", "geometric_mean")[1:] == approx([35, 28], rel=5e-3)


def test_another_table_and_set_values():
    fit = made_fit(MODEL, STUDY, CL=4, **{"sd(CL|ID)": 0.3})
    found = fit.regimens({"wt": [140, None, 140]}, **USUAL)
    assert value(found, "auc", "median") == approx([12.5], rel=1e-3)
    assert "who lack `wt`" in str(found) and "outside the 35 to 70" in str(found)
    assert value(fit.regimens(set={"WT": 35, "CL": 8}, **USUAL), "auc", "median") == approx([25], rel=1e-3)
    assert value(fit.regimens(where='SEX == "F"', **USUAL), "auc", "median") == approx([50], rel=1e-3)


def test_occasions_correlations_and_latent_classes_are_drawn():
    text = (
        "DV ~ pk(cl=CL*ifelse(slow, 0.01, 1), v=V)\nlatent slow ~ bernoulli(0.2) | ID\n"
        "log(CL) ~ 1 + (1 | p | ID) + (1 | ID:OCC)\nlog(V) ~ 1 + (1 | p | ID)\nfix CL = 4\nfix V = 40\n"
        "fix sd(CL|ID) = 0.3\nfix sd(V|ID) = 0.2\nfix sd(CL|ID:OCC) = 0.4\nfix cor(CL,V|ID) = 0.5"
    )
    found = clinfit.regimens(text, target="auc=250:", **USUAL)
    assert value(found, "all", "within") == approx([0.2], abs=2e-3)
    fast = found.patients.filter(pl.col("auc") < 250)
    log_clearance, log_volume = np.log(100 / fast["auc"]), np.log(100 / (fast["peak"] - fast["trough"]))
    assert np.cov(log_clearance, log_volume) == approx(np.array([[0.25, 0.03], [0.03, 0.04]]), rel=0.05)


def test_a_saturable_drug_that_builds_up_is_above_any_target():
    text = "DV ~ pk(vmax=VM, km=2, v=40, ka=1)\nlog(VM) ~ 1 + (1 | ID)\nfix VM = 10\nfix sd(VM|ID) = 0.2"
    found = clinfit.regimens(text, target="trough=:1000000", subjects=128, **USUAL)
    assert value(found, "all", "above") == approx([stats.lognorm(0.2, scale=10).cdf(100 / 12)], abs=0.01)
    assert value(found, "trough", "p95") == [math.inf]
    assert found.trusted and "without limit" in str(found) and "Nadir" not in str(found)


@pytest.mark.parametrize(("vmax", "average"), [(838, 223 * 833.33333 / (838 - 833.33333)), (833, math.inf)])
def test_a_saturable_drug_near_its_limit(vmax, average):
    found = clinfit.regimens(f"DV ~ pk(vmax={vmax}, km=223, v=70, ka=1)", doses=20000, intervals=24, subjects=16)
    assert value(found, "average", "median") == approx([average], rel=0.01)


def test_patients_without_a_value_are_a_doubt():
    text = "DV ~ pk(cl=CL, v=40)\nCL ~ 1 + (1 | ID)\nfix CL = 4\nfix sd(CL|ID) = 3"
    found = clinfit.regimens(text, **USUAL)
    assert not found.trusted and "9.1% of patients" in found.doubts[0]


def test_a_control_stream_with_its_own_subjects_or_others(tmp_path):
    (tmp_path / "data.csv").write_text("1,0,100,0,2,70\n1,1,0,1,2,70\n")
    (tmp_path / "run.mod").write_text(
        "$PROBLEM\n$INPUT ID TIME AMT DV CMT WT\n$DATA data.csv\n$SUBROUTINE ADVAN2 TRANS2\n"
        "$PK\nCL=THETA(1)*WT/70*EXP(ETA(1))\nV=THETA(2)\nKA=1\nF1=0.5\nS2=V/1000\n"
        "$ERROR\nY=LOG(F)+EPS(1)\n$THETA 4 40\n$OMEGA 0.09\n$SIGMA 1\n"
    )
    for patients, median in ((None, 25_000), ({"WT": [35]}, 50_000)):  # into a vein, as the study's doses were
        found = clinfit.regimens(tmp_path / "run.mod", patients, **USUAL)
        assert value(found, "auc", "p95") == approx([stats.lognorm(0.3, scale=median).ppf(0.95)], rel=2e-3)
    (tmp_path / "data.csv").unlink()
    found = clinfit.regimens(tmp_path / "run.mod", {"WT": [70]}, **USUAL)
    assert value(found, "auc", "median") == approx([12_500], rel=2e-3) and "default compartments" in str(found)


@pytest.mark.parametrize(
    ("more", "columns", "options", "message"),
    [
        ("", {}, {"loading": 200}, "does not change the steady state"),
        ("", {}, {"intervals": None}, "single dose"),
        ("", {}, {"doses": "1,000"}, "commas part"),
        ("", {}, {"target": "time_above=6:"}, "needs the level"),
        ("", {}, {"at": {"AGE": 3}}, "does not depend on a column `AGE`"),
        ("", {}, {"at": {"WT": 3}, "by": "WT"}, "both set and split"),
        ("", {}, {"per": "BSA"}, "no column `BSA`"),
        ("", {}, {"infusion": 13}, "longer than the interval"),
        ("\nlabel time = [d]", {}, {"target": "auc24=1:2"}, "needs times in hours"),
        ("", {"DUR": [1, 0, 2, 0]}, {}, "several ways"),
        ("\nf(central) = 1/DOSE", {"DOSE": [2] * 4}, {}, "not the amount of each dose"),
        ("\nd/dt(gut) = 0\nf(central) = 1 + IV", {"IV": [1, 1, 0, 0], "CMT": [1, 1, 2, 1]}, {"into": "1"}, "the route"),
        ("\nf(central) = 1 + TIME", {}, {}, "from row to row"),
        ("\nf(central) = 1 + FED", {"FED": [0, 1, 0, 0], "AMT": [9] * 4, "DV": [None] * 4}, {}, "does not settle"),
    ],
)
def test_what_is_unclear_is_refused(more, columns, options, message):
    with pytest.raises(ClinfitError, match=message):
        clinfit.regimens(FIXED + more, STUDY | columns, **USUAL | options)


def test_a_formula_that_is_not_proportional_to_its_dose_is_not_added_up():
    with pytest.raises(ClinfitError, match="do not add up"):
        clinfit.regimens("y ~ 1 + Dose*exp(-k*time)\nfix k = 0.1", **USUAL)


def test_the_command_line(tmp_path, capsys):
    (tmp_path / "m.model").write_text(FIXED + '\nlabel DV = "Level" [mg/L]\nlabel time = [h]\nlabel dose = [mg]')
    (tmp_path / "p.csv").write_text("WT,SEX\n35,F\n70,M\n")
    command = [
        "regimens",
        str(tmp_path / "m.model"),
        str(tmp_path / "p.csv"),
        "--doses",
        "100,200",
        "--intervals",
        "12",
    ]
    command += ["--target", "auc24=40:", "--target", "peak=:9", "--by", "SEX", "--subjects", "256", "--seed", "1"]
    assert main([*command, "--json", "--report", str(tmp_path / "r.html")]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["targets"][0] == {"measure": "auc24", "low": 40, "high": None}
    assert found["regimens"][2]["measures"]["auc24"]["median"]["estimate"] == approx(50, rel=5e-3)
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("100 mg every 12 h", "Level (mg/L)", "AUC per 24 h (mg·h/L)"))
    assert main([*command, "--csv"]) == 0
    rows = pl.read_csv(io.StringIO(capsys.readouterr().out)).filter(measure="all", statistic="within")
    assert rows["estimate"].to_list() == approx(
        [row["targets"]["all"]["within"]["estimate"] for row in found["regimens"]]
    )


def test_a_range_with_no_upper_end_is_drawn():
    model = "DV ~ pk(v=40, vmax=VM, km=1)\nlog(VM) ~ 1 + (1 | ID)\nfix VM = 10\nfix sd(VM|ID) = 0.3"
    found = clinfit.regimens(model, subjects=16, infusion=0, **USUAL)
    assert value(found, "peak", "p95") == [math.inf]
    bar = found.plot.measures().axes[1].collections[0].get_segments()[0][:, 0]
    assert bar[0] < value(found, "peak", "median")[0] < bar[1] < math.inf
    assert found.plot.bands().axes[0].collections[0].get_paths()[0].get_extents().height > 0


def test_patients_keep_their_tables_decimal_mark(tmp_path):
    path = tmp_path / "patients.csv"
    path.write_text("ID;WT;AGE\n1;70,125;40,5\n2;80,250;50\n3;lost;60")
    assert set(clinfit.regimens(FIXED, path, where="ID < 3", subjects=16, **USUAL).patients["WT"]) == {70.125, 80.25}
    path.write_text("ID\tWT\n1\t70,125\n2\t80,250")
    with pytest.raises(ClinfitError, match="ambiguous"):
        clinfit.regimens(FIXED, path, **USUAL)


def test_a_covariate_named_like_a_result_is_kept():
    found = clinfit.regimens(FIXED.replace("WT", "group"), {"group": [35, 70]}, subjects=16, **USUAL)
    assert set(found.patients["group_in_data"]) == {35, 70}
