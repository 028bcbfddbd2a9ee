"""Whether one fitted model is another with some parameters held.

Values are proposed by name, and a proposal counts only if both models then give every row the same likelihood.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, permutations, product

import numpy as np

from clinfit.engine.density.pointwise import Pointwise
from clinfit.engine.inference.quantities import carried_over
from clinfit.engine.model.model import Model
from clinfit.engine.model.parameters import Parameter, Predictor, Role
from clinfit.engine.model.population import Population
from clinfit.graph import ONE, ZERO, Node, as_node
from clinfit.language import data_values
from clinfit.language.expressions import is_data
from clinfit.population.fitted.fitted import Fitted

_PROBES, _SCATTER = 3, 0.05  # points about the smaller model's estimate
_MOST_PROPOSALS = 500
_NEARLY, _VAST = 1e-12, 1e8  # stand for a bound, and for infinity
_SAME = 1e-4  # in a row's log-likelihood, and relative to it

Values = dict[str, float]


@dataclass(frozen=True)
class Nesting:
    """What is irregular about the larger model's parameters where it becomes the smaller."""

    on_bound: list[str]
    without_meaning: list[str]  # the likelihood no longer depends on them


class RowLikelihoods:
    """A fit's model, which can give each observed row's log-likelihood."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted, self.model, self.is_used = fitted, fitted.model, fitted.prepared.observations.used

    @cached_property
    def _pointwise(self) -> Pointwise:
        prepared = self.fitted.prepared
        return Pointwise(prepared.layout, lambda rows: [prepared.likelihood.log_density(rows)])

    def at(self, values: Values, effects: dict[str, np.ndarray]) -> np.ndarray:
        laid_out = np.zeros(self.model.effect_count)
        for effect, where in self.model.effect_slices.items():
            laid_out[where] = effects.get(effect.name, 0)
        [densities] = self._pointwise.at(np.array([values[p.name] for p in self.model.free]), laid_out)
        return densities[self.is_used]


@np.errstate(all="ignore")
def nesting(small: RowLikelihoods, large: RowLikelihoods) -> Nesting | None:
    """How the large model becomes the small one; None unless that is shown to be a special case of it."""
    spreads = _spreads_held(small.model, large.model)
    if spreads is None or small.is_used.sum() != large.is_used.sum():
        return None
    probes = [(values, effects, small.at(values, effects)) for values, effects in _probes(small.fitted)]
    carried = [spreads | _implied(small.model, large.model, values) for values, _, _ in probes]
    rest = [parameter for parameter in large.model.free if parameter.name not in carried[0]]
    renamed = [p.name for p in small.model.free if p.role is Role.VALUE and p.name not in large.model.parameters]

    def fits(proposal: dict[str, float | str]) -> bool:
        for (values, effects, wanted), known in zip(probes, carried, strict=True):
            chosen = {name: values[value] if isinstance(value, str) else value for name, value in proposal.items()}
            if not np.allclose(large.at(known | chosen, effects), wanted, rtol=_SAME, atol=_SAME):
                return False
        return True

    found = next(filter(fits, islice(_proposals(rest, renamed), _MOST_PROPOSALS)), None)
    if found is None or not all(_is_allowed(p, carried[0][p.name]) for p in large.model.free if p not in rest):
        return None
    held = {name: value for name, value in (carried[0] | found).items() if not isinstance(value, str)}
    idle = [p.name for p in rest if p.name in held and all(fits(found | {p.name: each}) for each in _special_values(p))]
    free_in_small = {parameter.name for parameter in small.model.free}
    bounded = [p.name for p in large.model.free if p.name in held and _is_on_bound(p, held[p.name])]
    return Nesting([name for name in bounded if name not in (*idle, *free_in_small)], idle)


def _probes(fitted: Fitted) -> Iterator[tuple[Values, dict[str, np.ndarray]]]:
    model, rng = fitted.model, np.random.default_rng(0)
    population = Population(model, fitted.prepared.guesses)
    # A collapsed part of the model must count as much as any other.
    centre = population.inside(fitted.typical_parameters)
    centre = np.where(population.is_bounded & (np.abs(centre) > 8), 0, centre)
    for _ in range(_PROBES):
        values = population.natural(centre + _SCATTER * rng.standard_normal(len(centre)))
        named = {parameter.name: float(value) for parameter, value in zip(model.free, values, strict=True)}
        effects = {
            effect.name: rng.normal(0, effect.sd.fixed or named[effect.sd.name], where.stop - where.start) / 2
            for effect, where in model.effect_slices.items()
        }
        yield named, effects


def _spreads_held(small: Model, large: Model) -> Values | None:
    """The large model's sds and correlations at 0, for any that the small one lacks. None if they cannot match."""
    kinds = (Role.SD, Role.CORRELATION)
    ours = {_spread_name(p): p for p in small.parameters.values() if p.role in kinds and p.fixed != 0}
    theirs = {_spread_name(p): p for p in large.parameters.values() if p.role in kinds and p.fixed != 0}
    sizes = {grouping.name: grouping.size for grouping in large.groupings}
    if ours.keys() - theirs.keys() or any(sizes.get(each.name) != each.size for each in small.groupings):
        return None
    if any(p.fixed is not None and (name not in ours or ours[name].fixed != p.fixed) for name, p in theirs.items()):
        return None
    return {p.name: 0.0 for p in theirs.values() if p.fixed is None}


