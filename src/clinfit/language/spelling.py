"""Names as a model must write them."""

import re

_PLAIN = re.compile(r"[^\W\d][\w.]*")
_OPERATORS = ("and", "or", "not")


def spelt(name: str) -> str:
    """A column's name, in backticks unless the grammar reads it as a name without them."""
    return name if _PLAIN.fullmatch(name) and name not in _OPERATORS else f"`{name}`"
