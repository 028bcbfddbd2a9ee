import re
import shlex

import pytest
from repository import ROOT

from clinfit.cli import main


@pytest.mark.parametrize("page", ["risk-scores.md", "cox-scores.md", "published-scores.md", "selection-bias.md"])
def test_the_manual_runs_and_prints_what_it_shows(page, beside_examples, capsys):
    manual = (ROOT / "docs" / page).read_text(encoding="utf-8")
    blocks = "".join(re.findall(r"```console\n(.*?)```", manual, re.DOTALL)).split("$ clinfit ")[1:]
    assert blocks
    for command, *shown in map(str.splitlines, blocks):
        assert main(shlex.split(f"{command} --replicates 3" if "feedback" in command else command)) == 0
        assert set(shown) - {"..."} <= set(capsys.readouterr().out.splitlines())
    for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(code.replace("feedback(", "feedback(replicates=3, "), {})
