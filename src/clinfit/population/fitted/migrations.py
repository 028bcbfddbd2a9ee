"""What a fit of an earlier format needs, to mean today what it meant when it was saved."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from clinfit.engine.model.families.links import IDENTITY, Link, applied
from clinfit.engine.model.outline import outline_of
from clinfit.engine.model.reading.predictors import has_covariates
from clinfit.language import expand_terms
from clinfit.tables import Table


@dataclass
class Contents:
    """A saved fit as it was read, but for its draws."""

    text: str
    described: dict[str, Any]  # the root's JSON
    table: Table
    arrays: dict[str, np.ndarray]  # a point fit's optimum
    natural_draws: dict[int, Link] = field(default_factory=dict)  # by parameter's place, the link that its draws lack


def migrate(contents: Contents, version: int) -> None:
    """Bring the contents of a file of that version up to the present format."""
    if version == 1:
        # Its table was whole, and goes on being read as it was then.
        contents.described |= {"first_format": 1, "columns_left_out": 0}
        _link_intercepts(contents)


def _link_intercepts(contents: Contents) -> None:
    """Put each intercept that has covariates on its link's scale. Format 1 held it on its natural one."""
    names, arrays = contents.described["parameters"], contents.arrays
    contents.described["held_as"] = names
    for name, (link, line) in outline_of(contents.text).predictors.items():
        if link is IDENTITY or name not in names or not has_covariates(expand_terms(line.right)):
            continue
        place = names.index(name)
        contents.natural_draws[place] = link
        if "parameters" in arrays:
            arrays["parameters"][place] = applied(link.forward, arrays["parameters"][place])
            with np.errstate(all="ignore"):
                factor = np.exp(-applied(link.log_slope, arrays["parameters"][place]))
                arrays["errors"][place] *= factor
                arrays["covariance"][place] *= factor
                arrays["covariance"][:, place] *= factor
