"""The options of `simulate`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from clinfit.nmtran.options import RunValues
from clinfit.population.fitted.options import (
    Covariates,
    ModelOrFit,
    RunTables,
    Tolerance,
    Values,
    held_values,
)
from clinfit.support.errors import finite_number
from clinfit.support.options import Option, Seed, Threads, whole
from clinfit.tables.options import Data, Reading

SimulatedLimit = Annotated[float | None, Option("Censor simulated responses below this limit.", finite_number)]


@dataclass(frozen=True)
class SimulateOptions(Reading):
    """Simulate a table's rows from a model with given values, or from a fit."""

    model: ModelOrFit
    data: Annotated[Data | None, Option("The rows to simulate, with or without responses. A fit's own by default.")] = (
        None
    )
    _: KW_ONLY
    values: RunValues = None
    set: Annotated[Values, held_values("gives a parameter its value.")] = None
    replicates: Annotated[
        int | None, Option("How many times to simulate the table: 1, or a control stream's SUBPROBLEMS.", whole(1))
    ] = None
    draw_parameters: Annotated[
        bool, Option("Give each replicate its own draw of a fit's parameters, in place of the estimates.")
    ] = False
    lloq: SimulatedLimit = None
    tolerance: Tolerance = None
    covariates: Covariates = None
    seed: Seed = None
    threads: Threads = None
    tables: RunTables = None
