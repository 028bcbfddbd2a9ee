"""From a cohort to a score with its validation, for `fit` and for `update`."""

import math
from dataclasses import replace

import numpy as np

from clinfit.risk.notes import Notes
from clinfit.risk.outcomes.reading import OutcomeDefinition
from clinfit.risk.patients.cohort import Cohort, CompletedSample
from clinfit.risk.patients.design import variables_of
from clinfit.risk.patients.enrolment import Enrolment
from clinfit.risk.performance.centres import by_group, groups_in
from clinfit.risk.performance.curves import performance_curves
from clinfit.risk.performance.measures import performance
from clinfit.risk.performance.sample_size import check_sample_size
from clinfit.risk.regression.fitter import collinear_columns, maximise
from clinfit.risk.regression.intervals import normal_quantile
from clinfit.risk.scores.coefficients import Inference
from clinfit.risk.scores.equation import Equation
from clinfit.risk.scores.findings import ScoreDiagnostics, ScoreFindings
from clinfit.risk.scores.fingerprints import fingerprints_of
from clinfit.risk.scores.internal_validation import Validator
from clinfit.risk.scores.options import BuildingOptions, UpdateOptions
from clinfit.risk.scores.procedure import Development, Procedure, develop, separating_terms
from clinfit.risk.scores.ratios import between_quartiles
from clinfit.risk.scores.selection import effective_parameters
from clinfit.support.errors import ClinfitError
from clinfit.support.parallel import choose_seed, thread_count
from clinfit.support.text import counted, listed

_CELLS_IN_ALL_THREADS = 40_000_000  # each thread holds some vectors or, to impute, a whole resample
_VECTORS_IN_A_RESAMPLE = 8


def build_score(
    formula: str,
    data: str,
    definition: OutcomeDefinition,
    enrolment: Enrolment,
    cohort: Cohort,
    procedure: Procedure,
    options: BuildingOptions,
    notes: Notes,
) -> tuple[ScoreFindings, Equation]:
    seed, threads = choose_seed(options.seed), thread_count(options.threads)
    outcome, repeats, is_cox = cohort.outcome, enrolment.repeats, cohort.outcome.horizon is not None
    centres = None if options.validate_by is None else groups_in(enrolment.table, options.validate_by)
    width = len(cohort.design.names) if cohort.has_blanks else _VECTORS_IN_A_RESAMPLE
    resampling_threads = max(1, min(threads, _CELLS_IN_ALL_THREADS // (len(cohort) * width)))

    rng, everyone = np.random.default_rng(seed), np.ones(len(cohort))
    completed = cohort.completed(everyone, rng, enrolment.copies, resampling_threads)
    _check_collinearity(cohort, completed, procedure, isinstance(options, UpdateOptions), notes)
    development = develop(cohort, procedure, everyone, completed, rng)
    fitted = development.fit
    if fitted.penalty.firth and len(fitted.used) >= len(cohort):
        raise _too_wide("The screen leaves at least", len(fitted.used), len(cohort))
    if fitted.penalty.firth and procedure.penalty != "firth":
        _tell_of_separation(completed, development, notes)
        procedure = procedure if procedure.selects else replace(procedure, penalty="firth")

    inference, z = Inference(cohort, completed, fitted, repeats, resampling_threads), normal_quantile(options.level)
    equation, coefficients = inference.equation(), inference.coefficients(options.level)
    tests, trends = inference.tests(development.terms), inference.proportional_hazards(development.terms)
    likelihood_ratio = 2 * (fitted.loglik - maximise(completed.sample, fitted.used[:1]).loglik)
    baseline = float(outcome.scale.no_risk(equation.beta[0] + (equation.mean_offset or 0)))
    del inference, completed  # the imputed copies are most of the memory, and judging needs as many again

    judged = cohort.for_judging(rng, enrolment.copies, resampling_threads)
    predictor = judged.predictors(fitted.beta, outcome.scale)
    apparent = performance(predictor, outcome, z, True, repeats.clusters)
    validator = Validator(cohort, repeats, procedure, judged, fitted, seed, resampling_threads)
    patients, candidates = repeats.patient_count or len(cohort), len(cohort.design.names) - 1
    findings = ScoreFindings(
        **vars(enrolment.account),
        formula=formula,
        data=data,
        outcome=definition,
        deviance=-2 * fitted.loglik,
        aic=-2 * fitted.loglik + 2 * (effective_parameters(fitted) - (1 if is_cox else 0)),
        penalty=fitted.penalty.name,
        strength=fitted.penalty.ridge or fitted.penalty.lasso or None,
        diagnostics=ScoreDiagnostics(fitted.converged),
        kept=variables_of(development.terms),
        terms=[term.label for term in development.terms],
        selection=development.selection,
        coefficients=coefficients,
        ratios=between_quartiles(equation, cohort.variables, math.nan if fitted.penalty.lasso else z) or None,
        baseline_survival=baseline if is_cox else None,
        tests=tests,
        proportional_hazards=trends,
        sample_size=check_sample_size(outcome, patients, candidates, likelihood_ratio),
        apparent=apparent,
        corrected=validator.correct(apparent, options.bootstrap, options.cluster, notes),
        level=options.level,
        seed=seed,
        notes=notes,
        curves=performance_curves(predictor, outcome, z, repeats.clusters),
        fingerprints=fingerprints_of(enrolment, cohort.variables, equation.predictors),
    )
    if options.validate_by is not None and centres is not None:
        left_out = validator.leave_groups_out(centres, options.level)
        validation = by_group(options.validate_by, centres, left_out, outcome, options.level, notes)
        findings = replace(findings, validated_by=validation)
    return findings, equation


def _check_collinearity(
    cohort: Cohort, completed: CompletedSample, procedure: Procedure, is_update: bool, notes: Notes
) -> None:
    """Which of two collinear variables to keep is the user's choice. An empty cell of an interaction is not."""
    names, sample = cohort.design.names, completed.sample
    shrinks = procedure.penalty in ("ridge", "lasso")
    if len(names) >= len(cohort):
        if not shrinks and procedure.screen_p is None:
            raise _too_wide("The formula has", len(names), len(cohort))
        return
    in_interactions = {column for term in cohort.design.terms if term.is_interaction for column in term.columns}
    for column, sources in collinear_columns(sample, sample.all_columns).items():
        others = [names[source] for source in sources if source]
        fault = f"`{names[column]}` is " + (f"collinear with {listed(others)}" if others else "the same in every row")
        if shrinks and others:
            notes.tell(f"{fault}. The penalty alone decides how they share their effect.")
        elif column in in_interactions:
            notes.tell(f"{fault}, so it has no coefficient.")
        else:
            remedy = "Use a simpler --method." if is_update else f"Leave {'one' if others else 'it'} out."
            raise ClinfitError(f"{fault}, so its effect cannot be estimated. {remedy}")


def _too_wide(subject: str, columns: int, rows: int) -> ClinfitError:
    return ClinfitError(
        f"{subject} {columns:,} columns for {counted(rows, 'row')}. Leave some out, or use --penalty ridge or lasso."
    )


def _tell_of_separation(completed: CompletedSample, development: Development, notes: Notes) -> None:
    terms = separating_terms(completed.sample, development.terms, development.fit.used)
    notes.tell(
        f"Separation by {listed([term.label for term in terms])}: some patients' outcomes are predicted perfectly, so "
        "an ordinary fit has an infinite coefficient. Firth's penalty was used."
    )
