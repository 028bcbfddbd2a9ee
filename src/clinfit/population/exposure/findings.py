"""The exposure of the typical subject and of each one, and the ratio between two formulations."""

from dataclasses import dataclass

import numpy as np

from clinfit.engine.density.layout import is_nested
from clinfit.engine.model.parameters import Effect
from clinfit.language.expressions import columns_in
from clinfit.population.exposure.cases import FittedCurve
from clinfit.population.exposure.metrics import Fault, MetricDraws, Metrics
from clinfit.population.exposure.options import INTO, ExposureOptions, window_ends
from clinfit.population.exposure.summaries import MetricSummary, summarise
from clinfit.population.fitted.curves import spread_evenly
from clinfit.population.fitted.fitted import Fitted
from clinfit.population.fitted.scenarios import Cell
from clinfit.support.documents import optional
from clinfit.support.errors import ClinfitError
from clinfit.support.options import ColumnComparison

# Curves to follow for all subjects together, and the fewest and most draws for each. An ODE costs some 20 times more.
_CURVES, _INTEGRATED_CURVES = 400_000, 40_000
_FEWEST_DRAWS, _MOST_DRAWS = 100, 20_000
_CURVES_AT_ONCE = 200_000


Summaries = dict[str, MetricSummary]  # by the metric's name


@dataclass(frozen=True)
class DosePart:
    amount: float
    route: str


@dataclass(frozen=True)
class CaseRegimen:
    dose: float | None
    covariates: dict[str, Cell | None]
    doses: list[DosePart]  # with dosing records
    interval: float | None


@dataclass(frozen=True)
class DrawCounts:
    typical: int
    subjects: int


@dataclass(frozen=True, kw_only=True)
class ExposureFindings:
    """The JSON of `clinfit exposure`. With `compare`, `typical` is on the reference formulation."""

    response: str
    time: str
    level: float
    window: tuple[float, float] | None
    regimen: CaseRegimen
    typical: Summaries
    compare: ColumnComparison | None = optional()
    test: Summaries | None = optional()
    ratio: Summaries | None = optional()
    subjects: dict[str, Summaries]
    subject_regimens: dict[str, CaseRegimen]
    draws: DrawCounts
    notes: list[str]
    converged: bool


