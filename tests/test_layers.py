"""Imports point down the layers and never go round in a circle, however they are made."""

import ast
import re
from collections import defaultdict
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import clinfit

SOURCE = Path(clinfit.__file__).parent

# From the top down, in each folder that has layers. Those on one line do not import each other.
LAYERS = {
    "clinfit": [
        "__main__",
        "cli",
        "population noncompartmental network risk inspection examples",
        "engine nmtran",
        "records",
        "loading",
        "language",
        "graph",
        "pages",
        "tables",
        "support",
    ],
    "clinfit.engine": ["inference", "density", "model", "kinetics", "compiler"],
    "clinfit.engine.model": [
        "defaults labels",
        "population",
        "guesses",
        "observations",
        "reading",
        "covariances orders priors centring centred_effects",
        "model",
        "latents responses",
        "parameters scope",
        "outline",
        "families history",
    ],
    "clinfit.population": [
        "build study",
        "fit table",
        "regimens",
        "check contrast dose",
        "conditional exposure predict simulate",
        "fitted",
    ],
}


def module_of(path):
    return ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")


FILES = sorted([*SOURCE.rglob("*.py"), *SOURCE.rglob("*.pyi")])
MODULES = set(map(module_of, FILES))


def names_in(source, package):
    """Every dotted name that the source imports: at the top, in a function, for types alone, or in a string."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{parent}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and re.fullmatch(r"clinfit\.[\w.]+(:\w+)?", str(node.value)):
            yield node.value.partition(":")[0]


def holder_of(name):
    while name and name not in MODULES:
        name = name.rpartition(".")[0]
    return name


@cache
def imports():
    found = defaultdict(set)
    for path in FILES:
        names = names_in(path.read_text(encoding="utf-8"), module_of(path.with_name("__init__.py")))
        found[module_of(path)] |= set(map(holder_of, names)) - {"", module_of(path)}
    return found


def points_up(importer, imported):
    if imported == "clinfit":  # the public names, which lead to every feature
        return not importer.startswith("clinfit.cli")
    for folder, layers in LAYERS.items():
        if importer.startswith(f"{folder}.") and imported.startswith(f"{folder}."):
            depth = {name: place for place, names in enumerate(layers) for name in names.split()}
            upper, lower = (name.removeprefix(f"{folder}.").partition(".")[0] for name in (importer, imported))
            if upper != lower and depth[upper] >= depth[lower]:
                return True
    return False


def test_imports_point_down():
    assert not [(upper, lower) for upper, lowers in imports().items() for lower in lowers if points_up(upper, lower)]


def test_no_import_goes_round_in_a_circle():
    assert set(TopologicalSorter(imports()).static_order()) == MODULES


def test_only_population_models_use_the_engine():
    users = {upper.split(".")[1] for upper, lowers in imports().items() if "clinfit.engine" in " ".join(lowers)}
    assert users == {"engine", "population"}


def test_no_class_name_is_used_twice():
    homes = defaultdict(list)
    for path in FILES:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(module_of(path))
    assert not {name: modules for name, modules in homes.items() if len(modules) > 1}


@pytest.mark.parametrize(
    "source",
    [
        "import clinfit.cli.fit",
        "def later():\n    from clinfit.cli import fit",
        "if TYPE_CHECKING:\n    from clinfit.cli.fit import fit",
        "from ..cli import fit",
        "import_module('clinfit.cli.fit')",
        "app.command('clinfit.cli.fit:fit')",
    ],
)
def test_an_upward_import_is_seen_however_it_is_made(source):
    assert "clinfit.cli.fit" in map(holder_of, names_in(source, "clinfit.tables"))
    assert points_up("clinfit.tables.table", "clinfit.cli.fit")
