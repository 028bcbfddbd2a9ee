"""A response's mean over a fit's rows, draw by draw, with some columns set by hand."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from clinfit.engine.density.layout import Layout
from clinfit.engine.density.pointwise import Pointwise
from clinfit.engine.model.model import Model
from clinfit.engine.model.responses import MEASURED, Response
from clinfit.graph import Node
from clinfit.graph.functions import add_up, exp
from clinfit.population.fitted.curves import Draws, chunks, spread_evenly
from clinfit.population.fitted.fitted import Fitted
from clinfit.population.fitted.parts import whole
from clinfit.population.fitted.scenarios import Cell, Covariates
from clinfit.support.errors import ClinfitError, finite_number
from clinfit.support.parallel import run_all

_WORK = 100_000_000  # draws times rows, above which fewer draws are used
_FEWEST_DRAWS = 1000
_HERMITE_NODES = 20


def mean_of(response: Response) -> Node | None:
    """The mean on the column's own scale, where the curve is a median. None where it cannot be found."""
    distribution = response.law.distribution
    if response.law.is_truncated:
        return None
    if response.transform is MEASURED and not distribution.is_logged:
        return response.curve
    if not distribution.is_gaussian:
        return None
    (centre, sd), (points, weights) = distribution.args, hermegauss(_HERMITE_NODES)
    values = [exp(centre + sd * z) if distribution.is_logged else centre + sd * z for z in points.tolist()]
    shares = (weights / weights.sum()).tolist()
    return add_up(share * response.untransformed(value) for share, value in zip(shares, values, strict=True))


class Columns:
    """The columns that a curve reads, and that can therefore be set."""

    def __init__(self, model: Model, curve: Node) -> None:
        self.model = model
        self.amount = model.table.roles.amount if model.has_records else None
        self.covariates = Covariates([curve, *(model.system.nodes if model.system else [])], model.table)

    def find(self, name: str) -> str:
        table = self.model.table
        if self.amount is not None and table.find(name) == self.amount:
            return self.amount
        if self.model.has_records and table.find(name) in table.roles.record_columns:
            raise ClinfitError(
                f"`{name}` is a part of the dosing records. For another regimen, give `predict` its rows."
            )
        return self.covariates.find(name)

    def checked(self, name: str, value: Cell) -> Cell:
        if name != self.amount:
            return self.covariates.checked(name, value)
        if (amount := finite_number(name, value)) <= 0:
            raise ClinfitError(f"A dose must be above 0, not {amount:g}.")
        return amount

    def seen(self, name: str) -> np.ndarray:
        """The numbers that the fit saw in a column."""
        values = self.model.table.numbers(name)
        return values[values > 0 if name == self.amount else ~np.isnan(values)]

    def model_with(self, settings: Mapping[str, Cell]) -> Model:
        """An infusion keeps its duration."""
        table, columns = self.model.table, dict[str, Cell | np.ndarray](settings)
        if self.amount is not None and self.amount in settings:
            given = table.numbers(self.amount)
            factor = np.divide(float(settings[self.amount]), given, out=np.ones(len(table)), where=given > 0)
            columns[self.amount] = given * factor
            if (rate := table.roles.rate) is not None:
                columns[rate] = table.numbers(rate) * np.where(table.numbers(rate) > 0, factor, 1)
        return replace(self.model, table=table.with_columns(columns))


def mean_by_draw(fitted: Fitted, model: Model, curve: Node, weights: np.ndarray, threads: int | None) -> np.ndarray:
    """The curve's weighted mean over the rows, each with its own fitted effects. A point fit's estimate comes first."""
    total = len(fitted.flat()[0])
    count = min(total, max(_WORK // len(weights), _FEWEST_DRAWS))
    draws = Draws(fitted, spread_evenly(total, count), np.arange(model.effect_count))
    pointwise, rows = Pointwise(Layout(model), [curve]), np.flatnonzero(weights)
    part, unused = whole(model), np.random.default_rng(0)

    def mean(parameters: np.ndarray, effects: np.ndarray) -> np.ndarray:
        return np.average(pointwise.over(parameters, effects)[:, 0, rows], axis=1, weights=weights[rows])

    means = run_all(lambda some: mean(*draws.take(part, some, unused)), chunks(count, len(weights)), threads)
    if (estimate := fitted.estimate) is not None:
        means.insert(0, mean(estimate.parameters[None], estimate.effects[None]))
    return np.concatenate(means)
