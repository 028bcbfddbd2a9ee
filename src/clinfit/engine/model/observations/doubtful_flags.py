"""Columns about censoring that would be ignored, or could be read the wrong way round, are refused."""

import re

import numpy as np

from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.censoring import (
    ABOVE,
    BELOW,
    equality,
    flag_column,
    mentioned_columns,
    on_measured,
)
from clinfit.engine.model.observations.dose_rows import dose_rows
from clinfit.engine.model.observations.observations import Observations, Observed
from clinfit.engine.model.responses import MEASURED, Response
from clinfit.language import columns_in, data_values
from clinfit.language.expressions import is_data
from clinfit.language.spelling import spelt
from clinfit.records.records import numbers_or_zero, refuse_rows, subjects_of
from clinfit.support.errors import ClinfitError
from clinfit.tables import Table

_FLAG_WORDS = {"cens", "censor", "censored", "censoring", "censure", "cnsr"}
_EVENT_WORDS = {"status", "fustat", "event", "dead", "death", "died", "delta", "observed", "failed"}
_DURATION = re.compile(r".*times?|t|tte|(day|week|month|year)s?|surv(ival)?|os|[pdr]fs|duration|fu|follow.*")
_UNSET = {"0", "n", "no", "false", "none"}  # what a flag holds where it flags nothing
_MOST_CODES = 4  # none, left, right and interval
_FEW_LIMITS = 3


def refuse_doubtful_flags(model: Model, observations: Observations, lloq: float | None) -> None:
    """Refuse flags whose meaning is unclear. Only a user's whole table gives enough evidence for this."""
    for response, observed in zip(model.responses, observations.by_response, strict=True):
        if response.is_never_censored or not _could_be_flagged(model, response):
            continue
        for name in _flag_columns(model):
            if name == flag_column(model, response):
                is_clear = _holds_limits(model, response, observed, lloq)
            else:
                is_clear = _says_nothing_new(model.table, name, observed, observations)
            if not is_clear:
                raise _unclear_coding(model.table, response, name)
        for name in _event_columns(model, response, observed):
            raise _unclear_coding(model.table, response, name)
        _refuse_absent_codes(model.table, response, observed)
        _refuse_thresholds(model.table, response, observed)
        _refuse_unused_limit(model, response, observed)
        _refuse_lost_limits(model, response, observed)


def refuse_strange_codes(model: Model) -> None:
    """A plain table's CENS with codes other than NONMEM's is another program's."""
    for response in [] if model.has_records else model.responses:
        if (name := flag_column(model, response)) is not None:
            labels = {label.casefold() for label in model.table.factor(name).levels}
            if not labels <= {"-1", "0", "1", "true", "false"}:
                raise _unclear_coding(model.table, response, name)


def _could_be_flagged(model: Model, response: Response) -> bool:
    """A flag is about a measurement if the model has one, and else about a count, but never about a yes or no."""
    distribution = response.law.distribution
    has_measurement = any(not other.law.distribution.is_discrete for other in model.responses)
    return not (distribution.is_binary or is_data(response.transform) or (distribution.is_discrete and has_measurement))


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _flag_columns(model: Model) -> list[str]:
    table, mentioned = model.table, mentioned_columns(model)
    named = [name for name in table.names if name not in mentioned and _FLAG_WORDS.intersection(_words(name))]
    return [name for name in named if name == table.roles.censoring or len(table.factor(name).levels) <= _MOST_CODES]


def _is_duration(response: Response) -> bool:
    return any(map(_DURATION.fullmatch, _words(response.column)))


def _is_assay(model: Model, response: Response) -> bool:
    return model.system is not None or bool(model.sketch.pk_calls) or response.column == model.table.roles.response


def _event_columns(model: Model, response: Response, observed: Observed) -> list[str]:
    """The columns that may say which of these times ended in an event, where nothing else does."""
    if model.has_records or response.censoring or observed.side.any() or not _is_duration(response):
        return []
    table, mentioned = model.table, mentioned_columns(model)
    named = [name for name in table.names if name not in mentioned and _EVENT_WORDS.intersection(_words(name))]
    return [name for name in named if 1 < len(table.factor(name).levels) <= _MOST_CODES]


