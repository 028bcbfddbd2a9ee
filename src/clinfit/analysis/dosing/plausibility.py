"""Whether a patient's levels could have come from the population, and whether one curve passes near them all."""

from typing import Any

import numpy as np

from clinfit.analysis.curves import chunks, row_quantiles
from clinfit.analysis.dosing.updating import Draws
from clinfit.graph import Node
from clinfit.graph.functions import exp, select
from clinfit.model.laws import log_between
from clinfit.model.layout import RowPass
from clinfit.model.pointwise import Pointwise
from clinfit.model.problem import Problem
from clinfit.text import number

_FALSE_ALARMS = 1e-3  # the chance that either check doubts a patient who does come from the model
_RARE = 0.001
# Noise in proportion to the curve cannot rule out a level near 0, so one this far under all curves is doubted too.
_FAR_BELOW, _UNLIKELY = 10, 0.05


class Levels:
    """Each level beside what the population, and then the patient's own posterior, predicts for it."""

    def __init__(self, problem: Problem, before: Draws, after: Draws, level: tuple[float, float]) -> None:
        model, self.problem = problem.model, problem
        self._pointwise = Pointwise(problem.layout, self._nodes)
        self._responses, self._rows = np.nonzero([observed.used for observed in problem.observations.by_response])
        (curves, prior_tails), (own_curves, own_tails) = self._predict(before), self._predict(after)
        rare, lower, median, upper = row_quantiles([_RARE, level[0], 0.5, level[1]], curves)[:4]
        own = row_quantiles([0.5], own_curves)[0]
        times, least = model.table.times("TIME"), _FALSE_ALARMS / (2 * len(self._rows))
        self.rows: list[dict[str, Any]] = []
        self.doubts: list[str] = []
        for i, (response, row) in enumerate(zip(self._responses, self._rows, strict=True)):
            observed = problem.observations.by_response[response]
            value, side = float(observed.measured[row]), int(observed.side[row])
            is_tiny = side >= 0 and value * _FAR_BELOW < rare[i] and prior_tails[i] < _UNLIKELY
            is_far, is_missed = is_tiny or not prior_tails[i] >= least, not own_tails[i] >= least
            self.rows.append(
                {
                    "response": model.responses[response].column
                    if len(model.responses) == 1
                    else model.responses[response].label,
                    "row": int(model.table.row_numbers[row]),
                    "time": float(times[row]),
                    "observed": value,
                    "censored": side,
                    "population": {"median": float(median[i]), "lower": float(lower[i]), "upper": float(upper[i])},
                    "fitted": float(own[i]),
                    "tail_probability": float(prior_tails[i]),
                    "plausible": not (is_far or is_missed),
                }
            )
            where = f"The level of {'<' * (side > 0)}{'>' * (side < 0)}{value:g} at time {times[row]:g} ({model.table.row_name(row)})"
            if is_far:
                self.doubts.append(
                    f"{where} is far from anything the population predicts, {number(lower[i])} to {number(upper[i])}."
                )
            elif is_missed:
                self.doubts.append(
                    f"{where} does not agree with the patient's others, which put it near {number(own[i])}."
                )

    def _nodes(self, rows: RowPass) -> list[Node]:
        """For each response: its curve, and the chances of a level at most and at least the one seen."""
        nodes = []
        for response, term in zip(self.problem.model.responses, self.problem.likelihood.terms, strict=True):
            ends = [select(term.is_censored, end, term.value) for end in (term.low, term.high)]
            curve, low, high = rows.values([response.curve, *ends])
            distribution = term.law.mapped(rows.values).distribution
            at_least = log_between(distribution, low - distribution.is_discrete, None)
            nodes += [node + rows.fault for node in (curve, exp(log_between(distribution, None, high)), exp(at_least))]
        return nodes

    def _predict(self, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
        """The curves by level and draw, and each level's smaller tail probability."""
        places = 3 * self._responses + np.arange(3)[:, None]
        values = np.concatenate(
            [
                self._pointwise.over(draws.parameters[some], draws.effects[some])[:, places, self._rows]
                for some in chunks(len(draws.parameters), len(self.problem.model.table))
            ]
        )
        return values[:, 0].T.copy(), np.nan_to_num(values[:, 1:]).mean(axis=0).min(axis=0)
