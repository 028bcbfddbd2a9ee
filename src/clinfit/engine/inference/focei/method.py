"""FOCEI and its kin from the model to the result, with the bootstrap."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from clinfit.engine.density.density import compile_effects
from clinfit.engine.density.layout import Expansion
from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.density.subjects import FINE
from clinfit.engine.inference.estimation import Estimation, affordable_draws
from clinfit.engine.inference.focei.approximations import FOCE, FOCEI, Approximation, compile_focei, flat_peak_warnings
from clinfit.engine.inference.focei.log_likelihood import ConditionalLikelihood
from clinfit.engine.inference.focei.objective import FOR_RESAMPLES, Maximum, Objective
from clinfit.engine.inference.focei.search import maxima
from clinfit.engine.inference.marginal import Climber, Marginal
from clinfit.engine.inference.modes import Mode
from clinfit.engine.inference.point.bootstrap import EXAMINING, NOT_SETTLED, Refit, Resampler, bootstrap, strata_of
from clinfit.engine.inference.point.edges import may_have_kinks
from clinfit.engine.inference.point.evaluation import evaluated_at, given_point
from clinfit.engine.inference.point.information import along_kinks, examined, is_well_determined
from clinfit.engine.inference.point.optimum import Optimum, left_out_constant
from clinfit.engine.inference.point.result import estimation_at
from clinfit.engine.inference.point.uncertainty import unidentified_names
from clinfit.engine.inference.point.verdict import why_undetermined
from clinfit.engine.inference.quantities import by_name
from clinfit.engine.inference.settings import FitSettings, StartingEffects
from clinfit.engine.inference.summaries import ClassChances, Solution
from clinfit.engine.inference.unknowns import chances_in_search
from clinfit.support.stopwatch import Stopwatch

_CLEAR_GAIN = 0.02  # in log-likelihood


def estimate(
    prepared: PreparedModel, settings: FitSettings, stopwatch: Stopwatch, approximation: Approximation = FOCEI
) -> Estimation:
    return estimation_at(find_optimum(prepared, settings, stopwatch, approximation)[0], settings, stopwatch)


@np.errstate(all="ignore")
def find_optimum(
    prepared: PreparedModel, settings: FitSettings, stopwatch: Stopwatch, approximation: Approximation = FOCEI
) -> tuple[Optimum, Objective]:
    affordable_draws(prepared.model, 1, settings.draws)
    with stopwatch.phase("compile"):
        marginal = compile_focei(prepared, approximation, climbs=settings.starts or math.inf)
    if settings.evaluate:
        with stopwatch.phase("modes"):
            objective = Objective(at_given_values(marginal, settings.from_))
            optimum = evaluated_at(ConditionalLikelihood(objective), objective.mode.point)
    else:
        optimum, objective = _searched(marginal, settings, stopwatch, approximation)
    optimum.objective = optimum.solutions[0].deviance - left_out_constant(prepared)
    optimum.laplace, conditional = marginal.exact_curvature, objective
    if marginal.exact_curvature:
        objective(optimum.point)
        optimum.warnings = [*optimum.warnings, *flat_peak_warnings(objective.search, optimum.point)]
    if marginal.layout.expansion is Expansion.FIRST_ORDER:  # as with POSTHOC, the effects are the curve's own modes
        with stopwatch.phase("compile"):
            conditional = Objective(replace(objective.mode, climber=Climber(compile_focei(prepared, FOCE))))
    optimum.classes = classes_at(objective, optimum.point)
    optimum.draw_effects = partial(draw_effects, conditional, optimum.point)
    return optimum, objective


def at_given_values(marginal: Marginal, effects: StartingEffects | None) -> Mode:
    model, climber = marginal.model, Climber(marginal)
    point = given_point(marginal.prepared, marginal.population)
    if effects:
        climber.arrays["start"][marginal.coordinates.effect_places] = [
            effects.get(effect.name, {}).get(level, 0.0)
            for grouping in model.groupings
            for effect in grouping.effects
            for level in grouping.factor.levels
        ]
    assert climber.search is not None
    climber.search.settle(point, FINE)
    return Mode(point, float(climber.search.laplace.sum()), True, climber, starts=0, curvature=np.eye(len(point)))


def _searched(
    marginal: Marginal, settings: FitSettings, stopwatch: Stopwatch, approximation: Approximation
) -> tuple[Optimum, Objective]:
    model = marginal.model
    strata = strata_of(model.table, marginal.layout.subject_of_row, settings) if settings.bootstrap else []
    given = None if settings.from_ is None else at_given_values(marginal, settings.from_)
    found, rule, starts = maxima(marginal, given, settings, stopwatch)
    with stopwatch.phase("search"):
        first = finished(found[0])
    with stopwatch.phase("errors"):
        maximum, optimum = examined_maximum(first)
        if maximum is not first:
            found, rule = [maximum], ""
        is_ridge = unidentified_names(marginal.population, optimum.point, optimum.uncertainty)
    tops = [maximum] if is_ridge else [maximum, *found[1:]]  # a ridge is not a set of optima
    solutions = [
        Solution(by_name(model, top.values), float(-2 * top.log_likelihood), top.mode.starts / starts) for top in tops
    ]
    optimum = replace(optimum, solutions=solutions, rule=rule)
    if settings.bootstrap:
        with stopwatch.phase("bootstrap"):
            optimum.resampled = _bootstrap(maximum, strata, settings, approximation)
    return optimum, maximum.objective


def finished(maximum: Maximum) -> Maximum:
    """The same maximum, or else the top of the kink that stopped its climb."""
    log_likelihood = ConditionalLikelihood(maximum.objective)
    if (maximum.converged and not maximum.is_rough) or not may_have_kinks(log_likelihood.population.model):
        return maximum
    point = along_kinks(log_likelihood, maximum.point, maximum.objective.curvature, maximum.is_pinned)
    if point is None or not (height := float(log_likelihood.afresh(point))) >= maximum.log_likelihood - 1e-6:
        return maximum
    return replace(maximum, point=point, log_likelihood=height, converged=True, is_rough=False)


def examined_maximum(maximum: Maximum) -> tuple[Maximum, Optimum]:
    """The maximum, or a higher one that its examination comes upon, with its uncertainty."""
    optimum = _examined(maximum)
    higher = _beyond_a_kink(maximum, optimum)
    return (maximum, optimum) if higher is None else (higher, _examined(higher))


def _beyond_a_kink(maximum: Maximum, optimum: Optimum) -> Maximum | None:
    """A higher maximum along what seems to be a ridge. A peak passes for one if a kink close by leads further up."""
    objective, blur = maximum.objective, optimum.uncertainty.blur
    is_plain_peak = maximum.is_smooth and not (
        optimum.is_rough or optimum.uncertainty.has_kink.any() or optimum.separated
    )
    if not (is_plain_peak and may_have_kinks(objective.climber.marginal.model) and 0 < blur.trace() < math.inf):
        return None
    ridge = np.linalg.eigh(blur)[1][:, -1]
    move = ridge / max(math.sqrt(ridge @ objective.curvature @ ridge), 1)
    for start in (maximum.point + move, maximum.point - move):
        other = Objective(maximum.mode)
        point, height = other.approach(start)
        if height > maximum.log_likelihood + _CLEAR_GAIN:
            higher = finished(other.maximise(point))
            if higher.converged and higher.log_likelihood > maximum.log_likelihood:
                return higher
    return None


def _examined(maximum: Maximum) -> Optimum:
    objective = maximum.objective
    if may_have_kinks(objective.climber.marginal.model):  # a solver's looser search would pass for a kink
        objective.tolerance = FINE
    optimum = examined(ConditionalLikelihood(objective), maximum.point, objective.curvature, maximum.is_pinned)
    is_rough = optimum.is_rough or (maximum.is_rough and not optimum.uncertainty.has_kink.any())
    return replace(optimum, is_settled=maximum.converged, is_rough=is_rough)


def classes_at(objective: Objective, point: np.ndarray) -> ClassChances | None:
    if objective.climber.coordinates.classes:
        objective(point)
    return chances_in_search(objective.search)


def draw_effects(
    objective: Objective, estimate: np.ndarray, points: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Each subject's mode, and a draw about it for each point. The sampler's whitening is that approximation."""
    climber = objective.climber
    marginal, coordinates = climber.marginal, climber.coordinates
    likelihood = marginal.prepared.likelihood if coordinates.classes else None  # it weighs the classes
    turns = coordinates.local / marginal.layout.width if likelihood is None else marginal.turns_a_pass
    kernel = compile_effects(marginal.nodes(), likelihood, len(points) * turns)
    ConditionalLikelihood(objective).afresh(estimate)
    call = kernel.bind(**climber.whitening(estimate))

    def at(point: np.ndarray, z: np.ndarray) -> np.ndarray:
        call.arrays["position"][:] = np.append(point, z)
        return call()["effects"][coordinates.effect_places]

    draws = np.array([at(point, rng.standard_normal(coordinates.local)).astype(np.float32) for point in points])
    if coordinates.classes:  # those of the likeliest class, where z = 0 would give the median one
        ConditionalLikelihood(objective).afresh(estimate)
        return objective.search.modes.ravel()[coordinates.effect_places], draws
    return at(estimate, np.zeros(coordinates.local)), draws


