"""The bootstrap over subjects. A resample is a count for each subject, so nothing is bound or compiled again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import Lock

import numpy as np

from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.inference.recipe import Recipe
from clinfit.engine.inference.settings import FitSettings
from clinfit.records.records import refuse_rows
from clinfit.support.errors import ClinfitError
from clinfit.support.executors import Rebuilt, Workers
from clinfit.support.messages import note
from clinfit.support.options import items
from clinfit.support.text import listed
from clinfit.tables import Table

Refit = np.ndarray | str  # a resample's coordinates, or why it has none

EXAMINING = Lock()  # finding why a resample failed builds graphs, which only one thread may do
NOT_SETTLED = "the search did not settle"

_SMALL_STRATUM = 5


@dataclass(frozen=True)
class Resampler:
    """Draws a numbered resample and refits it. `refit` takes each subject's count, and `strata` hold their codes."""

    refit: Callable[[np.ndarray], Refit]
    strata: Sequence[np.ndarray]
    seed: int

    def __call__(self, number: int) -> Refit:
        rng = np.random.default_rng([self.seed, 2, number])
        chosen = np.concatenate([codes[rng.integers(len(codes), size=len(codes))] for codes in self.strata])
        with np.errstate(all="ignore"):
            return self.refit(np.bincount(chosen, minlength=len(chosen)))


def strata_of(table: Table, subject_of_row: np.ndarray, settings: FitSettings) -> list[np.ndarray]:
    """The subjects' codes, split by the columns of `--stratify`."""
    count = int(subject_of_row.max()) + 1
    if count < 3:
        raise ClinfitError(f"A bootstrap over subjects needs at least 3, and there are {count}.")
    names = [table.require(name) for name in items(settings.stratify)]
    labels = np.zeros((count, len(names) + 1), dtype=int)
    for place, name in enumerate(names):
        codes = table.factor(name).codes
        np.maximum.at(labels[:, place], subject_of_row, codes + 1)
        refuse_rows(table, labels[subject_of_row, place] == 0, name, "this subject has no value, and so no stratum.")
        varies = (codes >= 0) & (labels[subject_of_row, place] != codes + 1)
        refuse_rows(table, varies, name, "it changes within this subject, who can be in one stratum only.")
    stratum = np.unique(labels, axis=0, return_inverse=True)[1]
    sizes = np.bincount(stratum)
    if names and (sizes == 1).sum() > count / 10:
        raise ClinfitError(
            f"{(sizes == 1).sum():,} of {count:,} subjects are alone in their stratum of {listed(names)}, so they "
            "would never be resampled. Stratify by a column with a few categories."
        )
    if names and sizes.min() < _SMALL_STRATUM:
        note(f"The smallest stratum has only {sizes.min()} to resample, so what rests on it will look too certain.")
    return [np.flatnonzero(stratum == number) for number in range(len(sizes))]


def bootstrap(
    prepared: PreparedModel, resampler: Resampler, rebuild: Callable[[PreparedModel], Resampler], settings: FitSettings
) -> list[Refit]:
    """Each resample's refit. A worker on another machine compiles a resampler of its own with `rebuild`."""
    job = Rebuilt(resampler, _from_recipe, (Recipe.of(prepared, prepared.model.table), rebuild))
    return Workers(settings.threads, settings.cluster).run("Resampling", job, settings.bootstrap)


def _from_recipe(recipe: Recipe, rebuild: Callable[[PreparedModel], Resampler]) -> Resampler:
    return rebuild(recipe.prepare())
