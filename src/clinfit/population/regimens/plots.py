"""Regimens' curves over time, their measures, and the share within the target by dose."""

import math
from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from clinfit.pages import style
from clinfit.population.regimens.simulation import Simulation
from clinfit.population.regimens.summaries import ALL_TARGETS, percentile_name
from clinfit.population.regimens.wording import Wording
from clinfit.support.errors import ClinfitError
from clinfit.support.text import listed
from clinfit.tables.factors import fold

_MOST_PANELS = 24
_COLOURS = (style.BLUE, style.RED, style.ORANGE, style.PURPLE, style.SKY, style.GREY)  # green is the target's
_UNBOUNDED = "No upper limit"
_WIDE_NUMBER = 10_000  # the usual number of such ticks would run together
_LEVELS = ("trough", "peak", "nadir", "average")


class RegimenPlots:
    """Each method returns a Matplotlib figure: of all patients, or of the subgroups of one of the `by` columns."""

    def __init__(self, simulation: Simulation) -> None:
        self._simulation, self._options, self._words = simulation, simulation.options, Wording(simulation)

    def _groups(self, by: str | None, with_all: bool = False) -> list[tuple[int, str, dict[str, Any]]]:
        """Each subgroup's place, words and look."""
        groups = self._simulation.patients.groups
        places = [place for place, group in enumerate(groups) if fold(group.by or "") == fold(by or "")]
        if not places:
            known = listed(dict.fromkeys(group.by for group in groups if group.by)) or "none"
            raise ClinfitError(f"There are no subgroups by `{by}`. Those simulated are by {known}.")
        looks = cycle({"color": colour, "linestyle": line} for line in ("-", "--") for colour in _COLOURS)
        everyone = [(0, groups[0].words, {"color": style.INK})] if by and with_all else []
        return [*everyone, *((place, groups[place].words, next(looks)) for place in places)]

    def bands(self, by: str | None = None) -> Figure:
        """The median curve and the outer percentiles, in a panel for each regimen."""
        simulation, words, options, groups = self._simulation, self._words, self._options, self._groups(by)
        regimens, middle = options.regimens[:_MOST_PANELS], options.shown_percentiles.index(50)
        with style.figure(height=_height(len(regimens))) as figure:
            top = _edge(simulation.bands[: len(regimens), [place for place, _, _ in groups]])
            for number, axes in enumerate(_panels(figure, len(regimens))):
                times = simulation.outcomes.times[number]
                for place, name, look in groups:
                    band = simulation.bands[number, place]
                    axes.plot(times, band[middle], label=name if by else "Median", **look)
                    shade = {"color": look["color"], "alpha": 0.1 if by else 0.2, "label": "" if by else words.range}
                    axes.fill_between(times, band[0], np.minimum(band[-1], top), linewidth=0, **shade)
                    if np.isinf(band[-1]).any():
                        axes.plot(times[[0, -1]].mean(), top, "^", color=look["color"], label=_UNBOUNDED)
                self._mark_levels(axes)
                axes.set(title=words.regimen(regimens[number]), xmargin=0.01)
                axes.title.set_fontsize(9)
            if axes.get_ylim()[0] < 0 <= np.nanmin(simulation.bands, initial=0):
                axes.set_ylim(bottom=0)
            origin = "a dose at steady state" if options.dose_count is None else "the first dose"
            figure.supylabel(str(words.response), fontsize=9)
            for each in figure.axes[-min(len(regimens), _columns(len(regimens))) :]:
                each.set_xlabel(f"Time after {origin}" + (f" ({words.time.unit})" if words.time.unit else ""))
            _legend(figure)
        return figure

    def _mark_levels(self, axes: Axes) -> None:
        for target in self._options.targets:
            if target.measure in _LEVELS:
                for end in filter(math.isfinite, (target.low, target.high)):
                    axes.axhline(end, color=style.GREEN, linewidth=1, label=f"Target: {self._words.target(target)}")
        if (threshold := self._options.threshold) is not None:
            label = f"Threshold: {self._words.response.amount(threshold)}"
            axes.axhline(threshold, color=style.INK, linewidth=1, linestyle=":", label=label)

    def measures(self, by: str | None = None) -> Figure:
        """Each regimen's median and outer percentiles, in a panel for each measure."""
        words, regimens, groups = self._words, self._options.regimens, self._groups(by, with_all=True)
        shown = words.shown
        columns, targets = _columns(len(shown)), {target.measure: target for target in self._options.targets}
        height = math.ceil(len(shown) / columns) * (0.7 + len(regimens) * (0.16 + 0.09 * len(groups)))
        with style.figure(height=height + (0.5 if by else 0)) as figure:
            for measure, axes in zip(shown, _panels(figure, len(shown)), strict=True):
                ranges = np.array([self._ranges(measure, place) for place, _, _ in groups])
                edge = _edge(ranges)
                for order, ((_, name, look), (low, median, high)) in enumerate(zip(groups, ranges, strict=True)):
                    heights = np.arange(len(regimens)) + 0.75 * (order - (len(groups) - 1) / 2) / len(groups)
                    axes.hlines(heights, low, np.minimum(high, edge), linewidth=1.4, **look)
                    axes.plot(median, heights, "o", color=look["color"], label=name if by else "")
                    if len(open_ended := heights[np.isinf(high)]):
                        axes.plot([edge] * len(open_ended), open_ended, ">", color=look["color"], label=_UNBOUNDED)
                axes.locator_params(axis="x", nbins=3 if edge >= _WIDE_NUMBER else "auto")
                if target := targets.get(measure):
                    _shade(axes, target.low, target.high)
                axes.set_yticks(range(len(regimens)), list(map(words.regimen, regimens)))
                axes.set(xlabel=words.measure(measure).shortened(32), ylim=(len(regimens) - 0.5, -0.5))
                axes.grid(axis="x")
            _legend(figure)
        return figure

    def _ranges(self, measure: str, group: int) -> list[list[float]]:
        """The lowest percentile, the median and the highest, each by regimen."""
        names = list(map(percentile_name, self._options.shown_percentiles))
        rows = [summaries[group].measures[measure] for summaries in self._simulation.summaries]
        return [[row[name].estimate for row in rows] for name in (names[0], "median", names[-1])]

    def attainment(self, by: str | None = None) -> Figure:
        """The share within the target by dose, in a panel for each interval and loading dose."""
        if not self._options.targets:
            raise ClinfitError("There is no target to attain. Give one, as in target='trough=10:20'.")
        words, regimens, groups = self._words, self._options.regimens, self._groups(by, with_all=True)
        schedules = list(dict.fromkeys((each.interval, each.loading) for each in regimens))
        with style.figure(height=max(_height(len(schedules)), 3.2)) as figure:
            for (interval, loading), axes in zip(schedules, _panels(figure, len(schedules)), strict=True):
                own = [k for k, each in enumerate(regimens) if (each.interval, each.loading) == (interval, loading)]
                own.sort(key=lambda number: regimens[number].dose)
                doses = np.array([regimens[number].dose for number in own])
                for order, (place, name, look) in enumerate(groups):
                    shares = [self._simulation.summaries[k][place].targets[ALL_TARGETS]["within"] for k in own]
                    apart = doses + 0.012 * np.ptp(doses) * (order - (len(groups) - 1) / 2)
                    axes.plot(apart, [each.estimate for each in shares], marker="o", label=name if by else "", **look)
                    lower, upper = np.array([(each.lower, each.upper) for each in shares], dtype=float).T
                    axes.vlines(apart, lower, upper, color=look["color"], linewidth=1)
                first = "" if loading is None else f"{words.amount(loading)}, then "
                title = first + words.schedule(interval)
                axes.set(title=title[0].upper() + title[1:], xlabel=str(words.dose), ylim=(-0.02, 1.02))
                axes.yaxis.set_major_formatter(PercentFormatter(1))
                axes.grid(axis="y")
                if len(doses) <= 6:
                    axes.set_xticks(doses, [f"{dose:g}" for dose in doses])
            figure.supylabel("Patients within the target", fontsize=9)
            _legend(figure)
        return figure


