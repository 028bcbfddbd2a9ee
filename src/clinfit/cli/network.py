"""`clinfit network`: learn a network, and ask it questions."""

from cyclopts import App

import clinfit
from clinfit.cli.adapter import Given, Json, command, result_command
from clinfit.cli.output import show, show_rows, status
from clinfit.network.options import LearnOptions, QueryOptions
from clinfit.pages.result import Result

app = App(name="network", help="Select a causal network from data with missing values, and ask it questions.")
app.command(result_command("network.learn", LearnOptions))


@app.command
@command(QueryOptions)
def query(given: Given, *, json: Json = False) -> int:
    network = clinfit.network.load(given.pop("network"))
    answer = clinfit.network.query(network, **given)
    if isinstance(answer, Result):
        return show(answer, json)
    show_rows(answer, json, "tables" if given.get("tables") else "cells")
    return status(network.trusted)
