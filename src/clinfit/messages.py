"""Notes and progress for the user. Both go to standard error, so that results can be piped."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

QUIET_SECONDS = 1.5  # shorter jobs show no bar

_log = logging.getLogger("clinfit")


def note(text: str) -> None:
    """Tell the user something. Python callers can route or silence the `clinfit` logger."""
    _log.warning(text)


@contextmanager
def progress(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the amount done. A bar appears on a terminal once the job proves long."""
    started = time.monotonic()
    bar = None
    with ExitStack() as stack:

        def advance_to(done: float) -> None:
            nonlocal bar
            if bar is None and time.monotonic() - started > QUIET_SECONDS and _is_watched():
                from rich.console import Console
                from rich.progress import Progress

                bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True))
                bar.add_task(description, total=total)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=done)

        yield advance_to


def _is_watched() -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules
