"""The parameters that are kept in order: cutpoints, and one of each component of a mixture that could swap labels."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

from clinfit.engine.model.families.laws import Law
from clinfit.engine.model.model import Model
from clinfit.engine.model.parameters import Parameter, Predictor
from clinfit.engine.model.responses import Response
from clinfit.graph import Node, evaluate, substitute, symbols_in
from clinfit.language import data_values
from clinfit.support.errors import ClinfitError

Swap = dict[Node, Node]


def cutpoints(model: Model, response: Response) -> list[Parameter]:
    """The cutpoints of one of the sketch's responses; an empty list unless it has ordered categories."""
    is_ordered = bool(response.law.distribution.categories)
    return [model.parameters[cut.detail[1]] for cut in response.law.args[1:]] if is_ordered else []


def orders(model: Model) -> list[list[Parameter]]:
    """Lists of parameters, each from the lowest to the highest."""
    found = []
    for response in model.sketch.responses:
        found += [cutpoints(model, response), *_of_components(model, response.law)]
    return [order for order in found if len(order) > 1]


def check_orders(model: Model) -> None:
    for order in orders(model):
        given = [(p, value) for p in order if (value := p.start if p.fixed is None else p.fixed) is not None]
        for (low, first), (high, second) in pairwise(given):
            if first >= second:
                raise ClinfitError(f"`{low.name}` is given {first:g}, but must be below `{high.name}`, {second:g}.")


def is_in_order(model: Model, order: list[Parameter], values: Mapping[Node, float]) -> bool:
    """Whether these parameters rise, each with its predictor's slopes at the rows' mean."""
    levels = []
    for parameter in order:
        predictor = next((each for each in model.sketch.predictors if each.intercept == parameter), None)
        level = parameter.given
        for slope in predictor.slopes if predictor else []:
            level += slope.given * float(np.nanmean(data_values([slope.design], model.table)[0]))
        levels.append(level)
    return bool((np.diff(evaluate(levels, values.__getitem__)) > 0).all())


def _of_components(model: Model, law: Law) -> Iterator[list[Parameter]]:
    """The parameters to order among components that differ only in their names, where that loses nothing."""
    if len(law.parts) != 2:
        return
    if not _can_swap(model, _chances(law)):
        for part in law.parts:
            yield from _of_components(model, part)
        return
    left = law.components
    while left:
        first, *others = left
        swaps = {place: swap for place, other in enumerate(others) if (swap := _swap(model, law, first, other))}
        left = [other for place, other in enumerate(others) if place not in swaps]
        if not swaps:
            continue
        # An sd comes last, and so is ordered only where the means are shared.
        keys = [leaf for leaf in [*_moving_centre(first), *symbols_in(first.nodes)] if _intercept(model, leaf)]
        for key in [leaf for leaf in keys if all(leaf in swap for swap in swaps.values())][:1]:
            order = [p for leaf in (key, *(swap[key] for swap in swaps.values())) if (p := _intercept(model, leaf))]
            are_started = all(parameter.start is not None for parameter in order)
            if len({parameter.start for parameter in order} - {None}) == (len(order) if are_started else 0):
                yield sorted(order, key=lambda parameter: parameter.start or 0)


def _moving_centre(law: Law) -> list[Node]:
    """The symbols that move a law's centre. The shape of `gamma(shape, shape/mu)` cancels, and is not one."""
    centre = law.distribution.location()

    def centre_with(moved: Node | None) -> float:
        return float(evaluate([centre], lambda leaf: np.float64(0.6 if leaf is moved else 0.4))[0])

    return [leaf for leaf in symbols_in([centre]) if not np.isclose(centre_with(leaf), centre_with(None))]


def _chances(law: Law) -> list[Node]:
    """The chances that choose among a law's components."""
    return [law.args[0], *_chances(law.parts[0]), *_chances(law.parts[1])] if len(law.parts) == 2 else []


def _can_swap(model: Model, chances: list[Node]) -> bool:
    """Whether the chances could take the values that swapped components would need, and the priors would not mind."""
    if len(chances) == 1 and chances[0].op == "constant":
        return bool(chances[0].detail == 0.5)
    for chance in chances:
        predictor, intercept = _predictor(model, chance), _intercept(model, chance)
        if intercept is None or (len(chances) > 1 and predictor is not None and not predictor.is_plain):
            return False
        if intercept.fixed not in (None, 0.5) or (intercept.prior is not None and not _is_even(intercept)):
            return False
        if predictor is not None and predictor.offset.op != "constant":
            return False
    return len(set(chances)) == len(chances)


def _is_even(chance: Parameter) -> bool:
    """Whether its prior is the same for its complement."""
    assert chance.prior is not None
    if chance.has_default_prior or not chance.prior.args:
        return True
    curve, (lower, upper) = chance.prior.distribution.curve(), chance.prior.within(*chance.bounds()).ends()
    return curve.detail == 0.5 and (lower + upper).detail == 1


def _swap(model: Model, whole: Law, first: Law, second: Law) -> Swap:
    """The exchange of parameters that exchanges these two components and changes nothing else; empty if none does."""
    ours, theirs = (symbols_in(law.nodes, "parameter", "predictor") for law in (first, second))
    if _names(first) != _names(second) or len(ours) != len(theirs):
        return {}
    pairs = [(a, b) for a, b in zip(ours, theirs, strict=True) if a is not b]
    swap = dict(pairs) | {b: a for a, b in pairs}
    if substitute(first.nodes + second.nodes, swap) != second.nodes + first.nodes:
        return {}
    sketch = model.sketch
    elsewhere = [node for law in whole.components if law not in (first, second) for node in law.nodes]
    elsewhere += [node for r in sketch.responses if whole not in r.law.with_parts for node in r.law.nodes]
    elsewhere += [*_chances(whole), *sketch.system.nodes, *(n for call in sketch.pk_calls.values() for n in call.nodes)]
    elsewhere += [predictor.offset for predictor in sketch.predictors]
    is_alone = swap.keys().isdisjoint(symbols_in(elsewhere))
    return swap if is_alone and all(_shape(model, a) == _shape(model, b) != () for a, b in pairs) else {}


def _names(law: Law) -> list[str]:
    return [each.family.name for each in law.with_parts]


def _shape(model: Model, leaf: Node) -> tuple[object, ...]:
    """All that describes a predictor or a parameter but its name; nothing if a part of it is fixed."""
    predictor = _predictor(model, leaf)
    own = [_intercept(model, leaf)]
    own += [] if predictor is None else [*predictor.slopes, *(effect.sd for effect in predictor.effects)]
    if any(p is not None and p.fixed is not None for p in own):
        return ()
    described = [p and (p.link, p.natural_link, p.design, None if p.has_default_prior else p.prior) for p in own]
    return *described, *([] if predictor is None else [predictor.offset, *(e.grouping for e in predictor.effects)])


def _predictor(model: Model, leaf: Node) -> Predictor | None:
    return next((predictor for predictor in model.sketch.predictors if predictor.symbol is leaf), None)


def _intercept(model: Model, leaf: Node) -> Parameter | None:
    return model.parameters.get(leaf.detail[1]) if leaf.is_symbol("parameter", "predictor") else None
