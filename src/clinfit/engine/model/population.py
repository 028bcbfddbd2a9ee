"""The population parameters as functions of unconstrained coordinates, with their prior."""

import math
from collections.abc import Mapping
from graphlib import CycleError, TopologicalSorter

import numpy as np

from clinfit.engine.model.centred_effects import CentredEffects
from clinfit.engine.model.covariances import correlation_factor, given_entry
from clinfit.engine.model.guesses.guesses import FIRST_SD, Guess
from clinfit.engine.model.model import Model, as_columns, at_parameters
from clinfit.engine.model.parameters import Block, Parameter, Role
from clinfit.engine.model.priors import log_priors, under_prior
from clinfit.graph import ZERO, Node, as_node, evaluate, substitute, symbol, symbols_in
from clinfit.graph.derivatives import jacobian
from clinfit.graph.functions import add_up, exp, inv_logit, log, softplus, sqrt, tanh
from clinfit.graph.matrices import Matrix, dot
from clinfit.support.errors import ClinfitError

_FAR_BOUNDS = 0.1  # a parameter's size, as a share of its distance from its bounds


def _about_the_guess(
    parameter: Parameter, ends: tuple[Node | None, Node | None], guess: Guess, size: float
) -> tuple[float, float]:
    """A shift and a scale for its coordinate. Between bounds such as -1000 and 1000, a step of 1 would be a leap."""
    lower, upper = parameter.lower, parameter.upper
    stated = tuple(None if end is None else as_node(end) for end in (lower, upper))
    if stated == (None, None) or stated != ends:
        return 0.0, 1.0
    rooms = [sign * (guess.value - end) for sign, end in ((1, lower), (-1, upper)) if end is not None]
    if min(rooms) <= 0 or (scale := max(abs(guess.value), guess.unit) * sum(1 / room for room in rooms)) > _FAR_BOUNDS:
        return 0.0, 1.0
    return math.log(rooms[0]) - (math.log(rooms[1]) if len(rooms) == 2 else size), scale


