"""How far each posterior moved from its prior, and how much it leans on it."""

from dataclasses import dataclass

import numpy as np

from clinfit.engine.model.covariances import correlation_factor
from clinfit.engine.model.families.continuous import Beta
from clinfit.engine.model.model import Model, at_parameters
from clinfit.engine.model.parameters import Parameter, Role
from clinfit.engine.model.priors import kept_share, log_priors, sample_prior, under_prior
from clinfit.graph import Node, as_node, evaluate
from clinfit.graph.functions import add_up, exp, log
from clinfit.population.fitted.fitted import Fitted

SENSITIVE = 0.05  # the threshold of Kallioinen and others (2024)

_POWER = 1.01
_PRIOR_DRAWS = 4000


@dataclass(frozen=True)
class PriorWeight:
    prior: str
    default_prior: bool
    prior_percentile: float  # where the posterior's median lies in the prior
    width_ratio: float  # of their interquartile ranges
    prior_sensitivity: float
    likelihood_sensitivity: float


def draws_under_priors(fitted: Fitted) -> dict[Parameter, np.ndarray]:
    """The draws of what each parameter's prior is for."""
    free = fitted.model.free
    return dict(zip(free, at_parameters(list(map(under_prior, free)), fitted.model, fitted.flat()[0]).T, strict=True))


def prior_sample(fitted: Fitted, parameter: Parameter) -> np.ndarray | None:
    """Draws from a proper prior, with any parameters that it depends on at their posterior medians."""
    if parameter.role is Role.CORRELATION:
        shape = _lkj_shape(fitted.model, parameter)
        return 2 * np.random.default_rng(0).beta(shape, shape, _PRIOR_DRAWS) - 1
    return sample_prior(parameter, _typical(fitted), 4 * _PRIOR_DRAWS, fewest=_PRIOR_DRAWS)


def _typical(fitted: Fitted) -> dict[Node, float]:
    return dict(zip((parameter.symbol for parameter in fitted.model.free), fitted.typical_parameters, strict=True))


def prior_density(fitted: Fitted, parameter: Parameter, x: np.ndarray) -> np.ndarray:
    """A proper prior's density at `x`, with other parameters as in `prior_sample`."""
    law, model = parameter.bounded_prior(), fitted.model
    if parameter.role is Role.CORRELATION:
        shape = as_node(_lkj_shape(model, parameter))
        return evaluate([exp(Beta(shape, shape).log_density((parameter.symbol + 1) / 2)) / 2], lambda _: x)[0] + 0 * x
    points = np.tile(fitted.typical_parameters, (len(x), 1))
    points[:, model.free.index(parameter)] = x
    nodes = [law.distribution.log_density(parameter.symbol), *law.ends()]
    log_density, lower, upper = at_parameters(nodes, model, points).T
    return np.where((x > lower) & (x < upper), np.exp(log_density), 0) / kept_share(parameter, _typical(fitted))


def _lkj_shape(model: Model, parameter: Parameter) -> float:
    """One correlation of an LKJ matrix is a symmetric beta."""
    size = next(len(b.effects) for b in model.blocks if parameter in b.correlations.values())
    return (parameter.prior.args[0].detail if parameter.prior else 1) - 1 + size / 2


def _log_prior(model: Model, parameters: np.ndarray) -> np.ndarray:
    """A lognormal counts as the normal prior of a log, which weakens toward flat as its power falls."""
    terms = [log_priors([p for p in model.free if p.role is not Role.CORRELATION], of_logs=True)]
    for block in model.blocks:
        if priors := [p.prior for p in block.correlations.values() if p.fixed is None and p.prior is not None]:
            factor = correlation_factor(block)
            terms += [2 * (priors[0].args[0] - 1) * log(row[i]) for i, row in enumerate(factor)]
    return at_parameters([add_up(terms)], model, parameters)[:, 0]


def sensitivity(values: np.ndarray, log_density: np.ndarray) -> float:
    """How fast the draws' distribution moves, by the cumulative Jensen-Shannon distance, as a density is raised."""
    order = np.argsort(values)
    widths, plain = np.diff(values[order]), np.arange(1, len(values)) / len(values)

    def distance(p: np.ndarray, q: np.ndarray) -> float:
        divergence = p * np.log2(2 * p / (p + q)) + q * np.log2(2 * q / (p + q))
        return np.sqrt(max(divergence @ widths, 0) / ((p + q) @ widths))

    slopes = []
    with np.errstate(all="ignore"):
        for power in (1 / _POWER, _POWER):
            exponent = (power - 1) * log_density[order]
            cumulative = np.cumsum(np.exp(exponent - exponent.max()))
            weighted = np.clip(cumulative[:-1] / cumulative[-1], 1e-15, 1 - 1e-15)
            slopes.append(max(distance(plain, weighted), distance(1 - plain, 1 - weighted)) / np.log2(_POWER))
    return float(np.mean(slopes))


def weigh_priors(fitted: Fitted, log_likelihood: np.ndarray) -> dict[str, PriorWeight]:
    """Each parameter's posterior against its prior. `log_likelihood` is each draw's."""
    model, parameters = fitted.model, fitted.flat()[0]
    log_prior, weights = _log_prior(model, parameters), {}
    for parameter, values in draws_under_priors(fitted).items():
        movement = _movement(parameter, values, prior_sample(fitted, parameter))
        slopes = sensitivity(values, log_prior), sensitivity(values, log_likelihood)
        weights[parameter.name] = PriorWeight(parameter.prior_text, parameter.has_default_prior, *movement, *slopes)
    return weights


def _movement(parameter: Parameter, values: np.ndarray, prior: np.ndarray | None) -> tuple[float, float]:
    """Where the posterior's median lies in the prior, and the ratio of their interquartile ranges."""
    if prior is None:
        return np.nan, np.nan
    quartiles = np.array([np.quantile(sample, [0.25, 0.75]) for sample in (values, prior)])
    is_log = parameter.bounded_prior().distribution.is_logged
    widths = np.diff(np.log(quartiles) if is_log else quartiles)[:, 0]
    return 100 * np.mean(prior < np.median(values)), widths[0] / widths[1]
