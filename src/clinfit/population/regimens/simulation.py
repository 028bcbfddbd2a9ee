"""From a model, patients and regimens to their summaries, with all that a reader should weigh beside them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from clinfit.engine.model.labels import Labels
from clinfit.graph import symbols_in
from clinfit.language.units import HOURS, units_differ
from clinfit.population.exposure.options import TargetRange
from clinfit.population.fitted.curves import row_quantiles, slices
from clinfit.population.regimens.cohort import SimulatedCohort
from clinfit.population.regimens.doses import RegimenDoses
from clinfit.population.regimens.options import RegimenOptions
from clinfit.population.regimens.outcomes import CohortOutcomes, Measures
from clinfit.population.regimens.patients import Patients
from clinfit.population.regimens.population import PopulationModel
from clinfit.population.regimens.summaries import (
    Statistics,
    UncertainValue,
    carried_to_all,
    estimates_of,
    statistics_of,
)
from clinfit.support.errors import ClinfitError
from clinfit.support.messages import progress, silenced
from clinfit.support.parallel import choose_seed
from clinfit.support.text import listed

# The patients, and the curves that all the intervals together may cost: in closed form, and for an ODE.
_SUBJECTS, _INTEGRATED_SUBJECTS = 4096, 1024
_CURVES, _INTEGRATED_CURVES = 4_000_000, 100_000
_FEWEST_UNDER_A_DRAW = 256
_DOSES_PASSED_FOR_ONE_JUDGED = 50
_MOST_IN_A_BAND = 4096
_CURVES_AT_ONCE = 250_000
_MOST_FAILED = 0.005
_SHORTEST_IN_HOURS = 3  # a shorter interval is more likely in days


@dataclass(frozen=True)
class GroupSummary:
    """One regimen in one subgroup. `targets` holds the shares for all the targets together, and for each."""

    dose: float
    interval: float | None
    loading: float | None
    by: str | None
    group: str
    source_subjects: int
    measures: dict[str, dict[str, UncertainValue]]
    targets: dict[str, dict[str, UncertainValue]]
    share_failed: float
    share_unbounded: float


@dataclass(frozen=True)
class RegimenFindings:
    """The JSON of `clinfit regimens`."""

    response: str
    route: str | None
    per: str | None
    steady_state: bool
    after: int | None
    window: tuple[float, float] | None
    threshold: float | None
    targets: list[TargetRange]
    level: float
    subjects: int
    draws: int
    subjects_under_a_draw: int
    regimens: list[GroupSummary]
    trusted: bool
    doubts: list[str]
    warnings: list[str]
    notes: list[str]
    seed: int


class Simulation:
    """All regimens, simulated. `measures` go by regimen, subgroup and patient, and `summaries` by the first two."""

    def __init__(self, options: RegimenOptions) -> None:
        self.options, self.seed = options, choose_seed(options.seed)
        self.population = population = PopulationModel(options)
        self.curve, self.labels = population.curve, Labels(population.model)
        self.warnings, self.doubts = population.warnings, list[str]()
        self.patients = Patients(population, options, self.labels)
        self.doses = RegimenDoses(population, self.patients, options)
        self._has_hours = self._check_hours()
        is_integrated = self.curve.system is not None and not self.curve.system.has_closed_form
        size = options.subjects or (_INTEGRATED_SUBJECTS if is_integrated else _SUBJECTS)
        self.cohort = SimulatedCohort(population.model, self.patients.groups, size, self.seed)
        self.outcomes = CohortOutcomes(self.curve, self.doses, self.cohort, options)
        self.draws = population.draws(options.draws)
        self.drawn_size = self._drawn_size(_INTEGRATED_CURVES if is_integrated else _CURVES)
        self.measures: list[Measures] = []
        self.summaries: list[list[GroupSummary]] = []
        self._failed_under_draws = 0.0
        with progress("Simulating regimens", len(options.regimens)) as show:
            for regimen in range(len(options.regimens)):
                with silenced():
                    self._simulate(regimen)
                show(regimen + 1)
        self._add_doubts_and_remarks()

    def _check_hours(self) -> bool:
        options, unit = self.options, self.curve.titles(self.labels)[1].unit
        if any(target.measure == "auc24" for target in options.targets):
            if units_differ(unit, HOURS):
                raise ClinfitError(f"auc24 needs times in hours, and the model's are in {unit}. Use auc or average.")
            if not unit and any((each.interval or np.inf) < _SHORTEST_IN_HOURS for each in options.regimens):
                self.warnings.append("auc24 takes the time to be in hours, but the interval is short for that.")
            return True
        return bool(unit) and not units_differ(unit, HOURS)

    def _drawn_size(self, curves: int) -> int:
        """How many patients to simulate under each draw: a power of two, where a Sobol sequence is most even."""
        if not len(self.draws):
            return 0
        options, doses = self.options, self.options.dose_count or 1
        cost = doses if options.span else 1 + doses // _DOSES_PASSED_FOR_ONE_JUDGED
        affordable = curves // (cost * len(self.draws) * len(options.regimens) * len(self.patients.groups))
        wanted = max(affordable, _FEWEST_UNDER_A_DRAW, self.cohort.size // 16)
        return min(2 ** (wanted.bit_length() - 1), self.cohort.size)

    def _measured(self, regimen: int, parameters: np.ndarray, some: slice) -> Measures:
        measures = self.outcomes.measures(regimen, parameters, some)
        return {name: values for name, values in measures.items() if name != "auc24" or self._has_hours}

    def _statistics(self, measures: Measures) -> Statistics:
        return statistics_of(measures, self.options.shown_percentiles, self.options.targets)

    def _under_draws(self, regimen: int, measures: Measures, whole: Statistics) -> Iterator[Statistics]:
        """The statistics under each draw. Draws take turns at the cohort's parts, whose chance errors then cancel."""
        parts = slices(self.cohort.size, self.drawn_size)[: self.cohort.size // self.drawn_size]
        at_once = _CURVES_AT_ONCE // (self.drawn_size * len(self.patients.groups))
        failed = 0.0
        for turn, part in enumerate(parts):
            draws = self.draws[turn :: len(parts)]
            before = self._statistics({name: values[:, part] for name, values in measures.items()})
            for some in slices(len(draws), at_once):
                drawn = self._measured(regimen, draws[some], part)
                failed += np.isnan(drawn["auc"]).mean(axis=(0, 1)).sum() / len(self.draws)
                yield carried_to_all(whole, before, self._statistics(drawn))
        self._failed_under_draws = max(self._failed_under_draws, failed)

    def _simulate(self, number: int) -> None:
        measures = self._measured(number, self.population.typical[None], slice(None))
        whole = self._statistics(measures)
        drawn = list(self._under_draws(number, measures, whole)) if len(self.draws) else []
        summaries = [
            GroupSummary(
                **vars(self.options.regimens[number]),
                by=group.by,
                group=group.name,
                source_subjects=len(group.patients),
                measures={},
                targets={},
                share_failed=float(np.isnan(areas).mean()),
                share_unbounded=float(np.isinf(areas).mean()),
            )
            for group, areas in zip(self.patients.groups, measures["auc"], strict=True)
        ]
        for key, values in whole.items():
            kind, name, statistic = key
            estimates = estimates_of(values, [each[key] for each in drawn], self.options.level)
            for summary, estimate in zip(summaries, estimates, strict=True):
                getattr(summary, kind).setdefault(name, {})[statistic] = estimate
        self.measures.append({name: values[..., 0] for name, values in measures.items()})
        self.summaries.append(summaries)

    def _add_doubts_and_remarks(self) -> None:
        fitted, rows = self.population.fitted, [row for summaries in self.summaries for row in summaries]
        causes = "a parameter is impossible, a solve failed, or there is no steady state"
        if (failed := max(row.share_failed for row in rows)) > _MOST_FAILED:
            self.doubts.append(f"The model has no value for up to {failed:.1%} of patients: {causes}.")
        elif self._failed_under_draws > _MOST_FAILED:
            self.warnings.append(f"The intervals lack up to {self._failed_under_draws:.1%} of their curves: {causes}.")
        if fitted is not None and not fitted.converged:
            self.doubts.append("The fit did not converge.")
        if unbounded := max(row.share_unbounded for row in rows):
            self.warnings.append(
                f"In up to {unbounded:.1%} of patients the drug builds up without limit, or for over a million doses. "
                "Their levels count as infinite. For a course of a given length, give --after."
            )
        if not symbols_in(self.curve.nodes, "effect"):
            self.warnings.append(
                f"No random effect acts on `{self.curve.label}`, so patients differ only in their covariates. "
                "Real patients will differ more."
            )
        if fitted is not None and self.options.draws and not len(self.draws):
            self.warnings.append("The fit has no measure of its parameters' uncertainty, so there are no intervals.")
        if len(groupings := [each.name for each in self.curve.model.groupings if each.shown_effects]) > 1:
            self.population.notes.append(
                f"The effects by {listed(groupings)} are all drawn once for a patient, and hold for the whole course."
            )
        if self.curve.system is None and self.options.dose_count != 1:
            self.population.notes.append("The formula's curves from each dose are added, as for a linear drug.")

    @cached_property
    def bands(self) -> np.ndarray:
        """The curves' percentiles, by regimen, subgroup, percentile and time."""
        probabilities, some = [each / 100 for each in self.options.shown_percentiles], slice(_MOST_IN_A_BAND)

        def of_regimen(regimen: int) -> list[np.ndarray]:
            curves = self.outcomes.curves(regimen, self.population.typical, some)
            curves[np.isinf(self.measures[regimen]["auc"][:, some])] = np.inf
            return [row_quantiles(probabilities, group.T.copy())[:-1] for group in curves]

        return np.array(list(map(of_regimen, range(len(self.summaries)))))

    @cached_property
    def findings(self) -> RegimenFindings:
        options = self.options
        routes = [part.route for part in self.doses.parts if self.curve.model.has_records]
        return RegimenFindings(
            response=self.curve.label,
            route=" and ".join(routes) or None,
            per=options.per,
            steady_state=options.dose_count is None,
            after=options.after,
            window=options.span,
            threshold=options.threshold,
            targets=options.targets,
            level=options.level,
            subjects=self.cohort.size,
            draws=len(self.draws),
            subjects_under_a_draw=self.drawn_size,
            regimens=[row for summaries in self.summaries for row in summaries],
            trusted=not self.doubts,
            doubts=self.doubts,
            warnings=self.warnings,
            notes=self.population.notes,
            seed=self.seed,
        )
