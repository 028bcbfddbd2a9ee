"""Tests of association between two variables, chosen by their types. Rows carry counts, so a resample costs no copy."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, gammaln, ndtr, stdtr

from clinfit.risk.outcomes.event_times import EventTimes
from clinfit.risk.outcomes.outcome import Outcome
from clinfit.risk.patients.variables import PatientVariable
from clinfit.risk.regression.fitter import weighted_sum
from clinfit.risk.regression.residuals import log_rank

SMALL_EXPECTED = 5
MAX_TABLES = 200_000  # Fisher's test lists this many tables; where there are more, it samples them
SAMPLED_TABLES = 100_000
_TABLES_AT_ONCE = 20_000


class Association(NamedTuple):
    test: str
    p: float
    statistic: float = math.nan  # for Spearman's test, the correlation


UNTESTABLE = Association("none: only one value", math.nan)


def screened_against(outcome: Outcome) -> PatientVariable | EventTimes:
    return outcome if isinstance(outcome, EventTimes) else PatientVariable("outcome", outcome.events)


def associate(
    a: PatientVariable,
    b: PatientVariable | EventTimes,
    counts: np.ndarray,
    rng: np.random.Generator,
    tables: int = SAMPLED_TABLES,
) -> Association:
    """The test that suits the pair, on the rows where both are known."""
    if isinstance(b, EventTimes):
        return _log_rank(a, b, counts * ~a.missing)
    counts = counts * ~(a.missing | b.missing)
    a, b = sorted((a, b), key=_scale)
    if _scale(b) == _NOMINAL:
        return _categories(cross_table(a, b, counts), rng, tables)
    if _scale(a) == _NOMINAL and (_scale(b) == _CONTINUOUS or len(a.distinct) > 2):
        return _ranks_by_group(a, _centred_ranks(b, counts), counts)
    if _scale(b) == _ORDERED:
        return _trend(cross_table(a, b, counts))
    name = "Spearman" if _scale(a) == _CONTINUOUS else "trend (Spearman)"
    return _spearman(name, _centred_ranks(a, counts), _centred_ranks(b, counts), counts)


_NOMINAL, _ORDERED, _CONTINUOUS = range(3)


def _scale(variable: PatientVariable) -> int:
    return _ORDERED if variable.ordered else _NOMINAL if variable.is_categorical else _CONTINUOUS


def cross_table(a: PatientVariable, b: PatientVariable, counts: np.ndarray | None = None) -> np.ndarray:
    height, width = len(a.distinct) + 1, len(b.distinct) + 1
    return np.bincount(a.codes.astype(np.int64) * width + b.codes, counts, height * width).reshape(height, -1)[:-1, :-1]


def _categories(table: np.ndarray, rng: np.random.Generator, tables: int) -> Association:
    table = table[table.any(axis=1)][:, table.any(axis=0)]
    if min(table.shape) < 2:
        return UNTESTABLE
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    if expected.min() < SMALL_EXPECTED:
        return fisher(table.astype(np.int64), rng, tables)
    statistic = float(((table - expected) ** 2 / expected).sum())
    return Association("chi-square", float(chdtrc((len(table) - 1) * (table.shape[1] - 1), statistic)), statistic)


def fisher(table: np.ndarray, rng: np.random.Generator, tables: int = SAMPLED_TABLES) -> Association:
    """The chance, given the margins, of a table that is no likelier than this one."""
    table = table if len(table) <= table.shape[1] else table.T
    rows, columns = np.sort(table.sum(axis=1)), np.sort(table.sum(axis=0))
    # A table's probability is proportional to exp(-rarity). The margin keeps ties in spite of rounding.
    observed = gammaln(table + 1).sum()
    threshold = observed - 1e-7 - 1e-14 * observed
    rarities = _every_rarity(rows, columns, MAX_TABLES * tables // SAMPLED_TABLES)
    if rarities is not None:
        chances = np.exp(rarities.min() - rarities)
        return Association("Fisher", float(chances[rarities >= threshold].sum() / chances.sum()))
    batches = [min(_TABLES_AT_ONCE, tables - done) for done in range(0, tables, _TABLES_AT_ONCE)]
    as_rare = sum(int((_sampled_rarities(rows, columns, size, rng) >= threshold).sum()) for size in batches)
    return Association("Fisher (Monte Carlo)", (as_rare + 1) / (tables + 1))


def _every_rarity(rows: np.ndarray, columns: np.ndarray, limit: int) -> np.ndarray | None:
    """The sum of the log factorials of the cells, for every table with these margins; None if there are too many."""
    left, rarity = rows[None, :].copy(), np.zeros(1)
    for total in columns[:-1]:
        to_place = np.full(len(left), total)
        for row in range(len(rows)):
            least = np.maximum(to_place - left[:, row + 1 :].sum(axis=1), 0)
            choices = np.minimum(to_place, left[:, row]) - least + 1
            if choices.sum() > limit:
                return None
            parent = np.repeat(np.arange(len(left)), choices)
            cell = np.arange(len(parent)) + (least - np.cumsum(choices) + choices)[parent]
            left, rarity, to_place = left[parent], rarity[parent] + gammaln(cell + 1), to_place[parent] - cell
            left[:, row] -= cell
    return rarity + gammaln(left + 1).sum(axis=1)


def _sampled_rarities(rows: np.ndarray, columns: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    left, rarity = np.tile(rows[:, None], size), np.zeros(size)
    for total in columns[:-1]:
        to_place, below = np.full(size, total), left.sum(axis=0)
        for row in left:
            below -= row
            cell = rng.hypergeometric(row, below, to_place) if below.any() else to_place.copy()
            rarity += gammaln(cell + 1)
            to_place -= cell
            row -= cell
    return rarity + gammaln(left + 1).sum(axis=0)


def _log_rank(variable: PatientVariable, outcome: EventTimes, counts: np.ndarray) -> Association:
    """Ordered categories get equally spaced scores, and numbers their ranks."""
    present = np.flatnonzero(np.bincount(variable.codes, counts))
    if len(present) < 2:
        return UNTESTABLE
    if _scale(variable) == _NOMINAL:
        name, columns = "log-rank", variable.codes == present[1:, None]
    else:
        scores = variable.codes if variable.ordered else _centred_ranks(variable, counts) / counts.sum()
        name, columns = "trend (log-rank)", scores[None]
    name = name.replace("log-rank", "Fine-Gray") if outcome.competing_events else name
    statistic, freedom = log_rank(outcome.sample(columns, counts))
    return Association(name, float(chdtrc(freedom, statistic)), statistic) if freedom else UNTESTABLE


def _trend(table: np.ndarray) -> Association:
    """Cochran and Armitage's test, with equally spaced scores. For two ordered variables it is linear by linear."""
    total, margins = table.sum(), (table.sum(axis=1), table.sum(axis=0))
    if min(map(np.count_nonzero, margins)) < 2:
        return UNTESTABLE
    a, b = (np.arange(len(margin)) - np.average(np.arange(len(margin)), weights=margin) for margin in margins)
    statistic = float(total * (a @ table @ b) ** 2 / (margins[0] @ a**2) / (margins[1] @ b**2))
    name = "trend (Cochran-Armitage)" if min(table.shape) == 2 else "trend (linear by linear)"
    return Association(name, float(chdtrc(1, statistic)), statistic)


