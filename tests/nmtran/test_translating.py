"""Translated control streams give the numbers that their code spells out."""

import math
import re

import numpy as np
import polars as pl
import pytest
from repository import DOCS
from scipy import linalg, stats

import clinfit
from clinfit.cli import main

TIMES = np.array([0.5, 2.0, 7.0])
TAIL = "$OMEGA 0 FIX\n$SIGMA 1 FIX\n$EST METHOD=1 INTER MAXEVAL=0\n"


def curve(stream, data):
    """The prediction on each observation, by the printed model."""
    text = clinfit.translate(stream, data).replace("\nstart ", "\nfix ")
    rows = clinfit.simulate(text, data, seed=1)
    return rows.filter(pl.col("AMT") == 0)["PRED"].to_numpy()


def one_dose(routines, code, error="Y = F + EPS(1)", cmt=0):
    stream = f"$INPUT ID TIME AMT CMT DV\n$DATA x\n$SUBROUTINES {routines}\n$PK\n{code}\n$ERROR\n{error}\n{TAIL}"
    data = {"ID": [1] * 4, "TIME": [0, *TIMES], "AMT": [100, 0, 0, 0], "CMT": [0, cmt, cmt, cmt], "DV": [0, 1, 1, 1]}
    return curve(stream, data)


def amounts(rates):
    """After 100 into the first compartment. `rates[i, j]` is from i to j, and 0 is the outside."""
    size = max(map(max, rates))
    matrix = np.zeros((size + 1, size + 1))
    for (source, target), rate in rates.items():
        matrix[target, source] += rate
        matrix[source, source] -= rate
    return np.array([100 * linalg.expm(matrix * time)[:, 1] for time in TIMES]), -np.linalg.eigvals(matrix[1:, 1:]).real


TWO = {(1, 0): 0.2, (1, 2): 0.5, (2, 1): 0.25}
THREE = TWO | {(1, 3): 0.1, (3, 1): 0.02}
ORAL = {(1, 2): 1.5, (2, 0): 0.2, (2, 3): 0.5, (3, 2): 0.25}
BETA, ALPHA = sorted(amounts(TWO)[1])
HYBRID = "ALPHA={}\nBETA={}\nGAMMA={}".format(*amounts(THREE)[1])


@pytest.mark.parametrize(
    ("routines", "code", "rates", "observed"),
    [
        ("ADVAN1", "K=.2\nSC=10", {(1, 0): 0.2}, 1),
        ("ADVAN2 TRANS2", "KA=1.5\nCL=1\nV=5\nS2=10", {(1, 2): 1.5, (2, 0): 0.2}, 2),
        ("ADVAN3 TRANS3", "CL=2\nV=10\nQ=5\nVSS=30\nS1=V", TWO, 1),
        ("ADVAN3 TRANS5", f"ALPHA={ALPHA}\nBETA={BETA}\nAOB=(ALPHA-.25)/(.25-BETA)\nS1=10", TWO, 1),
        ("ADVAN3 TRANS6", f"ALPHA={ALPHA}\nBETA={BETA}\nK21=.25\nS1=10", TWO, 1),
        ("ADVAN=ADVAN4", "KA=1.5\nK=.2\nK23=.5\nK32=.25\nS2=10", ORAL, 2),
        ("ADVAN11 TRANS6", f"{HYBRID}\nK21=.25\nK31=.02\nS1=10", THREE, 1),
        (
            "ADVAN12 TRANS4",
            "KA=1.5\nCL=2\nV2=10\nQ3=5\nV3=20\nQ4=1\nV4=50\nS2=V2",
            ORAL | {(2, 4): 0.1, (4, 2): 0.02},
            2,
        ),
        ("ADVAN10 TOL=6", "VM=2E8\nKM=1D9\nS1=10", {(1, 0): 0.2}, 1),
        ("ADVAN5\n$MODEL COMP=GUT COMP=CENTRAL COMP", "K12=1.5\nK24=.2\nK2T3=.5\nK32=.25\nS2=10", ORAL, 2),
    ],
)
def test_each_advan_is_its_matrix_exponential(routines, code, rates, observed):
    assert one_dose(routines, code) == pytest.approx(amounts(rates)[0][:, observed] / 10, rel=1e-5)


