"""Fewer collections of garbage, for work that makes many objects and frees few."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

RARELY = 300_000  # new objects between collections


@contextmanager
def rare_collections() -> Iterator[None]:
    """Building a model's graph would otherwise set off full collections, each of which visits every imported module."""
    usual = gc.get_threshold()[0]
    if not 0 < usual < RARELY:  # collection is off, or an enclosing call will restore it
        yield
        return
    gc.set_threshold(RARELY)
    try:
        yield
    finally:
        gc.set_threshold(usual)
