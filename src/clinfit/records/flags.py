"""Columns that mark rows, such as BLQ."""

import numpy as np

from clinfit.tables import Table

_NOT_SET = ("0", "n", "no", "false")


def flagged_rows(table: Table, name: str) -> np.ndarray:
    """The rows where a column of flags holds anything but 0, a word for no, or nothing."""
    return table.factor(name).by_row(lambda label: label.casefold() not in _NOT_SET, False)