def test_cmt_chooses_what_is_observed_and_doses_enter_the_default():
    routines = "ADVAN13 TOL=6\n$MODEL COMP=(EFFECT) COMP=(GUT,DEFDOSE)"
    code = "F2=.5\nS1=4\nA_0(1)=8\n$DES\nDADT(GUT)=-.3*A(GUT)\nDADT(1)=.3*A(2)"
    assert one_dose(routines, code, cmt=1) == pytest.approx((58 - 50 * np.exp(-0.3 * TIMES)) / 4, rel=1e-5)
    assert one_dose(routines, code, cmt=2) == pytest.approx(50 * np.exp(-0.3 * TIMES), rel=1e-5)


def test_the_output_compartment_collects_between_its_switches():
    stream = f"$INPUT ID TIME AMT CMT EVID DV\n$DATA x\n$SUB ADVAN1\n$PK\nK=.2\nF0=.4\nS2=2\n$ERROR\nY=F+EPS(1)\n{TAIL}"
    data = {"ID": [1] * 3, "TIME": [0, 1, 3], "AMT": [100, 0, 0], "CMT": [1, 2, -2], "EVID": [1, 2, 0], "DV": [0, 0, 1]}
    assert curve(stream, data)[-1] == pytest.approx(20 * (math.exp(-0.2) - math.exp(-0.6)), rel=1e-5)


X = np.array([3.0, -1.5, 2.0, 5.0])


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("Z=-X**2+2**-1*2**3**2/4/2-(1-X)", -(X**2) + 32 - 1 + X),
        ("z = 1 &\n + x ; a comment", 1 + X),
        ("Z=1\nIF(X.GT.2.AND.X.LT.4.OR.X==-1.5)Z=Z*7\nZ=Z+1", [8, 8, 2, 2]),
        ("IF (X<0) THEN\nZ=1\nELSE IF (X/=2) THEN\nZ=2\nELSE\nZ=3\nEND IF", [2, 1, 3, 2]),
        ("Z=INT(X)+MOD(X,2)+MAX(X,0,4)", np.trunc(X) + np.fmod(X, 2) + np.maximum(X, 4)),
        ("Z=ASIN(X/5)+TAN(X)+ACOS(X/9)", np.arcsin(X / 5) + np.tan(X) + np.arccos(X / 9)),
        ("IF (X.GT.2) Z=X", [3, 3, 3, 5]),  # what depends on no ETA is carried
        ("IF (X.GT.2) Z=X*EXP(ETA(1))", [3, 0, 0, 5]),
        ("IF (NEWIND.NE.2) Z=0\nZ=Z+X", [3, 1.5, 3.5, 5]),
        ("IF (NEWIND.LE.1) OLD=9\nZ=OLD\nOLD=X", [9, 3, -1.5, 9]),
        ("Z=0\nI=1\nDO WHILE (I.LE.3)\nZ=Z+X**I\nI=I+1\nENDDO", X + X**2 + X**3),
        ("Z=X\nIF (ICALL.EQ.4) THEN\nCALL RANDOM(2,R)\nZ=R\nENDIF\nUNUSED=MPAST(1)", X),
        ("Z=THETA(A)+THETA(ID)*HALF\n$ABBR REPLACE HALF=0.5 THETA(ID)=THETA(2,3)\n$THETA A=1 4 6", [3, 3, 3, 4]),
        ("Z=PLOG(X)+SIGMA(1)", np.log(np.maximum(X, 2.8e-103)) + 1),
    ],
)
def test_code_means_what_it_does_in_fortran(code, expected):
    stream = f"$INPUT ID X AMT DV\n$DATA x\n$PRED\n{code}\n$PRED\nY=Z+EPS(1)\n{TAIL}"
    assert curve(stream, {"ID": [1, 1, 1, 2], "X": X, "AMT": [0] * 4, "DV": [0] * 4}) == pytest.approx(expected)


