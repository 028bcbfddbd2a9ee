"""From FOCEI's optimum to that of the marginal likelihood itself."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.inference.estimation import Estimation
from clinfit.engine.inference.focei.approximations import BEFORE_SAMPLING
from clinfit.engine.inference.focei.log_likelihood import ConditionalLikelihood
from clinfit.engine.inference.focei.method import classes_at, draw_effects, find_optimum
from clinfit.engine.inference.importance.log_likelihood import SampledLikelihood, compile_weights
from clinfit.engine.inference.ml import method as exact
from clinfit.engine.inference.point.evaluation import evaluated_at
from clinfit.engine.inference.point.information import along_kinks, examined, unit_steps
from clinfit.engine.inference.point.optimum import Optimum, left_out_constant
from clinfit.engine.inference.point.result import estimation_at
from clinfit.engine.inference.quantities import by_name
from clinfit.engine.inference.settings import FitSettings
from clinfit.engine.inference.summaries import Solution
from clinfit.support.stopwatch import Stopwatch
from clinfit.support.text import number

# Monte Carlo errors of the objective.
_FOR_A_SEARCH, _FOR_A_REPORT, _DOUBTFUL = 0.3, 0.05, 1.0
_MOST_FOR_A_SEARCH, _MOST_FOR_A_REPORT = 2**11, 2**15  # samples a subject
_MOST_NUMBERS = 2**25  # held for all the subjects
_ROUNDS = 3
_FLAT_ENOUGH, _CONVERGED = 0.005, 0.2  # slopes, by standard error


@np.errstate(all="ignore")
def estimate(prepared: PreparedModel, settings: FitSettings, stopwatch: Stopwatch) -> Estimation:
    if not prepared.model.groupings:  # there is nothing to integrate
        return exact.estimate(prepared, settings, stopwatch)
    start, objective = find_optimum(prepared, settings, stopwatch, BEFORE_SAMPLING)
    sampler = _SampleSets(ConditionalLikelihood(objective), settings.seed, stopwatch)
    if settings.evaluate:
        optimum = evaluated_at(sampler.at(start.point, _FOR_A_SEARCH, SampledLikelihood.FEWEST), start.point)
    else:
        with stopwatch.phase("search"):
            optimum = _maximised(sampler, start, objective.curvature)
    with stopwatch.phase("sampling"):
        # New samples, since the search has fitted the noise of its own.
        final = sampler.at(optimum.point, _FOR_A_REPORT, _MOST_FOR_A_REPORT)
        deviance, error = -2 * float(final(optimum.point)), 2 * final.monte_carlo_error(optimum.point)
    warnings = list(optimum.warnings)
    if not error < _DOUBTFUL:
        warnings.append(f"The objective's Monte Carlo error is {number(error, 2)}: some effects are far from normal.")
    if len(start.solutions) > 1:
        warnings.append(f"FOCEI found {len(start.solutions)} solutions, and only the one that it reports was refined.")
    optimum = replace(
        optimum,
        solutions=[Solution(by_name(prepared.model, final.population.natural(optimum.point)), deviance, 1.0)],
        objective=deviance - left_out_constant(prepared),
        objective_se=error,
        warnings=warnings,
        classes=classes_at(objective, optimum.point),
        draw_effects=partial(draw_effects, objective, optimum.point),
    )
    return estimation_at(optimum, settings, stopwatch)


class _SampleSets:
    def __init__(self, conditional: ConditionalLikelihood, seed: int, stopwatch: Stopwatch) -> None:
        marginal = conditional.objective.climber.marginal
        self.kernels = cache(lambda slopes: compile_weights(marginal.nodes(), marginal.prepared.likelihood, slopes))
        with stopwatch.phase("compile"):
            self.kernels(False)
        self.conditional, self.rng = conditional, np.random.default_rng([seed, 6])
        self.affordable = _MOST_NUMBERS // (marginal.coordinates.local + marginal.layout.lanes.count)

    def at(self, point: np.ndarray, error: float, most: int) -> SampledLikelihood:
        """The likelihood with enough new samples for this Monte Carlo error, or else with the most allowed."""
        count = SampledLikelihood.FEWEST
        while True:
            found = SampledLikelihood(self.conditional, self.kernels, count, self.rng)
            found.centre_on(point)
            count *= 4
            if count > min(most, self.affordable) or 2 * found.monte_carlo_error(point) <= error:
                return found


def _maximised(sampler: _SampleSets, start: Optimum, guide: np.ndarray) -> Optimum:
    # What is on a bound by FOCEI need not be here, and could not leave it.
    point = np.where(start.uncertainty.is_pinned, sampler.conditional.objective.mode.point, start.point)
    log_likelihood = sampler.at(point, _FOR_A_SEARCH, _MOST_FOR_A_SEARCH)
    uncertainty = start.uncertainty
    if not (start.is_rough or uncertainty.is_pinned.any() or uncertainty.has_kink.any() or uncertainty.blur.any()):
        guide = np.linalg.inv(uncertainty.covariance)  # FOCEI's measured information is the better guide
    basis, nothing = unit_steps(guide), np.zeros(len(point), dtype=bool)
    for _ in range(_ROUNDS):
        last, point = point, log_likelihood.climb(point, basis, _FLAT_ENOUGH)
        if (point - last) @ guide @ (point - last) < len(point):  # near enough for the proposals to suit it
            break
        log_likelihood.centre_on(point)
    is_settled = bool((np.abs(log_likelihood.slopes(point, basis)) < _CONVERGED).all())
    if not is_settled and (top := along_kinks(log_likelihood, point, guide, nothing)) is not None:
        point, is_settled = top, True
    return replace(examined(log_likelihood, point, guide, nothing), is_settled=is_settled)
