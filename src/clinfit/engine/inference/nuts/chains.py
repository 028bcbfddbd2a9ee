"""Several chains that share one metric and one step size, both tuned on their pooled draws."""

import math
import time
from dataclasses import dataclass, fields

import numpy as np

from clinfit.engine.compiler import Call
from clinfit.engine.density.best_modes import BestModes
from clinfit.engine.inference.marginal import Marginal
from clinfit.engine.inference.modes import Mode
from clinfit.engine.inference.nuts.chain_loop import NO_TREES, Trace, run_chain
from clinfit.engine.inference.nuts.metric import Metric, adapted, at_mode, coordinates_of, position_of, with_ridges
from clinfit.engine.inference.nuts.shear import sheared
from clinfit.engine.inference.nuts.transitions import MAX_DEPTH, STATISTICS, Target, new_pool
from clinfit.support.messages import progress
from clinfit.support.parallel import run_all

_DISPERSION = 1.5  # of the first points, in the mode's standard deviations
_LEARNING_RATE = 0.8
_SHEAR_STATES = 32
_MANY_EFFECTS = 100
_LONG_STEP = 0.6  # beyond it a tree is too small to be worth saving on
_LONGEST_NORMAL_TREE = 2.2 * math.pi  # a normal's tree stops at the first doubling past half a turn

Tuning = tuple[float, float]  # the wanted acceptance, and the step size's learning rate


@dataclass
class Run:
    """What the chains drew, as arrays by chain and draw."""

    points: np.ndarray  # the population's coordinates
    effects: np.ndarray
    statistics: np.ndarray

    @property
    def length(self) -> int:
        return self.points.shape[1]

    def statistic(self, name: str) -> np.ndarray:
        return self.statistics[..., STATISTICS.index(name)]

    def followed_by(self, other: "Run") -> "Run":
        return Run(*(np.concatenate([getattr(self, f.name), getattr(other, f.name)], axis=1) for f in fields(self)))


@dataclass(frozen=True)
class Start:
    """A mode, the covariance of its first coordinates, and the density's arguments that whiten the effects there."""

    point: np.ndarray
    covariance: np.ndarray
    whitening: dict[str, np.ndarray]
    modes: np.ndarray  # of the subjects, by entry and lane
    rivals: BestModes | None  # the subjects' best two, if they can move for themselves
    population_modes: list[Mode]  # this one first


