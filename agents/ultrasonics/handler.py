"""The handler of one partition of the A-scans topic. Its checkpoint has three kinds of key, where ID hashes a name:

- `ID/OFFSET`: a chunk of an open inspection.
- `sent/ID`: the number of lines published, which is committed with the traces and so may be ahead of the snapshot.
- `ended`: the names of the inspections that ended most recently.
"""

from collections import defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress

import torch

from offnominal.agents.chunking import join_chunks, split_into_chunks
from offnominal.agents.handler import (
    DeadLetter,
    GaugeSample,
    HandlerOutput,
    OutputRecord,
    PartitionHandler,
    Record,
    RecordIndex,
)
from offnominal.agents.identifiers import compute_stable_id
from offnominal.agents.serialization import StorageFormat
from offnominal.agents.topics import Topic
from offnominal.agents.ultrasonics.blocks import Block, parse_block
from offnominal.agents.ultrasonics.checkpoint import decode_inspection, encode_inspection
from offnominal.agents.ultrasonics.inspection import Inspection
from offnominal.agents.ultrasonics.results import InspectionOutput, Trace
from offnominal.models.errors import DeadLetterReason, InvalidRecordError

FORMAT = StorageFormat("list of ended inspections", version=1)
IDLE_TIMEOUT_SECONDS = 600
MAX_OPEN_INSPECTIONS = 100
MAX_ENDED_NAMES = 1000
ENDED_KEY = "ended"
LINE_COUNT_KEY_PREFIX = "sent/"


def _get_line_count_key(name: str) -> str:
    return LINE_COUNT_KEY_PREFIX + compute_stable_id(name)


