"""The posterior of one new patient's effects together with the population's parameters, by importance sampling.

Each draw of the population gets a proposal of its own: a Student's t at the patient's mode under that draw, mixed with
the population itself so that no weight is unbounded. The weights also tilt the population's draws, so the result is
what a full refit with this patient would give.
"""

import math
from dataclasses import dataclass

import numpy as np

from clinfit.engine.density.layout import Layout
from clinfit.engine.density.pointwise import Pointwise
from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.density.subjects import SubjectEffects
from clinfit.engine.model.covariances import covariance_root
from clinfit.engine.model.model import Model
from clinfit.population.fitted.curves import chunks, spread_evenly
from clinfit.support.errors import ClinfitError

MOST_EFFECTS = 300
FEWEST_EFFECTIVE_DRAWS = 200

_MOST_CENTRES = 4000  # draws of the population
_MOST_MATRIX_CELLS = 4_000_000
_MOST_LOCAL = 64  # effects that the search moves; any more are proposed from the population
_ROUND = 8000
_MOST_ROUNDS = 12
_FROM_POPULATION = 0.15
_DEGREES = 7


@dataclass(frozen=True)
class PatientDraws:
    parameters: np.ndarray
    effects: np.ndarray
    effective: float  # how many independent draws these are worth


def effect_factors(model: Model, parameters: np.ndarray) -> np.ndarray:
    """For each row of `parameters`, the matrix that takes standard normals to the vector of effects."""
    factors = np.zeros((len(parameters), model.effect_count, model.effect_count))
    for grouping in model.groupings:
        where = slice(model.effect_slices[grouping.effects[0]].start, model.effect_slices[grouping.effects[-1]].stop)
        factors[:, where, where] = np.kron(covariance_root(model, grouping.blocks, parameters), np.eye(grouping.size))
    return factors


def update(prepared: PreparedModel, population: np.ndarray, count: int, rng: np.random.Generator) -> PatientDraws:
    """`prepared` has the patient's levels, and `population` is draws of the free parameters."""
    model = prepared.model
    if model.effect_count > MOST_EFFECTS:
        raise ClinfitError(
            f"The patient has {model.effect_count:,} effects over all occasions; the limit is {MOST_EFFECTS}."
        )
    most = min(len(population), _MOST_CENTRES, _MOST_MATRIX_CELLS // max(model.effect_count, 1) ** 2)
    centres = population[spread_evenly(len(population), most)]
    factors = effect_factors(model, centres)
    layout = Layout(prepared.model, prepared.likelihood.known, most_local=_MOST_LOCAL)
    proposal = _Proposal(*SubjectEffects(prepared, layout).approximations(centres), factors)
    likelihood = Pointwise(layout, lambda rows: [prepared.likelihood.log_density(rows)])
    each = -(-_ROUND // len(centres))
    owners = np.repeat(np.arange(len(centres)), each)
    effects, log_weights = [], []
    for _ in range(_MOST_ROUNDS):
        normals, log_ratio = proposal.draw(each, rng)
        drawn, parameters = (normals @ factors.mT).reshape(len(owners), -1), centres[owners]
        scores = [
            likelihood.over(parameters[s], drawn[s]).sum(axis=(1, 2)) for s in chunks(len(owners), len(model.table))
        ]
        effects.append(drawn)
        log_weights.append(np.nan_to_num(np.concatenate(scores) + log_ratio.ravel(), nan=-np.inf, neginf=-np.inf))
        if not np.isfinite(top := np.max(log_weights)):
            raise ClinfitError("The model cannot give these levels at all. Check their units, times and the doses.")
        weights = np.exp(np.concatenate(log_weights) - top)
        if (effective := effective_count(weights)) >= count:
            break
    if len(centres) > 1:  # no number of rounds adds to what the population's draws hold
        effective = min(effective, effective_count(weights.reshape(-1, len(centres), each).sum(axis=(0, 2))))
    # Systematic resampling, shuffled so that any leading part is a fair sample too.
    chosen = np.searchsorted(np.cumsum(weights), (rng.random() + np.arange(count)) / count * weights.sum())
    chosen = rng.permutation(np.minimum(chosen, len(weights) - 1))
    return PatientDraws(centres[owners[chosen % len(owners)]], np.concatenate(effects)[chosen], min(effective, count))


def effective_count(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / (weights**2).sum())


class _Proposal:
    """For each draw of the population, a Student's t at the patient's mode, in the effects' standard normals.

    `roots` take standard normals to deviations from the `modes`; their columns are orthogonal.
    """

    def __init__(self, information: np.ndarray, linear: np.ndarray, factors: np.ndarray) -> None:
        values, vectors = np.linalg.eigh(factors.mT @ information @ factors)
        # Rounding can leave a huge information slightly indefinite.
        self.roots = roots = vectors / np.sqrt(1 + np.maximum(values, 0))[:, None, :]
        self.modes, self.size = (roots @ (roots.mT @ (factors.mT @ linear[..., None]))).mT, linear.shape[1]
        self.degrees = _DEGREES + self.size  # heavier tails would waste draws in many dimensions
        variances = (roots**2).sum(axis=1)
        self.inverse = roots / variances[:, None, :]
        half, total = self.degrees / 2, (self.degrees + self.size) / 2
        self.log_constant = math.lgamma(total) - math.lgamma(half) - self.size / 2 * math.log(half)
        self.log_constant -= 0.5 * np.log(variances).sum(axis=1, keepdims=True)

    def draw(self, each: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """By centre and draw: the standard normals, and the log of their density over the proposal's."""
        shape = (len(self.roots), each)
        normals = rng.standard_normal((*shape, self.size))
        widened = normals * np.sqrt(self.degrees / rng.chisquare(self.degrees, (*shape, 1)))
        near = self.modes + widened @ self.roots.mT
        drawn = np.where(rng.random((*shape, 1)) < _FROM_POPULATION, normals, near)
        distance = (((drawn - self.modes) @ self.inverse) ** 2).sum(axis=2)
        log_near = self.log_constant - (self.degrees + self.size) / 2 * np.log1p(distance / self.degrees)
        log_prior = -0.5 * (drawn**2).sum(axis=2)
        return drawn, -np.logaddexp(math.log(_FROM_POPULATION), math.log1p(-_FROM_POPULATION) + log_near - log_prior)
