"""Regimens of a control stream that keeps each dose's time and amount, as hand-written transit models do."""

import numpy as np
import pytest

import clinfit
from clinfit.support.errors import ClinfitError

STREAM = """$PROBLEM An input that fades after each dose
$INPUT ID TIME AMT DV CMT
$DATA none.csv IGNORE=@
$SUBROUTINES ADVAN13 TOL=6
$MODEL COMP=(BODY) COMP=(OTHER)
$PK
{memory}
K = THETA(1)*EXP(ETA(1))
F1 = 0
$DES
RIN = 0
IF (T.GE.TDOS) RIN = PODO*EXP(-2*(T - TDOS))
DADT(1) = RIN - K*A(1)
DADT(2) = -A(2)
$ERROR
Y = A(1) + EPS(1)
$THETA 0.5
$OMEGA {omega}
$SIGMA 1E-6
$ESTIMATION METHOD=1 INTER MAXEVAL=0
"""
USUAL = "IF (AMT.GT.0) PODO = AMT\nIF (AMT.GT.0) TDOS = TIME"
INTO_ONE = "IF (AMT.GT.0.AND.CMT.EQ.1) THEN\nPODO = AMT\nTDOS = TIME\nENDIF"
REGIMEN = {"target": "trough=1:2", "doses": 6, "intervals": 3, "draws": 100, "seed": 1}
ROWS = {"ID": [1, 1], "TIME": [5, 6], "AMT": [6, 0], "DV": [0, 0], "CMT": [1, 1]}


def after_one(time, k=0.5):
    return 6 * (np.exp(-k * time) - np.exp(-2 * time)) / (2 - k)


@pytest.mark.parametrize(
    "memory",
    [USUAL, INTO_ONE, "IF (NEWIND.NE.2) TDOS = -99\nIF (EVID.EQ.1.OR.EVID.EQ.4) TDOS = TIME\nIF (AMT.NE.0) PODO = AMT"],
)
def test_the_steady_state_follows_the_latest_dose(memory):
    found = clinfit.exposure(STREAM.format(memory=memory, omega="0 FIX"), ROWS, interval=3, draws=2).typical
    metrics = dict(zip(found["metric"], found["estimate"], strict=True))
    assert metrics["auc"] == pytest.approx(6, rel=1e-4)
    assert metrics["trough"] == pytest.approx(after_one(3) / (1 - np.exp(-1.5)), rel=1e-4)


def test_a_patients_repeated_doses_all_count():
    level = after_one(3, k=0.8) * (np.exp(-0.8 * 4) + np.exp(-0.8)) + after_one(1, k=0.8)
    patient = {"TIME": [0, 7], "AMT": [6, None], "ADDL": [2, None], "II": [3, None], "DV": [None, level]}
    advice = clinfit.dose(STREAM.format(memory=USUAL, omega=0.2), patient, **REGIMEN)
    assert advice.regimens["trough"][0] == pytest.approx(after_one(3, k=0.8) / (1 - np.exp(-2.4)), rel=0.01)
    assert "previous" not in repr(advice)


def test_doses_that_the_code_would_not_note_are_refused():
    with pytest.raises(ClinfitError, match="cannot go into `other`"):
        clinfit.exposure(STREAM.format(memory=INTO_ONE, omega="0 FIX"), ROWS, into=2)
    two_routes = {"ID": [1, 1, 1], "TIME": [0, 1, 2], "AMT": [6, 1, 0], "DV": [0, 0, 0], "CMT": [1, 2, 1]}
    for memory, rows in [(USUAL.replace("GT.0", "GT.5"), ROWS), (INTO_ONE, two_routes)]:
        with pytest.raises(ClinfitError, match="regimen does not have"):
            clinfit.exposure(STREAM.format(memory=memory, omega="0 FIX"), rows)
