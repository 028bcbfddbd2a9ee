"""The effect of setting one variable on the chance of another's last level, whether or not an edge joins them.

The graphs only say what to adjust for: the cause's parents. The effect itself is standardised over them from the
counts, so no selection shrinks it to 0. Its interval is a Bayesian bootstrap's, over all best graphs and close rivals.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from clinfit.network.findings import AGREEMENT, Findings, Margin
from clinfit.network.graphs import Parents
from clinfit.network.queries.margins import parent_sets
from clinfit.network.queries.relations import may_act
from clinfit.support.errors import ClinfitError
from clinfit.support.text import listed

_DRAWS = 2000
_STARTS = 100  # of EM, at random, so that what the data cannot identify shows as spread
_MOST_NUMBERS = 200_000  # draws times cells
_FEWEST_DRAWS = 200
_CYCLES = 500
_EXACT, _ROUGH = 3e-4, 2e-2  # how far a cycle of EM may still move a cell, in standard errors of its own count
_SMALL_CELL = 10  # patients; a cell that is dying away need not be followed to 0
_TINY = 1e-12
_MOST_UNMATCHED = 0.05  # the share of patients for whom an estimate may borrow from other strata


@dataclass(frozen=True)
class CausalEffect:
    """A difference of two chances. The estimate is NaN where the best graphs, or the data, leave it open."""

    estimate: float
    lower: float
    upper: float


@dataclass(frozen=True)
class Contrast:
    """The question: each level of `cause` against `reference`, in patients with the `given` levels."""

    cause: int
    reference: int
    target: int
    given: Mapping[int, int]
    level: float
    seed: int


def causal_effects(
    findings: Findings, contrast: Contrast, margin_of: Callable[[Sequence[int]], Margin]
) -> tuple[list[CausalEffect], list[str]]:
    """Each level's effect, and remarks. If there are none, a `ClinfitError` holds the clause that says why."""
    cause, target, precedes = contrast.cause, contrast.target, findings.knowledge.precedes
    if later := [node for node in contrast.given if any(may_act(findings, cause, node))]:
        raise ClinfitError(f"it may act on {findings.names[later[0]]}, which is given")
    none = np.zeros((3, findings.levels[cause]))
    best: list[np.ndarray] = []
    rivals: list[np.ndarray] = []
    remarks: dict[int, str] = {}
    for parents, is_best in parent_sets(findings, cause).items():
        if target in parents or precedes[target, cause]:
            found = none
        else:
            margin = margin_of(list({cause, target, *parents, *contrast.given}))
            found, unmatched = _adjusted(margin, findings.levels, parents, contrast)
            for level in np.flatnonzero(unmatched >= AGREEMENT).tolist():
                remarks.setdefault(level, _unmatched_remark(findings, parents, (cause, level), unmatched[level]))
        (best if is_best else rivals).append(found)
    if not precedes[cause, target] and not all(may_act(findings, cause, target)):
        rivals.append(none)  # the dependence that the counts show may run the other way
    estimates, every = np.array(best)[:, 0], np.array(best + rivals)
    agreed = np.where(np.ptp(estimates, axis=0) < AGREEMENT, estimates[0], np.nan)
    ends = zip(agreed, every[:, 1].min(0), every[:, 2].max(0), strict=True)
    return [CausalEffect(*map(float, each)) for each in ends], list(remarks.values())


def _unmatched_remark(findings: Findings, parents: Parents, setting: tuple[int, int], share: float) -> str:
    return (
        f"{share:.0%} of the patients are in strata of {listed([findings.names[node] for node in parents])} where "
        f"nobody has {findings.written([setting])}. The interval allows for any outcome of it in them."
    )


