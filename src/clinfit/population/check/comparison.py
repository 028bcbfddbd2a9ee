"""Ranking fits of the same observations: posteriors by leave-one-out, and point fits by AIC and by their tests."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from clinfit.engine.inference.summaries import PointSummary
from clinfit.engine.model.observations.risk_windows import windows_of
from clinfit.population.check.examination import Examination
from clinfit.population.check.integration import Subjects
from clinfit.population.check.likelihood_ratio import differ_in_approximation, likelihood_ratios, why_no_test
from clinfit.population.check.loo import LooSummary, standard_error, subject_jacobians
from clinfit.population.check.options import Unit
from clinfit.population.check.ranking import Comparison, InformationCriteria, RankedFit
from clinfit.support.errors import ClinfitError

_ROUNDING = 1e-9  # by which the same observation may differ in two tables


class _Scored(NamedTuple):
    score: LooSummary | InformationCriteria
    total: float  # the elpd or the AIC
    terms: np.ndarray  # each observation's or subject's share of it, in an order that all fits have in common


def compare_fits(fits: Mapping[str, Examination], by: Unit | None) -> Comparison:
    (first_name, first), *others = fits.items()
    for name, each in fits.items():
        each.require_data(f"Comparing `{name}`")
    for name, other in others:
        _refuse_unlike(first_name, first, name, other)
    owner = _common_subjects(fits, required=by == "subject")
    if by == "subject" or not first.fitted.is_posterior:
        _refuse_other_predictors(fits)
    if first.fitted.is_posterior:
        by, sign = by or "observation", -1
        scored = {name: _by_loo(each, by, owner) for name, each in fits.items()}
    elif by == "observation" and owner is not None:
        raise ClinfitError("A point fit with subjects has a likelihood by subject only. Leave out --by.")
    else:
        by, sign = "observation" if owner is None else "subject", 1
        scored = {name: _by_aic(each, owner) for name, each in fits.items()}
    order = sorted(fits, key=lambda name: np.nan_to_num(sign * scored[name].total, nan=np.inf))
    best, ranked = scored[order[0]], []
    for name in order:
        score, total, terms = scored[name]
        se = standard_error(terms - best.terms)
        ranked.append(RankedFit(name, score, total - best.total, se, fits[name].fitted.converged))
    tests, untested = [], ""
    if not first.fitted.is_posterior:
        tests = likelihood_ratios({name: each.fitted for name, each in fits.items()})
        if not tests and len(others) == 1:
            untested = why_no_test(first.fitted, others[0][1].fitted) or "neither model is seen to include the other"
    models = {name: each.fitted.data.model for name, each in fits.items()}
    responses = ", ".join(str(first.fitted.labels.response(each)) for each in first.model.responses)
    is_mixed = not first.fitted.is_posterior and differ_in_approximation(each.fitted for each in fits.values())
    return Comparison(
        ranked, by, len(first.scored.cells), owner is not None, tests, untested, models, responses, is_mixed
    )


def _order(examination: Examination) -> np.ndarray:
    """Observations by row and then by column, whatever the order of the model's lines."""
    cells, columns = examination.scored.cells, [r.column.casefold() for r in examination.model.responses]
    return np.lexsort((np.unique(columns, return_inverse=True)[1][cells.response], cells.row))


def _observed(examination: Examination) -> np.ndarray:
    """Each observation's value, its censoring, any time at risk, its weight, and whether it is a count."""
    data, observed = examination.scored, examination.fitted.prepared.observations.by_response
    measured = data.cells.pick([each.measured for each in observed])
    modelled = data.cells.pick([each.value for each in observed])
    values = np.where(data.is_discrete, modelled, measured)
    spans = np.zeros((3, len(values)))
    for number, response in enumerate(data.model.responses):
        if response.follow_up is not None:
            windows, own = windows_of(data.model, response.follow_up), data.cells.response == number
            spans[:, own] = np.array([windows.entry, windows.left, windows.stop])[:, data.cells.row[own]]
    weights = data.cells.pick([each.weight for each in observed])
    return np.array([values, data.side, *spans, weights, data.is_discrete])[:, _order(examination)]


def have_same_observations(fit: Examination, other: Examination) -> bool:
    ours, theirs = _observed(fit), _observed(other)
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=_ROUNDING, atol=0)


