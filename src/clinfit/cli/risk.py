"""`clinfit risk`: clinical risk scores."""

from cyclopts import App

import clinfit
from clinfit.cli.adapter import Given, Json, command, result_command
from clinfit.cli.output import show_rows
from clinfit.risk.scores.options import (
    CalculatorOptions,
    DefineOptions,
    RatioOptions,
    RiskCompareOptions,
    RiskFitOptions,
    RiskPredictOptions,
    UpdateOptions,
    ValidateOptions,
)
from clinfit.risk.screening.options import ScreenOptions
from clinfit.risk.simulation.options import FeedbackOptions
from clinfit.support.messages import note

app = App(name="risk", help="Screen variables, build and validate a risk score, and make its calculator.")
app.command(result_command("risk.screen", ScreenOptions), sort_key=1)
app.command(result_command("risk.fit", RiskFitOptions), sort_key=2)
app.command(result_command("risk.define", DefineOptions), sort_key=3)
app.command(result_command("risk.validate", ValidateOptions), sort_key=6)
app.command(result_command("risk.update", UpdateOptions), sort_key=7)
app.command(result_command("risk.compare", RiskCompareOptions), sort_key=8)
app.command(result_command("risk.feedback", FeedbackOptions), sort_key=10)


@app.command(sort_key=4)
@command(RiskPredictOptions)
def predict(given: Given, *, json: Json = False) -> None:
    show_rows(clinfit.risk.predict(**given), json)


@app.command(sort_key=5)
@command(RatioOptions)
def ratio(given: Given, *, json: Json = False) -> None:
    show_rows(clinfit.risk.ratio(**given), json)


@app.command(sort_key=9)
@command(CalculatorOptions)
def calculator(given: Given) -> None:
    clinfit.risk.calculator(**given)
    note(f"Wrote {given.get('out', CalculatorOptions.out)}.")
