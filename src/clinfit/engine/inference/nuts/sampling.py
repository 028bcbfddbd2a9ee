"""From a bound model to a converged posterior, with no tuning by the user."""

from dataclasses import dataclass, replace

import numpy as np

from clinfit.engine.density.best_modes import best_modes
from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.density.subjects import ModeSearch
from clinfit.engine.inference.estimation import affordable_draws
from clinfit.engine.inference.marginal import Marginal
from clinfit.engine.inference.modes import Mode, find_modes
from clinfit.engine.inference.nuts.chains import Run, Start
from clinfit.engine.inference.nuts.converging import ConvergingRun
from clinfit.engine.inference.nuts.mode_choice import Modes, choose_mode
from clinfit.engine.inference.nuts.prior_widths import data_answer, with_strides
from clinfit.engine.inference.nuts.sweeps import can_sweep
from clinfit.engine.inference.nuts.unbounded import collapsing_noise, is_improper
from clinfit.engine.inference.nuts.verdict import Verdict
from clinfit.engine.inference.settings import FitSettings
from clinfit.engine.inference.shared_effects import climb_with_shared
from clinfit.engine.model.defaults import DefaultPriors, wider_default_priors
from clinfit.engine.model.parameters import Parameter
from clinfit.support.errors import ClinfitError
from clinfit.support.stopwatch import Stopwatch

DRAWS_CAP = 16  # times the draws asked for

_TOO_FAR, _MAY_BE_TOO_FAR = 3.0, 2.0  # from a default prior's centre, in its scales
_MOST_WIDENINGS = 2
_MISSED = 3.0  # in log density


@dataclass
class Posterior:
    prepared: PreparedModel  # with any default prior that had to be widened
    run: Run
    parameters: np.ndarray  # natural values, by chain, draw and parameter
    verdict: Verdict
    modes: Modes
    acceptance: float
    step: float
    unbounded: list[Parameter]  # the noises towards whose 0 the density has no bound
    has_given_up: bool  # before the cap on draws, which would not have been enough


def sample_posterior(prepared: PreparedModel, settings: FitSettings, stopwatch: Stopwatch) -> Posterior:
    cap = _draws_cap(prepared, settings)

    def sampled(prepared: PreparedModel) -> Posterior:
        marginal, modes = _modes_under_weak_defaults(with_strides(prepared), settings, stopwatch)
        with stopwatch.phase("modes"):
            start = _start_at(modes.modes)
            unbounded = [] if settings.prior_only else collapsing_noise(modes.modes[0])
        converging = ConvergingRun(marginal, start, settings, stopwatch)
        run, verdict = converging.single() if is_improper(unbounded) else converging.until_converged(cap)
        natural, acceptance = marginal.population.natural(run.points), converging.acceptances[0]
        modes = modes.as_sampled(run.points, natural)
        found = marginal.prepared, run, natural, verdict, modes, acceptance, converging.chains.step
        return Posterior(*found, unbounded, converging.has_given_up)

    posterior = sampled(prepared)
    if posterior.verdict.converged or (starts := _at_a_missed_mode(prepared, posterior, settings, stopwatch)) is None:
        return posterior
    return sampled(prepared.with_parameters(starts))


def _at_a_missed_mode(
    prepared: PreparedModel, posterior: Posterior, settings: FitSettings, stopwatch: Stopwatch
) -> list[Parameter] | None:
    """The parameters, started at least squares' optimum, if that is far above every mode that was found.

    Its steps follow a narrow curved valley, in which a climb by the gradient alone stalls.
    """
    from clinfit.engine.inference.least_squares.curve_fits import fit_curves
    from clinfit.engine.inference.least_squares.search import MOST_PARAMETERS

    free, modes = prepared.model.free, posterior.modes.modes
    has_curve = len(free) <= MOST_PARAMETERS and not all(parameter.is_noise for parameter in free)
    if prepared.model.groupings or settings.prior_only or settings.starts or not has_curve:
        return None
    try:
        [values] = fit_curves(prepared, settings, stopwatch, use_simplex=False, is_ml=True).natural
    except ClinfitError:  # a model that least squares cannot take keeps its posterior
        return None
    climber = modes[0].climber
    height = climber.height(climber.marginal.population.inside(values))
    if not height > max(mode.height for mode in modes) + _MISSED:
        return None
    return [replace(parameter, start=float(value)) for parameter, value in zip(free, values, strict=True)]


def _modes_under_weak_defaults(
    prepared: PreparedModel, settings: FitSettings, stopwatch: Stopwatch
) -> tuple[Marginal, Modes]:
    """Priors are part of the model, so any that might be widened are judged from the same starts on every seed."""

    def compiled(prepared: PreparedModel) -> Marginal:
        with stopwatch.phase("compile"):
            return Marginal(prepared, with_data=not settings.prior_only)

    def searched(marginal: Marginal, seed: int, too_far: float) -> tuple[Modes, DefaultPriors]:
        with stopwatch.phase("modes"):
            modes = choose_mode(find_modes(marginal, replace(settings, seed=seed)), marginal.prepared)
            return modes, wider_default_priors(marginal.model, data_answer(modes.best_without_defaults()), too_far)

    marginal = compiled(prepared)
    modes, in_doubt = searched(marginal, settings.seed, _MAY_BE_TOO_FAR)
    wider = searched(marginal, 0, _TOO_FAR)[1] if in_doubt else {}
    for _ in range(_MOST_WIDENINGS):
        if wider:
            marginal = compiled(marginal.prepared.with_default_priors(wider))
            modes, wider = searched(marginal, 0, _TOO_FAR)
    return marginal, modes


def _start_at(modes: list[Mode]) -> Start:
    mode = modes[0]
    point, curvature, climber = mode.point, mode.curvature, mode.climber
    if climber.coordinates.shared:  # their whitening came from the first start, which may have found another mode
        point = climb_with_shared(climber, point, np.zeros(2, dtype=np.int64))[0]
        curvature = climber.curvature(point, len(curvature))
    whitening = climber.whitening(point)
    own = np.zeros((0, 0)) if climber.search is None else climber.search.start.copy()
    rivals = None
    if can_sweep(climber.marginal):
        rivals = best_modes(ModeSearch(climber.marginal, shared_reference=whitening["shared_reference"]), point)
    return Start(point, np.linalg.inv(curvature), whitening, own, rivals, modes)


def _draws_cap(prepared: PreparedModel, settings: FitSettings) -> int:
    model = prepared.model
    if not model.free and not model.effect_count:
        raise ClinfitError("Every parameter is fixed, so there is nothing to fit. `simulate` runs such a model.")
    affordable = affordable_draws(model, settings.chains, settings.draws)
    return min(settings.max_draws or DRAWS_CAP * settings.draws, affordable)
