"""What a parameter is, judged by how the model uses it. A control stream's THETAs and ETAs do not say."""

import math
from collections import defaultdict

import numpy as np

from clinfit.engine.density.layout import is_nested
from clinfit.engine.inference.quantities import cv_percent, lognormal_cv_percent
from clinfit.engine.model.model import Model
from clinfit.engine.model.parameters import Effect, Parameter, Role
from clinfit.engine.model.responses import MEASURED, Response
from clinfit.graph import ONE, ZERO, Node, evaluate, substitute, symbol, symbols_in
from clinfit.graph.functions import TRUTH_OPS, log
from clinfit.graph.traversal import nodes_under
from clinfit.language.expressions import cell_reader, column, data_values, is_data
from clinfit.population.fitted.grid import axis_of, axis_values
from clinfit.population.fitted.parts import subjects_in

TYPICAL, COVARIATES = "Typical values", "Covariate effects"
SUBJECTS, OCCASIONS = "Variation between subjects", "Variation between occasions"
CORRELATIONS, RESIDUAL, DERIVED = "Correlations", "Residual error", "Derived"
BEFORE_OTHER_GROUPINGS = (TYPICAL, COVARIATES, SUBJECTS, OCCASIONS)
AFTER_OTHER_GROUPINGS = (CORRELATIONS, RESIDUAL, DERIVED)

_ANY_VALUE = 0.7  # for a symbol, where only the form of an expression matters
_LARGE_CURVE = 1e100  # at which additive noise is nothing beside proportional noise
_CURVE = symbol("curve", "")


