"""Files and frames to one typed table."""

from clinfit.tables.factors import Factor
from clinfit.tables.reader import Data, read_table
from clinfit.tables.table import Table
from clinfit.tables.writer import write_csv

__all__ = ["Data", "Factor", "Table", "read_table", "write_csv"]
