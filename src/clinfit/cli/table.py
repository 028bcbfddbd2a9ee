"""`clinfit table`."""

import clinfit
from clinfit.cli.adapter import Given, Json, command
from clinfit.cli.output import show
from clinfit.population.table.options import TableOptions


@command(TableOptions)
def table(given: Given, *, json: Json = False) -> int:
    return show(clinfit.table(given.pop("fits"), **given), json)
