"""Some people's chances of staying free of a set of competing events, and of each event, as time passes."""

from dataclasses import dataclass

import numpy as np

from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.risk_windows import claimed_rows, subjects_at_risk
from clinfit.engine.model.responses import Response
from clinfit.language import data_values
from clinfit.population.fitted.spans import Spans, event_lines, follow_up_of

_STEPS = 60  # of two kinds; within one, competing causes are taken to keep their proportions
_EARLIEST = 1e-6  # of the latest time


@dataclass(frozen=True)
class People:
    """Each row's covariates hold for its `person` from `start` until that person's next row."""

    row: np.ndarray
    person: np.ndarray  # from 0, in order
    start: np.ndarray

    @classmethod
    def of(cls, model: Model, line: Response) -> "People":
        follow_up, subject = follow_up_of(line), subjects_at_risk(model)
        is_own = claimed_rows(model, follow_up)
        start = np.zeros(len(is_own)) if follow_up.start is None else data_values([follow_up.start], model.table)[0]
        if follow_up.is_along_records:  # a regimen needs no row for its end
            assert subject is not None
            is_claimed = np.any([claimed_rows(model, follow_up_of(each)) for each in event_lines(model)], axis=0)
            is_own |= np.bincount(subject, is_claimed)[subject] == 0
            rows = np.flatnonzero(np.isin(subject, subject[is_own]))
            earliest = np.full(subject.max() + 1, np.nan)
            np.fmin.at(earliest, subject[is_own], start[is_own])
            rows = rows[np.unique(subject[rows], return_index=True)[1]]
            return cls(rows, np.arange(len(rows)), np.nan_to_num(earliest[subject[rows]]))
        rows = np.flatnonzero(is_own & ~np.isnan(start))
        if not follow_up.links_rows or subject is None:
            return cls(rows, np.arange(len(rows)), start[rows])
        rows = rows[np.lexsort((start[rows], subject[rows]))]
        return cls(rows, np.unique(subject[rows], return_inverse=True)[1], start[rows])

    @property
    def first_rows(self) -> np.ndarray:
        return self.row[np.diff(self.person, prepend=-1) != 0]

    def take(self, chosen: np.ndarray) -> "People":
        kept = np.isin(self.person, chosen)
        return People(self.row[kept], np.unique(self.person[kept], return_inverse=True)[1], self.start[kept])


class RiskPaths:
    def __init__(self, model: Model, lines: list[Response], people: People, times: np.ndarray, given: float) -> None:
        last = max(times.max(), given)
        fine = [*np.linspace(0, last, _STEPS), *np.geomspace(_EARLIEST * last, last, _STEPS)] if len(lines) > 1 else []
        edges = np.unique([0, given, *times, *fine])
        self._given, self._times = np.searchsorted(edges, given), np.searchsorted(edges, np.maximum(times, given))
        is_first = np.diff(people.person, prepend=-1) != 0
        ends = np.where(np.roll(is_first, -1), np.inf, np.roll(people.start, -1))
        low, high = np.maximum(people.start[:, None], edges[:-1]), np.minimum(ends[:, None], edges[1:])
        place, step = np.nonzero((high > low) | (is_first[:, None] & (edges[:-1] == 0)))
        spans = (people.row[place], low[place, step], np.maximum(low, high)[place, step])
        self._values = [Spans(model, line, *spans).cumulative for line in lines]
        self._shape = (people.person[-1] + 1, len(edges))
        self._cells, self._first = np.unique(people.person[place] * len(edges) + step + 1, return_index=True)
        self.size = self._values[0].pointwise.shape[1]

    def over(self, parameters: np.ndarray, effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By draw and person: the chance of being free of events at `given`, and the chances of that and an outcome.

        Those go by outcome and time too. The first outcome is still to be free, and any others are each line's event.
        """
        hazards = np.zeros((len(self._values), len(parameters), np.prod(self._shape)))
        for own, values in zip(hazards, self._values, strict=True):
            own[:, self._cells] = np.add.reduceat(values.over(parameters, effects), self._first, axis=1)
        hazards = hazards.reshape(*hazards.shape[:2], *self._shape)
        total = hazards.sum(axis=0)
        free = np.exp(-np.cumsum(total, axis=-1))
        outcomes = [free[..., self._times]]
        for own in hazards if len(hazards) > 1 else []:
            risk = np.cumsum(np.roll(free, 1, axis=-1) * -np.expm1(-total) * own / (total + 1e-300), axis=-1)
            outcomes.append(risk[..., self._times] - risk[..., [self._given]])
        return free[..., self._given, None, None], np.stack(outcomes, axis=2)
