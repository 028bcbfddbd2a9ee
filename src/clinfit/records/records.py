"""A NONMEM-style table as checked arrays: who was given what, when and how. Monolix and rxode2 spellings too."""

from dataclasses import dataclass, fields, replace
from enum import IntEnum
from weakref import WeakKeyDictionary

import numpy as np

from clinfit.records import occasions, rxode2_codes
from clinfit.support.arrays import changes, compact, is_sorted, uniform
from clinfit.support.errors import ClinfitError
from clinfit.tables import Factor, Table

DEFAULT_COMPARTMENTS = ("0", "(default)", "(obs)")
_UNSUPPORTED_EVENTS = {
    5: "replaces an amount. Write a row with EVID 2 and a negative CMT, which empties the compartment, then a dose",
    6: "multiplies an amount, which clinfit cannot do",
    7: "is a phantom dose for `transit()`, which needs none here: give an ordinary dose to `pk(..., mtt=, n=)`",
}


class Delivery(IntEnum):
    BOLUS = 0
    GIVEN_RATE = 1
    GIVEN_DURATION = 2
    MODELLED_RATE = 3
    MODELLED_DURATION = 4
    RELEASED = 5  # a bolus that the model spreads over a time


@dataclass(frozen=True, eq=False)
class Records:
    """One entry a record, by subject and then in the file's order. The arrays are not to be changed."""

    row: np.ndarray  # in the table
    subject: np.ndarray  # an index into the levels of `subjects_of(table)`
    time: np.ndarray
    is_observation: np.ndarray  # whether or not it holds a value
    is_dose: np.ndarray
    is_reset: np.ndarray
    switch: np.ndarray  # -1 empties the compartment and keeps it empty, until a 1 or a dose turns it on again
    amount: np.ndarray
    compartment: np.ndarray  # as text: a number from 1, or a name
    delivery: np.ndarray
    rate: np.ndarray
    duration: np.ndarray
    repeats: np.ndarray
    interval: np.ndarray
    steady: np.ndarray  # the SS column, with 3 as 1
    reports: np.ndarray  # whether the row's prediction is made at this record

    def __len__(self) -> int:
        return len(self.row)

    def take(self, positions: np.ndarray) -> "Records":
        return Records(*(getattr(self, field.name)[positions] for field in fields(self)))

    @property
    def is_endless(self) -> np.ndarray:
        """Which records end an infusion that has run for ever."""
        return self.is_dose & (self.steady > 0) & (self.interval == 0)


_RECORDS_OF: WeakKeyDictionary[Table, Records] = WeakKeyDictionary()  # loading and the model both read them


def subjects_of(table: Table) -> Factor:
    """Each row's subject. Records with no ID column are one subject's."""
    name = table.roles.subject
    return table.factor(name) if name else Factor(np.zeros(len(table), dtype=np.int64), ("1",))


def row_error(table: Table, row: int | np.integer, column: str, reason: str) -> ClinfitError:
    """An error that names the subject, the row and the column."""
    subjects = subjects_of(table)
    is_named = table.roles.subject and subjects.codes[row] >= 0
    subject = f"Subject {subjects.levels[subjects.codes[row]]}, " if is_named else "In "
    return ClinfitError(f"{subject}{table.row_name(row)}, column `{table.roles.find(column) or column}`: {reason}")


def refuse_rows(table: Table, wrong: np.ndarray, column: str, reason: str) -> None:
    if wrong.any():
        raise row_error(table, int(wrong.argmax()), column, reason)


def numbers_or_zero(table: Table, role: str) -> np.ndarray:
    if (name := table.roles.find(role)) is None:
        return uniform(0.0, len(table))
    values = table.hours(name) if role in ("II", "DUR") else table.numbers(name)
    values[np.isnan(values)] = 0
    return values


