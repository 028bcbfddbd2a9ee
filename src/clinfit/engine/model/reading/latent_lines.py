"""Reading the `latent` and `missing` lines."""

import math
from collections.abc import Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from clinfit.engine.model.families.family import FAMILIES, SCALE_PLACES
from clinfit.engine.model.families.laws import law_of, spelled_arguments
from clinfit.engine.model.families.links import IDENTITY, LINKS, Link
from clinfit.engine.model.latents import BY_ROW, Convert, Imputed, Latent, StandardEffect
from clinfit.engine.model.outline import Outline
from clinfit.engine.model.parameters import Block, Grouping
from clinfit.engine.model.responses import Response
from clinfit.engine.model.scope import ModelScope
from clinfit.graph import ONE, Node, substitute, symbols_in
from clinfit.graph.functions import add_up
from clinfit.language import Coding, Expr, Statement, columns_in
from clinfit.language.expressions import blank_rows, column, stand_in
from clinfit.records.records import refuse_rows, subjects_of
from clinfit.tables import Factor, Table

MOST_CLASSES = 16  # over all lines together; each is a pass over the rows

_DISCRETE = ("bernoulli", "categorical")
_SPELLINGS = {
    "latent": "Write `latent NAME ~ bernoulli(p) | ID`, or `categorical(1, w2, w3)` for more classes.",
    "missing": "Write `missing COLUMN ~ normal(mean, sd)`, with `| ID` after it if a subject has one value. "
    "The distribution may also be `lognormal`, `bernoulli` or `categorical`.",
}


def _parts(line: Statement) -> tuple[Expr, Expr | None]:
    """The distribution, and the grouping if there is one."""
    call, group = line.right.args if line.right.kind == "|" else (line.right, None)
    allowed = _DISCRETE if line.kind == "latent" else (*_DISCRETE, "normal", "lognormal")
    is_grouped = line.kind == "missing" if group is None else group.kind == "name"
    if not call.is_call(*allowed) or not is_grouped or any(arg.text in ("lower", "upper") for arg in call.args):
        raise line.right.error(_SPELLINGS[line.kind])
    return call, group


def _linked_arguments(call: Expr) -> list[tuple[Link, Expr]]:
    if call.text == "categorical":
        if len(weights := call.arguments()[0]) < 2:
            raise call.error("`categorical` takes a weight for each class, as in `categorical(1, w2, w3)`.")
        return [(LINKS["log"], weight) for weight in weights]
    links = {place: LINKS["log"] if place in SCALE_PLACES else IDENTITY for place in FAMILIES[call.text].arguments}
    arguments = spelled_arguments(call)
    return [(LINKS["logit"] if call.text == "bernoulli" else link, arguments[place]) for place, link in links.items()]


def declare_implied(outline: Outline, scope: ModelScope, coding: Coding) -> None:
    """Give a parameter's line to each argument that is just a new name, and a stand-in to each latent class."""
    for number, line in enumerate(outline.latents):
        call = _parts(line)[0]
        for link, name in _linked_arguments(call):
            if name.kind != "name" or outline.declares(name.text):
                continue
            if scope.training and name.text in scope.table.names:
                coding.known_scales.append(name.text)
            if name.text not in coding.known_scales:
                outline.predictors[name.text] = link, Statement("~", name, Expr("number", "1", (), name.span))
        if call.text == "categorical" and all(_is_implied(weight, outline) for weight in call.args):
            raise call.error("Only the weights' ratios count. Write 1 for the first, as in `categorical(1, w2, w3)`.")
        if line.kind == "latent":
            scope.declared[line.left.text] = stand_in(number, tuple(map(float, _own_labels(call))))


def _is_implied(name: Expr, outline: Outline) -> bool:
    """Whether it is a parameter of which the model says nothing more."""
    is_set = any(
        name.text == target.text for line in outline.settings if line.kind != "start" for target in line.left.args
    )
    return name.text in outline.predictors and outline.predictors[name.text][1].left is name and not is_set


def _own_labels(call: Expr) -> tuple[str, ...]:
    return ("0", "1") if call.text == "bernoulli" else tuple(str(k + 1) for k in range(len(call.args)))


