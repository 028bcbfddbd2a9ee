"""Derivatives of a graph, as more nodes of it.

Reverse mode serves wherever no state is carried, sums over loops included. A loop that carries state is
differentiated forwards, since a subject has few parameters and tangents need no tape.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import NamedTuple

from clinfit.graph.cuts import narrowest_cut
from clinfit.graph.functions import add_up, equal, select
from clinfit.graph.node import FUNCTIONS, ONE, ZERO, Loop, Node, as_node
from clinfit.graph.traversal import in_order

_PASS_THROUGH = ("carry", "final", "total", "pin")
_TYPICAL_TURNS = 10
_MINUS_ONE = as_node(-1)


def _smooth_args(node: Node) -> Sequence[Node]:
    """The arguments whose small changes move this node."""
    function = FUNCTIONS.get(node.op)
    if function is None:
        return node.args if node.op in _PASS_THROUGH else ()
    if node.op == "select":
        return node.args[1:]
    return node.args if function.partials or function.choice or function.tangent else ()


def _influence(outputs: Sequence[Node], inputs: Sequence[Node]) -> dict[Node, int]:
    """The nodes between inputs and outputs, each after its arguments, with a bit for each input that moves it."""
    bits = {node: 1 << position for position, node in enumerate(inputs)}
    roots = list(outputs)

    def children(node: Node) -> Sequence[Node]:
        if node in bits:
            return ()
        if node.op == "carry" and node.detail.next is not None:  # None while its loop is being built
            roots.append(node.detail.next)
        return _smooth_args(node)

    order = in_order(roots, children)
    influence = {node: bits.get(node, 0) for node in order}
    inner = [(node, _smooth_args(node)) for node in order if node not in bits]
    carries = [node for node, _ in inner if node.op == "carry" and node.detail.next is not None]
    while True:
        for node, args in inner:
            for arg in args:
                influence[node] |= influence[arg]
        stale = [node for node in carries if influence[node.detail.next] & ~influence[node]]
        if not stale:
            return {node: moved_by for node, moved_by in influence.items() if moved_by}
        for node in stale:
            influence[node] |= influence[node.detail.next]


def jacobian(outputs: Sequence[Node], inputs: Sequence[Node]) -> list[list[Node]]:
    """Forward mode: one row an output, one column an input. The inputs count as independent of each other."""
    influence = _influence(outputs, inputs)
    columns, partials_of = [], cache(_partials)
    for position, seed in enumerate(inputs):
        tangents = {seed: ONE}
        moved = [node for node, bits in influence.items() if bits >> position & 1 and node is not seed]
        for node in moved:
            tangents[node] = _tangent(node, [tangents.get(arg, ZERO) for arg in node.args], partials_of)
        for node in moved:
            if node.op == "carry":
                tangents[node].detail.next = tangents.get(node.detail.next, ZERO)
        columns.append([tangents.get(output, ZERO) for output in outputs])
    return [[column[row] for column in columns] for row in range(len(outputs))]


def _work_of_tangents(outputs: Sequence[Node], inputs: Sequence[Node], loop: Loop) -> int:
    moved = _influence(outputs, inputs).items()
    return sum(bits.bit_count() * (_TYPICAL_TURNS if loop.holds(node) else 1) for node, bits in moved)


def _tangent(node: Node, of_args: list[Node], partials_of: Callable[[Node], list[Node]]) -> Node:
    if node.op in _PASS_THROUGH:
        loop = node.loop if node.op in ("carry", "pin") else node.detail
        return getattr(loop, node.op)(of_args[0])
    function = FUNCTIONS[node.op]
    if function.choice is not None:
        condition, if_true, if_false = function.choice(*node.args)
        return select(condition, of_args[if_true], of_args[if_false])
    if function.tangent is not None:
        return function.tangent(node, *of_args)
    tangent = ZERO
    for partial, of_arg in zip(partials_of(node), of_args, strict=True):
        if of_arg is ZERO:
            continue
        if partial is _MINUS_ONE:
            tangent -= of_arg
        else:
            term = of_arg if partial is ONE else of_arg * partial
            tangent = term if tangent is ZERO else tangent + term
    return tangent


def _partials(node: Node) -> list[Node]:
    rule = FUNCTIONS[node.op].partials
    assert rule is not None
    return list(map(as_node, rule(node, *node.args)))


class _Adjoint(NamedTuple):
    """A derivative of the output that holds where `guard` does and is 0 elsewhere.

    The guard travels beside the value, because zeroing at once would meet a NaN from an untaken branch further down.
    """

    value: Node
    guard: Node = ONE

    def settled(self) -> Node:
        return select(self.guard, self.value, 0)


def _merged(parts: list[_Adjoint]) -> _Adjoint:
    if all(part.guard is parts[0].guard for part in parts):
        return _Adjoint(add_up(part.value for part in parts), parts[0].guard)
    value = add_up(part.settled() for part in parts)
    return _Adjoint(value, ONE if any(part.guard is ONE for part in parts) else ~equal(value, 0))


def gradient(output: Node, inputs: Sequence[Node]) -> list[Node]:
    """Reverse mode. An input that is read inside a loop gets the derivative by its value in that turn."""
    return gradients([output], inputs)[0]


def gradients(outputs: Sequence[Node], inputs: Sequence[Node]) -> list[list[Node]]:
    """The gradient of each output. They share the tangents that a loop carries."""
    reverse = _ReverseSweep(outputs, inputs)
    sweeps = [reverse.sweep(output, None) for output in outputs]
    return [[_merged(found[node]).settled() if node in found else ZERO for node in inputs] for found in sweeps]


class _ReverseSweep:
    def __init__(self, outputs: Sequence[Node], inputs: Sequence[Node]) -> None:
        self.inputs = set(inputs)
        self.active = _influence(outputs, inputs)
        self.stateful = {node.loop for node in self.active if node.op == "carry" and node not in self.inputs}
        self.through_loops: dict[Node, dict[Node, _Adjoint]] = {}

    def sweep(self, output: Node, loop: Loop | None) -> dict[Node, list[_Adjoint]]:
        """The derivatives of `output` by the inputs and by whatever enters `loop` from outside."""

        def is_edge(node: Node) -> bool:
            return node in self.inputs or (loop is not None and not loop.holds(node))

        if output not in self.active:
            return {}
        adjoints = {output: [_Adjoint(ONE)]}
        for node in reversed(in_order([output], lambda node: () if is_edge(node) else self._sources(node))):
            if node in adjoints and not is_edge(node):
                for source, part in self._passed_down(node, _merged(adjoints.pop(node))):
                    if source in self.active:
                        adjoints.setdefault(source, []).append(part)
        return adjoints

    def _sources(self, node: Node) -> Collection[Node]:
        if node.op not in ("total", "final"):
            return [arg for arg in _smooth_args(node) if arg in self.active]
        if node not in self.through_loops:
            forwards = node.op == "final" or node.detail in self.stateful
            self.through_loops |= self._forwards(node.detail) if forwards else {node: self._summed(node)}
        return self.through_loops[node]

    def _passed_down(self, node: Node, adjoint: _Adjoint) -> list[tuple[Node, _Adjoint]]:
        value, guard = adjoint
        if node in self.through_loops:
            partials_by_source = self.through_loops[node].items()
            return [(source, _Adjoint(value * part.value, guard & part.guard)) for source, part in partials_by_source]
        if node.op == "pin":
            return [(node.args[0], adjoint)]
        function = FUNCTIONS[node.op]
        if function.choice is not None:
            condition, if_true, if_false = function.choice(*node.args)
            branches = ((if_true, condition), (if_false, ~condition))
            return [(node.args[index], _Adjoint(value, guard & taken)) for index, taken in branches]
        return [(arg, _Adjoint(value * part, guard)) for arg, part in zip(node.args, _partials(node), strict=True)]

    def _summed(self, total: Node) -> dict[Node, _Adjoint]:
        """The derivative of a sum is the sum of derivatives, gathered in the same pass over the loop."""
        loop: Loop = total.detail
        partials = {}
        for source, parts in self.sweep(total.args[0], loop).items():
            partial = _merged(parts)
            if not loop.holds(source):
                summed = loop.total(partial.settled())
                partial = _Adjoint(summed, ONE if partial.guard is ONE else ~equal(summed, 0))
            partials[source] = partial
        return partials

    def _forwards(self, loop: Loop) -> dict[Node, dict[Node, _Adjoint]]:
        """The derivatives of all of a loop's results, from one set of tangents."""
        results = [node for node in self.active if node.op in ("total", "final") and node.detail is loop]
        entering = list({source: None for result in results for source in self._entering(result)})
        # Each source costs a set of tangents. The fewest are not always the cheapest, since each of them moves more.
        sources, fewest = self._independent(entering), narrowest_cut(entering, cache(self._moved_by))
        if len(fewest) < len(sources):
            sources = min(sources, fewest, key=lambda inputs: _work_of_tangents(results, inputs, loop))
        return {
            result: {source: _Adjoint(part, ~equal(part, 0)) for source, part in zip(sources, row, strict=True)}
            for result, row in zip(results, jacobian(results, sources), strict=True)
        }

    def _entering(self, result: Node) -> list[Node]:
        loop: Loop = result.detail

        def children(node: Node) -> list[Node]:
            if node is not result and not loop.holds(node):
                return []
            assert node not in self.inputs, "an input cannot be read inside a loop that carries state"
            following = [node.detail.next] if node.op == "carry" else []
            return [arg for arg in (*_smooth_args(node), *following) if arg in self.active]

        return [node for node in in_order([result], children) if node is not result and not loop.holds(node)]

    def _independent(self, sources: list[Node]) -> list[Node]:
        """Leave out those that are functions of the others, such as 1/V beside V."""
        given = set(sources)
        implied: dict[Node, bool] = {}
        for node in self.active:
            moving = self._moved_by(node)
            implied[node] = bool(moving) and all(arg in given or implied[arg] for arg in moving)
        return [source for source in sources if not implied[source]]

    def _moved_by(self, node: Node) -> list[Node]:
        """Where a plain function gets its changes from."""
        if node.op not in FUNCTIONS or node in self.inputs:
            return []
        return [arg for arg in _smooth_args(node) if arg in self.active]
