"""Runs a table whose rows each have a peer's half, which can be saved and reused, and clinfit's half."""

import functools
import json
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import timing

Peer = dict[str, Any]  # a peer's results, with the figures as a reader sees them under "text"

FLAGS = {
    "--reuse-peers": "take the peers' results from the last run, and measure clinfit alone",
    "--peers-only": "measure the peers and save their results, without clinfit",
}


@dataclass(frozen=True)
class Outcome:
    """clinfit's half of a row. `ratio` is how many times better it is than the peer."""

    text: str
    check: str
    ratio: float | None = None


@dataclass(frozen=True)
class Row:
    work: str
    target: str
    ours: Callable[[Peer], Outcome]
    peer: Callable[[], Peer] | None = None  # rows that share this function share one run of it


def main(rows: Mapping[str, Row], description: str) -> None:
    options = timing.parse(rows, description, FLAGS)

    @functools.cache
    def measured(peer: Callable[[], Peer] | None) -> Peer:
        return timing.remembered(peer.__name__, peer, options.reuse_peers) if peer else {"text": ""}

    def line(row: Row) -> list[str]:
        peer = measured(row.peer)
        ours = Outcome("", "") if options.peers_only else row.ours(peer)
        return [row.work, ours.text, peer["text"], f"{ours.ratio:.1f}x" if ours.ratio else "", row.target, ours.check]

    if options.reuse_peers:
        print("The peers' figures may be from an earlier run, so these ratios are for tuning, not for quoting.")
    header = ["Work", "clinfit", "Peer", "Ratio", "Target", "Check"]
    timing.print_table(header, (line(rows[name]) for name in options.rows))


def verdict(agrees: bool, evidence: str) -> str:
    return evidence if agrees else f"**FAILS**: {evidence}"


@contextmanager
def files(**contents: str | dict | pl.DataFrame) -> Iterator[dict[str, Path]]:
    """Temporary files by name: text as a model, a dict as JSON, a frame as CSV."""
    with tempfile.TemporaryDirectory() as folder:
        paths = {}
        for name, content in contents.items():
            suffix, text = _as_text(content)
            paths[name] = Path(folder, name + suffix)
            paths[name].write_text(text)
        yield paths


def _as_text(content: str | dict | pl.DataFrame) -> tuple[str, str]:
    if isinstance(content, pl.DataFrame):
        return ".csv", content.write_csv()
    if isinstance(content, dict):
        return ".json", json.dumps(content, default=lambda array: array.__array__().tolist())
    return ".model", content


def fit_command(model: str, table: pl.DataFrame, *options: object, env: Mapping[str, str] | None = None):
    """`clinfit fit` as a whole command, and its JSON. A fit that is not to be trusted is reported, not dropped."""
    with files(model=model, table=table) as paths:
        arguments = [timing.CLINFIT, "fit", paths["model"], paths["table"], "--seed", 1, "--json", *options]
        done = timing.command(arguments, env, ok=(0, 3))
    return done, json.loads(done.stdout)


def whole(done: timing.Command) -> str:
    return f"{done.wall:.2f} s ({done.cpu:.1f} CPU s), {done.megabytes:,.0f} MB"
