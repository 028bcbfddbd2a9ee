"""Where a user's table first meets a model or a command: its options are applied, and what is unclear is refused."""

import numpy as np

from clinfit.records.doses import refuse_unclear_doses
from clinfit.records.nonmem_rules import as_nonmem_reads
from clinfit.records.records import Records, numbers_or_zero, read_records
from clinfit.records.reserved import refuse_ignored_columns, refuse_nonmem_items, refuse_rival_columns
from clinfit.records.routes import with_compartments
from clinfit.records.selection import kept_records
from clinfit.records.subjects import refuse_returning_subjects, refuse_rival_subjects, runs_of_ids, with_new_subjects
from clinfit.records.use import Use
from clinfit.support.errors import ClinfitError
from clinfit.support.messages import note
from clinfit.support.text import counted
from clinfit.tables import Data, Table, read_table
from clinfit.tables.options import Reading

_NO_MODEL = Use()


def holds_records(table: Table) -> bool:
    """Whether the doses are on rows of their own. A plain table has its amount on every row."""
    if not table.roles.amount:
        return False
    has_amount, event = numbers_or_zero(table, "AMT") > 0, numbers_or_zero(table, "EVID")
    return bool((np.isin(event, (1, 4)) | (event > 100)).any() or (has_amount.any() and not has_amount.all()))


def load_records(data: Data | Table, reading: Reading, use: Use = _NO_MODEL) -> Table:
    """Read and admit a table. A `Table`, such as a saved fit's own, has been admitted before."""
    table = read_table(data, reading)
    if isinstance(data, Table) and (table.follows_nonmem or not use.follows_nonmem):
        return table if reading.where is None else table.take_timed(kept_records(table, reading.where, use))
    return admit(table, reading, use)


def admit(table: Table, reading: Reading, use: Use = _NO_MODEL) -> Table:
    """The rows that `where` keeps of a whole table, with the subjects and compartments that the options give them."""
    use = use.as_spelt_in(table)
    if use.follows_nonmem:
        return _admit_for_nonmem(table, reading, use)
    runs = runs_of_ids(table) if use.has_records or reading.returning_ids else np.zeros(len(table), dtype=int)
    if reading.where is not None:  # after the runs are counted, since it could bring two together
        subjects = runs if reading.returning_ids == "new" else None
        kept = kept_records(table, reading.where, use, subjects)
        table, runs = table.take_timed(kept, subjects), runs[kept]
    if reading.returning_ids == "new":
        table = with_new_subjects(table, runs)
    refuse_rival_columns(table, use)
    refuse_ignored_columns(table, use)
    if not use.has_records:
        if reading.adm is not None:
            raise ClinfitError("--adm is for dosing records, and here each row stands alone.")
        return table
    if table.roles.time is None:  # a patient's one row of covariates needs none; reading any other records says so
        return table
    if reading.returning_ids is None:
        refuse_returning_subjects(table, runs)
    refuse_rival_subjects(table)
    table = with_compartments(table, reading.adm, use)
    records = read_records(table)
    refuse_unclear_doses(table, records, use)
    if table.roles.occasion and (washouts := _washouts(table, records)):
        note(f"Time starts again with `{table.roles.occasion}`, so no drug is left: {counted(washouts, 'washout')}.")
    return table


def _washouts(table: Table, records: Records) -> int:
    """The number of resets that no EVID states."""
    return int((~np.isin(numbers_or_zero(table, "EVID")[records.row[records.is_reset]], (3, 4))).sum())


def _admit_for_nonmem(table: Table, reading: Reading, use: Use) -> Table:
    if reading.adm is not None or reading.returning_ids == "same":
        raise ClinfitError("--adm and --returning-ids same go against NONMEM's rules, which this model follows.")
    table = as_nonmem_reads(table, use)
    if reading.where is not None:
        table = table.take_timed(kept_records(table, reading.where, use))
    refuse_nonmem_items(table, use)
    return table
