"""Several chains that share one metric and one step size, both tuned on their pooled draws."""

from dataclasses import dataclass

import numpy as np

from clinfit.compiler import Call
from clinfit.inference.marginal import Marginal
from clinfit.inference.nuts import MAX_DEPTH, POOL_SLOTS, STATISTICS, Metric, Pool, Target, Trace, run_chain
from clinfit.messages import progress
from clinfit.parallel import run_all

_DISPERSION = 1.5  # of the first points, in the mode's standard deviations
_LEARNING_RATE = 0.8
_PRIOR_DRAWS = 10  # the weight that the metric so far keeps against new draws


@dataclass
class Run:
    """Arrays by chain and draw."""

    points: np.ndarray  # the population's coordinates
    effects: np.ndarray
    statistics: np.ndarray

    def statistic(self, name: str) -> np.ndarray:
        return self.statistics[..., STATISTICS.index(name)]

    def followed_by(self, other: "Run") -> "Run":
        return Run(
            *(np.concatenate(pair, axis=1) for pair in zip(vars(self).values(), vars(other).values(), strict=True))
        )


class Chains:
    """Tuning happens between runs, with all chains at rest, so the draws do not depend on the number of threads."""

    def __init__(
        self,
        marginal: Marginal,
        arguments: dict[str, np.ndarray],
        centre: np.ndarray,
        covariance: np.ndarray,
        count: int,
        seed: int,
        threads: int | None,
    ) -> None:
        coordinates = self.coordinates = marginal.coordinates
        self.threads = threads
        centre = np.pad(centre, (0, coordinates.size - len(centre)))
        self.metric = Metric(centre, np.linalg.cholesky(covariance), np.ones(coordinates.size))
        self.step = min(0.8, 1.3 * coordinates.size**-0.25)
        self._rngs = [np.random.default_rng([seed, 1, chain]) for chain in range(count)]
        self._calls = [marginal.density.bind(**arguments) for _ in range(count)]
        self.q = np.array([self._dispersed(call, rng) for call, rng in zip(self._calls, self._rngs, strict=True)])
        self._traces: list[Trace] = []

    def _dispersed(self, call: Call, rng: np.random.Generator) -> np.ndarray:
        """A point well away from the mode, drawn back where the density is far below its normal approximation."""
        centre, dense, _ = self.metric
        call.arrays["position"][:] = centre
        top = float(call()["value"][0])
        q = rng.standard_normal(len(centre))
        q[: len(dense)] *= _DISPERSION
        for _ in range(60):
            call.arrays["position"][:] = centre + np.append(dense @ q[: len(dense)], q[len(dense) :])
            result = call()
            if top - result["value"][0] < q @ q + 5 and np.isfinite(result["gradient"]).all():
                return q
            q *= 0.7
        return 0 * q

    def tune(self, draws: int, acceptance: float, max_depth: int = MAX_DEPTH) -> None:
        self._run("Warming up", draws, acceptance, max_depth, keep_effects=False)

    def sample(self, draws: int) -> Run:
        effects = self._run("Sampling", draws, None, MAX_DEPTH, keep_effects=True)
        centre, dense, _ = self.metric
        points = centre[: len(dense)] + np.array([trace.q for trace in self._traces]) @ dense.T
        return Run(
            points[..., : self.coordinates.population], effects, np.array([trace.statistics for trace in self._traces])
        )

    def _run(self, title: str, draws: int, acceptance: float | None, max_depth: int, keep_effects: bool) -> np.ndarray:
        count, size = self.q.shape
        places, leading = self.coordinates.effect_places, len(self.metric.dense)
        effects = np.empty((count, draws, len(places) * keep_effects), dtype=np.float32)
        self._traces = [
            Trace(*np.empty((2, draws, leading)), kept, places, np.empty((draws, len(STATISTICS))), np.zeros((3, size)))
            for kept in effects
        ]
        signals = np.zeros((count, 16), dtype=np.int64)  # a cache line apart

        def advance(chain: int) -> float:
            call, arrays = self._calls[chain], self._calls[chain].arrays
            target = Target(call.address, call.table, arrays["position"], arrays["gradient"], arrays["value"])
            pool = Pool(
                *np.empty((3, POOL_SLOTS, size)), np.empty((POOL_SLOTS, len(arrays["effects"]))), np.empty(POOL_SLOTS)
            )
            pool.q[0] = self.q[chain]
            tuning = (0.0, 0.0) if acceptance is None else (acceptance, _LEARNING_RATE)
            trees, weights = np.empty((MAX_DEPTH + 2, 4), dtype=np.int64), np.empty(MAX_DEPTH + 2)
            rng, trace = self._rngs[chain], self._traces[chain]
            slot, step = run_chain(
                target, self.metric, pool, self.step, *tuning, max_depth, rng, trees, weights, trace, signals[chain]
            )
            self.q[chain] = pool.q[slot]
            return step

        with progress(title, count * draws) as show:
            steps = run_all(
                advance, range(count), self.threads, lambda _: show(signals[:, 0].sum()), lambda: signals[:, 1].fill(1)
            )
        if acceptance is not None:
            self.step = float(np.exp(np.median(np.log(steps))))
        return effects

    def adapt_metric(self) -> None:
        """Fit the metric to the last run's draws and gradients together, which is exact for a normal target."""
        centre, dense, diagonal = self.metric
        leading = len(dense)
        q, force = (np.concatenate([getattr(trace, name) for trace in self._traces]) for name in ("q", "force"))
        count = len(q)
        mean, square, squared_force = sum(trace.moments for trace in self._traces) / count

        def regularised(second_moment: np.ndarray) -> np.ndarray:
            """Shrunk to its own diagonal, which may be far from 1."""
            return second_moment + np.diag(np.diag(second_moment) * _PRIOR_DRAWS * 1e-2 / count + 1e-12)

        scales = (((square - mean**2) * count + _PRIOR_DRAWS) / (squared_force * count + _PRIOR_DRAWS)) ** 0.25
        q -= q.mean(axis=0)
        stretch = np.diag(scales[:leading])
        if count > 2 * leading:
            root = _power(regularised(q.T @ q / count), 0.5)
            stretch = _power(root @ _power(root @ regularised(force.T @ force / count) @ root, -0.5) @ root, 0.5)
        if not (np.isfinite(stretch).all() and np.isfinite(scales).all()):
            return
        centre = centre + np.append(dense @ mean[:leading], (diagonal * mean)[leading:])
        self.metric = Metric(centre, dense @ stretch, diagonal * scales)
        self.q -= mean
        self.q[:, leading:] /= scales[leading:]
        self.q[:, :leading] = np.linalg.solve(stretch, self.q[:, :leading].T).T


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    """Of a symmetric positive matrix."""
    values, vectors = np.linalg.eigh(np.nan_to_num(matrix))
    return (vectors * np.maximum(values, 1e-14 * values.max(initial=0)) ** exponent) @ vectors.T
