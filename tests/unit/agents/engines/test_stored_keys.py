"""Every field has a stored key, and every stored key is required."""

import pytest
import torch

from offnominal.agents.engines import checkpoints, fleet_checkpointer
from offnominal.agents.engines import model as model_format
from offnominal.agents.engines.fleet_state import FleetState
from offnominal.agents.engines.model import Model
from offnominal.agents.engines.stored_keys import FIELD_KEYS
from offnominal.daemon.demo.engines import COLUMNS, simulate_fleet
from offnominal.models.errors import CorruptDataError
from tests.support.factories import build_records
from tests.support.flights import START, create_handler

CPU = torch.device("cpu")


def test_every_state_field_has_stored_key(model):
    tables = fleet_checkpointer.FleetCheckpointer(FleetState(model))._get_tables()
    assert {name: {*table.dtype.names} for name, table in tables.items()} == {
        name: {*keys.values()} for name, keys in FIELD_KEYS.items()
    }


def remove_each_array(storage_format, data):
    _, metadata, arrays = storage_format.deserialize(data)
    for key in arrays:
        yield key, storage_format.serialize(metadata, {name: array for name, array in arrays.items() if name != key})


def test_missing_model_array_is_named(model):
    for key, data in remove_each_array(model_format.FORMAT, model.to_bytes()):
        with pytest.raises(CorruptDataError, match=f"missing key '{key}'"):
            Model.from_bytes(data, CPU)


def test_missing_checkpoint_array_is_named(model):
    handler = create_handler(model)
    handler.handle(build_records(simulate_fleet(["new"], START, 5, 1, {}), COLUMNS))
    stored = handler.snapshot().chunks
    for chunk_key, chunk in stored.items():
        for key, data in remove_each_array(checkpoints.FORMAT, chunk):
            with pytest.raises(CorruptDataError, match=f"missing key '{key}'"):
                create_handler(model, stored | {chunk_key: data})
