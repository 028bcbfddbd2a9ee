"""The parts of a situation that a table never held: a chosen curve, covariates set by hand, and a dose."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from clinfit.engine.kinetics.system import System
from clinfit.engine.model.model import Model
from clinfit.engine.model.responses import response_name
from clinfit.graph import Node, symbols_in
from clinfit.language.expressions import cell_reader, column, columns_in
from clinfit.population.fitted.nonmem_curves import unlogged
from clinfit.records.records import Records
from clinfit.support.errors import ClinfitError, did_you_mean, finite_number
from clinfit.support.messages import note
from clinfit.tables import Table
from clinfit.tables.factors import fold, label_of

Cell = float | str

MODELLED_RATE, MODELLED_DURATION = -1.0, -2.0  # as the RATE column says them


def choose_curve(model: Model, wanted: str | int | None) -> tuple[str, Node]:
    """The first response's curve, or one named by its label, its position from 1, a definition or a compartment."""
    measured = [response for response in model.responses if response.follow_up is None]
    if not measured and wanted not in model.individual:
        raise ClinfitError(
            "This model has only events. For their chances, use `predict --times`; or name a curve with --response."
        )
    labels = [response_name(response) for response in measured]
    curves = model.individual | {response_name(response): response.curve for response in measured}
    columns = [response.column for response in measured]
    spellings = {name: name for name in curves} | {str(i): label for i, label in enumerate(labels, start=1)}
    spellings |= {name: label for name, label in zip(columns, labels, strict=True) if columns.count(name) == 1}
    name = {key.replace(" ", ""): name for key, name in spellings.items()}.get(str(wanted or 1).replace(" ", ""))
    if name is None:
        responses = ", ".join(f"{i} `{label}`" for i, label in enumerate(labels, start=1))
        raise ClinfitError(
            f"The model has no curve `{wanted}`.{did_you_mean(str(wanted), curves)} Its responses are: {responses}."
        )
    if (
        model.system
        and model.system.follows_nonmem
        and name in labels
        and (level := unlogged(curves[name])) is not None
    ):
        note(f"`{name}` is a logarithm in this model, and is read as one. The curve and any target are of the level.")
        return f"exp({name})", level
    return name, curves[name]


def system_for_regimens(model: Model, curve: Node) -> System:
    """The system under a curve. A regimen has no rows, so neither may read earlier ones."""
    assert model.system is not None
    system = replace(model.system, carried={})
    for leaf in symbols_in([curve, *system.nodes]):
        if leaf in model.system.carried or leaf in model.history.lagged:
            raise ClinfitError(
                f"The curve depends on `{leaf.detail[1]}`, and so on the table's rows, which a regimen does not have. "
                "For the latest dose, write `time_since_dose` and `last_dose`; for transit, `pk(..., mtt=, n=)`."
            )
    return system


class Covariates:
    """The columns that some expressions read. `cells` holds each by row: a number, a label, or None if missing."""

    def __init__(self, nodes: Sequence[Node], table: Table) -> None:
        self.table = table
        self.numeric = {leaf.detail[1] for leaf in symbols_in(nodes, "column")}
        self.named_labels: dict[str, list[str]] = {}
        for leaf in symbols_in(nodes, "level"):
            self.named_labels.setdefault(leaf.detail[1][0], []).append(leaf.detail[1][1])
        self.cells = {name: self._read(name) for name in columns_in(nodes)}

    def _read(self, name: str) -> np.ndarray:
        if name in self.numeric:
            values = cell_reader(self.table)(column(name))
            return np.where(np.isnan(values), None, values)  # type: ignore[call-overload]
        factor = self.table.factor(name)
        return np.array([*factor.levels, None], dtype=object)[factor.codes]

    def is_known(self, name: str) -> np.ndarray:
        return np.array([cell is not None for cell in self.cells[name]], dtype=bool)

    def find(self, name: str) -> str:
        for known in (name, *(known for known in self.cells if fold(known) == fold(name))):
            if known in self.cells:
                return known
        used = f"It uses: {', '.join(self.cells)}." if self.cells else "It uses none."
        raise ClinfitError(f"The curve does not depend on a column `{name}`.{did_you_mean(name, self.cells)} {used}")

    def checked(self, name: str, value: Cell, other_labels: Iterable[str] = ()) -> Cell:
        """A value typed for a column. A label must be one that the table or the model knows."""
        if name in self.numeric:
            return finite_number(name, value)
        labels = list(dict.fromkeys([*self.table.factor(name).levels, *self.named_labels[name], *other_labels]))
        for label in (label_of(value), *(label for label in labels if fold(label) == fold(label_of(value)))):
            if label in labels:
                return label
        raise ClinfitError(f"`{name}` cannot be `{value}`. Its known values are: {', '.join(labels[:20])}.")


