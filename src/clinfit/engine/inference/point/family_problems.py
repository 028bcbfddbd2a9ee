"""Where a family's own shape makes a point fit untrustworthy, however well its search has settled."""

from collections.abc import Iterator

from clinfit.engine.density.collapse import COLLAPSED, Collapses
from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.inference.estimation import PointEstimate
from clinfit.engine.model.orders import cutpoints
from clinfit.engine.model.responses import Response
from clinfit.graph import symbols_in
from clinfit.graph.functions import SWITCH_OPS
from clinfit.graph.traversal import nodes_under
from clinfit.language import columns_in


def family_problems(prepared: PreparedModel, estimate: PointEstimate) -> Iterator[str]:
    if Collapses(prepared).at(estimate.parameters[None], estimate.effects).any():
        yield COLLAPSED
    model = prepared.model
    for response in model.responses if model.groupings else []:
        if response.law.distribution.is_only_a_density and _has_kink_at_the_curve(response):
            yield (
                f"The likelihood of `{response.label}` has a kink where it meets the curve, so its curvature cannot "
                "integrate the effects out. Use `--method nuts`."
            )
    for response, observed in zip(model.sketch.responses, prepared.observations.by_response, strict=True):
        cuts = cutpoints(model, response)
        for end in (0, -1) if cuts else ():
            value, label = response.law.distribution.categories[end]
            if cuts[end].fixed is None and not (observed.value[observed.used] == value).any():
                yield (
                    f"`{response.column}` is never {label}, so `{cuts[end].name}` can grow without end. "
                    "Take that out of `levels=`, or use `--method nuts`."
                )


def _has_kink_at_the_curve(response: Response) -> bool:
    """Whether the response and an effect meet in a switch, as they do in `abs(y - mu)`."""
    switches = [node for node in nodes_under(response.law.nodes) if node.op in SWITCH_OPS]
    return any(response.column in columns_in([node]) and symbols_in([node], "effect", "state") for node in switches)
