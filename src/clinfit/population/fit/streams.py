"""A control stream as the model, the table and the options of a fit."""

from dataclasses import replace

from clinfit.engine.inference.methods import METHODS
from clinfit.engine.model.outline import Outline, outline_of
from clinfit.engine.model.reading.compartments import Compartments
from clinfit.nmtran.dataset import read_dataset
from clinfit.nmtran.function import stream_from
from clinfit.nmtran.translation import translated
from clinfit.population.fit.options import FitOptions
from clinfit.population.fitted.stream_rows import refuse_reading_options
from clinfit.population.fitted.streams import PublishedRun
from clinfit.records.loading import admit

_MANY_ROWS = 2000


def as_the_stream_asks(text: str, options: FitOptions) -> tuple[PublishedRun, FitOptions]:
    """The translated run with its table admitted, and the options with the stream's own for any not given."""
    refuse_reading_options(options)
    stream = stream_from(options.model, text, options.values)
    stream.tasks.refuse_prior()
    table = read_dataset(stream, options.data)
    translation = translated(stream, table)
    outline = outline_of(translation.text)
    table = admit(table, options, Compartments(outline).use)
    notes = [*translation.notes, *(stream.tasks.notes if options.method is None else ())]
    run = PublishedRun(stream, translation, table, ())
    options = _with_tasks(options, run)
    is_search = not (options.evaluate or options.by or METHODS[options.method].is_posterior)
    if options.starts is None and is_search and any(translation.etas) and _is_slow(outline, len(table), options.method):
        options = replace(options, starts=1)
        notes.append(
            "The search began at the initial estimates alone, as NONMEM's does. `--starts 7` tries others too."
        )
    return replace(run, notes=tuple(notes)), options


def _is_slow(outline: Outline, rows: int, method: str) -> bool:
    """Whether further starts would take seconds. Where they cost little, they are a guard against local optima."""
    return bool(outline.slopes) or rows > _MANY_ROWS or method.startswith(("laplace", "importance"))


def _with_tasks(options: FitOptions, run: PublishedRun) -> FitOptions:
    tasks = run.stream.tasks
    if options.method is None:
        if tasks.refusal is not None:
            raise tasks.refusal
        evaluate = options.evaluate or (tasks.is_evaluation and not (options.errors or options.bootstrap))
        options = replace(options, method=run.method, evaluate=evaluate)
    has_own_errors = options.errors or options.bootstrap or options.by or options.evaluate
    if has_own_errors or "errors" not in METHODS[options.method].allows:
        return options
    return replace(options, errors=tasks.errors)
