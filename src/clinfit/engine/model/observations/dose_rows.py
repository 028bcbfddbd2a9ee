"""What a response's cell on a dose's row is: a level, or a placeholder such as 0 or -99."""

import numpy as np

from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.censoring import mentioned_columns
from clinfit.engine.model.responses import Response
from clinfit.records.records import numbers_or_zero, refuse_rows

_CODES = (-9, -99, -999, -9999, -99999)
_REPEATS_OF_A_FILLER = 3


def dose_rows(model: Model) -> np.ndarray:
    """The rows that are doses, even for a model that does not read the table as dosing records."""
    table = model.table
    is_dose = np.zeros(len(table), dtype=bool)
    if model.has_records:
        is_dose[model.records.row] = model.records.is_dose
    elif (name := table.roles.amount) and name not in mentioned_columns(model) and table.frame[name].dtype.is_numeric():
        is_dose = numbers_or_zero(table, "AMT") > 0
    return is_dose & (model.has_records or not is_dose.all())


def placeholders(model: Model, response: Response, values: np.ndarray, side: np.ndarray) -> np.ndarray:
    """The doses' rows whose value only fills the cell."""
    is_dose = dose_rows(model)
    is_filled, others = is_dose & ~np.isnan(values), values[~is_dose]
    is_code = np.isin(values, _CODES) & ~(others <= 0.9 * values[is_filled].min(initial=0)).any()
    if not (others < 0).any():
        is_code |= values == -1
    is_level = is_filled & (values != 0) & ~is_code
    if is_level.any() and not model.has_records:  # so the amounts may be a covariate of ordinary rows
        return np.zeros_like(is_dose)
    _refuse_filler(model, response, is_dose, is_level & (side == 0), values)
    zeros_count = is_level.any() and response.law.distribution.is_discrete
    return is_filled & (is_code | ((values == 0) & (not zeros_count)))


def _refuse_filler(
    model: Model, response: Response, is_dose: np.ndarray, is_level: np.ndarray, values: np.ndarray
) -> None:
    table = model.table
    is_settled = table.saved_format is not None or table.roles.event or table.roles.missing_response
    if is_settled or is_dose.sum() < _REPEATS_OF_A_FILLER or (is_level != is_dose).any():
        return
    if len(same := np.unique(values[is_dose])) == 1:
        reason = (
            f"every dose's row holds {same[0]:g}. If that only fills the cell, empty it. "
            "If it was measured, add a column MDV that is 0 on those rows."
        )
        refuse_rows(table, is_dose, response.column, reason)
