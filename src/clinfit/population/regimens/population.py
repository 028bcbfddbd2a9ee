"""The model that regimens are simulated from, its parameters, and the table that its patients come from."""

from dataclasses import replace
from functools import partial

import numpy as np

from clinfit.engine.density.prepared import bind_table
from clinfit.engine.model.model import Model
from clinfit.engine.model.outline import Outline, outline_of
from clinfit.engine.model.parameters import Role
from clinfit.engine.model.reading.compartments import Compartments
from clinfit.engine.model.responses import split_rows
from clinfit.engine.model.scope import pk_arguments
from clinfit.graph import symbols_in
from clinfit.language import parse_expression
from clinfit.language.expressions import grouping_names
from clinfit.nmtran.function import stream_from
from clinfit.population.dose.published import published_coding
from clinfit.population.exposure.curve import TIME_NAMES, ModelCurve
from clinfit.population.fitted.curves import spread_evenly
from clinfit.population.fitted.nonmem_curves import as_observed
from clinfit.population.fitted.scenarios import Cell, table_of
from clinfit.population.fitted.sources import ModelSource, is_stream
from clinfit.population.regimens.options import RegimenOptions
from clinfit.records.loading import load_records
from clinfit.records.records import numbers_or_zero
from clinfit.support.errors import ClinfitError
from clinfit.support.text import listed
from clinfit.tables import Table
from clinfit.tables.factors import fold
from clinfit.tables.options import Reading
from clinfit.tables.roles import is_name_for


class PopulationModel:
    """The model to simulate. `values` and `at` hold the parameters and covariates that are set.

    `has_study` says whether the model's own table is that of a study.
    """

    def __init__(self, options: RegimenOptions) -> None:
        source, self.has_study = _source(options)
        self.fitted = fitted = source.fitted
        self.warnings, self.notes = list(source.run.notes if source.run else ()), list[str]()
        if fitted is not None and fitted.prior_only:
            raise ClinfitError("This fit is of the priors alone, and knows nothing of the study. Fit it to the data.")
        self.table = _patients_table(source, options, self.has_study)
        self.values, self.at = _parameters_and_covariates(source, self.table, options)
        if source.run and not self.has_study and not numbers_or_zero(self.table, "AMT").any():
            self.warnings.append(
                "The control stream's data are not here, so its default compartments are dosed and observed. "
                "If the study used others, give --into and --response."
            )
        model, library = self._bound(source, self.values, options), source.stream and source.stream.library
        on_a_level = None
        if model.has_records and model.system and model.system.follows_nonmem:
            on_a_level = partial(as_observed, model=model, default=library.default_observation if library else None)
        self.curve = ModelCurve(model, options.response, options.time, on_a_level)
        self.model = self.curve.model
        self._refuse_lacking_values(source.estimates)
        self.typical = np.array([source.estimates.get(parameter.name, np.nan) for parameter in self.model.free])

    def _bound(self, source: ModelSource, values: dict[str, float], options: RegimenOptions) -> Model:
        held, fitted = source.options_with(values, None, None, None), source.fitted
        if fitted is not None and not values:
            return fitted.model
        if fitted is not None:
            return bind_table(source.text, fitted.model.table, held, fitted.recipe.coding, needs_response=False)
        if not self.has_study:
            table = _with_columns_to_bind(self.table, outline_of(source.text), self.at, options.time)
        else:
            table = self.table if options.patients is None else source.rows(None, Reading())
        coding = published_coding(source.text, held.values, table, self.notes)
        return bind_table(source.text, table, held, coding, needs_response=False)

    def _refuse_lacking_values(self, estimates: dict[str, float]) -> None:
        """Every parameter needs a value, except those of the residual error, which is not simulated."""
        model = self.model
        needed = set(symbols_in(self.curve.nodes))
        lacking = [
            parameter.name
            for parameter in model.free
            if parameter.name not in estimates
            and (parameter.symbol in needed or parameter.role in (Role.SD, Role.CORRELATION))
        ]
        if lacking:
            raise ClinfitError(
                f"There is no value for {listed(lacking)}. "
                "Give each with a `fix` line or --set NAME=VALUE, or fit the model and give the saved fit."
            )

    def draws(self, count: int) -> np.ndarray:
        """Draws of the free parameters; none where the values are given, or a fit has no measure of their errors."""
        if self.fitted is None or not count:
            return self.typical[None][:0]
        names = [parameter.name for parameter in self.fitted.model.free]
        every = self.fitted.flat()[0][:, [names.index(parameter.name) for parameter in self.model.free]]
        every = every[np.isfinite(every).all(axis=1)]
        if not len(every) or (every == every[0]).all():
            return every[:0]
        return every[spread_evenly(len(every), min(count, len(every)))]


