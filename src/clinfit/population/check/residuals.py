"""Residuals: individual (IWRES), conditional weighted (CWRES), and normalised prediction errors (NPDE)."""

from collections.abc import Callable, Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from clinfit.engine.density.layout import Layout
from clinfit.engine.density.pointwise import Pointwise
from clinfit.engine.model.covariances import effect_covariance
from clinfit.engine.model.responses import Response
from clinfit.graph import Node, as_node
from clinfit.population.check.integration import Subjects
from clinfit.population.check.measurements import Measurements
from clinfit.population.fitted.curves import Curves, Draws, chunks, slices
from clinfit.population.fitted.parts import Cells, Part, fits_in_memory, parts, whole
from clinfit.population.fitted.random_draws import QuickGenerator
from clinfit.support.parallel import run_all

_STEP = 1e-3  # of a difference, in sds of the effect
_AT_ONCE = 200  # observations
_JOBS_A_BATCH = 8
_LONGEST_RUN = 200  # of one subject's observations that are decorrelated together

# A subject's matrices are small, so on a busy machine BLAS's threads would spend most of the time waiting.
_one_blas_thread = threadpool_limits.wrap(1, "blas")


def _mean_and_sd(response: Response) -> list[Node]:
    """The noise's mean and sd: NaN unless the response, or its log, is normal and not truncated."""
    law = response.law
    return law.distribution.args if law.distribution.is_gaussian and not law.is_truncated else [as_node(np.nan)] * 2


