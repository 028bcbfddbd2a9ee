"""A simulation study's figures."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clinfit.engine.model.labels import Labels
from clinfit.pages import style
from clinfit.population.study.findings import StudyFindings
from clinfit.population.study.ranks import RankTest
from clinfit.population.study.replicates import RANK_DRAWS, Replicate
from clinfit.support.errors import ClinfitError

_ACROSS = 4
_PANEL_HEIGHT = 1.7
MOST_PANELS = 40
_MOST_POINTS = 500
_LONGEST_TITLE = 22  # letters
BAND = 0.95


@contextmanager
def _panels(findings: StudyFindings, labels: Labels) -> Iterator[tuple[Figure, dict[str, Axes]]]:
    """A figure with a panel for each parameter."""
    if not (names := list(findings.parameters)[:MOST_PANELS]):
        raise ClinfitError("No fit converged, so there is nothing to plot.")
    down, across = math.ceil(len(names) / _ACROSS), min(_ACROSS, len(names))
    with style.figure(height=0.4 + _PANEL_HEIGHT * down) as figure:
        titles = [labels.brief(name, _LONGEST_TITLE) for name in names]
        yield figure, {name: figure.add_subplot(down, across, k + 1, title=titles[k]) for k, name in enumerate(names)}


def rank_figure(findings: StudyFindings, labels: Labels) -> Figure:
    with _panels(findings, labels) as (figure, panels):
        test = RankTest(findings.converged, RANK_DRAWS + 1)
        lower, upper = test.band(BAND)
        for name, axes in panels.items():
            row = findings.parameters[name]
            assert row.ranks is not None and row.rank_p is not None
            excess = np.cumsum(row.ranks)[:-1] / test.count - test.shares
            axes.fill_between(test.shares, lower - test.shares, upper - test.shares, color=style.LIGHT, linewidth=0)
            axes.plot(test.shares, excess, color=style.RED if row.rank_p < 1 - BAND else style.BLUE)
            axes.set_xticks([0, 0.5, 1])
        figure.supxlabel("Rank of the truth among the draws, as a share", fontsize="medium")
        figure.supylabel("Excess share", fontsize="medium")
    return figure


def error_figure(findings: StudyFindings, outcomes: list[Replicate], labels: Labels) -> Figure:
    """A histogram around a truth that is given, and a scatter against one that is drawn."""
    with _panels(findings, labels) as (figure, panels):
        for name, axes in panels.items():
            rows = [outcome.parameters[name] for outcome in outcomes if outcome.converged]
            points = np.array([(row.truth, row.estimate) for row in rows], float)
            points = points[np.isfinite(points[:, 1])]
            if (truth := findings.parameters[name].truth) is None:
                axes.plot(*points[:_MOST_POINTS].T, ".", markersize=2, alpha=0.6)
                ends = np.quantile(points[:_MOST_POINTS, 0], [0, 1])
                axes.plot(ends, ends, color=style.INK, linewidth=0.8)
                axes.set(xlabel="truth", ylabel="estimate")
            else:
                axes.hist(points[:, 1], bins=20, color=style.SKY)
                axes.axvline(truth, color=style.INK)
                axes.set(xlabel="estimate", yticks=[])
            axes.locator_params(axis="x", nbins=3)
    return figure
