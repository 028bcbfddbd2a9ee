"""A model bound to a table: every name resolved, and every expression a graph."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from clinfit.engine.kinetics.system import System
from clinfit.engine.model.history import RowHistory
from clinfit.engine.model.latents import Imputed, Latent
from clinfit.engine.model.parameters import Block, Effect, Grouping, Parameter, Parameters, Predictor
from clinfit.engine.model.responses import Response
from clinfit.engine.model.scope import PkCall
from clinfit.graph import Node, evaluate
from clinfit.language import Coding
from clinfit.records.records import Records, read_records, subjects_of
from clinfit.records.routes import in_compartments
from clinfit.tables import Table


@dataclass(frozen=True)
class Sketch:
    """The model as written, with each predictor and each `pk(...)` still one symbol. Magnitudes are read from this."""

    responses: Sequence[Response]
    predictors: Sequence[Predictor]
    pk_calls: Mapping[Node, PkCall]
    system: System
    imputed: Sequence[Imputed] = ()
    definitions: Mapping[str, Node] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Model:
    """A model's expressions are over data, free parameters, effects, states and time. Fixed parameters are constants.

    It never changes: a method that wants other priors derives another model.
    """

    text: str
    table: Table
    coding: Coding
    parameters: Parameters
    groupings: Sequence[Grouping]
    responses: Sequence[Response]
    system: System | None  # None unless amounts are carried from row to row
    single_dose_time: Node | None  # where a system's rows stand alone, each this long after one dose
    individual: dict[str, Node]  # each predictor, definition and compartment, row by row
    derived: Mapping[str, Node]  # the definitions that depend on parameters alone, at the intercepts
    sketch: Sketch
    latents: Sequence[Latent] = ()
    imputed: Sequence[Imputed] = ()
    labelled_like: Mapping[str, float] | None = None  # values that say which class is which, in place of the starts
    history: RowHistory = field(default_factory=RowHistory)
    notes: tuple[str, ...] = ()
    is_part: bool = False  # of a larger table, so it may lack what the whole has, such as doses

    def with_parameters(self, changed: Iterable[Parameter]) -> "Model":
        """The same model, with these parameters in place of those of the same names."""
        parameters = {**self.parameters, **{parameter.name: parameter for parameter in changed}}
        groupings = tuple(grouping.with_parameters(parameters) for grouping in self.groupings)
        predictors = tuple(predictor.with_parameters(parameters) for predictor in self.sketch.predictors)
        sketch = replace(self.sketch, predictors=predictors)
        return self._changed(parameters=parameters, groupings=groupings, sketch=sketch)

    def with_notes(self, notes: Iterable[str]) -> "Model":
        return self._changed(notes=(*self.notes, *notes))

    def _changed(self, **changes: Any) -> "Model":
        model = replace(self, **changes)
        if "records" in vars(self):  # those of a long table take time to read
            vars(model)["records"] = self.records
        return model

    @cached_property
    def free(self) -> list[Parameter]:
        return [parameter for parameter in self.parameters.values() if parameter.fixed is None]

    @property
    def fixed_values(self) -> dict[Node, Node]:
        """Each fixed parameter's constant, by its symbol."""
        return {p.symbol: p.given for p in self.parameters.values() if p.fixed is not None}

    @property
    def quantity_names(self) -> list[str]:
        """The free parameters and then the derived quantities, in the order of results."""
        return [*(parameter.name for parameter in self.free), *self.derived]

    @property
    def has_solver(self) -> bool:
        """Whether its differential equations have no closed form."""
        return self.system is not None and not self.system.has_closed_form

    @property
    def has_records(self) -> bool:
        return bool(self.system and self.system.compartments) and self.single_dose_time is None

    @property
    def carried_along(self) -> np.ndarray | None:
        """Each row's subject, if amounts or other values pass from one of its rows to the next."""
        if self.has_records:
            return subjects_of(self.table).codes
        return self.history.subjects(self.table) if self.system and self.system.carried else None

    @cached_property
    def records(self) -> Records:
        system = self.system or System()
        return in_compartments(read_records(self.table), self.table, system.compartments, system.dose_into)

    @property
    def blocks(self) -> list[Block]:
        return [block for grouping in self.groupings for block in grouping.blocks]

    @property
    def effects(self) -> list[Effect]:
        return [effect for grouping in self.groupings for effect in grouping.effects]

    @property
    def shown_effects(self) -> list[Effect]:
        return [effect for effect in self.effects if effect.is_shown]

    @property
    def modelled_columns(self) -> list[str]:
        """The predictors that have a distribution, and so may have blanks."""
        return [name for name in (*(x.column for x in self.latents), *(x.column for x in self.imputed)) if name]

    @cached_property
    def effect_slices(self) -> dict[Effect, slice]:
        """Where each effect's levels lie in the one vector that holds all effects."""
        sizes = [grouping.size for grouping in self.groupings for _ in grouping.effects]
        stops = np.cumsum(sizes, dtype=int).tolist()
        return {e: slice(stop - size, stop) for e, size, stop in zip(self.effects, sizes, stops, strict=True)}

    @property
    def effect_count(self) -> int:
        return sum(grouping.size * len(grouping.effects) for grouping in self.groupings)

    @property
    def response_nodes(self) -> list[Node]:
        """The arguments and bounds of the responses' distributions."""
        return [node for response in self.responses for node in response.law.nodes]

    @property
    def nodes(self) -> list[Node]:
        """Every expression that the likelihood depends on."""
        return self.response_nodes + ([] if self.system is None else self.system.nodes)


def at_parameters(nodes: list[Node], model: Model, natural: np.ndarray) -> np.ndarray:
    """Expressions of the free parameters at some values. The last axis of `natural` becomes one entry a node."""
    position = {parameter.symbol: i for i, parameter in enumerate(model.free)}
    return as_columns(evaluate(nodes, lambda leaf: natural[..., position[leaf]]), natural)


def as_columns(values: list[np.ndarray], like: np.ndarray) -> np.ndarray:
    """The values along a last axis, each broadcast to the leading axes of `like`."""
    stacked = np.empty((*like.shape[:-1], len(values)))
    for position, value in enumerate(values):
        stacked[..., position] = value
    return stacked
