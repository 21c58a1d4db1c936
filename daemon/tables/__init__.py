"""Reading of table files and DataFrames, in batches of rows."""

from offnominal.daemon.tables.frame_reader import FrameReader, read_batches, read_frames
from offnominal.daemon.tables.table import Table, TableLike, open_table

__all__ = ["FrameReader", "Table", "TableLike", "open_table", "read_batches", "read_frames"]
