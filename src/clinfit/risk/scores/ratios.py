"""`clinfit.risk.ratio`: the odds or hazard ratio between two values of a variable, whatever columns it makes."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from clinfit.graph import Node
from clinfit.language import columns_in
from clinfit.risk.patients.design import variables_of
from clinfit.risk.patients.variables import PatientVariable, Variables, compute
from clinfit.risk.regression.intervals import normal_quantile
from clinfit.risk.scores.equation import Equation
from clinfit.risk.scores.findings import Ratio, ScoreFindings
from clinfit.risk.scores.options import RatioOptions
from clinfit.risk.scores.storage import as_score
from clinfit.support.errors import ClinfitError, did_you_mean
from clinfit.support.messages import note
from clinfit.support.options import ColumnComparison, takes
from clinfit.support.text import listed
from clinfit.tables import Table
from clinfit.tables.factors import label_of


@takes(RatioOptions)
def ratio(options: RatioOptions) -> pl.DataFrame:
    """Returns one row. The interval is Wald's."""
    score, compared = as_score(options.score), ColumnComparison.of(options.compare)
    equation, held = score.equation, options.at or {}
    for name in {compared.name, *held} - equation.predictors.keys():
        raise ClinfitError(f"The score has no variable `{name}`.{did_you_mean(name, equation.predictors)}")
    if lacking := _partners(equation, compared.name) - held.keys():
        raise ClinfitError(f"The effect of `{compared.name}` depends on {listed(sorted(lacking))}. Set that with --at.")
    cells = {name: [label_of(value)] * 2 for name, value in held.items()}
    cells[compared.name] = [compared.test, compared.reference]
    table = Table(pl.DataFrame({" row": [1, 2]}), np.arange(1, 3)).with_columns(cells)
    variables = {name: equation.predictors[name].read(table, name) for name in cells}
    for name, variable in variables.items():
        if equation.predictors[name].is_beyond(variable.values).any():
            note(f"A value of `{name}` lies outside the data that built the score.")
    for label, is_known in equation.design.guards.items():
        if compared.name in columns_in([is_known]) and (compute(is_known, variables) == 0).any():
            raise ClinfitError(f"At {options.compare}, `{label}` is a category that the score has never seen.")
    is_lasso = isinstance(score.details, ScoreFindings) and score.details.penalty == "lasso"
    found = _between(equation, compared.name, variables, np.nan if is_lasso else normal_quantile(options.level))
    if not np.isfinite(found.estimate):
        raise ClinfitError(f"The score cannot be computed at {options.compare}.")
    row = {f"{equation.scale.ratio}_ratio": [found.estimate], "lower": [found.lower], "upper": [found.upper]}
    return pl.DataFrame({"compare": [options.compare]} | row).fill_nan(None)


def between_quartiles(equation: Equation, variables: Variables, z: float) -> dict[str, Ratio]:
    """For each variable with a spline and no interaction: its upper quartile against its lower."""
    design, ratios = equation.design, {}
    splines = [term for term in design.terms if term.parts & design.knots.keys()]
    for name in variables_of(splines):
        if variables[name].levels is None and not _partners(equation, name):
            high, low = (float(f"{value:.4g}") for value in np.nanquantile(variables[name].values, (0.75, 0.25)))
            if high > low:
                pair = {name: PatientVariable(name, np.array([high, low]))}
                ratios[f"{name}={high:g}/{low:g}"] = _between(equation, name, pair, z)
    return ratios


def _columns_with(equation: Equation, name: str) -> Mapping[int, Node]:
    """The columns that read a variable, by position. The offset stands at 0."""
    nodes = [equation.design.offset, *equation.design.nodes]
    return {position: node for position, node in enumerate(nodes) if name in columns_in([node])}


def _partners(equation: Equation, name: str) -> set[str]:
    return set(columns_in(_columns_with(equation, name).values())) - {name}


@np.errstate(all="ignore")
def _between(equation: Equation, name: str, pair: Variables, z: float) -> Ratio:
    change = np.zeros(len(equation.beta))
    for position, node in _columns_with(equation, name).items():
        change[position] = np.subtract(*compute(node, pair))
    offset, change[0] = change[0], 0
    middle, margin = offset + equation.beta @ change, z * equation.standard_errors(change[:, None])[0]
    return Ratio(*np.exp([middle, middle - margin, middle + margin]).tolist())
