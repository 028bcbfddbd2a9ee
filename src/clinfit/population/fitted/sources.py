"""How a command takes a model, a fit, and the table for either."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

from clinfit.engine.model.outline import outline_of
from clinfit.engine.model.reading.binding import ModelOptions
from clinfit.engine.model.reading.compartments import Compartments
from clinfit.loading import reading_for_model
from clinfit.nmtran.source import is_control_stream
from clinfit.population.fitted.fitted import Fitted
from clinfit.population.fitted.options import Covariates, Fits, HoldsFit, Task, Tolerance, Values
from clinfit.records.loading import admit, load_records
from clinfit.support.errors import ClinfitError
from clinfit.support.files import PathLike, read_bytes, read_text
from clinfit.tables import Data, Table
from clinfit.tables.options import USUAL_READING, Reading

if TYPE_CHECKING:
    from clinfit.nmtran.stream import ControlStream
    from clinfit.population.fitted.streams import PublishedRun

_NETCDF_SIGNATURE = b"\x89HDF"


@dataclass(frozen=True)
class ModelSource:
    """A model's text and options, and the fit that they came from, if any."""

    text: str
    options: ModelOptions
    fitted: Fitted | None = None
    run: "PublishedRun | None" = None  # for a control stream

    @classmethod
    def of_fit(cls, fitted: Fitted) -> "ModelSource":
        return cls(fitted.recipe.text, fitted.recipe.options, fitted)

    @classmethod
    def of(
        cls, model: HoldsFit | PathLike, values: PathLike | None, data: Data | None, reading: Reading, task: Task
    ) -> "ModelSource":
        """A control stream is translated for the rows that it will be used on, so this needs to know of those."""
        if is_stream(model):
            from clinfit.population.fitted.streams import PublishedRun

            run = PublishedRun.of(model, values, data, reading, task)
            return cls(run.translation.text, ModelOptions(), run=run)
        if isinstance(model, str | os.PathLike) and not _is_saved_fit(model):
            _refuse_values(values)
            return cls(model_text(model), ModelOptions())
        return cls.of_fit(as_fitted(model, values))

    @property
    def estimates(self) -> dict[str, float]:
        """A fit's or a control stream's values, by the parameter's name."""
        return self.fitted.typical_by_name if self.fitted else self.run.translation.values if self.run else {}

    @cached_property
    def stream(self) -> "ControlStream | None":
        """The control stream that the model or the fit came from."""
        if self.fitted is None or self.fitted.nonmem is None:
            return self.run.stream if self.run else None
        from clinfit.nmtran.stream import read_stream

        return read_stream(self.fitted.nonmem.control_stream)

    def rows(self, data: Data | Table | None, reading: Reading, task: Task = "predict") -> Table:
        """The table to use the model on. A patient's is nobody's data set, so NONMEM's rules do not read it."""
        use = Compartments(outline_of(self.text)).use
        use = replace(use, follows_nonmem=False) if task == "dose" else use
        if self.run is not None:
            return admit(self.run.table, reading, use)
        if data is None:
            raise ClinfitError("Give a table of rows after the model. Only a NONMEM control stream names its own.")
        if self.fitted is not None and self.stream is not None and not isinstance(data, Table):
            from clinfit.population.fitted.stream_rows import rows_for

            return admit(rows_for(self.stream, data, reading, task, self.fitted.recipe.table), reading, use)
        earlier = self.fitted.recipe.table if self.fitted and task == "predict" else None
        return load_records(data, reading_for_model(self.text, reading, earlier), use)

    def options_with(
        self, values: Values, tolerance: Tolerance, covariates: Covariates, lloq: float | None
    ) -> ModelOptions:
        """The model's options, with those that are given in place of its own."""
        own = self.options
        return replace(
            own,
            values={**own.values, **{name: float(value) for name, value in (values or {}).items()}},
            tolerance=tolerance or own.tolerance,
            carry_forward=covariates == "previous" if covariates else own.carry_forward,
            lloq=own.lloq if lloq is None else lloq,
        )


def is_stream(model: HoldsFit | PathLike) -> TypeGuard[PathLike]:
    """Whether it is a NONMEM control stream, or the path of one."""
    if not isinstance(model, str | os.PathLike) or _is_saved_fit(model):
        return False
    return is_control_stream(read_bytes(model).decode("latin-1") if _is_file(model) else str(model))


def _refuse_values(values: PathLike | None) -> None:
    if values is not None:
        raise ClinfitError("--values is for a NONMEM control stream. A fit has its own, and a model takes --set.")


def caveats_of(source: HoldsFit | PathLike, fitted: Fitted) -> list[str]:
    """What was said on reading a control stream in place of a fit, which a page has to say again to its reader."""
    return fitted.provenance.notes if is_stream(source) else []


def as_fitted(
    fit: HoldsFit | PathLike,
    values: PathLike | None = None,
    data: Data | None = None,
    reading: Reading = USUAL_READING,
    needs_observations: bool = True,
) -> Fitted:
    """A fit, or a control stream evaluated on its data at its values. The other arguments are for a stream."""
    if is_stream(fit):
        from clinfit.population.fitted.streams import PublishedRun

        run = PublishedRun.of(fit, values, data, reading, "predict")
        notes = (*run.notes, "The estimates are taken as exact, so intervals are too narrow.")
        return replace(run, notes=notes).evaluated(reading, needs_observations)
    _refuse_values(values)
    if data is not None:
        raise ClinfitError("A table goes only with a NONMEM control stream here. A fit holds its own rows.")
    if isinstance(fit, str | os.PathLike):
        from clinfit.population.fitted.storage import load

        return load(fit)
    if not hasattr(fit, "fitted"):
        raise ClinfitError(f"This needs one fit, or the path of a saved one, not a {type(fit).__name__}.")
    return fit.fitted


def named_fits(fits: Fits) -> dict[str, HoldsFit | PathLike]:
    """Fits that come singly, in lists or in dicts, each under a name of its own: its key, its path or its number."""
    named = {}
    flat = [fit for given in fits for fit in (given if isinstance(given, list) else [given])]
    for number, given in enumerate(flat, start=1):
        own_name = f"fit {number}" if hasattr(given, "fitted") or "\n" in str(given) else str(given)
        for name, fit in given.items() if isinstance(given, Mapping) else [(own_name, given)]:
            named[f"{name} ({number})" if name in named else name] = fit
    return named


def model_text(model: PathLike) -> str:
    """The text, or the file's. Every model has a `~`; a path has one only at its start, or in a file that exists."""
    is_text = isinstance(model, str) and ("~" in model[1:] or "\n" in model) and not _is_file(model)
    return str(model) if is_text else read_text(model)


def load_for_model(text: str, data: Data | Table, reading: Reading) -> Table:
    """Load the table. `where` takes care not to lose the doses that a model on records needs."""
    return load_records(data, reading_for_model(text, reading), Compartments(outline_of(text)).use)


def _is_file(source: PathLike) -> bool:
    # Unlike pathlib's, these take a long model's text without raising.
    return os.path.isfile(os.path.expanduser(source))  # noqa: PTH111, PTH113


def _is_saved_fit(source: PathLike) -> bool:
    return _is_file(source) and (Path(source).suffix == ".nc" or read_bytes(source).startswith(_NETCDF_SIGNATURE))
