"""Saving loses nothing."""

import errno
import json
import subprocess
import sys

import pytest

from clinfit import ClinfitError
from clinfit.support.files import atomic_write, check_outputs, read_json, read_text, write_json, write_text


@pytest.fixture
def old(tmp_path):
    (path := tmp_path / "fit.json").write_text("old")
    return path


def test_a_full_disk_leaves_the_old_file(old):
    with pytest.raises(ClinfitError, match="no space left"), atomic_write(old) as temporary:
        temporary.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [path.read_text() for path in old.parent.iterdir()] == ["old"]


def test_a_kill_leaves_the_old_file(old):
    code = (
        "import os, sys; from clinfit.support.files import atomic_write\n"
        "with atomic_write(sys.argv[1]) as path: path.write_text('half'); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", code, old]).returncode == 9
    assert old.read_text() == "old"


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such permissions, and links need a privilege")
def test_saving_keeps_a_link_and_the_permissions(old):
    old.chmod(0o600)
    (link := old.with_name("latest.json")).symlink_to(old)
    write_text(link, "new")
    assert (link.is_symlink(), old.read_text(), old.stat().st_mode & 0o777) == (True, "new", 0o600)


def test_a_bad_output_is_refused_beforehand(old):
    (link := old.with_name("link")).hardlink_to(old)
    for path, message in [(link, "one of the inputs"), (old.parent, "is a folder"), (old / "a" / "b", "no folder")]:
        with pytest.raises(ClinfitError, match=message):
            check_outputs({"out": path}, inputs=["y ~ a*x\n" * 100, {"x": [1]}, old])
    check_outputs({"out": old.with_name("new.json")}, inputs=[old])
    assert {path.name for path in old.parent.iterdir()} == {"fit.json", "link"}


def test_json_carries_its_kind_and_version(old):
    write_json(old, "score", 2, {"name": "é"})
    assert read_json(old, "score", 2)["name"] == "é"
    with pytest.raises(ClinfitError, match="newer clinfit"):
        read_json(old, "score", 1)
    with pytest.raises(ClinfitError, match="holds a score, not a network"):
        read_json(old, "network", 2)


@pytest.mark.parametrize("content", ['{"kind": "score", "format_ver', "[" * 100_000, json.dumps([1]), ""], ids=range(4))
def test_damaged_json_is_refused(old, content):
    old.write_text(content)
    with pytest.raises(ClinfitError, match="damaged"):
        read_json(old, "score", 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_is_decoded(old, encoding):
    old.write_text("conc ~ A*exp(-k*時間)  # µg/L", encoding=encoding)
    assert read_text(old) == "conc ~ A*exp(-k*時間)  # µg/L"


@pytest.mark.parametrize(
    "text", ["y ~ a*exp(-k*t)  # °C", "time,Возраст\n1,2\n", "a,b\n" + "1,≥65\n" * 30], ids=range(3)
)
def test_symbols_do_not_hide_that_a_file_is_utf8(old, text):
    old.write_bytes(text.encode())
    assert read_text(old) == text


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("cp1252", "Größe"), ("cp1252", "µg/L"), ("cp932", "重症度"), ("gbk", "血药浓度"), ("cp1251", "Возраст")],
)
def test_a_short_file_in_a_usual_encoding_is_read(old, encoding, word):
    old.write_bytes(f"ID,G\n2,{word}\n".encode(encoding))
    assert read_text(old) == f"ID,G\n2,{word}\n"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_a_long_file_s_last_line_counts_for_its_encoding(old, encoding):
    old.write_bytes(("1,a\n" * 60_000 + "2,Größe").encode(encoding))
    assert read_text(old).endswith("Größe")
