"""Plots of the data and of curves: by subject, and over the observations."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from clinfit.language.units import Label
from clinfit.pages import style
from clinfit.population.check.examination import PREDICTION
from clinfit.population.check.findings import Topic
from clinfit.population.check.individuals import SUBJECTS_A_PAGE, Line, choose_subjects, individuals
from clinfit.population.check.measurements import Measurements
from clinfit.population.check.plots import canvas
from clinfit.population.check.plots.base import Captioned, PlotGroup, in_report
from clinfit.support.errors import ClinfitError

_PANEL_HEIGHT = 38  # in characters


class CurvePlots(PlotGroup):
    def data(self, x: str | None = None, *, log: bool = False, by: str | None = None) -> Figure:
        """The observations, with a line through each subject's."""
        data, (name, along) = self._data, self._examination.axis(x)
        codes, labels = self._examination.strata(by)
        shown = [(response, code) for response in range(len(data.labels)) for code in range(len(labels))]
        height, has_legend = 3.0 if len(shown) == 1 else 2.2, bool(data.side.any())
        xlabel = str(self._axis_label(name))
        with canvas.panels(len(shown), 2, height, xlabel=xlabel, has_legend=has_legend) as (figure, every):
            for axes, (response, code) in zip(every, shown, strict=True):
                own = np.flatnonzero((data.cells.response == response) & (codes == code))
                if data.subject_name is not None and not data.is_binary(response):
                    _join_subjects(axes, data, own, along)
                canvas.observations(axes, along[own], data.value[own], data.side[own], style.BLUE)
                axes.set_ylabel(self._response_label(response).shortened(_PANEL_HEIGHT))
                canvas.title(axes, labels[code])
                if log:
                    canvas.log_axis(axes, "y", data.value[data.cells.response == response])
        return figure

    @in_report(Topic.CURVES)
    def _data_in_report(self) -> Captioned:
        if self._has_curves() and self._data.subject_name and not self._data.is_binary(0):
            yield self.data(log=self._data.spans_decades()), "The observations. A line joins each subject's."

    def individuals(
        self,
        subjects: object = None,
        *,
        page: int | None = None,
        log: bool = False,
        noise: bool = False,
        response: str | int = 0,
        x: str | None = None,
        level: float = 0.95,
    ) -> Figure:
        """Each subject's curve and band over the observations. `noise` gives the band of a new observation.

        Of more than 16 subjects it shows an even spread from the best predicted to the worst, unless `subjects` names
        some or `page`, from 1, goes through them all.
        """
        examination, data, number = self._examination, self._data, self._data.response_number(response)
        axis, along = examination.axis(x)
        if axis not in self._model.table.names:
            hint = "This model's curve runs along no one column. " if x is None and axis == PREDICTION else ""
            raise ClinfitError(f"{hint}Name the column for the horizontal axis with x=.")
        codes = choose_subjects(examination, number, subjects, page)
        shown = individuals(examination, codes, number, axis, level, noise)
        band = f"{100 * level:g}% interval{' with noise' if noise else ''}"
        columns = 4 if len(shown) > 9 else 3 if len(shown) > 4 else 2
        height = {1: 3.0, 2: 2.0, 3: 1.4, 4: 1.2}[min(columns, len(shown))]
        xlabel, ylabel = str(self._axis_label(axis)), str(self._response_label(number))
        grid = canvas.panels(
            len(shown), columns, height, xlabel=xlabel, ylabel=ylabel, gaps=(0.45, 0.55), has_legend=True
        )
        with grid as (figure, every):
            for axes, individual in zip(every, shown, strict=True):
                own = individual.observations
                for line in individual.lines:
                    _draw_line(axes, line, individual.is_smooth, band, bool(self._model.groupings))
                canvas.observations(axes, along[own], data.value[own], data.side[own])
                if len(individual.doses):
                    canvas.rug(axes, individual.doses, style.GREEN, "dose")
                canvas.title(axes, individual.label)
            values = np.concatenate([data.value[individual.observations] for individual in shown])
            curves = np.concatenate([[line.lower, line.upper] for each in shown for line in each.lines], axis=1).ravel()
            for place, axes in enumerate(every):
                if log:
                    canvas.log_axis(axes, "y", values, curves)
                else:
                    axes.set_ylim(_limits(values, curves))
                axes.tick_params(labelleft=place % columns == 0)
        return figure

    @in_report(Topic.CURVES)
    def _individuals_in_report(self) -> Captioned:
        if not self._has_curves():
            return
        data = self._data
        for response in range(len(data.labels)):
            label = self._response_label(response).name
            count = len(np.unique(data.subject[data.cells.response == response])) if data.subject_name else 1
            caption = f"{'Each subject' if count > 1 else 'The model'}'s curve of {label}."
            if count > SUBJECTS_A_PAGE:
                caption += (
                    f" These are {SUBJECTS_A_PAGE} of the {count:,}, evenly spread from the one that the population "
                    "predicts best, shown first, to the one that it predicts worst."
                )
            caption += " The band is the curve's uncertainty; observations scatter beyond it by their own noise."
            yield self.individuals(response=response, log=data.spans_decades(response)), caption

    def _has_curves(self) -> bool:
        return not self._fitted.prior_only and self._examination.default_axis != PREDICTION

    def observed(self, *, log: bool = False) -> Figure:
        """Observations against the typical subject's predictions, and against each subject's own."""
        self._examination.require_data("This plot")
        data, centre, model = self._data, self._examination.centre, self._model
        kinds = {"typical prediction, PRED": centre.pred, "individual prediction, IPRED": centre.ipred}
        kinds = kinds if model.groupings else {"prediction": centre.pred}
        shown = [(response, kind) for response in range(len(data.labels)) for kind in kinds]
        with canvas.panels(len(shown), 2, 2.7, narrow=True, has_legend=True, gaps=(0.75, 0.6)) as (figure, every):
            for axes, (response, kind) in zip(every, shown, strict=True):
                is_own = data.cells.response == response
                x, y = kinds[kind][is_own], data.value[is_own]
                canvas.observations(axes, x, y, data.side[is_own], style.BLUE)
                if not data.side[is_own].any():
                    canvas.binned_means(axes, x, y, 25 if data.is_binary(response) else 12, log)
                values = np.concatenate([y, *(each[is_own] for each in kinds.values())])
                line = np.unique(values[np.isfinite(values) & ((values > 0) | (not log))])
                axes.plot(line[[0, -1]], line[[0, -1]], color=style.INK, linewidth=0.9, label="equality")
                label = self._response_label(response)
                axes.set(xlabel=str(Label(kind, label.unit)), ylabel=label.shortened(_PANEL_HEIGHT))
                if log:
                    canvas.log_axis(axes, "x", y, values)
                    canvas.log_axis(axes, "y", y, values)
        return figure

    @in_report(Topic.CURVES)
    def _observed_in_report(self) -> Captioned:
        caption = "Observed against predicted. The points, and their means in bins, should follow the line of equality."
        if self._model.groupings:
            caption += " Between-subject spread and shrinkage can bend them a little."
        if self._examination.has_residuals and not self._fitted.prior_only:
            yield self.observed(log=self._data.spans_decades()), caption


