"""Records and data files are read by NM-TRAN's rules, and what is not supported is refused with its line."""

import contextlib
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clinfit
from clinfit.engine.model.outline import outline_of
from clinfit.nmtran.dataset import read_dataset
from clinfit.nmtran.stream import read_stream

STREAM = """$PROBLEM two kinds of level
$ABBR REPLACE ETA(OCC)=ETA(3,4)
$INPUT ID TIME DOSE=AMT CP=DV NAME=DROP OCC CMT
$DATA "my data.csv" IGNORE=@ IGNORE=(OCC.GT.2, NAME=x)
$SUBROUTINES ADVAN13 TOL=6
$MODEL COMP=(DEPOT,DEFDOSE) COMP=(CENTRAL)
$PK
IF (DOSE.GT.0) TDOS = TIME
CL = THETA(1)*EXP(ETA(1) + ETA(OCC))
V = THETA(2)*EXP(ETA(2))
S2 = V
$DES
DADT(1) = -A(1)*(T - TDOS)
DADT(2) = A(1)*(T - TDOS) - CL/V*A(2)
$ERROR
IF (CP.LT.0.1) THEN
  F_FLAG = 1
  Y = PHI((0.1 - F)/SQRT(SIGMA(1,1)))
ELSE
  Y = F + EPS(1)
ENDIF
$THETA (0, 4, 100) ; CL
  (20 FIX)x1
$OMEGA BLOCK(2) 0.1 0.01 0.1
$OMEGA BLOCK(1) 0.05
$OMEGA BLOCK(1) SAME
$SIGMA 0.2
$EST METHOD=1 LAPLACE INTER MAXEVAL=999
$COV MATRIX=R
$TABLE ID TIME WRES NOPRINT FILE=out.tab FORMAT=,1PE11.4
"""
PLAIN = "$INPUT {items}\n$DATA x {options}\n$SUB ADVAN1\n$PK\nK=1\n$ERROR\nY=F+EPS(1)\n$SIGMA 1\n"


def rows_of(tmp_path, items, options, text):
    (tmp_path / "x").write_bytes(text.encode())
    return read_dataset(read_stream(PLAIN.format(items=items, options=options), tmp_path)).frame.to_dict(
        as_series=False
    )


def test_the_equals_sign_of_an_option_may_be_left_out(tmp_path):
    text = STREAM.replace("MAXEVAL=999", "MAX=0 SIGDIG=3 MSFO=run.msf NOABORT").replace("FORMAT=,1PE11.4", "")
    text = text.replace("OCC CMT", "OCC CMT FORM").replace("TIME WRES", "FORM WRES")  # an item, though FORMAT starts so
    bare = re.sub(r"\b(TOL|METHOD|MAX|SIGDIG|MSFO|MATRIX|FILE)=", r"\1 ", text)
    for tasks in (read_stream(text, tmp_path).tasks, read_stream(bare, tmp_path).tasks):
        assert (tasks.method, tasks.is_evaluation, tasks.errors) == ("laplace", True, "hessian")
        assert (tasks.tables[0].items, tasks.tables[0].options["FILE"]) == (("ID", "FORM", "WRES"), "out.tab")


def test_items_are_read_by_position_and_blanks_are_zero(tmp_path):
    text = "#ID\r\n1, 0 ,a,1D2\r\n1\t2\tb\t\t1.5-1 extra\r\n  2  3 . . 4\r\n"
    assert rows_of(tmp_path, "ID TIME DROP DOSE=AMT DV=CP", "", text) == {
        "ID": [1, 1, 2],
        "TIME": [0, 2, 3],
        "AMT": [100, 0, 0],
        "DV": [0, 0.15, 4],
        "EVID": [1, 0, 0],
        "MDV": [1, 0, 0],
    }


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ("IGNORE=@", [1, 2, 3, 4]),
        ("IGNORE=@ IGNORE=(X.EQ.1)", [2, 3, 4]),  # as text, 1.0 is not 1
        ("IGNORE=@ IGNORE(X.EQN.1)", [3, 4]),
        ("IGN='I' IGNORE=(X<=0, ID 2)", [1, 4]),
        ("ACCEPT=(X='7', ID==1)", [1, 4]),
        ("IGNORE=@ RECORDS=2", [1, 2]),
    ],
)
def test_rows_are_chosen(tmp_path, options, kept):
    assert rows_of(tmp_path, "ID X=DROP DV", options, "ID,X,DV\n1,1,0\n2,1.0,0\n3,.,0\n4,7,0\n")["ID"] == kept


def test_dates_and_clock_times_count_from_each_subjects_first(tmp_path):
    text = "1,28/2/2000,9:15,0\n1,1/3/00,14:40,0\n2,31/12/99,23,0\n2,1/1/00,0:30,0\n"
    assert rows_of(tmp_path, "ID DAT1=DROP TIME DV", "", text)["TIME"] == [0, 53.42, 0, 1.5]
    assert rows_of(tmp_path, "ID TIME DV", "TRANSLATE=(TIME/24/3)", "1,8,0\n")["TIME"] == [0.333]


