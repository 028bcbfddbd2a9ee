"""A bound model as plain data, for a saved fit and for workers on other machines."""

from dataclasses import dataclass

from clinfit.engine.density.prepared import PreparedModel, prepare
from clinfit.engine.model.defaults import default_priors
from clinfit.engine.model.reading.binding import ModelOptions
from clinfit.language import Coding
from clinfit.tables import Table


@dataclass(frozen=True)
class Recipe:
    """All that it takes to bind the same model to the same rows again."""

    text: str
    table: Table
    options: ModelOptions
    coding: Coding
    default_priors: dict[str, tuple[str, tuple[float, ...]]]
    columns_left_out: int = 0  # of the table that was read, when the fit was saved

    @classmethod
    def of(cls, prepared: PreparedModel, table: Table) -> "Recipe":
        return cls(prepared.model.text, table, prepared.options, prepared.model.coding, default_priors(prepared.model))

    def prepare(self) -> PreparedModel:
        return prepare(self.text, self.table, self.options, self.coding).with_default_priors(self.default_priors)
