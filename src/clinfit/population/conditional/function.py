"""`clinfit.conditional_effects`."""

import polars as pl

from clinfit.population.conditional.curves import Conditional, required_conditionals
from clinfit.population.conditional.options import ConditionalOptions
from clinfit.population.fitted.sources import as_fitted
from clinfit.support.messages import note
from clinfit.support.options import takes
from clinfit.tables.writer import with_added

_NAMING, _NUMBERS = ("effect", "quantity"), ("estimate", "lower", "upper")


@takes(ConditionalOptions)
def conditional_effects(options: ConditionalOptions) -> pl.DataFrame:
    """Returns a row a point: its `effect` and `quantity`, the columns' values, and `estimate`, `lower` and `upper`."""
    fitted = as_fitted(options.fit, options.values)
    found = required_conditionals(fitted, options.columns, options.at, options.level)
    if not fitted.converged:
        note("The fit did not converge, so do not trust these effects.")
    if fitted.prior_only:
        note("These are the predictions of the priors alone.")
    rows = pl.concat(map(_rows, found), how="diagonal_relaxed")
    return rows.select(*_NAMING, pl.exclude(*_NAMING, *_NUMBERS), *_NUMBERS)


def _rows(found: Conditional) -> pl.DataFrame:
    cells = [{found.column: x, **line, **found.held} for line in found.lines for x in found.x]
    naming = [
        pl.Series(name, [text] * len(cells)) for name, text in zip(_NAMING, (found.name, found.target), strict=True)
    ]
    arrays = found.middle, found.lower, found.upper
    numbers = [pl.Series(name, values.ravel()) for name, values in zip(_NUMBERS, arrays, strict=True)]
    return with_added(pl.DataFrame(cells), [*naming, *numbers])
