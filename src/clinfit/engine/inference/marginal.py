"""The density of the population parameters with the subjects integrated out by Laplace's method.

The joint mode would be useless, since it runs to sd = 0. The value here is exact; the gradient holds each subject's
information fixed but for its dependence on the noise, which is near enough to climb by and needs no second derivatives.
"""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from clinfit.engine.compiler import Call, Kernel
from clinfit.engine.density.density import compile_density
from clinfit.engine.density.effort import Effort
from clinfit.engine.density.layout import Layout
from clinfit.engine.density.position import PositionNodes
from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.density.subject_kernels import MOST_ITERATIONS
from clinfit.engine.density.subjects import FINE, PROBE, ROUGH, ModeSearch, SubjectEffects, moved
from clinfit.engine.inference.ascent import Surface, ascend
from clinfit.engine.model.model import Model
from clinfit.engine.model.population import Population

MOST_STEPS = 1000

_PASSES_A_CLIMB = 100
_ITERATIONS_WITH_A_SOLVER = 15  # of a subject's search in a climb, whose wild trials are slow to solve
_ENOUGH_GAIN = 1e-3
_LEAST_CURVATURE = 1e-4


class Marginal(SubjectEffects):
    """The subjects' kernels and the density's. Each thread evaluates them through a `Climber` of its own.

    With `priors_from`, the density has that model's priors, which must have the same bounds. `population` keeps the
    user's own, which still say which twin of a mode is worth a search. Such a density only guides a search that may not
    be needed, so it is compiled on first use, and with a care that suits the number of `climbs` expected.
    """

    def __init__(
        self,
        prepared: PreparedModel,
        layout: Layout | None = None,
        with_data: bool = True,
        exact_curvature: bool = False,
        priors_from: Model | None = None,
        climbs: float = math.inf,
        effort: Effort | None = None,
    ) -> None:
        super().__init__(prepared, layout or prepared.layout, exact_curvature, effort)
        self._with_data, self._priors_from, self._climbs = with_data, priors_from, climbs
        if priors_from is None:
            _ = self.density
        self.search = self.search_kernel if with_data and self.coordinates.local else None

    @cached_property
    def density(self) -> Kernel:
        prepared, priors_from = self.prepared, self._priors_from
        population = self.population if priors_from is None else Population(priors_from, prepared.guesses)
        nodes = PositionNodes(self.layout, population, self.coordinates)
        turns = self._climbs * _PASSES_A_CLIMB * max(self.turns_a_pass, 1)
        return compile_density(nodes, prepared.likelihood if self._with_data else None, turns)