def _source(options: RegimenOptions) -> tuple[ModelSource, bool]:
    """The model, and whether it comes with its study's table, which says what was dosed and observed."""
    model, values, patients = options.model, options.values, options.patients
    if is_stream(model) and (patients is None or stream_from(model).has_data):
        return ModelSource.of(model, values, None, options if patients is None else Reading(), "predict"), True
    source = ModelSource.of(model, values, patients, options, "dose")
    return source, source.fitted is not None


def _patients_table(source: ModelSource, options: RegimenOptions, has_study: bool) -> Table:
    if options.patients is not None:
        return (replace(source, run=None) if has_study else source).rows(options.patients, options, "dose")
    if source.run is not None:
        return source.rows(None, options)
    if source.fitted is not None:
        return load_records(source.fitted.model.table, options, Compartments(outline_of(source.text)).use)
    return table_of([{"ID": 1.0}])


def _parameters_and_covariates(
    source: ModelSource, table: Table, options: RegimenOptions
) -> tuple[dict[str, float], dict[str, Cell]]:
    """`set` takes both. A covariate is not declared, and is in a table, a linear predictor or `per`."""
    outline, values, at = outline_of(source.text), dict[str, float](), dict(options.at or {})
    tables = [table] if source.fitted is None else [table, source.fitted.model.table]
    declared = {name.text for line in outline.settings for name in line.left.args}
    of_columns = [line.right for _, line in outline.predictors.values()]
    of_columns += [] if options.per is None else [parse_expression(options.per)]
    columns = {name.text for expression in of_columns for name in expression.names()}
    for name, value in (options.set or {}).items():
        if outline.declares(name) or name in declared or not (name in columns or any(x.find(name) for x in tables)):
            values[name] = value
        elif at.setdefault(name, value) != value:
            raise ClinfitError(f"`{name}` is set twice, to different values.")
    return values, at


def _with_columns_to_bind(table: Table, outline: Outline, at: dict[str, Cell], time: str | None) -> Table:
    """A table of covariates, with the columns that a model names but that a regimen supplies or does not need."""
    has_records, used = Compartments(outline).has_records, outline.names_used()
    times = [arguments["time"] for arguments in map(pk_arguments, outline.pk_calls()) if "time" in arguments]
    conditions = filter(None, (split_rows(line.left)[1] for line in outline.responses))
    supplied = [name for name in used if is_name_for("DOSE", name) or name == time]
    supplied += [name for name in used if fold(name) in TIME_NAMES and not has_records]
    supplied += [name.text for expression in (*times, *conditions) for name in expression.names()]
    groups = [name for line in outline.statements for name in grouping_names(line.right)]
    columns: dict[str, object] = dict.fromkeys(supplied, 0.0) | dict.fromkeys(groups, np.arange(1, len(table) + 1))
    columns |= {line.left.text: None for line in outline.latents if line.kind == "missing"}
    if has_records and not (table.roles.time and numbers_or_zero(table, "AMT").any()):
        # One subject to a row, none of which is a dose or a level.
        unread = set(table.roles.record_columns) - {table.roles.duration, table.roles.measurement_kind}
        table = table.with_columns({"ID": np.arange(1, len(table) + 1)}).select({"ID", *(set(table.names) - unread)})
        columns |= {"TIME": 0.0, "AMT": 0.0, "EVID": 2}
    added = {name: value for name, value in columns.items() if not (table.find(name) or outline.declares(name))}
    return table.with_columns(added | {table.find(name) or name: value for name, value in at.items()})
