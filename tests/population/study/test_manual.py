"""The manual's code runs, with fewer replicates."""

import re
import shlex

from repository import DOCS

import clinfit
from clinfit.cli import main


def test_the_manual(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text, names = (DOCS / "studies.md").read_text(encoding="utf-8"), {"clinfit": clinfit}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(code.replace("replicates=20", "replicates=7, threads=1"), names)
            continue
        for command in code.replace("\\\n", "").splitlines():
            assert main(shlex.split(command + " --replicates 2 --threads 1" * (" study " in command))[1:]) == 0
    assert re.search(r"^CL\[renal\].* -0.300 ", capsys.readouterr().out, re.MULTILINE)
    assert (tmp_path / "calibration.html").exists() and names["study"].summary().height == 7
