"""Metropolis moves of each subject's own effects, given the population.

They need no gradient, and each lane accepts for itself, so a kink, a second mode or a failed solve costs only that
subject. What moves are its individual values: its effects, plus any typical values that go with them. A move is either
an independent draw from the subject's mixture of Student t distributions, or a random walk in one component's shape.
The first two components follow the population: its own distribution, and the subject's Laplace approximation.
"""

import math
from dataclasses import dataclass
from itertools import islice

from clinfit.engine.compiler import Kernel
from clinfit.engine.density.density import gaussian_likelihood, subject_log_likelihood
from clinfit.engine.density.likelihood import Likelihood
from clinfit.engine.density.position import PositionNodes
from clinfit.engine.density.subject_kernels import NO_WEIGHT
from clinfit.engine.density.whitening import solve_transposed
from clinfit.engine.inference.nuts.lane_random import STATE_SIZE, LaneRandom
from clinfit.engine.inference.nuts.mixtures import COMPONENTS, FREEDOM
from clinfit.graph import ZERO, Node
from clinfit.graph.functions import add_up, exp, is_finite, log, maximum, multiply_out, select, softplus, sqrt
from clinfit.graph.loops import Buffer, address
from clinfit.graph.matrices import Matrix, Vector, cholesky, dot, lower_pairs, transposed
from clinfit.graph.node import Loop

FOLLOWING = 2  # components
_MOST_MOVES = 200  # of one subject in one call

_LONGEST_STRIDE = 2.4  # of a walk, times the root of the dimension
_STRIDE_RANGE = 6.0


