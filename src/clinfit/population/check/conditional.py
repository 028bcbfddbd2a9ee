"""Conditional effects: the typical subject's curve, or one of its parameters, as one column changes alone."""

from dataclasses import dataclass

import numpy as np

from clinfit.engine.inference.quantities import tails
from clinfit.engine.model.model import Model
from clinfit.graph import Node, evaluate, symbols_in
from clinfit.language import columns_in
from clinfit.language.expressions import cell_reader, column
from clinfit.population.fitted.curves import predicted_name, row_quantiles, spread_evenly
from clinfit.population.fitted.fitted import Fitted
from clinfit.support.errors import ClinfitError, did_you_mean
from clinfit.support.text import number

_POINTS = 80
_MOST_DRAWS = 1000


@dataclass(frozen=True)
class Conditional:
    target: str
    column: str
    x: np.ndarray
    labels: tuple[str, ...]  # of the positions in `x`; empty for a number
    middle: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    held: dict[str, str]  # the other columns' values


@dataclass(frozen=True)
class _Column:
    """A column's leaves on each row, and the row at its median or in its commonest category."""

    values: dict[Node, np.ndarray]
    usual: int
    usual_label: str
    rows: np.ndarray  # one for each category; empty for a number
    labels: tuple[str, ...]


def targets(model: Model) -> dict[str, Node]:
    """Each response that is a plain formula; where amounts are carried along, the parameters that depend on columns."""
    named = {predicted_name(response): response.curve for response in model.responses if not response.follow_up}
    named = {name: node for name, node in named.items() if not symbols_in([node], "state", "time")}
    return named | {
        predictor.name: node
        for predictor in model.sketch.predictors
        if (node := model.individual[predictor.name]) not in named.values() and not symbols_in([node], "state", "time")
    }


def conditionals(fitted: Fitted, names: list[str] | None, level: float) -> list[Conditional]:
    model, found = fitted.model, []
    named = {name: node for name, node in targets(model).items() if columns_in([node])}
    leaves = symbols_in(named.values(), "column", "level")
    columns = {name: _column(fitted, name, leaves) for name in columns_in(leaves)}
    chosen = list(columns) if names is None else list(map(model.table.require, names))
    for name in chosen:
        if name not in columns:
            raise ClinfitError(f"No parameter depends on `{name}`.{did_you_mean(name, columns)}")
        if len(columns[name].labels) != 1:
            found += [
                _conditional(fitted, target, node, name, columns, level)
                for target, node in named.items()
                if name in columns_in([node])
            ]
    return found


def _column(fitted: Fitted, name: str, leaves: list[Node]) -> _Column:
    table = fitted.model.table
    read, factor = cell_reader(table), table.factor(name)
    values = {leaf: read(leaf) for leaf in leaves if columns_in([leaf]) == [name]}
    known = np.flatnonzero(factor.codes >= 0)
    codes, first, counts = np.unique(factor.codes[known], return_index=True, return_counts=True)
    if column(name) in values and len(codes) > 2:
        observed = known[fitted.prepared.observations.used[known]]
        known = observed if len(observed) else known
        usual = known[np.argsort(values[column(name)][known])[len(known) // 2]]
        return _Column(values, usual, number(values[column(name)][usual]), np.zeros(0, dtype=int), ())
    labels = tuple(factor.levels[code] for code in codes)
    return _Column(values, known[first[counts.argmax()]], labels[counts.argmax()], known[first], labels)


def _conditional(
    fitted: Fitted, target: str, node: Node, name: str, columns: dict[str, _Column], level: float
) -> Conditional:
    moved = columns[name]
    values = {leaf: every[each.usual] for each in columns.values() for leaf, every in each.values.items()}
    if moved.labels:
        x = np.arange(len(moved.labels), dtype=float)
        values |= {leaf: every[moved.rows] for leaf, every in moved.values.items()}
    else:
        own = moved.values[column(name)]
        even = np.linspace(np.nanmin(own), np.nanmax(own), _POINTS)
        values[column(name)] = x = np.unique([*even, *np.nanquantile(own, np.linspace(0, 1, _POINTS // 2))])
    every = fitted.flat()[0]
    parameters = np.vstack([fitted.typical_parameters, every[spread_evenly(len(every), min(len(every), _MOST_DRAWS))]])
    values |= {parameter.symbol: parameters[:, [place]] for place, parameter in enumerate(fitted.model.free)}
    curves = np.broadcast_to(evaluate([node], lambda leaf: values.get(leaf, 0.0))[0], (len(parameters), len(x)))
    median, lower, upper, _ = row_quantiles((0.5, *tails(level)), curves[1:].T.copy())
    held = {other: columns[other].usual_label for other in columns_in([node]) if other != name}
    return Conditional(target, name, x, moved.labels, median if fitted.is_posterior else curves[0], lower, upper, held)
