import orjson
import pytest

from offnominal.agents.catalogue.handler import CatalogueHandler
from offnominal.agents.engines.drift import ModelDriftDetector
from offnominal.agents.engines.handler import FrameHandler
from offnominal.agents.handler import HandlerOutput, OutputRecord
from offnominal.agents.json_codec import encode_json
from offnominal.agents.topics import Topic
from offnominal.daemon.engines import pipeline
from offnominal.daemon.engines.pipeline import EnginePipeline
from tests.support.factories import Record, build_records, get_published_values


def collect_alerts(model, frames):
    return [alert for output in EnginePipeline(model).process_frames(frames) for alert in output.alerts]


@pytest.mark.parametrize("source", ["monitor", "catalogue"])
def test_alerts_equal_those_of_handlers_fed_with_records(model, faulty_frames, source):
    output = FrameHandler(model, ModelDriftDetector()).handle(build_records(faulty_frames, model.columns))
    if source == "catalogue":
        records = [Record(orjson.dumps(value)) for value in get_published_values(output, Topic.EPISODES)]
        output = CatalogueHandler(model).handle(records)
    alerts = [alert for alert in collect_alerts(model, faulty_frames) if alert.source == source]
    assert alerts
    assert orjson.loads(encode_json(alerts)) == get_published_values(output, Topic.ALERTS)


def test_alert_order_does_not_depend_on_batch_size(model, faulty_frames, monkeypatch):
    expected = collect_alerts(model, faulty_frames)
    monkeypatch.setattr(pipeline, "MAX_BATCH_FRAMES", 37)
    assert collect_alerts(model, faulty_frames) == expected


def test_tombstone_removes_fault_type(model, faulty_frames, monkeypatch):
    values = [("kept", {"id": "kept"}), ("merged", {"id": "merged"}), ("merged", None)]
    records = [OutputRecord(Topic.FAULT_TYPES, key, value) for key, value in values]
    engine_pipeline = EnginePipeline(model)
    monkeypatch.setattr(engine_pipeline.catalogue_handler, "handle", lambda _: HandlerOutput(records))
    list(engine_pipeline.process_frames(faulty_frames))
    assert engine_pipeline.fault_types == {"kept": {"id": "kept"}}
