"""Where the subjects' modes are likely to be at a nearby point, so that their searches there are short."""

from dataclasses import dataclass, replace

import numpy as np

_MOST_DRIFT = 0.5  # of an effect, on the word of a straight line
_STRAIGHT = 0.2  # a second difference, as a share of the first


@dataclass
class FollowedModes:
    """The subjects' modes at a point and, if they are known, their derivatives by lane, effect and coordinate."""

    point: np.ndarray
    modes: np.ndarray
    drifts: np.ndarray | None = None

    def modes_at(self, point: np.ndarray) -> np.ndarray:
        if self.drifts is None:
            return self.modes
        return self.modes + np.clip(self.drifts @ (point - self.point), -_MOST_DRIFT, _MOST_DRIFT).T

    def with_drifts(self, moves: np.ndarray, ends: np.ndarray) -> "FollowedModes":
        """The same modes, with derivatives from `ends`: the modes after each move and after its opposite.

        A subject gets none if it jumped to another mode, or if its search failed.
        """
        if not len(moves) or not np.isfinite(moves).all():
            return replace(self, drifts=None)
        changes, bends = (ends[:, 0] - ends[:, 1]) / 2, ends.mean(axis=1) - self.modes
        is_straight = np.abs(bends).max(axis=(0, 1)) < _STRAIGHT * np.abs(changes).max(axis=(0, 1))
        return replace(self, drifts=np.where(is_straight, changes, 0).T @ np.linalg.pinv(moves.T))
