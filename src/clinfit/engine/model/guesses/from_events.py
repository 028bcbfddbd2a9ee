"""What the observed events say of the size of a hazard, or of a lifetime's parameters."""

from collections.abc import Iterator

import numpy as np

from clinfit.engine.kinetics.system import TIME
from clinfit.engine.model.families.follow_up import RUNNING_TIME, AtRisk
from clinfit.engine.model.guesses.magnitudes import Magnitudes, Size, size_of, typical
from clinfit.engine.model.model import Model
from clinfit.engine.model.observations.risk_windows import windows_of
from clinfit.engine.model.parameters import Parameter, Role
from clinfit.engine.model.responses import Response
from clinfit.graph import ONE, Node, as_node, substitute, symbols_in
from clinfit.graph.traversal import nodes_under, signed_terms
from clinfit.language.expressions import is_data

_EXPONENTS_REACH = 4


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
    for product, exponent, logarithm in _powers(hazard):
        if exponent.op in ("add", "sub"):
            leaves = symbols_in([exponent], "parameter", "predictor")
            for leaf in leaves:
                magnitudes.match(leaf, Size())
            usual[product] = substitute([exponent], dict.fromkeys(leaves, ONE))[0] * logarithm
    return substitute([hazard], usual)[0]


def _powers(hazard: Node) -> Iterator[tuple[Node, Node, Node]]:
    """Each term of an exponent that is an unknown times a logarithm, with those two. A constant may be a logarithm."""
    for node in nodes_under([hazard]):
        for term, _ in signed_terms(node.args[0]) if node.op == "exp" else []:
            if term.op == "mul":
                exponent, logarithm = sorted(term.args, key=lambda arg: arg.op in ("log", "constant"))
                if logarithm.op in ("log", "constant") and not is_data(exponent):
                    yield term, exponent, logarithm


def reach_of_powers(model: Model, parameter: Parameter) -> float:
    """How far the exponent can move the log of `h0` in h0*t^(shape - 1), which is the hazard at a time of 1.

    If the times lie far from 1, a narrower prior on `h0` would hold the shape near 1 too.
    """
    reach = 0.0
    for sketched, whole in zip(model.sketch.responses, model.responses, strict=True):
        if whole.follow_up is None or whole.follow_up.lifetime is not None:
            continue
        factors = {leaf.detail[1] for leaf in _plain_factors(sketched.law.args[0])}
        for _, exponent, logarithm in _powers(whole.law.args[0]) if parameter.name in factors else []:
            if symbols_in([logarithm]) == [RUNNING_TIME] and parameter.symbol not in symbols_in([exponent]):
                if exponent.op == "symbol" and model.parameters[exponent.detail[1]].role is Role.SLOPE:
                    continue  # a term of a predictor, whose intercept's prior is at the rows' mean
                windows = windows_of(model, whole.follow_up)
                [usual] = substitute([logarithm], {RUNNING_TIME: as_node(typical(windows.stop[windows.rows]) or 1)})
                reach = max(reach, _EXPONENTS_REACH * abs(usual.detail))
    return reach


def _plain_factors(node: Node) -> list[Node]:
    """The symbols that multiply a hazard or a part of it, or are added to its log."""
    if node.op in ("mul", "add", "select"):
        return [leaf for arg in node.args[-2:] for leaf in _plain_factors(arg)]
    terms = [term for term, _ in signed_terms(node.args[0])] if node.op == "exp" else [node]
    return [term for term in terms if term.is_symbol("parameter", "predictor")]
