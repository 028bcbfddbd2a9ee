"""A control stream's results in NONMEM's terms and files, and a stream in place of a fit in the other commands."""

import json

import numpy as np
import polars as pl
import pytest
from scipy import linalg, stats

import clinfit
from clinfit.cli import main
from clinfit.support.errors import ClinfitError

LINEAR = """$PROBLEM A straight line for each subject
$INPUT ID TIME DV MDV
$DATA lines.csv IGNORE=@
$PRED
A = THETA(1) + ETA(1)
B = THETA(2) + ETA(2)
half = B/2
IPRED = A + B*TIME
Y = IPRED + EPS(1)
$THETA 1 1
$OMEGA BLOCK(2) 1 0.1 1
$SIGMA 1
$ESTIMATION METHOD=1 INTER
$COVARIANCE MATRIX=R
$TABLE ID TIME half IPRED CWRES OBJI ETAS(1:LAST) EPRED ONEHEADER NOPRINT FILE=../sdtab FORMAT=s1PE15.8
$TABLE ID A FIRSTONLY NOAPPEND NOTITLE FILE=patab FORMAT=,F10.4
"""
BOLUS = """$PROBLEM One compartment
$INPUT ID TIME DOSE=AMT CONC=DV CMT WT
$DATA bolus.csv IGNORE=@
$SUBROUTINES ADVAN1 TRANS2
$PK
CL = THETA(1)*WT/70*EXP(ETA(1))
V = THETA(2)
S1 = V
$ERROR
IPRED = 0
IF (CMT.EQ.1) IPRED = F
Y = IPRED*(1 + EPS(1))
$THETA (0, 1) (0, 10)
$OMEGA 0.2
$SIGMA 0.04
$ESTIMATION METHOD=1 INTER
$TABLE ID TIME CL IPRED FILE=out
"""
EXT = """TABLE NO.     1: First Order
 ITERATION THETA1 THETA2 SIGMA(1,1) OMEGA(1,1) OBJ
 -1000000000 3 20 0.01 0.09 0
"""
TIMES = np.arange(5.0)


def read(path):
    lines = [line.split() for line in path.read_text().splitlines() if not line.startswith("TABLE")]
    return dict(zip(lines[0], np.array(lines[1:], dtype=float).T, strict=True))


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    """The folder, the responses by subject, and the fit. Each subject's first row is no observation."""
    folder, rng = tmp_path_factory.mktemp("lines"), np.random.default_rng(2)
    effects = rng.multivariate_normal([5, 1], [[1, 0.2], [0.2, 0.3]], 30)
    y = effects[:, :1] + effects[:, 1:] * TIMES + rng.normal(0, 0.4, (30, 5))
    table = {"ID": np.repeat(np.arange(30) + 101, 5), "TIME": np.tile(TIMES, 30), "DV": y.ravel()}
    pl.DataFrame(table | {"MDV": (table["TIME"] == 0).astype(int)}).write_csv(folder / "lines.csv")
    (folder / "run1.mod").write_text(LINEAR)
    return folder, y[:, 1:], clinfit.fit(folder / "run1.mod", tables=folder / "out", out=folder / "fit.nc", seed=1)


def marginal(values):
    """The mean and covariance of a subject's observations, and the design and OMEGA that give them."""
    a, b, sigma, first, between, second = values
    design, omega = np.column_stack([np.ones(4), TIMES[1:]]), np.array([[first, between], [between, second]])
    return design @ [a, b], design @ omega @ design.T + sigma * np.eye(4), design, omega


def test_the_errors_are_those_of_the_variances_themselves(lines):
    folder, y, fit = lines
    estimates = fit.to_dict()["nonmem"]["estimates"]
    assert list(estimates) == ["THETA1", "THETA2", "SIGMA(1,1)", "OMEGA(1,1)", "OMEGA(2,1)", "OMEGA(2,2)"]
    values, steps = np.array([row["estimate"] for row in estimates.values()]), 1e-3 * np.eye(6)

    def height(point):
        return stats.multivariate_normal.logpdf(y, *marginal(point)[:2]).sum()

    def curvature(a, b):
        return height(values + a + b) - height(values + a - b) - height(values - a + b) + height(values - a - b)

    errors = np.sqrt(np.diag(np.linalg.inv([[-curvature(a, b) / 4e-6 for a in steps] for b in steps])))
    np.testing.assert_allclose([row["se"] for row in estimates.values()], errors, rtol=0.01)
    saved = clinfit.load(folder / "fit.nc")
    assert saved.to_dict()["nonmem"] == fit.to_dict()["nonmem"] and "OMEGA(2,1)" in repr(saved)
    ext = read(folder / "out/run1.ext")
    assert [ext["OMEGA(2,1)"][ext["ITERATION"] == -1e9 - row][0] for row in (0, 1)] == pytest.approx(
        [values[4], errors[4]], rel=0.01
    )