class ScanHandler(PartitionHandler):
    """Routes blocks to an `Inspection` for each inspection name. Their networks run on `device`."""

    requires_key = False

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._open_inspections: dict[str, Inspection] = {}
        self._ended_names: deque[str] = deque(maxlen=MAX_ENDED_NAMES)
        self._changed_names: set[str] = set()
        self._idle_since: dict[str, float] = {}
        self._chunk_keys: dict[str, list[str]] = {}
        self._restored_line_counts: dict[str, int] = {}  # By checkpoint key.
        self._progress_gauges: dict[str, list[GaugeSample]] = {}  # The most recently updated is last.

    def handle(self, records: Sequence[Record]) -> HandlerOutput:
        output = HandlerOutput()
        for record in records:
            try:
                block = parse_block(record.value or b"")
                inspection_output, new_count = self._add_block(block)
            except InvalidRecordError as error:
                output.dead_letters.append(DeadLetter(record, error.reason, str(error)))
                continue
            self._append_records(block.header.inspection, inspection_output, output)
            output.processed_count += new_count
            if len(block.ascans) and not new_count:
                output.repeated_count += 1
        return output

    def _add_block(self, block: Block) -> tuple[InspectionOutput, int]:
        name = block.header.inspection
        if name in self._ended_names:
            raise InvalidRecordError(
                f"inspection {name!r} has ended; a new inspection needs a new name", DeadLetterReason.LATE
            )
        if name not in self._open_inspections and len(self._open_inspections) >= MAX_OPEN_INSPECTIONS:
            raise InvalidRecordError(
                f"cannot start inspection {name!r}: the partition has reached its limit of "
                f"{MAX_OPEN_INSPECTIONS} open inspections",
                DeadLetterReason.LIMIT,
            )
        inspection = self._open_inspections.get(name) or Inspection(block.header, self._device)
        result = inspection.add(block)
        self._open_inspections[name] = inspection
        self._mark_changed(name)
        return result

    def _append_records(self, name: str, inspection_output: InspectionOutput, output: HandlerOutput) -> None:
        # If blocks could not be replayed after a restore, their published lines are completed again, as gaps.
        key = _get_line_count_key(name)
        published_line_count = self._restored_line_counts.get(key, 0)
        traces = [trace for trace in inspection_output.traces if trace.line >= published_line_count]
        if traces:
            output.records += [OutputRecord(Topic.TRACES, name, trace) for trace in traces]
            output.chunks[key] = b"%d" % (traces[-1].line + 1)
            self._update_progress(traces[-1])
        output.records += [OutputRecord(Topic.ALERTS, alert.asset, alert) for alert in inspection_output.alerts]

    def _update_progress(self, trace: Trace) -> None:
        """Replace the dictionary instead of changing it, because `collect_gauges` reads it from another thread."""
        labels = (trace.asset, trace.inspection)
        gauges = [
            GaugeSample("inspection_lines", labels, trace.line + 1),
            GaugeSample("inspection_coverage_ratio", labels, trace.coverage),
        ]
        others = [(name, other) for name, other in self._progress_gauges.items() if name != trace.inspection]
        self._progress_gauges = dict([*others, (trace.inspection, gauges)][-MAX_OPEN_INSPECTIONS:])

    def _mark_changed(self, name: str) -> None:
        """Include the inspection in the next snapshot, reset its idle time, and close it if it has ended."""
        self._changed_names.add(name)
        self._idle_since.pop(name, None)
        if self._open_inspections[name].has_ended:
            del self._open_inspections[name]
            self._ended_names.append(name)

    def index_records(self, records: Sequence[Record]) -> RecordIndex:
        headers = []
        valid_records = []
        for record in records:
            with suppress(InvalidRecordError):
                headers.append(parse_block(record.value or b"").header)
                valid_records.append(record)
        return RecordIndex(
            [header.inspection for header in headers], valid_records, [header.first for header in headers]
        )

    def list_entities(self) -> set[str]:
        return {*self._open_inspections, *self._ended_names}

    def remove_entities(self, entities: Collection[str]) -> HandlerOutput:
        for name in entities:
            self._open_inspections.pop(name, None)
            self._idle_since.pop(name, None)
        self._ended_names = deque((name for name in self._ended_names if name not in entities), MAX_ENDED_NAMES)
        self._changed_names.update(entities)
        return HandlerOutput()

    def expire(self, now: float) -> HandlerOutput:
        output = HandlerOutput()
        for name, inspection in list(self._open_inspections.items()):
            idle_since = self._idle_since.setdefault(name, now)
            if now - idle_since >= IDLE_TIMEOUT_SECONDS:
                self._append_records(name, inspection.end(), output)
                self._mark_changed(name)
        return output

    def collect_gauges(self, now: float) -> Iterator[GaugeSample]:
        yield GaugeSample("open_inspections", (), len(self._open_inspections))
        for gauges in self._progress_gauges.values():
            yield from gauges

    def snapshot(self) -> HandlerOutput:
        chunks: dict[str, bytes | None] = {}
        for name in self._changed_names:
            chunks |= dict.fromkeys(self._chunk_keys.pop(name, ()))  # Deleted, unless they are written again below.
            if name in self._open_inspections:
                new_chunks = split_into_chunks(compute_stable_id(name), encode_inspection(self._open_inspections[name]))
                self._chunk_keys[name] = list(new_chunks)
                chunks |= new_chunks
            else:
                chunks[ENDED_KEY] = FORMAT.serialize({"names": list(self._ended_names)})
                chunks[_get_line_count_key(name)] = None
                self._restored_line_counts.pop(_get_line_count_key(name), None)
        self._changed_names.clear()
        return HandlerOutput(chunks=chunks)

    def restore(self, chunks: Mapping[str, bytes]) -> None:
        chunks_by_id: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
        for key, data in sorted(chunks.items()):
            if key == ENDED_KEY:
                self._ended_names = deque(FORMAT.deserialize(data).metadata["names"], MAX_ENDED_NAMES)
            elif key.startswith(LINE_COUNT_KEY_PREFIX):
                self._restored_line_counts[key] = int(data)
            else:
                inspection_id, _, _ = key.partition("/")
                chunks_by_id[inspection_id][key] = data
        for inspection_chunks in chunks_by_id.values():
            inspection = decode_inspection(join_chunks(inspection_chunks), self._device)
            self._open_inspections[inspection.header.inspection] = inspection
            self._chunk_keys[inspection.header.inspection] = list(inspection_chunks)
