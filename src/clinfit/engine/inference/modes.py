"""Finding the distinct modes of the marginal density, where NUTS and FOCEI both begin."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.inference.marginal import Climber, Marginal
from clinfit.engine.inference.pilot import Pilot
from clinfit.engine.inference.scan.landmarks import aliases_in
from clinfit.engine.inference.scan.placements import Best, Placed, scan
from clinfit.engine.inference.settings import FitSettings
from clinfit.engine.inference.shared_effects import climb_with_shared
from clinfit.engine.inference.starts import no_start_error, scattered_starts
from clinfit.engine.inference.twins import PRIORS_CHOOSE, are_twins, twin_starts
from clinfit.engine.model.model import Model
from clinfit.engine.model.parameters import Role
from clinfit.support.parallel import run_all

_MOST_DENSE = 100  # coordinates under a full matrix; shared effects join the population's if all of them fit

_CONFIRMING_STARTS = 3  # the given one, and a mirrored pair
_SPARE_STARTS = 8  # candidates drawn for each start, in case the density is not finite there
_TOO_LIGHT = 60.0  # this far below the highest, a mode is not worth weighing, even as a twin
_RIVAL = 10.0  # a new mode this close to the highest prolongs the search
_BETWEEN = (0.482, 0.236, 0.773)  # no simple fractions, which would fall on tops between phases several turns apart
_SAME_HEIGHT = 0.1
_MOST_EXTRA_ROUNDS = 4


@dataclass(eq=False)
class Mode:
    point: np.ndarray
    height: float
    is_top: bool  # whether the climb ended by itself
    climber: Climber
    starts: int = 1  # how many reached it
    curvature: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    scattered: int = 1  # how many starts the search that found it began with

    @property
    def log_mass(self) -> float:
        return self.height - 0.5 * np.linalg.slogdet(self.curvature)[1]

    @property
    def values(self) -> np.ndarray:
        return self.climber.marginal.population.natural(self.point)


def _default_starts(marginal: Marginal) -> int:
    """The number of starts, which is smaller where each costs a search for every subject."""
    return 7 if marginal.coordinates.size > marginal.coordinates.population else 21


def shapes_curve(model: Model) -> np.ndarray:
    """Which free parameters are values of the curve, and not slopes, spreads or noise."""
    return np.array([parameter.role is Role.VALUE and not parameter.is_noise for parameter in model.free], dtype=bool)


def is_slow(model: Model) -> bool:
    """Whether it has differential equations of its own for each subject, which make a climb take seconds."""
    return bool(model.groupings and model.system is not None and model.system.own_slopes)


def find_modes(marginal: Marginal, settings: FitSettings, may_go_on: bool = True) -> list[Mode]:
    """The distinct modes worth weighing, highest first.

    With `may_go_on`, and no number of starts given, starts are made for as long as new modes turn up.
    """
    count = settings.starts or _default_starts(marginal)
    pilot = Pilot.of(marginal) if settings.starts is None else None
    search = _Search(marginal, settings) if pilot is None else _PilotedSearch(marginal, settings, pilot)
    is_given = np.array([parameter.start is not None for parameter in marginal.model.free], dtype=bool)
    if settings.starts is None and is_slow(marginal.model) and is_given[shapes_curve(marginal.model)].all():
        count = search.confirm(count)
    else:
        search.scatter(count)
    if not search.tops:
        raise no_start_error(marginal.prepared)
    if count > 1:
        is_in_doubt = search.witnesses() < count
        if may_go_on and is_in_doubt and settings.starts is None:
            search.go_on(count)
        if not settings.prior_only:
            scan(marginal.prepared, search.best(), search.from_placed, np.array([is_in_doubt]))
        search.try_twins(search.tops[0].point)
    return [replace(mode, scattered=count) for mode in _without_aliases(search.hills(), marginal.prepared)]


class _Search:
    def __init__(self, marginal: Marginal, settings: FitSettings, pilot: Pilot | None = None) -> None:
        self.pilot = pilot
        self.marginal, self.threads, self.rng = marginal, settings.threads, np.random.default_rng([settings.seed, 0])
        self.signals = np.zeros(2, dtype=np.int64)
        self.tops: list[Mode] = []  # highest first

    def run(self, jobs: Sequence[Callable[[], Mode]]) -> None:
        found = run_all(lambda job: job(), jobs, self.threads, on_interrupt=lambda: self.signals.fill(1))
        self.tops = sorted((mode for mode in self.tops + found if np.isfinite(mode.height)), key=lambda m: -m.height)

    def scatter(self, count: int) -> None:
        marginal = self.marginal
        natural = scattered_starts(marginal.prepared, max(count, 4) * _SPARE_STARTS, self.rng)
        points = np.pad(marginal.population.inside(natural), ((0, 0), (0, marginal.coordinates.shared)))
        skipped = 1 if self.tops else 0  # the guess is tried only once
        jobs = [partial(self.from_any, points[number::count]) for number in range(skipped, count)]
        if marginal.coordinates.shared and not self.tops:  # the first start whitens them for all, so heights compare
            self.run([jobs.pop(0)])
        self.run(jobs)

    def confirm(self, count: int) -> int:
        """Scatter a few starts, and the rest only if those disagree. Return how many were made."""
        self.scatter(_CONFIRMING_STARTS)
        if self.tops and self.witnesses() == _CONFIRMING_STARTS:
            return _CONFIRMING_STARTS
        self.scatter(count - _CONFIRMING_STARTS + 1)  # its first is the guess again
        return count

    def try_twins(self, point: np.ndarray) -> None:
        self.run([partial(self.holding, *start) for start in twin_starts(self.marginal.population, point)])

    def hills(self) -> list[Mode]:
        """The distinct modes worth weighing. Each takes over the starts of the lower ends on its hill."""
        highest, *others = self.tops
        hills: list[Mode] = []
        for end in [highest, *(mode for mode in others if mode.is_top and mode.height > highest.height - _TOO_LIGHT)]:
            if (same := next((hill for hill in hills if _is_same_hill(hill, end)), None)) is None:
                hills.append(_with_curvature(end))
            else:
                same.starts, end.starts = same.starts + end.starts, 0
        return hills

    def go_on(self, count: int) -> None:
        """Scatter more starts until a round brings no new rival, and the highest mode has been reached twice."""
        known = 1
        for _ in range(_MOST_EXTRA_ROUNDS):
            rivals = self._rivals()
            if rivals <= known and self.witnesses() > 1:
                break
            known = rivals
            self.scatter(count)

    def _levels(self) -> list[list[Mode]]:
        """The ends by height, highest first. Those beside the highest, and its twins, count as its equals."""
        highest, *others = self.tops
        levels = [[highest]]
        for mode in others:
            if levels[-1][-1].height - mode.height < _SAME_HEIGHT:
                levels[-1].append(mode)
            else:
                levels.append([mode])
        for level in levels[1:]:
            end, loss = level[0], highest.height - level[0].height
            is_beside = loss < _RIVAL and _is_close(_with_curvature(highest), end)
            if is_beside or (loss < _TOO_LIGHT and are_twins(self.marginal.prepared, highest.values, end.values)):
                levels[0] += level
                levels.remove(level)
        return levels

    def witnesses(self) -> int:
        return sum(mode.starts for mode in self._levels()[0])

    def _rivals(self) -> int:
        return sum(level[0].height > self.tops[0].height - _RIVAL for level in self._levels())

    def best(self) -> Best:
        return Best(self.tops[0].values[None], np.array([self.tops[0].height]))

    def from_placed(self, placed: Placed) -> Best:
        points = self.marginal.population.unconstrained(placed.values[:, 0])
        points = np.pad(points[np.isfinite(points).all(axis=1)], ((0, 0), (0, self.marginal.coordinates.shared)))
        free = self.marginal.model.free
        sds = [place for place, parameter in enumerate(free) if parameter.role is Role.SD]
        points[:, sds] = 0  # their guesses: at a wrong mode they collapse, or take up the misfit
        self.run([partial(self.holding, point, [*placed.held, *sds], starts=1) for point in points])
        return self.best()

    def _climber(self) -> Climber:
        climber = Climber(self.marginal)
        if self.pilot is not None:
            self.pilot.restrict(climber)
        if self.tops:
            climber.arrays["shared_reference"][:] = self.tops[0].climber.arrays["shared_reference"]
        return climber

    def from_any(self, points: np.ndarray) -> Mode:
        """Climb from the first of these points where the density is finite."""
        for point in points:
            climber = self._climber()
            top = climber.climb(point, self.signals) if self.tops else climb_with_shared(climber, point, self.signals)
            if np.isfinite(top[1]):
                break
        return Mode(*top, climber)

    def holding(self, point: np.ndarray, held: list[int], starts: int = 0) -> Mode:
        climber = self._climber()
        return Mode(*climber.climb(climber.climb(point, self.signals, held)[0], self.signals), climber, starts)


class _PilotedSearch(_Search):
    """Starts climb on a pilot's subjects, and each hill that they find there is climbed once on all."""

    def __init__(self, marginal: Marginal, settings: FitSettings, pilot: Pilot) -> None:
        super().__init__(marginal, settings)
        self.on_pilot = _Search(marginal, settings, pilot)
        self.followed: dict[Mode, Mode] = {}  # from a hill of the pilot's to the end of its climb on all

    def scatter(self, count: int) -> None:
        self.on_pilot.scatter(count)
        if not (self.on_pilot.tops and self._follow_up()):
            super().scatter(count)

    def try_twins(self, point: np.ndarray) -> None:
        self.on_pilot.try_twins(point)
        if not (self.on_pilot.tops and self._follow_up()):
            super().try_twins(point)

    def _follow_up(self) -> bool:
        """Whether the other subjects allow every hill of the pilot's."""
        new = []
        for hill in self.on_pilot.hills():
            if (known := next((end for old, end in self.followed.items() if _is_close(old, hill)), None)) is None:
                new.append(hill)
            else:
                known.starts, hill.starts = known.starts + hill.starts, 0
        self.run([partial(self._from_hill, hill) for hill in new])
        return all(np.isfinite(self.followed[hill].height) for hill in new)

    def _from_hill(self, hill: Mode) -> Mode:
        end = self.followed[hill] = self.from_any(hill.point[None])
        end.starts, hill.starts = hill.starts, 0
        return end


