"""Every command is one public function, and its help is complete and light."""

import inspect
import subprocess
import sys
from functools import reduce

import pytest

import clinfit
from clinfit.cli import app, main

GROUPS = {
    "network": ["learn", "query"],
    "risk": ["screen", "fit", "define", "predict", "ratio", "validate", "update", "compare", "calculator", "feedback"],
}
COMMANDS = [[name] for name in app if not name.startswith("-") and name not in GROUPS]
COMMANDS += [[group, name] for group, names in GROUPS.items() for name in names]


def function_of(command):
    return reduce(getattr, [word.replace("-", "_") for word in command], clinfit)


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_the_help_has_every_option_of_the_function(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert main([*command, "--help"]) == 0
    words = capsys.readouterr().out.split()
    for name in inspect.signature(function_of(command)).parameters:
        assert {f"--{name.rstrip('_').replace('_', '-')}", name.upper()} & set(words), name


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_a_misspelt_keyword_suggests_the_right_one(command):
    *_, name = inspect.signature(function_of(command)).parameters
    with pytest.raises(clinfit.ClinfitError, match=f"Did you mean `{name}`"):
        function_of(command)(**{name + name[-1]: 1})


def test_no_help_imports_a_heavy_library():
    script = f"""
import sys
from clinfit.cli import main
for command in {COMMANDS}:
    main([*command, "--help"])
sys.exit(" ".join(set(sys.modules) & {{"numpy", "polars", "numba", "scipy", "lark", "matplotlib"}}) or None)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr == ""
