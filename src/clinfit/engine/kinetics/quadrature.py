"""The integral of a hazard over time, by Gauss and Kronrod's rules on panels that each lane chooses for itself.

The panels are constants to the derivative rules, so gradients are those of what was computed.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import leggauss, legroots, legvander

from clinfit.graph import ZERO, Node, substitute, symbols_in
from clinfit.graph.derivatives import jacobian
from clinfit.graph.functions import exp, frozen, is_finite, log, minimum, select
from clinfit.graph.loops import Buffer, address, branch
from clinfit.graph.matrices import Vector
from clinfit.graph.node import Loop
from clinfit.graph.traversal import nodes_under

_MOST_LANES = 32
_MOST_PANELS = 5000
_NARROWEST = 1e-9
_NO_HAZARD = 1e-13
_SMOOTHNESS = 3  # the order to which the cumulative hazard is made to vanish at time 0
_STEEPEST = 60  # a higher power of the first point would underflow
_NEARLY_ZERO = 1e-30  # of the time
_MOST_TRIES = 100
_CLOSE_ENOUGH = 1e-8

# Moves a state from a time through a length of time, inside a loop.
Advance = Callable[[Vector, Node, Node, Loop], Vector]


class KronrodRule(NamedTuple):
    """Gauss's points, and one more than as many between them. The whole rule does far better than Gauss's own."""

    gauss_points: int
    slack: float  # how many times the tolerance the two may differ by


# Each is about the fewest points with which one panel usually does. At each point of the last, a solver takes a step.
OVER_A_LIFETIME, AFTER_A_DOSE, BESIDE_A_SOLVER = KronrodRule(7, 10), KronrodRule(10, 30), KronrodRule(4, 100)


@cache
def _points_and_weights(count: int) -> np.ndarray:
    """On (0, 1), a row a point: its place, its weight, and its weight in Gauss's rule of `count` points."""
    x, weights = leggauss(2 * count + 2)
    legendre = legvander(x, count + 1)
    # The new points are the roots of the polynomial that is orthogonal to each lower one times Legendre's.
    products = legendre[:, :-1].T @ (legendre * (weights * legendre[:, count])[:, None])
    added = legroots(np.append(np.linalg.solve(products[:, :-1], -products[:, -1]), 1)).real
    points, gauss = np.zeros((2, 2 * count + 1))
    points[::2], (points[1::2], gauss[1::2]) = added, leggauss(count)
    kronrod = np.linalg.solve(legvander(points, 2 * count).T, 2 * np.eye(2 * count + 1)[0])
    return np.transpose([points + 1, kronrod, gauss]) / 2


@dataclass(frozen=True)
class Motion:
    """What the hazard depends on beside the time: a `state` at `time`, and how it moves on."""

    state: Vector
    time: Node
    advance: Advance


NO_MOTION = Motion([], ZERO, lambda *_: [])


def turning_points(hazard: Node, time: Node) -> list[Node]:
    """The times at which a hazard switches or may peak, where they can be solved for: `c` in `t < c` or `(t - c)^2`."""
    roots = []
    for node in nodes_under([hazard]):
        if node.op in ("less", "at_most", "min", "max"):
            gap = node.args[0] - node.args[1]
        elif node.op == "abs" or (node.op == "mul" and node.args[0] is node.args[1]):
            gap = node.args[0]
        else:
            continue
        if time in symbols_in([gap]) and not symbols_in([gap], "state"):
            [[slope]] = jacobian([gap], [time])
            if slope is not ZERO and time not in symbols_in([slope]):
                roots.append(-substitute([gap], {time: ZERO})[0] / slope)
    return [root for root in dict.fromkeys(roots) if root is not ZERO]


def may_be_singular(hazard: Node, time: Node) -> bool:
    """Whether a hazard could go as a fractional or negative power of the time near 0."""
    inner = [node.args[-1] for node in nodes_under([hazard]) if node.op in ("log", "sqrt", "div")]
    return time in symbols_in(inner)


