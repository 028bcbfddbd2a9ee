"""A `Surv` line's hazard over spans of time that its table does not have: for curves, checks and new events."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from clinfit.engine.density.layout import Layout, RowPass
from clinfit.engine.density.pointwise import Pointwise
from clinfit.engine.model.families.follow_up import FollowUp, Quantity
from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.risk_windows import refuse_unknown_course, windows_of
from clinfit.engine.model.responses import Response
from clinfit.graph import Node, symbols_in
from clinfit.graph.loops import Buffer
from clinfit.language.expressions import column
from clinfit.population.fitted.added_records import insertion_of, with_added_records
from clinfit.population.fitted.parts import Part, part_of, with_plain_time
from clinfit.records.records import subjects_of

_START, _STOP, _IS_SPAN = " start", " stop", " is span"


def event_lines(model: Model) -> list[Response]:
    return [response for response in model.responses if response.follow_up is not None]


def competing_sets(model: Model) -> list[list[Response]]:
    """The `Surv` lines, in sets that share one time at risk, which the first of their events ends.

    Along dosing records every line has the same TIME, so there they must share the event's column too.
    """
    sets: dict[tuple[object, ...], list[Response]] = {}
    for response in event_lines(model):
        follow_up = follow_up_of(response)
        is_on_records = model.has_records and follow_up.stop is column(model.table.roles.time or "TIME")
        key = follow_up.rows, follow_up.start, follow_up.stop, follow_up.left, is_on_records and response.column
        sets.setdefault(key, []).append(response)
    return list(sets.values())


def follow_up_of(response: Response) -> FollowUp:
    assert response.follow_up is not None
    return response.follow_up


def reads_earlier_rows(model: Model, response: Response) -> bool:
    """Whether the hazard needs a value that is handed from row to row, which added rows would change."""
    if model.system is None:
        return False
    kinetics = replace(model.system, carried={}).nodes if follow_up_of(response).is_along_records else []
    return not model.system.carried.keys().isdisjoint(symbols_in([*response.law.nodes, *kinetics]))


class Spans:
    """Each span lies between a `start` and a `stop`, and has the covariates of one of the table's `rows`.

    Along dosing records the row only names the subject, whose spans must come in order and not overlap.
    Parameters and effects are the whole model's, by draw.
    """

    def __init__(self, model: Model, response: Response, rows: np.ndarray, start: np.ndarray, stop: np.ndarray) -> None:
        follow_up = follow_up_of(response)
        if reads_earlier_rows(model, response):
            raise response.source.right.error(
                "This hazard depends on `previous(...)`, and so is known only over the table's own rows."
            )
        if follow_up.is_along_records:
            assert model.system is not None
            model = replace(model, system=replace(model.system, carried={}))
            part, self._at = _among_records(with_plain_time(model), rows, stop)
        else:
            part, self._at = part_of(replace(model, system=None, single_dose_time=None), rows), np.arange(len(rows))
        columns = np.zeros((3, len(part.rows)))
        columns[:, self._at] = start, stop, np.ones(len(rows))
        table = part.model.table.with_columns(dict(zip((_START, _STOP, _IS_SPAN), columns, strict=True)))
        self._model, self._places, self._args = replace(part.model, table=table), part.places, response.law.args
        spans = {"start": column(_START), "stop": column(_STOP), "rows": column(_IS_SPAN), "event": None, "left": None}
        self._follow_up = replace(follow_up, **spans)  # type: ignore[arg-type]
        if follow_up.is_along_records:
            refuse_unknown_course(self._model, response, windows_of(self._model, self._follow_up))

    @property
    def size(self) -> int:
        """How many rows a draw takes."""
        return len(self._model.table)

    @cached_property
    def cumulative(self) -> "SpanValues":
        """The hazard's integral over each span."""
        exposed = self._follow_up(*self._args).quantity(Quantity.EXPOSED)
        return SpanValues(Pointwise(Layout(self._model), [exposed]), self._at, self._places)

    @cached_property
    def _crossings(self) -> Pointwise:
        thresholds = Buffer("given", self.size)

        def crossing(rows: RowPass) -> list[Node]:
            return [rows.hazard(self._follow_up, self._args).time_at(thresholds) + rows.fault]

        return Pointwise(Layout(self._model), crossing, thresholds)

    def times_at(self, thresholds: np.ndarray, parameters: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """Under one draw, when each span's cumulative hazard reaches its threshold; infinite if it does not."""
        given = np.zeros(self.size)
        given[self._at] = thresholds
        return self._crossings.over(parameters[None], effects[None, self._places], given)[0, 0, self._at]


@dataclass(frozen=True)
class SpanValues:
    pointwise: Pointwise
    at: np.ndarray
    places: np.ndarray

    def over(self, parameters: np.ndarray, effects: np.ndarray) -> np.ndarray:
        """The values under these draws, by draw and span."""
        return self.pointwise.over(parameters, effects[:, self.places])[:, 0, self.at]


def _among_records(model: Model, rows: np.ndarray, stop: np.ndarray) -> tuple[Part, np.ndarray]:
    """The records of these rows' subjects up to their last span, with one added at each stop; and those ones' rows."""
    records, subject = model.records, subjects_of(model.table).codes[rows]
    new = insertion_of(model, subject, stop)
    end = np.zeros(records.subject.max() + 1, dtype=int)
    np.maximum.at(end, subject, new.before)
    own = np.flatnonzero(np.arange(len(records)) < end[records.subject])
    time = np.append(stop, records.time[own])
    order = np.lexsort((time, np.append(new.before - 0.5, own), np.append(subject, records.subject[own])))
    source = np.append(new.copied, records.row[own])[order]
    return with_added_records(model, source, time[order], order < len(rows)), np.argsort(order)[: len(rows)]
