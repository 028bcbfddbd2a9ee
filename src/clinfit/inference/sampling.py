"""From a problem to a converged posterior, with no tuning by the user."""

import math
from dataclasses import dataclass

import numpy as np

from clinfit.errors import ClinfitError
from clinfit.inference import convergence
from clinfit.inference.chains import Chains, Run
from clinfit.inference.marginal import Marginal
from clinfit.inference.modes import Modes, choose, find_modes
from clinfit.inference.shared import climb_with_shared
from clinfit.model.defaults import widen_default_priors
from clinfit.model.problem import Problem
from clinfit.stopwatch import Stopwatch

MOST_RHAT = 1.01
LEAST_ESS = 400
MOST_DIVERGENT = 0.001
DRAWS_CAP = 16  # times the draws asked for
MOST_BYTES = 4 * 2**30  # of draws held

_ACCEPTANCES = (0.85, 0.95, 0.99, 0.998)  # each is tried if the one before left too many divergences
_WARM_UP = (20, 40, 70, 30)  # for each of four chains: leave the start, fit the metric twice, settle the step
_MOST_RETUNINGS = 2
_POOR_ESS = 100
_HOPELESS_RHAT = 1.3


@dataclass(frozen=True)
class Settings:
    chains: int = 4
    draws: int = 1000
    max_draws: int | None = None
    starts: int | None = None
    seed: int = 0
    threads: int | None = None
    prior_only: bool = False

    def __post_init__(self) -> None:
        for name, least in (("chains", 1), ("draws", 10), ("max_draws", self.draws), ("starts", 1)):
            if (value := getattr(self, name)) is not None and value < least:
                raise ClinfitError(f"{name} must be at least {least:,}, not {value:,}.")


@dataclass
class Verdict:
    """Arrays by population parameter. Group effects are judged only once those pass, or at the end."""

    rhat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    divergent_share: float
    effect_rhats: dict[int, float]

    @property
    def least_ess(self) -> float:
        return float(np.nan_to_num(np.minimum(self.ess_bulk, self.ess_tail)).min(initial=math.inf))

    @property
    def worst_rhat(self) -> float:
        return float(np.nan_to_num([1, *self.rhat, *self.effect_rhats.values()], nan=math.inf).max())

    @property
    def converged(self) -> bool:
        return self.worst_rhat <= MOST_RHAT and self.least_ess >= LEAST_ESS and self.divergent_share <= MOST_DIVERGENT


@dataclass
class Posterior:
    run: Run
    parameters: np.ndarray  # natural values, by chain, draw and parameter
    verdict: Verdict
    modes: Modes
    acceptance: float
    step: float


def sample_posterior(problem: Problem, settings: Settings, stopwatch: Stopwatch) -> Posterior:
    cap = _draws_cap(problem, settings)
    for is_last in (False, False, True):
        with stopwatch.phase("compile"):
            marginal = Marginal(problem, with_data=not settings.prior_only)
        with stopwatch.phase("modes"):
            modes = choose(find_modes(marginal, settings.starts, settings.seed, settings.threads), problem)
        if is_last or not widen_default_priors(problem.model, modes.modes[0].values):
            break
    with stopwatch.phase("modes"):
        mode = modes.modes[0]
        point, curvature = mode.point, mode.curvature
        if marginal.coordinates.shared:
            point = climb_with_shared(mode.climber, point, np.zeros(2, dtype=np.int64))[0]
            curvature = mode.climber.curvature(point, len(curvature))
        whitening = mode.climber.whitening(point)
        chains = Chains(
            marginal, whitening, point, np.linalg.inv(curvature), settings.chains, settings.seed, settings.threads
        )
    return _Sampler(marginal, chains, settings, cap, stopwatch).posterior(modes)


def _draws_cap(problem: Problem, settings: Settings) -> int:
    model = problem.model
    if not model.free and not model.effect_count:
        raise ClinfitError("Every parameter is fixed, so there is nothing to fit. `simulate` runs such a model.")
    affordable = MOST_BYTES // (settings.chains * (4 * model.effect_count + 32 * len(model.free) + 64))
    if settings.draws > affordable:
        raise ClinfitError(
            f"{settings.chains:,} chains of {settings.draws:,} draws would take over {MOST_BYTES >> 30} GB, which is "
            f"the limit. This model can keep {affordable:,} draws a chain."
        )
    return min(settings.max_draws or DRAWS_CAP * settings.draws, affordable)


class _Sampler:
    def __init__(self, marginal: Marginal, chains: Chains, settings: Settings, cap: int, stopwatch: Stopwatch) -> None:
        self.population, self.chains, self.settings, self.cap, self.stopwatch = (
            marginal.population,
            chains,
            settings,
            cap,
            stopwatch,
        )
        self.acceptances = list(_ACCEPTANCES)

    def posterior(self, modes: Modes) -> Posterior:
        self._warm_up(1)
        run, retunings = self._sample(self.settings.draws), 0
        while not (verdict := self._judge(run)).converged:
            length = run.points.shape[1]
            is_hopeless = retunings == _MOST_RETUNINGS and verdict.worst_rhat > _HOPELESS_RHAT
            is_poor = verdict.least_ess < min(_POOR_ESS, 0.03 * run.points[..., :1].size)
            if verdict.divergent_share > MOST_DIVERGENT and len(self.acceptances) > 1 and not is_hopeless:
                self.acceptances.pop(0)
            elif is_poor and retunings < _MOST_RETUNINGS:
                retunings += 1
            elif length < self.cap and not is_hopeless and verdict.divergent_share <= 5 * MOST_DIVERGENT:
                wanted = length * min(max(1.3 * LEAST_ESS / (verdict.least_ess + 1e-9), 2), 4)
                run = run.followed_by(self._sample(min(math.ceil(wanted), self.cap) - length))
                continue
            else:
                break
            with self.stopwatch.phase("warmup"):
                self.chains.adapt_metric()
            self._warm_up(2 + 2 * retunings)
            run = self._sample(length)
        verdict.effect_rhats = verdict.effect_rhats or self._effect_rhats(run)
        return Posterior(
            run, self.population.natural(run.points), verdict, modes, self.acceptances[0], self.chains.step
        )

    def _warm_up(self, length: int) -> None:
        """Short, because the mode has already given a good metric, and the chains pool what they learn."""
        scale = length * max(4 / self.settings.chains, 1)
        first, *fitting, last = (math.ceil(scale * draws) for draws in _WARM_UP)
        acceptance = self.acceptances[0]
        with self.stopwatch.phase("warmup"):
            self.chains.tune(first, acceptance, max_depth=6)
            for draws in fitting:
                self.chains.tune(draws, acceptance)
                self.chains.adapt_metric()
            self.chains.tune(last, acceptance)

    def _sample(self, draws: int) -> Run:
        with self.stopwatch.phase("sampling"):
            return self.chains.sample(draws)

    def _judge(self, run: Run) -> Verdict:
        with self.stopwatch.phase("summary"):
            draws = np.moveaxis(self.population.natural(run.points), -1, 0)
            measures = (measure(draws) for measure in (convergence.rhat, convergence.ess_bulk, convergence.ess_tail))
            verdict = Verdict(*measures, float(run.statistic("diverged").mean()), {})
        if verdict.converged:
            verdict.effect_rhats = self._effect_rhats(run)
        return verdict

    def _effect_rhats(self, run: Run) -> dict[int, float]:
        with self.stopwatch.phase("summary"):
            return convergence.worst_rhats(np.moveaxis(run.effects, -1, 0))
