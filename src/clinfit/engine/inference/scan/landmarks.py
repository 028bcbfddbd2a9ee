"""The parameters that mark a place or a period along a column, read from the expression graph.

The likelihood has a mode wherever such a parameter lines the curve up with some feature of the data.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from clinfit.engine.inference.scan.axes import SINCE_DOSE, Axes, is_on_axis
from clinfit.engine.model.model import Model, at_parameters
from clinfit.graph import ONE, ZERO, Node, as_node, substitute, symbol, symbols_in
from clinfit.graph.functions import SWITCH_OPS, add_up
from clinfit.graph.traversal import nodes_under, signed_terms

DISTANCE = symbol("distance", "from a location")

_LINEAR = ("add", "sub", "neg", "mul", "div")
_COMPARISONS = ("less", "at_most", "min", "max")
_SIGMOIDS = ("exp", "inv_logit", "tanh", "atan", "softplus", "expm1")


@dataclass(frozen=True)
class Unknown:
    """An expression of the parameters, and the one among them that is moved to give it a value."""

    node: Node
    places: tuple[int, ...]  # in `model.free`; after the first come the other levels of its factor


@dataclass(frozen=True)
class Location:
    """A peak, a change point, a lag or an ED50, which lies where `position` equals `axis`."""

    axis: Node
    position: Unknown
    width: Unknown | None  # 1 in size when DISTANCE, along the axis, is the feature's width
    is_narrow: bool  # or else scattered starts usually find it
    companions: tuple[int, ...]  # amplitudes and the like, which a wrong position leaves at useless values


@dataclass(frozen=True)
class Cycle:
    """A sine or a cosine along `axis`."""

    axis: Node
    frequency: Unknown | None  # in radians a unit of the axis
    phase: Unknown | None  # in radians
    highest_frequency: float
    companions: tuple[int, ...]
    is_narrow = True


Landmark = Location | Cycle


@lru_cache(maxsize=2)
def landmarks_of(model: Model) -> list[Landmark]:
    graph = _Graph(model)
    cycles = list(graph.cycles())
    taken = {unknown.places for cycle in cycles for unknown in (cycle.frequency, cycle.phase) if unknown}
    locations: dict[tuple[int, ...], Location] = {}
    for location in sorted(graph.locations(), key=lambda location: (not location.is_narrow, location.width is None)):
        locations.setdefault(location.position.places, location)
    found: list[Landmark] = [*cycles, *(location for places, location in locations.items() if places not in taken)]
    marking = {place for places in (*taken, *locations) for place in places}  # one's turn must not undo another's
    return [replace(one, companions=tuple(i for i in one.companions if i not in marking)) for one in found]


def aliases_in(model: Model, values: np.ndarray) -> np.ndarray:
    """How many cycles are written in a roundabout way: backwards, too fast for the data, or beyond one turn."""
    count = np.zeros(values.shape[:-1])
    for cycle in landmarks_of(model):
        if isinstance(cycle, Cycle):
            for unknown, most in ((cycle.frequency, cycle.highest_frequency), (cycle.phase, 2 * math.pi)):
                if unknown is not None:
                    size = np.abs(at_parameters([unknown.node], model, values)[..., 0])
                    is_negative = at_parameters([_sign_of(model, unknown)], model, values)[..., 0] < 0
                    count += (size > most) | is_negative
    return count


def _sign_of(model: Model, unknown: Unknown) -> Node:
    """The parameter, or 1 if it is a logarithm."""
    leaf = model.free[unknown.places[0]].symbol
    exponents = [node.args[0] for node in nodes_under([unknown.node]) if node.op == "exp"]
    return ONE if leaf in symbols_in(exponents) else leaf


class _Graph:
    """The model of a typical subject, with no covariates in its linear predictors."""

    def __init__(self, model: Model) -> None:
        self.model, self.axes = model, Axes(model)
        self.places: dict[Node, tuple[int, ...]] = {p.symbol: (i,) for i, p in enumerate(model.free)}
        typical = {effect.symbol: ZERO for effect in model.effects}
        for predictor in model.sketch.predictors:
            slopes = [slope for slope in predictor.slopes if slope.fixed is None]
            typical |= {slope.symbol * slope.design: ZERO for slope in slopes}
            if slopes and predictor.intercept is None:
                typical[slopes[0].symbol * slopes[0].design] = slopes[0].symbol
                self.places[slopes[0].symbol] = tuple(model.free.index(slope) for slope in slopes)
        self.roots = substitute(model.nodes, typical)
        dosing = [] if model.system is None else model.system.dosing_places()
        self.delays = substitute([node for kind, node in dosing if kind in ("lag", "dur", "release")], typical)
        self.nodes = nodes_under(self.roots)

    def _parameters(self, *nodes: Node) -> list[Node]:
        return symbols_in(nodes, "parameter")

    def _is_of_parameters(self, node: Node) -> bool:
        return bool(leaves := symbols_in([node])) and all(leaf in self.places for leaf in leaves)

    def _runs_along_axis(self, node: Node) -> bool:
        others = [leaf for leaf in symbols_in([node]) if leaf not in self.places]
        return bool(others) and all(map(is_on_axis, others))

    def _is_axis(self, node: Node) -> bool:
        return self._runs_along_axis(node) and not self._parameters(node)

    def _unknown(self, node: Node, leaf: Node) -> Unknown:
        return Unknown(node, self.places[leaf])

    def _companions(self, leaf: Node, inside: Node) -> tuple[int, ...]:
        """The parameters of whatever multiplies an expression, and the slopes of them all."""
        found, above = [leaf], {inside}
        for node in self.nodes:
            if above.intersection(node.args):
                above.add(node)
                if node.op in ("mul", "div"):
                    found += self._parameters(*(arg for arg in node.args if arg not in above))
        owners = {self.model.free[self.places[other][0]].owner for other in found} - {""}
        return tuple(i for i, p in enumerate(self.model.free) if p.symbol in found or p.owner in owners)

    def cycles(self) -> Iterator[Cycle]:
        for angle in dict.fromkeys(node.args[0] for node in self.nodes if node.op in ("sin", "cos")):
            if self._runs_along_axis(angle) and self._parameters(angle):
                yield from self._cycles_of(angle)

    def _cycles_of(self, angle: Node) -> Iterator[Cycle]:
        mixed = [node for node in nodes_under([angle]) if not self._is_axis(node)]
        columns = {arg: self.axes.distinct(arg) for node in mixed for arg in node.args if self._is_axis(arg)}
        axis = max(columns, key=lambda node: len(columns[node]))
        if len(points := columns[axis]) < 3 or not all(map(len, columns.values())):
            return
        middles = {node: as_node(np.median(values)) for node, values in columns.items()}
        first, last = (substitute([angle], middles | {axis: as_node(end)})[0] for end in points[[0, -1]])
        frequency, leaves = (last - first) / (points[-1] - points[0]), self._parameters(first, last)
        paces = [leaf for leaf in leaves if self._changes(frequency, leaf)]
        phases = [self._unknown(last - substitute([last], {x: ZERO})[0], x) for x in leaves if x not in paces]
        for leaf in paces or leaves[:1]:
            yield Cycle(
                axis,
                self._unknown(frequency, leaf) if paces else None,
                phases[0] if phases else None,
                self.axes.highest_frequency(points),
                self._companions(leaf, angle),
            )

    def _changes(self, node: Node, leaf: Node) -> bool:
        values = np.tile(np.linspace(0.3, 0.4, len(self.model.free)), (2, 1))
        values[1, self.places[leaf][0]] *= 2
        before, after = at_parameters([node], self.model, values)[:, 0]
        return not math.isclose(before, after, rel_tol=1e-5)

    def locations(self) -> Iterator[Location]:
        for delay in filter(self._is_of_parameters, self.delays):
            leaf = self._parameters(delay)[0]
            yield Location(SINCE_DOSE, self._unknown(delay, leaf), None, not self.model.groupings, ())
        for node in self.nodes:
            if node.op in _COMPARISONS:
                for axis, position in (node.args, node.args[::-1]):
                    if self._runs_along_axis(axis) and self._is_of_parameters(position):
                        yield from self._located(node, axis, position, None, is_narrow=True)
            elif node.op == "div":
                yield from self._halfway_points(node.args[1])
        yield from self._shifts()

    def _located(
        self, meeting: Node, axis: Node, position: Node, width: Unknown | None, is_narrow: bool
    ) -> Iterator[Location]:
        for leaf in self._parameters(position):
            if leaf not in self._parameters(axis):
                yield Location(axis, self._unknown(position, leaf), width, is_narrow, self._companions(leaf, meeting))

    def _halfway_points(self, denominator: Node) -> Iterator[Location]:
        """The ED50 in a denominator such as ED50 + dose, ED50^h + dose^h or 1 + (ED50/dose)^h."""
        if denominator.op != "add":
            return
        ratios = [node.args for node in nodes_under([denominator]) if node.op == "div" and ONE in denominator.args]
        for pair in (denominator.args, *ratios):
            for axis, position in (pair, pair[::-1]):
                if self._runs_along_axis(axis) and self._is_of_parameters(position):
                    yield from self._located(denominator, axis, position, None, is_narrow=False)

    def _shifts(self) -> Iterator[Location]:
        """A column less a parameter, which is then squared, cut off, or scaled and put through a sigmoid."""
        kinked = set(nodes_under(arg for node in self.nodes if _is_kink_or_square(node) for arg in node.args))
        for gap in self.nodes:
            for axis, position in self._sides(gap):
                if self._is_axis(axis) and self._is_of_parameters(position):
                    width = self._width(gap, DISTANCE / position if _is_ratio(gap) else DISTANCE)
                    if gap in kinked or width is not None:
                        yield from self._located(gap, axis, position, width, is_narrow=True)

    def _sides(self, gap: Node) -> list[tuple[Node, ...]]:
        """The pairs whose equality would make a node 0, as x and c do for x - c, log(x/c) and x/c - 1."""
        if not (gap.op in ("add", "sub") or _is_ratio(gap)) or not self._runs_along_axis(gap):
            return []
        if _is_ratio(gap):
            return [pair for arg in gap.args if arg.op == "div" for pair in (arg.args, arg.args[::-1])]
        terms = [term if sign > 0 else -term for term, sign in signed_terms(gap)]
        axis = add_up(term for term in terms if not self._parameters(term))
        return [(axis, -add_up(term for term in terms if self._parameters(term)))]

    def _width(self, gap: Node, in_distances: Node) -> Unknown | None:
        """What scales a gap before it is bent. `in_distances` is the gap at DISTANCE from its zero."""
        nodes = nodes_under(substitute(self.roots, {gap: DISTANCE}))
        bending = [node.args[0] for node in nodes if node.op in _SIGMOIDS]
        bent = set(nodes_under([*bending, *(node.args[1] for node in nodes if node.op == "div")]))
        for node in nodes:
            leaves = symbols_in([node]) if node in bent and node.op in _LINEAR else []
            others = [leaf for leaf in leaves if leaf is not DISTANCE]
            if others and DISTANCE in leaves and all(leaf in self.places for leaf in others):
                if node.op in ("mul", "div"):
                    return self._unknown(substitute([node], {DISTANCE: in_distances})[0], others[0])
                if set(node.args).isdisjoint([DISTANCE]):  # as in (x - c)^2 + w^2
                    ratio = node.args[0] / node.args[1]
                    return self._unknown(substitute([ratio], {DISTANCE: in_distances})[0], others[0])
        return None


def _is_ratio(gap: Node) -> bool:
    has_quotient = any(arg.op == "div" for arg in gap.args)
    return has_quotient and (gap.op == "log" or (gap.op == "sub" and ONE in gap.args))


def _is_kink_or_square(node: Node) -> bool:
    return node.op in SWITCH_OPS or (node.op == "mul" and node.args[0] is node.args[1])
