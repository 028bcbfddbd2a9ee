"""`clinfit risk`: clinical risk scores."""

from cyclopts import App

import clinfit
from clinfit.cli.adapter import Given, Json, command
from clinfit.cli.output import show, show_rows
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


@app.command(sort_key=1)
@command(ScreenOptions)
def screen(given: Given, *, json: Json = False) -> int:
    return show(clinfit.risk.screen(**given), json)


@app.command(sort_key=2)
@command(RiskFitOptions)
def fit(given: Given, *, json: Json = False) -> int:
    return show(clinfit.risk.fit(**given), json)


@app.command(sort_key=3)
@command(DefineOptions)
def define(given: Given, *, json: Json = False) -> int:
    return show(clinfit.risk.define(**given), json)


@app.command(sort_key=4)
@command(RiskPredictOptions)
def predict(given: Given, *, json: Json = False) -> None:
    show_rows(clinfit.risk.predict(**given), json)


@app.command(sort_key=5)
@command(RatioOptions)
def ratio(given: Given, *, json: Json = False) -> None:
    show_rows(clinfit.risk.ratio(**given), json)


@app.command(sort_key=6)
@command(ValidateOptions)
def validate(given: Given, *, json: Json = False) -> int:
    return show(clinfit.risk.validate(**given), json)


@app.command(sort_key=7)
@command(UpdateOptions)
def update(given: Given, *, json: Json = False) -> int:
    return show(clinfit.risk.update(**given), json)


@app.command(sort_key=8)
@command(RiskCompareOptions)
def compare(given: Given, *, json: Json = False) -> int:
    return show(clinfit.risk.compare(**given), json)


@app.command(sort_key=9)
@command(CalculatorOptions)
def calculator(given: Given) -> None:
    clinfit.risk.calculator(**given)
    note(f"Wrote {given.get('out', CalculatorOptions.out)}.")


@app.command(sort_key=10)
@command(FeedbackOptions)
def feedback(given: Given, *, json: Json = False) -> int:
    return show(clinfit.risk.feedback(**given), json)
