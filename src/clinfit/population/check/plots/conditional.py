"""The plot of conditional effects."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clinfit.pages import style
from clinfit.population.check.findings import Topic
from clinfit.population.check.plots import canvas
from clinfit.population.check.plots.base import MOST_PANELS, Captioned, PlotGroup, in_report
from clinfit.population.conditional.curves import MOST_LINES, Conditional, conditionals, required_conditionals
from clinfit.population.conditional.options import ConditionalOptions, Conditions
from clinfit.support.errors import ClinfitError
from clinfit.support.options import Names
from clinfit.tables.factors import label_of

_LOG_RANGE = 100  # the ratio of an axis's ends from which it is logarithmic
_LEGEND_LINE = 0.08  # of a panel's height
_WIDEST_BAND = 3  # times the curve's range and the band's usual width; beyond that a band runs off its panel


class ConditionalPlots(PlotGroup):
    def conditional_effects(self, columns: Names = None, *, at: Conditions = None, level: float = 0.95) -> Figure:
        """The typical subject as each column changes; "a:b" runs along `a`, with a line for each of some values of `b`.

        The other columns are at their median or commonest value, or as in `at`. `fit.conditional_effects` gives the
        numbers.
        """
        ConditionalOptions("", columns, at=at, level=level)  # checks the values
        found = required_conditionals(self._fitted, columns, at, level)
        shown = found if columns else found[:MOST_PANELS]
        across = 2 if len(shown) <= 4 or any(each.by for each in shown) else 3
        with canvas.panels(len(shown), across, 4.0 / across, gaps=(0.8, 0.65), narrow=True) as (figure, every):
            for axes, each in zip(every, shown, strict=True):
                if len(each.lines) > MOST_LINES:
                    raise ClinfitError(
                        f"`{each.by}` has {len(each.lines)} values, and a panel shows {MOST_LINES} lines at most. "
                        f"Choose some with at=, or ask for `{each.by}:{each.column}`."
                    )
                for place, line in enumerate(each.lines):
                    _draw_line(axes, each, place, "".join(self._labels.setting(*pair) for pair in line.items()))
                if each.is_categorical:
                    canvas.categories(axes, [self._labels.level(each.column, label_of(x)) for x in each.x])
                _scale(axes, each)
                xlabel, ylabel = self._labels.column(each.column).shortened(32), self._labels.brief(each.target, 22)
                axes.set(xlabel=xlabel, ylabel=ylabel)
                if each.by:
                    _add_legend(axes, len(each.lines))
        return figure

    @in_report(Topic.CONDITIONAL)
    def _conditional_effects_in_report(self) -> Captioned:
        if not (found := conditionals(self._fitted, None, None, 0.95)):
            return
        shown = found[:MOST_PANELS]
        caption = "The typical subject as one column changes, with a 95% interval. Each panel has its own scale."
        if any(each.by for each in shown):
            caption += " Where two columns interact, each colour is one value of the second."
        if held := {name: value for each in shown for name, value in each.held.items()}:
            caption += f" The others are held at {', '.join(self._labels.setting(*each) for each in held.items())}."
        if len(found) > MOST_PANELS:
            caption += f" These are the first {MOST_PANELS} of {len(found)}."
        yield self.conditional_effects(), caption


def _draw_line(axes: Axes, found: Conditional, place: int, label: str) -> None:
    colour, middle, lower, upper = style.PALETTE[place], found.middle[place], found.lower[place], found.upper[place]
    if found.is_categorical:
        x = np.arange(len(found.x)) + 0.6 * ((place + 0.5) / len(found.lines) - 0.5)
        axes.vlines(x, lower, upper, color=colour, alpha=0.35, linewidth=5)
        axes.plot(x, middle, "o", color=colour, label=label)
    else:
        axes.fill_between(found.x, lower, upper, color=colour, alpha=0.22, linewidth=0)
        axes.plot(found.x, middle, color=colour, label=label)


def _add_legend(axes: Axes, count: int) -> None:
    """Above the curves, where its marks cannot be taken for estimates."""
    (low, high), ticks = axes.get_ylim(), axes.get_yticks()
    axes.set_yticks(ticks[(low <= ticks) & (ticks <= high)])
    to_data = axes.transAxes + axes.transData.inverted()
    axes.set_ylim(low, to_data.transform((0, 1 / (1 - _LEGEND_LINE * count)))[1])
    axes.legend(loc="upper left", fontsize=8, labelspacing=0.2, handlelength=1.2, borderaxespad=0.1)


def _scale(axes: Axes, found: Conditional) -> None:
    """Fit the axes to this panel's curves, so that neither a long tail nor one wide interval flattens them."""
    if not found.is_categorical:
        x = np.array(found.x)
        if 0 < _LOG_RANGE * x.min() < x.max() and np.median(x) < x.max() / 2:
            canvas.log_axis(axes, "x", x)
    is_known = np.isfinite([found.middle, found.lower, found.upper]).all(axis=0)
    if not is_known.any():
        return
    middle, lower, upper = found.middle[is_known], found.lower[is_known], found.upper[is_known]
    if 0 < _LOG_RANGE * middle.min() < middle.max() and np.median(middle) < middle.max() / 20:
        canvas.log_axis(axes, "y", middle, lower, np.minimum(upper, _WIDEST_BAND * middle.max()))
        return
    reach = _WIDEST_BAND * max(np.ptp(middle), np.quantile(upper - lower, 0.5, method="lower"))
    low, high = max(lower.min(), middle.min() - reach), min(upper.max(), middle.max() + reach)
    low, high = min(low, middle.min()), max(high, middle.max())
    margin = 0.05 * (high - low if high - low > 1e-9 * abs(high) else abs(high) or 1)
    axes.set_ylim(low - margin, high + margin)
