"""How often each category or count occurs, in the study and in its replicates."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from clinfit.pages.page import Section
from clinfit.population.check.examination import Examination
from clinfit.population.check.measurements import Measurements
from clinfit.population.check.residuals import Replicates
from clinfit.population.check.vpc import RARE_P

_MOST_CLASSES = 24
_LAST_CLASS = 0.97  # the quantile from which counts are pooled
_LEAST_MISS = 0.02  # as a share of the observations


def tallied_responses(examination: Examination) -> list[int]:
    """Among the responses that are checked, the positions of those that are ordered categories or counts."""
    distributions = [each.law.distribution for each in examination.model.responses if each.can_be_checked]
    return [number for number, each in enumerate(distributions) if each.is_discrete and not each.is_binary]


def classes_of(data: Measurements, response: int) -> tuple[np.ndarray, list[str]]:
    """The least value of each class, and its label. Large counts share classes, but 0 has its own."""
    if categories := data.model.responses[response].law.distribution.categories:
        return np.array([value for value, _ in categories]), [label for _, label in categories]
    values = data.value[data.cells.response == response]
    first, last = int(values.min()), int(np.quantile(values, _LAST_CLASS, method="higher")) + 1
    first = first if first > _MOST_CLASSES else 1
    starts = sorted({0, 1, *range(first, last + 1, (last - first) // _MOST_CLASSES + 1)})
    labels = [f"{low}" if high == low + 1 else f"{low}-{high - 1}" for low, high in pairwise(starts)]
    return np.array(starts), [*labels, f"{starts[-1]}+"]


def counted_by_class(replicates: Replicates, response: int, groups: np.ndarray) -> np.ndarray:
    """Numbers of observations by replicate, group and class, with the study first. A group of -1 is left out."""
    data, starts = replicates.data, classes_of(replicates.data, response)[0]
    own = np.flatnonzero((data.cells.response == response) & (groups >= 0))
    size, found = (groups.max() + 1) * len(starts), []
    for values in chain([data.value[None]], replicates.by_replicate()):
        for line in np.clip(values[:, own], data.floor[own], data.ceiling[own]):
            cells = groups[own] * len(starts) + np.searchsorted(starts, line, "right") - 1
            found.append(np.bincount(cells[~np.isnan(line)], minlength=size))
    return np.reshape(found, (len(found), -1, len(starts)))


@dataclass(frozen=True)
class ClassShare:
    label: str
    observed: float
    expected: float
    lower: float  # of the band that holds 95% of the replicates
    upper: float


@dataclass(frozen=True)
class Tally:
    """One response's share of observations in each class."""

    response: str
    is_count: bool
    observations: int
    classes: list[ClassShare]
    p: float  # the share of replicates that lie as far from what is expected

    @classmethod
    def of(cls, replicates: Replicates, response: int) -> "Tally":
        data = replicates.data
        counts = counted_by_class(replicates, response, np.zeros(len(data.cells), dtype=int))[:, 0]
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        expected, band = shares[1:].mean(axis=0), np.quantile(shares[1:], [0.025, 0.975], axis=0)
        misses = ((np.sqrt(shares) - np.sqrt(shares.mean(axis=0))) ** 2).sum(axis=1)  # Freeman and Tukey's
        lines = zip(classes_of(data, response)[1], np.transpose([shares[0], expected, *band]).tolist(), strict=True)
        is_count = not data.model.responses[response].law.distribution.categories
        classes = [ClassShare(label, *numbers) for label, numbers in lines]
        return cls(data.labels[response], is_count, int(counts[0].sum()), classes, float(np.mean(misses >= misses[0])))

    def section(self, heading: str) -> Section:
        """The table of shares. For a count it has only the zeros and the largest values; a plot shows the rest."""
        shown = [self.classes[0], self.classes[-1]] if self.is_count else self.classes
        rows = [[c.label, f"{c.observed:.1%}", f"{c.expected:.1%}", f"{c.lower:.1%} to {c.upper:.1%}"] for c in shown]
        header = [f"Shares of {self.response}", "observed", "expected", "95% band"]
        return Section(heading).table(header, rows, grouped=True)

    def attention(self) -> Iterator[str]:
        outside = [each for each in self.classes if not each.lower <= each.observed <= each.upper]
        worst = max(outside, key=lambda each: abs(each.observed - each.expected), default=None)
        if worst is None or self.p >= RARE_P or abs(worst.observed - worst.expected) < _LEAST_MISS:
            return
        has_extra_zeros = self.is_count and worst is self.classes[0] and worst.observed > worst.expected
        advice = " `neg_binomial`, `zero_inflated` or `hurdle` would allow more zeros." if has_extra_zeros else ""
        yield (
            f"`{self.response}` is {worst.label} in {worst.observed:.0%} of the observations, where the model expects "
            f"{worst.expected:.0%}.{advice}"
        )
