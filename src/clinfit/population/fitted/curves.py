"""A model's curves and simulated responses over a fit's draws, and their intervals, in bounded memory."""

import math
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, fields
from functools import partial

import numpy as np

from clinfit.engine.density.layout import Layout
from clinfit.engine.density.pointwise import Pointwise
from clinfit.engine.inference.quantities import tails
from clinfit.engine.model.model import Model
from clinfit.engine.model.responses import Response, split_rows
from clinfit.population.fitted.fitted import Fitted
from clinfit.population.fitted.parts import MOST_CELLS, Cells, Part, parts
from clinfit.population.fitted.random_draws import draw_effects, draw_response, noise_nodes
from clinfit.support.messages import progress
from clinfit.support.parallel import run_all

FRESH, NONE = -1, -2  # in place of a fitted effect: one drawn from the population, or 0

_CHUNK_CELLS = 200_000  # what one job computes stays in the processor's cache


def predicted_name(response: Response) -> str:
    """What a response's predictions are values of."""
    if not response.can_be_undone or response.follow_up is not None:
        return response.label
    condition = split_rows(response.source.left)[1]
    return response.column if condition is None else f"{response.column}[{condition.span.text}]"


def spread_evenly(total: int, count: int) -> np.ndarray:
    """`count` positions among `total`; they repeat if there are too few."""
    return np.arange(count) * total // count