def _dense_count(marginal: Marginal) -> int:
    coordinates = marginal.coordinates
    return coordinates.outer if coordinates.outer <= _MOST_DENSE else coordinates.population


def _with_curvature(mode: Mode) -> Mode:
    if not mode.curvature.size:
        mode.curvature = mode.climber.curvature(mode.point, _dense_count(mode.climber.marginal))
    return mode


def _without_aliases(modes: list[Mode], prepared: PreparedModel) -> list[Mode]:
    """The modes, less those that write another's cycle in a roundabout way which the priors do not favour."""
    aliases = dict(zip(modes, aliases_in(prepared.model, np.array([mode.values for mode in modes])), strict=True))
    kept = []
    for mode in modes:
        plainer = (x for x in modes if aliases[x] < aliases[mode] and abs(x.height - mode.height) < PRIORS_CHOOSE)
        if (twin := next((x for x in plainer if are_twins(prepared, x.values, mode.values)), None)) is None:
            kept.append(mode)
        else:
            twin.starts += mode.starts
    return kept


def _is_close(mode: Mode, lower: Mode) -> bool:
    """Whether the two are within a few standard deviations."""
    gap = (lower.point - mode.point)[: len(mode.curvature)]
    return bool(gap @ mode.curvature @ gap < 4 + len(gap) + 3 * max(mode.height - lower.height, 0))


def _is_same_hill(mode: Mode, lower: Mode) -> bool:
    """Whether the two are close, or have no valley between them."""
    if _is_close(mode, lower):
        return True
    gap = lower.point - mode.point
    return all(mode.climber.height(mode.point + share * gap) > lower.height - 0.5 for share in _BETWEEN)
