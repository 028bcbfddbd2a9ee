"""`clinfit.risk.validate`: a score's performance in new patients."""

from dataclasses import replace
from typing import TYPE_CHECKING

from clinfit.pages.page import Page
from clinfit.risk.notes import Notes
from clinfit.risk.performance.centres import by_group, groups_in, judge_group
from clinfit.risk.performance.curves import performance_curves
from clinfit.risk.performance.measures import performance
from clinfit.risk.regression.fitter import one_blas_thread
from clinfit.risk.regression.intervals import normal_quantile
from clinfit.risk.result import RiskResult
from clinfit.risk.scores.findings import ValidationFindings
from clinfit.risk.scores.naming import name_of_data, name_of_score, origin_of
from clinfit.risk.scores.new_patients import read_patients, tell_of_few_events
from clinfit.risk.scores.options import ValidateOptions
from clinfit.risk.scores.pages.validation import validation_page
from clinfit.risk.scores.storage import as_score
from clinfit.support.options import takes
from clinfit.support.parallel import choose_seed
from clinfit.support.text import counted

if TYPE_CHECKING:
    from clinfit.risk.scores.pages.plots import PerformancePlots


class Validation(RiskResult[ValidationFindings]):
    """How a score did on new patients."""

    @property
    def plot(self) -> "PerformancePlots":
        """`calibration()`, `roc()`, `decision()`, `groups()` and `funnel()`, each a Matplotlib figure."""
        from clinfit.risk.scores.pages.plots import PerformancePlots

        return PerformancePlots(self.details.curves, self.details.level, self.details.validated_by)

    def _page(self, full: bool) -> Page:
        return validation_page(self.details, self.plot if full else None)


@takes(ValidateOptions)
@one_blas_thread()
def validate(options: ValidateOptions) -> Validation:
    score, seed, notes, z = as_score(options.score), choose_seed(options.seed), Notes(), normal_quantile(options.level)
    [patients] = read_patients([score], options, notes)
    enrolment, predictor = patients.enrolment, patients.predictor(seed)
    outcome, clusters = enrolment.outcome, enrolment.repeats.clusters
    if outside := patients.outside:
        notes.tell(f"Outside the data that built the score: {counted(outside, 'patient')}, kept in the figures.")
    tell_of_few_events(enrolment, notes)
    patients.tell_of_centring(predictor, notes)
    findings = ValidationFindings(
        **vars(performance(predictor, outcome, z, False, clusters)),
        **vars(enrolment.account),
        score=name_of_score(options.score, score),
        formula=score.details.formula,
        origin=origin_of(score.details),
        data=name_of_data(options.data, options.where),
        outside=outside,
        same_patients=patients.built_the_score,
        overlap=patients.overlap,
        level=options.level,
        seed=seed,
        notes=notes,
        curves=performance_curves(predictor, outcome, z, clusters),
    )
    if (column := options.validate_by) is not None:
        groups = groups_in(enrolment.table, column)
        members = (groups.codes == code for code in range(len(groups.levels)))
        repeats, used = enrolment.repeats, patients.variables
        judged = [judge_group(rows, predictor, outcome, repeats, used, options.level) for rows in members]
        findings = replace(findings, validated_by=by_group(column, groups, judged, outcome, options.level, notes))
    result = Validation(findings)
    if options.report is not None:
        result.report(options.report)
    return result
