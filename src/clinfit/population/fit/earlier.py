"""Starting a fit from an earlier one, wherever their names match."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.inference.estimation import effects_by_name
from clinfit.engine.inference.quantities import carried_over
from clinfit.engine.inference.settings import StartingEffects
from clinfit.engine.inference.summaries import PointSummary
from clinfit.engine.model.model import Model
from clinfit.engine.model.parameters import Parameter, Role
from clinfit.language import Coding
from clinfit.population.fitted.fitted import Fitted
from clinfit.support.errors import ClinfitError
from clinfit.support.messages import note
from clinfit.support.text import listed

_JUST_INSIDE = 1e-10  # as a share of the value


class Estimates(NamedTuple):
    """Estimates that no saved fit holds, as results print them, and the subjects' effects that go with them."""

    values: dict[str, float]
    effects: StartingEffects | None

    def given_to(self, prepared: PreparedModel) -> PreparedModel:
        values = _with_turned_correlations(prepared.model, self.values)
        known = [parameter for parameter in prepared.model.free if parameter.name in values]
        return with_starts(prepared, {p.name: float(p.to_held(values[p.name])) for p in known})


def coded_as(earlier: Fitted, own: Coding) -> Coding:
    """The coding with the earlier fit's reference levels and knots, which its coefficients take their meaning from."""
    theirs = earlier.recipe.coding
    return replace(
        own,
        levels={name: theirs.levels.get(name, levels) for name, levels in own.levels.items()},
        knots={name: theirs.knots.get(name, knots) for name, knots in own.knots.items()},
    )


def started_from(prepared: PreparedModel, earlier: Fitted, is_evaluation: bool) -> PreparedModel:
    """The model with the earlier fit's estimates and held values as its starts, in place of any `start` lines."""
    free, values = prepared.model.free, _values_for(prepared.model, earlier)
    if free and not any(parameter.name in values for parameter in free):
        raise ClinfitError(f"--from names a fit that has none of this model's parameters. It has {listed(values)}.")
    if is_evaluation:
        values |= {p.name: _off_its_bound(p, values[p.name]) for p in free if p.name in values}
    if outside := [p.name for p in free if p.name in values and not _is_inside(p, values[p.name])]:
        note(f"The earlier value of {listed(outside)} is on or beyond a bound here, so it is not used.")
    stuck = [] if is_evaluation else _stuck(earlier)
    values = {name: value for name, value in values.items() if name not in (*outside, *stuck)}
    return with_starts(prepared, values, is_evaluation)


def with_starts(prepared: PreparedModel, values: dict[str, float], is_evaluation: bool = False) -> PreparedModel:
    """`values` are as the model holds them. A slope or a correlation that they lack was 0 where they come from."""
    free = prepared.model.free
    added = {p.name: 0.0 for p in free if p.role in (Role.SLOPE, Role.CORRELATION) and p.start is None}
    starts = (added if not is_evaluation else {}) | values
    return prepared.with_parameters(
        replace(p, start=starts[p.name]) for p in free if p.name in starts and _is_inside(p, starts[p.name])
    )


def _values_for(model: Model, earlier: Fitted) -> dict[str, float]:
    """The earlier fit's values by name, as this model would hold them."""
    values, estimates = {}, earlier.typical_by_name
    for name, old in earlier.model.parameters.items():
        value = estimates[name] if old.fixed is None else float(old.to_held(old.fixed))
        values[name] = carried_over(old, model.parameters.get(name, old), value)
    return _with_turned_correlations(model, values)


def _with_turned_correlations(model: Model, values: dict[str, float]) -> dict[str, float]:
    """A correlation names its two effects in the order of the model's lines, which an edit may have changed."""
    names = {alias: p.name for p in model.free if p.role is Role.CORRELATION for alias in p.aliases}
    return {names.get(name, name): value for name, value in values.items()}


def effects_of(earlier: Fitted) -> StartingEffects:
    return effects_by_name(earlier.model, earlier.central_effects)


def _stuck(earlier: Fitted) -> list[str]:
    """The estimates that lie where the likelihood is level, and that a search could not leave."""
    if not isinstance(earlier.summary, PointSummary):
        return []
    diagnostics = earlier.summary.diagnostics
    return [*diagnostics.collapsed, *diagnostics.at_bound, *diagnostics.unidentified]


def _is_inside(parameter: Parameter, value: float) -> bool:
    lower, upper = _constant_bounds(parameter)
    return bool(lower < value < upper)


def _off_its_bound(parameter: Parameter, value: float) -> float:
    """A value on a bound has no coordinate, so it is moved just inside."""
    lower, upper = _constant_bounds(parameter)
    if value not in (lower, upper) or not np.isfinite(value):
        return value
    margin = _JUST_INSIDE * min(abs(value) or _JUST_INSIDE, upper - lower)
    return value + margin if value == lower else value - margin


def _constant_bounds(parameter: Parameter) -> tuple[float, float]:
    lower, upper = (
        bound.detail if bound is not None and bound.op == "constant" else default
        for bound, default in zip(parameter.bounded_prior().bounds(), (-np.inf, np.inf), strict=True)
    )
    return lower, upper
