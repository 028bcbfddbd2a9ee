"""The plot of the visual predictive check."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clinfit.language.units import Label
from clinfit.pages import style
from clinfit.population.check.bins import Bins, bin_numbers
from clinfit.population.check.examination import AFTER_DOSE, PREDICTION, Examination
from clinfit.population.check.findings import Topic
from clinfit.population.check.options import check_replicates
from clinfit.population.check.plots import canvas
from clinfit.population.check.plots.base import Captioned, PlotGroup, in_report
from clinfit.population.check.vpc import PERCENTILES, RARE_P, Misses, Panel

_FAR_BEYOND = 10  # times the data's range; a band that wide gets an axis that is logarithmic away from the data


class PredictivePlots(PlotGroup):
    def vpc(
        self,
        x: str | None = None,
        *,
        corrected: bool = False,
        by: str | None = None,
        bins: Bins = None,
        percentiles: Sequence[float] = PERCENTILES,
        level: float = 0.95,
        log: bool = False,
        replicates: int | None = None,
    ) -> Figure:
        """The visual predictive check; `corrected` makes it prediction-corrected. `bins` is a count or the edges."""
        examination = self._examination
        if replicates is not None:
            check_replicates("replicates", replicates)
            examination = Examination(self._fitted, replicates, examination.seed, examination.threads)
        return self._vpc_of(examination.panels(x, corrected, by, bins, percentiles, level), x, corrected, log)

    def _vpc_of(self, panels: list[Panel], x: str | None, corrected: bool, log: bool) -> Figure:
        shown = [
            (panel, is_share)
            for panel in panels
            for is_share in (False, True)
            if "censored" in panel.names or not is_share
        ]
        height = 3.2 if len(shown) == 1 else 2.4
        xlabel = str(self._axis_label(self._examination.axis(x)[0]))
        with canvas.panels(len(shown), 2, height, xlabel=xlabel, has_legend=True, gaps=(0.8, 0.6)) as (figure, every):
            for axes, (panel, is_share) in zip(every, shown, strict=True):
                lines = [line for line, name in enumerate(panel.names) if (name == "censored") == is_share]
                if not is_share and "mean" not in panel.names:
                    canvas.observations(axes, panel.x, panel.y, panel.side, style.GREY, zorder=1.5)
                for line in lines:
                    _statistic(axes, panel, line, is_central=len(lines) % 2 == 1 and line == lines[len(lines) // 2])
                label = self._response_label(panel.response)
                name = f"mean of {label.name}" if "mean" in panel.names else label.name
                label = Label(canvas.short(name, 28) + (", corrected" if corrected else ""), label.unit)
                axes.set_ylabel("share censored" if is_share else str(label))
                canvas.title(axes, panel.stratum)
                if not is_share:
                    _scale(axes, [other for other in panels if other.response == panel.response], lines, log)
        return figure

    @in_report(Topic.PREDICTIVE)
    def _vpc_in_report(self) -> Captioned:
        if not self._examination.has_residuals:
            return
        examination, log = self._examination, self._data.spans_decades() and not self._fitted.prior_only
        source, aim = "the fit", "If the model is right, each dark line stays inside its band at about 19 points in 20."
        if self._fitted.prior_only:
            source = "the priors"
            aim = "The bands should hold the data with room to spare, and little that is impossible."
        caption = (
            f"The study was simulated {examination.count:,} times from {source}. Dark lines follow the real study in "
            f"bins of nearby observations, and each band holds the same statistic in 95% of the simulations. {aim}"
        )
        yield self.vpc(log=log), caption
        if _predictions_differ(examination):
            span = np.ptp(examination.axis(None)[1])
            has_repeats = self._model.has_records and 2 * examination.axis(AFTER_DOSE)[1].max() < span
            axis = AFTER_DOSE if has_repeats else None
            corrected = examination.panels(axis, corrected=True)
            misses = Misses.of(corrected)
            count = f"{misses.outside} of the {misses.statistics} statistics lie outside their bands"
            if misses.p < RARE_P <= Misses.of(examination.panels()).p:
                self._concerns.append(f"The prediction-corrected check finds a misfit: {count}.")
            caption = (
                "The same check, prediction-corrected: what doses and covariates explain within a bin is taken out. "
                f"Here {count}, and {misses.p:.1%} of the simulations have as many or more."
            )
            yield self._vpc_of(corrected, axis, True, log), caption


def _predictions_differ(examination: Examination) -> bool:
    """Whether, within bins of the axis, doses and covariates spread the predictions enough to blur a plain check."""
    data, pred = examination.data, examination.centre.pred
    is_first = data.cells.response == 0
    if examination.default_axis == PREDICTION or data.is_discrete.any() or examination.fitted.prior_only:
        return False
    numbers = bin_numbers(examination.axis(None)[1][is_first], since_dose=examination.since_dose(None)[is_first])
    ends = np.array([np.quantile(pred[is_first][numbers == each], [0.1, 0.9]) for each in np.unique(numbers)])
    return bool(np.mean((ends[:, 1] > 1.4 * np.abs(ends[:, 0]))[numbers]) > 0.5)


def _statistic(axes: Axes, panel: Panel, line: int, is_central: bool) -> None:
    colour = style.ORANGE if is_central else style.BLUE
    percentiles = [name for name in panel.names if name != "censored"]
    outer = f"{percentiles[0]} and {percentiles[-1]}"
    name = outer if not is_central else {"50%": "median", "censored": "share"}.get(panel.names[line], panel.names[line])
    has_it = np.isfinite(panel.observed[line])
    if not has_it.any():
        return
    centres, seen, is_outside = panel.centres[has_it], panel.observed[line, has_it], panel.is_outside[line, has_it]
    low, _, high = panel.simulated[:, line, has_it]
    if len(centres) > 1:
        axes.fill_between(centres, low, high, color=colour, alpha=0.28, linewidth=0, label=f"simulated {name}")
    else:
        axes.vlines(centres, low, high, color=colour, alpha=0.28, linewidth=20, label=f"simulated {name}")
    looks = {"linestyle": "-" if is_central else "--", "label": "the study" if is_central else None}
    axes.plot(centres, seen, marker=".", color=style.INK, linewidth=1.1, **looks)  # type: ignore[arg-type]
    if is_outside.any():
        axes.plot(centres[is_outside], seen[is_outside], "o", color=style.RED, ms=5, label="outside its band")


def _scale(axes: Axes, alike: list[Panel], lines: list[int], log: bool) -> None:
    """Give all of a response's strata the same vertical axis."""
    data = np.concatenate([each.observed[lines].ravel() if "mean" in each.names else each.y for each in alike])
    every = np.concatenate([data, *(each.simulated[:, lines].ravel() for each in alike)])
    low, high = every[np.isfinite(every)].min(), every[np.isfinite(every)].max()
    if log:
        canvas.log_axis(axes, "y", data, every)
    elif high - low > _FAR_BEYOND * np.ptp(data) > 0:
        axes.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(np.abs(data).max())), linscale=2)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.get_major_locator().set_params(numticks=9)  # type: ignore[call-arg]
    elif high > low:
        axes.set_ylim(low - 0.04 * (high - low), high + 0.04 * (high - low))
