"""Each subject's best mode, from starts that depend on the population's parameters and on nothing else.

A subject whose curve can be explained in two ways has two modes. A search that begins where the last one ended stays
in whichever it met first, so its answer depends on its history.

Where a subject's lag passes a sample, its information jumps. Each smooth piece between such kinks has a mode of its
own, at one of its ends if not inside, and the best of these is a continuous function of the parameters.
"""

from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

from clinfit.engine.density.subjects import ModeSearch

_FIRST_STARTS, _ALL_STARTS = 7, 33  # the rest run only if the first show that some subject has several modes
_SPREAD = 1.7  # of the starts, in sds of the effects
_TOLERANCE, _ACROSS_KINKS = 1e-5, 1e-2
_MOST_CROSSINGS = 4
_TIE_BREAK = 1e-3  # in log-likelihood
_APART = 0.05  # the squared distance between distinct modes, in the subject's own standard errors
_WITHIN_REACH = 10.0  # in log-likelihood, below a subject's best


@dataclass
class BestModes:
    """Effects by entry and lane. `losses` says how much worse each runner-up is, and is infinite if there is none."""

    best: np.ndarray
    runners_up: np.ndarray
    losses: np.ndarray

    @property
    def has_rivals(self) -> bool:
        return bool((self.losses < _WITHIN_REACH).any())


class _End(NamedTuple):
    """Where one search ended. The lanes are the last axis."""

    heights: np.ndarray
    modes: np.ndarray
    information: np.ndarray
    pieces: np.ndarray


@cache
def _standard_starts(count: int) -> np.ndarray:
    """Zero and then mirrored pairs, which are the same in every fit."""
    normals = np.random.default_rng(0).standard_normal((_ALL_STARTS // 2, count))
    return np.vstack([np.zeros(count), _SPREAD * np.stack([normals, -normals], axis=1).reshape(-1, count)])


def best_modes(search: ModeSearch, point: np.ndarray) -> BestModes:
    """The best and the next best modes.

    They are ranked by Laplace's approximation, so that it has no jump where two change places. With the observed
    curvature they are ranked by their density, since the approximation is infinite for a mode that is about to vanish.
    """
    root = np.nan_to_num(search.subjects.covariance_root(point), posinf=0, neginf=0)
    starts = _starts(root)
    ends = [_end_from(search, point, start, root) for start in starts[:_FIRST_STARTS]]
    found = _ranked(search, ends, root)
    if found.has_rivals or not np.isfinite([end.heights for end in ends]).any(axis=0).all():
        ends += [_end_from(search, point, start, root) for start in starts[_FIRST_STARTS:]]
    elif not search.subjects.delays:
        return found
    return _ranked(search, _with_neighbours(search, point, ends, root), root)


def better_modes(search: ModeSearch, point: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A quick look for modes that are better than the known ones."""
    root = np.nan_to_num(search.subjects.covariance_root(point), posinf=0, neginf=0)
    ends = [_end_from(search, point, start, root) for start in (known, *_starts(root)[:_FIRST_STARTS])]
    return _ranked(search, _with_neighbours(search, point, ends, root), root).best


def _starts(root: np.ndarray) -> np.ndarray:
    return (_standard_starts(len(root)) @ root.T)[:, :, None]


def _end_from(
    search: ModeSearch, point: np.ndarray, start: np.ndarray, root: np.ndarray, pieces: np.ndarray | None = None
) -> _End:
    """The end of a search within these pieces, or else within those that a free search comes to."""
    search.start[:] = start
    if search.subjects.delays:
        if pieces is None:
            search.confine(None)
            search.run(point, _ACROSS_KINKS)
            search.start[:], pieces = search.modes, search.pieces()
        search.confine(pieces)
    search.run(point, _TOLERANCE)
    heights, information = search.laplace.copy(), search.reference[: search.coordinates.linear_fields[0]].copy()
    if search.subjects.exact_curvature:  # the two sides of a kink have one density, and then the approximation decides
        heights += (1 - _TIE_BREAK) * _log_sharpness(information.T[:, search.coordinates.information_fields], root)
    return _End(np.where(np.isfinite(heights), heights, -np.inf), search.modes.copy(), information, search.pieces())


def _with_neighbours(search: ModeSearch, point: np.ndarray, ends: list[_End], root: np.ndarray) -> list[_End]:
    """The ends, and those in the pieces on either side of each subject's best, for as long as they are better."""
    count, lanes = len(search.subjects.delays), np.arange(len(search.laplace))
    for _ in range(_MOST_CROSSINGS if count else 0):
        heights, modes, _, pieces = (np.array(part) for part in zip(*ends, strict=True))
        best = heights.argmax(axis=0)
        beside = [
            _end_from(search, point, modes[best, :, lanes].T, root, pieces[best, :, lanes].T + side * axis[:, None])
            for axis, side in product(np.eye(count, dtype=int), (-1, 1))
        ]
        ends = ends + beside
        if not any((end.heights > heights.max(axis=0) + _TIE_BREAK).any() for end in beside):
            break
    return ends


def _ranked(search: ModeSearch, ends: list[_End], root: np.ndarray) -> BestModes:
    heights, modes, information, pieces = (np.array(part) for part in zip(*ends, strict=True))
    highest, lanes = heights.argmax(axis=0), np.arange(heights.shape[1])
    gaps = modes - modes[highest, :, lanes].T
    matrices = information[highest, :, lanes][:, search.coordinates.information_fields]
    with np.errstate(all="ignore"):
        distances = ((np.linalg.pinv(root) @ gaps) ** 2).sum(axis=1)
        distances += np.abs(((gaps.transpose(2, 0, 1) @ matrices) * gaps.transpose(2, 0, 1)).sum(axis=2)).T
        is_apart = (distances > _APART) | (heights == -np.inf)
        others = np.where(is_apart, heights, -np.inf)
        losses = np.nan_to_num(heights.max(axis=0) - others.max(axis=0), nan=np.inf, posinf=np.inf)
    # The first start that reached the best mode stands for it, so an effect without data stays at exactly 0.
    is_elsewhere = is_apart | (pieces != pieces[highest, :, lanes].T).any(axis=1)
    best = np.nan_to_num(modes[is_elsewhere.argmin(axis=0), :, lanes].T)
    return BestModes(best, np.where(np.isfinite(losses), modes[others.argmax(axis=0), :, lanes].T, best), losses)


@np.errstate(all="ignore")
def _log_sharpness(information: np.ndarray, root: np.ndarray) -> np.ndarray:
    """What Laplace's approximation takes from the log density at a mode, up to a constant."""
    return 0.5 * np.linalg.slogdet(np.eye(len(root)) + root.T @ information @ root)[1]
