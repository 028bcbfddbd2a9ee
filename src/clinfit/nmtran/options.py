"""The options of `translate`, and the one that every command shares which takes a control stream."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from clinfit.support.files import PathLike
from clinfit.support.options import Option, Options
from clinfit.tables.options import Data

RunValues = Annotated[
    PathLike | None, Option("A NONMEM run's .ext file, whose final estimates replace a control stream's initial ones.")
]


@dataclass(frozen=True)
class TranslateOptions(Options):
    """Print a NONMEM control stream as a clinfit model."""

    model: Annotated[PathLike, Option("A control stream.")]
    data: Annotated[Data | None, Option("Its data, in place of the file that $DATA names.")] = None
    _: KW_ONLY
    values: RunValues = None
    table: Annotated[
        PathLike | None,
        Option("Write the rows that $INPUT and $DATA choose here, as CSV to fit the model to.", is_output=True),
    ] = None
