"""Internal validation: the whole procedure again, on resamples or without each centre in turn."""

import math
from dataclasses import dataclass

import numpy as np

from clinfit.risk.notes import Notes
from clinfit.risk.outcomes.outcome import Outcome
from clinfit.risk.patients.cohort import Cohort, CompletedSample
from clinfit.risk.patients.design import variables_of
from clinfit.risk.patients.repeats import Repeats
from clinfit.risk.performance.centres import JudgedGroup, judge_group
from clinfit.risk.performance.measures import Performance, calibration_line, line_sample, squared_errors
from clinfit.risk.regression.fitter import ROUGH, RegressionFit, weighted_sum
from clinfit.risk.scores.findings import ByMeasure, CorrectedPerformance
from clinfit.risk.scores.procedure import Development, Procedure, develop
from clinfit.support.errors import ClinfitError
from clinfit.support.executors import Workers
from clinfit.support.monte_carlo import mean_and_error
from clinfit.support.options import Cluster
from clinfit.tables import Factor

_LINE = ("intercept", "slope")
USUAL_RESAMPLES, FEWEST_RESAMPLES = 200, 10
_ROWS_IN_ALL_RESAMPLES = 100_000_000
_RESAMPLES, _GROUPS = 1, 2  # streams of random numbers


@dataclass(frozen=True)
class Validator:
    cohort: Cohort
    repeats: Repeats
    procedure: Procedure
    judged: CompletedSample  # the patients, with no value imputed from an outcome
    original: RegressionFit
    seed: int
    threads: int | None

    def correct(
        self, apparent: Performance, resamples: int | None, cluster: Cluster, notes: Notes
    ) -> CorrectedPerformance | None:
        """The measures less their optimism, with a note of any resamples that were awkward."""
        if resamples is None and (resamples := self._affordable_resamples()) < USUAL_RESAMPLES:
            notes.tell(f"A table this large has little optimism, so {resamples} resamples are used. See --bootstrap.")
        if not resamples:
            return None
        corrected = self._bootstrap(resamples, apparent, cluster)
        if count := corrected.separated:
            notes.tell(f"{count} of {resamples} resamples were separated, and were fitted by Firth's method.")
        if count := corrected.undefined.c:
            notes.tell(
                f"{count} of {resamples} resamples had only one kind of outcome, and are not in the corrected C."
            )
        if count := corrected.undefined.slope:
            notes.tell(
                f"{count} of {resamples} resamples have no calibration slope, and are not in the corrected one: "
                "their score gave everyone the same risk, or split all patients' outcomes perfectly."
            )
        return corrected

    def _affordable_resamples(self) -> int:
        """Optimism shrinks as 1 / rows and its noise with it, so a very large table needs fewer resamples."""
        procedure = self.procedure
        is_costly = self.cohort.has_blanks or procedure.selects or procedure.tunes or procedure.penalty == "firth"
        affordable = _ROWS_IN_ALL_RESAMPLES // (len(self.cohort) * (10 if is_costly else 1))
        return max(FEWEST_RESAMPLES, min(USUAL_RESAMPLES, affordable))

    def _bootstrap(self, resamples: int, apparent: Performance, cluster: Cluster) -> CorrectedPerformance:
        """Harrell's correction: each measure less the mean by which a resample's score flatters itself."""
        results = Workers(self.threads, cluster).run("Resampling", self._resample, resamples)
        names = list(results[0][0][0])
        own, honest = (
            np.array([[judged[side][name] for judged, _, _ in results] for name in names]) for side in (0, 1)
        )
        as_fitted = np.array([getattr(apparent, name) for name in names])
        # A score that splits its own resample perfectly has no calibration line there. Such scores are the most
        # overfitted of all, so they must still count: the apparent line stands in.
        gaps = np.where(np.isnan(own) & np.isin(names, _LINE)[:, None], as_fitted[:, None], own) - honest
        optimism, error = np.array([mean_and_error(row) for row in gaps]).T

        def by_measure(values: np.ndarray) -> ByMeasure:
            return ByMeasure(**dict(zip(names, values.tolist(), strict=True)))

        labels = [term.label for term in self.cohort.design.terms]
        return CorrectedPerformance(
            **vars(by_measure(as_fitted - optimism)),
            resamples=resamples,
            optimism=by_measure(optimism),
            monte_carlo_error=by_measure(error),
            undefined=by_measure(np.isnan(gaps).sum(axis=1)),
            separated=sum(separated for _, separated, _ in results),
            kept={label: sum(label in kept for _, _, kept in results) / resamples for label in labels},
        )

    def leave_groups_out(self, groups: Factor, level: float) -> list[JudgedGroup]:
        """Each group's results under the score that the other groups' patients give."""
        cohort = self.cohort

        def leave_out(code: int) -> JudgedGroup:
            held_out = groups.codes == code
            others = self.repeats.apart_from(held_out)
            if 2 * others.sum() < (~held_out).sum():
                raise ClinfitError(
                    f"Most other rows are of patients also in `{groups.levels[code]}`, so it cannot be left out. "
                    "If each centre numbers its own patients, name both columns, as in --patient centre,ID."
                )
            development = self._repeat(others.astype(float), np.random.default_rng([self.seed, _GROUPS, code]))
            predictor = self.judged.predictors(development.fit.beta, cohort.outcome.scale)
            used = {name: cohort.variables[name] for name in variables_of(development.terms)}
            has_baseline = not math.isnan(cohort.outcome.observed_risk(others.astype(float)).risk)
            return judge_group(held_out, predictor, cohort.outcome, self.repeats, used, level, has_baseline)

        return Workers(self.threads).run("Validating", leave_out, len(groups.levels))

    def _repeat(self, counts: np.ndarray, rng: np.random.Generator) -> Development:
        return develop(self.cohort, self.procedure, counts, self.cohort.completed(counts, rng), rng, self.original)

    def _resample(self, index: int) -> tuple[list[dict[str, float]], bool, set[str]]:
        rng, outcome = np.random.default_rng([self.seed, _RESAMPLES, index]), self.cohort.outcome
        counts = self.repeats.resample(rng, len(outcome))
        development = self._repeat(counts, rng)
        fit = development.fit
        predictor = self.judged.predictors(fit.beta, outcome.scale)
        judged = _judge(predictor, outcome, np.stack([counts, np.ones(len(outcome))]))
        separated = fit.penalty.firth and self.procedure.penalty != "firth"
        return judged, separated, {term.label for term in development.terms}


def _judge(predictor: np.ndarray, outcome: Outcome, weights: np.ndarray) -> list[dict[str, float]]:
    """The fields of `ByMeasure`, for the same predictions under each set of weights."""
    judged, errors = outcome.weighted_concordances(predictor, weights), squared_errors(predictor, outcome)
    sample = line_sample(predictor, outcome)
    for measures, weight in zip(judged, weights, strict=True):
        line = calibration_line(sample.weighted(weight), ROUGH)
        measures["brier"] = weighted_sum(weight, errors) / weight.sum()
        measures |= zip(_LINE, line.beta if line else (math.nan, math.nan), strict=True)
    return judged
