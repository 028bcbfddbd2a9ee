"""Rows that are not independent: those of one patient, or of one stated cluster."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from clinfit.risk.notes import Notes
from clinfit.support.errors import ClinfitError
from clinfit.support.options import Names, items
from clinfit.tables import Table

_FEWEST_PATIENTS = 10  # a column named like a subject that has fewer labels is something else
_FEWEST_CLUSTERS, _ENOUGH_CLUSTERS = 5, 30


@dataclass(frozen=True)
class Repeats:
    """Each row's patient and its cluster, numbered from 0. Either is None if no two rows share one."""

    patients: np.ndarray | None = None
    clusters: np.ndarray | None = None

    @property
    def patient_count(self) -> int | None:
        return None if self.patients is None else int(self.patients.max()) + 1

    @property
    def cluster_count(self) -> int | None:
        return None if self.clusters is None else int(self.clusters.max()) + 1

    def resample(self, rng: np.random.Generator, rows: int) -> np.ndarray:
        """How often each row is drawn."""
        count = self.cluster_count or rows
        drawn = np.bincount(rng.integers(count, size=count), minlength=count).astype(float)
        return drawn if self.clusters is None else drawn[self.clusters]

    def apart_from(self, rows: np.ndarray) -> np.ndarray:
        """The rows of the patients who have none of these."""
        return ~rows if self.patients is None else ~np.isin(self.patients, self.patients[rows])


def subject_column(table: Table, predictors: Collection[str] = ()) -> str | None:
    """The column that names the patients, if some have several rows."""
    for name in table.roles.candidates("ID")[:1]:
        if name not in predictors and name not in table.repeated_names:
            factor = table.factor(name)
            return name if _FEWEST_PATIENTS <= len(factor.levels) < (factor.codes >= 0).sum() else None
    return None


def find_repeats(
    table: Table, patient: Names, resample_by: Names, predictors: Collection[str], notes: Notes
) -> Repeats:
    if (named := items(patient)) == ["none"] and not table.find("none"):
        named = []
    elif not named and (found := subject_column(table, predictors)):
        named = [found]
    patients, clusters = _numbered(table, named), _numbered(table, items(resample_by))
    repeats = Repeats(patients, patients if clusters is None else clusters)
    if repeats.patient_count:
        advice = "" if items(patient) else " If rows with one label are different people, say so with --patient none."
        notes.tell(
            f"By `{', '.join(named)}`, the {len(table):,} rows are of {repeats.patient_count:,} patients. "
            f"Intervals and resamples keep each one's rows together.{advice}"
        )
    if (count := repeats.cluster_count) and count < _FEWEST_CLUSTERS:
        raise ClinfitError(
            f"{count} clusters are too few to resample, which needs {_FEWEST_CLUSTERS}. Use --validate-by for them."
        )
    if count and count < _ENOUGH_CLUSTERS:
        notes.tell(f"With only {count} clusters, intervals are rough, and probably too narrow.")
    return repeats


def _numbered(table: Table, columns: list[str]) -> np.ndarray | None:
    """Each row's group by these columns, or None if no two share one. A row with a blank label stands alone."""
    if not columns:
        return None
    numbers = np.zeros(len(table), np.int64)
    for factor in map(table.factor, columns):
        codes = np.where(factor.codes < 0, len(factor.levels) + np.arange(len(table)), factor.codes)
        numbers = np.unique(numbers * (len(factor.levels) + len(table)) + codes, return_inverse=True)[1]
    return numbers if numbers.max() + 1 < len(table) else None
