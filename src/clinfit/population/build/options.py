"""The options of `build`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from clinfit.support.errors import ClinfitError, positive_number
from clinfit.support.files import PathLike
from clinfit.support.options import Names, Option, Report, Scheduler, Seed, Threads, items, one_of, share, whole
from clinfit.tables.options import Data, Reading

# The choices for each part of a structure, the plainest first.
CHOICES = {
    "compartments": ("1", "2", "3"),
    "absorption": ("first-order", "lag", "zero-order", "transit"),
    "elimination": ("linear", "saturable", "both"),
    "error": ("combined", "proportional", "additive", "lognormal"),
}


def _allowed(part: str) -> Option:
    return Option(f"Those to try, with commas: {', '.join(CHOICES[part])}. All by default.", group="The space")


@dataclass(frozen=True)
class BuildOptions(Reading):
    """Find a population model for dosing records, or the covariates of a given model."""

    data: Annotated[Data, Option("Dosing records, or any table that --base fits.")]
    _: KW_ONLY
    route: Annotated[
        str | None, Option("bolus, infusion or extravascular; or 1=extravascular,2=bolus for doses with two CMTs.")
    ] = None
    base: Annotated[PathLike | None, Option("A model whose covariates alone are searched.")] = None
    response: Annotated[str | None, Option("The column of concentrations. By default DV or conc.")] = None
    candidates: Annotated[Names, Option("Columns to try as covariates, with commas.", group="The space")] = None
    categorical: Annotated[Names, Option("Candidates whose numbers are codes for categories.", group="The space")] = (
        None
    )
    parameters: Annotated[
        Names, Option("The parameters that may get covariates. By default, those that vary.", group="The space")
    ] = None
    allometry: Annotated[
        str | None, Option("A column of weights, which scales clearances by 0.75 and volumes by 1.", group="The space")
    ] = None
    compartments: Annotated[Names | int, _allowed("compartments")] = None
    absorption: Annotated[Names, _allowed("absorption")] = None
    elimination: Annotated[Names, _allowed("elimination")] = None
    error: Annotated[Names, _allowed("error")] = None
    force: Annotated[Names, Option('Parts to keep, such as "CL~WT,V~WT:power,sd(ka)".', group="The space")] = None
    forbid: Annotated[
        Names, Option('Parts never to try, such as "V~AGE,sd(ka),correlations,occasions".', group="The space")
    ] = None
    forward_p: Annotated[float, Option("A covariate enters if its test gives a p below this.", share)] = 0.01
    backward_p: Annotated[float, Option("A covariate stays if its test gives a p below this.", share)] = 0.001
    lloq: Annotated[float | None, Option("The limit of quantification.", positive_number)] = None
    bootstrap: Annotated[int, Option("Repeat the whole search on this many resamples.", whole(0, 10_000))] = 0
    seed: Seed = None
    threads: Threads = None
    cluster: Scheduler = None
    out: Annotated[
        PathLike | None, Option("A folder for the model, its fit and the record. Given again, it resumes the search.")
    ] = None
    report: Report = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.route is None) == (self.base is None):
            raise ClinfitError("Give --route to find a whole model, or --base to find a given model's covariates.")
        for name in (*CHOICES, "allometry", "response") if self.base is not None else ():
            if getattr(self, name) is not None:
                raise ClinfitError(f"--base keeps its model as it is, so --{name} does not apply.")
        if self.base is not None and not items(self.candidates):
            raise ClinfitError("--base searches covariates, so name them with --candidates.")
        if self.backward_p > self.forward_p:
            raise ClinfitError("backward_p must not be above forward_p.")
        for part, choices in CHOICES.items():
            for choice in self.allowed(part):
                one_of(choices)(part, choice)

    def allowed(self, part: str) -> tuple[str, ...]:
        given = getattr(self, part)
        return tuple(items(str(given) if isinstance(given, int) else given)) or CHOICES[part]
