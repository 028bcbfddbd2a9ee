"""The advice to use a link, for a model that gives impossible values."""

from clinfit.engine.model.families.links import IDENTITY
from clinfit.engine.model.model import Model
from clinfit.engine.model.parameters import Predictor
from clinfit.support.text import listed


def link_advice(model: Model) -> str:
    """A sentence on the predictors that have no link and can go below 0, or nothing if there are none."""
    unlinked = [predictor for predictor in model.sketch.predictors if predictor.link is IDENTITY]
    if not (names := [predictor.name for predictor in unlinked if not _has_lower_bound(predictor)]):
        return ""
    return f"If {'any of ' if len(names) > 1 else ''}{listed(names)} must stay positive, give it a `log(...)` link."


def _has_lower_bound(predictor: Predictor) -> bool:
    intercept = predictor.intercept
    return predictor.is_plain and intercept is not None and intercept.bounded_prior().bounds()[0] is not None
