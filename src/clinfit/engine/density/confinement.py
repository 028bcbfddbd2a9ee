"""The part of a subject's search that keeps each of its delays between two kinks, where the density is smooth."""

import math

import numpy as np

from clinfit.engine.density.delays import Delay
from clinfit.engine.density.position import PositionNodes
from clinfit.graph import ZERO, Node, substitute, symbols_in
from clinfit.graph.derivatives import jacobian
from clinfit.graph.functions import add_up, equal, is_finite, log, select
from clinfit.graph.loops import Buffer
from clinfit.graph.matrices import Matrix, Vector, dot, solve_lower
from clinfit.graph.node import Loop
from clinfit.language.expressions import DATA_SYMBOLS

_MOST_TURNS = 30
_SETTLED = 1e-22  # a squared change


class Confinement:
    """The buffer `bounds` holds each delay's lower and upper bound by subject, and `values` gets the delays."""

    def __init__(self, nodes: PositionNodes, delays: list[Delay]) -> None:
        self._nodes, self._delays, size = nodes, delays, len(delays) * nodes.layout.lanes.count
        self.bounds, self.values = Buffer("bounds", 2 * size), Buffer("delays", size)
        ends = nodes.per_subject(self.bounds)
        self._ends = list(zip(ends[::2], ends[1::2], strict=True))

    def delays_at(self, effects: Vector) -> Vector:
        return [self._bound(delay, effects) for delay in self._delays]

    def _bound(self, delay: Delay, effects: Vector) -> Node:
        layout, values = self._nodes.layout, dict(self._nodes.parameters)
        for leaf in symbols_in([delay.node], *DATA_SYMBOLS):
            values[leaf] = layout.lanes.of_subject(np.nan_to_num(layout.item_values(leaf)[delay.items]))
        for (grouping, slot, effect), value in zip(self._nodes.coordinates.entries, effects, strict=True):
            slots = layout.lanes.of_subject(layout.local[grouping].slot_of_row[layout.row[delay.items]])
            values[effect.symbol] = select(equal(slots, slot), value, values.get(effect.symbol, ZERO))
        return substitute([delay.node], values)[0]

    def inside(self, effects: Vector, parent: Loop) -> Vector:
        """The effects, moved straight back to any bound that they have passed."""
        if not self._delays:
            return effects
        loop = Loop(_MOST_TURNS, parent)
        carried, change = [loop.carry(value) for value in effects], loop.carry(math.inf)
        loop.condition = change > _SETTLED
        delays, moves = self.delays_at(carried), [ZERO] * len(effects)
        for delay, slopes, (low, high) in zip(delays, jacobian(delays, carried), self._ends, strict=True):
            target = _clamped(delay, low, high)
            # Newton's step for the delay's log, which is exact for a log-normal one.
            gap = select((delay > 0) & (target > 0), delay * log(target / delay), target - delay)
            share = gap / dot(slopes, slopes)
            moves = [move + _if_any(share, share * slope) for move, slope in zip(moves, slopes, strict=True)]
        loop.update(change, dot(moves, moves))
        return [
            given if move is ZERO else loop.update(value, value + move)
            for given, value, move in zip(effects, carried, moves, strict=True)
        ]

    def limited(self, step: Vector, effects: Vector, factor: Matrix, parent: Loop) -> Vector:
        """The nearest step that stays within the bounds, by Hildreth's method. Steps are whitened by `factor`."""
        if not self._delays:
            return step
        delays, loop = self.delays_at(effects), Loop(_MOST_TURNS, parent)
        carried, change = [loop.carry(value) for value in step], loop.carry(math.inf)
        loop.condition = change > _SETTLED
        found, changes = carried, []
        for delay, slopes, (low, high) in zip(delays, jacobian(delays, effects), self._ends, strict=True):
            normal, before = solve_lower(factor, slopes), loop.carry(0)
            size = dot(normal, normal)
            reached = delay + dot(normal, found) + before * size
            push = (reached - _clamped(reached, low, high)) / size
            push = _if_any(push, push)
            loop.update(before, push)
            extra = push - before
            found = [value - _if_any(extra, extra * entry) for value, entry in zip(found, normal, strict=True)]
            changes.append(_if_any(extra, extra**2 * size))
        loop.update(change, add_up(changes))
        return [loop.update(*pair) for pair in zip(carried, found, strict=True)]


def _clamped(value: Node, low: Node, high: Node) -> Node:
    return select(value < low, low, select(value > high, high, value))


def _if_any(amount: Node, value: Node) -> Node:
    """The value, or 0 in a lane whose amount is 0 or has no meaning, since the effects do not move its delay."""
    return ZERO if value is ZERO else select(equal(amount, 0) | ~is_finite(amount), 0, value)
