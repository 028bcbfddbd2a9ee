"""The options of `exposure`."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from clinfit.nmtran.options import RunValues
from clinfit.population.fitted.options import FitOrRun, RunData
from clinfit.support.errors import ClinfitError, finite_number
from clinfit.support.options import ColumnComparison, Option, Options, Threads, named_texts, share, whole

Settings = Mapping[str, float | str] | None
Curve = Annotated[
    str | int | None,
    Option("The curve: a response by its label or position, a definition or a compartment. The first by default."),
]


def set_covariates(whose: str) -> Option:
    return Option(f"NAME=VALUE sets a covariate {whose}. May be repeated.", repeated=True, parse=named_texts)


@dataclass(frozen=True)
class ExposureOptions(Options):
    """AUC, Cmax, Tmax, half-life and mean residence time of a fitted curve, for the typical subject and each one."""

    fit: FitOrRun
    data: RunData = None
    _: KW_ONLY
    values: RunValues = None
    time: Annotated[str | None, Option("The column that is the time, where a formula leaves it in doubt.")] = None
    at: Annotated[Settings, set_covariates("for all subjects")] = None
    compare: Annotated[
        str | None, Option("COLUMN=TEST/REFERENCE, such as FORM=T/R, adds the ratio between two formulations.")
    ] = None
    response: Curve = None
    dose: Annotated[float | None, Option("The dose, in place of each subject's first.")] = None
    infusion: Annotated[float | None, Option("How long the dose takes; 0 for a bolus.")] = None
    into: Annotated[str | None, Option("The compartment that the dose goes into.")] = None
    interval: Annotated[float | None, Option("Adds the steady state with a dose this often.")] = None
    window: Annotated[
        str | tuple[float, float] | None, Option("FROM:TO, such as 0:24, adds the area between two times.")
    ] = None
    level: Annotated[float | None, Option("The width of intervals; the fit's own by default.", share)] = None
    draws: Annotated[
        int | None,
        Option("How many of the fit's draws to use. By default, fewer the more subjects there are.", whole(2)),
    ] = None
    threads: Threads = None

    @property
    def settings(self) -> dict[str, float | str]:
        """The covariates that are set, with AMT, DUR, CMT and II for the regimen."""
        settings = dict(self.at or {})
        for name, value in {"AMT": self.dose, "DUR": self.infusion, "CMT": self.into, "II": self.interval}.items():
            if value is not None and settings.setdefault(name, value) != value:
                raise ClinfitError(f"`{name}` is set twice, to different values.")
        return settings

    @property
    def window_ends(self) -> tuple[float, float] | None:
        if (window := self.window) is None:
            return None
        ends = [finite_number("window", end) for end in (window.split(":") if isinstance(window, str) else window)]
        if len(ends) != 2 or not 0 <= ends[0] < ends[1]:
            raise ClinfitError(f"window takes two times from 0 on, the earlier first, such as 0:24; not `{window}`.")
        return ends[0], ends[1]

    @property
    def formulations(self) -> ColumnComparison | None:
        return None if self.compare is None else ColumnComparison.of(self.compare)
