"""One subject a lane: packs items (rows, or events) of unequal subjects into blocks that vector loops can scan."""

from dataclasses import dataclass

import numpy as np

from clinfit.graph.loops import Buffer, address, lane
from clinfit.graph.node import Loop, Node, as_node
from clinfit.support.arrays import changes, compact, is_sorted, uniform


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
        self._by_subject = slice(None) if is_sorted(subject) else np.argsort(subject, kind="stable")
        self._starts = np.cumsum(self._sizes) - self._sizes
        self.first_item = self._starts if isinstance(self._by_subject, slice) else self._by_subject[self._starts]
        self._opens_subject = changes(subject[self._by_subject])

        turns = self._sizes[self.order[::width]]
        first_turn = np.cumsum(turns) - turns
        place = np.argsort(self.order)
        self._packed_at = self._counting(first_turn[place // width] * width + place % width, width)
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
        turn = np.empty(len(self.subject), dtype=int)
        turn[self._by_subject] = self._counting(np.zeros(self.count, dtype=int), 1)
        return turn

    def _counting(self, firsts: np.ndarray, step: int) -> np.ndarray:
        """For the items in order of subject, a count by `step` from each subject's number in `firsts`."""
        steps = np.full(len(self.subject), step)
        steps[self._starts] = firsts - np.append(0, firsts + step * (self._sizes - 1))[:-1]
        return np.cumsum(steps, out=steps)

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
        lanes = self.lanes
        if len(compact(values)) == 1:
            return lanes.of_subject(uniform(values[0], lanes.count))
        ordered = values[lanes._by_subject]
        if (changes(ordered) <= lanes._opens_subject).all():
            return lanes.of_subject(values[lanes.first_item])
        if self.position is None:
            return lanes._packed(ordered, self.loop)
        return Buffer.of(ordered).gather(self.position, self.loop)
