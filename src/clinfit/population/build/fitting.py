"""One candidate's fit, from its parent's estimates, reduced to the plain data that a search needs."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
from scipy.special import chdtri

from clinfit.engine.density.prepared import PreparedModel, prepare
from clinfit.engine.inference.focei.candidate import CandidateFit, fit_candidate
from clinfit.engine.inference.settings import FitSettings
from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.observations import sample_rows
from clinfit.engine.model.parameters import Role
from clinfit.engine.model.reading.binding import ModelOptions
from clinfit.population.fit.earlier import Estimates
from clinfit.support.errors import ClinfitError
from clinfit.support.garbage import rare_collections
from clinfit.support.text import listed
from clinfit.tables import Table

GIVEN_UP = "no better, by a rough fit"
FAILED_IN_FULL = "failed its full fit"
RAN_OUT = "did not converge within the work that a candidate is allowed"
_FAINT = 0.1  # a new part of the noise, as a share of its usual guess
_LOW_LEVELS = 0.01  # a quantile, above which a new additive noise starts as the lesser part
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
    work: float = 0.0  # as a share of the usual allowance
    may_be_zero: bool = True  # whether its curve is 0 at some sample, as its children's then are

    @property
    def criterion(self) -> float:
        return math.inf if self.objective is None else self.objective + self.penalty


@dataclass(frozen=True)
class Task:
    model: str
    parent: Trial | None
    starts: int
    is_close: bool = True  # to its parent. If not, the parent's noise and its subjects' effects would mislead.
    bar: float = math.inf  # the fit is given up if a rough one has a criterion above this
    patience: float = 1  # times the usual allowance of work


@dataclass(frozen=True)
class CandidateFitter:
    table: Table
    subjects: int
    options: ModelOptions
    backward_p: float
    seed: int

    @rare_collections()
    def __call__(self, task: Task) -> Trial:
        try:
            may_be_zero = task.parent is None or task.parent.may_be_zero
            prepared = prepare(task.model, self.table, self.options, may_be_zero=may_be_zero)
            if task.parent is None:
                may_be_zero = bool((prepared.zero_rows() & sample_rows(prepared.model)).any())
            start, unfitted = (
                _start(task, prepared),
                replace(self._scored(task.model, prepared), may_be_zero=may_be_zero),
            )
            prepared = start.given_to(prepared)
            settings = FitSettings(starts=task.starts, from_=start.effects, seed=self.seed, threads=1)
            found = fit_candidate(prepared, settings, task.bar - unfitted.penalty, task.patience)
            return _with_fit(unfitted, prepared.model, found)
        except ClinfitError as error:
            return Trial(task.model, str(error).partition("\n")[0])

    def _scored(self, text: str, prepared: PreparedModel) -> Trial:
        model, observations = prepared.model, prepared.observations
        charge = penalty(model, self.subjects, float(observations.cases.sum()), self.backward_p) + _change_of_scale(
            prepared
        )
        return Trial(text, None, None, charge, observations.count - observations.censored, len(model.free))


def _start(task: Task, prepared: PreparedModel) -> Estimates:
    parent, parameters = task.parent, prepared.model.parameters
    if parent is None or not parent.estimates:
        return Estimates({}, None)
    if "CL" in parent.estimates and "CL" not in parameters and "Km" not in parent.estimates:
        parent = _barely_saturable(parent, _levels(prepared))
    noise = {parameter.name: parameter for parameter in prepared.model.free if parameter.is_noise}
    if not task.is_close:
        return Estimates({name: value for name, value in parent.estimates.items() if name not in noise}, None)
    relative = parent.estimates.get("prop", parent.estimates.get("sigma"))
    values = ({} if relative is None else {"prop": relative, "sigma": relative}) | parent.estimates
    if values.keys() & noise.keys():  # a part that the parent did without must not swamp the others
        faint = {name: _FAINT * prepared.guesses[p].value for name, p in noise.items()}
        if "add" in faint and relative is not None and (low := np.quantile(_levels(prepared), _LOW_LEVELS)) > 0:
            faint["add"] = min(faint["add"], float(relative * low))
        values = faint | values
    return Estimates(values, parent.effects)


def _levels(prepared: PreparedModel) -> np.ndarray:
    observed = prepared.observations.by_response[0]
    return observed.value[observed.used]


def _with_fit(trial: Trial, model: Model, found: CandidateFit) -> Trial:
    diagnostics, fault = found.diagnostics, _fault(found)
    if not math.isfinite(found.objective):
        return Trial(trial.model, fault or "has no finite objective")
    if diagnostics is None:
        return replace(trial, fault=fault, objective=found.objective)
    stuck = {*diagnostics.collapsed, *diagnostics.at_bound, *diagnostics.unidentified}
    spreads = [p.name for p in model.free if p.role in (Role.SD, Role.CORRELATION) or p.is_noise]
    return replace(
        trial,
        fault=fault,
        objective=found.objective,
        estimates={
            name: value for name, value in found.estimates.items() if name not in stuck and math.isfinite(value)
        },
        weak=[name for name in spreads if name in stuck or not abs(found.z_values[name]) > _PLAIN],
        effects=found.effects,
        work=found.work,
    )


def _fault(found: CandidateFit) -> str | None:
    if (diagnostics := found.diagnostics) is None:
        return RAN_OUT if found.ran_out else GIVEN_UP
    if diagnostics.unidentified:
        return f"not identified: {listed(diagnostics.unidentified)}"
    return None if diagnostics.converged else f"did not converge: {' '.join(diagnostics.problems)}"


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


def penalty(model: Model, subjects: int, observations: float, backward_p: float) -> float:
    """What the criterion adds to the objective.

    It is a BIC after Delattre and others (2014): the log of the subjects for an sd or a correlation, and of the
    observations for the rest. But a covariate costs what its backward test asks, so that one rule ranks every model.
    """
    roles = Counter(parameter.role for parameter in model.free)
    terms = Counter(parameter.aliases for parameter in model.free if parameter.role is Role.SLOPE)
    of_covariates = sum(float(chdtri(columns, backward_p)) for columns in terms.values())
    of_spreads = (roles[Role.SD] + roles[Role.CORRELATION]) * math.log(subjects)
    return roles[Role.VALUE] * math.log(observations) + of_spreads + of_covariates
