"""Each subject's own effects given the population: their mode, and the likelihood with them integrated out.

The sampler's whitening, FOCEI, leaving a subject out and a new patient's fit all go through here.
"""

import math
from functools import cached_property

import numpy as np

from clinfit.engine.compiler import Kernel
from clinfit.engine.density.delays import delays_of
from clinfit.engine.density.effort import Effort
from clinfit.engine.density.layout import Layout
from clinfit.engine.density.position import Coordinates, PositionNodes
from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.density.subject_kernels import (
    MOST_ITERATIONS,
    MOST_SHIFTS,
    NO_WEIGHT,
    compile_derivatives,
    compile_integral,
    compile_search,
)
from clinfit.engine.density.whitening import EffectPrior
from clinfit.engine.kinetics.transit import has_transit
from clinfit.engine.model.covariances import effect_covariance
from clinfit.engine.model.parameters import Effect, Grouping
from clinfit.engine.model.population import Population
from clinfit.graph import Node
from clinfit.graph.matrices import block_diagonal
from clinfit.support.parallel import run_all

# A search ends once a step promises less than its tolerance, in log density.
ROUGH = 1e-4  # while climbing
FINE = 1e-13  # while taking differences
_FOR_A_REPORT, _FOR_A_PATIENT, _FOR_A_PROPOSAL = 1e-10, 1e-3, 0.5

PROBE = 1e-3  # the step of a difference
_DRAWS_A_JOB = 100
_TURNS_OF_A_SOLVE, _TURNS_THROUGH_A_PULSE = 7, 60  # doses in transit take the solver many short steps