def read_records(table: Table, measured: np.ndarray | None = None) -> Records:
    """A table's records. A dose's row is an observation too where `measured` says it has a response other than 0."""
    if (records := _RECORDS_OF.get(table)) is None:
        records = _RECORDS_OF[table] = _read(table)
    return records if measured is None else with_levels_on_doses(records, table, measured)


def _read(table: Table) -> Records:
    subject, time = _subjects_and_times(table)
    amount, rate, duration, repeats, interval, steady = (
        numbers_or_zero(table, role) for role in ("AMT", "RATE", "DUR", "ADDL", "II", "SS")
    )
    gives_drug = _gives_drug(amount, rate, steady)
    event, (compartment, is_negative) = _events(table, subject, gives_drug), _compartments(table)
    if (is_old_code := event > 100).any():
        compartment = np.where(is_old_code, rxode2_codes.compartment_of(event), compartment)
        event, amount, rate = _from_rxode2_codes(table, subject, time, event, amount, rate)
    refuse_rows(table, amount < 0, "AMT", "an amount cannot be negative.")
    is_dose = (event == 1) | (event == 4)
    is_negative &= ~is_old_code
    refuse_rows(table, is_dose & is_negative, "CMT", "a negative CMT empties a compartment, so it cannot take a dose.")
    switch = _switches(table, event, is_old_code, is_negative)
    rate, duration, repeats, interval, steady = (
        values * is_dose if compact(values).any() else values for values in (rate, duration, repeats, interval, steady)
    )
    records = Records(
        row=np.arange(len(table)),
        subject=subject,
        time=time,
        is_observation=(event == 0) & (numbers_or_zero(table, "MDV") == 0),
        is_dose=is_dose,
        is_reset=event >= 3,
        switch=switch,
        amount=amount,
        compartment=compartment,
        delivery=_deliveries(rate, duration),
        rate=rate,
        duration=duration,
        repeats=repeats,
        interval=interval,
        steady=uniform(np.where(compact(steady) == 3, 1, compact(steady)), len(table)),  # 3 starts NONMEM's search anew
        reports=uniform(True, len(table)),
    )
    _check_doses(table, records)
    if not is_sorted(subject):
        records = records.take(np.argsort(subject, kind="stable"))
    records = _with_washouts(table, records)
    _check_times(table, records)
    return records


def _deliveries(rate: np.ndarray, duration: np.ndarray) -> np.ndarray:
    count, rate, duration = len(rate), compact(rate), compact(duration)
    kinds = [Delivery.GIVEN_RATE, Delivery.MODELLED_RATE, Delivery.MODELLED_DURATION, Delivery.GIVEN_DURATION]
    return uniform(np.select([rate > 0, rate == -1, rate == -2, duration > 0], kinds, Delivery.BOLUS), count)


def with_levels_on_doses(records: Records, table: Table, measured: np.ndarray) -> Records:
    is_both = records.is_dose & (measured & may_hold_level(table))[records.row]
    return replace(records, is_observation=records.is_observation | is_both) if is_both.any() else records


def may_hold_level(table: Table) -> np.ndarray:
    """A dose's row can hold an observation too, as in Monolix, unless EVID calls it a dose and no MDV says more."""
    if table.follows_nonmem or (table.roles.event and not table.roles.missing_response):
        return uniform(False, len(table))
    return numbers_or_zero(table, "MDV") == 0


def implied_doses(table: Table, subject: np.ndarray) -> np.ndarray:
    """The rows that are doses where no EVID says what they are."""
    gives_drug = _gives_drug(*(numbers_or_zero(table, role) for role in ("AMT", "RATE", "SS")))
    return gives_drug if table.roles.event else gives_drug | _opens_at_rest(table, subject, gives_drug)


def _gives_drug(amount: np.ndarray, rate: np.ndarray, steady: np.ndarray) -> np.ndarray:
    return (amount > 0) | ((steady > 0) & (rate != 0))


