"""No output replaces a file that the command reads or writes without its being named."""

from pathlib import Path

import pytest

import clinfit
from clinfit import ClinfitError
from clinfit.cli import main

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in ("run1.mod", "run1.csv"):
        (tmp_path / name).write_bytes((EXAMPLES / name).read_bytes())
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    "command",
    [
        "table run1.mod --out run1.csv",
        "translate run1.mod --table run1.csv",
        "fit run1.mod --out run1.csv",
        "fit run1.mod --tables out --out out/run1.ext",
        "fit run1.mod --tables new --report new",
        "check run1.mod --report run1.csv",
        "contrast run1.mod --compare CRCL=50/100 --report run1.csv",
        "exposure run1.mod --report run1.csv",
        "regimens run1.mod --doses 100 --intervals 12 --report run1.csv",
        "build run1.csv --route infusion --out out --report out/search.jsonl",
        "build run1.csv --route infusion --out new --report new",
    ],
)
def test_an_output_that_collides_is_refused(folder, capsys, command):
    assert main(command.split()) == 2
    assert "Choose another name" in capsys.readouterr().err
    assert (folder / "run1.csv").read_bytes() == (EXAMPLES / "run1.csv").read_bytes()
    assert sorted(path.name for path in folder.rglob("*")) == ["out", "run1.csv", "run1.mod"]


def test_files_in_a_dict_are_inputs(folder):
    with pytest.raises(ClinfitError, match="one of the inputs"):
        clinfit.compare({"base": "run1.mod", "final": "run1.mod"}, report="run1.mod")
