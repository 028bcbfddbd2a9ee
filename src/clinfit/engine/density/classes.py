"""Summing a subject's latent classes out.

Each class has its own mode and whitening, and all share the subject's standardised coordinates z. That is an exact
change of variables within each class, so z is close to a standard normal however far apart the classes lie. At z = 0
the sum is that of NONMEM's $MIX.
"""

import math
from collections.abc import Callable, Mapping
from functools import reduce
from itertools import accumulate, product

from clinfit.engine.density.position import PositionNodes
from clinfit.graph import ZERO, Node, as_node
from clinfit.graph.functions import add_up, equal, exp, frozen, is_finite, log, maximum, select
from clinfit.graph.loops import Buffer
from clinfit.graph.matrices import Vector
from clinfit.graph.special import normal_cdf
from clinfit.graph.traversal import rewrite
from clinfit.language.expressions import data_nodes


class InClass(PositionNodes):
    """The same nodes for subjects of one class, which has its own part of the per-subject buffers.

    `places` has its place among the labels of each latent.
    """

    def __init__(self, nodes: PositionNodes, number: int, places: tuple[int, ...]) -> None:
        vars(self).update(vars(nodes))
        self.number, self.places = number, dict(zip(nodes.layout.model.latents, places, strict=True))
        self._unclassed = nodes.parameters
        self.parameters = nodes.parameters | {latent.index: as_node(place) for latent, place in self.places.items()}
        self.log_chance = add_up(self.of_subject(latent.log_chance(place)) for latent, place in self.places.items())

    def per_subject(self, buffer: Buffer) -> Vector:
        """A buffer by class has the likeliest class's fields first, and then each class's."""
        fields = super().per_subject(buffer)
        size = len(fields) // (1 + self.coordinates.classes)
        return fields[(1 + self.number) * size :][:size]

    def of_subject(self, node: Node, effects: Mapping[Node, Node] | None = None) -> Node:
        """An expression of the parameters and a subject's first row: in this class, or else at the given effects."""
        layout, data = self.layout, data_nodes([node])
        given = self.parameters if effects is None else {**self._unclassed, **effects}

        def replace(part: Node) -> Node | None:
            if part in data:
                return layout.lanes.of_subject(layout.item_values(part)[layout.lanes.first_item])
            return given.get(part)

        return rewrite([node], replace)[0]

    def holds(self, effects: Vector) -> Node:
        """Whether these effects choose this class."""
        given = {entry[2].symbol: value for entry, value in zip(self.coordinates.entries, effects, strict=True)}
        matches = (equal(self.of_subject(latent.index, given), place) for latent, place in self.places.items())
        return reduce(Node.__and__, matches)

    def marked(self, effects: Vector) -> Vector:
        """The effects, with those that choose the classes set to choose this one."""
        middles = {latent.effect: self.of_subject(latent.middle(place)) for latent, place in self.places.items()}
        return [middles.get(entry[2], value) for entry, value in zip(self.coordinates.entries, effects, strict=True)]


def classes_of(nodes: PositionNodes) -> list[InClass]:
    """The nodes in each combination of latent classes; an empty list if the model has none."""
    layout, latents = nodes.layout, nodes.layout.model.latents
    slots = {grouping.name: placement.slots for grouping, placement in layout.local.items()}
    for latent in latents:
        if slots.get(latent.effect.grouping) != 1:
            raise latent.source.left.error(
                f"Classes are summed out subject by subject, so each subject must have one value of `{latent.name}`. "
                "End this line with the column of subjects, as in `| ID`."
            )
    combinations = product(*(range(len(latent.labels)) for latent in latents)) if latents else ()
    return [InClass(nodes, number, places) for number, places in enumerate(combinations)]


def weighed(classes: list[InClass], log_likelihoods: Vector) -> tuple[Node, Vector]:
    """The log of the weighted sum, and each class's share of it. A class with no likelihood has no share."""
    terms = [each.log_chance + term for each, term in zip(classes, log_likelihoods, strict=True)]
    terms = [select(is_finite(term), term, -math.inf) for term in terms]
    highest = frozen(reduce(maximum, terms))
    weights = [select(is_finite(term), exp(term - highest), 0) for term in terms]
    are_chances = reduce(Node.__and__, (each.log_chance < math.inf for each in classes))
    total = add_up(weights)
    return select(are_chances, highest + log(total), math.nan), [weight / total for weight in weights]


def first_where(conditions: Vector, options: list[Vector]) -> Vector:
    """The first option whose condition holds, or else the last."""
    chosen = options[-1]
    for condition, option in reversed(list(zip(conditions, options, strict=True))[:-1]):
        chosen = [select(condition, new, old) for new, old in zip(option, chosen, strict=True)]
    return chosen


def summed_over_classes(nodes: PositionNodes, term: Callable[[PositionNodes], Node]) -> Node:
    """A subject's log-likelihood, given a function for it in one class."""
    classes = classes_of(nodes)
    return weighed(classes, list(map(term, classes)))[0] if classes else term(nodes)


def drawn_over_classes(
    nodes: PositionNodes, z: Vector, term: Callable[[PositionNodes], tuple[Vector, Node]]
) -> tuple[Vector, Node]:
    """A subject's effects and the log density of z, given a function for those in one class.

    The first latent's z bears on no class's density, so it serves as the random number that draws the class.
    """
    if not (classes := classes_of(nodes)):
        return term(nodes)
    effects, densities = zip(*map(term, classes), strict=True)
    total, shares = weighed(classes, list(densities))
    chooser = [effect for *_, effect in nodes.coordinates.entries].index(nodes.layout.model.latents[0].effect)
    is_drawn = [normal_cdf(z[chooser]) < below for below in accumulate(shares)]
    return first_where(is_drawn, [each.marked(own) for each, own in zip(classes, effects, strict=True)]), total


def finite_or_zero(values: Vector) -> Vector:
    return [select(is_finite(value), value, ZERO) for value in values]
