"""One chain's sweeps: the subjects' moves and the population's free moves in turn, then NUTS with their z held."""

import math
from typing import NamedTuple

import numpy as np

from clinfit.engine.inference.kernel_calls import call_kernel
from clinfit.engine.inference.nuts.chain_loop import NO_TREES, Trace, jittered, record, tuned
from clinfit.engine.inference.nuts.jumps import Jumps, jump
from clinfit.engine.inference.nuts.metric import Metric
from clinfit.engine.inference.nuts.transitions import Pool, Target, evaluate, path_transition, transition
from clinfit.support.jit import jit

_ANGLE = 1.7  # of a path, where pi/2 gives an independent draw of a normal
_FREE_DEPTH = 3
_FREE_ACCEPTANCE = 0.8
_SHORT_STEP = 0.6  # times the root of the wanted share of rejections
_ALLOWANCE = 0.25  # in acceptance, for each factor of e by which the step is shorter


class GibbsBlock(NamedTuple):
    """Some coordinates that NUTS moves while the rest are held. Slot 0 of the pool has their state."""

    target: Target
    metric: Metric
    pool: Pool
    trace: Trace


class SubjectCall(NamedTuple):
    """One thread's call of the subjects' moves. It shares `position` with the blocks' densities."""

    address: int
    table: np.ndarray
    resumes: np.ndarray
    position: np.ndarray
    individual: np.ndarray
    log_likelihoods: np.ndarray
    tuning: np.ndarray
    origins: np.ndarray
    draws: np.ndarray  # as `SubjectTuning` wants them, evenly thinned to the number of rows


class Freedom(NamedTuple):
    """How the free coordinates lie among the population's."""

    rounds: int  # free moves in a sweep
    places: np.ndarray
    to_q: np.ndarray  # takes them, less their metric's centre, to their own q


@jit
def _move(block: GibbsBlock, log_step: float, max_depth: int, rng: np.random.Generator, row: int) -> float:
    """Make and record one transition, leave its end in slot 0 and in the position, and return its acceptance."""
    target, metric, pool, trace = block
    evaluate(target, metric, pool, 0)
    if max_depth == NO_TREES:
        slot = path_transition(target, metric, pool, 0, jittered(log_step, rng), _ANGLE, rng, trace.statistics[row])
    else:
        slot = transition(target, metric, pool, 0, jittered(log_step, rng), max_depth, rng, trace.statistics[row])
    record(pool, slot, trace, row)
    for i in range(pool.q.shape[1]):
        pool.q[0, i] = pool.q[slot, i]
        target.position[i] = pool.points[slot, i]
    return trace.statistics[row, 1]


@jit
def _move_freely(
    free: GibbsBlock, freedom: Freedom, position: np.ndarray, log_step: float, rng: np.random.Generator, row: int
) -> float:
    q, places = free.pool.q[0], freedom.places
    for i in range(len(places)):
        q[i] = 0
        for j in range(len(places)):
            q[i] += freedom.to_q[j, i] * (position[places[j]] - free.metric.centre[j])
    acceptance = _move(free, log_step, _FREE_DEPTH, rng, row)
    for i in range(len(places)):
        position[places[i]] = free.target.position[i]
    return acceptance


@jit
def _record_subjects(subjects: SubjectCall, row: int) -> None:
    for i in range(len(subjects.individual)):
        subjects.draws[row, i] = subjects.individual[i] - subjects.origins[i]
    for i in range(len(subjects.tuning)):
        subjects.draws[row, len(subjects.individual) + i] = subjects.tuning[i]


@jit
def _attainable(acceptance: float, log_step: float) -> float:
    """Ask less of a short step. At a wall the shortened force loses energy at any step, which would shrink for ever."""
    return acceptance - _ALLOWANCE * max(math.log(_SHORT_STEP * math.sqrt(1 - acceptance)) - log_step, 0.0)


@jit
def run_sweeps(
    population: GibbsBlock,
    to_q: np.ndarray,
    free: GibbsBlock,
    freedom: Freedom,
    subjects: SubjectCall,
    jumps: Jumps,
    steps: np.ndarray,
    wanted_acceptance: float,
    learning_rate: float,
    max_depth: int,
    rng: np.random.Generator,
    signals: np.ndarray,
) -> tuple[float, float]:
    """Return the step sizes of the population's moves and of the free ones, as `run_chain` does.

    `to_q` takes a move of the population's coordinates to a move of its block's q.
    """
    position, q, before = subjects.position, population.pool.q[0], np.empty(len(to_q))
    count, log_step, log_free_step = len(population.trace.statistics), math.log(steps[0]), math.log(steps[1])
    late_steps = late_free_steps = 0.0
    for row in range(count):
        if signals[1]:
            break
        for j in range(len(before)):
            before[j] = position[j]
        subjects.resumes[0] = 0
        call_kernel(subjects.address, subjects.table.ctypes.data)
        subjects.resumes[0] = 1
        if jumps.tries and jump(jumps, position, subjects.individual, subjects.log_likelihoods, rng):
            call_kernel(subjects.address, subjects.table.ctypes.data)
        for _ in range(freedom.rounds):
            acceptance = _move_freely(free, freedom, position, log_free_step, rng, row)
            log_free_step = tuned(log_free_step, learning_rate * (acceptance - _FREE_ACCEPTANCE), row)
            call_kernel(subjects.address, subjects.table.ctypes.data)
        _record_subjects(subjects, row * len(subjects.draws) // count)
        for j in range(len(before)):
            for i in range(len(q)):
                q[i] += to_q[j, i] * (position[j] - before[j])
        acceptance = _move(population, log_step, max_depth, rng, row)
        log_step = tuned(log_step, learning_rate * (acceptance - _attainable(wanted_acceptance, log_step)), row)
        late_steps += log_step * (row >= count // 2)
        late_free_steps += log_free_step * (row >= count // 2)
        signals[0] += 1
    late = count - count // 2
    return math.exp(late_steps / late), math.exp(late_free_steps / late)
