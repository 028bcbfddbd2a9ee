"""Point fits as results: least squares and FOCEI, each with an optional bootstrap."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from clinfit.analysis.bootstraps import resample_curve, resample_focei
from clinfit.analysis.curve_fits import fit_curves, unbiased
from clinfit.analysis.estimates import Uncertainty, condition_number, draw_points, standard_errors, summarise_estimates
from clinfit.analysis.result import Recipe, Result
from clinfit.analysis.summary import describe_data, listed
from clinfit.errors import ClinfitError
from clinfit.inference import focei
from clinfit.inference.marginal import Climber
from clinfit.inference.modes import default_starts, find_modes
from clinfit.inference.sampling import Settings
from clinfit.model.density import compile_density
from clinfit.model.parameters import Role
from clinfit.model.population import Population
from clinfit.model.problem import Problem
from clinfit.model.program import Program
from clinfit.stopwatch import Stopwatch
from clinfit.tables import Table
from clinfit.text import counted

_MOST_FAILURES = 0.2  # the share of a bootstrap's resamples
_LESS_THAN_WEAK_PRIOR = 0.03  # the data's share of the information in some direction


@dataclass
class Optimum:
    population: Population
    point: np.ndarray
    uncertainty: Uncertainty
    is_settled: bool
    deviance: float  # -2 log-likelihood
    freedom: float
    solutions: list[dict[str, Any]]
    rule: str
    totals: dict[str, Any]
    resampled: np.ndarray | None = None  # coordinates; NaN where a resample failed
    is_rough: bool = False
    subjects: Climber | None = None  # left at the optimum


def _solution(population: Population, point: np.ndarray, deviance: float, share: float) -> dict[str, Any]:
    names = [parameter.name for parameter in population.model.free]
    return {
        "parameters": dict(zip(names, population.natural(point).tolist(), strict=True)),
        "deviance": deviance,
        "share": share,
    }


def least_squares_optimum(
    problem: Problem, settings: Settings, use_simplex: bool, resamples: int, stopwatch: Stopwatch
) -> Optimum:
    fits = fit_curves(problem, settings, use_simplex, stopwatch)
    if not fits.freedom[0] > 0:
        raise ClinfitError(
            f"{counted(int(fits.counts[0]), 'observation')} cannot determine {len(problem.model.free)} parameters."
        )
    population, found = fits.scoring.population, fits.solutions
    uncertainty = Uncertainty(*(part[0] for part in vars(fits.uncertainty).values()))
    points = unbiased(problem, found.points[0], np.repeat(fits.counts, found.points.shape[1]))[0]
    solutions = [
        _solution(population, *parts)
        for parts in zip(points, found.deviances[0].tolist(), found.shares[0].tolist(), strict=True)
    ]
    solutions = solutions[:1] if uncertainty.is_unidentified.any() else solutions  # a ridge is not a set of optima
    totals = {"rss": float(fits.rss[0])}
    optimum = Optimum(
        population,
        points[0],
        uncertainty,
        bool(found.is_settled[0]),
        solutions[0]["deviance"],
        float(fits.freedom[0]),
        solutions,
        found.rule,
        totals,
    )
    if resamples:
        with stopwatch.phase("bootstrap"):
            optimum.resampled = resample_curve(problem, found.points[0, 0], resamples, settings)
    return optimum


def focei_optimum(problem: Problem, settings: Settings, resamples: int, stopwatch: Stopwatch) -> Optimum:
    with stopwatch.phase("compile"):
        marginal = focei.compile_focei(problem)
    with stopwatch.phase("modes"):
        modes = find_modes(marginal, settings.starts, settings.seed, settings.threads)
    with stopwatch.phase("search"):
        [maximum, *others], rule = focei.maxima(problem, modes)
    objective, population = maximum.objective, marginal.population
    with stopwatch.phase("errors"):
        information, basis, is_rough = objective.information(maximum)
        uncertainty = Uncertainty.of(information, basis, _LESS_THAN_WEAK_PRIOR, population, maximum.is_pinned)
    starts = settings.starts or default_starts(marginal)
    solutions = [
        _solution(population, top.point, -2 * top.log_likelihood, top.mode.starts / starts)
        for top in (maximum, *others)
    ]
    deviance = -2 * maximum.log_likelihood
    totals = {"objective": deviance - focei.left_out_constant(problem), "laplace": focei.needs_laplace(problem)}
    optimum = Optimum(
        population, maximum.point, uncertainty, maximum.converged, deviance, math.inf, solutions, rule, totals
    )
    optimum.subjects, optimum.is_rough = objective.climber, is_rough
    if resamples:
        with stopwatch.phase("bootstrap"):
            optimum.resampled = resample_focei(problem, maximum, resamples, settings)
    return optimum


def point_result(problem: Problem, table: Table, optimum: Optimum, settings: Settings, level: float) -> Result:
    model, population, uncertainty = problem.model, optimum.population, optimum.uncertainty
    rng = np.random.default_rng([settings.seed, 3])
    points = draw_points(population, optimum.point, uncertainty.covariance, optimum.freedom, settings.draws, rng)
    report = describe_data(problem) | optimum.totals | _verdict(problem, optimum)
    resampled = None
    if optimum.resampled is not None and len(kept := optimum.resampled[~np.isnan(optimum.resampled).any(axis=1)]) > 1:
        points, resampled = kept, population.natural(kept)
        report["bootstrap"] = {"resamples": len(optimum.resampled), "failures": len(optimum.resampled) - len(kept)}
    natural, errors = population.natural(optimum.point), standard_errors(population, optimum.point, uncertainty)
    slopes = population.jacobian([parameter.symbol for parameter in model.free], optimum.point)
    covariance = slopes @ uncertainty.covariance @ slopes.T
    modes, effects = _effects(optimum, points, rng)
    report["parameters"] = summarise_estimates(model, natural, errors, optimum.freedom, level, resampled)
    for effect, where in model.effect_slices.items():
        if (row := report["parameters"].get(effect.sd.name)) is not None and len(modes[where]) > 1:
            row["shrinkage_percent"] = 100 * (1 - float(modes[where].std(ddof=1)) / row["estimate"])
    report["diagnostics"]["condition_number"] = condition_number(covariance)
    report["effects"] = {
        g.name: {
            level: {e.coefficient: float(modes[model.effect_slices[e]][i]) for e in g.effects}
            for i, level in enumerate(g.factor.levels)
        }
        for g in model.groupings
    }
    point = {"parameters": natural, "effects": modes, "covariance": covariance, "errors": errors}
    return Result(Recipe.of(problem, table), report, population.natural(points)[None], effects[None], point=point)


def _effects(optimum: Optimum, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's mode, and a draw about it for each point. The sampler's whitening is that approximation."""
    if optimum.subjects is None:
        return np.zeros(0), np.zeros((len(points), 0), dtype=np.float32)
    marginal = optimum.subjects.marginal
    coordinates, whitening = marginal.coordinates, optimum.subjects.whitening(optimum.point)
    call = compile_density(Program(marginal.layout, marginal.population, coordinates), None, with_prior=False).bind(
        **whitening
    )

    def at(point: np.ndarray, z: np.ndarray) -> np.ndarray:
        call.arrays["position"][:] = np.append(point, z)
        return call()["effects"][coordinates.effect_places]

    draws = np.array([at(point, rng.standard_normal(coordinates.local)).astype(np.float32) for point in points])
    return at(optimum.point, np.zeros(coordinates.local)), draws


