"""The checkpoint of one input partition, which is the partition of the same number in a compacted state topic.

Key `position` holds the `CheckpointMetadata` as JSON. Every other key holds a chunk of the handler's state.
"""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import orjson
from aiokafka import TopicPartition
from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from offnominal.agents.json_codec import encode_json, format_validation_error
from offnominal.agents.serialization import StoredFields
from offnominal.daemon.kafka.client_factory import KafkaClientFactory
from offnominal.daemon.kafka.topic_reader import read_compacted_partition
from offnominal.models.errors import CorruptDataError, FormatVersionError, InvalidInputError

FORMAT_VERSION = 1
POSITION_KEY = "position"


@dataclass(frozen=True)
class InputProgress:
    """What is stored about the input, other than offsets."""

    record_fingerprint: tuple[int, int] | None = None
    """The offset and CRC of the last record read, by which a recreated topic is detected."""
    partition_count: int = 0
    """Of the input topic, or 0 before the first commit."""
    idle_seconds: float = 0
    """The idle clock: the total time for which the partition had no backlog."""
    last_command_id: str = ""
    """Of the last operator command that was applied."""


@with_config(ConfigDict(revalidate_instances="always"))
@dataclass(frozen=True)
class CheckpointMetadata:
    """The position record, which every transaction writes."""

    snapshot_offset: int = 0
    """The first input record that the chunks do not include. A replay starts here."""
    emitted_offset: int = 0
    """The first input record whose output is not published."""
    progress: InputProgress = InputProgress()
    checksum: int = 0
    """The sum of the CRCs of all chunks, which detects a changed, stale or missing chunk."""


class Checkpoint(NamedTuple):
    metadata: CheckpointMetadata
    chunks: dict[str, bytes]
    damage_reason: str | None
    """None if the checkpoint is intact. Otherwise `chunks` must not be restored."""

    @property
    def is_empty(self) -> bool:
        return self.metadata == CheckpointMetadata() and not self.chunks and self.damage_reason is None


class ChunkChecksums:
    """The CRC of each stored chunk, from which the total follows without reading unchanged chunks."""

    def __init__(self, chunks: Mapping[str, bytes]) -> None:
        self._checksums: dict[str, int] = {}
        self.update_chunks(chunks)

    def update_chunks(self, chunks: Mapping[str, bytes | None]) -> None:
        """Record the changed `chunks`, in which None is a deletion."""
        for key, value in chunks.items():
            if value is None:
                self._checksums.pop(key, None)
            else:
                self._checksums[key] = zlib.crc32(value, zlib.crc32(key.encode()))

    @property
    def total(self) -> int:
        return sum(self._checksums.values())


_METADATA_ADAPTER = TypeAdapter(CheckpointMetadata)
_VERSION_ADAPTER = TypeAdapter(int)


def serialize_position(metadata: CheckpointMetadata) -> bytes:
    """Return the value of the position record for `metadata`."""
    progress = metadata.progress
    fields = {
        "snapshot": metadata.snapshot_offset,
        "emitted": metadata.emitted_offset,
        "progress": {
            "landmark": progress.record_fingerprint,
            "partitions": progress.partition_count,
            "watched": progress.idle_seconds,
            "obeyed": progress.last_command_id,
        },
        "checksum": metadata.checksum,
        "format_version": FORMAT_VERSION,
    }
    return encode_json(fields)


def deserialize_position(data: bytes) -> CheckpointMetadata:
    """Parse `data`, the value of a position record.

    Raises:
        FormatVersionError: A later release wrote it.
        CorruptDataError: It is not JSON, or a field is missing or has the wrong type.
    """
    try:
        fields = StoredFields[Any]("position", orjson.loads(data))
        version = _VERSION_ADAPTER.validate_python(fields["format_version"])
        if version > FORMAT_VERSION:
            raise FormatVersionError(
                f"position format {version} is newer than this release reads ({FORMAT_VERSION}); upgrade it"
            )
        progress_fields = fields.get_object("progress")
        progress = InputProgress(
            record_fingerprint=progress_fields["landmark"],
            partition_count=progress_fields["partitions"],
            idle_seconds=progress_fields["watched"],
            last_command_id=progress_fields["obeyed"],
        )
        metadata = CheckpointMetadata(fields["snapshot"], fields["emitted"], progress, fields["checksum"])
        return _METADATA_ADAPTER.validate_python(metadata)
    except orjson.JSONDecodeError as error:
        raise CorruptDataError(f"invalid position: {error}") from error
    except ValidationError as error:
        raise CorruptDataError(f"invalid position: {format_validation_error(error)}") from error


def parse_checkpoint(values: Mapping[str, bytes]) -> Checkpoint:
    """Return the checkpoint in `values`, the latest value of each key of a state partition.

    Raises:
        FormatVersionError: A later release wrote it, so it must not be discarded as damaged.
    """
    chunks = dict(values)
    position = chunks.pop(POSITION_KEY, None)
    try:
        metadata = deserialize_position(position) if position else CheckpointMetadata()
    except FormatVersionError:
        raise
    except InvalidInputError as error:
        return Checkpoint(CheckpointMetadata(), chunks, str(error))
    checksum = ChunkChecksums(chunks).total
    if checksum != metadata.checksum:
        return Checkpoint(metadata, chunks, f"the checksum of the chunks is {checksum}; expected {metadata.checksum}")
    return Checkpoint(metadata, chunks, None)


async def read_checkpoint(clients: KafkaClientFactory, source: TopicPartition) -> Checkpoint:
    """Return the committed checkpoint of the input partition `source`, which is empty if none was written."""
    state_partition = clients.names.get_state_partition(source)
    values = await read_compacted_partition(clients, state_partition)
    try:
        return parse_checkpoint(values)
    except FormatVersionError as error:
        raise FormatVersionError(f"{state_partition.topic}: {error}") from error
