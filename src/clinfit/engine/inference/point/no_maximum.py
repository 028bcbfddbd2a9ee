"""Where a family's own shape leaves the likelihood with no maximum, whatever point a search has stopped at."""

from collections.abc import Iterator

from clinfit.engine.density.collapse import COLLAPSED, Collapses
from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.inference.estimation import PointEstimate
from clinfit.engine.model.family_guesses import cutpoints


def why_no_maximum(prepared: PreparedModel, estimate: PointEstimate) -> Iterator[str]:
    if Collapses(prepared).at(estimate.parameters[None], estimate.effects).any():
        yield COLLAPSED
    model = prepared.model
    for response, observed in zip(model.sketch.responses, prepared.observations.by_response, strict=True):
        cuts = cutpoints(model, response)
        for end in (0, -1) if cuts else ():
            value, label = response.law.distribution.categories[end]
            if cuts[end].fixed is None and not (observed.value[observed.used] == value).any():
                yield (
                    f"`{response.column}` is never {label}, so `{cuts[end].name}` can grow without end. "
                    "Take that out of `levels=`, or use `--method nuts`."
                )
