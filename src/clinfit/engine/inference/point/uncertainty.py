"""Standard errors, intervals and draws around a point estimate. Arrays may have a leading axis of separate fits."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from clinfit.engine.inference.quantities import held_quantities, tails
from clinfit.engine.model.model import Model, at_parameters
from clinfit.engine.model.parameters import Role
from clinfit.engine.model.population import Population
from clinfit.graph import ZERO, Node, substitute
from clinfit.graph.derivatives import jacobian

_INVOLVED = 0.1  # the share of a quantity's variance that undetermined directions may add
_ROUNDING = 3e-15  # an eigenvalue of a correlation matrix
_LOOSE = 30.0  # the standard error of a log, beyond which it has run off
_NEAR_ZERO = 0.5  # an sd's relative standard error, beyond which its log is far from normal

_slope_nodes = WeakKeyDictionary[Population, list[Node]]()  # slow to build where many coordinates are mixed


@dataclass
class Uncertainty:
    """The covariance of the coordinates, where the data determine them."""

    covariance: np.ndarray
    blur: np.ndarray  # the covariance that the other directions would add, were they only just determined
    is_pinned: np.ndarray  # at a bound, and held there
    has_kink: np.ndarray

    @classmethod
    def of(
        cls, information: np.ndarray, basis: np.ndarray, least: float, population: Population, is_pinned: np.ndarray
    ) -> "Uncertainty":
        """`information` is by the columns of `basis`; the data leave free any eigenvector under `least`."""
        values, vectors = np.linalg.eigh(information)
        is_free = (values < least)[..., None, :]
        directions = (basis @ vectors) * ~is_pinned[..., None]
        transposed = np.swapaxes(directions, -1, -2)
        covariance = (directions / np.where(is_free, np.inf, values[..., None, :])) @ transposed
        is_loose = population.is_bounded & (np.diagonal(covariance, 0, -1, -2) > _LOOSE**2)
        blur = (directions * is_free / least) @ transposed + _LOOSE**2 * is_loose[..., None] * np.eye(len(is_loose.T))
        covariance = covariance * ~is_loose[..., None] * ~is_loose[..., None, :]
        return cls(covariance, blur, is_pinned, has_kink=np.zeros_like(is_pinned))

    def of_fit(self, fit: int) -> "Uncertainty":
        return Uncertainty(*(array[fit] for array in vars(self).values()))

    def without(self, direction: np.ndarray) -> "Uncertainty":
        """The same, with the data taken to say nothing along a direction, unless that is 0."""
        unit = np.nan_to_num(direction / np.linalg.norm(direction, axis=-1, keepdims=True))
        along = unit[..., :, None] * unit[..., None, :]
        across = np.eye(unit.shape[-1]) - along
        covariance = across @ self.covariance @ across
        vast = (np.trace(self.covariance, 0, -1, -2) + _LOOSE**2)[..., None, None]
        return replace(self, covariance=covariance, blur=self.blur + vast * along)

    def leaves_open(self, slopes: np.ndarray) -> np.ndarray:
        """Which quantities the data do not identify, given their derivatives by the coordinates."""
        return _variances(slopes, self.blur) > _INVOLVED * _variances(slopes, self.covariance)

    def is_kinked(self, slopes: np.ndarray) -> np.ndarray:
        """Which quantities move with a coordinate that is at a kink."""
        return ((slopes != 0) & self.has_kink[..., None, :]).any(axis=-1)


def _variances(slopes: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    return ((slopes @ covariance) * slopes).sum(axis=-1)


def root_of(covariance: np.ndarray) -> np.ndarray:
    """Columns whose outer products add up to a covariance. They are 0 where it lacks a dimension."""
    scales = np.sqrt(np.diagonal(covariance, 0, -1, -2))[..., None]
    divisors = scales + (scales == 0)
    values, vectors = np.linalg.eigh(covariance / divisors / np.swapaxes(divisors, -1, -2))
    return scales * vectors * np.sqrt(np.where(values > _ROUNDING, values, 0))[..., None, :]


def basis_of(covariance: np.ndarray) -> np.ndarray:
    """The independent directions in which one fit's covariance has any spread, each a standard error long."""
    columns = root_of(covariance)
    return columns[:, columns.any(axis=0)]


def quantity_slopes(population: Population, points: np.ndarray) -> np.ndarray:
    """The derivatives of the parameters and then the derived quantities by the coordinates, as the last two axes."""
    model = population.model
    if population not in _slope_nodes:
        nodes = substitute(
            [*(parameter.symbol for parameter in model.free), *model.derived.values()], population.values
        )
        _slope_nodes[population] = [node for row in jacobian(nodes, [*population.coordinates.values()]) for node in row]
    shape = (*points.shape[:-1], len(model.free) + len(model.derived), len(model.free))
    return population.evaluate(_slope_nodes[population], points).reshape(shape)


def parameter_slopes(population: Population, points: np.ndarray) -> np.ndarray:
    return quantity_slopes(population, points)[..., : points.shape[-1], :]


@np.errstate(all="ignore")
def is_unidentified(population: Population, points: np.ndarray, uncertainty: Uncertainty) -> np.ndarray:
    """For each parameter, whether the data leave it open."""
    slopes = parameter_slopes(population, points)
    largest = np.abs(slopes).max(axis=-1, keepdims=True, initial=0)
    # A parameter that has run to where its value no longer moves is judged by its own coordinate.
    slopes = np.where(np.isfinite(largest) & (largest > 0), slopes / largest, np.eye(points.shape[-1]))
    return uncertainty.leaves_open(slopes) & ~uncertainty.is_pinned


