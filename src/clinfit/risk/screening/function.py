"""`clinfit.risk.screen`: each variable against the outcome."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from clinfit.language import Expr, parse_expression
from clinfit.loading import load_table
from clinfit.pages.page import Page
from clinfit.risk.notes import Notes
from clinfit.risk.outcomes.event_times import EventTimes
from clinfit.risk.outcomes.events import event_levels, read_event
from clinfit.risk.outcomes.reading import OutcomeDefinition, is_event_time, parse_outcome, read_outcome
from clinfit.risk.patients.missing import known_outcomes
from clinfit.risk.patients.repeats import subject_column
from clinfit.risk.patients.variables import PatientVariable, Variables, on_rows
from clinfit.risk.regression.intervals import normal_quantile
from clinfit.risk.result import RiskResult
from clinfit.risk.screening.baseline import Baseline, baseline_row, row_for_times
from clinfit.risk.screening.columns import ColumnTypes
from clinfit.risk.screening.options import ScreenOptions
from clinfit.risk.screening.page import screening_page
from clinfit.support.documents import plain
from clinfit.support.errors import ClinfitError
from clinfit.support.options import items, takes
from clinfit.support.parallel import choose_seed

if TYPE_CHECKING:
    from clinfit.risk.screening.plots import ScreeningPlots


@dataclass(frozen=True, repr=False, eq=False)
class Screening(RiskResult[Baseline]):
    """Bivariate tests and the baseline table."""

    outcome: PatientVariable | EventTimes
    variables: Variables

    @property
    def plot(self) -> "ScreeningPlots":
        """`variable(name)` and `all()`: the picture that suits each pair, as a Matplotlib figure."""
        from clinfit.risk.screening.plots import ScreeningPlots

        return ScreeningPlots(self.details, self.outcome, self.variables)

    def summary(self) -> pl.DataFrame:
        """One row for each variable."""
        keys = ("type", "test", "statistic", "p", "missing", "standardised_difference")
        rows = self.details.variables
        columns = {key: plain([getattr(row, key) for row in rows.values()]) for key in keys}
        return pl.DataFrame({"variable": list(rows)} | columns)

    def _page(self, full: bool) -> Page:
        return screening_page(self.details, self.plot if full else None)


@takes(ScreenOptions)
def screen(options: ScreenOptions) -> Screening:
    seed, notes = choose_seed(options.seed), Notes()
    types = ColumnTypes(load_table(options.data, options), options)
    written = parse_outcome(options.outcome, types.table)
    if name := subject_column(types.table):
        notes.tell(
            f"Some values of `{name}` have several rows. These tests count each row as a patient, so p is too small."
        )
    if is_event_time(written):
        result = _against_times(written, types, options, seed, notes)
    else:
        OutcomeDefinition(options.outcome, options.event, competing=options.competing).checked(written)
        result = _against_values(types, options, seed, notes)
    if options.report is not None:
        result.report(options.report)
    return result


def _against_values(types: ColumnTypes, options: ScreenOptions, seed: int, notes: Notes) -> Screening:
    outcome, meaning, parts = _outcome(options.outcome, options.event, types)
    if len(np.unique(outcome.values[~outcome.missing])) < 2:
        raise ClinfitError(f"The outcome `{options.outcome}` does not vary, so nothing can be tested against it.")
    known = int(known_outcomes(outcome.values, notes).sum())
    variables = _predictors(items(options.predictors), parts, types, notes)
    rng, z = np.random.default_rng(seed), normal_quantile(options.level)
    groups = dict(zip(outcome.labels, np.bincount(outcome.codes), strict=False)) if outcome.is_categorical else {}
    rows = {name: baseline_row(variable, outcome, rng, z) for name, variable in variables.items()}
    table = Baseline(outcome.name, meaning, known, len(types.table) - known, groups, rows, options.level, seed, notes)
    return Screening(table, outcome, variables)


def _against_times(written: Expr, types: ColumnTypes, options: ScreenOptions, seed: int, notes: Notes) -> Screening:
    definition = OutcomeDefinition(options.outcome, options.event, horizon=math.inf, competing=options.competing)
    read = read_outcome(written, definition, types.table, notes)
    known = known_outcomes(read.whole.events, notes)
    outcome, z = read.whole.take(known), normal_quantile(options.level)
    assert isinstance(outcome, EventTimes)
    if not outcome.events.any():
        raise ClinfitError(f"No patient has the event ({read.event.meaning}), so nothing can be tested against it.")
    variables = on_rows(_predictors(items(options.predictors), read.columns, types, notes), known)
    rows = {name: row_for_times(each, outcome, np.random.default_rng(seed), z) for name, each in variables.items()}
    counts, events = (len(outcome), len(known) - len(outcome)), int(outcome.events.sum())
    table = Baseline(options.outcome, read.event.meaning, *counts, {}, rows, options.level, seed, notes, events=events)
    return Screening(table, outcome, variables)


def _outcome(text: str, event: str | None, types: ColumnTypes) -> tuple[PatientVariable, str | None, list[str]]:
    """The outcome, with the event last if it has two values; what the event is; and the columns that it reads."""
    if (name := types.table.find(text)) is None:
        read = read_event(parse_expression(text), types.table, event)
        return PatientVariable(text, read.values, ("no", "yes")), read.meaning, read.columns
    variable = types.variable(name)
    if len(variable.distinct) != 2 and event is None:
        return variable, None, [name]
    labels = types.table.factor(name).levels
    # The odds ratios need a direction, and the result says which was taken.
    event = event or (event_levels(labels) or labels)[-1]
    read = read_event(parse_expression(f"`{name}`"), types.table, event)
    is_event = types.table.factor(name).code_of(event)
    return PatientVariable(name, read.values, labels if is_event else labels[::-1]), read.meaning, [name]


def _predictors(names: list[str], outcome: list[str], types: ColumnTypes, notes: Notes) -> Variables:
    """A column that the user named must be usable. Of the rest, identifiers and the like are passed over."""
    if names:
        return {name: types.variable(name) for name in map(types.table.require, names)}
    variables = {}
    for name in [name for name in types.table.names if name not in outcome]:
        try:
            variable = types.variable(name)
        except ClinfitError as error:
            if name in types.orders or name in types.categorical:
                raise
            notes.tell(f"Not screened: {error}")
        else:
            variables[name] = variable
    if not variables:
        raise ClinfitError("The table has no column to test against the outcome.")
    return variables
