"""Grids of panels, and the marks that several plots share."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clinfit.pages import style
from clinfit.population.check.bins import bin_numbers

MANY_POINTS = 600  # more are drawn as a bitmap, which keeps a page small

_NARROW = 4.6  # inches
_LONGEST_LABEL = 34
_FEWEST_FOR_A_MEAN = 4
_DECADES = 5  # that a log axis shows at most below the data


@contextmanager
def panels(
    count: int,
    columns: int,
    height: float,
    *,
    xlabel: str = "",
    ylabel: str = "",
    gaps: tuple[float, float] = (0.75, 0.8),
    has_legend: bool = False,
    width: float = style.PAGE_WIDTH,
    narrow: bool = False,
    places: Sequence[tuple[int, int]] | None = None,
) -> Iterator[tuple[Figure, list[Axes]]]:
    """Panels `height` inches high and `gaps` apart, with labels that they share. Draw inside the `with` block.

    A lone panel that is `narrow` does not fill the width. The margins are fixed, because Matplotlib's own layout
    draws each figure twice.
    """
    columns, width = min(columns, count), _NARROW if narrow and count == 1 else width
    rows = math.ceil(count / columns) if places is None else max(row for row, _ in places) + 1
    left, right, top, bottom = 0.8, 0.15, 0.6 if has_legend else 0.3, 0.55
    total = top + bottom + rows * height + (rows - 1) * gaps[1]
    each = (width - left - right - (columns - 1) * gaps[0]) / columns
    with style.figure(width, total) as figure:
        figure.set_layout_engine(None)
        edges = {"left": left / width, "right": 1 - right / width, "top": 1 - top / total, "bottom": bottom / total}
        grid = figure.add_gridspec(rows, columns, wspace=gaps[0] / each, hspace=gaps[1] / height, **edges)
        every = [figure.add_subplot(grid[place]) for place in places or [divmod(i, columns) for i in range(count)]]
        for axes in every:
            axes.locator_params(axis="x", nbins=int(np.clip(each * 1.7, 3, 8)))
            axes.locator_params(axis="y", nbins=int(np.clip(height * 2.5, 3, 7)))
        if xlabel:
            figure.supxlabel(xlabel, x=(edges["left"] + edges["right"]) / 2, y=0.08 / total, fontsize=9)
        if ylabel:
            figure.supylabel(ylabel, x=0.08 / width, y=(edges["top"] + edges["bottom"]) / 2, fontsize=9)
        yield figure, every
        if has_legend:
            _legend(figure, every)


def title(axes: Axes, text: str) -> None:
    """With a given height, Matplotlib does not measure the panel to place it."""
    axes.set_title(short(text, int(axes.bbox.width / axes.figure.dpi * 15)), y=1.0, fontsize=9, pad=4)


def short(text: str, most: int = _LONGEST_LABEL) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _legend(figure: Figure, every: list[Axes]) -> None:
    """One legend above the panels, of everything labelled in them."""
    marks: dict[str, Artist] = {}
    for axes in every:
        handles, labels = axes.get_legend_handles_labels()
        marks |= dict(zip(labels, handles, strict=True))
    if marks:
        fits = sum(len(label) + 7 for label in marks) < 15 * figure.get_figwidth()
        columns = len(marks) if fits else math.ceil(len(marks) / 2)
        options = {
            "ncols": columns,
            "labelspacing": 0.2,
            "columnspacing": 1.2,
            "handlelength": 1.6,
            "handletextpad": 0.5,
        }
        drawn = figure.legend(marks.values(), marks, loc="upper center", borderaxespad=0.2, fontsize=8.5, **options)
        for handle in drawn.legend_handles:
            if handle is not None and hasattr(handle, "set_markersize"):
                handle.set(alpha=1, markersize=4.5)


def dots(axes: Axes, x: np.ndarray, y: np.ndarray, color: str = style.BLUE, crowd: int = 0, **options: Any) -> None:
    """Points, which get smaller and fainter as they, or the `crowd` that they are part of, grow many."""
    crowd = max(crowd, len(x), 1)
    looks = {"markersize": np.clip(12 * crowd**-0.22, 1.4, 4), "alpha": np.clip(9 / math.sqrt(crowd), 0.1, 0.85)}
    looks |= {"marker": "o", "markeredgewidth": 0, "rasterized": len(x) > MANY_POINTS}
    axes.plot(x, y, linestyle="", color=color, **looks | options)


def observations(
    axes: Axes, x: np.ndarray, y: np.ndarray, side: np.ndarray, color: str = style.INK, **options: Any
) -> None:
    """A censored value is a triangle at its limit, which points to where the value lies."""
    dots(axes, x[side == 0], y[side == 0], color, len(x), label="observed", **options)
    for sign, marker, label in ((1, "v", "below the limit"), (-1, "^", "above the limit")):
        if (is_beyond := side == sign).any():
            hollow = {"markerfacecolor": "none", "markeredgewidth": 0.9, "markersize": 5 if len(x) < MANY_POINTS else 3}
            dots(axes, x[is_beyond], y[is_beyond], style.RED, len(x), marker=marker, label=label, **hollow)


def binned_means(axes: Axes, x: np.ndarray, y: np.ndarray, fewest: int = 12, log: bool = False) -> None:
    """The mean in bins, with two standard errors each way. On log axes the means are geometric."""
    if log:
        x, y = (np.log(np.where(values > 0, values, np.nan)) for values in (x, y))
    is_known = np.isfinite(x) & np.isfinite(y)
    x, y = x[is_known], y[is_known]
    if len(x) < 2 * fewest:
        return
    numbers = bin_numbers(x, enough=fewest)
    bins = [numbers == number for number in np.flatnonzero(np.bincount(numbers) >= _FEWEST_FOR_A_MEAN)]
    if not bins:
        return
    centres, means, errors = np.transpose(
        [(x[b].mean(), y[b].mean(), 2 * y[b].std(ddof=1) / b.sum() ** 0.5) for b in bins]
    )
    marks = np.array([centres, means, means - errors, means + errors])
    centres, means, low, high = np.exp(marks) if log else marks
    axes.vlines(centres, low, high, color=style.RED, linewidth=1, zorder=3)
    axes.plot(centres, means, ".-", color=style.RED, linewidth=1.2, zorder=3, label="mean in bins, ±2 se")


def rug(axes: Axes, x: np.ndarray, color: str, label: str) -> None:
    """Ticks along the bottom of a panel."""
    looks: dict[str, Any] = {"markersize": 7, "markeredgewidth": 1.3, "zorder": 3}
    axes.plot(x, np.full(len(x), 0.04), "|", color=color, label=label, transform=axes.get_xaxis_transform(), **looks)


def log_axis(axes: Axes, which: str, data: np.ndarray, *others: np.ndarray) -> None:
    """Limits that show the positive data, and the `others` where they are within a factor of 3 of that."""
    positive = data[(data > 0) & np.isfinite(data)]
    if not len(positive):
        return
    every = np.concatenate([positive, *(values[np.isfinite(values)] for values in others)])
    low, high = max(every[every > 0].min(), positive.min() / 3), min(every.max(), positive.max() * 10**_DECADES)
    axes.set(**{f"{which}scale": "log", f"{which}lim": (low / 1.2, high * 1.2)})
    axis = axes.xaxis if which == "x" else axes.yaxis
    steps = (1,) if high > 200 * low else (1, 3) if high > 20 * low else (1, 2, 5)
    axis.set_major_locator(ticker.LogLocator(subs=steps, numticks=7) if high > 4 * low else ticker.MaxNLocator(4))
    axis.set_major_formatter(ticker.StrMethodFormatter("{x:g}"))
    axis.set_minor_locator(ticker.NullLocator())


def categories(axes: Axes, labels: Sequence[str]) -> None:
    room = int(axes.bbox.width / axes.figure.dpi * 15)
    step = math.ceil(len(labels) / 8)
    shown = [short(label, max(room * step // len(labels), 4)) for label in labels[::step]]
    axes.set_xticks(range(0, len(labels), step), shown)
    axes.set_xlim(-0.5, len(labels) - 0.5)


def density(values: np.ndarray, low: float, high: float, points: int = 120) -> tuple[np.ndarray, np.ndarray]:
    """A smoothed histogram, which is mirrored at its ends so that a bound such as 0 does not bend it down."""
    counts, edges = np.histogram(values, points, (low, high))
    step, quartiles = edges[1] - edges[0], np.quantile(values, [0.25, 0.75])
    width = np.clip(0.9 * (quartiles[1] - quartiles[0]) / 1.34 * len(values) ** -0.2 / step, 0.7, points / 8)
    reach = math.ceil(3 * width)
    kernel = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
    smoothed = np.convolve(np.pad(counts, reach, "symmetric"), kernel / kernel.sum(), "valid")
    return edges[:-1] + step / 2, smoothed / (len(values) * step)


def bulk(values: np.ndarray) -> tuple[float, float]:
    """A range that a long tail does not stretch."""
    least, first, third, most = np.quantile(values, [0.0005, 0.25, 0.75, 0.9995])
    low, high = max(least, first - 5 * (third - first)), min(most, third + 5 * (third - first))
    return (low, high) if high > low else (low - 0.5, high + 0.5)
