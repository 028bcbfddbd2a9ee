"""The marginal likelihood by importance sampling around each subject's mode.

The samples are fixed numbers that move with the modes, so the estimate is a smooth function of the parameters.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from clinfit.engine.compiler import Kernel
from clinfit.engine.compiler.kernel import Call
from clinfit.engine.density.classes import summed_over_classes
from clinfit.engine.density.likelihood import Likelihood
from clinfit.engine.density.position import PositionNodes
from clinfit.engine.density.subject_kernels import NO_WEIGHT, log_joint, log_sum
from clinfit.engine.inference.focei.log_likelihood import ConditionalLikelihood
from clinfit.engine.inference.point.log_likelihood import WithGradient
from clinfit.graph import Node
from clinfit.graph.derivatives import gradient
from clinfit.graph.functions import add_up, inv_logit, is_finite, maximum, select, softplus
from clinfit.graph.loops import Buffer
from clinfit.graph.matrices import Vector, lower_pairs, symmetric
from clinfit.graph.node import Loop

BATCH = 64  # samples of a subject in one call of the kernel

_DRIFT_STEP, _A_JUMP = 0.02, 5.0  # in standard errors; an effect's change by one of those that is no drift
_GROUPS = 8  # independent sets of quasi-random samples, whose scatter gives the Monte Carlo error


def compile_weights(nodes: PositionNodes, likelihood: Likelihood, with_slopes: bool) -> Kernel:
    """The log of each subject's summed weights over one batch.

    `samples` holds, for each sample, its standardised effects and then their log density, each with a value a subject.
    `with_slopes`, that log's derivatives follow it in `total`: by each coordinate, and then by each mode.
    """
    lanes, coordinates, count = nodes.layout.lanes, nodes.coordinates, len(nodes.coordinates.entries)
    information = Buffer("information", (1 + coordinates.classes) * len(lower_pairs(count)) * lanes.count)
    samples = Buffer("samples", BATCH * (count + 1) * lanes.count)
    loop = Loop(BATCH, lanes.blocks)
    lane = lanes.of_subject(np.argsort(lanes.order))
    *z, proposal = (samples.gather((loop.index * (count + 1) + i) * lanes.count + lane, loop) for i in range(count + 1))

    def log_weight(each: PositionNodes) -> Node:
        factor = nodes.local_prior.posterior_factor(symmetric(each.per_subject(information), count))
        return log_joint(each, likelihood, loop, each.per_subject(nodes.modes_by_class), factor, z) - proposal

    weight = summed_over_classes(nodes, log_weight)
    by = [*nodes.inputs.values(), *nodes.per_subject(nodes.modes_by_class)] if with_slopes else []
    fields = [log_sum(loop, weight), *_weighted_means(loop, weight, gradient(weight, by) if by else [])]
    total = Buffer("total", len(fields) * lanes.count)
    arguments = [samples, nodes.position, nodes.shared_reference, nodes.modes_by_class, information, total]
    return Kernel(nodes.stores(total, fields), arguments, nodes.layout.width)


def _weighted_means(loop: Loop, log_weight: Node, values: Vector) -> Vector:
    """Means over a loop's turns, leaving out any turn with no weight or no value."""
    counts, so_far = is_finite(log_weight + add_up(values)), loop.carry(NO_WEIGHT)
    loop.update(so_far, select(counts, maximum(so_far, log_weight) + softplus(-abs(so_far - log_weight)), so_far))
    share, means = inv_logit(log_weight - so_far), [loop.carry(0) for _ in values]
    pairs = zip(means, values, strict=True)
    return [loop.update(mean, select(counts, mean + share * (value - mean), mean)) for mean, value in pairs]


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


class SampledLikelihood(WithGradient):
    """`count` is the number of samples a subject: a power of 2, and at least `FEWEST`.

    `kernels` gives the weights' kernel, with or without their slopes.
    """

    FEWEST = BATCH * _GROUPS

    def __init__(
        self,
        conditional: ConditionalLikelihood,
        kernels: Callable[[bool], Kernel],
        count: int,
        rng: np.random.Generator,
    ) -> None:
        self.prepared, self.population = conditional.prepared, conditional.population
        self.conditional, self.count = conditional, count
        self._search = conditional.objective.search
        self._kernels, self._call = kernels, kernels(False).bind(**self._search.arrays)
        self._modes = "modes_by_class" if self._search.coordinates.classes else "modes"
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

    def gradient(self, point: np.ndarray) -> np.ndarray:
        return self._scores(point).sum(axis=1)

    def scores(self, point: np.ndarray, basis: np.ndarray) -> np.ndarray:
        return basis.T @ self._scores(point)

    def _scores(self, point: np.ndarray) -> np.ndarray:
        """By coordinate and lane: the samples' weighted mean gradient, with their centres moving as the modes do."""
        drifts, call = self._drifts(point), self._call_with_slopes
        batches = []
        for batch in np.ndindex(self._samples.shape[:2]):
            call.table[0] = self._samples[batch].ctypes.data
            batches.append(call()["total"].reshape(-1, drifts.shape[-1]).copy())
        totals, slopes = np.split(np.array(batches), [1], axis=1)
        means = (slopes * np.exp(totals - np.logaddexp.reduce(totals, axis=0))).sum(axis=0)
        scores = means[: len(point)] + (drifts * means[len(point) :]).sum(axis=1)
        return scores * (np.abs(point) <= self.conditional.objective.reach)[:, None]

    def _drifts(self, point: np.ndarray) -> np.ndarray:
        """The modes' derivatives by coordinate, effect and lane. They only cancel noise, so they may be rough.

        The search is left at the point.
        """
        basis = self.conditional.objective.basis(np.ones(len(point), dtype=bool))
        modes, found = self._call.arrays[self._modes], []
        for move in [*(_DRIFT_STEP * basis.T), 0]:
            self.conditional(point + move)
            found.append(modes.copy())
        changes = np.nan_to_num(np.array(found[:-1]) - modes, posinf=0, neginf=0) / _DRIFT_STEP
        changes[np.abs(changes) > _A_JUMP] = 0
        return np.linalg.solve(basis.T, changes).reshape(len(point), -1, self._search.modes.shape[1])

    @cached_property
    def _call_with_slopes(self) -> Call:
        shared = {name: array for name, array in self._call.arrays.items() if name != "total"}
        return self._kernels(True).bind(**shared)
