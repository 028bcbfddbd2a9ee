"""`clinfit predict`."""

import clinfit
from clinfit.cli.adapter import Given, Json, command
from clinfit.cli.output import show_rows, status
from clinfit.population.predict.options import PredictOptions


@command(PredictOptions)
def predict(given: Given, *, json: Json = False) -> int:
    from clinfit.population.fitted.sources import is_stream

    path = given.pop("fit")
    fit = None if is_stream(path) else clinfit.load(path)  # a stream is evaluated on the rows and values given
    rows = clinfit.predict(path if fit is None else fit, **given)
    show_rows(rows, json)
    return status((fit is None or fit.converged) and not rows["estimate"].is_nan().any())
