"""The options of `study`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from clinfit.engine.inference.methods import refuse_misplaced
from clinfit.engine.inference.settings import MethodOptions
from clinfit.nmtran.options import RunValues
from clinfit.population.fit.options import MethodIfGiven
from clinfit.population.fitted.options import (
    Covariates,
    ModelOrFit,
    Tolerance,
    Values,
    held_values,
)
from clinfit.population.simulate.options import SimulatedLimit
from clinfit.support.files import PathLike
from clinfit.support.options import Option, Report, Scheduler, Seed, Threads, whole
from clinfit.tables.options import Data, Reading

_OUT = "Keep each replicate in this file as it finishes. The same command then resumes an interrupted study."


@dataclass(frozen=True)
class StudyOptions(MethodOptions, Reading):
    """Simulate a design many times, refit each, and report bias, precision, coverage and calibration."""

    model: ModelOrFit
    design: Annotated[
        Data | None, Option("The rows to simulate; it needs no response column. A control stream has its own.")
    ] = None
    _: KW_ONLY
    values: RunValues = None
    replicates: Annotated[int, Option("How many data sets to simulate and fit.", whole(2, 100_000))] = 200
    set: Annotated[
        Values, held_values("is a true value, still estimated. Others are a fit's estimates, or drawn from the priors.")
    ] = None
    lloq: SimulatedLimit = None
    method: MethodIfGiven = None  # type: ignore[assignment]  # `study` chooses one once it has read the model
    tolerance: Tolerance = None
    covariates: Covariates = None
    seed: Seed = None
    threads: Threads = None
    cluster: Scheduler = None
    out: Annotated[PathLike | None, Option(_OUT, is_output=True)] = None
    report: Report = None

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_misplaced(self.method, self)
