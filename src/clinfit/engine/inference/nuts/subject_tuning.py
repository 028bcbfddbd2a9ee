"""What warm-up learns about each subject: where to propose its individual values, and how many moves it needs."""

import numpy as np

from clinfit.engine.density.subjects import ModeSearch
from clinfit.engine.inference.nuts.chains import Start
from clinfit.engine.inference.nuts.mixtures import COMPONENTS, Mixtures
from clinfit.engine.inference.nuts.subject_moves import FOLLOWING

_KNOWN_MODES = 2
_FIRST_WEIGHTS = (0.04, 0.6)  # of the population and of Laplace's approximation
_POOLED_WEIGHTS = (0.1, 0.8)  # where the population may be far from all that was learned
_SUBJECTS_A_POOLED_DRAW, _FEWEST_POOLED = 6, 12

_HARD_AGE = 3.0  # a subject whose mean age passes this gets a mixture of its own
_MOVES_AN_AGE = 2.5  # in a sweep
_HEATED_AGE_SHARE = 0.25  # the ages under heat tell of what the chains have yet to meet
_COMMON_AGE = 6.0  # if most subjects pass it, the population has strayed, which their moves do not mend
_MOST_AGEING = 2.0  # from one plan to the next, since the mixture has just learned where the subject stuck
_MOST_PLANNED = 40
_WALK_SHARES = (0.05, 0.25)  # for an easy subject and for a hard one
_SUBJECTS_AT_ONCE = 16  # whose draws stay in the cache
_MOST_DRAWS = 2500  # to fit to


class SubjectTuning:
    """`for_moves` and `for_pooling` hold arguments of the subjects' kernel, which all chains share.

    Draws are by chain, draw, field and lane. The fields are the individual values less `origins`, which saves their
    digits in single precision, and then the kernel's two for tuning.
    """

    def __init__(self, search: ModeSearch, start: Start, typical: np.ndarray, calls: int) -> None:
        """A sweep makes so many `calls` of the kernel."""
        entries, lanes = start.modes.shape
        self.origins, self.effort = start.modes + typical, 1.0
        self._width, self._calls = search.subjects.layout.width, calls
        self._mixtures = _at_best_modes(search, start)
        self._history = np.zeros((lanes, entries + 1, 0), dtype=np.float32)
        self._is_hard = np.zeros(lanes, dtype=bool)
        self._ages, self._heated_ages = np.zeros((2, lanes))
        pooled = max(lanes // _SUBJECTS_A_POOLED_DRAW, _FEWEST_POOLED)
        self.for_moves = {"mixtures": self._fields(), "plan": np.repeat([[2.0], [_WALK_SHARES[0]]], lanes, axis=1)}
        self.for_pooling = {
            "mixtures": self._fields(_POOLED_WEIGHTS),
            "plan": np.repeat([[pooled], [0.0]], lanes, axis=1),
        }

    def room_for_draws(self, count: int) -> np.ndarray:
        entries, lanes = self.origins.shape
        return np.zeros((count, entries + 2, lanes), dtype=np.float32)

    def _fields(self, reserved: tuple[float, float] = (0, 0)) -> np.ndarray:
        mixtures, (rows, columns) = self._mixtures, np.tril_indices(len(self.origins))
        weights = (1 - sum(reserved)) * mixtures.weights
        weights[:, :FOLLOWING] += reserved
        learned = np.concatenate(
            [mixtures.centres + self.origins.T[:, None], mixtures.factors[..., rows, columns]], axis=-1
        )
        return np.vstack([weights.T, learned.reshape(len(learned), -1).T]).ravel()

    def learn(self, draws: np.ndarray, is_heated: bool) -> None:
        """Components are fitted to all the draws so far, heated or not, so that they keep covering the tails."""
        latest = np.ascontiguousarray(draws.reshape(-1, *draws.shape[2:]).T)
        latest, ages = latest[:, :-1], latest[:, -1].mean(axis=-1)
        self._history = np.concatenate([self._history, latest], axis=-1)
        if self._history.shape[-1] > _MOST_DRAWS:
            self._history = self._history[..., ::2]
        self._is_hard |= ages > _HARD_AGE
        for some in _batches(ages > _HARD_AGE):
            self._mixtures[some] = self._mixtures[some].fitted(*_with_given(self._history[some]), kept=_KNOWN_MODES)
        for some in [] if is_heated else _batches(self._is_hard):
            self._mixtures[some] = self._mixtures[some].weighted(*_with_given(latest[some]))
        self.for_moves["mixtures"][:] = self._fields()
        self.for_pooling["mixtures"][:] = self._fields(_POOLED_WEIGHTS)
        if is_heated:
            self._ages = self._heated_ages = ages
        most = _MOST_AGEING * np.maximum(self._ages, _HARD_AGE)
        self._ages = np.clip(ages, _HEATED_AGE_SHARE * self._heated_ages, most)
        self._plan(self._ages)

    def _plan(self, ages: np.ndarray) -> None:
        """An independence sampler's autocorrelation time grows with its mean age, so that sets the number of moves."""
        ages = ages / max(np.median(ages) / _COMMON_AGE, 1)
        moves = np.clip(np.round(self.effort * _MOVES_AN_AGE * ages / self._calls), 1, _MOST_PLANNED)
        blocks = np.pad(moves, (0, -len(moves) % self._width)).reshape(-1, self._width)
        plan = self.for_moves["plan"]
        plan[0] = blocks.max(axis=1).repeat(self._width)[: len(moves)]  # a lane that rests saves nothing
        plan[1] = np.where(self._is_hard, _WALK_SHARES[1], _WALK_SHARES[0])


def _at_best_modes(search: ModeSearch, start: Start) -> Mixtures:
    """Laplace's approximations at each subject's two best modes, and then ever wider copies of the first."""
    subjects, point, origins, found = search.subjects, start.point, start.modes, start.rivals
    assert found is not None
    prior_precision, centres, scales = subjects.precision(subjects.layout.local_slots, point), [], []
    for modes in (found.best, found.runners_up):
        search.start[:] = modes
        search.run(point, np.inf)
        information = np.moveaxis(search.reference[search.coordinates.information_fields], -1, 0)
        is_known = np.isfinite(information).all(axis=(1, 2), keepdims=True)
        centres.append((modes - origins).T)
        scales.append(np.linalg.inv(np.where(is_known, information, 0) + prior_precision))
    learned = COMPONENTS - FOLLOWING
    for widening in np.geomspace(0.8, 2.5, learned - _KNOWN_MODES):
        centres.append(centres[0])
        scales.append(widening * scales[0])
    weights = np.tile([*_FIRST_WEIGHTS, *np.full(learned, (1 - sum(_FIRST_WEIGHTS)) / learned)], (origins.shape[1], 1))
    return Mixtures(weights, np.stack(centres, axis=1), np.stack(scales, axis=1))


def _batches(is_chosen: np.ndarray) -> list[np.ndarray]:
    lanes = np.flatnonzero(is_chosen)
    return [lanes[first : first + _SUBJECTS_AT_ONCE] for first in range(0, len(lanes), _SUBJECTS_AT_ONCE)]


def _with_given(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The population's component is there to find what is new, so it gets no share in what is known."""
    return draws[:, :-1], np.stack([np.full_like(draws[:, -1], -np.inf), draws[:, -1]], axis=1)
