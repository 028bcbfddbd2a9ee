"""Choosing terms and the strength of a penalty from the data."""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from clinfit.risk.design import Design, Term
from clinfit.risk.intervals import without
from clinfit.risk.logistic import Fit, Penalty, Sample, maximise

# Too slight to change an AIC, but it keeps separated and collinear candidates comparable.
_FINITE = Penalty(ridge=1e-6)
_FAR = 8.0  # a foreseen change of logit beyond which the foresight is a poor place to start
STRENGTHS = 31


def backward(
    sample: Sample,
    design: Design,
    terms: Sequence[Term],
    forced: Collection[Term],
    inflation: Mapping[Term, float],
    start: np.ndarray | None,
    tolerance: float,
) -> tuple[list[tuple[Term, float]], np.ndarray]:
    """Drop terms while AIC falls. Returns those dropped, each with its change in AIC, and the last coefficients.

    A term's likelihood ratio is divided by its `inflation`, which allows for values that were imputed. Wald's
    statistic rules out most terms at each step, and only those that could be the best are refitted.
    """
    terms, dropped = list(terms), []
    fit = _refit(sample, design.columns_of(terms), start, tolerance)
    while True:
        wholes = [term.parts for term in terms if len(term.parts) > 1]
        free = [term for term in terms if term not in forced and not any(term.parts < whole for whole in wholes)]
        costs = np.array([2.0 * len(term.columns) for term in free])
        scales = np.array([inflation.get(term, 1.0) for term in free])
        least, foreseen = _least_ratios(sample, fit, free)
        floors = least / scales - costs
        best: tuple[Term, Fit] | None = None
        change = 0.0
        for index in np.argsort(floors, kind="stable"):
            if floors[index] >= change:
                break
            rest = design.columns_of([term for term in terms if term is not free[index]])
            near = np.abs(foreseen[index] - fit.beta) @ sample.reach < _FAR
            reduced = _refit(sample, rest, foreseen[index] if near else None, tolerance)
            if (tried := 2 * (fit.loglik - reduced.loglik) / scales[index] - costs[index]) < change:
                best, change = (free[index], reduced), float(tried)
        if best is None:
            return dropped, fit.beta
        term, fit = best
        terms.remove(term)
        dropped.append((term, change))


def _refit(sample: Sample, used: np.ndarray, start: np.ndarray | None, tolerance: float) -> Fit:
    fit = maximise(sample, used, _FINITE, start, tolerance)
    return fit if fit.converged or start is None else maximise(sample, used, _FINITE, None, tolerance)


def _least_ratios(sample: Sample, fit: Fit, terms: Sequence[Term]) -> tuple[np.ndarray, np.ndarray]:
    """For dropping each term: about the least that its likelihood ratio can be, and the coefficients foreseen.

    Over a step that changes no logit by more than d, the logistic likelihood's curvature falls by at most exp(-d).
    """
    firsts = np.searchsorted(fit.used, [term.columns[0] for term in terms])
    beta = fit.beta[fit.used[firsts]]
    scaled = beta / fit.covariance[firsts, firsts]
    wald, foreseen = beta * scaled, np.tile(fit.beta, (len(terms), 1))
    foreseen[:, fit.used] -= scaled[:, None] * fit.covariance[firsts]
    for index, term in enumerate(terms):
        if len(term.columns) > 1:
            wald[index], foreseen[index] = without(fit, np.isin(fit.used, term.columns))
    reach = np.abs(foreseen - fit.beta) @ sample.reach + 1e-3
    return wald * 2 * (np.expm1(-reach) + reach) / reach**2, foreseen


def best_penalty(sample: Sample, used: np.ndarray, kind: str, tolerance: float) -> Fit:
    """The ridge or lasso fit with the lowest corrected AIC, from strong penalties down to weak ones."""
    fit = maximise(sample, used[:1], _FINITE)
    _, gradient, information = sample.derivatives(used, fit.beta)
    strongest, decades = (np.abs(gradient).max(), 3) if kind == "lasso" else (30 * information[0, 0], 6)
    best, lowest, rows = fit, math.inf, sample.weight.sum()
    for strength in np.geomspace(1, 10.0**-decades, STRENGTHS) * max(strongest, 1e-3):
        fit = maximise(sample, used, Penalty(**{kind: float(strength)}), fit.beta, tolerance)
        freedom = effective_parameters(fit)
        if freedom + 1 >= rows:
            break
        criterion = -2 * fit.loglik + 2 * freedom * rows / (rows - freedom - 1)
        if criterion < lowest:
            best, lowest = fit, criterion
    return best


def effective_parameters(fit: Fit) -> float:
    if fit.penalty.lasso:
        return 1.0 + np.count_nonzero(fit.beta[1:])
    return len(fit.used) - fit.penalty.ridge * float((fit.whitener[:, 1:] ** 2).sum())
