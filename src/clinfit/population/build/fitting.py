"""One candidate's fit, from its parent's estimates, reduced to the plain data that a search needs."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import chdtri

from clinfit.engine.density.prepared import PreparedModel, prepare
from clinfit.engine.inference.estimation import Estimation
from clinfit.engine.inference.focei.method import rough_optimum
from clinfit.engine.inference.methods import METHODS
from clinfit.engine.inference.settings import FitSettings
from clinfit.engine.inference.summaries import PointSummary
from clinfit.engine.model.binding import ModelOptions
from clinfit.engine.model.model import Model
from clinfit.engine.model.parameters import Role
from clinfit.population.fit.earlier import with_starts
from clinfit.support.errors import ClinfitError
from clinfit.support.stopwatch import Stopwatch
from clinfit.support.text import listed
from clinfit.tables import Table

GIVEN_UP = "no better, by a rough fit"
_FEWEST_DRAWS = 10
_FAR_ABOVE = 5.0  # a first Km, over the highest level
_PLAIN = 5.5  # standard errors from 0. For an sd that is half as many on the scale of its variance.


@dataclass(frozen=True)
class Trial:
    """What a fit gave. `fault` says why it cannot win; with no `objective`, it could not be fitted at all."""

    model: str
    fault: str | None
    objective: float | None = None
    penalty: float = 0.0
    rows: int = 0  # that are not censored, and so must be the same for objectives to be compared
    parameters: int = 0
    estimates: dict[str, float] = field(default_factory=dict)  # but for those at a bound
    weak: list[str] = field(default_factory=list)  # the sds, correlations and noise that the data hardly show
    effects: dict[str, dict[str, float]] = field(default_factory=dict)  # by effect and level

    @property
    def criterion(self) -> float:
        return math.inf if self.objective is None else self.objective + self.penalty


@dataclass(frozen=True)
class Task:
    model: str
    parent: Trial | None
    starts: int | None  # None for as many as the model needs
    is_close: bool = True  # to its parent. If not, the parent's noise and its subjects' effects would mislead.
    bar: float = math.inf  # the fit is given up if a rough one has a criterion above this


@dataclass(frozen=True)
class CandidateFitter:
    table: Table
    options: ModelOptions
    backward_p: float
    seed: int

    def __call__(self, task: Task) -> Trial:
        try:
            prepared, settings = self._started(task)
            if task.bar < math.inf:
                bar = task.bar - self._scored(task.model, prepared, 0).penalty
                values, objective = rough_optimum(prepared, settings, bar)
                if bar < objective < math.inf:
                    return replace(self._scored(task.model, prepared, objective), fault=GIVEN_UP)
                if task.is_close and math.isfinite(objective):
                    prepared = with_starts(prepared, values)
            return self._trial(task.model, METHODS["ml"].estimate(prepared, settings, Stopwatch()))
        except ClinfitError as error:
            return Trial(task.model, str(error).partition("\n")[0])

    def _started(self, task: Task) -> tuple[PreparedModel, FitSettings]:
        prepared, parent = prepare(task.model, self.table, self.options), task.parent
        settings = FitSettings(draws=_FEWEST_DRAWS, starts=task.starts, seed=self.seed, threads=1)
        if parent is None or not parent.estimates:
            return prepared, settings
        if "CL" in parent.estimates and "CL" not in prepared.model.parameters and "Km" not in parent.estimates:
            observed = prepared.observations.by_response[0]
            parent = _barely_saturable(parent, observed.value[observed.used])
        known = [p for p in prepared.model.free if p.name in parent.estimates and (task.is_close or not p.is_noise)]
        prepared = with_starts(prepared, {p.name: float(p.to_held(parent.estimates[p.name])) for p in known})
        return prepared, replace(settings, from_=parent.effects if task.is_close else None)

    def _scored(self, text: str, prepared: PreparedModel, objective: float) -> Trial:
        model, observations = prepared.model, prepared.observations
        charge = penalty(model, observations.count, self.backward_p) + _change_of_scale(prepared)
        return Trial(text, None, objective, charge, observations.count - observations.censored, len(model.free))

    def _trial(self, text: str, found: Estimation) -> Trial:
        summary, model = found.summary, found.prepared.model
        assert isinstance(summary, PointSummary)
        diagnostics, rows = summary.diagnostics, summary.parameters
        fault = None if diagnostics.converged else f"did not converge: {' '.join(diagnostics.problems)}"
        fault = f"not identified: {listed(diagnostics.unidentified)}" if diagnostics.unidentified else fault
        objective = -2 * summary.loglik if summary.objective is None else summary.objective
        if not math.isfinite(objective):
            return Trial(text, fault or "has no finite objective")
        stuck = {*diagnostics.collapsed, *diagnostics.at_bound, *diagnostics.unidentified}
        spreads = [p.name for p in model.free if p.role in (Role.SD, Role.CORRELATION) or p.is_noise]
        return replace(
            self._scored(text, found.prepared, objective),
            fault=fault,
            estimates={
                p.name: rows[p.name].estimate
                for p in model.free
                if p.name not in stuck and math.isfinite(rows[p.name].estimate)
            },
            weak=[name for name in spreads if name in stuck or not abs(rows[name].estimate) > _PLAIN * rows[name].se],
            effects={
                effect.name: {level: own[effect.coefficient] for level, own in summary.effects[grouping.name].items()}
                for grouping in model.groupings
                for effect in grouping.effects
            },
        )


def _barely_saturable(linear: Trial, levels: np.ndarray) -> Trial:
    """A linear model's estimates as a saturable one's, with the same clearance at the mean level."""

    def renamed(name: str) -> str:
        return re.sub(r"\bCL\b", "Vmax", name)

    km = _FAR_ABOVE * float(levels.max())
    estimates = {renamed(name): value for name, value in linear.estimates.items()}
    estimates |= {"Km": km, "Vmax": linear.estimates["CL"] * (km + float(levels.mean()))}
    return replace(linear, estimates=estimates, effects={renamed(name): own for name, own in linear.effects.items()})


def _change_of_scale(prepared: PreparedModel) -> float:
    """A lognormal response's objective is that of its logs. With this added, it compares with the others'."""
    total = 0.0
    for response, observed in zip(prepared.model.responses, prepared.observations.by_response, strict=True):
        if response.law.distribution.is_logged:
            is_exact = observed.used & (observed.side == 0)
            total += 2 * float(observed.weight[is_exact] @ np.log(observed.value[is_exact]))
    return total


def penalty(model: Model, observations: int, backward_p: float) -> float:
    """What the criterion adds to the objective.

    It is the BIC of Delattre and others (2014): the log of the subjects for an sd or a correlation, and of the
    observations for the rest. But a covariate costs what its backward test asks, so that one rule ranks every model.
    """
    subjects = min((grouping.size for grouping in model.groupings), default=observations)
    roles = Counter(parameter.role for parameter in model.free)
    terms = Counter(parameter.aliases for parameter in model.free if parameter.role is Role.SLOPE)
    of_covariates = sum(float(chdtri(columns, backward_p)) for columns in terms.values())
    of_spreads = (roles[Role.SD] + roles[Role.CORRELATION]) * math.log(subjects)
    return roles[Role.VALUE] * math.log(observations) + of_spreads + of_covariates
