"""Ridges that join a posterior's modes, as one can join both sides of a flip-flop."""

import numpy as np

from clinfit.engine.inference.marginal import Climber
from clinfit.engine.inference.modes import Mode

_STATIONS = 5  # the last is the other mode
_MOST_RIVALS = 2
_NEGLIGIBLE = 12.0  # in log mass
_DEEPEST_SADDLE = 3.0  # in log density, below the lower mode

Normal = tuple[np.ndarray, np.ndarray]  # its mean and covariance


def ridge_normals(modes: list[Mode], within: float = _NEGLIGIBLE) -> list[Normal]:
    """Normals that line the ridges from the first mode to others `within` its log mass."""
    rivals = [mode for mode in modes[1:] if mode.log_mass > modes[0].log_mass - within]
    return [normal for rival in rivals[:_MOST_RIVALS] for normal in _along_ridge(modes[0], rival)]


def _along_ridge(mode: Mode, rival: Mode) -> list[Normal]:
    """Profile the coordinate that best tells the two apart. There are none if a valley lies between them."""
    variances = np.maximum(*(np.linalg.inv(each.curvature).diagonal() for each in (mode, rival)))
    stride = (rival.point - mode.point) / _STATIONS
    held = int((stride**2 / variances).argmax())
    climber, point, normals = Climber(mode.climber.marginal, like=mode.climber), mode.point, []
    for left in range(_STATIONS, 0, -1):
        point, height, _ = climber.climb(point + (rival.point - point) / left, np.zeros(2, dtype=np.int64), [held])
        if not height > min(mode.height, rival.height) - _DEEPEST_SADDLE:
            return []
        curvature = climber.curvature(point, len(point))
        curvature[held, held] += (2 / stride[held]) ** 2
        normals.append((point, np.linalg.inv(curvature)))
    return normals
