"""Each subject's gradient of Laplace's approximation: exact, or by differences where compiling would take longer."""

import threading

import numpy as np

from clinfit.engine.density.subjects import ModeSearch, SubjectEffects

# Work is counted in turns of the loop over rows. A larger model's turn and its compiling both take longer.
_WORK_OF_COMPILING = 2e6
_PASSES_A_DIFFERENCE = 14
_GRADIENTS_A_CLIMB = 15

_AT_A_KINK = 1e-4  # a squared slope that is left at a mode, in the subject's own standard errors
_LEAST_BEND = 1e-6
_ABSURD = 1e9  # a derivative, beside which that bend would be lost in rounding

_compiling = threading.Lock()


def exact_scores_pay(subjects: SubjectEffects, climbs: int) -> bool:
    """Whether so many climbs and a Hessian take longer by differences than the exact gradient takes to compile."""
    count = subjects.coordinates.population
    gradients = climbs * _GRADIENTS_A_CLIMB + count / 2
    return gradients * count * _PASSES_A_DIFFERENCE * subjects.turns_a_pass > _WORK_OF_COMPILING


class ExactScores:
    """The derivatives at the modes that a search has just found."""

    def __init__(self, search: ModeSearch) -> None:
        with _compiling:
            kernel = search.subjects.derivatives_kernel
        self._call = kernel.bind(**{name: search.arrays[name] for name in ("position", "reference", "modes")})
        self._count, lanes = search.modes.shape
        self._fields = self._call.arrays["derivatives"].reshape(self._count, -1, lanes).transpose(2, 0, 1)

    def __call__(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The scores by coordinate and lane, and the modes' derivatives by lane, effect and coordinate.

        A mode moves so that its slopes stay 0. One that sits at a kink has no such rule, and then there is no answer.
        """
        self._call()
        count, slopes = self._count, self._fields[:, :, 0]
        if not np.abs(self._fields).max() < _ABSURD or (slopes**2).sum(axis=1).max() > _AT_A_KINK:
            return None
        directions = self._fields[:, :, 1 : 1 + count].swapaxes(1, 2)
        shares, of_slopes = np.split(self._fields[:, :, 1 + count :], 2, axis=2)
        bends = _LEAST_BEND * np.eye(count) - of_slopes[:, :, :count] @ directions
        drifts = directions @ (np.linalg.inv(bends) @ of_slopes[:, :, count:])
        partials = shares.sum(axis=1)
        return (partials[:, count:] + (partials[:, None, :count] @ drifts)[:, 0]).T, drifts
