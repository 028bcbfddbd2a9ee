"""`clinfit.translate`."""

import os
from pathlib import Path

from clinfit.nmtran.dataset import read_dataset
from clinfit.nmtran.estimates import with_estimates
from clinfit.nmtran.options import TranslateOptions
from clinfit.nmtran.priors import PRIOR_NOTE
from clinfit.nmtran.stream import ControlStream, read_stream
from clinfit.nmtran.translation import translated
from clinfit.support.files import PathLike, protect, read_text, write_text
from clinfit.support.messages import note
from clinfit.support.options import takes
from clinfit.tables import write_csv


def stream_from(model: PathLike, text: str | None = None, values: PathLike | None = None) -> ControlStream:
    """`model` is a control stream's path or its text. Give the file's `text` if it has been read."""
    is_text = isinstance(model, str) and "\n" in model
    folder = None if is_text else Path(os.fspath(model)).expanduser().parent
    stream = read_stream(str(model) if is_text else text or read_text(model), folder)
    if stream.has_data:
        protect([stream.data_path], "one of the inputs, which $DATA names")
    return stream if values is None else with_estimates(stream, values)


@takes(TranslateOptions)
def translate(options: TranslateOptions) -> str:
    """Returns the model's text. The control stream may be text too."""
    stream = stream_from(options.model, values=options.values)
    has_data = options.data is not None or options.table is not None or stream.has_data
    table = read_dataset(stream, options.data) if has_data else None
    translation = translated(stream, table)
    for remark in translation.notes:
        note(remark)
    if table is not None and options.table is not None:
        write_text(options.table, write_csv(table.frame))
    tasks = stream.tasks
    flags = [f"--method {tasks.method}"] if tasks.method else []
    flags += ["--evaluate"] if tasks.is_evaluation else [f"--errors {tasks.errors}"] if tasks.errors else []
    heading = f"# The control stream asks for: {' '.join(flags)}\n" if flags else ""
    if tasks.prior is not None:
        note(PRIOR_NOTE)
        heading += "# Its $PRIOR is not translated. Add `prior` lines, and fit with --method nuts.\n"
    return heading + translation.text
