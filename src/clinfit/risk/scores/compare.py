"""`clinfit.risk.compare`: two scores on the same patients."""

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import ndtr

from clinfit.pages.page import Page
from clinfit.risk.notes import Notes
from clinfit.risk.performance.curves import performance_curves
from clinfit.risk.performance.measures import performance, squared_errors, variance_of
from clinfit.risk.regression.fitter import one_blas_thread
from clinfit.risk.regression.intervals import normal_quantile
from clinfit.risk.result import RiskResult
from clinfit.risk.scores.findings import ComparedScore, ComparisonFindings, PairedDifference
from clinfit.risk.scores.naming import name_of_data, names_of, origin_of
from clinfit.risk.scores.new_patients import read_patients, tell_of_few_events
from clinfit.risk.scores.options import RiskCompareOptions
from clinfit.risk.scores.pages.comparison import comparison_page
from clinfit.risk.scores.storage import as_score
from clinfit.support.errors import ClinfitError
from clinfit.support.options import items, takes
from clinfit.support.parallel import choose_seed

if TYPE_CHECKING:
    from clinfit.risk.scores.pages.plots import RiskCurvePlots


class ScoreComparison(RiskResult[ComparisonFindings]):
    """Two scores' performance, and paired tests of the first less the second."""

    @property
    def plot(self) -> "RiskCurvePlots":
        """`calibration()`, `roc()` and `decision()`, each with both scores."""
        from clinfit.risk.scores.pages.plots import RiskCurvePlots

        return RiskCurvePlots({name: score.curves for name, score in self.details.scores.items()}, self.details.level)

    def _page(self, full: bool) -> Page:
        return comparison_page(self.details, self.plot if full else None)


@takes(RiskCompareOptions)
@one_blas_thread()
def compare(options: RiskCompareOptions) -> ScoreComparison:
    sources, seed, notes = [options.first, options.second], choose_seed(options.seed), Notes()
    scores, names = list(map(as_score, sources)), items(options.names) or names_of(sources)
    if len(set(names)) != 2 or len(names) != 2:
        raise ClinfitError("names must hold two different names.")
    if len(horizons := {score.equation.horizon for score in scores}) > 1:
        kinds = " and ".join("none" if horizon is None else f"{horizon:g}" for horizon in horizons)
        raise ClinfitError(f"The scores give risks by different horizons: {kinds}. `risk update --horizon` moves one.")
    both, z = read_patients(scores, options, notes), normal_quantile(options.level)
    enrolment, predictors = both[0].enrolment, [patients.predictor(seed) for patients in both]
    outcome, clusters = enrolment.outcome, enrolment.repeats.clusters
    tell_of_few_events(enrolment, notes)
    for patients, predictor in zip(both, predictors, strict=True):
        patients.tell_of_centring(predictor, notes)

    def paired(difference: float, influence: np.ndarray) -> PairedDifference:
        se = math.sqrt(variance_of(influence, clusters))
        p = float(2 * ndtr(-abs(difference) / se)) if se > 0 else math.nan
        return PairedDifference(difference, se, p, difference - z * se, difference + z * se)

    first, second = map(outcome.concordances, predictors)
    c = {
        name: paired(first[name].value - second[name].value, first[name].influence - second[name].influence)
        for name in first
    }
    gaps = np.subtract(*(squared_errors(predictor, outcome) for predictor in predictors))
    compared = [
        ComparedScore(
            **vars(performance(predictor, outcome, z, False, clusters)),
            formula=patients.score.details.formula,
            origin=origin_of(patients.score.details),
            outside=patients.outside,
            same_patients=patients.built_the_score,
            overlap=patients.overlap,
            curves=performance_curves(predictor, outcome, z, clusters),
        )
        for patients, predictor in zip(both, predictors, strict=True)
    ]
    findings = ComparisonFindings(
        **vars(enrolment.account),
        data=name_of_data(options.data, options.where),
        c_difference=c["c"],
        uno_c_difference=c.get("uno_c"),
        brier_difference=paired(float(gaps.mean()), (gaps - gaps.mean()) / len(gaps)),
        scores=dict(zip(names, compared, strict=True)),
        level=options.level,
        seed=seed,
        notes=notes,
    )
    result = ScoreComparison(findings)
    if options.report is not None:
        result.report(options.report)
    return result
