"""What the observed events say of the size of a hazard, or of a lifetime's parameters."""

import numpy as np

from clinfit.engine.kinetics.system import TIME
from clinfit.engine.model.follow_up import AtRisk
from clinfit.engine.model.magnitudes import Magnitudes, Size, size_of, typical
from clinfit.engine.model.model import Model
from clinfit.engine.model.responses import Response
from clinfit.engine.model.risk_windows import windows_of
from clinfit.graph import ONE, Node, as_node, substitute, symbols_in
from clinfit.graph.functions import exp
from clinfit.graph.traversal import nodes_under
from clinfit.language.expressions import is_data


def match_events(magnitudes: Magnitudes, model: Model, sketched: Response, whole: Response) -> None:
    at_risk = sketched.law.distribution
    assert whole.follow_up is not None and isinstance(at_risk, AtRisk)
    windows = windows_of(model, whole.follow_up)
    at_risk_for = np.sum((0.5 * (windows.left + windows.stop) - windows.entry)[windows.rows])
    rate = size_of(max(np.nansum(windows.event[windows.rows]), 1) / (at_risk_for or 1)) or Size()
    usual_time = typical(windows.stop[windows.rows]) or 1
    if (lifetime := at_risk.lifetime) is None:
        [hazard] = substitute(at_risk.args, {TIME: as_node(usual_time)})
        magnitudes.match(_with_usual_powers(hazard, magnitudes), rate, 2)
        return
    named = sketched.law.named_args
    for name, node in named.items():
        if name in lifetime.signed:
            magnitudes.match(node * usual_time, Size())
        elif name in ("shape", "sd", "rate", "scale"):
            magnitudes.match(node, {"rate": rate, "scale": rate.times(-1)}.get(name, Size()))
    if not named.keys() & {"rate", "scale"}:
        magnitudes.match(lifetime.curve(), rate.times(-1), 2)


def _with_usual_powers(hazard: Node, magnitudes: Magnitudes) -> Node:
    """The hazard with the parameters of each exponent at 1, so that t^(shape - 1) is 1 in any unit of time."""
    usual = {}
    for node in nodes_under([hazard]):
        if node.op == "exp" and (product := node.args[0]).op == "mul":
            exponent, logarithm = sorted(product.args, key=_is_logarithm)
            if _is_logarithm(logarithm) and exponent.op in ("add", "sub") and not is_data(exponent):
                leaves = symbols_in([exponent], "parameter", "predictor")
                for leaf in leaves:
                    magnitudes.match(leaf, Size())
                usual[node] = exp(substitute([exponent], dict.fromkeys(leaves, ONE))[0] * logarithm)
    return substitute([hazard], usual)[0]


def _is_logarithm(node: Node) -> bool:
    return node.op in ("log", "constant")
