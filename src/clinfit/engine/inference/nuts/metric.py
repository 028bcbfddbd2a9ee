"""The linear map from the sampler's coordinates q, in which the target is nearly a standard normal, to its position."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

_PRIOR_DRAWS = 10  # the weight that the metric so far keeps against new draws
_KRYLOV_DEPTH, _KRYLOV_WIDTH = 5, 24
_MOST_RIDGES = 24
_WORTH_CORRECTING = 3.0  # a curvature this many times above or below 1
_MOST_STRETCH = 1e3


class Metric(NamedTuple):
    """position = centre + (I + ridges' detectors) A q, with A `dense` for the first coordinates, then `diagonal`."""

    centre: np.ndarray
    dense: np.ndarray
    diagonal: np.ndarray  # as long as `centre`; the entries that `dense` covers are not used
    ridges: np.ndarray  # one a row
    detectors: np.ndarray


def at_mode(centre: np.ndarray, covariance: np.ndarray) -> Metric:
    none = np.zeros((0, len(centre)))
    return Metric(centre, np.linalg.cholesky(covariance), np.ones(len(centre)), none, none)


def _blockwise(dense: np.ndarray, diagonal: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return np.concatenate([vectors[..., : len(dense)] @ dense.T, (diagonal * vectors)[..., len(dense) :]], axis=-1)


def position_of(metric: Metric, q: np.ndarray) -> np.ndarray:
    moved = _blockwise(metric.dense, metric.diagonal, q)
    return metric.centre + moved + (moved @ metric.detectors.T) @ metric.ridges


def coordinates_of(metric: Metric, moves: np.ndarray) -> np.ndarray:
    """The changes in q that move the position by `moves`."""
    coupling = np.eye(len(metric.ridges)) + metric.detectors @ metric.ridges.T
    plain = moves - np.linalg.solve(coupling, metric.detectors @ moves.T).T @ metric.ridges
    return _blockwise(np.linalg.inv(metric.dense), 1 / metric.diagonal, plain)


def with_ridges(metric: Metric, gradient: Callable[[np.ndarray], np.ndarray], population: int) -> Metric:
    """Stretch the few long directions that run through many coordinates at once.

    An intercept can rise while all the effects of a crossed group fall, which no diagonal metric can follow. Such
    directions are the extreme eigenvectors of the curvature, which Lanczos's method finds from the population's axes.
    """
    size, at_centre = len(metric.centre), gradient(metric.centre)

    def bend(q: np.ndarray, step: float = 1e-4) -> np.ndarray:
        change = np.nan_to_num(at_centre - gradient(position_of(metric, step * q))) / step
        return _blockwise(metric.dense.T, metric.diagonal, change)

    block = np.zeros((min(population, _KRYLOV_WIDTH), size))
    block[:, :population] = np.eye(population)[: len(block)]
    basis, bent = np.zeros((2, 0, size))
    for _ in range(_KRYLOV_DEPTH):
        for _ in range(2):  # once leaves rounding errors that later rounds magnify
            block = block - (block @ basis.T) @ basis
        _, lengths, directions = np.linalg.svd(block, full_matrices=False)
        block = np.reshape([bend(q) for q in directions[lengths > 1e-3]], (-1, size))
        basis, bent = np.vstack([basis, directions[lengths > 1e-3]]), np.vstack([bent, block])
    curvatures, vectors = np.linalg.eigh((basis @ bent.T + bent @ basis.T) / 2)
    misfit = np.abs(np.log(np.where(curvatures > 0, curvatures, 1)))
    chosen = [i for i in np.argsort(-misfit)[:_MOST_RIDGES] if misfit[i] > np.log(_WORTH_CORRECTING)]
    directions, stretches = vectors[:, chosen].T @ basis, np.minimum(curvatures[chosen] ** -0.5, _MOST_STRETCH)
    ridges = _blockwise(metric.dense, metric.diagonal, (stretches[:, None] - 1) * directions)
    detectors = _blockwise(np.linalg.inv(metric.dense).T, 1 / metric.diagonal, directions)
    return metric._replace(ridges=np.ascontiguousarray(ridges), detectors=np.ascontiguousarray(detectors))


def adapted(
    metric: Metric, q: np.ndarray, force: np.ndarray, moments: np.ndarray, states: np.ndarray
) -> tuple[Metric, np.ndarray]:
    """The metric fitted to draws and gradients together, which is exact for a normal target, and `states` under it.

    `q` and `force` hold the dense coordinates by draw; `moments` the means of q, q^2 and the squared force.
    """
    (count, leading), (mean, square, squared_force) = q.shape, moments
    scales = (((square - mean**2) * count + _PRIOR_DRAWS) / (squared_force * count + _PRIOR_DRAWS)) ** 0.25
    stretch = np.diag(scales[:leading])
    if count > 2 * leading:
        root = _power(_second_moment(q - q.mean(axis=0)), 0.5)
        stretch = _power(root @ _power(root @ _second_moment(force) @ root, -0.5) @ root, 0.5)
    return _stretched(metric, mean, stretch, scales, states)


def conditioned(
    metric: Metric, q: np.ndarray, force: np.ndarray, moments: np.ndarray, states: np.ndarray
) -> tuple[Metric, np.ndarray]:
    """Like `adapted`, for coordinates that move while others are held. Only gradients tell how wide they then are."""
    (count, leading), (mean, _, squared_force) = q.shape, moments
    scales = ((count + _PRIOR_DRAWS) / (squared_force * count + _PRIOR_DRAWS)) ** 0.5
    stretch = _power(_second_moment(force), -0.5) if count > 2 * leading else np.diag(scales[:leading])
    return _stretched(metric, mean, stretch, scales, states)


def _stretched(
    metric: Metric, mean: np.ndarray, stretch: np.ndarray, scales: np.ndarray, states: np.ndarray
) -> tuple[Metric, np.ndarray]:
    if not (np.isfinite(stretch).all() and np.isfinite(scales).all()):
        return metric, states
    fitted = metric._replace(
        centre=position_of(metric, mean), dense=metric.dense @ stretch, diagonal=metric.diagonal * scales
    )
    return fitted, _blockwise(np.linalg.inv(stretch), 1 / scales, states - mean)


def _second_moment(vectors: np.ndarray) -> np.ndarray:
    matrix = vectors.T @ vectors / len(vectors)
    return matrix + np.diag(np.diag(matrix) * 0.1 / len(vectors) + 1e-12)


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    """A power of a symmetric positive definite matrix."""
    values, vectors = np.linalg.eigh(np.nan_to_num(matrix))
    return (vectors * np.maximum(values, 1e-14 * values.max(initial=0)) ** exponent) @ vectors.T
