"""Tables as people bring them, through one reader, and CSV that is safe to open in a spreadsheet."""

from hmstudy.tables.reading import read_table, stream_table
from hmstudy.tables.writing import write_csv

__all__ = ["read_table", "stream_table", "write_csv"]
