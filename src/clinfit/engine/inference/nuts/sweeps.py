"""Chains in which each subject moves for itself, for posteriors where a joint trajectory pays for the worst subject."""

import math

import numpy as np

from clinfit.engine.compiler import Call
from clinfit.engine.density.subjects import ModeSearch
from clinfit.engine.inference.marginal import Marginal
from clinfit.engine.inference.nuts.chain_loop import NO_TREES, Trace
from clinfit.engine.inference.nuts.chains import Chains, Start, Tuning, new_trace, pooled, target_of
from clinfit.engine.inference.nuts.free_moves import FreeMoves
from clinfit.engine.inference.nuts.jumper import Jumper, can_jump
from clinfit.engine.inference.nuts.lane_random import seeded_states
from clinfit.engine.inference.nuts.metric import at_mode, conditioned, coordinates_of, position_of
from clinfit.engine.inference.nuts.subject_moves import compile_subject_moves
from clinfit.engine.inference.nuts.subject_tuning import SubjectTuning
from clinfit.engine.inference.nuts.sweep_loop import Freedom, GibbsBlock, SubjectCall, run_sweeps
from clinfit.engine.inference.nuts.transitions import STATISTICS, new_pool
from clinfit.support.parallel import run_all

_MANY_SUBJECTS = 500  # whose slowest sets the pace, so that a second free move in a sweep does not pay
_FIRST_FREE_STEP = 0.3
_TRAJECTORY = 1.7  # the least that the population's tree may run, where pi/2 gives an independent draw of a normal
_LENGTHENING = 4
_NORMAL_STEP = 0.65  # the least, before the metric has been fitted twice, of a nearly normal population
_SPARE_FORCE = 4.0  # beyond its usual size. More would let one subject's wall fling the population far away
_FLINGING_STEP = 0.3  # a shorter one may bear more force in proportion, so that it turns back at a wall
_HEAT = 0.55
_HEATED_ROUNDS, _HEATED_DRAWS = 4, 200  # over all chains
_KEPT_FOR_TUNING = 250  # draws of the subjects, for each chain


def can_sweep(marginal: Marginal) -> bool:
    """Latent classes share one z, which then stands for no one set of effects."""
    return marginal.search is not None and marginal.coordinates.population > 0 and not marginal.coordinates.classes