def _join_subjects(axes: Axes, data: Measurements, own: np.ndarray, x: np.ndarray) -> None:
    """Records keep their order, so that a line breaks where time starts again."""
    own = own[np.lexsort((own if data.model.has_records else x[own], data.subject[own]))]
    breaks = np.flatnonzero((np.diff(data.subject[own]) != 0) | (np.diff(x[own]) < 0)) + 1
    lines = np.split(np.column_stack([x[own], data.value[own]]), breaks)
    looks = {"linewidths": 0.8 if len(lines) < 100 else 0.5, "alpha": float(np.clip(2 / len(lines) ** 0.5, 0.04, 0.6))}
    axes.add_collection(LineCollection(lines, colors=style.BLUE, rasterized=len(own) > canvas.MANY_POINTS, **looks))


def _limits(values: np.ndarray, curves: np.ndarray) -> tuple[float, float]:
    """The limits that all panels share. A band may not squeeze the data into less than a third."""
    spread = np.ptp(values) + np.abs(values).max() / 2 or 1
    low = np.clip(np.nanmin(curves, initial=np.inf), values.min() - spread, values.min())
    high = np.clip(np.nanmax(curves, initial=-np.inf), values.max(), values.max() + spread)
    margin = 0.06 * (high - low or 1)
    return low - margin, high + margin


def _draw_line(axes: Axes, line: Line, is_smooth: bool, band: str, has_typical: bool) -> None:
    if is_smooth:
        axes.fill_between(line.x, line.lower, line.upper, color=style.BLUE, alpha=0.22, linewidth=0, label=band)
        if has_typical:
            axes.plot(line.x, line.typical, "--", color=style.GREY, linewidth=0.9, label="typical subject")
        axes.plot(line.x, line.middle, color=style.BLUE, linewidth=1.2, label="fitted")
    else:
        axes.vlines(line.x, line.lower, line.upper, color=style.BLUE, alpha=0.35, linewidth=2.5, label=band)
        axes.plot(line.x, line.middle, "_", color=style.BLUE, markersize=6, label="fitted")
