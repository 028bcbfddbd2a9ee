"""Leaving out one observation, or one whole subject, without fitting again."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from clinfit.engine.density.layout import Layout
from clinfit.engine.density.pointwise import Pointwise
from clinfit.engine.density.subject_kernels import MOST_SAMPLES
from clinfit.population.check.integration import Subjects
from clinfit.population.check.measurements import Measurements, log_jacobians
from clinfit.population.check.psis import FEWEST_DRAWS, leave_out, pareto_limit
from clinfit.population.fitted.curves import Draws, by_cell, chunks, spread_evenly
from clinfit.population.fitted.fitted import Fitted
from clinfit.population.fitted.parts import Cells, Part, parts
from clinfit.support.errors import ClinfitError
from clinfit.support.parallel import run_all

# Among many subjects each moves the population little, so fewer draws and samples give the same precision.
_SUBJECT_WORK = 1_000_000  # draws times rows
_FEWEST_SUBJECT_DRAWS = 1000
_FEWEST_SAMPLES = 12
_MANY_SUBJECTS = 500
_QUICK_DRAWS, _QUICK_SAMPLES = 400, 6  # among so many, tried first

# In a large study, an observation whose likelihood hardly varies over a few of the draws needs no more of them.
_LARGE_STUDY = 10_000_000  # draws times observations
_PILOT_DRAWS = 400
_CALM_VARIANCE = 0.03  # of the log-likelihood, which leaves the elpd of an observation with an error under 0.01
_CALM_SHAPE = 0.5


@dataclass(frozen=True)
class LooSummary:
    elpd: float
    se: float
    p: float
    count: int
    draws: int
    max_pareto_k: float
    pareto_limit: float
    unreliable: int
    refitted: int


@dataclass(frozen=True)
class LeftOut:
    """Leave-one-out by observation or subject. Densities are of the response's column, however it is transformed."""

    elpd: np.ndarray
    p: np.ndarray
    pareto_k: np.ndarray
    draws: int
    is_exact: np.ndarray  # whether a real refit gave the elpd

    @property
    def unreliable(self) -> np.ndarray:
        """The units whose estimate cannot be trusted, the worst first."""
        order = np.argsort(-self.pareto_k, kind="stable")
        return order[~(self.is_exact | (self.pareto_k <= pareto_limit(self.draws)))[order]]

    def take(self, units: np.ndarray) -> "LeftOut":
        return LeftOut(self.elpd[units], self.p[units], self.pareto_k[units], self.draws, self.is_exact[units])

    def summary(self) -> LooSummary:
        totals = float(self.elpd.sum()), standard_error(self.elpd), float(self.p.sum())
        shapes = float(self.pareto_k.max()), pareto_limit(self.draws)
        return LooSummary(*totals, len(self.elpd), self.draws, *shapes, len(self.unreliable), int(self.is_exact.sum()))


def standard_error(terms: np.ndarray) -> float:
    """The standard error of the terms' sum."""
    with np.errstate(invalid="ignore"):
        return float(np.sqrt(len(terms) * terms.var(ddof=1))) if len(terms) > 1 else np.nan


def _draw_count(fitted: Fitted) -> int:
    if (count := len(fitted.flat()[0])) < FEWEST_DRAWS:
        raise ClinfitError(f"Leave-one-out needs at least {FEWEST_DRAWS} draws, and this fit has {count}.")
    return count