def _edge(values: np.ndarray) -> float:
    """A little beyond all that is finite, where a range with no upper end is cut."""
    return 1.15 * float(values[np.isfinite(values)].max(initial=0))


def _columns(panels: int) -> int:
    return 2 if panels == 4 else min(panels, 3)


def _height(panels: int) -> float:
    return 0.9 + 2.0 * math.ceil(panels / _columns(panels))


def _panels(figure: Figure, count: int) -> Iterator[Axes]:
    """Panels that share their vertical axis."""
    columns = _columns(count)
    grid = figure.subplots(math.ceil(count / columns), columns, sharey=True, squeeze=False).ravel()
    for spare in grid[count:]:
        spare.remove()
    return iter(grid[:count])


def _shade(axes: Axes, low: float, high: float) -> None:
    """A target's range. An open side runs to the edge of the panel."""
    axes.update_datalim([(end, 0) for end in (low, high) if math.isfinite(end)], updatey=False)
    axes.autoscale_view()
    left, right = axes.get_xlim()
    axes.axvspan(max(low, left), min(high, right), color=style.GREEN, alpha=0.15, linewidth=0, zorder=0)
    axes.set_xlim(left, right)


def _legend(figure: Figure) -> None:
    entries = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
    if distinct := {name: handle for own in entries for handle, name in own}:
        columns = 2 if max(map(len, distinct)) > 34 else 3
        figure.legend(distinct.values(), distinct, loc="outside lower center", ncols=columns)
