"""The container of model files and checkpoints: JSON metadata and named arrays in one safetensors file.

Stored keys are string literals in each format's encoder and decoder, so renaming an identifier cannot change them.
"""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np
import orjson
import safetensors.numpy
from safetensors import SafetensorError

from offnominal.agents.json_codec import encode_json
from offnominal.models.arrays import Array
from offnominal.models.errors import CorruptDataError, FormatVersionError, InvalidInputError

METADATA_KEY = "about.json"
CHECKSUM_KEY = "checksum"


class StoredFields[Value](dict[str, Value]):
    """Decoded fields. Indexing a missing key raises `CorruptDataError` with `format_name` and the key's dotted path."""

    def __init__(self, format_name: str, fields: object, path: str = "") -> None:
        if not isinstance(fields, Mapping):
            location = f"key {path!r}" if path else "the record"
            raise CorruptDataError(
                f"invalid {format_name}: {location} is {type(fields).__name__}; expected a JSON object"
            )
        super().__init__(fields)
        self._format_name = format_name
        self._prefix = f"{path}." if path else ""

    def __missing__(self, key: str) -> NoReturn:
        raise CorruptDataError(f"invalid {self._format_name}: missing key {self._prefix + key!r}")

    def get_object(self, key: str) -> "StoredFields[Any]":
        """Return the JSON object under `key`."""
        return StoredFields(self._format_name, self[key], self._prefix + key)

    def get_objects(self, key: str) -> "list[StoredFields[Any]]":
        """Return the JSON objects in the list under `key`."""
        items: Any = self[key]
        return [StoredFields(self._format_name, item, self._prefix + key) for item in items]

    def require_keys(self, keys: Iterable[str]) -> None:
        """Raise `CorruptDataError` for the first of `keys` that is missing."""
        for key in keys:
            if key not in self:
                self.__missing__(key)


class StoredData(NamedTuple):
    version: int
    metadata: StoredFields[Any]
    arrays: StoredFields[Array]


@dataclass(frozen=True)
class StorageFormat:
    """A format that is written as `version` and read from `min_version` to `version`.

    `name` is stored with the data. `obsolete_hint` ends the error message for a version below `min_version`.
    """

    name: str
    version: int
    min_version: int = 1
    obsolete_hint: str = "it cannot be migrated"

    def serialize(self, metadata: Mapping[str, Any], arrays: Mapping[str, Array] | None = None) -> bytes:
        """Return JSON-serializable `metadata` and named `arrays` as one safetensors file.

        The metadata is stored as a byte tensor, because safetensors cannot read its own metadata from memory.
        """
        header = encode_json({"format": self.name, "format_version": self.version, **metadata})
        tensors = {name: np.array(array, order="C") for name, array in (arrays or {}).items()}
        tensors[METADATA_KEY] = np.frombuffer(header, np.uint8)
        return safetensors.numpy.save(tensors | {CHECKSUM_KEY: _compute_checksums(tensors)})

    def deserialize(self, data: bytes) -> StoredData:
        """Return the contents of `data` as stored. The caller migrates them according to `StoredData.version`.

        Raises:
            CorruptDataError: `data` is not such a container, or its checksum does not match.
            FormatVersionError: This release does not read its version.
            InvalidInputError: It is an intact container of another format.
        """
        try:
            arrays = {name: array.copy() for name, array in safetensors.numpy.load(data).items()}
            stored_checksums = arrays.pop(CHECKSUM_KEY)
            is_intact = np.array_equal(stored_checksums, _compute_checksums(arrays))
            metadata = orjson.loads(arrays.pop(METADATA_KEY).tobytes())
            name = metadata.pop("format")
            version = int(metadata.pop("format_version"))
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise CorruptDataError(f"not an offnominal {self.name}, or a damaged one") from error
        if name != self.name:
            raise InvalidInputError(f"an offnominal {name}, not the {self.name} that is needed")
        if version > self.version:
            raise FormatVersionError(
                f"{name} format {version} is newer than this release reads ({self.version}); upgrade it"
            )
        if not is_intact:
            raise CorruptDataError(f"a damaged {name}: its checksum does not match")
        if version < self.min_version:
            raise FormatVersionError(
                f"{name} format {version} is older than this release reads ({self.min_version}); {self.obsolete_hint}"
            )
        return StoredData(version, StoredFields(name, metadata), StoredFields(name, arrays))


def _compute_checksums(arrays: Mapping[str, Array]) -> Array:
    """Return a CRC-32 of each array's name, dtype, shape and data, in name order. safetensors has no checksum."""
    layouts = {name: zlib.crc32(encode_json([name, array.dtype.str, array.shape])) for name, array in arrays.items()}
    return np.array([zlib.crc32(arrays[name].reshape(-1).data, layouts[name]) for name in sorted(arrays)], np.uint32)
