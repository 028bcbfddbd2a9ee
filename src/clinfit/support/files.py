"""Reading text, and writing files so that nothing is lost."""

import codecs
import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from clinfit.support.errors import ClinfitError
from clinfit.support.messages import note
from clinfit.support.processes import unwinding_on_termination

PathLike = str | os.PathLike[str]

_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32")
# Each further candidate makes wrong guesses on short files more likely.
_ENCODINGS = (*_UNICODE, "cp1252", "cp1251", "cp932", "gb18030", "cp949")
_outputs_to_come: ContextVar[tuple[PathLike, ...]] = ContextVar("outputs_to_come", default=())


def read_bytes(path: PathLike) -> bytes:
    try:
        return Path(path).expanduser().read_bytes()
    except (OSError, ValueError) as error:
        raise ClinfitError(f"Cannot read {path}: {_reason(error)}.") from error


def read_text(path: PathLike, encoding: str | None = None) -> str:
    """A file's text, in whatever encoding it was saved."""
    return decode(read_bytes(path), str(path), encoding)


def decode(content: bytes, name: str, encoding: str | None = None) -> str:
    """Bytes as text, with a note if their encoding was a guess. `name` stands for the file in messages."""
    import chardet

    used = encoding or chardet.detect(content, max_bytes=len(content) + 1, include_encodings=_ENCODINGS)["encoding"]
    try:
        text = content.decode(used or "utf-8")
    except LookupError:
        raise ClinfitError(f"There is no encoding `{used}`. Common ones are utf-8, cp1252 and cp932.") from None
    except ValueError:
        raise ClinfitError(
            f"{name} is not text in {encoding or 'a known encoding'}. Name its encoding with --encoding."
        ) from None
    if used and not encoding and codecs.lookup(used).name not in _UNICODE:
        note(f"Read {name} as {codecs.lookup(used).name}. If its text looks wrong, name the encoding with --encoding.")
    return text.removeprefix("\ufeff")


def check_outputs(outputs: Mapping[str, PathLike], inputs: Collection[object] = ()) -> None:
    """Refuse, before the work starts, a path that cannot be written, is an input, or is given for two outputs.

    `outputs` are by the option's name. Inputs that are not files, such as frames and model text, pass.
    """
    taken: dict[Path, str] = {}
    for name, path in outputs.items():
        target = _resolved(path)
        if any(_is_same_file(target, source) for source in inputs):
            raise ClinfitError(f"Cannot write {path}: it is one of the inputs. Choose another name.")
        if (other := taken.setdefault(target, name)) != name:
            raise ClinfitError(f"--{other} and --{name} name the same file. Give each its own.")
        if not _is_stream(target):
            with writing(path), _temporary_beside(target):
                pass


@contextmanager
def about_to_write(outputs: Collection[PathLike]) -> Iterator[None]:
    """Hold a command's outputs while it runs, for `protect` to look at."""
    token = _outputs_to_come.set(tuple(outputs))
    try:
        yield
    finally:
        _outputs_to_come.reset(token)


def protect(files: Collection[PathLike], what: str) -> None:
    """Refuse the running command's outputs if one is among these files, which its options do not name."""
    for path in _outputs_to_come.get():
        target = _resolved(path)
        if any(_is_same_file(target, file) or target == _resolved(file) for file in files):
            raise ClinfitError(f"Cannot write {path}: it is {what}. Choose another name.")


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` only if the block succeeds."""
    with writing(path):
        if _is_stream(Path(path)):
            yield Path(path)
            return
        target = _resolved(path)
        with _temporary_beside(target) as temporary:
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            temporary.replace(target)


def write_text(path: PathLike, text: str) -> None:
    with atomic_write(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def create_file(path: Path, content: bytes) -> None:
    """A new file, and its folder if need be. It is an error if the file exists."""
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            file.write(content)


def append_text(path: PathLike, text: str) -> None:
    with writing(path), Path(path).expanduser().open("a", encoding="utf-8", newline="") as file:
        file.write(text)


def write_json(path: PathLike, kind: str, version: int, content: Mapping[str, Any]) -> None:
    """Save `content` under the keys `kind` and `format_version`, which `read_json` checks."""
    write_text(path, json.dumps({"kind": kind, "format_version": version, **content}, indent=2, ensure_ascii=False))


def read_json(path: PathLike, kind: str, version: int) -> dict[str, Any]:
    """The document that `write_json` saved. `version` is the newest format that the caller understands."""
    content = read_bytes(path)
    try:
        document = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ClinfitError(f"{path} is damaged, or is not a saved {kind}: {error}.") from error
    return check_document(document, path, kind, version)


def check_document(document: Any, path: PathLike, kind: str, version: int) -> dict[str, Any]:
    if not isinstance(document, dict) or not isinstance(document.get("format_version"), int):
        raise ClinfitError(f"{path} is damaged, or is not a saved {kind}: it has no format version.")
    if document.get("kind") != kind:
        raise ClinfitError(f"{path} holds a {document.get('kind', 'document of unknown kind')}, not a {kind}.")
    if document["format_version"] > version:
        raise ClinfitError(
            f"{path} was saved by a newer clinfit, in format {document['format_version']}; "
            f"this one reads up to {version}. Upgrade clinfit."
        )
    return document


@contextmanager
def writing(path: PathLike) -> Iterator[None]:
    """Report a failure to write as bad input that names the path."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise ClinfitError(f"Cannot write {path}: {_reason(error)}.") from error


def _resolved(path: PathLike) -> Path:
    """Links are followed, so that saving replaces the file and not the link to it."""
    return Path(os.path.realpath(Path(path).expanduser()))


def _is_stream(path: Path) -> bool:
    """A device or a pipe is written in place; replacing it would destroy it."""
    return path.is_char_device() or path.is_fifo()


@contextmanager
def _temporary_beside(target: Path) -> Iterator[Path]:
    """An empty file in the target's folder, with the target's permissions if it exists. It is never left behind."""
    if target.is_dir():
        raise IsADirectoryError("it is a folder")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError("it is read-only")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {target.parent}")
    temporary = target.with_name(f".clinfit-{os.urandom(6).hex()}{target.suffix}")
    with unwinding_on_termination():
        try:
            temporary.touch(exist_ok=False)
            if target.exists():
                shutil.copymode(target, temporary)
            yield temporary
        finally:
            temporary.unlink(missing_ok=True)


def _is_same_file(target: Path, source: object) -> bool:
    try:
        return isinstance(source, str | os.PathLike) and target.samefile(Path(source).expanduser())
    except (OSError, ValueError, RuntimeError):
        return False


def _reason(error: Exception) -> str:
    text = getattr(error, "strerror", None) or str(error)
    return text[:1].lower() + text[1:]
