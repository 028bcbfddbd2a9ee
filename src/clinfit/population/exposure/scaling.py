"""How a curve is scaled from the model's own concentration: by a change of unit, as in `1000*pk(...)`, or a logarithm.

It reads the model as written, where a fixed volume is still a name and so cannot pass for a change of unit.
"""

import math
import re
from collections.abc import Iterable, Mapping
from functools import cached_property

from clinfit.engine.kinetics.dose_clock import LAST_DOSE, RUNNING
from clinfit.engine.kinetics.system import amount_in
from clinfit.engine.model.model import Model
from clinfit.engine.model.responses import response_name
from clinfit.graph import ONE, ZERO, Node, symbol, symbols_in
from clinfit.graph.functions import exp
from clinfit.graph.traversal import nodes_under
from clinfit.language.expressions import columns_in, is_data
from clinfit.population.fitted.nonmem_curves import unlogged
from clinfit.tables.roles import is_name_for

_VOLUME = re.compile(r"(?i)v")
_MOLAR_MASS = re.compile(r"(?i)mwt?(\b|_)|mol")

Factors = dict[Node, int]  # of a product, each with its power


def level_of(model: Model, name: str, curve: Node) -> Node | None:
    """The drug's level, where a response's column holds its logarithm, as in `LNDV ~ log(pk(...))`."""
    if name not in map(response_name, model.responses):
        return None
    level = _antilog(_as_written(model, name))
    if level is None or not _holds_drug(level) or set(symbols_in([level], "state")) - {amount_in("central")}:
        return None
    return _antilog(curve)


def _antilog(node: Node) -> Node | None:
    if node.op not in ("add", "sub") or sum(arg.op == "constant" for arg in node.args) != 1:
        return unlogged(node)
    shift, logged = sorted(node.args, key=lambda arg: arg.op != "constant")
    if (level := unlogged(logged)) is None or (node.op == "sub" and shift is node.args[0]):
        return None
    shift *= logged.args[1] if logged.op == "div" else ONE
    return level * exp(shift if node.op == "add" else -shift)


def _as_written(model: Model, name: str) -> Node:
    curves = {response_name(each): each.curve for each in model.sketch.responses if each.follow_up is None}
    return {**model.individual, **model.sketch.definitions, **curves}[name]


def _holds_drug(node: Node) -> bool:
    if symbols_in([node], "state", "pk") or {LAST_DOSE, RUNNING[LAST_DOSE]} & set(symbols_in([node])):
        return True
    return any(is_name_for("DOSE", name) for name in columns_in([node]))


def _is_prefix(number: float) -> bool:
    """Whether it is a power of 1000, as between milli and micro."""
    return 0 < number < math.inf and abs(math.log(number, 1000) - round(math.log(number, 1000))) < 1e-9


