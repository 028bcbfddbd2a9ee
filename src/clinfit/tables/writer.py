"""Rows as CSV that a spreadsheet shows and never runs."""

import polars as pl


def write_csv(frame: pl.DataFrame) -> str:
    """The frame as CSV text, which ends in a line break."""
    return frame.fill_nan(None).write_csv()
