"""Covariates that hold the size of the dose, and so must change with it."""

from collections.abc import Collection, Iterable

import numpy as np

from clinfit.engine.model.model import Model
from clinfit.language.expressions import cell_reader, column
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
    doses, found = model.records.take(np.flatnonzero(model.records.is_dose & (model.records.amount > 0))), {}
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


def refuse_unset_dose(names: Iterable[str], settled: Collection[str]) -> None:
    """Under a new dose, a column called DOSE must follow it or be given."""
    for name in names:
        if is_name_for("DOSE", name) and fold(name) not in map(fold, settled):
            raise ClinfitError(
                f"The model reads `{name}`, which is not the amount of each dose, so a new dose cannot set it. "
                f"Give one dose at a time, with --at {name}=VALUE."
            )