def test_each_subjects_effects_and_residuals(lines):
    folder, y, fit = lines
    mean, covariance, design, omega = marginal([row.estimate for row in fit.fitted.nonmem.estimates.values()])
    gain = omega @ design.T @ np.linalg.inv(covariance)
    etas, phi, table = (y - mean) @ gain.T, read(folder / "out/run1.phi"), read(folder / "out/sdtab")
    np.testing.assert_allclose(np.column_stack([phi["ETA(1)"], phi["ETA(2)"]]), etas, atol=1e-4)
    np.testing.assert_allclose(phi["ETC(2,1)"], (omega - gain @ design @ omega)[1, 0], rtol=1e-4)
    objectives = -2 * stats.multivariate_normal.logpdf(y, mean, covariance) - 4 * np.log(2 * np.pi)
    np.testing.assert_allclose([phi["OBJ"], table["OBJI"][::5]], [objectives, objectives], atol=1e-5)
    assert " ".join(table) == "ID TIME half IPRED CWRES OBJI ETA1 ETA2 EPRED DV PRED RES WRES"
    assert np.isnan(table["EPRED"]).all()
    weighted = np.column_stack([np.zeros(30), (y - mean) @ np.linalg.inv(linalg.sqrtm(covariance))]).ravel()
    np.testing.assert_allclose([table["CWRES"], table["WRES"]], [weighted, weighted], atol=1e-5)
    np.testing.assert_allclose(table["IPRED"].reshape(30, 5)[:, 1:], mean + etas @ design.T, atol=1e-5)
    firsts = (folder / "out/patab").read_text().splitlines()
    assert firsts[0] == "ID,A" and len(firsts) == 31 and firsts[1].startswith("  101.0000,")


def test_the_sign_of_a_theta_of_the_error_changes_no_residual(tmp_path):
    stream = (
        "$INPUT ID DV\n$DATA x.csv\n$PRED\nF = THETA(1)*EXP(ETA(1))\nY = F + THETA(2)*F*EPS(1) + EPS(2)\n"
        "$THETA 3 {}\n$OMEGA 0.3\n$SIGMA 1 FIX 0.5\n$EST METHOD=1 INTER MAXEVAL=0\n$TABLE CWRESI FILE=table\n"
    )
    (tmp_path / "x.csv").write_text("1,2.5\n1,3.1\n2,5.9\n2,4.8\n")
    for theta in ("0.2", "-0.2"):
        (tmp_path / "run.mod").write_text(stream.format(theta))
        clinfit.fit(tmp_path / "run.mod", tables=tmp_path / theta)
    assert (tmp_path / "0.2/table").read_text() == (tmp_path / "-0.2/table").read_text()


def test_sampled_objectives_of_subjects_add_up(lines, tmp_path):
    folder, _, fit = lines
    clinfit.fit(
        folder / "run1.mod", values=folder / "out/run1.ext", method="importance", evaluate=True, tables=tmp_path, seed=1
    )
    assert read(tmp_path / "run1.phi")["OBJ"].sum() == pytest.approx(fit.to_dict()["objective"], abs=1)


def test_blocks_that_are_the_same_are_held_together(lines):
    same = LINEAR.replace("BLOCK(2) 1 0.1 1", "BLOCK(1) 1\n$OMEGA BLOCK(1) SAME")
    held = clinfit.fit(same, lines[0] / "lines.csv", evaluate=True, set={"sd(ETA1|ID)": 0.2})
    assert held.to_dict()["nonmem"]["estimates"]["OMEGA(2,2)"]["estimate"] == pytest.approx(0.04)
    with pytest.raises(ClinfitError, match="SAME as in an earlier block"):
        clinfit.fit(same, lines[0] / "lines.csv", evaluate=True, set={"sd(ETA2|ID)": 0.2})


