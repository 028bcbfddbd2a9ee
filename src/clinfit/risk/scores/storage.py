"""A score as a JSON file."""

import json
import math
import os
from functools import cached_property
from typing import Any

from clinfit.risk.scores.equation import Equation
from clinfit.risk.scores.findings import PublishedFindings, ScoreFindings
from clinfit.risk.scores.options import HoldsScore, ScoreSource
from clinfit.support.documents import checksum, plain, typed
from clinfit.support.errors import ClinfitError
from clinfit.support.files import PathLike, read_json, write_json

KIND = "risk score"
FORMAT_VERSION = 2  # it only adds keys to format 1, but an older reader would take a Cox score for a logit
_MAY_BE_NONE = ("event", "strength", "screen_p", "corrected")


class ScoreFile:
    def __init__(self, path: PathLike) -> None:
        saved = read_json(path, KIND, FORMAT_VERSION)
        if saved.get("checksum") != _checksum({key: saved.get(key) for key in ("equation", "findings")}):
            raise ClinfitError(f"{path} is damaged or has been edited: its content does not match its checksum.")
        self.equation, self._findings = Equation.from_dict(saved["equation"]), saved["findings"]

    @cached_property
    def details(self) -> ScoreFindings | PublishedFindings:
        """The findings, converted on first use because a prediction does without them."""
        if "rows" not in self._findings:
            return typed(PublishedFindings, self._findings)
        return typed(ScoreFindings, _with_nan(self._findings))


def as_score(source: ScoreSource) -> HoldsScore:
    if isinstance(source, str | os.PathLike):
        return ScoreFile(source)
    if not hasattr(source, "equation"):
        raise ClinfitError(f"This needs a risk score, or the path of a saved one, not a {type(source).__name__}.")
    return source


def save_score(path: PathLike, score: HoldsScore) -> None:
    content = {"equation": score.equation.to_dict(), "findings": plain(score.details)}
    write_json(path, KIND, FORMAT_VERSION, {"checksum": _checksum(content), **content})


def _checksum(content: dict[str, Any]) -> str:
    """One changed digit in a coefficient would otherwise give wrong risks that look right."""
    return checksum(json.dumps(content, sort_keys=True))


def _with_nan(saved: Any) -> Any:
    """JSON has no NaN, so a number that does not exist was saved as null."""
    if isinstance(saved, dict):
        return {key: None if item is None and key in _MAY_BE_NONE else _with_nan(item) for key, item in saved.items()}
    if isinstance(saved, list):
        return [_with_nan(item) for item in saved]
    return math.nan if saved is None else saved
