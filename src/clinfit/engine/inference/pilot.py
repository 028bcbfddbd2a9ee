"""A sample of a large study's subjects, on which starts find their hills at a fraction of the cost."""

from dataclasses import dataclass

import numpy as np

from clinfit.engine.inference.marginal import Climber, Marginal
from clinfit.graph.loops import Buffer

_FEWEST_SUBJECTS, _SUBJECTS_A_PARAMETER = 64, 2
_FEWEST_OBSERVATIONS, _OBSERVATIONS_A_PARAMETER = 600, 20
_LARGEST_SHARE = 0.4  # of the work; a larger sample saves too little


@dataclass(frozen=True)
class Pilot:
    """The other subjects' loops over rows have no turns. They then add 0 to the density, and nothing is compiled."""

    buffer: Buffer  # from which the kernels read the turns of each block of subjects
    turns: np.ndarray

    @classmethod
    def of(cls, marginal: Marginal) -> "Pilot | None":
        """Blocks at even steps through the rows, which favours richly sampled subjects. A small study has no pilot."""
        if marginal.search is None or marginal.coordinates.shared:
            return None
        lanes, parameters = marginal.layout.lanes, marginal.coordinates.population
        subjects = max(_FEWEST_SUBJECTS, _SUBJECTS_A_PARAMETER * parameters)
        observations = max(_FEWEST_OBSERVATIONS, _OBSERVATIONS_A_PARAMETER * parameters)
        share = max(subjects / lanes.count, observations / marginal.prepared.observations.count)
        buffer = lanes.scan(lanes.blocks).loop.count.detail
        turns = buffer.data
        places = np.linspace(0, turns.sum(), int(np.ceil(share * len(turns))), endpoint=False)
        kept = np.where(np.isin(np.arange(len(turns)), np.searchsorted(turns.cumsum(), places, "right")), turns, 0)
        return cls(buffer, kept) if kept.sum() < _LARGEST_SHARE * turns.sum() else None

    def restrict(self, climber: Climber) -> None:
        """Make a climber see the sample alone. It must not outlive this pilot."""
        assert climber.search is not None
        for call in (climber.density, climber.search.call):
            call.table[call.kernel.buffers.index(self.buffer)] = self.turns.ctypes.data
