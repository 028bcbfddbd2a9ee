"""A table's columns as numbers, categories or ordered categories, as the options of `risk screen` say."""

import re

from clinfit.risk.patients.variables import PatientVariable, positions_in
from clinfit.risk.screening.options import ScreenOptions
from clinfit.support.errors import ClinfitError
from clinfit.support.options import items
from clinfit.support.text import listed
from clinfit.tables import Factor, Table

MOST_LEVELS = 100
_ROMAN = ("0", "I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X")


class ColumnTypes:
    def __init__(self, table: Table, options: ScreenOptions) -> None:
        self.table, self.categorical = table, {table.require(name) for name in items(options.categorical)}
        parts = [entry.partition("=") for entry in items(options.ordered)]
        self.orders = {table.require(name): list(dict.fromkeys(items(order, "<"))) for name, _, order in parts}

    def variable(self, name: str) -> PatientVariable:
        variable = PatientVariable.of(self.table, name, name in self.categorical or name in self.orders)
        if variable.levels is not None and len(variable.levels) > MOST_LEVELS:
            raise ClinfitError(f"`{name}` has {len(variable.levels):,} categories, and the limit is {MOST_LEVELS}.")
        if name not in self.orders:
            return variable
        return _in_order(variable, self.orders[name] or _evident_order(variable, self.table))


def _evident_order(variable: PatientVariable, table: Table) -> list[str]:
    labels = variable.labels
    if not table.is_text(variable.name) or table.has_order(variable.name):
        return list(labels)
    if all(label.upper() in _ROMAN for label in labels):
        return sorted(labels, key=lambda label: _ROMAN.index(label.upper()))
    if all(re.fullmatch(r"\D*\d", label) for label in labels) and len({label[:-1] for label in labels}) == 1:
        return sorted(labels)
    raise ClinfitError(
        f"The labels of `{variable.name}` do not show their order. "
        f'Give it, lowest first, in the form --ordered "{variable.name}={"<".join(labels)}".'
    )


def _in_order(variable: PatientVariable, order: list[str]) -> PatientVariable:
    positions = positions_in(order, Factor(variable.codes, variable.labels, variable.aliases))
    if left_out := [label for label, position in zip(variable.labels, positions, strict=False) if position < 0]:
        raise ClinfitError(f"The order given for `{variable.name}` leaves out {listed(left_out)}.")
    return PatientVariable(variable.name, positions[variable.codes], tuple(order), ordered=True)
