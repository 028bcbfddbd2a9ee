"""Patients with a known outcome, and the weighted samples that they give once their blanks are filled in."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clinfit.language import columns_in
from clinfit.risk.outcomes.event_times import EventTimes
from clinfit.risk.outcomes.outcome import Outcome
from clinfit.risk.outcomes.scales import RiskScale
from clinfit.risk.patients.association import screened_against
from clinfit.risk.patients.design import Design
from clinfit.risk.patients.imputation import CYCLES, CYCLES_IN_A_RESAMPLE, Imputer
from clinfit.risk.patients.variables import PatientVariable, Variables, any_missing
from clinfit.risk.regression.fitter import WeightedRows
from clinfit.support.errors import ClinfitError
from clinfit.support.parallel import run_all
from clinfit.tables import Table

MAX_CELLS = 400_000_000
LARGEST_VALUE = 1e100  # so that sums of squares stay finite


@dataclass(frozen=True)
class CompletedSample:
    """The complete rows, then each imputed copy of the others. The copies share their patient's weight."""

    sample: WeightedRows
    patients: np.ndarray  # the cohort's row behind each row of the sample
    copies: int = 1
    imputed: int = 0  # rows in each copy

    def predictors(self, beta: np.ndarray, scale: RiskScale) -> np.ndarray:
        """Each patient's linear predictor, in the cohort's order. One with blanks gets the mean risk of the copies."""
        stacked, whole = self.sample.predictor(beta), len(self.patients) - self.copies * self.imputed
        if not self.imputed:
            return stacked
        found = np.empty(whole + self.imputed)
        found[self.patients[:whole]] = stacked[:whole]
        found[self.patients[-self.imputed :]] = scale.of_mean_risk(stacked[whole:].reshape(self.copies, -1))
        return found.round(10)  # as `stacked` is, or a mean of equal risks would no longer tie with them


class Cohort:
    """Columns are centred and scaled, which keeps a fit accurate and puts a penalty on one scale for all."""

    def __init__(self, design: Design, variables: Variables, outcome: Outcome, table: Table) -> None:
        if len(outcome) * len(design.names) > MAX_CELLS:
            raise ClinfitError(
                f"{len(outcome):,} rows by {len(design.names):,} columns is past the limit of {MAX_CELLS:,} numbers."
            )
        self.design, self.variables, self.outcome = design, variables, outcome
        self.incomplete = any_missing(list(variables.values()), len(outcome))
        columns, offset = design.compute(variables, len(outcome))
        self.centre, self.scale = np.zeros(len(columns)), np.ones(len(columns))
        for position, node in enumerate(design.nodes, 1):
            known = self._known(design.names[position], columns[position], columns_in([node]), table)
            if len(known) and np.ptp(known) > 0:
                self.centre[position], self.scale[position] = known.mean(), known.std()
        self._known("offset", offset, columns_in([design.offset]), table)
        rows = np.flatnonzero(~self.incomplete)
        if len(rows) < len(outcome):
            columns, offset = columns.take(rows, axis=1), offset[rows]
        self._complete = CompletedSample(outcome.sample(self._standardise(columns), None, offset, rows), rows)

    def __len__(self) -> int:
        return len(self.outcome)

    @property
    def events(self) -> int:
        return int(self.outcome.events.sum())

    @property
    def has_blanks(self) -> bool:
        return len(self._complete.patients) < len(self)

    @cached_property
    def screened_against(self) -> PatientVariable | EventTimes:
        return screened_against(self.outcome)

    def completed(
        self, counts: np.ndarray, rng: np.random.Generator, copies: int = 1, threads: int | None = 1
    ) -> CompletedSample:
        """The sample in which each patient stands `counts` times. Only the patients counted inform the imputation."""
        if not self.has_blanks:
            return CompletedSample(self._complete.sample.weighted(counts), self._complete.patients)
        return self._imputed(self._imputer, counts, rng, copies, threads)

    def for_judging(self, rng: np.random.Generator, copies: int, threads: int | None = 1) -> CompletedSample:
        """Every patient, with blanks filled in from the other predictors alone.

        Values imputed from the outcome, as a fit needs them, would then predict it.
        """
        if not self.has_blanks:
            return self.completed(np.ones(len(self)), rng)
        blind = Imputer(list(self.variables.values()), np.zeros((len(self), 1)))
        return self._imputed(blind, np.ones(len(self)), rng, copies, threads)

    def _imputed(
        self, imputer: Imputer, counts: np.ndarray, rng: np.random.Generator, copies: int, threads: int | None
    ) -> CompletedSample:
        sample, patients = self._complete.sample, self._complete.patients
        drawn = np.repeat(np.arange(len(self)), counts.astype(int))
        complete, incomplete = drawn[~self.incomplete[drawn]], drawn[self.incomplete[drawn]]
        kept = np.flatnonzero(counts[patients])
        everyone = np.concatenate([patients[kept], np.tile(incomplete, copies)])
        columns, offset = np.empty((len(sample.columns), len(everyone))), np.empty(len(everyone))
        for column, source in zip([*columns, offset], [*sample.columns, sample.offset], strict=True):
            column[: len(kept)] = source[kept]
        streams, cycles = rng.spawn(copies), CYCLES if copies > 1 else CYCLES_IN_A_RESAMPLE

        def fill(copy: int) -> None:
            values, shift = self.design.compute(
                imputer.impute(complete, incomplete, streams[copy], cycles), len(incomplete)
            )
            place = slice(len(kept) + copy * len(incomplete), len(kept) + (copy + 1) * len(incomplete))
            columns[:, place], offset[place] = self._standardise(values), shift

        if copies == 1:
            fill(0)
        else:
            run_all(fill, range(copies), threads)
        weight = np.concatenate([counts[patients[kept]], np.full(copies * len(incomplete), 1 / copies)])
        stacked = self.outcome.sample(columns, weight, offset, everyone)
        for name, reach in zip([*self.design.names, "offset"], [*stacked.reach, offset.sum()], strict=True):
            if not np.isfinite(reach):
                raise ClinfitError(
                    f"`{name}` cannot be computed from some imputed values. Give it a column of its own in the table, "
                    "or use --missing complete."
                )
        return CompletedSample(stacked, everyone, copies, len(incomplete))

    @cached_property
    def _imputer(self) -> Imputer:
        return Imputer(list(self.variables.values()), self.outcome.for_imputing())

    def _standardise(self, columns: np.ndarray) -> np.ndarray:
        columns -= self.centre[:, None]
        columns /= self.scale[:, None]
        return columns

    def _known(self, name: str, values: np.ndarray, inputs: list[str], table: Table) -> np.ndarray:
        """The values that can be computed. One that cannot, though its inputs are there, is an error."""
        finite = np.abs(values) < LARGEST_VALUE
        if finite.all():
            return values
        for row in np.flatnonzero(~finite & ~any_missing([self.variables[n] for n in inputs], len(self)))[:1]:
            raise ClinfitError(f"`{name}` cannot be computed in {table.row_name(row)}: it comes to {values[row]}.")
        return values[finite]
