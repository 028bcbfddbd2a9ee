"""FOCEI for one of many models that are being compared: no more than its rank needs, and with a bound on its work.

A full fit goes on starting for as long as it is in doubt, and profiles each kink. This one climbs from the starts that
it is given, and gives up as soon as it cannot reach the bar.
"""

import math
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np

from clinfit.engine.density.effort import Effort
from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.inference.estimation import effects_by_name
from clinfit.engine.inference.focei.approximations import FOCEI, compile_focei, is_plainly_normal
from clinfit.engine.inference.focei.method import at_given_values, examined_maximum, finished
from clinfit.engine.inference.focei.objective import FOR_RESAMPLES, Maximum, Objective
from clinfit.engine.inference.focei.search import is_worth_finishing, reported, with_enough_noise
from clinfit.engine.inference.marginal import Marginal
from clinfit.engine.inference.modes import Mode, find_modes
from clinfit.engine.inference.point.errors import Errors
from clinfit.engine.inference.point.optimum import Optimum, left_out_constant
from clinfit.engine.inference.point.uncertainty import parameter_slopes, standard_errors
from clinfit.engine.inference.point.verdict import verdict
from clinfit.engine.inference.settings import FitSettings
from clinfit.engine.inference.summaries import PointDiagnostics
from clinfit.engine.inference.twins import absorption_over_start
from clinfit.support.errors import ClinfitError

_USUAL_EVALUATIONS, _EVALUATIONS_A_PARAMETER = 500, 500
_TURNS_A_ROW = 40  # allowed for each of those evaluations
_FEWEST_ROWS = 500  # a smaller table is allowed as many turns
_ROUGHLY_FLAT = 0.2  # a slope by standard error, which leaves about 0.04 of the objective for each parameter
_VAGUE = 0.16  # the information of a vague prior on a coordinate
_HOPE = 4.0  # times the gain that the scores predict
_FAR_SLOWER = 1 / 3  # an absorption rate, over its start
_ROUGH_ROUNDS, _STILL_RISING = 4, 0.5  # the latter in log-likelihood


@dataclass(frozen=True)
class CandidateFit:
    """Without `diagnostics` it stopped short, and its objective is the lowest that it is known to have reached."""

    objective: float
    diagnostics: PointDiagnostics | None = None
    estimates: dict[str, float] = field(default_factory=dict)  # as results print them
    z_values: dict[str, float] = field(default_factory=dict)  # each held value over its standard error, or NaN
    effects: dict[str, dict[str, float]] = field(default_factory=dict)  # by effect and level
    ran_out: bool = False  # of the work that it was allowed
    work: float = 0.0  # that it did, if it finished, as a share of the usual allowance of turns


@np.errstate(all="ignore")
def fit_candidate(prepared: PreparedModel, settings: FitSettings, bar: float, patience: float) -> CandidateFit:
    """It is given up if a rough climb shows that its objective will not get below `bar`.

    `patience` is the work that it may do, as a multiple of the usual allowance.
    """
    evaluations = patience * _EVALUATIONS_A_PARAMETER * len(prepared.model.free)
    turns = evaluations * _TURNS_A_ROW * max(len(prepared.model.table), _FEWEST_ROWS)
    effort, constant = Effort(_USUAL_EVALUATIONS, evaluations, turns), left_out_constant(prepared)
    # Laplace's objective has a spike wherever a subject's peak flattens, and a richer model has more ways to find one.
    approximation = replace(FOCEI, gives_way=not is_plainly_normal(prepared))
    marginal = compile_focei(prepared, approximation, climbs=1, effort=effort)
    goal, height = -(bar + constant) / 2, -math.inf
    try:
        first, *others = _starts(marginal, settings)
        climbed, height = _climbed_roughly(first, goal)
        if -math.inf < height < goal:
            return CandidateFit(-2 * height - constant)
        tops = [Objective(mode).maximise(mode.point, FOR_RESAMPLES) for mode in (climbed, *others)]
        best = _chosen(prepared, tops, goal)
        height = best.log_likelihood
        maximum, optimum = examined_maximum(finished(best))
        found = _described(maximum, optimum, -2 * maximum.log_likelihood - constant)
        return replace(found, work=patience * float(1 - effort.turns_left[0] / turns))
    except ClinfitError:
        if not effort.is_spent:
            raise
        return CandidateFit(-2 * height - constant, ran_out=True)


