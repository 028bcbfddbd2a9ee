"""One candidate's fit, from its parent's estimates, reduced to the plain data that a search needs."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace

from scipy.special import chdtri

from clinfit.engine.density.prepared import prepare
from clinfit.engine.inference.estimation import Estimation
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

_FEWEST_DRAWS = 10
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


@dataclass(frozen=True)
class CandidateFitter:
    table: Table
    options: ModelOptions
    backward_p: float
    seed: int

    def __call__(self, task: Task) -> Trial:
        try:
            prepared, parent = prepare(task.model, self.table, self.options), task.parent
            settings = FitSettings(draws=_FEWEST_DRAWS, starts=task.starts, seed=self.seed, threads=1)
            if parent is not None and parent.estimates:
                known = [
                    p for p in prepared.model.free if p.name in parent.estimates and (task.is_close or not p.is_noise)
                ]
                prepared = with_starts(prepared, {p.name: float(p.to_held(parent.estimates[p.name])) for p in known})
                settings = replace(settings, from_=parent.effects if task.is_close else None)
            return self._trial(task.model, METHODS["ml"].estimate(prepared, settings, Stopwatch()))
        except ClinfitError as error:
            return Trial(task.model, str(error).partition("\n")[0])

    def _trial(self, text: str, found: Estimation) -> Trial:
        summary, model, observations = found.summary, found.prepared.model, found.prepared.observations
        assert isinstance(summary, PointSummary)
        diagnostics, rows = summary.diagnostics, summary.parameters
        fault = None if diagnostics.converged else f"did not converge: {' '.join(diagnostics.problems)}"
        fault = f"not identified: {listed(diagnostics.unidentified)}" if diagnostics.unidentified else fault
        objective = -2 * summary.loglik if summary.objective is None else summary.objective
        if not math.isfinite(objective):
            return Trial(text, fault or "has no finite objective")
        stuck = {*diagnostics.collapsed, *diagnostics.at_bound, *diagnostics.unidentified}
        spreads = [p.name for p in model.free if p.role in (Role.SD, Role.CORRELATION) or p.is_noise]
        return Trial(
            text,
            fault,
            objective,
            penalty(model, observations.count, self.backward_p),
            observations.count - observations.censored,
            len(model.free),
            {
                p.name: rows[p.name].estimate
                for p in model.free
                if p.name not in stuck and math.isfinite(rows[p.name].estimate)
            },
            [name for name in spreads if name in stuck or not abs(rows[name].estimate) > _PLAIN * rows[name].se],
            {
                effect.name: {level: own[effect.coefficient] for level, own in summary.effects[grouping.name].items()}
                for grouping in model.groupings
                for effect in grouping.effects
            },
        )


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
