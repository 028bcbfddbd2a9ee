"""`clinfit.table`."""

from pathlib import Path

from clinfit.population.fitted.sources import as_fitted, is_stream, named_fits
from clinfit.population.table.estimates import estimates_of
from clinfit.population.table.options import TableOptions
from clinfit.population.table.result import ParameterTable
from clinfit.population.table.runs import estimates_of_run
from clinfit.support.errors import ClinfitError
from clinfit.support.files import PathLike
from clinfit.support.options import items, takes
from clinfit.support.text import counted


@takes(TableOptions)
def table(options: TableOptions) -> ParameterTable:
    """The fits may also come in a list, or in a dict that names them."""
    fits = named_fits(options.fits)
    if not fits:
        raise ClinfitError("Give at least one fit.")
    streams = {name: fit for name, fit in fits.items() if is_stream(fit)}
    if options.data is not None and not streams:
        raise ClinfitError("--data is for a NONMEM control stream. A fit holds its own rows.")
    values, found = _values_by_stream(options, list(streams)), {}
    for heading, (name, fit) in zip(_headings(list(fits), items(options.names)), fits.items(), strict=True):
        if name in streams:
            found[heading] = estimates_of_run(streams[name], values.get(name), options.data, options.level)
        else:
            found[heading] = estimates_of(as_fitted(fit).at_level(options.level))
    result = ParameterTable(found, options)
    if options.out is not None:
        result.save(options.out, standalone=options.standalone)
    return result


def _values_by_stream(options: TableOptions, streams: list[str]) -> dict[str, PathLike]:
    files = [options.values] if isinstance(options.values, str) else items(options.values)
    if files and len(files) != len(streams):
        raise ClinfitError(
            f"--values names {counted(len(files), '.ext file')}, for {counted(len(streams), 'control stream')}. "
            "Repeat it for each stream, in their order."
        )
    return dict(zip(streams, files, strict=False))


def _headings(own: list[str], given: list[str]) -> list[str]:
    if given:
        if len(given) != len(own) or len(set(given)) < len(own):
            raise ClinfitError(f"--names must give {counted(len(own), 'different name')}, one for each fit.")
        return given
    stems = [Path(name).stem if Path(name).is_file() else name for name in own]
    return stems if len(set(stems)) == len(own) else own
