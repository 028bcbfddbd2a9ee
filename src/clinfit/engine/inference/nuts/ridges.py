"""Ridges that join a posterior's modes, as one can join both sides of a flip-flop."""

import numpy as np

from clinfit.engine.inference.marginal import Climber
from clinfit.engine.inference.modes import Mode
from clinfit.engine.inference.twins import absorption_place

_STATIONS = 5  # the last is the other mode
_MOST_RIVALS, _MOST_PROFILES = 2, 3
_NEGLIGIBLE = 12.0  # in log mass
_DEEPEST_SADDLE = 3.0  # in log density, below the lower mode
_FAR, _FAR_IF_HEAVY = 12.0, 4.0  # in the first mode's sds of some coordinate
_HEAVY = 3.0  # in log mass
_SHOULDER = 4.0  # the most that one has fallen at _FAR_IF_HEAVY, where a normal has fallen by 8

Normal = tuple[np.ndarray, np.ndarray]  # its mean and covariance


def has_long_ridge(modes: list[Mode]) -> bool:
    """Whether a ridge leads so far from the first mode that moves of its size might never reach the other end."""
    mode, sds = modes[0], np.sqrt(_variances(modes[0]))

    def is_far(rival: Mode) -> bool:
        far = _FAR_IF_HEAVY if rival.log_mass > mode.log_mass - _HEAVY else _FAR
        return bool((np.abs(rival.point - mode.point) > far * sds).any())

    return any(_along_ridge(mode, rival) for rival in filter(is_far, _rivals(modes))) or bool(_along_shoulder(mode))


def ridge_normals(modes: list[Mode]) -> list[Normal]:
    """Normals that line the ridges from the first mode to the others."""
    normals = [normal for rival in _rivals(modes) for normal in _along_ridge(modes[0], rival)]
    return normals or _along_shoulder(modes[0])


def _rivals(modes: list[Mode]) -> list[Mode]:
    return [mode for mode in modes[1:] if mode.log_mass > modes[0].log_mass - _NEGLIGIBLE][:_MOST_RIVALS]


def _variances(mode: Mode) -> np.ndarray:
    return np.linalg.inv(mode.curvature).diagonal()


def _along_ridge(mode: Mode, rival: Mode) -> list[Normal]:
    """Profile the coordinates that best tell the two apart. A bent ridge can look like a valley along one of them."""
    contrasts = (rival.point - mode.point) ** 2 / np.maximum(_variances(mode), _variances(rival))
    telling = [int(place) for place in np.argsort(-contrasts)[:_MOST_PROFILES] if contrasts[place] > 1]
    return next(filter(None, (_profile(mode, rival, held) for held in telling)), [])


def _profile(mode: Mode, rival: Mode, held: int) -> list[Normal]:
    """The normals at even steps of one coordinate, or none if they meet a valley."""
    stride = (rival.point[held] - mode.point[held]) / _STATIONS
    climber, point, normals = Climber(mode.climber.marginal, like=mode.climber), mode.point, []
    for left in range(_STATIONS, 0, -1):
        point, height, _ = climber.climb(point + (rival.point - point) / left, np.zeros(2, dtype=np.int64), [held])
        if not height > min(mode.height, rival.height) - _DEEPEST_SADDLE:
            return []
        normals.append(_normal_at(climber, point, held, stride))
    return normals


def _along_shoulder(mode: Mode) -> list[Normal]:
    """The normals towards a slower absorption, if the density stays high there.

    Where the two rates are near each other, the flip-flop's far side can hold much mass and yet have no top to find.
    """
    if (held := absorption_place(mode.climber.marginal.model)) is None:
        return []
    covariance, climber = np.linalg.inv(mode.curvature), Climber(mode.climber.marginal, like=mode.climber)
    one_sd, point, normals = covariance[held] / np.sqrt(covariance[held, held]), mode.point, []
    for sds in (_FAR_IF_HEAVY, *[_FAR_IF_HEAVY / 2] * (_STATIONS - 1)):
        point, height, _ = climber.climb(point - sds * one_sd, np.zeros(2, dtype=np.int64), [held])
        if not height > mode.height - _SHOULDER:
            break
        normals.append(_normal_at(climber, point, held, _FAR_IF_HEAVY / 2 * one_sd[held]))
    return normals


def _normal_at(climber: Climber, point: np.ndarray, held: int, stride: float) -> Normal:
    curvature = climber.curvature(point, len(point))
    curvature[held, held] += (2 / stride) ** 2
    return point, np.linalg.inv(curvature)
