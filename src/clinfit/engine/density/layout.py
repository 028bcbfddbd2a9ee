"""How a model's rows and effects lie in vector lanes, and one pass over them."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, cached_property

import numpy as np

from clinfit.engine.compiler import vector_width
from clinfit.engine.compiler.lanes import Lanes, Reader
from clinfit.engine.density.hazards import Hazard, PassState, hazard_of
from clinfit.engine.density.lookups import Lookups
from clinfit.engine.kinetics.events import Events
from clinfit.engine.kinetics.scan import scan_events
from clinfit.engine.model.families.follow_up import OF_FOLLOW_UP, FollowUp
from clinfit.engine.model.model import Model
from clinfit.engine.model.parameters import Grouping
from clinfit.graph import ONE, ZERO, Node, evaluate, symbols_in
from clinfit.graph.derivatives import jacobian
from clinfit.graph.functions import add_up, equal, select
from clinfit.graph.loops import Buffer
from clinfit.graph.node import Loop
from clinfit.graph.traversal import rewrite
from clinfit.language.expressions import cell_reader, data_nodes, data_values
from clinfit.records.plain_rows import plain_rows, single_doses
from clinfit.records.records import Delivery, Records, subjects_of
from clinfit.support.errors import ClinfitError

# A subject's nested effects join its own in one whitened vector, whose cost grows with the cube of its length.
MOST_LOCAL_EFFECTS = 16
MOST_OCCASIONS = 100  # levels of a grouping within one subject's records; each is a set of tangents

_MANY_ROWS, _MANY_SUBJECTS = 1000, 48

# The values of a grouping's effects at the item that a reader points to.
EffectSource = Callable[[Grouping, Reader], list[Node]]


class Expansion(Enum):
    """How a normal response depends on the effects, where a method simplifies that."""

    NONE = auto()
    TYPICAL_NOISE = auto()  # its sd is that at effects of 0, which NONMEM calls no interaction
    FIRST_ORDER = auto()  # and its mean is linear in the effects, about 0


@dataclass(frozen=True)
class Placement:
    """A grouping seen from the subjects. A subject's levels fill its slots from the first."""

    slot_of_row: np.ndarray
    levels: np.ndarray  # by slot and subject; -1 where a subject has fewer

    @classmethod
    def of(cls, grouping: Grouping, subject: np.ndarray) -> "Placement":
        pairs, pair_of_row = np.unique(subject * grouping.size + grouping.factor.codes, return_inverse=True)
        owner, level = np.divmod(pairs, grouping.size)
        slot = np.arange(len(pairs)) - np.searchsorted(owner, owner)
        levels = np.full((min(slot.max(), MOST_OCCASIONS) + 1, subject.max() + 1), -1)
        levels[slot[slot < len(levels)], owner[slot < len(levels)]] = level[slot < len(levels)]
        return cls(slot[pair_of_row], levels)

    @property
    def slots(self) -> int:
        return len(self.levels)


def is_nested(grouping: Grouping, subject: np.ndarray) -> bool:
    owner = np.zeros(grouping.size, dtype=int)
    owner[grouping.factor.codes] = subject
    return bool((owner[grouping.factor.codes] == subject).all())


def _local_groupings(groupings: Sequence[Grouping], subject: np.ndarray, room: int) -> dict[Grouping, Placement]:
    nested = {g: Placement.of(g, subject) for g in groupings if is_nested(g, subject)}
    local = {}
    for grouping, placement in sorted(nested.items(), key=lambda item: item[1].slots):
        room -= placement.slots * len(grouping.effects)
        if room >= 0 or placement.slots == 1:
            local[grouping] = placement
    return local


def _width(model: Model) -> int:
    """The number of lanes. A solver's lanes wait for the slowest, and a few subjects cannot fill many."""
    subjects = (
        len(subjects_of(model.table).levels)
        if model.has_records
        else min((g.size for g in model.groupings), default=_MANY_ROWS)
    )
    return vector_width(is_long=len(model.table) >= _MANY_ROWS and subjects >= _MANY_SUBJECTS and not model.has_solver)


