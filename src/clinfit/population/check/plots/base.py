"""What every group of a fit's plots builds on, and how a plot takes its place in the report."""

from collections.abc import Callable, Iterator
from typing import Any

from matplotlib.figure import Figure

from clinfit.population.check.examination import Examination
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
        self._model = examination.model

    @property
    def _data(self) -> Measurements:
        return self._examination.data


def as_list(names: Names) -> list[str] | None:
    """Text is one name, since a name such as `cor(a,b|ID)` may hold a comma."""
    return None if names is None else [names] if isinstance(names, str) else list(names)
