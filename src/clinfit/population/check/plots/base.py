"""What every group of a fit's plots builds on, and how a plot takes its place in the report."""

from collections.abc import Callable, Iterator
from typing import Any

from matplotlib.figure import Figure

from clinfit.language.units import Label
from clinfit.population.check.examination import AFTER_DOSE, PREDICTION, Examination
from clinfit.population.check.findings import Topic
from clinfit.population.check.measurements import Measurements
from clinfit.support.keywords import Public
from clinfit.support.options import Names

MOST_PANELS = 12

Captioned = Iterator[tuple[Figure, str]]
Illustrator = Callable[[Any], Captioned]

IN_REPORT: list[tuple[Topic, Illustrator]] = []


def in_report(topic: Topic) -> Callable[[Illustrator], Illustrator]:
    """Mark a method that yields figures and their captions, for the report to show under this heading."""

    def register(method: Illustrator) -> Illustrator:
        IN_REPORT.append((topic, method))
        return method

    return register


class PlotGroup(Public):
    def __init__(self, examination: Examination) -> None:
        self._examination, self._fitted = examination, examination.fitted
        self._model, self._labels = examination.model, examination.fitted.labels
        self._concerns: list[str] = []  # misfits that only a plot of the report looks for; its banner names them

    @property
    def _data(self) -> Measurements:
        return self._examination.data

    def _response_label(self, response: int) -> Label:
        return self._labels.response(self._data.model.responses[response])

    def _axis_label(self, name: str, response: int | None = None) -> Label:
        """Of a column, AFTER_DOSE, or the PREDICTION of one response or of all."""
        if name in self._model.table.names or name not in (AFTER_DOSE, PREDICTION):
            return self._labels.column(name)
        if name == AFTER_DOSE:
            return Label(name, self._labels.time.unit)
        shown = range(len(self._data.labels)) if response is None else [response]
        units = {self._response_label(each).unit for each in shown}
        return Label(name, units.pop() if len(units) == 1 else "")


def as_list(names: Names) -> list[str] | None:
    """Text is one name, since a name such as `cor(a,b|ID)` may hold a comma."""
    return None if names is None else [names] if isinstance(names, str) else list(names)
