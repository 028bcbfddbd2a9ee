"""Every step that the data decide on the way to a score, in one function that validation can repeat."""

from dataclasses import dataclass

import numpy as np

from clinfit.risk.patients.association import SAMPLED_TABLES, associate
from clinfit.risk.patients.cohort import Cohort, CompletedSample
from clinfit.risk.patients.design import Term, variables_of
from clinfit.risk.patients.variables import any_missing
from clinfit.risk.regression.fitter import (
    EXACT,
    FIRTH,
    NO_PENALTY,
    ROUGH,
    Penalty,
    RegressionFit,
    WeightedRows,
    estimate,
    maximise,
)
from clinfit.risk.scores.findings import ScreenedVariable, TermSelection
from clinfit.risk.scores.selection import BackwardSearch, best_penalty

_TABLES_IN_A_RESAMPLE = 2000


@dataclass(frozen=True)
class Procedure:
    screen_p: float | None = None
    backward: bool = False
    forced: frozenset[str] = frozenset()  # variables that no selection may drop
    penalty: str = "none"
    strength: float | None = None

    @property
    def selects(self) -> bool:
        return self.backward or self.screen_p is not None

    @property
    def tunes(self) -> bool:
        return self.penalty in ("ridge", "lasso") and self.strength is None


@dataclass(frozen=True)
class Development:
    fit: RegressionFit
    terms: list[Term]
    selection: TermSelection


def develop(
    cohort: Cohort,
    procedure: Procedure,
    counts: np.ndarray,
    completed: CompletedSample,
    rng: np.random.Generator,
    original: RegressionFit | None = None,
) -> Development:
    """Screen, select and fit. The `original` fit marks a repeat for validation, which needs fewer digits."""
    start = None if original is None else original.beta
    design, sample, tolerance = cohort.design, completed.sample, EXACT if start is None else ROUGH
    terms, screened = design.terms, {}
    dropped: list[tuple[Term, float]] = []
    if procedure.screen_p is not None:
        tables = SAMPLED_TABLES if start is None else _TABLES_IN_A_RESAMPLE
        for name in variables_of(terms):
            test, p, _ = associate(cohort.variables[name], cohort.screened_against, counts, rng, tables)
            screened[name] = ScreenedVariable(test, p, passed=p < procedure.screen_p)
        passed = {name for name, variable in screened.items() if variable.passed} | procedure.forced
        terms = [term for term in terms if passed.issuperset(term.variables)]
    if procedure.backward:
        forced = [term for term in terms if not term.is_interaction and procedure.forced.issuperset(term.variables)]
        inflation = np.array([_inflation(cohort, term, counts, completed.copies) for term in terms])
        search = BackwardSearch(sample, terms, forced, inflation, start, tolerance)
        dropped = search.run()
        start = search.beta
        gone = {term.columns for term, _ in dropped}
        terms = [term for term in terms if term.columns not in gone]
    used = design.columns_of(terms)
    if procedure.tunes and terms:
        fit = best_penalty(sample, used, procedure.penalty, tolerance)
    else:
        fit = estimate(sample, used, _penalty(procedure), start, tolerance, original)
    if fit.penalty.lasso:
        terms = [term for term in terms if fit.beta[list(term.columns)].any()]
    changes = {term.label: change for term, change in dropped}
    return Development(fit, terms, TermSelection(procedure.screen_p, screened, procedure.backward, changes))


def _penalty(procedure: Procedure) -> Penalty:
    if procedure.strength is not None:
        return Penalty.of(procedure.penalty, procedure.strength)
    return FIRTH if procedure.penalty == "firth" else NO_PENALTY


def _inflation(cohort: Cohort, term: Term, counts: np.ndarray, copies: int) -> float:
    """The factor by which imputed values, taken as real, overstate the likelihood ratio of a useless term."""
    if not cohort.has_blanks:
        return 1.0
    blank = counts[any_missing([cohort.variables[name] for name in term.variables], len(cohort))].sum()
    return 1 + (1 + 1 / copies) * blank / max(counts.sum() - blank, 1)


def separating_terms(sample: WeightedRows, terms: list[Term], used: np.ndarray) -> list[Term]:
    """The terms that each separate the outcomes alone or, if none does, those that do so together."""
    moves = np.zeros(len(sample.columns))
    moves[used] = np.abs(maximise(sample, used).last_step) * sample.reach[used]
    suspects = [term for term in terms if moves[list(term.columns)].max() > 0.01 * moves[1:].max()]
    alone = [term for term in suspects if not maximise(sample, np.intersect1d([0, *term.columns], used)).converged]
    return alone or suspects
