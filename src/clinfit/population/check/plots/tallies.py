"""Plots of how often each category or count occurs."""

import numpy as np
from matplotlib.figure import Figure

from clinfit.pages import style
from clinfit.population.check.bins import ENOUGH_FOR_A_SHARE, Bins, bin_numbers
from clinfit.population.check.findings import Topic
from clinfit.population.check.plots import canvas
from clinfit.population.check.plots.base import MOST_PANELS, Captioned, PlotGroup, in_report
from clinfit.population.check.tallies import Tally, classes_of, counted_by_class, tallied_responses
from clinfit.support.errors import ClinfitError


class TallyPlots(PlotGroup):
    def rootogram(self, *, response: str | int | None = None) -> Figure:
        """How often each count or category occurs, beside the fit's simulations, on a square-root axis."""
        number = self._tallied(response)
        tally, xlabel = Tally.of(self._examination.replicates, number), str(self._response_label(number))
        numbers = [[each.observed, each.expected, each.lower, each.upper] for each in tally.classes]
        seen, expected, low, high = tally.observations * np.transpose(numbers)
        x, is_outside = np.arange(len(seen)), (seen < low - 1e-6) | (seen > high + 1e-6)
        with canvas.panels(1, 1, 2.8, xlabel=xlabel, has_legend=True) as (figure, [axes]):
            axes.bar(x, seen, color=style.GREY, alpha=0.45, label="the study")
            axes.vlines(x, low, high, color=style.BLUE, linewidth=2, label="95% of simulations")
            axes.plot(x, expected, "o", color=style.BLUE, markersize=4, label="expected")
            if is_outside.any():
                axes.plot(x[is_outside], seen[is_outside], "o", color=style.RED, ms=5, label="outside its band")
            axes.set_yscale("function", functions=(lambda y: np.sqrt(np.abs(y)), np.square))
            axes.set(ylabel="observations", ylim=(0, 1.08 * max(seen.max(), high.max())))
            canvas.categories(axes, [each.label for each in tally.classes])
        return figure

    def shares(self, x: str | None = None, *, bins: Bins = None, response: str | int | None = None) -> Figure:
        """Each category's share along `x`, in bins, with the band that holds 95% of the fit's simulations."""
        data, number, (axis, along) = self._data, self._tallied(response), self._examination.axis(x)
        is_own, groups = (data.cells.response == number) & np.isfinite(along), np.full(len(along), -1)
        since_dose = self._examination.since_dose(x)[is_own]
        groups[is_own] = bin_numbers(along[is_own], bins, since_dose, enough=ENOUGH_FOR_A_SHARE)
        centres = np.array([np.median(along[groups == group]) for group in range(groups.max() + 1)])
        counts = counted_by_class(self._examination.replicates, number, groups)
        shares = counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1)
        seen, (low, high) = shares[0].T, np.quantile(shares[1:], [0.025, 0.975], axis=0).swapaxes(1, 2)
        labels = classes_of(data, number)[1][:MOST_PANELS]
        columns = 2 if len(labels) in (2, 4) else 3
        xlabel = str(self._axis_label(axis, number))
        grid = canvas.panels(len(labels), columns, 1.5, xlabel=xlabel, ylabel="share", has_legend=True, gaps=(0.6, 0.6))
        with grid as (figure, every):
            for place, (axes, label) in enumerate(zip(every, labels, strict=True)):
                band = {"color": style.BLUE, "alpha": 0.28, "label": "95% of simulations"}
                if len(centres) > 1:
                    axes.fill_between(centres, low[place], high[place], linewidth=0, **band)  # type: ignore[arg-type]
                else:
                    axes.vlines(centres, low[place], high[place], linewidth=20, **band)  # type: ignore[arg-type]
                axes.plot(centres, seen[place], ".-", color=style.INK, linewidth=1.1, label="the study")
                if (is_outside := (seen[place] < low[place]) | (seen[place] > high[place])).any():
                    missed = centres[is_outside], seen[place][is_outside]
                    axes.plot(*missed, "o", color=style.RED, ms=5, label="outside its band")
                axes.set_ylim(bottom=0)
                canvas.title(axes, self._labels.setting(data.model.responses[number].column, label))
        return figure

    def _tallied(self, response: str | int | None) -> int:
        tallied = tallied_responses(self._examination)
        number = next(iter(tallied), -1) if response is None else self._data.response_number(response)
        if number not in tallied:
            raise ClinfitError("This plot is for a response that is a count, or ordered categories.")
        return number

    @in_report(Topic.PREDICTIVE)
    def _tallies_in_report(self) -> Captioned:
        for number in tallied_responses(self._examination):
            label = self._response_label(number).name
            if self._data.model.responses[number].law.distribution.categories:
                yield self.shares(response=number), f"Each category's share of {label} should stay inside its band."
            else:
                caption = f"How often {label} has each value. The top of each bar should lie within its blue line."
                yield self.rootogram(response=number), caption