def _says_nothing_new(table: Table, name: str, observed: Observed, observations: Observations) -> bool:
    """Whether the column flags no row, or only tells apart the rows that are censored anyway."""
    factor = table.factor(name)
    labels = {factor.levels[code].casefold() for code in np.unique(factor.codes[observed.used]) if code >= 0}
    if labels <= _UNSET:
        return True
    for each in observations.by_response:
        is_censored = each.side[observed.used] != 0
        codes = factor.codes[observed.used]
        if is_censored.any() and not np.isin(codes[is_censored], codes[~is_censored]).any():
            return len(np.unique(codes[~is_censored & (codes >= 0)])) <= 1
    return False


def _holds_limits(model: Model, response: Response, observed: Observed, lloq: float | None) -> bool:
    """Whether the rows that CENS flags look like an assay's limits, and not like events or the ends of follow-up."""
    table, flags = model.table, numbers_or_zero(model.table, "CENS") * observed.used
    exact = observed.measured[observed.used & (observed.side == 0)]
    if model.has_records or table.roles.limit:
        return not _marks_subjects(model, observed)
    if not len(exact):
        return not _is_duration(response)
    lower, upper = observed.measured[flags == BELOW], observed.measured[flags == ABOVE]
    if len(upper) and upper.max() <= np.quantile(exact, 0.25) and len(np.unique(upper)) <= _FEW_LIMITS:
        return False  # brms writes -1 for a value below its limit
    if not len(lower) or (lower == lloq).all():
        return True
    if _is_duration(response) or np.median(lower) > np.median(exact):
        return False
    distinct = len(np.unique(lower))
    are_lowest = lower.max() <= exact.min() and distinct <= _FEW_LIMITS
    return _is_assay(model, response) or 2 * distinct <= len(lower) or are_lowest


def _marks_subjects(model: Model, observed: Observed) -> bool:
    """Whether CENS is a covariate, as of survival: the same on all of a subject's rows, whatever its levels are."""
    flags, subject = numbers_or_zero(model.table, "CENS"), subjects_of(model.table).codes
    if not model.has_records or np.isin(subject[flags != 0], subject[flags == 0]).any():
        return False
    flagged = observed.used & (flags != 0)
    levels = np.unique(np.column_stack([subject, observed.measured])[flagged], axis=0)
    return len(levels) > max(_FEW_LIMITS, len(np.unique(subject[flagged])))


def _refuse_absent_codes(table: Table, response: Response, observed: Observed) -> None:
    """Refuse `status == 0` where the codes are 1 and 2, which would count every time as an event."""
    if observed.side.any():
        return
    for rule in response.censoring:
        names = columns_in([rule.condition])
        if rule.threshold is not None or len(names) != 1 or names[0] not in table.names:
            continue
        name, factor = names[0], table.factor(names[0])
        codes = np.unique(factor.codes[observed.used & (factor.codes >= 0)])
        is_never_true = not (on_measured(rule.condition, observed.measured, table) == 1).any()
        if is_never_true and 1 < len(codes) <= _MOST_CODES and (_FLAG_WORDS | _EVENT_WORDS).intersection(_words(name)):
            raise rule.source.right.error(
                f"This holds on no row: the codes of `{name}` are {', '.join(factor.levels[code] for code in codes)}. "
                f"Write the one that means censored, or `censor {spelt(response.column)} never` if none does."
            )


