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
from clinfit.risk.patients.variables import PatientVariable, Variables, compute, positions_in
from clinfit.risk.regression.intervals import standard_errors
from clinfit.support.documents import plain
from clinfit.support.errors import ClinfitError
from clinfit.support.messages import note
from clinfit.support.text import listed
from clinfit.tables import Factor, Table
from clinfit.tables.factors import fold

_ROUNDING = 1e-6
_ANSWERS = {"no": 0.0, "n": 0.0, "yes": 1.0, "y": 1.0}


@dataclass(frozen=True)
class SeenValues:
    """The values of one variable that the score has seen."""

    levels: list[str] | None = None
    low: float | None = None
    high: float | None = None
    two_valued: bool = False
    has_others: bool = False  # a published equation names some levels, and any other is its reference

    @classmethod
    def of(cls, variable: PatientVariable) -> "SeenValues":
        if variable.levels is not None:
            return cls(list(variable.levels))
        low, high = float(np.nanmin(variable.values)), float(np.nanmax(variable.values))
        return cls(None, low, high, not ((variable.values > low) & (variable.values < high)).any())

    @property
    def is_stated(self) -> bool:
        """Whether its range, or all its categories, are known."""
        return self.low is not None or (self.levels is not None and not self.has_others)

    def is_beyond(self, values: np.ndarray) -> np.ndarray:
        return np.zeros(len(values), bool) if self.low is None else (values < self.low) | (values > self.high)

    def read(self, table: Table, name: str) -> PatientVariable:
        if (answers := self._answers(table, name)) is not None:
            return PatientVariable(name, answers, None if self.levels is None else ("0", "1"))
        if self.levels is None:
            return PatientVariable(name, table.numbers(name))
        factor = table.factor(name)
        if self.has_others:
            return SeenValues([*self.levels, *self._others(factor, name)]).read(table, name)
        values = positions_in(self.levels, factor)[factor.codes]
        for row in np.flatnonzero(values < 0)[:1]:
            raise ClinfitError(
                f"`{name}` is `{factor.levels[factor.codes[row]]}` in {table.row_name(row)}, a category that the score "
                f"has never seen. It knows: {', '.join(self.levels)}."
            )
        if not factor.aliases:
            return PatientVariable(name, values, tuple(self.levels))
        aliases = ("nan" if code is None else factor.aliases[code] for code in map(factor.code_of, self.levels))
        return PatientVariable(name, values, tuple(self.levels), aliases=tuple(aliases))

    def _answers(self, table: Table, name: str) -> np.ndarray | None:
        """A column of yes and no as 1 and 0, where those are the numbers that the score knows."""
        is_flag = sorted(self.levels or ()) == ["0", "1"] or (self.two_valued and (self.low, self.high) == (0, 1))
        if (self.levels is not None and not is_flag) or not table.is_text(name):
            return None
        factor = table.factor(name)
        if factor.aliases or not factor.levels or not _ANSWERS.keys() >= set(map(fold, factor.levels)):
            return None
        if not is_flag:
            advice = "" if self.is_stated else f" If it is 1 for yes, define the score with --values {name}=0/1."
            raise ClinfitError(f"The score takes `{name}` as a number, but this table has yes or no.{advice}")
        return np.array([*(_ANSWERS[fold(label)] for label in factor.levels), np.nan])[factor.codes]

    def _others(self, factor: Factor, name: str) -> list[str]:
        """The labels that the equation does not name. Several, with a named one absent, suggest another spelling."""
        named = self.levels or []
        others = [label for label, place in zip(factor.levels, positions_in(named, factor), strict=False) if place < 0]
        absent = [label for label in named if factor.code_of(label) is None]
        if absent and len(others) > 1:
            raise ClinfitError(
                f"The score asks whether `{name}` is {listed(absent)}, but this table has {listed(others, 8)} instead. "
                "Spell them alike, or list every category with `risk define --values`."
            )
        if others:
            note(f"The equation does not name {listed(others, 8)} of `{name}`, so that is taken as its reference.")
        return others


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
        return (
            np.full(columns.shape[1], np.nan) if self.covariance is None else standard_errors(columns, self.covariance)
        )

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
