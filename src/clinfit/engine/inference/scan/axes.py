"""The values of the columns and clocks along which locations and periods lie."""

import math
from functools import cache

import numpy as np

from clinfit.engine.kinetics.system import TIME
from clinfit.engine.model.model import Model
from clinfit.graph import Node, evaluate, symbol
from clinfit.language.expressions import cell_reader, data_values

SINCE_DOSE = symbol("time", "since a dose")

_MOST_CYCLES = 8192  # over the whole range


def is_on_axis(leaf: Node) -> bool:
    return leaf.detail[0] in ("column", "level", "time")


class Axes:
    def __init__(self, model: Model) -> None:
        self.model, self._cells = model, cache(cell_reader(model.table))
        self._places = {parameter.symbol: place for place, parameter in enumerate(model.free)}

    def by_row(self, node: Node, values: np.ndarray | None = None) -> np.ndarray:
        """A node on every row, given the parameters by row if it has any. Effects are 0."""

        def value_of(leaf: Node) -> np.ndarray:
            if values is not None and leaf in self._places:
                return values[:, self._places[leaf]]
            if leaf.detail[0] in ("effect", "event"):
                return np.zeros(1)
            return self._clock(leaf) if leaf.detail[0] == "time" else self._cells(leaf)

        return np.broadcast_to(evaluate([node], value_of)[0], len(self.model.table))

    def distinct(self, node: Node) -> np.ndarray:
        values = self.by_row(node)
        return np.unique(values[np.isfinite(values)])

    @staticmethod
    def highest_frequency(points: np.ndarray) -> float:
        """Nyquist's frequency for these distinct points, going by the closer ones if they are uneven."""
        spacing = max(np.quantile(np.diff(points), 0.1), np.ptp(points) / (2 * _MOST_CYCLES))
        return math.pi / float(spacing)

    def _clock(self, leaf: Node) -> np.ndarray:
        model = self.model
        if model.single_dose_time is not None:
            times = data_values([model.single_dose_time], model.table)[0]
        else:
            records, times = model.records, np.full(len(model.table), np.nan)
            dosed_at = np.maximum.accumulate(np.where(records.is_dose, np.arange(len(records)), 0))
            is_dosed = records.is_dose[dosed_at] & (records.subject[dosed_at] == records.subject)
            since = np.where(is_dosed, records.time - records.time[dosed_at], np.nan)
            times[records.row] = records.time if leaf is TIME else since
        if leaf is TIME or not (times > 0).any():
            return times
        return np.where(times <= np.median(times[times > 0]), times, np.nan)  # a delay shows in the early samples
