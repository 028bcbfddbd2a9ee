"""The chance of each category of an ordered response, as a response of its own."""

from collections.abc import Iterator
from dataclasses import replace

from clinfit.engine.model.families.family import FAMILIES
from clinfit.engine.model.families.laws import Law
from clinfit.engine.model.model import Model
from clinfit.engine.model.responses import Response
from clinfit.graph import as_node
from clinfit.graph.functions import exp


def with_chances(model: Model) -> Model:
    """The model with a yes or no for each category of an ordered response, and without those that have no curve."""
    kept = [response for response in model.responses if not response.law.distribution.is_only_a_density]
    if not kept:
        raise model.responses[0].source.right.error(
            "`log_density` says how likely a value is, but not what to expect, so there is nothing to predict. "
            "Name a distribution in its place."
        )
    responses = tuple(each for response in kept for each in _by_category(response))
    return model if responses == tuple(model.responses) else replace(model, responses=responses)


def _by_category(response: Response) -> Iterator[Response]:
    distribution = response.law.distribution
    for value, label in distribution.categories:
        law = Law(FAMILIES["bernoulli"], (exp(distribution.log_density(as_node(value))),))
        yield replace(response, column=f"P({response.column}={label})", law=law)
    if not distribution.categories:
        yield response
