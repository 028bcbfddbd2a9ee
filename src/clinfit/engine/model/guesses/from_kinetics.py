"""What the doses and the sampling times say of the sizes of kinetic parameters."""

from collections.abc import Callable

import numpy as np

from clinfit.engine.kinetics.system import TIME, amount_in
from clinfit.engine.model.guesses.magnitudes import FIRM, Magnitudes, Size, size_of, typical
from clinfit.engine.model.model import Model
from clinfit.engine.model.scope import PkCall
from clinfit.graph import Node, symbols_in
from clinfit.graph.functions import add_up
from clinfit.language.expressions import is_data
from clinfit.records.records import Records


class _Times:
    """The log of an early, a middling and a late sampling time after a dose."""

    def __init__(self, since_dose: np.ndarray) -> None:
        positive = since_dose[since_dose > 0]
        early, middle, late = np.log(np.quantile(positive, [0.15, 0.5, 0.85])) if positive.size else np.zeros(3)
        self.early, self.middle, self.late = Size(min(early, late - 1.5)), Size(middle), Size(late)


def match_kinetics(
    magnitudes: Magnitudes, model: Model, used: np.ndarray, values_of: Callable[[Node], np.ndarray]
) -> None:
    system, calls = model.sketch.system, model.sketch.pk_calls
    if model.has_records:
        records = model.records
        dose = size_of(typical(records.amount[records.is_dose]))
        times = _Times(_since_dose(records)[used[records.row]])
        magnitudes.match(TIME, times.middle, FIRM)
    else:
        dose, times = None, _Times(np.ones(1))
    for concentration, call in calls.items():
        if call.dose is not None and call.time is not None:
            dose = magnitudes.size(call.dose)
            columns = add_up(symbols_in([call.time], "column"))
            times = _Times(values_of(call.time if is_data(call.time) else columns))
        _match_pk(magnitudes, concentration, call, dose, times)
    for name, slope in system.own_slopes.items():
        magnitudes.match(slope, Size(0, {amount_in(name): 1}).plus(times.middle, -1))
    for name, value in system.initial.items():
        magnitudes.match(value, amount_in(name), 2)
    if system.compartments and (system.pk or system.compartments[0] not in system.initial):
        magnitudes.match(amount_in(system.compartments[0]), dose)
    usual = {
        "f": Size(),
        "lag": times.early.plus(Size(-1)),
        "dur": times.early,
        "release": times.early,
        "rate": dose and dose.plus(times.early, -1),
    }
    for statement, node in model.sketch.system.dosing_places():
        if model.has_records or statement != "f" or not model.system:
            magnitudes.match(node, usual[statement])


def _match_pk(magnitudes: Magnitudes, concentration: Node, call: PkCall, dose: Size | None, times: _Times) -> None:
    volume, level = magnitudes.size(call.arguments["v"]) or Size(), Size(0, {concentration: 1})
    magnitudes.match(level.plus(volume), dose)
    for name in ("depot", "central", "peripheral", "peripheral2"):
        magnitudes.match(amount_in(name), dose)
    clearance = volume.plus(times.late, -1)
    usual = {
        "cl": clearance,
        "ka": Size().plus(times.early, -1),
        "q": volume.plus(times.middle, -1),
        "vp": volume,
        "q2": clearance.plus(Size(-0.5)),
        "vp2": volume.plus(Size(1)),
        "vmax": clearance.plus(level).plus(Size(0.7)),
        "km": level,
        "mtt": times.early,
        "n": Size(1),
    }
    for name, node in call.arguments.items():
        magnitudes.match(node, usual.get(name))


def _since_dose(records: Records) -> np.ndarray:
    """Each record's time since the latest dose or its repeat, or its own time before any dose."""
    dosed_at = np.maximum.accumulate(np.where(records.is_dose, np.arange(len(records)), 0))
    is_dosed = records.is_dose[dosed_at] & (records.subject[dosed_at] == records.subject)
    since = np.where(is_dosed, records.time - records.time[dosed_at], records.time)
    interval = records.interval[dosed_at]
    return np.where(
        is_dosed & (interval > 0),
        since - interval * np.minimum(records.repeats[dosed_at], since // (interval + 1e-300)),
        since,
    )
