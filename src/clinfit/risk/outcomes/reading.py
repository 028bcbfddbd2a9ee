"""An outcome as the user writes it, and as a table gives it."""

import re
from dataclasses import dataclass, replace

import numpy as np

from clinfit.language import Expr, Scope, columns_in, data_values, parse_expression
from clinfit.risk.notes import Notes
from clinfit.risk.outcomes.event_times import EventTimes
from clinfit.risk.outcomes.events import DEATH_WORDS, EventColumn, read_event
from clinfit.risk.outcomes.outcome import Outcome
from clinfit.support.documents import optional
from clinfit.support.errors import ClinfitError
from clinfit.support.text import counted
from clinfit.tables import Table
from clinfit.tables.factors import fold, label_of
from clinfit.tables.roles import is_name_for_no_event

_FEWEST_FOLLOWED = 10  # patients at the horizon
_LONGEST_USUAL_FOLLOW_UP = 100  # the median, in horizons; years taken for days give several hundred
_UNITS = {"hours": "hour", "days": "day", "weeks": "week", "months": "month", "years": "year", "yrs": "year"}
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")


@dataclass(frozen=True)
class OutcomeDefinition:
    """The outcome as the user gave it, so that a new table can be read in the same way."""

    expression: str
    event: str | int | float | None  # a saved score may hold the number that was given
    horizon: float | None = optional()
    competing: str | None = optional()

    def checked(self, written: Expr) -> "OutcomeDefinition":
        """`written` is the expression, parsed."""
        if is_event_time(written) and self.horizon is None:
            raise ClinfitError("A risk is of an event by some time. Give that with --horizon, in the table's unit.")
        if not is_event_time(written) and (self.horizon is not None or self.competing is not None):
            raise written.error("A horizon or a competing event needs an outcome such as `Surv(time, event)`.")
        return self

    @property
    def unit(self) -> str | None:
        """The unit of time, where the column's name gives one: `fu_days` does, but not `os_5years` or `days/7`."""
        if self.horizon is None or (time := time_and_event(parse_expression(self.expression))[0].bare()).kind != "name":
            return None
        words = [word.casefold() for word in _WORDS.findall(time.text)]
        units = {_UNITS[word] for word in words if word in _UNITS}
        return units.pop() if len(units) == 1 and not any(map(str.isdigit, words)) else None

    @property
    def deadline(self) -> str:
        """The horizon in words: `5 years` or, in an unknown unit, `time 5`."""
        if (unit := self.unit) is None:
            return f"time {self.horizon:g}"
        return f"{self.horizon:g} {unit}" if self.horizon == 1 else f"{self.horizon:g} {unit}s"

    def describe(self, event: str) -> str:
        return event if self.horizon is None else f"{event} by {self.deadline}"


@dataclass(frozen=True)
class TableOutcome:
    """An outcome on every row of a table. Its `events` are NaN where it is not known."""

    definition: OutcomeDefinition
    whole: Outcome
    event: EventColumn
    columns: list[str]

    @property
    def meaning(self) -> str:
        return self.definition.describe(self.event.meaning)

    def of_rows(self, rows: np.ndarray, notes: Notes) -> Outcome:
        """The outcome in these rows, which must hold both patients with the event and patients without."""
        outcome = self.whole.take(rows)
        if not len(outcome):
            raise ClinfitError("No row is left with an outcome and every predictor.")
        if isinstance(outcome, EventTimes):
            _check_follow_up(outcome, notes)
        had_event = outcome.until_horizon().events
        if had_event.min() == had_event.max():
            who = "Every" if had_event[0] else "No"
            raise ClinfitError(
                f"{who} patient of the {len(outcome):,} used has the event ({self.meaning}). Both kinds are needed."
            )
        return outcome


def is_event_time(written: Expr) -> bool:
    return written.bare().is_call("Surv")


def time_and_event(written: Expr) -> tuple[Expr, Expr]:
    """The two arguments of `Surv`, given by position or by name."""
    positional, named = written.bare().arguments("time", "event")
    unnamed = [name for name in ("time", "event") if name not in named]
    if len(positional) != len(unnamed):
        raise written.error("A risk score takes `Surv(time, event)`, with the time counted from the day of the score.")
    named |= dict(zip(unnamed, positional, strict=True))
    return named["time"], named["event"]


def parse_outcome(text: str, table: Table) -> Expr:
    """A column's name, spaces and all, or an expression."""
    return parse_expression(text if table.find(text) is None else f"`{text}`")


