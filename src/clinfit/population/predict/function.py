"""`clinfit.predict`."""

from dataclasses import replace

import polars as pl

from clinfit.population.fitted.sources import ModelSource, as_fitted, is_stream
from clinfit.population.predict.options import PredictOptions
from clinfit.population.predict.prediction import predict_rows
from clinfit.support.messages import note
from clinfit.support.options import takes


@takes(PredictOptions)
def predict(options: PredictOptions) -> pl.DataFrame:
    """Returns the rows with `estimate`, `lower`, `upper` and `median`.

    A subject that the fit has not seen is drawn from the population.
    """
    if is_stream(options.fit):  # its rows are both the fitted ones and those to predict
        fitted = as_fitted(options.fit, options.values, options.data, options, needs_observations=False)
        return predict_rows(fitted, None, replace(options, data=None))
    fitted = as_fitted(options.fit, options.values)
    recipe, table = fitted.recipe, None
    if options.data is not None or options.where:
        table = ModelSource.of_fit(fitted).rows(recipe.table if options.data is None else options.data, options)
    if not fitted.converged:
        note("The fit did not converge, so do not trust these predictions.")
    if fitted.prior_only:
        note("These are the predictions of the priors alone.")
    return predict_rows(fitted, table, options)
