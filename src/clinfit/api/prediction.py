"""`clinfit.predict`."""

from typing import Unpack

import polars as pl

from clinfit.analysis.prediction import Subjects, predict_rows
from clinfit.analysis.result import tails
from clinfit.api.data import Reading
from clinfit.api.fit import Fit, as_fit
from clinfit.api.models import load_for_model
from clinfit.errors import ClinfitError
from clinfit.files import PathLike
from clinfit.messages import note
from clinfit.parallel import choose_seed
from clinfit.tables import Data


def predict(
    fit: Fit | PathLike,
    data: Data | None = None,
    *,
    typical: bool = False,
    noise: bool = False,
    subjects: Subjects | None = None,
    level: float = 0.95,
    draws: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    **reading: Unpack[Reading],
) -> pl.DataFrame:
    """The rows of `data`, or the fit's own, with the curve's `estimate`, `lower`, `upper` and `median`.

    `typical` sets group effects to zero, and `noise` widens the interval to that of a new observation. A subject that
    the fit has not seen is drawn from the population. If `data` reuses a fitted label, `subjects` must say whether it
    means the "fitted" subject or a "new" one.
    """
    tails(level)
    if subjects not in (None, "fitted", "new"):
        raise ClinfitError(f"subjects must be `fitted` or `new`, not `{subjects}`.")
    fitted = as_fit(fit)
    result, table = fitted.result, None
    if data is not None:
        table = load_for_model(result.recipe.text, data, **reading)
    elif reading.get("where"):
        table, subjects = load_for_model(result.recipe.text, result.recipe.table, **reading), subjects or "fitted"
    if not fitted.converged:
        note("The fit did not converge, so do not trust these predictions.")
    if result.report.get("prior_only"):
        note("These are the predictions of the priors alone.")
    return predict_rows(
        result,
        table,
        typical=typical,
        noise=noise,
        subjects=subjects,
        level=level,
        draws=draws,
        seed=choose_seed(result.report["seed"] if seed is None else seed),
        threads=threads,
    )
