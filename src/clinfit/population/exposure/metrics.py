"""The quantities that people report of a curve, draw by draw, each with a number or the reason for having none."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from clinfit.graph import ZERO, Node, as_node
from clinfit.graph.functions import select
from clinfit.population.exposure.cases import FittedCurve
from clinfit.population.exposure.courses import Compartmental, Course, Superposed
from clinfit.population.exposure.kernel import Case, RegimenKernel
from clinfit.population.exposure.quadrature import NUDGE, CurveProfile, Quadrature, over_interval

_ROUNDING = 1e-7  # of the peak; a curve further below 0 is negative
_MOST_DRIFT = 0.02
_ODE_TOLERANCE = 1e-7  # tighter than usual, since steps grow long in the tail


class Fault(IntEnum):
    NONE = 0
    NOT_WANTED = 1
    FAILED = 2
    ZERO = 3
    UNBOUNDED = 4
    NEGATIVE = 5
    NO_DECAY = 6
    NO_PEAK = 7
    NOT_EXPONENTIAL = 8
    NO_STEADY_STATE = 9
    NO_OCCASION_EFFECT = 10
    UNKNOWN_UNIT = 11
    BASELINE = 12


REASONS = {
    Fault.FAILED: "the curve cannot be computed",
    Fault.ZERO: "the curve is 0 throughout",
    Fault.UNBOUNDED: "the curve is infinite at time 0",
    Fault.NEGATIVE: "the curve goes negative",
    Fault.NO_DECAY: "the curve does not decay to 0",
    Fault.NO_PEAK: "the curve does not fall from a peak",
    Fault.NOT_EXPONENTIAL: "the curve's tail is not exponential",
    Fault.NO_STEADY_STATE: "the curve does not settle to a steady state",
    Fault.NO_OCCASION_EFFECT: "no effect for the occasion moves it, so its interval would be far too narrow",
    Fault.UNKNOWN_UNIT: "a constant of the model may or may not be a change of unit",
    Fault.BASELINE: "the curve is above 0 before the dose, so not all of its area is the dose's",
}


@dataclass(frozen=True)
class MetricDraws:
    """A metric's values and their faults, both by case and draw."""

    values: np.ndarray
    faults: np.ndarray

    def over(self, other: "MetricDraws") -> "MetricDraws":
        with np.errstate(all="ignore"):
            ratio = np.where(self.values == other.values, 1, self.values / other.values)  # a bolus's tmax is 0 on both
        return MetricDraws(ratio, np.where(self.faults > 0, self.faults, other.faults))

    def take(self, case: int) -> "MetricDraws":
        return MetricDraws(self.values[[case]], self.faults[[case]])


def _metric(values: np.ndarray, *checks: tuple[Any, Fault]) -> MetricDraws:
    """Values with their faults. Where several checks hold, the first names the fault."""
    faults = np.zeros(values.shape, dtype=np.int8)
    for holds, fault in reversed([*checks, (~np.isfinite(values), Fault.FAILED)]):
        faults[np.broadcast_to(holds, values.shape)] = fault
    return MetricDraws(values, faults)


