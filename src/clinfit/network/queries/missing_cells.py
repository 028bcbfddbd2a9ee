"""The posterior of each missing cell of a table, given the rest of its row."""

import numpy as np
import polars as pl

from clinfit.network.findings import Findings
from clinfit.network.inference.cases import distinct_rows
from clinfit.network.queries.distributions import distributions, ranges
from clinfit.support.messages import note, progress
from clinfit.support.text import counted
from clinfit.tables import Table

_ENDS = ("probability", "lower", "upper")
_ROWS_AT_ONCE = 20_000


def missing_cells(findings: Findings, table: Table) -> pl.DataFrame:
    codes = np.column_stack([variable.codes_in(table) for variable in findings.variables])
    schema = {"row": pl.Int64, "variable": pl.String, "level": pl.String, **dict.fromkeys(_ENDS, pl.Float64)}
    frames = [pl.DataFrame(schema=schema)]
    with progress("Missing cells", len(findings.variables)) as advance_to:
        for node, variable in enumerate(findings.variables):
            if (lacking := codes[:, node] < 0).any():
                ends = _posteriors(findings, codes[lacking], node).reshape(3, -1)
                rows = np.repeat(table.row_numbers[lacking], len(variable.levels))
                labels = pl.Series(variable.levels).gather(np.arange(len(rows)) % len(variable.levels))
                columns = [rows, pl.repeat(variable.name, len(rows), eager=True), labels, *ends]
                frames.append(pl.DataFrame(dict(zip(schema, columns, strict=True)), schema).fill_nan(None))
            advance_to(node + 1)
    frame = pl.concat(frames).sort("row", maintain_order=True)
    if impossible := frame.filter(pl.col("lower").is_null())["row"].n_unique():
        note(f"The network gives no probability to {counted(impossible, 'row')}, whose posteriors are left empty.")
    return frame


def _posteriors(findings: Findings, codes: np.ndarray, node: int) -> np.ndarray:
    """For rows that lack this variable, the `ranges` of its posterior by row and level."""
    rows, positions = distinct_rows(codes)
    step = max(1, _ROWS_AT_ONCE // findings.levels[node])
    parts = [ranges(distributions(findings, node, rows[start : start + step])) for start in range(0, len(rows), step)]
    return np.concatenate(parts, axis=1)[:, positions]
