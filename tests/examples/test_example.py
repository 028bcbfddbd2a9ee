import pytest

import clinfit
from clinfit.cli import main
from clinfit.examples.function import EXAMPLES, FOLDER


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_writes_the_files_that_its_command_names(name, tmp_path):
    written = clinfit.example(name, folder=tmp_path / "new")
    assert all(path.read_bytes() == (FOLDER / path.name).read_bytes() for path in written)
    named = {word for word in EXAMPLES[name].command.split() if word.endswith((".csv", ".model", ".mod"))}
    assert named and named <= {path.name for path in written}


def test_nothing_is_written_if_anything_would_be_lost(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "decay.model").write_text("mine")
    assert main(["example", "decay"]) == 2
    assert "decay.model" in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("decay.model", "mine")]


def test_a_second_run_restores_what_is_missing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["example", "decay"]) == 0
    (tmp_path / "decay.csv").unlink()
    assert main(["example", "decay"]) == 0
    assert (tmp_path / "decay.csv").exists()


def test_the_examples_are_listed_and_suggested(capsys):
    assert main(["example"]) == 0
    assert set(EXAMPLES) <= set(capsys.readouterr().out.split())
    with pytest.raises(clinfit.ClinfitError, match="Did you mean `theophylline`"):
        clinfit.example("theophyline")
    with pytest.raises(clinfit.ClinfitError, match=r"Name an example.*theophylline"):
        clinfit.example()
    with pytest.raises(clinfit.ClinfitError, match="Did you mean `folder`"):
        clinfit.example("decay", foldr=".")
