"""How each covariate alone changes the typical subject's exposure."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from clinfit.population.exposure.cases import FittedCurve
from clinfit.population.exposure.findings import draws_for_curves
from clinfit.population.exposure.metrics import Metrics
from clinfit.population.exposure.summaries import MetricSummary, summarise
from clinfit.population.fitted.fitted import Fitted
from clinfit.population.fitted.scenarios import Cell
from clinfit.support.errors import ClinfitError
from clinfit.tables.roles import is_name_for

PERCENTILES = (5, 95)
_MOST_CATEGORIES = 6


@dataclass(frozen=True)
class CovariateEffect:
    covariate: str
    value: Cell
    typical: Cell | None
    ratios: dict[str, MetricSummary]  # to the typical subject's, by the metric's name


def covariate_effects(fitted: Fitted, response: str | int | None, threads: int | None) -> list[CovariateEffect]:
    """A number at its 5th and 95th percentiles, and each other category. The area and the peak are at steady state,
    if the typical subject's dose repeats."""
    curve = FittedCurve(fitted.prepared, response, None)
    typical = curve.typical()
    names = [
        name for name in curve.covariates.cells if not (is_name_for("DOSE", name) or name in curve.dose_covariates)
    ]
    settings = [(name, value) for name in names for value in _values(curve, name) if value != typical.values[name]]
    if not settings:
        raise ClinfitError(f"No covariate acts on `{curve.label}`, so there is no effect to draw.")
    cases = [typical, *(curve.changed(typical, {name: value}) for name, value in settings)]
    metrics, numbers = Metrics(curve, cases, None), np.arange(len(cases))
    parameters, effects = draws_for_curves(fitted, curve, len(cases))
    no_effects = np.full((len(cases), len(curve.model.effects)), -1)
    found = metrics.of(numbers, metrics.kernel.read(numbers, parameters, effects[:, :0], no_effects, threads))
    shown = ("auc_ss", "cmax_ss") if typical.interval and "auc_ss" in found else ("auc", "cmax")

    def ratios(case: int) -> dict[str, MetricSummary]:
        draws = {name: found[name].take(case).over(found[name].take(0)) for name in shown}
        return {
            name: row
            for name, each in draws.items()
            for row in summarise(each, fitted.level, not fitted.is_posterior)
            if row
        }

    return [
        CovariateEffect(name, value, typical.values[name], ratios(k)) for k, (name, value) in enumerate(settings, 1)
    ]


def _values(curve: FittedCurve, name: str) -> list[Cell]:
    pool = [case.values[name] for case in curve.subjects.values()] if curve.subject else curve.covariates.cells[name]
    known = [value for value in pool if value is not None]
    if name not in curve.covariates.numeric or len(set(known)) <= 2:
        return sorted(value for value, _ in Counter(known).most_common(_MOST_CATEGORIES))
    return list(dict.fromkeys(np.percentile(np.array(known, float), PERCENTILES, method="nearest").tolist()))
