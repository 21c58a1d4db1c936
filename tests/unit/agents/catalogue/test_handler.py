from dataclasses import replace

import pytest

from offnominal.agents.commands import MergeTypesCommand, NameTypeCommand
from offnominal.agents.engines.exemplars import EpisodeSample
from tests.support.catalogue import EROSION, FOULING, build_episode_record, build_test_exemplar
from tests.support.factories import Record


@pytest.mark.parametrize("value", [None, b"[]", b'{"id": "a"}', b'{"alert": 1}'])
def test_value_that_is_no_episode_message_is_a_dead_letter(recorder, value):
    assert len(recorder.handler.handle([Record(value)]).dead_letters) == 1


def test_message_with_an_invalid_field_is_a_dead_letter(model, recorder):
    valid = build_test_exemplar(model, "a", EROSION)
    messages = [
        replace(valid, alert=replace(valid.alert, onset="noon")),
        replace(valid, alert=replace(valid.alert, severity="unknown")),
        replace(valid, signature={"egt_k": "text"}),
        EpisodeSample("a", "engine-a", -1, {}),
    ]
    output = recorder.handler.handle([build_episode_record(message) for message in messages])
    assert len(output.dead_letters) == len(messages)


def test_name_command_updates_the_type_and_only_its_open_alerts(recorder):
    type_id = recorder.add_episode("open", EROSION)
    recorder.add_episode("resolved", EROSION, state="resolved")
    recorder.apply_command(NameTypeCommand(fault_type=type_id, name="Erosion"))
    assert recorder.fault_types[type_id]["name"] == "Erosion"
    assert recorder.alerts["open"].details["fault_name"] == "Erosion"
    assert recorder.alerts["resolved"].details["fault_name"] is None


def test_merge_command_publishes_one_type(recorder):
    target_id = recorder.add_episode("a", EROSION)
    source_id = recorder.add_episode("b", FOULING)
    recorder.apply_command(MergeTypesCommand(fault_type=source_id, into=target_id))
    assert list(recorder.fault_types) == [target_id]
    assert recorder.fault_types[target_id]["episodes"] == 2
    gauges = {gauge.name: gauge.value for gauge in recorder.handler.collect_gauges(now=0)}
    assert gauges == {"catalogue_exemplars": 2, "fault_types": 1}


def test_merge_command_survives_a_restart(recorder):
    target_id = recorder.add_episode("a", EROSION)
    source_id = recorder.add_episode("b", FOULING)
    recorder.apply_command(MergeTypesCommand(fault_type=source_id, into=target_id))
    recorder.restart_handler()
    assert recorder.add_episode("c", FOULING) == target_id
