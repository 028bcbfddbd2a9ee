"""The typical subject's curve, or one of its parameters, as one or two columns change and the others are held."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from clinfit.engine.inference.quantities import tails
from clinfit.engine.model.model import Model
from clinfit.graph import ZERO, Node, evaluate, substitute, symbols_in
from clinfit.graph.traversal import nodes_under
from clinfit.language import columns_in
from clinfit.language.expressions import cell_reader, column
from clinfit.population.conditional.options import Conditions
from clinfit.population.fitted.curves import predicted_name, row_quantiles, spread_evenly
from clinfit.population.fitted.fitted import Fitted
from clinfit.population.fitted.scenarios import Cell
from clinfit.support.errors import ClinfitError, did_you_mean, finite_number
from clinfit.support.options import Names, items
from clinfit.support.text import listed
from clinfit.tables.factors import label_of

MOST_LINES = 6

_POINTS = 80
_MOST_DRAWS = 1000
_LINE_QUANTILES = (0.1, 0.5, 0.9)


@dataclass(frozen=True)
class Conditional:
    """One quantity along one column. Its arrays go by line and point."""

    target: str
    column: str
    x: list[Cell]
    is_categorical: bool
    by: str | None  # the second column of an interaction
    lines: list[dict[str, Cell]]  # that column's value on each; without one, a single line that sets nothing
    middle: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    held: dict[str, Cell]  # the other columns' values

    @property
    def name(self) -> str:
        return f"{self.column}:{self.by}" if self.by else self.column


class _ColumnValues:
    """The values that a column takes, and what each makes of the leaves that read it."""

    def __init__(self, fitted: Fitted, name: str, leaves: list[Node], chosen: object) -> None:
        table = fitted.model.table
        read, self._factor = cell_reader(table), table.factor(name)
        self._name, self._by_row = name, {leaf: read(leaf) for leaf in leaves if columns_in([leaf]) == [name]}
        self._is_number = list(self._by_row) == [column(name)]
        known = np.flatnonzero(self._factor.codes >= 0)
        codes, first, counts = np.unique(self._factor.codes[known], return_index=True, return_counts=True)
        self._row_of = {self._factor.levels[code]: row for code, row in zip(codes, known[first], strict=True)}
        self.is_categorical, self.varies = not self._is_number or len(codes) <= 2, len(codes) > 1
        if self.is_categorical:
            every = self._by_row[column(name)][known[first]].tolist() if self._is_number else list(self._row_of)
            self.along, self.lines, self._usual = every, every, [every[counts.argmax()]]
        else:
            own, observed = self._by_row[column(name)], known[fitted.prepared.observations.used[known]]
            even = np.linspace(own[known].min(), own[known].max(), _POINTS)
            points = [*even, *np.quantile(own[known], np.linspace(0, 1, _POINTS // 2))]
            self.along = sorted({float(f"{x:.13g}") for x in points})  # some differ only by rounding
            typical = np.quantile(own[observed if len(observed) else known], _LINE_QUANTILES, method="higher")
            lines = typical if typical[0] < typical[-1] else even[[0, -1]]
            self.lines, self._usual = np.unique(lines).tolist(), [float(typical[1])]
        if chosen is not None:
            given = [chosen] if isinstance(chosen, str) and chosen in self._row_of else items(chosen)
            cells = list(dict.fromkeys(map(self._checked, given)))
            if not cells:
                raise ClinfitError(f"--at gives `{name}` no value.")
            self.lines = self._usual = cells
            if len(cells) > 1:
                self.along, self.varies = cells if self.is_categorical else sorted(cells), True

    def _checked(self, value: Cell) -> Cell:
        if self._is_number:
            return finite_number(self._name, value)
        code = self._factor.code_of(label_of(value))
        if code is None or self._factor.levels[code] not in self._row_of:
            raise ClinfitError(f"`{self._name}` cannot be `{value}`. It has {listed(list(self._row_of))}.")
        return self._factor.levels[code]

    def held(self) -> Cell:
        if len(self._usual) > 1:
            raise ClinfitError(
                f"`{self._name}` is given several values, so it must be one of the columns that change, as in "
                f"`x:{self._name}`."
            )
        return self._usual[0]

    def leaves_at(self, cells: Sequence[Cell], shape: tuple[int, ...]) -> dict[Node, np.ndarray]:
        if self._is_number:
            return {column(self._name): np.reshape(cells, shape)}
        rows = [self._row_of[str(cell)] for cell in cells]
        return {leaf: values[rows].reshape(shape) for leaf, values in self._by_row.items()}


def required_conditionals(fitted: Fitted, names: Names, at: Conditions, level: float) -> list[Conditional]:
    if not (found := conditionals(fitted, names, at, level)):
        raise ClinfitError("No parameter of this model depends on a column that varies.")
    return found


def conditionals(fitted: Fitted, names: Names, at: Conditions, level: float) -> list[Conditional]:
    """One for each quantity that reads a named column, or both of `a:b`. No names mean all, and the interactions."""
    model, found = fitted.model, []
    targets = {name: node for name, node in _targets(model).items() if columns_in([node])}
    leaves = symbols_in(targets.values(), "column", "level")
    used = columns_in(leaves)
    chosen = {_used_column(model, name, used): value for name, value in (at or {}).items()}
    columns = {name: _ColumnValues(fitted, name, leaves, chosen.get(name)) for name in used}
    for moved in _named(model, names, used) if names else [*([name] for name in used), *_interactions(model, columns)]:
        readers = [target for target, node in targets.items() if set(moved) <= set(columns_in([node]))]
        if names and not readers:
            raise ClinfitError(f"No parameter depends on both {listed(moved)}. Ask for each alone.")
        if all(columns[name].varies for name in moved):
            found += [_conditional(fitted, target, targets[target], moved, columns, level) for target in readers]
    return found


def _targets(model: Model) -> dict[str, Node]:
    """Each response that is a plain formula; where amounts are carried along, the parameters that depend on columns."""
    named = {predicted_name(response): response.curve for response in model.responses if not response.follow_up}
    named = {name: node for name, node in named.items() if not symbols_in([node], "state", "time")}
    shows_all = len(named) == len(model.responses) and all(columns_in([node]) for node in named.values())
    defined = {} if shows_all else _definitions_of_covariates(model)
    predictors = {
        predictor.name: node
        for predictor in model.sketch.predictors
        if (node := model.individual[predictor.name]) not in named.values() and not symbols_in([node], "state", "time")
    }
    return named | predictors | {name: node for name, node in defined.items() if node not in named.values()}


def _definitions_of_covariates(model: Model) -> dict[str, Node]:
    """Those that bring a column in, as `CL = TVCL*WT/70` does. `k = CL/V` would only repeat its parts."""
    estimated: dict[Node, str] = {}
    observed = {response.column for response in model.responses}  # a definition that reads one is a likelihood
    for name in [*(predictor.name for predictor in model.sketch.predictors), *model.sketch.definitions]:
        kinds = {leaf.detail[0] for leaf in symbols_in([model.individual[name]])} - {"column", "level"}
        if kinds and kinds <= {"parameter", "effect"} and observed.isdisjoint(columns_in([model.individual[name]])):
            estimated.setdefault(model.individual[name], name)
    found = {}
    for node, name in estimated.items():
        [typical] = substitute([node], dict.fromkeys(symbols_in([node], "effect"), ZERO))
        parts = [part for part in nodes_under(node.args) if part in estimated]
        if name in model.sketch.definitions and set(columns_in([typical])) - set(columns_in(parts)):
            found[name] = typical
    return found


def _used_column(model: Model, name: str, used: list[str]) -> str:
    if (found := model.table.require(name)) not in used:
        raise ClinfitError(f"No parameter depends on `{found}`.{did_you_mean(found, used)}")
    return found


def _named(model: Model, names: Names, used: list[str]) -> Iterator[list[str]]:
    """The one or two columns of each effect. A column's own name may hold a comma or a colon."""
    for name in [names] if isinstance(names, str) and model.table.find(names) else items(names):
        parts = [name] if model.table.find(name) else items(name, ":")
        moved = [_used_column(model, part, used) for part in parts]
        if len(set(moved)) != len(moved) or len(moved) not in (1, 2):
            raise ClinfitError(f"An interaction is of two different columns, unlike `{name}`. Hold a third with --at.")
        yield moved


