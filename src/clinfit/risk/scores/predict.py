"""`clinfit.risk.predict`."""

import numpy as np
import polars as pl

from clinfit.loading import load_table
from clinfit.risk.patients.variables import any_missing
from clinfit.risk.regression.intervals import normal_quantile
from clinfit.risk.scores.centring import centring_doubt_in
from clinfit.risk.scores.options import RiskPredictOptions
from clinfit.risk.scores.storage import as_score
from clinfit.support.messages import note
from clinfit.support.options import takes
from clinfit.support.text import counted


@takes(RiskPredictOptions)
def predict(options: RiskPredictOptions) -> pl.DataFrame:
    """Returns the rows with `risk`, `lower`, `upper` and `flag`, which says why a risk is missing or in doubt."""
    score, table = as_score(options.score), load_table(options.data, options)
    equation, variables = score.equation, score.equation.read(table)
    predictor, se = equation.predictor(variables, len(table))
    # Only a published score lacks a covariance, and the others' findings are slow to read.
    if equation.covariance is None and (doubt := centring_doubt_in(score.details, equation, variables, predictor)):
        note(doubt)
    flags = {f"{name} is missing": variable.missing & np.isnan(predictor) for name, variable in variables.items()}
    flags["cannot be computed"] = np.isnan(predictor) & ~any_missing(list(variables.values()), len(table))
    flags |= equation.outside(variables, se)
    reasons = [pl.Series([None, text]).gather(rows.astype(np.int8)) for text, rows in flags.items() if rows.any()]
    flag = pl.select(
        pl.concat_str([pl.repeat(None, len(table), dtype=pl.String), *reasons], separator="; ", ignore_nulls=True)
    )
    margin = normal_quantile(options.level) * se
    risk = equation.scale.risk
    added = {"risk": risk(predictor), "lower": risk(predictor - margin), "upper": risk(predictor + margin)}
    columns = pl.DataFrame(added, nan_to_null=True).with_columns(flag=flag.to_series().replace("", None))
    if blank := columns["risk"].null_count():
        note(f"No risk could be computed for {counted(blank, 'row')}; `flag` says why.")
    if outside := columns["flag"].count() - blank:
        note(f"Outside the data that built the score: {counted(outside, 'row')}; `flag` says how.")
    while taken := set(columns.columns) & set(table.names):
        note(f"The table has a column `{min(taken)}` already, so the names of those added start with `new_`.")
        columns = columns.rename(lambda name: f"new_{name}")
    return table.frame.hstack(columns)
