"""The No-U-Turn sampler: multinomial, built iteratively, with Stan's extra checks across subtrees.

It moves in the coordinates q of `metric.py`. States live in a pool and are never copied; trees hold their slots.
"""

import math
from typing import NamedTuple

import numpy as np

from clinfit.engine.density.density import EFFECTS
from clinfit.engine.inference.kernel_calls import call_kernel
from clinfit.engine.inference.nuts.metric import Metric
from clinfit.support.jit import jit, jit_inner

MAX_DEPTH = 10
_POOL_SLOTS = 3 * (MAX_DEPTH + 2) + 2
DIVERGENCE = 1000.0  # an error in the energy beyond this
STATISTICS = ("log_density", "acceptance", "steps", "depth", "diverged", "failed", "energy")

_FIRST, _LAST, _CHOSEN, _SIZE = range(4)
_LONGEST_STEP = 1.2  # three of these make half a turn
_STEP_JITTER = 0.1  # keeps a nearly Gaussian target from resonating with one step size


class Target(NamedTuple):
    """One thread's call of the density."""

    address: int
    table: np.ndarray
    position: np.ndarray
    gradient: np.ndarray
    value: np.ndarray
    most_force: float = math.inf  # any force that depends on the position alone leaves the draws exact


class Pool(NamedTuple):
    """States by slot, and the stack of trees that hold some of the slots."""

    q: np.ndarray
    momentum: np.ndarray
    force: np.ndarray  # the gradient by q
    points: np.ndarray  # the population's part of the position
    effects: np.ndarray
    log_density: np.ndarray
    trees: np.ndarray
    weights: np.ndarray  # of each tree's states together


def new_pool(q: np.ndarray, population: int, effects: int) -> Pool:
    """An empty pool of states, with `q` in slot 0."""
    pool = Pool(
        q=np.empty((_POOL_SLOTS, len(q))),
        momentum=np.empty((_POOL_SLOTS, len(q))),
        force=np.empty((_POOL_SLOTS, len(q))),
        points=np.empty((_POOL_SLOTS, population)),
        effects=np.empty((_POOL_SLOTS, effects)),
        log_density=np.empty(_POOL_SLOTS),
        trees=np.empty((MAX_DEPTH + 2, 4), dtype=np.int64),
        weights=np.empty(MAX_DEPTH + 2),
    )
    pool.q[0] = q
    return pool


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
def _add_along(vector: np.ndarray, directions: np.ndarray, detectors: np.ndarray, source: np.ndarray) -> None:
    """vector += directions' detectors source"""
    for k in range(len(directions)):
        amount = 0.0
        for i in range(len(vector)):
            amount += detectors[k, i] * source[i]
        for i in range(len(vector)):
            vector[i] += amount * directions[k, i]


@jit_inner
def _shorten(vector: np.ndarray, longest: float) -> None:
    square = 0.0
    for i in range(len(vector)):
        square += vector[i] * vector[i]
    if square > longest * longest:
        for i in range(len(vector)):
            vector[i] *= longest / math.sqrt(square)


@jit_inner
def evaluate(target: Target, metric: Metric, pool: Pool, slot: int) -> None:
    q, force, position, gradient = pool.q[slot], pool.force[slot], target.position, target.gradient
    centre, dense, diagonal, ridges, detectors = metric
    moved = force  # free until the gradient is known
    for i in range(len(q)):
        moved[i] = diagonal[i] * q[i]
    for i in range(len(dense)):
        total = 0.0
        for j in range(len(dense)):
            total += dense[i, j] * q[j]
        moved[i] = total
    for i in range(len(q)):
        position[i] = centre[i] + moved[i]
    _add_along(position, ridges, detectors, moved)
    target.table[EFFECTS] = pool.effects[slot].ctypes.data
    call_kernel(target.address, target.table.ctypes.data)
    pool.log_density[slot] = target.value[0]
    for i in range(pool.points.shape[1]):
        pool.points[slot, i] = position[i]
    by_move = position  # free until the next call
    for i in range(len(q)):
        by_move[i] = gradient[i]
    _add_along(by_move, detectors, ridges, gradient)
    for i in range(len(q)):
        force[i] = diagonal[i] * by_move[i] if i >= len(dense) else 0.0
    for i in range(len(dense)):
        for j in range(len(dense)):
            force[j] += dense[i, j] * by_move[i]
    if target.most_force < math.inf:
        _shorten(force, target.most_force)


