"""One fit's part of the table, as numbers."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from clinfit.engine.inference.methods import METHODS, method_used
from clinfit.engine.inference.summaries import PointSummary, PosteriorRow
from clinfit.engine.model.parameters import Parameter, Role
from clinfit.language.units import Label
from clinfit.population.check.examination import Examination
from clinfit.population.fitted.fitted import Fitted
from clinfit.population.fitted.page import method_title, readable_row
from clinfit.population.table.uses import DERIVED, RESIDUAL, TYPICAL, ParameterUses

FIXED, ON_BOUND, UNIDENTIFIED = "fixed", "on a bound", "not identified"


@dataclass(frozen=True)
class ParameterRow:
    """The fields from `estimate` on are NaN where there is no such figure."""

    section: str
    parameter: str
    label: str
    unit: str
    status: str  # FIXED, ON_BOUND, UNIDENTIFIED or empty
    estimate: float
    se: float = math.nan
    rse_percent: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    cv_percent: float = math.nan
    shrinkage_percent: float = math.nan


@dataclass(frozen=True)
class FitEstimates:
    examination: Examination
    rows: list[ParameterRow]
    method: str
    approximation: str  # to the likelihood; only objectives with the same one can be compared
    objective: float | None  # NONMEM's, or else -2 log-likelihood; None for a posterior
    uncertainty: str  # a sentence on where the standard errors and the intervals come from
    is_optimum: bool
    doubts: list[str]
    warnings: list[str]

    @property
    def fitted(self) -> Fitted:
        return self.examination.fitted

    @property
    def objective_title(self) -> str:
        summary = self.fitted.summary
        is_whole = isinstance(summary, PointSummary) and summary.objective is None
        return "−2 log-likelihood" if is_whole else "Objective function value"

    @property
    def counts(self) -> dict[str, int]:
        scored, data = self.examination.scored, self.fitted.data
        counts = {"Subjects": len(scored.observed_subjects)} if scored.subject_name else {}
        counts["Observations"] = data.rows
        if data.rows_censored:
            counts["Censored observations"] = data.rows_censored
        return counts | {"Estimated parameters": len(self.fitted.model.free)}


def estimates_of(fitted: Fitted) -> FitEstimates:
    examination, summary = Examination(fitted), fitted.summary
    examination.require_data("A table of estimates")
    method, objective, is_optimum = method_title(fitted), None, False
    approximation = "no approximation"
    if isinstance(summary, PointSummary):
        objective = -2 * summary.loglik if summary.objective is None else summary.objective
        is_optimum = fitted.converged and not summary.evaluated
        method += ", not estimated" if summary.evaluated else ""
        if fitted.model.effects:
            approximation = METHODS[method_used(fitted.provenance.method, summary.laplace)].title
    rows = list(_rows(examination))
    return FitEstimates(
        examination,
        rows,
        method,
        approximation,
        objective,
        _uncertainty(fitted),
        is_optimum,
        fitted.doubts,
        summary.warnings,
    )


def _rows(examination: Examination) -> Iterator[ParameterRow]:
    fitted, model = examination.fitted, examination.model
    uses, sds = ParameterUses(model), {effect.sd for effect in model.shown_effects}
    for parameter in model.parameters.values():
        is_absent = parameter.role is Role.CORRELATION and parameter.fixed == 0
        if is_absent or (parameter.role is Role.SD and parameter not in sds):
            continue
        row = _row(fitted, parameter.name, uses.section(parameter))
        cv, shrinkage = uses.cv_percent(parameter, row.estimate), _shrinkage(examination, parameter, row.section)
        yield replace(
            row,
            cv_percent=math.nan if cv is None else cv,
            shrinkage_percent=math.nan if shrinkage is None else shrinkage,
        )
        if row.section == TYPICAL and model.groupings and uses.is_on_log_scale(parameter):
            yield _exponentiated(fitted, parameter, row)
    if fitted.nonmem is None:  # a control stream's code is full of steps that nobody reports
        yield from (_row(fitted, name, DERIVED) for name in model.derived)


def _row(fitted: Fitted, name: str, section: str) -> ParameterRow:
    label = fitted.labels.of(name)
    if (fixed := fitted.data.fixed.get(name)) is not None:
        return ParameterRow(section, name, label.name, label.unit, FIXED, fixed)
    shown, row = readable_row(name, fitted.summary.parameters[name])
    if row.linked is not None and shown != name:
        label = Label(f"{row.linked.link}({label.name})")
    estimate = row.median if isinstance(row, PosteriorRow) else row.estimate
    figures = estimate, row.se, _relative(row.se, estimate), row.lower, row.upper
    return ParameterRow(section, shown, label.name, label.unit, _status(fitted, name), *figures)


def _relative(se: float, estimate: float) -> float:
    return 100 * se / abs(estimate) if estimate else math.nan


def _status(fitted: Fitted, name: str) -> str:
    if not isinstance(fitted.summary, PointSummary):
        return ""
    diagnostics = fitted.summary.diagnostics
    if name in diagnostics.unidentified:
        return UNIDENTIFIED
    return ON_BOUND if name in (*diagnostics.at_bound, *diagnostics.collapsed) else ""


def _shrinkage(examination: Examination, parameter: Parameter, section: str) -> float | None:
    model = examination.model
    if parameter.role is Role.SD:
        return examination.shrinkage.get(parameter.name)
    if section != RESIDUAL or not (model.shown_effects and examination.has_residuals):
        return None
    if parameter.fixed is None:
        return examination.centre.shrinkage(model.free.index(parameter))
    has_other_row = any(each.is_noise for each in model.free) or parameter.fixed == 0
    return None if has_other_row else examination.centre.shrinkage()


def _exponentiated(fitted: Fitted, parameter: Parameter, row: ParameterRow) -> ParameterRow:
    """The value itself, where its logarithm was estimated."""
    with np.errstate(over="ignore", invalid="ignore"):
        estimate, lower, upper = np.exp([row.estimate, row.lower, row.upper]).tolist()
        se = estimate * row.se
        if fitted.summary.is_from_draws and math.isfinite(row.se):
            se = float(np.exp(fitted.flat()[0][:, fitted.model.free.index(parameter)]).std(ddof=1))
    names = f"exp({row.parameter})", f"exp({row.label})"
    return ParameterRow(TYPICAL, *names, "", row.status, estimate, se, _relative(se, estimate), lower, upper)


def _uncertainty(fitted: Fitted) -> str:
    summary = fitted.summary
    if not isinstance(summary, PointSummary):
        return "Estimates are posterior medians, SE is the posterior sd, and intervals are central credible intervals."
    if summary.evaluated:
        return "The values were given, and not estimated, so they have no standard errors."
    if summary.bootstrap:
        count = summary.bootstrap.resamples - summary.bootstrap.failures
        return f"Standard errors and percentile intervals are from {count:,} bootstrap resamples."
    if summary.errors == "sir":
        return "Standard errors and percentile intervals are from sampling importance resampling."
    if summary.errors == "profile":
        return "Standard errors are from the Hessian, and intervals from the profile likelihood."
    sources = {"sandwich": "the sandwich estimator", "scores": "the subjects' scores"}
    source = "the Hessian" if summary.rss is None else "the curvature at the estimate"
    return wald_sentence(sources.get(summary.errors or "", source), summary.degrees_of_freedom)


def wald_sentence(source: str, freedom: float | None = None) -> str:
    student = f" with Student's t on {freedom:g} degrees of freedom" if freedom else ""
    return (
        f"Standard errors are from {source}. Intervals are Wald's{student}, "
        "and for a bounded parameter are found on a log or logit scale."
    )