def _verdict(problem: Problem, optimum: Optimum) -> dict[str, Any]:
    free, uncertainty = problem.model.free, optimum.uncertainty
    unidentified = [p.name for p, is_free in zip(free, uncertainty.is_unidentified, strict=True) if is_free]
    pinned = [p for p, is_pinned in zip(free, uncertainty.is_pinned, strict=True) if is_pinned]
    collapsed, resting = ([p.name for p in pinned if (p.role is Role.SD) == is_sd] for is_sd in (True, False))
    problems = ["The search did not settle at an optimum. Give `start` values, or simplify the model."] * (
        not optimum.is_settled
    )
    if unidentified:
        problems.append(
            f"The data do not identify {listed(unidentified)}. Fix or remove one, or give priors and use `--method nuts`."
        )
    warnings = [f"The variance behind {listed(collapsed)} collapsed to 0: the data do not need that effect."] * bool(
        collapsed
    )
    warnings += [
        f"{listed(resting)} ran to a bound, and so {'has' if len(resting) == 1 else 'have'} no standard error."
    ] * bool(resting)
    if optimum.is_rough:
        warnings.append(
            "The objective has small jumps, as a lag or a threshold gives it, so these figures are approximate."
        )
    if len(optimum.solutions) > 1:
        chosen = f"The one with {optimum.rule}" if optimum.rule else "The best"
        warnings.append(
            f"{len(optimum.solutions)} solutions fit about equally well, or give one curve. {chosen} is reported."
        )
    if optimum.resampled is not None and (failures := int(np.isnan(optimum.resampled).any(axis=1).sum())):
        is_many = failures > _MOST_FAILURES * len(optimum.resampled)
        (problems if is_many else warnings).append(
            f"{failures:,} of {len(optimum.resampled):,} resamples failed, and are left out of the intervals."
        )
    diagnostics = {
        "converged": not problems,
        "problems": problems,
        "unidentified": unidentified,
        "collapsed": collapsed,
        "at_bound": resting,
    }
    return {
        "loglik": -optimum.deviance / 2,
        "aic": optimum.deviance + 2 * len(free),
        "bic": optimum.deviance + math.log(problem.observations.count) * len(free),
        "degrees_of_freedom": optimum.freedom if math.isfinite(optimum.freedom) else None,
        "solutions": optimum.solutions,
        "diagnostics": diagnostics,
        "warnings": warnings,
    }


def point_parameters_at(result: Result, level: float) -> dict[str, dict[str, Any]]:
    """A point fit's table of parameters, with intervals of another width."""
    report, resampled = result.report, result.parameters[0] if "bootstrap" in result.report else None
    freedom = report["degrees_of_freedom"] or math.inf
    rows = summarise_estimates(
        result.model, result.point["parameters"], result.point["errors"], freedom, level, resampled
    )
    return {name: report["parameters"][name] | row for name, row in rows.items()}
