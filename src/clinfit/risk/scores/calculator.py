"""`clinfit.risk.calculator`. Each score travels as data, which a few lines of script interpret."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from clinfit.graph import Node
from clinfit.graph.node import FUNCTIONS
from clinfit.graph.traversal import rewrite
from clinfit.pages.page import Page
from clinfit.risk.formatting import exact_percent, fixed
from clinfit.risk.regression.intervals import normal_quantile
from clinfit.risk.scores.centring import centring_doubt
from clinfit.risk.scores.equation import Equation
from clinfit.risk.scores.findings import PublishedFindings
from clinfit.risk.scores.naming import names_of
from clinfit.risk.scores.options import CalculatorOptions, HoldsScore, ScoreSource
from clinfit.risk.scores.pages.faults import faults_as_built
from clinfit.risk.scores.seen_values import SeenValues
from clinfit.risk.scores.storage import as_score
from clinfit.support.errors import ClinfitError, did_you_mean
from clinfit.support.options import items, takes
from clinfit.support.text import percent
from clinfit.tables.factors import fold

_ANY_OTHER = "(any other)"
_NOT_IN_THE_SCRIPT = {"normal_cdf", "log_normal_cdf", "probit"}
_AGE = re.compile(r"age(?![a-z])[\W_]*(y|yrs?|years)?\W*", re.IGNORECASE)
_OLDEST = 125
_NOT_YES_OR_NO = ("sex", "gender")  # though they are coded 0 and 1


class _FormField(NamedTuple):
    """One control serves every score that reads the variable: a list of choices, or a box for a number."""

    name: str
    label: str
    choices: Mapping[str, str]  # what is shown, by value
    range: str = ""
    least: float = -math.inf  # beyond these, a number is taken for a slip and gives no risk
    most: float = math.inf


class _Card(NamedTuple):
    heading: str
    ratio: str
    about: str
    cautions: list[str]


@takes(CalculatorOptions)
def calculator(options: CalculatorOptions) -> str:
    """Returns the page's HTML."""
    given = options.scores
    sources = list(given) if isinstance(given, Sequence) and not isinstance(given, str) else [given]
    if not sources:
        raise ClinfitError("A calculator needs at least one score.")
    scores = [as_score(source) for source in sources]
    equations = [_for_the_script(score.equation).to_dict() for score in scores]
    headings = list(dict.fromkeys(items(options.names))) or _headings(sources, scores)
    if len(headings) != len(scores):
        raise ClinfitError(f"names must hold a different name for each score: {len(scores)}, not {len(headings)}.")
    context = {
        "fields": _fields(scores, options.labels),
        "cards": list(map(_card, headings, scores)),
        "data": {"z": normal_quantile(options.level), "equations": equations},
        "level": exact_percent(options.level),
    }
    page = Page(options.title, template="calculator.html", context=context)
    if options.out is not None:
        page.save(options.out)
    return page.html()


def _for_the_script(equation: Equation) -> Equation:
    """The same equation, with the functions that JavaScript lacks written out in arithmetic."""

    def written_out(node: Node) -> Node | None:
        if node.op not in _NOT_IN_THE_SCRIPT:
            return None
        expansion = FUNCTIONS[node.op].expansion
        assert expansion is not None
        return expansion(*rewrite(node.args, written_out))

    design = equation.design
    offset, *nodes = rewrite([design.offset, *design.nodes], written_out)
    guards = dict(zip(design.guards, rewrite(list(design.guards.values()), written_out), strict=True))
    return replace(equation, design=replace(design, nodes=nodes, offset=offset, guards=guards))


def _headings(sources: list[ScoreSource], scores: list[HoldsScore]) -> list[str]:
    """Each score's event and, where that does not tell them apart, its file or its position."""
    events = [f"Risk of {score.details.event}" for score in scores]
    marked = zip(events, names_of(sources), strict=True)
    return [f"{event} ({mark})" if events.count(event) > 1 else event for event, mark in marked]