def test_nothing_is_written_beside_the_stream_or_over_another_run(lines):
    folder, *_ = lines
    assert sorted(path.name for path in folder.iterdir()) == ["fit.nc", "lines.csv", "out", "run1.mod"]
    with pytest.raises(ClinfitError, match="folder of its own"):
        clinfit.fit(folder / "run1.mod", tables=folder)
    again = clinfit.fit(folder / "out/run1.mod", values=folder / "out/run1.ext", evaluate=True, tables=folder / "out/2")
    assert again.to_dict()["objective"] == pytest.approx(lines[2].to_dict()["objective"], abs=1e-4)
    clinfit.fit(folder / "run1.mod", evaluate=True, tables=folder / "out/2")
    (folder / "out/2/run1.lst").write_text("NONMEM's own")
    with pytest.raises(ClinfitError, match="not written by clinfit"):
        clinfit.fit(folder / "run1.mod", tables=folder / "out/2")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """The arguments for a published run, whose data are at hand."""
    folder, rng = tmp_path_factory.mktemp("bolus"), np.random.default_rng(3)
    rows = ["ID,TIME,DOSE,CONC,CMT,WT"]
    for subject, clearance in enumerate(3 * np.exp(rng.normal(0, 0.3, 12)), 1):
        levels = 5 * np.exp(-clearance / 20 * TIMES[1:]) * rng.normal(1, 0.1, 4)
        rows += [f"{subject},0,100,.,1,70", *(f"{subject},{t},.,{y},1,70" for t, y in enumerate(levels, 1))]
    for name, text in {"bolus.csv": "\n".join(rows), "run.mod": BOLUS, "run.ext": EXT}.items():
        (folder / name).write_text(text)
    return folder / "run.mod", {"values": folder / "run.ext"}


PATIENT = {"TIME": [0, 6], "DOSE": [100, None], "CONC": [None, 2.2], "WT": 35}
REGIMEN = {"target": "trough=1:3", "doses": 100, "intervals": 12, "seed": 1}
RETYPED = """DV ~ proportional(pk(cl=CL*WT/70, v=20), 0.1)
log(CL) ~ 1 + (1 | ID)
fix CL = 3
fix sd(CL|ID) = 0.3
"""


def test_a_published_run_doses_a_patient_as_the_retyped_model_does(run):
    stream, values = run
    retyped = clinfit.dose(RETYPED, PATIENT, rename="DOSE=AMT,CONC=DV", **REGIMEN).regimens["trough"][0]
    assert clinfit.dose(stream, PATIENT, **values, **REGIMEN).regimens["trough"][0] == pytest.approx(retyped, rel=1e-3)
    assert "initial estimates" in json.dumps(clinfit.dose(stream, PATIENT, **REGIMEN).to_dict())


def test_a_model_of_log_levels_is_dosed_by_the_level(run):
    logged = BOLUS.replace("Y = IPRED*(1 + EPS(1))", "Y = LOG(F + 1E-6) + EPS(1)")
    found = clinfit.dose(logged, {"TIME": [0], "DOSE": [100], "WT": 70}, **run[1], **REGIMEN)
    assert found.regimens["auc24"][0] == pytest.approx(200 / 3, rel=0.03)


def test_a_fit_never_gives_one_compartments_level_for_anothers():
    oral = BOLUS.replace("ADVAN1", "ADVAN2").replace("S1 = V", "S2 = V\nKA = 1").replace("IF (CMT.EQ.1) ", "")
    rows = {"ID": 1, "TIME": [0, 1, 2], "DOSE": [100, 0, 0], "CONC": [0, 5, 6], "CMT": [1, 2, 2], "WT": 70}
    fitted, new = clinfit.fit(oral, rows, evaluate=True), rows | {"ID": 2, "CONC": 0}
    level = 10 / 0.9 * (np.exp(-0.1) - np.exp(-1))
    assert fitted.predict(new | {"CMT": [1, 0, 2]}, typical=True)["estimate"][1] == pytest.approx(level)
    assert clinfit.predict(oral, new | {"CMT": 1}, typical=True)["estimate"][1] == pytest.approx(100 * np.exp(-1))
    with pytest.raises(ClinfitError, match="observes CMT 1, which the fit's rows did not"):
        fitted.predict(new | {"CMT": 1})


