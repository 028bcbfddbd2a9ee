"""A variable's distribution in some patients, or under an intervention. It is trusted if the network is."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from clinfit.network.findings import Findings, Margin
from clinfit.network.inference.probabilities import coded_rows
from clinfit.network.phrases import ASSUMPTIONS, WEAK_EDGES, WIDTH, never_seen, span, tone_of_answer
from clinfit.network.queries.distributions import distributions, ranges
from clinfit.network.queries.effects import CausalEffect, Contrast, causal_effects
from clinfit.network.queries.relations import may_act
from clinfit.network.variables import Variable, position_of
from clinfit.pages.page import Page, Terminal
from clinfit.pages.result import Result
from clinfit.support.errors import ClinfitError

_RANGE = (
    "A range of probabilities spans the graphs and tables that fit the data equally well. "
    "It may be wider still, and it leaves out sampling error."
)


class _Answer(NamedTuple):
    event: str
    do: str
    level: str
    value: float  # NaN unless all best graphs agree on it
    lower: float
    upper: float

    def record(self, value_name: str) -> dict[str, Any]:
        return {value_name if name == "value" else name: item for name, item in self._asdict().items()}


class EffectOptions(NamedTuple):
    reference: object
    level: float
    seed: int
    margin_of: Callable[[Sequence[int]], Margin]


@dataclass(frozen=True, repr=False)
class Probabilities(Result):
    """The distribution of `target`, as one number where the best graphs agree, and otherwise as a range."""

    _findings: Findings
    target: str
    _rows: tuple[_Answer, ...]
    _differences: tuple[_Answer, ...]  # from setting a variable to each level instead of the reference
    _effects: Mapping[str, CausalEffect]  # by `X=level`
    _heading: str  # of the effects
    _remarks: tuple[str, ...]

    @property
    def doubts(self) -> list[str]:
        return self._findings.doubts

    @property
    def cautions(self) -> list[str]:
        lines = [*self.doubts, *self._remarks]
        if any(math.isnan(row.value) for row in (*self._rows, *self._differences)):
            lines.append(_RANGE)
        lines += never_seen(self._findings)
        return [*lines, ASSUMPTIONS] if self._rows[0].do else lines

    def __getitem__(self, level: object) -> float:
        """The probability of a level, where there is one such number."""
        if self._differences:
            raise ClinfitError("There is a probability for each intervention. Read them from `frame()`.")
        row = self._rows[Variable(self.target, tuple(row.level for row in self._rows)).code_of(level)]
        if math.isnan(row.value):
            raise ClinfitError(f"The data leave {row.event} open: {span(row.lower, row.upper)}.")
        return row.value

    def frame(self) -> pl.DataFrame:
        """A row for each probability. One that the best graphs disagree on is null, between `lower` and `upper`."""
        return pl.DataFrame([row.record("probability") for row in self._rows]).fill_nan(None)

    def effects(self) -> pl.DataFrame:
        """A row for each level's effect on the chance of the target's last level. An estimate that is open is null."""
        if not self._effects:
            raise ClinfitError(" ".join(self._remarks) or "Effects need a name alone as `do`.")
        return pl.DataFrame([{"do": name, **vars(each)} for name, each in self._effects.items()]).fill_nan(None)

    def _document(self) -> dict[str, Any]:
        return {
            "target": self.target,
            "effects": self._effects,
            "probabilities": [row.record("probability") for row in self._rows],
            "differences": [row.record("difference") for row in self._differences],
            "cautions": self.cautions,
        }

    def _page(self, full: bool) -> Page:
        is_open = any(math.isnan(row.value) for row in (*self._rows, *self._differences))
        has_open_effect = any(math.isnan(each.estimate) for each in self._effects.values())
        tone = tone_of_answer(self._findings, is_open or has_open_effect or bool(self._remarks))
        title = f"Distribution of {self.target}"
        page = Page(title, "", tone, self.cautions, terminal=Terminal(bullet="- ", width=WIDTH))
        effects = [
            [f"do({name})", *("open" if math.isnan(x) else f"{x:+z.3f}" for x in vars(each).values())]
            for name, each in self._effects.items()
        ]
        page.section("Effects").table(["", "effect", "lower", "upper"], effects, caption=self._heading)
        if has_open_effect:
            page.sections[-1].paragraph("An open effect has no one estimate, since the data fit several equally well.")
        rows = [[row.event, span(row.lower, row.upper)] for row in self._rows]
        caption = "As the best graphs' own tables have it:" if self._differences else ""
        page.section("Probabilities").table(["", "probability"], rows, caption=caption)
        if self._rows[0].do:
            page.sections[-1].paragraph("do(...) means that the level is imposed on every patient, as in a trial.")
        return page


def probabilities(
    findings: Findings, target: str, given: Mapping[str, object], do: Mapping[str, object], options: EffectOptions
) -> Probabilities:
    node = position_of(target, findings.names)
    _check_question(findings.names, target, given, do)
    seen = _coded(findings, given)
    fixed = _coded(findings, {name: label for name, label in do.items() if label is not None})
    varied = [position_of(name, findings.names) for name, label in do.items() if label is None]
    rows = coded_rows(findings.levels, varied, seen | fixed)
    answers = distributions(findings, node, rows, [*fixed, *varied])
    actions = [findings.written([(other, row[other]) for other in (*fixed, *varied)]) for row in rows]
    evidence = findings.written(seen.items())
    if np.isnan(answers).all(axis=0).any():
        raise ClinfitError(f"The network gives {evidence} no probability, so nothing can be said of such a patient.")
    variable = findings.variables[node]
    found = tuple(_answers(variable, answers, actions, evidence))
    if options.reference is not None and not varied:
        raise ClinfitError("--reference is a level of the variable that --do names alone.")
    reference = 0 if options.reference is None else findings.variables[varied[0]].code_of(options.reference)
    others = [place for place in range(len(actions)) if place != reference]
    contrasts = answers[:, others] - answers[:, [reference]]
    differences = tuple(
        row._replace(event=f"{row.event} against do({actions[reference]})")
        for row in _answers(variable, contrasts, [actions[place] for place in others], evidence)
    )
    remarks = [
        f"No best graph has a path from {findings.names[cause]} to {variable.name}, so in their tables it changes "
        f"nothing. {WEAK_EDGES}"
        for cause in (*fixed, *varied)
        if not findings.knowledge.precedes[node, cause] and not any(may_act(findings, cause, node))
    ]
    effects = {}
    for cause in varied:
        try:
            if fixed:
                raise ClinfitError("other variables are set too")
            contrast = Contrast(cause, reference, node, seen, options.level, options.seed)
            estimated, gaps = causal_effects(findings, contrast, options.margin_of)
            remarks += gaps
            effects = {actions[place]: estimated[place] for place in others}
        except ClinfitError as reason:
            remarks.append(f"The effect of {findings.names[cause]} is not estimated: {str(reason).rstrip('.')}.")
    event = " | ".join(filter(None, [f"{variable.name}={variable.levels[-1]}", evidence]))
    heading = f"Effect on P({event}) against do({actions[reference]}), with a {100 * options.level:g}% interval:"
    return Probabilities(findings, variable.name, found, differences, effects, heading, tuple(remarks))


def _check_question(names: list[str], target: str, given: Mapping[str, object], do: Mapping[str, object]) -> None:
    nodes = [position_of(name, names) for name in (target, *given, *do)]
    if repeated := [node for node in nodes if nodes.count(node) > 1]:
        raise ClinfitError(f"`{names[repeated[0]]}` can be only one of the target, given, and set by intervention.")
    if len(varied := [name for name, label in do.items() if label is None]) > 1:
        raise ClinfitError(f"Give a level for all but one of the variables set, as in {varied[0]}=LEVEL.")


def _answers(target: Variable, answers: np.ndarray, actions: list[str], evidence: str) -> Iterator[_Answer]:
    for action, ends in zip(actions, ranges(answers).transpose(1, 2, 0).tolist(), strict=True):
        condition = ", ".join(filter(None, [action and f"do({action})", evidence]))
        for label, numbers in zip(target.levels, ends, strict=True):
            event = f"P({target.name}={label} | {condition})" if condition else f"P({target.name}={label})"
            yield _Answer(event, action, label, *numbers)


def _coded(findings: Findings, labels: Mapping[str, object]) -> dict[int, int]:
    nodes = [position_of(name, findings.names) for name in labels]
    return {node: findings.variables[node].code_of(label) for node, label in zip(nodes, labels.values(), strict=True)}