class Metrics:
    """Compiled code for all the metrics of some cases: after one dose, within a window of time and at steady state."""

    def __init__(self, curve: FittedCurve, cases: Sequence[Case], window: tuple[float, float] | None) -> None:
        self.kernel = kernel = RegimenKernel(curve.model, curve.curve, curve.system, cases, _ODE_TOLERANCE)
        self.doses, self._scale, self._ends = curve.doses_of(cases, kernel.cells), curve.scale, window
        self.unit_scales = curve.unit_scales(cases, kernel.cells)
        system, loop, scale = kernel.system, kernel.loop, as_node(curve.scale)
        course = Course(kernel.curve) if system is None else Compartmental(kernel.curve, system, kernel.doses, loop)
        whole = Quadrature(course, ZERO, None, scale, loop)
        self._whole, opening = whole.profile_with_peak(), course.value(course.start, ZERO, loop)
        self._more = [whole.moment, whole.is_spent, *whole.terminal_rate(), opening, *curve.arrival(kernel)]
        self._window: CurveProfile[Node] | None = None
        self._steady: CurveProfile[Node] | None = None
        if window is not None:
            self._window = Quadrature(course, as_node(window[0]), as_node(window[1]), scale, loop).profile
        if kernel.interval is not ZERO:
            if system is None:
                course = Superposed(kernel.curve, kernel.interval, select(whole.is_spent, self._whole.reach, 0))
            else:
                course = Compartmental(kernel.curve, system, kernel.doses, loop, kernel.interval)
            self._steady = over_interval(course, kernel.interval, loop)
        kernel.compile([*self._whole, *self._more, *(self._window or ()), *(self._steady or ()), kernel.interval])

    @np.errstate(all="ignore")
    def of(self, cases: np.ndarray, found: dict[Node, np.ndarray]) -> dict[str, MetricDraws]:
        """The metrics by name, from what the kernel read for these cases."""
        single, dose = self._whole.read(found), self.doses[cases, None]
        moment, is_spent, rate, drift, opening, is_direct, delay = (found[node] for node in self._more)
        area, highest, last = single.area, single.highest, single.last
        overflows = np.abs(last) > 1e200
        failed = ((single.has_failed > 0) & ~overflows, Fault.FAILED)
        sound = [failed, ((highest == 0) & (single.lowest == 0), Fault.ZERO)]
        bounded, decays = (np.isinf(opening), Fault.UNBOUNDED), (is_spent == 0, Fault.NO_DECAY)
        whole = [*sound, _negative(single, single.peak), decays, bounded]
        peaked = [*sound, bounded, (highest <= 0, Fault.NEGATIVE), (last >= highest * (1 - 1e-6), Fault.NO_PEAK)]
        drifts = ~(drift < _MOST_DRIFT)
        exponential = [(last < -_ROUNDING * 1e-7 * highest, Fault.NEGATIVE), (drifts, Fault.NOT_EXPONENTIAL)]
        has_moment = ((last * single.reach**2 > 1e-4 * moment) & drifts, Fault.NOT_EXPONENTIAL)
        peak_time = _snapped(single.peak_time, self._scale)
        residence, clearance = moment / area - delay, self.unit_scales[cases, None] * dose / area
        no_dose = (np.isnan(dose), Fault.NOT_WANTED)
        of_dose = [
            (bool(self.kernel.doses) & (opening > _ROUNDING * highest), Fault.BASELINE),
            (np.isnan(self.unit_scales[cases, None]), Fault.UNKNOWN_UNIT),
        ]
        absorbed = (~((is_direct > 0) | (peak_time == 0)).all(axis=1, keepdims=True), Fault.NOT_WANTED)
        metrics = {
            "auc": _metric(area, *whole),
            "cmax": _metric(single.peak, *peaked),
            "tmax": _metric(peak_time, *peaked),
            "half_life": _metric(np.log(2) / rate, *sound, decays, *exponential),
            "mrt": _metric(residence, *whole, has_moment),
            "cl": _metric(clearance, no_dose, *whole, *of_dose),
            "vz": _metric(clearance / rate, no_dose, *whole, *exponential, *of_dose),
            "vss": _metric(clearance * residence, no_dose, absorbed, *whole, has_moment, *of_dose),
        }
        if self._window and self._ends:
            window, (begin, end) = self._window.read(found), self._ends
            unfinished = (window.reach < end, Fault.FAILED)
            from_infinity = (np.isinf(opening) & (begin == 0), Fault.UNBOUNDED)
            metrics["auc_window"] = _metric(window.area, unfinished, from_infinity, _negative(window, single.peak))
        if self._steady:
            steady, interval = self._steady.read(found), found[self.kernel.interval]
            unsettled = (steady.reach < interval, Fault.NO_STEADY_STATE)
            settled = [(interval == 0, Fault.NOT_WANTED), *sound, bounded, unsettled, _negative(steady, single.peak)]
            metrics |= {
                "auc_ss": _metric(steady.area, *settled),
                "cmax_ss": _metric(steady.peak, *settled),
                "tmax_ss": _metric(_snapped(steady.peak_time, interval), *settled),
                "trough": _metric(steady.last, *settled),
            }
        return metrics


def _negative(profile: CurveProfile[np.ndarray], peak: np.ndarray) -> tuple[np.ndarray, Fault]:
    size = np.minimum(np.abs(peak), np.abs(profile.highest) + 1e-3 * np.abs(peak))
    return profile.lowest < -_ROUNDING * size, Fault.NEGATIVE


def _snapped(time: np.ndarray, scale: float | np.ndarray) -> np.ndarray:
    """A time within the quadrature's nudge of 0 is 0."""
    return np.where(time < 10 * NUDGE * scale, 0, time)
