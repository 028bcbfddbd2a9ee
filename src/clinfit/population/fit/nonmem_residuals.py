"""The predictions and weighted residuals of a $TABLE that come from linearising the model in its ETAs."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from clinfit.engine.density.layout import Layout
from clinfit.engine.density.pointwise import Pointwise
from clinfit.engine.model.covariances import effect_covariance
from clinfit.engine.model.reading.places import summands
from clinfit.graph import ONE, ZERO, Node
from clinfit.graph.functions import sqrt
from clinfit.population.check.residuals import runs
from clinfit.population.fitted.fitted import Fitted
from clinfit.population.fitted.nonmem_tables import Columns
from clinfit.records.records import subjects_of

_STEP = 1e-3  # of a difference, in sds of the effect


class Linearisation(NamedTuple):
    """The model made linear in the effects about some values of them, by row. The slopes are by each effect."""

    mean: np.ndarray
    slopes: np.ndarray
    prediction: np.ndarray  # the mean, moved along its slopes to effects of 0
    variance: np.ndarray
    interaction: np.ndarray  # what the effects add to that variance, on average


def _parts(sd: Node) -> list[Node]:
    """The sds whose squares add up to the square of this one: one for each EPS."""
    sd = sd.args[0] if sd.op == "abs" else sd
    return list(map(sqrt, summands(sd.args[0]))) if sd.op == "sqrt" else [sd]


class WeightedResiduals:
    """NONMEM's WRES, CWRES and their kin. They are 0 on the rows that are not normal observations."""

    def __init__(self, fitted: Fitted, effects: np.ndarray, epsilons: int, by_cholesky: bool) -> None:
        self.model, self.parameters, self.effects = fitted.model, fitted.typical_parameters, effects
        self.subject, self.by_cholesky = subjects_of(self.model.table).codes, by_cholesky
        self.used, self.value = np.zeros(len(self.subject), dtype=bool), np.zeros(len(self.subject))
        self._nodes = [ZERO, ONE]
        for response, observed in zip(self.model.responses, fitted.prepared.observations.by_response, strict=True):
            if response.law.distribution.is_gaussian:  # a translation has at most one such line
                mean, sd = response.law.distribution.args
                self.used, self.value = observed.used, observed.value
                self._nodes = [mean, *(_parts(sd) if epsilons > 1 else [sd])]
        is_eta = [effect.is_shown for effect in self.model.effects]  # the others are a mixture's classes
        self._etas = [where for effect, where in self.model.effect_slices.items() if effect.is_shown]
        self._omega = effect_covariance(self.model, self.model.groupings, self.parameters)[np.ix_(is_eta, is_eta)]

    @cached_property
    def _pointwise(self) -> Pointwise:
        return Pointwise(Layout(self.model), self._nodes)

    def _about(self, effects: np.ndarray) -> Linearisation:
        mean, *parts = self._pointwise.at(self.parameters, effects)
        slopes, prediction = np.zeros((len(self._nodes), len(mean), len(self._etas))), mean.copy()
        for number, where in enumerate(self._etas):
            step = np.zeros(len(effects))
            step[where] = size = _STEP * np.sqrt(self._omega[number, number])
            ahead, behind = (self._pointwise.at(self.parameters, effects + side * step) for side in (1, -1))
            slopes[..., number] = (ahead - behind) / (2 * size)
            prediction -= slopes[0, :, number] * effects[where][self.subject]
        interaction = np.einsum("kri,ij,krj->r", slopes[1:], self._omega, slopes[1:])
        return Linearisation(mean, slopes[0], prediction, np.square(parts).sum(axis=0), interaction)

    @cached_property
    def _conditional(self) -> Linearisation:
        return self._about(self.effects)

    @cached_property
    def _typical(self) -> Linearisation:
        effects = self.effects.copy()
        for where in self._etas:
            effects[where] = 0
        return self._about(effects)

    def _weighted(self, about: Linearisation, variance: np.ndarray) -> np.ndarray:
        found, residual = np.zeros(len(self.used)), self.value - about.prediction
        for members in runs(self.subject, self.used & np.isfinite(residual + variance), len(self.used)):
            slopes, noise = about.slopes[members], variance[members, None] * np.eye(members.shape[1])
            covariance = slopes @ self._omega @ slopes.swapaxes(1, 2) + noise
            if self.by_cholesky:
                root = np.linalg.cholesky(covariance)
            else:
                values, vectors = np.linalg.eigh(covariance)
                least = variance[members].min(axis=1, keepdims=True)  # which rounding must not go below
                root = vectors * np.sqrt(np.maximum(values, least))[:, None, :] @ vectors.swapaxes(1, 2)
            found[members] = np.linalg.solve(root, residual[members, None])[..., 0]
        return found

    def _individual(self, variance: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.where(self.used, (self.value - self._conditional.mean) / np.sqrt(variance), 0)

    def columns(self, has_interaction: bool) -> Columns:
        """An item without the final I has interaction if the estimation had, as NONMEM's tables show."""
        columns = {
            "NWRES": lambda: self._weighted(self._typical, self._typical.variance),
            "WRESI": lambda: self._weighted(self._typical, self._typical.variance + self._typical.interaction),
            "CWRESI": lambda: self._weighted(self._conditional, self._conditional.variance),
            "CWRES": lambda: self._weighted(self._conditional, self._typical.variance),
            "CIWRESI": lambda: self._individual(self._conditional.variance),
            "CIWRES": lambda: self._individual(self._typical.variance),
            "CPRED": lambda: self._conditional.prediction,
            "CRES": lambda: np.where(self.used, self.value - self._conditional.prediction, 0),
        }
        columns |= {"WRES": columns["NWRES"], "CPREDI": columns["CPRED"], "CRESI": columns["CRES"]}
        if has_interaction:
            columns |= {item: columns[f"{item}I"] for item in ("WRES", "CWRES", "CIWRES")}
        return columns | {"IWRS": columns["CIWRES"]}
