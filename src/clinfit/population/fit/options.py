"""The options of `fit` and `summary`."""

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Annotated, TypeAlias, get_args

from clinfit.engine.inference.methods import MethodName, refuse_misplaced
from clinfit.engine.inference.settings import FitSettings
from clinfit.nmtran.options import RunValues
from clinfit.population.fitted.options import (
    Covariates,
    FitLevel,
    FitOrRun,
    HoldsFit,
    RunData,
    RunTables,
    Tolerance,
    Values,
    held_values,
)
from clinfit.support.errors import ClinfitError
from clinfit.support.files import PathLike
from clinfit.support.options import Names, Option, Options, Report, Seed
from clinfit.tables.options import Data, Reading

if TYPE_CHECKING:
    MethodIfGiven: TypeAlias = MethodName
else:
    _names, _option = get_args(MethodName)
    MethodIfGiven = Annotated[_names | None, Option(f"{_option.help} By default nuts, or a control stream's own.")]
EarlierFit = Annotated[
    HoldsFit | PathLike | None, Option("Start from this earlier fit's estimates and effects, wherever names match.")
]


@dataclass(frozen=True)
class FitOptions(FitSettings, Reading):
    """Fit a model to a table."""

    model: Annotated[PathLike, Option("A model file, or a NONMEM control stream.")]
    data: Annotated[Data | None, Option("A table, or - for standard input. A control stream has its own.")] = None
    _: KW_ONLY
    method: MethodIfGiven = None  # type: ignore[assignment]  # `fit` chooses one once it has read the model
    by: Annotated[
        str | None, Option("Fit each value of this column alone, by least squares. Prints CSV with one row a fit.")
    ] = None
    set: Annotated[Values, held_values("holds a parameter, as a `fix` line does.")] = None
    values: RunValues = None
    from_: EarlierFit = None  # type: ignore[assignment]  # `fit` reads it before a method sees these options
    lloq: Annotated[float | None, Option("The limit of quantification, for levels marked BLQ.")] = None
    tolerance: Tolerance = 1e-6
    covariates: Covariates = "next"
    seed: Seed = None  # type: ignore[assignment]  # `fit` chooses one before a method sees these options
    out: Annotated[PathLike | None, Option("Save the fit to this netCDF file.", is_output=True)] = None
    tables: RunTables = None
    pointwise: Annotated[
        bool, Option("Also save each observation's log-likelihood and predictive draws, for ArviZ.")
    ] = False
    keep: Annotated[
        Names, Option("Columns to keep in the saved fit and the report beside the model's own, with commas; or all.")
    ] = None
    report: Report = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.by is not None and self.report is not None:
            raise ClinfitError("--report is for one fit, and --by makes several. Choose one with --where.")
        if self.by is not None and self.tables is not None:
            raise ClinfitError("--tables is for one fit, and --by makes several. Choose one with --where.")
        if self.cluster is not None and not self.bootstrap:
            raise ClinfitError("--cluster runs the resamples of --bootstrap. One fit runs on this machine.")
        if self.method is None:  # it is chosen once the model is read, and the rest is checked then
            return
        if self.evaluate and self.method == "nuts":  # the default, which has no objective
            object.__setattr__(self, "method", "ml")
        if self.pointwise and (self.out is None or self.method != "nuts"):
            raise ClinfitError("--pointwise adds to a saved posterior, so it needs --out and --method nuts.")
        refuse_misplaced(self.method, self)
        self._refuse_rival_intervals()
        if self.by and (self.out or self.bootstrap):
            raise ClinfitError(
                "--by gives a table of separate fits, which cannot be saved as one fit, reported or resampled."
            )

    def _refuse_rival_intervals(self) -> None:
        has_errors = self.errors not in (None, "hessian")
        if self.evaluate and (has_errors or self.bootstrap or self.by):
            raise ClinfitError("--evaluate estimates nothing, so it does not go with --errors, --bootstrap or --by.")
        if has_errors and self.bootstrap:
            raise ClinfitError(f"--errors {self.errors} and --bootstrap are two ways to find intervals. Choose one.")
        if has_errors and self.by:
            raise ClinfitError(f"--errors {self.errors} is for one fit, and --by makes several. Choose one by --where.")
        if self.stratify and not self.bootstrap:
            raise ClinfitError("--stratify says how to draw the resamples of --bootstrap, so give that too.")


@dataclass(frozen=True)
class SummaryOptions(Options):
    """Print a saved fit again."""

    fit: FitOrRun
    data: RunData = None
    _: KW_ONLY
    values: RunValues = None
    level: FitLevel = None
    report: Report = None
