"""Which rows to analyse when outcomes or predictors are blank, and an account of those blanks."""

from dataclasses import dataclass, replace

import numpy as np

from clinfit.risk.notes import Notes
from clinfit.risk.outcomes.outcome import Outcome
from clinfit.risk.outcomes.reading import TableOutcome
from clinfit.risk.patients.association import associate, screened_against
from clinfit.risk.patients.variables import PatientVariable
from clinfit.support.documents import optional
from clinfit.support.errors import ClinfitError
from clinfit.support.text import counted, percent

USUAL_IMPUTATIONS, FEWEST_IMPUTATIONS = 20, 5
_ROWS_IN_ALL_IMPUTATIONS = 2_000_000


@dataclass(frozen=True)
class Missingness:
    method: str
    outcome: int  # rows whose outcome is not known
    rows: int  # other rows with a blank predictor
    by_variable: dict[str, int]
    event_rate: float | None = optional()  # in those rows
    event_rate_of_rest: float | None = optional()
    p: float | None = optional()  # for the difference of the two rates
    imputations: int = 0

    def rates_in_words(self, horizon: float | None) -> str:
        rate = "event rate" if horizon is None else "risk by the horizon"
        return f"Their {rate} is {percent(self.event_rate)}, against {percent(self.event_rate_of_rest)} in the rest"


def known_outcomes(values: np.ndarray, notes: Notes) -> np.ndarray:
    known = ~np.isnan(values)
    if not known.all():
        notes.tell(f"Left out {counted(int((~known).sum()), 'row')} whose outcome is not known.")
    return known


def rows_to_use(
    outcome: TableOutcome, blanks: dict[str, np.ndarray], method: str, imputations: int | None, notes: Notes
) -> tuple[np.ndarray, Missingness]:
    """`blanks` marks each predictor's empty cells, and `method` is `impute` or `complete`."""
    known = known_outcomes(outcome.whole.events, notes)
    if outcome.event.despite_blanks:
        notes.tell(
            f"Kept {counted(outcome.event.despite_blanks, 'row')} whose outcome is settled though a part is blank."
        )
    by_variable = {name: count for name, blank in blanks.items() if (count := int((blank & known).sum()))}
    for name, count in by_variable.items():
        if count == known.sum():
            raise ClinfitError(f"`{name}` is missing in every row that has an outcome.")
    incomplete = np.any([*blanks.values(), np.zeros_like(known)], axis=0) & known
    account = Missingness(method, int((~known).sum()), int(incomplete.sum()), by_variable)
    if not by_variable:
        return known, account
    account = _with_event_rates(account, outcome.whole.take(known), incomplete[known].astype(float))
    rows = f"{counted(account.rows, 'row')} ({', '.join(f'{k} {v:,}' for k, v in by_variable.items())})"
    rates = account.rates_in_words(outcome.whole.horizon)
    if method == "complete":
        notes.tell(f"Left out, for a missing predictor: {rows}. {rates}.")
        return known & ~incomplete, account
    copies = imputations or max(FEWEST_IMPUTATIONS, min(USUAL_IMPUTATIONS, _ROWS_IN_ALL_IMPUTATIONS // known.sum()))
    notes.tell(f"Missing predictors were imputed {copies} times in {rows}. {rates}.")
    return known, replace(account, imputations=int(copies))


def _with_event_rates(account: Missingness, outcome: Outcome, incomplete: np.ndarray) -> Missingness:
    pair = PatientVariable("incomplete", incomplete), screened_against(outcome)
    test = associate(*pair, np.ones(len(outcome)), np.random.default_rng(0))
    rate, rate_of_rest = (outcome.observed_risk(rows).risk for rows in (incomplete, 1 - incomplete))
    return replace(account, event_rate=rate, event_rate_of_rest=rate_of_rest, p=test.p)
