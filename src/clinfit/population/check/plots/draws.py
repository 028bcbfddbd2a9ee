"""Plots of the parameters' draws: traces, priors against posteriors, and pairs."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clinfit.engine.inference.convergence import rank_normalised
from clinfit.engine.inference.quantities import held_quantities
from clinfit.engine.inference.summaries import PosteriorSummary
from clinfit.engine.model.parameters import Parameter
from clinfit.engine.model.priors import under_prior
from clinfit.pages import style
from clinfit.population.check.findings import Topic
from clinfit.population.check.plots import canvas
from clinfit.population.check.plots.base import Captioned, PlotGroup, as_list, in_report
from clinfit.population.check.priors import draws_under_priors, prior_density, prior_sample
from clinfit.population.fitted.curves import spread_evenly
from clinfit.population.fitted.fitted import Fitted
from clinfit.support.errors import ClinfitError, did_you_mean
from clinfit.support.options import Names

_MOST_PARAMETERS = 24
_MOST_PAIRED = 5

_TRACE_POINTS = 250
_PAIR_POINTS = 1000
_CHAIN_COLOURS = (style.BLUE, style.ORANGE, style.GREEN, style.PURPLE, style.SKY, style.GREY)


class DrawPlots(PlotGroup):
    def traces(self, parameters: Names = None) -> Figure:
        """Each chain's draws and their density, with divergences marked. By default up to 24, the worst mixed."""
        self._examination.require_chains("A trace")
        fitted = self._fitted
        named = _labelled(fitted, as_list(parameters) or _worst_mixed(fitted))
        count, divergent = fitted.parameters.shape[1], np.nonzero(_divergent(fitted))[1]
        shown = spread_evenly(count, min(count, _TRACE_POINTS))
        with canvas.panels(len(named), 2, 0.85, xlabel="draw", gaps=(0.6, 0.55), has_legend=True) as (figure, every):
            for axes, (name, chains) in zip(every, named.items(), strict=True):
                low = chains.min()
                high = max(chains.max(), np.nextafter(low, np.inf) + 1e-12 * abs(low))
                curves = [canvas.density(chain, low, high) for chain in chains]
                tallest = max(heights.max() for _, heights in curves)
                for number, (chain, (values, heights)) in enumerate(zip(chains, curves, strict=True)):
                    colour = _CHAIN_COLOURS[number % len(_CHAIN_COLOURS)]
                    label = f"chain {number + 1}" if len(chains) <= len(_CHAIN_COLOURS) else None
                    axes.plot(shown + 1, chain[shown], color=colour, linewidth=0.5, alpha=0.7)
                    axes.plot(count * (1.04 + 0.26 * heights / tallest), values, color=colour, linewidth=1, label=label)
                if len(divergent):
                    canvas.rug(axes, divergent + 1, style.RED, "divergence")
                axes.set(xlim=(0, 1.32 * count), xticks=[0, count // 2, count])
                axes.spines["bottom"].set_bounds(0, count)
                canvas.title(axes, self._labels.brief(name, 48))
        return figure

    @in_report(Topic.SAMPLING)
    def _traces_in_report(self) -> Captioned:
        caption = "Each chain's draws, thinned, and their density. Chains should overlap and show no drift."
        if len(self._model.free) > _MOST_PARAMETERS:
            caption += f" These are the {_MOST_PARAMETERS} worst mixed."
        if self._fitted.is_posterior and self._model.free:
            yield self.traces(), caption

    def priors(self, parameters: Names = None) -> Figure:
        """Each prior's density over its posterior's."""
        self._examination.require_chains("A plot of priors")
        fitted, model, label = self._fitted, self._model, "draws" if self._fitted.prior_only else "posterior"
        free = {parameter.name: draws for parameter, draws in draws_under_priors(fitted).items()}
        named = _named(free, as_list(parameters) or list(free)[:_MOST_PARAMETERS])
        with canvas.panels(len(named), 3, 1.0, gaps=(0.4, 0.6), has_legend=True, ylabel="density") as (figure, every):
            for axes, (name, values) in zip(every, named.items(), strict=True):
                parameter = model.parameters[name]
                _over_prior(axes, fitted, parameter, values, label)
                axes.spines["left"].set_visible(False)
                place = "" if under_prior(parameter) is parameter.symbol else " at the rows' mean"
                canvas.title(axes, self._labels.brief(parameter.held_name, 30 - len(place)) + place)
        return figure

    @in_report(Topic.PRIORS)
    def _priors_in_report(self) -> Captioned:
        caption = "A prior that is low and level under its posterior has little say."
        if self._fitted.is_posterior and self._model.free:
            yield self.priors(), "The draws should follow each prior." if self._fitted.prior_only else caption

    def pairs(self, parameters: Names = None) -> Figure:
        """Draws two parameters at a time, with divergences marked. By default the five that are most entangled."""
        fitted = self._fitted
        named = _labelled(fitted, as_list(parameters) or _most_entangled(fitted))
        if not 2 <= len(named) <= 2 * _MOST_PAIRED:
            raise ClinfitError(f"A pairs plot takes from 2 to {2 * _MOST_PAIRED} parameters, not {len(named)}.")
        labels, values, divergent = list(named), [draws.ravel() for draws in named.values()], _divergent(fitted).ravel()
        size, shown = len(named) - 1, spread_evenly(len(divergent), min(len(divergent), _PAIR_POINTS))
        places = [(row, column) for row in range(size) for column in range(row + 1)]
        width = min(style.PAGE_WIDTH, 1.5 + 2.2 * size)
        layout = {"gaps": (0.35, 0.15), "width": width, "places": places, "has_legend": bool(divergent.any())}
        with canvas.panels(len(places), size, 0.75 * (width - 1) / size, **layout) as (figure, every):  # type: ignore[arg-type]
            for axes, (row, column) in zip(every, places, strict=True):
                x, y = values[column], values[row + 1]
                canvas.dots(axes, x[shown], y[shown])
                if divergent.any():
                    canvas.dots(axes, x[divergent], y[divergent], style.RED, label="divergence", alpha=0.9)
                else:
                    axes.set(xlim=canvas.bulk(x), ylim=canvas.bulk(y))
                if row == size - 1:
                    axes.set_xlabel(self._labels.brief(labels[column], 90 // size))
                else:
                    axes.set_xticks([])
                if column == 0:
                    axes.set_ylabel(self._labels.brief(labels[row + 1], 80 // size))
                else:
                    axes.set_yticks([])
        return figure

    @in_report(Topic.SAMPLING)
    def _pairs_in_report(self) -> Captioned:
        caption = "Draws in pairs. A narrow ridge means that the data fix a combination better than either parameter."
        if len(self._model.free) > _MOST_PAIRED:
            caption += f" These are the {_MOST_PAIRED} most entangled."
        if self._fitted.is_posterior and len(self._model.free) > 1:
            yield self.pairs(), caption


def _named(available: dict[str, np.ndarray], names: list[str]) -> dict[str, np.ndarray]:
    for name in names:
        if name not in available:
            raise ClinfitError(f"The fit has no parameter `{name}`.{did_you_mean(name, available)}")
    if not names:
        raise ClinfitError("There is no parameter to plot.")
    return {name: available[name] for name in names}


def _labelled(fitted: Fitted, names: list[str]) -> dict[str, np.ndarray]:
    """Some quantities' draws. An intercept with covariates is on its link's scale, which its label shows."""
    labels = {parameter.name: parameter.held_name for parameter in fitted.model.free}
    named = _named(held_quantities(fitted.model, fitted.parameters), names)
    return {labels.get(name, name): draws for name, draws in named.items()}


def _worst_mixed(fitted: Fitted) -> list[str]:
    """The parameters in the model's order; if there are too many, those with the largest R-hat."""
    assert isinstance(fitted.summary, PosteriorSummary)
    names, rows = [parameter.name for parameter in fitted.model.free], fitted.summary.parameters
    worst = sorted(names, key=lambda name: -np.nan_to_num(rows[name].rhat, nan=np.inf))
    return [name for name in names if name in worst[:_MOST_PARAMETERS]]


def _divergent(fitted: Fitted) -> np.ndarray:
    return fitted.statistics.get("diverging", np.zeros(fitted.parameters.shape[:2], dtype=bool))


def _over_prior(axes: Axes, fitted: Fitted, parameter: Parameter, values: np.ndarray, label: str) -> None:
    """The axis reaches a little beyond the draws, toward the prior. Draws that span decades get a log axis."""
    first, middle, last = np.quantile(values, [0.025, 0.5, 0.975])
    is_log = values.min() > 0 and last > 15 * middle and middle > 15 * first
    forward, back = (np.log, np.exp) if is_log else (np.asarray, np.asarray)
    low, high = canvas.bulk(forward(values))
    x, heights = canvas.density(forward(values), low, high)
    axes.fill_between(back(x), heights, color=style.BLUE, alpha=0.55, linewidth=0, label=label)
    tallest = heights.max()
    if (sample := prior_sample(fitted, parameter)) is not None:
        first, last = forward(np.maximum(np.quantile(sample, [0.005, 0.995]), 1e-300 if is_log else -np.inf))
        reach = 1.5 * (high - low)
        x = back(np.linspace(np.clip(first, low - reach, low), np.clip(last, high, high + reach), 200))
        heights = prior_density(fitted, parameter, x) * (x if is_log else 1)
        axes.plot(x, heights, color=style.RED, label="prior", zorder=3)
        tallest = max(tallest, min(np.nanmax(heights), 3 * tallest))
    if is_log:
        canvas.log_axis(axes, "x", back(np.array([low, high])))
        axes.locator_params(axis="x", numticks=4)
    axes.set(yticks=[], ylim=(-0.02 * tallest, 1.05 * tallest))


def _most_entangled(fitted: Fitted) -> list[str]:
    """The parameters that move most with another, or with the divergences."""
    names = [parameter.name for parameter in fitted.model.free]
    if len(names) <= _MOST_PAIRED:
        return names
    scores = rank_normalised(np.moveaxis(fitted.parameters, -1, 0)).reshape(len(names), -1)
    with np.errstate(all="ignore"):
        interest = np.abs(np.nan_to_num(np.corrcoef(scores)) - np.eye(len(names))).max(axis=1)
    if (divergent := _divergent(fitted).ravel()).any():
        interest += np.abs(scores[:, divergent].mean(axis=1))
    return [names[place] for place in np.sort(np.argsort(-interest)[:_MOST_PAIRED])]
