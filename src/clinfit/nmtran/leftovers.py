"""Variables that a subject reads before it sets them. NONMEM then has what the subject before it left behind."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from clinfit.nmtran.references import FIRST_RECORD
from clinfit.nmtran.terms import COMPARISONS, CodeTerm, terms_under
from clinfit.tables import Table

_OPERATIONS: dict[str, Callable[..., Any]] = {
    **COMPARISONS,
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "abs": np.abs,
    "ifelse": np.where,
    "named": np.asarray,
}

Rows = Any  # a mask, or one truth for all


class _Reach:
    """On which rows each term is needed, as far as the data decide the conditions of `ifelse`."""

    def __init__(self, table: Table, is_first: np.ndarray) -> None:
        self.table = table
        self.values: dict[CodeTerm, Any] = {FIRST_RECORD: is_first}

    @np.errstate(all="ignore")
    def value(self, root: CodeTerm) -> Any:
        """A term's value on each row, or None if the data alone do not decide it."""
        for part in terms_under([root]):
            if part in self.values:
                continue
            args = [self.values[arg] for arg in part.args]
            if part.op == "symbol" and (name := part.detail.replace("row_time", "TIME")) in self.table.names:
                self.values[part] = self.table.frame[name].to_numpy()
            elif part.op in _OPERATIONS and all(arg is not None for arg in args):
                self.values[part] = np.asarray(_OPERATIONS[part.op](*args), dtype=float)
            else:
                self.values[part] = part.value
        return self.values[root]

    def from_roots(self, roots: Mapping[CodeTerm, Rows]) -> dict[CodeTerm, Rows]:
        reached = defaultdict(bool, roots)
        for part in reversed(terms_under(roots)):
            masks = [reached[part]] * len(part.args)
            if part.op == "ifelse" and (condition := self.value(part.args[0])) is not None:
                masks[1:] = reached[part] & (condition != 0), reached[part] & (condition == 0)
            for arg, mask in zip(part.args, masks, strict=True):
                reached[arg] = reached[arg] | mask
        return reached


def leftover_notes(
    table: Table,
    responses: list[tuple[CodeTerm, CodeTerm]],
    system: list[tuple[str, CodeTerm]],
    left_behind: Callable[[str], CodeTerm],
) -> Iterator[str]:
    roots = [*(law for _, law in responses), *(right for _, right in system)]
    carried = [part for part in terms_under(roots) if part.op == "previous"]
    if not carried or "ID" not in table.names:
        return
    subject, places = table.frame["ID"], np.arange(len(table))
    is_first = subject.ne_missing(subject.shift()).to_numpy()
    start, reach = np.maximum.accumulate(np.where(is_first, places, 0)), _Reach(table, is_first)
    observes, doses = (table.frame[x].to_numpy() if x in table.names else 0 * places for x in ("MDV", "AMT"))
    needs: dict[CodeTerm, Rows] = defaultdict(bool)
    for rows, law in responses:
        needs[law] |= (observes == 0) & (reach.value(rows) != 0)
    for left, right in system:
        needs[right] |= ~is_first if left.startswith(("d/dt", "pk")) else is_first if "initial" in left else doses != 0
    read = reach.from_roots(needs)
    for part in carried:
        is_set = ~np.broadcast_to(reach.from_roots({left_behind(part.detail): True})[part], len(table))
        earlier = np.cumsum(is_set) - is_set  # how often the rows above have set it
        for row in np.flatnonzero(read[part] & (earlier == earlier[start]) & (earlier > 0))[:1]:
            yield (
                f"In {table.row_name(row)} of the data, `{part.detail}` is read before its subject has set it. NONMEM "
                "then keeps the value from the subject before, and clinfit takes 0, so their results may differ. "
                "Set it under IF (NEWIND.NE.2)."
            )
