"""`clinfit.fit`."""

from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from clinfit.engine.density.prepared import prepare
from clinfit.engine.inference.methods import METHODS
from clinfit.engine.inference.point.ignored_priors import ignored_prior_notes
from clinfit.engine.model.reading.binding import ModelOptions
from clinfit.nmtran.source import is_control_stream
from clinfit.population.fit.earlier import Estimates, coded_as, effects_of, started_from
from clinfit.population.fit.options import FitOptions
from clinfit.population.fit.result import Fit
from clinfit.population.fit.separate import SeparateFits, fit_separately
from clinfit.population.fitted.fitted import Fitted, Provenance
from clinfit.population.fitted.kept_columns import named_columns
from clinfit.population.fitted.nonmem_estimates import nonmem_run
from clinfit.population.fitted.sources import ModelSource, as_fitted, load_for_model, model_text
from clinfit.support.documents import plain
from clinfit.support.errors import ClinfitError
from clinfit.support.garbage import rare_collections
from clinfit.support.messages import note
from clinfit.support.options import declared, takes
from clinfit.support.parallel import choose_seed
from clinfit.support.stopwatch import Stopwatch
from clinfit.tables import Table

_NOT_REPEATED = ("model", "data", "seed", "threads", "cluster", "out", "pointwise", "report", "tables")


@takes(FitOptions)
def fit(options: FitOptions) -> Fit | SeparateFits:
    """The model may be text, and the table a pandas or Polars frame or a dict of columns.

    A fit that did not converge is returned, and says so. With `by`, the result is `SeparateFits`.
    """
    return fit_from(None, options)


@rare_collections()
def fit_from(start: Estimates | None, options: FitOptions) -> Fit | SeparateFits:
    seed, stopwatch = int(choose_seed(options.seed)), Stopwatch()
    options = replace(options, seed=seed)
    with stopwatch.phase("read"):
        source, table, options = _read(options)
        run, files = source.run, None
        if run is not None and options.tables is not None:
            from clinfit.population.fit.nonmem_files import RunFiles

            files = RunFiles(options.tables, options.model, run.stream)
        named_columns(table, options.keep)  # a misspelt name must not wait for the fit
        held = source.options_with(options.set, options.tolerance, options.covariates, options.lloq)
        prepared = prepare(source.text, table, held)
        earlier = None if options.from_ is None or start is not None else as_fitted(options.from_)
        if earlier is not None and options.evaluate:
            coding = coded_as(earlier, prepared.model.coding)
            prepared = prepared if coding == prepared.model.coding else prepare(source.text, table, held, coding)
        if run is not None:
            run.refuse_untied_blocks(prepared.model)
            prepared = prepared.with_model(prepared.model.with_notes(run.notes))
    if not METHODS[options.method].is_posterior:
        prepared = prepared.with_model(prepared.model.with_notes(ignored_prior_notes(prepared)))
    for remark in prepared.model.notes:
        note(remark)
    settings = options
    if start is not None:
        prepared, settings = start.given_to(prepared), replace(options, from_=start.effects)  # type: ignore[arg-type]
    elif earlier is not None:
        prepared = started_from(prepared, earlier, options.evaluate)
        settings = replace(options, from_=effects_of(earlier))  # type: ignore[arg-type]
    if options.by is not None:
        return fit_separately(prepared, table, options.by, settings, stopwatch)
    estimation = METHODS[options.method].estimate(prepared, settings, stopwatch)
    provenance = Provenance(
        method=options.method,
        seed=seed,
        level=float(options.level),
        clinfit=version("clinfit"),
        notes=list(prepared.model.notes),
        where=options.where,
        arguments=_arguments_to_repeat(options),
        seconds=dict(stopwatch.wall),
        cpu_seconds=dict(stopwatch.cpu),
    )
    result = Fit(Fitted.of(estimation, table, provenance))
    if run is not None:
        result.fitted.nonmem = nonmem_run(run.stream.text, run.translation.elements, estimation)
    if not result.converged:
        note(" ".join(["The fit did not converge.", *result.doubts]))
    if options.out is not None:
        result.save(options.out)
        if options.pointwise:  # afterwards, so that the fit is not lost if these are too many
            result.save(options.out, pointwise=True)
    if files is not None:
        files.write(result.fitted, estimation, options.data, options.threads)
    if options.report is not None:
        result.report(options.report, threads=options.threads)
    return result


def _read(options: FitOptions) -> tuple[ModelSource, Table, FitOptions]:
    """The model, its table, and the options with a method."""
    text = model_text(options.model)
    if is_control_stream(text):
        from clinfit.population.fit.streams import as_the_stream_asks

        run, options = as_the_stream_asks(text, options)
        return ModelSource(run.translation.text, ModelOptions(), run=run), run.table, options
    if options.tables is not None:
        raise ClinfitError("--tables is for a NONMEM control stream. `predict` and `check` give a model's rows.")
    if options.values is not None:
        raise ClinfitError("--values is for a NONMEM control stream. To start from an earlier fit, give --from.")
    if options.data is None:
        raise ClinfitError("Give a table after the model. Only a NONMEM control stream names its own.")
    chosen = replace(options, method=options.method or "nuts")
    return ModelSource(text, ModelOptions()), load_for_model(text, options.data, options), chosen


def _arguments_to_repeat(options: FitOptions) -> dict[str, Any]:
    """The options that shaped the fit and differ from their defaults, as plain data. A file goes by its name alone."""
    defaults = {each.name: each.default for each, _ in declared(FitOptions) if each.name not in _NOT_REPEATED}
    defaults["method"] = "nuts"
    changed = {name: value for name, default in defaults.items() if (value := getattr(options, name)) != default}
    if isinstance(options.data, str | Path):
        changed["data"] = Path(options.data).name
    if options.values is not None:
        changed["values"] = Path(options.values).name
    if (earlier := changed.pop("from_", None)) is not None:
        changed["from"] = Path(earlier).name if isinstance(earlier, str | Path) else "FIT"
    return plain(changed)
