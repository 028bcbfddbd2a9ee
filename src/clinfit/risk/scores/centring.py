"""The commonest slip in typing a published score: its intercept, or the means that it subtracts, are left out."""

import numpy as np

from clinfit.graph.traversal import nodes_under
from clinfit.risk.patients.design import INTERCEPT
from clinfit.risk.patients.variables import Variables
from clinfit.risk.scores.equation import Equation
from clinfit.risk.scores.findings import PublishedFindings, ScoreFindings
from clinfit.support.text import listed, percent

_USUAL_RISKS = (0.01, 0.4)  # for the median patient


def centring_doubt(findings: ScoreFindings | PublishedFindings, equation: Equation) -> str:
    """What to check before any patient is seen. Beside a centred term, a variable with no range may be 0 or 1."""
    names = _uncentred(findings, equation)
    if any(node.op == "constant" for node in nodes_under(equation.design.nodes)):
        names = [name for name in names if equation.predictors[name].is_stated]
    return _advice(equation, names)


def centring_doubt_in(
    findings: ScoreFindings | PublishedFindings, equation: Equation, variables: Variables, predictor: np.ndarray
) -> str:
    """What to check if these patients' risks are extreme, and a variable that is never 0 in them could be why."""
    names = [name for name in _uncentred(findings, equation) if np.fmin.reduce(variables[name].values, initial=2) > 1]
    if not names or np.isnan(predictor).all():
        return ""
    risk = float(equation.scale.risk(np.nanmedian(predictor)))
    if _USUAL_RISKS[0] <= risk <= _USUAL_RISKS[1]:
        return ""
    return f"The median risk is {percent(risk)}. {_advice(equation, names)}"


def _uncentred(findings: ScoreFindings | PublishedFindings, equation: Equation) -> list[str]:
    """In an equation with no constant, the measurements that enter as they are and are not known to reach 0."""
    if not isinstance(findings, PublishedFindings) or findings.coefficients[INTERCEPT]:
        return []
    design, names = equation.design, []
    for term, node in zip(design.terms, design.nodes, strict=True):
        if len(term.variables) == 1 and all(part.op != "constant" for part in nodes_under([node])):
            seen = equation.predictors[term.variables[0]]
            if seen.levels is None and (seen.low is None or seen.low > 0):
                names.append(term.variables[0])
    return list(dict.fromkeys(names))


def _advice(equation: Equation, names: list[str]) -> str:
    if not names:
        return ""
    if equation.horizon is None:
        return "The equation has no intercept. If the paper has one, these risks are wrong: define the score again."
    return (
        f"Nothing is subtracted from {listed(names)}, so the baseline survival is taken for a patient whose index is "
        "0. If the paper gives it for its average patient, these risks are wrong: define the score again with the "
        "paper's means, as in `0.03*(age - 60)`, or subtract its mean index."
    )
