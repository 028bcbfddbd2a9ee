"""The whole log-likelihood of a model without group effects, from the kernel that least squares climbs by."""

import math

import numpy as np

from clinfit.engine.inference.least_squares.scoring import Scorer, Scoring
from clinfit.engine.inference.point.log_likelihood import WithGradient


class DirectLikelihood(WithGradient):
    """Takes a point for each of the scoring's fits, or a plain point if there is one. `weights` count each subject."""

    def __init__(self, scoring: Scoring, weights: np.ndarray | None = None) -> None:
        self.prepared, self.population, self.scoring = scoring.prepared, scoring.population, scoring
        self._scorer = Scorer(scoring, weights)
        self.step = 0.03 if scoring.prepared.model.has_solver else 1e-4
        self._sizes = scoring.observations_by_subject[scoring.layout.lanes.order]
        self.counts = np.bincount(scoring.fit_of_lane, self._sizes * self._scorer.scores.weights)

    def fields(self, point: np.ndarray) -> np.ndarray:
        """The kernel's sums, by fit."""
        return self._scorer.at(np.atleast_2d(point)[:, self.scoring.searched])

    def _completed(self, fields: np.ndarray, counts: np.ndarray, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log-likelihood and its gradient. The kernel takes a common scale as 1."""
        scoring, heights = self.scoring, fields[:, 0]
        gradient = np.zeros((len(fields), point.shape[-1]))
        gradient[:, scoring.searched] = fields[:, 1 : 1 + len(scoring.searched)]
        if scoring.scale is not None:
            place = self.prepared.model.free.index(scoring.scale)
            variance = np.atleast_1d(scoring.scale_at_zero * np.exp(point[..., place])) ** 2
            gradient /= variance[:, None]
            gradient[:, place] = -2 * heights / variance - counts
            heights = heights / variance - counts * np.log(2 * math.pi * variance) / 2 - fields[:, -1]
        return np.where(np.isfinite(heights), heights, -np.inf), gradient

    def __call__(self, point: np.ndarray) -> np.ndarray:
        return self._completed(self.fields(point), self.counts, point)[0].reshape(point.shape[:-1])

    def gradient(self, point: np.ndarray) -> np.ndarray:
        return self._completed(self.fields(point), self.counts, point)[1].reshape(point.shape)

    def scores(self, point: np.ndarray, basis: np.ndarray) -> np.ndarray:
        self.fields(point)
        return (self._completed(self._scorer.scores.by_subject.T, self._sizes, point)[1] @ basis).T

    def case_weights(self) -> np.ndarray | float:
        """Each row's weight, where every row is a subject of its own."""
        layout = self.scoring.layout
        if layout.lanes.count < len(layout.subject_of_row):
            return 1.0
        responses = np.sum([observed.used for observed in self.prepared.observations.by_response], axis=0)
        responses = np.bincount(layout.subject_of_row, responses)[layout.lanes.order]
        return np.where(responses > 0, self._sizes / np.maximum(responses, 1), 1)
