"""The result of parsing one record, in any format."""

from typing import NamedTuple

from offnominal.models.errors import InvalidRecordError


class RecordRows(NamedTuple):
    """The valid frames of one record.

    Attributes:
        assets: The asset of each frame.
        packed_rows: `FieldParser.row_length` doubles for each frame.
        error: The first error among the other frames, if there are any.
    """

    assets: list[str]
    packed_rows: bytes
    error: InvalidRecordError | None
