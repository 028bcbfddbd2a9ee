"""First guesses that magnitudes cannot give: cutpoints, and the components of a mixture, which must start apart."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

import numpy as np

from clinfit.engine.model.centring import Centring
from clinfit.engine.model.families.laws import Law
from clinfit.engine.model.families.links import IDENTITY, applied
from clinfit.engine.model.families.ordinal import Ordinal
from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.observations import Observed
from clinfit.engine.model.parameters import Parameter
from clinfit.engine.model.responses import Response
from clinfit.graph import ZERO, Node
from clinfit.graph.traversal import signed_terms
from clinfit.language.expressions import is_data

_CLEARLY_APART = 5.0  # standard errors
_EM_STEPS = 60


def cut_values(response: Response, observed: Observed) -> np.ndarray:
    """The cutpoints that the categories' shares imply. An empty category gets half a row."""
    distribution = response.law.distribution
    assert isinstance(distribution, Ordinal)
    counts = np.array([observed.cases[observed.value == value].sum() for value in distribution.values])
    counts += 0.5 * observed.cases[observed.used].mean()
    return applied(distribution.link.forward, np.cumsum(counts)[:-1] / counts.sum())


def added_predictors(response: Response) -> list[str]:
    """The names of the predictors that are terms of an ordered response's `eta`."""
    terms = signed_terms(response.law.args[0]) if response.law.distribution.categories else []
    return [term.detail[1] for term, _ in terms if term.is_symbol("predictor")]


def cut_shift(response: Response, centrings: Mapping[str, Centring], values_of: Callable[[Node], np.ndarray]) -> Node:
    """What turns a cutpoint into one for the rows' mean of `eta`."""
    shift, added = ZERO, added_predictors(response)
    for term, sign in signed_terms(response.law.args[0]):
        if is_data(term):
            shift -= sign * float(np.nanmean(values_of(term)))
        elif term.op == "symbol" and (name := term.detail[1]) in added and name in centrings:
            shift -= sign * next(iter(centrings[name].shifts.values()), ZERO)
    return shift


def _centre(model: Model, law: Law) -> Parameter | None:
    """The free parameter, with no link, that is a continuous component's centre."""
    distribution = law.distribution
    parameter = _free(model, distribution.args[0] if distribution.is_gaussian else distribution.curve())
    return parameter if parameter and parameter.as_written().link is IDENTITY and not distribution.is_discrete else None


def _free(model: Model, node: Node) -> Parameter | None:
    parameter = model.parameters.get(node.detail[1]) if node.op == "symbol" and not is_data(node) else None
    return parameter if parameter in model.free else None


def _sorted_values(law: Law, observed: Observed) -> np.ndarray:
    values = np.sort(observed.value[observed.used])
    return np.log(values[values > 0]) if law.distribution.is_logged else values


def component_centres(model: Model, response: Response, observed: Observed) -> dict[Parameter, tuple[float, ...]]:
    """For each parameter that is a component's centre: its own share's mean, and the mean and sd of all the values."""
    components, found = response.law.components, dict[Parameter, tuple[float, ...]]()
    for place, law in enumerate(components if len(components) > 1 else []):
        parameter, values = _centre(model, law), _sorted_values(law, observed)
        if parameter is not None and len(values) >= len(components) and values.std() > 0:
            own = values if parameter in found else np.array_split(values, len(components))[place]
            found[parameter] = own.mean(), values.mean(), values.std()
    return found


def clearest_order(
    model: Model, observed: Sequence[Observed], order: list[Parameter], is_for_a_point: bool = False
) -> list[Parameter]:
    """The order itself, or that of the components' spreads where their centres nearly coincide.

    An order of such centres would cut the posterior in two. The lower centre stays the first component's.
    A small cluster in one tail can have the highest likelihood and little mass, so only a point fit looks for one.
    """
    has_slopes = any(predictor.slopes for predictor in model.sketch.predictors if predictor.intercept in order)
    for response, own in zip(model.sketch.responses, observed, strict=True):
        components = response.law.components
        if has_slopes or len(components) != 2 or [_centre(model, law) for law in components] != order:
            continue
        named = [law.named_args for law in components]
        spreads = [p for args in named if (p := _free(model, args.get("sd", args.get("scale", ZERO))))]
        if len(set(spreads)) == 2 and all(parameter.start is None for parameter in [*order, *spreads]):
            sizes, means, sds = _two_normals(_sorted_values(components[0], own), is_for_a_point)
            by_centre = np.ptp(means) / np.sqrt((sds**2 / sizes).sum())
            by_spread = np.ptp(np.log(sds)) / np.sqrt((0.5 / sizes).sum())
            if by_centre < min(by_spread, _CLEARLY_APART):
                return spreads if means.argmin() == sds.argmin() else spreads[::-1]
    return order


@np.errstate(all="ignore")
def _two_normals(values: np.ndarray, tries_each_tail: bool) -> np.ndarray:
    """The sizes, means and sds of the best of a few rough fits by EM, as from two halves, or from core and tails."""
    distances, fits = np.abs(values - np.median(values)), {-np.inf: np.ones((3, 2))}
    splits = [values <= np.median(values), distances <= np.quantile(distances, 0.8)]
    splits += [values <= end for end in np.quantile(values, [0.1, 0.9])] if tries_each_tail else []
    for is_first in splits:
        shares = np.array([is_first, ~is_first], dtype=float)
        for _ in range(_EM_STEPS):
            sizes = shares.sum(axis=1, keepdims=True)
            means = shares @ values[:, None] / sizes
            sds = np.sqrt((shares * (values - means) ** 2).sum(axis=1, keepdims=True) / sizes)
            joint = np.log(sizes / sds) - 0.5 * ((values - means) / sds) ** 2
            heights = np.logaddexp(*joint)
            shares = np.exp(joint - heights)
        if np.isfinite(heights.sum()):
            fits[heights.sum()] = np.hstack([sizes, means, sds]).T
    return fits[max(fits)]


def moved_apart(order: list[Parameter], values: list[float], unit: float) -> list[float]:
    """The values if they rise, and else values about the first that do."""
    if all(low < high for low, high in pairwise(values)):
        return values
    first, steps = order[0], np.arange(len(order)) - (len(order) - 1) / 2
    if first.link is not IDENTITY:
        return applied(first.link.inverse, applied(first.link.forward, values[0]) + steps).tolist()
    return (values[0] * np.exp(steps) if first.place else values[0] + unit * steps).tolist()