def leave_observations_out(fitted: Fitted, data: Measurements, threads: int | None) -> tuple[LeftOut, np.ndarray]:
    """Leave-one-out by observation, and each draw's total log-likelihood."""
    count = _draw_count(fitted)
    found, totals = np.empty((3, len(data.cells))), np.zeros(count)
    is_large = count * len(data.cells) > _LARGE_STUDY and count >= 2 * _PILOT_DRAWS
    for part in parts(fitted.model, count // 2 if is_large else count):  # a large one's are held in single precision
        positions, cells = part.cells(data.cells)
        if len(cells):
            likelihood = ObservationLikelihood(fitted, part, threads)
            found[:, positions], of_part = (_with_a_pilot if is_large else _with_all)(likelihood, cells, count)
            totals += of_part
    elpd = found[0] + log_jacobians(fitted.prepared, data)
    return LeftOut(elpd, found[1], found[2], count, np.zeros(len(elpd), dtype=bool)), totals


class ObservationLikelihood:
    """The log-likelihood of a part's observations, given a draw's parameters and effects."""

    def __init__(self, fitted: Fitted, part: Part, threads: int | None) -> None:
        self.fitted, self.part, self.threads = fitted, part, threads
        likelihood = fitted.prepared.likelihood
        layout = Layout(part.model, {leaf: values[part.rows] for leaf, values in likelihood.known.items()})
        self._pointwise = Pointwise(layout, lambda rows: [term.log_density(rows) for term in likelihood.terms])

    def at(self, cells: Cells, chosen: np.ndarray, dtype: type = float) -> tuple[np.ndarray, np.ndarray]:
        """The values by cell and chosen draw, and each of those draws' total over the whole part."""
        draws = Draws(self.fitted, chosen, np.arange(self.fitted.model.effect_count))
        values: np.ndarray = np.empty((len(cells), len(chosen)), dtype)
        unused = np.random.default_rng(0)

        def fill(some: slice) -> np.ndarray:
            found = self._pointwise.over(*draws.take(self.part, some, unused))
            values[:, some] = cells.pick(found).T
            return found.sum(axis=(1, 2))

        return values, np.concatenate(run_all(fill, chunks(len(chosen), len(self.part.rows)), self.threads))


def _left_out_by_row(values: np.ndarray, rows: np.ndarray, threads: int | None) -> np.ndarray:
    found = run_all(lambda some: leave_out(values[rows[some]]), chunks(len(rows), 4 * values.shape[1]), threads)
    return np.hstack([np.empty((3, 0)), *found])


def _with_all(likelihood: ObservationLikelihood, cells: Cells, count: int) -> tuple[np.ndarray, np.ndarray]:
    values, totals = likelihood.at(cells, np.arange(count))
    return _left_out_by_row(values, np.arange(len(cells)), likelihood.threads), totals


def _with_a_pilot(likelihood: ObservationLikelihood, cells: Cells, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Every draw counts in the totals, but only the observations that a few draws leave in doubt keep them all."""
    found, pilot = np.full((3, len(cells)), np.nan), likelihood.at(cells, spread_evenly(count, _PILOT_DRAWS))[0]
    with np.errstate(invalid="ignore"):
        variances = np.einsum("ij,ij->i", pilot, pilot) / _PILOT_DRAWS - pilot.mean(axis=1) ** 2
    calm = np.flatnonzero(variances < _CALM_VARIANCE)
    found[:, calm] = _left_out_by_row(pilot, calm, likelihood.threads)
    del pilot
    rest = np.flatnonzero(~(found[2] < _CALM_SHAPE))
    values, totals = likelihood.at(Cells(cells.response[rest], cells.row[rest]), np.arange(count), np.float32)
    found[:, rest] = _left_out_by_row(values, np.arange(len(rest)), likelihood.threads)
    return found, totals


def leave_subjects_out(
    fitted: Fitted, data: Measurements, subjects: Subjects, start: np.ndarray, seed: int, threads: int | None
) -> LeftOut:
    """Leave out each subject that has observations, in the order of their codes. `start` is near their modes."""
    jacobians, observed = subject_jacobians(fitted, data, subjects)
    for values in _ever_better_integrals(fitted, subjects, len(observed) >= _MANY_SUBJECTS, start, seed, threads):
        count = len(values)
        elpd, _, pareto_k = by_cell(leave_out, values[:, observed], threads)
        if (pareto_k <= pareto_limit(count)).all():
            break
    # Only the likelihood's reciprocal is estimated without bias, and p would need the likelihood itself.
    return LeftOut(elpd + jacobians, np.full(len(elpd), np.nan), pareto_k, count, np.zeros(len(elpd), dtype=bool))


def _ever_better_integrals(
    fitted: Fitted, subjects: Subjects, are_many: bool, start: np.ndarray, seed: int, threads: int | None
) -> Iterator[np.ndarray]:
    """The log-likelihood by draw and subject, with more work each time, until every subject's estimate is reliable."""

    def integrals(chosen: np.ndarray, samples: int, seed: int) -> np.ndarray:
        parameters, effects = (values[chosen] for values in fitted.flat())
        return subjects.integrated(parameters, effects, start, samples, seed, threads)

    total, affordable = _draw_count(fitted), _SUBJECT_WORK // len(fitted.model.table)
    if are_many and total >= 2 * _QUICK_DRAWS:
        chosen = spread_evenly(total, 2 * _QUICK_DRAWS)
        yield (first := integrals(chosen[::2], _QUICK_SAMPLES, seed))
        # From so few draws, one shape in thousands is often too large by chance.
        yield np.vstack([first, integrals(chosen[1::2], _QUICK_SAMPLES, seed + 1)])
    count = min(total, max(affordable, _FEWEST_SUBJECT_DRAWS))
    samples = int(np.clip(_FEWEST_SAMPLES * affordable // count, _FEWEST_SAMPLES, MOST_SAMPLES))
    yield integrals(spread_evenly(total, count), samples, seed)


def subject_jacobians(fitted: Fitted, data: Measurements, subjects: Subjects) -> tuple[np.ndarray, np.ndarray]:
    """The total log Jacobian of each subject that has observations, and those subjects' codes."""
    observed, owner = np.unique(subjects.layout.subject_of_row[data.cells.row], return_inverse=True)
    return np.bincount(owner, log_jacobians(fitted.prepared, data)), observed
