"""The No-U-Turn sampler: multinomial, built iteratively, with Stan's extra checks across subtrees.

It moves in the coordinates q of `metric.py`. States live in a pool and are never copied; trees hold their slots.
"""

import math
from typing import NamedTuple

import numpy as np

from clinfit.engine.density.density import EFFECTS
from clinfit.engine.inference.kernel_calls import call_kernel
from clinfit.engine.inference.nuts.metric import Metric
from clinfit.support.jit import jit_inner

MAX_DEPTH = 10
_POOL_SLOTS = 3 * (MAX_DEPTH + 2) + 2
DIVERGENCE = 1000.0  # an error in the energy beyond this
STATISTICS = ("log_density", "acceptance", "steps", "depth", "diverged", "failed", "energy")

_FIRST, _LAST, _CHOSEN, _SIZE = range(4)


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
def _fresh_energy(pool: Pool, slot: int, rng: np.random.Generator) -> float:
    """Give a state a new momentum, and return its energy."""
    momentum, energy = pool.momentum[slot], -pool.log_density[slot]
    for i in range(len(momentum)):
        momentum[i] = rng.standard_normal()
        energy += 0.5 * momentum[i] * momentum[i]
    return energy


@jit_inner
def _has_diverged(error: float) -> bool:
    return not -np.inf < error < DIVERGENCE


@jit_inner
def _report(
    statistics: np.ndarray, log_density: float, acceptance: float, steps: int, depth: int, error: float, energy: float
) -> None:
    statistics[0], statistics[1], statistics[2], statistics[3] = log_density, acceptance / steps, steps, depth
    statistics[4], statistics[5], statistics[6] = _has_diverged(error), math.isnan(error), energy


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
    energy, trees, weights = _fresh_energy(pool, current, rng), pool.trees, pool.weights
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
        if _has_diverged(error):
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
    _report(statistics, pool.log_density[chosen], acceptance, steps, depth, error, energy)
    return chosen


@jit_inner
def path_transition(
    target: Target,
    metric: Metric,
    pool: Pool,
    current: int,
    step: float,
    angle: float,
    rng: np.random.Generator,
    statistics: np.ndarray,
) -> int:
    """Hamiltonian Monte Carlo along a path that turns a standard normal by this angle, on average.

    A tree's draw lies only about halfway along it, so where the right length is known, this takes half the steps.
    """
    energy, slot, steps = _fresh_energy(pool, current, rng), current, 0
    planned, acceptance, error = min(max(int(angle / step + rng.random()), 1), 2**MAX_DEPTH), 0.0, 0.0
    while steps < planned:
        source, slot = slot, (current + 1 + steps % 2) % 3
        error = _integrate(target, metric, pool, source, slot, step) - energy
        steps += 1
        if _has_diverged(error):
            break
        acceptance += math.exp(-max(error, 0.0))
    chosen = slot if not _has_diverged(error) and math.log(rng.random()) < -error else current
    _report(statistics, pool.log_density[chosen], acceptance, steps, 0, error, energy)
    return chosen
