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
from clinfit.engine.inference.nuts.ridges import ridge_normals
from clinfit.support.parallel import run_all

_TOLERANCE = 0.02  # of the search for modes, which only guides the samples
_TRIES = 2
_SPARE_COMPONENTS = 5
_POWER = 0.6  # of the density that proposals are fitted to
_ROUNDS, _TRIALS_A_ROUND, _RESAMPLED = 5, 600, 2000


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
        self._proposal = _even_mixture([(start.point[:size], start.covariance[:size, :size])] * _SPARE_COMPONENTS)
        self._modes, self._kept = start.population_modes, 1
        self._tried = np.zeros((0, size + 1))  # points, each with its log weight under the flattened density

    def jumps(self, chain: int) -> Jumps:
        (search, pool), proposal = self._calls[chain], self._proposal
        arrays = {name: pool.arrays[name] for name in Jumps._fields if name in pool.arrays}
        mixture = proposal.weights[0].copy(), proposal.centres[0].copy(), proposal.factors[0].copy()
        return Jumps(self.tries, *mixture, search.address, search.table, pool.address, pool.table, **arrays)

    def learn(self, points: np.ndarray, rngs: list[np.random.Generator], threads: int | None) -> None:
        """Begin with the chains' points and the ridges between modes. Then fit a flattened density by adaptive
        importance sampling, since the chains may have seen little of a ridge, and that while stuck."""

        def trials(chain: int) -> np.ndarray:
            return weighted_trials(self.jumps(chain), math.ceil(_TRIALS_A_ROUND / len(rngs)), _POWER, rngs[chain])

        if not self.tries:
            self._fit(points[:: math.ceil(len(points) / _RESAMPLED)], _SPARE_COMPONENTS)
            ridges, fitted = ridge_normals(self._modes), self._proposal
            self._proposal = _even_mixture([*ridges, *zip(fitted.centres[0], fitted.scales[0], strict=True)])
            self._kept += len(ridges)
        self.tries += _TRIES
        self._proposal.scales[:] /= _POWER
        for _ in range(_ROUNDS):
            self._tried = np.vstack([self._tried, *run_all(trials, range(len(rngs)), threads)])
            logs = np.nan_to_num(self._tried[:, -1], nan=NO_WEIGHT, posinf=NO_WEIGHT, neginf=NO_WEIGHT)
            top = np.sort(logs)[-round(math.sqrt(len(logs)) / 2)]  # so that no few points carry all the weight
            weights = np.exp(np.minimum(logs - top, 0))
            chosen = np.sort(rngs[0].choice(len(logs), _RESAMPLED, p=weights / weights.sum()))
            self._fit(self._tried[chosen, :-1], 1)
        self._proposal.scales[:] *= _POWER
        self._proposal.weights[:] = (self._proposal.weights + self._proposal.weights.mean()) / 2

    def _fit(self, points: np.ndarray, times: int) -> None:
        draws = np.ascontiguousarray(points.T)[None]
        for _ in range(times):
            self._proposal = self._proposal.fitted(draws, draws[:, :0], self._kept)


def _even_mixture(normals: list[tuple[np.ndarray, np.ndarray]]) -> Mixtures:
    centres, scales = (np.array(parts)[None] for parts in zip(*normals, strict=True))
    return Mixtures(np.full((1, len(normals)), 1 / len(normals)), centres, scales)
