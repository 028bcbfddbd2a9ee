"""Clearance and volumes are in the model's units, however its curve is scaled."""

import re

import pytest
from made_fits import made_fit
from pytest import approx

import clinfit

RECORDS = {"ID": [1] * 3, "TIME": [0, 1, 4], "AMT": [100, 0, 0], "DV": [None, 3.0, 2.0], "WT": [70] * 3}
PLAIN = {"time": [1, 4], "Dose": [100, 100], "DV": [3.0, 2.0]}
PK, ODE = "pk(cl=CL, v=V)", "\nd/dt(central) = -CL/V*central"


@pytest.mark.parametrize(
    ("text", "scale"),
    [
        (f"DV ~ 1000*{PK}", 1000),
        (f"DV ~ {PK}/1000", 0.001),
        (f"C = {PK}\nDV ~ C*1000/MW\nfix MW = 400", 2.5),
        (f"log(DV) ~ log({PK}) + log(1000)", 1000),
        (f"DV ~ lognormal(log(1000*{PK}), s)", 1000),
        (f"DV/1000 ~ {PK}", 1000),
        (f"DV ~ log10({PK}) + 3", 1000),
        (f"DV ~ log(100*{PK})", 100),
        (f"DV ~ {PK}\nf(central) = 1000", 1000),
        ("DV ~ pk(cl=CL/1000, v=V/1000)", 1000),
        (f"DV ~ central/V*1000{ODE}", 1000),
        (f"S1 = V/1000\nDV ~ central/S1{ODE}", 1000),
        (f"DV ~ central/V{ODE}\nfix V = 50", 1),
        ("VC = V*WT/70\nDV ~ 100*central/VC\nd/dt(central) = -CL/VC*central", 100),
        (f"DV ~ central/(V*WT/70){ODE}", 1),
        ("DV ~ 1000*pk(cl=CL, v=V, dose=Dose, time=time)", 1000),
        ("DV ~ 1000*Dose/V*exp(-CL/V*time)", 1000),
    ],
)
def test_clearance_and_volumes_are_the_models(text, scale):
    fit = made_fit(f"{text}\nCL + V ~ 1", PLAIN if "Dose" in text else RECORDS, CL=27, V=50)
    found = {name: row["median"] for name, row in fit.exposure().to_dict()["typical"].items()}
    expected = {"cl": 27, "vz": 50, "vss": 50, "auc": scale * 100 / 27, "cmax": scale * 2}
    assert {name: found[name] for name in expected} == approx(expected, rel=1e-4)


GUT = "\nd/dt(gut) = -ka*gut\n"


@pytest.mark.parametrize(
    ("text", "scale"),
    [
        (f"DV ~ x{GUT}d/dt(x) = 1000*ka*gut/V - CL/V*x", 1000),
        (f"DV ~ x{GUT}d/dt(x) = (100*ka*gut - CL*x)/V", 100),
        (f"DV ~ x{GUT}d/dt(x) = ka*gut/(V*WT/70) - CL/V*x", 1),
        (f"DV ~ x{GUT}d/dt(x) = ka*gut/50 - CL/V*x", 1),
        (f"DV ~ x{GUT}d/dt(x) = 1000*ka*gut/MW/(V*WT/70) - CL/V*x\nfix MW = 400", 2.5),
        (f"DV ~ 100*x/V{GUT}d/dt(x) = 1000*ka*gut - CL/V*x", 100_000),
        (
            f"DV ~ x{GUT}d/dt(a) = ka*gut - 24*ka*a\n"
            "d/dt(x) = 1000*(24*ka*a + p)/V - (CL/V + 1)*x\nd/dt(p) = x*V/1000 - p",
            1000,
        ),
        ("DV ~ x\nd/dt(x) = -CL/V*x\nf(x) = 100/V", 100),
        ("DV ~ x\nd/dt(x) = 1000*last_dose*ka*exp(-ka*time_since_dose)/V - CL/V*x\nf(x) = 0", 1000),
        (f"C = {PK}\nDV ~ x\nd/dt(x) = ka*(1000*C - x)", 1000),
        (f"C = {PK}\nDV ~ ifelse(WT > 50, 1000*C, C)", 1000),
        (f"C = {PK}\nDV ~ ifelse(WT > 90, 1000*C, C)", 1),
    ],
)
def test_a_scale_inside_the_equations(text, scale):
    fit = made_fit(f"{text}\nCL + V ~ 1" + ("\nka ~ 1" if "ka" in text else ""), RECORDS, CL=27, V=50, ka=2)
    found = fit.exposure().to_dict()["typical"]
    assert [found[name]["median"] for name in ("cl", "auc")] == approx([27, scale * 100 / 27], rel=1e-4)


