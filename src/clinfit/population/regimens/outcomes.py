"""Each simulated patient's measures and curve under each regimen, by the evaluator of `exposure`."""

from functools import cached_property

import numpy as np

from clinfit.engine.kinetics.system import DEFAULT_TOLERANCE
from clinfit.graph import ZERO, Node, as_node, symbols_in
from clinfit.graph.derivatives import jacobian
from clinfit.graph.functions import is_finite, select
from clinfit.graph.loops import Buffer
from clinfit.graph.node import Loop
from clinfit.population.exposure.courses import Compartmental, Course, Superposed
from clinfit.population.exposure.curve import ModelCurve
from clinfit.population.exposure.kernel import RegimenKernel
from clinfit.population.exposure.quadrature import Quadrature
from clinfit.population.exposure.repeated import RepeatedDoses, RepeatedFormula
from clinfit.population.regimens.cohort import SimulatedCohort
from clinfit.population.regimens.doses import RegimenDoses
from clinfit.population.regimens.options import RegimenOptions, TriedRegimen

_HOURS_A_DAY = 24
_DOSES_TO_PROBE = 12  # more than may be in transit in an ODE, which is the other way to find no steady state
_POINTS, _MOST_INTERVALS_DRAWN = 240, 60

Measures = dict[str, np.ndarray]


