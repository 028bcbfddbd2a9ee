"""A model's parameters and derived quantities by name, and what is said of each whatever the method."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from clinfit.engine.inference.summaries import DrawSummary, Kind, LinkedRow, PointRow
from clinfit.engine.model.families.links import applied
from clinfit.engine.model.model import Model, at_parameters
from clinfit.engine.model.parameters import Parameter, Role
from clinfit.support.options import share


def quantities(model: Model, parameters: np.ndarray) -> dict[str, np.ndarray]:
    """The free parameters' natural values and the derived quantities, by name. The last axis is the parameter."""
    held = held_quantities(model, parameters)
    return held | {parameter.name: parameter.to_natural(held[parameter.name]) for parameter in model.free}


def held_quantities(model: Model, parameters: np.ndarray) -> dict[str, np.ndarray]:
    """Like `quantities`, but an intercept that `is_linked` stays on its link's scale."""
    derived = at_parameters(list(model.derived.values()), model, parameters)
    values = np.moveaxis(np.concatenate([parameters, derived], axis=-1), -1, 0)
    return dict(zip(model.quantity_names, values, strict=True))


def carried_over(old: Parameter, new: Parameter, value: float) -> float:
    """A value that one model holds, as another model holds it."""
    return value if old.natural_link is new.natural_link else float(new.to_held(old.to_natural(value)))


def natural_rows(model: Model, rows: dict[str, PointRow]) -> dict[str, PointRow]:
    """Rows of `held_quantities` as those of `quantities`."""
    return rows | {p.name: _natural_row(p, rows[p.name]) for p in model.free if p.is_linked}


def _natural_row(parameter: Parameter, held: PointRow) -> PointRow:
    estimate, se, lower, upper = map(float, natural_interval(parameter, held.estimate, held.se, held.lower, held.upper))
    asymptotic = held.asymptotic_se and float(_natural_error(parameter, held.estimate, held.asymptotic_se))
    linked = LinkedRow(parameter.natural_link.name, held.estimate, held.se, held.lower, held.upper)
    return replace(held, estimate=estimate, se=se, lower=lower, upper=upper, asymptotic_se=asymptotic, linked=linked)


def natural_interval(parameter: Parameter, estimate: Any, se: Any, lower: Any, upper: Any) -> tuple[Any, Any, Any, Any]:
    """A held estimate, its standard error and the ends of its interval, on the natural scale."""
    natural = parameter.to_natural
    return natural(estimate), _natural_error(parameter, estimate, se), natural(lower), natural(upper)


def _natural_error(parameter: Parameter, estimate: Any, se: Any) -> Any:
    with np.errstate(all="ignore"):
        return se * np.exp(applied(parameter.natural_link.log_slope, estimate))


def tails(level: float) -> tuple[float, float]:
    """The probabilities at the ends of a central interval."""
    share("level", level)
    return (1 - level) / 2, (1 + level) / 2


def by_name(model: Model, values: np.ndarray) -> dict[str, float]:
    """Each free parameter's natural value. An intercept that `is_linked` is there as `logit(p)` or `log(CL)` too."""
    pairs = list(zip(model.free, values.tolist(), strict=True))
    return {p.name: float(p.to_natural(value)) for p, value in pairs} | {p.held_name: value for p, value in pairs}


def kind_of(model: Model, name: str) -> Kind:
    if (parameter := model.parameters.get(name)) is None:
        return "derived"
    return "group" if parameter.role in (Role.SD, Role.CORRELATION) else "noise" if parameter.is_noise else "population"


def cv_percent(model: Model, name: str, value: float) -> float | None:
    """The coefficient of variation that goes with an intercept's sd under a log link; None for anything else."""
    parameter = model.parameters.get(name)
    if parameter and parameter.role is Role.SD and parameter.link.name == "log" and parameter.design.op == "constant":
        return lognormal_cv_percent(value)
    return None


def lognormal_cv_percent(sd_of_log: float) -> float:
    return 100 * math.sqrt(math.expm1(min(sd_of_log**2, 700)))


def effect_shrinkage(model: Model, modes: np.ndarray, sds: Mapping[str, float]) -> dict[str, float]:
    """For each of these sds, the percentage by which the modes of all the effects that have it spread less."""
    found = {}
    for name in dict.fromkeys(effect.sd.name for effect in model.effects if sds.get(effect.sd.name, 0) > 0):
        own = np.concatenate([modes[place] for effect, place in model.effect_slices.items() if effect.sd.name == name])
        seen = own[np.abs(own) > 1e-9 * np.abs(own).max()]  # a level with no observations stays at 0
        if len(seen) > 1:
            found[name] = 100 * (1 - float(seen.std(ddof=1)) / sds[name])
    return found


def summarise_linked(parameter: Parameter | None, held: np.ndarray, level: float) -> LinkedRow | None:
    if parameter is None or not parameter.is_linked:
        return None
    draws = summarise_draws(held, level)
    link = parameter.natural_link.name
    return LinkedRow(link, draws.mean, draws.sd, draws.lower, draws.upper, median=draws.median)


def summarise_draws(draws: np.ndarray, level: float) -> DrawSummary:
    with np.errstate(all="ignore"):
        lower, upper, median = np.quantile(draws, [*tails(level), 0.5]).tolist()
        return DrawSummary(float(draws.mean()), float(draws.std(ddof=1)), median, lower, upper)
