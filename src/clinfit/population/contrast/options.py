"""The options of `contrast`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from clinfit.nmtran.options import RunValues
from clinfit.population.exposure.options import Curve, Settings, set_covariates
from clinfit.population.fitted.options import FitLevel, FitOrRun
from clinfit.support.errors import finite_number
from clinfit.support.options import Option, Options, Report, Threads


@dataclass(frozen=True)
class ContrastOptions(Options):
    """The mean response over a fit's rows with a column at one value, against the same rows with it at another."""

    fit: FitOrRun
    _: KW_ONLY
    values: RunValues = None
    compare: Annotated[str, Option("COLUMN=TEST/REFERENCE, such as smoke=1/0. AMT sets every dose.")]
    at: Annotated[Settings, set_covariates("on every row, on both sides")] = None
    over: Annotated[str | None, Option("Average over the rows where this holds, such as `smoke == 1`.")] = None
    time: Annotated[float | None, Option("Compare the risks of a `Surv` line's event by this time.", finite_number)] = (
        None
    )
    response: Curve = None
    level: FitLevel = None
    threads: Threads = None
    report: Report = None