def test_the_other_commands_take_a_run(run, tmp_path):
    stream, values = run
    exposure = clinfit.exposure(stream, **values).typical
    assert exposure.filter(metric="auc")["estimate"][0] == pytest.approx(100 / 3, rel=1e-4)
    assert clinfit.check(stream, **values, only="residuals", replicates=50).to_dict()["residuals"]
    clinfit.summary(stream, **values, report=tmp_path / "report.html")
    assert "OMEGA(1,1)" in (tmp_path / "report.html").read_text("utf-8")
    assert len(clinfit.predict(stream, stream.with_name("bolus.csv"), **values)) == 60
    (tmp_path / "design.csv").write_text("WT,ID,TIME,DOSE\n140,1,0,100\n140,1,2,.\n")
    for found in (
        clinfit.predict(stream, tmp_path / "design.csv", **values, typical=True)["estimate"],
        clinfit.simulate(stream, tmp_path / "design.csv", **values)["PRED"],
    ):
        assert found[-1] == pytest.approx(5 * np.exp(-0.6))
    study = clinfit.study(stream, **values, replicates=3, seed=1, threads=1).to_dict()
    assert study["method"] == "focei" and study["parameters"]["V"]["truth"] == 20


def test_the_predict_command_takes_the_runs_values_and_rows(run, tmp_path, capsys):
    (tmp_path / "run.mod").write_text(BOLUS)  # away from its data
    (tmp_path / "design.csv").write_text("WT,ID,TIME,DOSE\n140,1,0,100\n140,1,2,.\n")
    paths = [tmp_path / "run.mod", tmp_path / "design.csv", "--values", run[1]["values"]]
    assert main(["predict", *map(str, paths), "--typical"]) == 0
    assert pl.read_csv(capsys.readouterr().out.encode())["estimate"][-1] == pytest.approx(5 * np.exp(-0.6), rel=1e-4)


@pytest.mark.parametrize(
    "prior",
    [
        "$PRIOR NWPRI\n$THETAP 2 FIX 9 FIX\n$THETAPV BLOCK(2) FIX 1 0 1\n$OMEGAP 0.1 FIX\n$OMEGAPD 3 FIX",
        "$PRIOR NWPRI NTHETA=2 NETA=1 NTHP=2 NETP=0\n$THETA 2 FIX 9 FIX\n$OMEGA BLOCK(2) FIX 1 0 1",
    ],
)
def test_a_run_with_a_prior_is_used_but_never_estimated_without_it(run, prior):
    stream, values = run
    text, data = f"{BOLUS}{prior}\n", stream.with_name("bolus.csv")
    assert clinfit.predict(text, data, **values, typical=True)["estimate"][1] == pytest.approx(5 * np.exp(-0.15))
    assert "$PRIOR is not translated" in clinfit.translate(text)
    for estimate in (clinfit.fit, clinfit.study):
        with pytest.raises(ClinfitError, match="cannot estimate with"):
            estimate(text, data, method="focei")


def test_steps_and_options_that_leave_the_estimates_alone_are_skipped(run):
    stream, values = run
    text = BOLUS.replace("INTER", "INTER GRD=TG(1):TS(2) LEVWT=1\n$NONPARAMETRIC UNCONDITIONAL")
    found = clinfit.fit(text, stream.with_name("bolus.csv"), **values, evaluate=True).to_dict()
    assert found["objective"] == clinfit.fit(stream, **values, evaluate=True).to_dict()["objective"]
    assert "$NONPARAMETRIC is not run" in " ".join(found["notes"])


def test_a_table_whose_every_row_is_left_out_is_refused():
    with pytest.raises(ClinfitError, match="Every row has an MDV"):
        clinfit.fit(LINEAR, {"ID": [1, 1], "TIME": [0, 1], "DV": [1, 2], "MDV": [140, 140]})


def test_a_simulation_has_its_own_seed_subproblems_and_tables(run, tmp_path):
    stream = BOLUS.replace("$ESTIMATION METHOD=1 INTER", "$SIMULATION (123) ONLYSIM SUBPROBLEMS=3")
    data = run[0].with_name("bolus.csv")
    rows, table = clinfit.simulate(stream, data, tables=tmp_path), tmp_path / "out"
    assert rows.equals(clinfit.simulate(stream, data, seed=123, replicates=3))
    table.write_text("".join(x for i, x in enumerate(table.read_text().splitlines(True)) if i == 1 or "ID" not in x))
    np.testing.assert_allclose(read(table)["IPRED"], rows["IPRED"], rtol=1e-4)
    np.testing.assert_allclose(read(table)["CONC"], rows["DV"].fill_null(0), rtol=1e-4)
