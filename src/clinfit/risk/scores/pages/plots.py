"""Figures of a score's effects and of its performance."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from clinfit.pages import style
from clinfit.risk.patients.variables import PatientVariable, compute
from clinfit.risk.performance.centres import GROUP_MEASURES, ValidationByGroup
from clinfit.risk.performance.curves import PerformanceCurves
from clinfit.risk.performance.measures import MEASURE_NAMES
from clinfit.risk.plotting import grid_height, in_percent, label_points, panels
from clinfit.risk.regression.intervals import normal_quantile
from clinfit.risk.scores.equation import Equation
from clinfit.risk.scores.findings import ScoreFindings
from clinfit.support.errors import ClinfitError
from clinfit.support.keywords import Public

_FUNNEL_LEVELS = {0.95: "--", 0.998: "-"}
_MOST_NAMED = 15  # groups in a funnel plot


def _forest(axes: Axes, labels: Sequence[str], rows: Sequence[Sequence[float]], ideal: float | None) -> None:
    """Draw a forest plot. Each row is an estimate and its limits."""
    estimate, lower, upper = np.where(np.isfinite(rows), rows, np.nan).T
    places = np.arange(len(labels))
    if ideal is not None:
        axes.axvline(ideal, color=style.GREY, linewidth=0.8, linestyle="--")
    axes.hlines(places, lower, upper, color=style.BLUE)
    axes.plot(estimate, places, "o", color=style.BLUE)
    axes.set_yticks(places, labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)


class RiskCurvePlots(Public):
    """The curves of one score, or of several overlaid."""

    def __init__(self, curves: Mapping[str, PerformanceCurves], level: float) -> None:
        self._curves, self._level = curves, level

    def _each(self) -> Iterator[tuple[str, PerformanceCurves, str]]:
        """Each score's name, curves and colour."""
        return zip(self._curves, self._curves.values(), (style.BLUE, style.GREEN), strict=False)

    def calibration(self) -> Figure:
        with style.figure(5.6, 4.6) as figure:
            axes, top = figure.subplots(), 0.0
            axes.plot([0, 1], [0, 1], "--", color=style.GREY, linewidth=0.8, label="Perfect")
            for name, curves, colour in self._each():
                smooth, groups = curves.calibration, curves.groups
                top = np.nanmax([top, *smooth.predicted, *groups.observed, *smooth.observed])
                sizes = np.array(groups.effective_patients or groups.patients)
                lower, upper = _wilson(np.array(groups.observed), sizes, normal_quantile(self._level))
                axes.fill_between(smooth.predicted, smooth.lower, smooth.upper, color=colour, alpha=0.12, lw=0)
                axes.plot(smooth.predicted, smooth.observed, color=colour, label=name or "Smoothed")
                axes.vlines(groups.predicted, lower, upper, color=colour, linewidth=0.7)
                axes.plot(groups.predicted, groups.observed, "o", color=colour)
            axes.plot(
                [], [], "o", color=style.GREY if len(self._curves) > 1 else style.BLUE, label="Tenths of the patients"
            )
            self._add_to_calibration(axes)
            top = min(1.08 * top, 1)
            axes.set(xlim=(0, top), ylim=(-0.01 * top, top), xlabel="Predicted risk", ylabel="Observed risk")
            in_percent(axes.xaxis, axes.yaxis)
            axes.legend(loc="lower right")
        return figure

    def _add_to_calibration(self, axes: Axes) -> None:
        pass

    def roc(self) -> Figure:
        with style.figure(4.2, 4) as figure:
            self._roc(figure.subplots())
        return figure

    def decision(self) -> Figure:
        with style.figure(5.6, 4) as figure:
            self._decision(figure.subplots())
        return figure

    def usefulness(self) -> Figure:
        """The ROC curve beside the decision curve."""
        with style.figure(height=3.5) as figure:
            left, right = figure.subplots(1, 2, width_ratios=(4, 5))
            self._roc(left)
            self._decision(right)
        return figure

    def _roc(self, axes: Axes) -> None:
        axes.plot([0, 1], [0, 1], "--", color=style.GREY, linewidth=0.8)
        for name, curves, colour in self._each():
            axes.plot(curves.roc.false_positive, curves.roc.true_positive, color=colour, label=name)
        axes.set(xlabel="1 − specificity", ylabel="Sensitivity", title="ROC curve")
        in_percent(axes.xaxis, axes.yaxis)
        if len(self._curves) > 1:
            axes.legend(loc="lower right")

    def _decision(self, axes: Axes) -> None:
        widest = max((curves.decision for curves in self._curves.values()), key=lambda curve: curve.threshold[-1])
        top = 100 * np.nanmax(
            [1e-6, *widest.everyone, *(gain for c in self._curves.values() for gain in c.decision.score)]
        )
        for name, curves, colour in self._each():
            gain = 100 * np.array(curves.decision.score)
            axes.plot(curves.decision.threshold, gain, color=colour, label=f"Act by {name or 'the score'}", zorder=3)
        axes.plot(widest.threshold, 100 * np.array(widest.everyone), color=style.ORANGE, label="Act on everyone")
        axes.axhline(0, color=style.GREY, linewidth=1, label="Act on no one")
        axes.set(xlabel="Risk threshold", ylabel="Net benefit, in events per 100 patients", title="Decision curve")
        axes.set_ylim(-0.15 * top, 1.08 * top)
        in_percent(axes.xaxis)
        axes.legend()


