"""The options of `table`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from clinfit.population.fitted.options import FitLevel, Fits, RunData
from clinfit.support.errors import ClinfitError
from clinfit.support.files import PathLike
from clinfit.support.options import Names, Option, Options, items, one_of, whole

FIGURES = ("se", "rse", "interval", "cv", "shrinkage")  # that may follow an estimate
_SUFFIXES = (".csv", ".docx", ".tex", ".html")


def check_suffix(_: str, path: PathLike) -> None:
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise ClinfitError(f"The name {path} does not say which format to write. End it in {', '.join(_SUFFIXES)}.")


def _check_figures(option: str, names: Names) -> None:
    for name in items(names):
        one_of(("estimate", *FIGURES))(option, name)


@dataclass(frozen=True)
class TableOptions(Options):
    """A report's table of parameters, with RSE, CV and shrinkage, for one fit or several side by side."""

    fits: Annotated[
        Fits, Option("Fits, as saved by `fit --out`, or NONMEM control streams.", variadic=True, repeated=True)
    ]
    _: KW_ONLY
    out: Annotated[
        PathLike | None, Option("Write the table here, as .csv, .docx, .tex or .html.", check_suffix, is_output=True)
    ] = None
    values: Annotated[
        PathLike | Sequence[PathLike] | None,
        Option("A NONMEM run's .ext file. Give one for each control stream, in their order.", repeated=True),
    ] = None
    data: RunData = None
    names: Annotated[Names, Option("The fits' headings, such as Base,Final. Their files' names by default.")] = None
    title: Annotated[str, Option("The table's caption.")] = "Parameter estimates"
    columns: Annotated[
        Names,
        Option(
            f"What follows each estimate, among {','.join(FIGURES)}. "
            "By default all but se, and with over two fits no interval.",
            _check_figures,
        ),
    ] = None
    digits: Annotated[int, Option("The fewest significant digits of an estimate.", whole(2, 10))] = 3
    level: FitLevel = None
    standalone: Annotated[bool, Option("Make a .tex file a whole document, and not a table to \\input.")] = False
