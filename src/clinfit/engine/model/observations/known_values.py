"""The values that a predictor with a `missing` line does have, as the likelihood scores them."""

import numpy as np

from clinfit.engine.model.latents import BY_ROW, Imputed
from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.observations import Observed
from clinfit.engine.model.responses import MEASURED, Response
from clinfit.graph import ONE
from clinfit.records.records import refuse_rows


def as_a_response(imputed: Imputed, model: Model, is_observation: np.ndarray) -> tuple[Response, Observed]:
    """Each row's value counts at its observation, and each subject's once, at its first."""
    values = model.table.numbers(imputed.column)
    used = is_observation & ~np.isnan(values)
    if imputed.law.distribution.is_logged:
        refuse_rows(model.table, values <= 0, imputed.column, "`lognormal` allows nothing at or below 0.")
    if imputed.effect.grouping != BY_ROW:
        [codes] = (grouping.factor.codes for grouping in model.groupings if imputed.effect in grouping.effects)
        rows = np.flatnonzero(used)
        used = np.isin(np.arange(len(used)), rows[np.unique(codes[rows], return_index=True)[1]])
    values, ones = np.where(used, values, 1), np.ones(len(used))
    observed = Observed(used, values, 0 * ones, values, -np.inf * ones, np.inf * ones, ones)
    return Response(imputed.column, MEASURED, ONE, imputed.law, imputed.source), observed
