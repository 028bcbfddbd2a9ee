"""The delays that a subject's effects move, such as a lag, and the values at which each meets one of its samples.

The subject's density has a kink at each such value, and its information jumps. Between two lies a smooth piece.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from clinfit.engine.density.layout import Expansion, Layout
from clinfit.engine.kinetics.events import Events
from clinfit.graph import ZERO, Node, evaluate, symbols_in
from clinfit.graph.functions import SWITCH_OPS, add_up, select
from clinfit.graph.traversal import nodes_under, signed_terms
from clinfit.language.expressions import DATA_SYMBOLS, is_data

_MOST_DELAYS = 8  # of one subject, as when each occasion has its own; any further ones are searched as if smooth
_MOST_KINKS = 200  # of one delay
_MARGIN = 1e-10  # between a piece and its kinks, as a share of the timeline; times a tenth as close are one time


@dataclass(frozen=True)
class Delay:
    """An expression that has one value for each subject, which is its value at that subject's entry in `items`."""

    node: Node
    items: np.ndarray
    kinks: np.ndarray  # by lane, in order from minus infinity, and filled out with infinity
    margin: float

    def piece_of(self, values: np.ndarray) -> np.ndarray:
        return np.maximum((self.kinks < values[:, None]).sum(axis=1) - 1, 0)

    def bounds(self, pieces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The ends of each lane's piece, or of its first or last if it has no such piece."""
        lanes, pieces = np.arange(len(pieces)), np.clip(pieces, 0, np.isfinite(self.kinks).sum(axis=1))
        return self.kinks[lanes, pieces] + self.margin, self.kinks[lanes, pieces + 1] - self.margin


class _Source(NamedTuple):
    node: Node
    is_delayed: np.ndarray  # by item
    kinks_of: Callable[[np.ndarray], np.ndarray]  # given some of one subject's items
    timeline: float


def delays_of(layout: Layout) -> list[Delay]:
    if layout.shared or not layout.local or layout.model.latents or layout.expansion is Expansion.FIRST_ORDER:
        return []
    sources = _comparisons(layout) if layout.events is None else _doses(layout, layout.events)
    return [delay for source in sources for delay in _split(layout, source)][:_MOST_DELAYS]


def _doses(layout: Layout, events: Events) -> Iterator[_Source]:
    """The time from a dose's record to its start or its end."""
    node, column = events.dose.lag + select(events.field("ends"), events.dose.duration, 0), events.column
    if not symbols_in([node], "effect"):
        return
    times = column("record_time") + column("shift")
    due, last = times + column("number") * column("interval"), column("horizon") + column("shift")
    is_sample = (column("reports") != 0) & (column("is_dose_record") == 0)

    def kinks_of(items: np.ndarray) -> np.ndarray:
        samples = times[is_sample & (events.subject == events.subject[items[0]]), None]
        gaps = samples - due[items]
        return gaps[(gaps > 0) & (samples >= times[items]) & (samples <= last[items])]

    timeline = max(np.abs(last).max(), np.abs(column("record_time")).max())
    yield _Source(node, column("is_record") == 0, kinks_of, timeline)


def _comparisons(layout: Layout) -> Iterator[_Source]:
    """What a formula compares with a column, as in `max(t - lag, 0)`."""
    thresholds: dict[Node, list[np.ndarray]] = {}
    for node in nodes_under(layout.model.response_nodes):
        if node.op in SWITCH_OPS:
            terms = signed_terms(node.args[0] - (ZERO if node.op == "abs" else node.args[1]))
            moving = [(sign, term) for term, sign in terms if not is_data(term)]
            data = add_up(sign * term for term, sign in terms if is_data(term))
            if symbols_in([term for _, term in moving], "effect") and symbols_in([data]):
                delay = add_up(moving[0][0] * sign * term for sign, term in moving)
                thresholds.setdefault(delay, []).append(-moving[0][0] * layout.item_values(data))
    for delay, columns in thresholds.items():
        values = np.column_stack(columns)
        yield _Source(delay, np.isfinite(values).all(axis=1), values.__getitem__, np.nanmax(np.abs(values)))


def _split(layout: Layout, source: _Source) -> Iterator[Delay]:
    """One delay for each of the values that the expression has within a subject, by route, occasion or covariate."""
    lanes, node, margin = layout.lanes, source.node, _MARGIN * source.timeline
    if len(symbols_in([node], "parameter", "effect", *DATA_SYMBOLS)) < len(symbols_in([node])):
        return
    data = {leaf: layout.item_values(leaf) for leaf in symbols_in([node], *DATA_SYMBOLS)}
    [probed] = evaluate([node], lambda leaf: data.get(leaf, np.nan if leaf.detail[0] == "effect" else 0.5))
    items, effects = np.flatnonzero(source.is_delayed & np.isnan(probed)), set(symbols_in([node], "effect"))
    if not len(items):
        return
    slots = [p.slot_of_row[layout.row] for g, p in layout.local.items() if effects & {e.symbol for e in g.effects}]
    keys = np.nan_to_num(np.column_stack([lanes.subject, *slots, *data.values()]))[items]
    distinct, group = np.unique(keys, axis=0, return_inverse=True)
    owners = distinct[:, 0].astype(int)
    ranks = np.arange(len(owners)) - np.searchsorted(owners, owners)
    for rank in range(min(ranks.max() + 1, _MOST_DELAYS)):
        standing, kinks = lanes.first_item.copy(), np.full((lanes.count, _MOST_KINKS + 2), np.inf)
        kinks[:, 0] = -np.inf
        for number in np.flatnonzero(ranks == rank):
            members = items[group.ravel() == number]
            values = np.unique(source.kinks_of(members))
            values = values[np.diff(values, prepend=-np.inf) > 4 * margin][:_MOST_KINKS]
            standing[owners[number]], kinks[owners[number], 1 : 1 + len(values)] = members[0], values
        yield Delay(node, standing, kinks[lanes.order, : np.isfinite(kinks).sum(axis=1).max() + 2], margin)
