"""The code of the dosing tutorial and manual runs, and gives what their text says."""

import re
import shlex
from pathlib import Path

import pytest
from browser import assert_reads_on_a_phone
from pytest import approx
from repository import ROOT

import clinfit
from clinfit.cli import main


@pytest.fixture
def run_page(beside_examples, capsys):

    def run(name):
        """What each command printed, and the names that the Python left."""
        printed, names = [], {"clinfit": clinfit}
        text = (ROOT / "docs" / name).read_text(encoding="utf-8")
        for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
            if language == "python":
                exec(code, names)
                continue
            for command in code.replace("\\\n", "").splitlines():
                assert main(shlex.split(command)[1:]) == 0
                output = capsys.readouterr().out
                if not command.startswith("clinfit example"):
                    printed.append(output)
        return printed, names

    return run


def test_the_tutorial(run_page):
    (_, good_kidneys, poor_kidneys, before, after), names = run_page("tutorial-dosing.md")
    troughs = [
        float(re.search(r"^trough \(mg/L\) +(\S+)", text, re.MULTILINE)[1]) for text in (good_kidneys, poor_kidneys)
    ]
    assert troughs == approx([11, 24], abs=1)
    for text, regimen, percent in ((before, "750 mg every 12 h", 50), (after, "500 mg every 12 h", 95)):
        assert int(re.match(rf"Best candidate: {regimen}, with a chance of (\d+)%", text)[1]) == approx(percent, abs=3)
    assert names["advice"].regimens["dose"][0] == 250 and "`CRCL` is 25, outside" in repr(names["advice"])

    patient = Path("infusions_patient.csv")
    patient.write_text(patient.read_text().replace("22.4", "224"))
    assert main(["dose", "study.nc", str(patient), "--target=trough=10:20", "--doses=500", "--intervals=12"]) == 3


def test_the_manual(run_page):
    (_, exposure, dose), names = run_page("exposure-and-dosing.md")
    assert "auc_window" in exposure and dose.startswith("Best candidate: 500 mg every 12 h")
    assert names["found"].subjects["subject"].n_unique() == 40


def test_the_manual_of_regimens(run_page):
    (_, printed), names = run_page("regimens.md")
    assert re.search(r"highest at 4\d% \(3\d% to 4\d%\) on 10 mg/kg every 12 h", printed)
    plain, loaded = names["found"].summary().filter(measure="time_above", statistic="median")["estimate"]
    assert plain < loaded < 48
    assert_reads_on_a_phone(Path("regimens.html"))


def test_the_manual_of_tables(run_page):
    (*_, one, both), _ = run_page("parameter-tables.md")
    assert "Change from Base" in both and "Change" not in one
    assert Path("table.docx").exists() and "Clearance (L/h)" in Path("table.tex").read_text()
