"""`clinfit translate`."""

import clinfit
from clinfit.cli.adapter import Given, command
from clinfit.cli.output import write_out
from clinfit.nmtran.options import TranslateOptions


@command(TranslateOptions)
def translate(given: Given) -> None:
    write_out(clinfit.translate(**given))
