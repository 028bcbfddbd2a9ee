"""Least squares from many starts, by Levenberg and Marquardt's method or by the simplex."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from clinfit.engine.density.collapse import COLLAPSED, Collapses
from clinfit.engine.inference.least_squares.marquardt import FAILED, RUNNING, SETTLED, Rules, climb_all
from clinfit.engine.inference.least_squares.scoring import Scorer, Scoring
from clinfit.engine.inference.scan.placements import GAIN, Best, Placed, scan
from clinfit.engine.inference.settings import FitSettings
from clinfit.engine.inference.starts import no_start_error, scattered_starts
from clinfit.support.errors import ClinfitError
from clinfit.support.messages import progress
from clinfit.support.parallel import run_all, thread_count

MOST_PARAMETERS = 80
SINGULAR = 1e-13  # an eigenvalue of the information, once that has a unit diagonal

_WORK = 3e6  # starts times rows times parameters, which sets the default number of starts
_FEWEST_STARTS, _MOST_STARTS, _MOST_SIMPLEX_STARTS = 5, 801, 15
_ROUGH, _FINE = 1e-7, 1e-15
_SCOUTING_STEPS, _PATIENT_STEPS, _FINAL_STEPS = 150, 2000, 20_000
_AMONG_MANY_FITS = 0.3  # the share of those steps that each of many fits gets; stragglers have run off to a bound
_SIMPLEX_ROUNDS = 10
_HOLDING_STEPS = 30
_WITNESSES = 2  # a best optimum that fewer starts have reached may not be the last to turn up
_MOST_EXTRA_ROUNDS = 4
_ROUNDING = 1e-10  # of the response; smaller residuals do not rank solutions


class Damping(NamedTuple):
    first: float
    by_information: bool


_USUAL = Damping(1e-2, True)
_DAMPINGS = (_USUAL, Damping(1e-3, False), Damping(1.0, False), Damping(100.0, True))  # none is always the best
_NEAR_OPTIMUM = Damping(1e-10, True)


class Ends(NamedTuple):
    """Where searches ended: arrays by fit, and then by start where there are several."""

    points: np.ndarray  # the searched coordinates
    heights: np.ndarray
    status: np.ndarray


def _climb(
    scorer: Scorer,
    points: np.ndarray,
    tolerance: float,
    steps: int,
    damping: Damping,
    signals: np.ndarray | None = None,
    held: Sequence[int] = (),
) -> Ends:
    scoring, system = scorer.scoring, scorer.scoring.prepared.model.system
    noise = 0 if system is None or system.has_closed_form else system.tolerance**2
    is_relative = scoring.scale is not None
    tolerance = max(tolerance, noise) * (1 if is_relative else 100)
    steps = steps if scoring.fits == 1 else int(_AMONG_MANY_FITS * min(steps, _PATIENT_STEPS))
    is_held = np.zeros(len(scoring.population.is_bounded), dtype=bool)
    is_held[list(held)] = True
    rules = Rules(
        scoring.population.is_bounded[scoring.searched],
        is_held[scoring.searched],
        tolerance,
        is_relative,
        steps,
        *damping,
    )
    points, best = points.copy(), np.full((len(points), scoring.fields), -np.inf)
    status = climb_all(scorer.scores, rules, points, best, np.zeros(2, dtype=np.int64) if signals is None else signals)
    return Ends(points, best[:, 0], status)


def polish(scorer: Scorer, points: np.ndarray) -> Ends:
    return _climb(scorer, points, _FINE, _FINAL_STEPS, _NEAR_OPTIMUM)


def refit(scorer: Scorer, point: np.ndarray) -> Ends:
    """The optimum near `point`, which has all the coordinates, once the scorer counts the subjects anew."""
    return _climb(scorer, point[None, scorer.scoring.searched], _ROUGH, _PATIENT_STEPS, _USUAL)


def _marquardt(scorer: Scorer, points: np.ndarray, number: int, signals: np.ndarray) -> Ends:
    """Marquardt's method from one start. The first, which may be the user's, gets every damping and more steps."""
    if scorer.scoring.fits > 1:
        return _climb(scorer, points, _ROUGH, _SCOUTING_STEPS, _USUAL, signals)
    if number > 0:
        return _climb(scorer, points, _ROUGH, _SCOUTING_STEPS, _DAMPINGS[number // 2 % 2], signals)
    tries = [_climb(scorer, points, _ROUGH, _PATIENT_STEPS, damping, signals) for damping in _DAMPINGS]
    return max(tries, key=lambda ends: ends.heights[0])


def _simplex(scorer: Scorer, points: np.ndarray, number: int, signals: np.ndarray) -> Ends:
    """Nelder and Mead's method, begun again until it gains nothing, since a simplex can collapse too soon."""
    from scipy.optimize import minimize

    points, heights, status = points.copy(), np.full(len(points), -np.inf), np.full(len(points), RUNNING)
    size = points.shape[1]
    options = {"xatol": 1e-8, "fatol": 1e-10, "maxfev": 1000 * size, "adaptive": size > 3}

    def loss(point: np.ndarray, fit: int) -> float:
        height = scorer.height(point, fit)
        return math.inf if math.isnan(height) else math.log(1e-300 - height) if scorer.scoring.scale else -height

    for fit in range(len(points)):
        last = loss(points[fit], fit)
        status[fit] = RUNNING if last < math.inf else FAILED
        for _ in range(_SIMPLEX_ROUNDS):
            if status[fit] != RUNNING or signals[1]:
                break
            corners = {"initial_simplex": points[fit] + 0.3 * np.eye(size + 1, size, -1)}
            found = minimize(loss, points[fit], args=(fit,), method="Nelder-Mead", options=options | corners)
            status[fit] = SETTLED if last - found.fun < 1e-8 else RUNNING
            points[fit], last, heights[fit] = found.x, found.fun, scorer.height(found.x, fit)
    return Ends(points, heights, status)


