"""The observations that a fit scored, one after another in the table's order."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress

import numpy as np

from clinfit.engine.density.prepared import PreparedModel
from clinfit.engine.model.latents import BY_ROW
from clinfit.engine.model.model import Model
from clinfit.engine.model.responses import MEASURED
from clinfit.graph import Node, evaluate
from clinfit.graph.derivatives import jacobian
from clinfit.graph.functions import log
from clinfit.language.expressions import cell_reader
from clinfit.population.fitted.curves import predicted_name
from clinfit.population.fitted.limits import lower_limits
from clinfit.population.fitted.parts import Cells, subjects_in
from clinfit.support.errors import ClinfitError
from clinfit.support.text import listed

_LOG_RANGE = 30


@dataclass(frozen=True)
class Measurements:
    model: Model
    cells: Cells
    value: np.ndarray  # on the scale of predictions; the limit where censored
    side: np.ndarray  # 1 below that limit, -1 above it
    floor: np.ndarray  # a value below this would have been censored
    ceiling: np.ndarray
    subject_name: str | None
    subject_labels: tuple[str, ...]
    subject_of_row: np.ndarray  # each row is its own subject where the model knows of none

    @classmethod
    def of(cls, prepared: PreparedModel) -> "Measurements":
        model, observed = prepared.model, prepared.observations.by_response
        cells = Cells.where([each.used for each in observed])
        pairs = zip(model.responses, observed, strict=True)
        value = cells.pick([each.measured if response.can_be_undone else each.value for response, each in pairs])
        side = cells.pick([each.side for each in observed])
        floor = _limits(cells.response, value, side > 0)
        ceiling = -_limits(cells.response, -value, side < 0)
        if (found := subjects_in(model)) is None:
            return cls(model, cells, value, side, floor, ceiling, None, (), np.arange(len(model.table)))
        return cls(model, cells, value, side, floor, ceiling, found[0], found[1].levels, found[1].codes)

    @classmethod
    def to_check(cls, prepared: PreparedModel) -> "Measurements | None":
        """Only those of the responses that can be set beside simulated ones, under a model that has no others."""
        model, observations = prepared.model, prepared.observations
        if not any(kept := [response.can_be_checked for response in model.responses]):
            return None
        sketch = replace(model.sketch, responses=list(compress(model.sketch.responses, kept)))
        model = replace(model, responses=list(compress(model.responses, kept)), sketch=sketch)
        observations = replace(observations, by_response=list(compress(observations.by_response, kept)))
        return cls.of(replace(prepared, model=model, observations=observations))

    @property
    def subject(self) -> np.ndarray:
        return self.subject_of_row[self.cells.row]

    @cached_property
    def observed_subjects(self) -> list[str]:
        """The labels of the subjects that have observations, in the order of their codes."""
        return [self.subject_labels[code] for code in np.unique(self.subject)]

    @cached_property
    def is_discrete(self) -> np.ndarray:
        return np.array([r.law.distribution.is_discrete for r in self.model.responses])[self.cells.response]

    @cached_property
    def reach(self) -> np.ndarray:
        """How far inside its limit a value is still censored: a count's limit includes that count."""
        return 0.5 * self.is_discrete

    def is_binary(self, response: int) -> bool:
        return self.model.responses[response].law.distribution.is_binary

    def name(self, position: int) -> str:
        """An observation as a sentence names it, such as `row 17 (ID 3)`."""
        row = self.cells.row[position]
        name = self.model.table.row_name(row)
        if self.subject_name in (None, BY_ROW):
            return name
        return f"{name} ({self.subject_name} {self.subject_labels[self.subject_of_row[row]]})"

    @property
    def labels(self) -> list[str]:
        return [predicted_name(response) for response in self.model.responses]

    def response_number(self, given: str | int) -> int:
        """The position of a response that is given by its label or its position."""
        for number, response in enumerate(self.model.responses):
            if given in (number, response.label, self.labels[number]):
                return number
        raise ClinfitError(f"The model has no response `{given}`. It has {listed(self.labels)}.")

    def spans_decades(self, response: int | None = None) -> bool:
        """Whether a log axis shows all the values, and shows them better."""
        values = self.value if response is None else self.value[self.cells.response == response]
        return bool(values.min() > 0 and values.max() > _LOG_RANGE * values.min())

    def apply(self, nodes: list[Node], values: np.ndarray, positions: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Each response's function of MEASURED, for values whose last axis is these observations."""
        read, response, row = cell_reader(self.model.table), self.cells.response[positions], self.cells.row[positions]
        results = evaluate(nodes, lambda leaf: values if leaf is MEASURED else read(leaf)[row])
        chosen = results[0] if len(nodes) == 1 else np.select([response == i for i in range(len(nodes))], results)
        return np.broadcast_to(chosen, values.shape).copy()

    def modelled(self, values: np.ndarray, positions: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The values on the scale where the noise is added: transformed, and for a lognormal logged."""
        nodes = [r.transform if r.can_be_undone else MEASURED for r in self.model.responses]
        logged = [r.law.distribution.is_logged for r in self.model.responses]
        return self.apply([log(n) if is_log else n for n, is_log in zip(nodes, logged, strict=True)], values, positions)


def _limits(response: np.ndarray, value: np.ndarray, is_censored: np.ndarray) -> np.ndarray:
    limits, rng = np.full(len(value), -np.inf), np.random.default_rng(0)
    for number in np.unique(response[is_censored]):
        is_own = response == number
        limits[is_own] = lower_limits(value[is_own], is_censored[is_own], rng)
    return limits


def log_jacobians(prepared: PreparedModel, data: Measurements) -> np.ndarray:
    """What turns each observation's density into one of the column's own values. A probability needs nothing."""
    measured = data.cells.pick([each.measured for each in prepared.observations.by_response])
    slopes = [jacobian([response.transform], [MEASURED])[0][0] for response in prepared.model.responses]
    is_density = ~data.is_discrete & (data.side == 0)
    weights = data.cells.pick([each.weight for each in prepared.observations.by_response])
    with np.errstate(divide="ignore"):
        return np.where(is_density, weights * np.log(np.abs(data.apply(slopes, measured))), 0)
