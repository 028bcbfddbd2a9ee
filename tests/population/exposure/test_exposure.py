"""Exposure against closed forms and SciPy, on fits whose draws are set by hand."""

import json
import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from made_fits import made_fit
from pytest import approx
from repository import EXAMPLES
from scipy import integrate, optimize, special

import clinfit
from clinfit import ClinfitError
from clinfit.cli import main

ACCURACY = 1e-5  # as the manual states; ten times more for ODEs
PLAIN = {"time": [0.5, 1, 2, 4, 8, 24], "y": [3.0, 4, 3, 2, 1, 0.5]}
LOG2 = math.log(2)


def formula(curve, data=PLAIN, **values):
    return made_fit(f"y ~ {curve}\n{' + '.join(values)} ~ 1", data, **values)


def records(**dose):
    doses = {name: [value, 0, 0, 0] for name, value in ({"AMT": 100} | dose).items()}
    return {"TIME": [0, 1, 4, 24], "DV": [None, 3.0, 2.0, 1.0], **doses}


def typical(fit, **options):
    found = fit.exposure(**options).to_dict()["typical"]
    return {name: row.get("reason", row["median"]) for name, row in found.items()}


def bateman(dose, ka, k, v, lag=0.0):
    tmax = math.log(ka / k) / (ka - k)
    return {
        "auc": dose / (k * v),
        "cmax": dose / v * math.exp(-k * tmax),
        "tmax": lag + tmax,
        "half_life": LOG2 / min(k, ka),
        "mrt": lag + 1 / k + 1 / ka,
        "cl": k * v,
        "vz": k * v / min(k, ka),
    }


def bateman_at_steady_state(dose, ka, k, v, interval, lag=0.0):
    def level(time):
        terms = [math.exp(-rate * time) / -math.expm1(-rate * interval) for rate in (k, ka)]
        return dose * ka / (v * (ka - k)) * (terms[0] - terms[1])

    tmax = math.log(ka * math.expm1(-k * interval) / (k * math.expm1(-ka * interval))) / (ka - k)
    return {
        "auc_ss": dose / (k * v),
        "cmax_ss": level(tmax),
        "tmax_ss": (tmax + lag) % interval,
        "trough": level(-lag % interval or interval),
    }


def test_a_plain_formula_has_every_closed_form():
    fit = formula(
        "Dose*ka/(V*(ka-k)) * (exp(-k*time) - exp(-ka*time))", PLAIN | {"Dose": [50] * 6}, ka=1.5, k=0.1, V=20
    )
    window = 50 * 1.5 / (20 * 1.4) * ((math.exp(-0.2) - math.exp(-1)) / 0.1 - (math.exp(-3) - math.exp(-15)) / 1.5)
    expected = bateman(50, 1.5, 0.1, 20) | bateman_at_steady_state(50, 1.5, 0.1, 20, 8) | {"auc_window": window}
    assert typical(fit, interval=8, window="2:10") == approx(expected, rel=ACCURACY)
    assert typical(fit, dose=100)["auc"] == approx(50)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.floats(-3, 2), st.floats(0.2, 3), st.floats(0, 5), st.booleans())
def test_any_rates_and_lag_are_followed(log_k, log_ratio, lag, flip_flop):
    k = 10**log_k
    ka = k * 10 ** (-min(log_ratio, 1) if flip_flop else log_ratio)
    text = "y ~ pk(ka=ka, cl=k*V, v=V, dose=Dose, time=time)\nlag(depot) = delay\nka + k + V + delay ~ 1"
    found = typical(made_fit(text, PLAIN | {"Dose": [50] * 6}, ka=ka, k=k, V=20, delay=lag))
    assert found == approx(bateman(50, ka, k, 20, lag), rel=ACCURACY)


@pytest.mark.parametrize("lag", [0.7, 19])
@pytest.mark.parametrize(
    ("curve", "accuracy"),
    [
        ("pk(ka=ka, cl=k*V, v=V)", ACCURACY),
        ("central/V\nd/dt(depot) = -ka*depot\nd/dt(central) = ka*depot - k*central", 10 * ACCURACY),
    ],
)
def test_dosing_records_with_a_lag_and_bioavailability(curve, accuracy, lag):
    text = f"DV ~ {curve}\nlag(depot) = delay\nf(depot) = 0.5\nka + k + V + delay ~ 1"
    found = typical(made_fit(text, records(), ka=1.5, k=0.1, V=20, delay=lag), interval=8)
    expected = bateman(50, 1.5, 0.1, 20, lag) | bateman_at_steady_state(50, 1.5, 0.1, 20, 8, lag)
    assert found == approx(expected | {"cl": 4, "vz": 40}, rel=accuracy)  # apparent, over F