def _default_starts(scoring: Scoring, use_simplex: bool) -> int:
    size = len(scoring.searched)
    cost = len(scoring.layout.row) * size
    cost *= 20 if scoring.prepared.model.system else 1
    cost *= 25 if scoring.fits > 1 else 1
    wanted = min(_WORK / cost, 12 * size**2, _MOST_SIMPLEX_STARTS if use_simplex else _MOST_STARTS)
    return max(int(wanted), _FEWEST_STARTS) | 1  # the guess, and mirrored pairs


def check_size(count: int) -> None:
    if not 1 <= count <= MOST_PARAMETERS:
        raise ClinfitError(
            f"Least squares takes a curve with 1 to {MOST_PARAMETERS} free parameters, and this one has {count}."
        )


def excess(scoring: Scoring, heights: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Each -2 log-likelihood above its fit's best. `counts` are the fits' numbers of observations."""
    deviances = _deviances(scoring, heights, counts)
    return deviances - deviances.min(axis=1, keepdims=True)


def _deviances(scoring: Scoring, heights: np.ndarray, counts: np.ndarray) -> np.ndarray:
    if scoring.scale is None:
        return -2 * heights
    largest = max(np.abs(part.value[part.used]).max() for part in scoring.prepared.observations.by_response)
    least = counts[:, None] * (_ROUNDING * largest) ** 2
    return counts[:, None] * np.log(np.maximum(-2 * heights, least) + 1e-300)


def search(scoring: Scoring, counts: np.ndarray, settings: FitSettings, use_simplex: bool) -> Ends:
    """Scatter starts, go on while a fit's best optimum is a rare find, and then scan the locations and periods."""
    searcher = _Searcher(scoring, counts, settings, use_simplex)
    count = settings.starts or _default_starts(scoring, use_simplex)
    searcher.scatter(count, np.ones(scoring.fits, dtype=bool))
    for _ in range(0 if settings.starts else _MOST_EXTRA_ROUNDS):
        if (is_rare := searcher.witnesses() < _WITNESSES).any():
            searcher.scatter(count, is_rare)
    if (searcher.ends.status == FAILED).all():
        raise ClinfitError(COLLAPSED) if searcher.has_collapsed else no_start_error(scoring.prepared)
    if count > 1:
        fit_of_row = searcher.fit_of_row()
        scan(scoring.prepared, searcher.best(), searcher.from_placed, searcher.witnesses() < count / 2, fit_of_row)
    return searcher.ends


class _Searcher:
    def __init__(self, scoring: Scoring, counts: np.ndarray, settings: FitSettings, use_simplex: bool) -> None:
        self.scoring, self.counts, self.threads, self.use_simplex = scoring, counts, settings.threads, use_simplex
        self.rng, self.signals = np.random.default_rng([settings.seed, 0]), np.zeros(2, dtype=np.int64)
        self.collapses, self.has_collapsed = Collapses(scoring.prepared), False
        shape = (scoring.fits, 0)
        self.ends = Ends(np.zeros((*shape, len(scoring.searched))), np.zeros(shape), np.zeros(shape, dtype=np.int64))

    def scatter(self, count: int, is_wanted: np.ndarray) -> None:
        scoring, method = self.scoring, _simplex if self.use_simplex else _marquardt
        skipped = 1 if self.ends.heights.size else 0  # the guess is tried only once
        natural = scattered_starts(scoring.prepared, count, self.rng, wide=True)
        firsts = scoring.population.inside(natural)[:, scoring.searched]

        def from_start(scorer: Scorer, number: int) -> Ends:
            return method(scorer, np.where(is_wanted[:, None], firsts[number], np.nan), number, self.signals)

        self._run(from_start, range(skipped, count))

    def from_placed(self, placed: Placed) -> Best:
        firsts = self.scoring.population.unconstrained(placed.values)[..., self.scoring.searched]

        def from_start(scorer: Scorer, number: int) -> Ends:
            points = _climb(scorer, firsts[number], _ROUGH, _HOLDING_STEPS, _USUAL, self.signals, placed.held).points
            return _climb(scorer, points, _ROUGH, _SCOUTING_STEPS, _USUAL, self.signals)

        if len(firsts):
            self._run(from_start, range(len(firsts)))
        return self.best()

    def _run(self, from_start: Callable[[Scorer, int], Ends], numbers: range) -> None:
        def from_batch(batch: np.ndarray) -> list[Ends]:
            scorer = Scorer(self.scoring)
            return [from_start(scorer, number) for number in batch]

        batches = np.array_split(numbers, min(len(numbers), 8 * thread_count(self.threads)))
        with progress("Searching", len(batches)) as show:
            by_batch = run_all(from_batch, batches, self.threads, show, lambda: self.signals.fill(1))
        by_field = zip(*(ends for batch in by_batch for ends in batch), strict=True)
        new = (np.stack(part, axis=1) for part in by_field)
        sound = self._without_collapses(Ends(*new))
        self.ends = Ends(*(np.concatenate(pair, axis=1) for pair in zip(self.ends, sound, strict=True)))

    def _without_collapses(self, ends: Ends) -> Ends:
        """The ends, with those marked as failed that have shrunk a mixture's component onto a few values."""
        scoring = self.scoring
        if self.collapses.are_possible:
            values, fit_of_row = scoring.population.natural(ends.points), self.fit_of_row()
            for fit, (own, status) in enumerate(zip(values, ends.status, strict=True)):
                is_lost = self.collapses.at(own, rows=fit_of_row == fit) & (status != FAILED)
                ends.heights[fit, is_lost], status[is_lost] = -np.inf, FAILED
                self.has_collapsed |= bool(is_lost.any())
        return ends

    def fit_of_row(self) -> np.ndarray:
        layout = self.scoring.layout
        return self.scoring.fit_of_lane[layout.lane_of_subject][layout.subject_of_row]

    def witnesses(self) -> np.ndarray:
        """How many starts have reached each fit's best height."""
        return (excess(self.scoring, self.ends.heights, self.counts) < 2 * GAIN).sum(axis=1)

    def best(self) -> Best:
        scoring, leaders = self.scoring, (np.arange(self.scoring.fits), self.ends.heights.argmax(axis=1))
        heights = self.ends.heights[leaders]
        points = scoring.all_coordinates(self.ends.points[leaders], heights, self.counts)
        return Best(scoring.population.natural(points), -_deviances(scoring, heights[:, None], self.counts)[:, 0] / 2)
