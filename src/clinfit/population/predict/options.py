"""The options of `predict`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from clinfit.nmtran.options import RunValues
from clinfit.population.fitted.options import FitOrRun
from clinfit.support.options import Level, Option, Threads, whole
from clinfit.tables.options import Data, Reading

Subjects = Literal["fitted", "new"]


@dataclass(frozen=True)
class PredictOptions(Reading):
    """Predict a table's rows from a fit, with the curve's estimate and interval."""

    fit: FitOrRun
    data: Annotated[
        Data | None, Option("The rows to predict, with or without responses. The fit's own by default.")
    ] = None
    _: KW_ONLY
    values: RunValues = None
    typical: Annotated[bool, Option("Set group effects to zero.")] = False
    noise: Annotated[bool, Option("Add residual error, for the interval of a new observation.")] = False
    subjects: Annotated[
        Subjects | None, Option("Whether a label that the fit also has means the same subject, or another.")
    ] = None
    level: Level = 0.95
    draws: Annotated[
        int | None, Option("How many draws to use. By default all, or down to 1,000 for a very large table.", whole(2))
    ] = None
    seed: Annotated[int | None, Option("For new subjects and noise; the fit's own by default.", whole(0))] = None
    threads: Threads = None
