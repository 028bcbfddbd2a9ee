"""What a reader is shown for each of a model's names, from its `label` lines, its table and what follows from them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from clinfit.engine.model.families.links import IDENTITY
from clinfit.engine.model.model import Model
from clinfit.engine.model.parameters import Parameter, Role
from clinfit.engine.model.reading.label_lines import LabelLines, WrittenLabel, column_in, spelt_alike, stated_unit
from clinfit.engine.model.reading.regressions import IMPLIED_MEAN
from clinfit.engine.model.responses import MEASURED, Response, response_name, split_rows
from clinfit.graph import ONE, Node
from clinfit.language.units import Label, unit_over
from clinfit.tables import Table


class Labels:
    """The label of each name in a model or its table. An unknown name is its own label, with no unit."""

    def __init__(self, model: Model) -> None:
        self._model, self._lines = model, LabelLines(model)

    def of(self, name: str) -> Label:
        """A parameter, definition or state; or a response, such as `DV[DVID == 2]` or `log(DV)`; or a column."""
        model = self._model
        if name in model.parameters or name in model.individual:
            return _completed(self._lines["model", name], self._implied(name))
        for response in model.responses:
            if response.follow_up is None and response.can_be_undone and spelt_alike(name, response_name(response)):
                return self.response(response)
            if spelt_alike(name, response.label):
                return self.transformed(response)
        return self.column(name)

    def beside(self, name: str, full: bool = False) -> Label:
        """A label in which the name itself shows too, as in `CL: Clearance (L/h)`.

        A `full` page has room for a second line, and so for the words that follow from other labels too.
        """
        if full and (label := self.of(name)).name != name:
            return Label(f"{name}\n{label.name}", label.unit)
        words = self._lines["model", name].name
        return Label(f"{name}: {words}" if words and words != name else name, self.of(name).unit)

    def brief(self, name: str, most: int) -> str:
        """For a small panel: the words if they fit in `most` characters, or else the name, and the unit.

        `log(CL)`, for an intercept that is held on its link's scale, has no unit.
        """
        held = next((p for p in self._model.free if p.is_linked and p.held_name == name), None)
        label = self.of(name) if held is None else Label(f"{held.natural_link.name}({self.of(held.name).name})")
        return str(label) if len(str(label)) <= most else Label(name, label.unit).shortened(most)

    def column(self, name: str) -> Label:
        table, key = self._model.table, self._lines.column_key(name)
        column = name if name in table.names else table.find(name)
        unit = "" if column is None else stated_unit(table, column, key == ("time",))
        is_labelled_time = key == ("time",) and key in self._lines.written and name.upper() == "TIME"
        return _completed(self._lines[key], Label("Time" if is_labelled_time else name, unit))

    def level(self, column: str, level: str) -> str:
        """The words for one of a factor's levels."""
        has_any = any(thing[0] == "level" for thing in self._lines.written)
        key = self._lines.level_key(column, level) if has_any else None
        return (key and self._lines[key].name) or level

    def setting(self, column: str, value: float | str) -> str:
        """A column at one value: `Weight = 70 kg`, `Sex = Male`."""
        label, text = self.column(column), value if isinstance(value, str) else f"{value:g}"
        words = self.level(column, text)
        is_number = words == text and re.fullmatch(r"[-+\d.,e]+", text)
        return f"{label.name} = {label.amount(text) if is_number else words}"

    @cached_property
    def time(self) -> Label:
        return self._of_role("time", self._lines.time_column)

    @cached_property
    def dose(self) -> Label:
        return self._of_role("dose", self._lines.dose_column)

    def _of_role(self, role: str, column: str | None) -> Label:
        unit = "" if column is None else stated_unit(self._model.table, column, role == "time")
        return _completed(self._lines[role,], Label(role.capitalize(), unit))

    def regimen(self, amount: float, interval: float) -> str:
        """`500 mg every 12 h`, or without units `dose 500, interval 12`."""
        dose = self.dose.amount(amount) if self.dose.unit else f"dose {amount:g}"
        return f"{dose} every {self.time.amount(interval)}" if self.time.unit else f"{dose}, interval {interval:g}"

    def response(self, response: Response) -> Label:
        """A response on the scale of its `curve`, which is its column's unless a transformation cannot be undone."""
        if response.follow_up is not None or not response.can_be_undone:
            return self.transformed(response)
        column, condition = self.column(response.column), split_rows(response.source.left)[1]
        name = column.name
        if condition is not None:
            name = response_name(response) if name == response.column else f"{name}, {condition.label}"
        elif name.upper() == "DV" and self._is_concentration(response):
            name = "Concentration"
        return _completed(self._lines["response", response.label], Label(name, column.unit))

    def transformed(self, response: Response) -> Label:
        """A response as the left of its line has it. `log(DV)` has no unit."""
        if response.transform is MEASURED and response.follow_up is None:
            return self.response(response)
        name = self._variable(response.label) if response.follow_up is None else response.label
        return _completed(self._lines["left", response.label], Label(name))

    @property
    def rate_unit(self) -> str:
        """The unit of a rate constant or a hazard."""
        return unit_over("1", self.time.unit)

    def _is_concentration(self, response: Response) -> bool:
        curve = self._as_written(response).curve
        if curve.op in ("mul", "div"):
            curve = next((arg for arg in curve.args if arg.op != "constant"), curve)
        return curve in self._model.sketch.pk_calls

    def _as_written(self, response: Response) -> Response:
        return next((each for each in self._model.sketch.responses if each.source == response.source), response)

    def _implied(self, name: str) -> Label:
        """What follows for a name of the model from the labels of others."""
        parameter = self._model.parameters.get(name)
        if parameter is None or parameter.role is Role.VALUE:
            return Label(name, self._units_by_place.get(name, ""))
        if parameter.role is Role.SLOPE:
            return Label(self._coefficient(name), self._coefficient_unit(parameter))
        if parameter.role is Role.SD:
            effect = next((each for each in self._model.effects if each.sd == parameter), None)
            if effect is None or (words := self._coefficient(effect.coefficient)) == effect.coefficient:
                return Label(name, self._coefficient_unit(parameter))
            return Label(f"{words}, sd by {self.column(effect.grouping).name}", self._coefficient_unit(parameter))
        for block in self._model.blocks:
            for (second, first), correlation in block.correlations.items():
                pair = [block.effects[place].coefficient for place in (first, second)]
                if correlation == parameter and (both := list(map(self._coefficient, pair))) != pair:
                    return Label(f"Correlation of {both[0]} and {both[1]}")
        return Label(name)

    def _coefficient(self, name: str) -> str:
        """The words for `CL` or `CL[sex=M]`."""
        if written := self._lines["model", name].name:
            return written
        owner, _, term = name.removesuffix("]").partition("[")
        if not term:
            return name
        words = self._coefficient(owner), ":".join(map(self._variable, term.split(":")))
        if words == (owner, term):
            return name
        return words[1] if words[0] == IMPLIED_MEAN else ": ".join(words)

    def _variable(self, spelling: str) -> str:
        """The words for `WT`, `log(WT/70)` or `sex=M`."""
        column, _, level = spelling.partition("=")
        if level and not level.startswith("=") and self._model.table.find(column):
            words = self.column(column).name, self.level(column, level)
            return spelling if words == (column, level) else " = ".join(words)
        if self._model.table.find(spelling):
            return self.column(spelling).name
        return re.sub(r"""(?<![\w."])[^\W\d][\w.]*(?![\w.("])""", lambda name: self.column(name[0]).name, spelling)

    def _coefficient_unit(self, parameter: Parameter) -> str:
        """Slopes and sds are on the scale of their link, where a log or a logit has no unit."""
        is_natural = parameter.link is IDENTITY and not parameter.is_linked
        unit, design = self.of(parameter.owner).unit if is_natural else "1", parameter.design
        if column := column_in(design):
            return unit_over(unit, self.column(column).unit)
        is_indicator = design is ONE or design.op == "equal" or (design.is_symbol("level"))
        return unit if is_indicator and is_natural else ""

    @cached_property
    def _units_by_place(self) -> dict[str, str]:
        """The units of names that stand alone as an argument or a curve. One in places that disagree has none."""
        found = defaultdict(set)
        for node, unit in [*self._noise_units(), *self._event_units(), *self._kinetic_units()]:
            if node.is_symbol("parameter", "predictor"):
                found[node.detail[1]].add(unit)
        for response in self._model.responses:
            if response.follow_up is None and not response.law.distribution.is_only_a_density:
                for name in (name for name, node in self._model.individual.items() if node is response.curve):
                    found[name].add(self.response(response).unit)
        return {name: units.pop() for name, units in found.items() if len(units) == 1}

    def _noise_units(self) -> Iterator[tuple[Node, str]]:
        for response in self._model.sketch.responses:
            for law in response.law.with_parts if response.follow_up is None else []:
                unit = "" if law.distribution.is_logged else self.transformed(response).unit
                yield from ((node, unit) for place, node in law.named_args.items() if place in law.distribution.spreads)

    def _event_units(self) -> Iterator[tuple[Node, str]]:
        for response in self._model.sketch.responses:
            if response.follow_up is not None:
                column = column_in(response.follow_up.stop)
                time = self.time.unit if self._model.has_records else self.column(column).unit if column else ""
                units = {"scale": time} | dict.fromkeys(("rate", "hazard"), unit_over("1", time))
                yield from ((node, units.get(place, "")) for place, node in response.law.named_args.items())

    def _kinetic_units(self) -> Iterator[tuple[Node, str]]:
        sketch, time = self._model.sketch, self.time.unit
        dosing = sketch.system.dosing_places()
        yield from ((node, time) for place, node in dosing if place in ("lag", "dur"))
        is_rescaled = any(place == "f" for place, _ in dosing)  # `f(depot) = 1000` changes the amount's unit
        for concentration, call in sketch.pk_calls.items():
            levels = {self.response(each).unit for each in sketch.responses if self._measures(each, concentration)}
            level = levels.pop() if len(levels) == 1 and not is_rescaled else ""
            volume = unit_over(self.dose.unit, level)
            volume = "" if "(" in volume else volume  # mg over ng/mL is no help to a reader
            units = {"ka": self.rate_unit, "mtt": time, "km": level}
            units |= dict.fromkeys(("v", "vp", "vp2"), volume)
            units |= dict.fromkeys(("cl", "q", "q2"), unit_over(volume, time))
            yield from ((node, units.get(place, "")) for place, node in call.arguments.items())

    @staticmethod
    def _measures(response: Response, concentration: Node) -> bool:
        is_a_curve = response.follow_up is None and not response.law.distribution.is_only_a_density
        return is_a_curve and response.curve is concentration


def has_labels(text: str, table: Table) -> bool:
    """Whether a model or its table may give any, which is told without the time that binding takes."""
    return bool(re.search(r"(?m)^\s*label\s", text)) or any(map(table.unit, table.names))


def _completed(written: WrittenLabel, implied: Label) -> Label:
    return Label(written.name or implied.name, implied.unit if written.unit is None else written.unit)