class Sweeps(Chains):
    """Here `q`, the metric and the step size are those of the population and the shared effects alone."""

    def __init__(self, marginal: Marginal, start: Start, count: int, seed: int, threads: int | None) -> None:
        super().__init__(marginal, start, count, seed, threads, marginal.coordinates.outer)
        free, nodes = FreeMoves(marginal.layout, marginal.population), marginal.nodes()
        kernel = compile_subject_moves(nodes, marginal.prepared.likelihood, free.typical(nodes, nodes.parameters))
        probe = kernel.bind(**start.whitening, position=np.pad(start.point, (0, self.coordinates.local)))
        typical = probe()["individual"].reshape(start.modes.shape) - start.modes
        rounds = 1 if marginal.layout.lanes.count > _MANY_SUBJECTS else 2
        self._rounds = rounds if free.leave_likelihood(probe) else 0
        search = ModeSearch(marginal, shared_reference=start.whitening["shared_reference"])
        self.subjects = SubjectTuning(search, start, typical, 1 + self._rounds)
        self._moves: list[Call] = []
        for call, rng, q in zip(self._calls, self._rngs, self.q, strict=True):
            call.arrays["position"][: len(q)] = position_of(self.metric, q)
            states = seeded_states(rng, typical.shape[1])
            self._moves.append(kernel.bind(**call.arrays, **self.subjects.for_moves, random_states=states))

        self._places, free_kernel = free.places, free.compile_density(marginal.nodes())
        self._free_calls = [free_kernel.bind(**call.arrays) for call in self._moves]
        precision = np.linalg.inv(start.covariance)[np.ix_(self._places, self._places)]
        self._free_metric = at_mode(start.point[self._places], np.linalg.inv(precision))
        self._free_step, self._trajectory = _FIRST_FREE_STEP, _TRAJECTORY
        self._can_jump = can_jump(marginal)
        self.jumper = Jumper(marginal, start, self._moves, self.subjects.for_pooling)

        # Of each chain's latest run.
        self._free_traces: dict[int, Trace] = {}
        self._free_steps = np.zeros(count)
        self._draws: dict[int, np.ndarray] = {}

    def _advance(self, chain: int, trace: Trace, tuning: Tuning, max_depth: int, signals: np.ndarray) -> float:
        coordinates, length = self.coordinates, len(trace.statistics)
        pool = new_pool(self.q[chain], coordinates.outer, coordinates.shared + coordinates.local)
        target = target_of(self._calls[chain])
        most_force = (math.sqrt(coordinates.outer) + _SPARE_FORCE) * max(_FLINGING_STEP / self.step, 1)
        target = target._replace(position=target.position[: coordinates.outer], most_force=most_force)
        step, self._free_steps[chain] = run_sweeps(
            GibbsBlock(target, self.metric, pool, trace),
            coordinates_of(self.metric, np.eye(coordinates.population, coordinates.outer)),
            *self._free_block(chain, length),
            self._subjects(chain, length),
            self.jumper.jumps(chain),
            np.array([self.step, self._free_step]),
            *tuning,
            min(math.ceil(math.log2(self._trajectory / self.step + 1)), max_depth),
            self._rngs[chain],
            signals,
        )
        self.q[chain] = pool.q[0]
        return step

    def _free_block(self, chain: int, length: int) -> tuple[GibbsBlock, Freedom]:
        size, metric = len(self._places), self._free_metric
        unwanted = np.empty((length, 0)), np.empty((length, 0), dtype=np.float32)
        trace = new_trace(*unwanted, np.empty((length, len(STATISTICS))), self.coordinates.effect_places, metric)
        self._free_traces[chain] = trace
        block = GibbsBlock(target_of(self._free_calls[chain], "free"), metric, new_pool(np.zeros(size), size, 0), trace)
        return block, Freedom(self._rounds, self._places, coordinates_of(metric, np.eye(size)))

    def _subjects(self, chain: int, length: int) -> SubjectCall:
        moves = self._moves[chain]
        draws = self._draws[chain] = self.subjects.room_for_draws(min(length, _KEPT_FOR_TUNING))
        arrays = {name: moves.arrays[name] for name in SubjectCall._fields if name in moves.arrays}
        origins = self.subjects.origins.ravel()
        return SubjectCall(moves.address, moves.table, **arrays, origins=origins, draws=draws.reshape(len(draws), -1))

    def tune(self, draws: int, acceptance: float, max_depth: int) -> None:
        super().tune(draws, acceptance, max_depth)
        self._free_step = float(np.exp(np.median(np.log(self._free_steps))))

    def explore(self) -> None:
        """Move the subjects alone, on a flattened density, so that their proposals cover what they seldom visit."""
        for _ in range(_HEATED_ROUNDS):
            self.subjects.learn(np.array(run_all(self._heated_draws, self._moves, self.threads)), is_heated=True)

    def _heated_draws(self, moves: Call) -> np.ndarray:
        draws, arrays = self.subjects.room_for_draws(math.ceil(_HEATED_DRAWS / len(self._moves)) + 2), moves.arrays
        arrays["heat"][0], arrays["resumes"][0] = _HEAT, 0
        for draw in draws:
            moves()
            draw[:-2] = arrays["individual"].reshape(self.subjects.origins.shape) - self.subjects.origins
            draw[-2:] = arrays["tuning"].reshape(2, -1)
            arrays["resumes"][0] = 1
        arrays["heat"][0] = 0
        return draws

    def economise(self) -> None:
        """A path is all or nothing, so where a short step tells of walls or kinks, a tree gets further."""
        if self._trajectory == _TRAJECTORY and self.step > _NORMAL_STEP:
            self.depth = NO_TREES

    def adapt(self) -> None:
        chains = range(len(self.q))
        self.metric, self.q = conditioned(self.metric, *pooled(self._traces), self.q)
        if self._rounds:
            traces = [self._free_traces[chain] for chain in chains]
            self._free_metric, _ = conditioned(self._free_metric, *pooled(traces), self._free_metric.centre)
        self.subjects.learn(np.array([self._draws[chain] for chain in chains]), is_heated=False)

    def try_harder(self, points: np.ndarray | None) -> None:
        """Give the subjects more moves, or if the population's `points` mixed slowly, let it go further."""
        if points is None:
            self.subjects.effort *= 2
        elif self._can_jump:
            self.jumper.learn(points, self._rngs, self.threads)
        else:
            self._trajectory *= _LENGTHENING
