"""`clinfit.risk.update`: a score recalibrated to new patients, through the same steps that build one."""

from dataclasses import replace

import numpy as np

from clinfit.graph import ZERO
from clinfit.language import columns_in, parse_formula
from clinfit.risk.notes import Notes
from clinfit.risk.patients.design import INTERCEPT, Design, Term
from clinfit.risk.regression.fitter import one_blas_thread
from clinfit.risk.scores.building import build_score
from clinfit.risk.scores.equation import Equation
from clinfit.risk.scores.findings import PublishedFindings, ScoreFindings
from clinfit.risk.scores.naming import name_of_score, name_to_save
from clinfit.risk.scores.new_patients import ScoredPatients, read_patients
from clinfit.risk.scores.options import UpdateOptions
from clinfit.risk.scores.procedure import Procedure
from clinfit.risk.scores.result import Score
from clinfit.risk.scores.storage import as_score
from clinfit.support.options import takes

OLD_SCORE = "old score"  # the one column of a recalibration
_OFFSET = "offset"


@takes(UpdateOptions)
@one_blas_thread()
def update(options: UpdateOptions) -> Score:
    """The result is a score like any other, with its own validation. The old one does not change."""
    old, notes = as_score(options.score), Notes()
    [patients] = read_patients([old], options, notes, options.horizon)
    cohort, data = patients.cohort(_design(old.equation, options.method)), name_to_save(options.data, options.where)
    findings, equation = build_score(
        _formula(old.details, old.equation),
        data,
        patients.definition,
        patients.enrolment,
        cohort,
        Procedure(),
        options,
        notes,
    )
    findings = replace(findings, updated=options.method, old_score=name_of_score(options.score, old))
    if options.method != "refit" or _chose_its_terms(old.details):  # the old patients still shape the score
        inherited = old.details.fingerprints if isinstance(old.details, ScoreFindings) else None
        fingerprints = [*(findings.fingerprints or ()), *(inherited or ())]
        findings = replace(findings, overlap=patients.overlap, fingerprints=fingerprints)
    if options.method != "refit":
        equation = _recalibrated(patients, equation)
    return Score(findings, equation).written(options.out, options.report)


def _formula(old: ScoreFindings | PublishedFindings, equation: Equation) -> str:
    """A published equation gives only its terms, since its coefficients are not the new score's."""
    if not isinstance(old, PublishedFindings):
        return old.formula
    return f"{parse_formula(old.formula).left.span.text} ~ {' + '.join(equation.design.names[1:])}"


def _chose_its_terms(old: ScoreFindings | PublishedFindings) -> bool:
    if isinstance(old, PublishedFindings):
        return False
    return bool(old.selection.screened) or old.selection.backward or old.penalty == "lasso"


def _design(old: Equation, method: str) -> Design:
    if method == "refit":
        return old.design
    if method == "intercept":
        return Design([INTERCEPT], [], [], old.node, {}, {})
    term = Term(OLD_SCORE, frozenset([OLD_SCORE]), tuple(old.design.variables), (1,))
    return Design([INTERCEPT, OLD_SCORE], [old.node], [term], ZERO, {}, {})


def _recalibrated(patients: ScoredPatients, line: Equation) -> Equation:
    """The old score's own columns, under the new intercept and slope. Its offset becomes a column like the others.

    The variance is the line's, and that of the old slopes. A published score has neither, so it still gets no interval.
    """
    old = patients.score.equation
    design, slopes = old.design, np.append(0, old.beta[1:])
    if design.offset is not ZERO:
        term = Term(_OFFSET, frozenset([_OFFSET]), tuple(columns_in([design.offset])), (len(design.names),))
        names, nodes, terms = [*design.names, _OFFSET], [*design.nodes, design.offset], [*design.terms, term]
        design = replace(design, names=names, nodes=nodes, terms=terms, offset=ZERO)
        slopes = np.append(slopes, 1)
    cohort = patients.cohort(design)
    average, has_slope = old.intercept + slopes @ cohort.centre, len(line.beta) > 1
    by_line = np.array([np.eye(len(slopes))[0], slopes][: len(line.beta)])  # how each coefficient follows the line's
    if has_slope:
        by_line[1, 0] = average - line.means[1]
    beta = line.beta @ by_line + (0 if has_slope else np.append(average, slopes[1:]))
    seen = {
        name: known if known.is_stated else line.predictors.get(name, known) for name, known in old.predictors.items()
    }
    equation = Equation(design, seen, cohort.centre, beta, None, 0.0, None, line.horizon)
    if old.covariance is None or line.covariance is None:
        return equation
    padding = 1, len(slopes) - len(old.beta)  # for the intercept, and for an offset
    of_slopes = np.pad(old.covariance[1:, 1:], padding) * (line.beta[1] ** 2 if has_slope else 1)
    equation = replace(equation, covariance=of_slopes + by_line.T @ line.covariance @ by_line)
    _, se = equation.predictor(cohort.variables, len(cohort))
    return replace(equation, widest_se=float(np.fmax.reduce(se, initial=0)))
