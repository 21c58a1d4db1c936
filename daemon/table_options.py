"""The options for reading a table. The command line imports this module, so it must import quickly."""

from collections.abc import Sequence
from typing import Literal, TypedDict

DecimalMark = Literal["point", "comma"]


class TableOptions(TypedDict, total=False):
    """The keyword arguments of every function that reads a table. Each defaults to None."""

    time_format: str | None
    """The unit, date order or strptime pattern of the time column. None detects it."""
    timezone: str | None
    """The IANA zone of dates that have no offset. None means UTC."""
    decimal: DecimalMark | None
    """The decimal mark of numbers that are text. None detects it."""
    sheet: str | None
    """The sheet of a workbook. None selects the only one that has a table."""
    columns: str | Sequence[str] | None
    """The names of all columns of a text file or a sheet that has no header, as a sequence or comma-separated."""
    tag: str | None
    """In long form, the column that names each row's signal or condition."""
    value: str | None
    """In long form, the column that holds each row's reading."""
