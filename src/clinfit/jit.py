"""Numba with the settings that all fixed loops share."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
from numba.core import event

from clinfit.messages import note

Function = TypeVar("Function", bound=Callable[..., Any])


def jit(function: Function) -> Function:
    """Compile on first use, cache on disk, release the GIL, and divide by zero as NumPy does."""
    return numba.njit(cache=True, nogil=True, error_model="numpy")(function)


def jit_sums(function: Function) -> Function:
    """As `jit`, and free to reorder sums so that they vectorise. NaN and infinity keep their meaning."""
    return numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})(function)


class _FirstRunNotice(event.Listener):
    """Explains the wait when the disk cache is empty."""

    told = False

    def on_start(self, compilation: event.Event) -> None:
        if not self.told and compilation.data["dispatcher"].py_func.__module__.startswith("clinfit."):
            self.told = True
            note("Compiling clinfit's numerical routines for this machine. This takes a few seconds, once.")

    def on_end(self, compilation: event.Event) -> None:
        pass


event.register("numba:compile", _FirstRunNotice())
