import pytest

from offnominal.agents.events import MAX_RECORD_BYTES, CheckpointRequest, RecordBatch, SnapshotRequest
from offnominal.models.errors import DeadLetterReason
from tests.support.factories import Record
from tests.support.handlers import RecordingHandler


@pytest.fixture
def handler():
    return RecordingHandler()


def get_rejections(output):
    return [(dead_letter.record.offset, dead_letter.reason) for dead_letter in output.dead_letters]


@pytest.mark.parametrize("key", [None, b""])
def test_keyless_record_is_rejected_if_a_key_is_required(handler, key):
    records = [Record(b"value", 0, key), Record(b"value", 1, b"asset")]
    output = RecordBatch(handler, records, requires_key=True).process()
    assert get_rejections(output) == [(0, DeadLetterReason.NO_KEY)]
    assert handler.calls == [("handle", [1])]


def test_oversized_record_is_rejected(handler):
    records = [Record(bytes(MAX_RECORD_BYTES), 0), Record(bytes(MAX_RECORD_BYTES + 1), 1)]
    output = RecordBatch(handler, records, requires_key=False).process()
    assert get_rejections(output) == [(1, DeadLetterReason.LIMIT)]
    assert handler.calls == [("handle", [0])]


def test_checkpoint_snapshots_after_commands_and_expiry(handler):
    output = CheckpointRequest(handler, ["first", "second"], idle_seconds=7).process()
    assert handler.calls == [("apply_command", "first"), ("apply_command", "second"), ("expire", 7), ("snapshot",)]
    assert [record.value for record in output.records] == ["first", "second", "expired"]
    assert output.chunks == {"state": b"snapshot"}


@pytest.mark.parametrize(
    ("skip_replay", "expected_calls"), [(True, [("skip_replay",), ("snapshot",)]), (False, [("snapshot",)])]
)
def test_snapshot_follows_a_skipped_replay(handler, skip_replay, expected_calls):
    SnapshotRequest(handler, skip_replay).process()
    assert handler.calls == expected_calls
