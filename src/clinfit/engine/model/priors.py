"""Priors' densities, and draws from them. `values` gives, by symbol, the other parameters that a prior depends on."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from clinfit.engine.model.families.family import Distribution
from clinfit.engine.model.families.laws import draw
from clinfit.engine.model.parameters import Parameter
from clinfit.graph import ZERO, Node, evaluate, symbols_in
from clinfit.graph.functions import add_up, log, log1p

_FOR_A_SHARE = 40_000  # draws


def under_prior(parameter: Parameter) -> Node:
    """What a parameter's own `prior` is for: itself, or else its like for centred covariates."""
    default = parameter.default
    return parameter.symbol if default is None or default.centred is None or default.joint_scale else default.centred


def joint_slopes(parameters: Iterable[Parameter]) -> list[list[Parameter]]:
    """The slopes that share a default prior, predictor by predictor."""
    by_owner = defaultdict(list)
    for parameter in parameters:
        if parameter.default is not None and parameter.default.joint_scale:
            by_owner[parameter.owner].append(parameter)
    return list(by_owner.values())


def squared_distance(slopes: Sequence[Parameter]) -> Node:
    """How far some `joint_slopes` lie from their prior's centre, in its scales."""
    defaults = [slope.default for slope in slopes if slope.default is not None]
    return add_up((each.centred * (1 / each.joint_scale)) ** 2 for each in defaults if each.centred is not None)


def log_priors(parameters: Sequence[Parameter], of_logs: bool = False) -> Node:
    """The log density of these parameters' priors, before any truncation. Correlations are left to their matrix.

    With `of_logs`, a lognormal counts as the normal prior of a log, which is flat where it is weak.
    """
    groups, total = joint_slopes(parameters), ZERO
    joint = {slope for slopes in groups for slope in slopes}
    for parameter in parameters:
        if parameter not in joint:
            law = parameter.bounded_prior()
            total += law.distribution.log_density(under_prior(parameter))
            if of_logs and law.distribution.is_logged:
                total += log(parameter.symbol)
    for slopes in groups:
        freedom = slopes[0].bounded_prior().args[0]
        total -= 0.5 * (freedom + len(slopes)) * log1p(squared_distance(slopes) / freedom)
    return total


def draw_prior(
    parameter: Parameter, values: Mapping[Node, float], rng: Generator, shape: tuple[int, ...] = ()
) -> np.ndarray:
    """Exact draws from a prior between its bounds. A flat prior needs both of them."""
    if parameter.is_linked:
        return parameter.to_held(draw_prior(parameter.as_written(), values, rng, shape))
    law = parameter.bounded_prior()
    distribution, lower, upper = _in_numbers(parameter, values)
    if not distribution.is_proper:
        return rng.uniform(lower, upper, shape)
    least, most = law.distribution.support()
    return draw(distribution, None if law.lower is least else lower, None if law.upper is most else upper, rng, shape)


def sample_prior(
    parameter: Parameter, values: Mapping[Node, float], attempts: int, fewest: int = 0
) -> np.ndarray | None:
    """The same sample every time: those of `attempts` draws that the bounds keep, or else `fewest` exact draws.

    Rejection comes first because exact draws between bounds import SciPy. None if the prior is improper, or if
    `values` lacks a parameter that it depends on.
    """
    if parameter.is_linked:
        natural = sample_prior(parameter.as_written(), values, attempts, fewest)
        return None if natural is None else parameter.to_held(natural)
    law, rng = parameter.bounded_prior(), np.random.default_rng(0)
    if not law.distribution.is_proper or not values.keys() >= set(symbols_in(law.nodes)):
        return None
    distribution, lower, upper = _in_numbers(parameter, values)
    with np.errstate(over="ignore"):  # a vague prior for a log reaches beyond the floats
        drawn = distribution.draw(rng, (attempts,))
    kept = drawn[(drawn > lower) & (drawn < upper)]
    return kept if len(kept) >= fewest else draw_prior(parameter, values, rng, (fewest,))


def kept_share(parameter: Parameter, values: Mapping[Node, float]) -> float:
    """The share of a proper prior's distribution that lies between its bounds."""
    parameter = parameter.as_written()
    if not parameter.bounded_prior().is_truncated:
        return 1.0
    kept = sample_prior(parameter, values, _FOR_A_SHARE)
    if kept is not None and len(kept) > 0.1 * _FOR_A_SHARE:
        return len(kept) / _FOR_A_SHARE
    from scipy import stats

    distribution, lower, upper = _in_numbers(parameter, values)
    exact = distribution.in_scipy(stats)
    return float(max(exact.cdf(upper) - exact.cdf(lower), exact.sf(lower) - exact.sf(upper)))


def _in_numbers(parameter: Parameter, values: Mapping[Node, float]) -> tuple[Distribution, Any, Any]:
    """The prior's distribution and its two ends."""
    law = parameter.bounded_prior()
    lower, upper, *args = evaluate([*law.ends(), *law.distribution.args], lambda leaf: np.float64(values[leaf]))
    return law.distribution.with_args(args), lower, upper
