"""How every command prints its result and chooses its exit status."""

import json
import math
from typing import Any, Protocol

UNTRUSTED = 3


class Result(Protocol):
    """Prints readably with `str`, and as plain data with `to_dict`."""

    def to_dict(self) -> dict[str, Any]: ...


def show(result: Result, as_json: bool) -> None:
    print(json.dumps(_without_nan(result.to_dict()), indent=2, ensure_ascii=False) if as_json else result)


def _without_nan(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
