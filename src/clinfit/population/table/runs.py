"""A NONMEM run's part of the table. The objective and the errors are NONMEM's, and the shrinkage is found here."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from clinfit.engine.inference.methods import METHODS
from clinfit.engine.inference.point.result import point_rows
from clinfit.engine.inference.point.uncertainty import bounds_of
from clinfit.engine.inference.summaries import PointSummary
from clinfit.nmtran.estimates import METHOD_TITLES, NO_ERROR, RunResults, read_results
from clinfit.nmtran.function import stream_from
from clinfit.population.fitted.fitted import Fitted
from clinfit.population.fitted.nonmem_estimates import is_covariance
from clinfit.population.fitted.streams import INITIAL_NOTE, PublishedRun
from clinfit.population.table.estimates import FitEstimates, estimates_of, wald_sentence
from clinfit.support.errors import ClinfitError
from clinfit.support.files import PathLike
from clinfit.tables import Data
from clinfit.tables.options import USUAL_READING

_NEAR_BOUND = 1e-3  # as a share of the bound
_OTHER_OBJECTIVE = 1.0  # a greater difference is no matter of rounding
_BAYESIAN = ("MCMC", "NUTS")
_WITHOUT_LIKELIHOOD = ("Stochastic Approximation", *_BAYESIAN)
_SHORT_NAMES = {
    **{title: METHODS[method].title for method, title in METHOD_TITLES.items()},
    "Stochastic Approximation Expectation-Maximization": "SAEM",
    "Objective Function Evaluation by Importance Sampling": "Importance sampling",
}


def estimates_of_run(stream: PathLike, values: PathLike | None, data: Data | None, level: float | None) -> FitEstimates:
    if data is None and not stream_from(stream).has_data:
        raise ClinfitError(f"The file that $DATA names in {stream} is not there. Give the run's data with --data.")
    run = PublishedRun.of(stream, values, data, USUAL_READING, "predict")
    fitted = run.evaluated(USUAL_READING, needs_observations=True)
    if values is None:
        return replace(estimates_of(fitted), doubts=[*fitted.doubts, *{INITIAL_NOTE}.intersection(run.notes)])
    results = read_results(values)
    found = estimates_of(_with_results(fitted, results, level or fitted.level))
    method = _SHORT_NAMES.get(results.method, results.method)
    is_classical = results.method.startswith(("First Order", "Laplacian"))
    doubts = list(fitted.doubts)
    if results.status and is_classical:
        doubts.append(f"NONMEM's minimization was terminated, with error {results.status}.")
    elif results.status % 2 and not results.method.startswith("Objective Function Evaluation"):
        doubts.append("NONMEM's optimization was not completed.")
    has_prior = run.stream.tasks.prior is not None
    if is_classical and not has_prior and abs((found.objective or 0) - results.objective) > _OTHER_OBJECTIVE:
        doubts.append(
            f"At these estimates clinfit finds an objective of {found.objective:.3f}, and not NONMEM's. So the "
            "counts and the shrinkage may not be the run's. Check that the stream, its data and the .ext file match."
        )
    has_objective = not results.method.startswith(_WITHOUT_LIKELIHOOD)
    remarks = [] if has_objective else [f"The objective of {method} is not −2 log-likelihood, so it is left out."]
    return replace(
        found,
        method=f"NONMEM {method}".strip(),
        approximation=f"{method}, with the prior of {values}" if has_prior else method,
        objective=results.objective if has_objective else None,
        uncertainty=_uncertainty(results),
        is_optimum=not doubts,
        doubts=doubts,
        warnings=[*found.warnings, *remarks],
    )


def _uncertainty(results: RunResults) -> str:
    if not results.errors:
        return "The .ext file has no standard errors, since NONMEM's covariance step was not run or failed."
    if results.method.startswith(_BAYESIAN):
        return f"Estimates are from NONMEM's posterior means. {wald_sentence('its posterior sds')}"
    return wald_sentence("NONMEM's covariance step")


def _with_results(fitted: Fitted, results: RunResults, level: float) -> Fitted:
    """The evaluated run with NONMEM's standard errors, their intervals, and its estimates that are on a bound."""
    model, estimate, summary = fitted.model, fitted.estimate, fitted.summary
    assert estimate is not None and isinstance(summary, PointSummary)
    known = dict(_standard_errors(fitted, results))
    errors = np.array([known.get(name, math.nan) for name in [*(each.name for each in model.free), *model.derived]])
    rows = point_rows(model, replace(estimate, errors=errors), math.inf, level, None)
    at_bound = [
        parameter.name
        for parameter, value in zip(model.free, estimate.parameters, strict=True)
        for bound in bounds_of(model, parameter.name, estimate.parameters)
        if bound is not None and abs(value - bound) <= _NEAR_BOUND * abs(bound)
    ]
    summary = replace(summary, parameters=rows, diagnostics=replace(summary.diagnostics, at_bound=at_bound))
    changed = replace(fitted, summary=summary, provenance=replace(fitted.provenance, level=level))
    changed.prepared = fitted.prepared
    return changed


def _standard_errors(fitted: Fitted, results: RunResults) -> Iterator[tuple[str, float]]:
    """NONMEM's errors by the model's names, for sds and correlations in place of variances and covariances."""
    assert fitted.nonmem is not None
    for element, row in fitted.nonmem.estimates.items():
        se = results.errors.get(element, math.nan)
        if not 0 < se < NO_ERROR or row.parameter is None:
            continue
        if element.startswith("THETA"):
            yield row.parameter, se
        elif element in results.scaled_errors:
            yield row.parameter, results.scaled_errors[element]
        elif row.estimate > 0 and not is_covariance(element):  # early versions wrote only those of the variances
            yield row.parameter, se / (2 * math.sqrt(row.estimate))
