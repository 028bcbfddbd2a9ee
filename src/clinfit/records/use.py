"""What a command or a model will do with a table, as far as that decides whether the table is clear."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from clinfit.tables import Table
from clinfit.tables.factors import fold


@dataclass(frozen=True)
class Use:
    """The default is that of a command with no model."""

    columns: Collection[str] = ()  # those that are asked for by name, and so are not ignored
    responses: Sequence[str] = ()
    compartments: Sequence[str] = ()
    has_pk: bool = False
    has_dur: bool = False  # whether a `dur` line gives some duration
    has_records: bool = True  # if not, each row stands alone
    follows_nonmem: bool = False

    def as_spelt_in(self, table: Table) -> "Use":
        """The same use, with the table's own spelling of each name, and without the names that it lacks."""

        def spelt(names: Collection[str]) -> list[str]:
            inexact = {fold(name) for name in names if name not in table.names}
            return [column for column in table.names if column in names or fold(column) in inexact]

        responses = spelt(self.responses) if self.responses else list(filter(None, [table.roles.response]))
        return replace(self, columns=spelt(self.columns), responses=responses)
