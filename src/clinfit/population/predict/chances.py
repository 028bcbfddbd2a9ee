"""The chance of each category of an ordered response, as a response of its own."""

from collections.abc import Iterator
from dataclasses import replace

from clinfit.engine.model.families import FAMILIES
from clinfit.engine.model.laws import Law
from clinfit.engine.model.model import Model
from clinfit.engine.model.responses import Response
from clinfit.graph import as_node
from clinfit.graph.functions import exp


def with_chances(model: Model) -> Model:
    """The model with a yes or no for each category, in place of each ordered response."""
    if not any(response.law.distribution.categories for response in model.responses):
        return model
    return replace(model, responses=tuple(each for response in model.responses for each in _by_category(response)))


def _by_category(response: Response) -> Iterator[Response]:
    distribution = response.law.distribution
    for value, label in distribution.categories:
        law = Law(FAMILIES["bernoulli"], (exp(distribution.log_density(as_node(value))),))
        yield replace(response, column=f"P({response.column}={label})", law=law)
    if not distribution.categories:
        yield response