def _starts(marginal: Marginal, settings: FitSettings) -> list[Mode]:
    """The given values, if they come with effects, and the modes from any further starts. The highest is first."""
    given = []
    if settings.from_ is not None and np.isfinite((mode := at_given_values(marginal, settings.from_)).height):
        given = [replace(mode, point=with_enough_noise(Objective(mode, climbs=0), mode.point))]
    if given and settings.starts == 1:
        return given
    modes = find_modes(marginal, settings, may_go_on=False)
    modes = [mode for mode in modes if is_worth_finishing(mode, modes[0])]
    # With ka swapped for a rate of disposition, the effects fall elsewhere, and their gain would pass for the change's.
    is_swapped = absorption_over_start(marginal.prepared, np.array([mode.values for mode in modes])) < _FAR_SLOWER
    return [*(modes if is_swapped.all() else compress(modes, ~is_swapped)), *given]


def _chosen(prepared: PreparedModel, tops: list[Maximum], goal: float) -> Maximum:
    """The maximum that a full fit would report. If that twin misses the goal, the one on the start's side may not."""
    found, rule = reported(prepared, sorted(tops, key=lambda top: -top.log_likelihood))
    if not rule or found[0].log_likelihood > goal:
        return found[0]
    ratios = absorption_over_start(prepared, np.array([top.values for top in found]))
    return found[int(np.abs(np.log(ratios)).argmin())]


def _climbed_roughly(mode: Mode, goal: float) -> tuple[Mode, float]:
    """Climb until the log-likelihood is above the goal, or a score test says that it will not be."""
    objective, point = Objective(mode, climbs=0), mode.point
    has_kinks = bool(objective.search.subjects.delays)
    height = objective(point) if has_kinks else objective.near(point)  # a climb needs each subject in a smooth piece
    for _ in range(_ROUGH_ROUNDS):
        if height > goal:
            break
        scores = np.nan_to_num(objective.scores(point))
        slopes, scores = scores.sum(axis=1), scores - scores.mean(axis=1, keepdims=True)
        objective.curvature = _VAGUE * np.eye(len(point)) + scores @ scores.T
        basis = objective.basis(np.ones(len(point), dtype=bool))
        if height + _HOPE * np.sum((slopes @ basis) ** 2) / 2 < goal:
            break
        point, _ = objective.climb(point, basis, _ROUGHLY_FLAT)
        before, height = height, objective.near(point)
        if not height > before + _STILL_RISING:
            break
    if height < goal and has_kinks:  # a subject may be stuck at a kink
        height = max(height, objective(point))
    objective.search.start[:] = objective.search.modes
    return replace(mode, point=point, climber=objective.climber), height


def _described(maximum: Maximum, optimum: Optimum, objective: float) -> CandidateFit:
    maximum.objective(optimum.point)
    search = maximum.objective.search
    model, population, uncertainty = search.subjects.model, search.subjects.population, optimum.uncertainty
    held, slopes = population.natural(optimum.point), parameter_slopes(population, optimum.point)
    z_values = held / standard_errors(population, optimum.point, uncertainty)[: len(held)]
    return CandidateFit(
        objective,
        verdict(optimum, Errors(uncertainty), slopes @ uncertainty.covariance @ slopes.T)[0],
        {parameter.name: float(parameter.to_natural(value)) for parameter, value in zip(model.free, held, strict=True)},
        {parameter.name: float(z) for parameter, z in zip(model.free, z_values, strict=True)},
        effects_by_name(model, search.modes.ravel()[search.coordinates.effect_places]),
    )