def _unclear_coding(table: Table, response: Response, name: str) -> ClinfitError:
    """The error that asks how a column of flags is coded, and offers a `censor` line for each reading."""
    y, labels = spelt(response.column), table.factor(name).levels[:_MOST_CODES]
    lines = [
        f"  censor {y} above {equality(table, name, label)}    # if {label} means that the true value is greater, "
        "as when follow-up ended with no event"
        for label in labels
    ]
    lines += [
        f"  censor {y} below {equality(table, name, label)}    # if {label} means that the true value is less, "
        "as under a limit of quantification"
        for label in labels
        if label.casefold() not in _UNSET
    ]
    return ClinfitError(
        f"Column `{name}` seems to say which values of `{response.column}` are censored, but programs code that in "
        "opposite ways. Add the line that is true of this table:\n"
        + "\n".join([*lines, f"  censor {y} never    # if the column is no such flag"])
        + (f"\nFor the time of an event, `Surv({y}, CONDITION) ~ ...` says it too." if _is_duration(response) else "")
    )


def _refuse_thresholds(table: Table, response: Response, observed: Observed) -> None:
    """Refuse a line that gives a limit, where it should mark the rows that hold one."""
    for rule in response.censoring:
        limits = observed.measured[observed.side == rule.side]
        if not len(limits):
            continue
        if rule.threshold is not None:
            threshold = data_values([rule.threshold], table)[0]
            reason = (
                f"`{rule.source.right.label}` makes this value the row's limit, though it lies beyond that threshold. "
                "Put the limit itself in the cell, or give a lower limit with --lloq."
            )
            is_beyond = (observed.side == rule.side) & (rule.side * (threshold - observed.measured) > 0)
            is_one_limit = len(np.unique(limits)) == 1 and np.allclose(limits[0], threshold[is_beyond], rtol=0.1)
            refuse_rows(table, is_beyond & (not is_one_limit), response.column, reason)
        elif (
            _FEW_LIMITS < len(limits) == observed.used.sum() and not table.roles.limit and len(response.censoring) == 1
        ):
            raise rule.source.right.error("This holds on every row, so no value would be known. Is it the other code?")


def _refuse_lost_limits(model: Model, response: Response, observed: Observed) -> None:
    """Refuse censored levels that a table has blanked with a value of 0, or left out with an MDV of 1."""
    table, is_zero = model.table, (observed.side == BELOW) & (observed.measured == 0)
    is_stated = any(rule.threshold is not None for rule in response.censoring)
    if _is_assay(model, response) and not is_stated and (observed.measured[observed.used] >= 0).all():
        reason = "a level is censored below 0. Put the limit in its cell, or give it with --lloq."
        refuse_rows(table, is_zero & (response.column == model.responses[0].column), response.column, reason)
    is_ignored = (numbers_or_zero(table, "MDV") != 0) & ~dose_rows(model)
    for rule in response.censoring:
        has_flags = set(columns_in([rule.condition])) <= set(table.names)
        if has_flags and rule.threshold is None and not (observed.side == rule.side).any():
            reason = f"this leaves out every row where `{rule.source.right.label}`. Set it to 0 there, to censor them."
            refuse_rows(table, is_ignored & (on_measured(rule.condition, observed.measured, table) == 1), "MDV", reason)


def _refuse_unused_limit(model: Model, response: Response, observed: Observed) -> None:
    """Refuse a LIMIT on a row that is not censored, at which nlmixr2 truncates and Monolix does not."""
    table, name = model.table, model.table.roles.limit
    if name is None or name in mentioned_columns(model):
        return
    if not (name.isupper() or model.has_records or table.roles.censoring or observed.side.any()):
        return
    limit = table.numbers(name, allow_infinite=True)
    matters = observed.used & (observed.side == 0) & np.isfinite(limit)
    if response.transform is not MEASURED:
        matters &= ~(response.is_multiplicative & (limit <= 0))
    elif (lower := response.law.bounds()[0]) is not None and is_data(lower):
        matters &= ~(limit <= data_values([lower], table)[0])
    advice = (
        "the row is not censored, and programs disagree on its limit. If values beyond it could not have been "
        f"recorded, truncate the distribution with `lower={spelt(name)}` or `upper={spelt(name)}`. If it is only the "
        "other end of a censored value, empty it on the other rows. If it is neither, rename the column."
    )
    refuse_rows(table, matters, name, advice)