class Population:
    """The free parameters' coordinates, in the order of `model.free`, scaled so that 1 is a large step in each.

    An intercept's moves its predictor's mean over the rows, and a slope's moves a decorrelated column.
    """

    def __init__(self, model: Model, guesses: Mapping[Parameter, Guess]) -> None:
        self.model, self.guesses = model, guesses
        self.coordinates = {parameter: symbol("coordinate", i) for i, parameter in enumerate(model.free)}
        self.values: dict[Node, Node] = {}  # by parameter symbol
        self._bounds = {p: p.bounded_prior().bounds() for p in model.free if p.role is not Role.CORRELATION}
        self._shifts, self._steps = self._centred()
        self._neighbours = {p: self._between(p) for p in self._bounds if self.guesses[p].order}
        self._shifted: dict[Node, Node] = {}  # by a centred expression, which this gives more exactly than its parts
        self._far_from_bounds: set[Parameter] = set()  # whose coordinates are about linear
        self._inverse: dict[Parameter, Node] = {}
        self._log_slopes: dict[Parameter, Node] = {}
        self._log_jacobian = self._matrix_priors = ZERO
        for parameter in self._in_order():
            self._transform(parameter)
        distinct = {tuple(block.correlations.values()) or block: block for block in model.blocks}  # some share theirs
        factors = {key: self._correlate(block) for key, block in distinct.items()}
        self.correlation_factors = {b: factors[tuple(b.correlations.values()) or b] for b in model.blocks}
        for block in model.blocks:
            self._uncentre(block)

    def _centred(self) -> tuple[dict[Parameter, Node], dict[Parameter, float]]:
        """The coefficients' shifts, and the slopes' steps. None is shifted that has a bound or a tight prior."""
        in_bounds = set(symbols_in(end for ends in self._bounds.values() for end in ends if end is not None))
        apart = {p for p, ends in self._bounds.items() if ends != (None, None) or p.symbol in in_bounds}
        apart |= {parameter for parameter in self._bounds if self.guesses[parameter].stride < 1}
        mixed = self._bounds.keys() - apart
        shifts: dict[Parameter, Node] = {}
        steps = {}
        centrings = {p.owner: centring for p in self._bounds if (centring := self.guesses[p].centring) is not None}
        for centring in centrings.values():
            shifts |= {intercept: shift for intercept, shift in centring.shifts.items() if intercept in mixed}
            for slope, column in centring.decorrelated(mixed, apart).items():
                shifts[slope], steps[slope] = column.shift, self.guesses[slope].predictor_unit / column.spread
        fixed = self.model.fixed_values  # some may have been fixed since the guesses
        return dict(zip(shifts, substitute(list(shifts.values()), fixed), strict=True)), steps

    def _between(self, parameter: Parameter) -> tuple[Node | None, Node | None]:
        """The bounds that its order sets, at the rows' mean: the one before it, and the next one that is fixed."""
        order = [self.model.parameters[each.name] for each in self.guesses[parameter].order]
        place = order.index(parameter)

        def shift_of(each: Parameter) -> Node:
            centring = self.guesses.get(each, self.guesses[parameter]).centring
            return ZERO if centring is None else centring.shifts.get(each, ZERO)

        def level_with(other: Parameter | None) -> Node | None:
            if other is None or shift_of(other) is shift_of(parameter):
                return None if other is None else other.given
            return substitute([other.given + shift_of(other) - shift_of(parameter)], self.model.fixed_values)[0]

        after = next((each for each in order[place + 1 :] if each.fixed is not None), None)
        return level_with(order[place - 1] if place else None), level_with(after)

    def _ends(self, parameter: Parameter) -> tuple[Node | None, Node | None]:
        if parameter not in self._neighbours:
            return self._bounds[parameter]
        return parameter.bounded_prior().within(*self._neighbours[parameter]).bounds()

    def _size(self, parameter: Parameter) -> float:
        """A usual distance from its one bound."""
        guess = self.guesses[parameter]
        if self._neighbours.get(parameter, (None, None)) == (None, None):
            return abs(guess.value) or guess.unit
        before = self.guesses.get(guess.order[guess.order.index(parameter) - 1], guess)
        return guess.value - before.value if guess.value > before.value else guess.unit

    def _in_order(self) -> list[Parameter]:
        """The parameters other than correlations, each after those that its bounds or its shift depend on."""
        uses = {}
        for parameter in self._bounds:
            nodes = (*self._ends(parameter), self._shifts.get(parameter))
            leaves = symbols_in(node for node in nodes if node is not None)
            uses[parameter] = [self.model.parameters[leaf.detail[1]] for leaf in leaves]
        try:
            return list(TopologicalSorter(uses).static_order())
        except CycleError as error:
            raise ClinfitError(
                f"The bounds of {' and '.join(p.name for p in error.args[1][1:])} depend on each other."
            ) from None

    def _transform(self, parameter: Parameter) -> None:
        guess, (lower, upper) = self.guesses[parameter], self._ends(parameter)
        u, x = guess.stride * self.coordinates[parameter], parameter.symbol
        is_centred = self._centred_effects(parameter) is not None
        size = math.log(FIRST_SD * guess.centred_unit if is_centred else self._size(parameter))
        offset, scale = _about_the_guess(parameter, (lower, upper), guess, size)
        if scale < 1:
            self._far_from_bounds.add(parameter)
        u = offset + scale * u
        if lower is not None and upper is not None:
            value, inverse = lower + (upper - lower) * inv_logit(u), log((x - lower) / (upper - x))
            log_slope = log(upper - lower) - softplus(u) - softplus(-u)
        elif lower is not None:
            value, inverse, log_slope = lower + exp(u + size), log(x - lower) - size, u
        elif upper is not None:
            value, inverse, log_slope = upper - exp(u + size), log(upper - x) - size, u
        elif (shift := self._shifts.get(parameter, ZERO)) is not ZERO or parameter in self._steps:
            origin = 0 if guess.is_magnitude else float(parameter.to_held(guess.centre))
            step = self._steps.get(parameter, guess.unit)
            self._shifted[x + shift] = origin + step * u
            value, inverse, log_slope = origin + step * u - shift, (x + shift - origin) / step, ZERO
        else:
            origin = 0 if guess.is_magnitude else guess.value  # a magnitude keeps its digits however small it gets
            value, inverse, log_slope = origin + guess.unit * u, (x - origin) / guess.unit, ZERO
        self.values[x], log_slope = substitute([value, log_slope], self.values)
        self._inverse[parameter], self._log_slopes[parameter] = (inverse - offset) / (scale * guess.stride), log_slope
        self._log_jacobian += log_slope

    def _correlate(self, block: Block) -> Matrix:
        """A block's Cholesky factor, from partial correlations. Given any fixed ones, the prior is det(R)^(eta - 1)."""

        def entry(parameter: Parameter, explained: Node, pivot: Node, room: Node) -> Node:
            if parameter.fixed is not None:
                return (parameter.fixed - explained) / pivot
            partial = tanh(self.coordinates[parameter])
            self.values[parameter.symbol] = explained + partial * room * pivot
            self._log_jacobian += log((1 - partial**2) * room * pivot)
            return partial * room

        def undo(parameter: Parameter, explained: Node, pivot: Node, room: Node) -> Node:
            value = given_entry(parameter, explained, pivot, room)
            self._inverse[parameter] = 0.5 * log((room + value) / (room - value))
            return value

        factor = correlation_factor(block, entry)
        correlation_factor(block, undo)
        priors = [p.prior for p in block.correlations.values() if p.fixed is None and p.prior is not None]
        if priors:
            self._matrix_priors += 2 * (priors[0].args[0] - 1) * add_up(log(row[i]) for i, row in enumerate(factor))
        return factor

    def _centred_effects(self, parameter: Parameter) -> CentredEffects | None:
        """The centred effects of a parameter's block; None if a part of the block has been fixed since the guesses."""
        centred = self.guesses[parameter].centred_effects
        return centred if centred is not None and self.coordinates.keys() >= centred.centred.keys() else None

    def _uncentre(self, block: Block) -> None:
        """Take a centred block's values so far as those of its centred effects, and find its own from them."""
        sds = [effect.sd for effect in block.effects]
        if sds[0] not in self.coordinates or (effects := self._centred_effects(sds[0])) is None:
            return
        factor = effects.written_factor(self.covariance_factor(block))
        centred = {parameter.symbol: node for parameter, node in effects.centred.items()}
        for parameter, node in effects.centred.items():
            self._shifted[node] = self.values[parameter.symbol]
            [self._inverse[parameter]] = substitute([self._inverse[parameter]], centred)
        for sd, row in zip(sds, factor, strict=True):
            written = sqrt(dot(row, row))
            if under_prior(sd) is sd.symbol:
                self._log_jacobian += len(sds) * log(self.values[sd.symbol] / written)
            self.values[sd.symbol] = written
        rows = [[entry / self.values[sd.symbol] for entry in row] for sd, row in zip(sds, factor, strict=True)]
        self.values |= {p.symbol: dot(rows[i], rows[j]) for (i, j), p in block.correlations.items()}
        self.correlation_factors[block] = rows

    def covariance_factor(self, block: Block) -> Matrix:
        sds = substitute([effect.sd.given for effect in block.effects], self.values)
        return [[sd * entry for entry in row] for sd, row in zip(sds, self.correlation_factors[block], strict=True)]

    def is_mixed(self, parameter: Parameter) -> bool:
        """Whether it is a coefficient whose coordinate is centred or decorrelated."""
        return parameter in self._shifts

    def values_at(self, coordinates: Mapping[Node, Node]) -> dict[Node, Node]:
        """Each parameter's value by its symbol, once the coordinates are given a kernel's nodes."""
        return dict(zip(self.values, substitute(list(self.values.values()), coordinates), strict=True))

    def log_prior(self, coordinates: Mapping[Node, Node]) -> Node:
        """The density of the coordinates, up to a constant, once they are given a kernel's nodes."""
        values = self.values | self._shifted

        def bind(nodes: list[Node]) -> list[Node]:
            return substitute(substitute(nodes, values), coordinates)

        [total] = bind([self._log_jacobian + self._matrix_priors + log_priors(list(self._bounds))])
        for parameter in self._bounds:
            law = parameter.as_written().bounded_prior()
            if law.distribution.is_proper and any(node.op != "constant" for node in law.nodes):
                total -= law.mapped(bind).log_mass()
        return total

    def evaluate(self, nodes: list[Node], points: np.ndarray) -> np.ndarray:
        """Expressions of the coordinates at some points. The last axis of `points` becomes one entry a node."""
        values = evaluate(nodes, lambda leaf: points[..., leaf.detail[1]])
        return as_columns(values, points)

    def natural(self, points: np.ndarray) -> np.ndarray:
        return self.evaluate([self.values[parameter.symbol] for parameter in self.model.free], points)

    def jacobian(self, nodes: list[Node], points: np.ndarray) -> np.ndarray:
        """The derivatives of expressions of the parameters by the coordinates, as the last two axes."""
        rows = jacobian(substitute(nodes, self.values), list(self.coordinates.values()))
        flat = self.evaluate([entry for row in rows for entry in row], points)
        return flat.reshape(*points.shape[:-1], len(nodes), len(self.coordinates))

    @property
    def is_bounded(self) -> np.ndarray:
        """For each coordinate, whether it is a log or a logit, which runs to infinity at a bound."""
        is_open = [p in self._bounds and self._ends(p) == (None, None) and not p.is_linked for p in self.model.free]
        is_far = [parameter in self._far_from_bounds for parameter in self.model.free]
        return ~(np.array(is_open, dtype=bool) | np.array(is_far, dtype=bool))

    def unconstrained(self, natural: np.ndarray) -> np.ndarray:
        """The inverse of `natural`; NaN where a value is out of bounds."""
        return at_parameters([self._inverse[parameter] for parameter in self.model.free], self.model, natural)

    def inside(self, natural: np.ndarray) -> np.ndarray:
        """The coordinates of some values, with any that are out of bounds moved well inside."""
        return np.nan_to_num(self.unconstrained(natural), nan=0, posinf=0, neginf=0)

    def log_jacobian_of(self, parameters: list[Parameter], points: np.ndarray) -> np.ndarray:
        """The log density of the coordinates if these parameters, which are no correlations, are uniform."""
        return self.evaluate([add_up(self._log_slopes[parameter] for parameter in parameters)], points)[..., 0]

    def prior_weight(self, point: np.ndarray, of_defaults: bool) -> float:
        """What the default priors, or else those that the user wrote, add to the log density of the coordinates."""
        chosen = [p for p in self._bounds if p.prior is not None and p.has_default_prior == of_defaults]
        return float(self.weight_of(chosen, point))

    def weight_of(self, parameters: list[Parameter], points: np.ndarray) -> np.ndarray:
        """What these parameters' priors add to the log density of the coordinates."""
        total = log_priors(parameters) + add_up(self._log_slopes[parameter] for parameter in parameters)
        return self.evaluate(substitute([total], self.values), points)[..., 0]