def _bootstrap(
    maximum: Maximum, strata: list[np.ndarray], settings: FitSettings, approximation: Approximation
) -> list[Refit]:
    mode = maximum.mode
    # A variance that collapsed here need not in a resample, and could not leave its bound.
    start = np.where(maximum.is_pinned, mode.point, maximum.point)
    anew = partial(_resampler_anew, mode.climber.arrays, mode.curvature, start, strata, settings.seed, approximation)
    return bootstrap(mode.climber.marginal.prepared, _resampler(mode, start, strata, settings.seed), anew, settings)


def _resampler(mode: Mode, start: np.ndarray, strata: list[np.ndarray], seed: int) -> Resampler:
    def refitted(weights: np.ndarray) -> Refit:
        found = Objective(mode, weights).maximise(start, FOR_RESAMPLES)
        if not found.converged:
            with EXAMINING:
                found = finished(found)
        if not is_well_determined(ConditionalLikelihood(found.objective), found.point, mode.curvature, found.is_pinned):
            with EXAMINING:
                optimum = _examined(found)
                unidentified = unidentified_names(optimum.log_likelihood.population, found.point, optimum.uncertainty)
            if reason := why_undetermined(optimum.separated, unidentified):
                return reason
        return found.point if found.converged else NOT_SETTLED

    return Resampler(refitted, strata, seed)


def _resampler_anew(
    arrays: dict[str, np.ndarray],
    curvature: np.ndarray,
    start: np.ndarray,
    strata: list[np.ndarray],
    seed: int,
    approximation: Approximation,
    prepared: PreparedModel,
) -> Resampler:
    climber = Climber(compile_focei(prepared, approximation))
    for name, values in climber.arrays.items():
        values[:] = arrays[name]
    return _resampler(Mode(start, np.nan, True, climber, curvature=curvature), start, strata, seed)
