"""The options of `regimens`."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Annotated

from clinfit.nmtran.options import RunValues
from clinfit.population.exposure.options import (
    Curve,
    Numbers,
    Settings,
    TargetRange,
    TimeColumn,
    Window,
    positive_numbers,
    set_covariates,
    window_ends,
)
from clinfit.population.fitted.options import HoldsFit, Values, held_values
from clinfit.support.errors import ClinfitError, finite_number
from clinfit.support.files import PathLike
from clinfit.support.options import Level, Option, Report, Seed, Threads, whole
from clinfit.tables.options import Data, Reading

AT_A_THRESHOLD = ("time_above", "time_below", "percent_above")
MEASURES = ("auc", "auc24", "average", "peak", "peak_time", "trough", "nadir", "nadir_time", *AT_A_THRESHOLD)
MOST_REGIMENS = 100
MOST_DOSES = 1000

Texts = str | Sequence[str] | None


@dataclass(frozen=True)
class TriedRegimen:
    """A dose and its schedule. With `per`, the amounts are for each unit of it. A single dose has no interval."""

    dose: float
    interval: float | None
    loading: float | None


@dataclass(frozen=True)
class RegimenOptions(Reading):
    """Simulate regimens for a population: percentiles of exposure or response, and the share within a target."""

    model: Annotated[HoldsFit | PathLike, Option("A saved fit, a model with every value fixed, or a control stream.")]
    patients: Annotated[
        Data | None, Option("A table of the patients' covariates. By default, the fit's own subjects.")
    ] = None
    _: KW_ONLY
    values: RunValues = None
    doses: Annotated[Numbers, Option("The amounts, such as 500,750,1000.")]
    intervals: Annotated[Numbers | None, Option("The intervals, such as 12,24. With none, there is one dose.")] = None
    per: Annotated[
        str | None, Option("The amounts are for each unit of this: a column such as WT, or an expression of columns.")
    ] = None
    loading: Annotated[Numbers | None, Option("Amounts for the first dose; 0 tries the regimen without one.")] = None
    infusion: Annotated[
        float | None, Option("How long each dose takes; 0 for a bolus. As the study's doses did by default.")
    ] = None
    into: Annotated[str | None, Option("The compartment to dose. That of the study's doses by default.")] = None
    after: Annotated[
        int | None,
        Option(
            "Give this many doses, and judge the interval after the last in place of the steady state.",
            whole(1, MOST_DOSES),
        ),
    ] = None
    window: Annotated[
        Window, Option("FROM:TO, such as 0:504, judges this span of time from the first dose, in place of an interval.")
    ] = None
    target: Annotated[
        Texts,
        Option(
            f"MEASURE=LOW:HIGH, such as trough=10:20 or nadir=0.5:, for one of {', '.join(MEASURES)}. "
            "Give several that must all hold.",
            repeated=True,
        ),
    ] = None
    threshold: Annotated[float | None, Option("Adds the time above and below this level.", finite_number)] = None
    by: Annotated[
        Texts,
        Option(
            "Adds subgroups: a column's categories or quartiles, or bins such as CRCL=30,60,90. May be repeated.",
            repeated=True,
        ),
    ] = None
    at: Annotated[Settings, set_covariates("for all patients")] = None
    set: Annotated[Values, held_values("gives a parameter its value, or a covariate as --at does.")] = None
    response: Curve = None
    time: TimeColumn = None
    percentiles: Annotated[Numbers, Option("The percentiles of patients to give. The median is always one.")] = (
        "5,50,95"
    )
    subjects: Annotated[
        int | None,
        Option(
            "How many patients to simulate, and again for each subgroup: 4,096, or 1,024 for an ODE.",
            whole(16, 200_000),
        ),
    ] = None
    draws: Annotated[
        int, Option("How many draws of a fit's parameters the intervals rest on; 0 for no intervals.", whole(0, 10_000))
    ] = 200
    level: Level = 0.95
    seed: Seed = None
    threads: Threads = None
    report: Report = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= (count := len(self.regimens)) <= MOST_REGIMENS:
            raise ClinfitError(f"The doses and intervals make {count:,} regimens; give from 1 to {MOST_REGIMENS}.")
        if self.intervals is None and (self.span is None or self.after not in (None, 1) or self.loading is not None):
            raise ClinfitError("Give --intervals. For a single dose, give only the time to judge, as in --window 0:24.")
        if self.loading is not None and self.dose_count is None:
            raise ClinfitError("A loading dose does not change the steady state. Give --after N or --window FROM:TO.")
        if (self.dose_count or 0) > MOST_DOSES:
            raise ClinfitError(f"The window holds {self.dose_count:,} doses, and the limit is {MOST_DOSES:,}.")
        if len({target.measure for target in self.targets}) < len(self.targets):
            raise ClinfitError("Give at most one target for each measure.")
        for target in self.targets:
            if target.measure in AT_A_THRESHOLD and self.threshold is None:
                raise ClinfitError(f"A target for {target.measure} needs the level, as in --threshold 4.")
        if self.shown_percentiles[-1] >= 100 or 0 < self.draws < 20:
            raise ClinfitError("Percentiles lie between 0 and 100, and an interval needs at least 20 draws.")

    @cached_property
    def regimens(self) -> list[TriedRegimen]:
        """Each amount with each interval and each loading dose."""
        intervals = [None] if self.intervals is None else positive_numbers("intervals", self.intervals)
        loadings = [0.0] if self.loading is None else positive_numbers("loading doses", self.loading, may_be_zero=True)
        return [
            TriedRegimen(amount, interval, loading or None)
            for loading in loadings
            for interval in intervals
            for amount in positive_numbers("doses", self.doses)
        ]

    @cached_property
    def span(self) -> tuple[float, float] | None:
        return window_ends(self.window)

    @cached_property
    def dose_count(self) -> int | None:
        """None at steady state. Without `after`, the doses go on until the window ends."""
        if self.after is not None or self.span is None:
            return self.after
        return max(math.ceil(self.span[1] / (regimen.interval or math.inf)) for regimen in self.regimens) or 1

    @cached_property
    def targets(self) -> list[TargetRange]:
        return [TargetRange.parse(text, MEASURES, may_be_open=True) for text in repeated(self.target)]

    @cached_property
    def shown_percentiles(self) -> list[float]:
        return sorted({50.0, *positive_numbers("percentiles", self.percentiles)})


def repeated(texts: Texts) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts or ())
