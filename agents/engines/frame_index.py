"""Finding the asset of each frame before it is scored, without parsing it twice."""

from collections.abc import Sequence

from offnominal.agents.engines.frames import Frames
from offnominal.agents.engines.parsing import FrameParser, ParsedFrames
from offnominal.agents.entities import RoutedRecord, strip_namespaces
from offnominal.agents.handler import Record, RecordIndex


class IndexingParser:
    """Wraps `parser`. It keeps the result of `index_records` for the `parse` that usually follows."""

    def __init__(self, parser: FrameParser) -> None:
        self._parser = parser
        self._indexed: tuple[Sequence[Record], ParsedFrames] | None = None

    def index_records(self, records: Sequence[Record]) -> RecordIndex:
        """Return the asset, record and time of each valid frame in `records`."""
        parsed = self._parser.parse(records)
        self._indexed = (records, parsed)
        return RecordIndex(parsed.frames.assets, parsed.records, parsed.frames.times)

    def parse(self, records: Sequence[Record]) -> ParsedFrames:
        """Return the frames in `records`. Of a partial `RoutedRecord`, those of its other assets are left out."""
        indexed = self._indexed
        self._indexed = None
        if indexed and indexed[0] == records:
            return indexed[1]
        parsed = self._parser.parse(records)
        partial_records = [record for record in records if isinstance(record, RoutedRecord) and record.is_partial]
        return _select_routed_assets(parsed, partial_records) if partial_records else parsed


def _select_routed_assets(parsed: ParsedFrames, partial_records: Sequence[RoutedRecord]) -> ParsedFrames:
    assets_by_record = {
        id(record): {*record.positions, *strip_namespaces(record.positions)} for record in partial_records
    }
    silent_record_ids = {id(record) for record in partial_records if not record.reports_errors}
    frames = parsed.frames
    rows = [
        row
        for row, (asset, record) in enumerate(zip(frames.assets, parsed.records, strict=True))
        if asset in assets_by_record.get(id(record), (asset,))
    ]
    return parsed._replace(
        frames=Frames([frames.assets[row] for row in rows], frames.times[rows], frames.values[rows]),
        records=[parsed.records[row] for row in rows],
        dead_letters=[letter for letter in parsed.dead_letters if id(letter.record) not in silent_record_ids],
        fold_seconds=None if parsed.fold_seconds is None else parsed.fold_seconds[rows],
    )