def _subjects_and_times(table: Table) -> tuple[np.ndarray, np.ndarray]:
    if (name := table.roles.time) is None:
        raise ClinfitError(
            "Dosing records need a TIME column, and the table has none. "
            "For one dose a subject in a plain table, write `pk(..., dose=COLUMN, time=COLUMN)`."
        )
    subject, time = subjects_of(table).codes, table.times(name)
    refuse_rows(table, subject < 0, "ID", "the subject is missing.")
    refuse_rows(table, ~np.isfinite(time), "TIME", "the time is missing.")
    return subject.astype(np.int64, copy=False), time


def _events(table: Table, subject: np.ndarray, gives_drug: np.ndarray) -> np.ndarray:
    """Each row's EVID, which is NONMEM's or one of rxode2's old codes."""
    if (name := table.roles.event) is None:
        return (gives_drug | _opens_at_rest(table, subject, gives_drug)).astype(float)
    event = table.numbers(name)
    np.copyto(event, gives_drug, where=np.isnan(event))
    if (is_other := ~np.isin(event, range(5))).any():
        for code, meaning in _UNSUPPORTED_EVENTS.items():
            refuse_rows(table, event == code, "EVID", f"rxode2's EVID {code} {meaning}.")
        meanings = "EVID must be 0 (observation), 1 (dose), 2 (other), 3 (reset) or 4 (reset and dose)."
        is_old_code = rxode2_codes.is_bolus(event) | rxode2_codes.is_infusion(event)
        refuse_rows(table, is_other & ~is_old_code, "EVID", meanings)
    not_given = "the row has an amount, but its EVID is not a dose's. Give a dose EVID 1, and any other row AMT 0."
    refuse_rows(table, gives_drug & np.isin(event, (0, 2, 3)), "AMT", not_given)
    return event


def _opens_at_rest(table: Table, subject: np.ndarray, gives_drug: np.ndarray) -> np.ndarray:
    """Without EVID, the first rows that ask for a steady state with no input. Some tables set SS on samples too."""
    if not table.roles.steady_state or table.roles.has_first_names:
        return np.zeros(len(table), dtype=bool)
    is_flagged = (numbers_or_zero(table, "SS") > 0) & ~gives_drug
    is_first = np.isin(np.arange(len(table)), np.unique(subject, return_index=True)[1])
    is_alone = np.bincount(subject, is_flagged)[subject] == 1
    return is_flagged & is_first & is_alone & (numbers_or_zero(table, "II") == 0)