class PerformancePlots(RiskCurvePlots):
    def __init__(self, curves: PerformanceCurves, level: float, by_group: ValidationByGroup | None) -> None:
        super().__init__({"": curves}, level)
        self._by_group = by_group

    def groups(self) -> Figure:
        validation = self._validation()
        labels = [*validation.groups, *(["Pooled", "A new group"] if validation.pooled else [])]
        with style.figure(height=1 + 0.22 * len(labels)) as figure:
            for axes, name in zip(figure.subplots(1, 3, sharey=True), GROUP_MEASURES, strict=True):
                rows = [group.with_limits(name) for group in validation.groups.values()]
                if validation.pooled:
                    pooled = validation.pooled[name]
                    rows += [
                        (pooled.estimate, pooled.lower, pooled.upper),
                        (math.nan, pooled.new_lower, pooled.new_upper),
                    ]
                    axes.axhspan(len(labels) - 2.5, len(labels) - 0.5, color=style.LIGHT, alpha=0.5, lw=0)
                _forest(axes, labels, rows, None if name == "c" else 1)
                axes.set_title(MEASURE_NAMES[name])
            figure.axes[0].set_ylabel(validation.column)
        return figure

    def funnel(self) -> Figure:
        """Each group's risk-adjusted outcome against its expected events, with the limits of chance."""
        validation = self._validation()
        if (overall := validation.overall_risk) is None:
            raise ClinfitError("This score was saved without its groups' expected events. Fit it again.")
        known = {label: g for label, g in validation.groups.items() if math.isfinite(g.observed_over_expected)}
        expected = np.array([(g.expected_risk or 0) * (g.effective_rows or 0) for g in known.values()])
        ratios = np.array([g.observed_over_expected for g in known.values()])
        sizes = np.geomspace(max(0.8 * expected.min(initial=10), 0.5), 1.1 * expected.max(initial=10), 200)
        with style.figure(6.4, 4.2) as figure:
            axes = figure.subplots()
            axes.axhline(overall, color=style.GREY, linewidth=0.8)
            for level, line in _FUNNEL_LEVELS.items():
                lower, upper = overall * _chance_limits(sizes, overall, level)
                axes.plot(sizes, lower, line, sizes, upper, line, color=style.GREY, linewidth=0.8)
            lower, upper = _chance_limits(expected, overall, min(_FUNNEL_LEVELS))
            is_outside = (ratios < lower) | (ratios > upper)
            axes.scatter(expected, overall * ratios, color=np.where(is_outside, style.RED, style.BLUE), zorder=3)
            top = overall * max(2, 1.15 * ratios.max(initial=0))
            axes.set(xlabel="Expected events", ylabel="Risk-adjusted outcome", xlim=(0, sizes[-1]), ylim=(0, top))
            in_percent(axes.yaxis)
            labels = {at: label for at, label in enumerate(known) if is_outside[at]}  # these have the first choice
            if len(known) <= _MOST_NAMED:
                labels |= enumerate(known)
            label_points(figure, axes, np.column_stack([expected, overall * ratios]), labels)
        return figure

    def _validation(self) -> ValidationByGroup:
        if self._by_group is None:
            raise ClinfitError("There are no groups to draw. Name their column with validate_by.")
        return self._by_group


