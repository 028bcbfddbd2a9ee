"""The trough, peak and area of each regimen over the interval that is judged."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clinfit.engine.kinetics.events import Dose
from clinfit.engine.kinetics.system import DEFAULT_TOLERANCE, TIME, System
from clinfit.graph import ZERO, as_node, substitute, symbols_in
from clinfit.population.dose.forecast import CarryOver, Forecaster, Regimen
from clinfit.population.exposure.courses import Compartmental
from clinfit.population.exposure.kernel import Case, RegimenKernel
from clinfit.population.exposure.quadrature import over_interval
from clinfit.population.fitted.curves import slices
from clinfit.tables.dates import HOURS_A_DAY

_RECORDS_AT_ONCE = 80_000  # of made-up tables, in which each regimen repeats the history


class Outcomes(NamedTuple):
    """Each measure by regimen and draw: infinite where the drug builds up without limit, NaN where the model fails."""

    trough: np.ndarray
    peak: np.ndarray
    auc24: np.ndarray


def outcomes_of(forecaster: Forecaster, regimens: Sequence[Regimen], after: int | None) -> Outcomes:
    """Each regimen's measures at steady state, or `after` so many more doses."""
    if after is not None:
        batches = slices(len(regimens), _RECORDS_AT_ONCE // len(forecaster.patient.history))
        found = [
            _evaluate(forecaster, regimens[some], forecaster.carry_over(regimens[some], after)) for some in batches
        ]
        return Outcomes(*np.concatenate(found, axis=1))
    steady = _evaluate(forecaster, regimens)
    is_lost = np.isnan(steady.auc24)
    if forecaster.patient.system.has_closed_form or is_lost.all() or not is_lost.any():
        return steady
    # A curve that climbs from dose to dose, and finds no steady state where others do, builds up without limit.
    third, fourth = (forecaster.carry_over(regimens, number, with_history=False).level for number in (3, 4))
    return Outcomes(*np.where(is_lost & (fourth > third), np.inf, steady))


def _evaluate(forecaster: Forecaster, regimens: Sequence[Regimen], carried: CarryOver | None = None) -> Outcomes:
    patient, effects = forecaster.patient, forecaster.future_effects
    cases = [Case(patient.covariates_under(regimen.dose), (regimen.dose,), regimen.interval) for regimen in regimens]
    kernel = RegimenKernel(patient.model, patient.curve, patient.system, cases, DEFAULT_TOLERANCE)
    assert kernel.system is not None
    if carried is None:
        course = Compartmental(kernel.curve, kernel.system, kernel.doses, kernel.loop, kernel.interval)
    else:
        course = _continued(kernel, kernel.system, carried)
    profile = over_interval(course, kernel.interval, kernel.loop)
    outputs = [profile.last, profile.peak, profile.area * HOURS_A_DAY / kernel.interval]
    kernel.compile([*outputs, is_whole := profile.reach >= kernel.interval])
    places = np.tile(np.arange(effects.shape[1]), (len(cases), 1))
    found = kernel.read(np.arange(len(cases)), forecaster.parameters, effects, places, forecaster.threads)
    return Outcomes(*(np.where(found[is_whole], found[node], np.nan) for node in outputs))


def _continued(kernel: RegimenKernel, system: System, carried: CarryOver) -> Compartmental:
    """The curve from the judged dose on, in a time that counts from that dose."""
    curve, names = kernel.curve, system.compartments
    if symbols_in([curve, *system.nodes], "time"):
        shift = {TIME: TIME + kernel.input(carried.time)}
        [curve], system = substitute([curve], shift), system.mapped(lambda nodes: substitute(nodes, shift))
    doses = list(kernel.doses)
    for compartment, sizes in carried.pending:
        lag, duration, bolus, rate = map(kernel.input, sizes)
        doses.append(Dose([as_node(name == compartment) for name in names], lag, duration, bolus, rate, ZERO))
    amounts = dict(zip(names, map(kernel.input, carried.amounts), strict=True))
    return Compartmental(curve, replace(system, initial=amounts), doses, kernel.loop)
