import zlib

import pytest

from offnominal.daemon.kafka.checkpoint import (
    Checkpoint,
    CheckpointMetadata,
    ChunkChecksums,
    InputProgress,
    deserialize_position,
    parse_checkpoint,
    serialize_position,
)
from offnominal.models.errors import CorruptDataError, FormatVersionError

METADATA = CheckpointMetadata(10, 20, InputProgress((5, 6), 1, 7.5, "3@4"), checksum=zlib.crc32(b"a" + b"state"))
POSITION = serialize_position(METADATA)


def test_intact_checkpoint_is_parsed():
    assert parse_checkpoint({"position": POSITION, "a": b"state"}) == Checkpoint(METADATA, {"a": b"state"}, None)


@pytest.mark.parametrize(
    "values",
    [
        pytest.param({"position": POSITION, "a": b"changed"}, id="changed chunk"),
        pytest.param({"position": POSITION}, id="missing chunk"),
        pytest.param({"position": POSITION, "b": b"state"}, id="renamed chunk"),
        pytest.param({"position": POSITION, "a": b"state", "b": b"extra"}, id="extra chunk"),
        pytest.param({"position": b"{", "a": b"state"}, id="invalid position"),
        pytest.param({"a": b"state"}, id="missing position"),
    ],
)
def test_damage_is_detected(values):
    assert parse_checkpoint(values).damage_reason


def test_damage_reason_names_a_missing_key():
    checkpoint = parse_checkpoint({"position": b'{"format_version": 1}'})
    assert checkpoint.damage_reason == "invalid position: missing key 'progress'"


def test_newer_format_is_not_treated_as_damage():
    with pytest.raises(FormatVersionError, match="position format 2 is newer"):
        parse_checkpoint({"position": b'{"format_version": 2}'})


def test_position_field_of_the_wrong_type_is_rejected():
    with pytest.raises(CorruptDataError, match="invalid position"):
        deserialize_position(POSITION.replace(b'"emitted":20', b'"emitted":"x"'))


def test_incremental_checksum_equals_the_sum_of_crcs():
    checksums = ChunkChecksums({"a": b"old", "b": b"deleted", "c": b"unchanged"})
    checksums.update_chunks({"a": b"new", "b": None, "never stored": None})
    assert checksums.total == zlib.crc32(b"a" + b"new") + zlib.crc32(b"c" + b"unchanged")