class UnitScale:
    """The constants between a dose over the model's volume and a curve. A scale is NaN where the model leaves it open.

    `route` is the dosed compartment, and `holds` says which conditions on the covariates are true.
    """

    def __init__(self, model: Model, route: str | None, holds: Mapping[Node, bool]) -> None:
        self._model, self._route, self._holds = model, route, holds
        sketch, parameters = model.sketch, model.parameters.values()
        self._fixed = {
            symbol(kind, each.name): each.fixed
            for each in parameters
            if each.fixed and not _VOLUME.match(each.name) and (_is_prefix(each.fixed) or _MOLAR_MASS.match(each.name))
            for kind in ("parameter", "predictor")
        }
        volumes = {line.symbol for line in sketch.predictors if _VOLUME.match(line.name)}
        volumes |= {each.symbol for each in parameters if _VOLUME.match(each.name)}
        defined = {node for name, node in sketch.definitions.items() if _VOLUME.match(name) and not _holds_drug(node)}
        # Beside a volume that the kinetics use, a definition such as `VS = V/1000` is only a scale.
        in_use = (volumes | defined) & set(nodes_under(sketch.system.slopes.values()))
        self._volumes = volumes | {node for node in defined if node in in_use or in_use.isdisjoint(node.args)}

    def of_curve(self, name: str) -> float:
        written = _as_written(self._model, name)
        level = _antilog(written)
        return self._scale(written if level is None else level) * self._of_doses()

    def _of_doses(self) -> float:
        """A change of unit that is written as a bioavailability, as in `f(depot) = 1000`."""
        dosing = self._model.sketch.system.dosing
        shares = [node for (kind, name), node in dosing.items() if kind == "f" and self._route in (name, None)]
        if not shares or self._model.single_dose_time is not None:
            return 1.0
        factors = self._factors(shares[0])
        return self._of_product(factors) if self._volumes & factors.keys() else self._units(factors)

    def _scale(self, node: Node) -> float:
        factors = self._factors(node)
        carriers = [part for part, power in factors.items() if power > 0 and _holds_drug(part)]
        if len(carriers) != 1:
            return 1.0
        [carrier] = carriers
        others = [power for part, power in self._variables(factors).items() if part is not carrier]
        if carrier in self._model.sketch.pk_calls:
            is_concentration = not others
        else:
            is_concentration = carrier in symbols_in([carrier], "state") and others == [-1]
        own = self._constants(factors) if is_concentration else self._of_product(factors)
        return own * self._scale_within(carrier)

    def _scale_within(self, carrier: Node) -> float:
        if call := self._model.sketch.pk_calls.get(carrier):  # as in `pk(cl=CL/1000, v=V/1000)`
            sizes = [self._units(self._factors(call.arguments[key])) for key in ("v", "cl") if key in call.arguments]
            return 1 / _common(sizes, otherwise=1.0)
        if carrier.op == "select":
            condition, *branches = carrier.args
            if (holds := self._holds.get(condition)) is not None:
                branches = [branches[0] if holds else branches[1]]
            return _common(self._scale(part) for part in branches if _holds_drug(part))
        if carrier.op in ("add", "sub"):
            shared = _common((self._scale(part) for part in carrier.args if _holds_drug(part)), otherwise=1.0)
            return shared if _is_prefix(shared) else 1.0
        return self._of_states.get(carrier, 1.0)

    @cached_property
    def _of_states(self) -> dict[Node, float]:
        """Each state's scale, gathered from the dose along the flows, as in `d/dt(conc) = 1000*ka*gut/V - ...`."""
        system = self._model.sketch.system
        flows = {amount_in(name): self._terms(slope) for name, slope in system.slopes.items()}
        scales = {amount_in(self._route): 1.0} if self._route else {}
        for name, slope in system.own_slopes.items():
            terms = [*self._terms(slope), *self._terms(system.initial.get(name, ZERO))]
            if given := [term for term in terms if any(map(_holds_drug, term)) and not symbols_in(term, "state")]:
                scales[amount_in(name)] = _common(map(self._of_product, given))

        def arriving(target: Node) -> list[float]:
            return [
                scales[source] * self._of_flow(term, source, flows.get(source, []))
                for term in flows[target]
                for source in scales.keys() & symbols_in(term, "state")
            ]

        while reached := {
            state: _common(found) for state in flows if state not in scales and (found := arriving(state))
        }:
            scales |= reached
        return scales

    def _of_flow(self, gain: Factors, source: Node, own_terms: list[Factors]) -> float:
        """What one state gains for each unit that its source loses. The loss is the term most like the gain."""
        losses = [term for term in own_terms if source in symbols_in(term, "state")]
        return self._of_product(min((_product(gain, loss, -1) for loss in losses), key=len, default=gain))

    def _of_product(self, factors: Factors) -> float:
        """Any constant counts where only a volume is beside it. Elsewhere it may be the 70 of WT/70, or a volume."""
        variables = self._variables(factors)
        if variables.keys() <= self._volumes and list(variables.values()) == [-1]:
            return self._constants(factors)
        sizes = [part.detail**power for part, power in factors.items() if part.op == "constant"]
        large = [size for size in sizes if size > 0 and not _is_prefix(size) and not 0.1 < size < 10]
        covariates = [part for part in variables if part.op == "symbol" and is_data(part) and not _holds_drug(part)]
        may_be_volume = any(size < 1 for size in large) and self._volumes.isdisjoint(variables)
        return math.nan if len(large) > len(covariates) + may_be_volume else self._units(factors)

    def _units(self, factors: Factors) -> float:
        """The powers of 1000 and the molar masses."""
        return math.prod(
            value**power
            for part, power in factors.items()
            if (value := self._value(part)) and (_is_prefix(value) or part in self._fixed)
        )

    def _constants(self, factors: Factors) -> float:
        return math.prod(abs(value) ** power for part, power in factors.items() if (value := self._value(part)))

    def _variables(self, factors: Factors) -> Factors:
        return {part: power for part, power in factors.items() if self._value(part) is None}

    def _value(self, node: Node) -> float | None:
        if node in self._volumes:
            return None
        return node.detail if node.op == "constant" else self._fixed.get(node)

    def _factors(self, node: Node) -> Factors:
        """A product's factors, without its sign."""
        if node.op == "exp" and (level := _antilog(node.args[0])) is not None:
            return self._factors(level)
        if node.op == "neg":
            return self._factors(node.args[0])
        if node.op in ("mul", "div") and node not in self._volumes:
            first, second = map(self._factors, node.args)
            return _product(first, second, 1 if node.op == "mul" else -1)
        return {node: 1}

    def _terms(self, node: Node) -> list[Factors]:
        """The terms of a sum, with any bracket that holds the drug multiplied out."""
        factors = self._factors(node)
        for part, power in factors.items():
            if power == 1 and part.op in ("add", "sub", "select") and _holds_drug(part):
                rest = _product(factors, {part: 1}, -1)
                return [_product(rest, term, 1) for arg in part.args[-2:] for term in self._terms(arg)]
        return [factors]


def _product(first: Factors, second: Factors, power: int) -> Factors:
    """The first times a power of the second."""
    powers = {part: first.get(part, 0) + power * second.get(part, 0) for part in first | second}
    return {part: each for part, each in powers.items() if each}


def _common(scales: Iterable[float], otherwise: float = math.nan) -> float:
    """The one scale that all the parts have."""
    first, *others = list(scales) or [1.0]
    return first if all(math.isclose(first, other) for other in others) else otherwise
