"""`clinfit summary`."""

import clinfit
from clinfit.cli.output import UNTRUSTED, show


def summary(fit: str, /, *, level: float | None = None, json: bool = False) -> int:
    """Print a saved fit again.

    Parameters
    ----------
    fit
        A file from `fit --out`.
    level
        The width of intervals; the fit's own by default.
    json
        Print one JSON document instead.
    """
    fitted = clinfit.summary(fit, level=level)
    show(fitted, json)
    return 0 if fitted.converged else UNTRUSTED
