"""Moves of the population that need no curve, since they hold each subject's own parameters where they are.

Where a model uses an effect only as `typical + effect` or `typical * exp(effect)`, the typical value can change while
the effect makes up for it. The sds and correlations of the subjects' effects are free in any model.
"""

import math
from collections import defaultdict

import numpy as np

from clinfit.engine.compiler import Call, Kernel
from clinfit.engine.density.layout import Layout
from clinfit.engine.density.position import PositionNodes
from clinfit.engine.model.parameters import Effect
from clinfit.engine.model.population import Population
from clinfit.graph import ZERO, Node, substitute, symbols_in
from clinfit.graph.derivatives import gradient
from clinfit.graph.functions import equal, log, select
from clinfit.graph.loops import Buffer, address
from clinfit.graph.matrices import Vector
from clinfit.graph.traversal import in_order, nodes_under, rewrite
from clinfit.language.expressions import DATA_SYMBOLS, data_nodes

_TRIAL = 0.01


class FreeMoves:
    """Which of the population's coordinates are free, and the typical values that go with the subjects' effects."""

    def __init__(self, layout: Layout, population: Population) -> None:
        self.layout, roots = layout, layout.model.nodes
        self._data = data_nodes(roots)
        self._users: dict[Node, list[Node | None]] = defaultdict(list, {root: [None] for root in roots})
        for node in nodes_under(roots):
            for arg in node.args:
                self._users[arg].append(node)
        self._absorbed: dict[Node, Node] = {}  # by a sum or product, the argument through which an effect enters it
        self._factors: list[Node] = []  # no effect can make up for a change in their signs
        once = [
            effect
            for grouping, placement in layout.local.items()
            if placement.slots == 1
            for effect in grouping.effects
        ]
        self._typical = {effect: self._typical_of(effect) for effect in once}

        read = in_order(roots, lambda node: [self._absorbed[node]] if node in self._absorbed else node.args)
        blocks = [block for grouping in layout.shared for block in grouping.blocks]
        fixed = [population.values[node] for node in read if node in population.values]
        fixed += [entry for block in blocks for row in population.covariance_factor(block) for entry in row]
        taken = set(symbols_in(fixed))
        self.places = np.flatnonzero([leaf not in taken for leaf in population.coordinates.values()])

    def _typical_of(self, effect: Effect) -> Node:
        """Follow the effect up through sums, then `exp` and products, for as long as each has only one use."""
        node, typical, is_product = effect.symbol, ZERO, False
        while len(users := self._users[node]) == 1 and (user := users[0]) is not None:
            if user.op == "exp" and not is_product:
                is_product = True
            elif user.op == ("mul" if is_product else "add") or (
                is_product and user.op == "div" and user.args[0] is node
            ):
                [other] = (arg for arg in user.args if arg is not node)
                if user not in self._absorbed and symbols_in([other], "parameter") and self._is_of_subject(other):
                    size = self._log_size(other) if is_product else other
                    typical += -size if user.op == "div" else size
                    self._absorbed[user] = node
            else:
                break
            node = user
        return typical

    def _log_size(self, factor: Node) -> Node:
        self._factors.append(factor)
        return select(equal(factor, 0), 0, log(abs(factor)))

    def _is_of_subject(self, node: Node) -> bool:
        """Whether it depends only on parameters, and on data that are the same on all of a subject's rows."""
        lanes = self.layout.lanes
        if any(leaf.detail[0] not in ("parameter", *DATA_SYMBOLS) for leaf in symbols_in([node])):
            return False
        under = in_order([node], lambda each: () if each in self._data else each.args)
        columns = (self.layout.item_values(each) for each in under if each in self._data and each.op != "constant")
        return all((values == values[lanes.first_item][lanes.subject]).all() for values in columns)

    def typical(self, nodes: PositionNodes, parameters: dict[Node, Node]) -> Vector:
        """For each of a subject's effects, what is added to it to give the value that a free move holds."""
        return self._bound([self._typical.get(effect, ZERO) for _, _, effect in nodes.coordinates.entries], parameters)

    def _bound(self, expressions: Vector, parameters: dict[Node, Node]) -> Vector:
        lanes = self.layout.lanes

        def bound(node: Node) -> Node | None:
            if node in self._data and node.op != "constant":
                return lanes.of_subject(self.layout.item_values(node)[lanes.first_item])
            return parameters.get(node)

        return rewrite(expressions, bound)

    def leave_likelihood(self, moves: Call) -> bool:
        """Whether there are free moves, and a trial of one leaves the subjects' `log_likelihoods` as they were."""
        arrays = moves.arrays
        before = arrays["log_likelihoods"].copy()
        arrays["position"][self.places] += _TRIAL * np.cos(self.places)
        for resumes in (1, 0):
            arrays["resumes"][0] = resumes
            moves()
        return len(self.places) > 0 and np.allclose(arrays["log_likelihoods"], before, rtol=1e-7, atol=1e-4)

    def compile_density(self, nodes: PositionNodes) -> Kernel:
        """The log density and its gradient by the `free` coordinates, given `individual` and all of `position`."""
        free, slopes = Buffer("free", len(self.places)), Buffer("gradient", len(self.places))
        value, unused = Buffer("value", 1), Buffer("effects", 0)
        individual = Buffer("individual", nodes.coordinates.local)
        leaves, moving = list(nodes.inputs), [free.scalar(i) for i in range(free.size)]
        inputs = nodes.inputs | {leaves[place]: node for place, node in zip(self.places, moving, strict=True)}
        parameters = nodes.population.values_at(inputs)
        typical = self.typical(nodes, parameters)
        effects = [held - centre for held, centre in zip(nodes.per_subject(individual), typical, strict=True)]
        [of_subject] = substitute(
            [nodes.local_prior.log_density(effects)], {nodes.inputs[leaf]: inputs[leaf] for leaf in leaves}
        )
        for new, old in zip(
            *(self._bound(self._factors, each) for each in (parameters, nodes.parameters)), strict=True
        ):
            of_subject += select((new * old > 0) | equal(new, old), 0, -math.inf)
        total = nodes.layout.lanes.blocks.total(of_subject) + nodes.population.log_prior(inputs)
        stores = [value.store(address(0), total)]
        stores += [slopes.store(address(i), slope) for i, slope in enumerate(gradient(total, moving))]
        return Kernel(stores, [free, slopes, value, unused, nodes.position, individual], nodes.layout.width)