def random_code(rng, depth=0):
    """The same statements in NM-TRAN and in Python."""
    code, python, pad = [], [], " " * depth
    for _ in range(rng.integers(2, 4) if depth else 6):
        target, left, right = *rng.choice(["U", "W", "Z"], 2), rng.choice(["U", "W", "X", "2"])
        test = f"{rng.choice(['X', 'X', 'U'])}{rng.choice(['<', '>=', '=='])}{rng.integers(3)}"
        value, kind = f"{left}{rng.choice(['+', '-'])}{right}+1" if rng.random() < 0.6 else right, rng.integers(4)
        if kind == 0 and depth < 2:
            (a, first), (b, second), (c, third) = (random_code(rng, depth + 1) for _ in range(3))
            code += [f"IF ({test}) THEN", *a, "ELSEIF (X>1) THEN", *b, "ELSE", *c, "ENDIF"]
            python += [f"{pad}if {test}:", *first, f"{pad}elif X>1:", *second, f"{pad}else:", *third]
        else:
            code.append(f"IF ({test}) {target}={value}" if kind == 1 else f"{target}={value}")
            python.append(f"{pad}if {test}: {target}={value}" if kind == 1 else f"{pad}{target}={value}")
    return code, python


@pytest.mark.parametrize("seed", range(12))
def test_random_code_gives_what_running_it_gives(seed):
    rng = np.random.default_rng(seed)
    (code, python), values, expected = random_code(rng), dict.fromkeys("UWZ", 0), []
    column = rng.integers(-1, 4, 12).tolist()
    for x in column:
        exec("\n".join(python), {"X": x}, values)
        expected.append(values["U"] + 3 * values["W"] + 7 * values["Z"])
    start = "IF (NEWIND.NE.2) THEN\nU=0\nW=0\nZ=0\nENDIF\n"
    stream = "$INPUT ID X AMT DV\n$DATA x\n$PRED\n" + start + "\n".join(code) + f"\nY=U+3*W+7*Z+EPS(1)\n{TAIL}"
    assert curve(stream, {"ID": [1] * 12, "X": column, "AMT": [0] * 12, "DV": [0] * 12}) == pytest.approx(expected)


def test_callfl_keeps_the_first_records_parameters():
    stream = f"$INPUT ID TIME AMT WT DV\n$DATA x\n$SUB ADVAN1\n$PK (ONCE PER IR)\nK=WT/100\n$ERROR\nY=F+EPS(1)\n{TAIL}"
    data = {"ID": [1, 1], "TIME": [0, 2], "AMT": [100, 0], "WT": [50, 0], "DV": [0, 1]}
    assert curve(stream, data) == pytest.approx([100 * math.exp(-1)])


def test_a_value_left_by_another_subject_is_pointed_out(caplog):
    stream = f"$INPUT ID SEX DV\n$DATA x\n$PRED\nIF (SEX.EQ.1) Z=2\nIF (SEX.EQ.2) Z=3\nY=Z+EPS(1)\n{TAIL}"
    clinfit.translate(stream, {"ID": [1, 2], "SEX": [1, 2], "DV": [0, 0]})
    assert not caplog.text
    clinfit.translate(stream, {"ID": [1, 2], "SEX": [1, 0], "DV": [0, 0]})
    assert "`Z` is read before its subject has set it" in caplog.text


RNG = np.random.default_rng(3)
ROWS = {"ID": np.repeat(np.arange(1, 13), 4), "OCC": [1, 1, 2, 2] * 12, "X": RNG.uniform(1, 3, 48)}
ROWS["DV"] = 2 + ROWS["X"] + np.repeat(RNG.normal(size=24), 2) + RNG.normal(0, 0.4, 48)
LINEAR = """$INPUT ID OCC X DV
$DATA x
$PRED
A = ETA(1)
B = ETA(2)
IF (OCC.EQ.2) THEN
  A = ETA(3)
  B = ETA(4)
ENDIF
Y = THETA(1) + A + (THETA(2) + B)*X + X*EPS(1) + EPS(2)
$THETA (0, 2) ; BASE
  (-1, 0.9, 4) ; 2 SLOPE (per unit)
$OMEGA {omega}
$OMEGA BLOCK SAME
$SIGMA BLOCK(2) 0.04 0.01 0.09 FIX
$ESTIMATION METHOD=COND INTER
"""