@pytest.mark.parametrize("interval", [12, 2, 1.5])
def test_an_infusion_peaks_at_its_end_and_may_overlap_the_next(interval):
    fit = made_fit("DV ~ pk(cl=CL, v=V)\nCL + V ~ 1", records(RATE=50), CL=4, V=20)

    def level(time):
        return 12.5 * -np.expm1(-0.2 * np.clip(time, 0, 2)) * np.exp(-0.2 * np.maximum(time - 2, 0))

    earlier = interval * np.arange(400)
    expected = {"auc": 25, "cmax": level(2), "tmax": 2, "half_life": 5 * LOG2, "mrt": 5, "cl": 4, "vz": 20, "vss": 20}
    expected |= {"auc_ss": 25, "cmax_ss": level(2 % interval + earlier).sum(), "trough": level(earlier).sum()}
    found = typical(fit, interval=interval)
    assert {name: found[name] for name in expected} == approx(expected, rel=ACCURACY)


def test_two_compartments_after_a_lagged_bolus():
    text = "DV ~ pk(cl=CL, v=V, q=Q, vp=VP)\nlag(central) = delay\nCL + V + Q + VP + delay ~ 1"
    fit = made_fit(text, records(), CL=4, V=10, Q=0.5, VP=200, delay=0.3)
    beta = -max(np.linalg.eigvals([[-0.45, 0.0025], [0.05, -0.0025]]).real)
    expected = {"auc": 25, "cmax": 10, "tmax": 0.3, "half_life": LOG2 / beta, "mrt": 52.5, "cl": 4, "vss": 210}
    assert typical(fit) == approx(expected | {"vz": 4 / beta}, rel=ACCURACY)
    assert typical(fit, infusion=3, dose=200)["tmax"] == approx(3.3, rel=ACCURACY)


def test_a_bolus_formula_and_an_infusion_formula_give_volumes():
    found = typical(formula("A*exp(-a*time) + B*exp(-b*time)", A=8, a=2, B=2, b=0.1), dose=48)
    assert (found["tmax"], found["cmax"], found["cl"]) == (0, approx(10), approx(2))
    assert found["vss"] == approx(48 * (8 / 4 + 2 / 0.01) / 24**2, rel=ACCURACY)
    text = "y ~ pk(cl=CL, v=V, dose=Dose, time=time)\ndur(central) = D\nCL + V + D ~ 1"
    found = typical(made_fit(text, PLAIN | {"Dose": [50] * 6}, CL=4, V=20, D=1.7))
    assert [found[name] for name in ("tmax", "mrt", "vss")] == approx([1.7, 5, 20], rel=ACCURACY)


@pytest.mark.parametrize("call", ["", ", dose=AMT, time=TIME"])
def test_saturable_elimination(call):
    data = records() if not call else {"TIME": [1, 4, 24], "DV": [3.0, 2, 1], "AMT": [100] * 3}
    fit = made_fit(f"DV ~ pk(vmax=VM, km=KM, v=V{call})\nVM + KM + V ~ 1", data, VM=10, KM=2, V=20)
    found = typical(fit, interval=24)
    assert found["auc"] == approx(20 * 5 * (2 + 5 / 2) / 10, rel=10 * ACCURACY)
    assert found["half_life"] == approx(LOG2 * 4, rel=10 * ACCURACY)
    trough = optimize.brentq(lambda c: 2 * math.log1p(5 / c) + 5 - 0.5 * 24, 1e-6, 10)
    assert found["trough"] == approx(trough, rel=10 * ACCURACY)
    assert "steady state" in typical(fit, interval=8, draws=2)["trough"]


def test_equal_rates_and_a_root_at_the_start():
    found = typical(formula("time^n * exp(-k*time)", n=0.5, k=0.4))
    expected = {"auc": special.gamma(1.5) / 0.4**1.5, "tmax": 1.25, "mrt": 1.5 / 0.4}
    assert {name: found[name] for name in expected} == approx(expected, rel=ACCURACY)
    assert found["half_life"] == approx(LOG2 / 0.4, rel=0.005)


