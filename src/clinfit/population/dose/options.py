"""The options of `dose`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Annotated

from clinfit.nmtran.options import RunValues
from clinfit.population.exposure.options import Curve, Numbers, Settings, TargetRange, positive_numbers, set_covariates
from clinfit.population.fitted.options import Covariates, HoldsFit, Values, held_values
from clinfit.support.errors import ClinfitError, finite_number
from clinfit.support.files import PathLike
from clinfit.support.options import Level, Names, Option, Report, Seed, Threads, whole
from clinfit.tables.options import Data, Reading

MEASURES = ("trough", "peak", "auc24")
MOST_REGIMENS = 400


@dataclass(frozen=True)
class DoseOptions(Reading):
    """Update one patient's parameters, and rank doses and intervals by the chance of meeting a target."""

    model: Annotated[HoldsFit | PathLike, Option("A saved fit, a model with every value fixed, or a control stream.")]
    patient: Annotated[Data, Option("One new patient's dosing records, levels and covariates.")]
    _: KW_ONLY
    values: RunValues = None
    target: Annotated[
        str | Sequence[str],
        Option("trough=LOW:HIGH, peak=LOW:HIGH or auc24=LOW:HIGH. Give several that must all hold.", repeated=True),
    ]
    doses: Annotated[Numbers, Option("The candidate amounts, such as 500,750,1000.")]
    intervals: Annotated[Numbers, Option("The candidate intervals, such as 8,12,24.")]
    infusion: Annotated[
        float | None, Option("How long each dose takes; 0 for a bolus. As the patient's doses did by default.")
    ] = None
    into: Annotated[str | None, Option("The compartment to dose. That of the patient's doses by default.")] = None
    after: Annotated[
        int | None,
        Option("Judge the interval that follows this many more doses, and not the steady state.", whole(1, 1000)),
    ] = None
    start: Annotated[
        float | None,
        Option(
            "The time of the next dose. By default one interval after the last, and not before the table's last row.",
            finite_number,
        ),
    ] = None
    at: Annotated[Settings, set_covariates("for the future, in place of its latest value")] = None
    response: Curve = None
    occasion: Annotated[
        str | None, Option("The column of occasions, or none, where a fixed model leaves it in doubt.")
    ] = None
    ignore: Annotated[
        Names, Option("Columns that the model does not read, and that say nothing of the patient, the drug or a unit.")
    ] = None
    set: Annotated[Values, held_values("gives a model's parameter its value.")] = None
    lloq: Annotated[float | None, Option("The limit of levels written BLQ.", finite_number)] = None
    covariates: Covariates = None
    level: Level = 0.95
    draws: Annotated[int, Option("How many draws of the patient the chances rest on.", whole(100, 50_000))] = 4000
    seed: Seed = None
    threads: Threads = None
    report: Report = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.targets or len({target.measure for target in self.targets}) < len(self.targets):
            raise ClinfitError("Give at least one target, and at most one each for trough, peak and auc24.")
        if not 1 <= (count := len(self.candidates)) <= MOST_REGIMENS:
            raise ClinfitError(f"The doses and intervals make {count:,} regimens; give from 1 to {MOST_REGIMENS}.")

    @cached_property
    def targets(self) -> list[TargetRange]:
        texts = [self.target] if isinstance(self.target, str) else self.target
        return [TargetRange.parse(text, MEASURES) for text in texts]

    @cached_property
    def candidates(self) -> list[tuple[float, float]]:
        """Each amount with each interval."""
        amounts, intervals = positive_numbers("doses", self.doses), positive_numbers("intervals", self.intervals)
        return [(amount, interval) for interval in intervals for amount in amounts]
