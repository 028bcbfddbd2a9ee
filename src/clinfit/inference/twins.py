"""Solutions that are one curve, such as those with ka and ke swapped, and the rule that chooses among them."""

import re

import numpy as np

from clinfit.graph import Node, substitute, symbols_in
from clinfit.model.model import Model
from clinfit.model.parameters import Role
from clinfit.model.population import at_parameters
from clinfit.model.problem import Problem

_NAMED_LIKE_ABSORPTION = re.compile(r"(l|log|tv)?_?k_?(a|abs|01)", re.IGNORECASE)


def is_same_curve(problem: Problem, first: np.ndarray, second: np.ndarray) -> bool:
    """Group effects fall differently on twins, which moves their typical curves a little apart."""
    tolerance = 0.1 if problem.model.groupings else 0.02
    curves = problem.curves.over(np.array([first, second]))
    used = [observed.used for observed in problem.observations.by_response]
    pairs = zip(curves[0], curves[1], used, strict=True)
    return all(np.linalg.norm((a - b)[rows]) <= tolerance * np.linalg.norm(a[rows]) for a, b, rows in pairs)


def preferred(model: Model, solutions: np.ndarray) -> tuple[np.ndarray, str]:
    """Which solution each fit should take, and the rule that decided the first fit.

    `solutions` holds natural values by fit, solution and parameter, with NaN for those that are not candidates.
    """
    absorption = _absorption(model)
    rules = [f"the larger `{parameter.name}`" for parameter in model.free]
    if absorption is not None:
        rules.insert(0, "the faster absorption")
        solutions = np.concatenate([at_parameters([absorption], model, solutions), solutions], axis=-1)
    highest, lowest = np.fmax.reduce(solutions, axis=1), np.fmin.reduce(solutions, axis=1)
    deciding = (highest - lowest > 0.01 * np.fmax(np.abs(highest), np.abs(lowest))).argmax(axis=-1)
    values = solutions[np.arange(len(solutions)), :, deciding]
    return np.nan_to_num(values, nan=-np.inf).argmax(axis=1), rules[deciding[0]]


def _absorption(model: Model) -> Node | None:
    """The `ka` of `pk`, or else a parameter that is named like it."""
    values = {parameter.name: parameter.symbol for parameter in model.free if parameter.role is Role.VALUE}
    by_predictor = {p.symbol: values[p.name] for p in model.sketch.predictors if p.name in values}
    for call in model.sketch.pk_calls.values():
        for rate in substitute([call.arguments["ka"]] if "ka" in call.arguments else [], by_predictor):
            if (leaves := set(symbols_in([rate]))) and leaves <= set(values.values()):
                return rate
    return next((node for name, node in values.items() if _NAMED_LIKE_ABSORPTION.fullmatch(name)), None)