def test_an_ode_with_no_doses_starts_from_its_initial_values():
    text = "DV ~ y\nd/dt(x) = -k*x\nd/dt(y) = k*x - k*y\ninitial(x) = Dose\nk ~ 1"
    fit = made_fit(text, {"TIME": [1, 2, 8], "DV": [3.0, 4, 1], "Dose": [10] * 3}, k=0.5)
    found = typical(fit, dose=30)
    assert [found[name] for name in ("auc", "tmax", "mrt", "cl")] == approx([60, 2, 4, 0.5], rel=10 * ACCURACY)
    assert found["half_life"] == approx(2 * LOG2, rel=0.02)  # of two equal rates
    with pytest.raises(ClinfitError, match="no steady state"):
        fit.exposure(interval=12)


@pytest.mark.parametrize("response", ["log(y) ~ log({})", "y ~ lognormal(log({}), sigma)", "sqrt(y) ~ sqrt({})"])
def test_a_transformed_response_is_measured_on_its_own_scale(response):
    curve = "A*exp(-k*time) + B*exp(-time) - (A + B)*exp(-3*time)"
    fit = made_fit(response.format(curve) + "\nA + B + k ~ 1", PLAIN, A=np.linspace(0.1, 0.3, 51), B=0.7, k=0.1)
    assert typical(fit)["auc"] == approx(2 + 0.7 - 0.3, rel=ACCURACY)


def test_transit_absorption_fills_an_empty_system():
    text = "DV ~ A/20\nd/dt(A) = 100*k*(k*t)^4*exp(-k*t)/24 - 0.2*A\nk ~ 1"
    found = typical(made_fit(text, {"TIME": [1, 2, 8], "DV": [1.0, 2, 3]}, k=2))
    assert [found[name] for name in ("auc", "mrt", "half_life")] == approx([25, 7.5, 5 * LOG2], rel=10 * ACCURACY)


@pytest.mark.parametrize("more", ["", ", vmax=0, km=1"])
def test_time_is_in_the_units_that_pk_takes(more):
    text = f"y ~ pk(cl=CL, v=V, dose=D*W, time=minutes/60{more})\nCL + V ~ 1"
    found = typical(made_fit(text, {"minutes": [60, 300], "y": [3.0, 2], "D": [2, 2], "W": [50, 50]}, CL=4, V=20))
    assert [found[name] for name in ("auc", "cl", "mrt")] == approx([25, 4, 5], rel=10 * ACCURACY)


def test_a_kink_that_is_not_declared_is_found():
    found = typical(formula("min(a*time^2, b*exp(-k*time))", a=2, b=9, k=0.3))
    kink = optimize.brentq(lambda t: 2 * t * t - 9 * math.exp(-0.3 * t), 0, 9)
    area = 2 * kink**3 / 3 + 30 * math.exp(-0.3 * kink)
    assert [found[name] for name in ("auc", "cmax", "tmax")] == approx([area, 2 * kink**2, kink], rel=ACCURACY)


def test_a_dose_split_between_two_routes():
    text = "DV ~ pk(ka=ka, cl=CL, v=V)\nf(depot) = 0.7\nf(central) = 0.3\ndur(central) = 2\nka + CL + V ~ 1"
    data = {"TIME": [0, 0, 1, 8], "AMT": [100, 100, 0, 0], "CMT": [1, 2, 2, 2], "RATE": [0, -2, 0, 0]}
    found = typical(made_fit(text, data | {"DV": [None, None, 2.0, 1.0]}, ka=0.5, CL=4, V=20), interval=6)
    assert [found[name] for name in ("auc", "auc_ss", "mrt")] == approx([25, 25, 5 + 0.7 * 2 + 0.3], rel=ACCURACY)
    assert "cl" not in found


def test_a_metabolite_is_a_second_response():
    text = """DV[DVID == 1] ~ pk(cl=CL, v=V)
        DV[DVID == 2] ~ normal(M/10, noise)
        d/dt(M) = CL/V*central - km*M
        CL + V + km ~ 1"""
    fit = made_fit(text, records() | {"DVID": [0, 1, 2, 1]}, CL=4, V=20, km=0.05)
    expected = {name: value for name, value in bateman(100, 0.2, 0.05, 10).items() if name not in ("cl", "vz")}
    assert typical(fit, response="DV[DVID == 2]") == approx(expected, rel=10 * ACCURACY)
    with pytest.raises(ClinfitError, match="Its responses are"):
        fit.exposure(response="N")