def read_outcome(written: Expr, definition: OutcomeDefinition, table: Table, notes: Notes) -> TableOutcome:
    """`written` is the definition's expression, parsed where the user wrote it."""
    level = None if definition.event is None else label_of(definition.event)
    if definition.horizon is None:
        event = read_event(written, table, level)
        return TableOutcome(definition, Outcome(event.values), event, event.columns)
    written_time, written_event = time_and_event(written)
    event, (time, columns) = read_event(written_event, table, level), _times(written_time, table)
    if level is None:
        _check_marks_events(written_event.bare(), event, table)
    known = np.where(np.isnan(time), np.nan, event.values)
    competing = np.zeros(len(table))
    if definition.competing is not None:
        other = read_event(parse_outcome(definition.competing, table), table)
        competing, columns = np.where(known == 1, 0, other.values), [*columns, *other.columns]
        if not (competing == 1).any():
            notes.tell(f"No patient had the competing event ({other.meaning}) without the event itself.")
    else:
        _tell_of_other_endings(event, table, notes)
    outcome = EventTimes(np.where(np.isnan(competing), np.nan, known), time, competing == 1, definition.horizon)
    return TableOutcome(definition, outcome, event, [*event.columns, *columns])


def in_new_table(
    own: OutcomeDefinition, text: str | None, event: str | None, competing: str | None, table: Table, notes: Notes
) -> TableOutcome:
    """A score's own outcome, unless a new table records it in another way."""
    if text is not None and own.competing is not None and competing is None:
        raise ClinfitError(f"The score allows for a competing event, `{own.competing}`. Give it too, with --competing.")
    definition = own if text is None else replace(own, expression=text, event=None)
    definition = replace(definition, event=event or definition.event, competing=competing or own.competing)
    written = parse_outcome(definition.expression, table)
    if is_event_time(written) and own.horizon is None:
        raise written.error("This score has no horizon, so its outcome is yes or no. Write that as a condition.")
    return read_outcome(written, definition.checked(written), table, notes)


def _times(written: Expr, table: Table) -> tuple[np.ndarray, list[str]]:
    node = Scope(table).node(written)
    [time] = data_values([node], table)
    for row in np.flatnonzero((time < 0) | np.isinf(time))[:1]:
        raise ClinfitError(
            f"`{written.label}` is {time[row]:g} in {table.row_name(row)}, which is no time of follow-up."
        )
    if np.isin(time[~np.isnan(time)], (0, 1)).all():
        raise written.error(f"`{written.label}` holds only 0 and 1. The time comes first, as in `Surv(time, event)`.")
    return time.astype(float), columns_in([node])


def _check_marks_events(written: Expr, event: EventColumn, table: Table) -> None:
    """A column such as CDISC's `CNSR` marks the patients who had no event."""
    if written.kind != "name" or not is_name_for_no_event(written.text):
        return
    if DEATH_WORDS.isdisjoint(map(fold, table.factor(event.columns[0]).levels)):
        raise written.error(
            f"By its name, `{written.text}` marks the patients with no event. Write `not {written.label}`, or say "
            "which value is the event with --event."
        )


def _tell_of_other_endings(event: EventColumn, table: Table, notes: Notes) -> None:
    if len(event.columns) == 1 and len(np.unique(table.factor(event.columns[0]).codes[event.values == 0])) > 1:
        notes.tell(
            f"Every other value of `{event.columns[0]}` counts as censored. If one of them rules the event out, as "
            "death rules out a relapse, these risks are too high: name it with --competing."
        )


def _check_follow_up(outcome: EventTimes, notes: Notes) -> None:
    if outcome.horizon > outcome.time.max():
        raise ClinfitError(
            f"The horizon is {outcome.horizon:g}, but the longest follow-up is {outcome.time.max():g}. "
            "Are they in the same unit?"
        )
    if (usual := np.median(outcome.time)) > _LONGEST_USUAL_FOLLOW_UP * outcome.horizon:
        notes.tell(
            f"The horizon is {outcome.horizon:g}, but half the patients were followed for {usual:g} or more. "
            "Are they in the same unit?"
        )
    if (followed := int((outcome.time >= outcome.horizon).sum())) < _FEWEST_FOLLOWED:
        notes.tell(f"Follow-up reaches the horizon for only {counted(followed, 'patient')}, so risks there are rough.")
