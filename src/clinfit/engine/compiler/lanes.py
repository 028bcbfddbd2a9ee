"""One subject a lane: packs items (rows, or events) of unequal subjects into blocks that vector loops can scan."""

from dataclasses import dataclass

import numpy as np

from clinfit.graph.loops import Buffer, address, lane
from clinfit.graph.node import Loop, Node, as_node


class Lanes:
    """`subject` gives each item's subject, from 0 with none left out. A subject's items are scanned in their order.

    Subjects are sorted by their number of items, so that those in a block finish together. Per-subject buffers hold
    one field after another, each in that order; `order` lists the subjects in it.
    """

    def __init__(self, subject: np.ndarray, width: int) -> None:
        self.width = width
        self.subject = subject
        self._sizes = np.bincount(subject)
        self.count = len(self._sizes)
        self.order = np.argsort(-self._sizes, kind="stable")
        self._by_subject = np.argsort(subject, kind="stable")
        self._starts = np.cumsum(self._sizes) - self._sizes
        self.first_item = self._by_subject[self._starts]

        turns = self._sizes[self.order[::width]]
        first_turn = np.cumsum(turns) - turns
        place = np.argsort(self.order)
        first_at = first_turn[place // width] * width + place % width
        self._packed_at = first_at[subject] + self.turn_of_items() * width
        self._packed_size = int(turns.sum()) * width
        self.most_turns = int(turns[0])

        self.blocks = Loop(len(turns), None)
        if self.count % width:
            self.blocks.condition = self.blocks.index * width + lane(self.blocks) < self.count
        self._turns = Buffer.of(turns).index(address(0, (self.blocks.index, 1)))
        self._first_turn = Buffer.of(first_turn).index(address(0, (self.blocks.index, 1)))
        self._subject_nodes: dict[bytes, Node] = {}

    def field(self, number: int, offset: int = 0) -> Node:
        """The address of this block's subjects in a per-subject buffer."""
        return address(offset + number * self.count, (self.blocks.index, self.width))

    def of_subject(self, values: np.ndarray) -> Node:
        values = np.asarray(values, dtype=float)
        if (values == values[0]).all():
            return as_node(values[0])
        key = values.tobytes()
        if key not in self._subject_nodes:
            padded = np.concatenate([values[self.order], np.zeros(self.width)])
            self._subject_nodes[key] = Buffer.of(padded).lanes(self.field(0))
        return self._subject_nodes[key]

    def scan(self, parent: Loop) -> "Reader":
        """A new loop over each subject's items."""
        loop = Loop(self._turns, parent)
        if self._sizes.min() < self.most_turns:
            loop.condition = loop.index < self.of_subject(self._sizes)
        return Reader(self, loop)

    def at_turn(self, loop: Loop, turn: Node) -> "Reader":
        """Reads, in each lane, the item that a scan meets at that lane's own `turn`."""
        return Reader(self, loop, self.of_subject(self._starts) + turn)

    def turn_of_items(self) -> np.ndarray:
        turn = np.empty_like(self._by_subject)
        turn[self._by_subject] = np.arange(len(turn)) - np.repeat(self._starts, self._sizes)
        return turn

    def _packed(self, values: np.ndarray, loop: Loop) -> Node:
        packed = np.zeros(self._packed_size)
        packed[self._packed_at] = values
        return Buffer.of(packed).lanes(address(0, (self._first_turn, self.width), (loop.index, self.width)))


@dataclass(frozen=True, eq=False)
class Reader:
    """Turns one value an item into a node, at the outermost level that it can have: constant, subject or item."""

    lanes: Lanes
    loop: Loop
    position: Node | None = None  # among all items, ordered by subject; None follows the loop

    def __call__(self, values: np.ndarray) -> Node:
        first = values[self.lanes.first_item]
        if (values == first[self.lanes.subject]).all():
            return self.lanes.of_subject(first)
        if self.position is None:
            return self.lanes._packed(values, self.loop)
        return Buffer.of(values[self.lanes._by_subject]).gather(self.position, self.loop)
