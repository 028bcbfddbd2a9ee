"""The categories of an ordered response, in their order, and the cutpoints between them."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from clinfit.engine.model.families.family import Family
from clinfit.engine.model.families.laws import Law, spelled_arguments
from clinfit.engine.model.families.links import IDENTITY, LINKS, Link
from clinfit.engine.model.families.ordinal import Ordinal
from clinfit.engine.model.outline import Outline
from clinfit.engine.model.parameters import Parameter, Role
from clinfit.engine.model.responses import MEASURED, Response, split_rows
from clinfit.engine.model.scope import ModelScope
from clinfit.graph import Node
from clinfit.graph.traversal import in_order
from clinfit.language import Coding, Expr, Statement
from clinfit.language.expressions import data_node, rows_where
from clinfit.records.records import numbers_or_zero, refuse_rows
from clinfit.tables import Table
from clinfit.tables.factors import label_of

MAX_CATEGORIES = 50

_WHOLE = re.compile(r"-?[0-9]+")
_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")


@dataclass(frozen=True)
class CategoryScale:
    labels: list[str]
    link: Link
    cuts: list[Parameter]

    def completed(self, response: Response) -> Response:
        """The response with these categories. Whole numbers stand for themselves, and other labels count from 1."""
        if response.transform is not MEASURED:
            raise response.source.left.error("An ordered response is a column as it stands.")
        values = list(map(int, self.labels)) if are_numbered(self.labels) else range(1, len(self.labels) + 1)
        categories = tuple(zip(values, self.labels, strict=True))

        def build(eta: Node, *cuts: Node) -> Ordinal:
            return Ordinal(eta, cuts, self.link, categories)

        family = Family(response.law.family.name, build, ("location", *(cut.name for cut in self.cuts)))
        return replace(response, law=Law(family, (*response.law.args, *(cut.symbol for cut in self.cuts))))


def are_numbered(labels: list[str]) -> bool:
    return all(map(_WHOLE.fullmatch, labels)) and sorted(labels, key=int) == labels


def ordinal_lines(outline: Outline) -> dict[str, Statement]:
    """The ordered responses, by the name of their cutpoints: `cut`, and then `cut2` and so on."""
    lines = [line for line in outline.responses if line.right.is_call("ordinal")]
    return {f"cut{number}" if number > 1 else "cut": line for number, line in enumerate(lines, 1)}


def scale_of(name: str, line: Statement, scope: ModelScope, coding: Coding, given: Collection[str]) -> CategoryScale:
    """An ordered response's categories and cutpoints. `given` names the values of a model that is only run."""
    if name in scope.declared:
        raise line.right.error(f"`{name}` is the name of this response's cutpoints. Give your own `{name}` another.")
    options, key = spelled_arguments(line.right), f"{name} of {line.left.label}"
    if scope.training:
        stated = options.get("levels")
        count = len({each for each in given if re.fullmatch(rf"{name}\[[0-9]+\]", each)})
        coding.levels[key] = _found_labels(line, scope, count) if stated is None else _stated_labels(stated)
    labels = coding.levels[key]
    if not 2 <= len(labels) <= MAX_CATEGORIES:
        raise line.left.error(f"An ordered response has 2 to {MAX_CATEGORIES} categories, and this has {len(labels)}.")
    link = options.get("link")
    if link is not None and not (link.text in LINKS and LINKS[link.text].is_for_chances and not link.args):
        raise link.error('The link is "logit" or "probit".')
    cuts = [Parameter(f"{name}[{k}]", Role.VALUE, line.right, name, aliases=(name,)) for k in range(1, len(labels))]
    return CategoryScale(labels, LINKS["logit" if link is None else link.text], cuts)


def _stated_labels(levels: Expr) -> list[str]:
    if levels.kind == ":" and all(_WHOLE.fullmatch(end.label) for end in levels.args):
        first, last = (int(end.label) for end in levels.args)
        return [str(value) for value in range(first, min(last, first + 10 * MAX_CATEGORIES) + 1)]
    labels = [arg.text if arg.kind == "string" else arg.label for arg in levels.args]
    is_plain = all(arg.kind == "string" or _NUMBER.fullmatch(arg.label) for arg in levels.args)
    if not (levels.is_call("c") and is_plain and len(set(labels)) == len(labels)):
        raise levels.error('List each level once, lowest first: `levels=c("none", "mild", "severe")` or `levels=0:4`.')
    return labels


