"""How a curve is scaled from the model's own concentration: by a change of unit, as in `1000*pk(...)`, or a logarithm.

It reads the model as written, where a fixed volume is still a name and so cannot pass for a change of unit.
"""

import math
import re
from collections.abc import Iterable, Iterator

from clinfit.engine.kinetics.system import amount_in
from clinfit.engine.model.model import Model
from clinfit.engine.model.responses import response_name
from clinfit.graph import ONE, Node, symbol, symbols_in
from clinfit.graph.functions import exp
from clinfit.graph.traversal import nodes_under
from clinfit.language.expressions import columns_in
from clinfit.population.fitted.nonmem_curves import unlogged
from clinfit.tables.roles import is_name_for

_VOLUME = re.compile(r"(?i)v")
_MOLAR_MASS = re.compile(r"(?i)mwt?(\b|_)|mol")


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
    return bool(symbols_in([node], "state", "pk")) or any(is_name_for("DOSE", name) for name in columns_in([node]))


def _is_prefix(number: float) -> bool:
    """Whether it is a power of 1000, as between milli and micro."""
    return 0 < number < math.inf and abs(math.log(number, 1000) - round(math.log(number, 1000))) < 1e-9


class UnitScale:
    """The constants between a dose over the model's volume and a curve."""

    def __init__(self, model: Model) -> None:
        self._model, sketch = model, model.sketch
        parameters = model.parameters.values()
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
        self._volumes = {node for node in defined if node in in_use or in_use.isdisjoint(node.args)}

    def of_curve(self, name: str) -> float:
        written = _as_written(self._model, name)
        level = _antilog(written)
        return self._scale(written if level is None else level)

    def of_doses(self, compartment: str | None) -> float:
        """A change of unit that is written as a bioavailability, as in `f(depot) = 1000`."""
        dosing = self._model.sketch.system.dosing
        shares = [node for (kind, name), node in dosing.items() if kind == "f" and compartment in (name, None)]
        return self._prefixes(shares[0]) if shares and self._model.single_dose_time is None else 1.0

    def _scale(self, node: Node) -> float:
        """Any constant counts where it alone parts the curve from a concentration. Elsewhere only powers of 1000 do,
        since another may be the 70 of WT/70, or a volume."""
        if not _holds_drug(node):
            return 1.0
        factors = list(self._factors(node, 1))
        rest = sorted((pair for pair in factors if self._value(pair[0]) is None), key=lambda pair: -pair[1])
        carriers = [part for part, power in rest if power > 0 and _holds_drug(part)]
        if len(carriers) != 1:
            return 1.0
        [carrier] = carriers
        powers = [power for _, power in rest]
        is_amount = carrier.op == "symbol" and carrier.detail[0] == "state"
        if (carrier in self._model.sketch.pk_calls and powers == [1]) or (is_amount and powers == [1, -1]):
            own = math.prod(value**power for part, power in factors if (value := self._value(part)))
        else:
            own = self._prefixes(node)
        return own * self._scale_within(carrier)

    def _scale_within(self, carrier: Node) -> float:
        if call := self._model.sketch.pk_calls.get(carrier):  # as in `pk(cl=CL/1000, v=V/1000)`
            return 1 / _common(self._prefixes(call.arguments[key]) for key in ("v", "cl") if key in call.arguments)
        if carrier.op not in ("select", "add", "sub"):
            return 1.0
        shared = _common(self._scale(part) for part in carrier.args[-2:] if _holds_drug(part))
        return shared if carrier.op == "select" or _is_prefix(shared) else 1.0

    def _prefixes(self, node: Node) -> float:
        values = ((self._value(part), power) for part, power in self._factors(node, 1))
        return math.prod(value**power for value, power in values if value and _is_prefix(value))

    def _value(self, node: Node) -> float | None:
        if node in self._volumes:
            return None
        return node.detail if node.op == "constant" else self._fixed.get(node)

    def _factors(self, node: Node, power: int) -> Iterator[tuple[Node, int]]:
        if node.op == "exp" and (level := _antilog(node.args[0])) is not None:
            yield from self._factors(level, power)
        elif node.op in ("mul", "div") and node not in self._volumes:
            yield from self._factors(node.args[0], power)
            yield from self._factors(node.args[1], power if node.op == "mul" else -power)
        else:
            yield node, power


def _common(scales: Iterable[float]) -> float:
    """The one scale that all the parts have, or else 1."""
    first, *others = scales
    return first if all(math.isclose(first, other) for other in others) else 1.0
