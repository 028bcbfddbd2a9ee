"""The range or the categories that a score knows of one variable, and a new table's column read by them."""

from dataclasses import dataclass

import numpy as np

from clinfit.risk.patients.variables import PatientVariable, positions_in
from clinfit.support.errors import ClinfitError
from clinfit.support.messages import note
from clinfit.support.text import listed
from clinfit.tables import Factor, Table
from clinfit.tables.factors import fold

_ANSWERS = {"no": 0.0, "n": 0.0, "yes": 1.0, "y": 1.0}


@dataclass(frozen=True)
class SeenValues:
    levels: list[str] | None = None
    low: float | None = None
    high: float | None = None
    two_valued: bool = False
    has_others: bool = False  # a published equation names some levels, and any other is its reference

    @classmethod
    def of(cls, variable: PatientVariable) -> "SeenValues":
        if variable.levels is not None:
            return cls(list(variable.levels))
        low, high = float(np.nanmin(variable.values)), float(np.nanmax(variable.values))
        return cls(None, low, high, not ((variable.values > low) & (variable.values < high)).any())

    @property
    def is_stated(self) -> bool:
        """Whether its range, or all its categories, are known."""
        return self.low is not None or (self.levels is not None and not self.has_others)

    def is_beyond(self, values: np.ndarray) -> np.ndarray:
        return np.zeros(len(values), bool) if self.low is None else (values < self.low) | (values > self.high)

    def read(self, table: Table, name: str) -> PatientVariable:
        if (answers := self._answers(table, name)) is not None:
            return PatientVariable(name, answers, None if self.levels is None else ("0", "1"))
        if self.levels is None:
            return PatientVariable(name, table.numbers(name))
        factor = table.factor(name)
        if self.has_others:
            return SeenValues([*self.levels, *self._others(factor, name)]).read(table, name)
        values = positions_in(self.levels, factor)[factor.codes]
        for row in np.flatnonzero(values < 0)[:1]:
            raise ClinfitError(
                f"`{name}` is `{factor.levels[factor.codes[row]]}` in {table.row_name(row)}, a category that the score "
                f"has never seen. It knows: {', '.join(self.levels)}."
            )
        if not factor.aliases:
            return PatientVariable(name, values, tuple(self.levels))
        aliases = ("nan" if code is None else factor.aliases[code] for code in map(factor.code_of, self.levels))
        return PatientVariable(name, values, tuple(self.levels), aliases=tuple(aliases))

    def _answers(self, table: Table, name: str) -> np.ndarray | None:
        """A column of yes and no as 1 and 0, where those are the numbers that the score knows."""
        is_flag = sorted(self.levels or ()) == ["0", "1"] or (self.two_valued and (self.low, self.high) == (0, 1))
        if (self.levels is not None and not is_flag) or not table.is_text(name):
            return None
        factor = table.factor(name)
        if factor.aliases or not factor.levels or not _ANSWERS.keys() >= set(map(fold, factor.levels)):
            return None
        if not is_flag:
            advice = "" if self.is_stated else f" If it is 1 for yes, define the score with --values {name}=0/1."
            raise ClinfitError(f"The score takes `{name}` as a number, but this table has yes or no.{advice}")
        return np.array([*(_ANSWERS[fold(label)] for label in factor.levels), np.nan])[factor.codes]

    def _others(self, factor: Factor, name: str) -> list[str]:
        """The labels that the equation does not name. Several, with a named one absent, suggest another spelling."""
        named = self.levels or []
        others = [label for label, place in zip(factor.levels, positions_in(named, factor), strict=False) if place < 0]
        absent = [label for label in named if factor.code_of(label) is None]
        if absent and len(others) > 1:
            raise ClinfitError(
                f"The score asks whether `{name}` is {listed(absent)}, but this table has {listed(others)} instead. "
                "Spell them alike, or list every category with `risk define --values`."
            )
        if others:
            note(f"The equation does not name {listed(others)} of `{name}`, so that is taken as its reference.")
        return others
