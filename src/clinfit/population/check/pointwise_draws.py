"""Each observation's log-likelihood and predictive draws, for other programs to read."""

import numpy as np

from clinfit.population.check.loo import ObservationLikelihood
from clinfit.population.check.measurements import Measurements, log_jacobians
from clinfit.population.check.residuals import Replicates
from clinfit.population.fitted.curves import Draws
from clinfit.population.fitted.fitted import Fitted
from clinfit.population.fitted.parts import whole
from clinfit.population.fitted.storage import ObservationDraws
from clinfit.support.errors import ClinfitError

MOST_VALUES = 100_000_000  # draws times observations


def pointwise_draws(fitted: Fitted) -> list[ObservationDraws]:
    """Both are given the fitted effects. Densities are of the response's column, however it is transformed."""
    if not fitted.is_posterior:
        raise ClinfitError("Pointwise draws need a posterior, and this is a point fit. Fit with --method nuts.")
    data, shape = Measurements.of(fitted.prepared), fitted.parameters.shape[:2]
    if (size := shape[0] * shape[1] * len(data.cells)) > MOST_VALUES:
        raise ClinfitError(
            f"Draws times observations are {size:,} here, and a file holds at most {MOST_VALUES:,}. "
            "`check` gives leave-one-out without them."
        )
    draws = Draws(fitted, np.arange(shape[0] * shape[1]), np.arange(fitted.model.effect_count))
    likelihood = ObservationLikelihood(fitted, whole(fitted.model), None)
    densities = likelihood.at(data.cells, draws.chosen)[0].T + log_jacobians(fitted.prepared, data)
    simulated = np.full(densities.shape, np.nan)
    if (drawable := Measurements.to_check(fitted.prepared)) is not None:
        is_drawn = np.array([response.can_be_checked for response in fitted.model.responses])[data.cells.response]
        simulated[:, is_drawn] = np.concatenate(list(Replicates(drawable, draws, fitted.seed, None).by_replicate()))
    found = []
    for number, label in enumerate(data.labels):
        own = data.cells.response == number
        by_draw = (values[:, own].reshape(*shape, -1) for values in (densities, simulated))
        found.append(ObservationDraws(label, data.cells.row[own], data.value[own], *by_draw))
    return found
