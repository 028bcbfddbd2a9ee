"""A table's patients as finished scores see them, for `validate`, `update` and `compare`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from clinfit.loading import load_table
from clinfit.risk.notes import Notes
from clinfit.risk.outcomes.reading import OutcomeDefinition, in_new_table
from clinfit.risk.patients.cohort import Cohort
from clinfit.risk.patients.design import Design
from clinfit.risk.patients.enrolment import Enrolment, enrol
from clinfit.risk.patients.variables import Variables, on_rows
from clinfit.risk.scores.centring import centring_doubt_in
from clinfit.risk.scores.findings import ScoreFindings
from clinfit.risk.scores.fingerprints import share_recognised
from clinfit.risk.scores.options import HoldsScore, RiskCompareOptions, UpdateOptions, ValidateOptions
from clinfit.support.errors import ClinfitError
from clinfit.support.messages import silenced
from clinfit.support.text import counted

FEWEST_EVENTS = 100  # the usual minimum for an external validation


@dataclass(frozen=True)
class ScoredPatients:
    score: HoldsScore
    definition: OutcomeDefinition
    enrolment: Enrolment
    variables: Variables  # those of all the scores, so that each imputes alike

    def cohort(self, design: Design | None = None) -> Cohort:
        design = design or self.score.equation.design
        return Cohort(design, self.variables, self.enrolment.outcome, self.enrolment.table)

    def predictor(self, seed: int) -> np.ndarray:
        """Each patient's linear predictor, with blanks filled in from the other predictors alone."""
        cohort, equation = self.cohort(), self.score.equation
        judged = cohort.for_judging(np.random.default_rng(seed), self.enrolment.copies)
        return judged.predictors(equation.standardised(cohort.centre, cohort.scale), equation.scale)

    @property
    def outside(self) -> int:
        """How many lie outside the data that built the score."""
        equation = self.score.equation
        flags = equation.outside(self.variables, equation.predictor(self.variables, len(self.enrolment.table))[1])
        return int(np.any(list(flags.values()), axis=0).sum())

    @cached_property
    def built_the_score(self) -> bool:
        """Whether these are all the score's patients and no others: no other table has the same counts and means."""
        then, now = self.score.details, self.enrolment.account
        if not isinstance(then, ScoreFindings) or (then.rows, then.events) != (now.rows, now.events):
            return False
        return bool(np.allclose(self.cohort().centre, self.score.equation.means, rtol=1e-9, atol=1e-12))

    @cached_property
    def overlap(self) -> float | None:
        """About what share of the patients built the score; None if that cannot be told."""
        if self.built_the_score:
            return 1.0
        if not isinstance(then := self.score.details, ScoreFindings) or then.fingerprints is None:
            return None
        return share_recognised(then.fingerprints, self.enrolment, self.variables, self.score.equation.predictors)

    def tell_of_centring(self, predictor: np.ndarray, notes: Notes) -> None:
        if doubt := centring_doubt_in(self.score.details, self.score.equation, self.variables, predictor):
            notes.tell(doubt)


def read_patients(
    scores: Sequence[HoldsScore],
    options: ValidateOptions | UpdateOptions | RiskCompareOptions,
    notes: Notes,
    horizon: float | None = None,
) -> list[ScoredPatients]:
    """The same patients for each score, with the first one's outcome."""
    table, own = load_table(options.data, options), scores[0].details.outcome
    own = replace(own, horizon=horizon or own.horizon)
    outcome = in_new_table(own, options.outcome, options.event, options.competing, table, notes)
    for score in scores if horizon is None else ():
        _check_unit(score.details.outcome, outcome.definition)
    for other in scores[1:] if options.outcome is None else ():
        with silenced():
            theirs = in_new_table(other.details.outcome, None, options.event, options.competing, table, Notes())
        if not theirs.whole.is_same_as(outcome.whole):
            raise ClinfitError(
                f"The scores are for different outcomes, `{own.expression}` and `{theirs.definition.expression}`. "
                "To judge both by one, give it with --outcome."
            )
    read = [score.equation.read(table) for score in scores]
    together = {name: variable for variables in read for name, variable in variables.items()}
    enrolment = enrol(table, outcome, {name: variable.missing for name, variable in together.items()}, options, notes)
    enrolled = [on_rows(together | variables, enrolment.rows) for variables in read]
    return [ScoredPatients(score, outcome.definition, enrolment, enrolled[k]) for k, score in enumerate(scores)]


def _check_unit(own: OutcomeDefinition, new: OutcomeDefinition) -> None:
    if own.unit and new.unit and own.unit != new.unit:
        raise ClinfitError(
            f"The score's risk is by {own.deadline}, but `{new.expression}` counts {new.unit}s. "
            "Convert the time in --outcome, as in `Surv(days/365.25, event)`."
        )


def tell_of_few_events(enrolment: Enrolment, notes: Notes) -> None:
    events = int(enrolment.outcome.until_horizon().events.sum())
    if (fewer := min(events, len(enrolment.outcome) - events)) < FEWEST_EVENTS:
        notes.tell(
            f"The rarer outcome occurs in {counted(fewer, 'patient')}. Under {FEWEST_EVENTS}, figures are rough."
        )