class Layout:
    """Rows by subject. The subjects are the records' own, or else the grouping that nests the most effects.

    Effects are `local` where they belong to one subject, and `shared` where subjects cross them or sit inside them.
    `known` gives values by row to the "known" symbols that expressions use. `subject` overrides the choice.
    """

    def __init__(
        self,
        model: Model,
        known: Mapping[Node, np.ndarray] | None = None,
        most_local: int = MOST_LOCAL_EFFECTS,
        subject: np.ndarray | None = None,
        expansion: Expansion = Expansion.NONE,
    ) -> None:
        self.model, self.width, self.expansion = model, _width(model), expansion
        self.subject_of_row = self._subjects(most_local) if subject is None else subject
        self.local = _local_groupings(model.groupings, self.subject_of_row, most_local)
        self.local_slots = [g for g, placement in self.local.items() for _ in range(placement.slots)]
        self.shared = {g: Placement.of(g, self.subject_of_row) for g in model.groupings if g not in self.local}
        self.events = None if model.system is None else Events(self._records(), model.system, model.table)
        self.row = np.arange(len(model.table)) if self.events is None else self.events.row  # of each item
        is_by_row = self.events is None or self.events.are_the_rows
        self.lanes = Lanes(self.subject_of_row if is_by_row else self.subject_of_row[self.row], self.width)
        cells, given = cache(cell_reader(model.table, writable=False)), known or {}
        self._of_row: Callable[[Node], np.ndarray] = lambda leaf: given[leaf] if leaf in given else cells(leaf)

    def _subjects(self, most_local: int) -> np.ndarray:
        model, rows = self.model, len(self.model.table)
        if (subject := model.carried_along) is not None:
            return subject
        if not model.groupings:  # rows are independent, so any split into lanes will do
            return np.arange(rows) * min(self.width, rows) // rows

        def effects_taken(candidate: Grouping) -> tuple[int, int]:
            local = _local_groupings(model.groupings, candidate.factor.codes, most_local)
            return sum(grouping.size * len(grouping.effects) for grouping in local), candidate.size

        with_classes = [g for g in model.groupings if any(latent.effect in g.effects for latent in model.latents)]
        return max(with_classes or model.groupings, key=effects_taken).factor.codes

    def _records(self) -> Records:
        model = self.model
        assert model.system is not None
        if model.single_dose_time is not None:
            stated = {kind for kind, _ in model.system.dosing}
            infused = Delivery.MODELLED_RATE if "rate" in stated else Delivery.BOLUS
            delivery = Delivery.MODELLED_DURATION if "dur" in stated else infused
            return single_doses(self.subject_of_row, data_values([model.single_dose_time], model.table)[0], delivery)
        if not model.has_records:
            return plain_rows(self.subject_of_row)
        records = model.records
        may_lack_doses = model.system.initial or model.is_part or model.table.follows_nonmem
        if model.system.pk and not (may_lack_doses or records.is_dose.any()):
            raise ClinfitError(
                "`pk` takes its doses from the table's AMT column, and there are none. "
                "For one dose a subject in a plain table, write `pk(..., dose=COLUMN, time=COLUMN)`."
            )
        return records

    def item_values(self, node: Node) -> np.ndarray:
        """A data-only node's value at each item."""

        def value_of(leaf: Node) -> np.ndarray:
            return self._of_row(leaf) if self.events is None else self.events.value_of(leaf, self._of_row)

        return np.broadcast_to(evaluate([node], value_of)[0], len(self.row))

    @cached_property
    def lane_of_subject(self) -> np.ndarray:
        return np.argsort(self.lanes.order)

    @cached_property
    def lookups(self) -> Lookups:
        return Lookups(self.model.free, self.item_values, is_carried=self.events is not None)

    def level_at(self, grouping: Grouping, reader: Reader) -> tuple[Node, Loop]:
        """Each lane's level of a grouping, and the outermost loop in which it can be looked up."""
        level = reader(grouping.factor.codes[self.row].astype(float))
        return level, level.loop or self.lanes.blocks

    def by_slot(self, grouping: Grouping, reader: Reader, values: Callable[[int], list[Node]]) -> list[Node]:
        """Effects that are held for each of a subject's slots, at the slot of the current item."""
        placement = self.local.get(grouping) or self.shared[grouping]
        if placement.slots > MOST_OCCASIONS:
            raise ClinfitError(
                f"A subject has over {MOST_OCCASIONS} levels of `{grouping.name}`, the limit for dosing records."
            )
        slot, chosen = reader(placement.slot_of_row[self.row].astype(float)), values(0)
        for number in range(1, placement.slots):
            chosen = [select(equal(slot, number), new, old) for new, old in zip(values(number), chosen, strict=True)]
        return chosen


def _no_effects(grouping: Grouping, reader: Reader) -> list[Node]:
    return [ZERO] * len(grouping.effects)