def _fields(scores: list[HoldsScore], labels: str | Mapping[str, str] | None) -> list[_FormField]:
    """`labels` names a variable by `race`, and one of its choices by `race:1`."""
    if not isinstance(labels, Mapping):
        pairs = (entry.partition("=") for entry in items(labels))
        labels = {name.strip(): label.strip() or name for name, _, label in pairs}
    seen: dict[str, list[SeenValues]] = {}
    for score in scores:
        for name, predictor in score.equation.predictors.items():
            seen.setdefault(name, []).append(predictor)
    fields = [_field(name, labels, predictors) for name, predictors in seen.items()]
    known = [*seen, *(f"{field.name}:{value}" for field in fields for value in field.choices)]
    for name in labels.keys() - known:
        raise ClinfitError(f"labels names `{name}`, which no score uses.{did_you_mean(name, known)}")
    return fields


def _field(name: str, labels: Mapping[str, str], predictors: list[SeenValues]) -> _FormField:
    levels = list(dict.fromkeys(level for predictor in predictors for level in predictor.levels or ()))
    ends = sorted({end for predictor in predictors for end in (predictor.low, predictor.high) if end is not None})
    is_number = any(predictor.levels is None for predictor in predictors)
    if is_number and not all(level.lstrip("-").replace(".", "", 1).isdigit() for level in levels):
        raise ClinfitError(f"`{name}` is a number in one score and text in another, so they cannot share a page.")
    if stated := [fold(level) for each in predictors if not each.has_others for level in each.levels or ()]:
        for level in [level for level in levels if fold(level) not in stated][:1]:
            raise ClinfitError(
                f"One score asks whether `{name}` is `{level}`, which is none of another's categories. "
                "Spell them alike, or list every category with `risk define --values`."
            )
    if all(predictor.has_others for predictor in predictors):
        levels.append(_ANY_OTHER)
    is_two_valued = all(predictor.two_valued for predictor in predictors if predictor.is_stated)
    if not levels and is_two_valued and ends in ([0, 1], [1, 2]):
        levels = [f"{end:g}" for end in ends]
    if levels:
        words = (
            {"0": "No", "1": "Yes"} if sorted(levels) == ["0", "1"] and name.casefold() not in _NOT_YES_OR_NO else {}
        )
        choices = {level: labels.get(f"{name}:{level}", words.get(level, level)) for level in levels}
        return _FormField(name, labels.get(name, name), choices)
    shown = f"{ends[0]:g} to {ends[-1]:g}" if ends else ""
    return _FormField(name, labels.get(name, name), {}, shown, *_believable(name, ends))


def _believable(name: str, ends: list[float]) -> tuple[float, float]:
    """The limits of a believable value: the data's range widened by its own width, and as positive as they are."""
    least, most = (2 * ends[0] - ends[-1], 2 * ends[-1] - ends[0]) if ends else (-math.inf, math.inf)
    if ends and ends[0] >= 0:
        least = max(least, 0)
    if _AGE.fullmatch(name) and all(0 <= end <= _OLDEST for end in ends):
        return max(least, 0), min(most, _OLDEST)
    return least, most


def _card(heading: str, score: HoldsScore) -> _Card:
    findings, ratio = score.details, score.equation.scale.ratio.capitalize()
    if isinstance(findings, PublishedFindings):
        cautions = ["It has not been validated here.", centring_doubt(findings, score.equation).replace("`", "")]
        return _Card(heading, ratio, "A published equation, which gives no interval.", list(filter(None, cautions)))
    risk = findings.events / findings.rows if findings.observed_risk is None else findings.observed_risk
    verb = "Updated on" if findings.updated else "Built from"
    about = f"{verb} {findings.patients or findings.rows:,} patients, whose overall risk was {percent(risk)}."
    if findings.corrected:
        about += f" C statistic {fixed(findings.corrected.c, 2)} after correction."
    else:
        about += f" C statistic {fixed(findings.apparent.c, 2)}, not validated."
    return _Card(heading, ratio, about, [fault.sentence.replace("`", "") for fault in faults_as_built(findings)])