def _refuse_unlike(name: str, fit: Examination, other_name: str, other: Examination) -> None:
    both = f"`{name}` and `{other_name}`"
    if fit.fitted.is_posterior != other.fitted.is_posterior:
        raise ClinfitError(f"Of {both}, one is a posterior and one a point fit. Fit both by the same method.")
    ours, theirs = _observed(fit), _observed(other)
    different = f"{both} are fits of different observations"
    if ours.shape != theirs.shape:
        raise ClinfitError(
            f"{different}: {ours.shape[1]:,} and {theirs.shape[1]:,} of them. Fit both to the same rows."
        )
    is_unlike = ~np.isclose(ours, theirs, rtol=_ROUNDING, atol=0)
    is_other_value, is_other_weight, is_other_kind = is_unlike[:-2].any(axis=0), is_unlike[-2], is_unlike[-1]
    if is_other_value.any():
        if np.array_equal(np.sort(ours[0]), np.sort(theirs[0])) and is_unlike[0].any():
            raise ClinfitError(f"{both} have their observations in different orders. Fit both to one table.")
        where = fit.scored.name(int(_order(fit)[is_other_value.argmax()]))
        raise ClinfitError(
            f"{different}: they first differ at {where}. To compare a transformed response, "
            "write the transformation in the model, as in `log(y) ~ ...`, and not in the table."
        )
    if is_other_weight.any():
        raise ClinfitError(f"{both} weigh their rows differently. Give both the same `weight` line.")
    if is_other_kind.any():
        raise ClinfitError(f"Of {both}, one gives counts a probability and one a density. Those cannot be compared.")


def _refuse_other_predictors(fits: Mapping[str, Examination]) -> None:
    """A subject's likelihood counts its values of each predictor that has a distribution."""
    if len({frozenset(each.model.modelled_columns) for each in fits.values()}) > 1:
        raise ClinfitError(
            "These likelihoods count different predictors' values. "
            "Give every model the same `missing` lines, even one that does not use the column."
        )


def _first_seen(codes: np.ndarray) -> np.ndarray:
    """The same groups as these codes make, numbered in order of appearance."""
    _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def _common_subjects(fits: Mapping[str, Examination], required: bool) -> np.ndarray | None:
    """Each observation's subject. A model that knows of none takes those of the others."""
    grouped = [each for each in fits.values() if each.scored.subject_name is not None]
    owners = [_first_seen(each.scored.subject[_order(each)]) for each in grouped]
    obstacle = None
    if not owners or not owners[0].any():
        obstacle = "These models do not have several subjects"
    elif any(not np.array_equal(owner, owners[0]) for owner in owners):
        obstacle = "These models group the observations into subjects differently"
        required = required or not grouped[0].fitted.is_posterior
    if obstacle and required:
        raise ClinfitError(f"{obstacle}, so they cannot be compared by subject.")
    return None if obstacle else owners[0]


def _subjects_for(examination: Examination, owner: np.ndarray | None) -> tuple[Subjects, np.ndarray]:
    """The fit's subjects, and the order that lines up those with observations with the other fits'."""
    data, order = examination.scored, _order(examination)
    if owner is None:
        owner = _first_seen(data.subject[order])
    subjects = examination.subjects
    if subjects is None:
        of_row = np.zeros(len(examination.model.table), dtype=int)
        of_row[data.cells.row[order]] = owner
        subjects = Subjects(examination.fitted.prepared, of_row)
    own = np.unique(subjects.layout.subject_of_row[data.cells.row[order]], return_inverse=True)[1]
    return subjects, own[np.unique(owner, return_index=True)[1]]


def _by_loo(examination: Examination, by: Unit, owner: np.ndarray | None) -> _Scored:
    if by == "observation":
        left_out = examination.loo.take(_order(examination))
    else:
        subjects, order = _subjects_for(examination, owner)
        left_out = examination.leave_out(subjects).take(order)
    summary = left_out.summary()
    return _Scored(summary, summary.elpd, left_out.elpd)


def _by_aic(examination: Examination, owner: np.ndarray | None) -> _Scored:
    """The criteria on the column's own scale, and each subject's share of the deviance (Vuong 1989)."""
    fitted, (subjects, order) = examination.fitted, _subjects_for(examination, owner)
    jacobians, observed = subject_jacobians(fitted, examination.scored, subjects)
    terms = -2 * (subjects.laplace(fitted.typical_parameters, examination.effects)[observed] + jacobians)
    assert isinstance(fitted.summary, PointSummary)
    aic, bic = (total - 2 * float(jacobians.sum()) for total in (fitted.summary.aic, fitted.summary.bic))
    return _Scored(InformationCriteria(aic, bic, len(fitted.model.free)), aic, terms[order])
