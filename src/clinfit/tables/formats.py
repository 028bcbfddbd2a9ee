"""A file's bytes to untyped columns. The content shows the format, so that standard input and any name will do."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from typing import IO, Any

import numpy as np
import polars as pl

from clinfit.support.errors import ClinfitError
from clinfit.support.files import decode
from clinfit.tables.columns import Conventions
from clinfit.tables.delimited import read_delimited
from clinfit.tables.frames import columns_of
from clinfit.tables.layout import RawTable
from clinfit.tables.marks import commented_rows
from clinfit.tables.options import Reading

# An archive may unpack to the larger of these. Real tables shrink 5 to 50 times.
MOST_UNPACKED_BYTES = 2**28
MOST_UNPACKED_RATIO = 200

_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "lzma": rb"\xfd7zXZ\x00",
    "zip": rb"PK\x03\x04",
    "workbook": rb"\xd0\xcf\x11\xe0",
    "Parquet": rb"PAR1[\x00-\x1f]",
    "Arrow": rb"ARROW1\x00",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
    "SAS": rb"\x00{12}\xc2\xea\x81\x60",
    "SPSS": rb"\$FL[23]",
    "Stata": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01\x00",
    "R": rb"RD[XAB][23]\n|X\n\x00\x00\x00[\x02\x03]",
    "Zstandard": rb"\x28\xb5\x2f\xfd",
    "PDF": rb"%PDF-",
    "netCDF": rb"\x89HDF",
    "image": rb"\x89PNG|\xff\xd8\xff",
    "HTML or XML": rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)",
    "JSON": rb'\s*(\[\s*)?\{\s*"',
}
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


def read_content(content: bytes, name: str, reading: Reading, conventions: Conventions) -> RawTable:
    """The columns of a file in any format. `name` stands for the file in messages."""
    kind, encoding, sheet = _kind_of(content), reading.encoding, reading.sheet
    if kind in ("gzip", "bz2", "lzma", "zip"):
        with _damage_reported(name, kind):
            content = _unpacked(content, kind, name)
        kind = _kind_of(content)
    if sheet is not None and kind not in ("workbook", "zip"):
        raise ClinfitError(f"{name} is not a workbook, so it has no sheet `{sheet}`.")
    if kind == "text":
        if content.isascii() and encoding is None:  # Polars takes these bytes as they are
            return read_delimited(content, name, conventions)
        return read_delimited(decode(content, name, encoding).encode(errors="replace"), name, conventions)
    with _damage_reported(name, kind):
        if kind in ("workbook", "zip"):
            from clinfit.tables.workbooks import read_workbook

            return read_workbook(content, name, sheet)
        return _binary_table(content, kind, name, encoding)


def raw_frame(source: Any) -> RawTable:
    columns = columns_of(source)
    return _without_comments(RawTable(columns, np.arange(len(columns[0]) if columns else 0) + 1, "a frame"))


def _without_comments(raw: RawTable) -> RawTable:
    names = [cells.name for cells in raw.columns]
    is_commented = commented_rows(raw.columns[0], names, pl.Series(raw.row_numbers)) if names else None
    return raw if is_commented is None else raw.without(is_commented)


def _kind_of(content: bytes) -> str:
    # Only a start that is not a plain name is worth the compiling of every signature.
    if re.match(rb'"?[A-Za-z_.]{1,30}"?[,;\t]', content):
        return "text"
    return next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, content[:200])), "text")


@contextmanager
def _damage_reported(name: str, kind: str) -> Iterator[None]:
    """Report a damaged file. Each library has errors of its own for one, and those written in Rust may panic."""
    try:
        yield
    except (ClinfitError, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise ClinfitError(f"{name} is damaged or locked, and cannot be read as a {kind} file: {reason}.") from error


def _unpacked(content: bytes, kind: str, name: str) -> bytes:
    """The one file in an archive. A workbook is an archive too, and comes back as it is."""
    limit = max(MOST_UNPACKED_BYTES, MOST_UNPACKED_RATIO * len(content))
    too_large = ClinfitError(
        f"{name} unpacks to more than {limit // 2**20:,} MB, the limit for its size. Unpack it first."
    )
    stream: IO[bytes]
    if kind == "zip":
        import zipfile

        archive = zipfile.ZipFile(io.BytesIO(content))
        if sum(member.file_size for member in archive.infolist()) > limit:
            raise too_large
        if _WORKBOOK_PARTS.intersection(archive.namelist()):
            return content
        members = [member for member in archive.namelist() if not re.search(r"/$|^__MACOSX/|(^|/)\.", member)]
        if len(members) != 1:
            raise ClinfitError(f"{name} holds {len(members)} files, not one. Unpack it, and name the table.")
        stream = archive.open(members[0])
    else:
        stream = import_module(kind).open(io.BytesIO(content))
    unpacked = io.BytesIO()
    with stream:
        while block := stream.read(2**22):
            if unpacked.write(block) and unpacked.tell() > limit:
                raise too_large
    return unpacked.getvalue()


def _binary_table(content: bytes, kind: str, name: str, encoding: str | None) -> RawTable:
    if kind in ("Parquet", "Arrow"):
        frame = (pl.read_parquet if kind == "Parquet" else pl.read_ipc)(io.BytesIO(content))
        return replace(raw_frame(frame), origin=f"a file in {kind} format")
    if kind not in ("SAS transport", "SAS", "SPSS", "Stata"):
        raise ClinfitError(f"{name} is in {kind} format, which is not read as a table. Save the table as CSV.")
    from clinfit.tables.statistical_packages import read_statistics

    return _without_comments(read_statistics(content, kind, encoding))
