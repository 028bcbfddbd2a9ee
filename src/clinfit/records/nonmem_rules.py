"""A table as NONMEM reads it, for a model with the line `rules = "nonmem"`."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from clinfit.records.records import numbers_or_zero, subjects_of
from clinfit.records.subjects import runs_of_ids, with_new_subjects
from clinfit.records.use import Use
from clinfit.support.errors import ClinfitError
from clinfit.support.messages import note
from clinfit.support.text import counted
from clinfit.tables import Table
from clinfit.tables.meanings import CODE_KINDS

_OF_ANY_TABLE = ("ID", "TIME", "DV", "MDV")
_OF_DOSES = ("EVID", "AMT", "CMT", "RATE", "ADDL", "II", "SS")
_SKIPPED_FROM = 100  # in MDV


def as_nonmem_reads(table: Table, use: Use) -> Table:
    """Only NONMEM's labels have roles, and each run of rows with one ID is a subject."""
    if table.follows_nonmem:
        return table
    duration = table.roles.duration if use.has_records else None
    table = replace(table.accepting(*CODE_KINDS), only_roles=_OF_ANY_TABLE + (_OF_DOSES if use.has_records else ()))
    if duration and duration not in use.columns:
        note(f"NONMEM gives `{duration}` no meaning, so it makes no dose an infusion. RATE does.")
    if (is_skipped := numbers_or_zero(table, "MDV") >= _SKIPPED_FROM).any():
        if is_skipped.all():
            raise ClinfitError("Every row has an MDV of 100 or more, and NONMEM leaves those out. Is that column MDV?")
        note(f"Left out {counted(int(is_skipped.sum()), 'row')} with MDV 100 or 101, as NONMEM does to estimate.")
        table = table.take_timed(~is_skipped, runs_of_ids(table))
    if table.roles.subject and subjects_of(table).codes.min() >= 0:
        table = with_new_subjects(table, runs_of_ids(table))
    return with_items(table, ["EVID"]) if use.has_records else table


def with_items(table: Table, names: Collection[str]) -> Table:
    """The table with those of NONMEM's items that are named, as NM-TRAN supplies them. A blank among them is 0."""
    wanted = {name.upper() for name in names}.intersection([*_OF_DOSES, "MDV"])
    is_dose = np.any([numbers_or_zero(table, label) != 0 for label in ("AMT", "RATE", "SS")], axis=0)
    supplied = {"EVID": np.select([is_dose, numbers_or_zero(table, "MDV") != 0], [1.0, 2.0], 0.0)}
    supplied["MDV"] = (numbers_or_zero(table, "EVID") != 0 if table.roles.event else is_dose).astype(float)
    columns = {}
    for label in sorted(wanted):
        default = supplied.get(label, np.zeros(len(table)))
        if (name := table.roles.find(label)) is None:
            columns[label] = default
        elif table.frame[name].has_nulls() and not table.is_text(name):
            columns[name] = np.where(np.isnan(stated := table.numbers(name)), default, stated)
    return table.with_columns(columns) if columns else table
