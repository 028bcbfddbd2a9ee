"""Warming up, drawing and judging, until the chains converge or plainly cannot."""

import math

import numpy as np

from clinfit.engine.inference.marginal import Marginal
from clinfit.engine.inference.nuts.chains import Chains, Run, Start
from clinfit.engine.inference.nuts.jumper import can_jump
from clinfit.engine.inference.nuts.ridges import has_long_ridge
from clinfit.engine.inference.nuts.sweeps import Sweeps, can_sweep
from clinfit.engine.inference.nuts.transitions import MAX_DEPTH
from clinfit.engine.inference.nuts.verdict import MOST_DIVERGENT, Verdict
from clinfit.engine.inference.settings import FitSettings
from clinfit.support.messages import note
from clinfit.support.stopwatch import Stopwatch

_ACCEPTANCES = (0.85, 0.95, 0.99, 0.998)  # each is tried if the one before left too many divergences
_WARM_UP = (20, 40, 70, 30)  # for each of four chains: leave the start, fit the metric twice, settle the step
_FIRST_DEPTH, _PILOT_DEPTH = 6, 3
# The shortest joint step that still beats sweeps. A solver's gradient costs several of the values that they mostly use.
_SHORTEST_STEP, _SHORTEST_WITH_SOLVER = 0.21, 0.42
_PILOT_SHARE = 0.75  # of that, before the metric has been fitted

_RIVAL = 4.0  # in log mass, below a subject's best mode

_MOST_RETUNINGS = 2
_POOR_ESS, _POOR_SHARE = 100, 0.03
_SLOW_DRAWS = 12_000  # over all chains; sweeps that would need more are tuned again
_WORTH_JUMPING = 32_000  # the same, where that would bring jumps, which make a sweep several times as dear
_HOPELESS = 2.0  # times the cap on draws
_LONG_SECONDS = 30


