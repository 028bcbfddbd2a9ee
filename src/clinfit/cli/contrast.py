"""`clinfit contrast`."""

import clinfit
from clinfit.cli.adapter import Given, Json, command
from clinfit.cli.output import show
from clinfit.population.contrast.options import ContrastOptions


@command(ContrastOptions)
def contrast(given: Given, *, json: Json = False) -> int:
    return show(clinfit.contrast(**given), json)
