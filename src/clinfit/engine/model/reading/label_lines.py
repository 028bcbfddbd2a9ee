"""`label` lines, matched to what they name."""

import re
from dataclasses import dataclass
from functools import cached_property

from clinfit.engine.model.model import Model
from clinfit.engine.model.outline import outline_of
from clinfit.engine.model.reading.settings import Directory
from clinfit.engine.model.reading.surv_lines import is_surv_line, spelled_times
from clinfit.engine.model.responses import response_name
from clinfit.graph import Node
from clinfit.language import Expr
from clinfit.language.units import HOURS, units_differ
from clinfit.support.errors import did_you_mean
from clinfit.tables import Table
from clinfit.tables.factors import fold
from clinfit.tables.roles import is_name_for

Labelled = tuple[str, ...]  # a kind of thing, and its name: ("model", "CL"), ("level", "sex", "M"), ("time",)

_QUOTES_AND_SPACES = re.compile(r"""[\s"'`]""")
_LEVEL = re.compile(r"(.+?)\[\s*[\"']?(.*?)[\"']?\s*\]")


@dataclass(frozen=True)
class WrittenLabel:
    """The words and the unit in a `label` line; None for a part that it leaves out."""

    name: str | None = None
    unit: str | None = None
    target: Expr | None = None


class LabelLines:
    """What a model's lines say of each thing. A name that the model declares wins over a column."""

    def __init__(self, model: Model) -> None:
        self.model, self.table = model, model.table
        self.written: dict[Labelled, WrittenLabel] = {}
        self.unmatched: list[Expr] = []
        for line in outline_of(model.text).labels:
            parts = {part.kind: part.text for part in line.right.args}
            for target in line.left.args:
                if (thing := self._named_by(target)) is None:
                    self.unmatched.append(target)
                    thing = self.column_key(target.text)  # which these rows may lack, and others have
                if thing in self.written:
                    raise target.error(f"`{target.text}` has two `label` lines. Keep one.")
                self.written[thing] = WrittenLabel(parts.get("string"), parts.get("unit"), target)

    def __getitem__(self, thing: Labelled) -> WrittenLabel:
        return self.written.get(thing, WrittenLabel())

    def column_key(self, name: str) -> Labelled:
        column = name if name in self.table.names else self.table.find(name)
        if column is not None and column in (self.time_column, self.dose_column):
            return ("time",) if column == self.time_column else ("dose",)
        return "column", column or fold(name)

    def level_key(self, column: str, level: str) -> Labelled | None:
        """The key of a level's label; None unless the column holds that level."""
        if (name := self.table.find(column)) is None:
            return None
        factor = self.table.factor(name)
        code = factor.code_of(level)
        return None if code is None else ("level", name, factor.levels[code])

    @cached_property
    def time_column(self) -> str | None:
        if calls := [call for call in self.model.sketch.pk_calls.values() if call.time is not None]:
            return column_in(calls[0].time)
        lines = [response.source for response in self.model.responses if is_surv_line(response.source)]
        if lines and not self.model.has_records:
            stop = spelled_times(lines[0])["stop"]
            return self.table.find(stop.text) if stop.kind == "name" else None
        return next(iter(self.table.roles.candidates("TIME")), None)

    @cached_property
    def dose_column(self) -> str | None:
        if calls := [call for call in self.model.sketch.pk_calls.values() if call.dose is not None]:
            return column_in(calls[0].dose)
        return next(iter(self.table.roles.candidates("AMT" if self.model.has_records else "DOSE")), None)

    def _named_by(self, target: Expr) -> Labelled | None:
        model, name = self.model, target.text
        if name in model.individual or name in model.parameters:
            return "model", name
        if len(covered := Directory(model.parameters.values()).covered_by(name)) == 1:
            return "model", next(iter(covered)).name
        if self.table.find(name) or any(fold(name) == fold(each.column) for each in model.responses):
            return self.column_key(name)
        for response in model.responses:
            if spelt_alike(name, response_name(response)):
                return "response", response.label
            if spelt_alike(name, response.label):
                return "left", response.label
        if name == "t" or is_name_for("TIME", name):
            return ("time",)
        if is_name_for("DOSE", name):
            return ("dose",)
        level = _LEVEL.fullmatch(name)
        return self.level_key(*level.groups()) if level else None


def column_in(node: Node | None) -> str | None:
    """The column, if the node is nothing but one."""
    return node.detail[1] if node is not None and node.is_symbol("column") else None


def spelt_alike(first: str, second: str) -> bool:
    return _QUOTES_AND_SPACES.sub("", first) == _QUOTES_AND_SPACES.sub("", second)


def stated_unit(table: Table, column: str, is_time: bool) -> str:
    """The unit that the table itself gives a column. Dates and clock times are read as hours."""
    return HOURS if is_time and (table.is_dated(column) or table.is_clock(column)) else table.unit(column) or ""


def check_labels(model: Model, is_first_table: bool, is_fitted: bool) -> list[str]:
    """Refuse a label for nothing, and return notes.

    Only the table that is fitted must have all that is labelled: a design, a patient or a saved fit has fewer columns.
    """
    lines = LabelLines(model)
    is_new = is_first_table and model.table.saved_format is None
    return _unit_notes(lines) + (unmatched_notes(lines, is_fitted) if is_new else [])


def unmatched_notes(lines: LabelLines, is_fitted: bool) -> list[str]:
    notes, model = [], lines.model
    for target in lines.unmatched:
        level = _LEVEL.fullmatch(target.text)
        if level and level[1] not in model.individual and (column := model.table.find(level[1])):
            if is_fitted:
                nearest = did_you_mean(level[2], model.table.factor(column).levels)
                notes.append(f"`{column}` has no level `{level[2]}` in these rows, so its label is not used.{nearest}")
            continue
        responses = map(response_name, model.responses)
        known = [*model.table.names, *responses, *model.individual, *model.parameters]
        problem = f"`{target.text}` has a label, but is neither a column nor one name in the model."
        problem += did_you_mean(target.text, known)
        if is_fitted:
            raise target.error(problem)
        notes.append(problem)
    return notes


def _unit_notes(lines: LabelLines) -> list[str]:
    notes, table = [], lines.table
    for column in (name for name in table.names if table.unit(name) or name == lines.time_column):
        written = lines[lines.column_key(column)]
        if not (written.unit and written.target):
            continue
        stated = stated_unit(table, column, column == lines.time_column)
        if not units_differ(written.unit, stated):
            continue
        if stated != table.unit(column):
            raise written.target.error(
                f"The model's times are in {written.unit}, but `{column}` holds dates or clock times, which are read "
                f"as hours. Give the times as numbers, in {written.unit}."
            )
        notes.append(
            f"`{column}` is in {stated} by the table, but in {written.unit} by its label. Nothing is converted."
        )
    return notes
