"""How public functions take a model or a saved fit."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal, Unpack

from clinfit.api.data import Reading, load_table
from clinfit.errors import ClinfitError, finite_number
from clinfit.files import PathLike, read_bytes, read_text
from clinfit.kinetics.selection import select_records
from clinfit.model.binding import Options
from clinfit.model.compartments import Compartments
from clinfit.model.outline import outline_of
from clinfit.tables import Data, Table

Covariates = Literal["next", "previous"]

_NETCDF_SIGNATURE = b"\x89HDF"


def _is_file(source: object) -> bool:
    # Unlike pathlib's, these take a long model's text without raising.
    return isinstance(source, str | os.PathLike) and os.path.isfile(os.path.expanduser(source))  # noqa: PTH111, PTH113


def model_text(model: str | PathLike) -> str:
    """Every model has a `~`, and a path has one only at its start, or in a file that exists."""
    is_text = isinstance(model, str) and ("~" in model[1:] or "\n" in model) and not _is_file(model)
    return str(model) if is_text else read_text(model)


def is_saved_fit(source: str | PathLike) -> bool:
    return _is_file(source) and (Path(source).suffix == ".nc" or read_bytes(source).startswith(_NETCDF_SIGNATURE))


def load_for_model(text: str, data: Data, **reading: Unpack[Reading]) -> Table:
    """As `load_table`, but `where` takes care not to lose the doses that a model on records needs."""
    where = reading.get("where")
    if where is None or not Compartments(outline_of(text)).has_records:
        return load_table(data, **reading)
    reading["where"] = None
    return select_records(load_table(data, **reading), where)


def model_options(
    values: Mapping[str, float] | None, tolerance: float, covariates: Covariates, lloq: float | None
) -> Options:
    if covariates not in ("next", "previous"):
        raise ClinfitError(f"covariates must be `next` or `previous`, not `{covariates}`.")
    numbers = {name: finite_number(name, value) for name, value in (values or {}).items()}
    return Options(numbers, tolerance, covariates == "previous", lloq)
