"""From the optimum that a method found to its result: estimates, intervals, draws and the verdict."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from clinfit.engine.inference.estimation import Estimation, PointEstimate
from clinfit.engine.inference.point.bent_draws import along_the_ridge
from clinfit.engine.inference.point.errors import Errors, errors_at
from clinfit.engine.inference.point.family_problems import family_problems
from clinfit.engine.inference.point.optimum import Optimum
from clinfit.engine.inference.point.uncertainty import draw_points, parameter_slopes, standard_errors, wald_intervals
from clinfit.engine.inference.point.verdict import verdict
from clinfit.engine.inference.quantities import (
    cv_percent,
    effect_shrinkage,
    held_quantities,
    kind_of,
    natural_rows,
    summarise_draws,
)
from clinfit.engine.inference.settings import FitSettings
from clinfit.engine.inference.summaries import PointRow, PointSummary
from clinfit.engine.model.model import Model
from clinfit.support.stopwatch import Stopwatch


@np.errstate(all="ignore")
def estimation_at(optimum: Optimum, settings: FitSettings, stopwatch: Stopwatch) -> Estimation:
    with stopwatch.phase("errors"):
        errors = errors_at(optimum, settings)
    with stopwatch.phase("summary"):
        return _estimation(optimum, errors, settings)


def _estimation(optimum: Optimum, errors: Errors, settings: FitSettings) -> Estimation:
    prepared, population = optimum.log_likelihood.prepared, optimum.log_likelihood.population
    model, uncertainty, points = prepared.model, errors.uncertainty, errors.points
    rng = np.random.default_rng([settings.seed, 3])
    if points is None:
        points = draw_points(population, optimum.point, uncertainty.covariance, optimum.freedom, settings.draws, rng)
        points, about_draws = along_the_ridge(optimum, uncertainty.covariance, points)
        errors = replace(errors, warnings=[*errors.warnings, *about_draws])
    draws, (modes, effects) = population.natural(points), optimum.draw_effects(points, rng)
    slopes = parameter_slopes(population, optimum.point)
    estimate = PointEstimate(
        parameters=population.natural(optimum.point),
        effects=modes,
        covariance=slopes @ uncertainty.covariance @ slopes.T,
        errors=standard_errors(population, optimum.point, uncertainty) * (np.nan if settings.evaluate else 1),
    )
    rows = point_rows(
        model, estimate, optimum.freedom, settings.level, None if errors.points is None else draws, errors.profiled
    )
    if not settings.evaluate:
        errors = replace(errors, problems=[*errors.problems, *family_problems(prepared, estimate)])
    diagnostics, warnings = verdict(optimum, errors, estimate.covariance)
    deviance, solutions = optimum.solutions[0].deviance, optimum.solutions
    if optimum.objective is not None:
        solutions = [replace(each, objective=optimum.objective + each.deviance - deviance) for each in solutions]
    summary = PointSummary(
        objective=optimum.objective,
        objective_se=optimum.objective_se,
        laplace=optimum.laplace,
        evaluated=settings.evaluate or None,
        rss=optimum.rss,
        loglik=-deviance / 2,
        aic=deviance + 2 * len(model.free),
        bic=deviance + math.log(prepared.observations.cases.sum()) * len(model.free),
        degrees_of_freedom=optimum.freedom if math.isfinite(optimum.freedom) else None,
        solutions=solutions,
        diagnostics=diagnostics,
        warnings=warnings,
        errors=errors.kind,
        effective_samples=errors.effective_samples,
        bootstrap=errors.bootstrap,
        parameters=rows,
        effects=_effects_by_level(model, modes),
        classes=optimum.classes,
    )
    return Estimation(prepared, summary, draws[None], effects[None], estimate=estimate)


def point_rows(
    model: Model,
    estimate: PointEstimate,
    freedom: float,
    level: float,
    resampled: np.ndarray | None,
    profiled: Mapping[str, tuple[float, float]] | None = None,
) -> dict[str, PointRow]:
    """Each quantity's row. Standard errors and intervals come from `resampled`, a bootstrap's estimates, if given."""
    rows = {}
    for name, interval in wald_intervals(model, estimate.parameters, estimate.errors, freedom, level).items():
        value, se, lower, upper = map(float, interval)
        rows[name] = PointRow(value, se, lower, upper, kind_of(model, name), cv_percent=cv_percent(model, name, value))
    for name, values in ({} if resampled is None else held_quantities(model, resampled)).items():
        spread, row = summarise_draws(values, level), rows[name]
        if math.isnan(row.se) and (values == values[0]).all():  # it was held on its bound
            continue
        rows[name] = replace(row, se=spread.sd, lower=spread.lower, upper=spread.upper, asymptotic_se=row.se)
    sds = {name: row.estimate for name, row in rows.items()}
    for name, shrinkage in effect_shrinkage(model, estimate.effects, sds).items():
        rows[name] = replace(rows[name], shrinkage_percent=shrinkage)
    for name, (lower, upper) in (profiled or {}).items():
        rows[name] = replace(rows[name], lower=lower, upper=upper)
    return natural_rows(model, rows)


def _effects_by_level(model: Model, modes: np.ndarray) -> dict[str, dict[str, dict[str, float]]]:
    return {
        grouping.name: {
            level: {
                effect.coefficient: float(modes[model.effect_slices[effect]][code]) for effect in grouping.shown_effects
            }
            for code, level in enumerate(grouping.factor.levels)
        }
        for grouping in model.groupings
        if grouping.shown_effects
    }
