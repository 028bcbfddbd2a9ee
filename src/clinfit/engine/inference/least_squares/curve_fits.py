"""Least-squares fits with their uncertainty: one to the whole table, or one to each group of its rows."""

from dataclasses import dataclass

import numpy as np

from clinfit.engine.density.layout import Layout
from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.inference.least_squares.errors import is_plain, unbiased, uncertainty_at
from clinfit.engine.inference.least_squares.log_likelihood import DirectLikelihood
from clinfit.engine.inference.least_squares.noise_powers import noise_powers
from clinfit.engine.inference.least_squares.scoring import Scoring, common_scale, spreads_of
from clinfit.engine.inference.least_squares.search import check_size, search
from clinfit.engine.inference.least_squares.solutions import Solutions, distinct_solutions
from clinfit.engine.inference.point.uncertainty import Uncertainty, is_unidentified, standard_errors
from clinfit.engine.inference.settings import FitSettings
from clinfit.engine.model.families.family import SPREADS
from clinfit.engine.model.model import Model, at_parameters
from clinfit.graph import as_node
from clinfit.records.records import refuse_rows, subjects_of
from clinfit.support.errors import ClinfitError
from clinfit.support.stopwatch import Stopwatch


@dataclass
class CurveFits:
    """One or several least-squares fits. The first axis of each array is the fit."""

    scoring: Scoring
    solutions: Solutions
    counts: np.ndarray  # of observations
    points: np.ndarray  # the reported coordinates, with the noise corrected for the degrees of freedom
    uncertainty: Uncertainty
    is_unidentified: np.ndarray  # by parameter
    separated: list[list[str]]
    errors: np.ndarray
    freedom: np.ndarray  # infinite where no scale is estimated
    rss: np.ndarray

    @property
    def natural(self) -> np.ndarray:
        return self.scoring.population.natural(self.points)

    @property
    def converged(self) -> np.ndarray:
        return self.solutions.is_settled & ~self.is_unidentified.any(axis=-1) & (self.freedom > 0)


def refuse_effects(model: Model) -> None:
    if model.groupings:
        raise ClinfitError(
            f"Least squares has no place for the effects of `{model.groupings[0].name}`. Use `--method focei`, "
            "or `--by COLUMN` to fit each subject alone."
        )


def _scoring(prepared: PreparedModel, groups: np.ndarray | None, by: str) -> Scoring:
    model = prepared.model
    check_size(len(model.free) - (common_scale(prepared) is not None))
    if groups is None:
        return Scoring.of_one_fit(prepared, prepared.layout)
    subject = subjects_of(model.table).codes if model.has_records else groups
    fit_of_subject = np.zeros(subject.max() + 1, dtype=int)
    fit_of_subject[subject] = groups
    whole = "it changes within this subject's dosing records, which cannot be cut. Give each part an ID of its own."
    refuse_rows(model.table, fit_of_subject[subject] != groups, by, whole)
    return Scoring(prepared, Layout(model, prepared.likelihood.known, subject=subject), fit_of_subject)


def fit_curves(
    prepared: PreparedModel,
    settings: FitSettings,
    stopwatch: Stopwatch,
    groups: np.ndarray | None = None,
    by: str = "",
    *,
    use_simplex: bool,
    is_ml: bool = False,
) -> CurveFits:
    """Fit the whole table, or each group of its rows alone. `groups` counts from 0, with no number left out."""
    with stopwatch.phase("compile"):
        scoring = _scoring(prepared, groups, by)
    cases = prepared.observations.cases
    counts = np.bincount(np.zeros(len(cases), dtype=int) if groups is None else groups, cases)
    with stopwatch.phase("search"), np.errstate(all="ignore"):
        ends = search(scoring, counts, settings, use_simplex)
        solutions = distinct_solutions(scoring, ends, counts, should_polish=not use_simplex)
    with stopwatch.phase("errors"), np.errstate(all="ignore"):
        return _with_uncertainty(scoring, solutions, counts, is_ml)


def _with_uncertainty(scoring: Scoring, solutions: Solutions, counts: np.ndarray, is_ml: bool) -> CurveFits:
    population, peaks = scoring.population, solutions.points[:, 0]
    points, freedom = unbiased(scoring, peaks, counts)
    if is_ml:
        points, freedom = peaks, np.where(freedom > 0, np.inf, freedom)
    uncertainty, separated = uncertainty_at(DirectLikelihood(scoring), peaks, is_ml or not is_plain(scoring))
    uncertainty.covariance *= np.where(np.isfinite(freedom) & (freedom > 0), counts / freedom, 1)[:, None, None]
    errors = np.where((freedom > 0)[:, None], standard_errors(population, points, uncertainty), np.nan)
    unidentified, rss = is_unidentified(population, peaks, uncertainty), _rss(scoring, solutions)
    return CurveFits(scoring, solutions, counts, points, uncertainty, unidentified, separated, errors, freedom, rss)


def _rss(scoring: Scoring, solutions: Solutions) -> np.ndarray:
    """The weighted sum of squares, in the largest noise parameter's unit: sum((y/f - 1)^2) for proportional noise."""
    prepared = scoring.prepared
    if not all(response.law.distribution.is_gaussian for response in prepared.model.responses):
        return np.full(len(solutions.squares), np.nan)
    if scoring.scale is not None:
        return solutions.squares
    model = prepared.model
    spreads = [*spreads_of(prepared), *(p for p in model.parameters.values() if p.fixed and p.place in SPREADS)]
    nodes = [p.natural if p.fixed is None else as_node(p.fixed) for p in spreads]
    values = at_parameters(nodes, model, scoring.population.natural(solutions.points[:, 0]))
    powers = noise_powers(model, spreads)
    unit = (values[:, powers != 0] ** (1 / powers[powers != 0])).max(axis=1, initial=0)
    is_known = not any(parameter.is_noise for parameter in model.free)
    return solutions.squares * np.where(unit != 0, unit, 1 if is_known else np.nan) ** 2
