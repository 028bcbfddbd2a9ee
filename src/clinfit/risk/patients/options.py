"""The options that say how a table's patients and outcomes are read."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal

from clinfit.support.errors import positive_number
from clinfit.support.options import Level, Names, Option, Seed, whole
from clinfit.tables.options import Reading

Event = Annotated[str | None, Option("The outcome's level that is the event, where its words do not say.")]
Horizon = Annotated[
    float | None, Option("For an outcome Surv(time, event): the risk is of an event by this time.", positive_number)
]
Competing = Annotated[
    str | None, Option('A column or a condition, such as "status == 2": an ending that rules the event out.')
]


@dataclass(frozen=True)
class PatientOptions(Reading):
    _: KW_ONLY
    event: Event = None
    competing: Competing = None
    missing: Annotated[
        Literal["impute", "complete"], Option("Impute missing predictors, or use only the complete rows.")
    ] = "impute"
    imputations: Annotated[
        int | None, Option("How many copies to impute: 20, or fewer for a huge table.", whole(2, 200))
    ] = None
    patient: Annotated[
        Names, Option("The columns that tell patients apart, or none. By default a column such as ID, if it repeats.")
    ] = None
    resample_by: Annotated[
        Names, Option("A column of clusters, such as hospitals, whose rows are not independent. By default, patients.")
    ] = None
    level: Level = 0.95
    seed: Seed = None
