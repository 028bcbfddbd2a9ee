"""The `clinfit` program."""

import gc
import sys


def run() -> None:
    # Imports make many objects and no garbage, and collecting among them is a tenth of a short command's time.
    gc.set_threshold(100_000)
    from clinfit.cli import main

    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