def _adjusted(
    margin: Margin, levels: Sequence[int], parents: Parents, contrast: Contrast
) -> tuple[np.ndarray, np.ndarray]:
    """By level of the cause: the estimate with its interval, and the share of patients in strata that lack it."""
    rng = np.random.default_rng([contrast.seed, *parents])
    counts = np.reshape(margin.counts, [levels[node] + 1 for node in margin.nodes]).astype(float)
    draws = int(np.clip(_MOST_NUMBERS // counts.size, _FEWEST_DRAWS, _DRAWS))
    solutions = _completed(np.array([counts] * _STARTS), lambda shape: rng.gamma(0.3, size=shape), _EXACT)
    resampled = _completed(rng.gamma(counts, size=(draws, *counts.shape)), partial(np.resize, solutions), _ROUGH)
    fitted, drawn = (_by_stratum(tables, margin, parents, contrast) for tables in (solutions, resampled))
    if (patients := fitted[0].sum(axis=(0, 2))).min() < 0.5:
        raise ClinfitError("no patient in question has one of its levels")

    is_empty = fitted.sum(axis=-1).max(axis=0) < 0.5  # by stratum and level
    overall = fitted.sum(axis=1, keepdims=True) / patients[:, None]
    shares = fitted[0].sum(axis=(1, 2)) / patients.sum()
    jeffreys = 0.5 * shares[:, None, None] + 0.5 * (1 - shares[:, None, None]) * overall[0]
    chances = np.where(is_empty, _borrowed_chances(fitted), _chances(fitted + 1e-6 * overall))
    estimates = _differences(fitted, chances, contrast)

    # The data say nothing of an empty cell, so each end of the interval takes its worst case.
    chances = _chances(drawn + rng.gamma(np.maximum(jeffreys, 0.02), size=drawn.shape))
    is_reference = np.arange(len(patients)) == contrast.reference
    lowest = _differences(drawn, np.where(is_empty, is_reference, chances), contrast)
    highest = _differences(drawn, np.where(is_empty, ~is_reference, chances), contrast)
    lower = np.fmin(np.quantile(lowest, (1 - contrast.level) / 2, axis=0), estimates.min(axis=0))
    upper = np.fmax(np.quantile(highest, (1 + contrast.level) / 2, axis=0), estimates.max(axis=0))
    is_compared = shares @ (is_empty | is_empty[:, is_reference]) <= _MOST_UNMATCHED
    estimate = np.where(is_compared & (np.ptp(estimates, axis=0) < AGREEMENT), estimates[0], np.nan)
    return np.array([estimate, lower, upper]), shares @ is_empty


def _chances(counts: np.ndarray) -> np.ndarray:
    return counts[..., 1] / np.maximum(counts.sum(axis=-1), np.finfo(float).tiny)


def _borrowed_chances(counts: np.ndarray) -> np.ndarray:
    """Each stratum's own chance, moved by as much as each level's patients differ from their strata."""
    of_strata, patients = _chances(counts.sum(axis=2, keepdims=True)), counts.sum(axis=-1)
    excess = (counts[..., 1] - patients * of_strata).sum(axis=1, keepdims=True)
    return np.clip(of_strata + excess / patients.sum(axis=1, keepdims=True), 0, 1)


def _differences(patients: np.ndarray, chances: np.ndarray, contrast: Contrast) -> np.ndarray:
    """Each level's chance, averaged over the strata, less the reference's."""
    strata = patients.sum(axis=(2, 3))
    standardised = np.einsum("ds,dsl->dl", strata / strata.sum(axis=1, keepdims=True), chances)
    return standardised - standardised[:, [contrast.reference]]


def _by_stratum(tables: np.ndarray, margin: Margin, parents: Parents, contrast: Contrast) -> np.ndarray:
    """The given patients by draw, stratum of the parents, level of the cause, and whether they have the event."""
    axis = {node: place for place, node in enumerate(margin.nodes, 1)}
    for node, level in contrast.given.items():
        tables = tables.take([level], axis=axis[node])
    tables = np.einsum(tables, range(tables.ndim), [0, *(axis[x] for x in (*parents, contrast.cause, contrast.target))])
    tables = tables.reshape(len(tables), -1, *tables.shape[-2:])
    return np.stack([tables[..., :-1].sum(axis=-1), tables[..., -1]], axis=-1)


def _completed(counts: np.ndarray, start: Callable[[list[int]], np.ndarray], tolerance: float) -> np.ndarray:
    """Share the patients with blanks out among the levels, by EM. The first axis holds separate tables."""
    axes = range(1, counts.ndim)
    blank = [axis for axis in axes if counts.take(-1, axis).any()]
    for axis in set(axes) - set(blank):
        counts = np.delete(counts, -1, axis)
    shape = [size - (axis in blank) for axis, size in enumerate(counts.shape)]
    tables = start(shape) + 1e-4 if blank else counts
    for _ in range(_CYCLES if blank else 0):
        expected = tables
        for axis in blank:
            expected = np.concatenate([expected, expected.sum(axis, keepdims=True)], axis)
        ratios = counts / np.maximum(expected, _TINY)
        for axis in blank:
            levels, blanks = np.split(ratios, [-1], axis)
            ratios = levels + blanks
        tables, before = tables * ratios, tables
        if ((tables - before) ** 2 < tolerance**2 * (tables + _SMALL_CELL)).all():
            break
    return tables
