"""What the likelihood scores: each response's rows, values and censoring, checked against its distribution."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.censoring import (
    flag_column,
    on_measured,
    reads_flags,
    values_and_sides,
    with_marked_rows,
)
from clinfit.engine.model.observations.dose_rows import dose_rows, placeholders
from clinfit.engine.model.observations.risk_windows import checked_windows, windows_of
from clinfit.engine.model.reading.categories import are_numbered
from clinfit.engine.model.reading.weights import counted_rows
from clinfit.engine.model.responses import MEASURED, Response
from clinfit.graph import ZERO, Node, substitute
from clinfit.language import columns_in, data_values
from clinfit.language.expressions import blank_rows, is_data, rows_where
from clinfit.records.flags import flagged_rows
from clinfit.records.kinds import kind_column, mixed_kinds
from clinfit.records.records import numbers_or_zero, refuse_rows, row_error, subjects_of, with_levels_on_doses
from clinfit.support.errors import ClinfitError
from clinfit.support.text import counted

_RESOLVED = 1e-15  # of the peak: at the default tolerance, a level there still has three digits


@dataclass(eq=False)
class Observed:
    """One response line's data, on every row of the table."""

    used: np.ndarray
    measured: np.ndarray  # as in the column; the limit where censored
    side: np.ndarray  # 1 below that limit, -1 above it, 0 exact
    value: np.ndarray  # transformed, as are the two ends of a censored value's interval
    low: np.ndarray
    high: np.ndarray
    weight: np.ndarray

    @property
    def cases(self) -> np.ndarray:
        """How many observations each row counts as."""
        return np.where(self.used, self.weight, 0)


@dataclass(eq=False)
class Observations:
    by_response: list[Observed]
    candidates: int  # rows that were meant as observations
    notes: list[str]

    @property
    def used(self) -> np.ndarray:
        return np.any([observed.used for observed in self.by_response], axis=0)

    @property
    def count(self) -> int:
        return sum(int(observed.used.sum()) for observed in self.by_response)

    @property
    def cases(self) -> np.ndarray:
        """How many observations each row counts as, over all responses."""
        return np.sum([observed.cases for observed in self.by_response], axis=0)

    @property
    def censored(self) -> int:
        return sum(int((observed.used & (observed.side != 0)).sum()) for observed in self.by_response)

    @property
    def left_out(self) -> int:
        return self.candidates - int(self.used.sum())


def response_rows(model: Model) -> list[np.ndarray]:
    """The rows that each response line is for."""
    chosen = [rows_where(response.rows, model.table) for response in model.responses]
    for later, response in enumerate(model.responses):
        if response.follow_up is not None:
            chosen[later] = windows_of(model, response.follow_up).rows
        for earlier, other in enumerate(model.responses[:later]):
            both = chosen[earlier] & chosen[later]
            are_competing = response.follow_up and other.follow_up and response.label != other.label
            if other.column == response.column and both.any() and not are_competing:
                row = model.table.row_name(both.argmax())
                raise response.source.left.error(f"This line and `{other.label}` both claim {row}.")
    return chosen


