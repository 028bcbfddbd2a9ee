"""Least squares from many starts: the distinct optima of each fit, and the information at the best."""

import math
from dataclasses import dataclass

import numpy as np

from clinfit.errors import ClinfitError
from clinfit.inference.marquardt import FAILED, RUNNING, SETTLED, Rules, climb_all
from clinfit.inference.scoring import Scorer, Scoring
from clinfit.inference.starts import no_start_error, scattered_starts
from clinfit.inference.twins import preferred
from clinfit.messages import progress
from clinfit.parallel import run_all, thread_count

MOST_PARAMETERS = 80
AS_GOOD = 2.0  # in -2 log-likelihood

_TIED = 1e-4  # in -2 log-likelihood
_SAME_WITHIN = 0.01  # squared distance, in standard errors
_ROUGH, _FINE = 1e-7, 1e-15
_STEPS, _FINAL_STEPS = 150, 20_000
_WORK = 3e6  # starts times rows times parameters, which sets the default number of starts
_FEWEST_STARTS, _MOST_STARTS, _MOST_SIMPLEX_STARTS = 5, 801, 15
# The first damping, and whether it follows the information. No one choice is best from a poor start.
_DAMPINGS = ((1e-2, True), (1e-3, False), (1.0, False), (100.0, True))


@dataclass
class Optima:
    """Arrays by fit and start. `points` hold the searched coordinates."""

    points: np.ndarray
    heights: np.ndarray
    status: np.ndarray


@dataclass
class Solutions:
    """Arrays by fit, and then by solution with the reported one first. A fit with fewer solutions has NaN."""

    points: np.ndarray  # all coordinates, a common scale among them
    deviances: np.ndarray  # -2 log-likelihood
    shares: np.ndarray  # of the starts
    # Of the reported solution:
    is_settled: np.ndarray
    squares: np.ndarray  # of the residuals, each in its sd, with a common scale taken as 1
    information: np.ndarray  # over all coordinates
    rule: str  # that chose among ties


def default_starts(scoring: Scoring, simplex: bool) -> int:
    model = scoring.problem.model
    cost = (
        len(scoring.layout.row) * len(scoring.searched) * (20 if model.system else 1) * (25 if scoring.fits > 1 else 1)
    )
    wanted = min(
        _WORK / max(cost, 1), 12 * len(scoring.searched) ** 2, _MOST_SIMPLEX_STARTS if simplex else _MOST_STARTS
    )
    return max(int(wanted), _FEWEST_STARTS) | 1  # the guess, and mirrored pairs


def rules_for(scoring: Scoring, tolerance: float, steps: int, damping: tuple[float, bool] = _DAMPINGS[0]) -> Rules:
    system = scoring.problem.model.system
    noise = 0 if system is None or system.has_closed_form else system.tolerance**2
    is_relative = scoring.scale is not None
    tolerance = max(tolerance, noise) * (1 if is_relative else 100)
    return Rules(scoring.population.is_bounded[scoring.searched], tolerance, is_relative, steps, *damping)


