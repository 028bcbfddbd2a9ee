"""The time since the latest dose and its amount, between rows, where a repeat of a dose can change them."""

from collections.abc import Callable, Sequence
from functools import cached_property

from clinfit.engine.kinetics.system import TIME
from clinfit.graph import Node, substitute, symbol, symbols_in
from clinfit.graph.functions import select
from clinfit.graph.node import Loop
from clinfit.language.expressions import column

SINCE_DOSE, LAST_DOSE = column("time since dose"), column("last dose")  # on each row
RUNNING = {leaf: symbol("dose clock", leaf.detail[1]) for leaf in (SINCE_DOSE, LAST_DOSE)}  # and at any time


def running(nodes: Sequence[Node]) -> list[Node]:
    """Expressions with the clock's columns made to run between rows, as inside `d/dt`."""
    return substitute(nodes, RUNNING)


def after_dose(nodes: Sequence[Node], time: Node, amount: Node, has_dose: Node) -> list[Node]:
    """Running expressions in terms of TIME, given the latest dose."""
    return substitute(nodes, {RUNNING[SINCE_DOSE]: has_dose * (TIME - time), RUNNING[LAST_DOSE]: has_dose * amount})


class DoseClock:
    """Follows the latest dose through a loop over events."""

    def __init__(self, loop: Loop, field: Callable[[str], Node], time: Node, happens: Node) -> None:
        self._loop, self._field, self._time, self._happens = loop, field, time, happens

    @cached_property
    def _latest(self) -> list[Node]:
        """The latest dose's time and amount, and whether there is one. Few models ask, so their data wait till then."""
        is_given, latest = self._happens & self._field("is_given"), [self._loop.carry(0) for _ in range(3)]
        for carried, value in zip(latest, (self._time, self._field("amount"), is_given), strict=True):
            self._loop.update(carried, select(is_given | self._field("resets"), value, carried))
        return latest

    def over_interval(self, nodes: Sequence[Node]) -> list[Node]:
        return after_dose(nodes, *self._latest) if symbols_in(nodes, "dose clock") else list(nodes)

    def at_steady_state(self, nodes: Sequence[Node]) -> list[Node]:
        interval = self._field("interval")
        return after_dose(nodes, self._time - interval, self._field("amount"), interval > 0)