def table_of(rows: Sequence[Mapping[str, Cell | None]]) -> Table:
    return Table(pl.DataFrame(rows, infer_schema_length=None), np.arange(1, len(rows) + 1))


def describe_values(values: Mapping[str, Cell | None]) -> str:
    return ", ".join(f"{name} = {f'{v:g}' if isinstance(v, float) else v}" for name, v in values.items())


def compartment_named(system: System, label: Cell) -> str:
    names = system.compartments
    known = {name.casefold(): name for name in names} | {str(i): name for i, name in enumerate(names, start=1)}
    if (name := known.get(label_of(label).casefold())) is None:
        raise ClinfitError(f"There is no compartment `{label}`. The model has: {', '.join(names)}.")
    return name


@dataclass(frozen=True)
class Given:
    """One dose, in the terms of a dosing record."""

    amount: float
    compartment: str
    rate: float = 0.0
    duration: float = 0.0

    @classmethod
    def at(cls, records: Records, position: int, system: System) -> "Given":
        compartment = compartment_named(system, str(records.compartment[position]))
        rate, duration = float(records.rate[position]), float(records.duration[position])
        if rate == MODELLED_DURATION and duration and ("dur", compartment) not in system.dosing:
            rate = 0.0
        # Beside a modelled rate or duration, DUR is what the model reads.
        return cls(float(records.amount[position]), compartment, rate, 0.0 if rate > 0 else duration)

    @classmethod
    def as_modelled(cls, system: System, compartment: str) -> "Given":
        """A dose of 1: a bolus, unless the model has a duration or a rate for this compartment."""
        rates = {"dur": MODELLED_DURATION, "rate": MODELLED_RATE}
        return cls(
            1.0, compartment, next((r for kind, r in rates.items() if (kind, compartment) in system.dosing), 0.0)
        )

    @property
    def infusion(self) -> float:
        """How long the dose takes; 0 for a bolus, or where the model says."""
        if self.rate < 0:
            return 0.0
        return self.amount / self.rate if self.rate > 0 else self.duration

    @property
    def route(self) -> str:
        if self.rate < 0:
            modelled = "rate" if self.rate == MODELLED_RATE else "duration"
            given = f", with DUR {self.duration:.3g}" if self.duration else ""
            return f"into {self.compartment} at the model's {modelled}{given}"
        return f"into {self.compartment}" + (f", infused over {self.infusion:.3g}" if self.infusion else " at once")

    def with_amount(self, amount: float) -> "Given":
        """An infusion keeps its duration."""
        return replace(self, amount=amount, rate=amount / self.infusion if self.rate > 0 else self.rate)

    def over(self, duration: Cell) -> "Given":
        if (length := finite_number("infusion", duration)) < 0:
            raise ClinfitError(f"An infusion cannot last {length:g}. Give 0 for a bolus.")
        return replace(self, rate=0.0, duration=length)

    def record(self) -> dict[str, Cell]:
        return {"EVID": 1.0, "AMT": self.amount, "CMT": self.compartment, "RATE": self.rate, "DUR": self.duration}
