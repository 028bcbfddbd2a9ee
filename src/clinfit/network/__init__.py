"""Bayesian networks over discrete variables with missing values, selected by structural EM."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from clinfit.api.network import Network, learn, load, query

__all__ = ["Network", "learn", "load", "query"]


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module("clinfit.api.network"), name)
    raise AttributeError(f"module 'clinfit.network' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