class Centre:
    """The model at one set of parameters and effects: PRED, IPRED, and the residuals that assume normal noise."""

    def __init__(self, data: Measurements, parameters: np.ndarray, effects: np.ndarray) -> None:
        model, cells = data.model, data.cells
        self.data, self.parameters, self.effects = data, parameters, effects
        self._pointwise = Pointwise(Layout(model), [n for r in model.responses for n in (r.curve, *_mean_and_sd(r))])
        self._cells = [Cells(3 * cells.response + offset, cells.row) for offset in range(3)]
        self.pred = self._at(0 * effects)[0]
        self.ipred, mean, self._sd = self._at(effects)
        self._residual = np.where(data.side == 0, data.modelled(data.value) - mean, np.nan)
        with np.errstate(all="ignore"):
            self.iwres = np.where(self._sd > 0, self._residual / self._sd, np.nan)

    def _at(self, effects: np.ndarray) -> list[np.ndarray]:
        values = self._pointwise.at(self.parameters, effects)
        return [cells.pick(values) for cells in self._cells]

    def shrinkage(self, parameter: int | None = None) -> float | None:
        """The percentage by which IWRES spreads less than 1: on all rows, or where that parameter sets the noise."""
        is_counted = np.isfinite(self.iwres)
        if parameter is not None:
            moved = self.parameters.copy()
            moved[parameter] += 0.01 * (1 + abs(moved[parameter]))
            is_counted &= self._cells[2].pick(self._pointwise.at(moved, self.effects)) != self._sd
        return float(100 * (1 - self.iwres[is_counted].std(ddof=1))) if is_counted.sum() > 1 else None

    @_one_blas_thread
    def cwres(self, subjects: Subjects | None) -> np.ndarray:
        """Hooker and others (2007), with interaction: the model is linearised in each subject's effects."""
        if subjects is None or not subjects.coordinates.local:
            return self.iwres
        spread = effect_covariance(subjects.model, subjects.layout.local_slots, self.parameters)
        slopes, modes = self._slopes(subjects, np.sqrt(np.diag(spread)))
        residual = self._residual + (slopes * modes).sum(axis=1)
        found = np.full(len(residual), np.nan)
        for members in runs(self.data.subject, np.isfinite(residual + self.iwres), _LONGEST_RUN):
            gradient, noise = slopes[members], self._sd[members, None] ** 2 * np.eye(members.shape[1])
            values, vectors = np.linalg.eigh(gradient @ spread @ gradient.swapaxes(1, 2) + noise)
            values = np.maximum(values, self._sd[members].min(axis=1, keepdims=True) ** 2)
            rotated = np.einsum("sij,si->sj", vectors, residual[members]) / np.sqrt(values)
            found[members] = np.einsum("sij,sj->si", vectors, rotated)
        return found

    def _slopes(self, subjects: Subjects, sds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By observation and entry: the mean's derivative by each of its subject's effects, and that effect."""
        slopes, modes = [], []
        for (grouping, slot, effect), sd in zip(subjects.coordinates.entries, sds, strict=True):
            levels = subjects.layout.local[grouping].levels[slot]
            places = subjects.model.effect_slices[effect].start + levels
            step = np.zeros(len(self.effects))
            step[places[levels >= 0]] = _STEP * sd
            slopes.append((self._at(self.effects + step)[1] - self._at(self.effects - step)[1]) / (2 * _STEP * sd))
            modes.append(np.where(levels >= 0, self.effects[places], 0)[self.data.subject])
        return np.transpose(slopes), np.transpose(modes)


def runs(subject: np.ndarray, kept: np.ndarray, longest: int) -> Iterator[np.ndarray]:
    """Matrices of positions, one line a subject, so that subjects with as many observations are worked on together."""
    order = np.flatnonzero(kept)
    order = order[np.argsort(subject[order], kind="stable")]
    place = np.arange(len(order)) - np.searchsorted(subject[order], subject[order])
    starts = np.flatnonzero(place % longest == 0)
    sizes = np.diff(starts, append=len(order))
    for size in np.unique(sizes):
        members = order[starts[sizes == size, None] + np.arange(size)]
        yield from (members[some] for some in slices(len(members), _AT_ONCE // size))


class Replicates:
    """The study run again and again with new subjects, each time under one of the fit's draws."""

    def __init__(self, data: Measurements, draws: Draws, seed: int, threads: int | None) -> None:
        self.data, self.draws, self.seed, self.threads = data, draws, seed, threads
        self._whole: np.ndarray | None = None

    def by_part(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """A few subjects at a time: their observations' positions, and those observations' values by replicate."""
        model, cells, count = self.data.model, self.data.cells, len(self.draws)
        if fits_in_memory(model, count):  # then they are kept for the other checks
            if self._whole is None:
                self._whole = self._simulate(whole(model), cells, 0)(slice(0, count))
            yield np.arange(len(cells)), self._whole
            return
        for number, part in enumerate(parts(model, 2 * count, self.data.subject_of_row)):
            positions, own = part.cells(cells)
            if len(own):
                yield positions, self._simulate(part, own, number)(slice(0, count))

    def by_replicate(self) -> Iterator[np.ndarray]:
        """A few replicates of every observation at a time."""
        model, count = self.data.model, len(self.draws)
        batches = slices(count, _JOBS_A_BATCH * chunks(count, len(model.table))[0].stop)
        if self._whole is not None:
            return (self._whole[batch] for batch in batches)
        return map(self._simulate(whole(model), self.data.cells, 0), batches)

    def _simulate(self, part: Part, cells: Cells, number: int) -> Callable[[slice], np.ndarray]:
        """A function that gives these cells' values in some of the replicates."""
        curves = Curves(part.model, cells, noise=True)

        def simulate(batch: slice) -> np.ndarray:
            values = np.empty((batch.stop - batch.start, len(cells)))

            def fill(lines: slice) -> None:
                some = slice(batch.start + lines.start, batch.start + lines.stop)
                rng = QuickGenerator([self.seed, number, some.start])
                values[lines] = curves.simulate(curves.pointwise.over(*self.draws.take(part, some, rng)), rng)

            run_all(fill, chunks(len(values), len(part.rows)), self.threads)
            return values

        return simulate


class PredictionErrors(NamedTuple):
    npde: np.ndarray  # Brendel and others (2006)
    ranks: np.ndarray  # each observation's among its simulations, as a share, before decorrelating
    failed: float  # the share of simulations that gave no value


@_one_blas_thread
def prediction_errors(replicates: Replicates) -> PredictionErrors:
    """The study is treated as one more replicate throughout, so under the model its rank is exactly uniform."""
    data, count = replicates.data, len(replicates.draws)
    ranks, failed = np.empty((2, len(data.cells)), dtype=int), 0
    rng, subject = np.random.default_rng([replicates.seed, 1]), data.subject
    for positions, simulated in replicates.by_part():
        for members in runs(subject[positions], np.ones(len(positions), bool), min(_LONGEST_RUN, count // 5)):
            own = positions[members.ravel()]
            values = np.vstack([data.value[own], simulated.take(members.ravel(), axis=1)])
            failed += int(np.count_nonzero(np.isnan(values[1:])))
            values = _finite(data.modelled(_continuous(values, data, own, rng), own), rng).T.copy()
            ranks[1, own] = _rank_of_first(values, rng)
            ranks[0, own] = _rank_of_first(_decorrelated(values.reshape(*members.shape, -1)), rng).ravel()
    shares = (np.arange(count + 1) + 0.5) / (count + 1)
    scores = np.array(list(map(NormalDist().inv_cdf, shares)))
    return PredictionErrors(scores[ranks[0]], shares[ranks[1]], failed / (count * len(data.cells)))


def _continuous(values: np.ndarray, data: Measurements, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Counts are jittered. A censored value, real or simulated, is drawn from the simulated ones beyond its limit."""
    for side, limits in ((1, data.floor[positions]), (-1, data.ceiling[positions])):
        if len(columns := np.flatnonzero(np.isfinite(limits))):
            signed, limit = side * values[:, columns], side * limits[columns] + data.reach[positions[columns]]
            is_beyond, pool = signed < limit, np.sort(signed[1:], axis=0)
            sizes = is_beyond[1:].sum(axis=0)
            is_beyond[0] = data.side[positions[columns]] == side
            drawn = np.take_along_axis(pool, (rng.random(signed.shape) * sizes).astype(int), axis=0)
            values[:, columns] = side * np.where(is_beyond & (sizes > 0), drawn, signed)
    is_discrete = data.is_discrete[positions]
    if is_discrete.any():
        values[:, is_discrete] += rng.uniform(-0.5, 0.5, (len(values), is_discrete.sum()))
    return values


def _finite(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A failed or overflowing simulation takes another replicate's value."""
    for column in np.flatnonzero(~((values.max(axis=0) < 1e100) & (values.min(axis=0) > -1e100))):
        is_sound = np.abs(values[:, column]) < 1e100
        values[~is_sound, column] = rng.choice(values[is_sound, column], (~is_sound).sum()) if is_sound.any() else 0
    return values


def _decorrelated(values: np.ndarray) -> np.ndarray:
    """Take out the correlation within subjects, from values by subject, observation and replicate."""
    if values.shape[1] == 1:
        return values
    centred = values - values.mean(axis=2, keepdims=True)
    products = centred @ centred.swapaxes(1, 2)
    scale = np.sqrt(np.einsum("sii->si", products)) + 1e-150
    correlation = products / scale[:, :, None] / scale[:, None, :] + 1e-9 * np.eye(values.shape[1])
    return (np.linalg.inv(np.linalg.cholesky(correlation)) / scale[:, None, :]) @ centred


def _rank_of_first(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    below, ties = (is_so(values, values[..., :1]).sum(axis=-1, dtype=np.int32) for is_so in (np.less, np.equal))
    return below + rng.integers(np.maximum(ties, 1))
