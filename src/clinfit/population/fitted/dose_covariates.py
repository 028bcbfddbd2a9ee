"""Covariates that hold the size of the dose or its route, and so must change with it."""

from collections.abc import Collection, Iterable

import numpy as np

from clinfit.engine.model.model import Model
from clinfit.language.expressions import cell_reader, column
from clinfit.records.records import Records
from clinfit.support.errors import ClinfitError
from clinfit.tables.factors import fold
from clinfit.tables.roles import is_name_for

_PARTS_OF_NAMES = ("dos", "amt", "amount")
_MOST_DOSE_GROUPS = 6


def dose_covariates(model: Model, names: Iterable[str]) -> dict[str, float]:
    """Those of these numeric columns that hold each dose's amount, with what they hold for one unit of it.

    A weight is also a multiple of the amount where doses go by weight, so the column's name counts too.
    """
    if not model.has_records:
        return {}
    doses, found = given_doses(model), {}
    sizes, subjects = len(set(doses.amount)), len(set(doses.subject))
    for name in sorted(names):
        ratios = cell_reader(model.table)(column(name))[doses.row] / doses.amount
        is_amount, is_named = np.allclose(ratios, 1), any(part in fold(name) for part in _PARTS_OF_NAMES)
        is_multiple = sizes > 1 and ratios[0] > 0 and np.allclose(ratios / ratios[0], 1)
        if is_amount and (is_name_for("DOSE", name) or (is_named and sizes)):
            found[name] = 1.0
        elif is_multiple and (is_named or (is_amount and sizes <= min(_MOST_DOSE_GROUPS, subjects / 2))):
            found[name] = float(ratios[0])
    return found


def dose_codes(model: Model, names: Iterable[str]) -> list[str]:
    """Those of these columns that sort the study's doses into groups by size, as ARM = 1, 2, 3 may.

    The table cannot say whether such a column stands for the dose, or for something that the dose was chosen by.
    """
    if not model.has_records:
        return []
    doses, table = given_doses(model), model.table
    doses = doses.take(np.argsort(doses.amount))
    most = min(_MOST_DOSE_GROUPS, len(set(doses.subject)) / 2)

    def is_code(name: str) -> bool:
        codes = table.factor(name).codes[doses.row]
        changes = np.flatnonzero(np.diff(codes))
        is_in_order = len(changes) + 1 == len(set(codes)) and (np.diff(doses.amount)[changes] > 0).all()
        return bool(0 < len(changes) <= most - 1 and is_in_order and not _go_together(codes, doses.compartment))

    return [name for name in names if name in table.names and name != table.roles.occasion and is_code(name)]


def route_codes(model: Model, names: Iterable[str]) -> list[str]:
    """Those of these columns that only tell the study's routes apart, as ORAL = 0, 1 does."""
    if not model.has_records:
        return []
    doses, table = given_doses(model), model.table
    names = [name for name in names if name in table.names and name not in table.roles.record_columns]
    return [name for name in names if _go_together(table.factor(name).codes[doses.row], doses.compartment)]


def refuse_unset_route(codes: Iterable[str]) -> None:
    for name in codes:
        raise ClinfitError(
            f"`{name}` goes with the route in the study, so it must suit this one. Give --at {name}=VALUE."
        )


def _go_together(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether both vary, and each value of one comes with just one value of the other."""
    return 1 < len(set(first)) == len(set(second)) == len(set(zip(first, second, strict=True)))


def refuse_unset_dose(names: Iterable[str], codes: Collection[str], settled: Collection[str]) -> None:
    """Under a new dose, a column called DOSE and any of the `dose_codes` must follow it or be given."""
    for name in (name for name in names if fold(name) not in map(fold, settled)):
        if is_name_for("DOSE", name):
            raise ClinfitError(
                f"The model reads `{name}`, which is not the amount of each dose, so a new dose cannot set it. "
                f"Give one dose at a time, with --at {name}=VALUE."
            )
        if fold(name) in map(fold, codes):
            raise ClinfitError(
                f"The model reads `{name}`, which goes with the dose in the study, so a new dose may change it. "
                f"Set it with --at {name}=VALUE: for one dose at a time, if it stands for the dose."
            )


def given_doses(model: Model) -> Records:
    return model.records.take(np.flatnonzero(model.records.is_dose & (model.records.amount > 0)))