class CohortOutcomes:
    """Each patient's measures: infinite where a drug builds up without limit, and NaN where the model has no value."""

    def __init__(
        self, curve: ModelCurve, doses: RegimenDoses, cohort: SimulatedCohort, options: RegimenOptions
    ) -> None:
        self._curve, self._cohort, self._options = curve, cohort, options
        self._cases = [
            doses.case(regimen, subject) for regimen in options.regimens for subject in cohort.subjects.tolist()
        ]
        self._kernel, course = self._following(options.dose_count)
        self._measures, self._is_whole = self._measured(self._kernel, course)
        self._kernel.compile([*self._measures.values(), self._is_whole])

    def _following(self, count: int | None) -> tuple[RegimenKernel, Course]:
        curve = self._curve
        kernel = RegimenKernel(curve.model, curve.curve, curve.system, self._cases, DEFAULT_TOLERANCE)
        system, loop, interval = kernel.system, kernel.loop, kernel.interval
        if system is None and count is None:
            whole = Quadrature(Course(kernel.curve), ZERO, None, interval, loop)
            return kernel, Superposed(kernel.curve, interval, select(whole.is_spent, whole.profile.reach, 0))
        if system is None:
            return kernel, RepeatedFormula(kernel, count or 1)
        if count is None or count == 1:
            return kernel, Compartmental(kernel.curve, system, kernel.first_doses, loop, None if count else interval)
        return kernel, RepeatedDoses(kernel, count)

    def _measured(self, kernel: RegimenKernel, course: Course) -> tuple[dict[str, Node], Node]:
        options, count = self._options, self._options.dose_count or 1
        if options.span is None:
            begin, end, doses = (count - 1) * kernel.interval, count * kernel.interval, 1
        else:
            begin, end, doses = as_node(options.span[0]), as_node(options.span[1]), count
        length = kernel.interval if options.span is None else end - begin
        threshold = None if options.threshold is None else as_node(options.threshold)
        quadrature = Quadrature(course, begin, end, length, kernel.loop, doses=doses, threshold=threshold)
        profile, (nadir, nadir_time) = quadrature.profile_with_peak(), quadrature.nadir()

        def as_time(time: Node, origin: Node = ZERO) -> Node:
            """Readings are taken just inside the span, so a time this near an end is at that end."""
            return select(time - origin < 1e-7 * end, 0, select(abs(time - end) < 1e-7 * end, end, time) - origin)

        origin = begin if options.span is None else ZERO
        measures = {
            "auc": profile.area,
            "auc24": profile.area * _HOURS_A_DAY / length,
            "average": profile.area / length,
            "peak": profile.peak,
            "peak_time": as_time(profile.peak_time, origin),
            "trough": profile.last,
            "nadir": nadir,
            "nadir_time": as_time(nadir_time, origin),
        }
        if threshold is not None:
            above = select(length - quadrature.time_above < 1e-7 * end, length, as_time(quadrature.time_above))
            measures |= {"time_above": above, "time_below": length - above}
            measures["percent_above"] = select(above < length, 100 * above / length, 100)
        return measures, (profile.reach >= end) & is_finite(profile.area)

    def _read(self, kernel: RegimenKernel, regimen: int, parameters: np.ndarray, some: slice) -> dict[Node, np.ndarray]:
        """Each output by subgroup, patient and draw, for some of the cohort's patients."""
        subjects, (effects, places) = self._cohort.subject_of[:, some], self._cohort.effects(parameters, some)
        cases = regimen * len(self._cohort.subjects) + subjects.ravel()
        found = kernel.read(cases, parameters, effects, np.tile(places, (len(subjects), 1)), self._options.threads)
        return {node: values.reshape(*subjects.shape, *values.shape[1:]) for node, values in found.items()}

    def measures(self, regimen: int, parameters: np.ndarray, some: slice) -> Measures:
        """By subgroup, patient and draw."""
        found = self._read(self._kernel, regimen, parameters, some)
        is_lost = found[self._is_whole] == 0
        in_place = np.where(self._builds_up(regimen, parameters, some, is_lost), np.inf, np.nan)
        measures = {name: np.where(is_lost, in_place, found[node]) for name, node in self._measures.items()}
        interval = self._options.regimens[regimen].interval
        limits = {
            "peak_time": np.nan,
            "nadir_time": np.nan,
            "time_above": interval,
            "time_below": 0,
            "percent_above": 100,
        }
        for name in limits.keys() & measures.keys():
            measures[name][np.isinf(measures[name])] = limits[name]
        return measures

    def _builds_up(self, regimen: int, parameters: np.ndarray, some: slice, is_lost: np.ndarray) -> np.ndarray:
        """A drug's level that can be followed from dose to dose, but finds no steady state, has no limit."""
        curve = self._curve
        if not is_lost.any() or self._options.dose_count or curve.system is None or curve.system.has_closed_form:
            return np.zeros_like(is_lost)
        [slopes] = jacobian([curve.curve], symbols_in([curve.curve], "state"))
        if curve.has_baseline or symbols_in(slopes, "state"):
            return np.zeros_like(is_lost)
        [level] = self._read(self._probe, regimen, parameters, some).values()
        return is_lost & (level > 0)

    @cached_property
    def _probe(self) -> RegimenKernel:
        kernel, course = self._following(_DOSES_TO_PROBE)
        end = _DOSES_TO_PROBE * kernel.interval
        kernel.compile([course.value(course.move(course.start, ZERO, end, kernel.loop), end, kernel.loop)])
        return kernel

    @cached_property
    def times(self) -> np.ndarray:
        """When the curves are read, by regimen. A regimen that needs fewer times repeats its last."""
        infusions = [part.infusion for part in self._cases[0].doses]
        grids = [_grid(regimen, infusions, self._options) for regimen in self._options.regimens]
        longest = max(map(len, grids))
        return np.array([np.pad(grid, (0, longest - len(grid)), mode="edge") for grid in grids])

    @cached_property
    def _tracer(self) -> RegimenKernel:
        kernel, course = self._following(self._options.dose_count)
        regimens, count = self.times.shape
        first = kernel.input(np.repeat(np.arange(regimens) * count, len(self._cohort.subjects)))
        points = Loop(count, kernel.loop)
        time = Buffer.of(self.times).gather(first + points.index, points)
        before, state = points.carry(0), [points.carry(value) for value in course.start]
        moved = course.move(state, before, time, points)
        for old, new in zip([before, *state], [time, *moved], strict=True):
            points.update(old, new)
        kernel.compile([course.value(moved, time, points)], points)
        return kernel

    def curves(self, regimen: int, parameters: np.ndarray, some: slice) -> np.ndarray:
        """The levels at `times`, by subgroup and patient."""
        [levels] = self._read(self._tracer, regimen, parameters[None], some).values()
        return levels[:, :, 0]


def _grid(regimen: TriedRegimen, infusions: list[float], options: RegimenOptions) -> np.ndarray:
    """Even times, with more soon after each dose, on both sides of it and at the end of its infusion."""
    count = options.dose_count or 1
    end = options.span[1] if options.span else count * (regimen.interval or 0)
    interval = min(regimen.interval or end, end)
    given = (interval * np.arange(min(count, np.ceil(end / interval))))[-_MOST_INTERVALS_DRAWN:]
    within = interval * np.linspace(0, 1, max(_POINTS // 2 // len(given), 8)) ** 2
    near = np.clip([*within, *infusions], 1e-9 * interval, (1 - 1e-9) * interval)
    even = np.linspace(given[0], end, _POINTS // 2)[1:-1]
    even = even[np.abs(even[:, None] - given).min(axis=1) > 1e-6 * interval]
    times = np.concatenate([(given[:, None] + near).ravel(), even])
    return np.unique(np.minimum(times, end - 1e-9 * interval))
