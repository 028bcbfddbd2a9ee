"""`clinfit summary`."""

from typing import Annotated

import clinfit
from clinfit.cli.adapter import Given, Json, command, flag
from clinfit.cli.output import show, show_rows, status
from clinfit.population.fit.options import SummaryOptions


@command(SummaryOptions)
def summary(
    given: Given, *, json: Json = False, draws: Annotated[bool, flag("Print the draws as CSV instead.")] = False
) -> int:
    fit = clinfit.summary(**given)
    if not draws:
        return show(fit, json)
    show_rows(fit.draws_frame(), json)
    return status(fit.trusted)