class ParameterUses:
    """Each parameter's section and CV%, read from the model's sketch, where a fixed parameter is still a symbol."""

    def __init__(self, model: Model) -> None:
        self._model, sketch = model, model.sketch
        responses = [response.mapped(self._written_out) for response in sketch.responses]
        pk_nodes = [node for call in sketch.pk_calls.values() for node in call.nodes]
        kinetics = self._written_out([*sketch.system.nodes, *pk_nodes])
        self._roots = [*kinetics, *(node for response in responses for node in response.law.nodes)]
        self._nodes = nodes_under(self._roots)
        # A likelihood that is written out, as for values below a limit, has noise in it, but does not say where.
        measured = [each for each in responses if each.follow_up is None]
        self._responses = [each for each in measured if not each.law.distribution.is_only_a_density]
        curves = [node for response in self._responses for node in response.law.distribution.signal()]
        laws = [node for response in self._responses for node in response.law.nodes]
        self._noise = set(symbols_in(laws)) - set(symbols_in([*curves, *kinetics]))
        self._symbols: dict[Node, set[Node]] = {}
        self._parents: dict[Node, list[Node]] = defaultdict(list)
        for node in self._nodes:
            self._symbols[node] = {node} if node.op == "symbol" else set().union(*(self._symbols[x] for x in node.args))
            for arg in node.args if node.op not in TRUTH_OPS else ():
                self._parents[arg].append(node)
        roles = model.table.roles
        not_covariates = {column(name) for name in (_axis_within_subjects(model), roles.time, roles.amount) if name}
        self._covariates = {node for node in symbols_in(self._nodes) if is_data(node)} - not_covariates

    def _written_out(self, nodes: list[Node]) -> list[Node]:
        meanings = {predictor.symbol: predictor.value() for predictor in self._model.sketch.predictors}
        while symbols_in(nodes, "predictor"):  # an offset may name another predictor
            nodes = substitute(nodes, meanings)
        return nodes

    def section(self, parameter: Parameter) -> str:
        """The heading that it belongs under."""
        if parameter.role is Role.CORRELATION:
            return CORRELATIONS
        if parameter.role is Role.SD:
            return self._variation(parameter)
        if parameter.symbol in self._noise:
            return RESIDUAL
        if (scaled := self._effect_scaled_by(parameter)) is not None:
            return self._variation(scaled.sd)
        return COVARIATES if parameter.role is Role.SLOPE or self._brings_covariate(parameter) else TYPICAL

    def _effect_scaled_by(self, parameter: Parameter) -> Effect | None:
        """The effect that it multiplies, if that is its only use. It is then that effect's sd in all but name."""
        uses = [(node.op, set(node.args)) for node in self._parents[parameter.symbol]]
        return next((x for x in self._model.effects if uses == [("mul", {parameter.symbol, x.symbol})]), None)

    def _variation(self, sd: Parameter) -> str:
        effects = [effect for effect in self._model.effects if effect.sd == sd]
        grouping = next(each for each in self._model.groupings if each.name == effects[0].grouping)
        name, subjects = subjects_in(self._model) or ("", grouping.factor)
        if grouping.name == name:  # a control stream gives each occasion an ETA of its own, and the data choose one
            is_by_occasion = len(effects) > 1 and all(self._is_switched(effect.symbol) for effect in effects)
            return OCCASIONS if is_by_occasion else SUBJECTS
        if name and grouping.size > len(subjects.levels) and is_nested(grouping, subjects.codes):
            return OCCASIONS
        return f"Variation between levels of {grouping.name}"

    def _is_switched(self, effect: Node) -> bool:
        """Whether a flag chooses the rows on which it counts."""
        choices = [node for node in self._nodes if node.op in ("select", "mul")]
        return any(self._is_term(effect, node) and any(map(self._is_flag, node.args)) for node in choices)

    def _brings_covariate(self, parameter: Parameter) -> bool:
        """Whether at 0 or 1 it takes a covariate out of a subject's typical value, and leaves the rest standing."""
        has_terms = any(each.intercept == parameter and not each.is_plain for each in self._model.sketch.predictors)
        if has_terms or not self._model.groupings:
            return False
        for node in (node for node in self._nodes if parameter.symbol in self._symbols[node]):
            others = self._symbols[node] - {parameter.symbol}
            if any(other.detail[0] not in ("parameter", "effect") for other in others - self._covariates):
                return False
            for neutral in (ZERO, ONE):
                [rest] = substitute([node], {parameter.symbol: neutral})
                lost = others - set(symbols_in([rest]))
                if not lost <= self._covariates:
                    return False
                if lost and 0 < abs(_typical_value(rest)) < math.inf:
                    return True
            if symbols_in(others, "effect") and node.op not in ("add", "sub"):  # a sum may be a logarithm
                return False
        return False

    def cv_percent(self, parameter: Parameter, value: float) -> float | None:
        """The coefficient of variation that this sd gives a log-normal quantity, or proportional noise."""
        if parameter.role is Role.SD:
            effects = [effect.symbol for effect in self._model.effects if effect.sd == parameter]
            if any(map(self._is_a_log, effects)):
                return lognormal_cv_percent(value)
            return cv_percent(self._model, parameter.name, value)
        if parameter.is_linked or parameter.symbol not in self._noise or value == 0:
            return None
        own = [each for each in self._responses if parameter.symbol in symbols_in(each.law.nodes)]
        found = {self._noise_cv(response, parameter.symbol, abs(value)) for response in own}
        return found.pop() if len(found) == 1 else None

    def _noise_cv(self, response: Response, parameter: Node, value: float) -> float | None:
        distribution = response.law.distribution
        if not distribution.is_gaussian or response.law.is_truncated:
            return None
        fixed = {each.symbol: each.given for each in self._model.parameters.values() if each.fixed is not None}
        fixed.pop(parameter, None)
        mean, sd = distribution.args
        [sd] = substitute([sd], fixed | {mean: _CURVE})
        if not all(leaf is _CURVE or leaf.detail[0] == "parameter" or is_data(leaf) for leaf in symbols_in([sd])):
            return None
        if (distribution.is_logged, response.transform) in ((True, MEASURED), (False, log(MEASURED))):
            return lognormal_cv_percent(value) if self._is_the_sd(parameter, sd, _ANY_VALUE) else None
        is_plain = response.transform is MEASURED and not distribution.is_logged
        return 100 * value if is_plain and self._is_the_sd(parameter, sd / _CURVE, _LARGE_CURVE) else None

    def _is_the_sd(self, parameter: Node, sd: Node, curve: float) -> bool:
        """On every row where it counts at all, as one study's or one assay's error does on its own rows."""
        cells, tried = cell_reader(self._model.table), np.array([[0.2], [0.3]])
        trial = {parameter: tried, _CURVE: curve}
        [found] = evaluate([sd], lambda leaf: cells(leaf) if is_data(leaf) else trial.get(leaf, _ANY_VALUE))
        found = found + 0 * tried
        counts = np.abs(found[0] - found[1]) > 0
        return bool(counts.any() and np.allclose(found[:, counts], tried))

    def is_on_log_scale(self, parameter: Parameter) -> bool:
        """Whether a typical value is estimated as its logarithm, as in `CL = exp(theta + eta)`."""
        return not parameter.is_linked and self._is_a_log(parameter.symbol)

    def _is_a_log(self, leaf: Node) -> bool:
        """Whether some quantity is proportional to exp(leaf), other than on its way to a logit or a Box-Cox power."""
        exponentials = [node for node in self._nodes if node.op == "exp" and self._is_term(leaf, node.args[0])]
        # A power of exp(leaf) is simplified to exp(power * leaf), which leaves exp(leaf) itself only in comparisons.
        used = [x for x in exponentials if self._parents[x] or x in self._roots or symbols_in([x], "parameter")]
        return not all(map(self._meets_one, used))

    def _is_term(self, leaf: Node, total: Node) -> bool:
        """Whether the leaf is added into the total just once, on every row or on those that a flag chooses."""
        holders = [arg for arg in total.args if leaf in self._symbols[arg]]
        if total.op == "select":
            is_additive = bool(holders) and total.args[0] not in holders
        elif total.op == "mul":
            is_additive = len(holders) == 1 and any(map(self._is_flag, total.args))
        elif total.op == "sub":
            is_additive = holders == [total.args[0]]
        else:
            is_additive = total.op == "add" and len(holders) == 1
        return total is leaf or (is_additive and all(self._is_term(leaf, arg) for arg in holders))

    def _is_flag(self, node: Node) -> bool:
        if not is_data(node):
            return False
        [values] = data_values([node], self._model.table)
        return bool(np.isin(values[~np.isnan(values)], (0, 1)).all())

    def _meets_one(self, node: Node) -> bool:
        """Whether it, or a multiple or root of it, is added to 1 or has 1 taken from it."""
        for parent in self._parents[node]:
            if parent.op in ("add", "sub") and ONE in parent.args:
                return True
            is_by_parameters = all(x.detail[0] == "parameter" for x in self._symbols[parent] - self._symbols[node])
            if parent.op in ("mul", "div", "sqrt") and is_by_parameters and self._meets_one(parent):
                return True
        return False


def _typical_value(node: Node) -> float:
    return evaluate([node], lambda leaf: 0.0 if leaf.detail[0] == "effect" else _ANY_VALUE)[0]


def _axis_within_subjects(model: Model) -> str | None:
    """The column that each subject's curve runs along."""
    axis, subjects = axis_of(model), subjects_in(model)
    if axis is None or subjects is None:
        return axis
    pairs = np.unique([subjects[1].codes, np.nan_to_num(axis_values(model, axis))], axis=1)
    return axis if pairs.shape[1] > len(subjects[1].levels) else None