def _interactions(model: Model, columns: Mapping[str, _ColumnValues]) -> Iterator[list[str]]:
    """The pairs of columns that share a term, with a number, or else the one with more categories, first."""
    read = [columns_in([slope.design]) for predictor in model.sketch.predictors for slope in predictor.slopes]
    for pair in {frozenset(pair): pair for pair in read if len(pair) == 2 and set(pair) <= set(columns)}.values():
        first, second = sorted(pair, key=lambda name: (columns[name].is_categorical, -len(columns[name].lines)))
        if len(columns[second].lines) <= MOST_LINES:
            yield [first, second]


def _conditional(
    fitted: Fitted, target: str, node: Node, moved: list[str], columns: Mapping[str, _ColumnValues], level: float
) -> Conditional:
    along, by = columns[moved[0]], moved[1] if len(moved) > 1 else None
    held = {name: columns[name].held() for name in columns_in([node]) if name not in moved}
    every = fitted.flat()[0]
    parameters = np.vstack([fitted.typical_parameters, every[spread_evenly(len(every), min(len(every), _MOST_DRAWS))]])
    values = {parameter.symbol: parameters[:, place] for place, parameter in enumerate(fitted.model.free)}
    values |= along.leaves_at(along.along, (-1, 1))  # so the arrays go by line, point and draw
    values |= columns[by].leaves_at(columns[by].lines, (-1, 1, 1)) if by else {}
    for name, cell in held.items():
        values |= columns[name].leaves_at([cell], ())
    lines = [{by: cell} for cell in columns[by].lines] if by else [{}]
    shape = len(lines), len(along.along)
    curves = np.broadcast_to(evaluate([node], lambda leaf: values.get(leaf, 0.0))[0], (*shape, len(parameters)))
    quantiles = row_quantiles((0.5, *tails(level)), curves[..., 1:].reshape(-1, len(parameters) - 1).copy())
    median, lower, upper = np.reshape(quantiles[:3], (3, *shape))
    middle = median if fitted.is_posterior else curves[..., 0]
    return Conditional(target, moved[0], along.along, along.is_categorical, by, lines, middle, lower, upper, held)
