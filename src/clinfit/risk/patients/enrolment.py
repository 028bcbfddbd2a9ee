"""The rows of a table that a command analyses, and the account of them that its result gives."""

from dataclasses import dataclass

import numpy as np

from clinfit.risk.notes import Notes
from clinfit.risk.outcomes.outcome import Outcome
from clinfit.risk.outcomes.reading import TableOutcome
from clinfit.risk.patients.missing import Missingness, rows_to_use
from clinfit.risk.patients.options import PatientOptions
from clinfit.risk.patients.repeats import Repeats, find_repeats
from clinfit.support.documents import optional
from clinfit.tables import Table


@dataclass(frozen=True, kw_only=True)
class PatientAccount:
    event: str
    rows: int
    rows_left_out: int
    events: int
    patients: int | None = optional()  # if some have several rows
    clusters: int | None = optional()
    horizon: float | None = optional()
    competing_events: int | None = optional()
    observed_risk: float | None = optional()  # by the horizon
    missing: Missingness


@dataclass(frozen=True)
class Enrolment:
    rows: np.ndarray  # marks them in the whole table
    table: Table
    outcome: Outcome
    outcome_columns: list[str]
    repeats: Repeats
    account: PatientAccount

    @property
    def copies(self) -> int:
        return self.account.missing.imputations or 1


def enrol(
    whole: Table, read: TableOutcome, blanks: dict[str, np.ndarray], options: PatientOptions, notes: Notes
) -> Enrolment:
    """`blanks` marks each predictor's empty cells."""
    rows, missing = rows_to_use(read, blanks, options.missing, options.imputations, notes)
    outcome, table = read.of_rows(rows, notes), whole if rows.all() else whole.take(rows)
    repeats = find_repeats(table, options.patient, options.resample_by, blanks, notes)
    account = PatientAccount(
        event=read.meaning,
        rows=len(table),
        rows_left_out=len(whole) - len(table),
        events=int(outcome.events.sum()),
        patients=repeats.patient_count,
        clusters=repeats.cluster_count,
        horizon=outcome.horizon,
        competing_events=outcome.competing_events or None,
        observed_risk=None if outcome.horizon is None else outcome.observed_risk(np.ones(len(table))).risk,
        missing=missing,
    )
    return Enrolment(rows, table, outcome, read.columns, repeats, account)
