"""Mixtures of Student t distributions, fitted to draws in order to propose more like them. Many are fitted at once."""

from dataclasses import dataclass

import numpy as np

COMPONENTS = 8
FREEDOM = 6

_LEAST_SHARE = 0.03
_LEAST_REST = 1e-6  # of a draw's density, which single precision can tell from none
_LEAST_EIGENVALUE = 1e-7  # of a component's correlations
_EM_STEPS = 3
_EXCURSION = 3  # draws in a row


@dataclass(frozen=True)
class Mixtures:
    """Arrays by mixture and component. Draws are by mixture, entry and draw.

    A mixture may begin with components that are not fitted. They have weights, but no centres or scales here, so their
    log densities are `given` with the draws, by mixture, component and draw.
    """

    weights: np.ndarray
    centres: np.ndarray
    scales: np.ndarray

    def __getitem__(self, some: np.ndarray) -> "Mixtures":
        return Mixtures(self.weights[some], self.centres[some], self.scales[some])

    def __setitem__(self, some: np.ndarray, other: "Mixtures") -> None:
        self.weights[some], self.centres[some], self.scales[some] = other.weights, other.centres, other.scales

    @property
    def factors(self) -> np.ndarray:
        """Cholesky's, of the inverses of the scale matrices."""
        return np.linalg.cholesky(np.linalg.inv(self.scales))

    def fitted(self, draws: np.ndarray, given: np.ndarray, kept: int) -> "Mixtures":
        """Move the least useful component, unless one of the first `kept`, to where the draws are worst covered. Then
        take a few steps of EM."""
        _, shares, log_densities = self._shares(draws, given)
        windows = np.lib.stride_tricks.sliding_window_view(log_densities, _EXCURSION, axis=-1)
        each, worst = np.arange(len(draws)), windows.max(axis=-1).argmin(axis=-1) + _EXCURSION // 2
        shares = shares[:, given.shape[1] :]
        rest = np.maximum(1 - shares[:, kept:], _LEAST_REST)
        losses = np.log(rest.mean(axis=-1)) - np.log(rest).mean(axis=-1)  # in log density, without each component
        spare = kept + losses.argmin(axis=1)
        found = seeded = self[each]
        seeded.scales[each, spare] = self.scales[each, shares[each, :, worst].argmax(axis=1)]
        seeded.centres[each, spare] = draws[each, :, worst]
        for _ in range(_EM_STEPS):
            found = found._em_step(draws, given, seeded)
        return found

    def weighted(self, draws: np.ndarray, given: np.ndarray) -> "Mixtures":
        """The same components, with weights that suit these draws."""
        first, weights = self._shares(draws, given)[1], self.weights
        for _ in range(_EM_STEPS):
            shares = first * (weights / self.weights)[..., None].astype(draws.dtype)
            weights = _weights(shares / shares.sum(axis=1, keepdims=True))
        return Mixtures(weights, self.centres, self.scales)

    def _shares(self, draws: np.ndarray, given: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The draws' gaps from each centre, each component's share in them, and their log density."""
        factors = self.factors.astype(draws.dtype)
        gaps = draws[:, None] - self.centres[..., None].astype(draws.dtype)
        standard = factors.swapaxes(2, 3) @ gaps
        falls = (FREEDOM + draws.shape[1]) / 2 * np.log(1 + np.einsum("mkin,mkin->mkn", standard, standard) / FREEDOM)
        logs = np.concatenate(
            [given, np.log(factors.diagonal(axis1=2, axis2=3)).sum(axis=2)[..., None] - falls], axis=1
        )
        logs += np.log(self.weights)[..., None].astype(draws.dtype)
        tops = logs.max(axis=1, keepdims=True)
        shares = np.exp(np.maximum(logs - tops, -30))  # smaller ones would be subnormal in products, which is slow
        totals = shares.sum(axis=1, keepdims=True)
        return gaps, shares / totals, (tops + np.log(totals))[:, 0]

    def _em_step(self, draws: np.ndarray, given: np.ndarray, before: "Mixtures") -> "Mixtures":
        """A component with few draws stays as it was `before`.

        Moments are matched, and not the t's likelihood, since too narrow a proposal costs far more than too wide a one.
        """
        gaps, all_shares, _ = self._shares(draws, given)
        shares = all_shares[:, given.shape[1] :]
        size, weighted = draws.shape[1], gaps * shares[:, :, None]
        old_count, old_gaps = 2 * size + 4, before.centres - self.centres
        counts = shares.sum(axis=-1, dtype=float, keepdims=True) + old_count
        moves = (weighted.sum(axis=-1) + old_count * old_gaps) / counts
        squares = weighted @ gaps.swapaxes(2, 3) + old_count * (before.scales + _outer(old_gaps))
        squares += 1e-5 * squares * np.eye(size)  # the draws may be in single precision
        scales = (squares + squares.swapaxes(2, 3)) / (2 * counts[..., None]) - _outer(moves)
        is_sound = _is_positive_definite(scales)[..., None]  # a wild draw can cost it all its digits
        centres = np.where(is_sound, self.centres + moves, self.centres)
        return Mixtures(_weights(all_shares), centres, np.where(is_sound[..., None], scales, self.scales))


@np.errstate(all="ignore")
def _is_positive_definite(matrices: np.ndarray) -> np.ndarray:
    correlations = matrices / _outer(np.sqrt(matrices.diagonal(axis1=-2, axis2=-1)))
    is_finite = np.isfinite(correlations).all(axis=(-2, -1), keepdims=True)
    return np.linalg.eigvalsh(np.where(is_finite, correlations, 0))[..., 0] > _LEAST_EIGENVALUE


def _weights(shares: np.ndarray) -> np.ndarray:
    raised = np.nan_to_num(shares).mean(axis=-1, dtype=float) + _LEAST_SHARE
    return raised / raised.sum(axis=-1, keepdims=True)


def _outer(vectors: np.ndarray) -> np.ndarray:
    return vectors[..., :, None] * vectors[..., None, :]
