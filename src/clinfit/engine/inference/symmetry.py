"""Whether two solutions are images of each other under a change that leaves every subject's curve exactly as it was.

Group effects and priors keep two such solutions from being exact images, and unrelated ones may draw curves that
look alike. So one solution is moved until its curve is the other's, which only a symmetry allows to the last digit.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from clinfit.engine.density.layout import Layout
from clinfit.engine.density.pointwise import Pointwise
from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.model.population import Population
from clinfit.graph import Node, symbols_in
from clinfit.language.expressions import DATA_SYMBOLS, data_values
from clinfit.tables.roles import is_name_for

_ALIKE = 0.3  # curves further apart than this share of their size are not worth moving
_EXACT = 1e-7
_SOLVER_ERROR = 30  # times an ODE's tolerance
_PROBE = 1e-6
_UNSEEN = 1e-11  # a squared slope, as a share of the largest
_MOST_STEPS = 25
_BETWEEN = 0.382  # no simple fraction, which could fall on another whole turn of a phase
_SLIDE = 0.3  # as a coordinate, at most
_NEAR_IMAGE = 0.5  # of the distance between the two solutions

Misfit = Callable[[np.ndarray], np.ndarray]  # from coordinates, one point a row, to residuals


def are_images(prepared: PreparedModel, first: np.ndarray, second: np.ndarray, *, by_subject: bool) -> bool:
    """Whether an exact symmetry takes the first natural values to about the second.

    With `by_subject`, each subject may make the change alone, so it does not matter which parameters have covariates.
    """
    population, exact = Population(prepared.model, prepared.guesses), _exactness(prepared)
    origin, point = population.inside(first), population.inside(second)
    are_apart = False
    for curves in _curves_of_like_subjects(prepared) if by_subject else [prepared.curves]:
        misfit = _misfit(prepared, population, curves, first)
        if (found := _exact_image(misfit, point, exact)) is None:
            return False
        image, matters = found
        if np.linalg.norm(misfit((origin + _BETWEEN * (image - origin))[None])) <= 10 * exact:  # one point, or a ridge
            continue
        if np.linalg.norm((image - point)[matters]) > _NEAR_IMAGE * np.linalg.norm((origin - point)[matters]):
            return False
        are_apart = True
    return are_apart


def can_slide(prepared: PreparedModel, values: np.ndarray, towards: np.ndarray, places: list[int]) -> bool:
    """Whether the curves stay exactly as they are when these parameters go part of the way, and the others follow."""
    population = Population(prepared.model, prepared.guesses)
    point = population.inside(values)
    step = _BETWEEN * (population.inside(towards) - point)[places]
    point[places] += step / max(np.abs(step).max() / _SLIDE, 1)
    misfit = _misfit(prepared, population, prepared.curves, values)
    return _exact_image(misfit, point, _exactness(prepared), places) is not None


def _exactness(prepared: PreparedModel) -> float:
    system = prepared.model.system
    return _EXACT if system is None or system.has_closed_form else _SOLVER_ERROR * system.tolerance


def _misfit(prepared: PreparedModel, population: Population, curves: Pointwise, values: np.ndarray) -> Misfit:
    """The differences from the curves at these values, each response's as a share of its size."""
    used = np.array([observed.used for observed in prepared.observations.by_response])
    target = np.where(used, curves.at(values), 0)
    sizes = np.linalg.norm(target, axis=1, keepdims=True) + 1e-100

    def misfit(points: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.clip((curves.over(population.natural(points)) - target) / sizes, -1e50, 1e50)[:, used]

    return misfit


def _exact_image(
    misfit: Misfit, point: np.ndarray, exact: float, held: Sequence[int] = ()
) -> tuple[np.ndarray, np.ndarray] | None:
    """By Gauss and Newton's steps, a point nearby with no misfit, and which coordinates the curves depend on."""
    [residuals] = misfit(point[None])
    if not (size := np.linalg.norm(residuals)) < _ALIKE:
        return None
    directions = np.delete(np.eye(len(point)), list(held), axis=0)
    slopes = (misfit(point + _PROBE * directions) - residuals) / _PROBE
    matters = slopes.any(axis=1)
    for _ in range(_MOST_STEPS):
        if not np.isfinite(slopes).all():
            return None
        if size <= exact:
            return point, matters
        # A covariate held at one value cannot tell its slope from the intercept, so few directions need probing.
        weights, vectors = np.linalg.eigh(slopes @ slopes.T)
        is_seen = weights > _UNSEEN * weights.max()
        directions, pulls = vectors.T[is_seen] @ directions, vectors.T[is_seen] @ (slopes @ residuals)
        step = -(pulls / (weights[is_seen] + size**2)) @ directions
        for share in 0.5 ** np.arange(5):
            trial = point + share * step / max(np.abs(step).max(), 1)
            if np.linalg.norm(residuals := misfit(trial[None])[0]) < 0.99 * size:
                break
        else:
            return None
        point, size = trial, np.linalg.norm(residuals)
        slopes = (misfit(point + _PROBE * directions) - residuals) / _PROBE
    return None


@lru_cache(maxsize=1)
def _curves_of_like_subjects(prepared: PreparedModel) -> list[Pointwise]:
    """The curves if all subjects had the same low covariates, and if they had the same high ones."""
    model, covariates = prepared.model, _covariates(prepared)
    if not covariates:
        return [prepared.curves]
    layouts = [
        Layout(model, {leaf: np.full(len(model.table), _quartile(x, share)) for leaf, x in covariates.items()})
        for share in (0.25, 0.75)
    ]
    return [Pointwise(layout, [response.curve for response in model.responses]) for layout in layouts]


def _quartile(values: np.ndarray, share: float) -> float:
    return float(np.quantile(np.unique(values), share, method="nearest"))


def _covariates(prepared: PreparedModel) -> dict[Node, np.ndarray]:
    """The columns that tell subjects apart, with their values at the observations."""
    model, used = prepared.model, prepared.observations.used
    of_system = symbols_in([] if model.system is None else model.system.nodes, *DATA_SYMBOLS)
    leaves = dict.fromkeys([*of_system, *symbols_in([r.curve for r in model.responses], *DATA_SYMBOLS)])
    subject = prepared.layout.subject_of_row[used]
    covariates = {}
    for leaf, column in zip(leaves, data_values(list(leaves), model.table), strict=True):
        values, of_subject = column[used], np.zeros(subject.max() + 1)
        of_subject[subject] = values
        may_drift = model.has_records and leaf in of_system and not is_name_for("TIME", str(leaf.detail[1]))
        if (may_drift or (of_subject[subject] == values).all()) and np.isfinite(values).all() and np.ptp(values) > 0:
            covariates[leaf] = values
    return covariates
