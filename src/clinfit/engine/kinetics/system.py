"""What a model says about its compartments, before any table is bound to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from clinfit.graph import ZERO, Node, substitute, symbol, symbols_in

TIME = symbol("time", "t")
DOSE_STATEMENTS = ("f", "lag", "dur", "rate")
PK_ARGUMENTS = ("cl", "v", "ka", "q", "vp", "q2", "vp2", "vmax", "km", "mtt", "n")
DEFAULT_TOLERANCE = 1e-6

_PERIPHERALS = {"peripheral": ("q", "vp"), "peripheral2": ("q2", "vp2")}


def amount_in(compartment: str) -> Node:
    return symbol("state", compartment)


def pk_compartments(arguments: dict[str, Node] | set[str]) -> list[str]:
    """The compartments that these arguments of `pk` spell, in the order of their numbers."""
    peripherals = [name for name, (flow, _) in _PERIPHERALS.items() if flow in arguments]
    return ["depot", "central", *peripherals] if "ka" in arguments else ["central", *peripherals]


def peripherals_of(pk: dict[str, Node]) -> list[tuple[Node, Node]]:
    """Each peripheral compartment's clearance and volume."""
    return [(pk[flow], pk[volume]) for flow, volume in _PERIPHERALS.values() if flow in pk]


def pk_slopes(pk: dict[str, Node]) -> dict[str, Node]:
    """The differential equations of `pk`, for when there is no closed form."""
    concentration = amount_in("central") / pk["v"]
    slopes = {"central": -pk.get("cl", ZERO) * concentration}
    if "vmax" in pk:
        slopes["central"] -= pk["vmax"] * concentration / (pk["km"] + abs(concentration))
    if "ka" in pk:
        slopes["depot"] = -(pk["ka"] * amount_in("depot"))
        slopes["central"] -= slopes["depot"]
    for name, (flow, volume) in zip(_PERIPHERALS, peripherals_of(pk), strict=False):
        slopes[name] = flow * (concentration - amount_in(name) / volume)
        slopes["central"] -= slopes[name]
    return {name: slopes[name] for name in pk_compartments(pk)}


@dataclass(frozen=True)
class System:
    pk: dict[str, Node] = field(default_factory=dict)  # empty without `pk(...)`
    own_slopes: dict[str, Node] = field(default_factory=dict)  # from `d/dt` lines
    initial: dict[str, Node] = field(default_factory=dict)
    dosing: dict[tuple[str, str], Node] = field(default_factory=dict)  # ("lag", "depot") and the like
    tolerance: float = DEFAULT_TOLERANCE
    carry_forward: bool = False  # whether an interval takes its covariates from the row that begins it
    has_relative_noise: bool = False  # then the smallest level weighs as much as the peak
    leaps: bool = False  # whether an ODE is extrapolated to its steady state, which is quick but roughens gradients
    carried: dict[Node, Node] = field(default_factory=dict)  # each `previous(...)`, and what a row hands on to it
    starts_off: tuple[str, ...] = ()  # the compartments that stay empty until a record turns them on
    dose_into: str | None = None  # where a dose with no CMT goes, if not into the first compartment
    only_doses_into: tuple[str, ...] | None = None  # where the equations take any dose for one into these
    follows_nonmem: bool = False  # in when it starts, and in which row a late dose takes its values from

    @property
    def compartments(self) -> list[str]:
        return (pk_compartments(self.pk) if self.pk else []) + list(self.own_slopes)

    @property
    def has_closed_form(self) -> bool:
        return not self.own_slopes and "vmax" not in self.pk

    @property
    def empties_without_doses(self) -> bool:
        """Whether it is sure to have no baseline of its own, as a turnover model has."""
        sources = substitute(list(self.own_slopes.values()), dict.fromkeys(map(amount_in, self.compartments), ZERO))
        return self.has_closed_form or (not self.initial and all(source is ZERO for source in sources))

    @property
    def slopes(self) -> dict[str, Node]:
        return (pk_slopes(self.pk) if self.pk else {}) | self.own_slopes

    @property
    def nodes(self) -> list[Node]:
        parts = (self.pk, self.own_slopes, self.initial, self.dosing, self.carried)
        return [node for part in parts for node in part.values()]

    def running_totals(self, observed: Sequence[Node]) -> list[str]:
        """The states that only add something up, such as an area: no response and no other kind of state reads them."""
        others, totals = self.slopes, list[str]()
        while True:
            read = {*observed, *symbols_in(others.values(), "state")}
            if not (unread := [name for name in others if name in self.own_slopes and amount_in(name) not in read]):
                return totals
            totals += unread
            others = {name: slope for name, slope in others.items() if name not in unread}

    def dosing_places(self) -> list[tuple[str, Node]]:
        return [(statement, node) for (statement, _), node in self.dosing.items()]

    def mapped(self, convert: Callable[[list[Node]], Sequence[Node]]) -> "System":
        nodes = iter(convert(self.nodes))
        return replace(
            self,
            pk={name: next(nodes) for name in self.pk},
            own_slopes={name: next(nodes) for name in self.own_slopes},
            initial={name: next(nodes) for name in self.initial},
            dosing={key: next(nodes) for key in self.dosing},
            carried={leaf: next(nodes) for leaf in self.carried},
        )
