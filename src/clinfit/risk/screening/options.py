"""The options of `risk screen`."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from clinfit.risk.patients.options import Competing
from clinfit.support.options import Level, Names, Option, Report, Seed
from clinfit.tables.options import Data, Reading


@dataclass(frozen=True)
class ScreenOptions(Reading):
    """Test each variable against the outcome, and give the baseline table."""

    data: Annotated[Data, Option("The table: one row for each patient.")]
    outcome: Annotated[
        str, Option('A column, a condition such as "death or stroke", or "Surv(days, death)".', named=True)
    ]
    _: KW_ONLY
    predictors: Annotated[Names, Option("Columns to test, with commas. By default, all the others.")] = None
    categorical: Annotated[Names, Option("Numeric columns that are codes for categories.")] = None
    ordered: Annotated[
        Names,
        Option('Columns of ordered categories, which get a trend test. Give an order as "grade=low<middle<high".'),
    ] = None
    event: Annotated[str | None, Option("The outcome's level that odds ratios are for.")] = None
    competing: Competing = None
    level: Level = 0.95
    seed: Seed = None
    report: Report = None
