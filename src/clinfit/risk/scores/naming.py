"""What a result calls its tables and its scores."""

import os
from collections.abc import Sequence
from pathlib import Path

from clinfit.risk.scores.findings import PublishedFindings, ScoreFindings
from clinfit.risk.scores.options import HoldsScore, ScoreSource
from clinfit.tables.options import Data


def name_of_data(data: Data, where: str | None) -> str:
    name = Path(data).name if isinstance(data, str | os.PathLike) else "a table in memory"
    return f"{name}, where {where}" if where else name


def name_to_save(data: Data, where: str | None) -> str:
    """A condition may name a patient, so a score does not keep it."""
    return f"some rows of {name_of_data(data, None)}" if where else name_of_data(data, None)


def name_of_score(source: ScoreSource, score: HoldsScore) -> str:
    return Path(source).name if isinstance(source, str | os.PathLike) else score.details.formula


def names_of(sources: Sequence[ScoreSource]) -> list[str]:
    """What tells some scores apart: their files' names, or else their positions."""
    files = [Path(source).stem if isinstance(source, str | os.PathLike) else "" for source in sources]
    return files if all(files) and len(set(files)) == len(files) else [f"score {k}" for k in range(1, len(files) + 1)]


def origin_of(findings: ScoreFindings | PublishedFindings) -> str:
    if isinstance(findings, PublishedFindings):
        return "It is a published score, entered by its equation."
    verb, source = "updated on" if findings.updated else "built from", f" ({findings.data})" if findings.data else ""
    return f"It was {verb} {findings.patients or findings.rows:,} patients{source}."
