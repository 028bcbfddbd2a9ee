"""Everything that can be asked of a fit's agreement with its data, each part worked out once, when first wanted."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from clinfit.engine.density.layout import is_nested
from clinfit.engine.inference.quantities import effect_shrinkage
from clinfit.engine.model.parameters import Effect
from clinfit.language import Scope, parse_expression
from clinfit.language.expressions import categories
from clinfit.population.check import vpc
from clinfit.population.check.bins import Bins
from clinfit.population.check.covariates import CovariateTrend, covariate_trends
from clinfit.population.check.dropout import given_the_events
from clinfit.population.check.integration import Subjects
from clinfit.population.check.kaplan_meier import EventHistory
from clinfit.population.check.loo import LeftOut, leave_observations_out, leave_subjects_out
from clinfit.population.check.measurements import Measurements
from clinfit.population.check.priors import PriorWeight, weigh_priors
from clinfit.population.check.psis import FEWEST_DRAWS
from clinfit.population.check.refits import Refitter
from clinfit.population.check.residuals import Centre, PredictionErrors, Replicates, prediction_errors
from clinfit.population.fitted.curves import FRESH, Draws, spread_evenly
from clinfit.population.fitted.fitted import Fitted
from clinfit.population.fitted.grid import axis_of, axis_values, time_after_dose
from clinfit.population.fitted.spans import event_lines, reads_earlier_rows
from clinfit.support.errors import ClinfitError
from clinfit.support.parallel import choose_seed, thread_count

PREDICTION, AFTER_DOSE = "prediction", "time after dose"  # axes that are not columns

_MOST_STRATA = 6  # a number with more values is split at its median
_SIMULATED_VALUES = 10_000_000


def default_replicates(observations: int) -> int:
    """A thousand, and in steps of a hundred down to 300 for a study of over 10,000 observations."""
    return 100 * int(np.clip(_SIMULATED_VALUES // (100 * observations), 3, 10))


class Examination:
    """A fit with the settings of its checks. `scored` are all its observations, and `data` those with residuals."""

    def __init__(
        self,
        fitted: Fitted,
        replicates: int | None = None,
        seed: int | None = None,
        threads: int | None = None,
        refit: bool = False,
    ) -> None:
        self.fitted, self.model, self.threads = fitted, fitted.model, thread_count(threads)
        self.seed = choose_seed(fitted.seed if seed is None else seed)
        self.refit = refit
        self.scored = Measurements.of(fitted.prepared)
        self.count = replicates or default_replicates(len(self.scored.cells))
        self.has_residuals = any(response.can_be_checked for response in self.model.responses)
        self._refitter = Refitter(fitted, self.scored, self.seed, self.threads) if refit else None

    @cached_property
    def data(self) -> Measurements:
        if all(response.can_be_checked for response in self.model.responses):
            return self.scored
        if (found := Measurements.to_check(self.fitted.prepared)) is None:
            raise ClinfitError(f"That needs values to set beside a curve, and `{self.scored.labels[0]}` has none.")
        return found

    @cached_property
    def event_histories(self) -> list[EventHistory]:
        lines = [line for line in event_lines(self.model) if not reads_earlier_rows(self.model, line)]
        return [EventHistory(self.fitted, line, self.count, self.seed, self.threads) for line in lines]

    @cached_property
    def subjects(self) -> Subjects | None:
        return Subjects(self.fitted.prepared, self.scored.subject_of_row) if self.scored.subject_name else None

    @cached_property
    def effects(self) -> np.ndarray:
        """Each subject's mode at the central parameters, and the posterior mean of effects that subjects share."""
        fitted = self.fitted
        if self.fitted.prior_only:
            return np.zeros(self.model.effect_count)
        if not fitted.is_posterior or self.subjects is None:
            return fitted.central_effects.astype(float)
        return self.subjects.modes(fitted.typical_parameters, fitted.central_effects)

    @cached_property
    def centre(self) -> Centre:
        return Centre(self.data, self.fitted.typical_parameters, self.effects)

    @cached_property
    def cwres(self) -> np.ndarray:
        return self.centre.cwres(self.subjects)

    @cached_property
    def replicates(self) -> Replicates:
        """Subjects' effects are drawn afresh. Those that subjects share, such as a site's, stay as fitted."""
        model, fitted = self.model, self.fitted
        sources = np.arange(model.effect_count)
        for grouping in model.groupings:
            for effect in grouping.effects if is_nested(grouping, self.data.subject_of_row) else []:
                sources[model.effect_slices[effect]] = FRESH
        draws = Draws(fitted, spread_evenly(len(fitted.flat()[0]), self.count), sources, not fitted.is_posterior)
        draws = given_the_events(draws, self.data.subject_of_row, self.seed, self.threads)
        return Replicates(self.data, draws, self.seed, self.threads)

    @cached_property
    def prediction_errors(self) -> PredictionErrors:
        return prediction_errors(self.replicates)

    @property
    def npde(self) -> np.ndarray:
        return self.prediction_errors.npde

    @cached_property
    def _left_out(self) -> tuple[LeftOut, np.ndarray]:
        self.require_chains("Leave-one-out")
        self.require_data("Leave-one-out")
        return leave_observations_out(self.fitted, self.scored, self.threads)

    @cached_property
    def loo(self) -> LeftOut:
        left_out = self._left_out[0]
        return self._refitter.observations(left_out) if self._refitter else left_out

    @cached_property
    def subject_loo(self) -> LeftOut | None:
        self.require_chains("Leave-one-out")
        self.require_data("Leave-one-out")
        if self.subjects is None or len(np.unique(self.scored.subject)) < 2:
            return None
        return self.leave_out(self.subjects)

    def leave_out(self, subjects: Subjects) -> LeftOut:
        left_out = leave_subjects_out(self.fitted, self.scored, subjects, self.effects, self.seed, self.threads)
        return self._refitter.subjects(left_out, subjects, self.effects) if self._refitter else left_out

    @cached_property
    def priors(self) -> dict[str, PriorWeight]:
        return weigh_priors(self.fitted, self._left_out[1])

    @cached_property
    def trends(self) -> list[CovariateTrend]:
        return covariate_trends(self.model, self.effects)

    @cached_property
    def shrinkage(self) -> dict[str, float]:
        """The percentage by which the effects, and the individual residuals, spread less than the model says."""
        model, modes = self.model, np.zeros(self.model.effect_count)
        for grouping in model.groupings:
            observed = np.unique(grouping.factor.codes[self.scored.cells.row])
            for effect in grouping.effects:
                places = model.effect_slices[effect].start + observed
                modes[places] = self.effects[places]
        found = effect_shrinkage(model, modes, {effect.sd.name: self.sd_of(effect) for effect in model.shown_effects})
        if found and self.has_residuals and (of_residuals := self.centre.shrinkage()) is not None:
            found["residuals"] = of_residuals
        return found

    def sd_of(self, effect: Effect) -> float:
        fixed = effect.sd.fixed
        return float(self.fitted.typical_parameters[self.model.free.index(effect.sd)]) if fixed is None else fixed

    @property
    def can_leave_out(self) -> bool:
        return self.fitted.is_posterior and not self.fitted.prior_only and len(self.fitted.flat()[0]) >= FEWEST_DRAWS

    def require_chains(self, what: str) -> None:
        if not self.fitted.is_posterior:
            raise ClinfitError(f"{what} needs a posterior, and this is a point fit. Fit with --method nuts.")

    def require_data(self, what: str) -> None:
        if self.fitted.prior_only:
            raise ClinfitError(f"{what} needs a fit to the data, and this one sampled the priors alone.")

    @cached_property
    def default_axis(self) -> str:
        return (axis_of(self.data.model) if self.has_residuals else None) or PREDICTION

    def axis(self, name: str | None) -> tuple[str, np.ndarray]:
        """A column, PREDICTION or AFTER_DOSE: its name, and its value at each observation."""
        name, table, rows = name or self.default_axis, self.model.table, self.data.cells.row
        if table.find(name) is None and name == PREDICTION:
            return name, self.centre.pred
        if table.find(name) is None and name in (AFTER_DOSE, "tad"):
            if not self.model.has_records:
                raise ClinfitError("The time after dose needs dosing records.")
            return AFTER_DOSE, time_after_dose(self.model)[rows]
        return table.require(name), axis_values(self.model, table.require(name))[rows]

    def since_dose(self, axis: str | None) -> np.ndarray:
        """Each observation's time after dose, which shapes the bins of a time axis; along any other axis, 0."""
        if self.model.has_records and self.axis(axis)[0] == self.model.table.roles.time:
            return time_after_dose(self.model)[self.data.cells.row]
        return np.zeros(len(self.data.cells))

    def strata(self, by: str | None, rows: np.ndarray | None = None) -> tuple[np.ndarray, list[str]]:
        """Each observation's, or each of some rows', category of a column or an expression, and their labels."""
        table, rows = self.model.table, self.data.cells.row if rows is None else rows
        if not by:
            return np.zeros(len(rows), dtype=int), [""]
        name, labels = table.find(by), self.fitted.labels
        factor = table.factor(name) if name else categories(parse_expression(by), Scope(table))
        if name and len(factor.levels) > _MOST_STRATA and not table.is_text(name):
            values = table.numbers(name)[rows]
            middle = np.nanmedian(values)
            is_upper = values > middle if middle < np.nanmax(values) else values >= middle
            cut = values[~is_upper & ~np.isnan(values)].max(initial=np.nanmin(values))
            column = labels.column(name)
            halves = [f"{column.name} {side} {column.amount(cut)}" for side in "≤>"]
            return np.where(np.isnan(values), -1, is_upper), halves
        if not name and set(factor.levels) <= {"0", "1"}:
            return factor.codes[rows], [by if level == "1" else f"not ({by})" for level in factor.levels]
        return factor.codes[rows], [labels.setting(name or by, level) for level in factor.levels]

    def panels(
        self,
        x: str | None = None,
        corrected: bool = False,
        by: str | None = None,
        bins: Bins = None,
        percentiles: Sequence[float] = vpc.PERCENTILES,
        level: float = 0.95,
    ) -> list[vpc.Panel]:
        pred, strata = self.centre.pred if corrected else None, self.strata(by)
        along, since_dose = self.axis(x)[1], self.since_dose(x)
        return vpc.predictive_panels(self.replicates, along, since_dose, pred, strata, bins, percentiles, level)
