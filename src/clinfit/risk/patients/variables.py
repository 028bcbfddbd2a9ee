"""A table's columns as numbers or category codes, and expressions computed from them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from clinfit.graph import Node, evaluate
from clinfit.support.errors import ClinfitError
from clinfit.tables import Factor, Table


@dataclass(frozen=True, eq=False)
class PatientVariable:
    name: str
    values: np.ndarray  # numbers, or positions in `levels`; NaN where missing
    levels: tuple[str, ...] | None = None
    ordered: bool = False
    aliases: tuple[str, ...] = ()  # the codes that the levels label, in a file of SPSS or Stata

    @classmethod
    def of(cls, table: Table, name: str, categorical: bool) -> "PatientVariable":
        if table.is_text(name) and table.is_dated(name):
            raise ClinfitError(f"`{name}` holds dates. Give the table a column with the year, or an age, instead.")
        if categorical or table.is_text(name):
            factor = table.factor(name)
            return cls(name, np.where(factor.codes < 0, np.nan, factor.codes), factor.levels, aliases=factor.aliases)
        return cls(name, table.numbers(name))

    @cached_property
    def missing(self) -> np.ndarray:
        return np.isnan(self.values)

    @cached_property
    def distinct(self) -> np.ndarray:
        return np.unique(self.values[~self.missing]) if self.levels is None else np.arange(float(len(self.levels)))

    @cached_property
    def codes(self) -> np.ndarray:
        """Each row's position among the distinct values. A missing value comes after them all."""
        if self.levels is None:
            return np.unique(self.values, return_inverse=True)[1].astype(np.int32)
        return np.where(self.missing, len(self.levels), self.values).astype(np.int32)

    @property
    def is_categorical(self) -> bool:
        return self.levels is not None or len(self.distinct) <= 2

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(f"{value:.15g}" for value in self.distinct) if self.levels is None else self.levels

    def take(self, rows: np.ndarray) -> "PatientVariable":
        return replace(self, values=self.values[rows])

    def numbers(self) -> np.ndarray:
        """For a numeric column that also serves as a factor, the numbers that its levels spell."""
        if self.levels is None:
            return self.values
        try:
            return np.array([*map(float, self.aliases or self.levels), np.nan])[self.codes]
        except ValueError:
            raise ClinfitError(
                f"Column `{self.name}` holds text, such as `{self.levels[-1]}`, where a number is needed."
            ) from None

    def indicator(self, label: str) -> np.ndarray:
        code = Factor(self.codes, self.labels, self.aliases).code_of(label)
        return np.where(self.missing, np.nan, False if code is None else self.codes == code)


Variables = Mapping[str, PatientVariable]  # by name


def on_rows(variables: Variables, rows: np.ndarray) -> dict[str, PatientVariable]:
    return {name: variable.take(rows) for name, variable in variables.items()}


def compute(node: Node, variables: Variables) -> np.ndarray:
    """The value of an expression over columns; a scalar if it reads none."""

    def value_of(leaf: Node) -> np.ndarray:
        kind, name = leaf.detail
        return variables[name].numbers() if kind == "column" else variables[name[0]].indicator(name[1])

    return evaluate([node], value_of)[0]


def positions_in(order: Sequence[str], factor: Factor) -> np.ndarray:
    """The position in `order` of each of the factor's levels, or -1 if it has none; then NaN, for a missing value."""
    positions = np.append(np.full(len(factor.levels), -1.0), np.nan)
    for position, label in enumerate(order):
        if (code := factor.code_of(label)) is not None:
            positions[code] = position
    return positions


def any_missing(variables: Sequence[PatientVariable], rows: int) -> np.ndarray:
    incomplete = np.zeros(rows, bool)
    for variable in variables:
        incomplete |= variable.missing
    return incomplete
