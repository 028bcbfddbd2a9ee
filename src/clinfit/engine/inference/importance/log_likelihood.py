"""The marginal likelihood by importance sampling around each subject's mode.

The samples are fixed numbers that move with the modes, so the estimate is a smooth function of the parameters.
"""

import math
from collections.abc import Callable
from copy import copy
from functools import cache, cached_property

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
_BITS = 16  # of a quasi-random number; the furthest sample then lies 25 sds out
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
    lane = lanes.of_subject(nodes.layout.lane_of_subject)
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


@cache
def _student_grid() -> tuple[np.ndarray, np.ndarray]:
    """The middle quantile and its log density, in each of the equally likely cells of Student's t with 4 degrees."""
    uniform = (np.arange(2**_BITS) + 0.5) / 2**_BITS
    root = np.sqrt(4 * uniform * (1 - uniform))  # this t has a quantile in closed form (Shaw 2006)
    z = np.sign(uniform - 0.5) * 2 * np.sqrt(np.cos(np.arccos(root) / 3) / root - 1)
    # The effects' own density leaves out the normal's constant, so this one does too.
    return z, math.log(3 / 8 * math.sqrt(2 * math.pi)) - 2.5 * np.log1p(z**2 / 4)


def _standard_samples(count: int, effects: int, subjects: int, rng: np.random.Generator) -> np.ndarray:
    """By group and batch, the kernel's `samples`. Each subject has its own random digital shift of Sobol's points."""
    from scipy.stats import qmc

    points = qmc.Sobol(effects, scramble=True, bits=_BITS, rng=rng).random(count // _GROUPS) * 2**_BITS
    batches = points.astype(np.intp).reshape(-1, BATCH, effects, 1)
    shifts = rng.integers(2**_BITS, size=(_GROUPS, effects, subjects))
    quantiles, densities = _student_grid()
    samples = np.empty((_GROUPS, len(batches), BATCH, effects + 1, subjects))
    for group, batch in np.ndindex(samples.shape[:2]):  # a batch at a time stays in the processor's cache
        cells = batches[batch] ^ shifts[group]
        samples[group, batch, :, :-1] = quantiles.take(cells)
        samples[group, batch, :, -1] = densities.take(cells).sum(axis=1)
    return samples.reshape(_GROUPS, len(batches), -1)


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
        self._by_group, self._centres = np.zeros(0), b""  # the last estimate, and its point and modes

    def centre_on(self, point: np.ndarray) -> None:
        """Take the proposals' shapes from this point. They are then held, since a subject's information can jump."""
        self.conditional.afresh(point)
        coordinates = self._search.coordinates
        by_class = self._search.reference.reshape(1 + coordinates.classes, coordinates.reference_fields, -1)
        information = by_class[:, : coordinates.linear_fields[0]].ravel()
        self._call.arrays["information"][:] = np.nan_to_num(information, posinf=0, neginf=0)
        self._centres = b""

    def coarse(self) -> "SampledLikelihood":
        fewer = copy(self)
        fewer.count, fewer._samples, fewer._centres = self.FEWEST, self._samples[:, :1], b""
        return fewer

    def by_group(self, point: np.ndarray) -> np.ndarray:
        """Each group's estimate of each subject's log-likelihood."""
        self.conditional(point)
        if (centres := point.tobytes() + self._call.arrays[self._modes].tobytes()) != self._centres:
            totals = self._totals(self._call)[:, :, 0]
            self._by_group = np.logaddexp.reduce(np.where(totals < NO_WEIGHT / 2, -np.inf, totals), axis=1)
            self._centres = centres
        return self._by_group - math.log(self.count / _GROUPS)

    def _totals(self, call: Call) -> np.ndarray:
        """The kernel's `total`, by group, batch, field and lane."""
        total = call.arrays["total"].reshape(-1, self._search.modes.shape[1])
        totals = np.empty((*self._samples.shape[:2], *total.shape))
        for batch in np.ndindex(totals.shape[:2]):
            call.table[0] = self._samples[batch].ctypes.data
            call()
            totals[batch] = total
        return totals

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
        drifts = self._drifts(point)
        totals, slopes = np.split(np.concatenate(self._totals(self._call_with_slopes)), [1], axis=1)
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