def climb(
    scorer: Scorer, points: np.ndarray, rules: Rules, signals: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    points, best = points.copy(), np.full((len(points), scorer.scoring.fields), -np.inf)
    status = climb_all(scorer.scores, rules, points, best, signals)
    return points, best[:, 0], status


def simplex(scorer: Scorer, points: np.ndarray, signals: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Nelder and Mead's method, begun again until it gains nothing, since a simplex can collapse too soon."""
    from scipy.optimize import minimize

    points, heights, status = points.copy(), np.full(len(points), -np.inf), np.full(len(points), RUNNING)
    size = points.shape[1]

    def loss(point: np.ndarray, fit: int) -> float:
        height = scorer.height(point, fit)
        return math.inf if math.isnan(height) else math.log(1e-300 - height) if scorer.scoring.scale else -height

    for fit in range(len(points)):
        last = loss(points[fit], fit)
        status[fit] = RUNNING if last < math.inf else FAILED
        for _ in range(10):
            if status[fit] != RUNNING or signals[1]:
                break
            corners = points[fit] + 0.3 * np.eye(size + 1, size, -1)
            options = {
                "initial_simplex": corners,
                "xatol": 1e-8,
                "fatol": 1e-10,
                "maxfev": 1000 * size,
                "adaptive": size > 3,
            }
            found = minimize(loss, points[fit], args=(fit,), method="Nelder-Mead", options=options)
            status[fit] = SETTLED if last - found.fun < 1e-8 else RUNNING
            points[fit], last, heights[fit] = found.x, found.fun, scorer.height(found.x, fit)
    return points, heights, status


def search(scoring: Scoring, starts: int | None, use_simplex: bool, seed: int, threads: int | None) -> Optima:
    problem, size = scoring.problem, len(scoring.searched)
    if not 1 <= size <= MOST_PARAMETERS:
        raise ClinfitError(
            f"Least squares takes from 1 to {MOST_PARAMETERS} parameters, and this model has {size}. Use `--method nuts`."
        )
    count = starts or default_starts(scoring, use_simplex)
    natural = scattered_starts(problem, count, np.random.default_rng([seed, 0]), wide=True)
    firsts = scoring.population.inside(natural)[:, scoring.searched]
    signals = np.zeros(2, dtype=np.int64)

    def from_start(scorer: Scorer, number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        points = np.tile(firsts[number], (scoring.fits, 1))
        if use_simplex:
            return simplex(scorer, points, signals)
        if number or scoring.fits > 1:
            return climb(
                scorer,
                points,
                rules_for(scoring, _ROUGH, _STEPS, _DAMPINGS[number // 2 % 2 * (scoring.fits == 1)]),
                signals,
            )
        tries = [
            climb(scorer, points, rules_for(scoring, _ROUGH, _FINAL_STEPS // 10, damping), signals)
            for damping in _DAMPINGS
        ]
        return max(tries, key=lambda found: found[1][0])

    def from_starts(numbers: np.ndarray) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        scorer = Scorer(scoring)
        return [from_start(scorer, number) for number in numbers]

    batches = np.array_split(np.arange(count), min(count, 8 * thread_count(threads)))
    with progress("Searching", len(batches)) as show:
        found = [
            one for batch in run_all(from_starts, batches, threads, show, lambda: signals.fill(1)) for one in batch
        ]
    optima = Optima(*(np.stack(part, axis=1) for part in zip(*found, strict=True)))
    if (optima.status == FAILED).all():
        raise no_start_error(problem)
    return optima


class Sifter:
    """Turns where the starts ended into each fit's distinct solutions. `counts` are the fits' numbers of observations."""

    def __init__(self, scorer: Scorer, counts: np.ndarray, polish: bool) -> None:
        self.scorer, self.scoring, self.counts, self.polish = scorer, scorer.scoring, counts, polish
        self.fits = np.arange(self.scoring.fits)
        observed = self.scoring.problem.observations.by_response
        # Below this the residuals are rounding, and sums of squares no longer rank solutions.
        self.least_squares = counts * (1e-10 * max(np.abs(part.value[part.used]).max() for part in observed)) ** 2

    def _deviances(self, heights: np.ndarray) -> np.ndarray:
        """Up to a constant for each fit."""
        if self.scoring.scale is None:
            return -2 * heights
        return (self.counts * np.log(np.maximum(-2 * heights.T, self.least_squares) + 1e-300)).T

    def _polished(self, points: np.ndarray, status: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if not self.polish:
            return points, status
        steps = _FINAL_STEPS if self.scoring.fits == 1 else 4 * _STEPS
        return climb(
            self.scorer, points, rules_for(self.scoring, _FINE, steps, (1e-10, True)), np.zeros(2, dtype=np.int64)
        )[::2]

    def information(self, fields: np.ndarray) -> np.ndarray:
        size = len(self.scoring.searched)
        matrix = np.zeros((len(fields), size, size))
        rows, columns = np.tril_indices(size)
        matrix[:, rows, columns] = matrix[:, columns, rows] = fields[:, 1 + size : self.scoring.fields]
        if self.scoring.scale is not None:
            matrix *= (self.counts / np.maximum(-2 * fields[:, 0], 1e-300))[:, None, None]
        return matrix

    def solutions(self, optima: Optima) -> Solutions:
        deviances = self._deviances(optima.heights)
        is_open = (deviances <= deviances.min(axis=1, keepdims=True) + AS_GOOD + 0.1) & (optima.status != FAILED)
        found: list[tuple[np.ndarray, ...]] = []
        while (is_open.any() or not found) and len(found) < 30:
            leader = np.where(is_open, -optima.heights, np.inf).argmin(axis=1)
            rough = np.where(is_open.any(axis=1)[:, None], optima.points[self.fits, leader], np.nan)
            point, status = self._polished(rough, optima.status[self.fits, leader])
            fields = self.scorer.at(point)
            information = self.information(fields)
            members = is_open & (
                _is_near(optima.points, point, information) | _is_near(optima.points, rough, information)
            )
            members[self.fits, leader] = is_open[self.fits, leader]
            is_open &= ~members
            shares = members.mean(axis=1)
            for earlier, _, earlier_shares, _ in found:  # polishing may have led to one already known
                is_same = _is_near(earlier[:, None], point, information)[:, 0] & (shares > 0)
                earlier_shares += shares * is_same
                shares *= ~is_same
            found.append((point, fields, shares, status))
        return self._ranked(*(np.stack(part, axis=1) for part in zip(*found, strict=True)))

    def complete(self, points: np.ndarray, heights: np.ndarray) -> np.ndarray:
        """All coordinates, with a common scale at its most likely value."""
        scoring, free = self.scoring, self.scoring.problem.model.free
        complete = np.zeros((*points.shape[:-1], len(free)))
        complete[..., scoring.searched] = points
        if scoring.scale is not None:
            scale = np.sqrt(np.maximum(-2 * heights.T / self.counts, 1e-300)).T
            unit = scoring.population.natural(np.zeros(len(free)))[free.index(scoring.scale)]
            complete[..., free.index(scoring.scale)] = np.log(scale / unit)
        return complete

    def _ranked(self, points: np.ndarray, fields: np.ndarray, shares: np.ndarray, status: np.ndarray) -> Solutions:
        scoring, heights = self.scoring, fields[..., 0]
        deviances = np.where(shares > 0, self._deviances(heights), np.inf)
        with np.errstate(invalid="ignore"):
            excess = deviances - deviances.min(axis=1, keepdims=True)
        points = self.complete(points, heights)
        tied = np.where((excess <= _TIED)[..., None], scoring.population.natural(points), np.nan)
        first, rule = preferred(scoring.problem.model, tied)
        is_listed = (excess <= AS_GOOD) & (status == SETTLED)
        is_listed[self.fits, first] = np.isfinite(excess[self.fits, first])
        keys = np.where(is_listed, excess, np.inf)
        keys[self.fits, first] = -1
        order = (self.fits[:, None], np.argsort(keys, axis=1, kind="stable")[:, : max(is_listed.sum(axis=1).max(), 1)])
        reported = fields[self.fits, first]
        information = np.zeros((len(points), points.shape[-1], points.shape[-1]))
        information[np.ix_(self.fits, scoring.searched, scoring.searched)] = self.information(reported)
        deviances = -2 * heights
        if scoring.scale is not None:
            place = scoring.problem.model.free.index(scoring.scale)
            information[:, place, place] = 2 * self.counts
            per_row = np.log(2 * math.pi * np.maximum(deviances / self.counts[:, None], 1e-300)) + 1
            deviances = self.counts[:, None] * per_row + 2 * fields[..., -1]
        points, deviances, shares = (
            np.where(is_listed.T, part.T, np.nan).T[order] for part in (points, deviances, shares)
        )
        is_tied = (excess[0] <= _TIED).sum() > 1
        return Solutions(
            points,
            deviances,
            shares,
            status[self.fits, first] == SETTLED,
            reported[:, -2],
            information,
            rule if is_tied else "",
        )


def _is_near(points: np.ndarray, centre: np.ndarray, information: np.ndarray) -> np.ndarray:
    """By fit and point. Where the data are fitted exactly, standard errors vanish and plain nearness decides."""
    gaps = points - centre[:, None]
    with np.errstate(all="ignore"):
        return (((gaps @ information) * gaps).sum(axis=-1) < _SAME_WITHIN) | (np.abs(gaps).max(axis=-1) < 1e-5)


def refit(scoring: Scoring, point: np.ndarray, weights: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The optimum near `point` once subjects are counted by `weights`; NaN if the search does not settle."""
    scorer, signals = Scorer(scoring, weights), np.zeros(2, dtype=np.int64)
    points, heights, status = climb(
        scorer, point[None, scoring.searched], rules_for(scoring, _ROUGH, 10 * _STEPS), signals
    )
    return np.where(status == SETTLED, Sifter(scorer, counts, polish=False).complete(points, heights), np.nan)