@dataclass(frozen=True)
class Integrand:
    rate: Callable[[Node, Vector], Node]  # at a time and a state
    motion: Motion
    cuts: Sequence[Node]
    is_singular: bool
    rule: KronrodRule
    tolerance: float

    def integrals(self, low: Node, middle: Node | None, high: Node, parent: Loop) -> tuple[Node, Node]:
        """From `low` to `middle`, and from there to `high`. Both are 0 in lanes where `high` is not above `low`."""
        cuts = [*self.cuts, *([] if middle is None else [middle])]
        if not cuts:
            return self._smooth(low, high, parent), ZERO
        pieces = Loop(len(cuts) + 1, parent)
        begins, stops = pieces.carry(low), high
        pieces.condition = begins < high
        for cut in cuts:
            stops = select((cut > begins) & (cut < stops), cut, stops)
        pieces.update(begins, stops)
        piece = self._smooth(begins, stops, pieces)
        is_late = ZERO if middle is None else begins >= middle
        return pieces.total(select(is_late, 0, piece)), pieces.total(select(is_late, piece, 0))

    def _smooth(self, low: Node, high: Node, parent: Loop) -> Node:
        """The time is low + length * s^power for s in (0, 1), which crowds the points where a dose has just come."""
        length, motion = high - low, self.motion
        panels = Loop(_MOST_PANELS, parent)
        done, wanted, size = panels.carry(0), panels.carry(1), panels.carry(0)
        panels.condition = (done < 1) & (length > 0) & is_finite(size)
        width = minimum(wanted, 1 - done)
        reached = [panels.carry(value) for value in (motion.time, *motion.state)]

        points = Loop(2 * self.rule.gauss_points + 1, panels)
        rule = Buffer.of(np.repeat(_points_and_weights(self.rule.gauss_points), _MOST_LANES))
        place, kronrod, gauss = (
            rule.lanes(address(i * _MOST_LANES, (points.index, 3 * _MOST_LANES))) for i in range(3)
        )
        s = done + width * place
        power = self._power(low, high, parent) if self.is_singular else None
        share, slope = (s * s, 2 * s) if power is None else (exp(power * log(s)), power * exp(power * log(s)) / s)
        time = low + length * share
        carried = [points.carry(value) for value in reached]
        state = motion.advance(carried[1:], carried[0], time - carried[0], points)
        ended = [points.update(old, new) for old, new in zip(carried, (time, *state), strict=True)]
        rate = self.rate(time, state)
        height = select(rate < 0, math.nan, rate) * slope
        panel = points.total(kronrod * height) * (width * length)
        error = abs(points.total((kronrod - gauss) * frozen(height)) * width * frozen(length))

        largest = select(frozen(panel) <= size, size, frozen(panel))
        allowed = self.rule.slack * self.tolerance * largest + _NO_HAZARD
        is_kept = ~(error > allowed) | (width < _NARROWEST)
        panels.update(size, largest)
        panels.update(wanted, width * select(is_kept, select(error < 0.01 * allowed, 3, 1.5), 0.5))
        for old, new in zip(reached, ended, strict=True):
            panels.update(old, select(is_kept, new, old))
        finished = panels.update(done, select(is_kept, select(wanted < 1 - done, done + width, 1), done))
        return panels.total(select(is_kept, panel, 0)) + select((finished < 1) & (length > 0), math.nan, 0)

    def _power(self, low: Node, high: Node, parent: Loop) -> Node:
        """Where the hazard goes as t^(k - 1), the power 3 / k leaves s^2, however small k is."""
        is_at_zero = (low <= 0) & (high > 0)
        once = branch(is_at_zero, parent)
        early = _NEARLY_ZERO * once.pin(frozen(high))
        first, second = (self.rate(time, self.motion.state) for time in (early, math.e * early))
        order = once.total(frozen(1 + log(second / first)))
        power = select(order > 0, _SMOOTHNESS / order, select(order <= 0, math.nan, _SMOOTHNESS))
        return select(is_at_zero, select(power < 2, 2, select(power > _STEEPEST, _STEEPEST, power)), 2)


def time_to_reach(
    wanted: Node, integral: Callable[[Node, Loop], Node], low: Node, high: Node, whole: Node, parent: Loop
) -> Node:
    """The time at which an `integral` from `low` reaches `wanted`, in lanes where that is within its `whole`.

    A secant on the log scale of both is exact for a power of time. Bisection takes over where it leaves the bracket.
    """
    tries = Loop(_MOST_TRIES, parent)
    below, above = tries.carry(0), tries.carry(1)
    last_share, last_value, share, miss = (tries.carry(value) for value in (1, whole, wanted / whole, math.inf))
    tries.condition = (wanted > 0) & (wanted <= whole) & (miss > _CLOSE_ENOUGH) & (below < (1 - _CLOSE_ENOUGH) * above)
    value = integral(low + share * (high - low), tries)
    lower, upper = select(value < wanted, share, below), select(value < wanted, above, share)
    secant = share * exp(log(wanted / value) * log(share / last_share) / log(value / last_value))
    is_inside = (secant > lower) & (secant < upper) & (tries.index < _MOST_TRIES / 2)
    tries.update(share, select(is_inside, secant, 0.5 * (lower + upper)))
    for old, new in ((below, lower), (above, upper), (last_value, value), (miss, abs(value / wanted - 1))):
        tries.update(old, new)
    return low + tries.update(last_share, share) * (high - low)
