"""One chain's run of transitions: what it records, and how it tunes its step size."""

import math
from typing import NamedTuple

import numpy as np

from clinfit.engine.inference.nuts.metric import Metric
from clinfit.engine.inference.nuts.transitions import Pool, Target, evaluate, path_transition, transition
from clinfit.support.jit import jit, jit_inner

NO_TREES = 0  # the depth that asks for paths of a set length

# Half a turn would carry each coordinate furthest, but leave its size as it was.
_ANGLES, _SHORT_SHARE = (0.73 * math.pi, 1.28 * math.pi), 0.65
_LONGEST_STEP = 1.2  # three of these make half a turn
_STEP_JITTER = 0.1  # keeps a nearly Gaussian target from resonating with one step size


class Trace(NamedTuple):
    """What a run writes, one row a transition. An array with no columns is not wanted."""

    points: np.ndarray
    effects: np.ndarray
    statistics: np.ndarray
    effect_places: np.ndarray
    q: np.ndarray  # the coordinates under the dense metric
    force: np.ndarray
    moments: np.ndarray  # over the run: the sums of q, its square, and the squared force


@jit_inner
def record(pool: Pool, slot: int, trace: Trace, row: int) -> None:
    q, force, effects, moments = pool.q[slot], pool.force[slot], pool.effects[slot], trace.moments
    for i in range(trace.points.shape[1]):
        trace.points[row, i] = pool.points[slot, i]
    for i in range(trace.q.shape[1]):
        trace.q[row, i] = q[i]
        trace.force[row, i] = force[i]
    for i in range(trace.effects.shape[1]):
        trace.effects[row, i] = effects[trace.effect_places[i]]
    for i in range(len(q)):
        moments[0, i] += q[i]
        moments[1, i] += q[i] * q[i]
        moments[2, i] += force[i] * force[i]


@jit_inner
def jittered(log_step: float, rng: np.random.Generator) -> float:
    return math.exp(log_step + _STEP_JITTER * (2 * rng.random() - 1))


@jit_inner
def tuned(log_step: float, change: float, row: int) -> float:
    """The log of the step size after a transition. Changes shrink as the run goes on."""
    return min(log_step + change / math.sqrt(1 + row / 4), math.log(_LONGEST_STEP))


@jit
def run_chain(
    target: Target,
    metric: Metric,
    pool: Pool,
    step: float,
    wanted_acceptance: float,
    learning_rate: float,
    max_depth: int,
    rng: np.random.Generator,
    trace: Trace,
    signals: np.ndarray,
) -> tuple[int, float]:
    """Run from the state in slot 0. Return the last state's slot, and the step size as the run has tuned it.

    A learning rate of 0 holds the step size. The run counts its draws in `signals[0]`, and stops on `signals[1]`.
    """
    current, count = 0, len(trace.statistics)
    evaluate(target, metric, pool, current)
    log_step, late_steps = math.log(step), 0.0
    for row in range(count):
        if signals[1]:
            break
        statistics = trace.statistics[row]
        if max_depth == NO_TREES:
            angle = _ANGLES[0] if rng.random() < _SHORT_SHARE else _ANGLES[1]
            current = path_transition(target, metric, pool, current, jittered(log_step, rng), angle, rng, statistics)
        else:
            current = transition(target, metric, pool, current, jittered(log_step, rng), max_depth, rng, statistics)
        log_step = tuned(log_step, learning_rate * (statistics[1] - wanted_acceptance), row)
        late_steps += log_step * (row >= count // 2)
        record(pool, current, trace, row)
        signals[0] += 1
    return current, math.exp(late_steps / (count - count // 2))
