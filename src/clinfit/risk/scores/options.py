"""The options of the commands that make and use a score."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated, Literal, Protocol

from clinfit.risk.patients.options import Competing, Event, Horizon, PatientOptions
from clinfit.support.errors import ClinfitError, positive_number
from clinfit.support.files import PathLike
from clinfit.support.options import (
    Level,
    Names,
    Option,
    Options,
    Report,
    Scheduler,
    Threads,
    items,
    named_texts,
    one_of,
    share,
    whole,
)
from clinfit.tables.options import Data, Reading

if TYPE_CHECKING:
    from clinfit.risk.scores.equation import Equation
    from clinfit.risk.scores.findings import PublishedFindings, ScoreFindings


class HoldsScore(Protocol):
    """A `clinfit.risk.Score`, as the commands that it calls see it."""

    @property
    def details(self) -> "ScoreFindings | PublishedFindings": ...

    @property
    def equation(self) -> "Equation": ...


ScoreSource = HoldsScore | PathLike
SavedScore = Annotated[ScoreSource, Option("A score saved by `risk fit`, `define` or `update`.")]
SaveTo = Annotated[PathLike | None, Option("Save the score as JSON.", is_output=True)]
Resamples = Annotated[
    int | None,
    Option("Resamples to correct for optimism: 200, or fewer for a huge table. 0 skips it.", whole(0, 100_000)),
]
OutcomeHere = Annotated[str | None, Option("The outcome, if this table has it in another form than the score's.")]
NewPatients = Annotated[Data, Option("New patients, with their outcomes.")]


@dataclass(frozen=True)
class BuildingOptions(PatientOptions):
    _: KW_ONLY
    bootstrap: Resamples = None
    validate_by: Annotated[
        str | None, Option("A column of centres or periods. Each is judged by a score built without it.")
    ] = None
    threads: Threads = None
    cluster: Scheduler = None
    out: SaveTo = None
    report: Report = None


@dataclass(frozen=True)
class RiskFitOptions(BuildingOptions):
    """Build a logistic or Cox risk score and validate it."""

    data: Annotated[Data, Option("The table: one row for each patient.")]
    formula: Annotated[
        str, Option('Such as "death ~ rcs(age, 4) + sex", "(death or stroke) ~ age" or "Surv(days, death) ~ age".')
    ]
    _: KW_ONLY
    horizon: Horizon = None
    select: Annotated[Names, Option('Choose among the variables by "screen", "backward" or "screen,backward".')] = None
    screen_p: Annotated[float, Option("The screen keeps a variable whose bivariate p is below this.", share)] = 0.2
    keep: Annotated[Names, Option("Variables that selection may not drop, with commas.")] = None
    penalty: Annotated[
        Literal["none", "firth", "ridge", "lasso"], Option("The penalty. Separated data get Firth's in any case.")
    ] = "none"
    strength: Annotated[
        float | None, Option("The strength of a ridge or lasso penalty. By default, chosen by AIC.", positive_number)
    ] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for step in items(self.select):
            one_of(("screen", "backward"))("select", step)
        if self.strength is not None and self.penalty not in ("ridge", "lasso"):
            raise ClinfitError("strength belongs with a penalty of ridge or lasso.")
        if items(self.keep) and not items(self.select):
            raise ClinfitError(
                "keep protects variables from the screen and from backward selection, so it needs select."
            )


@dataclass(frozen=True)
class RiskPredictOptions(Reading):
    """Give each patient's risk, with an interval."""

    score: SavedScore
    data: Annotated[Data, Option("The patients. No outcome is needed.")]
    _: KW_ONLY
    level: Level = 0.95


@dataclass(frozen=True)
class RatioOptions(Options):
    """The odds or hazard ratio between two values of a variable, such as a spline's."""

    score: SavedScore
    compare: Annotated[str, Option("VARIABLE=VALUE/REFERENCE, such as age=70/50.", named=True)]
    _: KW_ONLY
    at: Annotated[
        Mapping[str, float | str] | None,
        Option("NAME=VALUE sets a variable that it interacts with. May be repeated.", repeated=True, parse=named_texts),
    ] = None
    level: Level = 0.95


@dataclass(frozen=True)
class ValidateOptions(PatientOptions):
    """Judge a score on new patients."""

    score: SavedScore
    data: NewPatients
    _: KW_ONLY
    outcome: OutcomeHere = None
    validate_by: Annotated[str | None, Option("A column of centres or periods. Each is judged apart too.")] = None
    report: Report = None


@dataclass(frozen=True)
class DefineOptions(Options):
    """Enter a published score by its equation."""

    equation: Annotated[
        str, Option("The logit, as in `death ~ -6 + 0.06*age`, or a Cox index, as in `Surv(days, death) ~ 0.03*age`.")
    ]
    _: KW_ONLY
    horizon: Horizon = None
    baseline_survival: Annotated[
        float | None, Option("For a Cox score: the chance of no event by the horizon, where the index is 0.", share)
    ] = None
    values: Annotated[Names, Option('What each variable may be, as in "age=18:100,sex=F/M,smoker=0/1".')] = None
    event: Event = None
    competing: Competing = None
    out: SaveTo = None
    report: Report = None


@dataclass(frozen=True)
class UpdateOptions(BuildingOptions):
    """Recalibrate a score to new patients, or fit its coefficients again."""

    score: SavedScore
    data: NewPatients
    _: KW_ONLY
    method: Annotated[
        Literal["intercept", "slope", "refit"],
        Option("Estimate the intercept; that and one factor for all the slopes; or every coefficient."),
    ] = "intercept"
    outcome: OutcomeHere = None
    horizon: Annotated[float | None, Option("A new horizon, for a Cox score.", positive_number)] = None


@dataclass(frozen=True)
class RiskCompareOptions(PatientOptions):
    """Compare two scores on the same patients."""

    first: SavedScore
    second: SavedScore
    data: NewPatients
    _: KW_ONLY
    outcome: OutcomeHere = None
    names: Annotated[Names, Option("What to call the two scores, with a comma.")] = None
    report: Report = None


@dataclass(frozen=True)
class CalculatorOptions(Options):
    """Write one offline page on which a clinician enters a patient."""

    scores: Annotated[ScoreSource | Sequence[ScoreSource], Option("One or more saved scores.", repeated=True)]
    _: KW_ONLY
    out: Annotated[PathLike | None, Option("The page to write.", is_output=True)] = "calculator.html"
    title: Annotated[str, Option("The page's heading.")] = "Risk calculator"
    names: Annotated[Names, Option("A heading for each score, with commas.")] = None
    labels: Annotated[
        str | Mapping[str, str] | None,
        Option('What to show for variables and choices, as "age=Age in years,race:1=White".'),
    ] = None
    level: Level = 0.95
