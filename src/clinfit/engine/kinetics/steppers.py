"""One step of each ODE method, with its error estimate."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from clinfit.graph import ZERO, Node
from clinfit.graph.functions import add_up
from clinfit.graph.linear_systems import solver_of
from clinfit.graph.matrices import Matrix, Vector

Slopes = Callable[[Node, Vector], Vector]

# Dormand and Prince's explicit pair of orders 5 and 4. The last row is the solution, whose slope opens the next step.
_DOPRI_TIMES = (1 / 5, 3 / 10, 4 / 5, 8 / 9, 1, 1)
_DOPRI_WEIGHTS = (
    (1 / 5,),
    (3 / 40, 9 / 40),
    (44 / 45, -56 / 15, 32 / 9),
    (19372 / 6561, -25360 / 2187, 64448 / 6561, -212 / 729),
    (9017 / 3168, -355 / 33, 46732 / 5247, 49 / 176, -5103 / 18656),
    (35 / 384, 0, 500 / 1113, 125 / 192, -2187 / 6784, 11 / 84),
)
_DOPRI_ERROR = (71 / 57600, 0, -71 / 16695, 71 / 1920, -17253 / 339200, 22 / 525, -1 / 40)
_INPUT_ERROR = 1 / 250  # times the fifth divided difference, it is the error from a jump just after the step begins

# Hairer and Wanner's RODAS, of orders 4 and 3. A Rosenbrock method has no inner iteration for lanes to disagree on.
_RODAS_GAMMA = 0.25
_RODAS_TIMES = (0, 0.386, 0.21, 0.63, 1, 1)
_RODAS_BY_TIME = (0.25, -0.1043, 0.1035, -0.0362, 0, 0)
_RODAS_FIFTH = (1.221224509226641, 6.019134481288629, 12.53708332932087, -0.6878860361058950)
_RODAS_WEIGHTS = (
    (),
    (1.544,),
    (0.9466785280815826, 0.2557011698983284),
    (3.314825187068521, 2.896124015972201, 0.9986419139977817),
    _RODAS_FIFTH,
    (*_RODAS_FIFTH, 1),
)
_RODAS_COUPLING = (
    (),
    (-5.6688,),
    (-2.430093356833875, -0.2063599157091915),
    (-0.1073529058151375, -9.594562251023355, -20.47028614809616),
    (7.496443313967647, -10.24680431464352, -33.99990352819905, 11.70890893206160),
    (8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054),
)


class ExplicitStep(NamedTuple):
    state: Vector
    error: Vector
    slopes: Vector  # at the new state
    # The last two stages share a time, so their differences tell the fastest rate in the system.
    slope_gap: Vector
    state_gap: Vector


def _weighted(weights: Sequence[float], stages: list[Vector], component: int) -> Node:
    return add_up(weight * stage[component] for weight, stage in zip(weights, stages, strict=True))


def dormand_prince(slopes: Slopes, time: Node, state: Vector, first_slopes: Vector, step: Node) -> ExplicitStep:
    stages, points = [first_slopes], []
    for fraction, weights in zip(_DOPRI_TIMES, _DOPRI_WEIGHTS, strict=True):
        points.append([value + step * _weighted(weights, stages, i) for i, value in enumerate(state)])
        stages.append(slopes(time + fraction * step, points[-1]))
    error = [step * _weighted(_DOPRI_ERROR, stages, i) for i in range(len(state))]
    slope_gap, state_gap = ([b - a for a, b in zip(*last, strict=True)] for last in (stages[-2:], points[-2:]))
    return ExplicitStep(points[-1], error, stages[-1], slope_gap, state_gap)


def input_error(slopes: Slopes, time: Node, state: Vector, step: Node) -> Vector:
    """A second estimate of that step's error, from how the slopes change in time at one state.

    Dormand and Prince's own is almost blind to an input that rises early in the step, and can cancel by chance.
    """
    fractions = (0, *_DOPRI_TIMES[:-1])
    weights = [_INPUT_ERROR / math.prod(a - b for b in fractions if b != a) for a in fractions]
    samples = [slopes(time + fraction * step, state) for fraction in fractions]
    is_driven = [len(set(of_state)) > 1 for of_state in zip(*samples, strict=True)]
    return [step * _weighted(weights, samples, i) if is_driven[i] else ZERO for i in range(len(state))]


def rodas(
    slopes: Slopes, by_state: Matrix, by_time: Vector, time: Node, state: Vector, step: Node
) -> tuple[Vector, Vector]:
    """The new state and its error, given the slopes' derivatives at the old one."""
    per_step = 1 / step
    shifted = [
        [(i == j) * per_step / _RODAS_GAMMA - entry for j, entry in enumerate(row)] for i, row in enumerate(by_state)
    ]
    solve = solver_of(shifted)
    stages: list[Vector] = []
    for fraction, drift, weights, coupling in zip(
        _RODAS_TIMES, _RODAS_BY_TIME, _RODAS_WEIGHTS, _RODAS_COUPLING, strict=True
    ):
        point = [value + _weighted(weights, stages, i) for i, value in enumerate(state)]
        right = [
            slope + per_step * _weighted(coupling, stages, i) + drift * step * by_time[i]
            for i, slope in enumerate(slopes(time + fraction * step, point))
        ]
        stages.append(solve(right))
    return [value + last for value, last in zip(point, stages[-1], strict=True)], stages[-1]