def slices(count: int, size: int) -> list[slice]:
    size = max(size, 1)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def chunks(count: int, width: int) -> list[slice]:
    """Jobs over `count` lines of `width` numbers each."""
    return slices(count, _CHUNK_CELLS // max(width, 1))


def by_cell(work: Callable[[np.ndarray], np.ndarray], values: np.ndarray, threads: int | None) -> np.ndarray:
    """Give `work` copies of a few columns at a time as rows, and join the last axes of what it returns."""
    found = run_all(lambda some: work(values[:, some].T.copy()), chunks(values.shape[1], len(values)), threads)
    return np.concatenate(found, axis=-1)


@dataclass(frozen=True)
class Draws:
    """Some of a fit's draws. `sources` gives each effect of a bound model its place in the fit, FRESH or NONE."""

    fitted: Fitted
    chosen: np.ndarray
    sources: np.ndarray
    at_estimate: bool = False  # whether a point fit's parameters are held there

    def __len__(self) -> int:
        return len(self.chosen)

    def take(self, part: Part, some: slice, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        chosen, sources = self.chosen[some], self.sources[part.places]
        every_parameter, every_effect = self.fitted.flat()
        parameters = every_parameter[chosen]
        if self.at_estimate:
            parameters[:] = self.fitted.typical_parameters
        if (sources == FRESH).any():
            effects = draw_effects(part.model, parameters, rng) * (sources == FRESH)
        else:
            effects = np.zeros((len(chosen), len(sources)))
        if (is_fitted := sources >= 0).any():
            effects[:, is_fitted] = every_effect[chosen[:, None], sources[is_fitted]]
        return parameters, effects


class Curves:
    """Each cell's curve on its column's scale. With `noise`, `simulate` draws responses around it."""

    def __init__(self, model: Model, cells: Cells, noise: bool = False) -> None:
        self.model, self.cells = model, cells
        nodes = [response.curve for response in model.responses]
        noisy = [response for response in model.responses if noise and response.follow_up is None]
        nodes += [node for response in noisy for node in noise_nodes(response)]
        self._outputs = {node: place for place, node in enumerate(dict.fromkeys(nodes))}
        self.pointwise = Pointwise(Layout(model), list(self._outputs))
        places = np.array([self._outputs[response.curve] for response in model.responses])
        self._curves = Cells(places[cells.response], cells.row)

    def at(self, parameters: np.ndarray, effects: np.ndarray | None = None) -> np.ndarray:
        return self.curves(self.pointwise.at(parameters, effects))

    def curves(self, values: np.ndarray) -> np.ndarray:
        """Each cell's curve. `values` are what `pointwise` gives, as they are for `simulate`."""
        return self._curves.pick(values)

    def simulate(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        drawn = [
            draw_response(self.model, response, [values[:, self._outputs[n]] for n in noise_nodes(response)], rng)
            if response.follow_up is None
            else values[:, self._outputs[response.curve]]  # a chance has no noise
            for response in self.model.responses
        ]
        return self.cells.pick(np.stack(drawn, axis=1))


@dataclass(frozen=True)
class Bands:
    estimate: np.ndarray  # the curve's mean, or its value at a point fit's estimate
    median: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    failed: np.ndarray  # the share of draws that gave no value


def bands(
    part: Part, cells: Cells, draws: Draws, level: float, noise: bool, seed: Sequence[int], threads: int | None
) -> Bands:
    """The cells' estimates and intervals. A part with too many to hold is computed again for each slice of them."""
    curves, probabilities = Curves(part.model, cells, noise), (0.5, *tails(level))
    summaries = [
        _summarise(curves, part, kept, draws, probabilities, noise, seed, threads)
        for kept in slices(len(cells), 2 * MOST_CELLS // len(draws))
    ]
    found = np.concatenate(summaries, axis=1)
    if estimate := draws.fitted.estimate:
        found[0] = curves.at(estimate.parameters, np.append(estimate.effects, [0, 0])[draws.sources[part.places]])
    return Bands(*found)


def table_bands(
    model: Model, cells: Cells, draws: Draws, level: float, noise: bool, seed: int, threads: int | None
) -> Bands:
    """The bands of a whole table's cells, computed a part of the table at a time."""
    found, done = np.empty((len(fields(Bands)), len(cells))), 0
    cells_a_row = math.ceil(len(cells) / len(model.table))  # an ordered response has one for each category
    with progress("Predicting", len(cells)) as show:
        for number, part in enumerate(parts(model, len(draws) * max(cells_a_row, 1))):
            positions, own = part.cells(cells)
            if len(own):
                found[:, positions] = astuple(bands(part, own, draws, level, noise, (seed, number), threads))
            show(done := done + len(own))
    return Bands(*found)


def _summarise(
    curves: Curves,
    part: Part,
    kept: slice,
    draws: Draws,
    probabilities: Sequence[float],
    noise: bool,
    seed: Sequence[int],
    threads: int | None,
) -> np.ndarray:
    held = np.empty((len(draws), kept.stop - kept.start))

    def fill(some: slice) -> np.ndarray:
        rng = np.random.default_rng([*seed, some.start])
        values = curves.pointwise.over(*draws.take(part, some, rng))
        curve = curves.curves(values)[:, kept]
        held[some] = curves.simulate(values, rng)[:, kept] if noise else curve
        total = curve.sum(axis=0)
        if np.isnan(total).any():
            return np.array([np.nansum(curve, axis=0), (~np.isnan(curve)).sum(axis=0)])
        return np.array([total, np.full(len(total), len(curve))])

    jobs, sums = chunks(len(draws), len(part.rows)), np.zeros((2, held.shape[1]))
    for batch in slices(len(jobs), 64):
        sums += sum(run_all(fill, jobs[batch], threads))
    with np.errstate(all="ignore"):
        return np.vstack([sums[0] / sums[1], by_cell(partial(row_quantiles, probabilities), held, threads)])


def row_quantiles(probabilities: Sequence[float], values: np.ndarray) -> np.ndarray:
    """Each row's quantiles without its NaN, and then its share of NaN. A vectorised sort beats NumPy's selection."""
    values.sort(axis=1)
    counts = np.full(len(values), values.shape[1])
    has_nan = np.isnan(values[:, -1])
    counts[has_nan] -= np.isnan(values[has_nan]).sum(axis=1)
    places = np.outer(probabilities, np.maximum(counts - 1, 0))
    below, above = (values[np.arange(len(values)), rounded(places).astype(int)] for rounded in (np.floor, np.ceil))
    with np.errstate(invalid="ignore"):
        found = np.where(below == above, below, below + (above - below) * (places % 1))
    return np.vstack([found, 1 - counts / values.shape[1]])
