"""What a contrast averages, and its mean draw by draw."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from clinfit.engine.density.layout import Layout
from clinfit.engine.density.pointwise import Pointwise
from clinfit.engine.model.responses import MEASURED, Response, response_name
from clinfit.graph import ONE, Node, symbols_in
from clinfit.graph.functions import add_up, exp
from clinfit.language.expressions import columns_in, judge_rows
from clinfit.population.contrast.options import ContrastOptions
from clinfit.population.contrast.settings import SetModel
from clinfit.population.fitted.curves import Draws, chunks, spread_evenly
from clinfit.population.fitted.fitted import Fitted
from clinfit.population.fitted.parts import whole
from clinfit.population.fitted.scenarios import choose_curve
from clinfit.support.errors import ClinfitError
from clinfit.support.options import ColumnComparison
from clinfit.support.parallel import run_all

ByDraw = Callable[[np.ndarray, np.ndarray], np.ndarray]  # of parameters and effects

_WORK = 100_000_000  # draws times cost, above which fewer draws are used
_FEWEST_DRAWS = 1000
_HERMITE_NODES = 20


class Averaged(ABC):
    """A quantity that some rows or subjects each have. A subject goes by its first row."""

    label: str
    curve: Node
    rows: np.ndarray
    weights: np.ndarray  # of those rows
    notes: list[str]

    @abstractmethod
    def under(self, setting: SetModel) -> tuple[ByDraw, int]:
        """What gives its values by draw and row, and how many rows one draw of that costs."""

    def mean_by_draw(self, fitted: Fitted, setting: SetModel, threads: int | None) -> np.ndarray:
        """Each row has its own fitted effects. A point fit's estimate comes first."""
        model, (values, cost), total = setting.model, self.under(setting), len(fitted.flat()[0])
        count = min(total, max(_WORK // cost, _FEWEST_DRAWS))
        draws = Draws(fitted, spread_evenly(total, count), np.arange(model.effect_count))
        chances = None if setting.chance is ONE else Pointwise(Layout(model), [setting.chance])
        part, unused = whole(model), np.random.default_rng(0)

        def mean(parameters: np.ndarray, effects: np.ndarray) -> np.ndarray:
            chance = 1 if chances is None else chances.over(parameters, effects)[:, 0, self.rows]
            with np.errstate(all="ignore"):
                return np.average(chance * values(parameters, effects), axis=1, weights=self.weights)

        means = run_all(lambda some: mean(*draws.take(part, some, unused)), chunks(count, cost), threads)
        if (estimate := fitted.estimate) is not None:
            means.insert(0, mean(estimate.parameters[None], estimate.effects[None]))
        return np.concatenate(means)


class MeanResponse(Averaged):
    """A response's mean on each of its rows, or a definition or a compartment on the rows of any response."""

    def __init__(self, fitted: Fitted, options: ContrastOptions) -> None:
        model, by_response = fitted.model, fitted.prepared.observations.by_response
        self.label, self.curve = choose_curve(model, options.response)
        cases, self.notes = np.max([observed.cases for observed in by_response], axis=0), []
        for response, observed in zip(model.responses, by_response, strict=True):
            if response.follow_up is None and response_name(response) == self.label:
                if response.law.distribution.is_only_a_density:
                    raise ClinfitError(
                        f"`{self.label}` has only a `log_density`, which gives no mean. Name a distribution."
                    )
                cases, mean = observed.cases, mean_of(response)
                if mean is None:
                    self.notes.append(f"This averages the curve of `{self.label}`, which is not its mean.")
                else:
                    self.curve = mean
            elif self.label == f"exp({response_name(response)})":
                cases = observed.cases
                self.notes.append(f"This averages the curve of `{self.label}`, which is its median and not its mean.")
        if _reads_earlier_responses(fitted, self.curve):
            self.notes.append(
                "Earlier responses stay as they were observed, so this leaves out the effect that passes through them."
            )
        others = {response.column for response in model.responses if response_name(response) != self.label}
        compared = model.table.find(ColumnComparison.of(options.compare).name)
        self.notes += [
            f"The response `{name}` stays as it was observed, so this leaves out any effect that passes through it."
            for name in columns_in([self.curve])
            if name in others and name != compared
        ]
        if options.over is not None:
            cases = cases * (judge_rows(model.table, options.over) == 1)
            if not cases.any():
                raise ClinfitError(f"No fitted row of `{self.label}` has `{options.over}`.")
        self.rows, self.weights = np.flatnonzero(cases), cases[cases > 0]

    def under(self, setting: SetModel) -> tuple[ByDraw, int]:
        pointwise = Pointwise(Layout(setting.model), [setting.curve])
        return lambda *draws: pointwise.over(*draws)[:, 0, self.rows], len(setting.model.table)


def mean_of(response: Response) -> Node | None:
    """The mean on the column's own scale, where the curve is a median. None where it cannot be found."""
    distribution = response.law.distribution
    if response.law.is_truncated:
        return None
    if response.transform is MEASURED:
        return distribution.expected() if distribution.has_known_mean else None
    if not distribution.is_gaussian:
        return None
    (centre, sd), (points, weights) = distribution.args, hermegauss(_HERMITE_NODES)
    values = [exp(centre + sd * z) if distribution.is_logged else centre + sd * z for z in points.tolist()]
    shares = (weights / weights.sum()).tolist()
    return add_up(share * response.untransformed(value) for share, value in zip(shares, values, strict=True))


def _reads_earlier_responses(fitted: Fitted, curve: Node) -> bool:
    model = fitted.model
    earlier = {leaf: lagged.value for leaf, lagged in model.history.lagged.items()}
    earlier |= model.system.carried if model.system else {}
    read = columns_in(earlier[leaf] for leaf in symbols_in([curve]) if leaf in earlier)
    return any(response.column in read for response in model.responses)
