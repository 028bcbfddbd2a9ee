"""How every command prints its result and chooses its exit status."""

import json
import math
import sys
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import polars as pl

UNTRUSTED = 3


class Result(Protocol):
    """Prints readably with `str`, and as plain data with `to_dict`."""

    def to_dict(self) -> dict[str, Any]: ...


def show(result: Result, as_json: bool) -> None:
    print(_json_text(result.to_dict()) if as_json else result)


def show_rows(rows: "pl.DataFrame", as_json: bool, key: str = "rows") -> None:
    """As CSV, or as a JSON document with one list under `key`."""
    from clinfit.tables import write_csv

    sys.stdout.write(_json_text({key: rows.to_dicts()}) + "\n" if as_json else write_csv(rows))


def _json_text(document: dict[str, Any]) -> str:
    return json.dumps(_without_nan(document), indent=2, ensure_ascii=False, default=str)


def _without_nan(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
