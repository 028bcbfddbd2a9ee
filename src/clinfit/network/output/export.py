"""A network in other programs' formats."""

import json
import re
import unicodedata
from collections.abc import Iterable
from itertools import product

from clinfit.network.findings import Findings
from clinfit.network.graphs import split_tables
from clinfit.support.messages import note

_BIF_KEYWORDS = {"network", "variable", "probability", "property", "type", "discrete", "default", "table"}
_BIF_SPELLINGS = {"<=": "le_", ">=": "ge_", "<": "lt_", ">": "gt_", "+": "_plus", "đ": "d", "Đ": "D"}
_ONE_OF_SEVERAL = (
    "BIF holds one graph and one set of tables. Others fit the data equally well, "
    "so do not read causes or unidentified probabilities from it."
)


def bif(findings: Findings) -> str:
    """The first of the best graphs, with its tables. Names that BIF cannot spell are given in comments."""
    model, variables = findings.models[0], findings.variables
    names = _bif_words(findings.names, "variable", numbers=False)
    labels = [_bif_words(variable.levels, "level", numbers=True) for variable in variables]
    lines = ['network "clinfit" {', "}"]
    if len(findings.models) > 1 or findings.classes[0].undecided or len(model.solutions) > 1:
        note(_ONE_OF_SEVERAL)
        lines.append(f"// {_ONE_OF_SEVERAL}")
    nodes = [node for node, levels in enumerate(labels) if len(levels) > 1]
    for node, variable in enumerate(variables):
        original = json.dumps({variable.name: variable.levels}, ensure_ascii=False)
        if node not in nodes:
            lines.append(f"// Left out, since a variable needs two levels: {original}")
            continue
        if (names[node], *labels[node]) != (variable.name, *variable.levels):
            lines.append(f"// In the data: {original}")
        levels = f"  type discrete [ {len(labels[node])} ] {{ {', '.join(labels[node])} }};"
        lines += [f"variable {names[node]} {{", levels, "}"]
    tables = split_tables(model.graph, findings.levels, model.solutions[0])
    for node in nodes:
        parents = model.graph[node]
        condition = f" | {', '.join(names[parent] for parent in parents)}" if parents else ""
        lines.append(f"probability ( {names[node]}{condition} ) {{")
        for given, row in zip(product(*(labels[parent] for parent in parents)), tables[node], strict=True):
            start = f"({', '.join(given)})" if parents else "table"
            lines.append(f"  {start} {', '.join(f'{value:.15f}' for value in row)};")
        lines.append("}")
    return "\n".join(lines) + "\n"


def dot(findings: Findings) -> str:
    """What the tied graphs agree on: an undecided direction has no arrowhead, and an edge in only some is dashed."""
    names = ['"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"' for name in findings.names]
    statements = ["node [shape=box, style=rounded]", *names]
    for link in findings.links:
        looks = [] if link.directed else ["dir=none"]
        if not link.in_all:
            looks.append("style=dashed")
        statements.append(f"{names[link.first]} -> {names[link.second]}" + (f" [{', '.join(looks)}]" if looks else ""))
    return "\n".join(["digraph network {", *(f"  {line};" for line in statements), "}\n"])


def _bif_words(texts: Iterable[str], stand_in: str, numbers: bool) -> list[str]:
    """Distinct ASCII identifiers, or whole numbers where those are allowed."""
    words: list[str] = []
    for position, text in enumerate(texts, 1):
        spelled = re.sub("<=|>=|[<>+đĐ]", lambda mark: _BIF_SPELLINGS[mark[0]], re.sub(r"^-(?=\d)", "minus_", text))
        word = re.sub(r"\W+", "_", unicodedata.normalize("NFKD", spelled).encode("ascii", "ignore").decode())
        if not word.strip("_"):
            word = f"{stand_in}_{position}"
        if word in _BIF_KEYWORDS or (word[0].isdigit() and not (numbers and word.isdigit())):
            word = f"_{word}"
        while word in words:
            word = f"_{word}"
        words.append(word)
    return words