class SubjectEffects:
    """The compiled kernels, which threads may share. Effects that subjects share are given, like the parameters.

    Parameters are natural values, effects lie as `model.effect_slices` says, and results go by subject's code.
    """

    def __init__(
        self, prepared: PreparedModel, layout: Layout, exact_curvature: bool = False, effort: Effort | None = None
    ) -> None:
        self.prepared, self.model, self.layout, self.exact_curvature = prepared, prepared.model, layout, exact_curvature
        self.population, self.coordinates = Population(prepared.model, prepared.guesses), Coordinates(layout)
        self.delays, self.effort = delays_of(layout), effort or Effort()
        self._lane_of = layout.lane_of_subject

    @property
    def turns_a_pass(self) -> float:
        """The work of one pass over all the subjects, in turns of the loop over rows."""
        system = self.model.system
        of_a_row = 1
        if system is not None and not system.has_closed_form:
            of_a_row = _TURNS_THROUGH_A_PULSE if has_transit(system) else _TURNS_OF_A_SOLVE
        return len(self.layout.row) / self.layout.width * of_a_row

    def nodes(self, is_nudged: bool = False) -> PositionNodes:
        """Fresh nodes of the position, to build one kernel from."""
        return PositionNodes(self.layout, self.population, self.coordinates, is_nudged)

    @cached_property
    def search_kernel(self) -> Kernel:
        nodes, turns = self.nodes(is_nudged=True), self.effort.expected * self.turns_a_pass
        return compile_search(
            nodes, self.prepared.likelihood, self.exact_curvature, self.delays, turns, self.effort.counts_turns
        )

    @cached_property
    def derivatives_kernel(self) -> Kernel:
        return compile_derivatives(self.nodes(), self.prepared.likelihood, self.exact_curvature)

    @cached_property
    def _integral_kernel(self) -> Kernel:
        return compile_integral(self.nodes(), self.prepared.likelihood)

    def precision(self, groupings: list[Grouping], point: np.ndarray) -> np.ndarray:
        """The inverse covariance of these groupings' effects, one after another, at the population's coordinates."""
        blocks = [block for grouping in groupings for block in grouping.blocks]
        matrix = EffectPrior.of([self.population.covariance_factor(block) for block in blocks]).precision
        return self.population.evaluate([entry for row in matrix for entry in row], point).reshape(len(matrix), -1)

    @cached_property
    def _root_entries(self) -> list[Node]:
        blocks = [block for grouping in self.layout.local_slots for block in grouping.blocks]
        root = block_diagonal(list(map(self.population.covariance_factor, blocks)))
        return [entry for row in root for entry in row]

    def covariance_root(self, point: np.ndarray) -> np.ndarray:
        """The Cholesky factor of the covariance of a subject's own effects, at the population's coordinates."""
        return self.population.evaluate(self._root_entries, point).reshape(len(self.coordinates.entries), -1)

    def modes(self, parameters: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """The effects, with each subject's own moved to their mode."""
        if not self.coordinates.local:
            return effects
        shared = self._in_lanes(effects)[: self.coordinates.shared]
        return np.append(shared, self._searched(parameters, effects).modes)[self.coordinates.effect_places]

    def laplace(self, parameters: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Laplace's approximation to each subject's log-likelihood."""
        if not self.coordinates.local:
            return self.integrated(parameters[None], effects[None], effects, 1, 0, 1)[0]
        return self._searched(parameters, effects).laplace[self._lane_of]

    def normal_approximations(self, parameters: np.ndarray, effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By subject: `laplace`, and the covariance of its own effects about their mode."""
        if not self.coordinates.local:
            return self.laplace(parameters, effects), np.zeros((len(self._lane_of), 0, 0))
        search = self._searched(parameters, effects)
        prior = self.precision(self.layout.local_slots, self.population.unconstrained(parameters))
        information = search.reference[self.coordinates.information_fields].transpose(2, 0, 1)
        return search.laplace[self._lane_of], np.linalg.inv(information + prior)[self._lane_of]

    def _searched(self, parameters: np.ndarray, effects: np.ndarray) -> "ModeSearch":
        search = ModeSearch(self, start=self._own(effects))
        search.run(self._points(parameters[None], effects[None])[0], _FOR_A_REPORT)
        return search

    def approximations(self, parameters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For a table of one subject, by draw: H and h of the Gaussian that stands for the likelihood at the mode.

        They are 0 for the effects that the search does not move, and under a draw where it fails.
        """
        size = self.model.effect_count
        information, linear = np.zeros((len(parameters), size, size)), np.zeros((len(parameters), size))
        if not self.coordinates.local:
            return information, linear
        search, found = ModeSearch(self), []
        for point in self.population.inside(parameters):
            search.run(point, _FOR_A_PATIENT)
            found.append(search.reference[:, 0].copy())
        references = np.where(np.isfinite(found).all(axis=1, keepdims=True), found, 0)
        places = np.argsort(self.coordinates.effect_places)[self.coordinates.shared :]
        information[:, places[:, None], places] = references[:, self.coordinates.information_fields]
        linear[:, places] = references[:, self.coordinates.linear_fields]
        return information, linear

    def integrated(
        self,
        parameters: np.ndarray,
        effects: np.ndarray,
        start: np.ndarray,
        samples: int,
        seed: int,
        threads: int | None,
        use_drawn: bool = True,
    ) -> np.ndarray:
        """By draw and subject, the log-likelihood by importance sampling around the subject's mode under that draw.

        With `use_drawn`, the draw's own effects are one of the samples. That makes the reciprocal, which is what
        leaving the subject out weighs by, unbiased however few the samples are (Andrieu and Roberts 2009).
        """
        points, count = self._points(parameters, effects), len(self.coordinates.entries)
        found, firsts = np.empty((len(points), len(self._lane_of))), range(0, len(points), _DRAWS_A_JOB)
        kernel, shifts = self._integral_kernel, min(len(self._lane_of), MOST_SHIFTS)
        if count:
            _ = self.search_kernel  # compiled before the threads ask for it

        def integrate(first: int) -> None:
            call, rng = kernel.bind(samples=np.array([samples, use_drawn], float)), np.random.default_rng([seed, first])
            search = ModeSearch(self, **call.arrays, start=self._own(start)) if count else None
            for draw, point in enumerate(points[first : first + _DRAWS_A_JOB], first):
                call.arrays["position"][: len(point)] = point
                if search is not None:
                    search.run(point, _FOR_A_PROPOSAL)
                    call.arrays["drawn"][:] = self._own(effects[draw])
                    rng.standard_normal(out=call.arrays["normals"][: samples * count + shifts])
                found[draw] = call()["integral"][self._lane_of]

        run_all(integrate, firsts, threads)
        return np.where(found < NO_WEIGHT / 2, -np.inf, found - math.log(samples if count else 1))

    def _in_lanes(self, effects: np.ndarray) -> np.ndarray:
        laid_out = np.zeros(self.coordinates.shared + self.coordinates.local)
        laid_out[self.coordinates.effect_places] = effects
        return laid_out

    def _own(self, effects: np.ndarray) -> np.ndarray:
        return self._in_lanes(effects)[self.coordinates.shared :]

    def _points(self, parameters: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Each draw as a point. A shared level's coordinates are L' effects, where L L' is their precision."""
        model, columns = self.model, [self.population.unconstrained(parameters)]
        for grouping in self.layout.shared:
            factor = np.linalg.cholesky(np.linalg.inv(effect_covariance(model, [grouping], parameters)))
            values = np.stack([effects[:, model.effect_slices[effect]] for effect in grouping.effects], axis=1)
            columns.append((factor.swapaxes(1, 2) @ values).reshape(len(parameters), -1))
        return np.hstack(columns)


class ModeSearch:
    """One thread's search for the subjects' modes. `memory` holds the arrays that it shares with another kernel.

    A point is the population's coordinates, then those of any shared effects. `start`, `modes`, `reference`, `laplace`
    and `anchors` are views of the kernel's memory, with the subjects as their last axis, in the order of the lanes.
    """

    def __init__(self, subjects: SubjectEffects, **memory: np.ndarray) -> None:
        self.subjects, self.coordinates = subjects, subjects.coordinates
        self.call = subjects.search_kernel.bind(**{**memory, "turns_left": subjects.effort.turns_left})
        self.arrays = self.call.arrays
        self.start, self.modes, self.reference, by_subject = (
            self.arrays[name].reshape(-1, subjects.layout.lanes.count)
            for name in ("start", "modes", "reference", "by_subject")
        )
        self.laplace, self.anchors = by_subject[0], by_subject[1:]
        self._bounds = self.arrays["bounds"].reshape(-1, 2, len(self.laplace))
        self.confine(None)
        self.arrays["noise_shares"][:] = 1 / max(len(self.coordinates.noise), 1)
        self.set_tolerance(ROUGH)

    def set_tolerance(self, tolerance: float, iterations: int = MOST_ITERATIONS) -> None:
        self.arrays["tolerance"][0], self.arrays["iterations"][0] = tolerance, iterations

    def run(self, point: np.ndarray, tolerance: float) -> None:
        self.subjects.effort.spend()
        self.arrays["position"][: len(point)] = point
        self.set_tolerance(tolerance)
        self.call()

    def confine(self, pieces: np.ndarray | None) -> None:
        """Keep later searches in these smooth pieces, by delay and lane, or with None let them cross any kink."""
        self._bounds[:] = [[-np.inf], [np.inf]]
        for number, delay in enumerate([] if pieces is None else self.subjects.delays):
            self._bounds[number] = delay.bounds(np.asarray(pieces)[number])

    def pieces(self) -> np.ndarray:
        """The pieces in which the last search ended."""
        values = self.arrays["delays"].reshape(-1, len(self.laplace))
        pieces = [delay.piece_of(row) for delay, row in zip(self.subjects.delays, values, strict=True)]
        return np.reshape(pieces, values.shape).astype(int)

    def stay_with(self, point: np.ndarray, effects: np.ndarray) -> None:
        """Keep later searches in the pieces where these effects lie at this point."""
        if self.subjects.delays:
            self.confine(None)
            self.start[:] = effects
            self.run(point, np.inf)
            self.confine(self.pieces())

    def settle(self, point: np.ndarray, tolerance: float) -> None:
        """Search from 0 as well as from `start`, and keep each subject's better mode as its start."""
        self.run(point, ROUGH)
        kept, heights = self.modes.copy(), self.laplace.copy()
        self.start[:] = 0
        self.run(point, ROUGH)
        is_better = np.isfinite(self.laplace) & ~(self.laplace < heights - 0.01)
        self.start[:] = np.where(is_better, self.modes, kept)
        self.run(point, tolerance)
        self.start[:] = self.modes

    def share_noise(self, point: np.ndarray) -> float:
        """Measure how much of the residual variance each noise parameter holds. Return the largest change."""
        places = [self.subjects.model.free.index(parameter) for parameter in self.coordinates.noise]
        points = [point, *(moved(point, place) for place in places)]
        logs = []
        for probe in points:
            self.run(probe, np.inf)
            with np.errstate(all="ignore"):
                logs.append(np.log(self.reference[self.coordinates.information_fields.diagonal()]))
        is_informed = np.isfinite(logs).all(axis=0)
        if not places or not is_informed.any():
            return 0.0
        values = self.subjects.population.natural(np.array(points))[:, places]
        by_log_value = np.log(np.diag(values[1:]) / values[0])
        informed = np.array(logs)[:, is_informed]
        found = np.maximum(-0.5 * (informed[1:] - informed[0]).mean(axis=1) / by_log_value, 0)
        found = np.nan_to_num(found / max(found.sum(), 1))
        change = np.abs(found - self.arrays["noise_shares"]).max()
        self.arrays["noise_shares"][:] = found
        return float(change)

    def moving_reference(self, point: np.ndarray) -> np.ndarray:
        """The density's `reference` after a search at this point, with h made to follow the anchors."""
        subjects, coordinates = self.subjects, self.coordinates
        reference, modes, anchors = self.reference.copy(), self.modes.copy(), self.anchors.copy()
        prior_precision = subjects.precision(subjects.layout.local_slots, point)
        precision = reference[coordinates.information_fields] + prior_precision[:, :, None]
        for number, anchor in enumerate(coordinates.anchors):
            parameter = anchor.sd if isinstance(anchor, Effect) else anchor
            nudge = PROBE * (parameter.fixed or subjects.prepared.guesses[parameter].unit)
            self.arrays["nudges"][number] = nudge
            self.run(point, FINE)
            self.arrays["nudges"][number] = 0
            slopes = np.nan_to_num(np.einsum("ijs,js->is", precision, self.modes - modes) / nudge)
            reference[coordinates.slope_fields[number]] = slopes
            reference[coordinates.linear_fields] -= slopes * anchors[number]
        return reference.ravel()


def moved(point: np.ndarray, coordinate: int, step: float = PROBE) -> np.ndarray:
    shifted = point.copy()
    shifted[coordinate] += step
    return shifted