@pytest.mark.parametrize(
    "text", [f"DV ~ x{GUT}d/dt(x) = 100*ka*gut/(V*WT/70) - CL/V*x", f"DV ~ 100*central/(V*WT/70){ODE}"]
)
def test_a_constant_that_may_be_a_unit_leaves_no_clearance(text):
    found = (
        made_fit(f"{text}\nCL + V ~ 1" + ("\nka ~ 1" if "ka" in text else ""), RECORDS, CL=27, V=50, ka=2)
        .exposure()
        .to_dict()["typical"]
    )
    assert found["auc"]["median"] == approx(100 * 100 / 27, rel=1e-4)
    assert all(found[name]["median"] is None and "unit" in found[name]["reason"] for name in ("cl", "vz"))


def test_a_control_streams_scale_is_that_of_the_observed_compartment(tmp_path):
    (tmp_path / "data.csv").write_text("1,0,100,0,1\n1,1,0,1,2\n1,2,0,1,2\n1,3,0,1,1\n")
    (tmp_path / "run.mod").write_text(
        "$PROBLEM\n$INPUT ID TIME AMT DV CMT\n$DATA data.csv\n$SUBROUTINE ADVAN2 TRANS2\n$PK\nCL=THETA(1)*EXP(ETA(1))\n"
        "V=THETA(2)\nKA=2\nS2=V/1000\n$ERROR\nY=F+EPS(1)\n$THETA 27 50\n$OMEGA 0.1\n$SIGMA 1\n"
    )
    assert clinfit.exposure(tmp_path / "run.mod", draws=2).to_dict()["typical"]["cl"]["estimate"] == approx(
        27, rel=1e-4
    )


def test_an_estimated_share_still_makes_the_clearance_apparent():
    fit = made_fit(f"DV ~ 1000*F*{PK}\nCL + V + F ~ 1", RECORDS, CL=27, V=50, F=0.5)
    assert fit.exposure().to_dict()["typical"]["cl"]["median"] == approx(54, rel=1e-4)


@pytest.mark.parametrize(("trans", "code"), [(2, "CL=THETA(1)*EXP(ETA(1))"), (1, "K=THETA(1)*EXP(ETA(1))/V")])
@pytest.mark.parametrize("error", ["Y=F+EPS(1)", "Y=LOG(F)+EPS(1)"])
def test_a_control_streams_scale(tmp_path, trans, code, error):
    (tmp_path / "data.csv").write_text("1,0,100,0\n1,1,0,0\n")
    (tmp_path / "run.mod").write_text(
        f"$PROBLEM\n$INPUT ID TIME AMT DV\n$DATA data.csv\n$SUBROUTINE ADVAN1 TRANS{trans}\n$PK\nV=THETA(2)\n{code}\n"
        f"S1=V/1000\n$ERROR\n{error}\n$THETA 27 50\n$OMEGA 0.1\n$SIGMA 1\n"
    )
    found = clinfit.exposure(tmp_path / "run.mod", draws=2).to_dict()["typical"]
    assert [found[name]["estimate"] for name in ("cl", "vz", "cmax")] == approx([27, 50, 2000], rel=1e-4)


@pytest.mark.parametrize(("curve", "level"), [(PK, "[mg/L]"), (f"1000*{PK}", "[ng/mL]\nlabel V = [L]")])
def test_the_page_has_each_metrics_unit(curve, level):
    text = f"DV ~ {curve}\nCL + V ~ 1\nlabel time = [h]\nlabel dose = [mg]\nlabel DV = {level}"
    page = str(made_fit(text, RECORDS, CL=27, V=50).exposure())
    assert re.search(r"^cl \(L/h\) +27\.00", page, re.MULTILINE) and "half_life (h)" in page and "100 mg into" in page


def test_only_a_multiple_of_the_drugs_level_has_a_clearance():
    fit = made_fit(f"C = {PK}\nEFFECT = 2*C/(1 + C)\nNG = 1000*C\nDV ~ C\nCL + V ~ 1", RECORDS, CL=27, V=50)
    assert fit.exposure(response="NG").to_dict()["typical"]["cl"]["median"] == approx(27, rel=1e-4)
    assert not any("cl" in fit.exposure(response=name).to_dict()["typical"] for name in ("EFFECT", "central"))


def test_drug_from_before_the_dose_leaves_no_clearance():
    fit = made_fit(f"DV ~ {PK}\ninitial(central) = V\nCL + V ~ 1", RECORDS, CL=27, V=50)
    found = fit.exposure().to_dict()["typical"]
    assert found["auc"]["median"] == approx(150 / 27, rel=1e-4)
    assert found["cl"]["median"] is None and "before the dose" in found["cl"]["reason"]
