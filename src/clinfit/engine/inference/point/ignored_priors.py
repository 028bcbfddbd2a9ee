"""What a point fit says of the priors that the user wrote."""

from collections.abc import Iterator

from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.model.parameters import Parameter
from clinfit.graph import ZERO
from clinfit.graph.derivatives import jacobian
from clinfit.support.text import listed


def ignored_prior_notes(prepared: PreparedModel) -> Iterator[str]:
    """A note on the priors that a point fit ignores. Mere bounds are obeyed, unless they are for a spread."""
    written = [p for p in prepared.model.free if p.prior is not None and not p.has_default_prior]
    spreads = []
    if written and not prepared.model.groupings:
        from clinfit.engine.inference.least_squares.scoring import spreads_of

        spreads = spreads_of(prepared)
    if ignored := [p for p in written if _has_shape(p) or (p in spreads and p.is_bounded_by_prior)]:
        bounded = [p.name for p in ignored if p.is_bounded_by_prior and p not in spreads]
        kept = f", apart from the bounds of {listed(bounded)}" if bounded else ""
        yield (
            f"A point fit ignores the {'prior' if len(ignored) == 1 else 'priors'} of "
            f"{listed([p.name for p in ignored])}{kept}. `--method nuts` uses priors, and `fix` holds a value."
        )


def _has_shape(parameter: Parameter) -> bool:
    """Whether its prior favours some values between its bounds."""
    assert parameter.prior is not None
    distribution = parameter.prior.distribution
    [[slope]] = jacobian([distribution.log_density(parameter.symbol)], [parameter.symbol])
    return distribution.is_for_correlations or slope is not ZERO
