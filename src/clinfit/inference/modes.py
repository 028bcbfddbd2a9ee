"""Finding the posterior's modes, weighing them, and choosing the one to sample."""

import math
from dataclasses import dataclass, field

import numpy as np

from clinfit.inference.marginal import Climber, Marginal
from clinfit.inference.shared import climb_with_shared
from clinfit.inference.starts import no_start_error, scattered_starts
from clinfit.inference.twins import is_same_curve, preferred
from clinfit.model.problem import Problem
from clinfit.parallel import run_all

REPORTED_SHARE = 0.05
MOST_DENSE = 100  # coordinates under a full matrix; shared effects join the population's if all of them fit

_SPARE_STARTS = 8  # candidates drawn for each start, in case the density is not finite there
_TOO_LIGHT = 15.0  # this far below the highest, a mode is not worth weighing
_PRIORS_CHOOSE = math.log(19)
_DATA_CHOOSE = math.log(1000)  # twins differ only in how group effects and default priors fall, so ask for much


@dataclass(eq=False)
class Mode:
    point: np.ndarray
    height: float
    climber: Climber
    starts: int = 1  # how many reached it
    curvature: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))

    @property
    def log_mass(self) -> float:
        return self.height - 0.5 * np.linalg.slogdet(self.curvature)[1]

    @property
    def values(self) -> np.ndarray:
        return self.climber.marginal.population.natural(self.point)


@dataclass
class Modes:
    """The chosen mode comes first."""

    modes: list[Mode]
    twins: list[Mode]  # those that are the same curve as the chosen one
    rule: str  # how it was chosen among them

    @property
    def shares(self) -> np.ndarray:
        log_masses = np.array([mode.log_mass for mode in self.modes])
        masses = np.exp(log_masses - log_masses.max())
        return masses / masses.sum()


def default_starts(marginal: Marginal) -> int:
    """Fewer where each costs a search for every subject."""
    return 7 if marginal.coordinates.size > marginal.coordinates.population else 21


def find_modes(
    marginal: Marginal, starts: int | None, seed: int, threads: int | None, window: float = _TOO_LIGHT
) -> list[Mode]:
    """The distinct modes within `window` of the highest, highest first."""
    problem, coordinates = marginal.problem, marginal.coordinates
    count = starts or default_starts(marginal)
    natural = scattered_starts(problem, max(count, 4) * _SPARE_STARTS, np.random.default_rng([seed, 0]))
    points = np.pad(marginal.population.inside(natural), ((0, 0), (0, coordinates.shared)))
    signals = np.zeros(2, dtype=np.int64)

    def from_start(number: int, like: Climber | None) -> tuple[Mode, bool]:
        for point in points[number::count]:
            climber = Climber(marginal, like)
            if climber.search is not None:
                climber.arrays["start"][:] = 0
            top, height, ended = climber.climb(point, signals) if like else climb_with_shared(climber, point, signals)
            if np.isfinite(height):
                break
        return Mode(top, height, climber), ended

    def run(numbers: range, like: Climber | None) -> list[tuple[Mode, bool]]:
        return run_all(lambda number: from_start(number, like), numbers, threads, on_interrupt=lambda: signals.fill(1))

    if coordinates.shared:  # one whitening for all starts, so that their heights compare
        tops = run(range(1), None)
        tops += run(range(1, count), tops[0][0].climber)
    else:
        tops = run(range(count), None)
    tops = sorted((top for top in tops if np.isfinite(top[0].height)), key=lambda top: -top[0].height)
    if not tops:
        raise no_start_error(problem)
    highest = tops[0][0]
    return _distinct([highest, *(mode for mode, ended in tops[1:] if ended and mode.height > highest.height - window)])


def dense_count(marginal: Marginal) -> int:
    coordinates = marginal.coordinates
    return coordinates.outer if coordinates.outer <= MOST_DENSE else coordinates.population


def _distinct(candidates: list[Mode]) -> list[Mode]:
    modes: list[Mode] = []
    for candidate in candidates:
        if (same := next((mode for mode in modes if _is_same_hill(mode, candidate)), None)) is not None:
            same.starts += 1
        else:
            candidate.curvature = candidate.climber.curvature(candidate.point, dense_count(candidate.climber.marginal))
            modes.append(candidate)
    return modes


def _is_same_hill(mode: Mode, lower: Mode) -> bool:
    """Whether the two are within a few standard deviations, or have no valley between them."""
    gap = lower.point - mode.point
    near = gap[: len(mode.curvature)]
    if near @ mode.curvature @ near < 4 + 3 * (mode.height - lower.height):
        return True
    return all(mode.climber.height(mode.point + share * gap) > lower.height - 0.5 for share in (0.5, 0.25, 0.75))


def choose(modes: list[Mode], problem: Problem) -> Modes:
    """The heaviest, unless another is the same curve and neither the user's priors nor the data tell them apart."""
    modes = sorted(modes, key=lambda mode: -mode.log_mass)
    heaviest, population = modes[0], modes[0].climber.marginal.population
    twins = [
        mode
        for mode in modes[1:]
        if heaviest.log_mass - mode.log_mass < _DATA_CHOOSE
        and population.users_log_prior(heaviest.point) - population.users_log_prior(mode.point) < _PRIORS_CHOOSE
        and is_same_curve(problem, heaviest.values, mode.values)
    ]
    if not twins:
        return Modes(modes, [], "")
    family = [heaviest, *twins]
    [best], rule = preferred(problem.model, np.array([[mode.values for mode in family]]))
    chosen = family.pop(best)
    return Modes([chosen, *(mode for mode in modes if mode is not chosen)], family, rule)
