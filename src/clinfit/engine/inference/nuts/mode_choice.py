"""Weighing a posterior's modes, and choosing the one to sample."""

from dataclasses import dataclass, replace

import numpy as np

from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.inference.modes import Mode
from clinfit.engine.inference.twins import PRIORS_CHOOSE, are_twins, choose_twin, slower_share

REPORTED_SHARE = 0.05

_CROSSED = 0.025  # of the draws: enough to move the end of a 95% interval
_STEEP_FALL = 8.0  # in log density at two sds, where a normal's falls by 2
_MOST_HALVINGS = 20


@dataclass
class Modes:
    """A posterior's modes, with the chosen one first."""

    modes: list[Mode]
    twins: list[Mode]  # those that are the same curve as the chosen one
    rule: str  # how it was chosen among them
    slower: float = 0.0  # the share of draws with the slower absorption, where the first two modes were both sampled

    @property
    def shares(self) -> np.ndarray:
        log_masses = np.array([mode.log_mass for mode in self.modes])
        masses = np.exp(log_masses - log_masses.max())
        if self.slower:
            masses[:2] = masses[:2].sum() * np.sort([self.slower, 1 - self.slower])[::-1]
        return masses / masses.sum()

    def best_without_defaults(self) -> Mode:
        """The chosen mode, unless only the default priors keep another from being far higher."""
        population = self.modes[0].climber.marginal.population
        heights = np.array([mode.height - population.prior_weight(mode.point, True) for mode in self.modes])
        heights[0] += 2 * PRIORS_CHOOSE
        return self.modes[heights.argmax()]

    def as_sampled(self, points: np.ndarray, natural: np.ndarray) -> "Modes":
        """The modes as the draws found them. Chains that start at the faster absorption may not stay there."""
        chosen, model = self.modes[0], self.modes[0].climber.marginal.model
        apart, draws = self._outside(points), np.concatenate(natural)
        for twin in self.twins:
            if (slower := slower_share(model, chosen.values, twin.values, draws)) >= _CROSSED:
                pair = [twin, chosen] if slower > 0.5 else [chosen, twin]
                others = [mode for mode in apart.modes if mode not in pair]
                return Modes([*pair, *others], [pair[1], *(x for x in others if x in self.twins)], self.rule, slower)
        return apart

    def _outside(self, draws: np.ndarray) -> "Modes":
        """These modes without any other that the draws cover, which was only a bump on the sampled one."""
        count = draws.shape[-1]
        draws = draws.reshape(-1, max(count, 1))
        if len(self.modes) == 1 or len(draws) <= count:
            return self
        precision = np.linalg.pinv(np.atleast_2d(np.cov(draws.T)))

        def distances(points: np.ndarray) -> np.ndarray:
            gaps = points - draws.mean(axis=0)
            return ((gaps @ precision) * gaps).sum(axis=-1)

        reach = np.quantile(distances(draws), 0.99)
        kept = [mode for mode in self.modes[1:] if distances(mode.point[:count]) > reach]
        return Modes([self.modes[0], *kept], [mode for mode in self.twins if mode in kept], self.rule)


def _with_measured_widths(mode: Mode) -> Mode:
    """The mode, narrowed along each axis where the density falls far faster than its curvature says.

    On a bent ridge the curvature all but vanishes, and Laplace's method would give a poor fit nearly all the mass.
    """
    curvatures, axes = np.linalg.eigh(mode.curvature)
    curvatures, added = np.abs(curvatures), np.zeros(len(axes))
    for number, axis in enumerate(axes.T):
        for _ in range(_MOST_HALVINGS):
            two_sds = 2 * axis / np.sqrt(curvatures[number] + added[number])
            if any(mode.height - mode.climber.height(mode.point + side * two_sds) < _STEEP_FALL for side in (1, -1)):
                break
            added[number] += 3 * (curvatures[number] + added[number])
    return replace(mode, curvature=mode.curvature + (axes * added) @ axes.T)


def choose_mode(modes: list[Mode], prepared: PreparedModel) -> Modes:
    """Choose the heaviest, unless another is the same curve and the user's priors do not choose between them."""
    if len(modes) > 1 and not prepared.model.groupings:
        modes = [_with_measured_widths(mode) for mode in modes]
    modes = sorted(modes, key=lambda mode: -mode.log_mass)
    heaviest, population = modes[0], modes[0].climber.marginal.population
    twins = [
        mode
        for mode in modes[1:]
        if population.prior_weight(heaviest.point, False) - population.prior_weight(mode.point, False) < PRIORS_CHOOSE
        and are_twins(prepared, heaviest.values, mode.values)
    ]
    if not twins:
        return Modes(modes, [], "")
    family = [heaviest, *twins]
    without_defaults = np.array([mode.log_mass - population.prior_weight(mode.point, True) for mode in family])
    best, rule = choose_twin(prepared, np.array([mode.values for mode in family]), without_defaults)
    chosen = family.pop(best)
    return Modes([chosen, *(mode for mode in modes if mode is not chosen)], family, rule)
