"""The picture that suits a pair of variables: a scatter plot, a mosaic, box plots or Kaplan-Meier curves."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clinfit.pages import style
from clinfit.risk.formatting import fixed, p_value
from clinfit.risk.outcomes.event_times import EventTimes
from clinfit.risk.patients.association import cross_table
from clinfit.risk.patients.variables import PatientVariable, Variables
from clinfit.risk.plotting import grid_height, in_percent, panels
from clinfit.risk.screening.baseline import Baseline
from clinfit.support.errors import ClinfitError, did_you_mean
from clinfit.support.keywords import Public

MOST_POINTS = 2000
MOST_OUTLIERS = 100
LONGEST_LABEL = 16
LETTERS_ACROSS = 28  # the width of a panel
MOST_CURVES = 6
_FEWEST_AT_RISK = 5
_GAP = 0.02
_NARROWEST = 0.1  # the room that a rare category gets for its label


@dataclass(frozen=True)
class ScreeningPlots(Public):
    findings: Baseline
    outcome: PatientVariable | EventTimes
    variables: Variables

    def variable(self, name: str) -> Figure:
        with style.figure(4.5, 3.5) as figure:
            self._draw(figure.subplots(), name)
        return figure

    def all(self, names: Sequence[str] | None = None) -> Figure:
        names = names or list(self.variables)
        with style.figure(height=grid_height(len(names))) as figure:
            for axes, name in zip(panels(figure, len(names)), names, strict=True):
                self._draw(axes, name)
        return figure

    def _draw(self, axes: Axes, name: str) -> None:
        if name not in self.variables:
            raise ClinfitError(f"`{name}` was not screened.{did_you_mean(name, self.variables)}")
        variable, outcome, found = self.variables[name], self.outcome, self.findings.variables[name]
        p = p_value(found.p)
        rho = f" {fixed(found.statistic, 2)}" if found.test == "Spearman" else ""
        axes.set_title(f"{found.test.partition(' (')[0]}{rho}, p {p if p.startswith('<') else '= ' + p}", fontsize=9)
        if not found.overall.rows:
            axes.set(xticks=[], yticks=[], xlabel=name)
        elif isinstance(outcome, EventTimes):
            _incidence(axes, variable, outcome)
        elif variable.is_categorical and outcome.is_categorical:
            _mosaic(axes, variable, outcome)
        elif variable.is_categorical or outcome.is_categorical:
            _boxes(axes, *((variable, outcome) if variable.is_categorical else (outcome, variable)))
        else:
            _scatter(axes, variable, outcome)


def _thinned(values: np.ndarray, most: int) -> np.ndarray:
    return values[np.linspace(0, len(values) - 1, min(len(values), most)).astype(int)]


def _incidence(axes: Axes, variable: PatientVariable, outcome: EventTimes) -> None:
    """A curve for each of the commonest categories, or for each third of a number."""
    if variable.is_categorical:
        groups = {label[:LONGEST_LABEL]: variable.codes == code for code, label in enumerate(variable.labels)}
    else:
        cuts = np.unique(np.nanquantile(variable.values, (1 / 3, 2 / 3), method="lower"))
        labels = [*(f"up to {cut:.4g}" for cut in cuts), f"over {cuts[-1]:.4g}"]
        thirds = np.where(variable.missing, -1, np.searchsorted(cuts, variable.values))
        groups = {label: thirds == code for code, label in enumerate(labels)}
    commonest = sorted(groups, key=lambda label: -groups[label].sum())[:MOST_CURVES]
    for label, rows in ((label, rows) for label, rows in groups.items() if label in commonest and rows.any()):
        table = outcome.life_table(rows.astype(float))
        shown = _thinned(np.flatnonzero(table.at_risk >= min(_FEWEST_AT_RISK, rows.sum())), MOST_POINTS // MOST_CURVES)
        axes.step([0, *outcome.times[shown]], [0, *table.incidence[shown]], where="post", linewidth=1.2, label=label)
    axes.set(xlabel="Time", ylabel="Had the event", xlim=(0, None), ylim=(0, None))
    in_percent(axes.yaxis)
    axes.legend(title=variable.name, fontsize=7, title_fontsize=8, loc="upper left", handlelength=1)


def _scatter(axes: Axes, x: PatientVariable, y: PatientVariable) -> None:
    known = np.flatnonzero(~(x.missing | y.missing))
    rows = _thinned(known, MOST_POINTS)
    axes.plot(x.values[rows], y.values[rows], ".", alpha=0.5, markersize=6, markeredgewidth=0)
    shown = f" ({len(rows):,} of {len(known):,} shown)" if len(rows) < len(known) else ""
    axes.set(xlabel=x.name + shown, ylabel=y.name)


def _boxes(axes: Axes, groups: PatientVariable, measured: PatientVariable) -> None:
    values = [measured.values[(groups.codes == code) & ~measured.missing] for code in range(len(groups.labels))]
    drawn = axes.boxplot(
        values,
        widths=0.6,
        patch_artist=True,
        boxprops={"facecolor": style.LIGHT, "edgecolor": style.GREY},
        medianprops={"color": style.BLUE, "linewidth": 2},
        flierprops={"marker": ".", "markeredgewidth": 0, "markerfacecolor": style.GREY},
    )
    for points in drawn["fliers"]:
        outliers = _thinned(np.unique(points.get_ydata()), MOST_OUTLIERS)
        points.set_data(np.asarray(points.get_xdata())[: len(outliers)], outliers)
    _label(axes, np.arange(len(values)) + 1.0, groups.labels)
    axes.set(xlabel=groups.name, ylabel=measured.name)


def _mosaic(axes: Axes, x: PatientVariable, y: PatientVariable) -> None:
    table = cross_table(x, y)
    present = np.flatnonzero(table.any(axis=1))
    widths, shares = table[present].sum(axis=1) / table.sum(), table[present] / table[present].sum(axis=1)[:, None]
    places = np.maximum(widths, _NARROWEST) + _GAP
    middles = np.cumsum(places) - places / 2
    count = len(y.labels)
    colours = [style.LIGHT, style.RED] if count == 2 else colormaps["viridis"](np.linspace(0.1, 0.95, count))
    bottom = np.zeros(len(present))
    for code in reversed(range(count)):  # the event lies at the foot, where the axis reads as its rate
        axes.bar(middles, shares[:, code], widths, bottom, color=colours[code], label=y.labels[code][:LONGEST_LABEL])
        bottom = bottom + shares[:, code]
    _label(axes, middles, [x.labels[code] for code in present])
    axes.set(xlabel=x.name, ylabel=f"{y.name} = {y.labels[1]}" if count == 2 else y.name, ylim=(0, 1))
    in_percent(axes.yaxis)
    if count > 2:
        axes.legend(fontsize=7, loc="upper left", bbox_to_anchor=(1, 1), handlelength=1, borderaxespad=0, reverse=True)


def _label(axes: Axes, places: np.ndarray, labels: Sequence[str]) -> None:
    """Labels stand upright where they would run into each other."""
    short = [label if len(label) <= LONGEST_LABEL else label[: LONGEST_LABEL - 1] + "…" for label in labels]
    room = np.diff(places) / np.ptp(axes.get_xlim()) * LETTERS_ACROSS
    lengths = np.array([len(label) + 1 for label in short])
    is_crowded = bool(((lengths[1:] + lengths[:-1]) / 2 > room).any())
    axes.set_xticks(places, short, rotation=90 if is_crowded else 0, fontsize=7 if is_crowded else 9)
