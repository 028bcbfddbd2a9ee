"""A patient's forecast, and the chances of each candidate regimen."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from clinfit.engine.model.labels import Labels
from clinfit.language.units import Label
from clinfit.pages import style
from clinfit.population.dose.advice import Advice
from clinfit.population.dose.forecast import ForecastCurve, Regimen
from clinfit.population.dose.ranking import RankedRegimen, chance
from clinfit.population.exposure.options import TargetRange

_MARKERS = {0: "o", 1: "v", -1: "^"}  # measured, below a limit, above one
_TARGET_COLOURS = {"trough": style.GREEN, "peak": style.PURPLE}


def forecast_figure(advice: Advice, regimen: Regimen) -> Figure:
    found, is_steady = advice.findings, advice.options.after is None
    labels = advice.patient.labels
    title = f"{labels.regimen(regimen.dose.amount, regimen.interval)}, from time {labels.time.amount(regimen.start)}"
    with style.figure(height=3.8) as figure:
        widths = [3, 1] if is_steady else [1]
        panels = figure.subplots(1, len(widths), sharey=True, width_ratios=widths, squeeze=False)[0]
        course = panels[0]
        forecast = advice.forecast(regimen)
        _curve(course, forecast, found.level)
        _history(course, advice)
        coming = np.arange(regimen.start, forecast.time[-1] - regimen.interval / 2, regimen.interval)
        _dose_marks(course, coming.tolist(), "Doses to come", fill="white")
        course.set(title=title, xlabel=str(labels.time), ylabel=str(labels.of(found.response)))
        if is_steady:
            _curve(panels[1], advice.forecast(regimen, steady=True), found.level)
            panels[1].set(title="At steady state", xlabel=str(Label("Time after a dose", labels.time.unit)))
        for axes in panels:
            _targets(axes, found.targets)
        course.set_ylim(bottom=min(0, *forecast.lower))
        figure.legend(*course.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def _curve(axes: Axes, forecast: ForecastCurve, level: float) -> None:
    time, label = forecast.time, f"{100 * level:g}% interval"
    axes.plot(time, forecast.median, color=style.BLUE, label="Patient's curve")
    axes.fill_between(time, forecast.lower, forecast.upper, color=style.BLUE, alpha=0.2, linewidth=0, label=label)


def _history(axes: Axes, advice: Advice) -> None:
    patient = advice.patient
    shown = set(patient.model.table.row_numbers[patient.history.row].tolist())
    levels = [row for row in advice.findings.levels if row.response == patient.label and row.row in shown]
    for side, is_plausible in sorted({(row.censored, row.plausible) for row in levels}):
        alike = [row for row in levels if (row.censored, row.plausible) == (side, is_plausible)]
        label = "Doubtful level" if not is_plausible else "Level beyond a limit" if side else "Measured level"
        colour = style.INK if is_plausible else style.RED
        times, values = [row.time for row in alike], [row.observed for row in alike]
        axes.plot(times, values, _MARKERS[side], color=colour, markersize=5, label=label)
    _dose_marks(axes, patient.past_dose_times(), "Doses so far", fill=style.GREY)


def _dose_marks(axes: Axes, times: list[float], label: str, fill: str) -> None:
    if times:
        look: dict[str, Any] = {"color": style.GREY, "markerfacecolor": fill, "markersize": 6}
        axes.plot(times, [0.02] * len(times), "^", transform=axes.get_xaxis_transform(), label=label, **look)


def _targets(axes: Axes, targets: list[TargetRange]) -> None:
    for target in targets:
        if colour := _TARGET_COLOURS.get(target.measure):
            label = f"Target {target.measure}"
            axes.axhspan(target.low, target.high, color=colour, alpha=0.15, linewidth=0, zorder=0, label=label)


def chances_figure(rows: list[RankedRegimen], labels: Labels) -> Figure:
    below, within, above = np.transpose([(row.p_below, row.p_target, row.p_above) for row in rows])
    # With several targets a regimen can be below one and above another, which counts here as above.
    below = np.minimum(below, 1 - within - above)
    with style.figure(height=1.1 + 0.27 * len(rows)) as figure:
        axes, places = figure.subplots(), np.arange(len(rows))
        axes.barh(places, below, color=style.SKY, label="Below")
        axes.barh(places, within, left=below, color=style.GREEN, label="In target")
        axes.barh(places, above, left=below + within, color=style.ORANGE, label="Above")
        for place, share in enumerate(within):
            axes.text(1.01, place, f"{chance(share)} in target", va="center")
        axes.set_yticks(places, [labels.regimen(row.dose, row.interval) for row in rows])
        axes.set(xlim=(0, 1), ylim=(len(rows) - 0.4, -0.6))
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        figure.legend(loc="outside lower center", ncols=3)
    return figure
