"""The rows that a control stream is used on: read as its $INPUT says, or else by their names."""

import os
import re

import numpy as np

from clinfit.nmtran.dataset import read_dataset
from clinfit.nmtran.stream import ControlStream
from clinfit.nmtran.translation import refuse_other_compartments
from clinfit.population.fitted.options import Task
from clinfit.records.records import numbers_or_zero
from clinfit.support.errors import ClinfitError
from clinfit.support.files import read_bytes
from clinfit.support.messages import note
from clinfit.support.options import declared
from clinfit.tables import Data, Table, read_table
from clinfit.tables.options import Reading


def rows_for(
    stream: ControlStream, data: Data | None, reading: Reading, task: Task, fitted: Table | None = None
) -> Table:
    """`fitted` is the table of a fit of this stream, if the rows are for that fit."""
    if is_by_name := data is not None and (task == "dose" or not _suits_input(stream, data)):
        table = read_table(data, reading)
    else:
        refuse_reading_options(reading)
        table = read_dataset(stream, data)
    if fitted is not None:
        refuse_other_compartments(stream, fitted, table)
    return _with_nonmem_labels(stream, table) if is_by_name else table


def refuse_reading_options(reading: Reading) -> None:
    for parameter, _ in declared(Reading):
        if parameter.name != "where" and getattr(reading, parameter.name) != parameter.default:
            flag = parameter.name.replace("_", "-")
            raise ClinfitError(f"--{flag} does not go with a control stream, whose $INPUT and $DATA say how to read.")


def _suits_input(stream: ControlStream, data: Data) -> bool:
    """Whether the data are laid out as $INPUT says. If their header shows otherwise, they are read by its names."""
    items = stream.items
    if isinstance(data, str) and data == "-":
        return True
    if not isinstance(data, str | os.PathLike) or b"\0" in (start := read_bytes(data)[:10_000]):
        table = read_table(data)
        return all(table.find(item.label) or table.find(item.name) for item in items if not item.is_dropped)
    first = start.decode("utf-8-sig", errors="replace").partition("\n")[0].upper()
    header = [name.strip('#@"') for name in re.split(r"\s*[,;\t]\s*|\s+", first.strip())]
    places = {name: place for place, item in enumerate(items) for name in (item.name, item.label)}
    known = [(place, places[name]) for place, name in enumerate(header) if name in places]
    # A name may be out of place because $INPUT renames one column, but another order moves at least two.
    if len(known) >= 2 and (len(header) < len(items) or sum(own != stated for own, stated in known) >= 2):
        note(f"{data} is not laid out as $INPUT says, so it is read by its header, and $DATA's options do not apply.")
        return False
    return True


def _with_nonmem_labels(stream: ControlStream, table: Table) -> Table:
    """A table that is read by its names, with the labels that $INPUT's synonyms stand for, and the default CMTs."""
    synonyms = {item.name: table.find(item.label) for item in stream.items if not item.is_dropped}
    if added := {name: table.frame[own] for name, own in synonyms.items() if own and not table.find(name)}:
        table = table.with_own_cells(added)
    name = table.roles.compartment
    if stream.library is None or "CMT" not in synonyms or table.roles.route or (name and table.is_text(name)):
        return table
    is_dose = (numbers_or_zero(table, "AMT") > 0) | (numbers_or_zero(table, "RATE") != 0)
    is_sample = ~is_dose & (numbers_or_zero(table, "EVID") == 0)
    defaults = np.select([is_dose, is_sample], [stream.library.default_dose, stream.library.default_observation], 0)
    stated = numbers_or_zero(table, "CMT")
    return table.with_columns({name or "CMT": np.where(stated == 0, defaults, stated)})
