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