class Climber:
    """One thread's use of a `Marginal`. A point is the population's coordinates, then those of shared effects."""

    def __init__(self, marginal: Marginal, like: "Climber | None" = None) -> None:
        self.marginal, self.coordinates = marginal, marginal.coordinates
        self.search = None if marginal.search is None else ModeSearch(marginal)
        self.arrays: dict[str, np.ndarray] = {}  # of the search, and of the density once it is used
        self.arrays |= self.density.arrays if self.search is None else self.search.arrays
        self.arrays["noise_weights"][0] = 1
        for name in ("shared_reference", "noise_shares", "start"):
            if like is not None and name in self.arrays:
                self.arrays[name][:] = like.arrays[name]

    @cached_property
    def density(self) -> Call:
        call = self.marginal.density.bind(**self.arrays)
        self.arrays |= call.arrays
        return call

    def height(self, point: np.ndarray, tolerance: float = ROUGH) -> float:
        """The log marginal density. Its gradient, and the subjects' modes and information, are left in `arrays`."""
        if self.search is not None:
            self.search.run(point, tolerance)
        return self._density_at(point)

    def settle(self, point: np.ndarray, tolerance: float = FINE) -> float:
        """The height, once each subject has had the chance to find a better mode."""
        if self.search is not None:
            self.search.settle(point, tolerance)
        return self._density_at(point)

    def _density_at(self, point: np.ndarray) -> float:
        self.arrays["position"][: len(point)] = point
        return float(self.density()["value"][0])

    def gradient(self, point: np.ndarray, tolerance: float = FINE) -> np.ndarray:
        self.height(point, tolerance)
        return self.arrays["gradient"][: len(point)].copy()

    def climb(self, point: np.ndarray, signals: np.ndarray, held: Sequence[int] = ()) -> tuple[np.ndarray, float, bool]:
        """The top of the hill that a point is on, its height, and whether the climb ended by itself."""
        point, surface = point.copy(), self._surface(held)
        iterations = _ITERATIONS_WITH_A_SOLVER if self.marginal.model.has_solver else MOST_ITERATIONS
        for _ in range(3):
            if self.search is not None:
                self.search.set_tolerance(ROUGH, iterations)
            height, ended = ascend(surface, point, _ENOUGH_GAIN, MOST_STEPS, signals)
            if self.search is None or held or not np.isfinite(height):
                break
            gain = self.settle(point, ROUGH) - height
            height += gain
            if max(gain, self.search.share_noise(point)) < 0.1:
                break
        return point, height, ended

    def _surface(self, held: Sequence[int]) -> Surface:
        return Surface(
            search_address=0 if self.search is None else self.search.call.address,
            search_table=self.density.table if self.search is None else self.search.call.table,
            density_address=self.density.address,
            density_table=self.density.table,
            position=self.arrays["position"],
            gradient=self.arrays["gradient"],
            value=self.arrays["value"],
            start=self.arrays.get("start", np.zeros(0)),
            modes=self.arrays.get("modes", np.zeros(0)),
            held=np.array(held, dtype=np.int64),
        )

    def curvature(self, point: np.ndarray, count: int) -> np.ndarray:
        """Minus the Hessian over the first `count` coordinates, made positive definite."""
        at_point = self.gradient(point)[:count]

        def differences(steps: np.ndarray) -> np.ndarray:
            columns = [(at_point - self.gradient(moved(point, i, step))[:count]) / step for i, step in enumerate(steps)]
            return np.nan_to_num(np.reshape(columns, (count, count)), nan=0, posinf=0, neginf=0)

        matrix = differences(np.full(count, PROBE))
        if (np.abs(np.diag(matrix)) > 0.1 / PROBE**2).any():  # the step was not small beside the posterior's width
            matrix = differences(0.03 / np.sqrt(np.abs(np.diag(matrix)) + 1))
        scale = np.sqrt(np.abs(np.diag(matrix)) + _LEAST_CURVATURE)
        values, vectors = np.linalg.eigh((matrix + matrix.T) / (2 * np.outer(scale, scale)))
        values = np.maximum(np.abs(values), 1e-12)
        return (vectors * values) @ vectors.T * np.outer(scale, scale) + _LEAST_CURVATURE * np.eye(count)

    def whitening(self, point: np.ndarray) -> dict[str, np.ndarray]:
        """The density's fixed arguments for sampling around a mode, with h following the anchors."""
        if self.search is not None:
            self.search.settle(point, FINE)
        arguments = {name: self.arrays[name].copy() for name in ("reference", "shared_reference", "noise_weights")}
        if self.search is not None:
            by_class = [self._reference_of(number, point) for number in range(self.coordinates.classes, 0, -1)]
            arguments["reference"] = np.concatenate([self._reference_of(0, point), *reversed(by_class)])
        return arguments

    def _reference_of(self, number: int, point: np.ndarray) -> np.ndarray:
        """The moving reference in the latent class of this number, or with 0 in each subject's likeliest."""
        assert self.search is not None
        if not self.coordinates.classes:
            return self.search.moving_reference(point)
        self.arrays["only_class"][0] = number
        self.search.run(point, FINE)
        [reference, *_] = np.split(self.search.moving_reference(point), 1 + self.coordinates.classes)
        return np.nan_to_num(reference, posinf=0, neginf=0)
