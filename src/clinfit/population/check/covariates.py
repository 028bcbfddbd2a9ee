"""Subjects' effects beside the table's columns: a trend there is a covariate that the model lacks."""

import math
from dataclasses import dataclass

import numpy as np

from clinfit.engine.model.model import Model
from clinfit.engine.model.parameters import Effect, Grouping
from clinfit.engine.model.responses import split_rows
from clinfit.language import columns_in
from clinfit.population.fitted.grid import curve_nodes
from clinfit.support.errors import ClinfitError

_MOST_CATEGORIES = 8
_FEWEST_LEVELS = 6


@dataclass(frozen=True)
class CovariateTrend:
    effect: Effect
    covariate: str
    x: np.ndarray  # each level's value, or its position in `labels`
    y: np.ndarray
    labels: tuple[str, ...]  # empty for a number
    explained: float  # the share of the variance of the effect's ranks
    p: float


def covariate_trends(model: Model, effects: np.ndarray, names: list[str] | None = None) -> list[CovariateTrend]:
    """Each effect against each column, the strongest first. By default, the columns that are constant in a level."""
    found = []
    for grouping in model.groupings:
        if grouping.size < _FEWEST_LEVELS and names is None:
            continue
        for name in _candidates(model) if names is None else map(model.table.require, names):
            if (column := _by_level(model, grouping, name, names is not None)) is not None:
                found += [_trend(e, name, effects[model.effect_slices[e]], *column) for e in grouping.shown_effects]
    return sorted(found, key=lambda trend: trend.p)


def _candidates(model: Model) -> list[str]:
    table = model.table
    others = {*table.roles.record_columns, *(response.column for response in model.responses), *table.repeated_names}
    outcomes = [split_rows(response.source.left)[0] for response in model.responses if response.follow_up]
    others |= {table.find(name.text) or "" for outcome in outcomes for name in outcome.names()}
    others |= {table.find(name) or name for grouping in model.groupings for name in grouping.name.split(":")}
    return [name for name in table.names if name not in others]


def _by_level(model: Model, grouping: Grouping, name: str, is_asked: bool) -> tuple[np.ndarray, tuple[str, ...]] | None:
    """A covariate that changes within a level counts by its first value, if it is asked for or is a record's."""
    factor, level = model.table.factor(name), grouping.factor.codes
    known = np.flatnonzero(factor.codes >= 0)
    levels, first = np.unique(level[known], return_index=True)
    row = np.full(grouping.size, -1)
    row[levels] = known[first]
    changes = (factor.codes[known] != factor.codes[row[level[known]]]).any()
    may_change = is_asked or (model.has_records and name in columns_in(curve_nodes(model)))
    codes, present = np.unique(factor.codes[row[levels]], return_inverse=True)
    if (changes and not may_change) or len(codes) < 2:
        return None
    x = np.full(grouping.size, np.nan)
    if len(codes) > 2 and not model.table.is_text(name):
        try:
            x[levels] = model.table.numbers(name)[row[levels]]
        except ClinfitError:  # a column that the model does not use may hold anything
            return None
        return x, ()
    x[levels] = present
    is_few = len(codes) <= min(_MOST_CATEGORIES, len(levels) // 2) or is_asked
    return (x, tuple(factor.levels[code] for code in codes)) if is_few else None


def _ranks(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    ranks = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return ranks - ranks.mean()


def _trend(effect: Effect, name: str, y: np.ndarray, x: np.ndarray, labels: tuple[str, ...]) -> CovariateTrend:
    """Spearman's test for a number, and Kruskal and Wallis's for categories."""
    x, y = x[np.isfinite(x)], y[np.isfinite(x)]
    ranks = _ranks(y)
    if labels:
        between = (np.bincount(x.astype(int), ranks) ** 2 / np.bincount(x.astype(int))).sum()
    else:
        between = (_ranks(x) @ ranks) ** 2 / (_ranks(x) @ _ranks(x))
    explained = float(between / max(ranks @ ranks, 1))
    p = _chi_square_tail((len(x) - 1) * explained, len(labels) - 1)
    return CovariateTrend(effect, name, x, y, labels, explained, p)


def _chi_square_tail(statistic: float, freedom: int) -> float:
    """The chi-square tail by its finite series for whole degrees of freedom, which spares the import of SciPy."""
    half, freedom = statistic / 2, max(freedom, 1)
    powers = np.arange(freedom % 2 / 2, freedom / 2 - 0.25)
    series = sum(math.exp(k * math.log(max(half, 1e-300)) - half - math.lgamma(k + 1)) for k in powers)
    return series + math.erfc(math.sqrt(half)) if freedom % 2 else series
