import re
import shlex
from pathlib import Path

import pytest
from repository import ROOT

from clinfit.cli import main


@pytest.mark.parametrize("page", ["tutorial-theophylline.md", "predictions-and-checks.md"])
def test_the_manual_runs_and_prints_what_it_shows(page, beside_examples, capsys):
    manual, names = (ROOT / "docs" / page).read_text(encoding="utf-8"), {}
    for language, block in re.findall(r"```(\w+)\n(.*?)```", manual, re.DOTALL):
        if language == "python":
            exec(block, names)
        elif language == "console":
            assert {main(shlex.split(line)[2:]) for line in block.splitlines()} == {0}
        elif language == "text":
            printed = capsys.readouterr().out
            assert [piece for piece in re.split(r"\.\.\.|\n", block) if piece.strip() not in printed] == []
    for picture in re.findall(r"\(pictures/(.*?)\)", manual):
        assert Path(picture).exists()
        assert (ROOT / "docs" / "pictures" / picture).exists()
