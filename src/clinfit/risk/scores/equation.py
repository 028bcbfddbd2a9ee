"""All that is needed to compute a patient's risk, and its form as plain data. It holds no patient's row."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from clinfit.graph import Node, as_node
from clinfit.graph.functions import add_up
from clinfit.graph.node import apply
from clinfit.graph.traversal import nodes_under
from clinfit.language.expressions import column, level
from clinfit.risk.outcomes.scales import RiskScale, scale_of
from clinfit.risk.patients.design import Design, Term
from clinfit.risk.patients.variables import PatientVariable, Variables, compute
from clinfit.risk.regression.intervals import standard_errors
from clinfit.risk.scores.seen_values import SeenValues
from clinfit.support.documents import plain
from clinfit.support.errors import ClinfitError
from clinfit.tables import Table

_ROUNDING = 1e-6


@dataclass(frozen=True)
class Equation:
    """predictor = offset + beta . (columns - means), where the intercept's mean counts as 0."""

    design: Design
    predictors: dict[str, SeenValues]
    means: np.ndarray
    beta: np.ndarray
    covariance: np.ndarray | None  # None where the coefficients were published without it
    mean_offset: float | None  # None where no average patient is known
    widest_se: float | None  # of the predictor, among the patients that built the score
    horizon: float | None = None  # of a Cox score

    @property
    def scale(self) -> RiskScale:
        return scale_of(self.horizon)

    @property
    def intercept(self) -> float:
        """The predictor where every column is 0."""
        return float(self.beta[0] - self.beta @ self.means)

    @property
    def node(self) -> Node:
        slopes = zip(self.beta[1:].tolist(), self.design.nodes, strict=True)
        return self.design.offset + self.intercept + add_up(slope * node for slope, node in slopes)

    def read(self, table: Table) -> dict[str, PatientVariable]:
        """The score's variables from a new table."""
        variables = {name: predictor.read(table, name) for name, predictor in self.predictors.items()}
        for label, is_known in self.design.guards.items():
            for row in np.flatnonzero(compute(is_known, variables) == 0)[:1]:
                raise ClinfitError(f"In {table.row_name(row)}, `{label}` is a category that the score has never seen.")
        return variables

    def predictor(self, variables: Variables, rows: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's logit, or log cumulative hazard, and its standard error; NaN where it cannot be computed."""
        columns, offset = self.design.compute(variables, rows)
        columns -= self.means[:, None]
        with np.errstate(invalid="ignore", over="ignore"):
            value, se = offset + self.beta @ columns, self.standard_errors(columns)
        return np.where(np.isfinite(value), value, np.nan), se

    def standard_errors(self, columns: np.ndarray) -> np.ndarray:
        if self.covariance is None:
            return np.full(columns.shape[1], np.nan)
        return standard_errors(columns, self.covariance)

    def standardised(self, centre: np.ndarray, scale: np.ndarray) -> np.ndarray:
        """The coefficients for columns that have been centred and scaled."""
        beta = self.beta * scale
        beta[0] += self.beta @ (centre - self.means)
        return beta

    def outside(self, variables: Variables, se: np.ndarray) -> dict[str, np.ndarray]:
        """Each way of lying outside the data that built the score, with the rows that do."""
        found = {}
        for name, known in self.predictors.items():
            if known.low is not None and known.high is not None:
                found[f"{name} below {known.low:g}"] = variables[name].values < known.low
                found[f"{name} above {known.high:g}"] = variables[name].values > known.high
        is_out_of_range = np.any([*found.values(), np.zeros(len(se), bool)], axis=0)
        is_unusual = se > (self.widest_se or math.inf) * (1 + _ROUNDING)
        return found | {"unusual combination of values": is_unusual & ~is_out_of_range}

    def to_dict(self) -> dict[str, Any]:
        """Expressions become a list of steps, each a leaf or an operation on earlier steps, which nothing executes."""
        design = self.design
        order = nodes_under([*design.nodes, design.offset, *design.guards.values()])
        step = {node: position for position, node in enumerate(order)}
        return {
            "predictors": {name: asdict(predictor) for name, predictor in self.predictors.items()},
            "steps": [_step(node, step) for node in order],
            "names": design.names,
            "columns": [step[node] for node in design.nodes],
            "offset": step[design.offset],
            "guards": {label: step[node] for label, node in design.guards.items()},
            "terms": [asdict(term) | {"parts": sorted(term.parts)} for term in design.terms],
            "knots": design.knots,
            "means": self.means.tolist(),
            "beta": self.beta.tolist(),
            "covariance": plain(self.covariance),
            "mean_offset": self.mean_offset,
            "widest_se": self.widest_se,
            "horizon": self.horizon,
        }

    @classmethod
    def from_dict(cls, saved: Mapping[str, Any]) -> "Equation":
        nodes: list[Node] = []
        for op, *details in saved["steps"]:
            leaf = _LEAVES.get(op)
            nodes.append(leaf(*details) if leaf else apply(op, *(nodes[position] for position in details)))
        terms = [
            Term(term["label"], frozenset(term["parts"]), tuple(term["variables"]), tuple(term["columns"]))
            for term in saved["terms"]
        ]
        columns = [nodes[position] for position in saved["columns"]]
        guards = {label: nodes[position] for label, position in saved["guards"].items()}
        design = Design(saved["names"], columns, terms, nodes[saved["offset"]], saved["knots"], guards)
        predictors = {name: SeenValues(**known) for name, known in saved["predictors"].items()}
        means, beta = (np.array(saved[key], float) for key in ("means", "beta"))
        covariance = None if saved["covariance"] is None else np.array(saved["covariance"], float)
        return cls(
            design, predictors, means, beta, covariance, saved["mean_offset"], saved["widest_se"], saved.get("horizon")
        )


_LEAVES: dict[str, Any] = {"constant": lambda value: as_node(float(value)), "column": column, "level": level}


def _step(node: Node, step: Mapping[Node, int]) -> list[Any]:
    if node.op == "constant":
        return ["constant", node.detail if math.isfinite(node.detail) else json.dumps(node.detail)]
    if node.op == "symbol":
        kind, name = node.detail
        return [kind, name] if kind == "column" else [kind, *name]
    return [node.op, *(step[arg] for arg in node.args)]