class ConvergingRun:
    """NUTS moves everything at once for as long as that is quick. If some subjects make it slow, sweeps take over."""

    def __init__(self, marginal: Marginal, start: Start, settings: FitSettings, stopwatch: Stopwatch) -> None:
        self.marginal, self.start, self.settings, self.stopwatch = marginal, start, settings, stopwatch
        self.acceptances = list(_ACCEPTANCES)
        with stopwatch.phase("modes"):
            self.chains = Chains(marginal, start, settings.chains, settings.seed, settings.threads)
            has_ridge = self._may_switch and can_jump(marginal) and has_long_ridge(start.population_modes)
        # A trajectory might never find the ridge's far end, or a subject's second mode, and still seem to converge.
        if has_ridge or (start.rivals is not None and start.rivals.losses.min() < _RIVAL):
            self._switch()
        if has_ridge:
            self._try_harder(np.zeros((0, marginal.coordinates.population)))
        self.retunings = 0
        system = marginal.model.system
        self._has_solver = system is not None and not system.has_closed_form
        self._shortest_step = _SHORTEST_WITH_SOLVER if self._has_solver else _SHORTEST_STEP
        self.has_given_up = False

    def single(self) -> tuple[Run, Verdict]:
        """One run, for a posterior that no effort can mend."""
        del self.acceptances[1:]
        run = self._fresh_run(self.settings.draws, is_first=True)
        return run, self._final(run, self._judge(run))

    def until_converged(self, cap: int) -> tuple[Run, Verdict]:
        """Take smaller steps against divergences, tune again against poor mixing, and otherwise draw more."""
        run = self._fresh_run(self.settings.draws, is_first=True)
        while not (verdict := self._judge(run)).converged:
            needed = run.length * verdict.shortfall
            diverges, is_slow = verdict.divergent_share > MOST_DIVERGENT, self._is_slow(run, verdict)
            if self._may_switch and (is_slow or (diverges and self._took_smaller_steps)):
                self._switch()
                run = self._fresh_run(self.settings.draws, is_first=True)
            elif self.retunings == _MOST_RETUNINGS and needed > _HOPELESS * cap:
                self.has_given_up = run.length < cap
                break
            elif (diverges and len(self.acceptances) > 1) or (is_slow and self.retunings < _MOST_RETUNINGS):
                run = self._retuned_run(run, verdict, diverges, is_slow)
            elif run.length < cap and verdict.divergent_share <= 2 * MOST_DIVERGENT:
                wanted = min(max(1.2 * needed, 1.25 * run.length), 2 * run.length, cap)
                run = run.followed_by(self._sample(math.ceil(wanted) - run.length))
            else:
                break
        return run, self._final(run, verdict)

    @property
    def _may_switch(self) -> bool:
        return not isinstance(self.chains, Sweeps) and can_sweep(self.marginal)

    @property
    def _is_crawling(self) -> bool:
        return self._may_switch and self.chains.step < _PILOT_SHARE * self._shortest_step

    @property
    def _took_smaller_steps(self) -> bool:
        """Doing so once is cheaper than a change to sweeps."""
        return self.acceptances[0] > _ACCEPTANCES[0]

    def _switch(self) -> None:
        settings = self.settings
        if self._took_smaller_steps:
            self.acceptances = list(_ACCEPTANCES)
        with self.stopwatch.phase("warmup"):
            self.chains = Sweeps(self.marginal, self.start, settings.chains, settings.seed, settings.threads)

    def _is_slow(self, run: Run, verdict: Verdict) -> bool:
        draws = run.length * self.settings.chains
        if can_sweep(self.marginal) and verdict.shortfall > 2:
            would_jump = isinstance(self.chains, Sweeps) and not self.chains.jumper.tries and not verdict.effect_rhats
            return draws * verdict.shortfall > (_WORTH_JUMPING if would_jump else _SLOW_DRAWS)
        return verdict.least_ess < min(_POOR_ESS, _POOR_SHARE * draws)

    def _retuned_run(self, run: Run, verdict: Verdict, diverges: bool, is_slow: bool) -> Run:
        if diverges and len(self.acceptances) > 1:
            self.acceptances.pop(0)
            if not isinstance(self.chains, Sweeps):  # its slowness may be due to the divergences
                return self._fresh_run(run.length)
        if is_slow and self.retunings < _MOST_RETUNINGS:
            self.retunings += 1
            if isinstance(self.chains, Sweeps):
                points = run.points.reshape(-1, run.points.shape[-1])[:, : self.marginal.coordinates.population]
                self._try_harder(None if verdict.effect_rhats else points)
                return self._fresh_run(self.settings.draws)
        return self._fresh_run(run.length)

    def _try_harder(self, points: np.ndarray | None) -> None:
        assert isinstance(self.chains, Sweeps)
        with self.stopwatch.phase("warmup"):
            self.chains.try_harder(points)
        if self.chains.jumper.tries and not self._took_smaller_steps:  # jumps reach what the step was not tuned in
            self.acceptances.pop(0)

    def _fresh_run(self, draws: int, is_first: bool = False) -> Run:
        while True:
            if not self._warm_up(is_first):
                self._switch()
                is_first = True
                continue
            allowed = MOST_DIVERGENT * draws * self.settings.chains if len(self.acceptances) > 1 else math.inf
            self._announce(draws)
            with self.stopwatch.phase("sampling"):
                if (run := self.chains.sample(draws, allowed)) is not None:
                    return run
            if is_first := self._may_switch and self._took_smaller_steps:
                self._switch()
            else:
                self.acceptances.pop(0)

    def _warm_up(self, is_first: bool) -> bool:
        """Short, because the mode has already given a good metric, and the chains pool what they learn.

        It ends with False as soon as the joint steps prove so short that sweeps would do better.
        """
        chains, acceptance, is_joint = self.chains, self.acceptances[0], not isinstance(self.chains, Sweeps)
        scale = (1 + 2 * self.retunings if is_joint else 1) * max(4 / self.settings.chains, 1)
        first, *fitting, last = (math.ceil(scale * draws) for draws in _WARM_UP)
        with self.stopwatch.phase("warmup"):
            if not is_first:
                chains.adapt()
                chains.depth = MAX_DEPTH
            chains.tune(first, acceptance, _PILOT_DEPTH if self._may_switch else _FIRST_DEPTH)
            if self._is_crawling and not self._has_solver:  # the mode's metric may be to blame, and trying is cheap
                chains.adapt()
                chains.tune(first, acceptance, _PILOT_DEPTH)
            chains.explore()
            for number, draws in enumerate(fitting):
                if self._is_crawling:
                    return False
                chains.tune(draws, acceptance, chains.depth)
                chains.adapt()
                if number == 0 and (is_first or not is_joint):
                    chains.economise()
            chains.tune(3 * last if is_joint and not is_first else last, acceptance, chains.depth)
        return not (self._may_switch and chains.step < self._shortest_step)

    def _announce(self, draws: int) -> None:
        if (seconds := draws * self.chains.seconds_a_draw) > _LONG_SECONDS:
            left = f"{seconds:.0f} seconds" if seconds < 120 else f"{seconds / 60:.0f} minutes"
            note(f"About {left} left for the next {draws:,} draws a chain, and more if they do not converge.")

    def _sample(self, draws: int) -> Run:
        self._announce(draws)
        with self.stopwatch.phase("sampling"):
            run = self.chains.sample(draws)
        assert run is not None
        return run

    def _judge(self, run: Run) -> Verdict:
        with self.stopwatch.phase("summary"):
            return Verdict.of(run, self.marginal.population)

    def _final(self, run: Run, verdict: Verdict) -> Verdict:
        with self.stopwatch.phase("summary"):
            verdict.judge_effects(run)
        return verdict
