"""The kernels behind `subjects.py`: each subject's mode, the derivatives there, and importance sampling around it."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from clinfit.engine.compiler import Kernel
from clinfit.engine.density.classes import (
    InClass,
    classes_of,
    finite_or_zero,
    first_where,
    summed_over_classes,
    weighed,
)
from clinfit.engine.density.confinement import Confinement
from clinfit.engine.density.delays import Delay
from clinfit.engine.density.effort import turns_within
from clinfit.engine.density.likelihood import Likelihood, score
from clinfit.engine.density.position import PositionNodes
from clinfit.engine.density.whitening import log_determinant, solve_transposed
from clinfit.graph import ONE, ZERO, Node
from clinfit.graph.derivatives import gradients, jacobian
from clinfit.graph.functions import add_up, equal, frozen, is_finite, maximum, minimum, select, softplus, sqrt
from clinfit.graph.loops import Buffer, address
from clinfit.graph.matrices import Matrix, Vector, dot, lower_entries, lower_pairs, solve_lower, symmetric, transposed
from clinfit.graph.node import Loop

MOST_ITERATIONS = 100
MOST_SAMPLES = 64
MOST_SHIFTS = 1024  # subjects read the normals from different places, so that their errors do not add up
NO_WEIGHT = -1e300  # a log weight of 0 that can still be subtracted
_ITERATIONS = Buffer("iterations", 1)
_TRUSTED_SDS = 2.0  # a step may go this far beyond the effects' present size, in units of their prior


def compile_search(
    nodes: PositionNodes,
    likelihood: Likelihood,
    exact_curvature: bool,
    delays: list[Delay],
    turns: float,
    counts_turns: bool,
) -> Kernel:
    """A kernel that finds the `modes` from `start`, and writes the density's `reference` and `noise_weights`.

    `by_subject` gets each subject's Laplace approximation, then its anchors. The search ends once a step promises less
    than `tolerance`, or after `iterations`. The curvature is the expected one, as in FOCEI, or with `exact_curvature`
    the observed one. With `counts_turns`, its loops' turns come off `turns_left`, and it fails once none is left.
    """
    layout, coordinates = nodes.layout, nodes.coordinates
    start, modes = Buffer("start", coordinates.local), Buffer("modes", coordinates.local)
    by_subject = Buffer("by_subject", (1 + len(coordinates.anchors)) * layout.lanes.count)
    noise_shares, tolerance = Buffer("noise_shares", len(coordinates.noise)), Buffer("tolerance", 1)

    classes, first = classes_of(nodes), nodes.per_subject(start)
    turns_left = Buffer("turns_left", 1)
    if counts_turns:
        first = [select(turns_left.scalar(0) > 0, value, math.nan) for value in first]
    views: Sequence[PositionNodes] = classes or [nodes]
    confinement = Confinement(nodes, delays)
    peaks = [_peak(each, likelihood, confinement, first, tolerance.scalar(0), exact_curvature) for each in views]
    peak, stores, of_classes = _over_classes(nodes, classes, peaks) if classes else (peaks[0], [], [])

    stores += nodes.stores(modes, peak.effects) + nodes.stores(nodes.reference, peak.reference)
    stores += nodes.stores(by_subject, [peak.laplace, *nodes.anchor_values()])
    stores += nodes.stores(confinement.values, confinement.delays_at(peak.effects))
    shares = [noise_shares.scalar(i) for i in range(noise_shares.size)]
    weights = [share / nodes.parameters[p.symbol] ** 2 for share, p in zip(shares, coordinates.noise, strict=True)]
    stores += [nodes.noise_weights.store(address(i), node) for i, node in enumerate([1 - add_up(shares), *weights])]
    if counts_turns:
        stores.append(
            turns_left.store(address(0), turns_left.scalar(0) - turns_within(layout.lanes.blocks, [peak.laplace]))
        )
    common = [nodes.position, nodes.reference, nodes.shared_reference, nodes.noise_weights, nodes.nudges]
    own = [start, modes, by_subject, noise_shares, tolerance, _ITERATIONS, turns_left]
    return Kernel(stores, [*common, *own, confinement.bounds, confinement.values, *of_classes], layout.width, turns)


class _Peak(NamedTuple):
    effects: Vector
    reference: Vector  # H and h
    laplace: Node


def _peak(
    nodes: PositionNodes,
    likelihood: Likelihood,
    confinement: Confinement,
    first: Vector,
    tolerance: Node,
    exact_curvature: bool,
) -> _Peak:
    choosers = [latent.effect for latent in nodes.layout.model.latents]
    entries = nodes.coordinates.entries
    first = [ZERO if effect in choosers else value for (*_, effect), value in zip(entries, first, strict=True)]
    by_newton = exact_curvature and any(term.law.distribution.has_rough_information for term in likelihood.terms)
    effects, objective, information, ran_out = _scoring(nodes, likelihood, confinement, first, tolerance, by_newton)
    if exact_curvature and not by_newton:
        # Scoring crawls up a peak that is far flatter than expected, so Newton's steps finish it. Others take none.
        tolerance = select(ran_out, tolerance, math.inf)
        effects, objective, information, _ = _scoring(nodes, likelihood, confinement, effects, tolerance, True)
    prior = nodes.local_prior
    linear = [dot(row, effects) + pull for row, pull in zip(information, prior.pull(effects), strict=True)]
    reference = [*lower_entries(information), *linear]
    return _Peak(effects, reference, objective - log_determinant(prior.posterior_factor(information)))


def _over_classes(
    nodes: PositionNodes, classes: list[InClass], peaks: list[_Peak]
) -> tuple[_Peak, list[Node], list[Buffer]]:
    """The likeliest class's peak with the sum over all, the stores of each class's own, and the buffers that those add.

    If `only_class` is not 0, the peak is that of the class of this number, counted from 1.
    """
    coordinates, subjects = nodes.coordinates, nodes.layout.lanes.count
    class_shares, only_class = Buffer("class_shares", len(classes) * subjects), Buffer("only_class", 1)
    laplace, shares = weighed(classes, [peak.laplace for peak in peaks])
    stores, options, asked = nodes.stores(class_shares, shares), [], only_class.scalar(0)
    for number, (each, peak) in enumerate(zip(classes, peaks, strict=True), 1):
        stores += nodes.stores(nodes.modes_by_class, finite_or_zero(peak.effects), number * coordinates.local)
        offset = number * coordinates.reference_fields * subjects
        stores += nodes.stores(nodes.reference, finite_or_zero(peak.reference), offset)
        marked = first_where([asked > 0, ONE], [peak.effects, each.marked(peak.effects)])
        options.append([*marked, *peak.reference])
    highest = reduce(maximum, shares)
    is_shown = [select(asked > 0, equal(asked, number), share >= highest) for number, share in enumerate(shares, 1)]
    shown, count = first_where(is_shown, options), len(coordinates.entries)
    return _Peak(shown[:count], shown[count:], laplace), stores, [nodes.modes_by_class, class_shares, only_class]


def _scoring(
    nodes: PositionNodes,
    likelihood: Likelihood,
    confinement: Confinement,
    first: Vector,
    tolerance: Node,
    by_newton: bool,
) -> tuple[Vector, Node, Matrix, Node]:
    """The mode, the log joint density and the information there, and whether the iterations ran out.

    With `by_newton`, the information is the observed one, and a step follows it wherever that is a peak's.
    """
    prior, count = nodes.local_prior, len(first)
    loop = Loop(MOST_ITERATIONS, nodes.layout.lanes.blocks)
    best, direction = [loop.carry(value) for value in first], [loop.carry(0) for _ in first]
    height, promise, step = loop.carry(-math.inf), loop.carry(math.inf), loop.carry(1)
    is_first = loop.index < 1
    is_promising = (step * step * promise > tolerance) & is_finite(height)
    loop.condition = is_first | (is_promising & (loop.index < _ITERATIONS.scalar(0)))

    trial = confinement.inside([value + step * move for value, move in zip(best, direction, strict=True)], loop)
    rows = nodes.rows(loop, trial)
    log_likelihood, slopes, information = score(rows, likelihood.log_density(rows), likelihood.information(rows), trial)
    factor = prior.posterior_factor(information)
    if by_newton:
        curvature = jacobian(slopes, trial)
        information = symmetric([-curvature[i][j] for i, j in lower_pairs(count)], count)
        exact = prior.posterior_factor(information)
        is_peak = is_finite(log_determinant(exact))
        factor = [
            [select(is_peak, *pair) for pair in zip(*both, strict=True)] for both in zip(exact, factor, strict=True)
        ]
    slopes = [slope - pull for slope, pull in zip(slopes, prior.pull(trial), strict=True)]
    half_solved = solve_lower(factor, slopes)
    allowed = confinement.limited(half_solved, trial, factor, loop)
    newton, new_promise = solve_transposed(factor, allowed), dot(half_solved, allowed)
    new_height = log_likelihood + prior.log_density(trial)

    # Next to the mode the heights differ by rounding alone, and the gradient is the better judge.
    is_level = (new_height >= height - 1e-9 * (1 + abs(height))) & (new_promise < promise)
    accepted = ((new_height > height) | is_level) & is_finite(new_height + new_promise)
    # Expected information can misjudge the curvature; the slope at the end of this step tells by how much.
    secant = step * promise / (promise - dot(slopes, direction))
    suggested = select(is_first | ~(secant > 0), 1, minimum(maximum(secant, 0.1), 2))
    reach = (_TRUSTED_SDS + sqrt(dot(trial, prior.pull(trial)))) / sqrt(dot(newton, prior.pull(newton)))
    last_step = loop.update(step, select(accepted, select(reach < suggested, reach, suggested), 0.3 * step))

    def keep(carried: Node, value: Node) -> Node:
        return loop.update(carried, select(accepted, value, carried))

    ran_out = last_step**2 * keep(promise, new_promise) > tolerance
    for carried, value in zip(direction, newton, strict=True):
        keep(carried, value)
    kept = [ZERO if entry is ZERO else keep(loop.carry(math.nan), entry) for entry in lower_entries(information)]
    mode = [keep(*pair) for pair in zip(best, trial, strict=True)]
    return mode, keep(height, new_height), symmetric(kept, count), ran_out


def compile_derivatives(nodes: PositionNodes, likelihood: Likelihood, exact_curvature: bool) -> Kernel:
    """What the gradient of Laplace's approximation needs, at the modes and the information that a search left.

    With J the log joint density and P its curvature, take directions u whose sum of u u' is inv(P). Then log det P
    changes as the sum of u' P u does, which needs derivatives along one direction at a time, so that the code does not
    grow with the square of the number of effects. For each direction, `derivatives` gets J's slope along it, u, the
    gradient of its share of J - log det P / 2, and that of the slope. Both are by the effects, then the coordinates.
    """
    lanes, prior, count = nodes.layout.lanes, nodes.local_prior, len(nodes.coordinates.entries)
    modes, origin = Buffer("modes", nodes.coordinates.local), Buffer("origin", 1)
    mode, distance = nodes.per_subject(modes), origin.scalar(0)  # the distance is 0, and is there to differentiate by
    factor = prior.posterior_factor(symmetric(nodes.per_subject(nodes.reference)[: len(lower_pairs(count))], count))
    loop = Loop(count, lanes.blocks)
    units = [select(equal(loop.index, i), 1, 0) for i in range(count)]
    direction = [frozen(entry) for entry in solve_transposed(factor, units)]
    effects = [centre + distance * entry for centre, entry in zip(mode, direction, strict=True)]

    rows = nodes.rows(loop, effects)
    log_density, information = likelihood.log_density(rows), [] if exact_curvature else likelihood.information(rows)
    joint = rows.loop.total(log_density) + prior.log_density(effects)
    [slope], *along = jacobian([joint, *(node for node, _ in information)], [distance])
    if exact_curvature:
        curvature = -jacobian([slope], [distance])[0][0]
    else:
        of_row = add_up(weight * change**2 for (_, weight), [change] in zip(information, along, strict=True))
        curvature = rows.loop.total(of_row) + dot(direction, prior.pull(direction))

    of_share, of_slope = gradients([joint / count - 0.5 * curvature, slope], [*mode, *nodes.inputs.values()])
    fields = [slope, *direction, *of_share, *of_slope]
    size = len(fields) * lanes.count
    derivatives = Buffer("derivatives", count * size)
    stores = [
        derivatives.store(address(i * lanes.count, (loop.index, size), (lanes.blocks.index, lanes.width)), field, loop)
        for i, field in enumerate(fields)
    ]
    return Kernel(stores, [nodes.position, nodes.reference, modes, origin, derivatives], nodes.layout.width)


def compile_integral(nodes: PositionNodes, likelihood: Likelihood) -> Kernel:
    """The log of each subject's summed importance weights, with the Gaussian that a search left as the proposal.

    `samples` holds their number, and whether the effects in `drawn` are the first of them.
    """
    lanes, coordinates, count = nodes.layout.lanes, nodes.coordinates, len(nodes.coordinates.entries)
    drawn, integral = Buffer("drawn", coordinates.local), Buffer("integral", lanes.count)
    samples, normals = Buffer("samples", 2), Buffer("normals", MOST_SAMPLES * count + MOST_SHIFTS)
    shift = lanes.of_subject(np.arange(lanes.count) % MOST_SHIFTS)
    prior, given = nodes.local_prior, finite_or_zero(nodes.per_subject(drawn))

    def proposal(each: PositionNodes) -> tuple[Vector, Matrix]:
        information = finite_or_zero(each.per_subject(nodes.reference))[: len(lower_pairs(count))]
        mode = finite_or_zero(each.per_subject(nodes.modes_by_class))
        return mode, prior.posterior_factor(symmetric(information, count))

    def standardised(each: PositionNodes) -> Vector:
        mode, factor = proposal(each)
        offsets = [value - centre for value, centre in zip(given, mode, strict=True)]
        return [dot(row, offsets) for row in transposed(factor)]

    classes = classes_of(nodes)
    options = [standardised(each) for each in classes] or [standardised(nodes)]
    given_z = first_where([each.holds(given) for each in classes] or [ONE], options)
    loop = Loop(MOST_SAMPLES if count else 1, lanes.blocks)
    loop.condition = loop.index < samples.scalar(0)
    z = [
        select(loop.index < samples.scalar(1), value, normals.gather(loop.index * count + i + shift, loop))
        for i, value in enumerate(given_z)
    ]

    def log_weight(each: PositionNodes) -> Node:
        return log_joint(each, likelihood, loop, *proposal(each), z) + 0.5 * dot(z, z)

    total = log_sum(loop, summed_over_classes(nodes, log_weight))
    arguments = [nodes.position, nodes.reference, nodes.shared_reference, nodes.modes_by_class, drawn, samples, normals]
    return Kernel(nodes.stores(integral, [total]), [*arguments, integral], nodes.layout.width)


def log_joint(
    nodes: PositionNodes, likelihood: Likelihood, loop: Loop, mode: Vector, factor: Matrix, z: Vector
) -> Node:
    """The log density of a subject's data and of z, its effects standardised by a mode and their precision's factor."""
    effects = [centre + offset for centre, offset in zip(mode, solve_transposed(factor, z), strict=True)]
    rows = nodes.rows(loop, effects)
    return (
        rows.loop.total(likelihood.log_density(rows)) + nodes.local_prior.log_density(effects) - log_determinant(factor)
    )


def log_sum(loop: Loop, log_weight: Node) -> Node:
    """The log of the sum of the weights over a loop's turns."""
    log_weight, so_far = select(is_finite(log_weight), log_weight, NO_WEIGHT), loop.carry(NO_WEIGHT)
    return loop.update(so_far, maximum(so_far, log_weight) + softplus(-abs(so_far - log_weight)))