def exact_objective(base, slope, omega):
    x, y = ROWS["X"].reshape(-1, 2), ROWS["DV"].reshape(-1, 2)
    total = 0
    for xs, ys in zip(x, y, strict=True):
        design = np.column_stack([np.ones(2), xs])
        covariance = design @ omega @ design.T + np.diag(0.04 * xs**2 + 0.02 * xs + 0.09)
        total -= 2 * stats.multivariate_normal(base + slope * xs, covariance).logpdf(ys) + 2 * math.log(2 * math.pi)
    return total


@pytest.mark.parametrize(
    "omega", ["BLOCK(2) .64 -.24 .25", "SD CORRELATION BLOCK(2) .8 -.6 .5", "BLOCK(2) CHOLESKY\n.8\n-.3 .4"]
)
def test_blocks_that_repeat_and_correlated_errors_give_the_exact_objective(omega):
    fit = clinfit.fit(LINEAR.format(omega=omega), ROWS, evaluate=True, seed=1)
    assert fit.to_dict()["objective"] == pytest.approx(
        exact_objective(2, 0.9, np.array([[0.64, -0.24], [-0.24, 0.25]]))
    )


def test_a_fit_shares_the_block_and_the_printed_model_agrees(tmp_path):
    stream = LINEAR.format(omega="BLOCK(2) VALUES(0.3, 0.01)")
    result = clinfit.fit(stream, ROWS, seed=1).to_dict()
    found = {name: row["estimate"] for name, row in result["parameters"].items()}
    assert list(found)[:2] == ["BASE", "SLOPE"] and "sd(ETA3|ID)" not in found
    sds, correlation = np.array([found["sd(ETA1|ID)"], found["sd(ETA2|ID)"]]), found["cor(ETA1,ETA2|ID)"]
    omega = np.outer(sds, sds) * np.array([[1, correlation], [correlation, 1]])
    assert result["objective"] == pytest.approx(exact_objective(found["BASE"], found["SLOPE"], omega))
    text = clinfit.translate(stream, ROWS, table=tmp_path / "rows.csv")
    again = clinfit.fit(text, tmp_path / "rows.csv", method="focei", seed=1).to_dict()
    assert again["objective"] == pytest.approx(result["objective"], abs=1e-3)


def test_values_come_from_the_last_table_of_an_ext_file(tmp_path):
    stream = "$INPUT ID OCC X DV\n$DATA x\n$PRED\nY=THETA(1)+ETA(1)+EPS(1)\n$THETA (0,1)\n$OMEGA 1\n$SIGMA 1\n$EST\n"
    table = "TABLE NO. 1\n ITERATION,THETA1,SIGMA(1,1),OMEGA(1,1),OBJ\n 0,1,1,1,9\n -1000000000,{},4.0E-02,9.0E+00,5\n"
    (tmp_path / "run.ext").write_text(table.format(7) + table.format(2.5))
    assert "start THETA1 = 2.5\nstart sd_EPS1 = 0.2\nstart sd(ETA1|ID) = 3\n" in clinfit.translate(
        stream, values=tmp_path / "run.ext"
    )
    with pytest.raises(clinfit.ClinfitError, match="of another model"):
        clinfit.translate(stream + "$THETA 3\n", values=tmp_path / "run.ext")