@jit_inner
def _integrate(target: Target, metric: Metric, pool: Pool, source: int, slot: int, step: float) -> float:
    """Fill `slot` with the state one step on from `source`, and return its energy.

    The whitened target is nearly a standard normal, whose motion is a rotation. That part is solved exactly and only
    the rest kicks, so steps can be far longer than the leapfrog's, most of all with many subjects.
    """
    q, momentum, force = pool.q[slot], pool.momentum[slot], pool.force[slot]
    cosine, sine = math.cos(step), math.sin(step)
    old_q, old_momentum, old_force = pool.q[source], pool.momentum[source], pool.force[source]
    for i in range(len(q)):
        kicked = old_momentum[i] + 0.5 * step * (old_force[i] + old_q[i])
        q[i] = cosine * old_q[i] + sine * kicked
        momentum[i] = cosine * kicked - sine * old_q[i]
    evaluate(target, metric, pool, slot)
    kinetic = 0.0
    for i in range(len(q)):
        momentum[i] += 0.5 * step * (force[i] + q[i])
        kinetic += momentum[i] * momentum[i]
    return 0.5 * kinetic - pool.log_density[slot]


@jit_inner
def _turns_back(pool: Pool, first: int, last: int, direction: float) -> bool:
    first_q, last_q, first_momentum, last_momentum = (
        pool.q[first],
        pool.q[last],
        pool.momentum[first],
        pool.momentum[last],
    )
    at_first = at_last = 0.0
    for i in range(len(first_q)):
        gap = last_q[i] - first_q[i]
        at_first += gap * first_momentum[i]
        at_last += gap * last_momentum[i]
    return direction * at_first < 0 or direction * at_last < 0


@jit_inner
def _free_slot(trees: np.ndarray, count: int) -> int:
    """The lowest slot that no tree holds, which keeps the pool's use small and in the cache."""
    taken = 0
    for tree in range(count):
        taken |= 1 << trees[tree, _FIRST] | 1 << trees[tree, _LAST] | 1 << trees[tree, _CHOSEN]
    slot = 0
    while taken >> slot & 1:
        slot += 1
    return slot


@jit_inner
def _merge(pool: Pool, top: int, direction: float, uniform: float) -> bool:
    """Join the top tree to the one before it, and say whether the two together turn back."""
    old, new, weights = pool.trees[top - 1], pool.trees[top], pool.weights
    # The whole trajectory favours its newest half, which carries a draw further; subtrees choose without bias.
    if uniform * (weights[0] if top == 1 else weights[top - 1] + weights[top]) < weights[top]:
        old[_CHOSEN] = new[_CHOSEN]
    weights[top - 1] += weights[top]
    turned = _turns_back(pool, old[_FIRST], new[_LAST], direction)
    if new[_SIZE] > 1 and not turned:
        turned = _turns_back(pool, old[_FIRST], new[_FIRST], direction) or _turns_back(
            pool, old[_LAST], new[_LAST], direction
        )
    old[_LAST] = new[_LAST]
    old[_SIZE] *= 2
    return turned


@jit_inner
def transition(
    target: Target,
    metric: Metric,
    pool: Pool,
    current: int,
    step: float,
    max_depth: int,
    rng: np.random.Generator,
    statistics: np.ndarray,
) -> int:
    """Return the slot of the next draw. The bottom of the stack of trees is the whole trajectory so far."""
    momentum, trees, weights = pool.momentum[current], pool.trees, pool.weights
    energy = -pool.log_density[current]
    for i in range(len(momentum)):
        momentum[i] = rng.standard_normal()
        energy += 0.5 * momentum[i] * momentum[i]
    trees[0, _FIRST], trees[0, _LAST], trees[0, _CHOSEN], trees[0, _SIZE] = current, current, current, 1
    weights[0] = direction = 1.0
    top = steps = depth = 0
    acceptance = error = 0.0
    stopped = False
    while not stopped and depth < max_depth:
        if top == 0 and rng.random() < 0.5:
            direction = -direction
            trees[0, _FIRST], trees[0, _LAST] = trees[0, _LAST], trees[0, _FIRST]
        slot = _free_slot(trees, top + 1)
        error = _integrate(target, metric, pool, trees[top, _LAST], slot, direction * step) - energy
        steps += 1
        if not -np.inf < error < DIVERGENCE:
            break
        top += 1
        trees[top, _FIRST], trees[top, _LAST], trees[top, _CHOSEN], trees[top, _SIZE] = slot, slot, slot, 1
        weights[top] = math.exp(min(-error, 500.0))
        acceptance += min(weights[top], 1.0)
        while not stopped and top > 0 and trees[top, _SIZE] == trees[top - 1, _SIZE]:
            stopped = _merge(pool, top, direction, rng.random())
            top -= 1
            depth += top == 0
    chosen = trees[0, _CHOSEN]
    statistics[0], statistics[1], statistics[2], statistics[3] = (
        pool.log_density[chosen],
        acceptance / steps,
        steps,
        depth,
    )
    statistics[4], statistics[5], statistics[6] = not -np.inf < error < DIVERGENCE, math.isnan(error), energy
    return chosen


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
        current = transition(target, metric, pool, current, jittered(log_step, rng), max_depth, rng, statistics)
        log_step = tuned(log_step, learning_rate * (statistics[1] - wanted_acceptance), row)
        late_steps += log_step * (row >= count // 2)
        record(pool, current, trace, row)
        signals[0] += 1
    return current, math.exp(late_steps / (count - count // 2))
