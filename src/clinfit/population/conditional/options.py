"""The options of `conditional_effects`."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from clinfit.nmtran.options import RunValues
from clinfit.population.fitted.options import FitOrRun
from clinfit.support.options import Level, Names, Option, Options, named_texts

Conditions = Mapping[str, float | str | Sequence[float | str]] | None


@dataclass(frozen=True)
class ConditionalOptions(Options):
    """The typical subject's curve or parameters as a column changes, or two together, with the others held."""

    fit: FitOrRun
    columns: Annotated[
        Names, Option("Such as WT,SEX, or WT:SEX for an interaction. By default each, and the model's interactions.")
    ] = None
    _: KW_ONLY
    values: RunValues = None
    at: Annotated[
        Conditions,
        Option(
            "NAME=VALUE holds a column, and NAME=A,B,C gives the values of one that changes. May be repeated.",
            repeated=True,
            parse=named_texts,
        ),
    ] = None
    level: Level = 0.95