class ExposureAnalysis:
    """The metrics of these cases, in order: the typical subject, that one on any test formulation, the real ones."""

    def __init__(self, fitted: Fitted, options: ExposureOptions) -> None:
        self.fitted, self.options, self.level = fitted, options, options.level or fitted.level
        self.curve = curve = FittedCurve(fitted.prepared, options.response, options.time)
        # The compartment comes first, since changing it starts the route afresh.
        named = {curve.setting(name): value for name, value in options.settings.items()}
        if len(named) < len(options.settings):
            raise ClinfitError("The same thing is set twice. Keep one of the two.")
        settings = dict(sorted(named.items(), key=lambda item: item[0] != INTO))
        self.typical = [curve.changed(curve.typical(), settings)]
        self.occasion_effects: list[Effect] | None = None
        if (comparison := options.formulations) is not None:
            name = curve.setting(comparison.name)
            if name in settings:
                raise ClinfitError(f"`{name}` is both compared and set. Keep one of the two.")
            self.occasion_effects = _occasion_effects(curve, name)
            settings = {name: comparison.reference} | settings
            self.typical = [
                curve.changed(curve.typical(), settings | {name: v}) for v in (comparison.reference, comparison.test)
            ]
            if self.typical[0] == self.typical[1]:
                raise ClinfitError(f"--compare needs two different values of `{name}`.")
        has_subjects = curve.model.groupings or (curve.subject is not None and curve.model.has_records)
        self.subjects = {label: curve.changed(case, settings) for label, case in curve.subjects.items() if has_subjects}
        self.notes, given = curve.notes, {*settings, *(curve.dose_covariates if "AMT" in settings else ())}
        if self.subjects and (held := [name for name in curve.changing_covariates() if name not in given]):
            self.notes.append(f"Changing within subjects, and held at each one's first value: {', '.join(held)}.")
        if fitted.prior_only:
            self.notes.append("The fit is of the priors alone, so these figures owe nothing to the data.")
        self.cases = [*self.typical, *self.subjects.values()]
        self.metrics = Metrics(curve, self.cases, window_ends(options.window))
        self.places = self._effect_places()

    def _effect_places(self) -> np.ndarray:
        """A subject has its own effects and those of any group that holds it, but those of no one occasion."""
        model, rows = self.curve.model, np.array([case.row for case in self.cases])
        places = []
        for grouping in model.groupings:
            applies = (rows >= 0) & (not self.curve.is_occasion(grouping))
            levels = grouping.factor.codes[rows]
            places += [np.where(applies, model.effect_slices[e].start + levels, -1) for e in grouping.effects]
        return np.array(places, dtype=int).reshape(-1, len(rows)).T

    def _draws(self, curves: int) -> tuple[np.ndarray, np.ndarray]:
        return draws_for_curves(self.fitted, self.curve, curves, self.options.draws)

    def _metrics(
        self, cases: np.ndarray, parameters: np.ndarray, effects: np.ndarray, places: np.ndarray
    ) -> dict[str, MetricDraws]:
        return self.metrics.of(
            cases, self.metrics.kernel.read(cases, parameters, effects, places, self.options.threads)
        )

    def _summaries(self, metrics: dict[str, MetricDraws]) -> list[Summaries]:
        columns = [summarise(metric, self.level, not self.fitted.is_posterior) for metric in metrics.values()]
        return [{n: row for n, row in zip(metrics, rows, strict=True) if row} for rows in zip(*columns, strict=True)]

    def findings(self) -> ExposureFindings:
        first, compared, has_estimate = len(self.typical), self.options.formulations, not self.fitted.is_posterior
        typical_draws, effects = self._draws(first)
        typical = self._metrics(np.arange(first), typical_draws, effects[:, :0], self.places[:first])
        summaries = self._summaries(typical)
        parameters, effects = self._draws(max(len(self.subjects), 1))
        step = max(_CURVES_AT_ONCE // len(parameters), 1)
        for begin in range(first, len(self.cases), step):
            cases = np.arange(begin, min(begin + step, len(self.cases)))
            summaries += self._summaries(self._metrics(cases, parameters, effects, self.places[cases]))
        if (scale := self.metrics.unit_scales[0]) != 1 and (typical["cl"].faults == Fault.NONE).any():
            self.notes.append(
                f"The curve is {scale:g} times the dose's amount over the model's volume. "
                "The levels and areas are in the curve's units, and cl and the volumes in the model's."
            )
        return ExposureFindings(
            response=self.curve.label,
            time=self.curve.time if self.curve.clock.op == "symbol" else f"pk's time, from {self.curve.time}",
            level=self.level,
            window=window_ends(self.options.window),
            regimen=self._regimen(0),
            typical=summaries[0],
            compare=compared,
            test=summaries[1] if compared else None,
            ratio=self._ratio(typical) if compared else None,
            subjects=dict(zip(self.subjects, summaries[first:], strict=True)),
            subject_regimens={label: self._regimen(i) for i, label in enumerate(self.subjects, start=first)},
            draws=DrawCounts(len(typical_draws) - has_estimate, len(parameters) - has_estimate),
            notes=self.notes,
            converged=self.fitted.converged,
        )

    def _regimen(self, number: int) -> CaseRegimen:
        case, dose = self.cases[number], float(self.metrics.doses[number])
        parts = [DosePart(part.amount, part.route) for part in case.doses if self.curve.model.has_records]
        return CaseRegimen(None if np.isnan(dose) else dose, case.values, parts, case.interval)

    def _ratio(self, typical: dict[str, MetricDraws]) -> Summaries:
        ratios = {name: metric.take(1).over(metric.take(0)) for name, metric in typical.items()}
        for name in self._unmoved_by_occasions():
            ratio = ratios[name]
            if (np.abs(ratio.values[ratio.faults == 0] - 1) > 1e-4).any():
                faults = np.where(ratio.faults > 0, ratio.faults, Fault.NO_OCCASION_EFFECT)
                ratios[name] = MetricDraws(ratio.values, faults)
        return self._summaries(ratios)[0]

    def _unmoved_by_occasions(self) -> list[str]:
        """In a crossover, the metrics that no effect for the occasion moves, as one on `ka` leaves the AUC alone."""
        if self.occasion_effects is None:
            return []
        model = self.curve.model
        nudges = np.vstack([np.zeros(len(model.effects)), np.eye(len(model.effects))])
        nudges = nudges[[True, *(effect in self.occasion_effects for effect in model.effects)]]
        parameters = np.tile(self.fitted.typical_parameters, (len(nudges), 1))
        named = dict(zip(model.free, parameters[0], strict=True))
        sds = [named.get(effect.sd, effect.sd.fixed) for effect in model.effects]
        places = np.tile(np.arange(len(model.effects)), (2, 1))
        moved = self._metrics(np.arange(2), parameters, nudges * np.array(sds), places)
        return [name for name, m in moved.items() if np.allclose(m.values, m.values[:, :1], rtol=1e-5, atol=0)]


def _occasion_effects(curve: FittedCurve, name: str) -> list[Effect] | None:
    """The effects that differ between a subject's formulations; None unless the study is a crossover."""
    model, column = curve.model, curve.model.table.roles.find(name)
    if curve.subject is None or column is None or (name in ("AMT", "DUR", "II") and model.has_records):
        return None
    compared = model.table.factor(column).codes
    if not curve.varies_within_subjects(compared):
        return None
    subject, effects = curve.subject.codes, []
    for grouping in model.groupings:
        if is_nested(grouping, subject):
            is_occasion = curve.is_occasion(grouping)
            effects += [e for e in grouping.effects if is_occasion or column in columns_in([e.sd.design])]
    if not effects:
        raise ClinfitError(
            f"`{column}` changes within subjects, as in a crossover, but the model has no effect for the occasion. "
            "Each level would count as independent evidence, and the ratio's interval would be far too narrow. "
            "Add one and fit again, as in `log(CL) ~ 1 + (1 | ID) + (1 | ID:OCC)`."
        )
    return effects


def draws_for_curves(
    fitted: Fitted, curve: FittedCurve, count: int, wanted: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spaced draws, as many as so many curves allow. A point fit's estimate goes before them."""
    budget = _CURVES if curve.system is None or curve.system.has_closed_form else _INTEGRATED_CURVES
    wanted = wanted or int(np.clip(budget // count, _FEWEST_DRAWS, min(_MOST_DRAWS, budget // 10)))
    parameters, effects = fitted.flat()
    chosen = spread_evenly(len(parameters), min(wanted, len(parameters)))
    parameters, effects = parameters[chosen], effects[chosen]
    if fitted.estimate is None:
        return parameters, effects
    return np.vstack([fitted.estimate.parameters, parameters]), np.vstack([fitted.estimate.effects, effects])