class ScorePlots(PerformancePlots):
    def __init__(self, findings: ScoreFindings, equation: Equation) -> None:
        super().__init__(findings.curves, findings.level, findings.validated_by)
        self._findings, self._equation = findings, equation

    def _add_to_calibration(self, axes: Axes) -> None:
        corrected, scale = self._findings.corrected, self._equation.scale
        risk = self._findings.curves.calibration.predicted
        if corrected and math.isfinite(corrected.slope):
            line = scale.risk(corrected.intercept + corrected.slope * scale.of_risk(np.array(risk)))
            axes.plot(risk, line, color=style.RED, label="Expected in new patients")

    @property
    def has_ratios(self) -> bool:
        return bool(self._ratios())

    @property
    def curved(self) -> list[str]:
        """The continuous variables that have a term to themselves."""
        alone = {term.variables for term in self._equation.design.terms}
        known = self._equation.predictors.items()
        return [name for name, seen in known if seen.levels is None and not seen.two_valued and (name,) in alone]

    def ratios(self) -> Figure:
        rows, kind = self._ratios(), self._equation.scale.ratio
        if not rows:
            raise ClinfitError(f"The score has no {kind} ratio to draw.")
        with style.figure(6.4, 0.9 + 0.25 * len(rows)) as figure:
            axes = figure.subplots()
            _forest(axes, list(rows), list(rows.values()), 1)
            axes.set(xscale="log", xlabel=f"{kind.capitalize()} ratio")
            if 4 < axes.get_xlim()[1] / axes.get_xlim()[0] < 2000:
                axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), minor_formatter=NullFormatter())
                axes.xaxis.set_major_formatter("{x:g}")
        return figure

    odds_ratios = hazard_ratios = ratios

    def effects(self) -> Figure:
        """Risk along each continuous variable. The columns that read other variables stay at their means."""
        if not self.curved:
            raise ClinfitError("The score has no continuous variable to draw.")
        z, risk = normal_quantile(self._level), self._equation.scale.risk
        with style.figure(height=grid_height(len(self.curved))) as figure:
            for axes, name in zip(panels(figure, len(self.curved)), self.curved, strict=True):
                grid, line, se = self._along(name)
                axes.fill_between(grid, risk(line - z * se), risk(line + z * se), alpha=0.15, lw=0)
                axes.plot(grid, risk(line))
                axes.set(xlabel=name, ylabel="Risk", ylim=(0, None))
                in_percent(axes.yaxis)
        return figure

    def _ratios(self) -> dict[str, list[float]]:
        of_splines = {name: [r.estimate, r.lower, r.upper] for name, r in (self._findings.ratios or {}).items()}
        return of_splines | self._findings.single_ratios(self._equation.design.spline_columns)

    def _along(self, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        equation, seen = self._equation, self._equation.predictors[name]
        assert seen.low is not None and seen.high is not None
        grid = np.linspace(seen.low, seen.high, 100)
        columns = np.zeros((len(equation.beta), len(grid)))
        columns[0] = 1
        for k in [k for term in equation.design.terms if term.variables == (name,) for k in term.columns]:
            columns[k] = compute(equation.design.nodes[k - 1], {name: PatientVariable(name, grid)}) - equation.means[k]
        return grid, (equation.mean_offset or 0) + equation.beta @ columns, equation.standard_errors(columns)


def _wilson(share: np.ndarray, count: np.ndarray, z: float) -> tuple[np.ndarray, np.ndarray]:
    middle, margin = share + z**2 / (2 * count), z * np.sqrt(share * (1 - share) / count + (z / (2 * count)) ** 2)
    return (middle - margin) / (1 + z**2 / count), (middle + margin) / (1 + z**2 / count)


def _chance_limits(expected: np.ndarray, risk: float, level: float) -> np.ndarray:
    """The limits of observed over expected: the binomial's quantiles, interpolated as Spiegelhalter (2005) does."""
    from scipy.stats import binom

    rows, tails = np.maximum(np.round(expected / risk), 1), np.array([[1 - level], [1 + level]]) / 2
    chance = np.minimum(expected / rows, 1)
    count = binom.ppf(tails, rows, chance)
    excess = (binom.cdf(count, rows, chance) - tails) / binom.pmf(count, rows, chance)
    return np.where(count > 0, count + 0.5 - excess, 0) / expected
