"""The options of `predict`."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Annotated, Literal

from clinfit.nmtran.options import RunValues
from clinfit.population.fitted.options import FitOrRun
from clinfit.support.errors import ClinfitError, finite_number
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
    times: Annotated[
        str | float | Iterable[float] | None,
        Option("Give each subject's chance of being free of a `Surv` line's event at these times, such as 1,2,5."),
    ] = None
    given: Annotated[
        float | None, Option("With --times, a time until which the subjects were free of the event.", finite_number)
    ] = None
    subjects: Annotated[
        Subjects | None, Option("Whether a label that the fit also has means the same subject, or another.")
    ] = None
    level: Level = 0.95
    draws: Annotated[
        int | None, Option("How many draws to use. By default all, or down to 1,000 for a very large table.", whole(2))
    ] = None
    seed: Annotated[int | None, Option("For new subjects and noise; the fit's own by default.", whole(0))] = None
    threads: Threads = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.times is None:
            if self.given is not None:
                raise ClinfitError("--given goes with --times.")
        elif self.noise:
            raise ClinfitError("--noise does not go with --times. `simulate` draws the times of events.")
        elif min(*self.horizons, self.given or 0, 0) < 0 or not any(self.horizons):
            raise ClinfitError("The times cannot be negative, and one at least must be above 0.")

    @cached_property
    def horizons(self) -> list[float]:
        assert self.times is not None
        times = self.times.split(",") if isinstance(self.times, str) else self.times
        return [finite_number("times", time) for time in (times if isinstance(times, Iterable) else [times])]
