"""A fitted model with some of its columns set by hand, and what does and does not follow them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from clinfit.engine.model.model import Model
from clinfit.graph import ONE, Node, as_node, substitute, symbols_in
from clinfit.language.expressions import cell_reader, column, columns_in
from clinfit.population.fitted.dose_covariates import dose_codes, dose_covariates, refuse_unset_dose
from clinfit.population.fitted.scenarios import Cell, Covariates
from clinfit.support.errors import ClinfitError, finite_number


@dataclass(frozen=True)
class SetModel:
    """The model under one setting of the columns, with the curve to average and each row's chance of this case."""

    model: Model
    curve: Node
    chance: Node


class SettableColumns:
    """The columns that a curve reads, and that can therefore be set."""

    def __init__(self, model: Model, curve: Node) -> None:
        self.model, self.curve = model, curve
        self.amount = model.table.roles.amount if model.has_records else None
        nodes = [curve, *(model.system.nodes if model.system else [])]
        earlier = [model.history.lagged[leaf].value for leaf in symbols_in(nodes) if leaf in model.history.lagged]
        self.covariates = Covariates([*nodes, *earlier], model.table)

    def find(self, name: str) -> str:
        table = self.model.table
        if self.amount is not None and table.find(name) == self.amount:
            return self.amount
        if self.model.has_records and table.find(name) in table.roles.record_columns:
            raise ClinfitError(
                f"`{name}` is a part of the dosing records. For another regimen, give `predict` its rows."
            )
        return self.covariates.find(name)

    def checked(self, name: str, value: Cell) -> Cell:
        if name != self.amount:
            return self.covariates.checked(name, value)
        if (amount := finite_number(name, value)) <= 0:
            raise ClinfitError(f"A dose must be above 0, not {amount:g}.")
        return amount

    def seen(self, name: str) -> np.ndarray:
        """The numbers that the fit saw in a column."""
        values = self.model.table.numbers(name)
        return values[values > 0 if name == self.amount else ~np.isnan(values)]

    def holds_the_dose(self, name: str) -> bool:
        return bool(dose_covariates(self.model, self.covariates.numeric & {name}))

    def set_to(self, values: Mapping[str, Cell]) -> Iterator[SetModel]:
        """One case, or one for each latent class whose chance follows these columns."""
        model, kept = self._with_blanks_kept(self._model_with(values), values)
        moved = [each for each in model.latents if not each.column and values.keys() & columns_in(each.chances)]
        for places in product(*(range(len(latent.labels)) for latent in moved)):
            replacements, chance = dict(kept), ONE
            for latent, place in zip(moved, places, strict=True):
                replacements[latent.index] = as_node(place)
                chance *= latent.chances[place]
            yield SetModel(_rewritten(model, replacements), *substitute([self.curve, chance], replacements))

    def _model_with(self, values: Mapping[str, Cell]) -> Model:
        """An infusion keeps its duration, and `previous` and `last_dose` read the new values."""
        table, history, columns = self.model.table, self.model.history, dict[str, Cell | np.ndarray](values)
        if self.amount is not None and self.amount in values:
            given = table.numbers(self.amount)
            factor = np.divide(float(values[self.amount]), given, out=np.ones(len(table)), where=given > 0)
            ratios = dose_covariates(self.model, self.covariates.numeric - set(values))
            read = self.covariates.cells
            refuse_unset_dose(read, dose_codes(self.model, read), {*ratios, *values})
            for name in ratios.keys() & table.names:
                held = table.numbers(name)
                columns[name] = np.where(held > 0, ratios[name] * float(values[self.amount]), held)
            columns[self.amount] = given * factor
            if (rate := table.roles.rate) is not None:
                columns[rate] = table.numbers(rate) * np.where(table.numbers(rate) > 0, factor, 1)
        table = table.with_columns(columns)
        return replace(self.model, table=history.with_columns(table).with_columns(columns) if history else table)

    def _with_blanks_kept(self, model: Model, values: Mapping[str, Cell]) -> tuple[Model, dict[Node, Node]]:
        """Another column's blanks keep their fitted values, so their distributions read copies of the fitted cells."""
        unknowns = [(each.column, each.value) for each in model.imputed]
        unknowns += [(each.column, each.index) for each in model.latents if each.column]
        nodes = [node for name, node in unknowns if name not in values and values.keys() & columns_in([node])]
        cells, leaves = cell_reader(self.model.table), symbols_in(nodes, "column", "level", "blank")
        names = {leaf: f" fitted {number}" for number, leaf in enumerate(leaves)}
        table = model.table.with_columns({name: cells(leaf).astype(float) for leaf, name in names.items()})
        copies = substitute(nodes, {leaf: column(name) for leaf, name in names.items()})
        return replace(model, table=table), dict(zip(nodes, copies, strict=True))


def _rewritten(model: Model, replacements: Mapping[Node, Node]) -> Model:
    def convert(nodes: Sequence[Node]) -> list[Node]:
        return substitute(nodes, replacements)

    responses = [replace(response, law=response.law.mapped(convert)) for response in model.responses]
    return replace(model, responses=responses, system=model.system and model.system.mapped(convert))