def _centred_ranks(variable: PatientVariable, counts: np.ndarray) -> np.ndarray:
    tallies = np.bincount(variable.codes, counts)
    below = np.cumsum(tallies)
    return (below - tallies / 2 - below[-1] / 2)[variable.codes]


def _ranks_by_group(groups: PatientVariable, ranks: np.ndarray, counts: np.ndarray) -> Association:
    sizes, sums = np.bincount(groups.codes, counts), np.bincount(groups.codes, counts * ranks)
    sizes, sums = sizes[sizes > 0], sums[sizes > 0]
    squares = weighted_sum(counts, ranks**2)
    if len(sizes) < 2 or squares == 0:
        return UNTESTABLE
    variance = squares / (sizes.sum() - 1)
    if len(sizes) > 2:
        statistic = float((sums**2 / sizes).sum() / variance)
        return Association("Kruskal-Wallis", float(chdtrc(len(sizes) - 1, statistic)), statistic)
    z = max(abs(sums[0]) - 0.5, 0) / math.sqrt(variance * sizes.prod() / sizes.sum())
    return Association("Wilcoxon", float(2 * ndtr(-z)), float(sums[0] + sizes.prod() / 2))


def _spearman(name: str, a: np.ndarray, b: np.ndarray, counts: np.ndarray) -> Association:
    spread, freedom = weighted_sum(counts, a * a) * weighted_sum(counts, b * b), counts.sum() - 2
    if spread == 0 or freedom < 1:
        return UNTESTABLE
    rho = weighted_sum(counts, a * b) / math.sqrt(spread)
    t = abs(rho) * math.sqrt(freedom / max(1 - rho**2, 1e-300))
    return Association(name, float(2 * stdtr(freedom, -t)), rho)
