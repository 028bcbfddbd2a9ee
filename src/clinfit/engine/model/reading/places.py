"""What a parameter's place in the model says of it: that it must be positive, or that it only describes noise."""

from dataclasses import replace

from clinfit.engine.model.families.family import SCALE_PLACES, SPREADS
from clinfit.engine.model.families.links import IDENTITY
from clinfit.engine.model.model import Model
from clinfit.engine.model.outline import Outline
from clinfit.engine.model.parameters import Parameter, Predictor
from clinfit.engine.model.reading.settings import check_values
from clinfit.engine.model.responses import Response, refuse_unlogged
from clinfit.graph import Node, symbols_in


def classified_parameters(model: Model, outline: Outline) -> list[Parameter]:
    """The parameters, with `place` and `is_noise` filled in."""
    predictors = {predictor.symbol: predictor for predictor in model.sketch.predictors}
    places = [
        *model.sketch.system.dosing_places(),
        *(item for call in model.sketch.pk_calls.values() for item in call.arguments.items()),
    ]
    for response in model.sketch.responses:
        refuse_unlogged(response)
        named = [(part, *item) for part in response.law.with_parts for item in part.named_args.items()]
        for law, place, node in named:
            if place in SCALE_PLACES and place not in law.distribution.signed:
                _refuse_unlinked_scale(place, predictors.get(node), response, outline)
                is_size = place == "scale" and place not in law.distribution.spreads  # as a Weibull's is
                place = "size" if is_size else place
                places += [(place, factor) for factor in (_factors(node) if place in SPREADS else [node])]
    curves = [node for response in model.responses for node in response.law.distribution.signal()]
    in_curve = set(symbols_in([*curves, *(model.system.nodes if model.system else [])]))
    noise = set(symbols_in(model.nodes)) - in_curve
    place_of: dict[str, str] = {}
    for place, node in places:
        kind, name = node.detail if node.op == "symbol" else ("", "")
        is_parameter = kind == "parameter" or (kind == "predictor" and predictors[node].is_plain)
        if is_parameter and (place not in SPREADS or model.parameters[name].symbol not in in_curve):
            place_of.setdefault(name, place)
    classified = [
        replace(p, is_noise=p.symbol in noise, place=place_of.get(p.name, "")) for p in model.parameters.values()
    ]
    for parameter in classified:
        check_values(parameter)
    return classified


def _refuse_unlinked_scale(place: str, predictor: Predictor | None, response: Response, outline: Outline) -> None:
    if predictor is not None and predictor.link is IDENTITY and not predictor.is_plain and place != "rate":
        terms = outline.predictors[predictor.name][1].right.span.text
        raise predictor.source.error(
            f"`{predictor.name}` is the {place} of `{response.label}` and must stay positive. "
            f"Write `log({predictor.name}) ~ {terms}`."
        )


def _factors(node: Node) -> list[Node]:
    """The symbols whose sign cannot matter, or must be positive, for this scale to be one."""
    if node.op in ("mul", "div"):
        return [factor for arg in node.args for factor in _factors(arg)]
    if node.op == "sqrt":
        return [factor for term in summands(node.args[0]) for factor in _factors(term)]
    return [node]


def summands(node: Node) -> list[Node]:
    return [term for arg in node.args for term in summands(arg)] if node.op == "add" else [node]
