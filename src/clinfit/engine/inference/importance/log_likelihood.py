"""The marginal likelihood by importance sampling around each subject's mode.

The samples are fixed numbers that move with the modes, so the estimate is a smooth function of the parameters.
"""

import math

import numpy as np

from clinfit.engine.compiler import Kernel
from clinfit.engine.density.classes import summed_over_classes
from clinfit.engine.density.likelihood import Likelihood
from clinfit.engine.density.position import PositionNodes
from clinfit.engine.density.subject_kernels import NO_WEIGHT, log_joint, log_sum
from clinfit.engine.inference.focei.log_likelihood import ConditionalLikelihood
from clinfit.engine.inference.point.log_likelihood import LogLikelihood
from clinfit.graph import Node
from clinfit.graph.loops import Buffer
from clinfit.graph.matrices import lower_pairs, symmetric
from clinfit.graph.node import Loop

BATCH = 64  # samples of a subject in one call of the kernel

_GROUPS = 8  # independent sets of quasi-random samples, whose scatter gives the Monte Carlo error


def compile_weights(nodes: PositionNodes, likelihood: Likelihood) -> Kernel:
    """The log of each subject's summed weights over one batch.

    `samples` holds, for each sample, its standardised effects and then their log density, each with a value a subject.
    """
    lanes, coordinates, count = nodes.layout.lanes, nodes.coordinates, len(nodes.coordinates.entries)
    information = Buffer("information", (1 + coordinates.classes) * len(lower_pairs(count)) * lanes.count)
    samples, total = Buffer("samples", BATCH * (count + 1) * lanes.count), Buffer("total", lanes.count)
    loop = Loop(BATCH, lanes.blocks)
    lane = lanes.of_subject(np.argsort(lanes.order))
    *z, proposal = (samples.gather((loop.index * (count + 1) + i) * lanes.count + lane, loop) for i in range(count + 1))

    def log_weight(each: PositionNodes) -> Node:
        factor = nodes.local_prior.posterior_factor(symmetric(each.per_subject(information), count))
        return log_joint(each, likelihood, loop, each.per_subject(nodes.modes_by_class), factor, z) - proposal

    summed = log_sum(loop, summed_over_classes(nodes, log_weight))
    arguments = [samples, nodes.position, nodes.shared_reference, nodes.modes_by_class, information, total]
    return Kernel(nodes.stores(total, [summed]), arguments, nodes.layout.width)


def _standard_samples(count: int, effects: int, subjects: int, rng: np.random.Generator) -> np.ndarray:
    """By group and batch, the kernel's `samples`. Each subject has its own random digital shift of Sobol's points."""
    from scipy.stats import qmc

    bits, each = 30, count // _GROUPS
    points = (qmc.Sobol(effects, scramble=True, bits=bits, rng=rng).random(each) * 2**bits).astype(np.int64)
    shifts = rng.integers(2**bits, size=(_GROUPS, 1, effects, subjects))
    uniform = ((points[:, :, None] ^ shifts) + 0.5) / 2**bits
    # Student's t with 4 degrees of freedom has a quantile in closed form (Shaw 2006).
    root = np.sqrt(4 * uniform * (1 - uniform))
    z = np.sign(uniform - 0.5) * 2 * np.sqrt(np.cos(np.arccos(root) / 3) / root - 1)
    # The effects' own density leaves out the normal's constant, so this one does too.
    density = (math.log(3 / 8 * math.sqrt(2 * math.pi)) - 2.5 * np.log1p(z**2 / 4)).sum(axis=2, keepdims=True)
    return np.concatenate([z, density], axis=2).reshape(_GROUPS, each // BATCH, -1)


class SampledLikelihood(LogLikelihood):
    """`count` is the number of samples a subject: a power of 2, and at least `FEWEST`."""

    FEWEST = BATCH * _GROUPS
    step = 0.3

    def __init__(
        self, conditional: ConditionalLikelihood, kernel: Kernel, count: int, rng: np.random.Generator
    ) -> None:
        self.prepared, self.population = conditional.prepared, conditional.population
        self.conditional, self.count = conditional, count
        self._search = conditional.objective.search
        self._call = kernel.bind(**self._search.arrays)
        effects, subjects = self._search.modes.shape
        self._samples = _standard_samples(count, effects, subjects, rng)

    def centre_on(self, point: np.ndarray) -> None:
        """Take the proposals' shapes from this point. They are then held, since a subject's information can jump."""
        self.conditional.afresh(point)
        coordinates = self._search.coordinates
        by_class = self._search.reference.reshape(1 + coordinates.classes, coordinates.reference_fields, -1)
        information = by_class[:, : coordinates.linear_fields[0]].ravel()
        self._call.arrays["information"][:] = np.nan_to_num(information, posinf=0, neginf=0)

    def by_group(self, point: np.ndarray) -> np.ndarray:
        """Each group's estimate of each subject's log-likelihood."""
        self.conditional(point)
        call, totals = self._call, np.empty((*self._samples.shape[:2], self._search.modes.shape[1]))
        for batch in np.ndindex(totals.shape[:2]):
            call.table[0] = self._samples[batch].ctypes.data
            totals[batch] = call()["total"]
        totals = np.where(totals < NO_WEIGHT / 2, -np.inf, totals)
        return np.logaddexp.reduce(totals, axis=1) - math.log(self.count / _GROUPS)

    def by_subject(self, point: np.ndarray) -> np.ndarray:
        return np.logaddexp.reduce(self.by_group(point), axis=0) - math.log(_GROUPS)

    def monte_carlo_error(self, point: np.ndarray) -> float:
        groups = self.by_group(point)
        ratios = np.exp(groups - np.logaddexp.reduce(groups, axis=0)) * _GROUPS
        return float(np.sqrt(ratios.var(axis=0, ddof=1).sum() / _GROUPS))

    def __call__(self, point: np.ndarray) -> np.ndarray:
        return np.nan_to_num(np.array(self.by_subject(point).sum()), nan=-np.inf, neginf=-np.inf)

    def afresh(self, point: np.ndarray) -> np.ndarray:
        self.conditional.afresh(point)
        return self(point)

    def scores(self, point: np.ndarray, basis: np.ndarray) -> np.ndarray:
        step = self.step / 10
        changes = [self.by_subject(point + move) - self.by_subject(point - move) for move in step * basis.T]
        return np.array(changes) / (2 * step)
