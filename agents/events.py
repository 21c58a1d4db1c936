"""The events that the Faust agents consume. Each refers to the handler of one input partition."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter

from offnominal.agents.commands import Command
from offnominal.agents.handler import DeadLetter, HandlerOutput, PartitionHandler, Record, RecordIndex
from offnominal.agents.wire_format import SchemaId, Transcoder, transcode_records
from offnominal.models.errors import DeadLetterReason

MAX_RECORD_BYTES = 16 << 20
NO_KEY_DETAIL = "the record has no key; set it to the asset's name, or give the topic one partition"


def _validate_records(records: Sequence[Record], requires_key: bool) -> tuple[Sequence[Record], list[DeadLetter]]:
    """Return those of `records` that a handler may read, and a dead letter for each of the others."""
    rejected = [
        _reject_record(record, requires_key)
        for record in records
        if (requires_key and not record.key) or len(record.value or b"") > MAX_RECORD_BYTES
    ]
    if not rejected:
        return records, []
    rejected_ids = {id(dead_letter.record) for dead_letter in rejected}
    return [record for record in records if id(record) not in rejected_ids], rejected


def _reject_record(record: Record, requires_key: bool) -> DeadLetter:
    if requires_key and not record.key:
        return DeadLetter(record, DeadLetterReason.NO_KEY, NO_KEY_DETAIL)
    detail = f"the record's value has {len(record.value or b''):,} bytes; expected at most {MAX_RECORD_BYTES:,}"
    return DeadLetter(record, DeadLetterReason.LIMIT, detail)


@dataclass(frozen=True)
class AgentEvent[Result](ABC):
    handler: PartitionHandler

    @abstractmethod
    def process(self) -> Result:
        """Apply the event to `handler`. Only the agent's worker thread calls this."""


@dataclass(frozen=True)
class TranscodeRequest(AgentEvent[tuple[list[Record], list[DeadLetter]]]):
    """Convert those of `records` that are in Confluent's wire format. The result is that of `transcode_records`."""

    records: Sequence[Record]
    transcoders: Mapping[SchemaId, Transcoder]

    def process(self) -> tuple[list[Record], list[DeadLetter]]:
        return transcode_records(self.records, self.transcoders)


@dataclass(frozen=True)
class RecordBatch(AgentEvent[HandlerOutput]):
    """Plain records of one partition, in the order in which they are processed."""

    records: Sequence[Record]
    requires_key: bool
    """Whether a record without a key is rejected."""

    def process(self) -> HandlerOutput:
        records, rejected = _validate_records(self.records, self.requires_key)
        output = self.handler.handle(records) if records else HandlerOutput()
        output.dead_letters = sorted(output.dead_letters + rejected, key=attrgetter("record.offset"))
        return output


@dataclass(frozen=True)
class IndexRequest(AgentEvent[RecordIndex]):
    """Find the entities in `records`. `requires_key` is as in `RecordBatch`."""

    records: Sequence[Record]
    requires_key: bool

    def process(self) -> RecordIndex:
        records, _ = _validate_records(self.records, self.requires_key)
        return self.handler.index_records(records)


@dataclass(frozen=True)
class RemovalRequest(AgentEvent[HandlerOutput]):
    """Drop the state of `entities`."""

    entities: Collection[str]

    def process(self) -> HandlerOutput:
        return self.handler.remove_entities(self.entities)


@dataclass(frozen=True)
class RestoreRequest(AgentEvent[str | None]):
    """Load `chunks`. The result is that of `PartitionHandler.restore`."""

    chunks: Mapping[str, bytes]

    def process(self) -> str | None:
        return self.handler.restore(self.chunks)


@dataclass(frozen=True)
class SnapshotRequest(AgentEvent[HandlerOutput]):
    """Take a snapshot without applying commands or expiring anything."""

    skip_replay: bool
    """True if there are records after the restored snapshot that cannot be replayed."""

    def process(self) -> HandlerOutput:
        if self.skip_replay:
            self.handler.skip_replay()
        return self.handler.snapshot()


@dataclass(frozen=True)
class CheckpointRequest(AgentEvent[HandlerOutput]):
    """Apply `commands`, expire what is idle at `idle_seconds`, and take a snapshot.

    A replay cannot reproduce the effects of commands or of the clock, so they are committed with the resulting state.
    """

    commands: Sequence[Command]
    idle_seconds: float

    def process(self) -> HandlerOutput:
        output = HandlerOutput()
        for command in self.commands:
            output += self.handler.apply_command(command)
        output += self.handler.expire(self.idle_seconds)
        return output + self.handler.snapshot()
