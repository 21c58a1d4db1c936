"""The container of model files and checkpoints."""

from dataclasses import replace

import numpy as np
import pytest

from offnominal.agents.serialization import StorageFormat
from offnominal.models.errors import CorruptDataError, FormatVersionError, InvalidInputError

FORMAT = StorageFormat("example", version=3, min_version=2, obsolete_hint="write it again")
ARRAY = np.arange(6.0).reshape(2, 3).T


def test_round_trip_keeps_version_metadata_and_arrays():
    stored = FORMAT.deserialize(replace(FORMAT, version=2).serialize({"name": "a"}, {"values": ARRAY}))
    assert (stored.version, stored.metadata) == (2, {"name": "a"})
    np.testing.assert_array_equal(stored.arrays["values"], ARRAY)


@pytest.mark.parametrize(("version", "message"), [(1, "write it again"), (4, "newer than this release")])
def test_unsupported_version_is_rejected(version, message):
    with pytest.raises(FormatVersionError, match=message):
        FORMAT.deserialize(replace(FORMAT, version=version).serialize({}))


def test_other_format_is_rejected():
    with pytest.raises(InvalidInputError, match="an offnominal other"):
        FORMAT.deserialize(replace(FORMAT, name="other").serialize({}))


def test_changed_array_fails_checksum():
    data = FORMAT.serialize({}, {"values": ARRAY}).replace(np.float64(5).tobytes(), np.float64(7).tobytes())
    with pytest.raises(CorruptDataError, match="checksum"):
        FORMAT.deserialize(data)


def test_truncated_data_is_rejected():
    with pytest.raises(CorruptDataError, match="damaged"):
        FORMAT.deserialize(FORMAT.serialize({})[:-1])


def test_missing_key_is_named_by_its_path():
    metadata = FORMAT.deserialize(FORMAT.serialize({"outer": {}})).metadata
    with pytest.raises(CorruptDataError, match=r"missing key 'outer\.inner'"):
        metadata.get_object("outer")["inner"]
