"""`clinfit predict`."""

from typing import Literal

import clinfit
from clinfit.cli.options import DEFAULT_READING, ReadingOptions
from clinfit.cli.output import UNTRUSTED, show_rows


def predict(
    fit: str,
    data: str | None = None,
    /,
    *,
    typical: bool = False,
    noise: bool = False,
    subjects: Literal["fitted", "new"] | None = None,
    level: float = 0.95,
    draws: int | None = None,
    seed: int | None = None,
    threads: int | None = None,
    json: bool = False,
    reading: ReadingOptions = DEFAULT_READING,
) -> int:
    """Predict a table's rows from a fit. Prints them as CSV, with the curve's estimate and interval.

    Parameters
    ----------
    fit
        A file from `fit --out`.
    data
        The rows to predict; it needs no response column. The fit's own table by default.
    typical
        Set group effects to zero.
    noise
        Add residual error, for the interval of a new observation.
    subjects
        Whether a label that the fit also has means the same subject, or another.
    level
        The width of intervals.
    draws
        How many draws to use. By default all, or down to 1,000 for a very large table.
    seed
        For new subjects and noise; the fit's own by default.
    threads
        All cores by default.
    json
        Print JSON instead.
    """
    fitted = clinfit.load(fit)
    rows = clinfit.predict(
        fitted,
        data,
        typical=typical,
        noise=noise,
        subjects=subjects,
        level=level,
        draws=draws,
        seed=seed,
        threads=threads,
        **reading.keywords(),
    )
    show_rows(rows, json)
    return 0 if fitted.converged and not rows["estimate"].is_nan().any() else UNTRUSTED
