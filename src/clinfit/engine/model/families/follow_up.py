"""The response of a `Surv` line: whether a row's time at risk ended in an event.

Its likelihood needs integrals of the hazard, which only a pass over the rows can work out. Until then each is an opaque
node whose arguments are the hazard's, so that it shows what it depends on and follows any substitution.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from clinfit.engine.model.families.family import Distribution, Family, Information
from clinfit.graph import Node, symbol
from clinfit.graph.functions import exp, log, select
from clinfit.graph.node import FUNCTIONS, Function, apply

RUNNING_TIME = symbol("event", "t")  # `t` inside a hazard
OF_FOLLOW_UP = "of_follow_up"  # the opaque nodes' operation

FUNCTIONS[OF_FOLLOW_UP] = Function(lambda *_: np.float64(math.nan))


@dataclass(frozen=True)
class FollowUp:
    """The left of a `Surv` line, as expressions of the data, and the kind of its right."""

    start: Node | None
    stop: Node  # the right end of an interval
    event: Node | None  # None for an interval, and where new rows lack the column
    left: Node | None  # of an interval
    rows: Node
    lifetime: Family | None  # None for `hazard(...)`, whose one argument is the hazard
    is_along_records: bool = False  # whether the time at risk spans a subject's records, and so ends at the row's TIME

    @property
    def links_rows(self) -> bool:
        """Whether a subject's rows follow on from each other, and are not each a lifetime of its own."""
        return self.is_along_records or (self.start is not None and self.start.op != "constant")

    def __call__(self, *args: Node) -> "AtRisk":
        return AtRisk(self, args)


class Quantity(Enum):
    """What a pass gives on each row."""

    SURVIVED = auto()  # the hazard that is known to have brought no event
    SINCE_START = auto()  # the cumulative hazard since the start, which may lie several rows back
    LOG_EVENT = auto()  # the log of the hazard at the event, or of its interval's chance; 0 with no event
    EXPOSED = auto()  # the cumulative hazard over the row's whole time
    EXPECTED = auto()  # the same, up to an event within an interval
    HAPPENED = auto()


@dataclass
class AtRisk(Distribution):
    """The value is 1 for an event and 0 for none, and the curve is the chance of none between start and stop."""

    follow_up: FollowUp
    of_hazard: Sequence[Node]
    is_discrete = True
    spreads = ()

    def __post_init__(self) -> None:
        self.signed = () if self.lifetime is None else self.lifetime.signed  # type: ignore[misc]

    @property
    def args(self) -> list[Node]:
        return list(self.of_hazard)

    @property
    def lifetime(self) -> Distribution | None:
        family = self.follow_up.lifetime
        return None if family is None else family.build(*self.of_hazard)

    def quantity(self, which: Quantity) -> Node:
        return apply(OF_FOLLOW_UP, symbol("event", (which, self.follow_up)), *self.of_hazard)

    def curve(self) -> Node:
        return exp(-self.quantity(Quantity.SINCE_START))

    def signal(self) -> list[Node]:
        return self.args if self.lifetime is None else self.lifetime.signal()

    def log_density(self, y: Node) -> Node:
        return self.quantity(Quantity.LOG_EVENT) - self.quantity(Quantity.SURVIVED)

    def information(self) -> Information:
        """Fisher's is the integral of h g g', for the gradient g of log h. The first term has g's mean over the time at
        risk. The second has g's distance from that mean at the event, whose square is on average the rest."""
        exposed, happened = self.quantity(Quantity.EXPOSED), self.quantity(Quantity.HAPPENED)
        log_exposed = select(exposed > 0, log(exposed), 0)
        return [
            (log_exposed, self.quantity(Quantity.EXPECTED)),
            (self.quantity(Quantity.LOG_EVENT) - log_exposed, happened),
        ]
