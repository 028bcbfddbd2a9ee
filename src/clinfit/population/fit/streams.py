"""A control stream as the model, the table and the options of a fit."""

from dataclasses import replace

from clinfit.engine.inference.methods import METHODS
from clinfit.engine.model.compartments import Compartments
from clinfit.engine.model.outline import outline_of
from clinfit.nmtran.dataset import read_dataset
from clinfit.nmtran.function import stream_from
from clinfit.nmtran.stream import ControlStream
from clinfit.nmtran.translation import translated
from clinfit.population.fit.options import FitOptions
from clinfit.records.loading import admit
from clinfit.support.errors import ClinfitError
from clinfit.support.files import check_outputs
from clinfit.support.options import declared
from clinfit.tables import Table
from clinfit.tables.options import Reading


def as_the_stream_asks(text: str, options: FitOptions) -> tuple[str, Table, FitOptions, list[str]]:
    """The model's text, its table, the options with the stream's own for any that were not given, and notes."""
    for parameter, _ in declared(Reading):
        if parameter.name != "where" and getattr(options, parameter.name) != parameter.default:
            flag = parameter.name.replace("_", "-")
            raise ClinfitError(f"--{flag} does not go with a control stream, whose $INPUT and $DATA say how to read.")
    stream = stream_from(options.model, text, options.values)
    outputs = {name: path for name in ("out", "report") if (path := getattr(options, name)) is not None}
    check_outputs(outputs, [stream.data_path])
    table = read_dataset(stream, options.data)
    translation = translated(stream, table)
    table = admit(table, options, Compartments(outline_of(translation.text)).use)
    notes = [*translation.notes, *(stream.tasks.notes if options.method is None else ())]
    return translation.text, table, _with_tasks(options, stream, any(translation.etas)), notes


def _with_tasks(options: FitOptions, stream: ControlStream, has_effects: bool) -> FitOptions:
    tasks = stream.tasks
    if options.method is None:
        if tasks.refusal is not None:
            raise tasks.refusal
        method = "ml" if tasks.method in ("focei", "importance") and not has_effects else tasks.method
        evaluate = options.evaluate or (tasks.is_evaluation and not (options.errors or options.bootstrap))
        options = replace(options, method=method, evaluate=evaluate)
    has_own_errors = options.errors or options.bootstrap or options.by or options.evaluate
    return (
        options
        if has_own_errors or "errors" not in METHODS[options.method].allows
        else replace(options, errors=tasks.errors)
    )
