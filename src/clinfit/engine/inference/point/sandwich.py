"""The sandwich covariance, which holds where the likelihood is wrong, provided that the subjects are independent."""

import numpy as np

from clinfit.engine.inference.point.log_likelihood import LogLikelihood
from clinfit.engine.inference.point.uncertainty import basis_of


def sandwich(
    log_likelihood: LogLikelihood, peak: np.ndarray, covariance: np.ndarray, by_scores_alone: bool = False
) -> tuple[np.ndarray, int]:
    """The covariance on either side of the subjects' summed squared scores, and the number of those subjects.

    With `by_scores_alone`, that sum stands for the Hessian too, which leaves its inverse.
    """
    basis = basis_of(covariance)
    log_likelihood.afresh(peak)
    scores = log_likelihood.scores(peak, basis)
    squares = (
        np.linalg.pinv(scores / log_likelihood.case_weights() @ scores.T) if by_scores_alone else scores @ scores.T
    )
    return basis @ squares @ basis.T, int(scores.any(axis=0).sum())
