"""A control stream's estimates as NONMEM reports them: THETA, and the variances and covariances in OMEGA and SIGMA."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from clinfit.engine.inference.estimation import Estimation
from clinfit.engine.model.model import Model
from clinfit.pages.page import Section
from clinfit.support.documents import optional
from clinfit.support.text import number

Elements = Mapping[str, Sequence[str | float]]  # each is the product of some parameters and numbers


@dataclass(frozen=True)
class NonmemRow:
    """A posterior's estimate is its mean, and `se` its sd. `se` is NaN where there is none."""

    estimate: float
    se: float
    fixed: bool
    parameter: str | None = optional()  # the model's own name for it, or for its sd or correlation
    sd_or_correlation: float | None = optional()
    sd_or_correlation_se: float | None = optional()


@dataclass(frozen=True)
class NonmemRun:
    control_stream: str
    estimates: dict[str, NonmemRow]  # THETA1, SIGMA(1,1), OMEGA(2,1) and so on, but for the zeros between blocks


def products(model: Model, factors: Sequence[Sequence[str | float]], parameters: np.ndarray) -> np.ndarray:
    """Each product of factors, for each row of the free parameters' values."""
    values = {name: np.array(each.fixed) for name, each in model.parameters.items()}
    values |= {each.name: parameters[:, place] for place, each in enumerate(model.free)}
    found = np.ones((len(parameters), len(factors)))
    for product, own in zip(found.T, factors, strict=True):
        for factor in own:
            product *= values.get(factor, 0) if isinstance(factor, str) else factor  # a correlation lapses with its sd
    return found


def covariance_of(factors: Sequence[Sequence[str | float]], found: Estimation) -> np.ndarray:
    """The covariance of these products: from the draws if they are real ones, and else by the delta method."""
    model, summary, estimate = found.prepared.model, found.summary, found.estimate
    if not model.free:
        return np.zeros((len(factors), len(factors)))
    if estimate is None or summary.is_from_draws:
        return np.atleast_2d(np.cov(products(model, factors, found.parameters.reshape(-1, len(model.free))).T))
    steps = np.eye(len(model.free))  # a central difference is exact, since no product is more than quadratic
    ahead, behind = (products(model, factors, estimate.parameters + side * steps) for side in (1, -1))
    slopes, is_known = (ahead - behind).T / 2, np.isfinite(estimate.errors[: len(model.free)])
    covariance = slopes[:, is_known] @ estimate.covariance[np.ix_(is_known, is_known)] @ slopes[:, is_known].T
    is_unknown = slopes[:, ~is_known].any(axis=1)
    return np.where(is_unknown[:, None] | is_unknown, np.nan, covariance)


def nonmem_run(control_stream: str, elements: Elements, found: Estimation) -> NonmemRun:
    model = found.prepared.model
    shown = {name: factors for name, factors in elements.items() if len(factors) > 1 or name.startswith("THETA")}
    factors = [*shown.values(), *(each[-1:] for each in shown.values())]  # the last factor is the sd or correlation
    draws = found.parameters.reshape(-1, len(model.free)) if found.estimate is None else found.estimate.parameters[None]
    values = products(model, factors, draws).mean(axis=0).reshape(2, -1).T.tolist()
    errors = np.sqrt(np.abs(np.diag(covariance_of(factors, found)))).reshape(2, -1).T
    free, rows = {each.name for each in model.free}, {}
    for (name, own), (value, scaled), error in zip(shown.items(), values, errors, strict=True):
        is_fixed = not free.intersection(own) or (value == 0 and own[-1] not in free)
        se, scaled_se = (math.nan, math.nan) if is_fixed else error.tolist()
        rows[name] = NonmemRow(value, se, is_fixed, parameter=own[-1] if isinstance(own[-1], str) else None)
        if not name.startswith("THETA"):
            rows[name] = replace(rows[name], sd_or_correlation=scaled, sd_or_correlation_se=scaled_se)
    return NonmemRun(control_stream, rows)


def add_nonmem_estimates(section: Section, run: NonmemRun) -> None:
    rows = []
    for kind in ("THETA", "OMEGA", "SIGMA"):
        own = {name: row for name, row in run.estimates.items() if name.startswith(kind)}
        own = {name: row for name, row in own.items() if not (row.fixed and is_covariance(name) and not row.estimate)}
        rows += [[kind], *([name, row.parameter or "", *_cells(row)] for name, row in own.items())] if own else []
    section.table(["As in NONMEM", "", "estimate", "se", "RSE%", "sd or cor"], rows, left=2, grouped=True)


def is_covariance(name: str) -> bool:
    return len(set(re.findall(r"\d+", name))) > 1


def _cells(row: NonmemRow) -> list[str]:
    has_error = math.isfinite(row.se)
    return [
        number(row.estimate, 4),
        "fixed" if row.fixed else number(row.se, 3) if has_error else "-",
        number(100 * row.se / abs(row.estimate), 3) if has_error and row.estimate else "",
        "" if row.sd_or_correlation is None else number(row.sd_or_correlation, 3),
    ]
