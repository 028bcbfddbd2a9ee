"""Imports point down the layers."""

import ast
from pathlib import Path

import clinfit

LAYERS = "cli api report network risk analysis inference model kinetics compiler language graph tables".split()  # noqa: SIM905
ENGINE = LAYERS[LAYERS.index("analysis") : LAYERS.index("compiler") + 1]
SOURCE = Path(clinfit.__file__).parent


def imported_layers(path):
    """Leaves out imports made only for type checking."""
    tree = ast.parse(path.read_text(encoding="utf-8"))
    statements = [
        node for node in tree.body if not (isinstance(node, ast.If) and "TYPE_CHECKING" in ast.dump(node.test))
    ]
    for node in (inner for statement in statements for inner in ast.walk(statement)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [(prefix + alias.name).split(".") for alias in node.names]
            yield from (name[1] for name in names if name[0] == "clinfit" and name[1:] and name[1] in LAYERS)


def test_imports_point_down():
    wrong = []
    for path in SOURCE.rglob("*.py"):
        layer = path.relative_to(SOURCE).parts[0]
        allowed = LAYERS[LAYERS.index(layer) :] if layer in LAYERS else ["cli"] * (layer == "__main__.py")
        if layer in ("network", "risk"):
            allowed = [name for name in allowed if name not in ENGINE]
        wrong += [f"{path.relative_to(SOURCE)} imports {name}" for name in imported_layers(path) if name not in allowed]
    assert not wrong
