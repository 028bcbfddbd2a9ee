"""Terms as the text of the model language."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable

from clinfit.graph.traversal import in_order
from clinfit.nmtran.names import unused_name
from clinfit.nmtran.terms import COMPARISONS, CodeTerm

_ATOM = 9
_PRECEDENCE = {
    "or": 1,
    "and": 2,
    "not": 3,
    **dict.fromkeys(COMPARISONS, 4),
    "+": 5,
    "-": 5,
    "*": 6,
    "/": 6,
    "neg": 7,
    "^": 8,
}
_TIGHT = ("*", "/", "^")


def number_text(value: float) -> str:
    """The shortest text for the number, to the 15 digits that any double keeps."""
    return f"{value:.15g}" if float(f"{value:.15g}") == value else repr(float(value))


class Printer:
    """Names the variables that the roots need. `left_behind` gives what a variable carries to the next record."""

    def __init__(self, roots: Iterable[CodeTerm], left_behind: Callable[[str], CodeTerm], taken: Iterable[str]) -> None:
        self._left_behind = left_behind
        self.terms = in_order(roots, lambda part: [left_behind(part.detail)] if part.op == "previous" else part.args)
        for part in self.terms:
            if part.op == "refusal":
                raise part.detail
        self.symbols = {part.detail for part in self.terms if part.op == "symbol"}
        self._named = sorted((part for part in self.terms if part.op == "named"), key=lambda part: part.detail[1])
        self._names = self._versions(set(taken))

    def _versions(self, taken: set[str]) -> dict[CodeTerm, str]:
        """A variable's last value has its name, and the earlier ones are numbered."""
        versions, names = defaultdict(list), {}
        for part in sorted(self._named, key=lambda part: (part.detail[1], len(in_order([part], lambda x: x.args)))):
            versions[part.detail[0]].append(part)
        for variable, (*earlier, last) in versions.items():
            name = re.sub(r"\W+", "_", variable).strip("_")
            names[last] = name if name == variable and name not in self.symbols else unused_name(name, taken)
            names |= {part: unused_name(f"{name}_{n}", taken) for n, part in enumerate(earlier, 1)}
        return names

    def definitions(self) -> list[str]:
        is_named = self._names.__contains__
        ordered = [part for part in in_order(self._named, lambda part: part.args) if is_named(part)]
        return [f"{self._names[part]} = {self._defined(part)}" for part in ordered]

    def _defined(self, part: CodeTerm) -> str:
        if part.bare.op == "first":
            return f"previous({self._names[part]}, first={self.text(part.bare.args[0])})"
        return self.text(part.bare)

    def text(self, part: CodeTerm) -> str:
        op, args = part.op, part.args
        if op == "number":
            return number_text(part.detail)
        if op in ("symbol", "named"):
            return self._names.get(part) or part.detail
        if op == "previous":
            return f"previous({self.text(self._left_behind(part.detail))})"
        if op == "keyword":
            return f"{part.detail}={self.text(args[0])}"
        if op not in _PRECEDENCE:
            return f"{op}({', '.join(map(self.text, args))})"
        level = _PRECEDENCE[op]
        if op in ("neg", "not"):
            return f"-{self._within(args[0], level + 1)}" if op == "neg" else f"not {self._within(args[0], _ATOM)}"
        left = self._within(args[0], level + (op == "^" or op in COMPARISONS))
        right = self._within(args[1], level + (op not in ("and", "or")))
        return f"{left}{op}{right}" if op in _TIGHT else f"{left} {op} {right}"

    def _within(self, part: CodeTerm, level: int) -> str:
        own = _PRECEDENCE["neg"] if part.op == "number" and part.detail < 0 else _PRECEDENCE.get(part.op, _ATOM)
        return self.text(part) if own >= level else f"({self.text(part)})"
