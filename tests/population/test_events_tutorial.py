"""The commands of the tutorial on events run, and give what its text says."""

import io
import re
import shlex

import polars as pl
from pytest import approx
from repository import ROOT

from clinfit.cli import main


def test_the_tutorial(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, printed = (ROOT / "docs" / "tutorial-events.md").read_text(encoding="utf-8"), []
    for command in re.findall(r"```sh\n(.*?)\n```", text):
        assert main([*shlex.split(command)[1:], *(["--draws", "60"] if "regimens" in command else [])]) == 0
        printed.append(capsys.readouterr().out)
    regimens, patient = (pl.read_csv(io.StringIO(rows)) for rows in printed[2:])
    table = [int(share) / 100 for share in re.findall(r"\| (\d+)% ", text)]
    assert regimens["estimate"].to_list() == approx(table, abs=0.03)
    assert patient.filter(response="no event")["estimate"].to_list() == approx([0.39, 0.75], abs=0.02)
