"""How every public function takes its table."""

from collections.abc import Sequence
from typing import TypedDict, Unpack

from clinfit.tables import Data, Table, read_table


class Reading(TypedDict, total=False):
    """Options for reading a table. `where` keeps some rows; the others are those of `read_table`."""

    where: str | None
    encoding: str | None
    sheet: str | int | None
    decimal: str | None
    date_order: str | None
    na: str | Sequence[str | float] | None


def load_table(data: Data, **reading: Unpack[Reading]) -> Table:
    """Read a file, frame or dict of columns, and keep the rows that `where` chooses."""
    where = reading.pop("where", None)
    table = read_table(data, **reading)  # type: ignore[misc]
    if where is None:
        return table
    from clinfit.language import select_rows

    return select_rows(table, where)
