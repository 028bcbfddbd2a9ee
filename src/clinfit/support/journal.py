"""A long job's results on disk, one JSON line each as it finishes, so that an interrupted job can go on."""

import json
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Any, Generic, TypeVar

from clinfit.support.documents import checksum, plain, typed
from clinfit.support.errors import ClinfitError
from clinfit.support.files import PathLike, append_text, check_document, read_bytes, write_text

FORMAT_VERSION = 1

Record = TypeVar("Record")


class Journal(Generic[Record]):
    """The first line says which job this is. A line that an interruption cut short is dropped.

    `kind` is the job's name, such as `study`. With no path, the entries are only held.
    """

    def __init__(
        self, path: PathLike | None, kind: str, record: type[Record], key: Callable[[Record], Hashable]
    ) -> None:
        self.path, self._kind, self._key = path, kind, key
        self._heading: dict[str, Any] = {}
        self.entries: dict[Hashable, Record] = {}
        self._is_whole = False  # whether the file is known to hold all the entries, and to end in a whole line
        if path is not None and Path(path).expanduser().is_file() and (content := read_bytes(path)):
            self._read(path, content, record)

    @property
    def seed(self) -> int | None:
        return self._heading.get("seed")

    def _read(self, path: PathLike, content: bytes, record: type[Record]) -> None:
        first, *lines = content.split(b"\n")
        try:
            self._heading = check_document(json.loads(first), path, self._kind, FORMAT_VERSION)
            if self._heading != _checked(self._heading):
                raise ValueError("its first line was changed")
            for number, line in enumerate(map(json.loads, lines[:-1]), start=2):
                if line != _checked(line):
                    raise ValueError(f"line {number} was changed")
                entry = typed(record, line)
                self.entries[self._key(entry)] = entry
        except ClinfitError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise ClinfitError(
                f"{path} is damaged, or is not a saved {self._kind} ({error}). Choose another name for --out."
            ) from error

    def check(self, about: dict[str, Any]) -> None:
        """Refuse to mix two jobs. The file is not touched until there is something to add."""
        if self._heading and (changed := [key for key, value in about.items() if self._heading.get(key) != value]):
            raise ClinfitError(
                f"{self.path} holds a {self._kind} that differs in: {', '.join(changed)}. "
                f"Repeat that {self._kind}'s command to resume it, or choose another name for --out."
            )
        self._heading = {"kind": self._kind, "format_version": FORMAT_VERSION, **about}

    def add(self, entry: Record, may_begin: bool = True) -> None:
        """Keep an entry. A failure should not begin the file, so that a mistaken command does not claim its name."""
        self.entries[self._key(entry)] = entry
        if self.path is not None and self._is_whole:
            append_text(self.path, _line(entry))
        elif self.path is not None and may_begin:
            write_text(self.path, _line(self._heading) + "".join(map(_line, self.entries.values())))
            self._is_whole = True


def digest(text: str) -> str:
    return checksum(text)[:16]


def _checked(document: dict[str, Any]) -> dict[str, Any]:
    content = {key: value for key, value in document.items() if key != "check"}
    return content | {"check": digest(json.dumps(content))}


def _line(document: object) -> str:
    return json.dumps(_checked(plain(document))) + "\n"
