"""`clinfit conditional-effects`."""

import clinfit
from clinfit.cli.adapter import Given, Json, command
from clinfit.cli.output import show_rows, status
from clinfit.population.conditional.options import ConditionalOptions


@command(ConditionalOptions)
def conditional_effects(given: Given, *, json: Json = False) -> int:
    fit = clinfit.summary(given.pop("fit"), values=given.pop("values", None))
    rows = clinfit.conditional_effects(fit, **given)
    show_rows(rows, json)
    return status(fit.converged and not rows["estimate"].is_nan().any())
