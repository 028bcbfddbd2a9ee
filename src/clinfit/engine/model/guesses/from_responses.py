"""What the sizes of the responses, and of predictors with blanks, say of the sizes of parameters."""

from collections.abc import Callable

import numpy as np

from clinfit.engine.model.families.family import USUAL_VALUES
from clinfit.engine.model.families.laws import Law
from clinfit.engine.model.guesses.from_events import match_events
from clinfit.engine.model.guesses.magnitudes import Magnitudes, size_of, typical
from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.observations import Observations, Observed
from clinfit.engine.model.responses import Response
from clinfit.graph import Node
from clinfit.language.expressions import column


def match_responses(magnitudes: Magnitudes, model: Model, observations: Observations) -> None:
    triples = zip(model.sketch.responses, model.responses, observations.by_response, strict=True)
    for response, whole, observed in triples:
        if response.follow_up is not None:
            match_events(magnitudes, model, response, whole)
            continue
        for law in response.law.with_parts:
            _match_law(magnitudes, response, law, observed)


def _match_law(magnitudes: Magnitudes, response: Response, law: Law, observed: Observed) -> None:
    values, distribution = observed.value[observed.used], law.distribution
    if distribution.categories:
        magnitudes.value(distribution.location())  # it is on a link's scale
    elif not law.parts:
        size = size_of(typical(observed.measured[observed.used]))
        magnitudes.match(response.untransformed(distribution.curve()), size, 2)
    with np.errstate(all="ignore"):
        values = np.log(values) if distribution.is_logged else values
    values = values[np.isfinite(values)]
    spread = ((values.std() if values.size else 0) or typical(values)) / len(response.law.components)
    for place, node in law.named_args.items():
        if place in (*distribution.spreads, *USUAL_VALUES) and place not in distribution.signed:
            magnitudes.match(node, size_of(USUAL_VALUES.get(place, spread)))


def match_imputed(magnitudes: Magnitudes, model: Model, values_of: Callable[[Node], np.ndarray]) -> None:
    for each in model.sketch.imputed:
        values, distribution = values_of(column(each.column)), each.law.distribution
        magnitudes.match(distribution.curve(), size_of(typical(values)), 2)
        with np.errstate(all="ignore"):
            spread = (np.log(values) if distribution.is_logged else values).std()
        magnitudes.match(distribution.args[1], size_of(spread))
