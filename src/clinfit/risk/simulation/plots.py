"""Figures of a simulated score that chooses its own data."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from clinfit.pages import style
from clinfit.risk.plotting import grid_height, in_percent, panels
from clinfit.risk.simulation.findings import GROUP_NAMES, FeedbackFindings, MonteCarloMean, RefittedCoefficient
from clinfit.risk.simulation.loop import run_years
from clinfit.risk.simulation.population import Candidates
from clinfit.risk.simulation.remedies import remedy_names
from clinfit.risk.simulation.study import FeedbackStudy
from clinfit.support.errors import ClinfitError
from clinfit.support.keywords import Public

MOST_POINTS = 1500
SELECTED, CONTROL = "With selection", "Control: everyone operated on"
_ARMS = ((style.GREY, CONTROL), (style.RED, SELECTED))
_MANY_VALUES = 10
_PALE = "#c3c9d1"


@dataclass(frozen=True)
class FeedbackPlots(Public):
    findings: FeedbackFindings
    study: FeedbackStudy

    def registry(self) -> Figure:
        """The first run's patients by the two predictors that matter most, with outcomes and the decision boundary."""
        study, candidates = self.study, self.study.candidates(0)
        pair, target = self._strongest(candidates), study.population.target(study.setting.frailty)
        shown = np.arange(0, study.setting.candidates, -(-study.setting.candidates // MOST_POINTS))
        (x, y), died = (self._positions(candidates, k)[shown] for k in pair), candidates.sample.outcome[shown] == 1
        with style.figure(height=4.2) as figure:
            both = figure.subplots(1, 2, sharex=True, sharey=True)
            for axes, setting, title in zip(both, (study.setting, study.control), (SELECTED, CONTROL), strict=True):
                history = run_years(candidates, setting)
                operated = history.operated[shown]
                for rows, marker, colour, size, label in (
                    (~operated, ".", _PALE, 5, "Turned down"),
                    (operated & ~died, ".", style.BLUE, 4, "Survived"),
                    (operated & died, "x", style.RED, 4, "Died"),
                ):
                    axes.plot(x[rows], y[rows], marker, color=colour, markersize=size, label=label)
                axes.set(title=title, xlabel=self._name(pair[0]), xlim=axes.get_xlim(), ylim=axes.get_ylim())
                self._boundary(axes, candidates, pair, history.fit.beta, "-", "Final score at the cutoff")
                self._boundary(axes, candidates, pair, target, "--", "True risk at the cutoff")
            both[0].set_ylabel(self._name(pair[1]))
            figure.legend(*both[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, columnspacing=1)
        return figure

    def coefficients(self) -> Figure:
        names = self.findings.coefficients
        with style.figure(height=grid_height(len(names)) + 0.5) as figure:
            for axes, name in zip(panels(figure, len(names)), names, strict=True):
                selected, control = self.findings.coefficients[name], self.findings.control.coefficients[name]
                for path, (colour, label) in zip((control.by_year, selected.by_year), _ARMS, strict=True):
                    axes.fill_between(path.year, path.lower, path.upper, color=colour, alpha=0.18, lw=0)
                    axes.plot(path.year, path.median, color=colour, label=label)
                axes.axhline(selected.truth, color=style.INK, linewidth=1, linestyle="--", label="Truth")
                if self.study.setting.frailty:
                    axes.axhline(selected.target, color=style.INK, linewidth=1, linestyle=":", label="Target")
                axes.set(title=name, xlabel="Year", ylim=_settled_range(selected, control))
            figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
        return figure

    def calibration(self) -> Figure:
        curves = self.findings.calibration
        risks = [risk for curve in curves.values() for risk in (*curve.predicted, *curve.observed)]
        top = min(1.08 * max([0.01, *risks]), 1)
        with style.figure(5.2, 4.2) as figure:
            axes = figure.subplots()
            axes.plot([0, top], [0, top], "--", color=style.GREY, linewidth=0.8, label="Perfect")
            for (name, label), colour in zip(GROUP_NAMES.items(), (style.BLUE, style.RED, style.INK), strict=True):
                if len(curves[name].predicted):
                    axes.plot(curves[name].predicted, curves[name].observed, "o-", color=colour, label=label)
            axes.set(xlim=(0, top), ylim=(0, top), xlabel="Risk by the final score", ylabel="Deaths, if operated on")
            in_percent(axes.xaxis, axes.yaxis)
            axes.legend(loc="lower right")
        return figure

    def remedies(self) -> Figure:
        if (found := self.findings.remedies) is None:
            raise ClinfitError("The remedies were not compared. Run the simulation with remedies=True.")
        names, order = remedy_names(self.study.setting), sorted(found, key=lambda name: found[name].risk_error.mean)
        errors, margins = _with_margins([found[name].risk_error for name in order])
        colours = [style.RED if found[name].change.mean > 0 else style.BLUE for name in order]
        colours[order.index("none")] = style.GREY
        control = self.findings.control.risk_error.mean
        with style.figure(height=2.9) as figure:
            axes = figure.subplots()
            axes.barh([names[name] for name in order], errors, 0.65, xerr=margins, color=colours)
            axes.axvline(control, color=style.INK, linewidth=1, linestyle="--", label=CONTROL)
            axes.set(xlabel="Risk error", ylim=(len(order) - 0.5, -0.5))
            axes.legend(loc="upper right")
        return figure

    def sweep(self) -> Figure:
        if (sweep := self.findings.sweep) is None:
            raise ClinfitError("Nothing was swept. Run the simulation with, for one, sweep='cutoff=0.05,0.1,0.2'.")
        titles = {"risk_error": "Risk error", "expected_over_true": "Expected / true", "locked_out": "Locked out"}
        selected = [sweep.results[place] for place in np.argsort(sweep.values)]
        with style.figure(height=3) as figure:
            for axes, (name, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
                for arm, (colour, label) in zip(([each.control for each in selected], selected), _ARMS, strict=True):
                    means, margins = _with_margins([getattr(each, name) for each in arm])
                    axes.errorbar(np.sort(sweep.values), means, margins, marker="o", color=colour, label=label)
                axes.set(title=title, xlabel=sweep.option.replace("_", "-"))
            figure.axes[2].set_ylim(-0.002, max(figure.axes[2].get_ylim()[1], 0.05))
            in_percent(figure.axes[2].yaxis)
            figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
        return figure

    def _strongest(self, candidates: Candidates) -> list[int]:
        """The two columns to draw, continuous ones first. With only one, column 0 stands for the order of arrival."""
        columns, population = candidates.sample.columns, self.study.population

        def rank(k: int) -> tuple[bool, bool, float]:
            is_bend = "'" in population.names[k]
            return not is_bend, len(np.unique(columns[k])) > _MANY_VALUES, abs(population.beta[k]) * columns[k].std()

        return [*sorted(sorted(range(1, len(columns)), key=rank)[-2:]), 0][:2]

    def _name(self, column: int) -> str:
        return self.study.population.names[column] if column else "Order of arrival"

    def _positions(self, candidates: Candidates, column: int) -> np.ndarray:
        if not column:
            return np.arange(self.study.setting.candidates)
        values = self._values(candidates, column)
        distinct = np.unique(values)
        spread = np.diff(distinct).min() if 1 < len(distinct) <= _MANY_VALUES else 0
        return values + spread * np.random.default_rng(column).uniform(-0.2, 0.2, len(values))

    def _values(self, candidates: Candidates, column: int) -> np.ndarray:
        population = self.study.population
        return candidates.sample.columns[column] * population.scale[column] + population.centre[column]

    def _grid(self, candidates: Candidates, column: int) -> np.ndarray:
        values = self._values(candidates, column) if column else self._positions(candidates, 0)
        return np.linspace(values.min(), values.max(), 80)

    def _boundary(
        self, axes: Axes, candidates: Candidates, pair: list[int], beta: np.ndarray, line: str, label: str
    ) -> None:
        """Draw where an otherwise average patient meets the cutoff. A spline's columns move with their variable."""
        population, sample = self.study.population, candidates.sample
        grids, effects = [self._grid(candidates, column) for column in pair], []
        for column, grid in zip(pair, grids, strict=True):
            family = [k for k, name in enumerate(population.names) if name.rstrip("'") == population.names[column]]
            effect = beta[family] @ sample.columns[family]
            values = self._values(candidates, column)
            order = np.argsort(values)
            effects.append(np.interp(grid, values[order], effect[order]) - effect.mean())
        excess = sample.predictor(beta).mean() + effects[0] + effects[1][:, None] - self.study.setting.threshold
        if excess.min() < 0 < excess.max():
            axes.contour(*grids, excess, [0], colors=style.INK, linestyles=line, linewidths=1.2)
        axes.plot([], [], line, color=style.INK, linewidth=1.2, label=label)


def _with_margins(averages: list[MonteCarloMean]) -> tuple[list[float], list[float]]:
    return [average.mean for average in averages], [2 * average.mc_error for average in averages]


def _settled_range(selected: RefittedCoefficient, control: RefittedCoefficient) -> tuple[float, float]:
    """Limits that leave out the wild first years, which would flatten the rest."""
    values = [selected.truth]
    for path in (selected.by_year, control.by_year):
        settled = np.array(path.year) >= path.year[-1] / 20
        values += [path.lower[settled].min(), path.upper[settled].max()]
    margin = 0.1 * (max(values) - min(values)) or 0.1
    return min(values) - margin, max(values) + margin
