"""The log density and its gradient, compiled."""

import math

from clinfit.engine.compiler import Kernel
from clinfit.engine.density.classes import drawn_over_classes
from clinfit.engine.density.likelihood import Likelihood
from clinfit.engine.density.position import PositionNodes
from clinfit.engine.model.parameters import Grouping
from clinfit.graph import Node
from clinfit.graph.lookup import binned_gradient
from clinfit.graph.loops import Buffer, address, lane
from clinfit.graph.matrices import Matrix, Vector, dot, lower_pairs, symmetric
from clinfit.graph.node import Loop

# The arguments that compiled callers point elsewhere, by their place in a call's table.
POSITION, GRADIENT, VALUE, EFFECTS = range(4)


def compile_density(nodes: PositionNodes, likelihood: Likelihood | None, turns: float = math.inf) -> Kernel:
    """The log density and its gradient. At z = 0, with the reference at the mode, that is Laplace's approximation.

    Beside the four arguments above, it takes the whitening's `reference`, `shared_reference` and `noise_weights`.
    """
    layout, coordinates = nodes.layout, nodes.coordinates
    slopes, value = Buffer("gradient", coordinates.size), Buffer("value", 1)
    effects = Buffer("effects", coordinates.shared + coordinates.local)

    z, local, of_subject = _subjects(nodes, likelihood)
    total = layout.lanes.blocks.total(of_subject) + nodes.population.log_prior(nodes.inputs)
    stores = nodes.stores(effects, local, coordinates.shared)
    for grouping in layout.shared:
        log_prior, level_stores = _shared_levels(nodes, grouping, effects)
        total += log_prior
        stores += level_stores

    inputs, gathered = list(nodes.inputs.values()), list(nodes.gathered)
    derivatives, binning = binned_gradient(total, [*inputs, *z, *gathered])
    by_input = iter(derivatives)
    stores += [slopes.store(address(i), slopes.scalar(i) + next(by_input)) for i in range(len(inputs))]
    stores += nodes.stores(slopes, [next(by_input) for _ in z], coordinates.outer)
    stores += [slopes.scatter_add(read.args[0], next(by_input), read.loop) for read in gathered if read.loop]
    # Storing the value runs the loops, so their scattered sums are there when the population's slopes are added.
    stores = [slopes.clear(0, coordinates.outer), *binning, value.store(address(0), total), *stores]
    arguments = [nodes.position, slopes, value, effects, nodes.reference, nodes.shared_reference, nodes.noise_weights]
    return Kernel(stores, arguments, layout.width, turns)


def compile_effects(nodes: PositionNodes, likelihood: Likelihood | None, turns: float) -> Kernel:
    """The density's `effects` alone, for a model with no shared ones. The likelihood weighs any latent classes."""
    effects = Buffer("effects", nodes.coordinates.local)
    arguments = [nodes.position, effects, nodes.reference, nodes.shared_reference, nodes.noise_weights]
    return Kernel(nodes.stores(effects, _subjects(nodes, likelihood)[1]), arguments, nodes.layout.width, turns)


def _subjects(nodes: PositionNodes, likelihood: Likelihood | None) -> tuple[Vector, Vector, Node]:
    """Each subject's whitened coordinates, its effects, and its share of the log density."""
    lanes, coordinates = nodes.layout.lanes, nodes.coordinates
    z = [nodes.position.lanes(lanes.field(i, coordinates.outer)) for i in range(len(coordinates.entries))]

    def in_class(nodes: PositionNodes) -> tuple[Vector, Node]:
        local, log_prior = nodes.local_prior.whiten(*gaussian_likelihood(nodes), z)
        if likelihood is None:
            return local, log_prior
        return local, log_prior + subject_log_likelihood(nodes, likelihood, lanes.blocks, local)

    return z, *(in_class(nodes) if likelihood is None else drawn_over_classes(nodes, z, in_class))


def subject_log_likelihood(nodes: PositionNodes, likelihood: Likelihood, parent: Loop, effects: Vector) -> Node:
    """Each subject's log-likelihood at these values of its own effects."""
    rows = nodes.rows(parent, effects)
    return rows.loop.total(likelihood.log_density(rows))


def gaussian_likelihood(nodes: PositionNodes) -> tuple[Matrix, Vector]:
    """The H and h that whiten a subject's effects. h moves with the anchors, and both fall as the noise grows."""
    fields, count = iter(nodes.per_subject(nodes.reference)), len(nodes.coordinates.entries)
    variances = [nodes.parameters[parameter.symbol] ** 2 for parameter in nodes.coordinates.noise]
    weights = [nodes.noise_weights.scalar(i) for i in range(nodes.noise_weights.size)]
    scale = 1 / (weights[0] + dot(weights[1:], variances)) if variances else 1
    information = symmetric([scale * next(fields) for _ in lower_pairs(count)], count)
    linear = [next(fields) for _ in range(count)]
    for anchor in nodes.anchor_values():
        linear = [value + next(fields) * anchor for value in linear]
    return information, [scale * value for value in linear]


def _shared_levels(nodes: PositionNodes, grouping: Grouping, effects: Buffer) -> tuple[Node, list[Node]]:
    """The log prior of all of a shared grouping's levels, and the stores of their effects."""
    width = nodes.layout.width
    levels = Loop(math.ceil(grouping.size / width), None)
    level = levels.index * width + lane(levels)
    levels.condition = level < grouping.size
    values, log_prior = nodes.shared_effects(grouping, level, levels)
    starts = [nodes.coordinates.shared_at[effect] for effect in grouping.effects]
    stores = [
        effects.store(address(start, (levels.index, width)), value, levels)
        for start, value in zip(starts, values, strict=True)
    ]
    return levels.total(log_prior), stores