@pytest.mark.parametrize(
    ("curve", "reasons"),
    [
        ("a + b*exp(-time)", {"auc": "does not decay", "half_life": "does not decay", "cmax": 3}),
        ("a*time/(b + time)", {"auc": "does not decay", "cmax": "does not fall"}),
        ("a*exp(b*time)", {"auc": "does not decay", "cmax": "does not fall"}),
        ("a/(b + time)", {"auc": "does not decay", "mrt": "does not decay"}),
        ("a*exp(-time) - b*exp(-3*time)", {"auc": "negative", "mrt": "negative", "half_life": LOG2}),
        ("b*exp(-time) - a*exp(-time/3)", {"auc": "negative", "half_life": "negative", "cmax": 1}),
        ("a*exp(-b*time^2)", {"auc": math.sqrt(math.pi / 8), "half_life": "not exponential"}),
        ("max(b - a*time, 0)", {"auc": 2, "mrt": 2 / 3, "half_life": "not exponential"}),
        ("a/sqrt(time)*exp(-b*time)", {"cmax": "infinite"}),
        ("a*sqrt(30 - time)*exp(-time/b/9)", {"auc": "cannot be computed"}),
    ],
)
def test_a_reason_stands_in_for_a_number(curve, reasons):
    found = typical(formula(curve, a=1, b=2))
    for name, expected in reasons.items():
        assert expected in found[name] if isinstance(expected, str) else found[name] == approx(expected, rel=ACCURACY)


def test_the_area_of_a_window_needs_no_decay():
    area = integrate.quad(lambda t: 3 + math.sin(t), 1, 30, limit=200)[0]
    assert typical(formula("a + sin(b*time)", a=3, b=1), window=(1, 30))["auc_window"] == approx(area, rel=ACCURACY)


def test_a_few_draws_without_a_value_are_counted_and_many_give_a_reason():
    rates = np.linspace(0.1, 0.2, 400)
    auc = formula("exp(-k*time)", k=np.append(rates, -0.1)).exposure().to_dict()["typical"]["auc"]
    assert [auc[key] for key in ("mean", "upper")] == approx([np.mean(1 / rates), np.quantile(1 / rates, 0.975)])
    assert auc["share_left_out"] == approx(1 / 401)
    assert typical(formula("exp(-k*time)", k=rates - 0.11005))["auc"].endswith("in 10% of draws")


CROSSOVER = {
    "ID": np.repeat(["a", "b", "c"], 4),
    "OCC": [1, 1, 2, 2] * 3,
    "FORM": list("RRTTTTRRRRTT"),
    "WT": np.repeat([50, 70, 100], 4),
    "TIME": [0, 2] * 6,
    "EVID": [4, 0] * 6,
    "AMT": [100, 0] * 4 + [300, 0] * 2,
    "DV": [None, 2.0] * 6,
}


def crossover(clearance, absorption="1", effects=None):
    text = f"""DV ~ pk(ka=ka, cl=CL, v=V)
        f(depot) = F
        log(F) ~ 0 + I(FORM == "T")
        log(CL) ~ 1 + offset(log(WT/70)) + {clearance}
        log(ka) ~ {absorption}
        V ~ 1"""
    return made_fit(text, CROSSOVER, effects, CL=4, V=30, ka=1.0)


def test_each_subject_has_its_own_dose_covariates_and_effects_but_no_occasion():
    fit = crossover("(1 | ID) + (1 | ID:OCC)", effects=np.array([0.1, 0.2, -0.3, 1, 1, 1, 1, 1, 1]))
    found = fit.exposure(at={"form": "r"})
    aucs = found.subjects.filter(metric="auc")
    assert aucs["subject"].to_list() == ["a", "b", "c"]
    assert aucs["median"].to_list() == approx([25 * 1.4 / math.exp(0.1), 25 / math.exp(0.2), 75 * 0.7 * math.exp(0.3)])
    assert "One dose: 100 into depot" in repr(found) and "WT = 70" in repr(found)
    ratio = fit.exposure(compare="FORM=T/R").to_dict()["ratio"]
    assert [ratio[name]["median"] for name in ("auc", "cmax", "tmax")] == approx([math.exp(0.3)] * 2 + [1], rel=1e-5)