@pytest.mark.parametrize("limit", [4, -100])  # the second censors no row
def test_m3_adds_the_chance_of_each_censored_row(limit):
    stream = f"""$INPUT ID OCC X DV\n$DATA x\n$PRED
        Y = THETA(1)*X*EXP(EPS(1))
        IF (DV.LT.{limit}) THEN
          F_FLAG = 1
          Y = PHI(({limit} - THETA(1)*X)/(0.3*THETA(1)*X))
        ENDIF
        $THETA 2\n$OMEGA 0 FIX\n$SIGMA 0.09\n$EST METHOD=1 LAPLACE INTER MAXEVAL=0"""
    law, is_low = stats.norm(2 * ROWS["X"], 0.6 * ROWS["X"]), ROWS["DV"] < limit
    expected = -2 * np.where(is_low, law.logcdf(limit), law.logpdf(ROWS["DV"]) + math.log(2 * math.pi) / 2).sum()
    assert clinfit.fit(stream, ROWS, seed=1).to_dict()["objective"] == pytest.approx(expected)


def test_a_mixture_weighs_its_subpopulations():
    stream = """$INPUT ID OCC X DV\n$DATA x\n$MIX\nNSPOP=2\nP(1)=THETA(3)\nP(2)=1-THETA(3)\n$PRED
        IF (MIXNUM.EQ.1) M = THETA(1)
        IF (MIXNUM.EQ.2) M = THETA(2)
        Y = M + ETA(1) + EPS(1)
        $THETA 3 5 (0,.3,1)\n$OMEGA .5\n$SIGMA 1\n$EST METHOD=1 MAXEVAL=0"""
    first, second = (stats.multivariate_normal([m] * 4, np.eye(4) + 0.5).pdf(ROWS["DV"].reshape(-1, 4)) for m in (3, 5))
    expected = -2 * np.log(0.3 * first + 0.7 * second).sum() - 48 * math.log(2 * math.pi)
    assert clinfit.fit(stream, ROWS, seed=1).to_dict()["objective"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("error", "variance"),
    [
        ("W = SQRT(THETA(2)**2*F**2 + THETA(3)**2)\nY = F + W*EPS(1)", 0.37),
        ("Y = F + THETA(2)*F*EPS(1) + THETA(3)*EPS(2)", 0.37),
        ("Y = F + THETA(2)*F*EPS(1)", 0.36),
        ("Y = F + SQRT(F + THETA(3))*EPS(1)", 2.9),
    ],
)
def test_a_theta_of_the_residual_error_may_be_negative(error, variance):
    stream = (
        f"$INPUT ID DV\n$DATA x\n$PRED\nF = THETA(1) + ETA(1)\n{error}\n$THETA 3 -0.2 -0.1\n"
        "$OMEGA 0 FIX\n$SIGMA 1 FIX 1 FIX\n$EST METHOD=1 INTER MAXEVAL=0\n"
    )
    levels = np.array([2.5, 3.1, 3.9, 2.8])
    found = clinfit.fit(stream, {"ID": [1, 1, 2, 2], "DV": levels}).to_dict()
    assert found["objective"] == pytest.approx(np.sum(math.log(variance) + (levels - 3) ** 2 / variance))
    assert found["nonmem"]["estimates"]["THETA3"]["estimate"] == pytest.approx(-0.1)


def test_a_negative_theta_of_the_curve_leaves_the_error_as_it_is():
    stream = "$INPUT ID DV\n$DATA x\n$PRED\nF = EXP(THETA(1) + ETA(1))\nY = F*(1 + EPS(1))\n$THETA {}\n" + TAIL
    assert clinfit.translate(stream.format(-1)) == clinfit.translate(stream.format(1)).replace(
        "THETA1 = 1", "THETA1 = -1"
    )


