"""`clinfit.risk.fit`."""

import numpy as np

from clinfit.language import Expr, parse_formula
from clinfit.loading import load_table
from clinfit.risk.notes import Notes
from clinfit.risk.outcomes.reading import OutcomeDefinition, TableOutcome, read_outcome
from clinfit.risk.patients.cohort import Cohort
from clinfit.risk.patients.design import Design
from clinfit.risk.patients.enrolment import Enrolment, enrol
from clinfit.risk.patients.variables import PatientVariable
from clinfit.risk.regression.fitter import one_blas_thread
from clinfit.risk.scores.building import build_score
from clinfit.risk.scores.naming import name_to_save
from clinfit.risk.scores.options import RiskFitOptions
from clinfit.risk.scores.procedure import Procedure
from clinfit.risk.scores.result import Score
from clinfit.support.errors import ClinfitError
from clinfit.support.options import items, takes
from clinfit.support.text import listed
from clinfit.tables import Table


@takes(RiskFitOptions)
@one_blas_thread()
def fit(options: RiskFitOptions) -> Score:
    formula, notes = parse_formula(options.formula), Notes()
    definition = OutcomeDefinition(
        formula.left.span.text, options.event, horizon=options.horizon, competing=options.competing
    ).checked(formula.left)
    whole = load_table(options.data, options)
    procedure, outcome = _procedure(options, whole), read_outcome(formula.left, definition, whole, notes)
    enrolment = enrol(whole, outcome, _blanks(formula.right, whole, outcome), options, notes)
    cohort = _cohort(formula.right, enrolment, procedure)
    data = name_to_save(options.data, options.where)
    score = Score(*build_score(options.formula.strip(), data, definition, enrolment, cohort, procedure, options, notes))
    return score.written(options.out, options.report)


def _procedure(options: RiskFitOptions, table: Table) -> Procedure:
    steps, forced = items(options.select), frozenset(map(table.require, items(options.keep)))
    screen_p = options.screen_p if "screen" in steps else None
    return Procedure(screen_p, "backward" in steps, forced, options.penalty, options.strength)


def _blanks(right: Expr, table: Table, outcome: TableOutcome) -> dict[str, np.ndarray]:
    columns = {column: name for name in right.names() if (column := table.find(name.text)) is not None}
    for column in columns.keys() & outcome.columns:
        raise columns[column].error(f"`{column}` is part of the outcome, so it cannot predict it.")
    return {column: table.frame[column].is_null().to_numpy() for column in columns}


def _cohort(right: Expr, enrolment: Enrolment, procedure: Procedure) -> Cohort:
    table, design = enrolment.table, Design.of(right, enrolment.table)
    if absent := sorted(procedure.forced - set(design.variables)):
        raise ClinfitError(f"keep names {listed(absent)}, which the formula does not use.")
    variables = {name: PatientVariable.of(table, name, name in design.factors) for name in design.variables}
    return Cohort(design, variables, enrolment.outcome, table)