def _from_rxode2_codes(
    table: Table, subject: np.ndarray, time: np.ndarray, event: np.ndarray, amount: np.ndarray, rate: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """EVID, AMT and RATE as NONMEM would write them."""
    is_infusion, partner = rxode2_codes.is_infusion(event), rxode2_codes.partners(subject, event, amount)
    length = time[partner] - time
    unpaired = "under this EVID the amount is a rate, and the infusion ends at a later row that holds its negative."
    is_sound = (partner >= 0) & (length * amount > 0)
    refuse_rows(table, is_infusion & (amount != 0) & ~is_sound, "AMT", f"{unpaired} This row has no such partner.")
    refuse_rows(table, is_infusion & (rate != 0) & (rate != amount), "RATE", f"{unpaired} RATE differs from it.")
    for role in ("ADDL", "SS"):
        refuse_rows(table, is_infusion & (numbers_or_zero(table, role) != 0), role, f"{unpaired} It cannot repeat.")
    starts = is_infusion & (amount > 0)
    return (
        np.select([starts | rxode2_codes.is_bolus(event), is_infusion], [1, 2], event),
        np.where(is_infusion, starts * amount * length, amount),
        np.where(is_infusion, starts * amount, rate),
    )


def _compartments(table: Table) -> tuple[np.ndarray, np.ndarray]:
    """The compartment that each row names, and whether with a minus sign."""
    if (name := table.roles.compartment) is None:
        return uniform("1", len(table)), np.zeros(len(table), dtype=bool)
    factor = table.factor(name)
    names = factor.by_row(lambda label: "1" if label in DEFAULT_COMPARTMENTS else label.removeprefix("-"), "1")
    return names, factor.by_row(lambda label: label.startswith("-"), False)


def _switches(table: Table, event: np.ndarray, is_old_code: np.ndarray, is_negative: np.ndarray) -> np.ndarray:
    is_other = (event == 2) & ~is_old_code
    if table.roles.has_first_names or not table.roles.compartment or not (is_negative | is_other).any():
        return uniform(0.0, len(table))
    is_named = table.factor(table.roles.compartment).by_row(lambda label: label not in DEFAULT_COMPARTMENTS, False)
    return np.select([is_negative & (event != 3), is_named & is_other], [-1.0, 1.0], 0.0)


def _with_washouts(table: Table, records: Records) -> Records:
    if (name := table.roles.occasion) is None:
        return records
    stalls = np.flatnonzero((np.diff(records.time) <= 0) & (np.diff(records.subject) == 0) & ~records.is_reset[1:])
    cells = table.frame[name]
    if not cells.gather(records.row[stalls]).ne_missing(cells.gather(records.row[stalls + 1])).any():
        return records
    occasion = table.factor(name).codes[records.row]
    is_washout = occasions.washouts(records.subject, records.time, occasion, records.is_dose) & ~records.is_reset
    if not is_washout.any():
        return records
    is_mixed = occasions.returns(records.subject, occasion) & np.isin(records.subject, records.subject[is_washout])
    for position in np.flatnonzero(is_mixed)[:1]:
        reason = "this occasion returns after another began at the same time. Sort by subject, occasion and then time."
        raise row_error(table, records.row[position], name, reason)
    return replace(records, is_reset=records.is_reset | is_washout)


def _check_doses(table: Table, records: Records) -> None:
    rate, duration, interval, repeats, steady = map(
        compact, (records.rate, records.duration, records.interval, records.repeats, records.steady)
    )
    is_endless = (records.amount == 0) & (rate != -2) & (interval == 0)
    disagree = (rate > 0) & (duration > 0)
    if disagree.any():
        disagree = disagree & ~np.isclose(rate * duration, records.amount, rtol=0.01)
    checks = [
        ((rate < 0) & (rate != -1) & (rate != -2), "RATE", "a rate is positive, 0 (bolus), -1 or -2 (modelled)."),
        (duration < 0, "DUR", "a duration cannot be negative."),
        (disagree, "DUR", "RATE times the duration is not AMT. Give one of the two."),
        (interval < 0, "II", "an interval cannot be negative."),
        ((repeats < 0) | (repeats % 1 != 0), "ADDL", "the number of further doses must be a whole number, 0 or more."),
        ((repeats > 0) & (interval == 0), "ADDL", "further doses need the interval between them, in II."),
        (~np.isin(steady, (0, 1, 2)), "SS", "SS must be 0, 1, 2 or 3. If the column is not that, --rename it."),
        ((steady > 0) & (interval == 0) & ~is_endless, "SS", "a steady state needs the dosing interval, in II."),
    ]
    for wrong, column, reason in checks:
        refuse_rows(table, wrong, column, reason)


def _check_times(table: Table, records: Records) -> None:
    goes_back = (records.time[1:] < records.time[:-1]) & ~(changes(records.subject) | records.is_reset)[1:]
    for position in np.flatnonzero(goes_back)[:1]:
        before, after = records.time[position : position + 2]
        naming = "" if table.roles.occasion else ", or name the column of periods with --rename COLUMN=OCC"
        advice = (
            f"If a new period starts here with no drug left, put a row with EVID 3 above this one{naming}. Sort by "
            "time only if the subject's times all count from one moment; otherwise sorting would add up the periods' "
            "doses."
        )
        if not table.roles.subject:
            advice = f"The table has no ID column; if it holds several subjects, give --rename COLUMN=ID. {advice}"
        reason = f"time goes back from {before:g} to {after:g}. {advice}"
        raise row_error(table, records.row[position + 1], "TIME", reason)