def test_the_manuals_stream_translates_as_shown_and_runs(tmp_path, capsys):
    stream, text = re.findall(r"```(?:nonmem|text)\n(.*?)```", (DOCS / "from-nonmem.md").read_text("utf-8"), re.DOTALL)[
        :2
    ]
    clinfit.example("run1", folder=tmp_path)
    assert (tmp_path / "run1.mod").read_text() == stream
    assert main(["translate", str(tmp_path / "run1.mod")]) == 0
    assert capsys.readouterr().out == text
    posterior = clinfit.fit(tmp_path / "run1.mod", method="nuts", seed=1)
    estimate = clinfit.fit(tmp_path / "run1.mod", seed=1).to_dict()["parameters"]["TVCL"]
    assert np.median(posterior.draws["TVCL"]) == pytest.approx(estimate["estimate"], abs=estimate["se"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run1.csv", "run1.mod"]


def test_three_compartments_with_occasions_agree_with_their_differential_equations():
    times = [0, 1, 3, 6, 10, 11, 14, 20]
    rows = [(i, t, 100 * (t % 10 == 0 and t < 20), 1 + (t >= 10), 9 / (1 + t % 10) + i) for i in (1, 2) for t in times]
    data = dict(zip(["ID", "TIME", "AMT", "OCC", "DV"], zip(*rows, strict=True), strict=True))
    code = """$PK\nK=THETA(1)*EXP((2-OCC)*ETA(1)+(OCC-1)*ETA(2))\nK12=.5\nK21=.25\nK13=.1\nK31=.02\nK10=K\nS1=10
        $ERROR\nY=F+EPS(1)\n$THETA .2\n$OMEGA .3 .1\n$SIGMA 2\n$EST METHOD=1 MAXEVAL=0"""
    closed, general = (
        clinfit.fit(f"$INPUT ID TIME AMT OCC DV\n$DATA x\n$SUB {routines}\n{code}", data, seed=1).to_dict()["objective"]
        for routines in ("ADVAN11", "ADVAN5\n$MODEL NCOMP=3")
    )
    assert closed == pytest.approx(general, abs=1e-4)


def test_a_transit_input_may_take_the_log_of_the_time_since_its_dose():
    stream = """$INPUT ID TIME AMT DV\n$DATA x\n$SUB ADVAN13 TOL=6\n$MODEL NCOMP=1\n$PK
        IF (AMT.GT.0) TDOS=TIME\nF1=0\nKTR=THETA(1)*EXP(ETA(1))\n$DES\nDADT(1)=0
        IF (T.GT.TDOS) DADT(1)=EXP(LOG(KTR)+2*LOG(KTR*(T-TDOS))-KTR*(T-TDOS))/2
        $ERROR\nY=F+EPS(1)\n$THETA 1.5\n$OMEGA 1E-12\n$SIGMA 1\n$EST METHOD=1 MAXEVAL=0"""
    data = {"ID": [1] * 4, "TIME": [0, *TIMES], "AMT": [1, 0, 0, 0], "DV": [0] * 4}
    expected = (stats.gamma(3, scale=1 / 1.5).cdf(TIMES) ** 2).sum()
    assert clinfit.fit(stream, data, seed=1).to_dict()["objective"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("comment", "code", "unit"),
    [
        ("CL (L/h)", "THETA(1)*EXP(ETA(1))", "L/h"),
        ("1 - KA [/hr]", "EXP(LOG(THETA(1)) + ETA(1))", "1/hr"),
        ("CL (L/h)", "EXP(THETA(1) + ETA(1))", None),
        ("CL (L/h)", "10**THETA(1) + ETA(1)", None),
        ("CL (fixed)", "THETA(1) + ETA(1)", None),
        ("effect of CRCL (mL/min)", "THETA(1)*CRCL + ETA(1)", None),
        ("CRCL (mL/min)", "THETA(1)*CRCL + ETA(1)", None),
    ],
)
def test_a_comments_unit_is_kept_where_it_is_the_thetas_own(comment, code, unit):
    stream = f"$PROBLEM\n$INPUT ID CRCL DV\n$DATA x.csv\n$PRED\nP = {code}\nY = P + EPS(1)\n$THETA 2 ; {comment}\n"
    text = str(clinfit.translate(stream + "$OMEGA 1\n$SIGMA 1\n"))
    assert re.findall(r"label \w+ = \[(.*)\]", text) == ([unit] if unit else [])
