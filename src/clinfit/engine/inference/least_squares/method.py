"""Least squares and direct maximum likelihood from the model to the result, with the bootstrap."""

import math
from functools import partial

import numpy as np

from clinfit.engine.density.layout import Layout
from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.inference.estimation import Estimation, affordable_draws
from clinfit.engine.inference.least_squares.curve_fits import fit_curves, refuse_effects
from clinfit.engine.inference.least_squares.errors import unbiased, uncertainty_at
from clinfit.engine.inference.least_squares.log_likelihood import DirectLikelihood
from clinfit.engine.inference.least_squares.marquardt import SETTLED
from clinfit.engine.inference.least_squares.scoring import Scorer, Scoring, common_scale
from clinfit.engine.inference.least_squares.search import SINGULAR, refit
from clinfit.engine.inference.point.bootstrap import EXAMINING, NOT_SETTLED, Refit, Resampler, bootstrap, strata_of
from clinfit.engine.inference.point.edges import FLAT
from clinfit.engine.inference.point.evaluation import evaluated_at, given_point
from clinfit.engine.inference.point.optimum import Optimum, left_out_constant
from clinfit.engine.inference.point.result import estimation_at
from clinfit.engine.inference.point.uncertainty import unidentified_names
from clinfit.engine.inference.point.verdict import why_undetermined
from clinfit.engine.inference.quantities import by_name
from clinfit.engine.inference.settings import FitSettings
from clinfit.engine.inference.summaries import Solution
from clinfit.engine.model.model import Model
from clinfit.records.records import subjects_of
from clinfit.support.errors import ClinfitError
from clinfit.support.stopwatch import Stopwatch
from clinfit.support.text import counted

estimate_separately = fit_curves


def estimate(
    prepared: PreparedModel, settings: FitSettings, stopwatch: Stopwatch, *, use_simplex: bool, is_ml: bool = False
) -> Estimation:
    """Fit a model without group effects.

    With `is_ml`, the noise has its most likely value, and the errors are always the observed information's.
    """
    affordable_draws(prepared.model, 1, settings.draws)
    refuse_effects(prepared.model)
    if settings.evaluate:
        with stopwatch.phase("compile"):
            scoring = Scoring.of_one_fit(prepared, prepared.layout)
        optimum = evaluated_at(DirectLikelihood(scoring), given_point(scoring.prepared, scoring.population))
    elif is_ml and all(parameter is common_scale(prepared) for parameter in prepared.model.free):
        optimum = _with_a_known_curve(prepared, settings)
    else:
        optimum = _optimum(prepared, settings, stopwatch, use_simplex, is_ml)
    if is_ml or settings.evaluate:
        optimum.objective = optimum.solutions[0].deviance - left_out_constant(prepared)
    return estimation_at(optimum, settings, stopwatch)


def _with_a_known_curve(prepared: PreparedModel, settings: FitSettings) -> Optimum:
    """There is nothing to search for: at most a common scale is free, which the residuals give."""
    if settings.bootstrap:
        raise ClinfitError("--bootstrap needs a curve with a free parameter.")
    log_likelihood = DirectLikelihood(scoring := _by_subject(prepared))
    heights = log_likelihood.fields(np.zeros(len(prepared.model.free)))[:, 0]
    [point] = scoring.all_coordinates(np.zeros((1, 0)), heights, log_likelihood.counts)
    optimum = evaluated_at(log_likelihood, point)
    optimum.warnings = []
    optimum.uncertainty.covariance = np.eye(len(point)) / (2 * log_likelihood.counts[0])
    return optimum


def _optimum(
    prepared: PreparedModel, settings: FitSettings, stopwatch: Stopwatch, use_simplex: bool, is_ml: bool
) -> Optimum:
    strata = strata_of(prepared.model.table, _independent_units(prepared.model), settings) if settings.bootstrap else []
    fits = fit_curves(prepared, settings, stopwatch, use_simplex=use_simplex, is_ml=is_ml)
    scoring, found = fits.scoring, fits.solutions
    prepared, model = scoring.prepared, scoring.prepared.model  # without the priors that would bound the noise
    if not fits.freedom[0] > 0:
        observations = counted(int(fits.counts[0]), "observation")
        raise ClinfitError(f"{observations} cannot determine {counted(len(model.free), 'parameter')}.")
    peaks = found.points[0]
    points = peaks if is_ml else unbiased(scoring, peaks, np.repeat(fits.counts, len(peaks)))[0]
    solutions = [
        Solution(by_name(model, scoring.population.natural(point)), float(deviance), float(share))
        for point, deviance, share in zip(points, found.deviances[0], found.shares[0], strict=True)
    ]
    optimum = Optimum(
        DirectLikelihood(_by_subject(prepared) if settings.errors in ("sandwich", "scores") else scoring),
        points[0],
        fits.uncertainty.of_fit(0),
        is_settled=bool(found.is_settled[0]),
        solutions=solutions[:1] if fits.is_unidentified.any() else solutions,  # a ridge is not a set of optima
        rule=found.rule,
        freedom=float(fits.freedom[0]),
        most_likely=peaks[0],
        rss=None if is_ml and math.isnan(fits.rss[0]) else float(fits.rss[0]),
        separated=fits.separated[0],
    )
    if settings.bootstrap:
        with stopwatch.phase("bootstrap"):
            resampler_of = partial(_resampler, peaks[0], strata, is_ml, settings.seed)
            optimum.resampled = bootstrap(prepared, resampler_of(prepared), resampler_of, settings)
    return optimum


def _independent_units(model: Model) -> np.ndarray:
    """Each row's subject, or the row itself where there is only one subject or none."""
    if model.has_records:
        return subjects_of(model.table).codes
    if (name := model.table.roles.subject) and len((factor := model.table.factor(name)).levels) > 1:
        return np.unique(factor.codes, return_inverse=True)[1]
    return np.arange(len(model.table))


def _by_subject(prepared: PreparedModel) -> Scoring:
    layout = Layout(prepared.model, prepared.likelihood.known, subject=_independent_units(prepared.model))
    return Scoring.of_one_fit(prepared, layout)


def _resampler(
    point: np.ndarray, strata: list[np.ndarray], is_ml: bool, seed: int, prepared: PreparedModel
) -> Resampler:
    scoring = _by_subject(prepared)

    def refitted(weights: np.ndarray) -> Refit:
        scorer, counts = Scorer(scoring, weights), np.array([weights @ scoring.observations_by_subject])
        ends = refit(scorer, point)
        points = scoring.all_coordinates(ends.points, ends.heights, counts)
        if not _is_well_determined(scoring.information(scorer.at(ends.points), counts)[0]):
            with EXAMINING:
                uncertainty, [separated] = uncertainty_at(DirectLikelihood(scoring, weights), points, is_observed=False)
                unidentified = unidentified_names(scoring.population, points[0], uncertainty.of_fit(0))
            if reason := why_undetermined(separated, unidentified):
                return reason
        points = points if is_ml else unbiased(scoring, points, counts)[0]
        return points[0] if ends.status[0] == SETTLED and np.isfinite(points).all() else NOT_SETTLED

    return Resampler(refitted, strata, seed)


def _is_well_determined(information: np.ndarray) -> bool:
    values = np.linalg.eigvalsh(np.nan_to_num(information, posinf=0, neginf=0))
    return bool(values[0] > max(FLAT, 10 * SINGULAR * values[-1]))
