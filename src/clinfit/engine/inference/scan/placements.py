"""Starts that move one location or period across its range, and leave the rest of the best fit as it is."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.inference.scan.axes import SINCE_DOSE, Axes
from clinfit.engine.inference.scan.landmarks import DISTANCE, Cycle, Landmark, Location, Unknown, landmarks_of
from clinfit.engine.inference.scan.periodogram import peaks, periodogram
from clinfit.engine.model.model import at_parameters
from clinfit.graph import Node, evaluate

GAIN = 0.01  # in log-likelihood; a smaller one is the same mode again

_WORK = 3e6  # placements times rows times parameters
_FEWEST, _MOST = 10, 40  # placements of a location
_FOR_BROAD = 5
_MOST_ROUNDS = 6
_NEIGHBOURS = (-5, -2, -1, 1, 2, 5)  # in gaps between the axis's values
_PHASES = 4
_MAGNITUDES = np.logspace(-15, 15, 61)
_CANDIDATES = np.concatenate([[1e-300], _MAGNITUDES, [np.nan, -1e-300], -_MAGNITUDES])  # a positive root comes first
_SUBDIVISIONS, _REFINEMENTS = 16, 8


class Placed(NamedTuple):
    values: np.ndarray  # by start, fit and parameter; NaN where a fit has no such start
    held: list[int]  # the parameters that stay put until the others have adjusted


class Best(NamedTuple):
    values: np.ndarray  # by fit and parameter
    log_likelihoods: np.ndarray  # up to a constant of each fit


def scan(
    prepared: PreparedModel,
    best: Best,
    climb: Callable[[Placed], Best],
    is_in_doubt: np.ndarray,
    fit_of_row: np.ndarray | None = None,
) -> None:
    """Place each landmark in turn until none improves any fit. `climb` searches, and returns the best so far.

    A landmark whose modes are broad is placed only in the fits that are in doubt.
    """
    landmarks = landmarks_of(prepared.model)
    if not landmarks:
        return
    placer = _Placer(prepared, np.zeros(len(prepared.model.table), dtype=int) if fit_of_row is None else fit_of_row)
    turns_left = np.where(np.isfinite(best.log_likelihoods), len(landmarks), 0)
    for landmark in landmarks * _MOST_ROUNDS:
        fits = np.flatnonzero((turns_left > 0) & (is_in_doubt | landmark.is_narrow))
        turns_left -= 1
        if len(fits):
            before, best = best, climb(placer.place(landmark, best.values, fits))
            turns_left[best.log_likelihoods > before.log_likelihoods + GAIN] = len(landmarks)


class _Placer:
    def __init__(self, prepared: PreparedModel, fit_of_row: np.ndarray) -> None:
        self.prepared, self.model, self.axes = prepared, prepared.model, Axes(prepared.model)
        self.fit_of_row, used = fit_of_row, np.flatnonzero(prepared.observations.used)
        by_fit = used[np.argsort(fit_of_row[used], kind="stable")]
        self.rows = np.split(by_fit, np.searchsorted(fit_of_row[by_fit], np.arange(1, fit_of_row.max() + 1)))
        cost = len(used) * len(self.model.free)
        cost *= 100 if self.model.groupings else 20 if self.model.system or len(self.rows) > 1 else 1
        self.breadth = int(np.clip(_WORK / cost, _FEWEST, _MOST))

    def place(self, landmark: Landmark, best: np.ndarray, fits: np.ndarray) -> Placed:
        fresh = best.copy()
        companions = list(landmark.companions)
        fresh[:, companions] = self.prepared.guessed_values[companions]
        if isinstance(landmark, Location):
            placed, held = self._locations(landmark, best, fresh, fits), [landmark.width]
        else:
            placed, held = self._cycles(landmark, best, fresh, fits), []
        held += [one.position if isinstance(one, Location) else one.frequency for one in landmarks_of(self.model)]
        placed = placed[np.isfinite(placed).all(axis=-1).any(axis=-1)]
        values = np.full((len(placed), *best.shape), np.nan)
        values[:, fits] = placed
        return Placed(values, [place for unknown in held if unknown for place in unknown.places])

    def _locations(self, location: Location, best: np.ndarray, fresh: np.ndarray, fits: np.ndarray) -> np.ndarray:
        """Across the whole range with a fresh amplitude and width; and in the gaps beside the present position."""
        axis = self.axes.by_row(location.axis, fresh[self.fit_of_row])
        is_delay = location.axis is SINCE_DOSE
        count = self.breadth if location.is_narrow and not is_delay else _FOR_BROAD
        now = at_parameters([location.position.node], self.model, best)[:, 0]
        residuals = None if location.width is None else self._residuals(best)
        shares, across, widths, beside = (np.arange(count) + 0.5) / count, [], [], []
        for fit in fits:
            rows = self.rows[fit][np.isfinite(axis[self.rows[fit]])]
            points = np.unique(np.append(axis[rows], 0) if is_delay else axis[rows])
            middles = (points[1:] + points[:-1]) / 2
            positions = np.unique(np.quantile(middles, shares, method="nearest")) if len(middles) else middles
            spacings = np.gradient(positions) if len(positions) > 1 else np.diff(points)[:1]
            if residuals is not None and len(points) > 1:  # a spike may be too narrow to show through a wide start
                spikes = axis[rows[np.argsort(-np.abs(residuals[rows]))[: count // 8]]]
                positions = np.append(positions, spikes)
                spacings = np.append(spacings, np.gradient(points)[np.searchsorted(points, spikes)])
            near = np.searchsorted(points, now[fit]) - 1 + np.array(_NEIGHBOURS)
            is_new = (near >= 0) & (near < len(middles)) & (len(middles) > count)
            across.append(positions)
            widths.append(spacings)
            beside.append(middles[near[is_new]] if location.is_narrow and location.width is None else np.zeros(0))
        starts = self._solved(location.position, fresh[fits], _padded(across))
        if location.width is not None:
            starts = self._solved(location.width, starts, np.ones(1), is_size=True, distance=_padded(widths))
        return np.concatenate([starts, self._solved(location.position, best[fits], _padded(beside))])

    def _cycles(self, cycle: Cycle, best: np.ndarray, fresh: np.ndarray, fits: np.ndarray) -> np.ndarray:
        """Each likely frequency at each of a few phases; and the present cycle, written without an alias."""
        starts, plain = fresh[None, fits], best[None, fits]
        if cycle.frequency is not None:
            axis, residuals = self.axes.by_row(cycle.axis), self._residuals(best)
            likely = [self._frequencies(cycle, axis, residuals, self.rows[fit]) for fit in fits]
            now = np.abs(at_parameters([cycle.frequency.node], self.model, best[fits]).T)
            folded = cycle.highest_frequency - np.abs(now % (2 * cycle.highest_frequency) - cycle.highest_frequency)
            starts = self._solved(cycle.frequency, fresh[fits], np.vstack([_padded(likely), folded]), is_size=True)
        if cycle.phase is None:
            return starts
        turns = 2 * math.pi * (np.arange(_PHASES) + 0.5) / _PHASES
        phased = [self._solved(cycle.phase, starts, np.array(turn), is_size=True) for turn in turns]
        now = np.abs(at_parameters([cycle.phase.node], self.model, best[fits]).T)
        now *= np.sign(best[fits, cycle.phase.places[0]])
        return np.concatenate([*phased, self._solved(cycle.phase, plain, now % (2 * math.pi), is_size=True)])

    def _frequencies(self, cycle: Cycle, axis: np.ndarray, residuals: np.ndarray, rows: np.ndarray) -> np.ndarray:
        rows = rows[np.isfinite(axis[rows])]
        if len(points := np.unique(axis[rows])) < 3:
            return np.zeros(0)
        subject = self.prepared.layout.subject_of_row[rows] if self.model.groupings else np.zeros(len(rows))
        frequencies, powers = periodogram(axis[rows], residuals[rows], subject, self.axes.highest_frequency(points))
        low, high = self._prior_band(cycle)
        likely = [math.pi / np.ptp(points)]  # half a cycle, which makes no peak
        for power in powers:
            found = peaks(frequencies, power)
            likely += [*found[: self.breadth // 4], *found[(found > low) & (found < high)][:2]]
            likely += [*found[:1] / 2]  # for a sine that is squared
        return np.unique(likely)

    def _prior_band(self, cycle: Cycle) -> tuple[float, float]:
        """The frequencies that the user's prior allows."""
        assert cycle.frequency is not None
        place = cycle.frequency.places[0]
        if (draws := self.prepared.guesses[self.model.free[place]].prior_draws) is None:
            return 0, math.inf
        values = np.tile(self.prepared.guessed_values, (len(draws), 1))
        values[:, place] = draws
        frequencies = np.abs(at_parameters([cycle.frequency.node], self.model, values))
        return frequencies.min(), frequencies.max()

    def _residuals(self, best: np.ndarray) -> np.ndarray:
        """Each row's difference from its fit's typical curve, in the spread of its response's differences."""
        model, residuals = self.model, np.zeros(len(self.model.table))
        if model.system is None:
            curves = np.array([self.axes.by_row(r.curve, best[self.fit_of_row]) for r in model.responses])
        else:
            curves = np.zeros((len(model.responses), len(model.table)))
            for rows, values in zip(self.rows, best, strict=True):
                curves[:, rows] = self.prepared.curves.at(values)[:, rows]
        for response, observed, curve in zip(
            model.responses, self.prepared.observations.by_response, curves, strict=True
        ):
            rows = observed.used & (np.abs(curve) < 1e100) & (response.follow_up is None)
            gaps = observed.measured[rows] - curve[rows]
            residuals[rows] = gaps / (gaps.std() or 1) if rows.any() else 0
        return residuals

    def _solved(
        self,
        unknown: Unknown,
        values: np.ndarray,
        targets: np.ndarray,
        is_size: bool = False,
        distance: np.ndarray | None = None,
    ) -> np.ndarray:
        """The values, with the unknown's parameter moved to give each target, or NaN if nothing gives it."""
        places = {parameter.symbol: place for place, parameter in enumerate(self.model.free)}
        shape = np.broadcast_shapes(values.shape[:-1], targets.shape)

        def excess(trials: np.ndarray) -> np.ndarray:
            def value_of(leaf: Node) -> np.ndarray:
                if leaf is DISTANCE and distance is not None:
                    return distance[..., None]
                return trials if places[leaf] == unknown.places[0] else values[..., places[leaf], None]

            [reached] = evaluate([unknown.node], value_of)
            return np.broadcast_to((np.abs(reached) if is_size else reached) - targets[..., None], trials.shape)

        solved = np.broadcast_to(values, (*shape, values.shape[-1])).copy()
        solved[..., unknown.places] = _first_root(excess, shape)[..., None]
        return solved


def _first_root(excess: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Solve many equations at once. `excess` takes trials along a last axis."""
    trials = np.broadcast_to(_CANDIDATES, (*shape, len(_CANDIDATES)))
    for _ in range(_REFINEMENTS):
        with np.errstate(invalid="ignore"):
            signs = np.sign(excess(trials))
        crosses = signs[..., :-1] * signs[..., 1:] <= 0
        first = crosses.argmax(axis=-1)[..., None]
        low = np.where(crosses.any(axis=-1)[..., None], np.take_along_axis(trials, first, -1), np.nan)
        trials = low + (np.take_along_axis(trials, first + 1, -1) - low) * np.linspace(0, 1, _SUBDIVISIONS + 1)
    return trials[..., _SUBDIVISIONS // 2]


def _padded(by_fit: list[np.ndarray]) -> np.ndarray:
    """The arrays as columns, filled out with NaN."""
    padded = np.full((max(map(len, by_fit)), len(by_fit)), np.nan)
    for fit, values in enumerate(by_fit):
        padded[: len(values), fit] = values
    return padded
