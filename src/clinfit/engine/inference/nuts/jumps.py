"""Long jumps of the population with the subjects integrated out, for a ridge along which they hold it back.

The destination is an independent draw from a mixture that was fitted to earlier draws. At both ends each subject is
integrated by importance sampling around its mode there. At the origin its present values are one of the samples, and at
the destination it takes one by their weights, which makes the move exact (Andrieu and Roberts 2009).
"""

import math
from typing import NamedTuple

import numpy as np

from clinfit.engine.density.subject_kernels import NO_WEIGHT
from clinfit.engine.inference.kernel_calls import call_kernel
from clinfit.engine.inference.nuts.mixtures import FREEDOM
from clinfit.support.jit import jit, jit_inner


class Jumps(NamedTuple):
    """One thread's jumps: a search for the subjects' modes, and a pooled call of their moves, which share memory."""

    tries: int  # in a sweep
    weights: np.ndarray
    centres: np.ndarray
    factors: np.ndarray
    search_address: int
    search_table: np.ndarray
    address: int
    table: np.ndarray
    resumes: np.ndarray
    log_marginal: np.ndarray
    position: np.ndarray
    individual: np.ndarray
    log_likelihoods: np.ndarray


@jit_inner
def _log_proposal(jumps: Jumps) -> float:
    """The mixture's log density at the jumps' position."""
    size, total = jumps.centres.shape[1], -math.inf
    for k in range(len(jumps.weights)):
        square, height = 0.0, math.log(jumps.weights[k])
        for j in range(size):
            standard = 0.0
            for i in range(j, size):
                standard += jumps.factors[k, i, j] * (jumps.position[i] - jumps.centres[k, i])
            square += standard * standard
            height += math.log(jumps.factors[k, j, j])
        height -= (FREEDOM + size) / 2 * math.log1p(square / FREEDOM)
        total = max(total, height) + math.log1p(math.exp(-abs(total - height)))
    return total


@jit_inner
def _propose(jumps: Jumps, rng: np.random.Generator) -> None:
    size, position, k = jumps.centres.shape[1], jumps.position, 0
    choice = rng.random() - jumps.weights[0]
    while choice > 0 and k + 1 < len(jumps.weights):
        k += 1
        choice -= jumps.weights[k]
    chi_square = 0.0
    for _ in range(FREEDOM):
        chi_square += rng.standard_normal() ** 2
    for j in range(size - 1, -1, -1):
        rest = rng.standard_normal() * math.sqrt(FREEDOM / chi_square)
        for i in range(j + 1, size):
            rest -= jumps.factors[k, i, j] * (position[i] - jumps.centres[k, i])
        position[j] = jumps.centres[k, j] + rest / jumps.factors[k, j, j]


@jit_inner
def _log_weight(jumps: Jumps, resumes: bool) -> float:
    jumps.resumes[0] = resumes
    call_kernel(jumps.search_address, jumps.search_table.ctypes.data)
    call_kernel(jumps.address, jumps.table.ctypes.data)
    return jumps.log_marginal[0] - _log_proposal(jumps)


@jit_inner
def _copy(source: np.ndarray, target: np.ndarray, count: int) -> None:
    for i in range(count):
        target[i] = source[i]


@jit
def weighted_trials(jumps: Jumps, count: int, power: float, rng: np.random.Generator) -> np.ndarray:
    """Proposals, each followed by its log importance weight under a power of the marginal density."""
    size = jumps.centres.shape[1]
    tried = np.empty((count, size + 1))
    for row in range(count):
        _propose(jumps, rng)
        _copy(jumps.position, tried[row], size)
        tried[row, size] = _log_weight(jumps, False) - (1 - power) * jumps.log_marginal[0]
    return tried


@jit
def jump(
    jumps: Jumps, position: np.ndarray, individual: np.ndarray, log_likelihoods: np.ndarray, rng: np.random.Generator
) -> bool:
    """Whether any jump was taken. If so the subjects' moves must resume, to bring their z up to date."""
    size = jumps.centres.shape[1]
    _copy(position, jumps.position, size)
    _copy(individual, jumps.individual, len(individual))
    _copy(log_likelihoods, jumps.log_likelihoods, len(log_likelihoods))
    log_weight, has_moved = _log_weight(jumps, True), False
    if not log_weight > NO_WEIGHT / 2:  # a subject's search failed here, so no jump could come back
        return False
    for _ in range(jumps.tries):
        _propose(jumps, rng)
        new_log_weight = _log_weight(jumps, False)
        if math.log(rng.random()) < new_log_weight - log_weight < math.inf:
            log_weight, has_moved = new_log_weight, True
            _copy(jumps.position, position, size)
            _copy(jumps.individual, individual, len(individual))
            _copy(jumps.log_likelihoods, log_likelihoods, len(log_likelihoods))
    return has_moved
