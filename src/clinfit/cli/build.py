"""`clinfit build`."""

import clinfit
from clinfit.cli.adapter import Given, Json, command
from clinfit.cli.output import show
from clinfit.population.build.options import BuildOptions


@command(BuildOptions)
def build(given: Given, *, json: Json = False) -> int:
    return show(clinfit.build(**given), json)
