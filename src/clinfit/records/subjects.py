"""Tables that leave in doubt which rows are one subject's."""

import numpy as np

from clinfit.records import occasions
from clinfit.records.records import refuse_rows, row_error, subjects_of
from clinfit.support.arrays import changes, is_sorted
from clinfit.support.messages import note
from clinfit.support.text import counted
from clinfit.tables import Table


def runs_of_ids(table: Table) -> np.ndarray:
    """Numbers each run of rows with one ID."""
    return np.cumsum(changes(subjects_of(table).codes), dtype=np.int32)


def refuse_returning_subjects(table: Table, runs: np.ndarray) -> None:
    """An ID that returns to go on in time, or to a new occasion, is one subject. If it starts again it may be two."""
    subject = subjects_of(table).codes
    if is_sorted(subject) and (changes(runs) <= changes(subject)).all():
        return
    order = np.argsort(subject, kind="stable")
    returns = (np.diff(subject[order]) == 0) & (np.diff(runs[order]) != 0) & (subject[order[1:]] >= 0)
    if not returns.any():
        return
    starts_again = returns & (np.diff(table.times(table.roles.time or "TIME")[order]) < 0)
    if name := table.roles.occasion:
        starts_again &= ~occasions.first_visits(subject[order], table.factor(name).codes[order])[1:]
    if starts_again.any():
        reason = (
            "this ID returns after other subjects' rows, and its time starts again. If it is another person, as "
            "NONMEM takes it to be, give --returning-ids new. If it is the same one, as in Monolix, give "
            "--returning-ids same."
        )
        raise row_error(table, order[1:][starts_again].min(), "ID", reason)


def with_new_subjects(table: Table, runs: np.ndarray) -> Table:
    """Each run of rows is a subject, as in NONMEM. The second with the ID 7 becomes `7 (2)`."""
    subjects, name = subjects_of(table), table.roles.subject
    refuse_rows(table, subjects.codes < 0, "ID", "the subject is missing.")
    _, first, run = np.unique(runs, return_index=True, return_inverse=True)
    uses, labels = [0] * len(subjects.levels), []
    for code in subjects.codes[first].tolist():
        uses[code] += 1
        labels.append(subjects.levels[code] + (f" ({uses[code]})" if uses[code] > 1 else ""))
    if name is None or max(uses) == 1:
        return table
    note(f"IDs that return make {counted(sum(max(count - 1, 0) for count in uses), 'further subject')}.")
    return table.with_columns({name: np.array(labels)[run]})


def refuse_rival_subjects(table: Table) -> None:
    """ID may divide a person into periods. It may not join two people, nor merely number the rows."""
    if len(candidates := table.roles.candidates("ID")) < 2:
        return
    chosen, own = table.roles.subject, subjects_of(table)
    for name in candidates:
        if name == chosen or name in table.repeated_names:
            continue
        other = table.factor(name)
        remedy = (
            f'If `{name}` is the subject, give --rename "{chosen}=unused,{name}=ID"; if `{chosen}` is, '
            f'--rename "{name}=unused".'
        )
        is_known = other.codes >= 0
        one_of_each = np.full(len(own.levels) + 1, -1)
        one_of_each[own.codes[is_known][::-1]] = other.codes[is_known][::-1]
        joins = is_known & (own.codes >= 0) & (other.codes != one_of_each[own.codes])
        refuse_rows(table, joins, name, f"it changes within one `{chosen}`, and both name subjects. {remedy}")
        if len(own.levels) == len(table) > len(other.levels) and is_known.all():
            raise row_error(table, 0, name, f"`{chosen}` makes each row a subject, and this does not. {remedy}")
