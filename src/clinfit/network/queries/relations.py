"""Whether one variable acts on another directly, indirectly or not at all, in the best graphs and their rivals."""

from dataclasses import dataclass
from typing import Any

from clinfit.network.equivalence import EquivalenceClass
from clinfit.network.findings import Findings
from clinfit.network.graphs import ancestors, graph_of
from clinfit.network.phrases import ASSUMPTIONS, WEAK_EDGES, WIDTH, tone_of_answer
from clinfit.network.queries.distributions import members_near
from clinfit.network.variables import position_of
from clinfit.pages.page import Page, Terminal
from clinfit.pages.result import Result
from clinfit.support.errors import ClinfitError

_RELATIONS = {
    (True, True): "directly and indirectly",
    (True, False): "directly",
    (False, True): "indirectly",
    (False, False): "not at all",
}


@dataclass(frozen=True, repr=False)
class Relation(Result):
    """How `cause` acts on `target`: "directly", "indirectly", "directly and indirectly" or "not at all"."""

    _findings: Findings
    cause: str
    target: str
    in_tied: tuple[str, ...]
    in_rivals: tuple[str, ...]  # the further answers that close rivals give

    @property
    def doubts(self) -> list[str]:
        return self._findings.doubts

    @property
    def answer(self) -> str:
        return self.in_tied[0] if len(self.in_tied) == 1 else "undecided"

    def _document(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("cause", "target", "in_tied", "in_rivals", "answer")}

    def _page(self, full: bool) -> Page:
        if self.answer == "undecided":
            verdict = f"Undecided. In graphs that tie, {self.cause} acts on {self.target} {_ways(self.in_tied)}."
        elif self.answer == "not at all":
            verdict = f"No best graph has a path from {self.cause} to {self.target}."
        else:
            verdict = f"{self.cause} acts on {self.target} {_ways(self.in_tied)} in every best graph."
        rivals = [f"In a close rival it acts {_ways(self.in_rivals)}."] if self.in_rivals else []
        cause, target = (position_of(name, self._findings.names) for name in (self.cause, self.target))
        if self._findings.knowledge.precedes[target, cause]:
            rivals.append(f"The order that was given puts {self.target} first.")
        elif self.answer != "directly and indirectly":
            rivals.append(f"{WEAK_EDGES} --do {self.cause} estimates the whole effect, with an interval.")
        tone = tone_of_answer(self._findings, self.answer == "undecided" or bool(self.in_rivals))
        reasons = [*self.doubts, *rivals, ASSUMPTIONS]
        return Page(f"How {self.cause} acts on {self.target}", verdict, tone, reasons, terminal=Terminal(width=WIDTH))


def relation(findings: Findings, cause: str, target: str) -> Relation:
    first, second = position_of(cause, findings.names), position_of(target, findings.names)
    if first == second:
        raise ClinfitError(f"The cause and the target are both `{findings.names[first]}`.")
    tied = {way for members in findings.tied for way in relations(members, first, second)}
    rivals = {way for place in findings.rivals for way in relations(findings.classes[place], first, second)}
    names = findings.names
    return Relation(findings, names[first], names[second], tuple(sorted(tied)), tuple(sorted(rivals - tied)))


def relations(members: EquivalenceClass, cause: int, effect: int) -> set[str]:
    """How the cause acts on the effect, in the graphs of one class."""
    size = len(members.graph)
    edges = [*members.directed, *members.undecided, *((b, a) for a, b in members.undecided)]
    upstream = ancestors(graph_of(size, edges), effect) | {effect}
    downstream = ancestors(graph_of(size, ((b, a) for a, b in edges)), cause) | {cause}
    return {
        _RELATIONS[cause in graph[effect], any(cause in ancestors(graph, parent) for parent in graph[effect])]
        for graph in members_near(members, upstream & downstream)
    }


def may_act(findings: Findings, cause: int, effect: int) -> set[bool]:
    """Whether a path leads from the cause to the effect: one answer, or both if the best graphs differ."""
    return {way != _RELATIONS[False, False] for members in findings.tied for way in relations(members, cause, effect)}


def _ways(answers: tuple[str, ...]) -> str:
    return ", or ".join(f"only {answer}" if answer in ("directly", "indirectly") else answer for answer in answers)
