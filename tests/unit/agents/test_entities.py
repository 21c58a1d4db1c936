"""The stored form of routed records."""

import pytest

from offnominal.agents.chunking import CHUNK_BYTES
from offnominal.agents.entities import RoutedRecord, decode_records, pack_records
from offnominal.models.errors import CorruptDataError, FormatVersionError


def test_packed_records_fit_a_chunk_and_keep_their_order():
    records = [RoutedRecord(b"key", bytes(1000), offset, 0, 1, {"asset": 0.5}) for offset in range(2000)]
    messages = list(pack_records(records))
    assert len(messages) == 3
    assert max(map(len, messages)) <= CHUNK_BYTES
    assert [record for message in messages for record in decode_records(message)] == records


def test_stored_fields_have_a_fixed_order():
    data = b"\x01\x91\x98\xc4\x01k\xc4\x01v\x05\x06\x07\x81\xa1a\x08\xc3\xc2"
    assert decode_records(data) == [RoutedRecord(b"k", b"v", 5, 6, 7, {"a": 8}, is_partial=True, reports_errors=False)]


@pytest.mark.parametrize(
    ("data", "error"), [(b"", CorruptDataError), (b"{}", CorruptDataError), (b"\x02", FormatVersionError)]
)
def test_other_data_is_rejected(data, error):
    with pytest.raises(error):
        decode_records(data)