class Chains:
    """Tuning happens between runs, with all chains at rest, so the draws do not depend on the number of threads."""

    def __init__(
        self, marginal: Marginal, start: Start, count: int, seed: int, threads: int | None, size: int = 0
    ) -> None:
        """`size` is how many of the first coordinates NUTS moves, if not all."""
        coordinates = self.coordinates = marginal.coordinates
        size = size or coordinates.size
        self.threads = threads
        self._rngs = [np.random.default_rng([seed, 1, chain]) for chain in range(count)]
        self._calls = [marginal.density.bind(**start.whitening) for _ in range(count)]
        self.metric = at_mode(np.pad(start.point, (0, size - coordinates.outer)), start.covariance)
        if coordinates.shared and coordinates.population:
            self.metric = with_ridges(self.metric, lambda x: self._density(x)[1], coordinates.population)
        self.step = min(0.8, 1.8 * size**-0.25)
        self.q = np.array([self._dispersed(rng) for rng in self._rngs])
        self.depth = MAX_DEPTH  # of trees, once the chains have left their start
        self._traces: list[Trace] = []
        self.seconds_a_draw = 0.0  # in the latest run

    def _density(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        self._calls[0].arrays["position"][: len(position)] = position
        result = self._calls[0]()
        return float(result["value"][0]), result["gradient"][: len(position)].copy()

    def _dispersed(self, rng: np.random.Generator) -> np.ndarray:
        """A point well away from the mode, drawn back where the density is far below its normal approximation."""
        top, _ = self._density(self.metric.centre)
        q = rng.standard_normal(len(self.metric.centre))
        q[: self.coordinates.population] *= _DISPERSION
        for _ in range(60):
            height, gradient = self._density(position_of(self.metric, q))
            if top - height < q @ q + 5 and np.isfinite(gradient).all():
                return q
            q *= 0.7
        return 0 * q

    def tune(self, draws: int, acceptance: float, max_depth: int) -> None:
        steps = self._run("Warming up", self._empty_run(draws, 0), (acceptance, _LEARNING_RATE), max_depth)
        self.step = float(np.exp(np.median(np.log(steps))))

    def sample(self, draws: int, most_divergences: float = np.inf) -> Run | None:
        """Draw a run, or give up with None if its first quarter already has more divergences than the whole run may."""
        run = self._empty_run(draws, len(self.coordinates.effect_places))
        parts = (slice(draws // 4), slice(draws // 4, None)) if most_divergences < draws else (slice(0, None),)
        for part in parts:
            piece = Run(run.points[:, part], run.effects[:, part], run.statistics[:, part])
            self._run("Sampling", piece, (0.0, 0.0), self.depth, before=part.start or 0, total=draws)
            if part.start is None and piece.statistic("diverged").sum() > most_divergences:
                return None
        return run

    def _empty_run(self, draws: int, effects: int) -> Run:
        shape = (len(self.q), draws)
        points, statistics = np.empty((*shape, self.coordinates.population)), np.empty((*shape, len(STATISTICS)))
        return Run(points, np.empty((*shape, effects), dtype=np.float32), statistics)

    def _run(
        self, title: str, run: Run, tuning: Tuning, max_depth: int, before: int = 0, total: int = 0
    ) -> list[float]:
        """Fill `run`, and return each chain's step size."""
        count = len(self.q)
        kept = zip(run.points, run.effects, run.statistics, strict=True)
        self._traces = [new_trace(*arrays, self.coordinates.effect_places, self.metric) for arrays in kept]
        signals = np.zeros((count, 16), dtype=np.int64)  # a cache line apart

        def advance(chain: int) -> float:
            return self._advance(chain, self._traces[chain], tuning, max_depth, signals[chain])

        with progress(title, count * (total or run.length)) as show:

            def on_poll(_: int) -> None:
                show(count * before + signals[:, 0].sum())

            started = time.monotonic()
            steps = run_all(advance, range(count), self.threads, on_poll, lambda: signals[:, 1].fill(1))
        self.seconds_a_draw = (time.monotonic() - started) / max(run.length, 1)
        return steps

    def _advance(self, chain: int, trace: Trace, tuning: Tuning, max_depth: int, signals: np.ndarray) -> float:
        coordinates, target, rng = self.coordinates, target_of(self._calls[chain]), self._rngs[chain]
        pool = new_pool(self.q[chain], coordinates.population, coordinates.shared + coordinates.local)
        slot, step = run_chain(target, self.metric, pool, self.step, *tuning, max_depth, rng, trace, signals)
        self.q[chain] = pool.q[slot]
        return step

    def explore(self) -> None:
        """What warm-up does before it fits the metric."""

    def economise(self) -> None:
        """If the latest trees were long only because many nearly normal effects shorten the step, do without them."""
        coordinates, steps = (
            self.coordinates,
            [trace.statistics[:, STATISTICS.index("steps")] for trace in self._traces],
        )
        is_normal = self.step * np.mean(steps) < _LONGEST_NORMAL_TREE
        if coordinates.local < _MANY_EFFECTS or coordinates.shared or self.step > _LONG_STEP or not is_normal:
            return
        self.depth, positions = NO_TREES, list[np.ndarray]()
        while len(positions) < _SHEAR_STATES:
            self._run("Warming up", self._empty_run(1, 0), (0.0, 0.0), self.depth)
            positions += list(position_of(self.metric, self.q))
        self.metric = sheared(self.metric, lambda x: self._density(x)[1], positions, len(coordinates.entries))
        self.q = coordinates_of(self.metric, np.array(positions[-len(self.q) :]) - self.metric.centre)

    def adapt(self) -> None:
        """Fit the metric to the latest run's draws and gradients."""
        self.metric, self.q = adapted(self.metric, *pooled(self._traces), self.q)


def pooled(traces: list[Trace]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """What a metric is fitted to."""
    q, force = (np.concatenate([getattr(trace, name) for trace in traces]) for name in ("q", "force"))
    return q, force, np.sum([trace.moments for trace in traces], axis=0) / len(q)


def new_trace(
    points: np.ndarray, effects: np.ndarray, statistics: np.ndarray, effect_places: np.ndarray, metric: Metric
) -> Trace:
    q, force = np.empty((2, len(statistics), len(metric.dense)))
    return Trace(points, effects, statistics, effect_places, q, force, np.zeros((3, len(metric.centre))))


def target_of(call: Call, position: str = "position") -> Target:
    """It has its own table of addresses, since the sampler points one at a pool that the call outlives."""
    arrays = call.arrays
    return Target(call.address, call.table.copy(), arrays[position], arrays["gradient"], arrays["value"], np.inf)
