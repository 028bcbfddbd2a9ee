"""Solutions that differ only in which latent class has which label, and the labels to report.

The wanted labels are those nearest to the `start` values. With none, the classes go from the commonest to the rarest.
"""

from functools import lru_cache
from itertools import permutations

import numpy as np

from clinfit.engine.density.layout import Layout
from clinfit.engine.density.pointwise import Pointwise
from clinfit.engine.model.latents import Latent
from clinfit.engine.model.model import Model
from clinfit.engine.model.population import Population

_ALIKE = 0.1  # the squared distance between twins' classes, as a share of that under the same labels
_DIFFERENT = 0.05  # relative
_MOST_ROWS, _MOST_STEPS, _MOST_PERMUTED = 200, 40, 4
_STAYING = 1e-3  # a pull towards where a search began, for the parameters that no class shows


def _unlabelled(model: Model) -> list[Latent]:
    return [latent for latent in model.latents if latent.column is None]


@lru_cache(maxsize=1)
def _kernel(model: Model) -> Pointwise:
    chances = [chance for latent in _unlabelled(model) for chance in latent.chances]
    return Pointwise(Layout(model), [*chances, *(node for r in model.responses for node in (r.curve, *r.law.args))])


@np.errstate(all="ignore")
def _features(model: Model, latent: Latent, values: np.ndarray) -> np.ndarray:
    """What each class looks like: its chance, then a typical subject's distributions, by argument and row."""
    from scipy.special import ndtri

    kernel, latents, count = _kernel(model), _unlabelled(model), len(model.table)
    ends = np.cumsum([len(each.chances) for each in latents])
    chances = kernel.at(values)[: ends[latents.index(latent)]][-len(latent.chances) :].mean(axis=1)
    rows, found = np.linspace(0, count - 1, min(count, _MOST_ROWS)).astype(int), []
    for chance, middle in zip(chances, ndtri(np.cumsum(chances) - chances / 2), strict=True):
        effects = np.zeros(model.effect_count)
        effects[model.effect_slices[latent.effect]] = middle
        found.append([np.full(len(rows), chance), *kernel.at(values, effects)[ends[-1] :, rows]])
    return np.nan_to_num(found, posinf=0, neginf=0)


def _sizes(features: np.ndarray) -> np.ndarray:
    return np.sqrt((features**2).sum(axis=(0, 2), keepdims=True)) + 1e-100


def are_relabelled(model: Model, first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two solutions have about the same classes, under other labels."""
    from scipy.optimize import linear_sum_assignment

    as_labelled = at_best = 0.0
    for latent in _unlabelled(model):
        features, others = _features(model, latent, first), _features(model, latent, second)
        distances = (((features[:, None] - others) / _sizes(features)) ** 2).sum(axis=(2, 3))
        as_labelled += distances.trace()
        at_best += distances[linear_sum_assignment(distances)].sum()
    return at_best < _ALIKE * as_labelled


def has_wanted_labels(model: Model, solutions: np.ndarray) -> np.ndarray:
    """Which of these twins have the labels to report. Those with NaN are not candidates."""
    is_wanted = ~np.isnan(solutions).any(axis=-1)
    if not _unlabelled(model) or is_wanted.sum() < 2:
        return is_wanted
    given = model.labelled_like or {p.name: p.start for p in model.free if p.start is not None}
    starts, sizes = np.array([given.get(p.name) for p in model.free], dtype=float), np.nanmax(np.abs(solutions), axis=0)
    tells = ~np.isnan(starts) & (np.ptp(solutions[is_wanted], axis=0) > _DIFFERENT * sizes)
    distances = (((solutions - starts) / sizes)[:, tells] ** 2).sum(axis=1)
    is_wanted &= distances <= distances[is_wanted].min() * (1 + _DIFFERENT)
    for latent in _unlabelled(model):
        orders = {i: _by_size(model, latent, solutions[i]) for i in np.flatnonzero(is_wanted)}
        is_wanted[[i for i, order in orders.items() if order != min(orders.values())]] = False
    return is_wanted


def _by_size(model: Model, latent: Latent, values: np.ndarray) -> tuple[int, ...]:
    return tuple(np.argsort(-_features(model, latent, values)[:, 0, 0], kind="stable"))


def relabelled_starts(population: Population, point: np.ndarray) -> list[np.ndarray]:
    """The point with the wanted labels, if it has others and the model allows that."""
    model, best = population.model, point
    for latent in _unlabelled(model):
        count, values = len(latent.labels), population.natural(best)
        orders = list(permutations(range(count)))[1:] if count <= _MOST_PERMUTED else [_by_size(model, latent, values)]
        images = [_image(population, latent, best, order) for order in orders]
        twins = [best, *(image for image in images if are_relabelled(model, values, population.natural(image)))]
        best = twins[has_wanted_labels(model, population.natural(np.array(twins))).argmax()]
    return [] if best is point else [best]


def _image(population: Population, latent: Latent, point: np.ndarray, order: tuple[int, ...]) -> np.ndarray:
    """The point whose classes come nearest to this one's, taken in another order."""
    from scipy.optimize import least_squares

    model = population.model
    target = _features(model, latent, population.natural(point))[list(order)]

    def misfit(trial: np.ndarray) -> np.ndarray:
        gaps = (_features(model, latent, population.natural(trial)) - target) / _sizes(target)
        return np.append(np.clip(gaps, -1e6, 1e6), _STAYING * (trial - point))

    return least_squares(misfit, point, max_nfev=_MOST_STEPS, ftol=1e-4).x
