"""The handler's validation and gauges, on scans that need no training."""

import numpy as np
import pytest
import torch

from offnominal.agents.topics import Topic
from offnominal.agents.ultrasonics import handler as handler_module
from offnominal.agents.ultrasonics.blocks import BlockHeader
from offnominal.agents.ultrasonics.handler import ScanHandler
from offnominal.daemon.demo.tube import SETUP
from offnominal.daemon.ultrasonics.scans import Scan
from offnominal.models.errors import DeadLetterReason
from tests.support.factories import Record, get_published_values
from tests.support.scans import build_block_record

CPU = torch.device("cpu")
HEADER = BlockHeader(asset="tube", inspection="first", first=0, samples=192, dtype="int8", time=0, setup=SETUP)
NOISE_SCAN = Scan(HEADER, np.random.default_rng(0).normal(0, 5, (3 * SETUP.ascans_per_line, HEADER.samples)))
OTHER_SETUP = SETUP.model_copy(update={"delay_us": 3.0})
EMPTY_GATE_SETUP = SETUP.model_copy(update={"gate_us": (1.0, 2.0)})


@pytest.mark.parametrize(
    ("record", "reason", "message"),
    [
        (Record(None), "bad_block", "no newline"),
        (Record(b"\x00" * 5000), "bad_block", "no newline"),
        (Record(b"{}\n"), "bad_block", "block header: asset"),
        (Record(build_block_record(NOISE_SCAN, 10, 20).value[:-1]), "bad_block", "1919 bytes"),
        (build_block_record(NOISE_SCAN, 10, 20, samples=10**9), "bad_block", "block header: samples"),
        (build_block_record(NOISE_SCAN, 10, 20, setup=EMPTY_GATE_SETUP), "bad_block", "contains 0 samples"),
        (build_block_record(NOISE_SCAN, 10, 20, setup=OTHER_SETUP), "bad_block", "delay_us is 3.0; expected 10.0"),
        (build_block_record(NOISE_SCAN, 10, 20, asset="pipe"), "bad_block", "asset is 'pipe'; expected 'tube'"),
        (build_block_record(NOISE_SCAN, 10**12, 0), "limit", "expected at most 720,000"),
    ],
)
def test_invalid_block_is_dead_lettered_without_affecting_the_inspection(record, reason, message):
    records = [build_block_record(NOISE_SCAN, 0, 10), record, build_block_record(NOISE_SCAN, 10, 20)]
    output = ScanHandler(CPU).handle(records)
    (dead_letter,) = output.dead_letters
    assert dead_letter.record is record
    assert dead_letter.reason == reason
    assert message in dead_letter.detail
    assert output.processed_count == 20


def test_noise_is_not_inspected_and_raises_a_coverage_alert():
    output = ScanHandler(CPU).handle([build_block_record(NOISE_SCAN, 0, None, end=True)])
    statuses = {status for trace in get_published_values(output, Topic.TRACES) for status in trace["status"]}
    assert statuses == {"not_inspected"}
    (alert,) = get_published_values(output, Topic.ALERTS)
    assert (alert["kind"], alert["severity"], alert["details"]["coverage"]) == ("coverage", "warning", 0)


def test_coverage_alert_fires_once_and_before_the_inspection_ends():
    scan = Scan(HEADER, np.zeros((44 * SETUP.ascans_per_line, HEADER.samples)))
    handler = ScanHandler(CPU)
    first_output = handler.handle([build_block_record(scan, 0, 25 * SETUP.ascans_per_line)])
    successor = ScanHandler(CPU)
    successor.restore(handler.snapshot().chunks)
    second_output = successor.handle([build_block_record(scan, 25 * SETUP.ascans_per_line, None, end=True)])
    assert [alert["kind"] for alert in get_published_values(first_output, Topic.ALERTS)] == ["coverage"]
    assert get_published_values(second_output, Topic.ALERTS) == []


def test_duplicate_block_is_counted_once():
    output = ScanHandler(CPU).handle([build_block_record(NOISE_SCAN, 0, 10)] * 2)
    assert output.processed_count == 10
    assert output.repeated_count == 1


def test_block_of_an_ended_inspection_is_late():
    records = [build_block_record(NOISE_SCAN, 0, 10, end=True), build_block_record(NOISE_SCAN, 10, 20)]
    assert [letter.reason for letter in ScanHandler(CPU).handle(records).dead_letters] == [DeadLetterReason.LATE]


def test_open_inspections_are_limited(monkeypatch):
    monkeypatch.setattr(handler_module, "MAX_OPEN_INSPECTIONS", 1)
    records = [build_block_record(NOISE_SCAN, 0, 10, inspection=name) for name in ("first", "second")]
    assert [letter.reason for letter in ScanHandler(CPU).handle(records).dead_letters] == [DeadLetterReason.LIMIT]


def test_gauges_report_the_latest_trace():
    handler = ScanHandler(CPU)
    handler.handle([build_block_record(NOISE_SCAN, 0, None, end=True)])
    assert list(handler.collect_gauges(0)) == [
        ("open_inspections", (), 0),
        ("inspection_lines", ("tube", "first"), 3),
        ("inspection_coverage_ratio", ("tube", "first"), 0),
    ]
