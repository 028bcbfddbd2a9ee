"""`clinfit simulate`."""

from typing import Literal

import clinfit
from clinfit.cli.options import DEFAULT_READING, ReadingOptions
from clinfit.cli.output import UNTRUSTED, show_rows
from clinfit.cli.values import named_numbers


def simulate(
    model: str,
    data: str | None = None,
    /,
    *,
    set: list[str] | None = None,
    replicates: int = 1,
    lloq: float | None = None,
    tolerance: float | None = None,
    covariates: Literal["next", "previous"] | None = None,
    seed: int | None = None,
    threads: int | None = None,
    json: bool = False,
    reading: ReadingOptions = DEFAULT_READING,
) -> int:
    """Simulate a table's rows. Prints them as CSV, with PRED and whatever else the model's values allow.

    Parameters
    ----------
    model
        A model file, or a saved fit.
    data
        The rows to simulate; it needs no response column. A fit's own table by default.
    set
        NAME=VALUE gives a parameter its value. May be repeated.
    replicates
        How many times to simulate the table.
    lloq
        Censor simulated responses below this limit.
    tolerance
        The relative tolerance of ODE solves; 1e-6, or the fit's own, by default.
    covariates
        Whether an interval takes a changing covariate from the row that ends it (the default), or the one before.
    seed
        Makes the run repeatable, on any number of threads.
    threads
        All cores by default.
    json
        Print JSON instead.
    """
    from clinfit.analysis.simulation import failed_rows

    rows = clinfit.simulate(
        model,
        data,
        set=named_numbers("--set", set),
        replicates=replicates,
        lloq=lloq,
        tolerance=tolerance,
        covariates=covariates,
        seed=seed,
        threads=threads,
        **reading.keywords(),
    )
    show_rows(rows, json)
    return UNTRUSTED if failed_rows(rows) else 0
