"""A whole control stream, read and checked but not yet translated."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from clinfit.nmtran.abbreviations import Abbreviations, abbreviations_of
from clinfit.nmtran.code import Code, CodeLine, all_lines, code_of
from clinfit.nmtran.data_records import DataItem, DataRules, items_of, rules_of
from clinfit.nmtran.initials import Initials, initials_of
from clinfit.nmtran.library import Library, library_of
from clinfit.nmtran.priors import without_prior_values
from clinfit.nmtran.source import ControlRecord, records_of
from clinfit.nmtran.tasks import Tasks, tasks_of
from clinfit.support.errors import ClinfitError

_BLOCKS = ("MIX", "PRED", "PK", "DES", "ERROR")


@dataclass(frozen=True)
class ControlStream:
    text: str
    folder: Path | None  # which the path in $DATA starts from
    title: str
    items: list[DataItem]
    data: DataRules
    library: Library | None  # None under $PRED
    abbreviations: Abbreviations
    code: dict[str, Code]  # by the record's kind
    initials: Initials
    tasks: Tasks

    @property
    def data_path(self) -> Path:
        return (self.folder or Path()) / self.data.path.replace("\\", "/")

    @property
    def has_data(self) -> bool:
        return os.path.isfile(self.data_path)  # noqa: PTH113  # pathlib's raises on a name that no file could have

    @property
    def columns(self) -> dict[str, str]:
        """The table's column for each label that code may use."""
        supplied = {} if self.library is None else {"EVID": "EVID", "MDV": "MDV"}
        return supplied | {x: item.name for item in self.items if not item.is_dropped for x in (item.name, item.label)}

    def assignments(self) -> Iterator[CodeLine]:
        return _assignments(self.code)


def _assignments(code: dict[str, Code]) -> Iterator[CodeLine]:
    return (line for block in code.values() for line in all_lines(block.lines) if line.kind == "=")


def read_stream(text: str, folder: Path | None = None) -> ControlStream:
    records = records_of(text)

    def of(kind: str) -> list[ControlRecord]:
        return [record for record in records if record.kind == kind]

    for kind in ("INPUT", "DATA"):
        if not of(kind):
            raise ClinfitError(f"The control stream has no ${kind}.")
    items = items_of(of("INPUT"))
    labels = {label for item in items for label in (item.name, item.label)}
    abbreviations = abbreviations_of(of("ABBREVIATED"), labels)
    code = {kind: code_of(of(kind), abbreviations.replace) for kind in _BLOCKS if of(kind)}
    variables = labels | {line.terms[0].detail for line in _assignments(code)}
    return ControlStream(
        text=text,
        folder=folder,
        title=" ".join(word for record in of("PROBLEM") for word in record.body.partition("\n")[0].split()),
        items=items,
        data=rules_of(of("DATA"), items),
        library=library_of(of("SUBROUTINES"), of("MODEL"), code),
        abbreviations=abbreviations,
        code=code,
        initials=reduce(without_prior_values, of("PRIOR"), initials_of(records)),
        tasks=tasks_of(records, variables.__contains__),
    )
