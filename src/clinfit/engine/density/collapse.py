"""Whether a component of a mixture has shrunk onto a few values, where the likelihood has no bound, or into another."""

from itertools import pairwise

import numpy as np

from clinfit.engine.density.pointwise import Pointwise
from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.model.families.mixtures import Mixture
from clinfit.graph import symbols_in

COLLAPSED = (
    "A component of the mixture shrinks onto a few values, where the likelihood has no maximum, or merges with "
    "another. Give the components one sd, or use fewer of them; for tied zeros, use `hurdle`."
)

_MERGED = 1e-4  # the gap between two parameters that are kept in order, in their unit
_NARROWER = 1.5  # than the widest component, in the log density of its own rows
_SPARE_VALUES = 3  # beyond one for each coefficient of its centre, which any component can pass through


class Collapses:
    def __init__(self, prepared: PreparedModel) -> None:
        self._mixtures = []
        guesses, free = prepared.guesses, prepared.model.free
        orders = {guesses[p].order for p in free if guesses[p].order and not p.aliases}  # no cutpoints
        self._neighbours = [
            (free.index(low), free.index(high), _MERGED * guesses[low].unit)
            for order in orders
            for low, high in pairwise(order)
            if low in free and high in free and guesses[low].centring is None
        ]
        for term, observed in zip(prepared.likelihood.terms, prepared.observations.by_response, strict=True):
            if isinstance(mixture := term.law.distribution, Mixture) and not mixture.is_discrete:
                logs = Pointwise(prepared.layout, [node for pair in mixture.components(term.value) for node in pair])
                centres = [law.distribution.curve() for law in term.law.components]
                fewest = np.array([len(symbols_in([centre], "parameter")) + _SPARE_VALUES for centre in centres])
                self._mixtures.append((observed, logs, fewest))

    @property
    def are_possible(self) -> bool:
        return bool(self._mixtures or self._neighbours)

    def at(
        self, parameters: np.ndarray, effects: np.ndarray | None = None, rows: np.ndarray | bool = True
    ) -> np.ndarray:
        """For each set of parameters, whether components have merged, or a narrow one rests on only a few values."""
        found = np.zeros(len(parameters), dtype=bool)
        for low, high, least in self._neighbours:
            found |= parameters[:, high] - parameters[:, low] < least
        for observed, pointwise, fewest in self._mixtures:
            own = rows & observed.used & (observed.side == 0)
            codes = np.unique(observed.value[own], return_inverse=True)[1]
            for place, values in enumerate(parameters):
                logs = pointwise.at(values, effects)[:, own]
                found[place] |= _is_collapsed(logs[0::2], logs[1::2], codes, fewest)
        return found


@np.errstate(all="ignore")
def _is_collapsed(log_chances: np.ndarray, log_densities: np.ndarray, codes: np.ndarray, fewest: np.ndarray) -> bool:
    """Whether a narrow component rests on too few values. Logs go by component and row; equal values share a code."""
    joint = log_chances + log_densities
    shares = np.exp(joint - np.logaddexp.reduce(joint))
    heights = np.where(shares > 0, shares * log_densities, 0).sum(axis=1) / shares.sum(axis=1)
    distinct = np.array([np.minimum(np.bincount(codes, own), 1).sum() for own in shares])
    # A component can be so narrow that rounding its centre loses its rows.
    is_spike = (distinct == 0) & (np.exp(log_chances).sum(axis=1) > 0.5)
    return bool((is_spike | ((distinct < fewest) & (heights > np.fmin.reduce(heights) + _NARROWER))).any())
