"""`clinfit regimens`."""

from typing import Annotated

import clinfit
from clinfit.cli.adapter import Given, Json, command, flag
from clinfit.cli.output import show, show_rows, status
from clinfit.population.regimens.options import RegimenOptions


@command(RegimenOptions)
def regimens(
    given: Given,
    *,
    json: Json = False,
    csv: Annotated[bool, flag("Print each regimen's statistics as CSV instead.")] = False,
) -> int:
    found = clinfit.regimens(**given)
    if not csv:
        return show(found, json)
    show_rows(found.summary(), json)
    return status(found.trusted)
