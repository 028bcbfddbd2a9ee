"""The options of `exposure`, and those of any command that takes regimens and targets."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from clinfit.nmtran.options import RunValues
from clinfit.population.fitted.options import FitOrRun, RunData
from clinfit.support.errors import ClinfitError, did_you_mean, finite_number, positive_number
from clinfit.support.options import ColumnComparison, Option, Options, Report, Threads, named_texts, share, whole

INTO = "--into"  # the setting for the dosed compartment, since a model may read a column CMT for the observed one

Settings = Mapping[str, float | str] | None
Numbers = str | float | Iterable[float]
Window = str | tuple[float, float] | None
TimeColumn = Annotated[str | None, Option("The column that is the time, where a formula leaves it in doubt.")]
Curve = Annotated[
    str | int | None,
    Option("The curve: a response by its label or position, a definition or a compartment. The first by default."),
]


def set_covariates(whose: str) -> Option:
    return Option(f"NAME=VALUE sets a covariate {whose}. May be repeated.", repeated=True, parse=named_texts)


def positive_numbers(name: str, given: Numbers, may_be_zero: bool = False) -> list[float]:
    if isinstance(given, str) and re.search(r"(^|,)0\d", given):
        raise ClinfitError(f"In `{given}`, commas part the {name}. Write a thousand as 1000.")
    values = given.split(",") if isinstance(given, str) else given if isinstance(given, Iterable) else [given]
    numbers = (0.0 if may_be_zero and not finite_number(name, x) else positive_number(name, x) for x in values)
    return list(dict.fromkeys(numbers))


def window_ends(window: Window) -> tuple[float, float] | None:
    if window is None:
        return None
    ends = [finite_number("window", end) for end in (window.split(":") if isinstance(window, str) else window)]
    if len(ends) != 2 or not 0 <= ends[0] < ends[1]:
        raise ClinfitError(f"window takes two times from 0 on, the earlier first, such as 0:24; not `{window}`.")
    return ends[0], ends[1]


@dataclass(frozen=True)
class TargetRange:
    """The range that a measure should lie in. A side that is left open is infinite."""

    measure: str
    low: float
    high: float

    @classmethod
    def parse(cls, text: str, measures: Sequence[str], may_be_open: bool = False) -> "TargetRange":
        name, _, limits = (part.strip() for part in text.partition("="))
        if name.casefold() not in measures:
            known = f"{', '.join(measures[:-1])} or {measures[-1]}"
            raise ClinfitError(f"A target is for {known}, not `{name}`.{did_you_mean(name, measures)}")
        ends = [end.strip() for end in limits.split(":")]
        if may_be_open and (len(ends) != 2 or not any(ends)):
            raise ClinfitError(f"A target is written as trough=10:20, or trough=10: for at least 10; not `{text}`.")
        if not may_be_open and (len(ends) != 2 or not all(ends)):
            raise ClinfitError(
                f"A target has two sides, as in trough=10:20, since with one the most extreme dose wins; not `{text}`."
            )
        low, high = (
            finite_number("target", end) if end else far for end, far in zip(ends, (-math.inf, math.inf), strict=True)
        )
        if not low < high:
            raise ClinfitError(f"A target's lower side comes first, and is below the upper; not `{text}`.")
        return cls(name.casefold(), low, high)


@dataclass(frozen=True)
class ExposureOptions(Options):
    """AUC, Cmax, Tmax, half-life and mean residence time of a fitted curve, for the typical subject and each one."""

    fit: FitOrRun
    data: RunData = None
    _: KW_ONLY
    values: RunValues = None
    time: TimeColumn = None
    at: Annotated[Settings, set_covariates("for all subjects")] = None
    compare: Annotated[
        str | None, Option("COLUMN=TEST/REFERENCE, such as FORM=T/R, adds the ratio between two formulations.")
    ] = None
    response: Curve = None
    dose: Annotated[float | None, Option("The dose, in place of each subject's first.")] = None
    infusion: Annotated[float | None, Option("How long the dose takes; 0 for a bolus.")] = None
    into: Annotated[str | None, Option("The compartment that the dose goes into.")] = None
    interval: Annotated[float | None, Option("Adds the steady state with a dose this often.")] = None
    window: Annotated[Window, Option("FROM:TO, such as 0:24, adds the area between two times.")] = None
    level: Annotated[float | None, Option("The width of intervals; the fit's own by default.", share)] = None
    draws: Annotated[
        int | None,
        Option("How many of the fit's draws to use. By default, fewer the more subjects there are.", whole(2)),
    ] = None
    threads: Threads = None
    report: Report = None

    @property
    def settings(self) -> dict[str, float | str]:
        """The covariates that are set, with AMT, DUR, INTO and II for the regimen."""
        settings = dict(self.at or {})
        for name, value in {"AMT": self.dose, "DUR": self.infusion, INTO: self.into, "II": self.interval}.items():
            if value is not None and settings.setdefault(name, value) != value:
                raise ClinfitError(f"`{name}` is set twice, to different values.")
        return settings

    @property
    def formulations(self) -> ColumnComparison | None:
        return None if self.compare is None else ColumnComparison.of(self.compare)
