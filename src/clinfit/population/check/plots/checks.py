"""Plots of a fit's residuals, its group effects, and the influence of single observations and subjects."""

from statistics import NormalDist

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clinfit.engine.model.parameters import Effect
from clinfit.language.units import Label
from clinfit.pages import style
from clinfit.population.check.covariates import covariate_trends
from clinfit.population.check.examination import PREDICTION
from clinfit.population.check.findings import Topic
from clinfit.population.check.plots import canvas
from clinfit.population.check.plots.base import MOST_PANELS, Captioned, PlotGroup, as_list, in_report
from clinfit.population.check.psis import pareto_limit
from clinfit.population.fitted.curves import spread_evenly
from clinfit.population.fitted.kept_columns import remark_on_covariates
from clinfit.support.errors import ClinfitError
from clinfit.support.options import Names

_NAMED = 3
_WIDE_PANEL, _NARROW_PANEL, _PANEL_HEIGHT = 48, 32, 24  # in characters


class CheckPlots(PlotGroup):
    def residuals(self, x: str | None = None, *, response: str | int = 0) -> Figure:
        """NPDE and CWRES against `x` and the prediction, the size of individual residuals, and NPDE's quantiles."""
        examination = self._examination
        examination.require_data("A residual")
        number, centre = self._data.response_number(response), examination.centre
        is_own, wanted = self._data.cells.response == number, map(examination.axis, (x, PREDICTION))
        axes_shown = {self._axis_label(name, number): values for name, values in wanted}.items()
        kinds = {"NPDE": examination.npde, "CWRES" if self._model.groupings else "residual / sd": examination.cwres}
        shown = [(*axis, kind, y) for kind, y in kinds.items() for axis in axes_shown if np.isfinite(y[is_own]).any()]
        if np.isfinite(centre.iwres[is_own]).any():
            own = Label("individual prediction", self._response_label(number).unit)
            shown.append((own, centre.ipred, "|IWRES|", np.abs(centre.iwres)))
        with canvas.panels(len(shown) + 1, 2, 1.6, has_legend=True, gaps=(0.75, 0.6)) as (figure, every):
            for axes, (x_label, along, y_label, y) in zip(every, shown, strict=False):
                canvas.dots(axes, along[is_own], y[is_own])
                canvas.binned_means(axes, along[is_own], y[is_own])
                is_size = y_label.startswith("|")
                axes.axhline(np.nanmean(y[is_own]) if is_size else 0, color=style.INK, linewidth=0.9, label="expected")
                for height in [] if is_size else [-1.96, 1.96]:
                    axes.axhline(height, color=style.GREY, linewidth=0.7, linestyle=":", label="95% of points")
                axes.set(xlabel=x_label.shortened(_WIDE_PANEL), ylabel=y_label)
            _against_normal(every[-1], examination.npde[is_own])
        return figure

    @in_report(Topic.RESIDUALS)
    def _residuals_in_report(self) -> Captioned:
        if not self._examination.has_residuals:
            return
        caption = (
            "NPDE ranks each observation among its simulations, and should be standard normal everywhere. A trend in "
            "the mean points to the curve's shape, and a trend in the spread to the error model."
        )
        if self._data.side.any():
            caption += " CWRES leaves out censored values, which biases it near the limit."
        for response in range(0 if self._fitted.prior_only else len(self._data.labels)):
            yield self.residuals(response=response), f"Residuals of {self._response_label(response).name}. {caption}"

    def effects(self) -> Figure:
        """Each group effect's estimates beside the population that they are meant to come from."""
        self._require_effects()
        examination, model, shown = self._examination, self._model, self._model.shown_effects[:MOST_PANELS]
        grid = canvas.panels(len(shown), 3, 1.3, has_legend=True, gaps=(0.5, 0.6), ylabel="levels", narrow=True)
        with grid as (figure, every):
            for axes, effect in zip(every, shown, strict=True):
                own, sd = examination.effects[model.effect_slices[effect]], max(examination.sd_of(effect), 1e-100)
                reach = max(3 * sd, np.abs(own).max())
                counts, edges = np.histogram(own, int(np.clip(2 * len(own) ** 0.5, 7, 41)) | 1, (-reach, reach))
                axes.stairs(counts, edges, fill=True, color=style.BLUE, alpha=0.55, label="estimates")
                x = np.linspace(-reach, reach, 100)
                expected = len(own) * (edges[1] - edges[0]) * np.array(list(map(NormalDist(0, sd).pdf, x)))
                axes.plot(x, expected, color=style.RED, label="population")
                canvas.title(axes, self._effect_title(effect, _NARROW_PANEL))
        return figure

    @in_report(Topic.EFFECTS)
    def _effects_in_report(self) -> Captioned:
        if self._model.shown_effects and not self._fitted.prior_only:
            yield self.effects(), "Estimated effects on the link scale. With few data a subject they shrink toward 0."

    def covariates(self, columns: Names = None) -> Figure:
        """Group effects against covariates, the clearest trends first. By default, all constant in a subject."""
        self._require_effects()
        if not (found := covariate_trends(self._model, self._examination.effects, as_list(columns))):
            advice = remark_on_covariates(self._fitted) or "Name one."
            raise ClinfitError(f"No column differs between subjects while staying constant within each. {advice}")
        shown, rng = found if columns else found[:MOST_PANELS], np.random.default_rng(0)
        with canvas.panels(len(shown), 2 if len(shown) == 4 else 3, 1.45, narrow=True) as (figure, every):
            for axes, trend in zip(every, shown, strict=True):
                x, y = trend.x, trend.y
                axes.axhline(0, color=style.GREY, linewidth=0.7)
                if trend.labels:
                    canvas.dots(axes, x + rng.uniform(-0.2, 0.2, len(x)), y)
                    places = np.unique(x)
                    axes.hlines([np.median(y[x == p]) for p in places], places - 0.3, places + 0.3, style.RED, zorder=3)
                    canvas.categories(axes, [self._labels.level(trend.covariate, level) for level in trend.labels])
                else:
                    canvas.dots(axes, x, y)
                    ends = np.array([x.min(), x.max()])
                    slope = np.cov(x, y)[0, 1] / x.var(ddof=1)
                    axes.plot(ends, y.mean() + slope * (ends - x.mean()), color=style.RED, linewidth=1.2)
                axes.set_xlabel(self._labels.column(trend.covariate).shortened(_NARROW_PANEL))
                axes.set_ylabel(self._effect_title(trend.effect, _PANEL_HEIGHT))
                canvas.title(axes, "p < 0.001" if trend.p < 0.001 else f"p = {trend.p:.2g}")
        return figure

    @in_report(Topic.EFFECTS)
    def _covariates_in_report(self) -> Captioned:
        if not self._fitted.prior_only and (count := len(self._examination.trends)):
            caption = (
                "Effects against covariates, the clearest trends first. A trend is a covariate that the model lacks."
            )
            if count > MOST_PANELS:
                caption += f" These are {MOST_PANELS} of {count}."
            yield self.covariates(), f"{caption} The p-values are of rank tests, with no allowance for their number."

    def _effect_title(self, effect: Effect, most: int) -> str:
        """An effect is on its link's scale, so its unit is its sd's and not its parameter's."""
        unit, words = self._labels.of(effect.sd.name).unit, self._labels.of(effect.coefficient).name
        worded = str(Label(f"{words} by {self._labels.column(effect.grouping).name}", unit))
        named = Label(f"{effect.coefficient} by {effect.grouping}", unit)
        return worded if len(worded) <= most else named.shortened(most)

    def _require_effects(self) -> None:
        self._examination.require_data("A plot of effects")
        if not self._model.shown_effects:
            raise ClinfitError("This model has no group effects.")

    def influence(self) -> Figure:
        """The Pareto shapes of leave-one-out, by observation and by subject."""
        data = self._examination.scored
        rows = self._model.table.row_numbers[data.cells.row]
        shown = [("row", self._examination.loo, rows, list(map(str, rows)))]
        if (by_subject := self._examination.subject_loo) is not None:
            labels = data.observed_subjects
            shown.append((f"{data.subject_name}, in order", by_subject, 1 + np.arange(len(labels)), labels))
        with canvas.panels(len(shown), 2, 1.7, ylabel="Pareto k") as (figure, every):
            for axes, (unit, left_out, x, labels) in zip(every, shown, strict=True):
                shapes, worst = np.minimum(left_out.pareto_k, 3), left_out.unreliable
                canvas.dots(axes, x, shapes)
                canvas.dots(axes, x[worst], shapes[worst], style.RED)
                axes.axhline(pareto_limit(left_out.draws), color=style.RED, linewidth=0.8, linestyle="--")
                for place in worst[:_NAMED]:
                    label, point = canvas.short(labels[place], 12), (x[place], shapes[place])
                    axes.annotate(label, point, (3, 2), textcoords="offset points", fontsize=8)
                axes.set_xlabel(unit)
                axes.locator_params(axis="x", integer=True)
        return figure

    @in_report(Topic.LEAVING_OUT)
    def _influence_in_report(self) -> Captioned:
        caption = "Above the dashed line, leaving a point out would change the fit too much to be approximated."
        if self._examination.can_leave_out:
            yield self.influence(), caption


def _against_normal(axes: Axes, values: np.ndarray) -> None:
    count = len(values)
    places = np.unique(
        [*spread_evenly(count, min(count, 400)), *range(min(count, 20)), *range(max(count - 20, 0), count)]
    )
    expected = np.array([NormalDist().inv_cdf((place + 0.5) / count) for place in places])
    canvas.dots(axes, expected, np.sort(values)[places])
    axes.plot(expected[[0, -1]], expected[[0, -1]], color=style.INK, linewidth=0.9)
    axes.set(xlabel="normal quantile", ylabel="NPDE")