def _spread_name(parameter: Parameter) -> str:
    """A correlation's name, whichever of its effects comes first."""
    return min(parameter.name, parameter.aliases[0]) if parameter.role is Role.CORRELATION else parameter.name


def _implied(small: Model, large: Model, values: Values) -> Values:
    """The large model's values that follow from the small one's: by name, or as the same linear predictor."""
    carried = {}
    for parameter in large.free:
        if (old := small.parameters.get(parameter.name)) is not None:
            value = values[old.name] if old.fixed is None else float(old.to_held(old.fixed))
            carried[parameter.name] = carried_over(old, parameter, value)
    ours = {predictor.name: predictor for predictor in small.sketch.predictors}
    for predictor in large.sketch.predictors:
        own = ours.get(predictor.name)
        if own is not None and own.link.name == predictor.link.name and len(small.table) == len(large.table):
            carried |= _matching(predictor, large, _linear_part(own, small, values))
        else:
            carried |= {slope.name: 0.0 for slope in predictor.slopes if slope.name not in carried}
    return carried


def _coefficients(predictor: Predictor) -> list[Parameter]:
    return [*([] if predictor.intercept is None else [predictor.intercept]), *predictor.slopes]


def _column(node: Node, model: Model) -> np.ndarray:
    return np.broadcast_to(data_values([node], model.table)[0], len(model.table))


def _linear_part(predictor: Predictor, model: Model, values: Values) -> np.ndarray:
    """On each row, the offset and the terms whose coefficients are held or among the values."""
    total = _column(predictor.offset if is_data(predictor.offset) else ZERO, model)
    for each in _coefficients(predictor):
        if each.fixed is not None:
            held = predictor.link.forward(as_node(each.fixed)) if each.role is Role.VALUE else as_node(each.fixed)
            total = total + held.detail * _column(each.design, model)
        elif each.name in values:
            total = total + each.to_link(as_node(values[each.name])).detail * _column(each.design, model)
    return total


def _matching(predictor: Predictor, model: Model, wanted: np.ndarray) -> Values:
    """The free coefficients that come nearest to giving these values of a linear predictor."""
    free = [each for each in _coefficients(predictor) if each.fixed is None]
    if not free:
        return {}
    design = np.column_stack([_column(each.design if each.role is Role.SLOPE else ONE, model) for each in free])
    target = np.clip(wanted, -700, 700) if predictor.link.name != "identity" else wanted
    target = target - _linear_part(predictor, model, {})
    rows = np.isfinite(design).all(axis=1) & np.isfinite(target)
    scales = np.linalg.norm(design[rows], axis=0) + 1e-300
    found = np.linalg.lstsq(design[rows] / scales, target[rows])[0] / scales
    return {each.name: each.from_link(as_node(value)).detail for each, value in zip(free, found, strict=True)}


def _bounds(parameter: Parameter) -> tuple[float, float]:
    lower, upper = parameter.bounded_prior().bounds()
    return (
        lower.detail if lower is not None and lower.op == "constant" else -np.inf,
        upper.detail if upper is not None and upper.op == "constant" else np.inf,
    )


def _is_allowed(parameter: Parameter, value: float) -> bool:
    lower, upper = _bounds(parameter)
    return lower <= value <= upper


def _is_on_bound(parameter: Parameter, value: float) -> bool:
    return value == _VAST or any(abs(value - bound) <= 2 * _NEARLY for bound in _bounds(parameter))


def _special_values(parameter: Parameter) -> list[float]:
    """The values at which a parameter usually drops out of a model."""
    lower, upper = _bounds(parameter)
    values = [_NEARLY if lower == 0 else 0.0, 1 - _NEARLY if upper == 1 else 1.0]
    values += [_VAST] if parameter.place in ("shape", "df") else []
    return [value for value in values if lower <= value <= upper]


def _proposals(rest: list[Parameter], renamed: list[str]) -> Iterator[dict[str, float | str]]:
    """Each way to give the remaining parameters a special value, or that of one with another name."""
    for takers in permutations(rest, len(renamed)):
        others = [parameter for parameter in rest if parameter not in takers]
        for values in product(*map(_special_values, others)):
            given: list[float | str] = [*renamed, *values]
            yield {p.name: value for p, value in zip([*takers, *others], given, strict=True)}
