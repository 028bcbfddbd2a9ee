"""The forest plot of the covariates' effects on exposure."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from clinfit.pages import style
from clinfit.population.check.findings import Topic
from clinfit.population.check.plots import canvas
from clinfit.population.check.plots.base import Captioned, PlotGroup, in_report
from clinfit.population.exposure.covariate_effects import CovariateEffect, covariate_effects
from clinfit.support.errors import ClinfitError

_TITLES = {"auc": "AUC", "cmax": "Peak", "auc_ss": "AUC at steady state", "cmax_ss": "Peak at steady state"}
_EQUIVALENT = (0.8, 1.25)
_ONE_LINE = 20  # characters of a covariate and its value


class ForestPlots(PlotGroup):
    def forest(self, response: str | int | None = None) -> Figure:
        """Each covariate's effect on the typical subject's area and peak. `response` is as for `exposure`."""
        effects = covariate_effects(self._fitted, response, self._examination.threads)
        labels = list(map(self._row_title, effects))
        with style.figure(height=1.1 + 0.38 * len(effects)) as figure:
            for axes, metric in zip(figure.subplots(1, 2, sharex=True, sharey=True), effects[0].ratios, strict=True):
                rows = [each.ratios[metric] for each in effects]
                centre, lower, upper = np.array([[row.centre, row.lower, row.upper] for row in rows], float).T
                axes.axvspan(*_EQUIVALENT, color=style.LIGHT, alpha=0.6, lw=0)
                axes.axvline(1, color=style.GREY, linewidth=0.8, linestyle="--")
                axes.hlines(range(len(rows)), lower, upper, color=style.BLUE)
                axes.plot(centre, range(len(rows)), "o", color=style.BLUE)
                axes.set(xscale="log", title=_TITLES[metric], xlabel="Ratio to the typical subject")
            low, high = axes.get_xlim()
            ticks = (1, 1.25, 1.5, 2, 3, 4, 5, 6.7, 8) if high / low < 5 else (1, 2, 5) if high / low < 200 else (1,)
            axes.xaxis.set(major_locator=LogLocator(subs=ticks), minor_formatter=NullFormatter())
            axes.xaxis.set_major_formatter("{x:g}")
            axes.set_yticks(range(len(labels)), labels)
            axes.set_ylim(len(labels) - 0.5, -0.5)
        return figure

    def _row_title(self, effect: CovariateEffect) -> str:
        typical = f"{effect.typical:g}" if isinstance(effect.typical, float) else str(effect.typical)
        against = self._labels.level(effect.covariate, typical)
        name, _, value = self._labels.setting(effect.covariate, effect.value).rpartition(" = ")
        gap = " " if len(name) + len(value) < _ONE_LINE else "\n"
        return f"{canvas.short(name)}{gap}{value} (against {against})"

    @in_report(Topic.CONDITIONAL)
    def _forest_in_report(self) -> Captioned:
        if not self._model.has_records:
            return
        try:
            figure = self.forest()
        except ClinfitError:  # no covariate, or a curve that has no exposure
            return
        yield (
            figure,
            "How each covariate alone changes the typical subject's exposure: a number at its 5th and 95th "
            "percentiles, and each other category. The band runs from 0.8 to 1.25.",
        )