class LatentLines:
    """The lines bound to a table, in which `scope` gets each subject's value on all of its rows."""

    def __init__(self, outline: Outline, scope: ModelScope, coding: Coding) -> None:
        self.lines, self.scope, self.coding = outline.latents, scope, coding
        self.columns = {line: scope.required_column(line.left) for line in self.lines if line.kind == "missing"}
        for line, name in self.columns.items():
            if list(self.columns.values()).count(name) > 1:
                raise line.left.error(f"`{name}` has two `missing` lines. Keep one.")
            if scope.training and not scope.table.frame[name].count():
                raise line.left.error(f"`{name}` has no values, so nothing tells of its blanks.")
            if (group := _parts(line)[1]) is not None:
                scope.table = _with_one_value(scope.table, name, scope.required_column(group))
        self.latents: list[Latent] = []
        self.imputed: list[Imputed] = []
        self._read: list[Latent | Imputed] = []  # as written
        self._codes: dict[Statement, np.ndarray] = {}  # each row's level of the line's grouping
        self._responses: set[str] = set()  # their columns
        self._meanings: dict[Node, Node] = {}

    def read(self, groupings: Sequence[Grouping]) -> list[Grouping]:
        """Read the distributions. Returns the groupings, with an effect added for each line."""
        by_name = {grouping.name: grouping for grouping in groupings}
        for line in sorted(self.lines, key=lambda line: _parts(line)[1] is None):
            call, group = _parts(line)
            grouping = self._grouping(group, list(by_name.values()))
            effect, name = StandardEffect.of(line, grouping.name), self.columns.get(line)
            by_name[grouping.name] = replace(grouping, blocks=(*grouping.blocks, Block((effect,), {})))
            if call.text in _DISCRETE:
                labels = _own_labels(call) if name is None else self._labels(line, name, _own_labels(call))
                self._read.append(Latent(effect, labels, self._chances(call), line, name))
            elif name is not None:
                self._read.append(Imputed(effect, law_of(call, self.scope), line, name))
            self._codes[line] = grouping.factor.codes
        latents = [each for each in self._read if isinstance(each, Latent)]
        if (count := math.prod(len(latent.labels) for latent in latents)) > MOST_CLASSES:
            raise latents[-1].source.left.error(f"That makes {count} classes in all; the limit is {MOST_CLASSES}.")
        return list(by_name.values())

    def _grouping(self, group: Expr | None, known: list[Grouping]) -> Grouping:
        table = self.scope.table
        name = BY_ROW if group is None else self.scope.required_column(group)
        for grouping in known:
            if name in (grouping.name, table.find(grouping.name)):
                return grouping
        return Grouping(BY_ROW, self._rows(known)) if group is None else Grouping(group.label, table.factor(name))

    def _rows(self, groupings: list[Grouping]) -> Factor:
        """A level for each row with a blank. The other rows need none, so each joins one of its own subject's.

        A class holds for all of a level's rows, so with categories every row has a level.
        """
        table, rows = self.scope.table, np.arange(len(self.scope.table))
        by_row = {line: name for line, name in self.columns.items() if _parts(line)[1] is None}
        if any(line.right.is_call(*_DISCRETE) for line in by_row):
            return Factor(rows, tuple(map(str, table.row_numbers)))
        has_blank = np.any([blank_rows(table, name) for name in by_row.values()], axis=0)
        keys = [grouping.factor.codes for grouping in groupings]
        keys += [subjects_of(table).codes] if self.scope.has_state else []
        cell = np.unique(np.transpose(keys or [rows]), axis=0, return_inverse=True)[1]
        order = np.lexsort((rows, ~has_blank, cell))
        leaders = order[np.searchsorted(cell[order], cell)]
        kept, codes = np.unique(np.where(has_blank, rows, leaders), return_inverse=True)
        return Factor(codes, tuple(map(str, table.row_numbers[kept])))

    def _chances(self, call: Expr) -> tuple[Node, ...]:
        weights = [self.scope.row_by_row(self.scope.node(expr)) for _, expr in _linked_arguments(call)]
        if call.text == "bernoulli":
            return 1 - weights[0], weights[0]
        return tuple(weight / add_up(weights) for weight in weights)

    def _labels(self, line: Statement, name: str, own: tuple[str, ...]) -> tuple[str, ...]:
        table, key = self.scope.table, f"missing {name}"
        factor = table.factor(name)
        if self.scope.training:
            self.coding.levels[key] = list(own if set(factor.levels) <= set(own) else factor.levels)
        if len(labels := self.coding.levels[key]) != len(own):
            raise line.right.error(f"This is for {len(own)} values, and `{name}` holds {len(labels):,}.")
        is_other = ~np.isin(factor.codes, [-1, *(code for code in map(factor.code_of, labels) if code is not None)])
        refuse_rows(table, is_other, name, f"the model knows only the values {', '.join(labels)}.")
        return tuple(labels)

    @property
    def written_imputed(self) -> list[Imputed]:
        return [each for each in self._read if isinstance(each, Imputed)]

    @property
    def nodes(self) -> list[Node]:
        return [node for each in self._read for node in each.nodes]

    def resolve(self, expand: Convert) -> None:
        """Write each distribution out in full, after those whose values it uses."""
        expanded = {each.source: each.mapped(expand) for each in self._read}
        uses = {
            line: [other for other in self.lines if self._is_used(other, each.nodes)] for line, each in expanded.items()
        }
        try:
            order = list(TopologicalSorter(uses).static_order())
        except CycleError as error:
            raise error.args[1][0].left.error("This distribution depends on its own value.") from None
        for each in (expanded[line].mapped(self.filled_in) for line in order):
            if symbols_in(each.nodes, "state", "time"):
                raise each.source.right.error("This cannot depend on the doses or the running time.")
            if self._responses.intersection(columns_in(each.nodes)):
                raise each.source.right.error("This cannot depend on the response, whose own line already bears on it.")
            if isinstance(each, Imputed):
                self.imputed.append(each)
                self._meanings[column(each.column)] = each.value
                continue
            self._check_chances(each)
            self.latents.append(each)
            if each.column is None:
                self._meanings[self.scope.declared[each.name]] = each.by_class(list(map(float, each.labels)))
            else:
                self._meanings |= each.meanings()

    def filled_in(self, nodes: Sequence[Node]) -> list[Node]:
        """The expressions with each class and each blank as a function of its effect."""
        if not self._meanings:
            return list(nodes)
        for leaf in set(symbols_in(nodes, "level")) - self._meanings.keys():
            for line in (line for line, name in self.columns.items() if name == leaf.detail[1][0]):
                raise line.right.error(f"`{line.left.text}` is used as a category, and this never gives that one.")
        return substitute(nodes, self._meanings)

    def _is_used(self, line: Statement, nodes: Sequence[Node]) -> bool:
        if line in self.columns:
            return self.columns[line] in columns_in(nodes)
        return self.scope.declared[line.left.text] in symbols_in(nodes)

    def _check_chances(self, latent: Latent) -> None:
        given_classes = substitute(latent.chances, {other.index: ONE for other in self.latents})
        if symbols_in(given_classes, "effect"):
            raise latent.source.right.error("A class's chance may depend on parameters, columns and other classes.")
        table, codes = self.scope.table, self._codes[latent.source]
        first = np.unique(codes, return_index=True, return_inverse=True)
        for name in columns_in(given_classes):
            cells, reason = table.factor(name).codes, f"the chance of `{latent.name}` needs one value for each subject."
            refuse_rows(table, (cells < 0) | (cells != cells[first[1]][first[2]]), name, reason)

    def check(self, responses: Sequence[Response], groupings: Sequence[Grouping], outline: Outline) -> None:
        """Refuse these values wherever only the table's own will do."""
        self._responses = {response.column for response in responses}
        of_data = [node for r in responses for node in (r.rows, r.transform, *(c.condition for c in r.censoring))]
        groups = {name for grouping in groupings for name in grouping.name.split(":")}
        for line in self.lines:
            name, is_latent = line.left.text, line.kind == "latent"
            if is_latent and (name in groups or self._is_used(line, of_data)):
                raise line.left.error(f"`{name}` is not known, so it cannot choose rows or groups. Use `ifelse`.")
            if not is_latent and self.columns[line] in (*self._responses, *columns_in(of_data), *groups):
                raise line.left.error(f"`missing` is for a predictor, and `{name}` is a response or chooses rows.")
            if is_latent and name not in outline.names_used():
                raise line.left.error(f"Nothing uses `{name}`.")


def _with_one_value(table: Table, name: str, group: str) -> Table:
    """The table with each group's value in all of its rows."""
    owner, codes = table.factor(group).codes, table.factor(name).codes
    known = np.flatnonzero(codes >= 0)
    source = np.full(owner.max() + 2, -1)
    source[owner[known[::-1]]] = known[::-1]
    reason = f"this `{group}` has another value too. If it changes from row to row, leave `| {group}` out."
    refuse_rows(table, (codes >= 0) & (codes != codes[source[owner]]), name, reason)
    filled = np.where(source[owner] >= 0, source[owner], np.arange(len(table)))
    return table.with_own_cells({name: table.frame[name].gather(filled)})
