"""From one patient and some candidates to a ranking, with all that a reader should weigh beside it."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from clinfit.engine.inference.quantities import summarise_draws, tails
from clinfit.engine.inference.summaries import DrawSummary
from clinfit.graph import Node, evaluate, symbols_in
from clinfit.language.expressions import cell_reader, columns_in
from clinfit.language.units import HOURS, units_differ
from clinfit.population.dose.forecast import ForecastCurve, Forecaster, Regimen
from clinfit.population.dose.history import RecordedDose, recorded_doses
from clinfit.population.dose.options import DoseOptions
from clinfit.population.dose.outcomes import outcomes_of
from clinfit.population.dose.patient import Patient
from clinfit.population.dose.plausibility import LevelCheck, MeasuredLevel
from clinfit.population.dose.ranking import RankedRegimen, rank
from clinfit.population.dose.units import Units
from clinfit.population.exposure.options import TargetRange
from clinfit.population.exposure.routes import choose_route, doses_in, split_dose
from clinfit.population.fitted.curves import spread_evenly
from clinfit.population.fitted.random_draws import draw_effects
from clinfit.population.fitted.scenarios import Cell, Given, table_of
from clinfit.population.fitted.updating import FEWEST_EFFECTIVE_DRAWS, PatientDraws, update
from clinfit.support.errors import ClinfitError
from clinfit.support.parallel import choose_seed

_POPULATION_DRAWS = 8000  # enough to see a level that one patient in a few thousand would have
_DOSES_FORECAST = 6  # on the way to steady state
_SHORTEST_IN_HOURS = 3  # a shorter interval is more likely in days
_MOST_DOUBTS = 5
_MOST_FAILED = 0.005


@dataclass(frozen=True)
class DoseFindings:
    """The JSON of `clinfit dose`, but for the forecast."""

    identity: dict[str, str]
    units: Units
    doses: list[RecordedDose]
    unread_columns: list[str]
    response: str
    targets: list[TargetRange]
    after: int | None
    route: str
    covariates: dict[str, Cell]
    fresh_effects: list[str]
    level: float
    patient: dict[str, DrawSummary]
    population: dict[str, DrawSummary]
    levels: list[MeasuredLevel]
    regimens: list[RankedRegimen]
    trusted: bool
    doubts: list[str]
    warnings: list[str]
    notes: list[str]
    effective_draws: float
    monte_carlo_error: float
    seed: int


class Advice:
    """The ranking and what qualifies it. `doubts` are reasons not to trust it at all, and `warnings` are milder."""

    def __init__(self, patient: Patient, options: DoseOptions) -> None:
        self.patient, self.options, self.seed = patient, options, choose_seed(options.seed)
        self.route = self._route()
        self._last_dose = max(patient.past_dose_times(), default=-math.inf)
        self._check_schedule()
        rng, population = np.random.default_rng(self.seed), patient.population_draws
        parameters = rng.permutation(population[spread_evenly(len(population), max(_POPULATION_DRAWS, options.draws))])
        self.prior = PatientDraws(parameters, draw_effects(patient.model, parameters, rng), len(parameters))
        self.check = None
        if patient.prepared is None:
            self.posterior = PatientDraws(
                parameters[: options.draws], self.prior.effects[: options.draws], options.draws
            )
        else:
            self.posterior = update(patient.prepared, patient.population_draws, options.draws, rng)
            self.check = LevelCheck(patient.prepared, self.prior, self.posterior, tails(options.level))
        self.forecaster = Forecaster(patient, self.posterior, rng, options.threads)
        regimens = [self.regimen(amount, interval) for amount, interval in options.candidates]
        outcomes = outcomes_of(self.forecaster, regimens, options.after)
        self.ranked = rank(regimens, outcomes, options.targets, options.level)
        self.doubts = self._doubts()
        self.warnings = patient.warnings + ([] if self.doubts else self._warnings())

    def _route(self) -> Given:
        patient, study = self.patient, self.patient.study
        if split_dose(patient.model) or (study is not None and split_dose(study)):
            raise ClinfitError("Each dose here is split between two records. `dose` gives a candidate as one record.")
        own, studied = doses_in(patient.model), None if study is None else doses_in(study)
        route, warnings = choose_route(patient.system, own, studied, self.options.into, self.options.infusion)
        patient.warnings += warnings
        return route

    def _check_schedule(self) -> None:
        patient, start, now = self.patient, self.options.start, self.patient.history.time[-1]
        if self.options.after is None and symbols_in([patient.curve, *patient.system.nodes], "time"):
            raise ClinfitError("The model changes with the time, so it has no steady state. Give --after N.")
        unit = patient.labels.time.unit
        if units_differ(unit, HOURS) and any(target.measure == "auc24" for target in self.options.targets):
            raise ClinfitError(f"auc24 needs times in hours, and the table's are in {unit}.")
        if self.route.infusion > (shortest := min(interval for _, interval in self.options.candidates)):
            raise ClinfitError(
                f"An infusion of {self.route.infusion:g} is longer than the interval "
                f"of {shortest:g}. Both are in the units of TIME."
            )
        if start is not None and (start < now or start <= self._last_dose):
            raise ClinfitError(
                f"The next dose cannot be at {start:g}: "
                f"the table's doses and rows run to {max(now, self._last_dose):g}."
            )

    def regimen(self, amount: float, interval: float) -> Regimen:
        usual = max(self.patient.history.time[-1], self._last_dose + interval)
        start = usual if self.options.start is None else self.options.start
        return Regimen(self.route.with_amount(amount), interval, float(start))

    def _doubts(self) -> list[str]:
        doubts = [] if self.check is None else self.check.doubts[:_MOST_DOUBTS]
        if doubts:
            doubts.append("Check the units of the levels, doses and covariates, and the times of doses and samples.")
        if self.posterior.effective < min(FEWEST_EFFECTIVE_DRAWS, self.options.draws / 2):
            doubts.append(
                f"The patient's draws are worth only {self.posterior.effective:.0f} independent ones. "
                "The levels move the model further than sampling can follow. "
                "If they are right, fit the model with this patient's rows."
            )
        if (failed := max(row.p_failed for row in self.ranked)) > _MOST_FAILED:
            doubts.append(
                f"The model has no value in {failed:.1%} of draws: a parameter is impossible, a solve failed, "
                "or there is no steady state."
            )
        if self.patient.fitted is not None and not self.patient.fitted.converged:
            doubts.append("The population's fit did not converge.")
        return doubts

    def _warnings(self) -> list[str]:
        best, model, study = self.ranked[0], self.patient.model, self.patient.study
        warnings = []
        if not model.groupings:
            warnings.append(
                "The model has no group effects, so it takes all patients to be alike, and is too sure of this one."
            )
        if max(best.p_below, best.p_above) > 0.5:
            side = "above" if best.p_above > best.p_below else "below"
            warnings.append(f"Even the best candidate is probably {side} the target. Try other doses or intervals.")
        if best.interval < _SHORTEST_IN_HOURS and any(t.measure == "auc24" for t in self.options.targets):
            warnings.append(f"auc24 takes TIME to be in hours, so this is a dose every {best.interval:g} h. Is it?")
        if best.p_unbounded:
            warnings.append(f"With a chance of {best.p_unbounded:.1%}, the best candidate builds up without limit.")
        given = (model if study is None else study).records
        amounts, whose = given.amount[given.is_dose & (given.amount > 0)], "patient's" if study is None else "study's"
        if len(amounts) and not amounts.min() / 3 <= best.dose <= 3 * amounts.max():
            dose = self.patient.labels.dose
            usual = dose.amount(f"{amounts.min():g} to {amounts.max():g}")
            warnings.append(f"A dose of {dose.amount(best.dose)} is far from the {whose} {usual}. Check its unit.")
        return warnings

    def _parameters(self, draws: PatientDraws) -> dict[str, DrawSummary]:
        """The patient's own parameters, at the future's covariates, and with no occasion's effects."""
        patient, model = self.patient, self.patient.model
        cells = cell_reader(table_of([{" row": 0.0, **patient.next_covariates}]))
        values: dict[Node, Any] = {p.symbol: draws.parameters[:, i] for i, p in enumerate(model.free)}
        for grouping in model.groupings:
            for effect in grouping.effects:
                own = draws.effects[:, model.effect_slices[effect].start]
                values[effect.symbol] = np.zeros_like(own) if grouping in patient.occasions else own
        nodes = {
            name: node
            for name, node in model.individual.items()
            if not symbols_in([node], "state", "time") and set(columns_in([node])) <= set(patient.next_covariates)
        }
        found = evaluate(list(nodes.values()), lambda leaf: values[leaf] if leaf in values else cells(leaf))
        shape, level = len(draws.parameters), self.options.level
        return {name: summarise_draws(np.broadcast_to(v, shape), level) for name, v in zip(nodes, found, strict=True)}

    @cached_property
    def findings(self) -> DoseFindings:
        patient, options = self.patient, self.options
        return DoseFindings(
            identity=patient.identity,
            units=patient.units,
            doses=recorded_doses(patient.model),
            unread_columns=patient.unread,
            response=patient.label,
            targets=options.targets,
            after=options.after,
            route=self.route.route,
            covariates={name: value for name, value in patient.next_covariates.items() if value is not None},
            fresh_effects=[grouping.name for grouping in patient.occasions],
            level=options.level,
            patient=self._parameters(self.posterior),
            population=self._parameters(self.prior),
            levels=[] if self.check is None else self.check.levels,
            regimens=self.ranked,
            trusted=not self.doubts,
            doubts=self.doubts,
            warnings=self.warnings,
            notes=patient.notes,
            effective_draws=self.posterior.effective,
            monte_carlo_error=0.5 / math.sqrt(self.posterior.effective),
            seed=self.seed,
        )

    def forecast(self, regimen: Regimen, steady: bool = False) -> ForecastCurve:
        """The patient's curve, without the noise of a measurement."""
        doses = None if steady else self.options.after or _DOSES_FORECAST
        return self.forecaster.curve(regimen, doses, self.options.level)