def observation_rows(model: Model, measured: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are observations, and those meant as such, MDV aside. `measured` marks those with a level."""
    table = model.table
    if not model.has_records:
        is_event = numbers_or_zero(table, "EVID") != 0
        return ~is_event & (numbers_or_zero(table, "MDV") == 0), ~is_event
    records = with_levels_on_doses(model.records, table, measured)
    is_observation, is_dose = np.zeros((2, len(table)), dtype=bool)
    is_observation[records.row], is_dose[records.row] = records.is_observation, records.is_dose
    return is_observation, np.where(is_dose, measured, numbers_or_zero(table, "EVID") == 0)


def sample_rows(model: Model) -> np.ndarray:
    """The rows that are observations whatever the response's column holds, as in a design."""
    return observation_rows(model, np.zeros(len(model.table), dtype=bool))[0]


def observe(model: Model, lloq: float | None) -> Observations:
    if lloq is not None and model.responses[0].follow_up is not None:
        raise ClinfitError("--lloq is for measured levels, and this model has only the times of events.")
    columns = {_reading(each): _column(model, each, lloq) for each in model.responses if each.follow_up is None}
    is_level = np.any([has_level for *_, has_level in columns.values()], axis=0)
    is_observation, is_candidate = observation_rows(model, is_level)
    by_response = []
    for response, rows in zip(model.responses, response_rows(model), strict=True):
        if response.follow_up is not None:
            by_response.append(_events(model, response))
            is_candidate = is_candidate | by_response[-1].used
            continue
        measured, side, _ = columns[_reading(response)]
        measured, side = with_marked_rows(model, response, rows & is_observation, measured, side, lloq)
        used = counted_rows(response, rows & is_observation & ~np.isnan(measured), model.table)
        if not used.any():
            raise response.source.left.error(f"No rows have a value for `{response.label}`.")
        _refuse_pooling(model, response, used)
        if lloq is not None and response is model.responses[0]:
            # A lower limit of a row's own is raised too: to know more only of the lowest levels would bias the fit.
            is_below = (side == 0 if model.table.saved_format == 1 else side >= 0) & (measured < lloq)
            if response.law.distribution.is_discrete:
                advice = f"--lloq is not for a count. Mark its limits with `censor {response.column} below ...`."
                refuse_rows(model.table, is_below & used & (side == 0), response.column, advice)
            measured, side = np.where(is_below, lloq, measured), np.where(is_below, 1, side)
        by_response.append(_transformed(model, response, used, measured, side * used))
    pairs = zip(model.responses, by_response, strict=True)
    flagged = [observed.side != 0 for response, observed in pairs if flag_column(model, response)]
    if len(flagged) > 1:
        unclear = "it could mean any of this row's responses. Say which, as in `censor y below CENS == 1`."
        is_shared = (np.sum(flagged, axis=0) > 1) & (numbers_or_zero(model.table, "CENS") != 0)
        refuse_rows(model.table, is_shared, "CENS", unclear)
    notes = _dose_row_notes(model, is_level & ~is_observation) + _flag_notes(model, is_candidate & ~is_observation)
    return Observations(by_response, int(is_candidate.sum()), notes)


def _events(model: Model, response: Response) -> Observed:
    windows = checked_windows(model, response)
    if not (used := counted_rows(response, windows.rows, model.table)).any():
        raise response.source.left.error(f"No rows have a value for `{response.label}`.")
    event, side = np.where(used, windows.event, 0), np.zeros(len(model.table))
    return Observed(used, event, side, event, side - np.inf, side + np.inf, _known(response.weight, model))


def _reading(response: Response) -> tuple[str, ...]:
    """What decides the values that a response reads: its column, and any labels that it turns into numbers."""
    labels = [label for _, label in response.law.distribution.categories]
    return (response.column,) if are_numbered(labels) else (response.column, *labels)


def _column(model: Model, response: Response, lloq: float | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A response's values and sides, and the rows where it has a level even if they are doses."""
    values, side = values_and_sides(model, response, lloq)
    if model.table.saved_format == 1:  # any value but 0 was a level then
        return values, side, np.abs(values) > 0
    values = np.where(placeholders(model, response, values, side), np.nan, values)
    return values, side, ~np.isnan(values)


def _dose_row_notes(model: Model, is_unused: np.ndarray) -> list[str]:
    table = model.table
    rows = np.flatnonzero(is_unused & dose_rows(model))
    if not len(rows) or table.follows_nonmem:
        return []
    return [
        f"Left out {counted(len(rows), 'value')} on the rows of doses, the first in {table.row_name(rows[0])}, since "
        "EVID or MDV makes those no observations. If they were measured, give each a row of its own, before its dose."
    ]


def _flag_notes(model: Model, is_unused: np.ndarray) -> list[str]:
    """A table that was made to leave its low levels out does so even under --lloq."""
    table, first = model.table, model.responses[0]
    names = [flag_column(model, first), *(table.roles.below_limit_flags if reads_flags(model, first) else [])]
    for name in filter(None, names):
        if count := int((is_unused & flagged_rows(table, name)).sum()):
            return [f"Left out {counted(count, 'value')} flagged in `{name}`, by MDV. To censor them, set it to 0."]
    return []


def _refuse_pooling(model: Model, response: Response, used: np.ndarray) -> None:
    table = model.table
    name = kind_column(table, model.has_records)
    if name is None or name in columns_in(response.law.nodes) or table.follows_nonmem:
        return
    if mixed := mixed_kinds(table, name, used, subjects_of(table).codes):
        row, kinds = mixed
        example = f'"{kinds[0]}"' if table.is_text(name) else kinds[0]
        reason = (
            f"`{response.label}` would pool several kinds of measurement ({', '.join(kinds)}). "
            f"Give each kind a line of its own, as in `{response.column}[{name} == {example}] ~ ...`."
        )
        if name == table.roles.measurement_kind:
            reason += f' If the column means something else, give --rename "{name}=unused".'
        raise row_error(table, row, name, reason)


def _transformed(
    model: Model, response: Response, used: np.ndarray, measured: np.ndarray, side: np.ndarray
) -> Observed:
    table, transform = model.table, partial(on_measured, response.transform, table=model.table)
    value = transform(measured)
    other = np.full(len(table), np.nan)
    if side.any() and (name := table.roles.limit) is not None:
        other = np.where(side != 0, table.numbers(name, allow_infinite=True), np.nan)
        wrong_side = "LIMIT is a censored value's other end, so it lies below an upper limit and above a lower one."
        refuse_rows(table, side * (measured - other) <= 0, "LIMIT", wrong_side)
        other = transform(other)
    falls = transform(measured + 1e-6 * np.abs(measured) + 1e-300) < value
    is_below = (side > 0) != falls
    low = np.where((side == 0) | is_below, np.where(np.isnan(other), -np.inf, other), value)
    high = np.where((side == 0) | ~is_below, np.where(np.isnan(other), np.inf, other), value)
    return Observed(used, measured, side, value, low, high, _known(response.weight, model))


def check_support(model: Model, observations: Observations) -> None:
    """Refuse a value that its distribution can never give."""
    for response, observed in zip(model.responses, observations.by_response, strict=True):
        for is_wrong, reason in _impossible(model, response, observed):
            for row in np.flatnonzero(is_wrong & observed.used)[:1]:
                value = float(observed.measured[row])
                advice = " Mark a level below the limit with CENS, or write it as `<0.5`." if value == 0 else ""
                raise row_error(model.table, row, response.column, f"the value is {value:g}, and {reason}.{advice}")


def _impossible(model: Model, response: Response, observed: Observed) -> Iterator[tuple[np.ndarray, str]]:
    law, value, is_exact = response.law, observed.value, observed.side == 0
    yield ~np.isfinite(value), f"`{response.label}` cannot be computed from it"
    if response.is_multiplicative and model.has_solver:
        peak = observed.measured[observed.used].max(initial=0)
        is_tiny = is_exact & (observed.measured > 0) & (observed.measured < _RESOLVED * peak)
        yield is_tiny, f"the ODE solver does not resolve {_RESOLVED:g} of the largest level. Censor it, with --lloq"
    if law.distribution.is_only_a_density:
        yield ~is_exact, f"it is censored, but `{law.family.name}` has no tails. Write such rows' chance in it"
    if law.distribution.is_discrete:
        yield value % 1 != 0, f"`{law.family.name}` needs a whole number"
    for condition, reason in law.distribution.refusals(MEASURED):
        if is_data(substitute([condition], {MEASURED: ZERO})[0]):
            yield is_exact & (on_measured(condition, value, model.table) != 0), reason
    for end, bound, sign in zip(law.distribution.support(), law.bounds(), (1, -1), strict=True):
        if bound is not None and is_data(bound):
            is_open = bound is end and law.distribution.has_open_ends
            room = sign * (value - _known(bound, model))
            is_beyond = (observed.side == sign) & (not law.distribution.is_discrete)  # a count's limit is included
            touches = (room == 0) & ((is_open & is_exact) | is_beyond)
            side = "below" if sign > 0 else "above"
            side = f"at or {side}" if is_open else side
            limit = f"{bound.detail:g}" if bound.op == "constant" else "its bound"
            yield (room < 0) | touches, f"`{law.family.name}` allows nothing {side} {limit}"


def _known(node: Node, model: Model) -> np.ndarray:
    return data_values([node], model.table)[0]


def check_complete(model: Model, rows_by_response: list[np.ndarray]) -> None:
    """Refuse a missing predictor on a row that needs it."""
    table, everywhere = model.table, np.ones(len(model.table), dtype=bool)
    needs = [([*r.law.nodes, r.transform], rows) for r, rows in zip(model.responses, rows_by_response, strict=True)]
    if (system := model.system) is not None:
        is_dose = numbers_or_zero(table, "AMT") > 0 if model.has_records else everywhere
        needs += [
            (list(system.dosing.values()), is_dose),
            ([*system.slopes.values(), *system.initial.values()], everywhere),
        ]
    if model.single_dose_time is not None:
        needs.append(([model.single_dose_time], everywhere))
    for nodes, rows in needs:
        for name in (name for name in columns_in(nodes) if name not in model.modelled_columns):
            advice = f"Fill it in, leave the row out, or give the column a distribution: `missing {name} ~ ...`."
            refuse_rows(table, rows & blank_rows(table, name), name, f"the value is missing. {advice}")
    for grouping in model.groupings:
        refuse_rows(table, grouping.factor.codes < 0, grouping.name, "the group is missing.")
    used = np.any(rows_by_response, axis=0)
    for parameter in model.parameters.values():
        if parameter.design.op != "constant" and (wrong := used & np.isinf(_known(parameter.design, model))).any():
            raise ClinfitError(f"The term of `{parameter.name}` is infinite in {table.row_name(wrong.argmax())}.")