@dataclass(frozen=True)
class _Component:
    weight: Node
    centre: Vector
    factor: Matrix  # Cholesky's, of the inverse of the scale matrix

    def density(self, values: Vector) -> Node:
        """Up to the constant that all components share."""
        standard = [dot(column, _minus(values, self.centre)) for column in transposed(self.factor)]
        fall, power = 1 / (1 + dot(standard, standard) * (1 / FREEDOM)), FREEDOM + len(values)
        height = multiply_out(row[i] for i, row in enumerate(self.factor))
        return height * fall ** (power // 2) * sqrt(fall) ** (power % 2)


def _plus(these: Vector, others: Vector) -> Vector:
    return [this + other for this, other in zip(these, others, strict=True)]


def _minus(these: Vector, others: Vector) -> Vector:
    return [this - other for this, other in zip(these, others, strict=True)]


def _chosen(condition: Node, these: Vector, others: Vector) -> Vector:
    return [select(condition, this, other) for this, other in zip(these, others, strict=True)]


def _mixture(nodes: PositionNodes, fields: Vector, typical: Vector) -> list[_Component]:
    """`fields` has all the weights, and then each learned component's centre and lower triangle."""
    prior, size, (information, linear) = nodes.local_prior, len(typical), gaussian_likelihood(nodes)
    mode, rest = prior.whiten(information, linear, [ZERO] * size)[0], iter(fields[COMPONENTS:])
    shapes = [(typical, cholesky(prior.precision)), (_plus(mode, typical), prior.posterior_factor(information))]
    for _ in range(FOLLOWING, COMPONENTS):
        centre = list(islice(rest, size))
        shapes.append((centre, [[*islice(rest, row + 1), *[ZERO] * (size - row - 1)] for row in range(size)]))
    return [_Component(weight, *shape) for weight, shape in zip(fields, shapes, strict=False)]


def _proposed(mixture: list[_Component], values: Vector, walks: Node, random: LaneRandom) -> Vector:
    """The component is chosen without regard to the present values, so a walk is symmetric."""
    size, choice = len(values), random.uniform()
    centre, factor, passed = mixture[0].centre, mixture[0].factor, mixture[0].weight
    for component in mixture[1:]:
        centre = _chosen(choice > passed, component.centre, centre)
        factor = [_chosen(choice > passed, *rows) for rows in zip(component.factor, factor, strict=True)]
        passed += component.weight
    stride = _LONGEST_STRIDE / math.sqrt(size) * exp(-math.log(_STRIDE_RANGE) * random.uniform())
    scale = select(walks, stride, sqrt(FREEDOM / random.chi_square(FREEDOM)))
    offsets = solve_transposed(factor, [scale * normal for normal in random.normals(size)])
    return _plus(_chosen(walks, values, centre), offsets)


def _log_weight(log_likelihood: Node, log_prior: Node, proposal_density: Node) -> Node:
    weight = log_likelihood + log_prior - log(proposal_density)
    return select(is_finite(weight), weight, NO_WEIGHT)


def compile_subject_moves(nodes: PositionNodes, likelihood: Likelihood, typical: Vector) -> Kernel:
    """A kernel that moves the subjects' part of `position`.

    `plan` has each subject's number of moves, and the share of them that are walks. `heat` flattens the target, to
    explore it. The kernel leaves each subject's `log_likelihoods` and `individual` values. If `resumes` is set it
    starts from those, which a free move of the population leaves true. For `tuning` it leaves the Laplace component's
    log density, and the subject's age: its number of moves since it last accepted an independent draw.

    With `pools`, each subject takes one of all its draws by their importance weights, and the weights' sums give an
    estimate of the population's `log_marginal` density.
    """
    lanes, coordinates, prior, size = nodes.layout.lanes, nodes.coordinates, nodes.local_prior, len(typical)
    learned_fields = (COMPONENTS - FOLLOWING) * (size + len(lower_pairs(size)))
    fields = {"mixtures": COMPONENTS + learned_fields, "plan": 2, "random_states": STATE_SIZE}
    fields |= {"individual": size, "log_likelihoods": 1, "tuning": 2}
    buffers = [Buffer(name, count * lanes.count) for name, count in fields.items()]
    mixtures, plan, states, individual, log_likelihoods, tuning = buffers
    resumes, heat, pools, marginal = (Buffer(name, 1) for name in ("resumes", "heat", "pools", "log_marginal"))
    mixture, (moves, walk_share) = _mixture(nodes, nodes.per_subject(mixtures), typical), nodes.per_subject(plan)
    gaussian, is_resumed = gaussian_likelihood(nodes), resumes.scalar(0) > 0
    is_pooled = pools.scalar(0) > 0

    def prior_and_proposal(values: Vector) -> tuple[Node, Node]:
        return prior.log_density(_minus(values, typical)), add_up(
            each.weight * each.density(values) for each in mixture
        )

    z = [nodes.position.lanes(lanes.field(i, coordinates.outer)) for i in range(size)]
    first = _chosen(is_resumed, nodes.per_subject(individual), _plus(prior.whiten(*gaussian, z)[0], typical))
    loop = Loop(_MOST_MOVES + 1, lanes.blocks)
    loop.condition = loop.index < moves + select(is_resumed, 0, 1)
    only_evaluates = ~is_resumed & ~is_pooled & (loop.index < 1)
    values, state = list(map(loop.carry, first)), list(map(loop.carry, nodes.per_subject(states)))
    log_likelihood = loop.carry(nodes.per_subject(log_likelihoods)[0])
    log_prior, density = map(loop.carry, prior_and_proposal(first))
    log_pool = loop.carry(
        select(is_resumed, _log_weight(log_likelihood.args[0], *prior_and_proposal(first)), NO_WEIGHT)
    )

    random = LaneRandom(state)
    walks = random.uniform() < walk_share
    trial = _chosen(only_evaluates, values, _proposed(mixture, values, walks, random))
    new_log_likelihood = subject_log_likelihood(nodes, likelihood, loop, _minus(trial, typical))
    new_log_prior, new_density = prior_and_proposal(trial)
    gain = (new_log_likelihood - log_likelihood + new_log_prior - log_prior) * (1 - heat.scalar(0))
    log_weight = _log_weight(new_log_likelihood, new_log_prior, new_density)
    new_log_pool = maximum(log_pool, log_weight) + softplus(-abs(log_pool - log_weight))
    needed = log(random.uniform() * select(walks | is_pooled, 1, new_density / density))
    is_better = needed < select(is_pooled, log_weight - new_log_pool, gain)
    accepted = only_evaluates | (is_finite(new_log_likelihood) & is_better)

    def keep(carried: Node, value: Node) -> Node:
        return loop.update(carried, select(accepted, value, carried))

    keep(log_prior, new_log_prior)
    keep(density, new_density)
    age = loop.carry(nodes.per_subject(tuning)[1])
    last_age = loop.update(age, select(only_evaluates, age, select(accepted & ~walks, 0, age + 1)))
    last = [keep(*pair) for pair in zip(values, trial, strict=True)]
    stores = nodes.stores(nodes.position, prior.coordinates_of(*gaussian, _minus(last, typical)), coordinates.outer)
    stores += nodes.stores(individual, last) + nodes.stores(tuning, [log(mixture[1].density(last)), last_age])
    stores += nodes.stores(log_likelihoods, [keep(log_likelihood, new_log_likelihood)])
    stores += nodes.stores(states, [loop.update(*pair) for pair in zip(state, random.state, strict=True)])
    of_subjects = lanes.blocks.total(loop.update(log_pool, new_log_pool))
    stores.append(marginal.store(address(0), of_subjects + nodes.population.log_prior(nodes.inputs)))
    whitening = [nodes.reference, nodes.shared_reference, nodes.noise_weights]
    return Kernel(stores, [nodes.position, *whitening, *buffers, resumes, heat, pools, marginal], nodes.layout.width)
