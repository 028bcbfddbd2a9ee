"""The `clinfit` program."""

import gc
import os
import sys

from clinfit.support.garbage import RARELY


def run() -> None:
    # Imports make many objects and no garbage, and collecting among them is a tenth of a short command's time.
    gc.set_threshold(RARELY)
    # Our own threads take the cores. Those of BLAS would spin while they wait, which triples a check on a busy machine.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    from clinfit.cli import BAD_INPUT, main

    if sys.stdout is None:
        print("error: Cannot write standard output: it is closed.", file=sys.stderr)
        sys.exit(BAD_INPUT)
    # Python's own stream may have no buffer, and then drops the rest of a short write in silence. It would also take
    # the locale's encoding, which may lack a label's letters.
    sys.stdout = open(sys.stdout.fileno(), "w", encoding="utf-8", closefd=False)  # noqa: SIM115
    status = main()
    # What a failed write left in the buffer must not fail again at exit.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    gc.freeze()
    sys.exit(status)


# CPython keeps frames in chunks of 16 kB, and maps and unmaps a chunk on every call that crosses into it. A loop in
# Numba's import that happens to lie on such an edge costs 0.2 s. One large frame gets a chunk with room for all others.
run.__code__ = run.__code__.replace(co_stacksize=2**16)

if __name__ == "__main__":
    run()