def test_an_item_that_no_row_reaches_is_pointed_out(tmp_path, caplog):
    assert rows_of(tmp_path, "ID DV WT", "", "1,1\n")["WT"] == [0]
    assert "reaches `WT`" in caplog.text


def test_a_cell_that_is_no_number_is_named(tmp_path):
    with pytest.raises(clinfit.ClinfitError, match="line 2: `DV` is `BLQ`"):
        rows_of(tmp_path, "ID DV", "", "1,1\n1,BLQ\n")


@pytest.mark.parametrize(
    ("records", "method", "evaluates", "errors"),
    [
        ("$EST", "fo", False, None),
        ("$ESTM METH=COND MAX=0\n$COV", "foce", True, "sandwich"),
        ("$EST METHOD=1 INT\n$COV MAT=S", "focei", False, "scores"),
        ("$EST METHOD=1 LAPL", "laplace-no-interaction", False, None),
        ("$EST METHOD=ITS INTER LAP\n$EST METHOD=1", "laplace", False, None),
        ("$EST METHOD=SAEM\n$EST METHOD=IMP EONLY=1\n$COV OMITTED", "importance", False, None),
    ],
)
def test_the_method_is_the_one_asked_for(records, method, evaluates, errors):
    tasks = read_stream(PLAIN.format(items="ID DV", options="") + records).tasks
    assert (tasks.method, tasks.is_evaluation, tasks.errors) == (method, evaluates, errors)


def test_a_tables_items_are_not_its_options():
    [table] = read_stream(STREAM).tasks.tables
    assert table.items == ("ID", "TIME", "WRES")
    assert table.options == {"NOPRINT": None, "FILE": "out.tab", "FORMAT": ",1PE11.4"}


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("S2 = V", '" CALL SYSTEM(X)', "never run"),
        ("S2 = V", "MTIME(1) = 3", "setting `MTIME`"),
        ("S2 = V", "TSCALE = 24", "setting `TSCALE`"),
        ("S2 = V", "S2 = VV", "Did you mean `V`"),
        ("S2 = V", "S2 = A(1)", "amounts in"),
        ("S2 = V", "S2 = THETA(3)", "no estimate"),
        ("S2 = V", "OCC = 2", "is a data item"),
        ("S2 = V", "IF (NEWIND.EQ.0) S2 = 1", "0 from 1"),
        ("S2 = V", "IF (ICALL.EQ.1) Z = 1\nS2 = Z", "once for the whole run"),
        ("DADT(1) = -A(1)*(T - TDOS)", "IF (T.GT.2) Z = 1\nDADT(1) = -Z*A(1)", "solver's last step"),
        ("MAXEVAL=999", "CENTERING", "CENTERING"),
        ("MAXEVAL=999", "LNTWOPI", "LNTWOPI"),
        ("METHOD=1", "METHOD=HYBRID", "this METHOD"),
        ("TOL=6", "OTHER=mine.f90", "never run"),
        ("$COV MATRIX=R", "$PRIOR TNPRI", r"\$PRIOR"),
        ("$COV MATRIX=R", "$PROBLEM again\n$MSFI run.msf", "one .PROBLEM"),
        ("0.1 0.01 0.1", "0.1 0.2 0.1", "positive definite"),
        ("(0, 4, 100)", "(4, 4, 100)", "between its bounds"),
        ("NAME=x", "OCC.EQ.1.AND.ID.EQ.2", "commas between"),
    ],
)
def test_refusals_give_their_line(old, new, says):
    line = STREAM[: STREAM.index(old)].count("\n") + 1
    with pytest.raises(clinfit.ClinfitError, match=rf"(?s){says}.*line {line}:"):
        clinfit.translate(STREAM.replace(old, new))


def test_only_a_misspelt_option_gets_a_suggestion():
    for option, suggests in (("CENTERING", False), ("LNTWOPI", False), ("INTERACTON", True)):
        with pytest.raises(clinfit.ClinfitError) as refusal:
            clinfit.translate(STREAM.replace("MAXEVAL=999", option))
        assert ("Did you mean" in str(refusal.value)) is suggests


PIECES = re.findall(r"\w+|\W", STREAM)
STRANGE = ["1E999", "-1", "0", "INF", "99999999999", "&\n", '"', "\x00", "é", "٣", "\nDO WHILE (1.GT.0)\n", "\nENDDO\n"]
DATA = {"ID": [1, 1], "TIME": [0, 1], "DOSE": [5, 0], "CP": [0, 2], "NAME": ["a", "b"], "OCC": [1, 1], "CMT": [1, 2]}


@settings(max_examples=400, deadline=None, derandomize=True)
@given(
    st.lists(
        st.tuples(st.integers(0, len(PIECES) - 1), st.integers(0, 3), st.sampled_from(["", *PIECES, *STRANGE * 8])),
        min_size=1,
        max_size=3,
    )
)
def test_a_damaged_stream_gives_a_model_or_a_clear_error(edits):
    pieces = list(PIECES)
    for place, removed, added in edits:
        pieces[place : place + removed] = [added]
    text = None
    with contextlib.suppress(clinfit.ClinfitError):
        text = clinfit.translate("".join(pieces), DATA)
    assert text is None or outline_of(text).responses
