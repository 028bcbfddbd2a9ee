"""The simulated patients, who are the same under every regimen and every draw of the parameters."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri
from scipy.stats import qmc

from clinfit.engine.model.covariances import covariance_root
from clinfit.engine.model.model import Model
from clinfit.population.regimens.patients import Subgroup


class SimulatedCohort:
    """Each subgroup has `size` patients. Its k-th has the same effects as any other's, and one subject's covariates.

    They follow a scrambled Sobol sequence, so each run of a few hundred already spreads evenly over the population.
    """

    def __init__(self, model: Model, groups: Sequence[Subgroup], size: int, seed: int) -> None:
        self._model, self.size = model, size
        sobol = qmc.Sobol(1 + len(model.effects), seed=np.random.default_rng(seed))
        points = sobol.random_base2((size - 1).bit_length())[:size]
        self._normals = ndtri(np.maximum(points[:, 1:], 1e-12))
        chosen = np.array([group.patients[(points[:, 0] * len(group.patients)).astype(int)] for group in groups])
        self.subjects, places = np.unique(chosen, return_inverse=True)  # the rows of covariates that are used
        self.subject_of = places.reshape(chosen.shape)  # by subgroup and patient, a place in `subjects`

    def effects(self, parameters: np.ndarray, some: slice) -> tuple[np.ndarray, np.ndarray]:
        """Some patients' effects under each row of `parameters`, and where in such a row each patient's lie."""
        normals = self._normals[some]
        effects = normals @ covariance_root(self._model, self._model.blocks, parameters).swapaxes(-1, -2)
        return effects.reshape(len(parameters), normals.size), np.arange(normals.size).reshape(normals.shape)