def test_a_crossover_needs_an_occasion_effect_that_moves_the_ratio():
    for clearance in ("(1 | ID)", "(1 | ID) + (1 | OCC)"):
        with pytest.raises(ClinfitError, match="far too narrow"):
            crossover(clearance).exposure(compare="FORM=T/R")
    ratio = crossover("(1 | ID)", "1 + (1 | ID:OCC)").exposure(compare="FORM=T/R").to_dict()["ratio"]
    assert "far too narrow" in ratio["auc"]["reason"] and ratio["cmax"]["median"] == approx(math.exp(0.3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"at": {"WGT": 3}}, "Did you mean `WT`"),
        ({"at": {"FORM": "X"}}, "known values are: R, T"),
        ({"at": {"WT": "heavy"}}, "takes a number"),
        ({"compare": "FORM=T"}, "COLUMN=TEST/REFERENCE"),
        ({"compare": "FORM=T/T"}, "two different"),
        ({"window": "5:2"}, "the earlier first"),
        ({"interval": 0}, "above 0"),
        ({"into": "gut"}, "no compartment"),
        ({"time": "WT"}, "one of: TIME"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ClinfitError, match=message):
        crossover("(1 | ID) + (1 | ID:OCC)").exposure(**options)


def test_the_result_hands_out_copies_and_suggests_keywords(tmp_path):
    fit = formula("a*exp(-b*time)", a=1, b=2)
    found = fit.exposure()
    found.to_dict()["converged"] = False
    found.to_dict()["typical"].clear()
    assert found.trusted and found.typical["median"][0] == approx(0.5)
    found.report(tmp_path / "exposure.html")
    assert "<td>half_life</td>" in found._repr_html_()
    assert "<td>half_life</td>" in (tmp_path / "exposure.html").read_text(encoding="utf-8")
    with pytest.raises(ClinfitError, match="Did you mean `interval`"):
        fit.exposure(intervall=12)


def test_the_time_must_be_named_where_it_is_in_doubt():
    fit = formula("a*size*exp(-b*hours)", {"hours": PLAIN["time"], "size": [2] * 6, "y": PLAIN["y"]}, a=1, b=2)
    with pytest.raises(ClinfitError, match="--time, one of"):
        fit.exposure()
    assert typical(fit, time="hours")["auc"] == approx(1)


def test_a_point_fit_through_the_command_line(tmp_path, capsys):
    fit = clinfit.fit(EXAMPLES / "infusions.model", EXAMPLES / "infusions.csv", method="focei", seed=1)
    fit.save(tmp_path / "fit.nc")
    assert main(["exposure", str(tmp_path / "fit.nc"), "--at", "CRCL=100", "--dose", "1000", "--json"]) == 0
    found, clearance = json.loads(capsys.readouterr().out), fit.to_dict()["parameters"]["CL"]
    assert found["typical"]["auc"]["estimate"] == approx(1000 / clearance["estimate"], rel=ACCURACY)
    assert found["typical"]["cl"]["se"] == approx(clearance["se"], rel=0.1)
    own = fit.effects().filter(pl.col("effect") == "CL")["estimate"][0]
    assert found["subjects"]["1"]["cl"]["estimate"] == approx(clearance["estimate"] * math.exp(own), rel=ACCURACY)
    assert fit.exposure(threads=1, draws=200).to_dict() == fit.exposure(threads=2, draws=200).to_dict()


def test_into_sets_the_route_though_a_control_stream_reads_cmt():
    stream = (
        "$PROBLEM\n$INPUT ID TIME AMT DV CMT\n$DATA none.csv\n$SUBROUTINE ADVAN2 TRANS2\n$PK\nCL=THETA(1)*EXP(ETA(1))\n"
        "V=THETA(2)\nKA=2\n$ERROR\nC=A(2)/V\nIF (CMT.EQ.1) C=A(1)\nY=C+EPS(1)\n$THETA 27 50\n$OMEGA 0.1\n$SIGMA 1\n"
    )
    rows = {"ID": [1, 1], "TIME": [0, 1], "AMT": [100, 0], "DV": [0, 1], "CMT": [1, 2]}
    oral, bolus = (clinfit.exposure(stream, rows, into=into, draws=2).to_dict()["typical"] for into in (1, 2))
    assert [bolus[name]["estimate"] for name in ("cmax", "vss")] == pytest.approx([2, 50], rel=1e-4)
    assert oral["tmax"]["estimate"] > 0.5 and "vss" not in oral
