"""The arguments and options that several of the population's commands share."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, Protocol

from clinfit.support.errors import finite_number
from clinfit.support.files import PathLike
from clinfit.support.options import Option, between, named_numbers, share
from clinfit.tables.options import Data

if TYPE_CHECKING:
    from clinfit.population.fitted.fitted import Fitted


class HoldsFit(Protocol):
    """A `clinfit.Fit`, as the commands that it calls see it."""

    fitted: "Fitted"


def held_values(help: str) -> Option:
    """The option `set`, which gives parameters their values by name."""

    def check(_: str, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            finite_number(name, value)

    return Option(f"NAME=VALUE {help} May be repeated.", check, repeated=True, parse=named_numbers)


Fits = Sequence[HoldsFit | PathLike | list[HoldsFit | PathLike] | Mapping[str, HoldsFit | PathLike]]
SavedFit = Annotated[HoldsFit | PathLike, Option("A fit, as saved by `fit --out`.")]
ModelOrFit = Annotated[HoldsFit | PathLike, Option("A model, a saved fit, or a NONMEM control stream.")]
FitOrRun = Annotated[HoldsFit | PathLike, Option("A fit, as saved by `fit --out`, or a NONMEM control stream.")]
RunData = Annotated[Data | None, Option("A control stream's data, in place of the file that $DATA names.")]
RunTables = Annotated[
    PathLike | None, Option("Write a control stream's $TABLE files in this folder, and for a fit its .ext and .phi.")
]
FitLevel = Annotated[float | None, Option("The width of intervals; the fit's own by default.", share)]
Task = Literal["predict", "simulate", "dose"]  # what a model is wanted for
Values = Mapping[str, float] | None
Tolerance = Annotated[
    float | None,
    Option("The relative tolerance of ODE solves; 1e-6, or a fit's own, by default.", between(1e-13, 0.01)),
]
Covariates = Annotated[
    Literal["next", "previous"] | None,
    Option(
        "Whether an interval takes a changing covariate from the row that ends it, as NONMEM does and by default, "
        "or from the one before."
    ),
]