class RowPass:
    """A loop over each subject's rows, in which the model's expressions take their values.

    With `beside`, a pass through dosing records shares the loop of the one that has this reader.
    """

    def __init__(
        self,
        layout: Layout,
        parent: Loop,
        parameters: Mapping[Node, Node],
        effects: EffectSource,
        beside: Reader | None = None,
    ) -> None:
        self.layout, self.parameters, self._parent = layout, dict(parameters), parent
        self._effects = cache(effects)
        if layout.expansion is Expansion.FIRST_ORDER:
            self._share = Buffer.of(np.zeros(1)).scalar(0)  # of the effects; it is 0, and is there to differentiate by
            self._effects = cache(lambda grouping, reader: [self._share * value for value in effects(grouping, reader)])
        self._data = cache(lambda node, reader: reader(layout.item_values(node)))
        self._homes = {e.symbol: (g, i) for g in layout.model.groupings for i, e in enumerate(g.effects)}
        self.state: dict[Node, Node] = {}
        self.fault, self.reports, interval = ZERO, ONE, None
        if layout.events is None:
            self.reader = layout.lanes.scan(parent)
        else:
            observed = symbols_in(layout.model.response_nodes, "state")
            scan = scan_events(layout.events, layout.lanes, self._bind, parent, observed, beside)
            self.reader, self.state, self.fault, interval = scan.reader, scan.state, scan.fault, scan.interval
            self.reports = layout.events.field("reports")  # not yet bound; false at the events between rows
        self.loop = self.reader.loop
        self._place = PassState(layout.model, layout.row, self.reader, self.reports, self._bind, self.state, interval)
        self._hazards: dict[tuple[FollowUp, tuple[Node, ...]], Hazard] = {}

    def hazard(self, follow_up: FollowUp, args: tuple[Node, ...]) -> Hazard:
        if (follow_up, args) not in self._hazards:
            self._hazards[follow_up, args] = hazard_of(follow_up(*args), self._place)
        return self._hazards[follow_up, args]

    def values(self, nodes: Sequence[Node]) -> list[Node]:
        return self._bind(nodes, self.reader, self.state)

    def linearised(self, value: Node) -> Node:
        """A value from a first-order pass, which runs at effects of 0, moved along its tangent to the given ones."""
        return value + jacobian([value], [self._share])[0][0]

    def typical(self, node: Node) -> Node:
        """An expression's value on the current row, for a subject whose effects are all 0."""
        if not symbols_in([node], "state"):
            view = copy.copy(self)
            view._effects = cache(_no_effects)
            return view.values([node])[0]
        other, items = self._typical_pass, np.arange(len(self.layout.row), dtype=float)
        value = other.values([node])[0] + other.fault
        if other.loop is self.loop:
            return value
        return other.loop.total(select(equal(other.reader(items), self.reader(items)), value, 0))

    @cached_property
    def _typical_pass(self) -> "RowPass":
        """It runs beside this one, unless the effects change the order of events. Then it runs anew for each."""
        events = self.layout.events
        assert events is not None
        if events.is_ordered or not symbols_in([events.sort_key], "effect"):
            return RowPass(self.layout, self._parent, self.parameters, _no_effects, self.reader)
        return RowPass(self.layout, self.loop, self.parameters, _no_effects)

    def within(self, inner: Loop) -> "RowPass":
        """The same pass, with whatever depends on the state computed inside an inner loop."""
        view = copy.copy(self)
        view.loop, view.state = inner, {leaf: inner.pin(node) for leaf, node in self.state.items()}
        return view

    def _bind(self, nodes: Sequence[Node], reader: Reader, state: Mapping[Node, Node] | None = None) -> list[Node]:
        data = data_nodes(nodes)

        def replace(node: Node) -> Node | None:
            if node in data:
                return node if node.op == "constant" else self._data(node, reader)
            if node.op == OF_FOLLOW_UP:
                quantity, follow_up = node.args[0].detail[1]
                return self.hazard(follow_up, node.args[1:]).value(quantity)
            if (split := self.layout.lookups.split(node)) is not None:
                rest, terms = split
                return self._bind([rest], reader, state)[0] + add_up(t.value(reader, self.parameters) for t in terms)
            if node in self._homes:
                grouping, position = self._homes[node]
                return self._effects(grouping, reader)[position]
            return self.parameters.get(node, (state or {}).get(node))

        return rewrite(nodes, replace)
