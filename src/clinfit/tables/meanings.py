"""What a source says of a column beyond its cells, and the cells that cannot be used as they stand."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal

Use = Literal["categories", "numbers", "response", "times"]
FaultKind = Literal["error", "code", "code among numbers", "merged", "merged dose", "time", "order"]

_USES_REFUSED: dict[FaultKind, tuple[Use, ...]] = {
    "error": ("categories", "numbers", "response", "times"),
    "code": ("categories", "numbers", "response", "times"),
    "code among numbers": ("numbers", "response", "times"),  # as a category, 99 is a level like any other
    "merged": ("response",),
    "merged dose": ("numbers", "response"),
    "time": ("numbers", "times"),
    "order": ("times",),
}
CODE_KINDS: tuple[FaultKind, ...] = ("code", "code among numbers")


@dataclass(frozen=True)
class CellFault:
    """Cells that are an error once their column is used: those that hold `value`, or else those in `rows`.

    Faults are found when a source is read, so a part of a table is judged as the whole was.
    """

    kind: FaultKind
    reason: str  # follows the cell's name in the message
    value: float | str | None = None
    rows: tuple[int, ...] = ()

    def forbids(self, use: Use) -> bool:
        return use in _USES_REFUSED[self.kind]


@dataclass(frozen=True)
class Meaning:
    unit: str | None = None
    labels: tuple[tuple[float, str], ...] = ()  # each code of SPSS or Stata, with its label
    order: tuple[str, ...] = ()  # of a frame's categories
    is_identifier: bool = False  # whether it groups the rows, and is kept as written for that reason
    days: str | None = None  # the column of dates that these times count from
    is_elapsed: bool = False  # whether these times count the days themselves, so that no date joins them
    faults: tuple[CellFault, ...] = ()
    origins: tuple[tuple[int, float], ...] = ()  # a row's number, and the hour of an earlier row that was left out

    def with_faults(self, *faults: CellFault) -> "Meaning":
        return replace(self, faults=self.faults + faults)

    def without(self, kinds: Collection[FaultKind]) -> "Meaning":
        return replace(self, faults=tuple(fault for fault in self.faults if fault.kind not in kinds))

    def of_other_cells(self) -> "Meaning":
        """What still holds once the column's cells have been replaced."""
        of_values = tuple(fault for fault in self.faults if not fault.rows)
        return Meaning(self.unit, self.labels, self.order, self.is_identifier, faults=of_values)