def unidentified_names(population: Population, point: np.ndarray, uncertainty: Uncertainty) -> list[str]:
    free = population.model.free
    return [free[place].name for place in np.flatnonzero(is_unidentified(population, point, uncertainty))]


@np.errstate(all="ignore")
def standard_errors(population: Population, points: np.ndarray, uncertainty: Uncertainty) -> np.ndarray:
    """The parameters' standard errors and then the derived quantities', by the delta method; NaN if there is none."""
    slopes = quantity_slopes(population, points)
    sizes = 2.0 ** np.frexp(np.abs(slopes).max(axis=-1, initial=0))[1]  # the square of a tiny slope would be 0
    slopes = slopes / sizes[..., None]
    variances = _variances(slopes, uncertainty.covariance)
    is_held = (variances == 0) & ((slopes != 0) & uncertainty.is_pinned[..., None, :]).any(axis=-1)
    is_unknown = uncertainty.leaves_open(slopes) | uncertainty.is_kinked(slopes) | is_held
    is_unknown[..., : points.shape[-1]] |= uncertainty.is_pinned | is_unidentified(population, points, uncertainty)
    return np.where(is_unknown, np.nan, sizes * np.sqrt(variances))


def _is_positive(node: Node, model: Model) -> bool:
    if any(node is parameter.natural for parameter in model.free if parameter.is_linked):
        return True
    if node.op == "symbol":
        lower = model.parameters[node.detail[1]].bounded_prior().bounds()[0]
        return lower is not None and lower.op == "constant" and lower.detail >= 0
    if node.op in ("add", "mul", "div", "sqrt"):
        return all(_is_positive(arg, model) for arg in node.args)
    return node.op == "exp" or (node.op == "constant" and node.detail > 0)


def is_spread(model: Model, name: str) -> bool:
    parameter = model.parameters.get(name)
    return parameter is not None and (
        parameter.role is Role.SD or (parameter.is_noise and parameter.bounds()[0] is ZERO)
    )


def bounds_of(model: Model, name: str, natural: np.ndarray) -> list[np.ndarray | None]:
    """The lower and upper bounds of a parameter or a derived quantity; None where it has none."""
    bounds: tuple[Node | None, Node | None]
    if name in model.derived:
        bounds = (ZERO if _is_positive(model.derived[name], model) else None, None)
    else:
        bounds = model.parameters[name].bounded_prior().bounds()
    return [None if bound is None else at_parameters([bound], model, natural)[..., 0] for bound in bounds]


def _interval(model: Model, name: str, natural: np.ndarray, estimate: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """An interval that is symmetric on the log or logit scale where there are bounds, so that it stays inside them."""
    lower, upper = bounds_of(model, name, natural)
    moves = np.array([-reach, reach])
    if lower is not None and upper is not None:
        share = (estimate - lower) / (upper - lower)
        logit_moves = moves / ((upper - lower) * share * (1 - share))
        return lower + (upper - lower) / (1 + (1 / share - 1) * np.exp(-logit_moves))
    bound = upper if lower is None else lower
    if bound is None:
        return estimate + moves
    ends = bound + (estimate - bound) * np.exp(moves / (estimate - bound))
    is_near_zero = is_spread(model, name) & (reach > 2 * _NEAR_ZERO * estimate)
    return np.where(is_near_zero, np.maximum(estimate + moves, bound), ends)


class WaldInterval(NamedTuple):
    estimate: np.ndarray
    se: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def wald_intervals(
    model: Model, natural: np.ndarray, errors: np.ndarray, freedom: Any, level: float
) -> dict[str, WaldInterval]:
    """Each parameter's and derived quantity's interval. `freedom` is the residual degrees of freedom, or infinite."""
    from scipy.special import stdtrit

    distinct, which = np.unique(freedom, return_inverse=True)
    multiplier = stdtrit(distinct, tails(level)[1])[which].reshape(np.shape(freedom))
    intervals = {}
    with np.errstate(all="ignore"):
        for (name, estimate), se in zip(
            held_quantities(model, natural).items(), np.moveaxis(errors, -1, 0), strict=True
        ):
            intervals[name] = WaldInterval(estimate, se, *_interval(model, name, natural, estimate, multiplier * se))
    return intervals


def draw_points(
    population: Population,
    point: np.ndarray,
    covariance: np.ndarray,
    freedom: float,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Coordinates from the distribution that gives the intervals."""
    shifts = rng.standard_normal((count, len(point))) @ root_of(covariance).T
    if np.isfinite(freedom):
        shifts /= np.sqrt(rng.chisquare(freedom, (count, 1)) / freedom)
    spreads = np.array([is_spread(population.model, parameter.name) for parameter in population.model.free], dtype=bool)
    return point + np.where(spreads & (np.diag(covariance) > _NEAR_ZERO**2), np.log(np.abs(1 + shifts)), shifts)


def condition_number(covariance: np.ndarray) -> float | None:
    """The ratio of the extreme eigenvalues of the estimates' correlation matrix, as NONMEM gives it."""
    scales = np.sqrt(np.diag(covariance))
    kept = np.flatnonzero((scales > 0) & np.isfinite(scales))
    values = np.linalg.eigvalsh(covariance[np.ix_(kept, kept)] / np.outer(scales[kept], scales[kept]))
    return float(values[-1] / values[0]) if len(values) and values[0] > 1e-15 else None
