"""Whether a patient's levels could have come from the population, and whether one curve passes near them all."""

from dataclasses import dataclass

import numpy as np

from clinfit.engine.density.layout import RowPass
from clinfit.engine.density.pointwise import Pointwise
from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.model.families.laws import log_between
from clinfit.engine.model.responses import response_name
from clinfit.graph import Node
from clinfit.graph.functions import exp, select
from clinfit.population.dose.history import written_time
from clinfit.population.fitted.curves import chunks, row_quantiles
from clinfit.population.fitted.updating import PatientDraws
from clinfit.support.text import number

_FALSE_ALARMS = 1e-3  # the chance that either check doubts a patient who does come from the model
_RARE = 0.001  # the quantile of the population's curves that counts as the lowest
# Noise in proportion to the curve cannot rule out a level near 0, so one this far under all curves is doubted too.
_FAR_BELOW, _UNLIKELY = 10, 0.05


@dataclass(frozen=True)
class PredictedRange:
    median: float
    lower: float
    upper: float


@dataclass(frozen=True)
class MeasuredLevel:
    response: str
    row: int
    time: float
    written_time: str | None
    observed: float
    censored: int  # 1 below a limit, -1 above one
    fitted: float
    population: PredictedRange
    tail_probability: float
    plausible: bool

    @property
    def text(self) -> str:
        return {1: "<", 0: "", -1: ">"}[self.censored] + f"{self.observed:g}"


class LevelCheck:
    """Each level beside what the population predicts for it, and what the patient's other levels do."""

    def __init__(
        self, prepared: PreparedModel, before: PatientDraws, after: PatientDraws, ends: tuple[float, float]
    ) -> None:
        self.prepared = prepared
        self._pointwise = Pointwise(prepared.layout, self._nodes)
        self._responses, self._rows = np.nonzero([observed.used for observed in prepared.observations.by_response])
        curves, tails, _ = self._predict(before)
        rare, lower, median, upper, _ = row_quantiles([_RARE, ends[0], 0.5, ends[1]], curves).tolist()
        in_population = tails.mean(axis=2).min(axis=0).tolist()
        curves, tails, log_densities = self._predict(after)
        fitted = row_quantiles([0.5], curves)[0].tolist()
        without_itself = np.exp(log_densities.min(axis=1, keepdims=True) - log_densities)
        given_others = ((tails * without_itself).sum(axis=2) / without_itself.sum(axis=1)).min(axis=0)
        least = _FALSE_ALARMS / (4 * len(self._rows))
        self.levels: list[MeasuredLevel] = []
        table, times, far, astray = prepared.model.table, prepared.model.table.times("TIME"), [], []
        for i, (response, row) in enumerate(zip(self._responses.tolist(), self._rows, strict=True)):
            observed = prepared.observations.by_response[response]
            value, side = float(observed.measured[row]), int(observed.side[row])
            is_tiny = side >= 0 and value * _FAR_BELOW < rare[i] and in_population[i] < _UNLIKELY
            is_far, is_astray = is_tiny or in_population[i] < least, given_others[i] < least
            level = MeasuredLevel(
                response=response_name(prepared.model.responses[response]),
                row=int(table.row_numbers[row]),
                time=float(times[row]),
                written_time=written_time(table, int(row)),
                observed=value,
                censored=side,
                fitted=fitted[i],
                population=PredictedRange(median[i], lower[i], upper[i]),
                tail_probability=in_population[i],
                plausible=not (is_far or is_astray),
            )
            self.levels.append(level)
            opening = f"The level of {level.text} at time {level.time:g} ({table.row_name(row)})"
            if is_far:
                usual = f"{number(lower[i])} to {number(upper[i])}"
                far.append(f"{opening} is far from anything the population predicts, {usual}.")
            elif is_astray:
                astray.append(f"{opening} does not agree with the patient's others.")
        self.doubts = far + astray

    def _nodes(self, rows: RowPass) -> list[Node]:
        """For each response: its curve, the chances of a level at most and at least the one seen, and its density."""
        nodes = []
        for response, term in zip(self.prepared.model.responses, self.prepared.likelihood.terms, strict=True):
            ends = [select(term.is_censored, end, term.value) for end in (term.low, term.high)]
            curve, low, high = rows.values([response.curve, *ends])
            distribution = term.law.mapped(rows.values).distribution
            at_most = log_between(distribution, None, high)
            at_least = log_between(distribution, low - distribution.is_discrete, None)
            nodes += [node + rows.fault for node in (curve, exp(at_most), exp(at_least), term.log_density(rows))]
        return nodes

    def _predict(self, draws: PatientDraws) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The curves, the two tails and the log densities, each by level and draw."""
        places = 4 * self._responses + np.arange(4)[:, None]
        pieces = [
            self._pointwise.over(draws.parameters[some], draws.effects[some])[:, places, self._rows]
            for some in chunks(len(draws.parameters), len(self.prepared.model.table))
        ]
        values = np.moveaxis(np.concatenate(pieces), 0, -1)
        return values[0].copy(), np.nan_to_num(values[1:3]), values[3]
