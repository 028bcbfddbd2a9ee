"""Where searches begin: at the guesses, and at points scattered about them."""

import numpy as np

from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.model.guesses.guesses import Guess, about_the_means
from clinfit.engine.model.parameters import Parameter, Role
from clinfit.records.records import row_error
from clinfit.support.errors import ClinfitError

_SPREADS = (1.3, 1.3, 0.6, 2.5, 1.3, 0.6, 4.0)  # of a log magnitude
_OTHER_SIGN = 0.25
_JITTER = 0.05  # parts equal guesses, such as ka and ke, where many formulas give 0/0


def scattered_starts(prepared: PreparedModel, count: int, rng: np.random.Generator, wide: bool = False) -> np.ndarray:
    """Starting points on the natural scale, one a row. The first is the guess itself.

    The rest come in mirrored pairs, so that of two rates each is the faster in some start. With `wide`, later pairs
    take turns at narrower and wider scatter.
    """
    free = prepared.model.free
    normals = np.repeat(rng.standard_normal((count // 2 + 1, len(free))), 2, axis=0)[1 : count + 1]
    normals[2::2] *= -1
    normals *= np.take(_SPREADS, (np.arange(count) - 1) // 2 * wide, mode="wrap")[:, None]
    normals[0] = _JITTER * np.sin(1 + 2 * np.arange(len(free)))
    columns = [_scattered(p, prepared.guesses[p], normals[:, i], rng) for i, p in enumerate(free)]
    return about_the_means(prepared.guesses, free, np.array(columns).reshape(len(free), count).T)


def _scattered(parameter: Parameter, guess: Guess, normals: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    if parameter.role in (Role.SD, Role.CORRELATION) or parameter.is_noise:
        return np.full(len(normals), guess.value)
    if parameter.role is Role.VALUE and parameter.link.is_for_chances:
        values = 1 / (1 + (1 / guess.value - 1) * np.exp(-normals))
    elif guess.is_magnitude and guess.value:
        values = guess.value * np.exp(normals)
        if parameter.bounds()[0] is None:
            values[1:] *= np.where(rng.random(len(values) - 1) < _OTHER_SIGN, -1, 1)
    else:
        values = guess.value + guess.unit * normals * (0.2 if parameter.role is Role.SLOPE and not guess.value else 1)
    if guess.prior_draws is not None:
        low, high = np.quantile(guess.prior_draws, [0.02, 0.98])
        by_rank = np.quantile(guess.prior_draws, 0.5 + 0.48 * np.tanh(0.6 * normals))
        values = np.where((values > low) & (values < high), values, by_rank)
    if parameter.start is not None:
        values[0] = parameter.start
    return values


def no_start_error(prepared: PreparedModel) -> ClinfitError:
    """The error for a model with no finite density at any start. It names the row that fails at the first."""
    model, start = prepared.model, scattered_starts(prepared, 1, np.random.default_rng(0))[0]
    values = ", ".join(
        f"{parameter.name} = {parameter.to_natural(value):.3g}"
        for parameter, value in zip(model.free, start, strict=True)
    )
    advice = f"The search began around {values}. Check the formula, or give `start` values or priors."
    [densities] = prepared.log_densities.at(start)
    curves = prepared.curves.at(start)
    for response, observed, curve in zip(model.responses, prepared.observations.by_response, curves, strict=True):
        for row in np.flatnonzero(observed.used & ~np.isfinite(densities))[:1]:
            what = f"its curve is {curve[row]:g}" if np.isfinite(curve[row]) else "its curve is not a number"
            return row_error(model.table, row, response.column, f"the model cannot give this value; {what}. {advice}")
    return ClinfitError(f"The model's density or its gradient is not finite at any start. {advice}")
