"""Straight lines that a model spells out, as in `inv_logit(a + b*year)`, so that they are centred as predictors are."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from clinfit.engine.model.families.links import IDENTITY
from clinfit.engine.model.model import Model
from clinfit.engine.model.parameters import Parameter, Predictor
from clinfit.graph import ONE, ZERO, Node, symbols_in
from clinfit.graph.derivatives import jacobian
from clinfit.graph.traversal import nodes_under
from clinfit.language.expressions import is_data

# A column's mean in its sds. Nearer to 0, a slope's size can be read off its column's, and no centring is needed.
_FAR_FROM_ZERO = 3


def written_lines(model: Model, values_of: Callable[[Node], np.ndarray]) -> list[Predictor]:
    """Each sum of an intercept and of slopes times columns, one of them far from 0. A parameter is in one at most."""
    sketch, lines = model.sketch, []
    free = {
        predictor.symbol: parameter
        for predictor in sketch.predictors
        if predictor.link is IDENTITY and not predictor.slopes and predictor.offset is ZERO
        if (parameter := predictor.intercept) is not None and parameter.fixed is None and not parameter.place
    }
    if len(free) < 2:
        return []
    roots = [node for response in sketch.responses for node in response.law.nodes]
    roots += [node for call in sketch.pk_calls.values() for node in call.nodes]
    for node in reversed(nodes_under([*roots, *sketch.system.nodes])):  # a whole sum before its parts
        if node.op not in ("add", "sub") or len(leaves := [x for x in symbols_in([node]) if x in free]) < 2:
            continue
        designs = {free[leaf]: design for leaf, design in zip(leaves, jacobian([node], leaves)[0], strict=True)}
        if (line := _line(designs, values_of)) is not None:
            lines.append(line)
            free = {leaf: p for leaf, p in free.items() if p != line.intercept and p not in line.slopes}
    return lines


def _line(designs: dict[Parameter, Node], values_of: Callable[[Node], np.ndarray]) -> Predictor | None:
    intercept = next((parameter for parameter, design in designs.items() if design is ONE), None)
    if intercept is None or intercept.source is None:
        return None
    columns = {p: values_of(design) for p, design in designs.items() if is_data(design)}
    varying = {p: column for p, column in columns.items() if np.isfinite(column).all() and np.ptp(column) > 0}
    if not any(abs(column.mean()) > _FAR_FROM_ZERO * column.std() for column in varying.values()):
        return None
    slopes = tuple(replace(parameter, design=designs[parameter]) for parameter in varying)
    return Predictor(intercept.name, IDENTITY, intercept.source, intercept, slopes)
