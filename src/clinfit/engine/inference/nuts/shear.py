"""Carrying the subjects' effects along as the population moves.

The whitening follows each subject's mode, but the bulk of a skewed subject moves otherwise. Each such gap is small.
Summed over hundreds of subjects, they hold the population to a fraction of its width.
"""

from collections.abc import Callable

import numpy as np

from clinfit.engine.inference.nuts.metric import Metric

_PROBE = 0.1  # in sds; long enough to pass over a kink, or a solver's noise
_LEAST_CURVATURE = 0.3  # of a subject, where a normal's is 1
_WORTH_CARRYING = 0.08  # the squared length that the effects move, as the population moves by one sd
_MOST_DIRECTIONS = 4


def sheared(
    metric: Metric, gradient: Callable[[np.ndarray], np.ndarray], positions: list[np.ndarray], entries: int
) -> Metric:
    """The metric with ridges that cancel the curvature between population and effects, averaged over `positions`.

    It must have no ridges yet, and only the population's coordinates under its dense part.
    """
    population, scales = len(metric.dense), metric.diagonal[len(metric.dense) :]
    moves = np.zeros((population + entries, len(metric.centre)))
    moves[:population, :population] = metric.dense.T
    # Subjects are independent, so one probe moves the same entry of them all.
    moves[population:, population:] = np.eye(entries).repeat(len(scales) // entries, axis=1) * scales
    changes = np.zeros_like(moves)
    for number, position in enumerate(positions):
        probe = _PROBE if number % 2 else -_PROBE
        change = (gradient(position) - [gradient(position + probe * move) for move in moves]) / probe
        changes += np.where(np.isfinite(change), change, 0)
    by_subject = (changes[:, population:] * scales / len(positions)).reshape(len(moves), entries, -1).T
    across, within = np.split(by_subject, [population], axis=2)
    curvatures, axes = np.linalg.eigh((within + within.swapaxes(1, 2)) / 2)
    shifts = -(axes / np.maximum(curvatures, _LEAST_CURVATURE)[:, None]) @ axes.swapaxes(1, 2) @ across
    directions, lengths, carried = np.linalg.svd(shifts.T.reshape(population, -1), full_matrices=False)
    count = min((lengths**2 > _WORTH_CARRYING).sum(), _MOST_DIRECTIONS)
    ridges, detectors = np.zeros((2, count, len(metric.centre)))
    ridges[:, population:] = lengths[:count, None] * carried[:count] * scales
    detectors[:, :population] = directions.T[:count] @ np.linalg.inv(metric.dense)
    return metric._replace(ridges=ridges, detectors=detectors)
