"""Many replicates of the loop and of its control, measured and summarised with Monte Carlo errors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, is_dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from clinfit.risk.outcomes.concordance import binary_concordance
from clinfit.risk.outcomes.outcome import Outcome
from clinfit.risk.performance.measures import calibration_line, line_sample
from clinfit.risk.regression.fitter import ROUGH, inv_logit
from clinfit.risk.regression.intervals import normal_quantile
from clinfit.risk.simulation.findings import (
    ArmMeasures,
    ArmResults,
    CalibrationBands,
    CoefficientPath,
    GroupMeasures,
    MonteCarloMean,
    RefittedCoefficient,
    RemedyMeasures,
    SettingResults,
)
from clinfit.risk.simulation.loop import History, run_years, shown_years
from clinfit.risk.simulation.options import Setting
from clinfit.risk.simulation.population import Candidates, SourcePopulation
from clinfit.risk.simulation.remedies import remedies
from clinfit.support.executors import Workers
from clinfit.support.monte_carlo import mean_and_error

BANDS = 12
_BAND_EDGES = np.linspace(0, 1, BANDS + 1)[1:-1]


class _ArmRun(NamedTuple):
    """One arm of one replicate."""

    measures: ArmMeasures[float]
    path: np.ndarray  # year by coefficient
    covered: np.ndarray  # whether each coefficient's interval holds its target
    bands: dict[str, list[np.ndarray]]  # for each group, the patients, expected and observed deaths in bands of risk


@dataclass(frozen=True)
class FeedbackStudy:
    population: SourcePopulation
    setting: Setting
    seed: int
    level: float
    with_remedies: bool

    @cached_property
    def target(self) -> np.ndarray:
        return self.population.to_units @ self.population.target(self.setting.frailty)

    @cached_property
    def control(self) -> Setting:
        return replace(self.setting, operate="all")

    @cached_property
    def _risk_cuts(self) -> np.ndarray:
        """The same bands of predicted risk for every replicate, so that they can be pooled."""
        return np.quantile(self.candidates(0).risk, _BAND_EDGES)

    def candidates(self, replicate: int) -> Candidates:
        return Candidates.draw(self.population, self.setting, np.random.default_rng([self.seed, replicate]))

    def run(self, replicates: int, workers: Workers) -> SettingResults:
        selected, control, remedied = zip(*workers.run("Simulating", self._replicate, replicates), strict=True)
        excess = [a.measures.risk_error - b.measures.risk_error for a, b in zip(selected, control, strict=True)]
        return SettingResults(
            **vars(self._summary(selected)),
            control=self._summary(control),
            excess_risk_error=_averaged(excess),
            remedies=_averaged(remedied) if self.with_remedies else None,
        )

    def _replicate(self, index: int) -> tuple[_ArmRun, _ArmRun, dict[str, RemedyMeasures[float]]]:
        candidates = self.candidates(index)
        history = run_years(candidates, self.setting)
        control = history if self.setting.operate == "all" else run_years(candidates, self.control)
        selected, remedied = self._measure(candidates, history), {}
        if self.with_remedies:
            for name, (risk, operations) in remedies(candidates, self.setting, history).items():
                error, ratio = _errors(risk, candidates.risk)
                remedied[name] = RemedyMeasures(error, ratio, error - selected.measures.risk_error, float(operations))
        return selected, self._measure(candidates, control), remedied

    def _measure(self, candidates: Candidates, history: History) -> _ArmRun:
        fit, operated, units = history.fit, history.operated, self.population.to_units
        logit, outcome = candidates.sample.predictor(fit.beta), candidates.sample.outcome
        risk, order = inv_logit(logit), np.argsort(logit)
        members = {"operated": operated, "turned_down": ~operated, "everyone": np.ones(len(risk), bool)}
        groups, bands, band = {}, {}, np.searchsorted(self._risk_cuts, risk)
        for name, rows in members.items():
            groups[name] = _within(rows, logit, order, risk, candidates)
            bands[name] = [np.bincount(band, rows * values, BANDS) for values in (1.0, risk, outcome)]
        locked_out, separated = history.is_locked_out(self.setting), history.separated > 0
        measures = ArmMeasures(*_errors(risk, candidates.risk), float(operated.sum()), locked_out, separated, groups)
        se = np.linalg.norm(fit.whitener @ units[:, fit.used].T, axis=0)
        covered = np.abs(units @ fit.beta - self.target) <= normal_quantile(self.level) * se
        return _ArmRun(measures, history.path @ units.T, covered, bands)

    def _summary(self, runs: Sequence[_ArmRun]) -> ArmResults:
        paths, covered = np.array([run.path for run in runs]), np.array([run.covered for run in runs])
        truth, coefficients = self.population.to_units @ self.population.beta, {}
        for k, name in enumerate(self.population.names):
            mean, coverage = _averaged(paths[:, -1, k]), _averaged(covered[:, k])
            sd, bias = mean.mc_error * math.sqrt(len(runs)), MonteCarloMean(mean.mean - self.target[k], mean.mc_error)
            path = CoefficientPath(shown_years(self.setting), *np.quantile(paths[:, :, k], (0.1, 0.5, 0.9), axis=0))
            coefficients[name] = RefittedCoefficient(truth[k], self.target[k], mean, sd, bias, coverage, path)
        calibration = {}
        for name in runs[0].bands:
            patients, predicted, observed = np.sum([run.bands[name] for run in runs], axis=0)
            full = patients > max(0.005 * patients.sum(), 20)
            calibration[name] = CalibrationBands(predicted[full] / patients[full], observed[full] / patients[full])
        measures = _averaged([run.measures for run in runs])
        return ArmResults(**vars(measures), coefficients=coefficients, calibration=calibration)


def _errors(risk: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """The mean distance from the true risk, and the ratio of expected to true deaths."""
    return np.abs(risk - truth).mean(), risk.sum() / truth.sum()


def _within(
    rows: np.ndarray, logit: np.ndarray, order: np.ndarray, risk: np.ndarray, candidates: Candidates
) -> GroupMeasures[float]:
    if not rows.any():
        return GroupMeasures(0, *[math.nan] * 5)
    outcome = candidates.sample.outcome
    line = calibration_line(line_sample(logit[rows], Outcome(outcome[rows])), ROUGH)
    return GroupMeasures(
        share=rows.mean(),
        risk_error=np.abs(risk - candidates.risk)[rows].mean(),
        predicted=risk[rows].mean(),
        actual=candidates.own_risk[rows].mean(),
        slope=line.beta[1] if line else math.nan,
        c=binary_concordance(logit, order, outcome, rows.astype(float)),
    )


def _averaged(runs: Any) -> Any:
    """The shape that each of the runs has, with a `MonteCarloMean` in place of every number."""
    first: Any = runs[0]
    if isinstance(first, dict):
        return {name: _averaged([run[name] for run in runs]) for name in first}
    if is_dataclass(first):
        return type(runs[0])(**_averaged([vars(run) for run in runs]))
    return MonteCarloMean(*mean_and_error(runs))
