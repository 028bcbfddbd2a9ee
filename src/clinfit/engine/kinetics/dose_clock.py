"""The time since the latest dose and its amount, between rows, where a repeat of a dose can change them."""

from collections.abc import Callable, Sequence

from clinfit.engine.kinetics.system import TIME
from clinfit.graph import Node, substitute, symbol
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
        is_given = happens & field("is_given")
        self._latest = [loop.carry(0) for _ in range(3)]
        for carried, value in zip(self._latest, (time, field("amount"), is_given), strict=True):
            loop.update(carried, select(is_given | field("resets"), value, carried))
        self._before_steady_state = [time - field("interval"), field("amount"), field("interval") > 0]

    def over_interval(self, nodes: Sequence[Node]) -> list[Node]:
        return after_dose(nodes, *self._latest)

    def at_steady_state(self, nodes: Sequence[Node]) -> list[Node]:
        return after_dose(nodes, *self._before_steady_state)
