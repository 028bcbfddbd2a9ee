"""What a fitted score says about each coefficient and variable, in the table's own units."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from clinfit.risk.outcomes.event_times import EventTimes
from clinfit.risk.patients.cohort import Cohort, CompletedSample
from clinfit.risk.patients.design import Term
from clinfit.risk.patients.repeats import Repeats
from clinfit.risk.regression.fitter import RegressionFit, WeightedRows, maximise, unstandardiser
from clinfit.risk.regression.intervals import (
    likelihood_ratio,
    normal_quantile,
    profile_limit,
    standard_errors,
    wald_reduction,
)
from clinfit.risk.regression.residuals import robust_covariance, row_scores, trends_in_time
from clinfit.risk.scores.equation import Equation
from clinfit.risk.scores.findings import ALL_TERMS, ScoreCoefficient, VariableTest
from clinfit.risk.scores.seen_values import SeenValues
from clinfit.support.parallel import run_all

_UNLIMITED = 1e9  # degrees of freedom


@dataclass(frozen=True)
class Inference:
    """A fit's intervals and tests. Imputed copies are fitted at once; Rubin's rules add the variance between them."""

    cohort: Cohort
    completed: CompletedSample
    fit: RegressionFit
    repeats: Repeats
    threads: int | None

    @property
    def is_robust(self) -> bool:
        """Whether the likelihood's curvature is no guide, so that intervals and tests are Wald's, from the sandwich."""
        return self.repeats.clusters is not None or self.cohort.outcome.competing_events > 0

    @cached_property
    def used(self) -> np.ndarray:
        is_kept = (self.fit.beta != 0) | (self.completed.sample.all_columns == 0)
        return np.flatnonzero(is_kept) if self.fit.penalty.lasso else self.fit.used

    @cached_property
    def inverse_information(self) -> np.ndarray:
        """The inverse information. A lasso takes that of an unpenalised fit of its columns."""
        if self.fit.penalty.lasso:
            return np.linalg.pinv(self.completed.sample.derivatives(self.used, self.fit.beta)[2], hermitian=True)
        return self.fit.covariance

    @cached_property
    def within(self) -> np.ndarray:
        """The covariance, had nothing been imputed."""
        if not self.is_robust:
            return self.inverse_information
        completed, clusters = self.completed, self.repeats.clusters
        of_rows = completed.patients if clusters is None else clusters[completed.patients]
        sandwich = robust_covariance(completed.sample, self.used, self.fit, self.inverse_information, of_rows)
        return sandwich + self.between * (1 - 1 / completed.copies)  # which averaging over the copies took out

    @cached_property
    def between(self) -> np.ndarray:
        """The covariance between imputed copies. Each one's estimate is one Newton step from the common one."""
        completed, copies = self.completed, self.completed.copies
        if copies == 1:
            return np.zeros_like(self.inverse_information)
        by_row = row_scores(completed.sample, self.used, self.fit.beta)
        gradients = [scores[-copies * completed.imputed :].reshape(copies, -1).sum(axis=1) for scores in by_row]
        return (1 + 1 / copies) * np.atleast_2d(np.cov(self.inverse_information @ gradients * copies))

    @cached_property
    def covariance(self) -> np.ndarray:
        return self.within + self.between

    @cached_property
    def to_units(self) -> np.ndarray:
        return unstandardiser(self.cohort.centre[self.used], self.cohort.scale[self.used])

    def coefficients(self, level: float) -> dict[str, ScoreCoefficient]:
        """The coefficients by name. A Cox score's intercept is its baseline, and is left out."""
        positions = range(0 if self.cohort.outcome.horizon is None else 1, len(self.used))
        rows = run_all(lambda position: self._coefficient(position, level), positions, self.threads)
        names = [self.cohort.design.names[self.used[position]] for position in positions]
        return dict(zip(names, rows, strict=True))

    def proportional_hazards(self, terms: list[Term]) -> dict[str, VariableTest] | None:
        """For each term, and for all at once, a test that its hazard ratio does not change with time."""
        outcome = self.cohort.outcome
        marks = {term.label: marked for term in terms if (marked := np.isin(self.used, term.columns)).any()}
        if not isinstance(outcome, EventTimes) or not marks or outcome.clock.size < 2:
            return None
        marks[ALL_TERMS], tests = self.used > 0, {}
        statistics = trends_in_time(self.completed.sample, self.used, self.fit.beta, outcome.clock, marks)
        for name, statistic in statistics.items():
            freedom, block = int(marks[name].sum()), np.ix_(marks[name], marks[name])
            if self.repeats.clusters is not None:
                design_effect = np.trace(np.linalg.solve(self.inverse_information[block], self.within[block])) / freedom
                statistic /= max(1, design_effect)
            tests[name] = VariableTest(statistic, freedom, float(chdtrc(freedom, statistic)))
        return tests

    def tests(self, terms: list[Term]) -> dict[str, VariableTest]:
        """For each variable, a test of all the columns that read it; and one for each interaction."""
        if self.fit.penalty.lasso:
            return {}
        groups: dict[str, list[int]] = {}
        for term in terms:
            for name in (*term.variables, term.label) if term.is_interaction else term.variables:
                groups.setdefault(name, []).extend(term.columns)
        marks = {name: marked for name, columns in groups.items() if (marked := np.isin(self.used, columns)).any()}
        return dict(zip(marks, run_all(self._test, marks.values(), self.threads), strict=True))

    def _test(self, marked: np.ndarray) -> VariableTest:
        """A likelihood ratio, deflated by the share of the variance that imputation adds."""
        freedom, block = int(marked.sum()), np.ix_(marked, marked)
        if self.is_robust:
            statistic = wald_reduction(self.fit.beta[self.used], self.covariance, marked)[0]
            left = self._freedom - freedom + 1
            p = float(fdtrc(freedom, left, statistic / freedom * left / self._freedom))
            return VariableTest(statistic, freedom, p)
        statistic, p = likelihood_ratio(self.completed.sample, self.fit, marked)
        if self.completed.copies > 1:
            excess = np.trace(np.linalg.solve(self.within[block], self.between[block])) / freedom
            statistic /= 1 + excess
            p = float(fdtrc(freedom, self._rubin_freedom(excess) * (freedom + 1) / 2, statistic / freedom))
        return VariableTest(statistic, freedom, p)

    @property
    def _freedom(self) -> float:
        """The degrees of freedom of the sandwich."""
        return (self.repeats.cluster_count or _UNLIMITED) - 1

    def _rubin_freedom(self, excess: float) -> float:
        return min((self.completed.copies - 1) * (1 + 1 / excess) ** 2, _UNLIMITED) if excess > 1e-9 else _UNLIMITED

    def _coefficient(self, position: int, level: float) -> ScoreCoefficient:
        contrast = self.to_units[position]
        estimate = float(contrast @ self.fit.beta[self.used])
        within, between = (float(contrast @ part @ contrast) for part in (self.within, self.between))
        se = p = lower = upper = math.nan
        if not self.fit.penalty.lasso:
            se, freedom = math.sqrt(within + between), min(self._rubin_freedom(between / within), self._freedom)
            sides = [within, within] if self.is_robust else self._profile_variances(position, level)
            down, up = (stdtrit(freedom, (1 + level) / 2) * math.sqrt(side + between) for side in sides)
            lower, upper = estimate - down, estimate + up
            if self.fit.penalty.firth and position:  # Wald's test has little power under separation
                p = self._test(self.used == self.used[position]).p
            else:
                p = float(2 * stdtr(freedom, -abs(estimate) / se))
        name, key = self.cohort.design.names[self.used[position]], f"{self.cohort.outcome.scale.ratio}_ratio"
        with np.errstate(over="ignore"):
            ratios = np.exp([math.nan] * 3 if name in self.cohort.design.spline_columns else [estimate, lower, upper])
        keys = key, f"{key}_lower", f"{key}_upper"
        return ScoreCoefficient(estimate, se, p, lower, upper, **dict(zip(keys, ratios.tolist(), strict=True)))

    def _profile_variances(self, position: int, level: float) -> list[float]:
        """The variances that would give a Wald interval the profile's lower and upper end."""
        sample, fit = (self.completed.sample, self.fit) if position else self._with_plain_intercept()
        z, unit = normal_quantile(level), self.to_units[position, position]
        reach = [profile_limit(sample, fit, position, side * z) - fit.beta[fit.used[position]] for side in (-1, 1)]
        return [(way * unit / z) ** 2 for way in reach]

    def _with_plain_intercept(self) -> tuple[WeightedRows, RegressionFit]:
        """The same fit on columns that are not centred, where the first coefficient is the intercept as reported."""
        sample, shift = self.completed.sample, self.cohort.centre / self.cohort.scale
        moved = replace(sample, columns=sample.columns + shift[:, None], reach=sample.reach + np.abs(shift))
        start = self.fit.beta.copy()
        start[0] -= shift @ start
        return moved, maximise(moved, self.used, self.fit.penalty, start)

    def equation(self) -> Equation:
        design, scale = self.cohort.design.keeping(self.used.tolist()), self.cohort.scale[self.used]
        predictors = {name: SeenValues.of(self.cohort.variables[name]) for name in design.variables}
        padded = np.zeros((len(self.fit.beta), len(self.fit.beta)))
        padded[np.ix_(self.used, self.used)] = self.covariance
        widest = float(standard_errors(self.completed.sample.columns, padded).max())
        beta, covariance = self.fit.beta[self.used] / scale, self.covariance / np.outer(scale, scale)
        offset = float(np.average(self.completed.sample.offset, weights=self.completed.sample.weight))
        means, horizon = self.cohort.centre[self.used], self.cohort.outcome.horizon
        return Equation(design, predictors, means, beta, covariance, offset, widest, horizon)