def _found_labels(line: Statement, scope: ModelScope, given_cuts: int) -> list[str]:
    """The labels in the table, in order. If they do not suit the given cutpoints, the categories count from 1."""
    table, (left, condition) = scope.table, split_rows(line.left)
    column = next((table.find(name.text) for name in left.names()), None)
    labels = []
    if column is not None:
        rows = _may_be_observations(table, scope.has_state)
        if condition is not None:
            rows &= rows_where(data_node(condition, scope), table)
        labels = _labels_in(table, column, rows)
    if given_cuts and len(labels) != given_cuts + 1:
        return [str(value) for value in range(1, given_cuts + 2)]
    if column is None:
        advice = table.advice_on_missing(left.label) or " To simulate it, give its categories, as in `levels=0:4`."
        raise left.error(f"The response `{left.label}` is not a column.{advice}")
    if table.is_text(column) and not _is_deliberate(labels, table, column):
        labels = _by_number(labels) or _refuse_text(line, column, labels)
    if table.is_text(column) or not are_numbered(labels) or int(labels[-1]) - int(labels[0]) >= len(labels):
        scope.notes.append(f"The categories of `{column}` are, in order: {', '.join(labels)}.")
    return labels


def _labels_in(table: Table, column: str, rows: np.ndarray) -> list[str]:
    if table.is_text(column):
        factor = table.factor(column)
        return [factor.levels[code] for code in np.unique(factor.codes[rows]) if code >= 0]
    values = table.censored_numbers(column, lloq=0.0)[0][rows]  # other rows may hold another response's limits
    return list(map(label_of, np.unique(values[~np.isnan(values)])))


def _refuse_text(line: Statement, column: str, labels: list[str]) -> NoReturn:
    example = ", ".join(f'"{label}"' for label in labels[:MAX_CATEGORIES])
    raise line.right.error(
        f"`{column}` holds text, which has no order of its own. List the levels from the lowest to the highest, "
        f"as in `ordinal({line.right.args[0].span.text}, levels=c({example}))`."
    )


def _by_number(labels: list[str]) -> list[str]:
    """The labels in order, if they differ only in a number, as `grade 9` and `grade 10` do; else none."""
    matches = [match for label in labels if (match := re.fullmatch(r"([^0-9-]*)([0-9]+)([^0-9]*)", label))]
    if len(matches) < len(labels) or len({(match[1], match[3]) for match in matches}) > 1:
        return []
    return [match[0] for match in sorted(matches, key=lambda match: int(match[2]))]


def _is_deliberate(labels: list[str], table: Table, column: str) -> bool:
    """Whether the source gives codes, or an order other than the alphabetical one that a frame has by default."""
    meaning = table.meaning(column)
    return bool(meaning.labels or (meaning.order and labels not in (sorted(labels), sorted(labels, key=str.casefold))))


def _may_be_observations(table: Table, has_records: bool) -> np.ndarray:
    is_idle = (numbers_or_zero(table, "EVID") != 0) | (numbers_or_zero(table, "MDV") != 0)
    return ~(is_idle | (numbers_or_zero(table, "AMT") > 0)) if has_records else ~is_idle


def category_values(response: Response, table: Table, has_records: bool) -> np.ndarray:
    """Each row's category as its value, where categories count from 1; NaN where the row has none."""
    factor, categories = table.factor(response.column), response.law.distribution.categories
    by_code = np.full(len(factor.levels) + 1, np.nan)
    for value, label in categories:
        if (code := factor.code_of(label)) is not None:
            by_code[code] = value
    values = by_code[factor.codes]
    is_own = rows_where(response.rows, table) & _may_be_observations(table, has_records)
    known = ", ".join(label for _, label in categories)
    is_unknown = is_own & np.isnan(values) & (factor.codes >= 0)
    refuse_rows(table, is_unknown, response.column, f"this is not one of the model's categories, which are {known}.")
    return values


def absorbed_intercepts(outline: Outline, given: Collection[str]) -> set[str]:
    """The predictors whose intercepts the cutpoints stand for: those added into an `eta`, and used in no other way."""
    lines = list(ordinal_lines(outline).values())
    added = {name for line in lines for name in _added(spelled_arguments(line.right)["location"], outline)}
    others = [line for line in outline.responses if line not in lines]
    others += [*outline.slopes.values(), *outline.of_compartments.values()]
    rights = {name: line.right for name, line in outline.definitions.items()}
    rights |= {name: line.right for name, (_, line) in outline.predictors.items()}
    used = in_order(
        (name.text for line in others for name in line.right.names()),
        lambda name: [inner.text for inner in rights[name].names()] if name in rights else [],
    )
    named = {*given, *(target.text for line in outline.settings for target in line.left.args)}
    return {name for name in added - {*used, *named} if outline.predictors[name][0] is IDENTITY}


def _added(expr: Expr, outline: Outline) -> Iterator[str]:
    if expr.kind in ("+", "-", "neg", "brackets"):
        for arg in expr.args:
            yield from _added(arg, outline)
    elif expr.kind == "name" and expr.text in outline.definitions:
        yield from _added(outline.definitions[expr.text].right, outline)
    elif expr.kind == "name" and expr.text in outline.predictors:
        yield expr.text
