"""Every command is one public function, and its help is complete and light."""

import inspect
import re
import subprocess
import sys
from functools import reduce

import pytest
from repository import DOCS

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
def test_the_help_loses_no_character_to_markdown(command, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    main([*command, "--help"])
    printed = " ".join(re.sub("[│|]", "", capsys.readouterr().out).split())
    for line in function_of(command).__doc__.split("\n\n")[-1].strip().splitlines():
        assert line.partition(": ")[2].replace("`", "") in printed


def test_the_manual_has_every_command_and_names_no_option_that_is_not_there(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    for command in COMMANDS:
        main([*command, "--help"])
    flag = re.compile(r"(?<![\w-])--[a-z][\w-]*")
    offered = set(flag.findall(capsys.readouterr().out))
    of_other_programs = {"--help", "--nworkers", "--nthreads"}
    pages = [page for page in DOCS.glob("*.md") if page.stem not in ("speed", "validation")]  # those run benchmarks
    manual = "".join(page.read_text("utf-8") for page in pages)
    assert set(flag.findall(manual)) - of_other_programs <= offered
    python = (DOCS / "python.md").read_text("utf-8")
    assert [command for command in COMMANDS if f"`{function_of(command).__name__}(" not in python] == []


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
