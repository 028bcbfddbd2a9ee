"""The true parameters of a replicate: given values, and draws from the priors for the rest."""

from collections.abc import Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from clinfit.engine.model.model import Model
from clinfit.engine.model.orders import is_in_order, orders
from clinfit.engine.model.parameters import Block, Parameter, Role
from clinfit.engine.model.priors import draw_prior
from clinfit.engine.model.reading.settings import Directory, check_values
from clinfit.graph import Node, symbols_in
from clinfit.support.errors import ClinfitError
from clinfit.support.text import listed

_MOST_DRAWS = 1000  # until one is in order


class Truths:
    def __init__(self, model: Model, estimates: Mapping[str, float], values: Mapping[str, float]) -> None:
        self.model = model
        self.given = {p: estimates[p.name] for p in model.free if p.name in estimates} | _given(model, values)
        self.drawn = [parameter for parameter in model.free if parameter not in self.given]
        if lacking := [p.name for p in self.drawn if p.prior is None or not _is_proper(p)]:
            raise ClinfitError(
                f"There is no true value for {listed(lacking)}. Give each with --set NAME=VALUE, or write it a proper "
                "`prior` to draw it from. Default priors cannot serve, since they are scaled to the data."
            )
        self._order = _in_order([p for p in self.drawn if p.role is not Role.CORRELATION], model)
        self._blocks = [block for g in model.groupings for block in g.blocks if self._is_drawn(block)]
        self._orders = orders(model)
        self.draw(np.random.default_rng(0))  # truths that are out of order must not wait for a replicate

    def _is_drawn(self, block: Block) -> bool:
        """Whether a correlation matrix is drawn. Its entries constrain each other, so all are drawn or none."""
        names = listed([parameter.name for parameter in block.correlations.values()])
        is_drawn = [parameter in self.drawn for parameter in block.correlations.values()]
        if any(is_drawn):
            if not all(is_drawn):
                raise ClinfitError(f"Give a true value to all of {names}, or to none.")
            return True
        matrix = np.eye(len(block.effects))
        for place, parameter in block.correlations.items():
            matrix[place] = self.given.get(parameter, parameter.fixed)
        if np.linalg.eigvalsh(matrix)[0] <= 0:
            raise ClinfitError(f"No correlation matrix has these values of {names}.")
        return False

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """One replicate's true parameters, as `model.free` lists them. Those that a fit keeps in order are so."""
        for _ in range(_MOST_DRAWS if self.drawn else 1):
            values = self._draw(rng)
            broken = [order for order in self._orders if not is_in_order(self.model, order, values)]
            if not broken:
                return np.array([values[parameter.symbol] for parameter in self.model.free])
        names = listed([parameter.name for parameter in broken[0]])
        raise ClinfitError(f"A fit keeps {names} in rising order, so their true values must rise too.")

    def _draw(self, rng: np.random.Generator) -> dict[Node, float]:
        values = {parameter.symbol: value for parameter, value in self.given.items()}
        for parameter in self._order:
            values[parameter.symbol] = float(draw_prior(parameter, values, rng))
        for block in self._blocks:
            prior = block.correlations[1, 0].prior
            assert prior is not None
            matrix = draw_correlations(len(block.effects), prior.args[0].detail, rng)
            values |= {parameter.symbol: matrix[place] for place, parameter in block.correlations.items()}
        for order in self._orders:
            if all(p in self.drawn and p.prior == order[0].prior and not p.is_linked for p in order):
                values |= zip([p.symbol for p in order], sorted(values[p.symbol] for p in order), strict=True)
        return values


def _given(model: Model, values: Mapping[str, float]) -> dict[Parameter, float]:
    given = Directory(model.parameters.values()).matched(values)
    for parameter, value in given.items():
        if parameter.fixed is not None:
            raise ClinfitError(
                f"`{parameter.name}` is fixed in the model. Change its `fix` line, or remove that to have it estimated."
            )
        check_values(replace(parameter, fixed=value))
    return {parameter: float(parameter.to_held(value)) for parameter, value in given.items()}


def _is_proper(parameter: Parameter) -> bool:
    law = parameter.as_written().bounded_prior()
    return law.distribution.is_proper or None not in law.bounds()


def _in_order(parameters: list[Parameter], model: Model) -> list[Parameter]:
    """The parameters, each after those that its prior depends on."""
    uses = {p: [model.parameters[leaf.detail[1]] for leaf in symbols_in(p.bounded_prior().nodes)] for p in parameters}
    try:
        return [parameter for parameter in TopologicalSorter(uses).static_order() if parameter in uses]
    except CycleError as error:
        names = listed([parameter.name for parameter in error.args[1][1:]])
        raise ClinfitError(f"The priors of {names} depend on each other, so they cannot be drawn from.") from None


def draw_correlations(size: int, eta: float, rng: np.random.Generator) -> np.ndarray:
    """A matrix from lkj(eta), by its partial correlations (Lewandowski, Kurowicka and Joe 2009)."""
    factor = np.eye(size)
    for row in range(1, size):
        shapes = eta + (size - 2 - np.arange(row)) / 2
        partials = 2 * rng.beta(shapes, shapes) - 1
        room = np.sqrt(np.cumprod([1, *(1 - partials**2)]))
        factor[row, : row + 1] = room * [*partials, 1]
    return factor @ factor.T
