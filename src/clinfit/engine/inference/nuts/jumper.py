"""Learning where the population should jump to."""

import math

import numpy as np

from clinfit.engine.compiler import Call
from clinfit.engine.density.subject_kernels import NO_WEIGHT
from clinfit.engine.density.subjects import ModeSearch
from clinfit.engine.inference.marginal import Marginal
from clinfit.engine.inference.nuts.chains import Start
from clinfit.engine.inference.nuts.jumps import Jumps, weighted_trials
from clinfit.engine.inference.nuts.mixtures import Mixtures
from clinfit.engine.inference.nuts.ridges import Normal, ridge_normals
from clinfit.support.parallel import run_all

_TOLERANCE = 0.02  # of the search for modes, which only guides the samples
_TRIES = 3
_MOST_COORDINATES = 24  # among more, an independent draw is seldom accepted
_MOST_SUBJECTS = 300  # a jump's work grows with the square of their number
_SPARE_COMPONENTS = 5
_POWER = 0.6  # of the density that proposals are fitted to
_ROUNDS, _TRIALS_A_ROUND = 6, 500
_CHAINS_POINTS = 300
_FINAL_WIDTH = 0.7  # of the fitted scales
_RIDGE_SHARE = 0.04  # of each normal on a ridge


def can_jump(marginal: Marginal) -> bool:
    coordinates, subjects = marginal.coordinates, marginal.layout.lanes.count
    return coordinates.population <= _MOST_COORDINATES and subjects <= _MOST_SUBJECTS and not coordinates.shared


class Jumper:
    """All the chains' jumps, of which there are none until it has learned where to.

    `for_pooling` has the arguments of the subjects' kernel that are tuned for this.
    """

    def __init__(self, marginal: Marginal, start: Start, moves: list[Call], for_pooling: dict[str, np.ndarray]) -> None:
        self.tries, size = 0, marginal.coordinates.population
        self._calls = []
        for call in moves:
            search = ModeSearch(marginal)
            search.start[:] = start.modes
            search.set_tolerance(_TOLERANCE)
            given = {**search.arrays, **for_pooling, "pools": np.ones(1), "random_states": call.arrays["random_states"]}
            self._calls.append((search.call, call.kernel.bind(**given)))
        self._fitted = _even_mixture([(start.point[:size], start.covariance[:size, :size])] * _SPARE_COMPONENTS)
        self._modes, self._ridges = start.population_modes, list[Normal]()
        self._tried = np.zeros((0, size + 1))  # points, each with its log weight under the flattened density

    def jumps(self, chain: int) -> Jumps:
        (search, pool), proposal = self._calls[chain], self._proposal
        arrays = {name: pool.arrays[name] for name in Jumps._fields if name in pool.arrays}
        mixture = proposal.weights[0].copy(), proposal.centres[0].copy(), proposal.factors[0].copy()
        return Jumps(self.tries, *mixture, search.address, search.table, pool.address, pool.table, **arrays)

    def learn(self, points: np.ndarray, rngs: list[np.random.Generator], threads: int | None) -> None:
        """Begin with the ridges between modes, and any points of the chains. Then fit a flattened density by adaptive
        importance sampling, since the chains may have seen little of a ridge, and that while stuck."""

        def trials(chain: int) -> np.ndarray:
            return weighted_trials(self.jumps(chain), math.ceil(_TRIALS_A_ROUND / len(rngs)), _POWER, rngs[chain])

        if not self.tries:
            self._ridges = ridge_normals(self._modes)
            self._fitted = _even_mixture([*self._ridges, *_normals_of(self._fitted)])
        self.tries = max(_TRIES, self.tries + 1)
        points = points[:: max(len(points) // _CHAINS_POINTS, 1)]
        for _ in range(_SPARE_COMPONENTS if len(points) else 0):
            self._fit(points)
        self._fitted.scales[:] /= _POWER
        for _ in range(_ROUNDS):
            self._tried = np.vstack([self._tried, *run_all(trials, range(len(rngs)), threads)])
            self._fit(np.vstack([self._resampled(rngs[0]), points]))
        self._fitted.scales[:] *= _FINAL_WIDTH
        self._fitted.weights[:] = (self._fitted.weights + self._fitted.weights.mean()) / 2

    def _resampled(self, rng: np.random.Generator) -> np.ndarray:
        """No more points than the trials are worth, since a component would shrink onto a few that were repeated."""
        logs = np.nan_to_num(self._tried[:, -1], nan=NO_WEIGHT, posinf=NO_WEIGHT, neginf=NO_WEIGHT)
        top = np.sort(logs)[-round(math.sqrt(len(logs)))]  # so that no few points carry all the weight
        return self._tried[rng.random(len(logs)) < np.exp(np.minimum(logs - top, 0)), :-1]

    def _fit(self, points: np.ndarray) -> None:
        draws = np.ascontiguousarray(points.T)[None]
        self._fitted = self._fitted.fitted(draws, draws[:, :0], kept=1 + len(self._ridges))

    @property
    def _proposal(self) -> Mixtures:
        """The ridges' own normals keep a share, since a fit may wander off a branch that few trials reached."""
        mixture, share = _even_mixture([*self._ridges, *_normals_of(self._fitted)]), _RIDGE_SHARE * len(self._ridges)
        mixture.weights[0] = np.append(np.full(len(self._ridges), _RIDGE_SHARE), (1 - share) * self._fitted.weights[0])
        return mixture


def _normals_of(mixture: Mixtures) -> list[Normal]:
    return list(zip(mixture.centres[0], mixture.scales[0], strict=True))


def _even_mixture(normals: list[Normal]) -> Mixtures:
    centres, scales = (np.array(parts)[None] for parts in zip(*normals, strict=True))
    return Mixtures(np.full((1, len(normals)), 1 / len(normals)), centres, scales)
